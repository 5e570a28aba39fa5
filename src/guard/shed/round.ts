import { SECOND } from '../../core/time/duration.js';
import { Sample } from './latencies.js';

/** The slowdown to aim at under overload. A probe halves that load, which leaves a third of the capacity idle. */
export const TARGET = 1.35;
/** An answer is late past this slowdown. */
export const LATE = 2;
/** Fewer answers than this are no evidence. */
export const FEWEST_ANSWERS = 10;
/** A round lasts this long, in time and in its answers' latencies. Up to `mostMs` it waits to be more exact. */
const ROUND = { leastMs: 50, latencies: 3, error: 0.1, mostMs: 2 * SECOND };
/** A round of three latencies sees the answers to two thirds of its requests. */
const ANSWERED_SHARE = 0.6;

/**
 * Where work varies widely and nothing queues, half of all answers overtake most others, and their spread is about 1.
 * Only a round's first answers are judged, since each look goes through all that are in flight.
 */
export const OUT_OF_ORDER = { judged: 30, share: 0.25, spread: 0.4 };

/** A stretch of time under one limit, with the answers to the requests that both began and ended in it. */
export class Round {
  readonly sample = new Sample();
  readonly startedAt: number;
  /** What was done to the limit before it. */
  readonly after: 'probe' | 'cut' | undefined;
  begun = 0;
  /** All that ended in it, whenever they began. */
  ended = 0;
  /** Its answers on new routes that came before those of most earlier requests. */
  overtakers = 0;
  /** The most that were in flight. */
  peak = 0;
  /** Whether a request was held back. */
  isCrowded = false;

  constructor(startedAt: number, after?: Round['after']) {
    this.startedAt = startedAt;
    this.after = after;
  }

  /** If not, its answers are only the quickest of its requests. */
  get isRepresentative(): boolean {
    return this.sample.count >= ANSWERED_SHARE * this.begun;
  }

  /** A queue answers in order. Where answers do not, the work varies, and a route's first answer was only a lucky one. */
  get isOutOfOrder(): boolean {
    const { judged, share, spread } = OUT_OF_ORDER;
    return this.overtakers >= share * Math.min(this.sample.count, judged) && this.sample.spread > spread;
  }

  /** A plain overload needs no long look. */
  isComplete(now: number): boolean {
    const { count, error, spread, leastSlowdown, mostSlowdown, latencyMs } = this.sample;
    const elapsedMs = now - this.startedAt;
    if (count < FEWEST_ANSWERS || elapsedMs < ROUND.leastMs) return false;
    if (this.after === 'probe' ? mostSlowdown * TARGET < 1 : leastSlowdown > LATE) return true;
    // Where latencies vary, a short round would see only the quick answers.
    return (
      elapsedMs >= ROUND.latencies * (1 + spread) * latencyMs && (error <= ROUND.error || elapsedMs >= ROUND.mostMs)
    );
  }
}
