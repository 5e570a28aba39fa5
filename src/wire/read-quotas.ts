import { DAY, HOUR, MINUTE, SECOND } from '../core/duration.js';
import { readIetfField, readIetfPolicy } from './read-ietf.js';
import { readNumber, readReset } from './read-values.js';
import type { Gauge } from './reading.js';

/** The response headers that may speak of limits, by lower-case name. */
export type Fields = ReadonlyMap<string, string>;

type Read = (value: string, serverNow: number) => Partial<Gauge> | undefined;

const limit: Read = (value) => {
  const limit = leadingNumber(value);
  return { limit, ...(value.includes('w=') && readIetfPolicy(value, limit)) };
};
const remaining: Read = (value) => ({ remaining: leadingNumber(value) });
/** Mostly an epoch time, so it is one whenever it is not in the past. That also holds on a test's clock near 0. */
const epoch: Read = (value, serverNow) => readReset(value, serverNow, Math.floor(serverNow / SECOND));
const delay: Read = (value, serverNow) => {
  const reset = readReset(value, serverNow);
  return reset && { ...reset, resetAt: undefined, slackMs: 1 };
};
const usedOf =
  (pattern: RegExp, known: Partial<Gauge>): Read =>
  (value) => {
    const [used, limit] = pattern.exec(value)?.slice(1).map(readNumber) ?? [];
    return used === undefined || !limit ? undefined : { limit, remaining: Math.max(0, limit - used), ...known };
  };
const zendesk: Read = (value, serverNow) => {
  const [, total, left, resets = ''] = /^total=(\d+); ?remaining=(\d+); ?resets=(\d+)/.exec(value) ?? [];
  return { limit: readNumber(total), remaining: readNumber(left), ...readReset(resets, serverNow) };
};

/**
 * Header names and what each holds. The first row that matches applies, and headers whose groups capture the same
 * text describe one quota. That text also tells the unit and the window, as in `tokens` or `minute`.
 */
const HEADERS: readonly [name: RegExp, read: Read][] = [
  // IETF draft 6, GitHub, GitLab, X, Reddit, Twitch, Envoy; with a suffix, OpenAI and Kong
  [/^((?:x-)?rate-?limit)-limit(-.+)?$/, limit],
  [/^((?:x-)?rate-?limit)-remaining(-.+)?$/, remaining],
  [/^((?:x-)?rate-?limit)-reset-after$/, delay], // Discord
  [/^(x-rate-?limit)-reset$/, epoch],
  [/^((?:x-)?rate-?limit)-reset(-.+)?$/, readReset],
  [/^(x-rate-limit)$/, limit], // Zendesk
  [/^(zendesk-ratelimit-.+)$/, zendesk],
  [/^(anthropic-ratelimit-.+|x-\w+-limit-24hour)-limit$/, limit],
  [/^(anthropic-ratelimit-.+|x-\w+-limit-24hour)-remaining$/, remaining],
  [/^(anthropic-ratelimit-.+|x-\w+-limit-24hour)-reset$/, readReset],
  [/^(x-hubspot-ratelimit)(?:-max|(-daily))$/, limit],
  [/^(x-hubspot-ratelimit)(-daily)?-remaining$/, remaining],
  [/^(x-hubspot-ratelimit)-interval-milliseconds$/, (value) => ({ windowMs: readNumber(value) || undefined })],
  // Every plan's bucket drains in 20 seconds.
  [/^(x-shopify-shop-api-call-limit)$/, usedOf(/^(\d+)\/(\d+)$/, { windowMs: 20 * SECOND, refills: true })],
  [/^(sforce-limit-info)$/, usedOf(/(?:^|[ ,;])api-usage=(\d+)\/(\d+)/, { windowMs: DAY })],
];

const WINDOWS = new Map([
  ['second', SECOND],
  ['minute', MINUTE],
  ['hour', HOUR],
  ['24hour', DAY],
  ['day', DAY],
  ['daily', DAY],
]);

const MOST_QUOTAS = 16;

type Meaning = Pick<Gauge, 'name' | 'unit' | 'windowMs'> & { read: Read };

/** The table is searched once for each header name. */
const meanings = new Map<string, Meaning | null>();
const MOST_MEANINGS = 256;

/** Every distinct quota that the headers report. */
export function readQuotas(fields: Fields, serverNow: number): Gauge[] {
  const byName = new Map<string, Gauge>();
  for (const [header, value] of fields) {
    const meaning = meaningOf(header);
    if (meaning === null) continue;
    const { name, unit, windowMs, read } = meaning;
    byName.set(name, Object.assign(byName.get(name) ?? { name, unit, windowMs }, read(value, serverNow)));
  }
  const policy = fields.get('ratelimit-policy') ?? fields.get('x-ratelimit-policy');
  const field = fields.get('ratelimit');
  const gauges = field === undefined ? [] : readIetfField(field, policy).filter(hasCount).slice(0, MOST_QUOTAS);
  for (const gauge of byName.values()) {
    if (!hasCount(gauge) || gauges.length === MOST_QUOTAS) continue;
    const twin = gauges.findIndex((other) => isSameQuota(gauge, other));
    if (twin < 0) gauges.push(gauge);
    else gauges[twin] = merge(gauges[twin]!, gauge);
  }
  for (const gauge of gauges)
    if (policy && gauge.windowMs === undefined) Object.assign(gauge, readIetfPolicy(policy, gauge.limit));
  return gauges;
}

function meaningOf(header: string): Meaning | null {
  let meaning = meanings.get(header);
  if (meaning !== undefined) return meaning;
  const [pattern, read] = HEADERS.find(([pattern]) => pattern.test(header)) ?? [];
  const name = pattern?.exec(header)?.slice(1).join('') ?? '';
  const unit = /(?:input-|output-)?tokens/.exec(name)?.[0] ?? 'requests';
  meaning = read ? { name, unit, windowMs: WINDOWS.get(name.slice(name.lastIndexOf('-') + 1)), read } : null;
  if (meanings.size < MOST_MEANINGS) meanings.set(header, meaning);
  return meaning;
}

/** The number before any parameters or further members, as in `100;w=21600` or `20, 20;w=1`. */
function leadingNumber(value: string): number | undefined {
  return readNumber(value) ?? readNumber(value.split(/[,;]/, 1)[0]);
}

function hasCount(gauge: Gauge): boolean {
  return gauge.limit !== undefined || gauge.remaining !== undefined;
}

/** Many servers send one quota in two dialects. */
function isSameQuota(one: Gauge, other: Gauge): boolean {
  return (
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
