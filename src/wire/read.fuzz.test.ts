import fc from 'fast-check';
import { expect, test } from 'vitest';
import { readRateLimit } from './read.js';

const NAMES = `retry-after retry-after-ms date age ratelimit ratelimit-policy ratelimit-limit ratelimit-remaining
  ratelimit-reset x-ratelimit-limit-tokens x-ratelimit-reset-tokens x-ratelimit-remaining x-ratelimit-reset-after
  sforce-limit-info x-shopify-shop-api-call-limit zendesk-ratelimit-a`.split(/\s+/);
const PIECES = `0 1 60 1796126400 99999999999999999999 - . , ; = / " ( ) r t q w a s m ms h limit= api-usage= NaN
  2026-12-01T12:00Z %" :: @ ?1`.split(/\s+/);
const values = fc.string({ unit: fc.constantFrom(...PIECES, ' ', 'Tue, 01 Dec 2026 12:00:00 GMT') });
const keys = fc.constantFrom('error', 'errors', 'details', 'extensions', 'cost', 'code', 'retry_after', 'retryDelay');
const bodies = fc.anything({ key: keys, maxDepth: 4 }).map((body) => JSON.stringify(body));
const isSane = (value) => Number.isFinite(value) && value >= 0;

test('any headers and body give sane numbers or none', async () => {
  const headers = fc.dictionary(fc.constantFrom(...NAMES), values);
  await fc.assert(
    fc.asyncProperty(fc.constantFrom(200, 400, 403, 429, 503), headers, bodies, async (status, headers, body) => {
      const response = new Response(body, { status, headers: { ...headers, 'content-type': 'application/json' } });
      const { retryAfterMs, quotas } = await readRateLimit(response);
      expect([retryAfterMs ?? 0, ...quotas.flatMap(Object.values)].every(isSane)).toBe(true);
    }),
  );
});

test.each(['1', '1,', '1.', 'a;r=1,', '"', ' 1'])('long runs of %s are read quickly', async (piece) => {
  for (const length of [2000, 1_000_000]) {
    const headers = NAMES.map((name) => [name, `${piece.repeat(length / piece.length)}!`]);
    expect((await readRateLimit(new Response(null, { status: 429, headers }))).retryAfterMs).toBeNull();
  }
});
