import { onAbort } from '../../core/async/abort.js';
import { discard } from '../../core/bodies.js';
import { ConfigError, invalid } from '../../core/errors.js';
import { checkKeys } from '../../core/options.js';
import type { Failure, NoteWrite } from '../../core/record-context.js';
import { isKeyTooOld, KEY_TOO_OLD } from '../../dead-letters/key-lifetime.js';
import { type DeadLetter, describeError } from '../../dead-letters/letter.js';
import { REPLAY_OPTIONS, type ReplayCounts, type ReplayOptions, replayAndCount } from '../../dead-letters/replay.js';
import { checkDeadLetters, type DeadLetterStore } from '../../dead-letters/store.js';
import { Call } from '../delivery/call.js';
import type { Context } from '../delivery/context.js';
import { createDelivery } from '../delivery/deliver.js';
import { failureOf, failureOfLeftMember, GivenUp } from '../delivery/failure.js';
import { NoCredentials } from '../delivery/transport.js';
import { FetchRequest } from '../fetch/request.js';
import { addressOf, type FetchCall, type FetchTransport } from '../fetch/transport.js';
import { withOutcome } from '../outcome.js';
import type { Destinations } from '../pool/options.js';
import { lacksKeys, withoutKeys } from '../secrets.js';
import { type Objection, objectionTo } from './overtaking.js';
import { type StoredRequest, withKeyUse } from './parking.js';
import { notingWrites } from './replay-notes.js';
import { OTHER_VALUE, type Withheld, whyDifferent, whyUnsupplied } from './withheld.js';

export interface ClientReplayOptions extends ReplayOptions {
  /** Gets each letter's last answer before the letter is removed. If it throws, the letter stays and the replay ends. */
  onResponse?: (response: Response, letter: DeadLetter) => unknown;
  /** The store to replay, in place of the client's own. */
  deadLetters?: DeadLetterStore;
}

const CUT_SHORT = 'an earlier replay was cut short after it had sent this write, which is not safe to repeat';

/** The parts of the client that sends the letters. */
interface Sender {
  readonly context: Context;
  readonly transport: FetchTransport;
  readonly destinations: Destinations;
}

export async function replay(sender: Sender, options: ClientReplayOptions): Promise<ReplayCounts> {
  const { context } = sender;
  checkKeys(options, [...REPLAY_OPTIONS, 'onResponse', 'deadLetters'], 'replay options');
  const { deadLetters = context.deadLetters, onResponse, signal, ...rest } = options;
  if (!deadLetters) throw new ConfigError('replay needs the option deadLetters.', { option: 'deadLetters' });
  checkDeadLetters(deadLetters);
  if (onResponse && typeof onResponse !== 'function') throw invalid('onResponse', onResponse, 'pass a function');
  const { name, clock, running, report } = context;
  const ending = new AbortController();
  const job = { wake: (): void => ending.abort(), place: -1 };
  if (signal?.aborted) job.wake();
  const stopListening = signal && onAbort(signal, job.wake);
  running.enter();
  running.add(job);
  try {
    const owner = { deadLetters, name, kind: 'request', clock, report } as const;
    return await replayAndCount(owner, { ...rest, signal: ending.signal }, async (letter, { stopping, addStep }) => ({
      failure: await notingWrites(addStep, (noteWrite) =>
        resend(sender, letter, { stopping, noteWrite }, { deadLetters, onResponse }),
      ),
    }));
  } finally {
    stopListening?.();
    running.delete(job);
    running.leave();
  }
}

async function resend(
  { context, transport, destinations }: Sender,
  letter: DeadLetter,
  parent: { stopping: AbortSignal; noteWrite: NoteWrite },
  { deadLetters, onResponse }: ClientReplayOptions & { deadLetters: DeadLetterStore },
): Promise<Failure | undefined> {
  const { id, key, correlationId, member } = letter;
  const { method, url: stored, headers, body, rateLimit, withheld } = letter.request as StoredRequest;
  const url = withKeys(stored, destinations);
  const request = new FetchRequest(url, { method, headers, body }, destinations.credentials);
  let objection: Objection | undefined;
  const checkAttempt = async (): Promise<void> => {
    objection = await objectionTo(letter, deadLetters);
    if (objection) throw new Error(objection.reason);
  };
  const call = new Call(context, request, { ...rateLimit, key }, { correlationId, checkAttempt, ...parent });
  if (letter.sentKeys && !letter.uncertain) return { ...failureOf(call, 'interrupted', CUT_SHORT), uncertain: true };
  if (isKeyTooOld(letter.keyUsedAt, context.clock.now()) && !letter.uncertain)
    return { ...failureOf(call, letter.cause, KEY_TOO_OLD), uncertain: true };
  if (lacksKeys(url))
    return failureOf(call, 'auth', 'a key in its path was not stored; replay it with the baseUrl that it was sent to');
  if (member !== undefined && !call.resumeAt(member) && !letter.uncertain) return failureOfLeftMember(call, member);
  // One letter that can no longer be sent must not block the others.
  const unsendable = withheld && (await checkWithheld(call, destinations, letter, withheld));
  if (unsendable) return unsendable;
  const ending = await createDelivery(transport, (_, ending) => ending)(call);

  const response = ending instanceof GivenUp ? ending.answer : ending;
  if (objection && request.followUpMethod === undefined) {
    discard(response?.body);
    const failure = failureOf(call, objection.cause, objection.reason);
    return objection.cause === 'superseded' ? { ...failure, uncertain: true } : failure;
  }
  try {
    if (response) await onResponse?.(withOutcome(response, call.outcome('network')), letter);
  } finally {
    discard(response?.body);
  }
  const status = response?.status;
  // Once a redirect has shown the write to be carried out, the page that follows cannot fail it.
  if (request.followUpMethod === undefined) {
    if (ending instanceof GivenUp) return withKeyUse(call, ending.failure);
    if (!ending.ok) return { ...failureOf(call, undefined, `answered ${status}`), status };
  }
  context.counters.replayed++;
  call.report('info', 'replayed', `delivered dead letter ${id}`, { deadLetterId: id, status });
  return undefined;
}

/** Puts back the keys that a base URL has in its path. */
function withKeys(url: string, { credentials, members = [] }: Destinations): string {
  const baseUrls = [credentials, ...members].map(({ baseUrl = '' }) => baseUrl);
  return baseUrls.reduce((whole, baseUrl) => whole.replace(withoutKeys(baseUrl), () => baseUrl), url);
}

/** The failure of a letter whose replay would not be the call that was parked. */
async function checkWithheld(
  call: FetchCall,
  destinations: Destinations,
  letter: DeadLetter,
  withheld: Withheld,
): Promise<Failure | undefined> {
  try {
    const request = await call.cancellation.race(Promise.resolve(addressOf(call, destinations)));
    const unsupplied = whyUnsupplied(withheld, request);
    if (unsupplied) return failureOf(call, 'auth', unsupplied);
    // A pool's member replaced the call's values the first time too.
    if (call.route) return undefined;
    // Being uncertain for another reason does not show that a person has seen this one.
    const isAccepted = [letter, ...letter.history].some(({ reason }) => reason.includes(OTHER_VALUE));
    const different = isAccepted ? undefined : whyDifferent(withheld, request, letter.correlationId);
    return different === undefined ? undefined : { ...failureOf(call, 'error', different), uncertain: true };
  } catch (error) {
    return error instanceof NoCredentials
      ? failureOf(call, 'auth', error.message)
      : failureOf(call, 'error', describeError(error));
  } finally {
    call.release();
  }
}
