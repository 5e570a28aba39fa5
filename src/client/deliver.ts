import { discard } from '../core/bodies.js';
import { SECOND } from '../core/duration.js';
import { RateLimitError } from '../core/errors.js';
import type { Failure, FailureCause } from '../core/record-context.js';
import { attempt } from './attempt.js';
import { type Call, spoken } from './call.js';
import type { Addressed } from './credentials.js';
import type { Turn } from './pacing/types.js';
import { type Setback, shelve } from './setback.js';

/** A call that was given up on: the last answer if there was one, and else the error. */
export class Defeat {
  readonly failure: Failure;
  readonly response: Response | undefined;
  readonly error: unknown;

  constructor(failure: Failure, response: Response | undefined, error: unknown) {
    this.failure = failure;
    this.response = response;
    this.error = error;
  }

  discard(): void {
    discard(this.response?.body);
  }
}

/** A read that has a stale answer sits out no longer a wait for a spent quota. */
const STALE_PATIENCE_MS = SECOND;

/** Paces, sends and retries a call to its end. Rejects only for the caller's abort and for wrong usage. */
export async function deliver(call: Call): Promise<Response | Defeat> {
  const { context, request, leash } = call;
  const { clock, pacer } = context;
  const stale = context.stale?.covers(request) ? context.stale : undefined;
  let turn: Turn | undefined;
  let askingCredentials = false;
  try {
    if (request.recording?.readAhead) await leash.hold(request.recording.fill());
    if (context.cost && call.cost === undefined) {
      const cost = context.cost(request.toRequest());
      call.cost = cost instanceof Promise ? await leash.hold(cost) : cost;
    }
    for (;;) {
      request.signal?.throwIfAborted();
      if (leash.isStopped) throw stopped();
      let to: Addressed | undefined;
      if (stale && call.staleKey === undefined) {
        askingCredentials = true;
        to = await call.address();
        askingCredentials = false;
        call.staleKey = stale.keyOf(to, call.options.key);
      }
      const granted = call.hasStaleAnswer ? turnUnlessPaused(call) : pacer.turn(call.nextAttempt(context.maxWaitMs));
      if (granted instanceof Promise) {
        const since = clock.now();
        to = undefined;
        try {
          turn = await granted;
        } finally {
          call.waitedMs += Math.max(0, clock.now() - since);
        }
      } else turn = granted;

      askingCredentials = true;
      const addressed = to ?? call.address();
      to = addressed instanceof Promise ? await addressed : addressed;
      askingCredentials = false;
      request.signal?.throwIfAborted();
      if (stale) call.staleKey = stale.keyOf(to, call.options.key);
      const sending = attempt(call, turn, to);
      turn = undefined;
      const answer = await sending;
      if (answer) {
        stale?.note(call.staleKey!, answer);
        return answer;
      }
      const verdict = await backOff(call, call.setback!);
      if (verdict) return await defeat(call, verdict, call.setback!.error);
    }
  } catch (error) {
    turn?.unused();
    request.signal?.throwIfAborted();
    if (leash.isCut) return defeat(call, 'out of time', error, leash.isStopped ? 'interrupted' : 'outage');
    if (askingCredentials) return defeat(call, 'the headers or query option threw', error, 'auth');
    if (leash.isStopped) return defeat(call, 'stopped', stopped(), 'interrupted');
    if (error instanceof RateLimitError) return defeat(call, error.message.replace(/\.$/, ''), error, 'rate-limit');
    throw error;
  }
}

function stopped(): RateLimitError {
  const message = 'This call was not sent, because its client or workflow has been stopped.';
  return new RateLimitError(message, { reason: 'closed', retryAfterMs: 0 });
}

async function turnUnlessPaused(call: Call): Promise<Turn> {
  const { pacer, maxWaitMs } = call.context;
  try {
    const next = call.nextAttempt(Math.min(maxWaitMs, STALE_PATIENCE_MS));
    const retryAfterMs = pacer.pausedMs(next);
    if (retryAfterMs === 0) return await pacer.turn(next);
    throw new RateLimitError('Calls are paused.', { reason: 'wait-too-long', retryAfterMs });
  } catch (error) {
    if (call.hasStaleAnswer || !(error instanceof RateLimitError)) throw error;
    // The stale answer has expired or been withdrawn meanwhile.
    return pacer.turn(call.nextAttempt(maxWaitMs));
  }
}

/** Waits until the next attempt is due, or says why there will be none. */
async function backOff(call: Call, setback: Setback): Promise<string | undefined> {
  const { context, request, leash } = call;
  const { retry, clock, counters } = context;
  request.recording?.hold();
  if (leash.isCut) return 'out of time';
  if (call.hasStaleAnswer) return 'there is a stale answer';
  if (!setback.retryable) return 'no retry can help';
  if (setback.mayBeApplied && !call.isIdempotent) return 'not safe to repeat';
  if (request.recording?.repeatable === false) return 'its body cannot be sent again';
  if ((setback.retryAfterMs ?? 0) > context.maxWaitMs) return 'that wait is longer than maxWait';

  for (let isFirst = true; call.retries < retry.retries; isFirst = false) {
    const waitMs = retry.waitMs(call.retries++, isFirst ? setback.retryAfterMs : null);
    const since = clock.now();
    if (since + waitMs >= leash.deadline) return 'a retry would pass the deadline';
    if (leash.isStopped) return 'stopped';
    if (isFirst) call.report('debug', 'retry', `${setback.text}; retrying in ${spoken(waitMs)}`, { waitMs });
    if (isFirst && setback.response) call.shelved = shelve(setback.response);
    counters.backingOff++;
    await leash.sleep(waitMs).finally(() => counters.backingOff--);
    call.waitedMs += Math.max(0, clock.now() - since);
    if (setback.limited || leash.isStopped || retry.allows(request.origin, clock.now())) return undefined;
    counters.retriesSkipped++;
    call.report('debug', 'retry-skipped', 'skipped a retry, because the origin is down');
  }
  return 'no retries left';
}

async function defeat(call: Call, verdict: string, error: unknown, cause?: FailureCause): Promise<Defeat> {
  const { setback, attempts } = call;
  const response = setback?.response;
  const askedMs = setback?.retryAfterMs ?? null;
  const leftMs = askedMs && Math.max(0, setback!.at + askedMs - call.context.clock.now());
  const failure: Failure = {
    reason: setback ? `${setback.text}${askedMs ? `, asked to wait ${spoken(askedMs)}` : ''}; ${verdict}` : verdict,
    cause: cause === 'auth' ? cause : (setback?.cause ?? cause),
    status: response?.status,
    attempts,
    retryAfterMs: error instanceof RateLimitError && error.retryAfterMs > (leftMs ?? 0) ? error.retryAfterMs : leftMs,
    uncertain: call.mayBeApplied && !call.isIdempotent,
  };
  // After a lost connection, an earlier refusal would wrongly say that nothing was applied.
  if (!response || cause === 'auth')
    return new Defeat(failure, undefined, cause === 'auth' || !setback ? error : setback.error);
  return new Defeat(failure, call.shelved ? await call.shelved() : response, undefined);
}
