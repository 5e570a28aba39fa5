import type { Awaitable } from '../core/awaitable.js';
import { invalid } from '../core/errors.js';
import { type BodySigns, peekJson, readBody } from './read-body.js';
import { type Fields, readQuotas } from './read-quotas.js';
import { readDate, readNumber, readRetryAfter, toMs } from './read-values.js';
import type { Gauge, Quota, RateLimitInfo, Reading } from './reading.js';

/** Longer header values are ignored. */
const LONGEST_VALUE = 2048;
const BODY_WAIT_MS = 500;
const SPEAKS_OF_LIMITS = /limit|retry/;
/** The statuses under which providers refuse. */
const REFUSING = new Set([400, 403, 429]);

const NO_FIELDS: Fields = new Map();

/**
 * Reads what a response says about rate limits, in any provider's dialect. Absolute times are measured against the
 * response's `Date`, or else `nowMs`. The body stays readable.
 */
export async function readRateLimit(response: Response, nowMs: number = Date.now()): Promise<RateLimitInfo> {
  if (typeof response?.headers?.get !== 'function') throw invalid('response', typeof response, 'pass a Response');
  if (!Number.isFinite(nowMs)) throw invalid('nowMs', nowMs, 'use milliseconds since the epoch');
  // A response without a URL may be GraphQL's, so whatever body it already has is read.
  const successWaitMs = response.url ? graphqlWaitMs(response.url) : 0;
  const { limited, retryable, retryAfterMs, quotas } = await read(response, nowMs, successWaitMs);
  return { limited, retryable, retryAfterMs, quotas: quotas.map(toQuota) };
}

/**
 * `readRateLimit` with all that pacing needs, and synchronous unless the body can matter. It never throws.
 * The request's `path` and `body` tell whether this is GraphQL, which refuses inside a 200.
 */
export function readResponse(response: Response, nowMs: number, path = '', body?: unknown): Awaitable<Reading> {
  const isQuery =
    typeof body === 'string' && /^\{\s*"(query"\s*:\s*"(\\n|\s)*(\{|query|mutation)|operationName")/.test(body);
  return read(response, nowMs, isQuery ? BODY_WAIT_MS : graphqlWaitMs(path));
}

function graphqlWaitMs(url: string): number | undefined {
  return /graphql|\/gql\b/i.test(url) ? BODY_WAIT_MS : undefined;
}

function read(response: Response, nowMs: number, successWaitMs: number | undefined): Awaitable<Reading> {
  const { status, headers } = response;
  const fields = fieldsOf(headers);
  const mayHideRefusal = status === 200 && fields.get('x-ratelimit-resource') === 'graphql';
  const waitMs = REFUSING.has(status) || mayHideRefusal ? BODY_WAIT_MS : status === 200 ? successWaitMs : undefined;
  if (waitMs === undefined || !mayBeJson(response)) return interpret(response, fields, nowMs, {});
  return peekJson(response, waitMs).then((body) =>
    // In a success, only GraphQL's own members count: anything else is the caller's data.
    interpret(response, fields, nowMs, readBody(status === 200 ? graphqlMembers(body) : body)),
  );
}

/** Some servers label a refusal's JSON as plain text, or not at all. */
function mayBeJson({ status, headers }: Response): boolean {
  const type = headers.get('content-type') ?? '';
  return /[/+]json\s*(;|$)/i.test(type) || (status === 429 && /^(text\/plain|$)/i.test(type));
}

function graphqlMembers(body: unknown): unknown {
  const { errors, extensions } = (body ?? {}) as Record<string, unknown>;
  return { errors, extensions };
}

function fieldsOf(headers: Headers): Fields {
  let fields: Map<string, string> | undefined;
  for (const [name, value] of headers) {
    if (!SPEAKS_OF_LIMITS.test(name) || value.length > LONGEST_VALUE) continue;
    fields ??= new Map();
    fields.set(name, value);
  }
  return fields ?? NO_FIELDS;
}

function interpret({ status, headers }: Response, fields: Fields, nowMs: number, signs: BodySigns): Reading {
  if (status < 400 && fields.size === 0 && !signs.limited && !signs.quota) {
    return { limited: false, retryable: false, retryAfterMs: null, quotas: [] };
  }
  const date = dateOf(headers, nowMs);
  const serverNow = date ?? nowMs;
  // A cache repeats the quotas of some earlier moment.
  const quotas = readNumber(headers.get('age')) ? [] : readQuotas(fields, serverNow);
  if (signs.quota) quotas.push(signs.quota);
  const askedMs = askedWaitMs(fields, serverNow, signs.retryAfterMs);
  const spent = quotas.filter(({ remaining }) => remaining !== undefined && remaining < 1);
  const limited =
    status === 429 || signs.limited === true || (status === 403 && (askedMs !== undefined || spent.length > 0));
  const word = fields.get('x-should-retry') ?? fields.get('stripe-should-retry');
  const shouldRetry = word === 'true' || word === 'false' ? word === 'true' : undefined;
  const waitMs = limited ? (askedMs ?? lastResetMs(spent) ?? signs.usualWaitMs) : status >= 500 ? askedMs : undefined;
  return {
    limited,
    retryable: (limited || status >= 400) && (shouldRetry ?? (limited ? !signs.final : isTransient(status))),
    retryAfterMs: waitMs ?? null,
    quotas,
    shouldRetry,
    bucket: fields.get('x-ratelimit-bucket') ?? fields.get('x-ratelimit-resource'),
    global: signs.global || fields.get('x-ratelimit-global') === 'true',
    date,
  };
}

/** A second's responses all have the same `Date`, so the latest is kept. */
let latestDate: { text: string; time: number | undefined } | undefined;

function dateOf(headers: Headers, nowMs: number): number | undefined {
  const text = headers.get('date') ?? '';
  if (latestDate?.text !== text) latestDate = { text, time: readDate(text, nowMs) };
  return latestDate.time;
}

function isTransient(status: number): boolean {
  return status === 408 || (status >= 500 && status !== 501 && status !== 505);
}

function askedWaitMs(fields: Fields, serverNow: number, inBodyMs: number | undefined): number | undefined {
  const exact = readNumber(fields.get('retry-after-ms') ?? fields.get('x-ms-retry-after-ms'));
  if (exact !== undefined) return toMs(exact, 1);
  const header = fields.get('retry-after');
  const inHeaderMs = header === undefined ? undefined : readRetryAfter(header, serverNow);
  return inHeaderMs === undefined ? inBodyMs : Math.max(inHeaderMs, inBodyMs ?? 0);
}

function lastResetMs(spent: readonly Gauge[]): number | undefined {
  const resets = spent.flatMap(({ resetMs }) => resetMs ?? []);
  return resets.length > 0 ? Math.max(...resets) : undefined;
}

function toQuota({ limit, remaining, resetMs }: Gauge): Quota {
  return Object.fromEntries(Object.entries({ limit, remaining, resetMs }).filter(([, value]) => value !== undefined));
}
