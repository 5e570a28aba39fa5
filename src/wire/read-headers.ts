import { MINUTE } from '../core/time/duration.js';
import { type Draft, type QuotaHeader, quotaHeader } from './quota-headers.js';
import { readIetfField, readIetfPolicy } from './read-ietf.js';
import { readDate, readNumber, readRetryAfter, toMs } from './read-values.js';
import type { Gauge, HeaderFields } from './reading.js';

/** Longer header values are ignored. */
const LONGEST_VALUE = 2048;
const MOST_QUOTAS = 16;
const MOST_KNOWN_NAMES = 1024;

/** The headers that are read for something else than a quota's numbers. The first row that matches applies. */
const SIGNALS = [
  ['date', /^date$/],
  ['age', /^age$/],
  ['contentType', /^content-type$/],
  ['ietf', /^ratelimit$/],
  ['policy', /^(x-)?ratelimit-policy$/],
  ['retryAfter', /^retry-after$/],
  ['retryAfterMs', /retry-after-(ms|milliseconds)$|^requestlimit-\w+-retryafter$/], // Oracle's names no unit.
  ['otherRetryAfter', /retry-?(after|in)(-seconds)?$/],
  ['shouldRetry', /^(x|stripe)-should-retry$/],
  ['bucket', /^x-ratelimit-bucket$/],
  ['githubResource', /^x-ratelimit-resource$/],
  ['global', /^x-ratelimit-global$/],
  ['awsError', /^x-amzn-errortype$/],
  ['metaUsage', /^x-business-use-case-usage$/],
  ['xeroProblem', /^x-rate-limit-problem$/],
  ['relayQuota', /^ratepact-quota$/],
] as const;

type Signal = (typeof SIGNALS)[number][0];

/** The headers of one answer that can speak of limits. */
export interface LimitHeaders extends Partial<Record<Signal, string>> {
  quotas?: [header: QuotaHeader, value: string][];
}

/** A name is taken apart only the first time that it is seen. */
const meanings = new Map<string, Signal | QuotaHeader | null>();

function meaningOf(name: string): Signal | QuotaHeader | null {
  let meaning = meanings.get(name);
  if (meaning !== undefined) return meaning;
  meaning = SIGNALS.find(([, pattern]) => pattern.test(name))?.[0] ?? quotaHeader(name) ?? null;
  if (meanings.size === MOST_KNOWN_NAMES) meanings.clear();
  meanings.set(name, meaning);
  return meaning;
}

export function limitHeadersOf(headers: HeaderFields): LimitHeaders {
  const found: LimitHeaders = {};
  for (const [name, value] of headers) {
    const meaning = meaningOf(name);
    if (meaning === null || value.length > LONGEST_VALUE) continue;
    if (typeof meaning === 'string') found[meaning] ??= value;
    else if (found.quotas) found.quotas.push([meaning, value]);
    else found.quotas = [[meaning, value]];
  }
  return found;
}

/** A second's answers all have the same `Date`, so the latest is kept. */
let latestDate: { text: string; time: number | undefined } | undefined;

export function dateOf({ date: text = '' }: LimitHeaders, nowMs: number): number | undefined {
  if (latestDate?.text !== text) latestDate = { text, time: readDate(text, nowMs) };
  return latestDate.time;
}

/** The wait that the headers state. One in milliseconds is exact, and otherwise a longer one in the body wins. */
export function statedWaitMs(headers: LimitHeaders, serverNow: number, inBodyMs?: number): number | undefined {
  const exact = readNumber(headers.retryAfterMs);
  if (exact !== undefined) return toMs(exact, 1);
  const text = headers.retryAfter ?? headers.otherRetryAfter;
  const inHeaderMs = text === undefined ? metaWaitMs(headers.metaUsage) : readRetryAfter(text, serverNow);
  return inHeaderMs === undefined ? inBodyMs : Math.max(inHeaderMs, inBodyMs ?? 0);
}

function metaWaitMs(usage = ''): number | undefined {
  const waits = [...usage.matchAll(/"estimated_time_to_regain_access": ?(\d+)/g)].map(([, minutes]) => Number(minutes));
  return toMs(Math.max(0, ...waits), MINUTE) || undefined;
}

/** Every distinct quota that the headers describe, also those of which they give only the reset. */
export function readQuotas(headers: LimitHeaders, serverNow: number): Gauge[] {
  const { ietf, policy, age, githubResource } = headers;
  // A cache repeats the quotas of some earlier moment.
  if (readNumber(age)) return [];
  const quotas = ietf === undefined ? [] : readIetfField(ietf, policy).slice(0, MOST_QUOTAS);
  for (const quota of draftsOf(headers, serverNow)) {
    if (quota.used !== undefined && quota.limit !== undefined)
      quota.remaining ??= Math.max(0, quota.limit - quota.used);
    // `X-Pagination-Limit` and its like are no quotas.
    if (quota.remaining === undefined && !quota.name.includes('ratelimit')) quota.limit = undefined;
    const twin = quotas.findIndex((other) => isSameQuota(quota, other));
    if (twin >= 0) quotas[twin] = merge(quotas[twin]!, quota);
    else if (quotas.length < MOST_QUOTAS) quotas.push(quota);
  }
  for (const quota of quotas) {
    if (policy && quota.windowMs === undefined) Object.assign(quota, readIetfPolicy(policy, quota.limit));
    // GitHub counts GraphQL in points, under the same headers as its requests.
    if (githubResource === 'graphql') quota.unit = 'points';
  }
  return quotas;
}

export const hasCount = ({ limit, remaining }: Gauge): boolean => limit !== undefined || remaining !== undefined;

function draftsOf({ quotas = [] }: LimitHeaders, serverNow: number): Draft[] {
  const drafts: Draft[] = [];
  for (const [{ name, unit, windowMs, fill }, value] of quotas) {
    let draft = drafts.find((other) => other.name === name);
    if (draft === undefined) {
      if (drafts.length === MOST_QUOTAS) continue;
      draft = { name, unit, windowMs };
      drafts.push(draft);
    }
    fill(draft, value, serverNow);
  }
  return drafts;
}

/** Many servers send one quota in two dialects. */
function isSameQuota(one: Gauge, other: Gauge): boolean {
  return (
    hasCount(one) &&
    one.unit === other.unit &&
    one.remaining === other.remaining &&
    (one.limit ?? other.limit) === (other.limit ?? one.limit) &&
    (one.windowMs ?? other.windowMs) === (other.windowMs ?? one.windowMs)
  );
}

function merge(first: Gauge, second: Gauge): Gauge {
  const { resetMs, resetAt, slackMs } = first.resetMs === undefined ? second : first;
  const { name, windowMs } = first.windowMs === undefined && second.windowMs !== undefined ? second : first;
  return { ...first, limit: first.limit ?? second.limit, name, windowMs, resetMs, resetAt, slackMs };
}
