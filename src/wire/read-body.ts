import { cloneOf, readUpTo } from '../core/bodies.js';
import { MINUTE, SECOND } from '../core/duration.js';
import { readGoDuration, readNumber, toMs } from './read-values.js';
import type { Gauge } from './reading.js';

const LARGEST_BODY = 64 * 1024;

/** The body as JSON if all of it comes within the bounds, else undefined. The caller can still read the response. */
export async function peekJson(response: Response, waitMs: number): Promise<unknown> {
  if (Number(response.headers.get('content-length')) > LARGEST_BODY) return undefined;
  try {
    const { bytes } = await readUpTo(cloneOf(response).body, LARGEST_BODY, waitMs);
    return JSON.parse(new TextDecoder().decode(bytes));
  } catch {
    // A body that is used, cut off or not JSON says nothing. Whoever reads the response meets the same fault.
    return undefined;
  }
}

/** What a body says. */
export interface BodySigns {
  limited?: boolean;
  /** No retry can help soon: the money or the day's quota is spent. */
  final?: boolean;
  retryAfterMs?: number;
  /** The wait that the provider documents for this refusal, for when nothing states one. */
  usualWaitMs?: number;
  global?: boolean;
  quota?: Gauge;
}

const LIMITED: BodySigns = { limited: true };
const FINAL: BodySigns = { limited: true, final: true };

/** Where in a body to look (arrays are searched), what to find there, and what that means. */
const SIGNS: readonly [path: string, value: RegExp, signs: BodySigns][] = [
  ['message', /secondary rate limit|abuse detection/i, { limited: true, usualWaitMs: MINUTE }], // GitHub
  ['message', /^API rate limit exceeded/, LIMITED],
  ['errors.type', /^RATE_LIMIT(ED)?$/, LIMITED], // GitHub GraphQL
  ['errors.message', /secondary rate limit/i, { limited: true, usualWaitMs: MINUTE }],
  ['errors.extensions.code', /^(THROTTLED|RATE_?LIMITED)$/, LIMITED], // Shopify GraphQL
  ['error.code', /^rate_limit$/, LIMITED], // Stripe
  ['error.type', /^insufficient_quota$/, FINAL], // OpenAI
  ['error.code', /^(insufficient_quota|credit_balance_exhausted|\w+_(usage|spend)_limit_exceeded)$/, FINAL],
  ['error.details.error_code', /^enforced_spend_limit_reached$/, FINAL], // Anthropic
  ['error.errors.reason', /^(userR|r)ateLimitExceeded$/, LIMITED], // Google
  ['error.errors.reason', /^dailyLimitExceeded$/, FINAL],
  ['error.details.violations.quotaId', /PerDay/, FINAL],
  ['policyName', /^DAILY$/, FINAL], // HubSpot
  ['errorCode', /^REQUEST_LIMIT_EXCEEDED$/, LIMITED], // Salesforce
  ['type', /\/usage-capped$/, FINAL], // X
];

/** Where a body states its wait. */
const WAITS: readonly [path: string, read: (value: unknown) => number | undefined][] = [
  ['retry_after', secondsToMs], // Discord
  ['parameters.retry_after', secondsToMs], // Telegram
  ['error.details.retryDelay', readGoDuration], // Google
];

export function readBody(body: unknown): BodySigns {
  const signs: BodySigns = { global: valuesAt(body, 'global')[0] === true };
  for (const [path, pattern, meaning] of SIGNS) {
    if (valuesAt(body, path).some((value) => typeof value === 'string' && pattern.test(value))) {
      Object.assign(signs, meaning);
    }
  }
  for (const [path, read] of WAITS) signs.retryAfterMs ??= read(valuesAt(body, path)[0]);
  return { ...signs, ...readQueryCost(valuesAt(body, 'extensions.cost')[0], signs.limited) };
}

/** Shopify's GraphQL bucket. A query needs its requested cost to be there, so the wait follows from the shortfall. */
function readQueryCost(report: unknown, limited: boolean | undefined): BodySigns | undefined {
  const [cost, limit, remaining, perSecond] = [
    'requestedQueryCost',
    'throttleStatus.maximumAvailable',
    'throttleStatus.currentlyAvailable',
    'throttleStatus.restoreRate',
  ].map((path) => readNumber(valuesAt(report, path)[0]));
  if (!limit || remaining === undefined || !perSecond) return undefined;
  const windowMs = toMs(limit / perSecond, SECOND);
  const quota: Gauge = { name: 'query-cost', unit: 'points', limit, remaining, windowMs, refills: true, cost };
  if (!limited || cost === undefined) return { quota };
  return { quota, retryAfterMs: toMs(Math.max(0, cost - remaining) / perSecond, SECOND) };
}

function secondsToMs(value: unknown): number | undefined {
  const seconds = readNumber(value);
  return seconds === undefined ? undefined : toMs(seconds, SECOND);
}

function valuesAt(body: unknown, path: string): unknown[] {
  let values = [body].flat();
  for (const key of path.split('.'))
    values = values.flatMap((value) => (value as Record<string, unknown>)?.[key] ?? []);
  return values;
}
