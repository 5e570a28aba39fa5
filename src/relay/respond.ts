import { RETRY_WORDS } from '../client/fetch/responses.js';
import { type Outcome, outcomeOf } from '../client/outcome.js';
import { ConfigError, RateLimitError, StoreError } from '../core/errors.js';
import type { Failure } from '../core/record-context.js';
import { SECOND } from '../core/time/duration.js';
import { describeError } from '../dead-letters/letter.js';
import { TRIAL_GAP_MS } from '../pacing/line/trials.js';
import { without } from '../server/forwarding/headers.js';
import { send } from '../server/reply.js';
import { BATCH_RESULTS, LINKING_HEADERS, MESSAGE_BATCH } from '../wire/links.js';
import type { Caller } from './incoming/caller.js';
import { RelayProblem, wholeSeconds } from './incoming/problems.js';
import type { Answer } from './outgoing/answer.js';
import type { Mask } from './outgoing/echoes.js';
import type { RelayRequest } from './outgoing/request.js';

// What a caller gets, beyond the API's own answer.

type Wait = Pick<Failure, 'retryAfterMs' | 'isWaitGuessed'>;

export const SHUTTING_DOWN = 'the relay or its API is shutting down';

export const MAY_BE_APPLIED = new RelayProblem(
  'timed_out',
  'This retry was not sent, because the write was under way when its caller timed out. It may have been applied.',
);

const WAITS = new Set(['retry-after', 'retry-after-ms']);

/** Where Google takes a file's bytes. Its SDKs may put the host of their base URL into it, but never that URL's path. */
const UPLOAD_URL = 'x-goog-upload-url';
const LINKS_WITH_UPLOAD: readonly string[] = [...LINKING_HEADERS, UPLOAD_URL];

/** Only Google's JavaScript SDK is known to send its key with the bytes. Others would lack the token, so they go direct. */
const canUploadHere = ({ needsToken, request }: Caller): boolean =>
  !needsToken || `${request.headers['x-goog-api-client']}`.includes('gl-node/');

/** Whether a proxy in front adds TLS. A caller's headers are believed, since they only change its own answer. */
export const hasTls = ({ request }: Caller): boolean => /^https\b/i.test(`${request.headers['x-forwarded-proto']}`);

/** Where the caller reaches this API. */
function relayUrlFor(caller: Caller, segment: string): string {
  return `${hasTls(caller) ? 'https' : 'http'}://${caller.request.headers.host}${segment && `/${segment}`}`;
}

/** What takes the configured keys out of an answer's body and leads a batch's results back, if either may be needed. */
export function maskFor(answer: Answer, { caller, rest }: RelayRequest, segment: string): Mask | undefined {
  const { destination, status, headers } = answer;
  const { echoes } = destination;
  const mayQuote = echoes.mayBeIn(status, headers.get('content-type'));
  const isBatch = status === 200 && MESSAGE_BATCH.test(rest);
  if (!(mayQuote || isBatch) || caller.request.method === 'HEAD') return undefined;
  const relayUrl = relayUrlFor(caller, segment);
  const mask = echoes.maskFor(status, relayUrl);
  return isBatch
    ? (text) => mask(text.replace(BATCH_RESULTS, (link) => destination.linkFor(link, rest, relayUrl)))
    : mask;
}

/** An answer's headers, with its links led back through the relay. `waitMs` replaces a wait that has partly passed. */
export function headersFor(answer: Answer, { caller, rest }: RelayRequest, segment: string, waitMs?: number): string[] {
  let { list } = answer.raw;
  const linking = answer.headers.has(UPLOAD_URL) && canUploadHere(caller) ? LINKS_WITH_UPLOAD : LINKING_HEADERS;
  if (linking.some((name) => answer.headers.has(name))) {
    const relayUrl = relayUrlFor(caller, segment);
    const rewrite = (link: string): string => answer.destination.linkFor(link, rest, relayUrl);
    list = list.map((value, index) => {
      const name = index % 2 === 1 ? answer.raw.list[index - 1]!.toLowerCase() : '';
      if (name === 'link') return value.replace(/(?<=(?:^|,)\s{0,9}<)[^<>]*(?=>)/g, rewrite);
      return linking.includes(name) ? rewrite(value) : value;
    });
  }
  list = answer.destination.echoes.maskHeaders(list);
  return waitMs ? ['Retry-After', wholeSeconds(waitMs), ...without(list, WAITS)] : list;
}

/** When a caller may come back, if ever. A quota that has not said when it returns is tried again soon. */
export function waitToTell({ retryAfterMs, isWaitGuessed }: Wait): number | undefined {
  if (retryAfterMs === null || retryAfterMs === Infinity) return undefined;
  return isWaitGuessed ? Math.min(retryAfterMs, TRIAL_GAP_MS) : retryAfterMs;
}

/** Tells SDKs not to start their own retries where ours have ended. */
export function forbiddingRetries(headers: readonly string[]): string[] {
  return [...[...RETRY_WORDS].flatMap((name) => [name, 'false']), ...without(headers, RETRY_WORDS)];
}

export function outcomeHeaders(outcome: Outcome | undefined, failure?: Failure): string[] {
  const headers = ['Ratepact-Attempts', `${outcome?.attempts ?? 0}`, 'Ratepact-Waited-Ms', `${outcome?.waitedMs ?? 0}`];
  if (outcome?.member !== undefined) headers.push('Ratepact-Member', encodeURIComponent(outcome.member));
  if (outcome?.deadLetterId) headers.push('Ratepact-Dead-Letter', outcome.deadLetterId);
  if (outcome?.source === 'stale') headers.push('Ratepact-Source', 'stale');
  if (failure?.spentQuota) headers.push('Ratepact-Quota', 'spent');
  return headers;
}

/** Answers with what the client has kept: a stale answer, or an earlier one that was given up on. */
export async function sendCopy(caller: Caller, copy: Response): Promise<void> {
  const body = Buffer.from(await copy.arrayBuffer());
  caller.release();
  send(caller.response, copy.status, [...[...copy.headers].flat(), ...outcomeHeaders(outcomeOf(copy))], body);
}

/** Answers a call that ended without an answer of the API's. `failure` is why it was given up on, if that is the error. */
export function sendError(caller: Caller, error: unknown, failure: Failure | undefined): void {
  if (caller.signal.aborted) return void caller.release();
  if (error instanceof RelayProblem) return void caller.fail(error, forbiddingRetries(outcomeHeaders(undefined)));
  const outcome = outcomeOf(error);
  const { code, message, retryAfterMs } = problemFor(error, outcome, failure);
  const letter = outcome?.deadLetterId;
  if (code === 'relay_failed') console.error(`ratepact: ${message}`);
  // An SDK's timeout is for one attempt, whereas `Ratepact-Deadline` is for the whole call.
  const isLost = code === 'no_answer' || (code === 'timed_out' && !caller.request.headers['ratepact-deadline']);
  // Another relay may take a call that this one could not, and an SDK knows best whether to repeat its own write.
  const mayRetry = !letter && (code === 'relay_unavailable' || (isLost && outcome!.attempts <= 1));
  const headers = outcomeHeaders(outcome, failure);
  const problem = new RelayProblem(
    code,
    letter ? `${message} It is parked as dead letter ${letter}.` : message,
    retryAfterMs,
  );
  caller.fail(problem, mayRetry ? headers : forbiddingRetries(headers));
}

function problemFor(error: unknown, outcome: Outcome | undefined, failure: Failure | undefined): RelayProblem {
  if (error instanceof ConfigError) {
    const isCost = error.option?.startsWith('cost');
    return new RelayProblem('bad_request', isCost ? `Check the header Ratepact-Cost. ${error.message}` : error.message);
  }
  if (error instanceof RateLimitError) {
    const { reason, message, retryAfterMs } = error;
    if (reason === 'closed')
      return new RelayProblem(
        'relay_unavailable',
        `This call was not sent${outcome?.attempts ? ' again' : ''}, because ${SHUTTING_DOWN}.`,
        SECOND,
      );
    return new RelayProblem('wait_too_long', message, waitToTell({ ...failure, retryAfterMs }));
  }
  if (outcome === undefined || error instanceof StoreError)
    return new RelayProblem('relay_failed', describeError(error));
  const isTimeout = /timeout/i.test(`${Object(error).name} ${Object(error).code}`);
  const doubt = failure?.uncertain ? ' The write may have been applied.' : '';
  return new RelayProblem(
    isTimeout ? 'timed_out' : 'no_answer',
    `The API failed: ${failure?.reason ?? 'no answer'}.${doubt}`,
  );
}
