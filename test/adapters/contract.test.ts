import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { startRedis } from '../support/redis.mjs';
import { LIBRARIES, SUBJECTS } from './subjects.js';

let redis: Awaited<ReturnType<typeof startRedis>>;
beforeAll(async () => {
  redis = await startRedis();
});
afterAll(() => redis.stop());

/** Time for a server to notice a hang-up. On a slow machine the tests that wait it out are weaker, and still right. */
const HANG_UP_MS = 50;

const eventually = (check) => vi.waitFor(check, { timeout: 10_000, interval: 5 });
const bytes = (text) => new TextEncoder().encode(text);
const json = (body) => ({
  method: 'POST',
  headers: { 'content-type': 'application/json' },
  body: JSON.stringify(body),
});
const form = (query) => ({ method: 'POST', body: new URLSearchParams(query) });
const withKey = (key) => ({ headers: { 'x-api-key': key } });
const from = (address) => ({ headers: { 'x-forwarded-for': address } });

/** `/status/N` answers N, `/held` waits for `release()`, `/stream` leaves its body open, `/throw` throws, and `/cors` answers as to a preflight. */
async function start(subject, store, policy, options = {}) {
  const calls = [];
  const streams = [];
  let release: (value?: unknown) => void;
  const released = new Promise((resolve) => {
    release = resolve;
  });
  async function application(call) {
    calls.push(call);
    if (call.path.startsWith('/held')) await released;
    if (call.path === '/throw') throw new Error('from the handler');
    const open = (controller) => streams.push(controller) && controller.enqueue(bytes('first'));
    const body = call.path === '/stream' ? new ReadableStream({ start: open }) : 'ok';
    const status = Number(/\/status\/(\d+)/.exec(call.path)?.[1] ?? 200);
    const cors = call.path === '/cors' && { 'access-control-allow-methods': 'PUT' };
    return { status, headers: { 'content-type': 'text/plain', ...cors }, body };
  }
  const settings = store === 'Redis' ? { url: redis.url, prefix: randomUUID(), timeout: '20s' } : undefined;
  const whole = policy.limit ? { rules: [policy] } : policy;
  const { url, guard } = await SUBJECTS[subject](whole, { ...options, store: settings }, application);
  onTestFinished(() => release());
  const call = (path = '/', init = {}) => fetch(url + path, init);
  async function status(path, init) {
    const response = await call(path, init);
    await response.arrayBuffer();
    return response.status;
  }
  /** The statuses of calls made one after another. Each is a path, an init, or both. */
  async function statuses(...requests) {
    const seen = [];
    for (const request of requests) seen.push(await status(...(request.length ? [request].flat() : ['/', request])));
    return seen;
  }
  return { guard, calls, streams, release, call, status, statuses };
}

/** Nest awaits every verdict, so a store that answers later takes no other path through it. */
const storesFor = (subject) => (subject.startsWith('Nest') ? ['memory'] : ['memory', 'Redis']);
const on = (subjects) =>
  Object.keys(subjects).flatMap((subject) => storesFor(subject).map((store) => [subject, store]));

describe.each(on(SUBJECTS))('%s on %s', (subject, store) => {
  const guarded = (policy) => start(subject, store, policy);

  it('counts down, then refuses with a problem and without running the handler', async () => {
    const { call, calls, guard } = await guarded({ limit: '2/h' });
    expect(guard.stats().store.kind).toBe(store.toLowerCase());
    const [first, second, refused] = [await call(), await call(), await call()];
    expect(Object.fromEntries(first.headers)).toMatchObject({
      'content-type': expect.stringMatching(/^text\/plain/),
      'ratelimit-limit': '2',
      'ratelimit-remaining': '1',
      'ratelimit-reset': '3600',
      'ratelimit-policy': '2;w=3600',
    });
    expect([await first.text(), second.headers.get('ratelimit-remaining'), refused.status]).toEqual(['ok', '0', 429]);
    expect(Object.fromEntries(refused.headers)).toMatchObject({
      'content-type': 'application/problem+json',
      'cache-control': 'no-store',
      'ratelimit-remaining': '0',
      'ratelimit-reset': refused.headers.get('retry-after'),
      'retry-after': expect.stringMatching(/^3[56]\d\d$/),
    });
    expect(await refused.json()).toMatchObject({ status: 429, title: 'Too Many Requests' });
    expect(calls).toHaveLength(2);
  });

  it('admits exactly the limit from parallel calls', async () => {
    const { status } = await guarded({ limit: '5/h' });
    const seen = await Promise.all(Array.from({ length: 15 }, () => status()));
    expect(seen.sort()).toEqual([...Array(5).fill(200), ...Array(10).fill(429)]);
  });

  it('matches a path in every spelling, and HEAD as GET', async () => {
    const { statuses, call } = await guarded({ match: 'GET /search', limit: '1/h' });
    const spellings = ['/search?q=1', '/SEARCH', '/search/', '/%73earch', '//search', ['/search', { method: 'HEAD' }]];
    expect(await statuses('/search', ...spellings)).toEqual([200, ...spellings.map(() => 429)]);
    expect((await call('/other')).headers.has('ratelimit-limit')).toBe(false);
  });

  it('keeps keys apart, gives plans, and limits a caller without a key by address', async () => {
    const rules = [{ by: 'header:X-Api-Key', limit: '1/h', plans: { pro: '2/h' } }];
    const { statuses } = await guarded({ rules, clients: [{ key: 'paid', plan: 'pro' }] });
    expect(await statuses(...['a', 'a', 'b', 'paid', 'paid', 'paid'].map(withKey))).toEqual([
      200, 429, 200, 200, 200, 429,
    ]);
    expect(await statuses('/', '/')).toEqual([200, 429]);
  });

  it('reads a key from the query, and refuses two', async () => {
    const { statuses } = await guarded({ by: 'query:key', limit: '1/h' });
    expect(await statuses('/?key=a', '/?key=%61', '/?key=b', '/?key=c&key=a')).toEqual([200, 429, 200, 400]);
  });

  it('believes X-Forwarded-For only from a trusted proxy', async () => {
    const rules = [{ limit: '1/h' }];
    const callers = ['192.0.2.1', '192.0.2.2', '192.0.2.3, 192.0.2.1'].map(from);
    expect(await (await guarded({ rules, trustProxy: 0 })).statuses(...callers)).toEqual([200, 429, 429]);
    expect(await (await guarded({ rules, trustProxy: ['127.0.0.1'] })).statuses(...callers)).toEqual([200, 200, 429]);
  });

  it('lets pages read its headers, and lets preflights by a spent limit', async () => {
    const { call, status } = await guarded({ limit: '1/h' });
    const origin = 'https://app.example';
    for (const expected of [200, 429]) {
      const response = await call('/', { headers: { origin } });
      expect([response.status, response.headers.get('access-control-allow-origin')]).toEqual([expected, '*']);
      expect(response.headers.get('access-control-expose-headers').split(/, */)).toEqual(
        expect.arrayContaining(['Retry-After', 'RateLimit-Remaining', ...(expected === 200 ? ['X-Request-Id'] : [])]),
      );
    }
    const preflight = { method: 'OPTIONS', headers: { origin, 'access-control-request-method': 'GET' } };
    expect(await status('/', preflight)).toBe(200);
  });

  it('charges all matching rules or none, each its cost', async () => {
    const { statuses } = await guarded({ rules: [{ limit: '3/h' }, { match: '/export', limit: '10/h', cost: 6 }] });
    expect(await statuses('/export', '/export', '/', '/', '/')).toEqual([200, 429, 200, 200, 429]);
  });

  it('only reports what a shadow rule would refuse', async () => {
    const { statuses, guard } = await guarded({ limit: '1/h', shadow: true });
    expect(await statuses('/', '/')).toEqual([200, 200]);
    expect(guard.stats().rules[0].plans.default['shadow-refused']).toBe(1);
  });

  it('sheds low priority first', async () => {
    const { call, status, calls, release } = await guarded({ shed: { concurrency: 2, low: '/low', critical: '/pay' } });
    const held = call('/held');
    await eventually(() => expect(calls).toHaveLength(1));
    expect([await status('/low'), await status('/pay')]).toEqual([503, 200]);
    release();
    await (await held).text();
    await eventually(async () => expect(await status('/low')).toBe(200));
  });

  describe('logins', () => {
    const login = { by: 'body:email', limit: '2/h', count: 'failures' };
    const wrong = (init) => ['/status/401', init];

    it('count failures by account, in JSON and forms alike, and leave the body whole', async () => {
      const { statuses, calls } = await guarded(login);
      const guesses = [json({ email: 'a@example.com', password: 'pässword' }), form('email=+A@Example.com')];
      expect(await statuses(...[...guesses, guesses[0], json({ email: 'b@example.com' })].map(wrong))).toEqual([
        401, 401, 429, 401,
      ]);
      const { body } = calls[0];
      expect(typeof body === 'string' ? body : JSON.stringify(body)).toBe(guesses[0].body);
    });

    it('refund a success', async () => {
      const { call, status } = await guarded(login);
      for (let round = 0; round < 3; round++)
        await eventually(async () => expect(await status('/', json({ email: 'a' }))).toBe(200));
      expect((await call(...wrong(json({ email: 'a' })))).status).toBe(401);
    });

    it('let no more parallel guesses through than the limit', async () => {
      const { status, calls, release, guard } = await guarded(login);
      const guesses = Array.from({ length: 8 }, () => status('/held/status/401', json({ email: 'a' })));
      await eventually(() => expect([calls.length, guard.stats().rules[0].queue.waiting]).toEqual([2, 6]));
      release();
      expect((await Promise.all(guesses)).sort()).toEqual([401, 401, 429, 429, 429, 429, 429, 429]);
      expect(calls).toHaveLength(2);
    });

    it('neither refuse nor block a crowd of parallel successes', async () => {
      const { status, release, guard } = await guarded({ ...login, block: { after: 1, for: '1h' } });
      const crowd = Array.from({ length: 8 }, () => status('/held', json({ email: 'a' })));
      await eventually(() => expect(guard.stats().rules[0].queue.waiting).toBe(6));
      release();
      expect(await Promise.all(crowd)).toEqual(Array(8).fill(200));
    });

    it('refund a success while its body is still on its way', async () => {
      const { call, status } = await guarded({ ...login, limit: '1/h' });
      const download = await call('/stream', json({ email: 'a' }));
      expect([download.status, await status('/', json({ email: 'a' }))]).toEqual([200, 200]);
      await download.body.cancel();
    });

    it('keep a guess charged if its caller leaves before the answer', async () => {
      const { call, status, calls, release, guard } = await guarded({
        rules: [{ ...login, limit: '1/h' }],
        shed: { concurrency: 100 },
      });
      const leaving = new AbortController();
      const left = call('/held', { ...json({ email: 'a' }), signal: leaving.signal }).catch(() => {});
      await eventually(() => expect(calls).toHaveLength(1));
      leaving.abort();
      await left;
      await sleep(HANG_UP_MS);
      release();
      await eventually(() => expect(guard.stats().inFlight).toBe(0));
      expect(await status('/', json({ email: 'a' }))).toBe(429);
    });

    it('refuse an account that is not one plain value', async () => {
      const { statuses, calls } = await guarded(login);
      expect(await statuses(json({ email: ['a'] }), json({ email: { $ne: '' } }), form('email=a&email=b'))).toEqual([
        400, 400, 400,
      ]);
      expect(calls).toEqual([]);
    });
  });

  describe('a preflight', () => {
    const preflight = {
      method: 'OPTIONS',
      headers: { origin: 'https://app.test', 'access-control-request-method': 'PUT' },
    };
    const times = (count, value) => Array(count).fill(value);

    it('that is answered as one costs nothing, and passes when the limit is spent', async () => {
      const { statuses } = await guarded({ limit: '1/h' });
      expect(await statuses(...times(3, ['/cors', preflight]), '/', '/')).toEqual([200, 200, 200, 200, 429]);
      expect(await statuses(...times(130, ['/cors', preflight]))).toEqual(times(130, 200));
    });

    it('that the handler takes for a request is charged as one', async () => {
      const { statuses } = await guarded({ limit: '3/h' });
      expect(await statuses(...times(5, preflight), '/')).toEqual([200, 200, 200, 429, 429, 429]);
    });
  });

  it('charges no account for a caller that its address has shut out', async () => {
    const rules = [{ limit: '1/h' }, { by: 'body:email', limit: '9/h' }];
    const { statuses, guard } = await guarded({ rules });
    expect(await statuses(json({ email: 'a' }), json({ email: 'b' }))).toEqual([200, 429]);
    expect(guard.stats().rules.map(({ plans }) => plans.default.allowed)).toEqual([1, 1]);
  });

  it("gives an address its charge back when the account's rule refuses", async () => {
    const rules = [{ limit: '2/h' }, { by: 'body:email', limit: '1/h' }];
    const { statuses } = await guarded({ rules });
    expect(await statuses(...['a', 'a', 'a', 'b', 'c'].map((email) => json({ email })))).toEqual([
      200, 429, 429, 200, 429,
    ]);
  });

  describe('a concurrency slot', () => {
    const slot = { limit: { concurrency: 1 } };
    /** Frees once: the slot can be taken again, and by one caller only. */
    async function expectOneFreeSlot({ call, status }) {
      const holder = await eventually(async () => {
        const response = await call('/stream');
        if (response.status !== 200) throw new Error(await response.text());
        return response;
      });
      expect(await status()).toBe(429);
      await holder.body.cancel();
    }

    it.each([
      ['a plain answer', '/', {}],
      ['an answer to HEAD', '/', { method: 'HEAD' }],
      ['an error status', '/status/500', {}],
      ['a handler that throws', '/throw', {}],
    ])('is freed after %s', async (_, path, init) => {
      const app = await guarded(slot);
      await app.status(path, init);
      await expectOneFreeSlot(app);
    });

    it.each([
      ['ends', (stream) => stream.close()],
      ['fails', (stream) => stream.error(new Error('broken'))],
      ['is abandoned', (_, leaving) => leaving.abort()],
    ])('is held while a body streams, and freed when it %s', async (_, end) => {
      vi.spyOn(console, 'error').mockImplementation(() => {});
      onTestFinished(() => vi.restoreAllMocks());
      const app = await guarded(slot);
      const leaving = new AbortController();
      const reader = (await app.call('/stream', { signal: leaving.signal })).body.getReader();
      expect((await reader.read()).value).toEqual(bytes('first'));
      expect(await app.status()).toBe(429);
      end(app.streams[0], leaving);
      await reader.read().catch(() => {});
      await expectOneFreeSlot(app);
    });

    it('outlasts a caller that leaves, until the handler answers', async () => {
      const app = await guarded(slot);
      const leaving = new AbortController();
      app.call('/held', { signal: leaving.signal }).catch(() => {});
      await eventually(() => expect(app.calls).toHaveLength(1));
      leaving.abort();
      await sleep(HANG_UP_MS);
      expect(await app.status()).toBe(429);
      app.release();
      await expectOneFreeSlot(app);
    });

    it('goes to the next in the queue, past a caller who has left it', async () => {
      const { call, status, calls, release, guard } = await guarded({ ...slot, queue: { size: 2, maxWait: '20s' } });
      const waiting = (count) => eventually(() => expect(guard.stats().rules[0].queue.waiting).toBe(count));
      const first = status('/held');
      await eventually(() => expect(calls).toHaveLength(1));
      const leaving = new AbortController();
      call('/left', { signal: leaving.signal }).catch(() => {});
      await waiting(1);
      const next = status('/next');
      await waiting(2);
      leaving.abort();
      await waiting(1);
      release();
      expect([await first, await next]).toEqual([200, 200]);
      expect(calls.map(({ path }) => path)).toEqual(['/held', '/next']);
    });
  });
});

describe.each(on(LIBRARIES))('%s on %s, from code', (subject, store) => {
  const guarded = (policy, options) => start(subject, store, policy, options);

  it.each([
    [
      'throws',
      () => {
        throw new Error('boom');
      },
    ],
    ['rejects', () => Promise.reject(new Error('boom'))],
  ])('hands a callback that %s to the error handler, and serves nothing', async (_, broken) => {
    const limit = '1/h';
    const setups = [
      [{ limit, by: broken }],
      [{ limit, cost: broken }],
      ...['plan', 'skip', 'address'].map((name) => [{ limit }, { [name]: broken }]),
    ];
    for (const setup of setups) {
      const { call, calls } = await guarded(...setup);
      const response = await call();
      expect([response.status, calls.length]).toEqual([500, 0]);
      if (subject !== 'node:http') expect(await response.text()).toBe('handled boom');
    }
    const { statuses, calls } = await guarded({ limit }, { onRefusal: broken });
    expect([await statuses('/', '/'), calls.length]).toEqual([[200, 500], 1]);
  });

  it('serves nothing even if what a callback throws is no error', async () => {
    const { status, calls } = await guarded({ limit: '1/h', by: () => Promise.reject() });
    expect([await status(), calls.length]).toEqual([500, 0]);
  });

  it("gives callbacks the framework's own request, and awaits them", async () => {
    const seen = [];
    const by = async (request) => seen.push(request) && 'key';
    const onRefusal = vi.fn();
    const { statuses, calls } = await guarded(
      { limit: '1/h', by },
      { plan: async () => ({ limit: '2/h' }), onRefusal },
    );
    expect(await statuses('/', '/', '/')).toEqual([200, 200, 429]);
    expect(seen[0]).toBe(calls[0].request);
    expect(onRefusal.mock.calls[0][0]).toBe(seen[2]);
    expect(onRefusal.mock.calls[0][1]).toMatchObject({ allowed: false, limit: 2 });
  });

  it('answers 413 to a cost that can never fit', async () => {
    expect(await (await guarded({ limit: '10/h', cost: () => 11 })).status()).toBe(413);
    expect(await (await guarded({ limit: '10/h', cost: () => Infinity })).status()).toBe(413);
    const points = { rate: '10/h', burst: 20, unit: 'points' };
    expect(await (await guarded({ limit: points, cost: () => ({ points: 1e30 }) })).status()).toBe(413);
  });

  it('shows, settles, resets and updates usage', async () => {
    const { guard, status, calls } = await guarded({ name: 'api', limit: '10/h', cost: 8 });
    const remaining = async () => (await guard.usage('127.0.0.1'))[0].remaining;
    await status();
    expect(await remaining()).toBe(2);
    await guard.settle(calls[0].request, 3);
    expect(await remaining()).toBe(7);
    guard.update({ rules: [{ name: 'api', limit: '3/h' }] });
    expect(await status()).toBe(429);
    await guard.reset('127.0.0.1');
    expect(await status()).toBe(200);
    expect(guard.stats()).toMatchObject({ allowed: 2, refused: 1 });
  });
});

describe.each(on(LIBRARIES))('%s on %s, after a request', (subject, store) => {
  it.each([
    ['a plain limit', { limit: '2/h' }],
    ['a key', { by: 'header:x-api-key', limit: ['2/h', '9/day'] }],
  ])('tells its decision, and takes back its own charge once, under %s', async (_, rule) => {
    const { guard, statuses, calls } = await start(subject, store, rule);
    await statuses(withKey('a'), withKey('a'));
    expect(calls.map(({ request }) => guard.decisionOf(request))).toMatchObject([
      { allowed: true, used: 1, remaining: 1 },
      { allowed: true, used: 2, remaining: 0 },
    ]);
    await guard.refund(calls[1].request);
    await guard.refund(calls[1].request);
    expect(await statuses(withKey('a'), withKey('a'))).toEqual([200, 429]);
  });

  it('frees the slot of a handler that never answers after the timeout', async () => {
    const { call, calls, status } = await start(subject, store, { limit: { concurrency: 1 } }, { timeout: '20ms' });
    const leaving = new AbortController();
    call('/held', { signal: leaving.signal }).catch(() => {});
    await eventually(() => expect(calls).toHaveLength(1));
    leaving.abort();
    await eventually(async () => expect(await status()).toBe(200));
  });
});
