import { expect, onTestFinished, test } from 'vitest';
import { readRateLimit } from '../wire/read.js';
import { fakeApi } from './fake-api.js';
import { DIALECTS } from './fake-dialects.js';
import { manualClock } from './manual-clock.js';

const URL = 'https://api.example.com/items';

async function start(options = {}) {
  const clock = manualClock(Date.UTC(2030, 0, 1));
  const upstream = await fakeApi({ clock, ...options });
  onTestFinished(upstream.close);
  const statuses = async (count, init?) => {
    const found = [];
    for (let i = 0; i < count; i++) found.push(await upstream.fetch(URL, init).then((r) => r.status, String));
    return found;
  };
  return { clock, upstream, statuses };
}

test.each(Object.keys(DIALECTS).filter((name) => name !== 'nginx'))('refuses readably as %s', async (dialect) => {
  const { clock, upstream } = await start({ dialect, limit: '2/10s', skew: -3_600_000 });
  const readings = [];
  for (let i = 0; i < 3; i++) readings.push(await readRateLimit(await upstream.fetch(`${URL}/graphql`), clock.now()));
  expect(readings.map(({ limited }) => limited)).toEqual([false, false, true]);
  expect(upstream.requests.map(({ refused }) => refused)).toEqual([false, false, true]);
  const statesNoWait = ['silent', 'stripe', 'hubspot', 'salesforce'].includes(dialect);
  expect(readings[2].retryAfterMs).toBe(statesNoWait ? null : 10_000);
  const statesNoQuota = ['silent', 'stripe', 'retry-after', 'google'].includes(dialect);
  expect(readings[0].quotas).toMatchObject(statesNoQuota ? [] : [{ limit: 2, remaining: 1 }]);
});

test('serves over a socket, and records what it received', async () => {
  const { upstream } = await start({ respond: async (request) => ({ got: await request.json() }) });
  const response = await fetch(`${upstream.url}/a?b=1`, { method: 'POST', body: '{"n":1}', headers: { 'X-Id': '7' } });
  expect(await response.json()).toEqual({ got: { n: 1 } });
  expect(upstream.requests).toMatchObject([
    {
      method: 'POST',
      url: `${upstream.url}/a?b=1`,
      path: '/a',
      body: '{"n":1}',
      headers: { 'x-id': '7' },
      status: 200,
    },
  ]);
});

test('plays scripted faults, and a reset fails both transports alike', async () => {
  let applied = 0;
  const faults = [
    { at: 1, status: 429, retryAfter: '1500ms' },
    { at: [2, 3], status: 'reset', applied: true },
  ];
  const { upstream } = await start({ faults, respond: () => ++applied });
  expect((await upstream.fetch(URL)).headers.get('retry-after')).toBe('2');
  for (const send of [upstream.fetch, fetch]) {
    await expect(send(upstream.url)).rejects.toMatchObject({ name: 'TypeError', cause: { code: 'ECONNRESET' } });
  }
  expect(await (await upstream.fetch(URL)).json()).toBe(3);
});

test('fails the same share of requests for the same seed', async () => {
  const run = async (seed, count) => (await start({ faults: { rate: 0.3, status: 503, seed } })).statuses(count);
  const first = await run(1, 1000);
  expect(await run(1, 50)).toEqual(first.slice(0, 50));
  expect(await run(2, 50)).not.toEqual(first.slice(0, 50));
  expect(first.filter((status) => status === 503).length / 1000).toBeCloseTo(0.3, 1);
});

test('spends latency on both ways, and holds a concurrency slot meanwhile', async () => {
  const { clock, upstream } = await start({ latency: '100ms', limit: { concurrency: 2 } });
  const began = clock.now();
  const responses = await clock.run(Promise.all([1, 2, 3].map(() => upstream.fetch(URL))));
  expect(responses.map(({ status }) => status)).toEqual([200, 200, 429]);
  expect([upstream.requests[0].at - began, clock.now() - began]).toEqual([50, 100]);
  expect((await clock.run(upstream.fetch(URL))).status).toBe(200);
});

test('counts tokens by key, shares them with a stranger, and keeps usage when the limit changes', async () => {
  const { upstream, statuses } = await start({
    limit: { rate: '100/min', unit: 'tokens' },
    cost: () => 40,
    by: (request) => request.headers.get('x-key'),
  });
  expect(upstream.spend(40)).toBe(true);
  expect(await statuses(2)).toEqual([200, 429]);
  expect(await statuses(3, { headers: { 'x-key': 'b' } })).toEqual([200, 200, 429]);
  upstream.update({ limit: { rate: '120/min', unit: 'tokens' } });
  expect(await statuses(2)).toEqual([200, 429]);
});

test('a hanging request ends with its signal', async () => {
  const { upstream } = await start({ faults: [{ at: 1, status: 'hang' }] });
  await expect(upstream.fetch(URL, { signal: AbortSignal.timeout(5) })).rejects.toHaveProperty('name', 'TimeoutError');
});

test.each([
  [{ dialect: 'gihtub' }, 'did you mean "github"'],
  [{ latncy: 5 }, 'did you mean "latency"'],
  [{ faults: [{ status: 500 }] }, 'either "at" or "rate"'],
  [{ faults: [{ at: 0 }] }, 'at least 1'],
  [{ faults: { rate: 30 } }, 'from 0 to 1'],
])('refuses %j', async (options, message) => {
  await expect(fakeApi(options)).rejects.toThrow(message);
});
