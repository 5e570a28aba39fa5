import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { createClient, outcomeOf } from '../../src/entries/client.js';
import { memoryDeadLetters } from '../../src/entries/testing.js';
import { always } from '../support/client.js';
import { poolOf, statuses } from '../support/pool.js';

const POST = { method: 'POST', body: '{}' };
const badRequest = (error) => ({ respond: () => Response.json({ error }, { status: 400 }) });
const refusal = (error) => ({ respond: () => Response.json({ error }, { status: 429 }) });
const NO_CREDIT = () => Response.json({ error: { code: 'insufficient_quota' } }, { status: 429 });

test('a path is appended to the chosen member, whose credentials replace those of the call', async () => {
  const { a, b, call } = await poolOf(
    { a: {}, b: { member: { baseUrl: 'https://b.test/other', headers: { 'api-key': 'b' }, query: { v: '2' } } } },
    { headers: { 'x-team': 'search' } },
  );
  const init = { headers: { authorization: 'Bearer unused', accept: 'text/csv' } };
  const members = [await call(init, '/items?v=1&q=a%20b'), await call(init, 'https://a.test/v1/items?v=1&q=a%20b')];
  expect(members.map((response) => outcomeOf(response).member)).toEqual(['a', 'b']);
  expect(a.requests[0]).toMatchObject({
    headers: { authorization: 'Bearer a', accept: 'text/csv', 'x-team': 'search' },
  });
  expect(b.requests[0]).toMatchObject({ url: 'https://b.test/other/items?q=a%20b&v=2', headers: { 'api-key': 'b' } });
  expect(b.requests[0].headers).not.toHaveProperty('authorization');
});

test('a URL under no member gets no credentials', async () => {
  const { a, call } = await poolOf({ a: {} });
  expect(outcomeOf(await call({}, 'https://a.test/v10/items')).member).toBeUndefined();
  expect(a.requests[0].headers).not.toHaveProperty('authorization');
});

test('members with unequal limits are each used to the full, without a refusal', async () => {
  const { a, b, many, clock, api } = await poolOf({ a: { limit: '10/s' }, b: { limit: '30/s' } });
  expect(statuses(await many(400))).toEqual([200]);
  expect([...a.requests, ...b.requests].filter(({ refused }) => refused)).toEqual([]);
  expect(clock.now()).toBeLessThan(1.15 * 10_000);
  expect(api.explain().map(({ member }) => member)).toEqual(['a', 'b']);
});

test('a waiting call takes whichever member frees first, and counts once', async () => {
  const { api, clock, many, call } = await poolOf({ a: { limit: '1/min' }, b: { limit: '1/5s' } });
  await many(2);
  const waiting = api.fetch('/items');
  expect(api.stats().queued).toBe(1);
  expect(outcomeOf(await clock.run(waiting)).member).toBe('b');
  const error = await call({ rateLimit: { deadline: '1s' } }).catch((error) => error);
  expect(error.reason).toBe('wait-too-long');
  expect(error.retryAfterMs).toBeLessThan(6000);
});

test('members of one account share its limits', async () => {
  const shared = { member: { account: 'org' } };
  const { many, clock, sent, api } = await poolOf({ a: shared, b: shared }, { limit: '10/s' });
  await many(40);
  expect(clock.now()).toBeGreaterThan(3000);
  expect(sent()).toEqual([20, 20]);
  expect(api.explain()).toMatchObject([{ member: 'a, b' }]);
});

describe.each([
  ['401', { faults: always(401) }, 'auth'],
  ['403', { faults: always(403) }, 'auth'],
  ['402', { faults: always(402) }, 'quota'],
  ['500', { faults: always(500) }, 'outage'],
  ['503 with a wait', { faults: always(503, '2s') }, 'outage'],
  ['resets', { faults: always('reset') }, 'outage'],
  ["OpenAI's spent credit", { respond: NO_CREDIT }, 'quota'],
  ["Anthropic's spent credit", badRequest({ message: 'Your credit balance is too low.' }), 'quota'],
  [
    "Anthropic's spend limit",
    badRequest({ message: 'You have reached your specified workspace API usage limits.' }),
    'quota',
  ],
  ["Anthropic's disabled organisation", badRequest({ message: 'This organization has been disabled.' }), 'auth'],
  ["OpenAI's billing limit", badRequest({ code: 'billing_hard_limit_reached' }), 'quota'],
  ["xAI's bad key", badRequest('Incorrect API key provided: xa***. You can obtain an API key.'), 'auth'],
  [
    "xAI's spent credit",
    badRequest('Your team 1 has either used all available credits or reached its monthly spending limit.'),
    'quota',
  ],
  ["Groq's spend limit", badRequest({ code: 'blocked_api_access' }), 'quota'],
  ["Groq's spend alert", badRequest({ code: 'spend_limit_reached' }), 'quota'],
  ["Alibaba's unpaid bill", badRequest({ code: 'Arrearage' }), 'quota'],
  ["LiteLLM's budget", badRequest({ message: 'Budget has been exceeded! Current cost: 11, Max budget: 10' }), 'quota'],
  ["Gemini's spent credit", refusal({ message: 'Your prepayment credits are depleted.' }), 'quota'],
  ["Gemini's spending cap", refusal({ message: 'Your project has exceeded its monthly spending cap.' }), 'quota'],
  ["Moonshot's spent credit", refusal({ type: 'exceeded_current_quota_error' }), 'quota'],
  ["Z.ai's spent credit", refusal({ message: 'Insufficient balance or no resource package.' }), 'quota'],
  ["Google's expired key", badRequest({ message: 'API key expired. Please renew the API key.' }), 'auth'],
  ["Google's deleted key", badRequest({ message: 'API Key not found. Please pass a valid API key.' }), 'auth'],
  ["Google's bad key", badRequest({ details: [{ reason: 'API_KEY_INVALID' }] }), 'auth'],
])('a member that fails with %s', (_, failing, cause) => {
  test('loses no call, costs little time, and is tried by single calls', async () => {
    const limit = '10/s';
    const { b, many, clock, events, api } = await poolOf({ a: { limit }, b: { limit }, c: { limit } });
    let before = 0;
    clock.setTimer(() => {
      before = b.requests.length;
      b.update(failing);
    }, 5000);
    expect(statuses(await many(270))).toEqual([200]);
    expect(b.requests.length - before).toBeLessThanOrEqual(20);
    expect(clock.now()).toBeLessThan(1.15 * 10_000);
    expect(events.filter(({ type }) => type === 'member-down')).toMatchObject([{ member: 'b', cause }]);
    expect(api.stats()).toMatchObject({ queued: 0, inFlight: 0, members: [{}, { leftOut: cause }, {}] });
  });

  test('gives way to a standby, until it is back', async () => {
    const { a, call, clock } = await poolOf({ a: failing, spare: { member: { standby: true } } });
    expect(outcomeOf(await call()).member).toBe('spare');
    a.update({ faults: [], respond: () => ({}) });
    await clock.advance('2min');
    await call();
    expect([outcomeOf(await call()).member, outcomeOf(await call()).member]).toEqual(['a', 'a']);
  });
});

test('a member that recovers takes over calls that already wait', async () => {
  const { b, many, clock, events } = await poolOf({ a: { limit: '1/s' }, b: { faults: always(401) } });
  clock.setTimer(() => b.update({ faults: [] }), 3000);
  await many(100);
  expect(clock.now()).toBeLessThan(10_000);
  expect(events.filter(({ type }) => type === 'member-up')).toMatchObject([{ member: 'b' }]);
});

test.each([1, 65, 200])('a member whose credit is topped up after %i s is back within 90 s', async (seconds) => {
  const { a, call, clock, events } = await poolOf({ a: { respond: NO_CREDIT }, b: {} });
  const callFor = async (count) => {
    for (let second = 0; second < count; second++) {
      expect((await call(POST)).status).toBe(200);
      await clock.advance('1s');
    }
  };
  await callFor(seconds);
  expect(a.requests.length).toBeLessThanOrEqual(Math.ceil(seconds / 60));
  a.update({ respond: () => ({}) });
  await callFor(90);
  expect(events.filter(({ type }) => type === 'member-up')).toMatchObject([{ member: 'a' }]);
});

test('a standby is not used for a rate limit or for one failure', async () => {
  const { many, sent } = await poolOf({
    a: { limit: '5/s', faults: { at: 3, status: 500 } },
    b: { member: { standby: true } },
  });
  expect(statuses(await many(30))).toEqual([200]);
  expect(sent()[1]).toBe(0);
});

test("a call's own mistakes leave no member out and do not move", async () => {
  const { many, sent, events } = await poolOf({ a: { faults: always(400) }, b: { faults: always(404) } });
  await many(20);
  expect(sent()[0] + sent()[1]).toBe(20);
  expect(events).toEqual([]);
});

test('with every member out, each call is still sent once and gets the true answer', async () => {
  const { a, call, sent } = await poolOf({ a: { faults: always(401) }, b: { faults: always(401) } });
  for (let count = 0; count < 5; count++) expect((await call()).status).toBe(401);
  expect(sent()[0] + sent()[1]).toBe(6);
  a.update({ faults: [] });
  await call();
  await call();
  expect((await call()).status).toBe(200);
});

test('a wait that one member asks for holds for that member alone', async () => {
  const { call, clock } = await poolOf({
    a: { faults: { at: 1, retryAfter: '2s' } },
    b: { faults: always(429, '2h') },
  });
  expect(outcomeOf(await call())).toMatchObject({ member: 'a', attempts: 3 });
  expect(clock.now()).toBeLessThan(3000);
});

describe('a write', () => {
  test('that may have been applied goes to no other member', async () => {
    const { call, sent } = await poolOf({ a: { faults: always(500) }, b: {} });
    expect((await call(POST)).status).toBe(500);
    expect(sent()).toEqual([1, 0]);
  });

  test('that was rejected or refused moves', async () => {
    const { call } = await poolOf({ a: { faults: always(401) }, b: { faults: always(429, '1min') }, c: {} });
    expect(outcomeOf(await call(POST))).toMatchObject({ member: 'c', attempts: 3, waitedMs: 0 });
  });

  test('with an idempotency key is repeated only within its account', async () => {
    const failing = { faults: always(500), member: { account: 'one' } };
    const { call, sent } = await poolOf({ a: failing, b: {}, c: { member: { account: 'one' } } });
    expect((await call({ ...POST, headers: { 'idempotency-key': '1' } })).status).toBe(200);
    expect(sent()).toEqual([1, 0, 1]);
  });

  test("that was redirected never takes another member's credentials along", async () => {
    const respond = ({ url }) =>
      url.endsWith('/moved') ? new Response('', { status: 429 }) : Response.redirect('https://a.test/moved', 307);
    const { a, call, sent } = await poolOf({ a: { respond }, b: {} }, { retry: { retries: 1 } });
    await call(POST);
    expect([...new Set(a.requests.map(({ headers }) => headers.authorization))]).toEqual(['Bearer a']);
    expect(sent()[1]).toBe(0);
  });

  test('is parked without credentials, and replayed at any member', async () => {
    const deadLetters = memoryDeadLetters();
    const { b, call, api, clock } = await poolOf(
      { a: { respond: NO_CREDIT }, b: { respond: NO_CREDIT } },
      { deadLetters },
    );
    await call(POST);
    expect(JSON.stringify(await deadLetters.list())).not.toMatch(/Bearer/);
    b.update({ respond: () => ({}) });
    await clock.advance('2day');
    expect(await clock.run(api.replay())).toMatchObject({ delivered: 1 });
  });
});

describe('callers that hang up', () => {
  async function leftOutAfter(members, patienceMs) {
    const { api, call, clock, a, b } = await poolOf({ a: {}, b: {} });
    await call();
    a.update(members.a);
    b.update(members.b);
    await call();
    for (let count = 0; count < 8; count++) {
      const caller = new AbortController();
      clock.setTimer(() => caller.abort(), patienceMs);
      await call({ signal: caller.signal }).catch(() => {});
    }
    return api.stats().members.map(({ leftOut }) => leftOut);
  }

  test('show a member that hangs', async () => {
    expect(await leftOutAfter({ a: { latency: '1h' }, b: {} }, 5000)).toEqual(['outage', null]);
  });

  test.each([
    ['at once', 100, 400],
    ['before answers usually come', 5000, 20_000],
  ])('%s blame nobody', async (_, patienceMs, latency) => {
    expect(await leftOutAfter({ a: { latency }, b: { latency } }, patienceMs)).toEqual([null, null]);
  });
});

test('a member whose credentials cannot be had is passed over', async () => {
  const { many } = await poolOf({ a: { member: { headers: () => Promise.reject(new Error('vault')) } }, b: {} });
  expect(statuses(await many(10))).toEqual([200]);
});

test("any member's answer can stand in as a stale one", async () => {
  const { a, b, call } = await poolOf({ a: {}, b: {} }, { stale: '1h' });
  await call();
  for (const fake of [a, b]) fake.update({ faults: always(500) });
  expect(outcomeOf(await call()).source).toBe('stale');
});

test('an abort and a close end a wait in every line', async () => {
  const { api, many, sent } = await poolOf({ a: {}, b: {} }, { limit: '1/min' });
  await many(2);
  const caller = new AbortController();
  const calls = [api.fetch('/items', { signal: caller.signal }), api.fetch('/items')].map((call) =>
    call.catch((error) => error),
  );
  caller.abort('left');
  expect(api.stats().queued).toBe(1);
  await api.close();
  expect(await Promise.all(calls)).toMatchObject(['left', { reason: 'closed' }]);
  expect(sent()).toEqual([1, 1]);
});

test.each([
  [{ pool: [] }, /list of 1 to 100/],
  [{ pool: { headers: { authorization: 'secret' } } }, /list of 1 to 100/],
  [{ pool: [{ baseUrl: 'https://a.test' }], baseUrl: 'https://a.test' }, /either baseUrl or pool/],
  [{ pool: [{ name: 'a' }] }, /pool\[0\]: Invalid baseUrl/],
  [{ pool: [{ baseUrl: 'https://a.test', header: {} }] }, /did you mean "headers"/],
  [{ pool: [1, 2].map(() => ({ name: 'a', baseUrl: 'https://a.test' })) }, /its own name/],
])('bad pool %# is refused by name', (options, message) => {
  expect(() => createClient(options)).toThrow(message);
  expect(() => createClient(options)).not.toThrow(/secret/);
});

test('whatever members do, every call ends, none overruns a told limit, and nothing is left waiting', async () => {
  const fault = fc.record({
    rate: fc.constantFrom(0, 0.3, 1),
    status: fc.constantFrom(401, 403, 429, 500, 503, 'reset'),
  });
  const member = fc.record({ faults: fault, member: fc.record({ standby: fc.boolean() }) });
  await fc.assert(
    fc.asyncProperty(fc.array(member, { minLength: 1, maxLength: 3 }), fc.boolean(), async (members, hasDeadline) => {
      const named = Object.fromEntries(members.map((one, index) => [`m${index}`, { ...one, limit: '5/s' }]));
      const pool = await poolOf(named, { limit: '5/s', maxWait: '1min' });
      const rateLimit = hasDeadline ? { deadline: '3s' } : {};
      await pool.clock.run(
        Promise.allSettled(Array.from({ length: 20 }, () => pool.api.fetch('/items', { rateLimit }))),
      );
      expect(pool.api.stats()).toMatchObject({ queued: 0, inFlight: 0, backingOff: 0 });
      expect(Object.keys(named).flatMap((name) => pool[name].requests.filter(({ refused }) => refused))).toEqual([]);
    }),
    { numRuns: 30 },
  );
});

describe("a model's stream", () => {
  const CHAT = { method: 'POST', body: JSON.stringify({ model: 'm', messages: [{ role: 'user', content: 'Hi' }] }) };
  const stream = (body) => new Response(body, { headers: { 'content-type': 'text/event-stream' } });
  const good = () => stream('data: [DONE]\n\n');

  test.each([
    ['an error event', () => stream('event: error\ndata: {"type":"error","error":{"type":"overloaded_error"}}\n\n')],
    ['a failed response', () => stream('data: {"type":"response.failed"}\n\n')],
    ['a lost connection', () => stream(new ReadableStream({ pull: (source) => source.error(new TypeError('lost')) }))],
  ])('that ends with %s leaves its member out until one ends well', async (_, bad) => {
    let answer = bad;
    const { a, api, call, clock } = await poolOf({ a: { respond: () => answer() }, b: { respond: good } });
    const chat = async () => (await call(CHAT, '/chat/completions')).text().catch(() => {});
    const leftOut = () => api.stats().members[0].leftOut;
    for (let count = 0; count < 12; count++) await chat();
    expect([a.requests.length, leftOut()]).toEqual([3, 'outage']);
    await clock.advance(2000);
    await chat();
    expect([a.requests.length, leftOut()]).toEqual([4, 'outage']);
    answer = good;
    await clock.advance(5000);
    await chat();
    expect(leftOut()).toBe(null);
  });

  test('that its caller aborts says nothing against its member', async () => {
    const controller = new AbortController();
    const start = (source) => controller.signal.addEventListener('abort', () => source.error(controller.signal.reason));
    const { api, call } = await poolOf({ a: { respond: () => stream(new ReadableStream({ start })) } });
    const response = await call({ ...CHAT, signal: controller.signal }, '/chat/completions');
    controller.abort();
    await expect(response.text()).rejects.toThrow();
    expect(api.stats().members).toMatchObject([{ failures: 0 }]);
  });
});

test('a call that one member turned away, and that no other can take, is not told that it was never sent', async () => {
  const { api, clock } = await poolOf({ a: { respond: NO_CREDIT }, b: { respond: NO_CREDIT, latency: 400 } });
  const endings = await clock.run(Promise.allSettled([api.fetch('/items'), api.fetch('/items')]));
  const errors = endings.flatMap(({ reason }) => (reason ? [[outcomeOf(reason).attempts, reason.message]] : []));
  expect(errors).toContainEqual([1, "This call was not sent again, because the provider's quota is used up."]);
});

test('a declined card is not tried at another member, and leaves none out', async () => {
  const respond = () => Response.json({ error: { type: 'card_error' } }, { status: 402 });
  const { call, sent, events } = await poolOf({ a: { respond }, b: { respond } });
  expect((await call(POST)).status).toBe(402);
  expect([sent().sort(), events.filter(({ type }) => type === 'member-down')]).toEqual([[0, 1], []]);
});
