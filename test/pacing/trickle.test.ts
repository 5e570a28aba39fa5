import { expect, test } from 'vitest';
import { many, times } from '../support/pacing.js';
import { setUp } from '../support/provider.js';

const DAY_MS = 86_400_000;

/** A daily bucket with 20 calls left, which gets one back each `stepMs`. Its reset is the time until it is full. */
function provider(stepMs, waitOf = (leftMs) => Math.ceil(leftMs / 1000)) {
  let taken = 0;
  return setUp(60, (_url, _init, now) => {
    const level = 20 + now / stepMs - taken;
    const isServed = level >= 1;
    taken += Number(isServed);
    const headers = {
      'x-ratelimit-limit-requests': '14400',
      'x-ratelimit-remaining-requests': `${Math.floor(level) - Number(isServed)}`,
      'x-ratelimit-reset-requests': `${(DAY_MS - 6000 * (level - Number(isServed))) / 1000}s`,
      ...(!isServed && { 'retry-after': `${waitOf((1 - level) * stepMs)}` }),
    };
    return new Response(null, { status: isServed ? 200 : 429, headers });
  });
}

test('a spent daily quota that refills loses no call', async () => {
  const { api, clock, sent } = provider(6000);
  const responses = await clock.run(many(api, 120));
  expect(responses.filter(({ ok }) => !ok)).toEqual([]);
  expect(clock.now()).toBeLessThan((100 * 6000) / 0.9);
  expect(sent.length).toBeLessThan(1.1 * 120);
});

test('one that does not come back after its stated wait ends the job', async () => {
  const { clock, callAt, sent } = provider(Infinity, () => 5);
  const results = await clock.run(Promise.all(times(120, (id) => callAt(0, `/items/${id}`))));
  expect(results.filter(({ ok }) => ok)).toHaveLength(20);
  expect(sent.length).toBeLessThan(30);
  expect(clock.now()).toBeLessThan(60_000);
});
