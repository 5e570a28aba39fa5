import type { Answer, Send } from '../../gate.js';
import { JITTER_SHARE } from './cycle.js';

/** Calls that left right behind a refused one may have overtaken it, so it takes this many of them to disprove a wait. */
const CLOSE_CALLS = 3;

/** Tries a stated wait by the calls that were under way when it came. A limit would have refused them too. */
export class Dispute {
  readonly #number: number;
  readonly #closeUntil: number;
  readonly #until: number;
  #missing = CLOSE_CALLS;

  constructor({ number, sentAt }: Send, { at }: Answer, refusalMs: number) {
    this.#number = number;
    this.#closeUntil = sentAt + JITTER_SHARE * refusalMs;
    this.#until = at;
  }

  /** Returns whether this call disproves the wait. */
  passed({ number, sentAt }: Send): boolean {
    if (number < this.#number || sentAt >= this.#until || this.#missing <= 0) return false;
    this.#missing -= sentAt > this.#closeUntil ? CLOSE_CALLS : 1;
    return this.#missing <= 0;
  }

  /** Another call that was under way bears the wait out. */
  refused(): void {
    this.#missing += CLOSE_CALLS;
  }
}
