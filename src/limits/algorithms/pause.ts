import type { Algorithm } from './algorithm.js';

/** In use until `at`. A charge is a number of milliseconds, and never shortens the pause. */
export const pause: Algorithm = {
  advance: (state, _limit, now) => (now < state.at ? 1 : 0),

  freeAt: (state) => state.at,

  charge(state, _limit, now, durationMs) {
    state.at = Math.max(state.at, now + durationMs);
  },

  refund() {},
};
