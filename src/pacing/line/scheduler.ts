import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import type { Clock } from '../../core/time/clock.js';
import { HOUR, SECOND } from '../../core/time/duration.js';
import { steadyClock } from '../../core/time/steady-time.js';
import { Alarm } from '../../limiter/alarm.js';
import { Wait, waitFor } from '../../limiter/waiter.js';
import { neverFits, WaitingLine, waitTooLong } from '../../limiter/waiting-line.js';
import { PRIORITIES } from '../../limits/limit.js';
import type { Claim, Receipt, Store } from '../../stores/store.js';
import { ALL } from '../blame.js';
import type { Fleet } from '../fleet/fleet.js';
import { type Demand, sendOf } from '../gate.js';
import type { Endpoint } from '../gates/advertised/buckets.js';
import { outrunsBucket, withMargin } from '../gates/told/booking.js';
import type { Plan } from '../gates/told/plan.js';
import { type Shortages, shortagesIn } from '../gates/told/shortage.js';
import { QuotaSpent } from '../quota-spent.js';
import type { Hold, Place, Scope } from '../scope.js';
import type { Attempt, Turn } from '../types.js';
import { Foresight } from './foresight/foresight.js';
import { knownSupplies, toldSupplies } from './foresight/supply.js';
import { type Lane, Lanes } from './lanes.js';
import { holdByPlea, obstacleOf, plead } from './obstacles.js';
import { Shortcut } from './shortcut.js';
import { type Desk, type Grant, type Leaving, Ticket } from './ticket.js';
import { cautiousMs, isTooLate } from './time-left.js';
import { awaitsTrial, isHasty, isHopeless, isTrial, scoutOf, TRIAL_GAP_MS, WAIT_TOLERANCE } from './trials.js';
import { GivenTurn, type Owner, type Shared } from './turn.js';

/** A call that has waited this long is reported. */
const LONG_WAIT_MS = 10 * SECOND;
/** Ranks within a priority, and the arrival numbers within a rank. */
const [RANKS, NUMBERS] = [3, 2 ** 48];
const SCOUTS = 'scouts';

/** Gives each attempt its turn, when every gate allows it and nobody better ranked needs the same. */
export class Scheduler implements Desk, Shared {
  /** It never runs backwards, unlike the clock that deadlines are set by. */
  readonly clock: Clock;
  readonly store: Store;
  readonly owner: Owner;
  readonly fleets: WeakMap<Scope, Fleet> = new WeakMap();
  readonly landings: Alarm<GivenTurn>;
  readonly line: WaitingLine;
  readonly lanes: Lanes = new Lanes((key) => this.line.wake(key));
  readonly shortcut: Shortcut = new Shortcut(this);
  readonly #wallClock: Clock;
  /** For the lanes whose calls are refused as soon as they cannot fit. */
  readonly #foresights = new WeakMap<Lane, Foresight>();
  #count = 0;

  constructor(clock: Clock, store: Store, owner: Owner) {
    this.#wallClock = clock;
    this.clock = steadyClock(clock);
    this.store = store;
    this.line = new WaitingLine(this.clock);
    this.landings = new Alarm(this.clock, (turn) => turn.land());
    this.owner = owner;
  }

  turn(scope: Scope, plan: Plan, call: Attempt): Awaitable<Turn> {
    const early = call.signal?.aborted ? undefined : this.shortcut.turn(scope, plan, call);
    if (early) return early;
    this.endShortcut(scope);
    const ticket = new Ticket(this, call, scope.buckets.endpointOf(call.method, call.path), this.#count++);
    // Checked here, so that such a call fails at once and not when it reaches the front.
    const claims = plan.claims(scope, call);
    if (claims.some(({ counter, cost, headroom }) => cost + headroom > counter.limit.capacity)) throw neverFits();
    if (claims.length === 0 && this.lanes.waitingIn(scope) === 0 && !this.fleets.has(scope) && !call.signal?.aborted) {
      const answer = this.attempt(ticket, { scope, plan });
      if (answer instanceof GivenTurn) return answer;
    }
    call.onQueued?.(ticket);
    this.#enter(ticket, scope, plan);
    if (ticket.lane!.size > 1) ticket.waitingSince ??= this.clock.now();
    return ticket.result();
  }

  attempt(ticket: Ticket, { scope, plan }: Pick<Lane, 'scope' | 'plan'>): Awaitable<Grant | Wait> {
    const { call, endpoint, lane } = ticket;
    const now = this.clock.now();
    if (lane && call.model !== undefined && this.owner.scopeFor(call) !== scope) return undefined;
    const place = scope.placeOf(endpoint, now);
    if (lane && ![lane.part, ''].includes(partOf(place, endpoint))) return undefined;
    const asideMs = standAsideMs(ticket, scope, now);
    if (asideMs > 0) return lane!.kind === kindOf(ticket, true) ? this.#standAside(lane!, asideMs) : undefined;

    const leftMs = call.deadline === Infinity ? Infinity : call.deadline - this.#wallClock.now();
    const waitedMs = ticket.waitingSince === undefined ? 0 : Math.max(1, now - ticket.waitingSince);
    if (isTooLate(leftMs, waitedMs, endpoint.answerMs)) throw waitTooLong(0);
    const fleet = this.fleets.get(scope);
    const waiting = Math.max(1, this.lanes.waitingIn(scope));
    const demand: Demand = {
      // Calls whose turn the store has yet to confirm count as if they left with this one.
      count: 1 + (fleet?.taking ?? 0),
      hurryAt: now - waitedMs + cautiousMs(waitedMs + leftMs, endpoint.answerMs),
      cost: plan.costOf(call),
      attempt: call.attempt,
      backlog: waiting + (fleet?.waiting ?? 0),
      isTold: plan.rules.length > 0,
    };

    const own = scope.holdOf(place, demand, now);
    const patienceMs = Math.min(leftMs, scope.hangUps.leftMs(call.waitedMs + waitedMs));
    const isHeld = own !== undefined && !(demand.count === 1 && isTrial(ticket, scope, own, patienceMs, now));
    const told = isHeld ? [] : plan.claims(scope, call).map((claim) => withMargin(claim, this.store.shared));
    const hold = isHeld
      ? own
      : (this.#holdByOthers(ticket, place, told, now) ?? holdByPlea(fleet, ticket, place, told, now));
    if (hold) {
      const sure = awaitsTrial(ticket, scope, now) ? { ...hold, leastAt: now } : hold;
      return this.#wait(ticket, place, sure, [], fleet?.watch());
    }

    const grant = (sentAt: number, receipt?: Receipt): Turn => {
      const send = sendOf(demand, sentAt, place.group.sends, waitedMs, own !== undefined, call.history);
      if (lane?.hold) this.lanes.hold(lane, undefined, 0);
      // Tenants that compete for a limit take turns.
      if (lane && plan.isGlobal) lane.servedAt = this.#count++;
      scope.hangUps.outlastedBy(call.waitedMs + waitedMs);
      const report = fleet?.sent(endpoint, send, receipt, waiting - 1);
      const isEstimated = call.prompt !== undefined;
      return new GivenTurn(this, { scope, endpoint, path: call.path, plan, place, send, receipt, report, isEstimated });
    };
    if (!demand.isTold && !fleet) return grant(now);
    const taken = fleet ? fleet.take(told, place, demand) : this.store.take(told);
    return andThen<Receipt | undefined, Grant | Wait>(taken, (receipt) =>
      !receipt || receipt.allowed
        ? grant(this.clock.now(), receipt)
        : this.#refused(ticket, place, receipt, told.length),
    );
  }

  leave(ticket: Ticket, how: Leaving): void {
    const lane = ticket.lane!;
    this.lanes.leave(lane);
    if (lane.cause) ticket.call.onHeld?.(lane.cause);
    this.#foresights.get(lane)?.leave(ticket, how === 'granted');
    const { call, waitingSince } = ticket;
    if (call.signal?.aborted && waitingSince !== undefined) {
      lane.scope.hangUps.seen(call.waitedMs + this.clock.now() - waitingSince, 0);
    }
    const fleet = this.fleets.get(lane.scope);
    if (fleet?.pleas.left(ticket)) fleet.announce();
    if (how !== 'moved') return;
    const scope = this.owner.scopeFor(ticket.call);
    this.endShortcut(scope);
    if (scope !== lane.scope) ticket.endpoint = scope.buckets.endpointOf(ticket.call.method, ticket.call.path);
    this.#enter(ticket, scope, lane.plan);
  }

  wake({ bucket, group }: Place, receipt: Receipt | undefined): void {
    if (this.line.size === 0) return;
    for (const obstacle of [bucket, group, ...(receipt?.claims.map(obstacleOf) ?? [])]) this.lanes.wakeFirst(obstacle);
  }

  endShortcut(scope: Scope): void {
    this.shortcut.flush();
    scope.leeway.calls = 0;
  }

  offerShortcut(scope: Scope, place: Place): void {
    if (this.lanes.waitingIn(scope) === 0) this.shortcut.renew(scope, place, this.clock.now());
  }

  wakeAll(scope: Scope): void {
    for (const { key } of this.lanes.of(scope)) this.line.wake(key);
  }

  #enter(ticket: Ticket, scope: Scope, plan: Plan): void {
    const { call, endpoint } = ticket;
    const now = this.clock.now();
    const kind = kindOf(ticket, standAsideMs(ticket, scope, now) > 0);
    ticket.lane = this.lanes.enter(scope, plan, endpoint, partOf(scope.placeOf(endpoint, now), endpoint), kind);
    if (call.lines && ticket.lane.size === 1) this.#foresights.set(ticket.lane, new Foresight(ticket.lane));
    const leftMs = call.deadline - this.#wallClock.now();
    const tooLongMs = this.#foresights.get(ticket.lane)?.enter(ticket, leftMs, now);
    if (tooLongMs) ticket.fail(waitTooLong(tooLongMs));
    else this.line.enter(ticket.lane.key, ticket, call.signal, leftMs);
  }

  /** Lets a lane's foresight know what holds its first call. */
  #foresee(ticket: Ticket, place: Place, hold: Hold, shortages: Shortages, now: number): void {
    const { key, plan, scope } = ticket.lane!;
    const foresight = this.#foresights.get(ticket.lane!);
    if (!foresight) return;
    const line = (): Iterable<Ticket> => this.line.waitersOf(key) as Iterable<Ticket>;
    const [first] = line();
    if (first !== ticket) return;
    const told = toldSupplies(plan.claims(scope, ticket.call), shortages, now);
    foresight.review(ticket, line(), [...told, ...knownSupplies(place, hold, now)], now);
  }

  /** A lane without a hold keeps no other waiting. */
  #standAside(lane: Lane, ms: number): Wait {
    this.lanes.hold(lane, undefined, 0);
    return new Wait(0, ms);
  }

  /** A better ranked call that needs the same, or a call that must land before a told bucket begins to refill. */
  #holdByOthers(ticket: Ticket, place: Place, told: readonly Claim[], now: number): Hold | undefined {
    const { lane } = ticket;
    const rival =
      lane && this.lanes.rivalOf(lane, [place.group, place.bucket, ...told.map(obstacleOf)], rankOf(ticket, place));
    if (rival) return { ...rival, readyAt: Infinity };
    const outrun = told.find(outrunsBucket);
    return outrun && { obstacle: obstacleOf(outrun), cause: 'told', readyAt: Infinity, leastAt: now, isQuota: false };
  }

  /** The first `count` claims are those of told limits. Whatever else refused was news, which the gates have by now. */
  #refused(ticket: Ticket, place: Place, receipt: Receipt, count: number): Wait {
    const told = { ...receipt, claims: receipt.claims.slice(0, count) };
    const claim = told.claims.find((_, index) => !receipt.decisions[index]!.allowed);
    if (claim === undefined) return new Wait(0);
    const shortages = shortagesIn(told, this.fleets.get(ticket.lane!.scope)?.isAwaiting ?? false);
    const leastMs = Math.max(...shortages.map((shortage) => shortage?.leastMs ?? 0));
    const now = this.clock.now();
    const isQuota = claim.counter.limit.kind === 'quota' || leastMs > HOUR;
    const times = { readyAt: now + waitFor(this.store, told).recheckMs, leastAt: now + leastMs };
    return this.#wait(ticket, place, { obstacle: obstacleOf(claim), cause: 'told', isQuota, ...times }, shortages);
  }

  /** Throws if the call may not wait so long. */
  #wait(ticket: Ticket, place: Place, hold: Hold, shortages: Shortages, recheckAt = Infinity): Wait {
    const { call, lane } = ticket;
    const now = this.clock.now();
    const leastMs = Math.max(0, Math.ceil(hold.leastAt - now));
    const mostMs = Math.max(0, Math.min(call.maxWaitMs * WAIT_TOLERANCE, call.deadline - this.#wallClock.now()));
    if (leastMs > mostMs && leastMs < Infinity)
      throw hold.isQuota ? new QuotaSpent(leastMs, hold.isGuess, hold.cause === 'told') : waitTooLong(leastMs);
    if (isHopeless(ticket, place.group.inferred.block, now)) throw waitTooLong(leastMs);
    ticket.waitingSince ??= now;
    const dueMs = ticket.waitingSince + LONG_WAIT_MS - now;
    if (lane && ticket.next !== undefined) {
      this.lanes.hold(lane, hold, rankOf(ticket, place));
      plead(this.fleets.get(lane.scope), ticket, place, hold, now);
      this.#foresee(ticket, place, hold, shortages, now);
      if (dueMs <= 0) this.owner.onLongWait(lane);
      const scout = scoutOf(ticket, place.group);
      if (scout && !this.lanes.of(lane.scope).some(({ kind }) => kind === SCOUTS)) scout.makeScout();
    }
    const recheckMs = Math.min(hold.readyAt - now, recheckAt - now, dueMs > 0 ? dueMs : TRIAL_GAP_MS);
    return new Wait(leastMs, Math.ceil(recheckMs));
  }
}

/** Calls of different kinds wait in different lanes. */
function kindOf(ticket: Ticket, standsAside: boolean): string {
  return ticket.isScout && !standsAside ? SCOUTS : `${ticket.call.attempt > 1} ${isHasty(ticket)} ${standsAside}`;
}

function standAsideMs({ call, endpoint, waitingSince }: Ticket, { hangUps }: Scope, now: number): number {
  if (waitingSince === undefined) return 0;
  return hangUps.standAsideMs(call.waitedMs + now - waitingSince, endpoint.answerMs);
}

/** Empty for the usual place, whose calls stay in whatever lane they have. */
function partOf({ bucket, group: { blame } }: Place, { id }: Endpoint): string {
  return blame?.covers(id) && blame.name !== ALL ? `${bucket.name} ${blame.name}` : bucket.name;
}

/** Retries go first, except as probes, which would use up their attempts. */
function rankOf({ priority, call, number, lane, isScout }: Ticket, { group }: Place): number {
  const isProbe = group.judge.needsFreshCall;
  return (
    (RANKS * PRIORITIES.indexOf(priority) + (isScout ? 0 : call.attempt === 1 ? 1 : isProbe ? 2 : 0)) * NUMBERS +
    Math.max(number, lane?.servedAt ?? 0)
  );
}
