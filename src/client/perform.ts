import { discard } from '../core/bodies.js';
import { type Failure, type RecordContext, recordContext } from '../core/record-context.js';
import { Call } from './call.js';
import type { Context } from './context.js';
import { Defeat, failureOf } from './defeat.js';
import { deliver } from './deliver.js';
import { type CallOptions, callOptions, type Fallback } from './options.js';
import { errorWithOutcome, type Outcome, withOutcome } from './outcome.js';
import { park } from './parking.js';
import { type Input, Outgoing } from './request.js';
import { forbidRetries } from './setback.js';

/** The options of `fetch`, and those of the client. */
export interface ClientInit extends RequestInit {
  rateLimit?: CallOptions;
}

/** One `api.fetch`: delivers the call, or else degrades it, parks it and reports that. */
export async function perform(
  context: Context,
  defaults: CallOptions,
  input: Input,
  clientInit: ClientInit | undefined,
): Promise<Response> {
  const rateLimit = clientInit?.rateLimit;
  const options = rateLimit === undefined ? defaults : callOptions(defaults, rateLimit, 'rateLimit');
  const request = new Outgoing(input, copyOf(clientInit), context.credentials.baseUrl);
  const record = recordContext.getStore();
  const correlationId = options.correlationId ?? record?.correlationId;
  const call = new Call(context, request, options, correlationId, record?.stopping);
  context.parkedSdkCalls.throwIfRetried(call);
  context.counters.calls++;
  context.running.add(call.leash);
  let ending: Response | Defeat | undefined;
  try {
    ending = await deliver(call);
    if (ending instanceof Defeat) return await concede(call, ending, record);
    record?.answered(ending.status);
    return withOutcome(ending, call.outcome('network'));
  } catch (error) {
    if (!ending && call.mayBeApplied && !call.isIdempotent) {
      record?.gaveUp({ ...failureOf(call), reason: 'aborted before the answer came' }, false);
    }
    throw error;
  } finally {
    if (!ending || ending instanceof Defeat) request.recording?.cancel();
    context.counters.waitedMs += call.waitedMs;
    context.running.delete(call.leash);
  }
}

function copyOf(clientInit: ClientInit | undefined): RequestInit {
  if (clientInit instanceof Request) {
    // `fetch(url, request)` works, but a `Request` has no members of its own to copy.
    const { method, headers, body, signal, redirect } = clientInit;
    return { method, headers, body, signal, redirect };
  }
  if (clientInit?.rateLimit === undefined) return { ...clientInit };
  const { rateLimit: _, ...init } = clientInit;
  return init;
}

async function concede(call: Call, defeat: Defeat, record: RecordContext | undefined): Promise<Response> {
  const { context, options, attempts } = call;
  const { failure, response } = defeat;
  const degrade = (answer: Response, outcome: Outcome & { source: 'stale' | 'fallback' }): Response => {
    const { source } = outcome;
    context.counters.degraded++;
    record?.degraded();
    call.report('info', 'degraded', `gave a ${source} answer`, { source });
    return withOutcome(answer, outcome);
  };

  const stale = call.staleKey === undefined ? undefined : context.stale!.recall(call.staleKey);
  if (stale) {
    discard(response?.body);
    return degrade(stale.response, { ...call.outcome('stale'), source: 'stale', ageMs: stale.ageMs });
  }

  const { reason, cause, retryAfterMs } = failure;
  const hasFallback = options.fallback !== undefined;
  context.counters.gaveUp++;
  const message = `gave up after ${attempts} ${attempts === 1 ? 'attempt' : 'attempts'}: ${reason}`;
  call.report('warn', 'gave-up', message, { reason, cause, retryAfterMs });
  if (hasFallback) discard(response?.body);
  else record?.gaveUp(failure, record.parks && call.deservesParking);

  const outcome = call.outcome('network');
  if (context.deadLetters && call.deservesParking && !record?.parks) {
    outcome.deadLetterId = await park(call, failure).catch((error) => {
      discard(response?.body);
      throw errorWithOutcome(error, outcome);
    });
  }
  if (hasFallback) return degrade(await answerWith(options.fallback!, failure), { ...outcome, source: 'fallback' });
  if (!response) {
    if (outcome.deadLetterId) context.parkedSdkCalls.note(call, defeat.error);
    throw errorWithOutcome(defeat.error, outcome);
  }
  // An SDK knows best whether a write that we would not repeat may be, unless that write is now ours to replay.
  if (!failure.uncertain || attempts > 1 || outcome.deadLetterId || record?.parks) forbidRetries(response);
  return withOutcome(response, outcome);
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
