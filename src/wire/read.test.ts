import { readFileSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { readRateLimit, readResponse } from './read.js';

// Constructed from the providers' documents, not captured. A member that a case leaves out is not asserted.
const cases = readFileSync('test/data/dialects.jsonl', 'utf8')
  .trim()
  .split('\n')
  .map((line) => JSON.parse(line));
const NOW = Date.parse('2026-12-01T12:00:00Z');
const JSON_TYPE = { 'content-type': 'application/json' };
const read = (status, headers, body?) =>
  readRateLimit(new Response(body && JSON.stringify(body), { status, headers: { ...JSON_TYPE, ...headers } }), NOW);

test.each(cases)('reads $id', async ({ now, status, headers, body, expect: { quotas, ...verdict } }) => {
  const response = new Response(body, { status, headers });
  const info = await readRateLimit(response, Date.parse(now));
  expect(info).toMatchObject(verdict);
  expect(info.quotas).toHaveLength(quotas.length);
  for (const quota of quotas) expect(info.quotas).toContainEqual(expect.objectContaining(quota));
  expect(await response.text()).toBe(body ?? '');
});

test("reads Gemini's refusal of a stream, which is JSON under the stream's type", async () => {
  const refusal = (detail) => read(429, { 'content-type': 'text/event-stream' }, { error: { details: [detail] } });
  expect(await refusal({ retryDelay: '30s' })).toMatchObject({ retryable: true, retryAfterMs: 30_000 });
  expect(await refusal({ violations: [{ quotaId: 'RequestsPerDay' }] })).toMatchObject({ retryable: false });
});

test.each([
  ['Tue Dec  1 12:00:30 2026', 30_000],
  ['2026-12-01T12:01Z', 60_000],
  ['5, 30', 30_000],
  ['1.1', 1100],
  ['9'.repeat(400), Number.MAX_SAFE_INTEGER],
  ['-5', null],
  ['1e3', null],
  ['soon 1', null],
  ['Tue, 99 Dec 2026 12:00:30 GMT', null],
])('Retry-After %s asks for %s ms', async (value, waitMs) => {
  expect((await read(429, { 'retry-after': value })).retryAfterMs).toBe(waitMs);
});

test.each([
  [{ error: { type: 'rate_limit_error', details: { error_code: 'enforced_spend_limit_reached' } } }, false],
  [{ error: { details: [{ violations: [{ quotaId: 'RequestsPerDayPerProject' }] }, { retryDelay: '3s' }] } }, false],
  [{ type: 'https://api.x.com/2/problems/usage-capped' }, false],
  [{ policyName: 'DAILY' }, false],
  [{ error: { message: 'You are over your quota for this minute' } }, true],
  [{ error: { code: 'lock_timeout' } }, true],
])('a 429 with %j is retryable: %s', async (body, retryable) => {
  expect(await read(429, {}, body)).toMatchObject({ limited: true, retryable });
});

test.each([
  [{ 'sforce-limit-info': 'api-usage=25/5000; api-bursts=1/750' }, { limit: 5000, remaining: 4975 }],
  [
    { 'zendesk-ratelimit-tickets': 'total=100; remaining=99; resets=41' },
    { limit: 100, remaining: 99, resetMs: 41_000 },
  ],
  [
    { 'x-ratelimit-remaining': '3', 'x-ratelimit-reset': `${NOW + 1500}` },
    { remaining: 3, resetMs: 1500 },
  ],
  [
    { 'x-ratelimit-remaining': '3', 'x-ratelimit-reset': '2026-12-01T12:02Z' },
    { remaining: 3, resetMs: 120_000 },
  ],
])('%j reports one quota', async (headers, quota) => {
  expect((await read(200, headers)).quotas).toEqual([quota]);
});

describe('for pacing', () => {
  const reading = (status, headers, body = {}) => readResponse(Response.json(body, { status, headers }), NOW);
  const dayIsSpent = { 'x-hubspot-ratelimit-daily-remaining': '0' };

  test.each([
    [{}, { policyName: 'DAILY' }, true],
    [{}, { error: { code: 'insufficient_quota' } }, true],
    [dayIsSpent, {}, true],
    [{ 'x-rate-limit-problem': 'day', 'retry-after': '40000' }, {}, true],
    [{ 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': '40000' }, {}, true],
    [{ 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': '3601' }, {}, false],
    [{ ...dayIsSpent, 'retry-after': '1' }, {}, false],
    [{ 'x-should-retry': 'false' }, {}, false],
    [dayIsSpent, { error: { message: 'Limit 10, Requested 11' } }, false],
  ])('a 429 with %j and %j shows a spent quota: %s', async (headers, body, isSpent) => {
    expect((await reading(429, headers, body)).spentQuota ?? false).toBe(isSpent);
  });

  test('a wait is told from a reset', async () => {
    const spent = { 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': '30' };
    expect(await reading(429, spent)).toMatchObject({ retryAfterMs: 30_000, isWaitStated: false });
    expect(await reading(429, spent, { retry_after: 2 })).toMatchObject({ retryAfterMs: 2000, isWaitStated: true });
  });

  test.each([
    [{ 'x-ratelimit-remaining': '9', 'x-ratelimit-resource': 'graphql' }, { unit: 'points' }],
    [{ 'x-ratelimit-remaining': '9', 'x-ratelimit-resource': 'core' }, { unit: 'requests' }],
    [{ 'anthropic-ratelimit-input-tokens-remaining': '9' }, { unit: 'input-tokens' }],
    [{ 'x-ratelimit-remaining-tokens-minute': '9' }, { unit: 'tokens', windowMs: 60_000 }],
    [{ 'x-ratelimit-remaining-req-10-second': '9' }, { windowMs: 10_000 }],
    [{ 'x-user-limit-24hour-remaining': '9' }, { windowMs: 86_400_000 }],
    [{ 'x-appminlimit-remaining': '9' }, { windowMs: 60_000 }],
    [{ 'x-admin-ratelimit-remaining': '9' }, { windowMs: undefined }],
  ])('%j names its unit and window', async (headers, quota) => {
    expect((await reading(200, headers)).quotas).toMatchObject([quota]);
  });
});

test.each([
  ['x-sms-quota-remaining', 0],
  ['x-seat-limit-left', 0],
  ['x-ratelimit-time-remaining', 0],
  ['x-ratelimit-remaining-seconds', 0],
  ['x-ratelimit-second-remaining', 1],
  ['x-user-quota-remaining', 1],
  ['acme-api-quota-remaining', 1],
  ['acme-daily-quota-left', 1],
])('%s shows %i quotas of calls', async (name, count) => {
  expect((await read(200, { [name]: '0' })).quotas).toHaveLength(count);
});

test.each([
  [{ code: -1003, message: 'No such user' }, false],
  [{ code: -1015, msg: 'Bad address' }, false],
  [{ code: -1015, msg: 'Too many new orders.' }, true],
])("a 400 with %j is Binance's refusal: %s", async (body, limited) => {
  expect((await read(400, {}, body)).limited).toBe(limited);
});

test('an overloaded server is not a limit, but its wait is reported', async () => {
  const info = await read(503, { 'retry-after': '7' });
  expect(info).toMatchObject({ limited: false, retryable: true, retryAfterMs: 7000 });
});

test('a policy with a burst describes a bucket of that size', async () => {
  const { quotas } = await read(200, { ratelimit: '"a";r=49;t=1', 'ratelimit-policy': '"a";q=10;w=1;burst=50' });
  expect(quotas).toEqual([{ limit: 50, remaining: 49, resetMs: 1000 }]);
});

test('data in a success is never taken for a refusal', async () => {
  expect((await read(200, {}, { message: 'API rate limit exceeded', retry_after: 5 })).limited).toBe(false);
});

test('anything but a response is refused by name', async () => {
  await expect(readRateLimit({} as Response)).rejects.toThrow(/Invalid response/);
});

describe('bodies', () => {
  const throttled = () => Response.json({ errors: [{ extensions: { code: 'THROTTLED' } }] });

  test('an ordinary success is read without a promise or a look at its body', () => {
    expect(readResponse(throttled(), NOW, '/items', '{"query":"shoes"}')).toMatchObject({ limited: false });
  });

  test('GraphQL is known by its path or its query', async () => {
    expect((await readResponse(throttled(), NOW, '/admin/graphql.json')).limited).toBe(true);
    expect((await readResponse(throttled(), NOW, '/', '{"query":"{ shop { id } }"}')).limited).toBe(true);
  });

  test('an endless body is read only so far', async () => {
    let pulled = 0;
    const body = new ReadableStream({ pull: (stream) => stream.enqueue(new Uint8Array(1024).fill(++pulled)) });
    const response = new Response(body, { status: 429, headers: JSON_TYPE });
    expect((await readRateLimit(response)).limited).toBe(true);
    expect(pulled).toBeLessThan(80);
    expect((await response.body.getReader().read()).value[0]).toBe(1);
  });

  test('a stalled body is given up on, and arrives whole later', async () => {
    const { readable, writable } = new TransformStream();
    const response = new Response(readable, { status: 429, headers: JSON_TYPE });
    expect((await readRateLimit(response)).limited).toBe(true);
    new Response('{"late":true}').body.pipeTo(writable);
    expect(await response.json()).toEqual({ late: true });
  });

  test('a body stays readable after garbage collection', async () => {
    const response = Response.json({ error: 'no' }, { status: 403 });
    await readRateLimit(response);
    for (let round = 0; round < 3; round++) await delay(5, globalThis.gc());
    expect(await response.json()).toEqual({ error: 'no' });
  });

  test('a body that was already read leaves the headers to decide', async () => {
    const response = Response.json({}, { status: 429, headers: { 'retry-after': '2' } });
    await response.text();
    expect((await readRateLimit(response)).retryAfterMs).toBe(2000);
  });
});

test('the JSON of a 429 counts even if it is labelled as plain text', async () => {
  const response = new Response('{"error":{"type":"insufficient_quota"}}', { status: 429 });
  expect(await readRateLimit(response)).toMatchObject({ limited: true, retryable: false });
});
