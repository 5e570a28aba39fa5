import { randomUUID } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import { afterAll, expect, it, onTestFinished } from 'vitest';
import { systemClock } from '../../src/core/time/clock.js';
import { redisStore } from '../../src/entries/redis.js';
import { guarded, until } from '../support/guarded.js';
import { startRedis } from '../support/redis.mjs';

const redis = await startRedis();
afterAll(() => redis.stop());

const block = { after: 1, for: '1h' };

/** The first process holds a request that fills the limit, and the second is sent another. */
async function twoProcesses(rule, status = 200, headStartMs = 0) {
  const prefix = randomUUID();
  const start = () => {
    const store = redisStore({ url: redis.url, prefix, timeout: '10s' });
    onTestFinished(() => store.close());
    return guarded({ rules: [{ name: 'login', limit: '1/15min', ...rule }] }, { store, clock: systemClock });
  };
  const [first, second] = [await start(), await start()];
  const held = first.send('/', { hold: 1, status });
  await until(() => first.held.length, 1);
  await setTimeout(headStartMs);
  const waiting = second.send();
  await until(() => second.guard.stats().rules[0].queue.waiting, 1);
  const answer = () => {
    first.held[0].end();
    return held;
  };
  return { first, second, waiting, answer };
}

it.each([[['1/15min']], [['1/15min', { concurrency: 2 }]]])(
  'waits for a success in another process: %j',
  async (limit) => {
    const { waiting, answer } = await twoProcesses({ count: 'failures', limit });
    await answer();
    expect((await waiting).status).toBe(200);
  },
);

it('waits for the very first refund by hand in another process', async () => {
  const { first, waiting, answer } = await twoProcesses({ block });
  await first.guard.refund(first.served[0]);
  await answer();
  expect((await waiting).status).toBe(200);
});

it('blocks after a failure in another process', async () => {
  const { waiting, answer } = await twoProcesses({ count: 'failures', block }, 401);
  await answer();
  expect((await waiting).headers['retry-after']).toBe('3600');
});

it('blocks a caller that stalls its request in another process', { timeout: 20_000 }, async () => {
  const { waiting, answer } = await twoProcesses({ count: 'failures', block }, 200, 1000);
  expect((await waiting).headers['retry-after']).toBe('3600');
  await answer();
});

it('keeps the slot of a stalled request after the wait for its answer is over', { timeout: 20_000 }, async () => {
  const limit = ['1/15min', { concurrency: 2 }];
  const { second, waiting, answer } = await twoProcesses({ count: 'failures', limit, block }, 200, 1000);
  const slotsInUse = async () => (await second.guard.usage('127.0.0.1'))[1].used;
  expect((await waiting).headers['retry-after']).toBe('3600');
  expect(await slotsInUse()).toBe(1);
  await answer();
  await expect.poll(slotsInUse).toBe(0);
});
