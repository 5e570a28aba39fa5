import { onAbort } from '../core/abort.js';
import { discard } from '../core/bodies.js';
import { ConfigError, invalid } from '../core/errors.js';
import { checkKeys } from '../core/options.js';
import type { Failure } from '../core/record-context.js';
import { type DeadLetter, describeError } from '../dead-letters/letter.js';
import { REPLAY_OPTIONS, type ReplayCounts, type ReplayOptions, replayAndCount } from '../dead-letters/replay.js';
import { checkDeadLetters, type DeadLetterStore } from '../dead-letters/store.js';
import { Call } from './call.js';
import type { Context } from './context.js';
import { NoCredentials } from './credentials.js';
import { Defeat, failureOf } from './defeat.js';
import { deliver } from './deliver.js';
import { withOutcome } from './outcome.js';
import type { StoredRequest } from './parking.js';
import { Outgoing } from './request.js';

export interface ClientReplayOptions extends ReplayOptions {
  /** Gets each letter's last answer before the letter is removed. If it throws, the letter stays and the replay ends. */
  onResponse?: (response: Response, letter: DeadLetter) => unknown;
  /** The store to replay, in place of the client's own. */
  deadLetters?: DeadLetterStore;
}

export async function replay(context: Context, options: ClientReplayOptions): Promise<ReplayCounts> {
  checkKeys(options, [...REPLAY_OPTIONS, 'onResponse', 'deadLetters'], 'replay options');
  const { deadLetters = context.deadLetters, onResponse, signal, ...rest } = options;
  if (!deadLetters) throw new ConfigError('replay needs the option deadLetters.', { option: 'deadLetters' });
  checkDeadLetters(deadLetters);
  if (onResponse && typeof onResponse !== 'function') throw invalid('onResponse', onResponse, 'pass a function');
  const { name, clock, running, report } = context;
  const ending = new AbortController();
  const job = { stop: (): void => ending.abort(), place: -1 };
  if (signal?.aborted) job.stop();
  const stopListening = signal && onAbort(signal, job.stop);
  running.add(job);
  try {
    const owner = { deadLetters, name, kind: 'request', clock, report } as const;
    return await replayAndCount(owner, { ...rest, signal: ending.signal }, async (letter, { stopping }) => ({
      failure: await resend(context, letter, stopping, onResponse),
    }));
  } finally {
    stopListening?.();
    running.delete(job);
  }
}

async function resend(
  context: Context,
  letter: DeadLetter,
  stopping: AbortSignal,
  onResponse: ClientReplayOptions['onResponse'],
): Promise<Failure | undefined> {
  const { method, url, headers, body, rateLimit, withheld } = letter.request as StoredRequest;
  const request = new Outgoing(url, { method, headers, body }, undefined);
  const call = new Call(context, request, { ...rateLimit, key: letter.key }, letter.correlationId, stopping);
  let ending: Response | Defeat;
  context.counters.calls++;
  context.running.add(call.leash);
  try {
    if (withheld) await checkSupplied(call, withheld);
    ending = await deliver(call);
  } catch (error) {
    // One letter that can no longer be sent must not block the others.
    return error instanceof NoCredentials
      ? { ...failureOf(call, 'auth'), reason: error.message }
      : { ...failureOf(call, 'error'), reason: describeError(error) };
  } finally {
    context.counters.waitedMs += call.waitedMs;
    context.running.delete(call.leash);
  }

  const response = ending instanceof Defeat ? ending.response : ending;
  try {
    if (response) await onResponse?.(withOutcome(response, call.outcome('network')), letter);
  } finally {
    discard(response?.body);
  }
  if (ending instanceof Defeat) return ending.failure;
  const { status } = ending;
  if (!ending.ok) return { ...failureOf(call), status, reason: `answered ${status}` };
  context.counters.replayed++;
  call.report('info', 'replayed', `delivered dead letter ${letter.id}`, { deadLetterId: letter.id, status });
  return undefined;
}

/** Without `?key=…`, a write such as a DELETE could mean something else. */
async function checkSupplied(call: Call, withheld: NonNullable<StoredRequest['withheld']>): Promise<void> {
  const { target, headers } = await call.address();
  const header = withheld.headers.find((name) => !headers.has(name));
  const parameter = withheld.query.find((name) => !target.url.searchParams.has(name));
  if (header === undefined && parameter === undefined) return;
  const remedy = `supply it with the client's option ${header ? 'headers' : 'query'}`;
  throw new Error(`"${header ?? parameter}" was not stored, as it may be a credential; ${remedy}`);
}
