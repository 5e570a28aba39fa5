import { expect, test } from 'vitest';
import { parseLimits } from '../limits/parse.js';
import { memoryStore } from '../stores/memory/memory-store.js';
import { manualClock } from '../testing/manual-clock.js';
import { LimitSet } from './limit-set.js';
import { undo } from './settle.js';

test('leaving a leaky bucket never gives two calls the same start, and frees the last place', () => {
  const store = memoryStore();
  const limits = parseLimits([{ rate: '10/s', algorithm: 'leaky-bucket', queue: 9 }, '100/h'], 'limit');
  const set = new LimitSet(store, 'api', limits, manualClock(0));
  const take = () => store.take(set.claims('k', 1));
  const [, middle] = [take(), take(), take()];
  undo(store, middle);
  const last = take();
  expect(last.decisions).toMatchObject([{ delayMs: 300 }, { remaining: 97 }]);
  undo(store, last);
  expect(take().decisions).toMatchObject([{ delayMs: 300 }, { remaining: 97 }]);
});
