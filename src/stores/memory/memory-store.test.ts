import { AsyncLocalStorage } from 'node:async_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { storeContract } from '../../../test/support/store-contract.js';
import { createLimiter } from '../../limiter/limiter.js';
import { manualClock } from '../../testing/manual-clock.js';
import { LargeIndex } from './large-index.js';
import { memoryStore } from './memory-store.js';

describe('store contract', () => storeContract(() => memoryStore()));

function setUp(limit, options?) {
  const clock = manualClock(0);
  const store = memoryStore(options);
  return { clock, store, limiter: createLimiter({ limit, store, clock }) };
}

test('state that has run out is dropped, and the rest keeps its usage', async () => {
  const { clock, store, limiter } = setUp('3/10s');
  for (let key = 0; key < 100_000; key++) limiter.takeSync(`once-${key}`);
  await clock.advance('8s');
  for (let key = 0; key < 100_000; key += 50) limiter.takeSync(`once-${key}`, 2);
  await clock.advance('5s');
  expect(store.stats().keys).toBe(2000);
  for (let key = 0; key < 100_000; key += 50) expect(limiter.takeSync(`once-${key}`, 0).remaining).toBe(1);
  await clock.advance('8s');
  expect(store.stats()).toMatchObject({ keys: 0, evictions: 0 });
});

test('new keys sweep old ones where timers get no turn', () => {
  const { clock, store, limiter } = setUp('1/s');
  for (let key = 0; key < 50_000; key++) {
    clock.set(key * 10);
    limiter.takeSync(`key-${key}`);
  }
  expect(store.stats().keys).toBeLessThan(500);
});

test.each([100, 20_000])('a flood of new keys evicts neither refused nor busier ones at maxKeys %i', (maxKeys) => {
  const { store, limiter } = setUp('5/h', { maxKeys });
  const kept = Array.from({ length: maxKeys * 0.4 }, (_, key) => key);
  for (const key of kept) {
    limiter.takeSync(`refused-${key}`, 5);
    limiter.takeSync(`refused-${key}`);
    limiter.takeSync(`busy-${key}`, 2);
  }
  for (let key = 0; key < maxKeys * 5; key++) limiter.takeSync(`flood-${key}`);
  const { keys, evictions } = store.stats();
  expect(keys).toBeLessThanOrEqual(maxKeys);
  expect(keys + evictions).toBe(maxKeys * 5.8);
  expect(kept.filter((key) => limiter.takeSync(`refused-${key}`).allowed)).toEqual([]);
  expect(kept.filter((key) => limiter.takeSync(`busy-${key}`).remaining !== 2)).toEqual([]);
});

test('a refused key outlasts keys that are merely spent', () => {
  const { limiter } = setUp('1/h', { maxKeys: 10 });
  limiter.takeSync('refused');
  limiter.takeSync('refused');
  for (let key = 0; key < 100; key++) limiter.takeSync(`flood-${key}`);
  expect(limiter.takeSync('refused').allowed).toBe(false);
});

test('held permits are never evicted, and released ones take no room', async () => {
  const { store, limiter } = setUp({ concurrency: 1 }, { maxKeys: 2 });
  const permits = await Promise.all(['a', 'b', 'c', 'd'].map((key) => limiter.acquire(key)));
  await expect(limiter.acquire('a', { maxWait: 0 })).rejects.toThrow(/wait/);
  for (const permit of permits) await permit.release();
  expect(store.stats().keys).toBe(0);
});

test('a window longer than a timer can hold still refuses', async () => {
  const limiter = createLimiter('1/30days');
  limiter.takeSync('k');
  await sleep(30);
  expect(limiter.takeSync('k').allowed).toBe(false);
});

test("neither a request's async context nor a long key is kept alive by its open window", async () => {
  const limiter = createLimiter('5/h');
  const context = new WeakRef({});
  new AsyncLocalStorage().run(context.deref(), () => limiter.takeSync('k'));
  gc();
  const before = process.memoryUsage().heapUsed;
  for (let key = 0; key < 200; key++) limiter.takeSync(String(key).padEnd(50_000, 'x'));
  await sleep(1);
  gc();
  expect(context.deref()).toBeUndefined();
  expect(process.memoryUsage().heapUsed - before).toBeLessThan(3_000_000);
});

test('the large index agrees with a Map', () => {
  fc.assert(
    fc.property(fc.string(), fc.integer({ min: 1, max: 97 }), (prefix, step) => {
      const keys = Array.from({ length: 40_000 }, (_, row) => prefix + row);
      const index = new LargeIndex({ keyAt: (row) => keys[row] });
      for (const [row, key] of keys.entries()) index.set(key, row);
      for (let row = 0; row < keys.length; row += step) index.delete(keys[row]);
      return keys.every((key, row) => index.get(key) === (row % step === 0 ? undefined : row));
    }),
    { numRuns: 10 },
  );
});
