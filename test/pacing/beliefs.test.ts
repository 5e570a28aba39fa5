import { describe, expect, test } from 'vitest';
import { API, always, simulate, startFake } from '../support/client.js';
import { arrivalOf, many, times } from '../support/pacing.js';
import { refusal, setUp } from '../support/provider.js';

const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
const answer = (status, headers = {}, body = '') => new Response(body, { status, headers });
const responding = (respond, more = {}) => ({ dialect: 'silent', respond, ...more });

async function timed(clock, job) {
  const startedAt = clock.now();
  await clock.run(job());
  return clock.now() - startedAt;
}

describe('a wrong belief ends', () => {
  test.each([
    [503, {}],
    [429, {}],
    [529, {}],
    [503, { limit: '1000/s' }],
  ])('two stray %is an hour apart teach nothing, with %j', async (status, options) => {
    const faults = [90, 120].map((at) => ({ at, status }));
    const { api, clock } = await simulate({ dialect: 'silent', latency: 50, faults }, options);
    expect(await timed(clock, () => many(api, 100))).toBeLessThan(2500);
    await clock.advance(HOUR);
    expect(await timed(clock, () => many(api, 100))).toBeLessThan(2500);
  });

  test('limit headers that came only with refusals do not hold calls to one at a time', async () => {
    let isStrict = true;
    const spent = { 'x-ratelimit-limit': '5', 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': '1' };
    const { api, clock } = await simulate(
      responding(() => (isStrict ? answer(429, spent) : answer(200)), { latency: 100 }),
    );
    const first = api.fetch('/items/0');
    await clock.advance(500);
    isStrict = false;
    await clock.run(first);
    await clock.advance(7 * DAY);
    expect(await timed(clock, () => many(api, 200))).toBeLessThan(3000);
  });

  test('Retry-After wins over a reset in twenty days', async () => {
    const headers = { 'retry-after': '1', 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': `${20 * 86_400}` };
    let count = 0;
    const { api, clock } = await simulate(responding(() => (count++ === 0 ? answer(429, headers) : answer(200))));
    const responses = await clock.run(many(api, 10));
    expect(responses.every(({ ok }) => ok)).toBe(true);
    expect(clock.now()).toBeLessThan(3000);
  });

  test('a pause of thirty days is tried after a minute, and ends when the call passes', async () => {
    const { call, clock, upstream } = await simulate({ faults: [{ at: 1, status: 503, retryAfter: 30 * DAY }] });
    expect((await call('/a')).status).toBe(503);
    await expect(call('/a')).rejects.toMatchObject({ reason: 'wait-too-long' });
    await clock.advance(MINUTE);
    expect([(await call('/a')).status, (await call('/a')).status, upstream.requests.length]).toEqual([200, 200, 3]);
  });

  test('a quota that only warns is ignored while calls pass', async () => {
    const over = () => answer(200, { 'sforce-limit-info': 'api-usage=15010/15000' });
    const { api, clock } = await simulate(responding(over, { latency: 50 }));
    expect(await timed(clock, () => many(api, 100))).toBeLessThan(2000);
  });

  test('a clock that is set back makes no wait longer', async () => {
    const { api, clock, upstream } = await simulate({ faults: [{ at: 1, status: 429, retryAfter: '5s' }] });
    clock.set(DAY);
    const first = api.fetch('/a');
    await clock.advance(1000);
    const second = api.fetch('/a');
    await clock.advance(0);
    expect(api.explain()).toMatchObject([{ nextAt: DAY + 5000 }]);
    clock.set(DAY - HOUR);
    expect(api.explain()).toMatchObject([{ nextAt: DAY - HOUR + 4000 }]);
    await clock.run(Promise.all([first, second]));
    expect(upstream.requests).toHaveLength(3);
  });
});

describe('a pause is no wider than its evidence', () => {
  const refusing = (pattern, wait) => {
    let isOver = false;
    const respond = ({ url }) =>
      pattern.test(url) && !isOver ? answer(429, { 'retry-after': `${wait}` }) : answer(200);
    return { fake: responding(respond, { latency: 20 }), end: () => (isOver = true) };
  };

  test('one endpoint waits, and the others go on', async () => {
    const { fake, end } = refusing(/search/, 60);
    const { api, clock, upstream } = await simulate(fake);
    const search = api.fetch('/search');
    await clock.advance(100);
    expect(await timed(clock, () => many(api, 50))).toBeLessThan(1000);
    end();
    await clock.run(search);
    expect(upstream.requests.at(-1)).toMatchObject({ path: '/search', at: expect.toSatisfy((at) => at >= MINUTE) });
  });

  test('when a second is refused too, all wait', async () => {
    const { fake, end } = refusing(/./, 60);
    const { api, clock, upstream } = await simulate(fake);
    const calls = Promise.all(['/a', '/b', '/c', '/d'].map((path) => many(api, 10, path)));
    await clock.advance(59_000);
    expect(upstream.requests).toHaveLength(2);
    end();
    expect((await clock.run(calls)).flat().every(({ ok }) => ok)).toBe(true);
  });

  test('a busy endpoint with a hidden limit does not hold up a quiet one', async () => {
    const fetch = (url, init) => (`${url}`.includes('/me') ? quiet : upstream).fetch(url, init);
    const limited = { dialect: 'retry-after', limit: { rate: '20/s', burst: 20 }, latency: 130 };
    const { api, clock, upstream } = await simulate(limited, { fetch });
    const quiet = await startFake({ clock, latency: 130 });
    const busy = many(api, 600);
    await clock.advance(10_000);
    expect(await timed(clock, () => api.fetch('/me'))).toBeLessThan(500);
    await clock.run(busy);
  });
});

describe('a spent daily quota', () => {
  test('ends the rest of a job unsent, with one warning, and one call a minute looks for its return', async () => {
    let isSpent = true;
    const headers = { 'content-type': 'application/json', 'x-hubspot-ratelimit-daily-remaining': '0' };
    const body = JSON.stringify({ errorType: 'RATE_LIMIT', policyName: 'DAILY' });
    const warnings = [];
    const logger = { debug() {}, info() {}, error() {}, warn: (...line) => warnings.push(line) };
    const fake = responding(() => (isSpent ? answer(429, headers, body) : answer(200)));
    const { api, call, clock, upstream, events } = await simulate(fake, { logger });
    await clock.run(Promise.allSettled(times(1000, (id) => api.fetch(`/contacts/${id}`))));
    expect([upstream.requests.length, clock.now(), warnings.length]).toEqual([1, 0, 1]);
    expect(events.filter(({ type, cause }) => type === 'gave-up' && cause === 'quota')).toHaveLength(1000);
    isSpent = false;
    await expect(call('/contacts/1')).rejects.toThrow(/quota is used up/);
    await clock.advance(MINUTE);
    expect((await call('/contacts/1')).ok).toBe(true);
    expect((await clock.run(many(api, 10, '/contacts'))).every(({ ok }) => ok)).toBe(true);
  });
});

describe('costs', () => {
  test("a call's cost in one unit leaves a rule's cost in another", async () => {
    const options = { rules: [{ limit: '10/min', cost: 10 }], cost: () => ({ tokens: 5 }) };
    const { api, clock, arrivals } = await simulate({}, options);
    await clock.run(many(api, 2));
    expect(arrivals()).toEqual([0, MINUTE]);
  });

  test("points count against GitHub's GraphQL quota", async () => {
    let [windowAt, used] = [0, 0];
    const { api, clock } = await simulate(
      responding(
        () => {
          if (clock.now() >= windowAt + HOUR) [windowAt, used] = [clock.now(), 0];
          const isRefused = used + 50 > 2000;
          if (!isRefused) used += 50;
          const reset = Math.ceil((windowAt + HOUR - clock.now()) / 1000);
          const quota = { limit: 2000, remaining: 2000 - used, reset, resource: 'graphql' };
          return answer(
            isRefused ? 403 : 200,
            Object.entries(quota).map(([name, value]) => [`x-ratelimit-${name}`, `${value}`]),
          );
        },
        { latency: 100 },
      ),
      { cost: () => ({ points: 50 }) },
    );
    clock.set(Date.UTC(2030, 0));
    await clock.run(many(api, 150, '/graphql'));
    expect(api.stats()).toMatchObject({ refused: 0, calls: 150 });
  });
});

test('GitHub never has more than its documented 100 calls in flight', async () => {
  const { api, clock, upstream } = await simulate({ dialect: 'github', limit: '5000/h', latency: 400 });
  await clock.run(many(api, 1500));
  const arrivals = upstream.requests.map(({ at }) => at);
  expect(arrivals.filter((at, index) => at < arrivals[index - 100] + 400)).toEqual([]);
  expect(clock.now()).toBeLessThan(10_000);
});

describe('explain', () => {
  test('shows told, advertised and inferred limits, and what calls wait for', async () => {
    const told = await simulate({}, { limit: '2/min' });
    const advertised = await simulate({ dialect: 'draft-8', limit: '2/min' });
    const inferred = await simulate({ dialect: 'retry-after', limit: '10/min', latency: 20 });
    for (const { api, clock } of [told, advertised, inferred]) {
      many(api, 100).catch(() => {});
      await clock.advance(190_000);
    }
    const shown = (source, limit) => [
      {
        origin: API,
        endpoints: ['GET /items/:id'],
        waitingFor: source,
        nextAt: expect.closeTo(241_500, -3.5),
        limits: [{ source, unit: 'requests', limit, windowMs: MINUTE }],
      },
    ];
    expect(told.api.explain()).toMatchObject(shown('told', 2));
    expect(advertised.api.explain()).toMatchObject(shown('advertised', 2));
    expect(inferred.api.explain()).toMatchObject(shown('inferred', 10));
    expect(told.api.explain()[0].waiting).toBe(92);
    expect(told.events.filter(({ type }) => type === 'waiting')).toHaveLength(1);
  });

  test('tells keys apart without showing them', async () => {
    const { api, call } = await simulate();
    for (const key of ['canary-1', 'canary-2']) await call('/a', { headers: { authorization: key } });
    expect(new Set(api.explain().map(({ keyHash }) => keyHash)).size).toBe(2);
    expect(JSON.stringify(api.explain())).not.toContain('canary');
  });
});

test('reset forgets a learned limit, and lets waiting calls go', async () => {
  const { api, clock, upstream } = await simulate(responding(() => answer(200, { ratelimit: '"a";r=0;t=3000' })));
  const calls = many(api, 2);
  await clock.advance(1000);
  api.reset();
  await clock.run(calls);
  expect(arrivalOf(upstream, '/items/1')).toBe(1000);
});

test('a refusal that found a limit uses up no retry, but one with no success before it does', async () => {
  const limited = await simulate({ dialect: 'retry-after', limit: '10/s', latency: 20 }, { retry: { retries: 1 } });
  expect((await limited.clock.run(many(limited.api, 100))).every(({ ok }) => ok)).toBe(true);
  const closed = await simulate({ faults: always(429, '1s') }, { retry: { retries: 1 } });
  await closed.call('/a');
  expect(closed.upstream.requests).toHaveLength(2);
});

test('what is known of idle keys is freed without another call', async () => {
  const { api, clock } = await simulate();
  await clock.run(Promise.all(times(100, (key) => api.fetch('/a', { rateLimit: { key: `${key}` } }))));
  expect(api.stats().scopes).toBe(100);
  await clock.advance(7 * MINUTE);
  expect(api.stats().scopes).toBe(0);
});

describe('a hidden limit of 1,000 points a minute', () => {
  function metered() {
    let [openedAt, used] = [-Infinity, 0];
    const provider = setUp(100, ({ searchParams }, _init, now) => {
      if (now >= openedAt + 60_000) [openedAt, used] = [now, 0];
      const points = Number(searchParams.get('points'));
      if (used + points > 1000) return refusal(Math.ceil((openedAt + 60_000 - now) / 1000));
      used += points;
    });
    const spend = async (count, points) => {
      const from = provider.clock.now();
      const call = () => provider.api.fetch(`/search?points=${points}`, { rateLimit: { cost: { points } } });
      const responses = await provider.clock.run(Promise.all(times(count, call)));
      expect(responses.filter(({ ok }) => !ok)).toEqual([]);
      return provider.clock.now() - from;
    };
    return { ...provider, spend };
  }

  test('that dear calls have met does not hold cheap ones to their number', async () => {
    const { clock, spend } = metered();
    await spend(20, 200);
    await clock.advance('10min');
    expect(await spend(500, 1)).toBeLessThan(30_000);
  });

  test('is still kept to by calls of the same cost', async () => {
    const { sent, spend } = metered();
    await spend(20, 200);
    const before = sent.length;
    await spend(40, 200);
    expect(sent.length - before).toBeLessThanOrEqual(42);
  });
});
