import { SECOND } from '../core/time/duration.js';

/** Stands for all endpoints, once two were refused together. */
export const ALL = '*';
/** A limit that has refused more endpoints than this is taken to be the whole origin's for good. */
const MOST_SUSPECTS = 8;
/** Refusals that spare the other endpoints are no coincidence once they are less likely than this. */
const COINCIDENCE = 0.02;
/** A longer pause is worth one call that tries the others, however likely a coincidence is. */
const DEAR_WAIT_MS = 30 * SECOND;

/**
 * The endpoints that a hidden limit is taken to hold for. A second one that is refused widens it to all. If the limit is
 * then met again by the same few, as by an API's searches or writes, it narrows to those, and the others are tried.
 */
export class Blame {
  readonly #refused: Set<string>;
  #isWide: boolean;
  /** How often the limit must be met again before the blame narrows. Each mistake doubles it. */
  #patience = 1;
  #narrowsAt = 0;
  /** Since the latest endpoint was added: the calls that passed, those of other endpoints, and the refusals. */
  #seen = { passes: 0, others: 0, refusals: 0 };

  constructor(name: string, refused: readonly string[] = [name]) {
    this.#refused = new Set(refused);
    this.#isWide = name === ALL;
  }

  /** The first endpoint that was refused, or `ALL`. */
  get name(): string {
    return this.#isWide ? ALL : this.#refused.values().next().value!;
  }

  get refused(): string[] {
    return [...this.#refused];
  }

  /** How likely it is that refusals which could meet any call have all met these endpoints. */
  get chance(): number {
    const { passes, others, refusals } = this.#seen;
    return (1 - others / (passes + 1)) ** refusals;
  }

  covers(endpoint: string): boolean {
    return this.#isWide || this.#refused.has(endpoint);
  }

  passed(endpoint: string): void {
    this.#seen.passes++;
    if (!this.#refused.has(endpoint)) this.#seen.others++;
  }

  /** Takes in a refusal, which came after the limit had been met and waited out `cycles` times. */
  add(endpoint: string, cycles: number, waitMs: number): void {
    const refused = this.#refused;
    if (refused.size > MOST_SUSPECTS || refused.has(ALL)) return;
    if (refused.has(endpoint)) {
      this.#seen.refusals++;
      const sparesOthers = this.#seen.others === 0 || this.chance < COINCIDENCE;
      if (this.#isWide && cycles >= this.#narrowsAt && (sparesOthers || waitMs > DEAR_WAIT_MS))
        [this.#isWide, this.#patience] = [false, 2 * this.#patience];
    } else {
      refused.add(endpoint);
      this.#seen = { passes: 0, others: 0, refusals: 0 };
      [this.#isWide, this.#narrowsAt] = [true, cycles + this.#patience];
    }
  }
}
