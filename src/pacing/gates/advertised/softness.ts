import { HOUR, SECOND } from '../../../core/time/duration.js';
import type { Sample } from './sample.js';

/** A quota with a longer window is not sat out. An hour's is, although its reset is rounded up. */
const LONG_QUOTA_MS = HOUR + 30 * SECOND;
/** A long quota that had room is soft after this many successes with nothing left. A few may be a counter's lag. */
const SOFT_AFTER = 16;

/** Some quotas only warn. One that lasts long or never had room is tried before calls fail, and ignored while they pass. */
export class Softness {
  isLong = false;
  /** Successes in a row that showed nothing left, since the quota last refused a call or had room. */
  #zeroes = 0;
  /** When the first of those landed. A call that had left before may show room that is long gone. */
  #spentAt = 0;
  /** Whether it ever showed something left, or could not have, since a call took it all. */
  #hadRoom = false;

  /** Whether calls pass although it shows nothing left. It then says nothing, even of a refusal. */
  get isVoid(): boolean {
    return this.#hadRoom ? this.isLong && this.#zeroes >= SOFT_AFTER : this.#zeroes > 1;
  }

  observe({ remaining, isRefused, entry, gauge, waitMs }: Sample, windowMs: number): void {
    this.isLong = windowMs > LONG_QUOTA_MS;
    this.#hadRoom ||= remaining >= 1 || entry.cost >= (gauge.limit ?? Infinity);
    // Calls that pass within a very long wait show that something else had refused.
    if (isRefused && !this.isVoid) this.#zeroes = waitMs > LONG_QUOTA_MS ? 0 : -Infinity;
    else if (remaining >= 1) this.#zeroes = this.#zeroes > 0 && entry.sentAt < this.#spentAt ? this.#zeroes : 0;
    else if (++this.#zeroes === 1) this.#spentAt = entry.landedAt;
  }

  /** Whether a call may go past the spent quota. It `isUrgent` if it cannot wait for the reset. */
  allows(isUrgent: boolean, isAwaiting: boolean): boolean {
    if (this.#zeroes < 1) return false;
    if (this.#zeroes > 1) return this.isLong || this.isVoid;
    return !isAwaiting && (this.isLong || (isUrgent && !this.#hadRoom));
  }
}
