import { type Algorithm, clear } from './algorithm.js';

/** Fixed windows and calendar quotas. `total` counts until `at`, and `carry` is the time of the first charge. */
export const fixedWindow: Algorithm = {
  advance(state, _limit, now) {
    if (now >= state.at) clear(state);
    return state.total;
  },

  freeAt: (state) => state.at,

  charge(state, limit, now, amount) {
    if (now >= state.at) {
      state.at = limit.periodEnd!(now);
      state.carry = now;
    }
    state.total += amount;
  },

  refund(state, _limit, chargedAt, amount) {
    if (chargedAt >= state.carry) state.total = Math.max(0, state.total - amount);
  },
};
