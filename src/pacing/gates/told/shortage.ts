import { type Claim, type Counter, endsUnannounced, type Receipt } from '../../../stores/store.js';
import { TOKEN_UNITS } from './plan.js';

/** For each claim that was refused: the most that is left of its limit, and the least time until it can pass. */
export type Shortages = readonly ({ readonly left: number; readonly leastMs: number } | undefined)[];

/** The tokens that this process's calls in flight have reserved on an estimate, by key. */
const unsettled = new WeakMap<Counter, Map<string, number>>();

export const countsTokens = ({ counter }: Claim): boolean => TOKEN_UNITS.includes(counter.limit.unit);

export function addUnsettled({ counter, key }: Claim, amount: number): void {
  const byKey = unsettled.get(counter) ?? new Map<string, number>();
  const sum = (byKey.get(key) ?? 0) + amount;
  if (sum > 0) unsettled.set(counter, byKey.set(key, sum));
  else byKey.delete(key);
}

/** An answer may give all of an estimate back at any moment. What other processes have reserved is not known. */
export function shortagesIn({ claims, decisions }: Receipt, othersAwaitAnswers: boolean): Shortages {
  return claims.map((claim, index) => {
    const { allowed, remaining, retryAfterMs } = decisions[index]!;
    if (allowed) return undefined;
    const refundable =
      othersAwaitAnswers && countsTokens(claim) ? Infinity : (unsettled.get(claim.counter)?.get(claim.key) ?? 0);
    const mayPassSooner = (refundable > 0 || endsUnannounced(claim)) && retryAfterMs < Infinity;
    return { left: remaining + claim.headroom + refundable, leastMs: mayPassSooner ? 0 : retryAfterMs };
  });
}
