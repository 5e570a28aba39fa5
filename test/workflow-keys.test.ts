import Stripe from 'stripe';
import { expect, onTestFinished, test } from 'vitest';
import { createClient } from '../src/entries/client.js';
import { sqliteDeadLetters } from '../src/entries/sqlite.js';
import { createBatcher, replayWorkflow, runWorkflow } from '../src/entries/workflow.js';
import { manualClock } from '../src/testing/manual-clock.js';
import { all } from './support/workflows.js';

function setUp(status, more) {
  const deadLetters = sqliteDeadLetters(':memory:');
  onTestFinished(() => deadLetters.close());
  const keys = [];
  async function fetch(url, init) {
    keys.push(new Request(url, init).headers.get('idempotency-key'));
    return new Response('{}', { status });
  }
  const api = createClient({ fetch, logger: false, retry: { retries: 0 } });
  const charge = (key) =>
    api.fetch('https://pay.example/charges', { method: 'POST', headers: { 'idempotency-key': key } });
  return { api, keys, charge, deadLetters, options: { name: 'bill', deadLetters, logger: false, ...more } };
}

const KEYS = {
  'a made-up': () => crypto.randomUUID(),
  'a stable': () => 'order-7',
  "the step's": (key) => key,
  'a derived': (key) => `${key}-charge`,
};

test.for(
  [undefined, String].flatMap((id) => [
    ['a made-up', 200, true, id],
    ['a made-up', 500, true, id],
    ['a made-up', 400, false, id],
    ['a stable', 200, false, id],
    ['a stable', 500, false, id],
    ['a stable', 503, false, id],
    ["the step's", 200, false, id],
    ["the step's", 500, false, id],
  ]),
)('a step throws after %s key got %s, so a replay holding it back is %s: %#', async ([kind, status, isHeld, id]) => {
  const { keys, charge, deadLetters, options } = setUp(status, { id });
  const workflow = (_, step) =>
    step('charge', ({ idempotencyKey }) => charge(KEYS[kind](idempotencyKey)).then(() => JSON.parse('')));
  await all(runWorkflow([1], workflow, options));
  expect(await deadLetters.list()).toMatchObject([{ uncertain: false }]);
  await all(replayWorkflow(workflow, { ...options, now: true }));
  expect(keys).toHaveLength(isHeld ? 1 : 2);
  const [letter] = await deadLetters.list();
  expect(letter.uncertain).toBe(isHeld);
  expect(letter.reason.includes('another idempotency key')).toBe(isHeld);
  expect(JSON.stringify(letter.sentKeys ?? [])).not.toContain(keys[0]);
  await all(replayWorkflow(workflow, { ...options, now: true, uncertain: true }));
  expect(keys).toHaveLength(isHeld ? 2 : 3);
});

const CHANGES = Object.keys(KEYS).flatMap((from) => Object.keys(KEYS).map((to) => [from, to]));

test.for(['replay', 'resume'].flatMap((how) => CHANGES.map((change) => [how, ...change])))(
  'a %s writes again only under the same key: %s key, then %s',
  async ([how, from, to]) => {
    const { keys, charge, deadLetters, options } = setUp(200, { id: String });
    const stop = new AbortController();
    const workflow = (kind, then) => (_, step) =>
      step('charge', ({ idempotencyKey }) => charge(KEYS[kind](idempotencyKey)).then(then));
    const cutShort = workflow(from, () => {
      if (how === 'resume') stop.abort();
      throw new Error('cut short');
    });
    await all(runWorkflow([1], cutShort, { ...options, signal: stop.signal }));
    const next = workflow(to, String);
    await all(how === 'resume' ? runWorkflow([1], next, options) : replayWorkflow(next, options));
    const isSame = from === to && from !== 'a made-up';
    expect(keys).toEqual(isSame ? [keys[0], keys[0]] : [keys[0]]);
    expect(await deadLetters.list()).toMatchObject(isSame ? [] : [{ uncertain: true }]);
  },
);

test.for(
  ['replay', 'resume'].flatMap((how) => [
    [how, 22, false],
    [how, 24, true],
  ]),
)('a %s holds back a write whose key was first used %s hours ago: %s', async ([how, hours, isHeld]) => {
  const clock = manualClock(0);
  const { keys, charge, deadLetters, options } = setUp(200, { id: String, clock });
  const start = (then, signal) => runWorkflow([1], workflow(then), { ...options, signal });
  const workflow = (then) => (_, step) => step('charge', ({ idempotencyKey }) => charge(idempotencyKey).then(then));
  const again = (then, signal) =>
    how === 'resume' ? start(then, signal) : replayWorkflow(workflow(then), { ...options, now: true });
  for (const run of [start, again]) {
    const stop = new AbortController();
    const cutShort = () => {
      if (how === 'resume') stop.abort();
      throw new Error('cut short');
    };
    await all(run(cutShort, stop.signal));
    await clock.advance(`${hours / 2}h`);
  }
  await all(again(String));
  expect(keys).toHaveLength(isHeld ? 2 : 3);
  const held = { uncertain: true, reason: expect.stringContaining('may have forgotten') };
  expect(await deadLetters.list()).toMatchObject(isHeld ? [held] : []);
  await all(replayWorkflow(workflow(String), { ...options, now: true, uncertain: true }));
  expect(keys).toEqual([keys[0], keys[0], keys[0]]);
});

test('a write that was refused goes out under its key however late the replay is', async () => {
  const clock = manualClock(0);
  const { keys, charge, options } = setUp(429, { clock });
  const workflow = (_, step) => step('charge', ({ idempotencyKey }) => charge(idempotencyKey));
  await all(runWorkflow([1], workflow, options));
  await clock.advance('48h');
  await all(replayWorkflow(workflow, options));
  expect(keys).toHaveLength(2);
});

test('uncertain: true does not free the write of a letter that nobody was asked to check', async () => {
  const { keys, charge, options } = setUp(500);
  const workflow = (_, step) => step('charge', () => charge(crypto.randomUUID()));
  await all(runWorkflow([1], workflow, options));
  await all(replayWorkflow(workflow, { ...options, uncertain: true }));
  expect(keys).toHaveLength(1);
});

test('a write without a key is not repeated after its replay has died', async () => {
  const { api, keys, deadLetters, options } = setUp(200);
  const write = () => api.fetch('https://pay.example/charges', { method: 'POST' });
  const workflow = (task) => (_, step) => step('charge', task);
  await all(runWorkflow([1], workflow(JSON.parse), options));
  const leftBehind = [];
  const dying = workflow(() => write().then(async () => leftBehind.push(...(await deadLetters.list()))));
  await all(replayWorkflow(dying, options));
  await deadLetters.park(leftBehind[0]);
  await all(replayWorkflow(workflow(write), options));
  expect(keys).toHaveLength(1);
  expect(await deadLetters.list()).toMatchObject([{ uncertain: true }]);
});

test('a write without a key outside the steps makes a failed record uncertain', async () => {
  const { api, deadLetters, options } = setUp(200);
  const workflow = (_, step) => api.fetch('https://pay.example', { method: 'POST' }).then(() => step('a', JSON.parse));
  await all(runWorkflow([1], workflow, options));
  expect(await deadLetters.list()).toMatchObject([{ uncertain: true }]);
});

test('an item that its batch refused, or that was held back with another, is not in doubt', async () => {
  const { api, keys, charge, deadLetters, options } = setUp(200);
  const send = (items) => api.fetch('https://pay.example', { method: 'POST' }).then(() => items.map(Error));
  const { add } = createBatcher({ send, size: 2 });
  const workflow = (task) => (record, step) => step('charge', () => task(record));
  const first = (record) => (record === 'keyed' ? charge('order-7').then(JSON.parse) : add(record));
  await all(runWorkflow(['keyed', 'batched'], workflow(first), options));
  expect(await deadLetters.list({ uncertain: true })).toEqual([]);
  await all(replayWorkflow(workflow(add), options));
  expect(await deadLetters.list({ uncertain: true })).toMatchObject([{ record: 'keyed' }]);
  expect(keys).toHaveLength(2);
});

test("a replay holds back the write of Stripe's SDK, and says why", async () => {
  const { api, keys, deadLetters, options } = setUp(200);
  const httpClient = Stripe.createFetchHttpClient(api.fetch);
  const stripe = new Stripe('sk_test_1', { host: 'pay.example', httpClient, maxNetworkRetries: 1 });
  const workflow = (_, step) => step('charge', () => stripe.customers.create().then(() => JSON.parse('')));
  await all(runWorkflow([1], workflow, options));
  await all(replayWorkflow(workflow, options));
  const reason = expect.stringContaining('another idempotency key');
  expect(await deadLetters.list()).toMatchObject([{ uncertain: true, reason }]);
  expect(keys).toEqual([expect.stringContaining('stripe')]);
});

test('a made-up key counts in a replay too, but not once its step has finished', async () => {
  const { keys, charge, deadLetters, options } = setUp(200);
  const workflow = (last) => async (_, step) => {
    await step('first', () => charge(crypto.randomUUID()).then(() => 1));
    await step('last', () => last().then(() => JSON.parse('')));
  };
  const [idle, writing] = [async () => {}, () => charge(crypto.randomUUID())].map(workflow);
  await all(runWorkflow([1], idle, options));
  expect((await deadLetters.list())[0]).not.toHaveProperty('sentKeys');
  await all(replayWorkflow(writing, options));
  await all(replayWorkflow(idle, options));
  expect(await deadLetters.list()).toMatchObject([
    { uncertain: false, sentKeys: [['last', expect.any(String), expect.any(Number)]] },
  ]);
  await all(replayWorkflow(writing, options));
  expect(await deadLetters.list()).toMatchObject([{ uncertain: true }]);
  expect(keys).toHaveLength(2);
});

test('a key that a replay had refused binds no later replay', async () => {
  const { keys, charge, options } = setUp(400);
  const workflow = (_, step) => step('charge', () => charge(crypto.randomUUID()).then(() => JSON.parse('')));
  await all(runWorkflow([1], workflow, options));
  for (let replays = 0; replays < 2; replays++) await all(replayWorkflow(workflow, options));
  expect(keys).toHaveLength(3);
});

test('neither a fallback nor a catch hides a write that was held back', async () => {
  const { keys, charge, deadLetters, options } = setUp(200);
  const write = () => charge(crypto.randomUUID());
  await all(runWorkflow([1], (_, step) => step('charge', () => write().then(() => JSON.parse(''))), options));
  await all(replayWorkflow((_, step) => step('charge', () => write().catch(String), { fallback: 0 }), options));
  expect(await deadLetters.list()).toMatchObject([{ uncertain: true }]);
  expect(keys).toHaveLength(1);
});

test("a stop leaves a write under the user's own key for the next start", async () => {
  const { keys, charge, deadLetters, options } = setUp(200, { id: String });
  const stop = new AbortController();
  const workflow = (then) => (_, step) => step('charge', () => charge('order-1').then(then));
  const interrupted = workflow(() => {
    stop.abort();
    stop.signal.throwIfAborted();
  });
  await all(runWorkflow([1], interrupted, { ...options, signal: stop.signal }));
  expect(await deadLetters.list()).toEqual([]);
  expect(await all(runWorkflow([1], workflow(String), options))).toMatchObject([{ status: 'done' }]);
  expect(keys).toEqual(['order-1', 'order-1']);
});

const charged = (step, charge) => step('charge', ({ idempotencyKey }) => charge(idempotencyKey).then(() => 'charged'));

const RECOVERIES = {
  'in another step': (step, charge, recover) => charged(step, charge).catch(() => step('backup', recover)),
  'in a step with a fallback': (step, charge, recover) =>
    charged(step, charge).catch(() => step('backup', recover, { fallback: null })),
  'between the steps': (step, charge, recover) => charged(step, charge).catch(recover),
  'in the same step': (step, charge, recover) => charged(step, (key) => charge(key).catch(recover)),
};

test.for(['replay', 'resume'].flatMap((how) => Object.keys(RECOVERIES).map((where) => [how, where])))(
  'a %s does not recover from a write that it held back, %s',
  async ([how, where]) => {
    const clock = manualClock(0);
    const { keys, charge, deadLetters, options } = setUp(200, { id: String, clock });
    const stop = new AbortController();
    const cutShort = () => {
      if (how === 'resume') stop.abort();
      throw new Error('cut short');
    };
    const first = (_, step) => charged(step, (key) => charge(key).then(cutShort));
    await all(runWorkflow([1], first, { ...options, signal: stop.signal }));
    await clock.advance('24h');
    let recoveries = 0;
    const recover = () => charge(`backup-${++recoveries}`).then(() => 'recovered');
    const workflow = (_, step) => RECOVERIES[where](step, charge, recover);
    await all(how === 'resume' ? runWorkflow([1], workflow, options) : replayWorkflow(workflow, options));
    expect(keys).toHaveLength(1);
    if (where.includes('a step') || where.includes('another')) expect(recoveries).toBe(0);
    const held = { uncertain: true, reason: expect.stringContaining('may have forgotten') };
    expect(await deadLetters.list()).toMatchObject([held]);
    expect(await all(replayWorkflow(workflow, { ...options, uncertain: true }))).toMatchObject([{ value: 'charged' }]);
    expect(keys).toEqual([keys[0], keys[0]]);
  },
);

test('steps whose names end in half an emoji have keys of their own', async () => {
  const workflow = (_, step) => Promise.all(['\ud83d', '\ud83e'].map((name) => step(name, (it) => it.idempotencyKey)));
  const [{ value }] = await all(runWorkflow([1], workflow));
  expect(new Set(value).size).toBe(2);
});
