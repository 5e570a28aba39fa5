import { setTimeout as sleep } from 'node:timers/promises';
import Fastify from 'fastify';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { digest } from '../../src/core/digest.js';
import { rateLimit } from '../../src/entries/fastify.js';
import { memoryStore } from '../../src/stores/memory/memory-store.js';
import { sqliteStore } from '../../src/stores/sql/sqlite/sqlite-store.js';
import { manualClock } from '../../src/testing/manual-clock.js';
import { guarded, times } from '../support/guarded.js';
import { bareGuard } from '../support/stores/controls-contract.js';
import { openWith } from '../support/stores/open.js';

const HOUR = { for: '1h' };
const api = { name: 'api', match: '/api', by: 'header:key', limit: ['2/min', '5/month'] };
const login = { name: 'login', match: '/login', by: ['ip', 'header:key'], limit: '1/min' };
const call = (key, more) => ({ path: '/api', key, ...more });
const hashOf = (key) => `sha256:${digest(key)}`;
const openSqlite = (options) => openWith((options) => sqliteStore(':memory:', options), options).store;

describe.each([
  ['memory', () => memoryStore()],
  ['a shared store', (clock) => openSqlite({ clock })],
])('on %s', (_, storeAt) => {
  function guardFor(rules, more) {
    const clock = manualClock(Date.UTC(2028, 1, 2));
    return { clock, ...bareGuard({ rules, ...more }, { clock, store: storeAt(clock) }) };
  }

  test('a block refuses a key under every rule until its end, charges nothing, and outlasts a reset', async () => {
    const guard = guardFor([api, login], { clients: [{ key: 'bad', exempt: true }] });
    await guard.block('bad', HOUR);
    await guard.block('worse', HOUR);
    await guard.reset('bad');
    const requests = [call('bad'), call('bad', { path: '/login' }), call('worse'), call('good')];
    expect(await guard.statuses(requests)).toEqual([429, 429, 429, 200]);
    await guard.clock.advance('1h');
    expect(await guard.statuses(requests)).toEqual([200, 200, 200, 200]);
    expect((await guard.usage('worse'))[1].used).toBe(1);
  });

  test('a block holds for any part of a key, also if another is left out, and a raise only for the leading one', async () => {
    const guard = guardFor([{ ...api, by: ['header:key', 'ip', 'header:user'] }]);
    await guard.block('ann', HOUR);
    await guard.block('acme', HOUR);
    await guard.raise('big', { limit: '4/min', ...HOUR });
    const requests = [
      call('a', { user: 'ann' }),
      { path: '/api', user: 'ann' },
      call('acme'),
      call('a', { user: 'bob' }),
    ];
    expect(await guard.statuses(requests)).toEqual([429, 429, 429, 200]);
    expect(await guard.statuses(times(3, call('a', { user: 'big' })))).toEqual([200, 200, 429]);
    expect(await guard.statuses(times(3, call('big')))).toEqual([200, 200, 429]);
    await guard.unblock('ann');
    expect(await guard.statuses([requests[0]])).toEqual([200]);
  });

  test('a control leaves alone a key that differs in case, except under rules that ignore case', async () => {
    const guard = guardFor([api, { name: 'account', match: '/accounts/:id', by: 'param:id', limit: '1/min' }]);
    await guard.block('Bob', HOUR);
    await guard.raise('Ann', { limit: '9/min', ...HOUR });
    expect(await guard.statuses([call('Bob'), call('bob'), { path: '/accounts/bob' }])).toEqual([429, 200, 429]);
    expect(await guard.statuses(times(3, call('Ann')))).toEqual([200, 200, 200]);
    expect(await guard.statuses(times(3, call('ann')))).toEqual([200, 200, 429]);

    for (const key of ['bob', 'BOB']) await guard.block(key, { for: '10min' });
    await guard.block('bOb', { for: '1s' });
    await guard.block('BOB', { for: '1s' });
    await guard.clock.advance('1min');
    expect(await guard.statuses(['Bob', 'bob', 'BOB', 'bOb'].map((key) => call(key)))).toEqual([429, 429, 200, 200]);
    await guard.unblock('Bob');
    expect(await guard.statuses([call('Bob'), call('bob')])).toEqual([200, 429]);
  });

  test('a control ends in every spelling that it was made for', async () => {
    const guard = guardFor([api, { name: 'account', match: '/accounts/:id', by: 'param:id', limit: '9/min' }]);
    const requests = [call('Bob'), { path: '/accounts/BOB' }];
    await guard.block('Bob', HOUR);
    expect(await guard.statuses(requests)).toEqual([429, 429]);
    await guard.unblock('bob');
    expect(await guard.statuses(requests)).toEqual([200, 200]);
  });

  test.each([
    [{ quota: '2/day' }, '3/day', 1],
    [{ quota: '2/month', resetDay: 15, timeZone: 'Asia/Tokyo' }, '3/month', 1],
    [{ quota: '2/month', resetDay: 15 }, { quota: '3/month', resetDay: 1 }, 3],
  ])('%j raised to %j goes on counting, unless the raise has its own calendar', async (usual, limit, more) => {
    const guard = guardFor([{ ...api, limit: usual }], { clients: [{ key: 'listed', limit }] });
    await guard.statuses(times(2, call('a')));
    const [{ resetMs }] = await guard.usage('a');
    await guard.raise('a', { limit, ...HOUR });
    expect(await guard.statuses(times(more + 1, call('a')))).toEqual([...times(more, 200), 429]);
    await guard.statuses([call('listed')]);
    expect((await guard.usage('listed'))[0].resetMs === resetMs).toBe(more === 1);
    await guard.clock.advance('1h');
    expect((await guard.usage('a'))[0].used).toBe(more === 1 ? 3 : 2);
  });

  test.each([
    ['192.0.2.1', '192.0.2.1', '192.0.2.2'],
    [{ address: '::ffff:192.0.2.1' }, '192.0.2.1', '192.0.2.2'],
    ['192.0.2.77/25', '192.0.2.1', '192.0.2.128'],
    ['2001:db8::1', '2001:db8:0:1::9', '2001:db8:1::1'],
    ['2001:db8::/32', '2001:db8:ff::1', '2001:db9::1'],
  ])('a block on %j stops every key from there', async (address, inside, outside) => {
    const guard = guardFor([api, { name: 'plain', match: '/plain', limit: '9/min' }]);
    const from = (peer) => [call('new', { peer }), { path: '/plain', peer }];
    await guard.block(address, HOUR);
    expect(await guard.statuses(from(inside), from(outside))).toEqual([429, 429, 200, 200]);
    await guard.unblock(address);
    expect(await guard.statuses(from(inside))).toEqual([200, 200]);
  });

  test('a block holds in any spelling, by hash, under one rule, and under a shadow rule', async () => {
    const bearer = { name: 'bearer', match: '/b', by: 'header:authorization', limit: '9/min', shadow: true };
    const guard = guardFor([api, login, bearer]);
    await guard.block('Bearer t', HOUR);
    await guard.block(hashOf('hashed'), HOUR);
    await guard.block('partly', { ...HOUR, rule: 'login' });
    await guard.block(['192.0.2.1', 'pair'], HOUR);
    const logins = ['partly', 'pair'].map((key) => ({ path: '/login', key }));
    expect(await guard.statuses({ path: '/b', authorization: 'bearer  t' }, call('hashed'), logins)).toEqual(
      times(4, 429),
    );
    expect(await guard.statuses(call('partly'), { ...logins[1], peer: '192.0.2.2' })).toEqual([200, 200]);
  });

  test('a raise leaves quotas and narrower rules alone, and ends', async () => {
    const guard = guardFor([api, login]);
    await guard.raise('vip', { limit: '100/min', for: '1min' });
    expect(await guard.statuses(times(6, call('vip')))).toEqual([...times(5, 200), 429]);
    expect(await guard.statuses(times(2, { path: '/login', key: 'vip' }))).toEqual([200, 429]);
    await guard.raise('vip', { rule: 'login', limit: '3/min', ...HOUR });
    await guard.clock.advance('1min');
    expect(await guard.statuses(times(4, { path: '/login', key: 'vip' }))).toEqual([200, 200, 200, 429]);
    expect((await guard.usage('vip')).map(({ limit }) => limit)).toEqual([2, 5]);
  });

  test('a raise of the quota keeps a raise of the rate, and a later one of the rate replaces it', async () => {
    const guard = guardFor([api]);
    const limits = async () => (await guard.usage('vip')).map(({ limit }) => limit);
    await guard.raise('vip', { limit: '50/min', ...HOUR });
    await guard.raise('vip', { limit: '500/month', ...HOUR });
    expect(await limits()).toEqual([50, 500]);
    await guard.raise('vip', { limit: '9/min', for: '1min' });
    expect(await limits()).toEqual([9, 500]);
    await guard.clock.advance('1min');
    expect(await limits()).toEqual([2, 500]);
  });

  test('a raise of a key of several parts goes to the rules that read as many', async () => {
    const guard = guardFor([api, login]);
    await guard.raise(['192.0.2.1', 'k'], { limit: '3/min', ...HOUR });
    expect(await guard.statuses(times(4, { path: '/login', key: 'k' }))).toEqual([200, 200, 200, 429]);
    await expect(guard.raise(['a', 'b'], { rule: 'api', limit: '3/min', ...HOUR })).rejects.toThrow('fits no rule');
  });

  test('a raise of an address holds for a plain rule, and is not had by sending the address as a key', async () => {
    const guard = guardFor([api, { name: 'plain', match: '/plain', limit: '2/min' }]);
    await guard.raise('192.0.2.9', { limit: '3/min', ...HOUR });
    expect(await guard.statuses(times(4, { path: '/plain', peer: '192.0.2.9' }))).toEqual([200, 200, 200, 429]);
    expect(await guard.statuses(times(3, call('192.0.2.9')))).toEqual([200, 200, 429]);
  });

  test("unblock lifts a rule's own block and keeps usage; a hash finds and resets the caller", async () => {
    const guard = guardFor([{ ...api, block: { after: 1, for: '1day' } }]);
    await guard.statuses(times(3, call('k')), call('quiet'));
    await guard.clock.advance('1min');
    expect(await guard.status(call('k'))).toBe(429);
    await guard.unblock(hashOf('k'));
    expect(await guard.status(call('k'))).toBe(200);
    expect((await guard.usage(hashOf('k')))[1].used).toBe(3);
    await guard.reset(hashOf('quiet'));
    expect((await guard.usage('quiet'))[1].used).toBe(0);
  });

  test('the hash that is shown for a key of several parts works in clients', async () => {
    const guard = guardFor([login]);
    await guard.statuses(times(2, { path: '/login', key: 'k' }));
    guard.update({ rules: [login], clients: [{ key: guard.stats().mostRefused[0].key, exempt: true }] });
    expect(await guard.status({ path: '/login', key: 'k' })).toBe(200);
  });
});

test('a blocked caller is told how long and not why, and the event has the reason and no key', async () => {
  const { guard, send, events } = await guarded({ rules: [api] });
  await guard.block('secret', { ...HOUR, reason: 'ticket 7' });
  const { status, headers, body } = await send('/api', { key: 'secret' });
  expect([status, headers['retry-after'], body.includes('ticket')]).toEqual([429, '3600', false]);
  expect(events).toMatchObject([
    { type: 'control', action: 'block', key: hashOf('secret'), reason: 'ticket 7', until: '2028-02-28T11:00:00.000Z' },
    { type: 'blocked', rule: 'api' },
  ]);
});

test.each([
  ['block', 'k', {}, /"for"/],
  ['block', 'k', undefined, /"for"/],
  ['block', 'k', { for: '5' }, /Invalid for "5": add a unit/],
  ['block', 'k', { for: Infinity }, /Invalid for/],
  ['block', 'k', { ...HOUR, rule: 'apu' }, /Invalid rule "apu": did you mean "api"/],
  ['block', 'k', { ...HOUR, rule: 'ip' }, /reads no key/],
  ['block', 'k', { ...HOUR, reason: 'x'.repeat(201) }, /Invalid reason/],
  ['block', 'k', { ...HOUR, until: 1 }, /Unknown option "until"/],
  ['block', '', HOUR, /Invalid key/],
  ['block', 'sha256:abc', HOUR, /64 hex digits/],
  ['block', '10.0.0.0/99', HOUR, /Invalid address/],
  ['raise', 'k', HOUR, /Give the new limit/],
  ['raise', 'k', { ...HOUR, limit: 'lots' }, /Invalid limit "lots"/],
  ['raise', 'k', { ...HOUR, limit: { rate: '9/min', unit: 'tokens' } }, /would change no limit/],
])('%s of %j with %j is refused, and changes nothing', async (action, key, options, message) => {
  const guard = bareGuard({ rules: [api, { name: 'ip', limit: '9/h' }] }, { store: memoryStore() });
  await expect(guard[action](key, options)).rejects.toThrow(message);
  expect(guard.guard.lookups()[0].controls.table.inForce(0)).toEqual([]);
});

test('a key that has passed is stopped by the next block, and keys that are nearly the same never hide one', async () => {
  const guard = bareGuard({ rules: [{ by: 'header:key', limit: '9/h', badKeys: false }] });
  const keys = times(4000, (index) => `k_${index.toString(2).padStart(12, '0')}`);
  const refused = () => keys.filter((key) => guard.guard.check({ key }).refusal);
  await guard.block('other', HOUR);
  expect(refused()).toEqual([]);
  const blocked = keys.filter((_, index) => index % 3 === 0);
  await Promise.all(blocked.map((key) => guard.block(key, HOUR)));
  expect([refused(), refused()]).toEqual([blocked, blocked]);
});

test('guards on one store keep their controls apart by name, and their raises by rule', async () => {
  const store = memoryStore();
  const [wide, narrow, named] = [
    bareGuard('9/min', { store }),
    bareGuard('1/min', { store }),
    bareGuard('9/min', { store, name: 'b' }),
  ];
  await wide.raise('192.0.2.1', { limit: '99/min', ...HOUR });
  expect(await narrow.statuses({}, {})).toEqual([200, 429]);
  await wide.block('192.0.2.2', HOUR);
  expect([await narrow.status({ peer: '192.0.2.2' }), await named.status({ peer: '192.0.2.2' })]).toEqual([429, 200]);
});

test('in Fastify, a block covers routes with limits of their own, and a raise only the one that it names', async () => {
  const app = Fastify();
  onTestFinished(() => app.close());
  const guard = rateLimit('5/min');
  await app.register(guard);
  app.get('/own', { config: { rateLimit: '1/min' } }, () => 'ok');
  const status = async () => (await app.inject('/own')).statusCode;
  await guard.raise('127.0.0.1', { limit: '9/min', ...HOUR });
  expect([await status(), await status()]).toEqual([200, 429]);
  await guard.raise('127.0.0.1', { rule: 'GET /own', limit: '9/min', ...HOUR });
  expect(await status()).toBe(200);
  await guard.block('127.0.0.1', HOUR);
  expect(await status()).toBe(429);
});

test('requests do not read the controls, except after a pause where no timer may', async () => {
  const store = openSqlite();
  store.pages.mayPoll = false;
  const read = vi.spyOn(store.pages, 'read');
  const guard = bareGuard('1000/min', { store });
  const since = performance.now();
  await guard.statuses(times(200, {}));
  expect(read.mock.calls.length).toBeLessThanOrEqual(1 + (performance.now() - since) / 300);
  await bareGuard('1000/min', { store: delegateTo(store) }).block('192.0.2.1', HOUR);
  await sleep(1000);
  expect(await guard.status({})).toBe(429);
});

/** The same states behind another object, as in another process. */
const delegateTo = (store) => ({
  shared: true,
  pages: store.pages,
  counter: store.counter.bind(store),
  stats: () => store.stats(),
});

test('controls that the store has lost are reported', async () => {
  const [store, events] = [openSqlite(), []];
  const guard = bareGuard('9/min', { store, logger: false, onEvent: (event) => events.push(event) });
  await guard.block('192.0.2.1', HOUR);
  await guard.status({});
  vi.spyOn(store.pages, 'read').mockResolvedValue([undefined]);
  await vi.waitFor(() => expect(events.at(-1).reason).toContain('lost its blocks and raises (1)'), 10_000);
});

test('controls of a later format are reported and left alone', async () => {
  const [store, events] = [openSqlite(), []];
  await store.pages.swap('controls:', ['head'], { expected: undefined, texts: ['{"version":2}'], ttlMs: 60_000 });
  const guard = bareGuard('1/min', { store, onEvent: (event) => events.push(event) });
  expect(await guard.status({})).toBe(200);
  expect(events).toMatchObject([{ type: 'failed', reason: expect.stringContaining('format 2') }]);
  await expect(guard.block('192.0.2.1', HOUR)).rejects.toThrow('Upgrade ratepact');
});
