import { MINUTE, SECOND } from '../core/time/duration.js';
import { readGoDuration, readNumber, toMs } from './read-values.js';
import type { Gauge, Reading } from './reading.js';

/** What a body says. */
export interface BodySigns
  extends Partial<
    Pick<
      Reading,
      'limited' | 'global' | 'spentQuota' | 'tooLarge' | 'isLocked' | 'isPartial' | 'isBadKey' | 'isDeclined'
    >
  > {
  /** No retry can help soon. */
  final?: boolean;
  /** A limit per day refused it, which may come back bit by bit. */
  isDaily?: boolean;
  retryAfterMs?: number;
  /** The wait that the provider documents for this refusal, for when nothing states one. */
  usualWaitMs?: number;
  quota?: Gauge;
}

const LIMITED: BodySigns = { limited: true };
const FINAL: BodySigns = { limited: true, final: true };
const SPENT: BodySigns = { ...FINAL, spentQuota: true };
const LOCKED: BodySigns = { isLocked: true };

/** How Azure Resource Manager says that another operation holds the resource. */
const AZURE_LOCK = /^RetryableErrorDueToAnotherOperation$/;

/** The errors that mean throttling at AWS. A name may have a namespace before it and a URL after it. */
export const AWS_THROTTLING = new RegExp(
  '(?:^|#)(?:(?:EC2|Request)?Throttl(?:ing|ed)|TooManyRequests|ProvisionedThroughputExceeded|' +
    '(?:Request|Bandwidth)LimitExceeded|SlowDown)(?:Exception)?(?::|$)',
);

/** How xAI, Google and others word a bad key under 400. "Invalid API key name", about a request, does not match. */
const BAD_KEY =
  /^(?:Incorrect|Invalid) API[ _-]?key(?: provided\b|[.:]|$)|^API key [a-z ]{1,9}\. Please (?:pass|renew) /i;

/** How OpenAI and Groq name a limit per day, and its wait. */
const PER_DAY = /\bon [a-z ]{1,30} per day\b(?:.{0,200}? try again in ([\d.hms]*[hms]))?/;

/** Where in a body to look (arrays are searched), what to find there, and what that means. */
const SIGNS: readonly [path: string, value: RegExp, signs: BodySigns][] = [
  ['message', /secondary rate limit|abuse detection/i, { limited: true, usualWaitMs: MINUTE }], // GitHub
  ['message', /^API rate limit exceeded/, LIMITED],
  ['errors.type', /^RATE_LIMIT(ED)?$/, LIMITED], // GitHub GraphQL
  ['errors.message', /secondary rate limit/i, { limited: true, usualWaitMs: MINUTE }],
  ['errors.extensions.code', /^(THROTTLED|RATE_?LIMITED)$/, LIMITED], // Shopify GraphQL
  ['error.code', /^(rate_limit|SSS_REQUEST_LIMIT_EXCEEDED)$/, LIMITED], // Stripe, NetSuite
  ['error.message', /^Rate Limit Exceeded/, LIMITED], // Cloudinary
  ['code', /^99991400$/, LIMITED], // Lark
  ['error.code', /^lock_timeout$/, LOCKED],
  ['error.code', AZURE_LOCK, LOCKED],
  ['error.details.code', AZURE_LOCK, LOCKED],
  ['error.type', /^insufficient_quota$/, SPENT], // OpenAI
  ['error.code', /^(insufficient_quota|credit_balance_exhausted|\w+_(usage|spend)_limit_exceeded)$/, SPENT],
  ['error.message', PER_DAY, { isDaily: true }],
  ['error.code', /^billing_(hard_limit_reached|not_active)$/, SPENT],
  ['error.details.error_code', /^enforced_spend_limit_reached$/, SPENT], // Anthropic
  ['error.message', /^Your credit balance is too low/, SPENT], // Anthropic, under 400
  ['error.message', /^You have reached your specified (workspace )?API usage limits/, SPENT],
  ['error.message', /^This organization has been disabled/, { isBadKey: true }],
  ['error.code', /^organization_restricted$/, { isBadKey: true }], // Groq, under 400
  ['error', BAD_KEY, { isBadKey: true }],
  ['error.message', BAD_KEY, { isBadKey: true }],
  ['message', BAD_KEY, { isBadKey: true }],
  ['error', /used all available credits or reached its monthly spending limit/, SPENT], // xAI
  ['error.code', /^(blocked_api_access|spend_limit_reached)$/, SPENT], // Groq, under 400
  ['error.code', /^Arrearage$/, SPENT], // Alibaba, under 400
  ['error.type', /^exceeded_current_quota_error$/, SPENT], // Moonshot
  ['error.message', /Insufficient balance or no resource package/, SPENT], // Z.ai
  ['error.message', /^Budget has been exceeded! (Key=|Team=|Current cost)/, SPENT], // LiteLLM, but not for one tag
  ['error.message', /^Your prepayment credits are depleted/, SPENT], // Gemini
  ['error.message', /^Your (project|billing account) has exceeded its (monthly )?spending cap/, SPENT],
  ['error.details.reason', /^API_KEY_(INVALID|EXPIRED)$/, { isBadKey: true }], // Google, under 400
  ['error.errors.reason', /^(r|[a-z]+R)ateLimitExceeded$/, LIMITED], // Google
  ['error.errors.reason', /^(quota|uploadLimit)Exceeded$/, FINAL], // It may be the quota of one table or channel.
  ['error.errors.reason', /^dailyLimitExceeded$/, SPENT],
  ['error.errors.domain', /^youtube\.quota$/, SPENT],
  ['error.details.violations.quotaId', /PerDay/, SPENT],
  ['policyName', /^DAILY$/, SPENT], // HubSpot
  ['errorCode', /^(REQUEST|(HOURLY|BURST)_APIINVOCATION)_LIMIT_EXCEEDED$/i, LIMITED], // Salesforce, Docusign
  ['message', /^TotalRequests Limit exceeded/, { isDaily: true }],
  ['type', /\/usage-capped$/, SPENT], // X
  ['__type', AWS_THROTTLING, LIMITED],
  ['Error.Code', AWS_THROTTLING, LIMITED],
  ['message', /^Rate exceeded/, LIMITED], // AWS, whose LimitExceededException may also mean too many resources
];

/** Meta's limits by app, user, page and business use case, and WhatsApp's. Other APIs use these numbers too. */
const META_THROTTLING = /^(4|17|32|341|613|800(0\d|1[0-4])|130429|131056)$/;

/** How Binance words its codes -1003 and -1015, which other APIs use too. */
const BINANCE_THROTTLING = /too m(any|uch)|banned/i;

/** Where a body states its wait. */
const WAITS: readonly [path: string, read: (value: unknown) => number | undefined][] = [
  ['retry_after', secondsToMs], // Discord
  ['parameters.retry_after', secondsToMs], // Telegram
  ['errors.extensions.retry_in_seconds', secondsToMs], // monday.com
  ['error.details.retryDelay', readGoDuration], // Google
  ['error.message', (text) => readGoDuration(typeof text === 'string' ? PER_DAY.exec(text)?.[1] : undefined)],
];

/** Reads an error's body, or a GraphQL answer. In a success, only GraphQL's own members count: the rest is data. */
export function readBody(text: string, isSuccess: boolean): BodySigns {
  const parsed = parseBody(text);
  if (parsed === undefined) return {};
  const body = isSuccess ? { errors: parsed?.errors, extensions: parsed?.extensions } : parsed;
  const has = (path: string, pattern: RegExp): boolean =>
    valuesAt(body, path).some((value) => typeof value !== 'object' && pattern.test(`${value}`));
  const signs: BodySigns = { global: has('global', /^true$/) };
  for (const [path, pattern, meaning] of SIGNS) if (has(path, pattern)) Object.assign(signs, meaning);
  if (has('error.code', META_THROTTLING) && (has('error.fbtrace_id', /./) || has('error.type', /^OAuthException$/))) {
    signs.limited = true;
  }
  if (has('code', /^-10(03|15)$/) && has('msg', BINANCE_THROTTLING)) {
    Object.assign(signs, { limited: true, global: has('code', /^-1003$/) });
  }
  if (isSuccess && signs.limited) signs.isPartial = hasRunInPart(parsed?.data, valuesAt(body, 'errors'));
  if (exceedsWholeLimit(valuesAt(body, 'error.message')[0])) signs.tooLarge = true;
  for (const [path, read] of WAITS) signs.retryAfterMs ??= read(valuesAt(body, path)[0]);
  return { ...signs, ...readQueryCost(valuesAt(body, 'extensions.cost')[0], signs.limited) };
}

/** Whether the body of a 402 tells of a customer's declined payment, as Stripe and Square word that. */
export function showsDecline(text: string): boolean {
  const body = parseBody(text);
  return (
    valuesAt(body, 'error.type').includes('card_error') ||
    valuesAt(body, 'errors.category').includes('PAYMENT_METHOD_ERROR')
  );
}

export function parseBody(text: string): Record<string, unknown> | null | undefined {
  // Of AWS's XML errors only the code matters.
  if (text.startsWith('<')) return { Error: { Code: /<Code>(\w+)<\/Code>/.exec(text)?.[1] } };
  try {
    return text === '' ? undefined : JSON.parse(text);
  } catch {
    // A body that is cut off or not JSON says nothing. Whoever reads the answer meets the same fault.
    return undefined;
  }
}

/**
 * Whether a GraphQL answer with errors shows that a field ran. A null can hide one: an error deep in a field's result
 * makes that field null, and an error in a field that may not be null wipes out all the data.
 */
function hasRunInPart(data: unknown, errors: unknown[]): boolean {
  const fields = Object.entries(data ?? {});
  const paths = errors.map((error) => Object(error).path).filter((path) => Array.isArray(path) && path.length > 0);
  if (fields.some(([, value]) => value !== null) || paths.some((path) => path.length > 1)) return true;
  const failed = new Set(paths.flat());
  return failed.size > 0 && (fields.length === 0 || fields.some(([name]) => !failed.has(name)));
}

/** OpenAI and its imitators write "Limit 30000, Used 100, Requested 40000". */
function exceedsWholeLimit(message: unknown): boolean {
  const figures = typeof message === 'string' && /Limit:? (\d+), (?:Used:? \d+, )?Requested:? ~?(\d+)/.exec(message);
  return Boolean(figures && Number(figures[2]) > Number(figures[1]));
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
  if (cost > limit) return { quota, tooLarge: true };
  return { quota, retryAfterMs: toMs(Math.max(0, cost - remaining) / perSecond, SECOND) };
}

function secondsToMs(value: unknown): number | undefined {
  const seconds = readNumber(value);
  return seconds === undefined ? undefined : toMs(seconds, SECOND);
}

export function valuesAt(body: unknown, path: string): unknown[] {
  let values = [body].flat();
  for (const key of path.split('.'))
    values = values.flatMap((value) => (value as Record<string, unknown>)?.[key] ?? []);
  return values;
}
