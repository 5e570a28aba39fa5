import type { Limit } from '../limit.js';
import { type Algorithm, clear, type State } from './algorithm.js';
import { scaleDown, scaleUp } from './exact.js';

/**
 * Token and leaky buckets. `total` is all that was charged since `at`, when the bucket was last full, and `carry` is
 * the count per window at which it refills. No fraction of a token is ever stored, so none can drift.
 */
export const bucket: Algorithm = {
  advance(state, limit, now) {
    const used = state.total > 0 ? usedAt(state, limit, now) : 0;
    if (used > 0) return used;
    clear(state);
    return 0;
  },

  freeAt: (state, limit, _now, target) => state.at + scaleUp(state.total - target, limit.windowMs, state.carry),

  charge(state, limit, now, amount) {
    if (state.carry !== limit.count) {
      // The bucket is full, or its rate has changed: count from now.
      if (state.total > 0) state.total = usedAt(state, limit, now);
      state.at = Math.max(state.at, now);
      state.carry = limit.count;
    }
    state.total += amount;
  },

  refund(state, _limit, chargedAt, amount) {
    if (chargedAt >= state.at) state.total = Math.max(0, state.total - amount);
  },
};

function usedAt(state: State, limit: Limit, now: number): number {
  return now > state.at ? state.total - scaleDown(now - state.at, state.carry, limit.windowMs) : state.total;
}
