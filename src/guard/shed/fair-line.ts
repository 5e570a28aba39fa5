import { onAbort } from '../../core/async/abort.js';
import type { Awaitable } from '../../core/async/awaitable.js';
import type { Clock } from '../../core/time/clock.js';
import { SECOND } from '../../core/time/duration.js';
import { PRIORITIES, type Priority } from '../../limits/limit.js';
import { Reserve } from './reserve.js';
import { demandOf, isHeavier, type Lanes, MODEST, nextOf, type Tenant, type Waiter } from './tenant.js';
import { Turns } from './turns.js';

/** How many seats there are. */
export interface Room {
  /** How many requests may hold a seat when one of this priority comes. */
  seatsFor(priority: Priority): number;
  /** Whether a wait means overload. If not, the seats are a guess that may yet be raised. */
  readonly isCertain: boolean;
  /** Whether the policy states the seats. Slow requests then keep theirs to the end. */
  readonly isStated: boolean;
  /** Hears that a request has to wait, and then again for each `SHORT_WAIT_MS` that it does. */
  crowded(): void;
}

/** An admitted request's place. */
export interface Place {
  /** Whether its tenant has much of the line, or, if nobody waits, of all that is in flight. */
  isOfHeavyTenant(): boolean;
  /** Gives the seat back while the request goes on. It then no longer counts against its tenant's share. */
  stepAside(): void;
  /** The request is over. Call it once. */
  leave(): void;
}

/** How long the heaviest tenant's requests wait, unless they are critical. */
const SHORT_WAIT_MS = 100;
/** The others wait for twice as long as a seat is usually held, within these bounds. */
const LEAST_PATIENCE_MS = SECOND;
const MOST_PATIENCE_MS = 10 * SECOND;
/** The line holds two requests for each seat, which is the same wait, and at least this many. */
const SHORTEST_LINE = 100;
/** While the seats are a guess, the line is bounded only for the sake of memory. */
const LONGEST_LINE = 10_000;
/** Each of three flooders has more than this. */
const HEAVY_SHARE = 0.3;
/** The weight of one request in the usual time that a seat is held. */
const SMOOTHING = 0.1;

/** The requests in flight and those that wait for a seat. Priorities go in order, and tenants share alike within each. */
export class FairLine {
  inFlight = 0;
  #room!: Room;
  readonly #clock: Clock;
  readonly #tenants = new Map<string, Tenant>();
  readonly #lanes: Readonly<Record<Priority, Lanes>> = { critical: new Map(), normal: new Map(), low: new Map() };
  readonly #turns = new Turns();
  readonly #reserve = new Reserve();
  #seated = 0;
  #waiting = 0;
  #heldMs: number | undefined;
  #fadedAt = -Infinity;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** How many of the requests in flight have stepped aside. */
  get aside(): number {
    return this.inFlight - this.#seated;
  }

  get isFull(): boolean {
    if (this.#waiting < SHORTEST_LINE) return false;
    return this.#waiting >= (this.#room.isCertain ? 2 * this.#room.seatsFor('critical') : LONGEST_LINE);
  }

  /** Sets the room, before the first request and at each change of policy. */
  use(room: Room): void {
    this.#room = room;
    this.#seatWaiting();
  }

  /** Whether such a request would be shed without a wait: the line is full, and nobody in it has to go first. */
  turnsAway(key: string, priority: Priority): boolean {
    return this.isFull && !this.#hasSeatFor(key, priority) && this.#firstToGo(key, priority) === undefined;
  }

  /** Takes a seat, or gives nothing if the request is shed or its caller leaves. `signal` is asked only for a wait. */
  enter(key: string, priority: Priority, signal: () => AbortSignal | undefined): Awaitable<Place | undefined> {
    if (this.#hasSeatFor(key, priority)) return this.#seat(this.#tenantOf(key), priority);
    this.#crowded();
    const left = signal();
    if (left?.aborted) return undefined;
    if (this.isFull) {
      const displaced = this.#firstToGo(key, priority);
      if (displaced === undefined) return undefined;
      displaced(false);
    }
    const seated = this.#wait(this.#tenantOf(key), priority, left);
    this.#seatWaiting();
    return seated;
  }

  /** Admits a request that needs no seat. */
  pass(key: string): Place {
    const place = this.#seat(this.#tenantOf(key), 'normal');
    place.stepAside();
    return place;
  }

  /** The room may grow on hearing this, and those in line get the new seats before any newcomer. */
  #crowded(): void {
    this.#room.crowded();
    this.#seatWaiting();
  }

  /** Hands out the seats that are free. */
  #seatWaiting(): void {
    if (this.#waiting === 0) return;
    for (const priority of PRIORITIES) {
      const lanes = this.#lanes[priority];
      while (lanes.size > 0 && this.#seated < this.#room.seatsFor(priority)) {
        const mayTake = this.#reserveFor(priority);
        const next = nextOf(lanes, this.#room.seatsFor(priority), mayTake);
        if (next === undefined) break;
        const [tenant, lane] = next;
        this.#turns.add(tenant.key);
        tenant.past = this.#turns.weightOf(tenant.key);
        lane[0]!(true);
        if (lanes.delete(tenant)) lanes.set(tenant, lane);
      }
    }
  }

  #hasSeatFor(key: string, priority: Priority): boolean {
    if (this.#seated >= this.#room.seatsFor(priority) || this.#lanes[priority].size > 0) return false;
    const tenant = this.#tenants.get(key);
    return tenant === undefined || (this.#reserveFor(priority, 1)?.(tenant) ?? true);
  }

  /** Who may take a free seat, if not everyone. Nothing is kept from a critical request, or for a low one. */
  #reserveFor(priority: Priority, arriving = 0): ((tenant: Tenant) => boolean) | undefined {
    if (priority !== 'normal' || !this.#room.isStated) return undefined;
    const seats = this.#room.seatsFor(priority);
    const mayTake = this.#reserve.guard(this.#tenants, seats, seats - this.#seated, this.#clock);
    return mayTake && ((each) => demandOf(each) + arriving <= Math.min(MODEST, seats / 2) || mayTake(each));
  }

  /** The lowest priority in the line, were a request of this one in it. */
  #lowestWith(priority: Priority): Priority {
    return PRIORITIES.findLast((each) => each === priority || this.#lanes[each].size > 0)!;
  }

  /** Who makes way for a newcomer: the last in the longest lane of the lowest priority, unless that is the newcomer. */
  #firstToGo(key: string, priority: Priority): Waiter | undefined {
    const lowest = this.#lowestWith(priority);
    const lanes = this.#lanes[lowest];
    const tenant = this.#tenants.get(key);
    const own = (lanes.get(tenant!)?.length ?? 0) + 1 + (tenant?.past ?? this.#turns.weightOf(key));
    let most = lowest === priority ? own : 0;
    let longest: Waiter[] | undefined;
    for (const [{ past }, lane] of lanes) {
      if (lane.length + past <= most) continue;
      most = lane.length + past;
      longest = lane;
    }
    return longest?.at(-1);
  }

  #wait(tenant: Tenant, priority: Priority, left: AbortSignal | undefined): Promise<Place | undefined> {
    return new Promise((resolve) => {
      const lanes = this.#lanes[priority];
      const lane = lanes.get(tenant) ?? [];
      const waiter: Waiter = (isSeated) => {
        cancelTimer();
        stopListening?.();
        lane.splice(lane.indexOf(waiter), 1);
        if (lane.length === 0) lanes.delete(tenant);
        this.#waiting--;
        tenant.waiting--;
        if (!isSeated) this.#reserve.refused(tenant, this.#clock.now());
        resolve(isSeated ? this.#seat(tenant, priority) : void this.#forgetIfIdle(tenant));
      };
      const look = (waitedMs: number): void => {
        this.#fadeCutShort();
        if (waitedMs >= this.#patienceFor(tenant, priority)) {
          if (this.#room.isStated && waitedMs < this.#usualPatienceMs) tenant.cutShort++;
          return void waiter(false);
        }
        cancelTimer = this.#clock.setTimer(() => look(waitedMs + SHORT_WAIT_MS), SHORT_WAIT_MS);
        this.#crowded();
      };
      let cancelTimer = this.#clock.setTimer(() => look(SHORT_WAIT_MS), SHORT_WAIT_MS);
      const stopListening = left && onAbort(left, () => waiter(false));
      lanes.set(tenant, lane);
      lane.push(waiter);
      this.#waiting++;
      tenant.waiting++;
    });
  }

  /** A request that was cut short counts for about as long as it could have waited. */
  #fadeCutShort(): void {
    const now = this.#clock.now();
    if (now - this.#fadedAt < SHORT_WAIT_MS) return;
    const kept = Math.exp((this.#fadedAt - now) / this.#usualPatienceMs);
    this.#fadedAt = now;
    for (const tenant of this.#tenants.values()) tenant.cutShort *= kept;
  }

  get #usualPatienceMs(): number {
    return Math.min(Math.max(LEAST_PATIENCE_MS, 2 * (this.#heldMs ?? MOST_PATIENCE_MS / 4)), MOST_PATIENCE_MS);
  }

  #patienceFor(tenant: Tenant, priority: Priority): number {
    // A request outwaits those of lower priorities, which would otherwise get the seat that it was refused.
    if (!this.#room.isCertain || this.#lowestWith(priority) !== priority) return MOST_PATIENCE_MS;
    for (const other of this.#tenants.values()) {
      if (isHeavier(other, tenant)) return this.#usualPatienceMs;
    }
    return priority === 'critical' ? LEAST_PATIENCE_MS : SHORT_WAIT_MS;
  }

  #seat(tenant: Tenant, priority: Priority): Place {
    const since = this.#clock.now();
    let isSeated = true;
    this.inFlight++;
    tenant.inFlight++;
    this.#seated++;
    tenant.seated++;
    tenant.sinceSum += since;
    const stepAside = (): void => {
      if (isSeated) {
        isSeated = false;
        this.#seated--;
        tenant.seated--;
        tenant.sinceSum -= since;
      }
      this.#seatWaiting();
    };
    const leave = (): void => {
      const heldMs = this.#clock.now() - since;
      this.#heldMs = (1 - SMOOTHING) * (this.#heldMs ?? heldMs) + SMOOTHING * heldMs;
      tenant.heldMs = heldMs;
      if (priority === 'normal' && this.#room.isStated) this.#reserve.add(tenant.key, heldMs, since + heldMs);
      this.inFlight--;
      tenant.inFlight--;
      this.#forgetIfIdle(tenant);
      stepAside();
    };
    return { isOfHeavyTenant: () => this.#isHeavy(tenant), stepAside, leave };
  }

  #isHeavy({ inFlight, waiting }: Tenant): boolean {
    return this.#waiting > 0 ? waiting > HEAVY_SHARE * this.#waiting : inFlight > HEAVY_SHARE * this.inFlight;
  }

  #tenantOf(key: string): Tenant {
    if (!this.#tenants.has(key)) {
      const past = this.#turns.weightOf(key);
      this.#tenants.set(key, {
        key,
        inFlight: 0,
        seated: 0,
        sinceSum: 0,
        heldMs: undefined,
        waiting: 0,
        past,
        cutShort: 0,
      });
    }
    return this.#tenants.get(key)!;
  }

  #forgetIfIdle({ key, inFlight, waiting }: Tenant): void {
    if (inFlight + waiting === 0) this.#tenants.delete(key);
  }
}
