import { HOUR, SECOND } from '../../../core/time/duration.js';
import { isBucket } from '../../../stores/decide-all.js';
import type { Claim } from '../../../stores/store.js';
import type { Meter } from '../../gates/advertised/meter.js';
import type { Inferred } from '../../gates/inferred/inferred.js';
import type { Shortages } from '../../gates/told/shortage.js';
import type { Hold, Place } from '../../scope.js';

/** The most that a limit can let through: `free` at once, and `count` more at `at` and after each `everyMs`. */
export interface Supply {
  /** Names what it counts: a unit, or a told limit by its place in the plan, since each rule may have its own cost. */
  readonly measure: string;
  readonly free: number;
  readonly count: number;
  readonly at: number;
  readonly everyMs: number;
}

/** A learned limit may be too low by this factor. A window's count was seen, but a rate was only worked out. */
const LEARNED_MARGIN = { count: 1.25, rate: 2 };
/** An absolute reset is rounded up, and the `Date` beside it down. */
const RESET_ROUNDING_MS = 2 * SECOND;

/** The earliest time by which so much can have passed. */
export function passedAt({ free, count, at, everyMs }: Supply, amount: number): number {
  return amount <= free ? -Infinity : at + (Math.ceil((amount - free) / count) - 1) * everyMs;
}

export const toldMeasure = (index: number): string => `told ${index}`;

export function toldSupplies(claims: readonly Claim[], shortages: Shortages, now: number): Supply[] {
  return claims.flatMap(({ counter: { limit } }, index) => {
    const { count, windowMs, capacity } = limit;
    if (windowMs === 0) return [];
    const { left = capacity, leastMs = 0 } = shortages[index] ?? {};
    const own = { measure: toldMeasure(index), free: Math.min(capacity, left) };
    if (isBucket(limit)) return { ...own, count: 1, at: now, everyMs: windowMs / count };
    return { ...own, count, at: now + leastMs, everyMs: windowMs };
  });
}

/** What the provider's quotas can give, as far as it has stated them or its refusals have confirmed them. */
export function knownSupplies({ bucket, group }: Place, hold: Hold, now: number): Supply[] {
  const firmAt = hold.obstacle === bucket ? hold.leastAt : now;
  const advertised = bucket.advertised.meters.flatMap((meter) => advertisedSupply(meter, firmAt, now) ?? []);
  return [...advertised, ...learnedSupplies(group.inferred, now)];
}

function advertisedSupply(meter: Meter, firmAt: number, now: number): Supply | undefined {
  const { unit: measure, limit, remaining = 0 } = meter.gauge;
  const windowMs = leastWindowMs(meter);
  // A quota that lasts longer may only warn, and is tried before calls are given up on.
  if (limit === undefined || windowMs === 0 || windowMs > HOUR) return undefined;
  if (meter.rate > 0) return { measure, free: remaining, count: 1, at: meter.shownAt, everyMs: windowMs / limit };
  const isRunning = meter.statedUntil >= firmAt;
  const at = isRunning && meter.left < 1 ? firmAt : now;
  return { measure, free: isRunning ? remaining : limit, count: limit, at, everyMs: windowMs };
}

/** 0 if the provider says nothing of time. */
function leastWindowMs({ gauge, turnoverMs, windowMs }: Meter): number {
  if (gauge.windowMs !== undefined) return Math.min(gauge.windowMs, turnoverMs || Infinity);
  if (gauge.resetMs === undefined) return 0;
  const longestMs = Math.max(windowMs, gauge.resetMs);
  return Math.max(longestMs / 2, longestMs - RESET_ROUNDING_MS);
}

function learnedSupplies({ isSure, lesson: { rate, window } }: Inferred, at: number): Supply[] {
  const supplies: Supply[] = [];
  const measure = 'requests';
  if (isSure && rate?.proven) {
    supplies.push({ measure, free: rate.burst, count: 1, at, everyMs: 1 / (LEARNED_MARGIN.rate * rate.rate) });
  }
  if (isSure && window?.patience.calls) {
    const count = Math.ceil(LEARNED_MARGIN.count * window.count);
    supplies.push({ measure, free: count, count, at, everyMs: window.leastMs });
  }
  return supplies;
}
