import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from 'vitest';
import { manualClock } from '../testing/manual-clock.js';
import { Guard } from './guard.js';
import { bareAnswer } from './verdict.js';

const reader = {
  method: () => 'GET',
  target: ({ path = '/' }) => path,
  header: (request, name) => request[name],
  peer: () => '192.0.2.1',
};
const byKey = { by: 'header:key', limit: '1/s' };

it('answers without a promise on memory, whatever the policy uses', () => {
  const rules = [
    { ...byKey, name: 'api', plans: { pro: ['1/s', { concurrency: 1 }] }, block: { after: 1, for: '1h' } },
    { name: 'trial', limit: '1/s', shadow: true, count: 'failures' },
  ];
  const guard = new Guard(reader, { rules, shed: { concurrency: 9 } }, { plan: () => 'pro', skip: () => false });
  const outcomesOf = (key) => guard.check({ key }).results.map(({ outcome }) => outcome);
  expect(['a', 'b', 'a', 'a'].map(outcomesOf)).toEqual([
    ['allowed', 'allowed'],
    ['allowed', 'shadow-refused'],
    ['refused', undefined],
    ['blocked', undefined],
  ]);
});

it('finds the caller refused most in a flood of others, whose state then runs out', async () => {
  const clock = manualClock(0);
  const guard = new Guard(reader, { rules: [byKey] }, { clock });
  for (let index = 0; index < 10_000; index++)
    for (const key of [`k${index}`, `k${index}`, 'heavy']) guard.check({ key }).followUp?.answered(bareAnswer(200));
  const { mostRefused, store } = guard.controls.stats();
  expect([mostRefused.length, mostRefused[0].count, store.keys]).toEqual([20, 9999, 10_001]);
  await clock.advance('5min');
  expect(guard.controls.stats().store.keys).toBe(0);
});

/** A guard that was collected during another's measurement would hide its size. */
const measured = [];

it.each(['ip', 'header:key'])('takes under 5 kB for a rule by %s with one key', async (by) => {
  const used = () => {
    gc();
    return process.memoryUsage().heapUsed + process.memoryUsage().arrayBuffers;
  };
  const rules = Array.from({ length: 5000 }, (_, index) => ({ name: `rule ${index}`, by, limit: '5/h' }));
  const before = used();
  const guard = new Guard(reader, { rules });
  measured.push(guard);
  guard.check({ key: 'a' }).followUp?.answered(bareAnswer(200));
  // The request's own objects can outlive the turn in which they were made.
  await sleep(100);
  expect((used() - before) / rules.length).toBeLessThan(5000);
  expect(guard.controls.stats().store.keys).toBe(rules.length);
});
