import { invalid } from '../core/errors.js';
import { checkKeys, wholeNumber } from '../core/options.js';
import type { Cost, Limit } from './limit.js';

/** The unit that a policy counts in `MILLIONTHS`. */
export const DOLLARS = 'usd';
export const MILLIONTHS = 1_000_000;

/** Whole parts, rounded up. Rounding to 15 digits first undoes binary error, as in 0.07 * 100. */
export const inParts = (amount: number, scale: number): number => Math.ceil(Number((amount * scale).toPrecision(15)));

/** The cost with its dollars as whole numbers, for checking. A bare number is in the one unit of `units`. */
export function withWholeDollars(cost: unknown, units: readonly string[]): unknown {
  const whole = (amount: unknown): unknown => (typeof amount === 'number' && amount > 0 ? Math.ceil(amount) : amount);
  if (typeof cost !== 'object') return units.includes(DOLLARS) ? whole(cost) : cost;
  return cost !== null && DOLLARS in cost ? { ...cost, [DOLLARS]: whole(cost[DOLLARS]) } : cost;
}

const isVast = (amount: unknown): boolean => typeof amount === 'number' && amount > Number.MAX_SAFE_INTEGER;

/** A cost that is worked out from a request can be of any size. The largest whole number fits no limit either. */
export function withinSafeRange(cost: unknown): unknown {
  if (typeof cost !== 'object' || cost === null) return isVast(cost) ? Number.MAX_SAFE_INTEGER : cost;
  if (!Object.values(cost).some(isVast)) return cost;
  return Object.fromEntries(
    Object.entries(cost).map(([unit, amount]) => [unit, isVast(amount) ? Number.MAX_SAFE_INTEGER : amount]),
  );
}

const ONLY_REQUESTS: readonly string[] = ['requests'];

/** The units that `limits` count. A concurrency limit counts calls, whatever they cost. */
export function unitsOf(limits: readonly Limit[]): readonly string[] {
  const units = [...new Set(limits.filter(({ kind }) => kind !== 'concurrency').map(({ unit }) => unit))];
  return units.length === 1 && units[0] === 'requests' ? ONLY_REQUESTS : units;
}

/** Refuses a cost that is not whole numbers for exactly these units. `requests` may always be given or left out. */
export function checkCost(cost: unknown, units: readonly string[], option: string): asserts cost is Cost | undefined {
  if (cost === undefined || (typeof cost === 'object' && cost !== null)) {
    const amounts = (cost ?? {}) as Record<string, unknown>;
    checkKeys(amounts, units.includes('requests') ? units : [...units, 'requests'], option);
    for (const unit in amounts) wholeNumber(amounts[unit], 0, `${option}.${unit}`);
    const missing = units.find((unit) => unit !== 'requests' && !Object.hasOwn(amounts, unit));
    if (missing) throw invalid(option, cost, `say how many ${missing} it spends, as in { ${missing}: 100 }`);
  } else {
    wholeNumber(cost, 0, option);
    if (units.length > 1) throw invalid(option, cost, `name its unit, as in { ${units.at(-1)}: ${cost} }`);
  }
}

/** How much of a checked cost falls on `limit`. `requests` is the amount for that unit if the cost leaves it out. */
export function amountOf(cost: Cost | undefined, limit: Limit, requests = 1): number {
  if (limit.kind === 'concurrency') return 1;
  const amount = typeof cost === 'number' ? cost : cost?.[limit.unit];
  return amount === undefined ? requests : limit.scale === undefined ? amount : inParts(amount, limit.scale);
}
