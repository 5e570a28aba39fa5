import { SECOND } from '../../../core/time/duration.js';
import type { Demand } from '../../gate.js';
import type { Ledger } from '../../ledger.js';
import type { Link } from '../../link.js';
import type { BucketForecast } from './bucket-forecast.js';
import type { Sample } from './sample.js';
import type { Surprises } from './surprises.js';
import type { WindowForecast } from './window-forecast.js';

/** A job is large if it needs more than this share of the limit. */
const LARGE_JOB_SHARE = 1 / 4;
/** The answer to a look is awaited for this long, and for this many usual answers, before another goes. */
const LOOK_PATIENCE = { ms: 10 * SECOND, answers: 3 };
const LEAST_LOOK_GAP_MS = 200;
/** A look is worth its cost if it can save this many times as much. */
const LOOK_WORTH = 2;

/** What a call costs a quota, how many such calls wait, and whether any answer is still to come. */
export interface Need extends Pick<Demand, 'hurryAt'> {
  readonly cost: number;
  readonly backlog: number;
  readonly isAwaiting: boolean;
}

/** What the headers have shown of a quota. */
export interface Quota {
  readonly latest: Sample;
  readonly left: number;
  readonly capacity: number;
  readonly windowMs: number;
  readonly resetAt: number;
  readonly isBucket: boolean;
  readonly lastSentAt: number;
  /** Whether answers leave it out, and whether it has come back from that before. */
  readonly isHidden: boolean;
  readonly hasReturned: boolean;
}

/** When a call may go past a quota's ceiling: on a forecast that has earned trust, or alone, to look what has come back. */
export class Looks {
  readonly #quota: Quota;
  readonly #ledger: Ledger;
  readonly #link: Link;
  readonly #window: WindowForecast;
  readonly #bucket: BucketForecast;
  readonly #surprises: Surprises;
  /** The total from which the forecast has been right, and the calls sent past the ceiling since. Trust grows with both. */
  #trustedFrom = Infinity;
  #beyond = 0;
  /** The total at which the first window's quota will have been seen to come back. */
  #triedFrom = Infinity;
  #returnedAt = 0;

  constructor(
    quota: Quota,
    ledger: Ledger,
    link: Link,
    window: WindowForecast,
    bucket: BucketForecast,
    surprises: Surprises,
  ) {
    this.#quota = quota;
    this.#ledger = ledger;
    this.#link = link;
    this.#window = window;
    this.#bucket = bucket;
    this.#surprises = surprises;
  }

  /** A call has left past the ceiling. */
  sent(): void {
    [this.#beyond, this.#triedFrom] = [this.#beyond + 1, 0];
  }

  /** `isRefuted` if the sample shows that the quota is no window. */
  observe({ entry, limit, most, returned, isRefused, isNewest }: Sample, isFirst: boolean, isRefuted: boolean): void {
    if (isFirst || isRefuted || returned > 0) this.#returnedAt = entry.landedAt;
    if (isFirst || isRefused || (isNewest && this.#window.isGuess)) [this.#trustedFrom, this.#beyond] = [most, 0];
    if (isFirst) this.#triedFrom = most + limit / 2;
  }

  /** How much of the quota to keep back for looks. */
  keptFor({ cost, backlog }: Need): number {
    const { left, windowMs, isBucket, latest } = this.#quota;
    if (backlog * cost <= left) return 0;
    if (isBucket) return this.#bucket.rate > 0 ? 0 : Math.max(1, this.#window.looks) * cost;
    // A look counts in the next window, which can make a job a window longer. It saves at most a second in each.
    const windows = (backlog * cost - left) / latest.limit;
    const isFree = this.#window.isBlind || windows % 1 !== 0 || windows * SECOND > LOOK_WORTH * windowMs;
    return isFree ? this.#window.looks * cost : 0;
  }

  /** When a call may go although the headers do not promise that `need` is there. */
  readyAt(now: number, need: number, { cost, backlog, isAwaiting }: Need): number {
    const { left, windowMs, isBucket, isHidden, lastSentAt, latest } = this.#quota;
    const [ledger, { limit, least, entry }] = [this.#ledger, latest];
    const forecastAt = this.#forecastAt(need + ledger.pending, now);
    const isTimed = left < cost && !this.#window.isBlind;
    if (isTimed && this.#surprises.isDoubtful(now) && forecastAt < Infinity) {
      return Math.max(forecastAt, isBucket ? now : ledger.drainedAt(0));
    }
    const patienceMs = Math.max(
      LOOK_PATIENCE.ms,
      LOOK_PATIENCE.answers * this.#link.answerMs,
      (2 * windowMs * cost) / limit,
    );
    // Not every quota is back at its reset. So a large job waits, once, until a single call can show how much is.
    const isUntried = ledger.landed.total < this.#triedFrom && !isBucket && !isHidden;
    if (isTimed && isUntried && backlog * cost > limit * LARGE_JOB_SHARE) {
      const halfAt = Math.min(this.#window.readyAt(Math.ceil(limit / 2), now), entry.landedAt + windowMs);
      return Math.max(halfAt, isAwaiting ? lastSentAt + patienceMs : now);
    }
    // What a reset promises is there for one call only.
    const lookAt = this.#lookAt(left / cost, cost);
    const isTaken = isAwaiting && (lookAt <= lastSentAt || (left < cost && ledger.sent > least));
    const isStuck = Math.min(lookAt, forecastAt) === Infinity;
    // A look that was answered without the quota, as by a proxy's error, is not repeated at once.
    const nextLookAt = entry.sentAt < lookAt && lookAt <= lastSentAt ? lastSentAt + SECOND : lookAt;
    return Math.min(forecastAt, isTaken || isStuck ? lastSentAt + patienceMs : nextLookAt);
  }

  #lookAt(left: number, cost: number): number {
    const { latest, resetAt, isBucket, isHidden, hasReturned } = this.#quota;
    if (hasReturned && isHidden) return Infinity;
    const { entry, gauge, limit, waitMs } = latest;
    if (this.#window.isBlind && !isBucket && waitMs > 0) return entry.landedAt + waitMs;
    if (!isBucket) return Math.min(resetAt, this.#window.lookAt(left));
    if (this.#bucket.rate > 0) return Infinity;
    const stepMs = Math.max(
      entry.sentAt - this.#returnedAt,
      (2 * cost * (gauge.windowMs ?? 0)) / limit,
      LEAST_LOOK_GAP_MS,
    );
    return Math.min(
      resetAt,
      entry.landedAt + stepMs,
      left >= 1 && this.#window.isBlind ? this.#window.lookAt(left) : Infinity,
    );
  }

  #forecastAt(amount: number, now: number): number {
    const { latest, capacity, isBucket, isHidden } = this.#quota;
    if (isBucket) return this.#bucket.readyAt(amount);
    const { entry, gauge, limit } = latest;
    // A quota that was never seen whole may be a small bucket.
    const mayBeBucket = capacity < limit && gauge.windowMs !== undefined;
    const at = Math.max(this.#window.readyAt(amount, now), mayBeBucket ? this.#bucket.readyAt(amount) : now);
    const { landed, pending } = this.#ledger;
    const trusted =
      Math.max(0, this.#beyond * entry.cost - pending) + Math.max(0, landed.total - this.#trustedFrom - limit);
    return isHidden ? at : Math.max(at, this.#ledger.drainedAt(trusted));
  }
}
