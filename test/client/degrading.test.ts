import { describe, expect, test, vi } from 'vitest';
import { outcomeOf } from '../../src/entries/client.js';
import { API, always, simulate } from '../support/client.js';

async function warmed(fakeOptions = {}, clientOptions = {}, init = {}) {
  const world = await simulate({ respond: () => ({ n: 1 }), ...fakeOptions }, { stale: '1h', ...clientOptions });
  await (await world.call('/me', init)).text();
  await world.clock.advance('90s');
  const source = (input = '/me', init = {}) =>
    world.call(input, { ...init, rateLimit: { deadline: 1, ...init.rateLimit } }).then(
      (response) => outcomeOf(response).source,
      () => 'none',
    );
  return { ...world, source };
}

describe('stale answers', () => {
  test.each([429, 503, 500, 'reset'])('stand in at once for %s, with their age', async (status) => {
    const { call, upstream, clock, events, api } = await warmed();
    upstream.update({ faults: always(status) });
    const response = await call('/me');
    expect([response.status, response.url, response.headers.get('age')]).toEqual([200, `${API}/me`, '90']);
    expect(await response.json()).toEqual({ n: 1 });
    expect(outcomeOf(response)).toMatchObject({ source: 'stale', ageMs: 90_000, attempts: 1 });
    expect([clock.now(), events.at(-1).type, api.stats().gaveUp]).toEqual([90_000, 'degraded', 0]);
  });

  test('answer during a pause without a request, also for reads that were in line when it began', async () => {
    const { api, call, upstream, clock } = await warmed({}, { limit: { concurrency: 1 } });
    upstream.update({ faults: [{ at: 2, retryAfter: '1min' }] });
    const responses = await clock.run(Promise.all([1, 2, 3].map(() => api.fetch('/me'))));
    responses.push(await call('/me'));
    expect(responses.map((response) => outcomeOf(response).source)).toEqual(Array(4).fill('stale'));
    expect([upstream.requests.length, clock.now()]).toEqual([2, 90_000]);
    await clock.advance('1min');
    expect(outcomeOf(await call('/me')).source).toBe('network');
  });

  test('are not used for an ordinary short wait in line', async () => {
    const { api, clock } = await warmed({}, { limit: '5/s' });
    const responses = await clock.run(Promise.all(Array.from({ length: 8 }, () => api.fetch('/me'))));
    expect(responses.map((response) => outcomeOf(response).source)).toEqual(Array(8).fill('network'));
  });

  test('never reach another caller', async () => {
    let user = 'ann';
    const mine = { headers: { cookie: 'ann', traceparent: '1' }, rateLimit: { key: 'acme' } };
    const { upstream, source } = await warmed({}, { headers: () => ({ 'x-user': user }) }, mine);
    upstream.update({ faults: always(500) });
    expect(await source('/me', { ...mine, headers: { cookie: 'ann', traceparent: '2' } })).toBe('stale');
    expect(await source('/me', { ...mine, headers: { cookie: 'bob' } })).toBe('network');
    expect(await source('/me', { ...mine, rateLimit: { key: 'other' } })).toBe('network');
    expect(await source('/me?as=bob', mine)).toBe('network');
    expect(await source('/me', { ...mine, method: 'POST' })).toBe('network');
    user = 'bob';
    expect(await source('/me', mine)).toBe('network');
  });

  test.each([401, 403, 404])('never hide a %d, and end with it', async (status) => {
    const { upstream, call, source } = await warmed();
    upstream.update({ faults: always(status) });
    expect((await call('/me')).status).toBe(status);
    upstream.update({ faults: always(500) });
    expect(await source()).toBe('network');
  });

  test.each([
    ['no-store', () => new Response('a', { headers: { 'cache-control': 'private, No-Store' } }), {}],
    ['no-store in the request', () => 'a', { cache: 'no-store' }],
    ['a 206', () => new Response('a', { status: 206 }), {}],
    ['a large answer', () => new Response(new Uint8Array(5_000_000)), {}],
    ['an event stream', () => new Response('a', { headers: { 'content-type': 'text/event-stream' } }), {}],
  ])('are not kept of %s', async (_, respond, init) => {
    const { upstream, source } = await warmed({ respond }, {}, init);
    upstream.update({ faults: always(500) });
    expect(await source('/me', init)).toBe('network');
  });

  test('expire', async () => {
    const { upstream, source, clock } = await warmed();
    upstream.update({ faults: always(500) });
    await clock.advance('1h');
    expect(await source()).toBe('network');
  });

  test('are bounded in bytes, and the oldest go first', async () => {
    const { upstream, call, source } = await warmed({ respond: () => new Response(new Uint8Array(4_000_000)) });
    for (let i = 0; i < 17; i++) await (await call(`/${i}`)).arrayBuffer();
    upstream.update({ faults: always(500) });
    expect([await source('/me'), await source('/5'), await source('/16')]).toEqual(['network', 'stale', 'stale']);
  });
});

describe('a fallback', () => {
  test.each([
    ['a value', { a: 1 }, '{"a":1}'],
    ['null', null, 'null'],
    ['a Response', new Response('mine'), 'mine'],
    ['a function', async ({ cause }) => cause, '"outage"'],
  ])('may be %s, and serves many calls', async (_, fallback, text) => {
    const { api, clock } = await simulate({ faults: always('reset') });
    for (let i = 0; i < 2; i++) {
      const response = await clock.run(api.with({ fallback }).fetch('/a'));
      expect(await response.text()).toBe(text);
      expect(outcomeOf(response)).toMatchObject({ source: 'fallback', attempts: 6 });
    }
  });

  test('answers by the deadline a call that cannot be sent', async () => {
    const { call, clock, upstream } = await simulate({}, { limit: '1/h' });
    await call('/a');
    expect(await (await call('/a', { rateLimit: { deadline: 200, fallback: [] } })).json()).toEqual([]);
    expect(clock.now()).toBeLessThanOrEqual(200);
    await clock.advance('2h');
    expect(upstream.requests).toHaveLength(1);
  });

  test('yields to a retry that succeeds, a stale answer and a plain error', async () => {
    const fallback = vi.fn();
    const { call, upstream } = await warmed();
    upstream.update({
      faults: [
        { at: [2, 4], status: 500 },
        { at: 5, status: 404 },
      ],
    });
    const statuses = [];
    for (const path of ['/new', '/me', '/gone']) statuses.push((await call(path, { rateLimit: { fallback } })).status);
    expect([statuses, fallback.mock.calls]).toEqual([[200, 200, 404], []]);
  });
});
