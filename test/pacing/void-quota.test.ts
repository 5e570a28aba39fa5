import { describe, expect, test } from 'vitest';
import { createClient } from '../../src/entries/client.js';
import { manualClock } from '../../src/entries/testing.js';
import { API } from '../support/client.js';
import { many, times } from '../support/pacing.js';
import { refusal, setUp } from '../support/provider.js';

/** A provider that always says that nothing is left, and refuses the calls that `refuses` picks. */
function alwaysSpent(more, refuses) {
  const clock = manualClock(0);
  const counts = { sent: 0, refused: 0 };
  async function fetch() {
    const headers = { 'x-ratelimit-limit': '100', 'x-ratelimit-remaining': '0', ...more };
    if (!refuses(++counts.sent, clock.now())) return new Response(null, { headers });
    counts.refused++;
    return new Response(null, { status: 429, headers: { ...headers, 'retry-after': '1' } });
  }
  return { clock, counts, api: createClient({ clock, fetch, baseUrl: API, logger: false }) };
}

test.each([{}, { 'x-ratelimit-reset': '60' }, { 'x-ratelimit-reset': '3000' }])(
  'a quota that never shows anything left holds no call up, even after a refusal (%j)',
  async (more) => {
    const { clock, api } = alwaysSpent(more, (count) => count === 20);
    const responses = await clock.run(many(api.with({ deadline: '10s' }), 50));
    expect(responses.filter(({ ok }) => ok)).toHaveLength(50);
  },
);

test('a quota that the first call really used up is tried by one call', async () => {
  const { clock, counts, api } = alwaysSpent({ 'x-ratelimit-reset': '60' }, (count, now) => count > 1 && now < 60_000);
  many(api.with({ deadline: '10s' }), 20).catch(() => {});
  await clock.advance(900);
  expect(counts).toEqual({ sent: 2, refused: 1 });
  await api.close();
});

const MONTH = { 'x-ratelimit-reset': '2000000' };
const spent = (limit) => ({ 'x-ratelimit-limit': limit, 'x-ratelimit-remaining': 0, ...MONTH });

test.each([
  ['has a limit of 0', () => spent(0)],
  ['was used up before', () => spent(100)],
  ['is used up on the way', (passed) => ({ ...spent(100), 'x-ratelimit-remaining': Math.max(0, 20 - passed) })],
])("a month's quota that %s, and lets calls pass, is not blamed for another refusal", async (_, headersAfter) => {
  let count = 0;
  const { api, clock } = setUp(50, () => {
    const status = { 60: 429, 80: 403 }[++count] ?? 200;
    return new Response(null, { status, headers: headersAfter(count) });
  });
  const responses = await clock.run(many(api, 200));
  expect(responses.filter(({ ok }) => !ok).map(({ status }) => status)).toEqual([403]);
});

test('a soft quota that was blamed for another refusal is ignored again once calls pass', async () => {
  let count = 0;
  const { api, clock } = setUp(
    50,
    () => new Response(null, { status: ++count === 2 ? 429 : 200, headers: spent(100) }),
  );
  await clock.run(many(api, 2));
  await clock.advance('2min');
  await clock.run(api.fetch('/users/0'));
  expect((await clock.run(many(api, 50))).every(({ ok }) => ok)).toBe(true);
});

/** A month's quota with 20 calls left, whose every answer shows it, and which refuses where `waitOf` gives a number. */
function nearlySpent(waitOf) {
  let count = 0;
  return setUp(50, (_url, _init, now) => {
    const seconds = waitOf(++count, now);
    const headers = { ...spent(100), 'x-ratelimit-remaining': Math.max(0, 20 - count) };
    if (seconds === undefined) return new Response(null, { headers });
    return new Response(null, { status: 429, headers: { ...headers, ...(seconds && { 'retry-after': seconds }) } });
  });
}

describe.each([22, 25, 34])('call %i, soon after a quota was found to be soft,', (refused) => {
  test.each([0, 5])('ends no job by a stray refusal that asks for %i s', async (seconds) => {
    const { api, clock } = nearlySpent((count) => (count === refused ? seconds : undefined));
    expect((await clock.run(many(api, 200))).filter(({ ok }) => !ok)).toEqual([]);
    expect(clock.now()).toBeLessThan(30_000);
  });

  test('ends no job by a refusal with no headers', async () => {
    let count = 0;
    const { api, clock } = setUp(50, () => {
      const headers = { ...spent(100), 'x-ratelimit-remaining': Math.max(0, 20 - ++count) };
      return count === refused ? refusal() : new Response(null, { headers });
    });
    expect((await clock.run(many(api, 200))).filter(({ ok }) => !ok)).toEqual([]);
  });

  test("ends no job by meeting a minute's hidden limit", async () => {
    const { api, clock } = nearlySpent((count, now) => (count >= refused && now < 60_000 ? 0 : undefined));
    expect((await clock.run(many(api, 200))).filter(({ ok }) => !ok)).toEqual([]);
  });

  test.each([0, 2_000_000])('shows within minutes that its counter only lagged, asking for %i s', async (seconds) => {
    const { clock, api, sent } = nearlySpent((count) => (count >= refused ? seconds : undefined));
    await clock.run(Promise.allSettled(times(200, (id) => api.fetch(`/users/${id}`))));
    expect(clock.now()).toBeLessThan(300_000);
    expect(sent.length).toBeLessThan(100);
    await expect(clock.run(api.fetch('/users/0'))).rejects.toThrow('quota is used up');
  });
});
