import type { Awaitable } from '../core/async/awaitable.js';
import { peekAt, textOf } from '../core/bodies.js';
import { invalid } from '../core/errors.js';
import { DAY, HOUR, MINUTE } from '../core/time/duration.js';
import { AWS_THROTTLING, type BodySigns, readBody, showsDecline } from './read-body.js';
import { dateOf, hasCount, type LimitHeaders, limitHeadersOf, readQuotas, statedWaitMs } from './read-headers.js';
import type { Gauge, Head, Quota, RateLimitInfo, Reading } from './reading.js';

export const LARGEST_BODY = 64 * 1024;
export const BODY_WAIT_MS = 500;
/** The statuses under which a body can show a refusal. Binance bans with 418, and Cloudinary refuses with 420. */
const REFUSING = new Set([400, 403, 418, 420, 429]);
/** GitHub documents this bound, shows it in no header, and answers a breach with a minute's ban. */
const GITHUB_IN_FLIGHT = 100;
const NO_SIGNS: BodySigns = {};

/** How to look into the bodies of one kind of answer. */
export interface Peeker<Answer> {
  /** The start of the decoded body, as far as it comes in time. The answer's reader still gets all. Never rejects. */
  peek(answer: Answer, maxBytes: number, waitMs: number): Promise<Uint8Array>;
}

const RESPONSES: Peeker<Response> = { peek: peekAt };

/**
 * Reads what a response says about rate limits, in any provider's dialect. Absolute times are measured against the
 * response's `Date`, or else `nowMs`. The body stays readable.
 */
export async function readRateLimit(response: Response, nowMs: number = Date.now()): Promise<RateLimitInfo> {
  if (typeof response?.headers?.get !== 'function') throw invalid('response', typeof response, 'pass a Response');
  if (!Number.isFinite(nowMs)) throw invalid('nowMs', nowMs, 'use milliseconds since the epoch');
  // A response without a URL may be GraphQL's, so whatever body it already has is read.
  const successWaitMs = response.url ? graphqlWaitMs(response.url) : 0;
  return infoOf(await read(response, RESPONSES, nowMs, successWaitMs));
}

/**
 * `readRateLimit` for any kind of answer, with all that pacing needs, and synchronous unless the body can matter.
 * It never throws. The request's `path` and `body` tell whether this is GraphQL, which refuses inside a 200.
 */
export function readAnswer<Answer extends Head>(
  answer: Answer,
  peeker: Peeker<Answer>,
  nowMs: number,
  path = '',
  body?: unknown,
): Awaitable<Reading> {
  return read(answer, peeker, nowMs, isGraphqlQuery(body) ? BODY_WAIT_MS : graphqlWaitMs(path));
}

/** `readAnswer` for a `Response`. */
export function readResponse(response: Response, nowMs: number, path?: string, body?: unknown): Awaitable<Reading> {
  return readAnswer(response, RESPONSES, nowMs, path, body);
}

/** Reads an answer whose body cannot matter. */
export function readHead({ status, headers }: Head, nowMs: number): Reading {
  return interpret(status, limitHeadersOf(headers), nowMs, NO_SIGNS);
}

/** The part of a reading that users see. */
export function infoOf({ limited, retryable, retryAfterMs, quotas }: Reading): RateLimitInfo {
  return { limited, retryable, retryAfterMs, quotas: quotas.map(toQuota) };
}

/** Whether a failure with this status may pass by itself. */
export function isTransient(status: number): boolean {
  return status === 408 || (status >= 500 && status !== 501 && status !== 505);
}

export const isOverload = (status: number): boolean => status === 503 || status === 529;

export const isEventStream = (contentType: string | null | undefined): boolean =>
  /^text\/event-stream/i.test(contentType ?? '');

/** Enough of a body to hold GraphQL's first member and the indentation of its query. */
const QUERY_START = 256;

function isGraphqlQuery(body: unknown): boolean {
  const start = body instanceof Uint8Array ? textOf(body.subarray(0, QUERY_START)) : body;
  return typeof start === 'string' && /^\{\s*"(query"\s*:\s*"(\\n|\s)*(\{|query|mutation)|operationName")/.test(start);
}

function graphqlWaitMs(url: string): number | undefined {
  return /graphql|\/gql\b/i.test(url) ? BODY_WAIT_MS : undefined;
}

function read<Answer extends Head>(
  answer: Answer,
  peeker: Peeker<Answer>,
  nowMs: number,
  successWaitMs: number | undefined,
): Awaitable<Reading> {
  const { status } = answer;
  const headers = limitHeadersOf(answer.headers);
  const waitMs = status === 200 && headers.githubResource !== 'graphql' ? successWaitMs : BODY_WAIT_MS;
  const isWorthALook =
    waitMs !== undefined &&
    mayHoldRefusal(status, headers.contentType ?? '') &&
    !(Number(answer.headers.get('content-length')) > LARGEST_BODY);
  if (!isWorthALook) return interpret(status, headers, nowMs, NO_SIGNS);
  return peeker.peek(answer, LARGEST_BODY, waitMs).then((bytes) => {
    const text = textOf(bytes);
    const signs = status === 402 ? { isDeclined: showsDecline(text) } : readBody(text, status === 200);
    return interpret(status, headers, nowMs, signs);
  });
}

/**
 * Meta labels its JSON as JavaScript, Gemini as the event stream that was asked for, and some servers as plain text or
 * not at all. AWS also throttles in XML.
 */
function mayHoldRefusal(status: number, type: string): boolean {
  if (/^[^;]*(json|javascript)/i.test(type)) return status === 200 || status === 402 || REFUSING.has(status);
  if (/^(text|application)\/xml/i.test(type)) return status === 503 || REFUSING.has(status);
  if (isEventStream(type)) return REFUSING.has(status);
  return status === 429 && /^(text\/plain|$)/i.test(type);
}

function interpret(status: number, headers: LimitHeaders, nowMs: number, signs: BodySigns): Reading {
  const date = dateOf(headers, nowMs);
  const described = readQuotas(headers, date ?? nowMs);
  if (signs.quota) described.push(signs.quota);
  const reading: Reading = {
    limited: false,
    retryable: false,
    retryAfterMs: null,
    quotas: described.every(hasCount) ? described : described.filter(hasCount),
    bucket: headers.bucket ?? headers.githubResource,
    mostInFlight: headers.githubResource === undefined ? undefined : GITHUB_IN_FLIGHT,
    isEventStream: status < 400 && isEventStream(headers.contentType),
    date,
  };
  if (status < 400 && !signs.limited) return reading;
  const by = (quotas: Gauge[]): Reading => ({
    ...reading,
    ...readFailure(status, headers, date ?? nowMs, signs, quotas),
  });
  return { ...by(described), revised: (meaningOf) => by(described.flatMap((quota) => meaningOf(quota) ?? [])) };
}

/** What an error, or a refusal under any status, says about trying again. */
function readFailure(
  status: number,
  headers: LimitHeaders,
  serverNow: number,
  signs: BodySigns,
  quotas: readonly Gauge[],
): Omit<Reading, 'quotas'> {
  const statedMs = statedWaitMs(headers, serverNow, signs.retryAfterMs);
  // A limit of 0 stands for no limit, or for something that the plan lacks. Its reset brings nothing back.
  const spent = quotas.filter(({ limit, remaining = 1 }) => remaining < 1 && limit !== 0);
  const limited =
    status === 429 ||
    signs.limited === true ||
    AWS_THROTTLING.test(headers.awsError ?? '') ||
    (status !== 400 && REFUSING.has(status) && (statedMs !== undefined || spent.length > 0));
  const word = headers.shouldRetry;
  const shouldRetry = word === 'true' || word === 'false' ? word === 'true' : undefined;
  if (limited && signs.tooLarge) return { limited, retryable: false, retryAfterMs: null, tooLarge: true };

  // A refusal that gives a reset, and nothing else of its quota, means that reset.
  const unmeasured = limited ? quotas.filter(({ remaining }) => remaining === undefined) : [];
  const resetMs = limited || isOverload(status) ? (lastResetMs(spent) ?? lastResetMs(unmeasured)) : undefined;
  const waitMs = limited || status >= 500 ? (statedMs ?? resetMs ?? signs.usualWaitMs) : undefined;
  // A short stated wait shows that some other limit refused, whatever the long quota's headers say.
  const isLong = signs.isDaily || headers.xeroProblem === 'day' || spent.some(isLongQuota);
  const isLongSpent = isLong && (statedMs ?? Infinity) > MINUTE;
  return {
    limited,
    retryable: shouldRetry ?? (limited ? !signs.final : isTransient(status)),
    retryAfterMs: waitMs ?? null,
    isWaitStated: waitMs !== undefined && (statedMs !== undefined || resetMs === undefined),
    shouldRetry,
    spentQuota: limited && (signs.spentQuota || isLongSpent || headers.relayQuota === 'spent'),
    isLocked: limited && signs.isLocked,
    isPartial: signs.isPartial,
    isDeclined: signs.isDeclined,
    // A server error may be about the API's own key for another service, and the write may have been applied.
    isBadKey: status < 500 ? signs.isBadKey : undefined,
    global: signs.global || headers.global === 'true',
  };
}

/** An hourly limit's reset can be a little over an hour away, so only a later one shows a daily or longer quota. */
function isLongQuota({ windowMs, resetMs = 0 }: Gauge): boolean {
  return windowMs === undefined ? resetMs > 2 * HOUR : windowMs >= DAY;
}

function lastResetMs(quotas: readonly Gauge[]): number | undefined {
  const resets = quotas.flatMap(({ resetMs }) => resetMs ?? []);
  return resets.length > 0 ? Math.max(...resets) : undefined;
}

function toQuota({ limit, remaining, resetMs }: Gauge): Quota {
  return Object.fromEntries(Object.entries({ limit, remaining, resetMs }).filter(([, value]) => value !== undefined));
}
