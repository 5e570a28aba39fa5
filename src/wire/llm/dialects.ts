import type { Decision } from '../../limits/decision.js';
import { secondsUntil } from '../write-headers.js';

// A provider's SDK shows the reason for a refusal, and waits as it is told, only if that comes in the provider's own shape.

export type Dialect = 'openai' | 'anthropic' | 'gemini';

/** The SDKs of OpenAI and Anthropic sleep through any wait, or ignore one that is longer. Neither helps the caller. */
const LONGEST_RETRIED_SECONDS = 60;

export function dialectOf(target: string, hasAnthropicVersion: boolean): Dialect {
  if (hasAnthropicVersion || /\/v1\/messages(?:[/?]|$)/.test(target)) return 'anthropic';
  return /\/(?:(?:models|tunedModels)\/[^/?]+:\w+|cachedContents)(?:\?|$)/.test(target) ? 'gemini' : 'openai';
}

interface LlmRefusal {
  readonly status: number;
  readonly message: string;
  /** In seconds. Undefined where waiting does not help. */
  readonly retryAfter?: number | undefined;
  /** What the limit that refused counts, and whether it is a calendar quota. */
  readonly unit?: string;
  readonly isQuota?: boolean;
}

const ANTHROPIC_TYPES: Record<number, string> = {
  413: 'request_too_large',
  429: 'rate_limit_error',
  502: 'api_error',
  503: 'overloaded_error',
  504: 'timeout_error',
};
const GEMINI_STATUSES: Record<number, string> = {
  429: 'RESOURCE_EXHAUSTED',
  502: 'UNAVAILABLE',
  503: 'UNAVAILABLE',
  504: 'DEADLINE_EXCEEDED',
};

export function writeLlmError(dialect: Dialect, { status, message, retryAfter, unit, isQuota }: LlmRefusal): string {
  if (dialect === 'anthropic') {
    return JSON.stringify({
      type: 'error',
      error: { type: ANTHROPIC_TYPES[status] ?? 'invalid_request_error', message },
    });
  }
  if (dialect === 'gemini') {
    const details = retryAfter
      ? [{ '@type': 'type.googleapis.com/google.rpc.RetryInfo', retryDelay: `${retryAfter}s` }]
      : [];
    return JSON.stringify({
      error: { code: status, message, status: GEMINI_STATUSES[status] ?? 'INVALID_ARGUMENT', details },
    });
  }
  const limited = isQuota
    ? { type: 'insufficient_quota', code: 'insufficient_quota' }
    : { type: unit === 'requests' ? unit : 'tokens', code: 'rate_limit_exceeded' };
  const other = { type: status >= 500 ? 'server_error' : 'invalid_request_error', code: null };
  return JSON.stringify({ error: { message, param: null, ...(status === 429 ? limited : other) } });
}

/** Tells an SDK whether to try again, as a name and a value. */
export function retryHeader(retryAfter: number | undefined): [string, string] {
  return ['x-should-retry', `${retryAfter !== undefined && retryAfter <= LONGEST_RETRIED_SECONDS}`];
}

type Names = readonly [limit: string, remaining: string, reset: string];

const namesBy = (units: string[], nameOf: (unit: string, part: string) => string): ReadonlyMap<string, Names> =>
  new Map(units.map((unit) => [unit, [nameOf(unit, 'limit'), nameOf(unit, 'remaining'), nameOf(unit, 'reset')]]));

const HEADER_NAMES: Record<Dialect, ReadonlyMap<string, Names>> = {
  openai: namesBy(['requests', 'tokens'], (unit, part) => `x-ratelimit-${part}-${unit}`),
  anthropic: namesBy(
    ['requests', 'tokens', 'input-tokens', 'output-tokens'],
    (unit, part) => `anthropic-ratelimit-${unit}-${part}`,
  ),
  gemini: new Map(),
};

/** Adds the provider's own headers to a list of names and values, for each unit that it has them for. */
export function addLlmHeaders(
  headers: string[],
  dialect: Dialect,
  byUnit: ReadonlyMap<string, Decision>,
  now: number,
): void {
  for (const [unit, decision] of byUnit) {
    const names = HEADER_NAMES[dialect].get(unit);
    if (names === undefined) continue;
    const seconds = secondsUntil(decision);
    const reset = dialect === 'openai' ? `${seconds}s` : new Date(now + seconds * 1000).toISOString();
    headers.push(names[0], `${decision.limit}`, names[1], `${decision.remaining}`, names[2], reset);
  }
}
