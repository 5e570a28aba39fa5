import { SECOND } from '../../core/time/duration.js';
import { type Estimate, valueSoFar } from './estimate.js';
import type { Routes } from './latencies.js';
import type { Round } from './round.js';

// Finds how many requests the application can work on at once. Past that number they queue, and every route slows.
//
// - Calm: the limit runs ahead of the load, and doubles for a surge until a round is slower than usual.
// - Probing: the limit halves until that no longer makes answers quicker. What they take then is usual. This needs no
//   earlier knowledge, so it holds when a flood was there from the first request, or the work itself has changed.
// - Holding: each round moves the limit to where a short queue keeps the application busy. Nothing is learned from
//   these rounds, since that would make the queue usual. Now and then there is another probe.

/** The limit while calm, unless twice the load is more. */
export const CALM_LIMIT = 32;
/** An answer is late past this slowdown. */
export const LATE = 2;
/** The slowdown to hold. A probe halves that load, which leaves a third of the capacity idle. */
export const TARGET = 1.3;
/** A smaller slowdown is no sign of a queue. */
export const NO_QUEUE = 1.1;
/** A queue delays even the quickest third by this much, for this long. A pause or a few slow requests are less. */
const QUEUE = { quickShare: 1 / 3, delayMs: 20, requests: 4, forMs: 300 };
/** Among many slow requests, it has to delay even this share of the quickest. */
const MIXED_QUICK_SHARE = 0.05;
/** So many rounds in a row make a trend, and so many with a queue prove overload. */
const TREND = 3;
/** A round with many answers waits up to this long, or for this many, to become exact. */
const PATIENCE = { ms: 2 * SECOND, answers: 1000 };
/** Probes are at least this far apart, in time and in their own lengths. One that confirms may end at this error. */
const PROBE = { everyMs: 5 * SECOND, everyLengths: 8, confirmingError: 0.17, deepestCut: 4 };
/** A held limit moves by this power of what the slowdown asks for, since one round is noisy, and within these factors. */
const STEP = { power: 0.75, least: 1 / 2, most: 1.5, mostDoubt: 0.2 };
/** Before a round can be judged, a surge gets twice the seats after a wait within these bounds, which then grows. */
const BLIND_DOUBLING = { leastMs: SECOND, mostMs: 3 * SECOND, backoff: 4, untilMs: 10 * SECOND };

interface Calm {
  readonly name: 'calm';
  slowSince?: number | undefined;
  doublesAfterMs: number;
}

interface Probing {
  readonly name: 'probing';
  /** The round before the cut. It is steady unless it saw a queue that was still growing. */
  readonly before: { readonly load: number; readonly slowdown: number; readonly isSteady: boolean };
  /** The slowdown that ended the calm, if this probe has come from there. */
  readonly alarm: number | undefined;
}

interface Holding {
  readonly name: 'holding';
  readonly probesAt: number;
  slowRounds: number;
  quickRounds: number;
}

/** A look at the present round. */
export interface Look {
  readonly round: Round;
  readonly slowdown: Estimate;
  readonly now: number;
  /** Whether one tenant has much of the load. */
  hasHeavyTenant(): boolean;
  /** Whether most requests in flight have been set aside as slow. The round then has many that are about to be. */
  readonly isMixed: boolean;
  /** Whether a backlog is on trial. It was at work beside the first seats, so doubling them may not have added load. */
  readonly isOnTrial: boolean;
}

const calm = (): Calm => ({ name: 'calm', doublesAfterMs: BLIND_DOUBLING.leastMs });

export class Search {
  /** How many requests may count as in flight. Not whole. */
  limit = CALM_LIMIT;
  readonly #routes: Routes;
  #state: Calm | Probing | Holding = calm();
  /** Whether the usual latencies are known to have been measured without a queue. */
  #isProven = false;
  #queuedRounds = 0;

  constructor(routes: Routes) {
    this.#routes = routes;
  }

  get isCalm(): boolean {
    return this.#state.name === 'calm';
  }

  get isProbing(): boolean {
    return this.#state.name === 'probing';
  }

  get isOverloaded(): boolean {
    return this.#queuedRounds >= TREND;
  }

  calmDown(load: number): void {
    this.#queuedRounds = 0;
    this.#goOn(calm(), Math.max(CALM_LIMIT, 2 * load));
  }

  /** Turns to other requests than those judged so far. If they never had a steady load, nothing is proven of them. */
  startAnew(load: number | undefined): void {
    this.#isProven &&= load !== undefined;
    this.calmDown(load ?? 0);
  }

  /** Moves the limit if the round has shown enough, and says whether it is over. */
  judge(look: Look): boolean {
    const state = this.#state;
    if (state.name === 'calm') return this.#watch(state, look);
    return state.name === 'probing' ? this.#probe(state, look) : this.#hold(state, look);
  }

  #watch(state: Calm, look: Look): boolean {
    const { round, slowdown, now } = look;
    state.slowSince = showsQueue(look) ? (state.slowSince ?? now) : undefined;
    if (state.slowSince !== undefined) {
      // An overload piles requests up until they have every seat, unless a heavy tenant waits for its answers.
      const mayBeOverload = round.isCrowded || look.hasHeavyTenant();
      return mayBeOverload && now - state.slowSince >= QUEUE.forMs && this.#cut(look, false);
    }
    if (!slowdown.isSound && slowdown.most >= LATE) {
      if (round.isCrowded) this.#doubleBlindly(state, look);
      return false;
    }
    // A crowded round has twice the seats of the one before it, so a queue in both would show, unless the further seats
    // went to a route that has yet to answer.
    const bearsDoubling = slowdown.most < TARGET && !round.hasUnmeasured && !look.isOnTrial;
    this.#isProven ||= round.hasBaseline && (!round.isCrowded || bearsDoubling);
    if (!round.isCrowded || slowdown.least <= NO_QUEUE) round.takeForUsual(now);
    const limit = round.isCrowded ? 2 * this.limit : Math.max(CALM_LIMIT, 2 * round.peak);
    return this.#goOn(this.#isProven ? calm() : state, limit);
  }

  /** Slow work and a flood that shares a processor look alike until answers come, so a heavy tenant waits ever longer. */
  #doubleBlindly(state: Calm, { round, slowdown, now, hasHeavyTenant }: Look): void {
    const { leastMs, mostMs, backoff, untilMs } = BLIND_DOUBLING;
    const [ageMs, { usualMs }] = [now - round.startedAt, round];
    if (ageMs < state.doublesAfterMs || ageMs < Math.min(mostMs, TARGET * (usualMs ?? 0))) return;
    // Where it is known when answers are due, a heavy tenant waits for them.
    if (usualMs !== undefined && hasHeavyTenant()) return;
    state.doublesAfterMs = hasHeavyTenant() ? backoff * state.doublesAfterMs : ageMs + leastMs;
    const mayFit = ageMs < untilMs || round.requests.every(({ endedAt }) => endedAt === undefined);
    if (mayFit && slowdown.least < 1) this.limit = Math.max(this.limit, 2 * this.#loadOf(round));
  }

  /** Begins a probe, or takes it further down. */
  #cut({ round, slowdown }: Look, isSteady: boolean): true {
    const before = { load: this.#loadOf(round), slowdown: valueSoFar(slowdown), isSteady };
    const state = this.#state;
    const alarm = state.name === 'probing' ? state.alarm : this.isCalm ? before.slowdown : undefined;
    const queued = state.name === 'probing' ? 0 : Math.min(before.slowdown / TARGET, PROBE.deepestCut);
    const limit = before.load / Math.max(2, queued);
    return this.#goOn({ name: 'probing', before, alarm }, this.#isProven ? limit : Math.min(limit, CALM_LIMIT));
  }

  #probe({ before, alarm }: Probing, look: Look): boolean {
    const { round, slowdown, now } = look;
    const { least, value, most, error } = slowdown;
    // By Little's law, latency falls with the load for as long as there is a queue, and then not at all. This is halfway.
    const queuedBelow = before.slowdown / Math.sqrt(before.load / this.limit);
    const confirms = this.#isProven && value < TARGET && value > 1 / TARGET;
    // Where less load has not helped, the work has become slower. A queue that was still growing may look the same, but
    // its requests cannot take more times as long as there are seats.
    const isNoQuicker = before.isSteady
      ? isComplete(look) && value >= Math.max(queuedBelow, alarm! / TARGET)
      : most < Infinity && least >= Math.max(queuedBelow, this.limit);
    const isFalseAlarm = alarm !== undefined && isNoQuicker;
    const isOpen = !isComplete(look) && (confirms ? error > PROBE.confirmingError : most >= queuedBelow);
    if (isOpen && !isFalseAlarm) return false;
    const mayQueue = !confirms && !isFalseAlarm && (value < queuedBelow || !before.isSteady);
    if (mayQueue && Math.round(this.limit) > 1) return this.#cut(look, true);
    // A rough guess at the usual times must not be too short, or it would raise the next alarm.
    if (!confirms) this.#routes.startAnew(isOpen ? most : value, round.latencyMs(now, QUEUE.quickShare));
    if (!isOpen && (!confirms || value < 1)) round.takeForUsual(now);
    this.#isProven = before.isSteady || !isFalseAlarm;
    if (isFalseAlarm) return this.#goOn(calm(), CALM_LIMIT);
    const probesAt = now + Math.max(PROBE.everyMs, PROBE.everyLengths * (now - round.startedAt));
    const capacity = Math.max(this.limit, before.load / Math.max(1, before.slowdown / value));
    return this.#goOn({ name: 'holding', probesAt, slowRounds: 0, quickRounds: 0 }, TARGET * capacity);
  }

  #hold(state: Holding, look: Look): boolean {
    const { round, slowdown, now } = look;
    const { least, most, error } = slowdown;
    if (!isComplete(look) && least <= LATE && most >= TARGET) return false;
    const value = valueSoFar(slowdown);
    this.#queuedRounds += Number(least > 1);
    state.slowRounds = least > TARGET ? state.slowRounds + 1 : 0;
    state.quickRounds = value < NO_QUEUE ? state.quickRounds + 1 : 0;
    // If lowering the limit does not help, the work itself may have become slower.
    const isDue = state.slowRounds >= TREND || (now >= state.probesAt && state.slowRounds + state.quickRounds === 0);
    if (isDue) return this.#cut(look, isComplete(look));
    // In doubt, a little more queue is better than idle capacity.
    const asked = ((TARGET / value) * Math.exp(Math.min(error, STEP.mostDoubt))) ** STEP.power;
    if (asked < 1) return this.#goOn(state, this.#loadOf(round) * Math.max(STEP.least, asked));
    const growth = state.quickRounds >= TREND ? 2 : Math.min(STEP.most, asked);
    return this.#goOn(state, round.isCrowded ? this.limit * growth : this.limit);
  }

  /** Requests past the limit are left over from an earlier round, and have earned no seats. */
  #loadOf(round: Round): number {
    return Math.min(this.limit, round.peak);
  }

  #goOn(state: Calm | Probing | Holding, limit: number): true {
    this.#state = state;
    this.limit = Math.max(1, limit);
    return true;
  }
}

function showsQueue({ round, slowdown: { least }, now, isMixed }: Look): boolean {
  if (least <= (round.isCrowded ? TARGET : LATE)) return false;
  const queuedShare = 1 - 1 / least;
  return (
    queuedShare * round.peak >= QUEUE.requests &&
    queuedShare * round.latencyMs(now) > QUEUE.delayMs &&
    round.slowdown(now, isMixed ? MIXED_QUICK_SHARE : QUEUE.quickShare).value > 1
  );
}

function isComplete({ round, slowdown: { isExact, isSound, answers }, now }: Look): boolean {
  return isExact || (isSound && (now - round.startedAt >= PATIENCE.ms || answers >= PATIENCE.answers));
}
