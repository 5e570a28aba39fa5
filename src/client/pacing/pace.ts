import { SECOND } from '../../core/duration.js';
import type { Tally } from './tally.js';

/** A limit found by probing. `patience` is how many successes may pass before going above it is tried in earnest. */
export type Pace = WindowPace | RatePace;

/** So many in a window, as quickly as they come. Up to `sure` have passed twice. */
interface WindowPace {
  readonly kind: 'window';
  readonly count: number;
  readonly sure: number;
  readonly windowMs: number;
  readonly patience: number;
}

/** Evenly spaced, at `rate` per millisecond. The provider first took `burst` calls in `burstMs`. */
interface RatePace {
  readonly kind: 'rate';
  readonly rate: number;
  readonly burst: number;
  readonly burstMs: number;
  readonly patience: number;
  /** Refusals in a row that came below the estimate. */
  readonly surprises: number;
}

/** A run of successes, the refusals that ended it, and the first success after them. Times are those of sending. */
export interface Cycle {
  readonly successes: Tally;
  readonly count: number;
  readonly startedAt: number;
  readonly refusedAt: number;
  readonly lastRefusedAt: number;
  /** The last refusal of the cycle before. */
  readonly refusedBeforeAt: number;
  readonly resumedAt: number;
  /** The pace at which the refusal came. */
  readonly rate: number;
  readonly stated: boolean;
}

/** A first refusal after fewer successes than this may be a one-off, and binds nothing. */
const LEAST_EVIDENCE = 8;

/** Checks a pace that came from a store. */
export function isPace(value: Pace | undefined): value is Pace {
  const [positive, others] =
    value?.kind === 'rate'
      ? [
          [value.rate, value.patience],
          [value.burst, value.burstMs, value.surprises],
        ]
      : [
          [value?.count, value?.windowMs],
          [value?.sure, value?.patience],
        ];
  return [...positive, ...others].every(Number.isFinite) && positive.every((number) => number! > 0);
}

export function revisePace(old: Pace | undefined, cycle: Cycle, isRepeat: boolean): Pace | undefined {
  const { count, startedAt, refusedAt, resumedAt } = cycle;
  if (count === 0) return old;
  const elapsedMs = Math.max(1, resumedAt - startedAt);
  const blockedMs = resumedAt - refusedAt;
  const windowMs = elapsedMs < SECOND ? elapsedMs : Math.floor(elapsedMs / SECOND) * SECOND;
  const before = old?.kind === 'window' ? old.count : old?.burst;
  const isSameCount = before !== undefined && Math.abs(count - before) <= before / 25;
  const heldLong = cycle.stated ? blockedMs : cycle.lastRefusedAt - refusedAt + SECOND;
  const isMostlyBlocked = blockedMs > elapsedMs / 2;
  const isWindow = isSameCount ? elapsedMs >= SECOND : isMostlyBlocked && heldLong > 1.5 * SECOND;
  if (isWindow) {
    const agrees = old?.kind === 'window' && isSameCount;
    const patience = agrees ? Math.min(2 * old.patience + count, 16 * count) : isSameCount ? 2 * count : 0;
    return { kind: 'window', count, sure: Math.min(count, before ?? count), windowMs, patience };
  }
  if (old === undefined && count < LEAST_EVIDENCE && !isRepeat) return undefined;
  if (old?.kind === 'rate') return reviseRate(old, cycle);
  // After a whole second's block, going somewhat faster than the average shows whether the count is a window's.
  const rate = isMostlyBlocked && elapsedMs >= SECOND ? count / (0.7 * windowMs) : averageRate(cycle);
  return {
    kind: 'rate',
    rate,
    burst: count,
    burstMs: refusedAt - startedAt,
    patience: firstPatience(rate),
    surprises: 0,
  };
}

function reviseRate(old: RatePace, cycle: Cycle): RatePace {
  const { successes, count, startedAt, refusedAt, lastRefusedAt, refusedBeforeAt } = cycle;
  // A bucket is empty at both refusals, so it refilled at least what passed between them.
  let rate = Math.max(count / Math.max(1, lastRefusedAt - refusedBeforeAt), cycle.stated ? 0 : averageRate(cycle));
  // And whatever passed beyond its first burst, in any stretch of this run.
  for (let spanMs = refusedAt - startedAt; spanMs > 2 * old.burstMs + 100; spanMs *= 0.8) {
    const passed = Math.min(count, successes.after(refusedAt - spanMs)) - 1;
    rate = Math.max(rate, Math.min(cycle.rate, (passed - old.burst) / (spanMs - old.burstMs)));
  }
  const isSurprise = cycle.rate <= old.rate;
  rate = isSurprise ? Math.min(rate, 0.9 * old.rate) : Math.min(cycle.rate, Math.max(rate, 0.9 * old.rate));
  const agrees = Math.abs(rate - old.rate) < 0.15 * old.rate;
  const patience = agrees ? Math.min(2.5 * old.patience, 16 * firstPatience(rate)) : firstPatience(rate);
  return { ...old, rate, patience, surprises: isSurprise ? old.surprises + 1 : 0 };
}

/** Of the recent past only, so that a long quiet time before a burst does not count. */
function averageRate({ successes, count, startedAt, refusedAt, resumedAt }: Cycle): number {
  const from = Math.max(startedAt, resumedAt - Math.max(2 * SECOND, 10 * (resumedAt - refusedAt)));
  return Math.max(1, from === startedAt ? count : successes.after(from)) / Math.max(1, resumedAt - from);
}

function firstPatience(rate: number): number {
  return Math.max(40, 3 * SECOND * rate);
}
