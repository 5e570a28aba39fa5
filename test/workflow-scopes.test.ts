import { expect, test } from 'vitest';
import { createClient } from '../src/entries/client.js';
import { createBatcher, replayWorkflow, runWorkflow } from '../src/entries/workflow.js';
import { all, raise, setUp } from './support/workflows.js';

const range = (length) => Array.from({ length }, (_, index) => index);
const ok = () => Response.json({});
const refused = (seconds) => new Response(null, { status: 429, headers: { 'retry-after': `${seconds}` } });
const TWO_HOURS = 7200;

const clientOf = (respond) =>
  createClient({ baseUrl: 'https://api.example', fetch: async () => respond(), logger: false, retry: { retries: 0 } });

/** Like Supabase's query builder, it sends when it is awaited, and returns its errors. */
const query = (api, method = 'GET') => ({
  // biome-ignore lint/suspicious/noThenProperty: it stands for a query builder.
  then: (resolve) =>
    api
      .fetch('/rows', { method })
      .then(
        ({ ok, status }) => ({ error: ok ? null : `HTTP ${status}` }),
        ({ message }) => ({ error: message }),
      )
      .then(resolve),
});

const resumable = () => setUp({ id: String, clock: undefined }).options;

test.for([
  ['a task', (api) => (_, step) => step('insert', () => query(api, 'POST'))],
  ['a fallback', (api) => (_, step) => step('a', () => raise(new Error('no')), { fallback: () => query(api, 'POST') })],
  ['the workflow', (api) => () => query(api, 'POST')],
])('a refused write of a query builder that %s returns is parked and replayed', async ([, workflowOf]) => {
  const { options } = setUp();
  const [parked] = await all(runWorkflow([1], workflowOf(clientOf(() => refused(0))), options));
  expect(parked.deadLetterId).toBeDefined();
  const replayed = await all(replayWorkflow(workflowOf(clientOf(ok)), { ...options, now: true }));
  expect(replayed).toMatchObject([{ value: { error: null } }]);
});

test("a query builder's write in a finished step does not make its record uncertain", async () => {
  const { options, deadLetters } = setUp();
  const api = clientOf(ok);
  const workflow = async (_, step) => {
    await step('insert', () => query(api, 'POST'));
    raise(new Error('later'));
  };
  await all(runWorkflow([1], workflow, options));
  expect(await deadLetters.list()).toMatchObject([{ uncertain: false }]);
});

test('a spent quota that a task returns as a value stops the run, and the next start reads again', async () => {
  const options = resumable();
  const workflowOf = (api) => (_, step) => step('select', () => query(api));
  const stopped = await all(runWorkflow(range(50), workflowOf(clientOf(() => refused(TWO_HOURS))), options));
  expect(stopped.map(({ stopped }) => stopped?.cause)).toEqual(Array(10).fill('quota'));
  const resumed = await all(runWorkflow(range(50), workflowOf(clientOf(ok)), options));
  expect(resumed.map(({ value }) => value)).toEqual(Array(50).fill({ error: null }));
});

test('a task may answer a spent quota with another call, a fallback of the call or one of the step', async () => {
  const [spent, spare] = [clientOf(() => refused(TWO_HOURS)), clientOf(ok)];
  const workflow = async (_, step) => {
    await step('failover', async () => (await query(spent)).error && query(spare));
    await step('call', async () => (await spent.fetch('/rows', { rateLimit: { fallback: [] } })).json());
    await step('step', () => query(spent), { fallback: null });
  };
  const results = await all(runWorkflow(range(20), workflow, resumable()));
  expect(results.map(({ status }) => status)).toEqual(Array(20).fill('degraded'));
});

test('calls that a step has left for later are sent after the run has ended', async () => {
  const { options } = setUp();
  const api = clientOf(ok);
  const batcher = createBatcher({ send: async (items) => Promise.all(items.map(() => query(api, 'POST'))) });
  let end = () => {};
  const ended = new Promise<void>((resolve) => (end = resolve));
  let later: Promise<unknown> | undefined;
  const task = () => {
    later = ended.then(() => Promise.all([query(api, 'POST'), batcher.add(1)]));
  };
  await all(runWorkflow([1], (_, step) => step('track', task), options));
  end();
  expect(await later).toEqual([{ error: null }, { error: null }]);
});

test('a run whose client is closed reads no more records', async () => {
  const api = clientOf(ok);
  await api.close();
  const results = await all(runWorkflow(range(50), (_, step) => step('select', () => query(api)), resumable()));
  expect(results.map(({ stopped }) => stopped?.cause)).toEqual(Array(10).fill('interrupted'));
});

/** Like `p-queue`, it starts each task in the async context of the one before. */
function sharedQueue() {
  const waiting = [];
  const next = () => waiting[0]?.().finally(() => waiting.shift() && next());
  return (task) =>
    new Promise((resolve, reject) => {
      if (waiting.push(() => task().then(resolve, reject)) === 1) next();
    });
}

test('a step in a queue that records share fails its own record, and only its own write is in doubt', async () => {
  const { options, deadLetters } = setUp();
  const add = sharedQueue();
  const write = (status) => clientOf(() => new Response(null, { status })).fetch('/rows', { method: 'POST' });
  const workflow = (status, step) => add(() => step('write', () => write(status).then(() => status)));
  const results = await all(runWorkflow([200, 500, 201, 429, 202], workflow, options));
  expect(results.flatMap(({ value }) => value ?? [])).toEqual([200, 201, 202]);
  const letters = (await deadLetters.list()).map(({ record, uncertain }) => [record, uncertain]);
  expect(Object.fromEntries(letters)).toEqual({ 429: false, 500: true });
});

test('a call that a step has left waiting is still sent after the run has ended', async () => {
  const { options, clock } = setUp();
  const api = createClient({ baseUrl: 'https://api.example', fetch: async () => ok(), limit: '1/s', clock });
  const calls = [];
  const workflow = (_, step) => step('log', () => void calls.push(api.fetch('/events', { method: 'POST' })));
  await all(runWorkflow([1, 2], workflow, options));
  await clock.advance('3s');
  expect(await Promise.all(calls)).toMatchObject([{ ok: true }, { ok: true }]);
});

test.for([
  ['no key', () => ({}), false],
  ["the inner step's key", (key) => ({ 'idempotency-key': key }), false],
  ["the inner step's key and a store", (key) => ({ 'idempotency-key': key }), true],
])('a replay does not repeat the writes of a workflow inside a step, with %s', async ([, headersOf, hasStore]) => {
  const { options, deadLetters } = setUp();
  let sent = 0;
  const api = clientOf(() => Response.json(++sent));
  const child = (_, step) =>
    step('write', ({ idempotencyKey }) => api.fetch('/rows', { method: 'POST', headers: headersOf(idempotencyKey) }));
  const childOptions = hasStore ? { ...options, name: 'child' } : { logger: false };
  const workflow = (_, step) =>
    step('children', () => all(runWorkflow([1, 2], child, childOptions)).then(() => raise(new Error('later'))));
  await all(runWorkflow([1], workflow, options));
  await all(replayWorkflow(workflow, { ...options, now: true }));
  expect(sent).toBe(2);
  expect((await deadLetters.list()).map(({ uncertain }) => uncertain)).toEqual(Array(hasStore ? 3 : 1).fill(true));
});

test('a step whose inner workflow has finished leaves its record safe to replay', async () => {
  const { options, deadLetters } = setUp();
  const api = clientOf(ok);
  const child = (_, step) => step('write', () => query(api, 'POST'));
  const workflow = async (_, step) => {
    await step('children', () => all(runWorkflow([1, 2], child)));
    raise(new Error('later'));
  };
  await all(runWorkflow([1], workflow, options));
  expect(await deadLetters.list()).toMatchObject([{ uncertain: false }]);
});

test.for(
  [undefined, String].flatMap((id) =>
    ['at once', 'after a read', 'in a batch', 'under its key'].map((how) => [how, id ? 'with' : 'without', id]),
  ),
)('a write that leaves after a timeout has failed its step is applied once: %s, %s id', async ([how, , id]) => {
  const { options, clock, deadLetters } = setUp({ id });
  const applied = new Set();
  async function fetch(url, init) {
    const { method, headers } = new Request(url, init);
    if (method === 'POST') applied.add(headers.get('idempotency-key') ?? Symbol());
    return ok();
  }
  const api = createClient({ baseUrl: 'https://api.example', fetch, limit: '1/s', clock });
  const write = (headers) => api.fetch('/rows', { method: 'POST', headers }).then(() => [1]);
  const task = {
    'at once': () => write(),
    'after a read': () => api.fetch('/rows').then(() => write()),
    'in a batch': createBatcher({ send: () => write(), clock }).add,
    'under its key': ({ idempotencyKey }) => write({ 'idempotency-key': idempotencyKey }),
  }[how];
  await api.fetch('/rows');
  const timedOut = (_, step) => step('write', (info) => Promise.race([task(info), Promise.reject(new Error('late'))]));
  await all(runWorkflow([1], timedOut, options));
  await clock.advance('5s');
  expect(applied.size).toBe(1);
  const isKeyed = how === 'under its key';
  expect(await deadLetters.list()).toMatchObject([{ uncertain: !isKeyed, sentKeys: [expect.anything()] }]);
  await all(replayWorkflow((_, step) => step('write', task), options));
  expect(applied.size).toBe(1);
  expect(await deadLetters.list()).toHaveLength(isKeyed ? 0 : 1);
});

test('a task that goes on after a stop has failed its step does not write', async () => {
  const stop = new AbortController();
  const api = clientOf(ok);
  let write = Promise.resolve();
  function task() {
    write = new Promise(setImmediate).then(() => api.fetch('/rows', { method: 'POST' })).catch((error) => error);
    stop.abort();
    throw stop.signal.reason;
  }
  await all(runWorkflow([1], (_, step) => step('write', task), { ...resumable(), signal: stop.signal }));
  expect(await write).toMatchObject({ message: expect.stringContaining('its step was stopped') });
});

test.for(['POST', 'GET'])('a step that fails after its inner run has ended repeats only reads: %s', async (method) => {
  const options = resumable();
  let sent = 0;
  const api = clientOf(() => Response.json(++sent));
  const child = (_, step) => step('call', () => query(api, method));
  const workflow = (_, step) =>
    step('children', () => all(runWorkflow([1, 2], child, { ...options, name: 'child' })).then(() => raise('later')));
  await all(runWorkflow([1], workflow, options));
  await all(replayWorkflow(workflow, options));
  expect(sent).toBe(method === 'POST' ? 2 : 4);
  expect(await options.deadLetters.list()).toMatchObject([{ uncertain: method === 'POST' }]);
});

test.for([0, 1])('a step stays unfinished if its inner run stops with it after %i records', async (stopAt) => {
  const options = { ...resumable(), concurrency: 1 };
  const ran = [];
  const start = (stop) => {
    const signal = stop?.signal;
    const child = (row, step) => step('row', () => void (ran.push(row) === stopAt && stop?.abort()));
    const children = () => {
      if (stopAt === 0) stop?.abort();
      return all(runWorkflow([1, 2, 3], child, { ...options, name: 'child', signal })).then(() => {});
    };
    return all(runWorkflow([1], (_, step) => step('children', children), { ...options, signal }));
  };
  await start(new AbortController());
  await start();
  expect(ran).toEqual([1, 2, 3]);
});

test('a spent quota that an inner workflow without a store meets stops the run', async () => {
  const api = clientOf(() => refused(TWO_HOURS));
  const child = (_, step) => step('read', () => query(api).then(({ error }) => raise(new Error(error))));
  const workflow = (_, step) => step('children', () => all(runWorkflow([1], child, { logger: false })).then(() => {}));
  expect(await all(runWorkflow([1], workflow, resumable()))).toMatchObject([{ stopped: { cause: 'quota' } }]);
});

test.for([
  [502, 1],
  [200, 1],
  [429, 2],
])(
  'after an undoing DELETE got %i and its step failed, the first step is tried %i times in all',
  async ([status, tries]) => {
    const { options } = setUp();
    let charges = 0;
    const workflow = (undo) => (_, step) =>
      step('charge', () => ++charges === 1 && raise(new Error('declined'))).catch(() => step('undo', undo));
    const api = clientOf(() => new Response(null, { status }));
    const undo = () => api.fetch('/reservations/7', { method: 'DELETE' }).then(() => raise(new Error('later')));
    await all(runWorkflow([1], workflow(undo), options));
    expect(await all(replayWorkflow(workflow(String), { ...options, now: true }))).toMatchObject([{ status: 'done' }]);
    expect(charges).toBe(tries);
  },
);
