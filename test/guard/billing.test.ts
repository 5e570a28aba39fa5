import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { serve as serveHono } from '@hono/node-server';
import express from 'express';
import Fastify from 'fastify';
import { Hono } from 'hono';
import { afterAll, describe, expect, it, onTestFinished } from 'vitest';
import { rateLimit as forExpress } from '../../src/entries/express.js';
import { rateLimit as forFastify } from '../../src/entries/fastify.js';
import { rateLimit as forHono } from '../../src/entries/hono.js';
import { memoryStore } from '../../src/entries/index.js';
import { postgresStore } from '../../src/entries/postgres.js';
import { redisStore } from '../../src/entries/redis.js';
import { sqliteStore } from '../../src/entries/sqlite.js';
import { rateLimit } from '../../src/entries/web.js';
import { lookupsOf } from '../../src/guard/lookup/find.js';
import { listUsage, usageOfKeys } from '../../src/guard/lookup/listing.js';
import { parseLimits } from '../../src/limits/parse.js';
import { manualClock } from '../../src/testing/manual-clock.js';
import { times } from '../support/guarded.js';
import { startPostgres } from '../support/postgres.mjs';
import { startRedis } from '../support/redis.mjs';
import { serve } from '../support/serve.js';
import { openWith } from '../support/stores/open.js';

const [redis, postgres] = await Promise.all([startRedis(), startPostgres()]);
const folder = mkdtempSync(join(tmpdir(), 'ratepact-'));
afterAll(async () => {
  await Promise.all([redis.stop(), postgres.stop()]);
  rmSync(folder, { recursive: true });
});

const shared = (create) => (clock) => openWith(create, { clock }).store;
const STORES = {
  memory: () => memoryStore(),
  Redis: shared((options) => redisStore(redis.url, options)),
  SQLite: shared((options) => sqliteStore(join(folder, 'limits.db'), options)),
  PostgreSQL: shared((options) => postgresStore(postgres.url, options)),
};

/** Two guards on one store. A request's `cost` header is its cost, and `actual` what it is settled at, at `endsAt`. */
function fleet(openStore, rule, start = '2028-01-20') {
  const clock = manualClock(new Date(start));
  const [store, events] = [openStore(clock), []];
  const cost = ({ headers }) => Number(headers.get('cost'));
  const policy = { rules: [{ name: 'api', by: 'global', cost, ...rule }] };
  const onEvent = (event) => event.type === 'quota-threshold' && events.push(event);
  let plan: string | undefined;
  const guards = times(2, () => rateLimit(policy, { store, clock, onEvent, plan: () => plan }));
  let turn = 0;
  async function spend(cost, actual, endsAt) {
    const guard = guards[turn++ % 2];
    const handle = guard.wrap(async (request) => {
      if (endsAt) clock.set(new Date(endsAt));
      if (actual !== undefined) await guard.settle(request, actual);
      return new Response(null, { headers: { 'x-cost': `${cost}` } });
    });
    return (await handle(new Request('http://api.test', { headers: { cost } }))).status;
  }
  const used = async (period) => (await guards[0].usage('all', { period })).map(({ used }) => used);
  /** Charges the rule's state as an earlier release did. */
  async function chargeBefore(limit, amount) {
    const counter = store.counter('guard::api:ip', parseLimits(limit, 'limit')[0], clock);
    await store.charge([{ counter, key: 'all', cost: amount, headroom: 0 }]);
  }
  const upgrade = () => (plan = 'pro');
  return { guard: guards[0], events, spend, used, chargeBefore, upgrade, goTo: (date) => clock.set(new Date(date)) };
}

describe.each(Object.entries(STORES).slice(1))('a reservation of another process in %s', (_, openStore) => {
  /** The first of two guards has a call in flight that reserves nine tenths of the limit. */
  async function reserved(limit) {
    const [clock, events] = [manualClock(new Date('2028-01-20')), []];
    const store = openStore(clock);
    const onEvent = (event) => event.type === 'quota-threshold' && events.push([event.percent, event.used]);
    const rules = [{ name: 'llm', by: 'global', cost: 'llm', limit: { ...limit, unit: 'output-tokens' } }];
    const [one, other] = times(2, () => rateLimit({ rules }, { store, clock, onEvent }));
    const call = (guard, body) =>
      guard.wrap(() => new Response(body))(
        new Request('http://api.test/v1/completions', { method: 'POST', body: '{"prompt":"a","max_tokens":900}' }),
      );
    const model = new TransformStream();
    const answer = await call(one, model.readable);
    const end = (body) => Promise.all([Response.json(body).body.pipeTo(model.writable), answer.text()]);
    const wait = async () => Number((await call(other, '')).headers.get('retry-after'));
    return { clock, events, end, wait };
  }

  it.each([{ quota: '1000/month' }, { rate: '1000/h' }])('is a short wait under %j', async (limit) => {
    const { events, end, wait } = await reserved(limit);
    expect(await wait()).toBe(5);
    await end({ usage: { prompt_tokens: 1, completion_tokens: 10 } });
    expect(events).toEqual([]);
    await expect.poll(wait).toBe(0);
  });

  it.each([
    [{ usage: { prompt_tokens: 1, completion_tokens: 950 } }, 950],
    [{}, 900],
  ])('is spent once its call ends with %j', async (body, used) => {
    const { events, end, wait } = await reserved({ quota: '1000/month' });
    await end(body);
    await expect.poll(() => events).toEqual([[80, used]]);
    expect(await wait()).toBe(12 * 86_400);
  });

  it('is spent if nobody ever settles it', async () => {
    const { clock, wait } = await reserved({ quota: '1000/month' });
    clock.set(new Date('2028-01-21'));
    expect(await wait()).toBe(11 * 86_400);
  });
});

describe.each(Object.entries(STORES))('a quota in %s', (_, openStore) => {
  it('keeps its last period readable for one more, with its debts and refunds', async () => {
    const { spend, used, goTo, guard } = fleet(openStore, { limit: ['1000/min', '100/month'] });
    expect([await spend(50, 20), await spend(10, 95), await spend(1)]).toEqual([200, 200, 429]);
    expect([await used('current'), await used('previous')]).toEqual([[115, 115], [0]]);
    goTo('2028-02-01');
    await spend(9);
    await guard.reset('all', { rule: 'api' });
    await spend(7);
    goTo('2028-02-29T23:59:59Z');
    expect(await guard.usage('all', { period: 'previous' })).toMatchObject([{ used: 115, limit: 100, remaining: 0 }]);
    goTo('2028-03-01');
    await spend(3);
    expect(await used('previous')).toEqual([7]);
    goTo('2028-05-01');
    expect(await used('previous')).toEqual([0]);
  });

  it.each([3, 95])('bills a request that ends in the next period, at %i, only to the one it began in', async (cost) => {
    const limit = ['1000/h', '100/month', '5000/year'];
    const { spend, used, goTo, events } = fleet(openStore, { limit }, '2028-01-31T23:59:50Z');
    await spend(10, cost, '2028-02-01T00:00:10Z');
    expect(await spend(20)).toBe(200);
    expect(await used()).toEqual([cost + 20, 20, cost + 20]);
    expect(await used('previous')).toEqual([cost, 0]);
    const late = cost > 80 ? [{ percent: 80, period: 'previous', used: cost }] : [];
    await expect.poll(() => events).toMatchObject(late);
    goTo('2028-03-01');
    expect(await used('previous')).toEqual([20, 0]);
  });

  it('announces what a late settlement adds to an ended period, and nothing twice', async () => {
    const { spend, events } = fleet(openStore, { limit: '100/month' }, '2028-01-31T23:59:50Z');
    const seen = () => events.map(({ percent, period }) => `${percent} ${period}`);
    await spend(85);
    await expect.poll(seen).toEqual(['80 current']);
    await spend(1, 30, '2028-02-01T00:00:10Z');
    await expect.poll(seen).toEqual(['80 current', '100 previous']);
    await spend(80);
    await expect.poll(seen).toEqual(['80 current', '100 previous', '80 current']);
  });

  it('includes what was used before its ledger was kept, once', async () => {
    const { spend, used, goTo, chargeBefore } = fleet(openStore, { limit: '100/month' });
    await chargeBefore('100/month', 40);
    await Promise.all(times(10, () => spend(1)));
    await spend(1);
    expect(await used()).toEqual([51]);
    goTo('2028-02-01');
    expect(await used('previous')).toEqual([51]);
  });

  it('announces 80% and 100% once for the fleet, and again in the next period', async () => {
    const { spend, events, goTo, used } = fleet(openStore, { limit: '10/month' });
    await Promise.all(times(7, () => spend(1)));
    expect([await spend(4), await used(), events]).toEqual([429, [7], []]);
    await Promise.all(times(12, () => spend(1)));
    expect(await used()).toEqual([10]);
    goTo('2028-02-01');
    await spend(1, 8);
    await expect.poll(() => events.map(({ percent }) => percent).sort()).toEqual([100, 80, 80]);
    expect(events.at(-1)).toMatchObject({ rule: 'api', name: '10/month', percent: 80, used: 8, limit: 10 });
  });

  it('announces a larger quota anew, also once', async () => {
    const { spend, events, upgrade } = fleet(openStore, { limit: '10/month', plans: { pro: '50/month' } });
    await spend(10);
    await expect.poll(() => events).toHaveLength(2);
    upgrade();
    for (const cost of [30, 1, 9, 1, 1]) await spend(cost);
    const announced = () => events.map(({ percent, limit }) => `${percent}% of ${limit}`).sort();
    await expect.poll(announced).toEqual(['100% of 10', '100% of 50', '80% of 10', '80% of 50']);
  });

  it('counts dollars to the millionth', async () => {
    const { spend, used, guard } = fleet(openStore, { limit: { quota: '0.7/day', unit: 'usd' } });
    expect(await Promise.all(times(9, () => spend(0.07)))).toEqual(times(9, 200));
    await spend(0.07, { usd: 0.0000001 });
    expect([await used(), await spend(0.07), await spend(0.069999)]).toEqual([[0.630001], 429, 200]);
    expect(await guard.usage('all')).toMatchObject([{ limit: 0.7, remaining: 0 }]);
  });
});

it.each([
  [{ quota: '9/day', timeZone: 'Pacific/Auckland' }, '2028-04-01T10:00Z', '2028-04-01T11:00Z', '2028-04-02T12:00Z'],
  [{ quota: '9/week' }, '2028-01-02', '2028-01-03', '2028-01-10'],
  [{ quota: '9/month', resetDay: 31 }, '2028-02-28', '2028-02-29', '2028-03-31'],
  [{ quota: '9/year' }, '2028-12-31', '2029-01-01', '2030-01-01'],
])('the previous period of %j follows its calendar', async (limit, start, next, afterNext) => {
  const { spend, used, goTo } = fleet(STORES.memory, { limit }, start);
  await spend(5);
  const seen = [];
  for (const time of [Date.parse(next) - 1, next, Date.parse(afterNext) - 1, afterNext]) {
    goTo(time);
    seen.push(...(await used('previous')));
  }
  expect(seen).toEqual([0, 5, 5, 0]);
});

it('whole dollars that 0.1.0 stored in Redis are carried over once', async () => {
  const limit = { quota: '50/month', unit: 'usd' };
  const { spend, used, chargeBefore } = fleet(STORES.Redis, { limit });
  await chargeBefore(limit, 48);
  expect([await spend(3), await spend(0.5), await spend(0.5), await used()]).toEqual([429, 200, 200, [49]]);
});

it('a cost in a header goes to the rule’s own unit, and a malformed one leaves the least charge', async () => {
  const limit = ['100/min', { rate: '1000/min', unit: 'credits' }];
  const { spend, used } = fleet(STORES.memory, { limit, cost: 'response-header:x-cost' });
  for (const cost of [40, 0, 1.5, -3, 'lots', 1e30]) await spend(cost);
  expect(await used()).toEqual([6, 45]);
});

it('a cost in a header may have an exponent', async () => {
  const limit = { quota: '50/month', unit: 'usd' };
  const { spend, used } = fleet(STORES.memory, { limit, cost: 'response-header:x-cost' });
  for (const cost of ['2.5e-05', '1.0E-4', '1e+1', '.5']) await spend(cost);
  expect(await used()).toEqual([10.500125]);
});

it.each(Object.entries(STORES).slice(1))(
  'any process on %s bills a quota that only a plan gave',
  async (_, openStore) => {
    const clock = manualClock(new Date('2028-01-20'));
    const store = openStore(clock);
    const policy = { rules: [{ name: 'api', by: 'header:key', limit: '100/min' }] };
    const plan = ({ headers }) => ({ limit: { quota: '9/month', resetDay: Number(headers.get('key')) } });
    const serving = rateLimit(policy, { store, clock, plan, address: () => '192.0.2.1' });
    const handle = serving.wrap(() => new Response());
    for (const key of [5, 15, 15]) await handle(new Request('http://api.test', { headers: { key } }));
    await serving.usage('5', { period: 'previous' });
    clock.set(new Date('2028-02-20'));
    const fresh = () => rateLimit(policy, { store, clock });
    const rows = await usageOfKeys(lookupsOf(fresh())(), 'previous', ['5', '15']);
    expect(rows.map(({ key, used, from }) => [key, used, from.slice(0, 10)])).toEqual([
      ['5', 1, '2028-01-05'],
      ['15', 2, '2028-01-15'],
    ]);
    const listed = [];
    for await (const part of await listUsage(lookupsOf(fresh())(), 'previous')) listed.push(...part);
    expect(listed.map(({ used }) => used)).toEqual([1, 2]);
    expect(await fresh().usage('15', { period: 'previous' })).toMatchObject([{ used: 2, limit: 0 }]);
  },
);

it('under cost: llm, a handler that throws and a request with an empty body cost nothing', async () => {
  const rules = [{ by: 'global', cost: 'llm', limit: { quota: '5/day', unit: 'usd' } }];
  const guard = rateLimit({ rules, prices: { a: { input: 1, output: 1 } } }, { store: memoryStore() });
  const handle = guard.wrap(() => Promise.reject(new Error('No model answers')));
  for (const body of ['{"model":"a","input":"Hello"}', '{}']) {
    const headers = { 'content-type': 'application/json' };
    await expect(handle(new Request('http://api.test', { method: 'POST', headers, body }))).rejects.toThrow('No model');
  }
  expect(await guard.usage('all')).toMatchObject([{ used: 0 }]);
});

describe('cost: llm', () => {
  const policy = { rules: [{ by: 'global', cost: 'llm', limit: { rate: '5000/h', unit: 'tokens' } }] };
  const STREAM = { 'content-type': 'text/event-stream' };
  const events = ['data: {"choices":[]}\n\n', 'data: {"usage":{"prompt_tokens":600,"completion_tokens":400}}\n\n'];
  const streamed = () =>
    new Response(ReadableStream.from(events.map((text) => Buffer.from(text))), { headers: STREAM });
  const adapters = {
    async Express(guard = forExpress(policy)) {
      const app = express().use(express.json({ limit: '9mb' }), guard, (_, response) => {
        response.writeHead(200, STREAM).write(events[0]);
        response.end(events[1]);
      });
      return { guard, url: await serve(app) };
    },
    async Fastify(guard = forFastify(policy)) {
      const app = await Fastify({ bodyLimit: 9e6 }).register(guard);
      onTestFinished(() => app.close());
      return { guard, url: await app.post('/', streamed).listen({ port: 0, host: '127.0.0.1' }) };
    },
    async Hono(guard = forHono(policy)) {
      const { fetch } = new Hono().use(guard).post('/', streamed);
      const server = serveHono({ fetch, port: 0, hostname: '127.0.0.1', overrideGlobalObjects: false });
      onTestFinished(() => void server.close());
      await new Promise((resolve) => server.once('listening', resolve));
      return { guard, url: `http://127.0.0.1:${server.address().port}` };
    },
    web: (guard = rateLimit(policy)) => ({ guard, url: 'http://api.test', handle: guard.wrap(streamed) }),
  };

  it.each(Object.entries(adapters))('settles a stream and refuses in the provider’s shape on %s', async (_, start) => {
    const { guard, url, handle = fetch } = await start();
    const content = [{ type: 'image_url', image_url: 'x'.repeat(2 ** 21) }];
    const body = JSON.stringify({ model: 'a', messages: [{ role: 'user', content }], max_tokens: 3500 });
    const call = () =>
      handle(new Request(url, { method: 'POST', body, headers: { 'content-type': 'application/json' } }));
    expect(await (await call()).text()).toBe(events.join(''));
    expect(await guard.usage('all')).toMatchObject([{ used: 1000 }]);
    const refused = await call();
    expect([refused.status, refused.headers.get('content-type')]).toEqual([429, 'application/json']);
    expect((await refused.json()).error).toMatchObject({ type: 'tokens', code: 'rate_limit_exceeded' });
  });
});
