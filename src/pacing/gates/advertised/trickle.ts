import type { Sample } from './sample.js';

/**
 * A long quota that refills or slides has room again far sooner than its reset says, which only a refusal's stated wait
 * shows. So it is tried at that interval, until a call that has sat out such a wait is refused too.
 */
export class Trickle {
  #stepMs = Infinity;
  #passedAt: number | undefined;
  /** When the wait ends that the latest refusal stated, unless a call has passed since. */
  #promisedAt: number | undefined;

  /** When the next call may pass, or `Infinity` if nothing says so. */
  get nextAt(): number {
    return this.#promisedAt ?? (this.#passedAt ?? Infinity) + this.#stepMs;
  }

  observe({ isRefused, entry, waitMs }: Sample): void {
    if (isRefused) {
      const isBroken = waitMs === 0 || entry.sentAt >= (this.#promisedAt ?? Infinity) || this.#promisedAt === Infinity;
      this.#promisedAt = isBroken ? Infinity : entry.landedAt + waitMs;
      // A step that was too short grows by the wait. Idle time since the last pass is no part of it.
      const triedMs = Math.min(
        entry.landedAt - (this.#passedAt ?? entry.landedAt),
        this.#stepMs < Infinity ? this.#stepMs : 0,
      );
      this.#stepMs = isBroken ? Infinity : triedMs + waitMs;
    } else if (entry.sentAt >= (this.#promisedAt ?? 0) || this.#promisedAt === Infinity) {
      [this.#passedAt, this.#promisedAt] = [entry.landedAt, undefined];
    }
  }
}
