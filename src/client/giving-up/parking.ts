import { readUpTo } from '../../core/bodies.js';
import { digest } from '../../core/digest.js';
import { StoreError } from '../../core/errors.js';
import type { LogLevel } from '../../core/events.js';
import type { Failure } from '../../core/record-context.js';
import { SECOND } from '../../core/time/duration.js';
import { type DeadLetter, newLetter, type ParkedRequest } from '../../dead-letters/letter.js';
import type { CallOptions } from '../call-options.js';
import { encodeBody, LARGEST_KEPT_BODY, Recording } from '../fetch/body.js';
import type { HttpCall, HttpRequest } from '../fetch/request.js';
import { withoutParameters } from '../fetch/target.js';
import { asksForToken, isSecretParameter, mayBeCredential, withoutKeys } from '../secrets.js';
import { namesOneRecord } from './record-urls.js';
import { type Withheld, withheldFrom } from './withheld.js';

/** How long the rest of a stream is waited for. */
const LONGEST_READ_MS = 10 * SECOND;

/** A parked write, with what its replay needs. */
export interface StoredRequest extends ParkedRequest {
  rateLimit?: Pick<CallOptions, 'cost' | 'idempotent' | 'priority'>;
  withheld?: Withheld;
}

/** Whether the call is work that must not be lost. */
export function deservesParking(call: HttpCall): boolean {
  const { request, options } = call;
  return (
    !call.onlyReads &&
    options.park !== false &&
    request.followUpMethod === undefined &&
    !asksForToken(request.content) &&
    !asksForToken(request.target.href)
  );
}

/** Makes the call a dead letter, and returns its id once it is durable. That is logged at `level`. */
export async function park(
  call: HttpCall,
  failure: Failure,
  completed = (letter: DeadLetter): DeadLetter => letter,
  level: LogLevel = 'info',
): Promise<string | undefined> {
  const { context, options, correlationId, madeAt } = call;
  const { name, deadLetters, clock, counters } = context;
  const request = await storedRequest(call);
  // A stream or a Blob shows only now what it holds.
  if (asksForToken(request.body)) return undefined;
  const letter = newLetter(
    { name, ...defined({ key: options.key, madeAt, target: targetOf(call) }), correlationId, request },
    withKeyUse(call, failure),
    clock.now(),
  );
  await deadLetters!.park(completed(letter));
  deadLetters!.laterWrites?.noteParked(letter);
  counters.parked++;
  const { status, retryAfterMs } = failure;
  call.report(level, 'parked', `parked as dead letter ${letter.id}`, {
    status,
    retryAfterMs,
    deadLetterId: letter.id,
  });
  return letter.id;
}

/** Adds whether only the provider's memory of its idempotency key keeps the write from being applied twice. */
export function withKeyUse(call: HttpCall, failure: Failure): Failure {
  return call.mayBeApplied && call.isIdempotent && !call.isIdempotentAnywhere
    ? { ...failure, isKeyUsed: true }
    : failure;
}

/** A letter's `target`. Only a URL that names one record has one, since any other may take a different record each time. */
export function targetOf(call: HttpCall): string | undefined {
  if (call.madeAt === undefined || !namesOneRecord(call.path, call.request.target.href)) return undefined;
  return digest(JSON.stringify([call.options.key, storedUrl(call)]));
}

function storedUrl({ request, route }: HttpCall): string {
  const { url } = request.target;
  const baseUrl = route?.baseUrl ?? request.baseUrl ?? '';
  const href = `${url.origin}${url.pathname}${url.search}`.replace(baseUrl, () => withoutKeys(baseUrl));
  return withoutParameters(href, (name, value) => isSecretParameter(name, value, request.identity));
}

async function storedRequest(call: HttpCall): Promise<StoredRequest> {
  const { method, target, identity } = call.request;
  const { idempotent, priority } = call.options;
  const headers = new Headers(call.request.headers);
  const body = await storedBody(call.request, headers);
  const withheld = withheldFrom({ target, headers, identity }, call.correlationId);
  const rateLimit = defined({ cost: call.cost, idempotent, priority });
  return {
    method,
    url: storedUrl(call),
    headers: Object.fromEntries([...headers].filter(([name]) => !mayBeCredential(name) && name !== 'referer')),
    ...defined({ body, withheld }),
    ...(Object.keys(rateLimit).length > 0 && { rateLimit }),
  };
}

async function storedBody({ body }: HttpRequest, headers: Headers): Promise<string | Uint8Array | undefined> {
  if (body === undefined || typeof body === 'string') return body;
  const recording = body instanceof Recording ? body : encodeBody(body, headers);
  const read = recording.repeatable && new Response(recording.open()).body;
  const { bytes, whole } = await readUpTo(read || null, LARGEST_KEPT_BODY, LONGEST_READ_MS);
  if (!read || !whole) {
    recording.cancel();
    const fault = `its body is over ${LARGEST_KEPT_BODY / 2 ** 20} MiB or could not be read to its end`;
    throw new StoreError(`Could not park a dead letter: ${fault}.`);
  }
  // Text is kept as text, for people to read. Without a type it is not, as `fetch` would add one.
  if (!/json|text|xml|urlencoded/.test(headers.get('content-type') ?? '')) return bytes;
  const text = new TextDecoder('utf-8', { ignoreBOM: true }).decode(bytes);
  return text.includes('\uFFFD') ? bytes : text;
}

function defined<Fields extends object>(fields: Fields): Partial<Fields> {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as Partial<Fields>;
}
