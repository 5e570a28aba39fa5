import type { Clock } from '../../core/time/clock.js';
import { SECOND } from '../../core/time/duration.js';
import { latencyOf, Routes, type TimedRequest } from './latencies.js';
import { Round } from './round.js';
import { LATE, Search } from './search.js';

/** A surge or an overload is over when nobody has waited for this long. */
const QUIET_MS = 2 * SECOND;
/** A route or a request is slow if it takes this many times as long as the others. */
const SLOW = 4;
/** After this many times as long, a request is slow even if no other has overtaken it. */
const STUCK = 16;
/** A round starts again when so many of its requests have ended without a verdict, as when all of them fail. */
const MOST_ENDED = 5000;
/** While calm, the quickest tenth set the pace, so that slow requests get no hold on the seats however many they are. */
const CALM_PACE = 0.1;
/** Looking for slow requests goes through all that are in flight. */
const SORT_EVERY_MS = 5;

/** Hears how a request ended: whether it succeeded, or nothing if its time says nothing about the application. */
export type Finish = (isSuccess: boolean | undefined) => void;

/** Times the requests in flight, in rounds, from which the search finds how many there may be. */
export class Capacity {
  readonly #clock: Clock;
  readonly #routes = new Routes();
  readonly #search = new Search(this.#routes);
  /** Each says whether its tenant is heavy. */
  readonly #inFlight = new Map<TimedRequest, () => boolean>();
  /** The slow requests that have been set aside, since their number would drown that of the others. */
  #aside = 0;
  #sortedAt = -Infinity;
  #round: Round;
  /** What the requests of the last round took, and what they usually take. */
  #last: { latencyMs: number; usualMs: number } | undefined;
  /** When the latest request began that was then answered in good time. Nothing before it is waiting in a queue. */
  #clearedAt = -Infinity;
  #crowdedAt = -Infinity;

  constructor(clock: Clock) {
    this.#clock = clock;
    this.#round = new Round(this.#routes, clock.now());
  }

  /** How many requests may be in flight when one comes that may use this share of the capacity. */
  limitFor(share: number): number {
    return Math.max(1, Math.round(this.#search.limit * share)) + this.#aside;
  }

  get isOverloaded(): boolean {
    return this.#search.isOverloaded;
  }

  /** Counts a request as in flight. */
  start(route: string, isOfHeavyTenant: () => boolean): Finish {
    const since = this.#clock.now();
    const request: TimedRequest = { route: this.#routes.of(route), since, endedAt: undefined, isVoid: false };
    if (!this.#search.isCalm && since - this.#crowdedAt > QUIET_MS) {
      this.#search.calmDown(this.#inFlight.size);
      this.#endRound(since);
    }
    this.#setSlowAside(since);
    this.#round.add(request);
    this.#round.peak = Math.max(this.#round.peak, this.#inFlight.set(request, isOfHeavyTenant).size);
    return (isSuccess) => this.#finish(request, isSuccess);
  }

  /** Hears that a request is held back. Slow requests may have taken every seat, and then none would end. */
  crowded(): void {
    const now = this.#clock.now();
    // A surge gets a round of its own, which the answers from before it do not dilute.
    if (this.#search.isCalm && now - this.#crowdedAt > QUIET_MS) {
      this.#round = new Round(this.#routes, now, this.#round.requests.slice(-this.#search.limit));
    }
    this.#crowdedAt = now;
    this.#round.isCrowded = true;
    this.#round.peak = Math.max(this.#round.peak, this.#inFlight.size);
    this.#setSlowAside(now);
    this.#judge(now);
  }

  #finish(request: TimedRequest, isSuccess: boolean | undefined): void {
    const now = this.#clock.now();
    const latencyMs = latencyOf(request, now);
    const usualMs = request.route.usualMs ?? this.#routes.rare.usualMs ?? Infinity;
    request.endedAt = now;
    // Failing is often quicker than working, so a failure counts only if it was late.
    request.isVoid ||= isSuccess === undefined || (!isSuccess && latencyMs <= LATE * usualMs);
    if (isSuccess) {
      this.#last ??= { latencyMs, usualMs: Infinity };
      if (latencyMs <= LATE * this.#last.latencyMs) this.#clearedAt = Math.max(this.#clearedAt, request.since);
    }
    this.#judge(now);
    if (!this.#inFlight.delete(request)) this.#aside--;
  }

  #setSlowAside(now: number): void {
    if (this.#last === undefined) return;
    const [{ latencyMs, usualMs }, { isCalm }] = [this.#last, this.#search];
    if (now - this.#sortedAt <= Math.max(latencyMs / SLOW, SORT_EVERY_MS)) return;
    this.#sortedAt = now;
    for (const [request, isOfHeavyTenant] of this.#inFlight) {
      const isOfSlowRoute = (request.route.usualMs ?? 0) > SLOW * usualMs;
      const isOvertaken = request.since < this.#clearedAt;
      const timesSlower = (now - request.since) / latencyMs;
      // Where slow requests have every seat, nothing can overtake them. While calm, a known route's may be in a queue.
      const isStuck = timesSlower > STUCK && (!isCalm || request.route.usualMs === undefined);
      const isSlow = isOfSlowRoute || isStuck || (isOvertaken && timesSlower > SLOW);
      // A flood of slow requests may be the very cause of a queue.
      if (!isSlow || isOfHeavyTenant()) continue;
      this.#inFlight.delete(request);
      this.#aside++;
      // With few seats, the slow requests of modest tenants would be much of a round, and pass for a queue.
      request.isVoid = isOvertaken && !isOfSlowRoute && !isCalm;
    }
  }

  #judge(now: number): void {
    const [round, slowdown] = [this.#round, this.#round.look(now)];
    if (slowdown === undefined) return;
    const wasCalm = this.#search.isCalm;
    const hasHeavyTenant = (): boolean => [...this.#inFlight.values()].some((isHeavy) => isHeavy());
    const isOver = this.#search.judge({ round, slowdown, now, hasHeavyTenant });
    if (wasCalm && !this.#search.isCalm) this.#crowdedAt = now;
    if (isOver || round.requests.length > MOST_ENDED + this.#inFlight.size + this.#aside) this.#endRound(now);
  }

  #endRound(now: number): void {
    const latencyMs = this.#round.latencyMs(now, this.#search.isCalm ? CALM_PACE : undefined);
    const { usualMs } = this.#round;
    if (latencyMs > 0 && usualMs !== undefined) this.#last = { latencyMs, usualMs };
    this.#round = new Round(this.#routes, now);
  }
}
