import { expect, test } from 'vitest';
import { sleep } from '../../src/core/time/clock.js';
import { seeded } from '../support/arena/play.mjs';
import { times } from '../support/pacing.js';
import { refusal, setUp, timeoutOn } from '../support/provider.js';

const HURRIED = { rateLimit: { deadline: '5s' } };

test("one mailbox's long pause fails no call to another", async () => {
  const { clock, callAt } = setUp(60, ({ pathname }) => (pathname.includes('/3/') ? refusal(120) : undefined));
  const results = await clock.run(Promise.all(times(100, (id) => callAt(id * 250, `/users/${id % 10}/mail`, HURRIED))));
  expect(results.filter(({ ok }) => ok)).toHaveLength(90);
});

test('a long pause that a known window explains is not tried with another record', async () => {
  const [passed, refused] = [[], []];
  const { api, clock } = setUp(60, (_url, _init, now) => {
    const window = Math.floor(now / 900_000);
    if (passed.filter((each) => each === window).length < 20) return void passed.push(window);
    refused.push(window);
    return refusal(Math.ceil(900 * (window + 1) - now / 1000));
  });
  await clock.run(Promise.all(times(60, (id) => api.fetch(`/users/${id}`))));
  expect(refused.filter((window) => window === 1)).toHaveLength(1);
});

test('a pause that holds for every path is tried only once', async () => {
  const { clock, callAt, sent } = setUp(60, () => refusal(120));
  await clock.run(Promise.all(times(100, (id) => callAt(id * 250, `/users/${id}`, HURRIED))));
  expect(sent).toHaveLength(2);
});

test('a spent quota that only one endpoint shows holds no other back', async () => {
  let [shared, own] = [200, 3];
  const { clock, callAt } = setUp(60, ({ pathname }) => {
    const headers = { 'ratelimit-limit': '200', 'ratelimit-remaining': `${--shared}`, 'ratelimit-reset': '60' };
    if (pathname === '/exports') headers['zendesk-ratelimit-exports'] = `total=3; remaining=${--own}; resets=60`;
    return new Response(null, { headers });
  });
  const results = await clock.run(
    Promise.all(times(10, (id) => callAt(id * 1000, id % 2 && id < 6 ? '/exports' : '/tickets', HURRIED))),
  );
  expect([own, results.filter(({ ok }) => !ok)]).toEqual([0, []]);
});

test('random 529s from a slow provider make few calls miss their deadline', async () => {
  let served = 0;
  for (const seed of ['a', 'b', 'c']) {
    const random = seeded(seed);
    const isOverloaded = () => random() < 0.3;
    const { clock, callAt } = setUp(60, undefined, {
      async fetch() {
        const status = isOverloaded() ? 529 : 200;
        await new Promise((resolve) => clock.setTimer(resolve, status === 200 ? 3000 : 60));
        return new Response(null, { status });
      },
    });
    const results = await clock.run(Promise.all(times(300, (id) => callAt(id * 250, '/reports', HURRIED))));
    served += results.filter(({ ok }) => ok).length;
  }
  expect(served / 900).toBeGreaterThan(0.85);
});

test('a long pause is tried for callers that time out by their signal', async () => {
  const answers = [new Response(), new Response(null, { status: 503, headers: { 'retry-after': '600' } })];
  const { api, clock } = setUp(60, () => answers.shift());
  async function callAt(at) {
    await sleep(clock, at);
    const signal = timeoutOn(clock, 5000);
    return (await api.fetch('/search', { signal }).catch(() => undefined))?.ok;
  }
  const results = await clock.run(Promise.all(times(120, (id) => callAt(id * 1000))));
  expect(results.slice(65)).not.toContain(undefined);
});

test('a few stray refusals that ask for a second make no call miss its deadline', async () => {
  let count = 0;
  const { clock, callAt } = setUp(100, () => ([19, 20, 29, 117, 160].includes(++count) ? refusal(1) : undefined));
  const init = { rateLimit: { deadline: '3s' } };
  const results = await clock.run(Promise.all(times(1000, (id) => callAt(id * 50, '/search', init))));
  expect(results.filter(({ ok }) => !ok)).toEqual([]);
});
