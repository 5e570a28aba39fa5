import { describe, expect, test } from 'vitest';
import { sleep } from '../../src/core/time/clock.js';
import { createClient } from '../../src/entries/client.js';
import { manualClock } from '../../src/entries/testing.js';
import { seeded } from '../support/arena/play.mjs';
import { API } from '../support/client.js';
import { many, times } from '../support/pacing.js';
import { refusal, setUp, timeoutOn } from '../support/provider.js';

describe('calls with a deadline', () => {
  test('are not lost to the careful start', async () => {
    const { api, clock, sent } = setUp(300);
    const responses = await clock.run(many(api, 50, '/users', { rateLimit: { deadline: '1s' } }));
    expect([responses.filter(({ ok }) => ok).length, sent.length]).toEqual([50, 50]);
  });

  test('find out within a minute that a long spell of refusals is over', async () => {
    const { clock, callAt } = setUp(50, (_url, _init, now) => (now > 10_000 && now < 320_000 ? refusal() : undefined));
    const init = { rateLimit: { deadline: '5s' } };
    const results = await clock.run(Promise.all(times(600, (id) => callAt(id * 1000, `/users/${id}`, init))));
    expect(results.filter(({ at, ok }) => at > 380_000 && !ok)).toEqual([]);
  });

  test.each(['deadline', 'signal'])(
    'recover from an outage although the oldest are about to end by their %s',
    async (kind) => {
      const isDown = (now) => now > 20_000 && now < 50_000;
      const { api, clock } = setUp(1000, (_url, _init, now) =>
        isDown(now) ? new Response(null, { status: 503 }) : undefined,
      );
      async function callAt(at) {
        await sleep(clock, at);
        const signal = timeoutOn(clock, 10_000);
        const init = kind === 'signal' ? { signal } : { rateLimit: { deadline: '10s' } };
        return api.fetch('/users', init).then(
          ({ ok }) => ok,
          () => false,
        );
      }
      const results = await clock.run(Promise.all(times(1000, (id) => callAt(id * 100))));
      expect(results.slice(600)).not.toContain(false);
    },
  );

  test.each([
    ['told', { limit: '50/5s' }],
    ['hidden', {}],
  ])('use most of a %s limit when twice as many come, and time out by their signal', async (_, options) => {
    const used = new Map();
    const respond = (_url, _init, now) => {
      const window = Math.floor(now / 5000);
      return used.set(window, (used.get(window) ?? 0) + 1).get(window) > 50 ? refusal() : undefined;
    };
    const { api, clock } = setUp(1000, respond, options);
    async function callAt(at) {
      await sleep(clock, at);
      const signal = timeoutOn(clock, 10_000);
      return (await api.fetch('/users', { signal }).catch(() => undefined))?.ok;
    }
    const results = await clock.run(Promise.all(times(1600, (id) => callAt(id * 50))));
    expect(results.filter(Boolean).length).toBeGreaterThan(0.75 * 800);
  });

  test('try once a minute whether a long pause still holds', async () => {
    const { clock, callAt } = setUp(50, (_url, _init, now) => (now < 30_000 ? refusal(600) : undefined));
    const init = { rateLimit: { deadline: '30s' } };
    const results = await clock.run(Promise.all(times(120, (id) => callAt(id * 1000, '/tickets', init))));
    expect(results.findIndex(({ ok }) => ok)).toBe(60);
    expect(results.slice(60).every(({ ok }) => ok)).toBe(true);
  });

  test('are judged by how long their own endpoint takes', async () => {
    const clock = manualClock(0);
    const sent = [];
    async function fetch(url) {
      sent.push(url);
      await sleep(clock, url.endsWith('report') ? 6000 : 60);
      return new Response();
    }
    const api = createClient({ clock, fetch, baseUrl: API, logger: false });
    await clock.run(api.fetch('/report'));
    await clock.run(many(api, 50));
    await clock.run(api.fetch('/report', { rateLimit: { deadline: '10s' } }));
    expect(sent).toHaveLength(52);
  });

  test('get no second attempt if they write, or if the API is always that slow', async () => {
    const { clock, callAt, sent } = setUp(7000);
    const rateLimit = { deadline: '10s' };
    await clock.run(callAt(0, '/doc', { method: 'PUT', body: 'a', rateLimit }));
    await clock.run(callAt(0, '/doc', { rateLimit }));
    expect(sent).toHaveLength(2);
  });
});

describe('a plan that is raised', () => {
  const quota = (limit, remaining, reset) => ({
    'ratelimit-limit': limit,
    'ratelimit-remaining': remaining,
    'ratelimit-reset': reset,
  });

  test('is followed even from two calls a second', async () => {
    const used = new Map();
    const { api, clock } = setUp(200, (_url, _init, now) => {
      const [second, limit] = [Math.floor(now / 1000), now < 10_000 ? 2 : 50];
      const left = limit - used.set(second, (used.get(second) ?? 0) + 1).get(second);
      return new Response(null, { status: left < 0 ? 429 : 200, headers: quota(limit, Math.max(0, left), 1) });
    });
    await clock.run(many(api, 1000));
    expect(clock.now()).toBeLessThan(40_000);
  });

  test('is noticed within a minute by calls that cannot wait for the reset', async () => {
    const { clock, callAt } = setUp(
      50,
      (_url, _init, now) => new Response(null, { headers: now < 1000 ? quota(100, 0, 3000) : quota(5000, 4000, 3000) }),
    );
    const init = { rateLimit: { deadline: '5s' } };
    const results = await clock.run(Promise.all(times(100, (id) => callAt(id * 1000, `/users/${id}`, init))));
    expect(results.filter(({ at, ok }) => at > 61_000 && !ok)).toEqual([]);
  });
});

test('under a global rule, a backlog of one tenant does not starve another', async () => {
  const { api, clock, callAt } = setUp(100, undefined, { rules: [{ limit: '20/s', by: 'global' }] });
  const backlog = many(api, 600, '/users', { rateLimit: { key: 'big' } });
  const { ms } = await clock.run(callAt(5000, '/users', { rateLimit: { key: 'small' } }));
  expect(ms).toBeLessThan(1500);
  await clock.run(backlog);
});

describe('a quota of 1,000 a minute', () => {
  /** Each call takes `weight`. While `isDown`, a proxy answers 502 with no headers. */
  function setUpQuota(weight, isDown = (_now) => false) {
    const used = new Map();
    return setUp(100, (_url, _init, now) => {
      if (isDown(now)) return new Response(null, { status: 502 });
      const minute = Math.floor(now / 60_000);
      const left = 1000 - used.set(minute, (used.get(minute) ?? 0) + weight).get(minute);
      const reset = Math.ceil(60 * (minute + 1) - now / 1000);
      const headers = { 'ratelimit-limit': 1000, 'ratelimit-remaining': Math.max(0, left), 'ratelimit-reset': reset };
      return new Response(null, { status: left < 0 ? 429 : 200, headers });
    });
  }

  test.each([2, 10])('is kept to although each call takes %i of it', async (weight) => {
    const { api, clock, sent } = setUpQuota(weight);
    expect((await clock.run(many(api, 1200))).every(({ ok }) => ok)).toBe(true);
    expect(sent.length).toBeLessThan(1200 * 1.1);
  });

  test('holds through errors that do not show it', async () => {
    const { api, clock } = setUpQuota(1, (now) => now > 59_000 && now < 90_000);
    const responses = await clock.run(many(api, 4000, '/users', { method: 'POST' }));
    // One window's calls, and then one each second.
    expect(responses.filter(({ ok }) => !ok).length).toBeLessThanOrEqual(1000 + 30);
  });
});

test('a limit whose bucket only refusals name is found like a hidden one', async () => {
  const used = new Map();
  const bucket = (name, limit, remaining, reset) => ({
    'x-ratelimit-bucket': name,
    'x-ratelimit-limit': limit,
    'x-ratelimit-remaining': remaining,
    'x-ratelimit-reset-after': reset,
  });
  const { api, clock } = setUp(100, (_url, _init, now) => {
    const window = Math.floor(now / 30_000);
    if (used.set(window, (used.get(window) ?? 0) + 1).get(window) <= 30)
      return new Response(null, { headers: bucket('a', 1000, 999, 0.001) });
    const seconds = 30 * (window + 1) - now / 1000;
    return new Response(null, {
      status: 429,
      headers: { ...bucket('b', 30, 0, seconds), 'retry-after': Math.ceil(seconds) },
    });
  });
  for (let call = 0; call < 300; call++) await clock.run(api.fetch('/messages'));
  expect(clock.now()).toBeLessThan(270_000 / 0.8);
});

test('a told limit holds although the odd call is slow to arrive', async () => {
  const [clock, random, arrivals] = [manualClock(0), seeded('uploads'), []];
  async function fetch() {
    await sleep(clock, random() < 0.05 ? 600 : 20);
    arrivals.push(clock.now());
    await sleep(clock, 50);
    return new Response();
  }
  await clock.run(many(createClient({ clock, fetch, baseUrl: API, limit: '10/s' }), 500));
  expect(arrivals.filter((at, index) => at - arrivals[index - 10] < 1000)).toEqual([]);
});

test("a new endpoint is tried before it waits long for another's spent quota", async () => {
  const headers = { 'ratelimit-limit': '1', 'ratelimit-remaining': '0', 'ratelimit-reset': '3000' };
  const { api, clock } = setUp(100, ({ pathname }) =>
    pathname === '/export' ? new Response(null, { headers }) : undefined,
  );
  await clock.run(api.fetch('/export'));
  await clock.run(many(api, 20, '/users'));
  expect(clock.now()).toBeLessThan(2000);
});

describe('models that share one limit', () => {
  /** Twenty calls in each ten seconds, whatever their bodies. */
  function setUpShared(isAdvertised) {
    const used = new Map();
    return setUp(100, (_url, _init, now) => {
      const window = Math.floor(now / 10_000);
      const count = used.set(window, (used.get(window) ?? 0) + 1).get(window);
      const reset = Math.ceil(10 * (window + 1) - now / 1000);
      const quota = { 'ratelimit-limit': 20, 'ratelimit-remaining': Math.max(0, 20 - count), 'ratelimit-reset': reset };
      const headers = { ...(isAdvertised && quota), ...(count > 20 && { 'retry-after': reset }) };
      return new Response(null, { status: count > 20 ? 429 : 200, headers });
    });
  }
  const ask = (api, model) => api.fetch('/quote', { method: 'POST', body: JSON.stringify({ model, input: 'x' }) });

  test.each([
    [3, 'advertised', 5],
    [300, 'advertised', 5],
    [300, 'hidden', 30],
  ])('%i of them keep to it if it is %s', async (models, kind, mostRefused) => {
    const { api, clock, sent } = setUpShared(kind === 'advertised');
    const responses = await clock.run(Promise.all(times(300, (id) => ask(api, `model-${id % models}`))));
    expect(responses.every(({ ok }) => ok)).toBe(true);
    expect(sent.length - 300).toBeLessThanOrEqual(mostRefused);
    expect(clock.now()).toBeLessThan(140_000 / 0.8);
  });

  test('models that are always refused hold up no other', async () => {
    const { api, clock } = setUp(100, (_url, { body }) => (body.includes('free') ? refusal(60) : undefined));
    for (const model of ['free-a', 'free-b', 'free-c']) ask(api, model);
    await clock.advance(1000);
    await clock.run(ask(api, 'paid'));
    expect(clock.now()).toBe(1100);
  });

  test('many models with no limit in common each end up with their own', async () => {
    const { api, clock } = setUp(100);
    await clock.run(Promise.all(times(200, (id) => ask(api, `model-${id % 10}`))));
    expect(new Set(api.explain().flatMap(({ model }) => model ?? [])).size).toBe(10);
  });
});

test('tokens that remain, with no word on time, are found to return each minute', async () => {
  const used = new Map();
  const { api, clock } = setUp(500, (_url, _init, now) => {
    const minute = Math.floor(now / 60_000);
    const left = 30_000 - used.set(minute, (used.get(minute) ?? 0) + 500).get(minute);
    return left < 0 ? refusal(60) : new Response(null, { headers: { 'x-ratelimit-remaining-tokens': `${left}` } });
  });
  const body = JSON.stringify({ model: 'a', messages: [{ role: 'user', content: 'Hi' }], max_tokens: 480 });
  for (let call = 0; call < 400; call++) await clock.run(api.fetch('/chat/completions', { method: 'POST', body }));
  expect(clock.now()).toBeLessThan(((400 / 60) * 60_000) / 0.8);
});

test('a quota of one call, with no word on time, is found like a hidden limit', async () => {
  const headers = { 'x-ratelimit-limit': '1', 'x-ratelimit-remaining': '0' };
  let freeAt = 0;
  const { api, clock, sent } = setUp(50, (_url, _init, now) => {
    if (now < freeAt) return new Response(null, { status: 429, headers });
    freeAt = now + 6000;
    return new Response(null, { headers });
  });
  expect((await clock.run(many(api, 200))).every(({ ok }) => ok)).toBe(true);
  expect(sent.length).toBeLessThan(200 * 1.15);
});

/** A client whose calls overtake each other on their way to `respond`. */
function overtaking(seed, respond) {
  const [clock, random, refusals] = [manualClock(0), seeded(`${seed}`), []];
  async function fetch() {
    await sleep(clock, 30 + Math.floor(30 * random()));
    const response = await respond(clock);
    if (!response.ok) refusals.push(clock.now());
    await sleep(clock, 30 + Math.floor(60 * random()));
    return response;
  }
  return { clock, refusals, api: createClient({ clock, fetch, baseUrl: API, logger: false, retry: { random } }) };
}

test.each([1, 2, 3])('the weight of calls is not forgotten when they overtake each other (%i)', async (seed) => {
  let [used, endsAt] = [0, 0];
  const { api, clock, refusals } = overtaking(seed, ({ now }) => {
    if (now() >= endsAt) [used, endsAt] = [0, now() + 60_000];
    used += 2;
    const headers = { 'x-ratelimit-limit': 200, 'x-ratelimit-remaining': Math.max(0, 200 - used) };
    const wait = { 'retry-after': Math.ceil((endsAt - now()) / 1000) };
    return new Response(null, used > 200 ? { status: 429, headers: { ...headers, ...wait } } : { headers });
  });
  await clock.run(many(api, 550));
  expect(refusals.length).toBeLessThan(550 * 0.05);
  expect(clock.now()).toBeLessThan(7 * 60_000);
});

test('a bare count that calls hold while they run is found as a limit on concurrency', async () => {
  let left = 700;
  const { api, clock, refusals } = overtaking(1, async (clock) => {
    if (left < 50) return new Response(null, { status: 403, headers: { 'x-rate-limit-remaining': '0.0' } });
    left -= 50;
    await sleep(clock, 300);
    left += 50;
    return new Response(null, { headers: { 'x-rate-limit-remaining': `${left}.0` } });
  });
  expect((await clock.run(many(api, 1000))).every(({ ok }) => ok)).toBe(true);
  expect(refusals.length).toBeLessThan(1000 * 0.05);
});

test.each([4, 7, 9])('a soft quota is tried although an overtaken answer still shows room (%i)', async (seed) => {
  let left = 200;
  const quota = { 'x-ratelimit-limit': 10_000, 'x-ratelimit-reset': 2_000_000 };
  const { api, clock } = overtaking(
    seed,
    () => new Response(null, { headers: { ...quota, 'x-ratelimit-remaining': Math.max(0, --left) } }),
  );
  expect((await clock.run(many(api, 600))).every(({ ok }) => ok)).toBe(true);
});
