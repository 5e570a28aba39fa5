import type { Cost } from '../../../limits/limit.js';

/** A limit is taken to have been met by this many of the latest calls. */
const REMEMBERED = 8;
/** Calls have shrunk when so many in a row cost less than this share of the cheapest of those. */
const SHRUNK = { calls: 3, share: 1 / 4 };

/** A hidden limit is learned in calls, but may count tokens or points. It then says nothing about much cheaper calls. */
export class Sizes {
  readonly #latest: number[] = [];
  #cheapest = 0;
  #cheaper = 0;

  get haveShrunk(): boolean {
    return this.#cheaper >= SHRUNK.calls;
  }

  sent(cost: Cost | undefined): void {
    if (cost === undefined) return;
    const size = sizeOf(cost);
    if (this.#latest.push(size) > REMEMBERED) this.#latest.shift();
    this.#cheaper = size < SHRUNK.share * this.#cheapest ? this.#cheaper + 1 : 0;
  }

  /** The latest calls have met a limit. */
  refused(): void {
    [this.#cheapest, this.#cheaper] = [this.#latest.length > 0 ? Math.min(...this.#latest) : 0, 0];
  }

  forget(): void {
    [this.#cheapest, this.#cheaper] = [0, 0];
  }
}

/** A model's output is only a cap, which stays the same however the prompts change. */
function sizeOf(cost: Cost): number {
  return typeof cost === 'number' ? cost : (cost['input-tokens'] ?? Math.max(0, ...Object.values(cost)));
}
