import { RateLimitError } from '../../core/errors.js';
import type { Failure, FailureCause } from '../../core/record-context.js';
import { HOUR } from '../../core/time/duration.js';
import { describeError } from '../../dead-letters/letter.js';
import { QuotaSpent } from '../../pacing/quota-spent.js';
import { isGraphqlRead } from '../../wire/graphql.js';
import type { Head, Reading } from '../../wire/reading.js';
import { renewsToken } from '../secrets.js';
import type { Call } from './call.js';
import { NoCredentials } from './transport.js';
import { spoken } from './waits.js';

/** An attempt that was refused, failed on the server, or got no answer. */
export class FailedAttempt<Answer extends Head = Head> {
  answer: Answer | undefined;
  error: unknown;
  /** What happened, without a credential: `answered 503`. */
  text = '';
  cause: FailureCause = 'outage';
  /** Whether a limit refused it. */
  isRefusal = false;
  spentQuota = false;
  /** Whether another try can help. */
  isRetryable = false;
  mayBeApplied = false;
  /** Whether it was the price of learning a limit, and so uses up no retry. */
  isExcused = false;
  /** Whether it lost a race with other calls, for a lock or amid many refusals, and so gets more retries. */
  isContested = false;
  /** Whether it failed beyond a redirect, and so says nothing of the endpoint that was called. */
  isElsewhere = false;
  /** Whether the call leaves this member of its pool for good, and goes on to another at once. */
  movesOn = false;
  /** The wait that the answer asks for, or that follows from its reset, counted from `at`. */
  retryAfterMs: number | null = null;
  isWaitStated = false;
  readonly at: number;
  /** Gives the answer back, once it has been set aside for a retry. */
  restore: (() => Promise<Answer>) | undefined;

  constructor(at: number) {
    this.at = at;
  }

  get textWithWait(): string {
    return this.retryAfterMs ? `${this.text}, asked to wait ${spoken(this.retryAfterMs)}` : this.text;
  }

  /** What events say of it. */
  get details(): { status: number | undefined; retryAfterMs: number | null } {
    return { status: this.answer?.status, retryAfterMs: this.retryAfterMs };
  }
}

/** Undefined if the answer is final, as a success or a plain rejection is. */
export function failedAnswer<Answer extends Head>(
  call: Call,
  answer: Answer,
  reading: Reading,
): FailedAttempt<Answer> | undefined {
  const { status } = answer;
  const { limited, retryable, shouldRetry } = reading;
  // Neither a retry nor a replay may repeat the part that was carried out. The caller gets its data and its errors.
  if (reading.isPartial && !call.isIdempotent && !isGraphqlRead(call.request.content)) return undefined;
  // An earlier attempt with the same idempotency key may still be running.
  const awaitsEarlier = status === 409 && call.mayBeApplied && call.request.hasIdempotencyKey && shouldRetry !== false;
  if (!limited && !retryable && !awaitsEarlier && (status < 500 || status > 599)) return undefined;
  const failed = new FailedAttempt<Answer>(call.clock.now());
  failed.answer = answer;
  failed.text = limited ? `refused with ${status}` : `answered ${status}`;
  if (limited) failed.cause = reading.tooLarge ? 'rejected' : reading.spentQuota || !retryable ? 'quota' : 'rate-limit';
  if (reading.tooLarge) failed.text += ', as larger than the whole limit';
  // A relay that has parked the write will send it, so a replay of ours would be a second one.
  const isParked = Boolean(answer.headers.get('ratepact-dead-letter'));
  if (isParked) failed.text += ', and parked by the relay';
  failed.isRefusal = limited;
  failed.spentQuota = reading.spentQuota === true;
  failed.isRetryable = retryable || awaitsEarlier;
  failed.mayBeApplied = isParked || (!limited && shouldRetry !== true);
  failed.retryAfterMs = reading.retryAfterMs;
  failed.isWaitStated = reading.isWaitStated === true;
  return failed;
}

/** As Node and Bun name them. Other errors of connecting are known by their system call. */
const NEVER_CONNECTED = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT|ConnectionRefused)$/;
const UNTRUSTED = /CERT|^ERR_TLS_|^ERR_SSL_WRONG|UNABLE_TO_VERIFY/;
/** What `fetch` says when it rejects an answer, or a redirect, by its own rules. */
const INCURABLE = /redirect|bad port|scheme|request mode|integrity mismatch|^Invalid URL/;

/** Only the error's code is quoted, since its message may hold the URL. */
export function lostConnection<Answer extends Head>(call: Call, error: unknown): FailedAttempt<Answer> {
  const root = Object(Object(error).cause ?? error);
  const code = typeof root.code === 'string' ? root.code : '';
  const failed = new FailedAttempt<Answer>(call.clock.now());
  failed.error = error;
  failed.text = `no answer (${code || Object(error).name || 'unknown error'})`;
  failed.isRetryable = !UNTRUSTED.test(code) && !(/^(ERR_INVALID_URL)?$/.test(code) && INCURABLE.test(root.message));
  // With several addresses there is an error for each.
  const neverConnected = NEVER_CONNECTED.test(code) || Object(root.errors?.[0] ?? root).syscall === 'connect';
  failed.mayBeApplied = !neverConnected && !UNTRUSTED.test(code);
  return failed;
}

/** A call that was given up on: the answer to its last attempt if there was one, and else an error. */
export class GivenUp<Answer> {
  readonly failure: Failure;
  readonly answer: Answer | undefined;
  readonly error: unknown;
  /** The caller aborted the call or made a mistake, so it is neither parked nor degraded. */
  isCallersDoing = false;

  constructor(failure: Failure, answer: Answer | undefined, error: unknown) {
    this.failure = failure;
    this.answer = answer;
    this.error = error;
  }
}

/** Ends a call with what its last attempt met. `unsent` is why the next one could not leave. */
export function giveUp<Answer extends Head>(
  call: Call,
  failed: FailedAttempt<Answer>,
  verdict: string,
  unsent?: RateLimitError,
): GivenUp<Answer> {
  const { retryAfterMs: askedMs, restore } = failed;
  const leftMs = askedMs && restore ? Math.max(0, failed.at + askedMs - call.clock.now()) : askedMs;
  const reason = `${failed.textWithWait}; ${verdict}`;
  const failure = failureOf(call, unsent instanceof QuotaSpent ? 'quota' : failed.cause, reason, failed);
  failure.retryAfterMs = unsent && unsent.retryAfterMs > (leftMs ?? 0) ? unsent.retryAfterMs : leftMs;
  if (failed.spentQuota) failure.spentQuota = true;
  noteSpentQuota(failure, unsent);
  // After a lost connection there is no answer: an earlier refusal would wrongly say that nothing was applied.
  return new GivenUp(failure, failed.answer, failed.error);
}

/** The ending with a readable answer, if its own was set aside for a retry that never left. */
export async function restored<Answer extends Head>(
  ending: GivenUp<Answer>,
  failed: FailedAttempt<Answer> | undefined,
): Promise<GivenUp<Answer>> {
  return ending.answer && failed?.restore ? new GivenUp(ending.failure, await failed.restore(), undefined) : ending;
}

/** Ends a call whose next attempt was kept from leaving by `error`. */
export function giveUpUnsent<Answer extends Head>(
  call: Call,
  error: unknown,
  failed?: FailedAttempt<Answer>,
): GivenUp<Answer> {
  const { callerSignal } = call;
  if (callerSignal?.aborted) {
    const when = call.mayBeApplied ? 'the answer came' : call.attempts > 0 ? 'it was accepted' : 'it was sent';
    return endedByCaller(failureOf(call, 'interrupted', `aborted before ${when}`, failed), callerSignal.reason);
  }
  if (error instanceof NoCredentials) {
    return new GivenUp<Answer>(failureOf(call, 'auth', error.message, failed), undefined, error.cause);
  }
  const unsent = call.isStopped ? stopped() : call.hasTimedOut ? tooLate() : error;
  if (!(unsent instanceof RateLimitError)) return endedByCaller(failureOf(call, 'error', describeError(error)), error);
  const message = call.attempts > 0 ? unsent.message.replace(/\bsent\b/, 'sent again') : unsent.message;
  const verdict = call.isStopped ? call.context.whyStopped : message.replace(/\.$/, '');
  if (failed) return giveUp(call, failed, verdict, unsent);
  const cause = unsent instanceof QuotaSpent ? 'quota' : unsent.reason === 'closed' ? 'interrupted' : 'rate-limit';
  const failure = failureOf(call, cause, verdict);
  failure.retryAfterMs = unsent.retryAfterMs || null;
  noteSpentQuota(failure, unsent);
  // The pacer may reject many calls with one error, and each needs its own to carry its outcome.
  const isFit = unsent !== error && message === unsent.message;
  return new GivenUp<Answer>(failure, undefined, isFit ? unsent : new RateLimitError(message, unsent));
}

function noteSpentQuota(failure: Failure, unsent: RateLimitError | undefined): void {
  if (!(unsent instanceof QuotaSpent)) return;
  failure.spentQuota = true;
  if (unsent.isWaitGuessed) failure.isWaitGuessed = true;
}

function endedByCaller<Answer>(failure: Failure, error: unknown): GivenUp<Answer> {
  const ending = new GivenUp<Answer>(failure, undefined, error);
  ending.isCallersDoing = true;
  return ending;
}

export function failureOf(
  call: Call,
  cause: FailureCause | undefined,
  reason: string,
  failed?: FailedAttempt,
): Failure {
  const mayBeApplied = call.mayBeApplied || call.request.followUpMethod !== undefined;
  const uncertain = mayBeApplied && !call.isIdempotent && !(call.parent && renewsToken(call.request));
  const status = failed?.answer?.status;
  const failure: Failure = { reason, cause, status, attempts: call.attempts, retryAfterMs: null, uncertain };
  if (call.route?.writtenTo && call.isIdempotent) failure.member = call.route.writtenTo.spec.name;
  return failure;
}

export function failureOfLeftMember(call: Call, member: string): Failure {
  const reason = `it may have been applied through "${member}", which is no longer a member of the pool`;
  return { ...failureOf(call, 'error', reason), uncertain: true };
}

/** A spent quota that has not ended a call for this long is warned of anew. */
const QUOTA_WARNING_MS = HOUR;

/**
 * Counts and reports a call that was given up on. Of the calls that one spent quota ends, only the first warns. Nor
 * does one that `isKept` for later by a workflow that is stopping.
 */
export function reportGivenUp(call: Call, failure: Failure, isKept = false): void {
  const { reason, cause, status, attempts, retryAfterMs } = failure;
  const { context } = call;
  const { counters, spentQuotas } = context;
  counters.gaveUp++;
  if (cause === 'interrupted' && context.running.isClosed && context.audience !== 'listener') {
    // Standard error would show only the first of a million, so the rest are not even worded.
    if (context.hasWarnedOfClosing) return;
    context.hasWarnedOfClosing = true;
  }
  const quota = cause === 'quota' ? `${call.origin} ${call.model} ${call.key}` : undefined;
  const level = isKept || (quota && spentQuotas.get(quota)) ? 'info' : 'warn';
  if (quota) spentQuotas.set(quota, call, true, QUOTA_WARNING_MS);
  const message = `gave up after ${attempts} ${attempts === 1 ? 'attempt' : 'attempts'}: ${reason}`;
  call.report(level, 'gave-up', message, { status, retryAfterMs, cause, reason });
}

let firstStopped: RateLimitError | undefined;

/** A million calls may end at once, and constructing an error for each would take half the time. So they inherit. */
export function stopped(): RateLimitError {
  const message = 'This call was not sent, because its client or workflow has been stopped.';
  firstStopped ??= Object.assign(new RateLimitError(message, { reason: 'closed', retryAfterMs: 0 }), {
    stack: `RateLimitError: ${message}`,
  });
  const error = Object.create(firstStopped);
  error.reason = 'closed';
  error.retryAfterMs = 0;
  return error;
}

export function tooLate(): RateLimitError {
  const message = 'The deadline passed before this call could be sent.';
  return new RateLimitError(message, { reason: 'wait-too-long', retryAfterMs: 0 });
}
