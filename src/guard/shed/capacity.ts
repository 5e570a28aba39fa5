import type { Clock } from '../../core/time/clock.js';
import { SECOND } from '../../core/time/duration.js';
import type { Place } from './fair-line.js';
import { InFlight } from './in-flight.js';
import { latencyOf, Routes, type TimedRequest } from './latencies.js';
import { Round } from './round.js';
import { LATE, Search } from './search.js';

/** A surge or an overload is over when nobody has waited for this long. */
const QUIET_MS = 2 * SECOND;
/** A round starts again when so many of its requests have ended without a verdict, as when all of them fail. */
const MOST_ENDED = 5000;
/** While calm, the quickest tenth set the pace, so that slow requests get no hold on the seats however many they are. */
const CALM_PACE = 0.1;

/** Hears how a request ended: whether it succeeded, or nothing if its time says nothing about the application. */
export type Finish = (isSuccess: boolean | undefined) => void;

/** Times the requests in flight, in rounds, from which the search finds how many there may be. */
export class Capacity {
  readonly #clock: Clock;
  readonly #routes = new Routes();
  readonly #search = new Search(this.#routes);
  readonly #inFlight = new InFlight();
  #round: Round;
  #crowdedAt = -Infinity;

  constructor(clock: Clock) {
    this.#clock = clock;
    this.#round = new Round(this.#routes, clock.now());
  }

  /** How many requests may hold a seat when one comes that may use this share of the capacity. */
  limitFor(share: number): number {
    return Math.max(1, Math.round(this.#search.limit * share));
  }

  get isOverloaded(): boolean {
    return this.#search.isOverloaded;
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
    this.#inFlight.setSlowAside(since, this.#search.isCalm);
    this.#round.add(request);
    this.#inFlight.add(request, place);
    this.#round.peak = Math.max(this.#round.peak, this.#inFlight.size);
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
    this.#inFlight.setSlowAside(now, this.#search.isCalm);
    this.#judge(now);
  }

  #finish(request: TimedRequest, isSuccess: boolean | undefined): void {
    const now = this.#clock.now();
    const latencyMs = latencyOf(request, now);
    const usualMs = request.route.usualMs ?? this.#routes.rare.usualMs ?? Infinity;
    request.endedAt = now;
    // Failing is often quicker than working, so a failure counts only if it was late.
    request.isVoid ||= isSuccess === undefined || (!isSuccess && latencyMs <= LATE * usualMs);
    this.#inFlight.remove(request, isSuccess === true, now);
    this.#judge(now);
  }

  #judge(now: number): void {
    const [round, slowdown] = [this.#round, this.#round.look(now)];
    if (slowdown === undefined) return;
    const wasCalm = this.#search.isCalm;
    const hasHeavyTenant = (): boolean => this.#inFlight.hasHeavyTenant();
    const isMixed = this.#inFlight.aside > this.#inFlight.size;
    const isOver = this.#search.judge({ round, slowdown, now, hasHeavyTenant, isMixed });
    if (wasCalm && !this.#search.isCalm) this.#crowdedAt = now;
    if (isOver || round.requests.length > MOST_ENDED + this.#inFlight.size + this.#inFlight.aside) this.#endRound(now);
  }

  #endRound(now: number): void {
    const paceMs = this.#search.isCalm ? this.#round.latencyMs(now, CALM_PACE) : this.#round.paceMs(now);
    if (paceMs > 0 && this.#round.usualMs !== undefined) this.#inFlight.keepPace(paceMs);
    this.#round = new Round(this.#routes, now);
  }
}
