import { HOUR, MINUTE, SECOND } from '../../../core/time/duration.js';
import type { Sample } from './sample.js';

/** A quota with a longer window is not sat out. An hour's is, although its reset is rounded up. */
const LONG_QUOTA_MS = HOUR + 30 * SECOND;
/** A long quota that had room is surely soft after this many successes with nothing left. A few may be a counter's lag. */
const SOFT_AFTER = 16;
/** Until then it is blamed for refusals that last longer than this, which strays and most other limits do not. */
const LONGEST_OTHER_MS = MINUTE + SECOND;

/** Some quotas only warn. One that lasts long or never had room is tried before calls fail, and ignored while they pass. */
export class Softness {
  isLong = false;
  /** Successes in a row that showed nothing left, since the quota last refused a call or had room. */
  #zeroes = 0;
  /** When the first of those landed. A call that had left before may show room that is long gone. */
  #spentAt = 0;
  /** Whether it ever showed something left, or could not have, since a call took it all. */
  #hadRoom = false;
  /** When the first call left that was refused since the latest success. */
  #refusedAt = Infinity;

  /** Whether calls pass although it shows nothing left. It then says nothing, even of a refusal. */
  get isVoid(): boolean {
    return this.#zeroes > 1 && (this.isLong || !this.#hadRoom);
  }

  observe({ remaining, isRefused, entry, gauge, waitMs }: Sample, windowMs: number): void {
    this.isLong = windowMs > LONG_QUOTA_MS;
    this.#hadRoom ||= remaining >= 1 || entry.cost >= (gauge.limit ?? Infinity);
    if (isRefused) this.#refusedAt = Math.min(this.#refusedAt, entry.sentAt);
    else if (entry.sentAt > this.#refusedAt) this.#refusedAt = Infinity;
    // Calls that pass within a very long wait show that something else had refused.
    if (isRefused && !this.isVoid) this.#zeroes = waitMs > LONG_QUOTA_MS ? 0 : -Infinity;
    else if (remaining >= 1) this.#zeroes = this.#zeroes > 0 && entry.sentAt < this.#spentAt ? this.#zeroes : 0;
    else if (isRefused) this.#zeroes = this.#hasLagged(entry.sentAt + waitMs) ? 0 : this.#zeroes;
    else if (++this.#zeroes === 1) this.#spentAt = entry.landedAt;
  }

  /** Whether a call may go past the spent quota. It `isUrgent` if it cannot wait for the reset. */
  allows(isUrgent: boolean, isAwaiting: boolean): boolean {
    if (this.#zeroes !== 1) return this.isVoid;
    return !isAwaiting && (this.isLong || (isUrgent && !this.#hadRoom));
  }

  /** Whether refusals that last `until` then show that the few successes came from a counter's lag. */
  #hasLagged(until: number): boolean {
    return this.#hadRoom && this.#zeroes < SOFT_AFTER && until - this.#refusedAt > LONGEST_OTHER_MS;
  }
}
