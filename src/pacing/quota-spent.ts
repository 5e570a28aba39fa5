import { RateLimitError } from '../core/errors.js';

/** A call that was not sent, because a quota is used up for longer than the call may wait. */
export class QuotaSpent extends RateLimitError {
  /** Whether the provider has not said when the quota returns. */
  readonly isWaitGuessed: boolean;

  constructor(retryAfterMs: number, isWaitGuessed = false, isTold = false) {
    const quota = isTold ? 'a quota that the client was told' : "the provider's quota";
    super(`This call was not sent, because ${quota} is used up.`, { reason: 'wait-too-long', retryAfterMs });
    this.isWaitGuessed = isWaitGuessed;
  }
}
