import type { Failure, HeardAnswer } from '../../core/record-context.js';
import { MINUTE, SECOND } from '../../core/time/duration.js';

/** What the relay asks for when a spent quota has not said when it returns. */
const GUESSED_WAIT_MS = MINUTE;

/** What a relay has said of the calls that one step made without a client. */
export class RelayedAnswers {
  /** The statuses of the writes that the relay has parked. */
  readonly #parked: number[] = [];
  /** Given if the latest answer tells of a limit or a spent quota. */
  #refusal: Partial<Failure> | undefined;

  add({ status, header }: HeardAnswer): void {
    if (header('ratepact-dead-letter')) this.#parked.push(status);
    this.#refusal = undefined;
    const attempts = status < 400 ? undefined : header('ratepact-attempts');
    if (attempts === undefined) return;
    const waitMs = Number(header('retry-after')) * SECOND;
    if (header('ratepact-quota') === 'spent') {
      const stated = waitMs > GUESSED_WAIT_MS && { retryAfterMs: waitMs };
      this.#refusal = { status, cause: 'quota', spentQuota: true, ...stated };
    } else if (status === 429) {
      this.#refusal = { status, attempts: Number(attempts), ...(waitMs >= 0 && { retryAfterMs: waitMs }) };
    }
  }

  /** A client that has given up on such an answer knows better whether its call is safe to repeat. */
  leaveToClient({ api, status }: Failure): void {
    const at = api && status ? this.#parked.indexOf(status) : -1;
    if (at >= 0) this.#parked.splice(at, 1);
  }

  /** The relay's replay will send such a write, so a replay of the record would be a second one. */
  get hasParked(): boolean {
    return this.#parked.length > 0;
  }

  /** What they add to the step's failure. */
  get failure(): Partial<Failure> {
    return { ...this.#refusal, ...(this.hasParked && { uncertain: true }) };
  }
}
