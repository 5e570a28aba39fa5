import { DAY, HOUR, MINUTE, SECOND } from '../core/time/duration.js';
import { readIetfPolicy } from './read-ietf.js';
import { readGoDuration, readNumber, readReset, toMs } from './read-values.js';
import type { Gauge } from './reading.js';

/** A quota while its headers are being read. */
export interface Draft extends Gauge {
  used?: number;
}

type Fill = (quota: Draft, value: string, serverNow: number) => void;

/** What a header's name says: the quota that it describes, and how its value adds to that. */
export interface QuotaHeader extends Pick<Gauge, 'name' | 'unit' | 'windowMs'> {
  fill: Fill;
}

const limit: Fill = (quota, value) => {
  quota.limit = leadingNumber(value);
  if (value.includes('w=')) Object.assign(quota, readIetfPolicy(value, quota.limit));
};

const remaining: Fill = (quota, value) => {
  quota.remaining = leadingNumber(value);
};

const used: Fill = (quota, value) => {
  quota.used = readNumber(value);
};

function setReset(quota: Draft, reset: ReturnType<typeof readReset>): void {
  if (reset === undefined) return;
  quota.resetMs = reset.resetMs;
  quota.resetAt = reset.resetAt;
  quota.slackMs = reset.slackMs;
}

const reset: Fill = (quota, value, serverNow) => {
  if (quota.resetMs === undefined) setReset(quota, readReset(value, serverNow));
};

/** Mostly an epoch time, so it is one whenever it is not in the past. That also holds on a test's clock near 0. */
const epochReset: Fill = (quota, value, serverNow) => {
  if (quota.resetMs === undefined) setReset(quota, readReset(value, serverNow, Math.floor(serverNow / SECOND)));
};

/** It needs no clock, so it replaces a reset that is sent beside it. Azure Resource Graph writes it as `00:00:03`. */
const resetAfter: Fill = (quota, value, serverNow) => {
  const reset = readReset(value.replace(/^(\d+):(\d\d):([\d.]+)$/, '$1h$2m$3s'), serverNow);
  setReset(quota, reset && { resetMs: reset.resetMs, slackMs: 1 });
};

const windowLength: Fill = (quota, value) => {
  quota.windowMs = (readGoDuration(value) ?? toMs(readNumber(value) ?? 0, SECOND)) || quota.windowMs;
};

const inMilliseconds =
  (fill: Fill): Fill =>
  (quota, value, serverNow) =>
    fill(quota, `${(readNumber(value) ?? Number.NaN) / SECOND}`, serverNow);

const usedOfLimit =
  (pattern: RegExp, known: Partial<Gauge>): Fill =>
  (quota, value) => {
    const [used, limit] = pattern.exec(value)?.slice(1).map(readNumber) ?? [];
    if (used !== undefined && limit) Object.assign(quota, { limit, used }, known);
  };

const zendesk: Fill = (quota, value, serverNow) => {
  const [, total, left, resets = ''] = /^total=(\d+); ?remaining=(\d+); ?resets=(\d+)/.exec(value) ?? [];
  Object.assign(quota, { limit: readNumber(total), remaining: readNumber(left) }, readReset(resets, serverNow));
};

/** Headers that hold a whole quota. */
const WHOLE_QUOTAS: readonly [name: RegExp, fill: Fill][] = [
  [/^zendesk-ratelimit-/, zendesk],
  // Every plan's bucket drains in 20 seconds.
  [/^x-shopify-shop-api-call-limit$/, usedOfLimit(/^(\d+)\/(\d+)$/, { windowMs: 20 * SECOND, refills: true })],
  [/^sforce-limit-info$/, usedOfLimit(/(?:^|[ ,;])api-usage=(\d+)\/(\d+)/, { windowMs: DAY })],
];

/** One of these words shows that a header is about a quota. */
const SUBJECT = /\b(?:ratelimit|limit|quota|throttle|throttling|requests|calls)\b/;
/** These show that it is about space, paging or a wait, or about a limit that is announced but not enforced. */
const OTHER_SUBJECT = /\b(?:storage|disk|upload|size|bytes|page|pagination|retry|beta|secondly)\b/;
/** Time that is left, such as Dataverse's seconds of execution, is no count of calls. */
const TIME_LEFT = /\b(?:time|(?<!\d-)seconds)-(?:remaining|left)\b|\bremaining-(?:time|seconds)\b/;

/** The words that say what a header holds. The first row that matches applies. */
const ROLES: readonly [words: RegExp, fill: Fill][] = [
  [/\b(?:remaining|remain|left|available)\b/, remaining],
  [/\bresets?-(?:after|in)\b/, resetAfter],
  [/^x-ratelimit-reset$/, epochReset],
  [/\bresets?\b/, reset],
  [/\b(?:used|consumed)\b/, used],
  [/\b(?:interval|window|period)\b/, windowLength],
  // Zendesk's `X-Rate-Limit` and HubSpot's `X-HubSpot-RateLimit-Daily` have no word for it.
  [/\b(?:limit|max|maximum|total|allowed|allotted)\b|-(?:ratelimit|quota|daily)$/, limit],
];
const ROLE_WORDS = new RegExp(
  '^(?:remaining|remain|left|available|resets?|after|in|at|time|timestamp|used|consumed|interval|window|period|' +
    'limit|max|maximum|total|allowed|allotted|seconds|milliseconds|ms)$',
);

const UNITS: readonly [words: RegExp, unit: string][] = [
  [/\binput-tokens\b|\btokens-input\b/, 'input-tokens'],
  [/\boutput-tokens\b|\btokens-output\b/, 'output-tokens'],
  [/\btokens\b/, 'tokens'],
  [/\b(?:points|complexity)\b/, 'points'],
  [/\bconcurren(?:t|cy)\b/, 'concurrent-requests'],
];

/** Without one of these words, a unit or a window, a name that has an unknown word may count anything, such as SMS. */
const ABOUT_CALLS = /\b(?:ratelimit|throttle|throttling|requests?|calls?|api|rate)\b/;
const PLAIN_WORD = /^(?:x|quota|user|app|client|account|key|ip|global|burst|weekly|monthly|week|month)$/;

const WINDOW = /\b(?:(\d+)-?|app)?(sec|min|hour|day|dai)(?:ond|ute|ly)?\b/;
const WINDOW_MS: Record<string, number> = { sec: SECOND, min: MINUTE, hour: HOUR, day: DAY, dai: DAY };

/**
 * Knows a quota's header by its words, in any order. Headers that differ only in the words for what they hold
 * describe one quota, so `X-RateLimit-Limit-Tokens` goes with `X-RateLimit-Tokens-Remaining`.
 */
export function quotaHeader(header: string): QuotaHeader | undefined {
  const whole = WHOLE_QUOTAS.find(([name]) => name.test(header));
  if (whole) return { name: header, unit: 'requests', fill: whole[1] };
  if (TIME_LEFT.test(header)) return undefined;
  // Xero joins words in `X-MinLimit`, Docusign in `X-BurstLimit` and Cloudinary in `X-FeatureRateLimit`.
  // BigCommerce names one quota's headers `-Requests-Quota` and `-Time-Reset-Ms`.
  const text = header
    .replaceAll('_', '-')
    .replace(/rate-?limits?/, 'ratelimit')
    .replace(/(min|day|burst|feature)(limit|ratelimit)/, '$1-$2')
    .replace(/(?<=ratelimit-requests-)quota$/, 'limit')
    .replace(/(?<=ratelimit-)time(?=-(?:reset|window)-ms$)/, 'requests');
  const fill = SUBJECT.test(text) && !OTHER_SUBJECT.test(text) && ROLES.find(([words]) => words.test(text))?.[1];
  if (!fill) return undefined;
  const words = text.split('-').filter((word) => !ROLE_WORDS.test(word));
  const [, count = 1, span] = WINDOW.exec(text) ?? [];
  const unit = UNITS.find(([words]) => words.test(text))?.[1];
  if (!(unit || span || ABOUT_CALLS.test(text) || words.every((word) => PLAIN_WORD.test(word)))) return undefined;
  return {
    name: words.sort().join('-'),
    unit: unit ?? 'requests',
    windowMs: (span && Number(count) * WINDOW_MS[span]!) || undefined,
    fill: /-(?:ms|milliseconds)$/.test(text) ? inMilliseconds(fill) : fill,
  };
}

/** The number before any parameters or further members, as in `100;w=21600` or `20, 20;w=1`. */
function leadingNumber(value: string): number | undefined {
  return readNumber(value) ?? readNumber(value.split(/[,;]/, 1)[0]);
}
