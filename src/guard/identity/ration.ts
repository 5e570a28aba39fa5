import { RecentMap } from '../../core/recent-map.js';
import { emptyState, type State } from '../../limits/algorithms/algorithm.js';
import { ALGORITHMS, decide } from '../../limits/decide.js';
import type { Limit, RateOptions } from '../../limits/limit.js';
import { parseLimits } from '../../limits/parse.js';

const MOST_KEYS = 20_000;

/** Bounds the work that callers can cause this process before they are counted. Work is real, so it goes by real time. */
export class Ration {
  readonly #limit: Limit;
  readonly #states = new RecentMap<State>(MOST_KEYS);

  constructor(limit: RateOptions) {
    this.#limit = parseLimits(limit, 'ration')[0]!;
  }

  hasRoom(key: string, amount = 1): boolean {
    return decide(ALGORITHMS[this.#limit.kind], this.#stateOf(key), this.#limit, Date.now(), amount, 0, false).allowed;
  }

  spend(key: string, amount = 1): void {
    decide(ALGORITHMS[this.#limit.kind], this.#stateOf(key), this.#limit, Date.now(), amount, -Infinity, true);
  }

  giveBack(key: string, amount: number): void {
    const [algorithm, state, now] = [ALGORITHMS[this.#limit.kind], this.#stateOf(key), Date.now()];
    algorithm.advance(state, this.#limit, now);
    algorithm.refund(state, this.#limit, now, amount);
  }

  #stateOf(key: string): State {
    return this.#states.get(key) ?? this.#states.set(key, emptyState());
  }
}
