import { setTimeout as delay } from 'node:timers/promises';
import { afterAll, describe, expect, test, vi } from 'vitest';
import { createClient } from '../../src/entries/client.js';
import { memoryStore } from '../../src/entries/index.js';
import { redisStore } from '../../src/entries/redis.js';
import { manualClock } from '../../src/entries/testing.js';
import { createPacer } from '../../src/pacing/pacer.js';
import { API, simulate, startFake } from '../support/client.js';
import { attemptAt, many, refusals, times } from '../support/pacing.js';
import { startRedis } from '../support/redis.mjs';

const redis = await startRedis();
afterAll(() => redis.stop());

/** Clients that share nothing but Redis, as processes do. */
async function startFleet(context, fakeOptions, clientOptions = {}) {
  const upstream = await startFake({ latency: [4, 20], ...fakeOptions }, context);
  const join = () => {
    const store = redisStore({ url: redis.url, prefix: `${context.task.id}:`, timeout: '10s' });
    context.onTestFinished(() => store.close());
    return createClient({ store, fetch: upstream.fetch, baseUrl: API, logger: false, ...clientOptions });
  };
  return { upstream, join, refused: () => refusals(upstream) };
}

const together = async (join, calls) => (await Promise.all([1, 2, 3, 4].map(() => many(join(), calls)))).flat();

test.concurrent('four clients keep to one told limit', async (context) => {
  const { join, refused } = await startFleet(context, { limit: '40/s', dialect: 'silent' }, { limit: '40/s' });
  expect((await together(join, 30)).every(({ ok }) => ok)).toBe(true);
  expect(refused()).toBe(0);
});

test.concurrent('four clients keep to one advertised limit', async (context) => {
  const { join, refused } = await startFleet(context, { limit: '40/s', dialect: 'draft-8' });
  expect((await together(join, 25)).every(({ ok }) => ok)).toBe(true);
  expect(refused()).toBeLessThanOrEqual(3);
});

test.concurrent.for(['draft-8', 'github'])(
  'a newcomer waits out a %s quota that another has spent',
  async (dialect, context) => {
    const { join, refused } = await startFleet(context, { limit: '3/2s', dialect });
    await many(join(), 3);
    await delay(100);
    await many(join(), 1);
    expect(refused()).toBe(0);
  },
);

test.concurrent('a pause reaches the others, and no credential reaches Redis', async (context) => {
  const faults = [{ at: 1, status: 429, retryAfter: '2s' }];
  const { upstream, join } = await startFleet(context, { faults }, { headers: { authorization: 'Bearer canary' } });
  const first = join();
  const refusedCall = first.fetch('/a');
  await expect.poll(() => first.stats().refused, { timeout: 10_000 }).toBe(1);
  await delay(100);
  expect(String(await redis.command('KEYS', '*'))).not.toMatch(/canary|example/);
  const pages = await redis.command('MGET', ...(await redis.command('KEYS', `${context.task.id}:*note*`)));
  expect(String(pages)).toMatch(/refused/);
  expect(String(pages)).not.toMatch(/canary|example|GET/);
  await Promise.all([refusedCall, join().fetch('/a')]);
  expect(upstream.requests[1].at - upstream.requests[0].at).toBeGreaterThanOrEqual(2000);
});

test.concurrent('a newcomer starts from the pace that another has found', async (context) => {
  const { join, refused } = await startFleet(
    context,
    { limit: '10/4s', dialect: 'retry-after' },
    { retry: { jitter: 'none' } },
  );
  await many(join(), 16);
  await delay(100);
  const before = refused();
  await many(join(), 10);
  expect(refused() - before).toBeLessThanOrEqual(4);
});

describe('on one memory store', () => {
  async function simulateFleet(fakeOptions, store = memoryStore()) {
    const { clock, upstream } = await simulate({ latency: 20, ...fakeOptions });
    const join = (options) =>
      createClient({ clock, store, fetch: upstream.fetch, baseUrl: API, logger: false, ...options });
    return { clock, upstream, join };
  }

  test.each(['retry-after', 'silent'])(
    'eight clients pay for a limit in the %s dialect about as one does',
    async (dialect) => {
      const refusedWith = async (size) => {
        const { clock, upstream, join } = await simulateFleet({ dialect, limit: '100/10s' });
        await clock.run(Promise.all(times(size, () => many(join(), 800 / size))));
        return refusals(upstream);
      };
      expect(await refusedWith(8)).toBeLessThanOrEqual(1.5 * (await refusedWith(1)));
    },
  );

  test('a turn that is given back does not make one report overwrite another', async () => {
    const written = [];
    const notes = { write: async (_scope, key) => void written.push(key), read: async () => undefined };
    const pacer = createPacer({ clock: manualClock(0), store: Object.assign(memoryStore(), { notes }) });
    (await pacer.turn(attemptAt('/a'))).unused();
    expect([written.length, new Set(written).size]).toEqual([2, 2]);
  });

  test('a client with one call is not starved by a client with many', async () => {
    const { clock, join } = await simulateFleet({ dialect: 'draft-8', limit: { rate: '1/s', burst: 5 } });
    const busy = many(join(), 300);
    await clock.advance(30_500);
    await clock.run(join().fetch('/items/1'));
    expect(clock.now()).toBeLessThan(35_000);
    await clock.run(busy);
  });

  test('a steady flow of calls seldom asks the store, and still hears of a pause', async () => {
    const store = memoryStore();
    const { clock, upstream, join } = await simulateFleet(
      { latency: 2, faults: [{ at: 3000, status: 429, retryAfter: '30s' }] },
      store,
    );
    const take = vi.spyOn(store, 'take');
    const flows = times(2, async () => {
      const api = join();
      for (let id = 0; id < 1600; id++) await api.fetch(`/items/${id}`);
    });
    await clock.advance(1500);
    const before = { takes: take.mock.calls.length, calls: upstream.requests.length };
    await clock.advance(1000);
    expect(take.mock.calls.length - before.takes).toBeLessThan((upstream.requests.length - before.calls) / 2);
    await clock.advance(20_000);
    expect(upstream.requests.length).toBeLessThanOrEqual(3010);
    await clock.run(Promise.all(flows));
  });

  test('a reset in one client ends the pause in all', async () => {
    const { clock, join } = await simulateFleet({ faults: [{ at: 1, status: 429, retryAfter: '30m' }] });
    const [first, second] = [join({ retry: { retries: 0 } }), join()];
    await clock.run(first.fetch('/a'));
    const waiting = second.fetch('/a');
    await clock.advance(1000);
    first.reset();
    await clock.run(waiting);
    expect(clock.now()).toBeLessThan(2000);
  });

  test('a client that dies with calls in flight holds the others up only briefly', async () => {
    const { clock, join } = await simulateFleet({ dialect: 'github', limit: '5000/h' });
    let isDead = false;
    const { fetch } = join();
    const dying = join({ fetch: (...request) => (isDead ? new Promise(() => {}) : fetch(...request)) });
    await clock.run(dying.fetch('/items/0'));
    isDead = true;
    many(dying, 100);
    await clock.advance(5000);
    await clock.run(many(join(), 10));
    expect(clock.now()).toBeLessThan(45_000);
  });

  test.each(['', 'null', '[2,1,0,{"reports":7}]', '[3,1,0,{}]'])('a page that reads %j is skipped', async (text) => {
    const store = Object.assign(memoryStore(), { notes: { write: async () => {}, read: async () => text } });
    const { clock, join } = await simulateFleet({}, store);
    const responses = await clock.run(Promise.all([many(join(), 20), many(join(), 20)]));
    expect(responses.flat().every(({ ok }) => ok)).toBe(true);
  });
});

test('clients go on alone while Redis is down', async (context) => {
  const own = await startRedis();
  const { join } = await startFleet(context, {}, {});
  const store = redisStore({ url: own.url, logger: false });
  context.onTestFinished(() => store.close());
  const api = createClient({ store, fetch: join().fetch, baseUrl: API, logger: false });
  await many(api, 5);
  await own.stop();
  expect((await many(api, 20)).every(({ ok }) => ok)).toBe(true);
});

describe.each([
  ['told', { limit: { rate: '6000/min', burst: 1000, unit: 'tokens' } }],
  ['advertised', {}],
])("under a %s limit, another process's backlog of small calls", (kind, options) => {
  test('holds a large one up for little longer than it takes to make room', async () => {
    const clock = manualClock(0);
    const store = memoryStore();
    let [left, at, refused] = [1000, 0, 0];
    async function fetch(url) {
      const tokens = Number(url.split('=')[1]);
      [left, at] = [Math.min(1000, left + (clock.now() - at) / 10), clock.now()];
      if (left < tokens) return new Response(null, { status: ++refused && 429 });
      left -= tokens;
      const headers = {
        'x-ratelimit-limit-tokens': '1000',
        'x-ratelimit-remaining-tokens': `${Math.floor(left)}`,
        'x-ratelimit-reset-tokens': `${Math.ceil((1000 - left) * 10)}ms`,
      };
      return new Response(null, kind === 'advertised' ? { headers } : {});
    }
    const [busy, other] = times(2, () =>
      createClient({ store, clock, fetch, baseUrl: API, logger: false, ...options }),
    );
    const call = (api, tokens) => api.fetch(`/a?tokens=${tokens}`, { rateLimit: { cost: { tokens } } });
    const backlog = Promise.all(times(400, () => call(busy, 50)));
    await clock.advance(10_000);
    await clock.run(call(other, 500));
    expect(clock.now()).toBeLessThan(25_000);
    await clock.run(backlog);
    expect(clock.now()).toBeLessThan(220_000);
    expect(refused).toBe(0);
  });
});
