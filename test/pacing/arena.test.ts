import { describe, expect, test } from 'vitest';
import { createClient } from '../../src/entries/client.js';
import { memoryStore } from '../../src/entries/index.js';
import { play, playDrawn, seeded } from '../support/arena/play.mjs';
import { GOALS, OVERALL, score } from '../support/arena/score.mjs';
import { times } from '../support/pacing.js';

const ratepact = { createClient, memoryStore };
/** The benchmark plays a hundred of each family, which its own goals need. These are the first. */
const SEEDS = 5;

test('the first scenarios of every family meet the overall goals', { timeout: 180_000 }, async () => {
  const results = [];
  for (const family of Object.keys(GOALS)) {
    for (let seed = 1; seed <= SEEDS; seed++) results.push(await playDrawn(ratepact, family, seed));
  }
  const { lost, early, refused, pace } = score(results);
  expect({ lost, early }).toEqual({ lost: 0, early: 0 });
  expect(refused).toBeLessThanOrEqual(OVERALL.refused);
  expect(pace).toBeGreaterThanOrEqual(OVERALL.pace);
});

const batch = (count, workMs, traits) => ({
  calls: times(count, () => ({ atMs: 0, workMs })),
  limits: [],
  rttMs: 40,
  retryAfter: true,
  ...traits,
});

describe('a job of exactly four windows needs no fifth, and is never refused', () => {
  const cases = ['ietf', 'draft-6', 'epoch', 'discord'].flatMap((dialect) =>
    ['fixed', 'sliding'].flatMap((meter) => [6000, 60_000, 3_600_000].map((perMs) => ({ dialect, meter, perMs }))),
  );

  test.each(cases)('$dialect, $meter, $perMs ms', async (shape) => {
    const { refused, pace } = await play(ratepact, batch(240, 10, { limits: [{ ...shape, limit: 60 }] }));
    expect(refused).toBe(0);
    expect(pace).toBeGreaterThan(3 / 4);
  });
});

test('a short hidden window on the clock is used in full after a wait that was rounded up', async () => {
  const scenario = batch(600, 1, { rttMs: 25, limits: [{ meter: 'aligned', limit: 100, perMs: 2000 }] });
  const results = [];
  for (let seed = 1; seed <= 10; seed++) {
    // The first draw is the time of day, and this one begins a window.
    const [random, first] = [seeded(`${seed}`), [0]];
    results.push(await play(ratepact, scenario, () => first.pop() ?? random()));
  }
  expect(score(results).pace).toBeGreaterThanOrEqual(OVERALL.pace);
});

test.each([
  ['a slow bucket that a stranger shares', 'stranger', 43],
  ['a small hidden limit behind an advertised one', 'two-limits', 98],
])('%s is not taken for noise, though few calls pass between refusals', async (_, family, seed) => {
  const { refused, calls } = await playDrawn(ratepact, family, seed);
  expect(refused).toBeLessThan(calls / 4);
});

test('five a minute is kept to by calls that take seconds', async () => {
  const calls = times(20, (index) => ({ atMs: 0, workMs: 1000 + ((index * 3700) % 7000) }));
  const limits = [{ meter: 'sliding', dialect: 'draft-6', limit: 5, perMs: 60_000 }];
  expect(await play(ratepact, batch(0, 0, { calls, limits }))).toMatchObject({ lost: 0, refused: 0 });
});

test('without a limit, 500 calls of two seconds take under eight', async () => {
  const { pace } = await play(ratepact, batch(500, 2000));
  expect(2040 / pace).toBeLessThan(8000);
});

test.each([429, 503])('one random %s in five is not mistaken for a limit in most runs', async (noiseStatus) => {
  const scenario = batch(400, 10, { noise: 0.2, noiseStatus, retryAfter: false, graceMs: 30_000 });
  const paces = [];
  for (let seed = 1; seed <= 10; seed++) paces.push((await play(ratepact, scenario, seeded(`${seed}`))).pace);
  expect(paces.filter((pace) => pace === 1).length).toBeGreaterThan(5);
});
