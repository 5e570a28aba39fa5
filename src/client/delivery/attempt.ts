import { type Awaitable, andThen, ignoreFailure } from '../../core/async/awaitable.js';
import type { Cost } from '../../limits/limit.js';
import type { Turn } from '../../pacing/types.js';
import { readAnswer, readHead } from '../../wire/read.js';
import { mayBeMissing, readMissing } from '../../wire/read-missing.js';
import type { Head, Reading } from '../../wire/reading.js';
import { type Call, isRead, type Sendable } from './call.js';
import { endAtMember, memberAbandoned, memberAnswered, memberFailed } from './failover.js';
import { type FailedAttempt, failedAnswer, lostConnection, tooLate } from './failure.js';
import { finishTurn, refundOverload, staysOpen } from './settle.js';
import type { Transport } from './transport.js';
import type { Ready } from './turn.js';
import { LONG_WAIT_MS, spoken } from './waits.js';

/** Sends the request once, reads the answer and tells the turn. Rejects only for an abort and for wrong usage. */
export function attempt<Request extends Sendable, Answer extends Head>(
  call: Call<Request>,
  transport: Transport<Request, Answer>,
  { turn, send }: Ready<Answer>,
): Promise<Answer | FailedAttempt<Answer>> {
  const { context, request, callerSignal, deadline } = call;
  const { clock, counters, retry } = context;
  if (callerSignal?.aborted || (deadline < Infinity && clock.now() >= deadline)) {
    turn.unused();
    throw tooLate();
  }
  counters.attempts++;
  call.route?.sent(clock.now());
  if (call.attempts++ > 0) counters.retries++;
  call.attempt = call.attempts + 1;
  // A signal costs `fetch` a tenth of its time, so an attempt that is unlikely to be cut off is abandoned instead.
  const mayHangUp = deadline < Infinity || retry.timeoutMs || (context.deadLetters && !isRead(request.method));
  const connection = mayHangUp && !send.hangUp ? new AbortController() : undefined;
  const signal = connection && call.withCaller(connection.signal);
  const sent = call.trace ? call.trace.attempt(call, () => start(send, signal)) : start(send, signal);

  const lost = (error: unknown): FailedAttempt<Answer> => {
    connection?.abort(error);
    send.hangUp?.();
    // An answer may still come.
    ignoreFailure(sent.then((answer) => transport.discard(answer)));
    return unanswered(call, transport, turn, error);
  };
  return call.cancellation.race(sent, retry.timeoutMs).then((answer) => {
    if (typeof answer?.headers?.get !== 'function') return lost(new TypeError('fetch gave no Response'));
    const reading = read(call, transport, turn, answer);
    if (!(reading instanceof Promise)) return answered(call, transport, turn, answer, reading);
    return reading.then((reading) => answered(call, transport, turn, answer, reading), lost);
  }, lost);
}

/** A `fetch` that users pass may throw at once, or answer without a promise. */
function start<Answer>(send: Ready<Answer>['send'], signal: AbortSignal | undefined): Promise<Answer> {
  try {
    return Promise.resolve(send(signal));
  } catch (error) {
    return Promise.reject(error);
  }
}

/** The answer has come, so a call that runs out of time while its body is looked at goes by what is known by then. */
function read<Request extends Sendable, Answer extends Head>(
  call: Call<Request>,
  transport: Transport<Request, Answer>,
  turn: Turn,
  answer: Answer,
): Awaitable<Reading> {
  const { classify } = transport;
  const now = call.clock.now();
  let builtIn = readAnswer(answer, transport, now, call.path, call.request.content);
  if (answer.status >= 400)
    builtIn = andThen(builtIn, (reading) => reading.revised?.((quota) => turn.meaningOf(quota)) ?? reading);
  if (call.route && mayBeMissing(answer)) {
    builtIn = andThen(builtIn, async (reading) =>
      reading.limited ? reading : { ...reading, missing: await readMissing(answer, transport) },
    );
  }
  if (!classify && !(builtIn instanceof Promise)) return builtIn;
  let known: Reading | undefined;
  const corrected = andThen(builtIn, (reading) => {
    known = reading;
    return classify ? classify(call, answer, reading) : reading;
  });
  return call.cancellation.race(Promise.resolve(corrected)).catch(() => {
    call.callerSignal?.throwIfAborted();
    return known ?? readHead(answer, now);
  });
}

function answered<Request extends Sendable, Answer extends Head>(
  call: Call<Request>,
  transport: Transport<Request, Answer>,
  turn: Turn,
  answer: Answer,
  reading: Reading,
): Answer | FailedAttempt<Answer> {
  const { status } = answer;
  if (reading.isDeclined) call.isDeclined = true;
  let failed = failedAnswer(call, answer, reading);
  const redirect = transport.redirectOf?.(call.request, answer);
  if (endAtMember(call, redirect)) failed = memberAnswered(call, answer, reading, failed);
  const isOpen = !failed && !redirect && staysOpen(turn, reading);
  const { pausedMs, isExcused, isContested, history } = redirect
    ? turn.answered(redirect.status, readHead(redirect, call.clock.now()))
    : turn.answered(status, reading, isOpen);
  if (failed) {
    if (reading.limited && !redirect) call.cost ??= statedCost(reading);
    if (!reading.limited && !redirect) refundOverload(call, turn, status);
    if (history) call.remember(history);
    failed.isExcused = isExcused;
    failed.isContested = isContested === true || reading.isLocked === true;
    failed.isElsewhere = redirect !== undefined;
    noteFailure(call, failed);
  } else call.context.budget.succeeded(call.origin);
  if (pausedMs > 0) {
    // A spent quota is warned of when the first call is given up on.
    const level = pausedMs > LONG_WAIT_MS && !reading.spentQuota ? 'warn' : 'info';
    const details = { status, retryAfterMs: reading.retryAfterMs, waitMs: pausedMs };
    call.report(level, 'paused', `calls are paused for ${spoken(pausedMs)}`, details);
  }
  return failed ?? finishTurn(call, transport, turn, answer, reading, isOpen);
}

/** A refused query's price in points, so that its retry can wait for as much. */
function statedCost({ quotas }: Reading): Cost | undefined {
  const points = quotas.find(({ unit }) => unit === 'points')?.cost;
  return Number.isSafeInteger(points) && points! > 0 ? { points: points! } : undefined;
}

function unanswered<Request extends Sendable, Answer extends Head>(
  call: Call<Request>,
  transport: Transport<Request, Answer>,
  turn: Turn,
  error: unknown,
): FailedAttempt<Answer> {
  const { request, callerSignal } = call;
  const redirect = transport.redirectOf?.(request, undefined);
  const isMembers = endAtMember(call, redirect);
  let failed: FailedAttempt<Answer>;
  try {
    failed = lostConnection(call, transport.checkError ? transport.checkError(error, request) : error);
  } catch (wrongUsage) {
    turn.unused();
    throw wrongUsage;
  }
  if (redirect) turn.answered(redirect.status, readHead(redirect, call.clock.now()));
  else turn.failed(callerSignal?.aborted ? call.waitedMs : undefined);
  if (callerSignal?.aborted) {
    call.mayBeApplied = true;
    if (isMembers) memberAbandoned(call, failed);
    throw callerSignal.reason;
  }
  failed.isElsewhere = redirect !== undefined;
  if (isMembers) memberFailed(call, failed, ['outage', false]);
  noteFailure(call, failed);
  return failed;
}

function noteFailure(call: Call, failed: FailedAttempt): void {
  const { counters, budget } = call.context;
  call.mayBeApplied ||= failed.mayBeApplied;
  if (failed.isRefusal) {
    counters.refused++;
    call.report('info', 'refused', failed.textWithWait, failed.details);
  } else if (!failed.isExcused && !failed.isElsewhere && !failed.movesOn) budget.failed(call.origin);
}
