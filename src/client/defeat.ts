import { RateLimitError } from '../core/errors.js';
import type { Failure, FailureCause } from '../core/record-context.js';
import { type Call, spoken } from './call.js';
import { NoCredentials } from './credentials.js';

export const STOPPED = 'its client or workflow was stopped';

/** A call that was given up on: the answer to its last attempt if there was one, and else an error. */
export class Defeat {
  readonly failure: Failure;
  readonly response: Response | undefined;
  readonly error: unknown;

  constructor(failure: Failure, response: Response | undefined, error: unknown) {
    this.failure = failure;
    this.response = response;
    this.error = error;
  }
}

/** Ends a call with what its last attempt met. `unsent` is why the next one could not leave. */
export async function giveUp(call: Call, verdict: string, unsent?: RateLimitError): Promise<Defeat> {
  const { setback } = call;
  const askedMs = setback?.retryAfterMs ?? null;
  const leftMs = askedMs && call.shelved ? Math.max(0, setback!.at + askedMs - call.context.clock.now()) : askedMs;
  const asked = askedMs ? `, asked to wait ${spoken(askedMs)}` : '';
  const failure = {
    ...failureOf(call, setback?.cause ?? (unsent?.reason === 'closed' ? 'interrupted' : 'rate-limit')),
    reason: setback ? `${setback.text}${asked}; ${verdict}` : verdict,
    retryAfterMs: unsent && unsent.retryAfterMs > (leftMs ?? 0) ? unsent.retryAfterMs : leftMs,
  };
  // After a lost connection there is no response: an earlier refusal would wrongly say that nothing was applied.
  return new Defeat(failure, (await call.shelved?.()) ?? setback?.response, setback ? setback.error : unsent);
}

/** Ends a call whose next attempt was kept from leaving by `error`. Rethrows an abort, and wrong usage. */
export function giveUpUnsent(call: Call, error: unknown): Defeat | Promise<Defeat> {
  const { leash, request } = call;
  request.signal?.throwIfAborted();
  if (error instanceof NoCredentials) {
    return new Defeat({ ...failureOf(call, 'auth'), reason: error.message }, undefined, error.cause);
  }
  if (leash.isStopped) return giveUp(call, STOPPED, stopped());
  const unsent = leash.isCut ? tooLate() : error;
  if (!(unsent instanceof RateLimitError)) throw error;
  return giveUp(call, unsent.message.replace(/\.$/, ''), unsent);
}

export function stopped(): RateLimitError {
  const message = 'This call was not sent, because its client or workflow has been stopped.';
  // A million calls may end at once, and their stacks would show only the client's own frames.
  const { stackTraceLimit } = Error;
  Reflect.set(Error, 'stackTraceLimit', 0);
  const error = new RateLimitError(message, { reason: 'closed', retryAfterMs: 0 });
  Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  return error;
}

export function tooLate(): RateLimitError {
  const message = 'The deadline passed before this call could be sent.';
  return new RateLimitError(message, { reason: 'wait-too-long', retryAfterMs: 0 });
}

export function failureOf(call: Call, cause?: FailureCause): Omit<Failure, 'reason'> {
  const { attempts, mayBeApplied, isIdempotent, setback } = call;
  const status = setback?.response?.status;
  return { cause, status, attempts, retryAfterMs: null, uncertain: mayBeApplied && !isIdempotent };
}
