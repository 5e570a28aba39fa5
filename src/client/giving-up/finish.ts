import { discard, readUpTo } from '../../core/bodies.js';
import { type Failure, type RecordContext, recordContext } from '../../core/record-context.js';
import { isOrdered } from '../../dead-letters/letter.js';
import type { Fallback } from '../call-options.js';
import type { Ending } from '../delivery/deliver.js';
import { GivenUp, reportGivenUp } from '../delivery/failure.js';
import { share } from '../fetch/copies.js';
import type { HttpCall } from '../fetch/request.js';
import { forbidRetries } from '../fetch/responses.js';
import type { StaleAnswers } from '../fetch/stale.js';
import { errorWithOutcome, type Outcome, withOutcome } from '../outcome.js';
import { noteIfWritten } from './overtaking.js';
import { deservesParking, park } from './parking.js';
import type { SdkRetries } from './sdk-retries.js';

/** What `api.fetch` gives for a call's ending: its answer, or else a stale one, its fallback or its last failure. */
export function finish<Call extends HttpCall>(
  call: Call,
  ending: Ending<Response>,
  stale: StaleAnswers | undefined,
  sdkRetries: SdkRetries,
  parkCall: (call: Call, failure: Failure) => Promise<string | undefined> = park,
): Response | PromiseLike<Response> {
  const { context, request, options } = call;
  const record = recordContext.getStore();
  const staleKey = request.progress?.staleKey;
  const status = ending instanceof GivenUp ? undefined : ending.status;
  noteIfWritten(call, status);
  const mayBeApplied = call.mayBeApplied || (status !== undefined && status < 400);
  if (record && mayBeApplied && isOrdered(request.method)) record.wrote?.();
  if (!(ending instanceof GivenUp)) {
    let response = ending;
    if (staleKey !== undefined) {
      stale!.note(staleKey, call, ending, (...bounds) => {
        const { answer, copy } = share(ending, context.clock);
        response = answer;
        return readUpTo(copy.body, ...bounds);
      });
    }
    record?.answered(ending.status, call.origin, call.isDeclined);
    return withOutcome(response, call.outcome('network'));
  }

  const { failure, answer } = ending;
  if (ending.isCallersDoing) return abandon(call, ending, record);
  // A record that a stop cuts short is taken up again, so no stale answer or fallback may finish its step.
  const isPutOff = call.isStopped && record?.parks === true;
  const kept = staleKey === undefined || isPutOff ? undefined : stale!.recall(staleKey);
  if (kept) {
    discard(answer?.body);
    return degraded(call, failure, kept.response, { ...call.outcome('stale'), ageMs: kept.ageMs });
  }

  reportGivenUp(call, failure, isPutOff && record.stopping?.aborted);
  const isWork = deservesParking(call);
  const fallback = isPutOff ? undefined : options.fallback;
  if (fallback === undefined) record?.gaveUp({ ...failure, api: call.origin }, record.parks && isWork);
  else discard(answer?.body);
  const outcome = call.outcome('network');

  const handBack = (deadLetterId?: string): Response | PromiseLike<Response> => {
    request.recording?.cancel();
    if (deadLetterId) outcome.deadLetterId = deadLetterId;
    if (fallback !== undefined) {
      const answering = answerWith(fallback, failure);
      return answering.then((response) => degraded(call, failure, response, { ...outcome, source: 'fallback' }));
    }
    const isDone = deadLetterId !== undefined || request.followUpMethod !== undefined;
    // An SDK knows best whether a write that we would not repeat may be, unless that write is done or ours to replay.
    if (answer && (isDone || !failure.uncertain || call.attempts > 1 || record?.parks)) forbidRetries(answer);
    sdkRetries.note(call, answer, ending.error, outcome, isDone);
    return answer ? withOutcome(answer, outcome) : rejection(errorWithOutcome(ending.error, outcome));
  };
  if (!context.deadLetters || !isWork || record?.parks) return handBack();
  return parkCall(call, failure).then(handBack, (error) => {
    request.recording?.cancel();
    discard(answer?.body);
    throw errorWithOutcome(error, outcome);
  });
}

/** Ends a call that was aborted or invalid. An SDK's timeout looks the same whether or not its write has left. */
function abandon(
  call: HttpCall,
  { failure, error }: GivenUp<Response>,
  record: RecordContext | undefined,
): PromiseLike<never> {
  call.request.recording?.cancel();
  if (failure.uncertain) record?.gaveUp({ ...failure, cause: undefined }, false);
  else if (failure.cause === 'interrupted' && !call.mayBeApplied && deservesParking(call)) reportGivenUp(call, failure);
  return rejection(error);
}

function degraded(call: HttpCall, failure: Failure, response: Response, outcome: Outcome): Response {
  const source = outcome.source as 'stale' | 'fallback';
  const { status, retryAfterMs } = failure;
  call.context.counters.degraded++;
  recordContext.getStore()?.degraded();
  call.report('info', 'degraded', `gave a ${source} answer`, { status, retryAfterMs, source });
  return withOutcome(response, outcome);
}

/** Rejects the promise that adopts it. A million calls may end at once, and `throw` or `Promise.reject` is slower. */
function rejection(error: unknown): PromiseLike<never> {
  // biome-ignore lint/suspicious/noThenProperty: it is meant to be adopted
  return { then: (_, reject) => reject!(error) as never };
}

/** Read once, since each clone of a response makes the next one slower. */
const fallbackBodies = new WeakMap<Response, Promise<Blob>>();

async function answerWith(fallback: Fallback, failure: Failure): Promise<Response> {
  if (fallback instanceof Response) {
    if (fallback.body && !fallbackBodies.has(fallback)) fallbackBodies.set(fallback, fallback.blob());
    return new Response(await fallbackBodies.get(fallback), fallback);
  }
  const value: unknown = typeof fallback === 'function' ? await fallback(failure) : fallback;
  return value instanceof Response ? value : Response.json(value ?? null);
}
