import { HOUR, SECOND } from '../../../core/time/duration.js';
import type { Sample } from './sample.js';

/** A quota with a longer window is not sat out. An hour's is, although its reset is rounded up. */
const LONG_QUOTA_MS = HOUR + 30 * SECOND;

/** Some quotas only warn. One that lasts long or never had room is tried before calls fail, and ignored while they pass. */
export class Softness {
  /** Successes in a row that showed nothing left, since the quota last refused a call or had room. */
  #zeroes = 0;
  /** Whether it ever showed something left, or could not have, since a call took it all. */
  #hadRoom = false;

  /** Whether calls pass although it never shows anything left. It then says nothing, even of a refusal. */
  get isVoid(): boolean {
    return this.#zeroes > 1 && !this.#hadRoom;
  }

  observe({ remaining, isRefused, entry, gauge }: Sample): void {
    this.#hadRoom ||= remaining >= 1 || entry.cost >= (gauge.limit ?? Infinity);
    this.#zeroes = isRefused && !this.isVoid ? -Infinity : remaining < 1 ? this.#zeroes + 1 : 0;
  }

  /** Whether a call may go past the spent quota. It `isUrgent` if it cannot wait for the reset. */
  allows(windowMs: number, isUrgent: boolean, isAwaiting: boolean): boolean {
    if (this.#zeroes < 1) return false;
    const isLong = windowMs > LONG_QUOTA_MS;
    if (this.#zeroes > 1) return isLong || this.isVoid;
    return !isAwaiting && (isLong || (isUrgent && !this.#hadRoom));
  }
}
