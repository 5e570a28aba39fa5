import { createHash, randomUUID } from 'node:crypto';
import { afterAll, describe, expect, it, onTestFinished } from 'vitest';
import { memoryStore } from '../../src/entries/index.js';
import { redisStore } from '../../src/entries/redis.js';
import { guarded, times, until } from '../support/guarded.js';
import { freePort } from '../support/ports.mjs';
import { startRedis } from '../support/redis.mjs';

const redis = await startRedis();
const store = redisStore({ url: redis.url, timeout: '10s' });
afterAll(async () => {
  await store.close();
  await redis.stop();
});

const sha256 = (text) => `sha256:${createHash('sha256').update(text).digest('hex')}`;
const byKey = { name: 'api', by: 'header:key', limit: '1/h' };
const keys = (...list) => list.map((key) => ({ key }));
const login = (email, status = 401) => ({ status, json: JSON.stringify({ email }).replace(/[^ -~]/g, escaped) });
const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;

it('an outage that denies everything blocks nobody', async () => {
  const down = redisStore({ url: `redis://127.0.0.1:${await freePort()}`, onFailure: 'deny' });
  onTestFinished(() => down.close());
  const api = await guarded({ rules: [{ limit: '5/h', block: { after: 1, for: '1h' } }] }, { store: down });
  expect(await api.send()).toMatchObject({ status: 503, headers: { 'retry-after': '1' } });
  expect(api.events.map(({ type }) => type)).toEqual(['store-down', 'unavailable']);
});

it('keeps equal unnamed guards apart on two store objects for one Redis, also after a restart', async () => {
  const prefix = randomUUID();
  const join = () => {
    const own = redisStore({ url: redis.url, prefix, timeout: '10s' });
    onTestFinished(() => own.close());
    return guarded('1/week', { store: own });
  };
  const [login, code] = [await join(), await join()];
  expect([await login.statuses('/', '/'), await code.statuses('/')]).toEqual([[200, 429], [200]]);
  await login.guard.reset('127.0.0.1');
  const restarted = [await join(), await join()];
  expect([await restarted[0].statuses('/'), await restarted[1].statuses('/')]).toEqual([[200], [429]]);
});

it('shows slots in the numbered headers only when they refuse, and then beside no policy', async () => {
  const api = await guarded({ headers: ['draft-6', 'legacy'], rules: [{ limit: ['50/min', { concurrency: 2 }] }] });
  expect((await api.send()).headers).toMatchObject({
    'ratelimit-limit': '50',
    'ratelimit-remaining': '49',
    'ratelimit-policy': '50;w=60',
    'x-ratelimit-limit': '50',
  });
  const sent = times(2, () => api.send('/', { hold: 1 }));
  await until(() => api.held.length, 2);
  const { headers } = await api.send();
  expect(headers).toMatchObject({ 'ratelimit-limit': '2', 'ratelimit-remaining': '0', 'retry-after': '1' });
  expect(headers).not.toHaveProperty('ratelimit-policy');
  for (const response of api.held) response.end();
  await Promise.all(sent);
});

describe.each(['memory', 'Redis'])('on %s', (kind) => {
  /** Guards of one test share a name, like the processes of a fleet. */
  function fleet() {
    const shared = { name: randomUUID(), store: kind === 'memory' ? memoryStore() : store };
    return (policy, options) => guarded(policy, { ...shared, ...options });
  }
  const start = (policy, options) => fleet()(policy, options);
  const remaining = async (api, key = '127.0.0.1', options = {}) =>
    (await api.guard.usage(key, options)).map((decision) => decision.remaining);

  it('admits exactly the limit of 1,000 concurrent calls to two servers', async () => {
    const join = fleet();
    const apis = [await join('100/h'), await join('100/h')];
    const answers = await Promise.all(times(1000, (index) => apis[index % 2].send()));
    expect(answers.filter(({ status }) => status === 200)).toHaveLength(100);
    expect(answers.filter(({ status }) => status === 429)).toHaveLength(900);
  });

  it('applies all matching rules or none, and charges no refusal', async () => {
    const cost = ({ url }) => Number(url.slice(1));
    const api = await start({ rules: [{ limit: '10/h' }, { limit: '20/h', cost }] });
    expect(await api.statuses('/15', '/10', '/5')).toEqual([200, 429, 200]);
    const tooLarge = await api.send('/21');
    expect([tooLarge.status, tooLarge.headers['retry-after']]).toEqual([413, undefined]);
    expect(await remaining(api)).toEqual([8, 0]);
  });

  describe('keys', () => {
    it('never block each other, and fall back to an address that no key can name', async () => {
      const api = await start({ rules: [byKey] });
      const long = 'k'.repeat(500);
      expect(await api.statuses(keys('a', 'b', 'a', long, `${long}2`, long))).toEqual([200, 200, 429, 200, 200, 429]);
      expect(await api.statuses(keys('127.0.0.1'), {}, keys(''))).toEqual([200, 200, 429]);
      expect(await remaining(api, { address: '::ffff:127.0.0.1' })).toEqual([0]);
    });

    it('have one spelling, and are refused when repeated', async () => {
      const query = await start({ rules: [{ ...byKey, by: 'query:k' }] });
      expect(await query.statuses('/?k=a', '/?x=1&%6B=%61', '/?k=b&k=c')).toEqual([200, 429, 400]);
      const header = await start({ rules: [{ ...byKey, by: 'Header:Authorization' }] });
      const sent = ['Bearer a', 'bearer   a', 'Token a', ['Bearer b', 'Bearer a']].map((authorization) => ({
        authorization,
      }));
      expect(await header.statuses(sent)).toEqual([200, 429, 429, 400]);
      expect(await remaining(header, 'Bearer a')).toEqual([0]);
    });

    it('are refused when another spelling of their name could give a server a second one', async () => {
      const query = await start({ rules: [{ ...byKey, by: 'query:a_k' }] });
      const targets = ['A_K', 'a_k[]', 'a.k', '+a_k', 'ak'].map((name) => `/?a_k=invented&${name}=real`);
      expect(await query.statuses(...targets)).toEqual([400, 400, 400, 400, 200]);
      const body = await start({ rules: [{ ...byKey, by: 'body:a_k' }] });
      const bodies = [' a_k', 'a.k', 'ak'].map((name) => ({ json: JSON.stringify({ a_k: 'x', [name]: 'real' }) }));
      expect(await body.statuses(bodies)).toEqual([400, 400, 200]);
      const header = await start({ rules: [{ ...byKey, by: 'header:a-k' }] });
      expect(await header.statuses([{ 'a-k': 'invented', a_k: 'real' }, { 'a-k': 'real' }])).toEqual([400, 200]);
    });

    it('may have several parts, or be shared by all', async () => {
      const api = await start({
        rules: [
          { ...byKey, by: ['header:key', 'ip'] },
          { by: 'global', limit: '3/h' },
        ],
      });
      const sent = ['192.0.2.1', '192.0.2.1', '192.0.2.2', '192.0.2.3', '192.0.2.4'].map((peer) => ({
        peer,
        key: 'a',
      }));
      expect(await api.statuses(sent)).toEqual([200, 429, 200, 200, 429]);
      await api.guard.reset(['a', '192.0.2.1']);
      expect(await remaining(api, ['a', '192.0.2.1'])).toEqual([1, 0]);
    });

    it('appear only as hashes in events and stats', async () => {
      const api = await start({ rules: [byKey] });
      await api.statuses(keys('secret', 'secret', 'secret'), {}, {});
      expect(api.events[0]).toMatchObject({ type: 'refused', rule: 'api', plan: 'default', key: sha256('secret') });
      expect(api.guard.stats().mostRefused).toEqual([
        { rule: 'api', key: sha256('secret'), count: 2 },
        { rule: 'api', key: '127.0.0.1', count: 1 },
      ]);
    });
  });

  describe('invented keys', () => {
    const policy = {
      rules: [{ ...byKey, limit: '9/h', badKeys: '2/h' }],
      clients: [{ key: 'listed', plan: 'default' }],
    };
    const bad = (...list) => list.map((key) => ({ key, status: 401 }));

    it('bar new keys from their address alone, in every process', async () => {
      const join = fleet();
      const [api, other] = [await join(policy), await join(policy)];
      expect(await api.statuses(keys('a', 'b', 'c'), bad('a', 'x', 'x', 'x', 'y'))).toEqual([
        ...times(3, 200),
        ...times(5, 401),
      ]);
      expect(await other.statuses(keys('z', 'z', 'a', 'listed'), { key: 'z', peer: '192.0.2.1' })).toEqual([
        429, 429, 200, 200, 200,
      ]);
      expect(other.events[0]).toMatchObject({ type: 'bad-keys', key: '127.0.0.1' });
      await api.guard.reset({ address: '127.0.0.1' });
      expect(await other.statuses(keys('new'))).toEqual([200]);
    });

    it('count once when one bad key comes many times at once', async () => {
      const api = await start(policy);
      await Promise.all(times(9, () => api.send('/', { key: 'x', status: 401 })));
      expect(await api.statuses(keys('new'))).toEqual([200]);
    });

    it('count when an error that says nothing about the key came first', async () => {
      const api = await start(policy);
      const missing = ['x', 'y', 'z', 'valid'].map((key) => ({ key, status: 404 }));
      expect(await api.statuses([...missing, ...missing])).toEqual(times(8, 404));
      expect(await api.statuses(keys('valid'), bad('x', 'x', 'y', 'z'), keys('valid'))).toEqual([
        200, 401, 401, 401, 429, 200,
      ]);
    });

    it('count when that error came from another process', async () => {
      const join = fleet();
      const [api, other] = [await join(policy), await join(policy)];
      await api.statuses(
        ['x', 'y', 'z', 'valid'].map((key) => ({ key, status: 404 })),
        keys('valid'),
      );
      expect(await other.statuses(bad('x', 'x', 'y', 'z'), keys('valid'))).toEqual([401, 401, 401, 429, 200]);
    });

    it('count while their first request awaits its answer', async () => {
      const api = await start(policy);
      const sent = ['x', 'y'].map((key) => api.send('/', { key, status: 404, hold: 1 }));
      await until(() => api.held.length, 2);
      expect(await api.statuses(bad('x', 'y', 'z'))).toEqual([401, 401, 429]);
      for (const response of api.held) response.end();
      await Promise.all(sent);
    });

    it('count when their caller hangs up before the answer', async () => {
      const api = await start(policy);
      const leaving = new AbortController();
      const sent = ['x', 'y'].map((key) => api.send('/', { key, hold: 1, signal: leaving.signal }));
      await until(() => api.held.length, 2);
      leaving.abort();
      await Promise.allSettled(sent);
      await until(() => api.held.every(({ closed }) => closed), true);
      expect(await api.statuses(keys('new'))).toEqual([429]);
    });

    it('are counted by default, unless that is turned off', async () => {
      const invented = bad(...times(101, (index) => `k${index}`));
      expect((await (await start({ rules: [byKey] })).statuses(invented)).slice(99)).toEqual([401, 429]);
      expect((await (await start({ rules: [{ ...byKey, badKeys: false }] })).statuses(invented)).at(-1)).toBe(401);
    });
  });

  describe('plans and exceptions', () => {
    const rules = [{ ...byKey, plans: { pro: '3/h' } }];
    const limitsOf = (api, ...requests) =>
      Promise.all(requests.map(async (init) => (await api.send('/', init)).headers['ratelimit-limit']));

    it('come from clients, the most particular first', async () => {
      const clients = [
        { key: 'acme', plan: 'pro' },
        { key: sha256('hidden').toUpperCase(), plan: 'pro' },
        { key: 'partner', limit: '6/h' },
        { key: 'partner', rule: 'api', limit: '7/h', reason: 'Launch week', until: '2999-01-01' },
        { key: 'past', exempt: true, until: '2001-01-01T00:00Z' },
        { address: '192.0.2.0/24', exempt: true },
        { address: '192.0.2.9', limit: '8/h' },
        { address: '2001:db8::/32', plan: 'pro' },
      ];
      const api = await start({ rules, clients });
      const sent = keys('acme', 'hidden', sha256('hidden'), 'partner', 'past', '192.0.2.1');
      expect(await limitsOf(api, ...sent)).toEqual(['3', '3', '1', '7', '1', '1']);
      const peers = ['192.0.2.1', '192.0.2.9'].map((peer) => ({ peer, key: 'acme' }));
      expect(await limitsOf(api, ...peers, { peer: '2001:db8:1::1' })).toEqual([undefined, '8', '3']);
      expect(await remaining(api, 'partner')).toEqual([6]);
    });

    it('come from the callback, and usage survives a change', async () => {
      const plan = async ({ headers }, rule) => (headers.own ? { limit: headers.own } : rule === 'api' && headers.plan);
      const api = await start({ rules }, { plan });
      const sent = [{ plan: 'free' }, {}, { plan: 'pro' }, { own: '2/h' }, { own: '4/h' }, { plan: 'pro' }];
      expect(await api.statuses(sent.map((init) => ({ key: 'a', ...init })))).toEqual([200, 429, 200, 429, 200, 429]);
      expect(await remaining(api, 'a', { plan: { limit: '9/h' } })).toEqual([6]);
      expect(api.guard.stats().rules[0].plans).toMatchObject({
        pro: { allowed: 1, refused: 1 },
        custom: { allowed: 1 },
      });
    });
  });

  describe('logins', () => {
    const account = { name: 'account', by: 'body:email', limit: '2/h', count: 'failures' };

    it('count only failures, under one spelling of the account', async () => {
      const api = await start({ rules: [account] });
      const tries = [...times(3, login('a@x.org', 200)), login(' A@X.org'), login('ａ@x.org'), login('a@x.org', 200)];
      expect(await api.statuses(tries, login('b@x.org'))).toEqual([200, 200, 200, 401, 401, 429, 401]);
      await api.guard.reset('A@x.org');
      expect(await api.statuses(login('a@x.org', 200))).toEqual([200]);
    });

    it('refuse a value that a server could read in another way', async () => {
      const api = await start({ rules: [account] });
      const bodies = [{ email: ['a'] }, { email: { $ne: 1 } }, { email: 'a', EMAIL: 'b' }, { 'email[]': 'a' }];
      expect(await api.statuses(bodies.map((body) => ({ json: JSON.stringify(body) })))).toEqual(times(4, 400));
      const nested = await start({ rules: [{ by: 'body:user.email', limit: '1/h' }] });
      expect(await nested.statuses({ json: '{"user":{"email":"a"}}' }, { json: '{"user[email]":"a"}' })).toEqual([
        200, 429,
      ]);
    });

    it('find an item of a list by its number', async () => {
      const api = await start({ rules: [{ by: 'body:users.0.email', limit: '1/h' }] });
      const bodies = ['a', 'b', 'A'].map((email) => ({ json: JSON.stringify({ users: [{ email }] }) }));
      expect(await api.statuses(bodies)).toEqual([200, 200, 429]);
    });

    it('let no more parallel guesses through than failures are allowed, even if they hang up', async () => {
      const api = await start({ rules: [{ ...account, limit: '5/h' }] });
      const leaving = new AbortController();
      const guesses = times(9, () => api.send('/', { ...login('a', 200), hold: 1, signal: leaving.signal }));
      await until(() => [api.held.length, api.guard.stats().rules[0].queue.waiting], [5, 4]);
      leaving.abort();
      await Promise.allSettled(guesses);
      await until(() => api.held.every(({ closed }) => closed), true);
      expect(await remaining(api, 'a')).toEqual([0]);
    });

    it('count only the listed statuses', async () => {
      const api = await start({ rules: [{ limit: '10/h', cost: 2, count: [401] }] });
      await api.statuses({ status: 422 }, { status: 401 });
      expect(await remaining(api)).toEqual([8]);
    });
  });

  it('blocks after repeated refusals, until a reset', async () => {
    const api = await start({ rules: [{ ...byKey, limit: '1/min', block: { after: 3, for: '1000000000s' } }] });
    await api.statuses(keys('a', 'a', 'b'));
    expect(Number((await api.send('/', { key: 'a' })).headers['retry-after'])).toBeLessThanOrEqual(60);
    expect((await api.send('/', { key: 'a' })).headers).toMatchObject({
      'retry-after': '1000000000',
      'ratelimit-limit': '1',
    });
    expect(await api.statuses(keys('a', 'c'))).toEqual([429, 200]);
    expect(api.events.map(({ type }) => type)).toEqual(['refused', 'refused', 'block-started', 'refused', 'blocked']);
    expect((await api.guard.usage('a'))[0].retryAfterMs).toBeGreaterThan(1e11);
    await api.guard.reset('a');
    expect(await api.statuses(keys('a', 'a', 'b'))).toEqual([200, 429, 429]);
    expect((await api.guard.usage('a'))[0].retryAfterMs).toBeLessThanOrEqual(60_000);
  });

  it.each(['end', 'destroy'])('frees a concurrency slot on %s', async (way) => {
    const api = await start({ concurrency: 1 });
    const first = api.send('/', { hold: 1 }).catch(() => {});
    await until(() => api.held.length, 1);
    expect(await api.send()).toMatchObject({ status: 429, headers: { 'retry-after': '1' } });
    api.held[0][way]();
    await first;
    await until(() => api.held[0].closed, true);
    expect(await api.statuses('/', '/')).toEqual([200, 200]);
  });

  it('serves a queue when a slot is freed', async () => {
    const api = await start({ rules: [{ limit: { concurrency: 1 }, queue: { size: 1, maxWait: '1min' } }] });
    const first = api.send('/', { hold: 1 });
    await until(() => api.held.length, 1);
    const others = [api.send(), api.send()];
    expect((await Promise.race(others)).status).toBe(429);
    api.held[0].end();
    expect((await Promise.all([first, ...others])).map(({ status }) => status).sort()).toEqual([200, 200, 429]);
  });

  it('lets a shadow rule report, and never refuse, fail or show', async () => {
    const broken = { limit: '1/h', shadow: true, by: () => Promise.reject(new Error('broken')) };
    const api = await start({ rules: [{ ...byKey, shadow: true }, { limit: '4/h' }, { ...broken, match: '/b' }] });
    expect(await api.statuses(keys('a', 'a', ['a', 'b']))).toEqual([200, 200, 200]);
    expect(await api.send('/b')).toMatchObject({ status: 200, headers: { 'ratelimit-policy': '4;w=3600' } });
    expect(api.events.map(({ type }) => type)).toEqual(['shadow-refused', 'shadow-refused', 'failed']);
    expect(api.guard.stats().rules[0].plans.default).toMatchObject({ allowed: 2, 'shadow-refused': 2, refused: 0 });
  });

  it('settles a cost once, as a refund or a debt, on the rules that count it', async () => {
    const llm = { limit: ['9/h', { rate: '100/h', unit: 'tokens' }], cost: { tokens: 50 } };
    const api = await start({ rules: [{ limit: '9/h' }, llm] });
    await api.statuses('/', '/');
    await api.guard.settle(api.served[0], { tokens: 10 });
    await api.guard.settle(api.served[0], { tokens: 0 });
    expect(await remaining(api)).toEqual([7, 7, 40]);
    await expect(api.guard.settle(api.served[1], { token: 1 })).rejects.toThrow('did you mean "tokens"');
    await expect(api.guard.settle(api.served[1], 5)).rejects.toThrow('name its unit');
    await api.guard.settle(api.served[1], { tokens: 500 });
    expect(await remaining(api)).toEqual([7, 7, 0]);
  });

  it('keeps usage and counts through an update, and the old policy after a bad one', async () => {
    const api = await start('2/h', { name: undefined });
    await api.statuses('/', '/');
    api.guard.update('2/h');
    expect(() => api.guard.update('4/hh')).toThrow('hh');
    expect(await api.statuses('/')).toEqual([429]);
    api.guard.update({ rules: [{ match: '/new', limit: '1/h' }, { limit: '4/h' }] });
    expect(await api.statuses('/', '/', '/')).toEqual([200, 200, 429]);
    expect(api.guard.stats().rules[1].plans.default).toMatchObject({ allowed: 4, refused: 2 });
  });

  it('keeps different unnamed limits on one store apart', async () => {
    const join = fleet();
    const [one, other] = [await join('1/day', { name: undefined }), await join('2/day', { name: undefined })];
    expect([await one.statuses('/', '/'), await other.statuses('/', '/')]).toEqual([
      [200, 429],
      [200, 200],
    ]);
  });

  it('keeps equal unnamed guards on one store apart, also through an update', async () => {
    const join = fleet();
    const [login, contact] = [await join('3/week', { name: undefined }), await join('3/week', { name: undefined })];
    expect(await login.statuses(times(4, '/'))).toEqual([200, 200, 200, 429]);
    expect(await contact.statuses(times(2, '/'))).toEqual([200, 200]);
    contact.guard.update({ rules: [] });
    contact.guard.update('3/week');
    expect(await contact.statuses(times(2, '/'))).toEqual([200, 429]);
  });

  it('limits with an unnamed guard that is made anew for each request', async () => {
    const join = fleet();
    const statuses = [];
    for (let made = 0; made < 3; made++) {
      const api = await join('2/week', { name: undefined });
      await join('2/week', { name: undefined });
      statuses.push(...(await api.statuses('/')));
    }
    expect(statuses).toEqual([200, 200, 429]);
  });

  it('refunds under one rule, and what is left after settling', async () => {
    const api = await start({
      rules: [
        { name: 'calls', limit: '9/h' },
        { name: 'work', limit: '90/h', cost: 10 },
      ],
    });
    await api.statuses('/', '/');
    await api.guard.settle(api.served[0], 4);
    await api.guard.refund(api.served[0], { rule: 'work' });
    await api.guard.settle(api.served[0], 50);
    expect(await remaining(api)).toEqual([7, 80]);
    await expect(api.guard.refund(api.served[0], { rule: 'wrok' })).rejects.toThrow('did you mean "work"');
  });

  it('names what is wrong with a call to usage', async () => {
    const { guard } = await start({ rules: [{ name: 'api', limit: '1/h' }] });
    await expect(guard.usage('192.0.2.1', { rule: 'apy' })).rejects.toThrow('did you mean "api"');
    await expect(guard.usage('k_secret')).rejects.toThrow('Invalid key: it fits no rule. Give a value for ip.');
    await expect(guard.reset(undefined)).rejects.toThrow('Invalid key');
  });
});

it('writes no key to Redis in the clear', async () => {
  const api = await guarded({ rules: [{ ...byKey, block: { after: 1, for: '1h' } }] }, { store, name: 'hashing' });
  await api.statuses(keys('canary', 'canary'));
  expect(await redis.command('KEYS', '*hashing*')).not.toEqual([]);
  expect(await redis.command('KEYS', '*canary*')).toEqual([]);
});

it('finds the usage that 0.1.0 stored for an unnamed guard, under the first of two equal ones', async () => {
  const own = redisStore({ url: redis.url, prefix: 'old:', timeout: '10s' });
  onTestFinished(() => own.close());
  const guards = [await guarded('5/month', { store: own }), await guarded('5/month', { store: own })];
  for (const { send } of guards) await send();
  expect(await redis.command('KEYS', 'old:*')).toContain(
    'old:guard::default:93ce65543391:ip|quota:month:1:utc|127.0.0.1',
  );
});

it('gives a store of your own no key in the clear', async () => {
  const [memory, keysSeen] = [memoryStore(), []];
  const own = { shared: false, counter: (...args) => memory.counter(...args), peek: (claims) => memory.peek(claims) };
  const take = (claims) => keysSeen.push(...claims.map(({ key }) => key)) && memory.take(claims);
  await (await guarded({ rules: [byKey] }, { store: { ...own, take } })).statuses(keys('canary'));
  expect(keysSeen).toContain(sha256('canary').slice('sha256:'.length));
  expect(keysSeen.join()).not.toContain('canary');
});
