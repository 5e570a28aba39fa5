import type { Failure } from '../../core/record-context.js';
import { HOUR, MINUTE } from '../../core/time/duration.js';
import { causeOf, LAST_DATE_MS, statedWaitOf } from '../../dead-letters/letter.js';
import type { Stop } from '../progress.js';

/**
 * A 402 may concern one customer without saying so, and a final refusal one table. A run that stopped for such a
 * record would never get past it, so only this many in a row show that the quota is the run's.
 */
const UNSURE_IN_A_ROW = 10;

/** A longer wait is a quota's, such as an hourly one. Calls that may not wait for it would fail record after record. */
const LONG_WAIT_MS = MINUTE;
/** Many providers show a daily quota by nothing but a Retry-After that is longer than this. */
const QUOTA_WAIT_MS = HOUR;

/** Whether this failure may stop a run, whose next start then tries the step again. */
export function mayBeQuota({ cause, status }: Failure): boolean {
  return ['quota', 'rate-limit'].includes(cause ?? causeOf(status));
}

function waitsOver(failure: Failure, leastMs: number): boolean {
  const waitMs = failure.retryAfterMs ?? 0;
  return mayBeQuota(failure) && waitMs > leastMs && waitMs < Infinity;
}

export function isQuota(failure: Failure): boolean {
  return (failure.cause ?? causeOf(failure.status)) === 'quota' || waitsOver(failure, LONG_WAIT_MS);
}

/** Whether a failure shows by itself that other calls will fail too. */
export function isSurelySpent(failure: Failure): boolean {
  // A call that never left was held by a limit that others share. A refusal may concern its record alone.
  const leastMs = failure.attempts === 0 ? LONG_WAIT_MS : QUOTA_WAIT_MS;
  return (mayBeQuota(failure) && failure.spentQuota) || waitsOver(failure, leastMs);
}

/** Tells from the ends of a run's records when its quota is spent. */
export class QuotaWatch {
  #unsure = 0;

  /** Takes a failure of a record that has not ended yet. */
  isSpentAt(failure: Failure): boolean {
    return isSurelySpent(failure) || (isQuota(failure) && this.#unsure + 1 >= UNSURE_IN_A_ROW);
  }

  /** Takes the failures of each record that has run, even if its code caught them. */
  recordEnded(failures: readonly Failure[]): void {
    this.#unsure = failures.some(isQuota) ? this.#unsure + 1 : 0;
  }
}

export function quotaStop(failure: Failure, now: number): Stop {
  const { api } = failure;
  const at = now + (statedWaitOf(failure) || Infinity);
  const returnsAt = at <= LAST_DATE_MS ? Math.ceil(at) : null;
  const until = returnsAt === null ? '' : ` until ${new Date(returnsAt).toISOString()}`;
  const reason = `${api ? `The quota of ${api}` : 'A quota'} is spent${until}, so the run has stopped. Start it again to go on.`;
  return { cause: 'quota', reason, api: api ?? null, returnsAt };
}
