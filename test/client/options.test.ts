import { AsyncLocalStorage } from 'node:async_hooks';
import { inspect } from 'node:util';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { ConfigError, createClient, outcomeOf } from '../../src/entries/client.js';
import { memoryDeadLetters } from '../../src/entries/testing.js';
import { API, always, simulate } from '../support/client.js';

describe('options', () => {
  test.each([
    [{ limt: '1/s' }, 'did you mean "limit"'],
    [{ retry: { attempts: 3 } }, 'Unknown option "attempts" in retry'],
    [{ retry: { jitter: 'ful' } }, 'did you mean "full"'],
    [{ retry: { retries: -1 } }, 'retry.retries'],
    [{ maxWait: '10' }, 'add a unit'],
    [{ stale: true }, 'use a duration'],
    [{ headers: { a: 'b' } }, 'needs a baseUrl'],
    [{ baseUrl: 'api.example.com' }, 'use a URL such as'],
    [{ baseUrl: `${API}?key=1` }, 'move its credentials'],
    [{ deadLetters: 'letters.db' }, 'pass a store'],
    [{ cost: 5 }, 'pass a function'],
    [{ classify: {} }, 'pass a function'],
    [{ retry: { timeout: 0 } }, 'above zero'],
  ])('refuses %j', (options, message) => {
    expect(() => createClient(options)).toThrow(ConfigError);
    expect(() => createClient(options)).toThrow(message);
  });

  test.each([
    [{ deadlin: 1 }, 'did you mean "deadline"'],
    [{ deadline: Date.UTC(2030, 0) }, 'not a point in time'],
    [{ priority: 'high' }, 'critical, normal, low'],
    [{ key: {} }, 'pass a string'],
  ])('refuses the call options %j', async (rateLimit, message) => {
    const { api } = await simulate();
    await expect(api.fetch('/a', { rateLimit })).rejects.toThrow(message);
    expect(() => api.with(rateLimit)).toThrow(message);
  });

  test.each([
    ['/users?a=1', '/v1/users?a=1'],
    ['users', '/v1/users'],
    ['documents:batchGet', '/v1/documents:batchGet'],
    ['//other.example/x', '/v1//other.example/x'],
    ['', '/v1'],
    [`${API}/v2`, '/v2'],
  ])('resolves %j under baseUrl', async (input, path) => {
    const { call, upstream } = await simulate({}, { baseUrl: `${API}/v1/` });
    await call(input);
    expect(upstream.requests[0].url).toBe(API + path);
  });

  test('asks for headers and query at each attempt, and lets the call override them', async () => {
    let asked = 0;
    const headers = async ({ url, key }) => ({ authorization: `${key} ${url.pathname} ${++asked}`, accept: 'theirs' });
    const { api, clock, upstream } = await simulate({ faults: [{ at: 1 }] }, { headers, query: { k: 'a b', q: '2' } });
    const { fetch } = api.with({ key: 'acme' }).with({ priority: 'low' });
    await clock.run(fetch('/a?q=x%20y', { headers: { accept: 'mine' }, rateLimit: { key: undefined } }));
    expect(upstream.requests).toMatchObject([
      { headers: { authorization: 'acme /a 1', accept: 'mine' }, url: `${API}/a?q=x%20y&k=a+b` },
      { headers: { authorization: 'acme /a 2' } },
    ]);
  });

  test("runs a queued call's headers function and fetch in its caller's async context", async () => {
    const user = new AsyncLocalStorage();
    const { api, clock, upstream } = await simulate({}, { limit: '1/s', headers: () => ({ user: user.getStore() }) });
    await clock.run(Promise.all(['a', 'b', 'c'].map((name) => user.run(name, () => api.fetch(`/${name}`)))));
    expect(upstream.requests.map(({ path, headers }) => path + headers.user)).toEqual(['/aa', '/bb', '/cc']);
  });

  test.each([
    [(who, i) => [`/a?n=${i}`, { authorization: `Bearer ${who}` }]],
    [(who) => ['/a', { 'X-Api-Key': who }]],
    [(who, i) => [`/a?page_token=${i}&api_key=${who}`]],
    [(who, i) => ['/a', { authorization: `AWS4-HMAC-SHA256 Credential=${who}/2030/s3, Signature=${i}` }]],
    [(who, i) => ['/a', { authorization: `OAuth oauth_nonce="${i}", oauth_token="${who}"` }]],
  ])('counts each credential apart (%#)', async (request) => {
    const { call, arrivals } = await simulate({}, { limit: '1/min' });
    for (const [i, who] of ['ann', 'bob', 'ann'].entries()) {
      const [path, headers] = request(who, i);
      await call(path, { headers });
    }
    expect(arrivals().map((at) => at >= 60_000)).toEqual([false, false, true]);
  });

  test('reserves what cost reads from the request, and frees what settle reads from the response', async () => {
    const { api, clock, arrivals } = await simulate(
      { respond: () => ({ used: 500 }) },
      {
        limit: { rate: '10000/min', unit: 'tokens' },
        cost: async (request) => ({ tokens: (await request.json()).max }),
        settle: async (response) => ({ tokens: (await response.json()).used }),
      },
    );
    const ask = async () => (await api.fetch('/a', { method: 'POST', body: '{"max":8000}' })).json();
    expect(await clock.run(Promise.all([ask(), ask(), ask()]))).toEqual(Array(3).fill({ used: 500 }));
    expect(Math.max(...arrivals())).toBeLessThan(1000);
  });

  test('settle can refund a 304', async () => {
    const respond = () => new Response(null, { status: 304 });
    const settle = ({ status }) => (status === 304 ? 0 : undefined);
    const { call, arrivals } = await simulate({ respond }, { limit: '1/min', settle });
    for (let index = 0; index < 3; index++) await call('/a');
    expect(arrivals()).toEqual([0, 0, 0]);
  });

  test('what its fetch adds to an attempt is not carried further', async () => {
    const deadLetters = memoryDeadLetters();
    const fetch = (url, init) => {
      init.headers.seal = `${init.headers.seal ?? ''}x`;
      return upstream.fetch(url, init);
    };
    const { call, upstream } = await simulate({ faults: always(429) }, { fetch, deadLetters, retry: { retries: 1 } });
    await call('/a', { method: 'POST', headers: { a: '1' } });
    expect(upstream.requests.map(({ headers }) => headers.seal)).toEqual(['x', 'x']);
    expect((await deadLetters.list())[0].request.headers).toEqual({ a: '1' });
  });

  test('takes a Request for its options, as fetch does', async () => {
    const { call, upstream } = await simulate({ faults: [{ at: 1 }] });
    await call('/a', new Request('https://elsewhere.example', { method: 'POST', body: 'b', headers: { c: 'd' } }));
    expect(upstream.requests[1]).toMatchObject({ url: `${API}/a`, method: 'POST', body: 'b', headers: { c: 'd' } });
  });

  test('a call with an invalid header does not keep the client from closing', async () => {
    const { api, clock } = await simulate({}, { stale: '1h' });
    await expect(api.fetch('/a', { headers: { a: 'b\nc' } })).rejects.toThrow(TypeError);
    await clock.run(api.close());
  });

  test('a settle or a listener that throws costs no answer', async () => {
    const fail = () => Promise.reject(new Error('oops'));
    const logger = { debug() {}, info() {}, warn: vi.fn(), error: vi.fn() };
    const { call } = await simulate({}, { settle: fail, onEvent: fail, logger });
    expect(await (await call('/a')).json()).toEqual({ ok: true });
    expect(logger.warn.mock.calls).toMatchObject([[{ type: 'settle-failed', reason: 'oops' }, expect.any(String)]]);
  });
});

describe('what it reports', () => {
  test('events and counters follow a call', async () => {
    const { call, events, api } = await simulate(
      { faults: always(429, '2s') },
      { retry: { retries: 1, jitter: 'none' } },
    );
    const response = await call('/users/42?x=1', { rateLimit: { correlationId: 'c1' } });
    const common = { correlationId: 'c1', endpoint: `GET ${API}/users/:id`, status: 429, retryAfterMs: 2000 };
    expect(events).toMatchObject([
      { ...common, type: 'refused', attempt: 1 },
      { ...common, type: 'paused', waitMs: 2000 },
      { ...common, type: 'retry', waitMs: 2000 },
      { ...common, type: 'refused', attempt: 2 },
      { ...common, type: 'paused' },
      { ...common, type: 'gave-up', cause: 'rate-limit' },
    ]);
    expect(outcomeOf(response)).toEqual({ correlationId: 'c1', attempts: 2, waitedMs: 2000, source: 'network' });
    expect(api.stats()).toMatchObject({ calls: 1, attempts: 2, refused: 2, retries: 1, gaveUp: 1, waitedMs: 2000 });
    expect(outcomeOf(new Response())).toBeUndefined();
  });

  test('without a logger, only a long pause and giving up reach standard error, once each', async () => {
    const printed = vi.spyOn(console, 'error').mockImplementation(() => {});
    onTestFinished(() => printed.mockRestore());
    const faults = [
      { at: 1, retryAfter: '1s' },
      { at: 3, retryAfter: '2h' },
    ];
    const { call } = await simulate({ faults }, { logger: undefined });
    for (let i = 0; i < 5; i++) await call('/a').catch(() => {});
    expect(printed.mock.calls.flat()).toEqual([
      `ratepact: GET ${API}/a: calls are paused for 2h`,
      `ratepact: GET ${API}/a: gave up after 1 attempt: refused with 429, asked to wait 2h; that wait is longer than maxWait`,
    ]);
  });

  test('no credential reaches a log, an event, an error or a dead letter', async () => {
    const seen = [];
    const log = (...line) => seen.push(line);
    const deadLetters = memoryDeadLetters();
    const { call, events, upstream, api } = await simulate(
      { faults: always(429) },
      {
        logger: { debug: log, info: log, warn: log, error: log },
        retry: { retries: 1 },
        headers: { 'x-own': 'CANARY' },
        query: { own: 'CANARY' },
        deadLetters,
        // As Deno's does, it quotes the URL.
        fetch: (url, init) =>
          url.includes('lost') ? Promise.reject(new TypeError(`error sending ${url}`)) : upstream.fetch(url, init),
      },
    );
    const names = ['Authorization', 'Cookie', 'X-Api-Key', 'Private-Token', 'X-Acme-Secret', 'X-Acme-Key', 'X-Access'];
    const headers = Object.fromEntries(names.map((name) => [name, 'CANARY']));
    const query =
      '?api_key=CANARY&key=CANARY0123456789&accessToken=CANARY&api%5Fkey=CANARY&sig=CANARY&appid=CANARY&author=ann';
    for (const [input, init] of [
      [`/a${query}`, { headers }],
      [`/lost${query}`, { headers }],
      [`/a${query}`, { headers, rateLimit: { deadline: 0 } }],
      ['/a', { headers: { authorization: 'CAN\nARY CANARY' } }],
      ['https://me:CANARY@api.example.com/', {}],
      [`https://[${query}`, {}],
    ]) {
      seen.push(await call(input, { method: 'POST', ...init }).then(outcomeOf, (error) => error));
    }
    const letters = await deadLetters.list();
    expect(letters.map(({ request }) => new URL(request.url).search)).toEqual(Array(3).fill('?author=ann'));
    expect(seen.filter((item) => item instanceof Error).length).toBeGreaterThanOrEqual(4);
    expect(inspect([seen, events, letters, api.stats(), api], { depth: null })).not.toContain('CANARY');
  });
});

test("an init's inherited members and getters are sent, as with fetch", async () => {
  class Write {
    method = 'POST';
    get body() {
      return 'a';
    }
  }
  const { call, upstream } = await simulate();
  for (const init of [new Write(), Object.create({ method: 'POST', body: 'a' })]) await call('/a', init);
  expect(upstream.requests.map(({ method, body }) => `${method} ${body}`)).toEqual(['POST a', 'POST a']);
});
