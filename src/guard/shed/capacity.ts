import type { Clock } from '../../core/time/clock.js';
import { SECOND } from '../../core/time/duration.js';
import { isGuess, type Sample, slowdownOf, UsualLatencies } from './latencies.js';
import { RecentRequests, type TimedRequest } from './recent-requests.js';
import { FEWEST_ANSWERS, LATE, OUT_OF_ORDER, Round, TARGET } from './round.js';

// Finds how many requests the application can work on at once. Past that number they queue, and every route slows.
//
// Time is cut into rounds, and a round judges only requests that both began and ended in it. So it shows the effect of
// the limit that it ran under, and a slow request among quick ones is no evidence at all.
//
// - While calm, the limit runs ahead of the load. It only slows a surge down until its latency is known.
// - Under overload, each round moves the limit to where a short queue keeps the application busy.
// - Now and then a round is a probe, with too few in flight for any queue, to measure the usual latencies anew. Learning
//   them under load would make the queue usual, and the limit would drift up.

/** The limit while calm, unless twice the load is more. */
export const CALM_LIMIT = 32;
/** Two slowdowns differ if one is this many times the other. */
const MARGIN = 1.2;
/** A slowdown is taken for this many standard errors less. In doubt, a little more queue is better than idle capacity. */
const DOUBT = 1.5;
/** Overload is late answers with this much queueing, for this long. A pause or a noisy neighbour is less. */
const OVERLOAD = { delayMs: 20, queued: 4, promptShare: 0.05, forMs: 300 };
/** It is over when nobody has waited for this long, or when so many rounds in a row have found no queue. */
const RECOVERY = { quietMs: 2 * SECOND, rounds: 6 };
/** Probes are at least this far apart. */
const PROBE_EVERY = { ms: 5 * SECOND, rounds: 10 };
/** While calm, a limit that holds requests back doubles after twice their latency, within these bounds. */
const DOUBLING = { leastMs: 200, mostMs: SECOND };
/** A route is slow if it usually takes this many times what requests take at present. */
const SLOW_ROUTE = 4;
/** Looking for slow requests goes through all that are in flight. */
const SORT_EVERY_MS = 5;

/** What is kept while the application is overloaded. */
interface Overload {
  probedAt: number;
  roundsSinceProbe: number;
  roundsWithoutQueue: number;
}

/** Hears how a request ended: whether it succeeded, or nothing if its time says nothing about the application. */
export type Finish = (isSuccess: boolean | undefined) => void;

export class Capacity {
  /** How many requests may count as in flight. Not whole. */
  #limit = CALM_LIMIT;
  /** The requests of slow routes that have been set aside, since their number would drown that of the others. */
  #aside = 0;
  #sortedAt = -Infinity;
  readonly #clock: Clock;
  readonly #usual = new UsualLatencies();
  readonly #inFlight = new Set<TimedRequest & { isOfHeavyTenant: () => boolean }>();
  readonly #recent = new RecentRequests(this.#usual);
  #round: Round;
  /** What the round before this one showed. */
  #last = { slowdown: 1, usualMs: 0, perMs: 0 };
  /** When a request last ended, or the first came after a time with none. */
  #movedAt = 0;
  #crowdedAt = 0;
  #calm: { slowSince?: number | undefined; doublesAt?: number | undefined } = {};
  #overload: Overload | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
    this.#round = new Round(clock.now());
  }

  /** How many requests may be in flight when one comes that may use this share of the capacity. */
  limitFor(share: number): number {
    return Math.max(1, Math.round(this.#limit * share)) + this.#aside;
  }

  get isOverloaded(): boolean {
    return this.#overload !== undefined;
  }

  /** Counts a request as in flight. */
  start(route: string, isOfHeavyTenant: () => boolean): Finish {
    const [round, since] = [this.#round, this.#clock.now()];
    const request = { route, since, isOfHeavyTenant, endedAt: undefined as number | undefined };
    this.#recent.add(request, this.#limit);
    if (this.#inFlight.size === 0) this.#movedAt = since;
    if (this.#overload && since - this.#crowdedAt > RECOVERY.quietMs) this.#calmDown();
    this.#setSlowAside(since);
    round.begun++;
    round.peak = Math.max(round.peak, this.#inFlight.add(request).size);
    return (isSuccess) => {
      const now = this.#clock.now();
      this.#movedAt = request.endedAt = now;
      this.#round.ended++;
      if (isSuccess && round === this.#round && this.#hasOvertaken(request)) round.overtakers++;
      if (isSuccess !== undefined) this.#measure(route, since, now - since, isSuccess, round === this.#round);
      if (this.#round.isComplete(now)) this.#endRound(now);
      if (!this.#inFlight.delete(request)) this.#aside--;
    };
  }

  /** Hears that a request is held back. Slow requests may have taken every seat, and then no round would end. */
  crowded(): void {
    const now = this.#clock.now();
    // A surge gets a round of its own, which the answers from before it do not dilute.
    if (!this.#overload && now - this.#crowdedAt > RECOVERY.quietMs) this.#round = new Round(now);
    this.#crowdedAt = now;
    this.#round.isCrowded = true;
    this.#setSlowAside(now);
    if (!this.#overload) this.#doubleIfDue(now);
  }

  #setSlowAside(now: number): void {
    const { usualMs } = this.#last;
    if (usualMs === 0 || now - this.#sortedAt <= Math.max(usualMs / 4, SORT_EVERY_MS)) return;
    this.#sortedAt = now;
    for (const request of this.#inFlight) {
      if (now - request.since < usualMs / 2) break;
      const usual = this.#usual.of(request.route);
      const timesSlower = usual ? 1 / slowdownOf(usual, usualMs) : (now - request.since) / usualMs;
      // A flood of slow requests may be the very cause of a queue.
      if (timesSlower > SLOW_ROUTE && !request.isOfHeavyTenant() && this.#inFlight.delete(request)) this.#aside++;
    }
  }

  /** Opens up for a surge, unless its requests are late already. */
  #doubleIfDue(now: number): void {
    const usualWaitMs = Math.min(Math.max(DOUBLING.leastMs, 2 * this.#last.usualMs), DOUBLING.mostMs);
    this.#calm.doublesAt ??= now + Math.max(usualWaitMs, now - this.#movedAt);
    if (now < this.#calm.doublesAt) return;
    this.#calm.doublesAt = undefined;
    if (this.#recent.areLate(now)) this.#calm.slowSince ??= now;
    else if (!this.#areManyOverdue(now)) this.#limit = Math.max(this.#limit, 2 * this.#inFlight.size);
  }

  /** Holds for routes that are hardly known too, since it takes a single answer in good time to clear all before it. */
  #areManyOverdue(now: number): boolean {
    const overdue = [...this.#inFlight].filter(({ route, since }) => {
      const usual = this.#usual.of(route);
      return usual !== undefined && since > usual.clearedAt && slowdownOf(usual, now - since) > LATE;
    });
    return overdue.length >= FEWEST_ANSWERS;
  }

  /** Whether a request to a route that is only guessed at ends before most of that route's others, which began earlier. */
  #hasOvertaken({ route, since }: TimedRequest): boolean {
    const usual = this.#usual.of(route);
    if (usual === undefined || !isGuess(usual) || this.#round.sample.count >= OUT_OF_ORDER.judged) return false;
    let lead = 0;
    for (const other of this.#inFlight) if (other.route === route) lead += other.since < since ? 1 : -1;
    return lead > 0;
  }

  #measure(route: string, since: number, latencyMs: number, isSuccess: boolean, isOfRound: boolean): void {
    const usual = this.#usual.of(route);
    if (usual === undefined) {
      if (isSuccess) this.#usual.open(route, latencyMs);
      this.#last.usualMs ||= latencyMs;
      return;
    }
    const isLate = slowdownOf(usual, latencyMs) > LATE;
    if (isSuccess && !isLate) usual.clearedAt = Math.max(usual.clearedAt, since);
    // Failing is often quicker than working, so a failure counts only if it was late.
    if (isOfRound && (isSuccess || isLate)) this.#round.sample.add(usual, latencyMs);
  }

  #endRound(now: number): void {
    const round = this.#round;
    const { slowdown, latencyMs } = round.sample;
    const perMs = round.ended / (now - round.startedAt);
    // By Little's law. The rest of those in flight are slow requests, which this round knows nothing about.
    const active = Math.min(this.#inFlight.size, perMs * latencyMs);
    if (!this.#overload) this.#watch(round, active, now);
    this.#round = new Round(now, this.#overload && this.#adjust(round, active, perMs, now));
    this.#last = { slowdown, usualMs: round.sample.usualMs, perMs };
  }

  /** Judges a round while calm: the limit follows the load, or overload begins. */
  #watch({ sample, peak, isCrowded, isRepresentative, isOutOfOrder }: Round, active: number, now: number): void {
    const { leastSlowdown, latencyMs } = sample;
    const queuedShare = 1 - 1 / leastSlowdown;
    const isSlow =
      !isOutOfOrder &&
      leastSlowdown > (isCrowded ? TARGET : LATE) &&
      (sample.prompt <= OVERLOAD.promptShare * sample.count || this.#recent.areLate(now)) &&
      queuedShare * latencyMs > OVERLOAD.delayMs &&
      queuedShare * active >= OVERLOAD.queued;
    this.#calm.slowSince = isSlow ? (this.#calm.slowSince ?? now) : undefined;
    if (!isCrowded) this.#calm.doublesAt = undefined;
    if (!isSlow) {
      // The answers of a crowded round may be from before the surge, or only its quickest.
      if (!isCrowded) this.#limit = Math.max(CALM_LIMIT, 2 * peak);
      if (!isRepresentative || (isCrowded && isOutOfOrder)) this.#usual.guess(sample);
      else if (!isCrowded || sample.slowdown < 1) this.#usual.refine(sample);
    } else if (now - this.#calm.slowSince! >= OVERLOAD.forMs) {
      this.#overload = { probedAt: -Infinity, roundsSinceProbe: Infinity, roundsWithoutQueue: 0 };
      this.#crowdedAt = now;
    }
  }

  /** Sets the limit for the next round under overload, and says what was done to it. */
  #adjust({ sample, after, isCrowded }: Round, active: number, perMs: number, now: number): Round['after'] {
    const overload = this.#overload!;
    const slowdown = sample.slowdown * Math.exp(-DOUBT * sample.error);
    const isHigh = slowdown > TARGET * MARGIN;
    const scale = (factor: number, leastStep?: number): void => this.#scale(factor, active, isHigh, leastStep);
    if (after === 'probe') {
      this.#usual.replace(sample);
      Object.assign(overload, { probedAt: now, roundsSinceProbe: 0, roundsWithoutQueue: 0 });
      // If it was quicker than what passed for usual, there may be a queue yet.
      const goesOn = sample.mostSlowdown * MARGIN < 1 && this.#limit > 1;
      scale(goesOn ? 1 / 2 : 2);
      return goesOn ? 'probe' : undefined;
    }
    if (after === 'cut' && isHigh && this.#wasCutInVain(sample, perMs)) {
      this.#usual.replace(sample);
      return void scale(2);
    }
    overload.roundsWithoutQueue = sample.slowdown * MARGIN < TARGET ? overload.roundsWithoutQueue + 1 : 0;
    if (overload.roundsWithoutQueue >= RECOVERY.rounds) return void this.#calmDown();
    const isDue = ++overload.roundsSinceProbe >= PROBE_EVERY.rounds && now - overload.probedAt >= PROBE_EVERY.ms;
    if (isDue && !isHigh) {
      scale(1 / 2);
      return 'probe';
    }
    if (overload.roundsWithoutQueue === 0) scale(TARGET / slowdown);
    // Latency cannot tell how much capacity is spare, so the least step starts at half a seat and doubles.
    else if (isCrowded) scale(Math.min(2, TARGET / slowdown), 2 ** (overload.roundsWithoutQueue - 2));
    return isHigh ? 'cut' : undefined;
  }

  /** Whether a cut lost throughput and made nothing quicker. Then the work itself has become slower. */
  #wasCutInVain({ slowdown }: Sample, perMs: number): boolean {
    const isIdling = perMs * MARGIN < this.#last.perMs || this.#limit < 2;
    return isIdling && slowdown * MARGIN > this.#last.slowdown;
  }

  /** Multiplies the part of the limit that the round's `active` requests took. Slower ones keep their seats. */
  #scale(factor: number, active: number, isHigh: boolean, leastStep = -Infinity): void {
    const load = factor < 1 ? Math.min(this.#limit, this.#inFlight.size) : this.#limit;
    // A round that ended early has seen only the quicker answers, and so too few as active.
    const moved = isHigh && factor < 1 ? Math.max(active, load / 2) : active;
    this.#limit = Math.max(1, load + Math.max(leastStep, moved * (factor - 1)));
  }

  #calmDown(): void {
    this.#overload = undefined;
    this.#calm = {};
    this.#limit = Math.max(CALM_LIMIT, 2 * this.#inFlight.size);
  }
}
