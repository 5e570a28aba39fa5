import type { Awaitable } from '../../core/async/awaitable.js';
import type { Turn } from '../../pacing/types.js';
import type { Head } from '../../wire/reading.js';
import { attempt } from './attempt.js';
import type { Call, Sendable } from './call.js';
import { memberLacksCredentials } from './failover.js';
import { FailedAttempt, type GivenUp, giveUp, giveUpUnsent, restored } from './failure.js';
import { hedge, needsHedge } from './hedge.js';
import { keepToEarlierAccount, notedAttempt } from './noted-write.js';
import { NoCredentials, type Transport } from './transport.js';
import { askForTurn, takeTurn } from './turn.js';
import { spoken } from './waits.js';

/** Where half of all attempts lose a race, five retries lose one call in 64, and twice as many one in 2,048. */
const CONTESTED_FACTOR = 2;

/** How a call ends: with its final answer, or given up on. */
export type Ending<Answer> = Answer | GivenUp<Answer>;

/** Makes a result of a call's ending. `close` waits for it, so it is where a write is parked. */
type Finish<Request extends Sendable, Answer, Result> = (
  call: Call<Request>,
  ending: Ending<Answer>,
) => Result | PromiseLike<Result>;

/** The delivery loop: takes a turn, sends, reads the answer, and then finishes, waits or gives up. Never rejects. */
async function attemptUntilDone<Request extends Sendable, Answer extends Head>(
  call: Call<Request>,
  transport: Transport<Request, Answer>,
  firstTurn: Turn | undefined,
  mayHedge = true,
): Promise<Ending<Answer>> {
  let failed: FailedAttempt<Answer> | undefined;
  try {
    for (let turn = firstTurn; ; turn = undefined) {
      const ready = takeTurn(call, transport, turn);
      const send = call.parent?.noteWrite || (call.route && call.parent?.writes) ? notedAttempt : attempt;
      let sending = send(call, transport, ready instanceof Promise ? await ready : ready);
      if (mayHedge && needsHedge(call)) {
        sending = hedge(call, transport, sending, (twin) => attemptUntilDone(twin, transport, undefined, false));
      }
      const result = await sending;
      if (!(result instanceof FailedAttempt)) return result;
      if (result.movesOn) {
        // Were the call to end before its next attempt, this answer would give a wrong reason.
        if (result.answer) transport.setAside(result.answer, call.request);
        continue;
      }
      failed = result;
      const verdict = whyNoRetry(call, failed) ?? (await backOff(call, transport, failed));
      if (verdict) return restored(giveUp(call, failed, verdict), failed);
    }
  } catch (error) {
    const movesOn = error instanceof NoCredentials && call.route?.member && memberLacksCredentials(call, error.message);
    return movesOn
      ? attemptUntilDone(call, transport, undefined, mayHedge)
      : restored(giveUpUnsent(call, error, failed), failed);
  }
}

function whyNoRetry(call: Call, failed: FailedAttempt): string | undefined {
  const { context, request } = call;
  const isSafe = !failed.mayBeApplied || request.followUpMethod === 'GET' || call.isIdempotent;
  if (call.hasTimedOut) return 'out of time';
  if (request.hasStaleAnswer?.()) return 'there is a stale answer';
  if (!failed.isRetryable) return 'no retry can help';
  if (!isSafe) return 'not safe to repeat';
  if (!request.isResendable) return 'its body cannot be sent again';
  if (waitAfter(call, ownWaitMs(failed) ?? 0) > context.maxWaitMs) return 'that wait is longer than maxWait';
  return undefined;
}

/** In a pool, a call sits out its wait only if no other member is open to it sooner. */
function waitAfter({ route, clock }: Call, waitMs: number): number {
  return route ? route.backOff(waitMs, clock.now()) : waitMs;
}

/** The pacer holds an excused call back for as long as is needed, so that one sits out only a stated wait. */
function ownWaitMs({ retryAfterMs, isExcused, isWaitStated }: FailedAttempt): number | null {
  return isExcused && !isWaitStated ? null : retryAfterMs;
}

/** While an origin is down, jitter does not shorten a call's last backoff, or many would spend all theirs in seconds. */
function backoffMs(
  { context: { retry, budget }, retries, origin, clock, deadline }: Call,
  askedMs: number | null,
): number {
  const longestMs = retry.longestMs(retries);
  const isLastChance = !askedMs && retries === retry.retries - 1 && budget.isDown(origin);
  return isLastChance && clock.now() + longestMs < deadline ? longestMs : retry.waitMs(retries, askedMs);
}

/**
 * Waits until the next attempt is due, or says why there will be none. A retry that the budget does not allow is
 * skipped rather than the call ended, so that a short outage loses little and a long one slows the callers down.
 */
async function backOff<Request extends Sendable, Answer extends Head>(
  call: Call<Request>,
  transport: Transport<Request, Answer>,
  failed: FailedAttempt<Answer>,
): Promise<string | undefined> {
  const { retry, budget, counters } = call.context;
  const { answer, isRefusal } = failed;
  const isExcused = failed.isExcused && retry.retries > 0;
  const retries = failed.isContested ? CONTESTED_FACTOR * retry.retries : retry.retries;
  for (let isFirst = true; isExcused || call.retries < retries; isFirst = false) {
    const askedMs = isFirst ? ownWaitMs(failed) : null;
    const waitMs = waitAfter(call, isExcused && !askedMs ? 0 : backoffMs(call, askedMs));
    if (!isExcused) call.retries++;
    if (call.clock.now() + waitMs >= call.deadline) return 'a retry would pass the deadline';
    if (call.isStopped) return call.context.whyStopped;
    if (isFirst) {
      call.report('debug', 'retry', `${failed.text}; retrying in ${spoken(waitMs)}`, { ...failed.details, waitMs });
      failed.restore = answer && transport.setAside(answer, call.request);
    }
    if (waitMs > 0) await sitOut(call, waitMs, isRefusal ? 'pause' : 'outage');
    const sparesOrigin = isRefusal || isExcused || failed.isElsewhere || call.route?.hasHealthyChoice;
    if (sparesOrigin || call.isStopped || budget.allows(call.origin)) return undefined;
    counters.retriesSkipped++;
    call.report('debug', 'retry-skipped', 'skipped a retry, because the origin is down', failed.details);
  }
  return 'no retries left';
}

function sitOut(call: Call, waitMs: number, cause: 'pause' | 'outage'): Promise<void> {
  const now = call.clock.now();
  const hide = call.context.waits.show({ call, cause, since: now - call.waitedMs, until: now + waitMs });
  call.beginWait();
  call.onHeld(cause);
  return call.cancellation.sleep(waitMs).finally(() => {
    call.endWait();
    hide();
  });
}

/** Makes the function that paces, sends and retries a call, and gives what `finish` makes of its ending. */
export function createDelivery<Request extends Sendable, Answer extends Head, Result>(
  transport: Transport<Request, Answer>,
  finish: Finish<Request, Answer, Result>,
): (call: Call<Request>) => Promise<Result> {
  function deliver(call: Call<Request>): Promise<Result> {
    const { counters, running, tracer } = call.context;
    const opening = transport.open?.(call);
    if (tracer) call.trace = tracer(call);
    counters.calls++;
    running.enter();
    return opening ? call.cancellation.race(opening).then(() => queue(call), end.bind(call)) : queue(call);
  }

  /** The loop starts only with the first turn. A suspended function, or closures, would double a long line's memory. */
  function queue(call: Call<Request>): Promise<Result> {
    let turn: Awaitable<Turn>;
    try {
      call.recognise();
      keepToEarlierAccount(call);
      turn = askForTurn(call);
    } catch (error) {
      turn = Promise.reject(error);
    }
    return turn instanceof Promise ? turn.then(start.bind(call), end.bind(call)) : start.call(call, turn);
  }

  /** The first turn has come. */
  function start(this: Call<Request>, turn: Turn): Promise<Result> {
    this.endWait();
    return attemptUntilDone(this, transport, turn).then((ending) => conclude(this, ending));
  }

  /** The first turn will not come. */
  function end(this: Call<Request>, error: unknown): Result | PromiseLike<Result> {
    this.endWait();
    return conclude(this, giveUpUnsent<Answer>(this, error));
  }

  function conclude(call: Call<Request>, ending: Ending<Answer>): Result | PromiseLike<Result> {
    call.release();
    let result: Result | PromiseLike<Result> | undefined;
    try {
      result = finish(call, ending);
      return result instanceof Promise ? result.finally(() => leave(call, ending)) : result;
    } finally {
      if (!(result instanceof Promise)) leave(call, ending);
    }
  }

  function leave(call: Call<Request>, ending: Ending<Answer>): void {
    call.trace?.ended(ending);
    call.context.running.leave();
  }

  return deliver;
}
