import type { Failure } from '../../core/record-context.js';
import { MINUTE, SECOND } from '../../core/time/duration.js';

/** What the relay asks for when a spent quota has not said when it returns. */
const GUESSED_WAIT_MS = MINUTE;

/** What a relay's answer says of a failure, read from the error of an SDK that called it without a client. */
export function relayedFailure(error: unknown): Partial<Failure> {
  const { headers, response, responseHeaders } = Object(error);
  const fields = Object(response?.headers ?? responseHeaders ?? headers);
  const read = (name: string): unknown => (typeof fields.get === 'function' ? fields.get(name) : fields[name]);
  const failure: Partial<Failure> = {};
  // The relay's replay will send the write, so a replay of the record would be a second one.
  if (read('ratepact-dead-letter')) failure.uncertain = true;
  if (read('ratepact-quota') === 'spent') {
    const waitMs = Number(read('retry-after')) * SECOND;
    Object.assign(failure, { cause: 'quota', spentQuota: true }, waitMs > GUESSED_WAIT_MS && { retryAfterMs: waitMs });
  }
  return failure;
}
