import { setTimeout as delay } from 'node:timers/promises';
import { afterAll, expect, test } from 'vitest';
import { createClient } from '../../src/entries/client.js';
import { redisStore } from '../../src/entries/redis.js';
import { API, startFake } from '../support/client.js';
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
  return { upstream, join, refused: () => upstream.requests.filter(({ refused }) => refused).length };
}

const many = (api, count) => Promise.all(Array.from({ length: count }, (_, id) => api.fetch(`/items/${id}`)));
const together = async (join, calls) => (await Promise.all([1, 2, 3, 4].map(() => many(join(), calls)))).flat();

test.concurrent('four clients keep to one told limit', async (context) => {
  const { join, refused } = await startFleet(context, { limit: '40/s', dialect: 'silent' }, { limit: '40/s' });
  expect((await together(join, 30)).every(({ ok }) => ok)).toBe(true);
  expect(refused()).toBe(0);
});

test.concurrent('four clients keep to one advertised limit', async (context) => {
  const { join, refused } = await startFleet(context, { limit: '40/s', dialect: 'draft-8' });
  expect((await together(join, 25)).every(({ ok }) => ok)).toBe(true);
  expect(refused()).toBeLessThanOrEqual(8);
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
  await expect.poll(() => first.stats().refused).toBe(1);
  await delay(100);
  expect(String(await redis.command('KEYS', '*'))).not.toMatch(/canary|example/);
  await Promise.all([refusedCall, join().fetch('/b')]);
  expect(upstream.requests[1].at - upstream.requests[0].at).toBeGreaterThanOrEqual(2000);
});

test.concurrent('a newcomer starts from the pace that another has found', async (context) => {
  const { join, refused } = await startFleet(
    context,
    { limit: '10/2s', dialect: 'retry-after' },
    { retry: { jitter: 'none' } },
  );
  await many(join(), 16);
  const before = refused();
  await many(join(), 10);
  expect(refused() - before).toBeLessThanOrEqual(4);
});
