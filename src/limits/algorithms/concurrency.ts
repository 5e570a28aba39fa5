import type { Algorithm } from './algorithm.js';

/** Nobody knows when a slot will be free, so this is only a suggestion. */
const SUGGESTED_WAIT_MS = 1000;

/** `total` is the number of slots held. A refund releases them. */
export const concurrency: Algorithm = {
  advance: (state) => state.total,

  freeAt: (_state, _limit, now) => now + SUGGESTED_WAIT_MS,

  charge(state, _limit, _now, amount) {
    state.total += amount;
  },

  refund(state, _limit, _chargedAt, amount) {
    state.total = Math.max(0, state.total - amount);
  },
};
