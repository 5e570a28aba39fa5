import type { Clock } from '../../core/time/clock.js';
import { SECOND } from '../../core/time/duration.js';
import { Backlog, bearsSlowWork } from './backlog.js';
import { Bystanders, type Queue } from './bystanders.js';
import { Ceiling } from './ceiling.js';
import type { Place } from './fair-line.js';
import { InFlight } from './in-flight.js';
import { latencyOf, Routes, type TimedRequest } from './latencies.js';
import { Round } from './round.js';
import { CALM_LIMIT, LATE, Search } from './search.js';

/** A surge or an overload is over when nobody has waited for this long. */
const QUIET_MS = 2 * SECOND;
/** A round starts again when so many of its requests have ended without a verdict, as when all of them fail. */
const MOST_ENDED = 5000;
/** While calm, the quickest tenth set the pace, so that slow requests get no hold on the seats however many they are. */
const CALM_PACE = 0.1;

/**
 * Hears how a request ended: whether it succeeded, or nothing if its time says nothing about the application, and
 * whether its answer was one that a full application gives.
 */
export type Finish = (isSuccess: boolean | undefined, isRefusal?: boolean) => void;

/** Times the requests in flight, in rounds, from which the search finds how many there may be. */
export class Capacity {
  readonly #clock: Clock;
  readonly #routes = new Routes();
  readonly #search = new Search(this.#routes);
  readonly #bystanders = new Bystanders();
  readonly #backlog = new Backlog();
  readonly #inFlight = new InFlight(this.#bystanders, this.#backlog);
  readonly #ceiling = new Ceiling();
  #round: Round;
  #crowdedAt = -Infinity;

  constructor(clock: Clock) {
    this.#clock = clock;
    this.#round = new Round(this.#routes, clock.now());
  }

  /** How many requests may hold a seat when one comes that may use this share of the capacity. */
  limitFor(share: number): number {
    const seats = Math.max(1, Math.round(this.#search.limit * share));
    // No priority can go past the ceiling, and the requests that are set aside fill the application too.
    const ceiling = Math.ceil(this.#ceiling.limit * Math.min(1, share));
    return Math.min(seats, Math.max(0, ceiling - this.#inFlight.aside));
  }

  get isOverloaded(): boolean {
    return this.#search.isOverloaded || this.#ceiling.isProven;
  }

  get #load(): number {
    return this.#inFlight.size + this.#inFlight.aside;
  }

  /** Whether a route's requests need no seat, since the queue that the limit is for does not touch them. */
  isBystander(name: string): boolean {
    const route = this.#routes.find(name);
    return route.isBystander || this.#bystanders.isNegligible(route);
  }

  /** Counts a request as in flight. */
  start(route: string, place: Place): Finish {
    const since = this.#clock.now();
    const request: TimedRequest = {
      route: this.#routes.of(route),
      since,
      isHeavy: place.isOfHeavyTenant(),
      endedAt: undefined,
      isVoid: false,
    };
    if (!this.#search.isCalm && since - this.#crowdedAt > QUIET_MS) {
      this.#search.calmDown(this.#inFlight.size);
      this.#endRound(since);
    }
    if (since - this.#crowdedAt > QUIET_MS && !this.#backlog.trial) this.#bystanders.quietSince(since - QUIET_MS);
    if (since - this.#crowdedAt > QUIET_MS) this.#ceiling.quiet();
    this.#watchBacklog(since);
    const queue = this.#bystanders.add(request);
    if (queue) this.#turnTo(queue, since);
    if (request.route.isBystander) return (isSuccess) => this.#end(request, isSuccess);
    this.#inFlight.setSlowAside(since, this.#search.isCalm);
    this.#round.add(request);
    this.#inFlight.add(request, place);
    this.#round.peak = Math.max(this.#round.peak, this.#inFlight.size);
    return (isSuccess, isRefusal = false) => this.#finish(request, isSuccess, isRefusal);
  }

  /** Hears that a request is held back. Slow requests may have taken every seat, and then none would end. */
  crowded(): void {
    const now = this.#clock.now();
    // A surge gets a round of its own, which the answers from before it do not dilute.
    if (this.#search.isCalm && now - this.#crowdedAt > QUIET_MS) {
      this.#round = new Round(this.#routes, now, this.#round.requests.slice(-this.#search.limit));
    }
    this.#crowdedAt = now;
    if (this.#load >= this.#ceiling.limit && this.#inFlight.size + 1 <= this.#search.limit) this.#ceiling.pressed(now);
    this.#round.isCrowded = true;
    this.#round.peak = Math.max(this.#round.peak, this.#inFlight.size);
    this.#inFlight.setSlowAside(now, this.#search.isCalm);
    this.#judge(now);
  }

  /** Puts a backlog on trial when it has grown too long, and sets it aside again if it proves to be slow work. */
  #watchBacklog(now: number): void {
    const backlog = this.#backlog;
    if (backlog.trial) {
      if (backlog.provesSlow(now)) this.#trustBacklog(now);
      return;
    }
    const { slowMs } = this.#inFlight;
    // Where the quick requests have to wait themselves, the search already has a queue to look at.
    if (!backlog.isTooLong || !this.#search.isCalm || now - this.#crowdedAt <= slowMs) return;
    const queue = { route: undefined, seenAt: now, usualMs: slowMs, load: backlog.load || undefined };
    this.#bystanders.suspect(queue, backlog.beginTrial(slowMs).sample);
    this.#turnTo(queue, now);
  }

  #trustBacklog(now: number): void {
    this.#bystanders.release();
    this.#inFlight.startAnew(this.#backlog.trial!.slowMs);
    this.#backlog.trust();
    this.#round = new Round(this.#routes, now);
  }

  /** The pace, the round and a calm limit came from a route that no longer counts. */
  #turnTo({ route, usualMs, load }: Queue, now: number): void {
    const { rare } = this.#routes;
    // What the rare routes took before is the only yardstick without a queue in it, unless it came from quick work.
    const guessMs = route ? usualMs : rare.usualMs! > usualMs ? rare.usualMs : undefined;
    if (load === undefined) (route ?? rare).startAnew(guessMs);
    if (this.#search.isCalm) this.#search.startAnew(load);
    if (route) this.#backlog.trial = undefined;
    this.#inFlight.startAnew(usualMs);
    this.#round = new Round(this.#routes, now);
  }

  #end(request: TimedRequest, isSuccess: boolean | undefined): void {
    request.endedAt = this.#clock.now();
    this.#bystanders.remove(request, isSuccess);
  }

  #finish(request: TimedRequest, isSuccess: boolean | undefined, isRefusal: boolean): void {
    this.#end(request, isSuccess);
    const now = request.endedAt!;
    const latencyMs = latencyOf(request, now);
    const usualMs = request.route.usualMs ?? this.#routes.rare.usualMs ?? Infinity;
    // Failing is often quicker than working, so a failure counts only if it was late.
    request.isVoid ||= isSuccess === undefined || (!isSuccess && latencyMs <= LATE * usualMs);
    this.#inFlight.remove(request, isSuccess === true, now);
    // While a surge has every seat, any error comes at the same load. If the application is full, the next seats show it.
    const isHeldBySeats = this.#search.isCalm && this.#inFlight.size + 1 >= this.#search.limit;
    if (!isHeldBySeats || this.#ceiling.limit < Infinity) this.#ceiling.answered(isRefusal, this.#load, now);
    this.#judge(now);
  }

  #judge(now: number): void {
    const [round, slowdown] = [this.#round, this.#round.look(now)];
    if (slowdown === undefined) return;
    const { trial } = this.#backlog;
    const { isCalm: wasCalm, isProbing: wasProbing } = this.#search;
    const hasHeavyTenant = (): boolean => this.#inFlight.hasHeavyTenant();
    const isMixed = this.#inFlight.aside > this.#inFlight.size;
    const isOver = this.#search.judge({
      round,
      slowdown,
      now,
      hasHeavyTenant,
      isMixed,
      isOnTrial: trial !== undefined,
    });
    // Under a ceiling every round is crowded and in time, so the search would grow without end.
    this.#search.limit = Math.min(this.#search.limit, Math.max(CALM_LIMIT, 2 * this.#ceiling.limit));
    if (wasCalm && !this.#search.isCalm) this.#crowdedAt = now;
    if (!this.#search.isCalm) this.#backlog.trial = undefined;
    else if (trial && isOver && !round.isCrowded) this.#backlog.fits(round.peak);
    else if (trial && isOver && bearsSlowWork(round, slowdown)) return void this.#trustBacklog(now);
    if (isOver || round.requests.length > MOST_ENDED + this.#load) {
      this.#endRound(now, wasProbing && this.#search.isProbing);
    }
  }

  /** Less load makes nothing slower. So in the middle of a probe, a slower pace is only that of slow work in the few seats. */
  #endRound(now: number, isMidProbe = false): void {
    const paceMs = this.#search.isCalm
      ? this.#round.latencyMs(now, CALM_PACE)
      : this.#round.paceMs(now, (route) => this.#inFlight.isSlowRoute(route, now));
    if (paceMs > 0 && this.#round.usualMs !== undefined) this.#inFlight.keepPace(paceMs, !isMidProbe);
    this.#round = new Round(this.#routes, now);
  }
}
