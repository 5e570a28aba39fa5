import { expect, test } from 'vitest';
import { createClient } from '../src/entries/client.js';
import { replayWorkflow, runWorkflow } from '../src/entries/workflow.js';
import { all, setUp } from './support/workflows.js';

const range = (length) => Array.from({ length }, (_, index) => index);
const noCredit = () => Response.json({ error: { type: 'insufficient_quota' } }, { status: 429 });
const stopped = { cause: 'quota', api: 'https://crm.example' };

/** Reads from an API that refuses every id from `firstRefused` on. */
function reader(firstRefused, refusal = noCredit) {
  const fetch = async (url) => (Number(new URL(url).pathname.slice(1)) < firstRefused ? new Response() : refusal());
  const api = createClient({ fetch, logger: false });
  return async (id) => {
    if (!(await api.fetch(`https://crm.example/${id}`)).ok) throw new Error('no');
    return id;
  };
}

test.for([
  ['allSettled', (step, task) => Promise.allSettled([step('read', task)]).then(([{ value }]) => value)],
  ['a step around it', (step, task) => step('outer', () => step('read', task).catch(String))],
])('a spent quota stops the run although %s catches the error', async ([, read]) => {
  const { options, deadLetters } = setUp({ id: String, concurrency: 1 });
  const saved = [];
  const sync = (get) => async (id, step) => {
    const value = await read(step, () => get(id));
    await step('save', () => saved.push(value));
  };
  const results = await all(runWorkflow(range(5), sync(reader(2)), options));
  expect(results).toMatchObject([{ status: 'done' }, { status: 'done' }, { status: 'failed', stopped }]);
  await all(runWorkflow(range(5), sync(reader(5)), options));
  expect([saved, await deadLetters.list()]).toEqual([range(5), []]);
});

test('caught 402s stop the run at the tenth in a row', async () => {
  const { options } = setUp({ id: String, concurrency: 1 });
  const get = reader(0, () => new Response(null, { status: 402 }));
  const results = await all(runWorkflow(range(50), (id, step) => step('read', () => get(id)).catch(String), options));
  expect(results).toMatchObject([...Array(9).fill({ status: 'done' }), { stopped }]);
});

test('a fallback around the step answers for a spent quota', async () => {
  const { options } = setUp({ id: String });
  const get = reader(0);
  const sync = (id, step) => step('outer', () => step('read', () => get(id)), { fallback: null });
  expect(await all(runWorkflow(range(3), sync, options))).toMatchObject(Array(3).fill({ status: 'degraded' }));
});

test.for([
  ['throws', (error) => Promise.reject(error)],
  ['ends', () => undefined],
])('a source that %s at a spent quota stops the run with a result that names it', async ([, onError]) => {
  const { options, deadLetters } = setUp({ id: String });
  async function* source(get) {
    for (const id of range(4)) {
      if ((await get(id).catch(onError)) === undefined) return;
      yield id;
    }
  }
  const ran = [];
  const sync = (id, step) => step('a', () => ran.push(id));
  const results = await all(runWorkflow(source(reader(2)), sync, options));
  expect(results).toMatchObject([
    { status: 'done' },
    { status: 'done' },
    { record: undefined, status: 'failed', stopped },
  ]);
  await all(runWorkflow(source(reader(4)), sync, options));
  expect([ran, await deadLetters.runs.list()]).toEqual([range(4), []]);
});

test.for([
  ['requests per day (RPD)', '5h', { 'retry-after': '18000' }, 'quota', 18_000_000],
  ['tokens per day (TPD)', '7m12.5s', {}, 'quota', 432_500],
  ['requests per day (RPD)', '2s', { 'retry-after': '2' }, 'rate-limit', 2000],
  ['tokens per min (TPM)', '2m', { 'retry-after': '120' }, 'rate-limit', 120_000],
])("OpenAI's refusal on %s for %s is parked under its cause", async ([limit, wait, headers, cause, retryAfterMs]) => {
  const { deadLetters, clock } = setUp();
  const message = `Rate limit reached for gpt-4o in organization org-1 on ${limit}: Limit 200, Used 200, Requested 1. Please try again in ${wait}. Visit the docs.`;
  const fetch = async () =>
    Response.json({ error: { message, code: 'rate_limit_exceeded' } }, { status: 429, headers });
  const api = createClient({ name: 'llm', fetch, deadLetters, clock, retry: { retries: 0 }, logger: false });
  await clock.run(api.fetch('https://llm.example/v1/files/1', { method: 'DELETE' }));
  expect(await deadLetters.list()).toMatchObject([{ cause, retryAfterMs }]);
});

test.for(['GET', 'PUT'])('records whose %s met spent credit are replayed as soon as it is renewed', async (method) => {
  const { options, clock } = setUp({ concurrency: 1 });
  const sync = (answer) => {
    const api = createClient({ fetch: async () => answer(), clock, logger: false });
    return (id, step) =>
      step('call', async () => {
        if (!(await api.fetch(`https://crm.example/${id}`, { method })).ok) throw new Error('no');
      });
  };
  await clock.run(all(runWorkflow(range(3), sync(noCredit), options)));
  await clock.run(all(replayWorkflow(sync(noCredit), options)));
  const renewed = sync(() => new Response());
  expect(await clock.run(all(replayWorkflow(renewed, options)))).toMatchObject(Array(3).fill({ status: 'done' }));
});

test('requests that met spent credit are replayed as soon as it is renewed', async () => {
  const { deadLetters, clock } = setUp();
  const client = (answer) =>
    createClient({ name: 'crm', fetch: async () => answer(), deadLetters, clock, logger: false });
  const api = client(noCredit);
  for (const id of range(3)) await clock.run(api.fetch(`https://crm.example/${id}`, { method: 'PUT' }).catch(String));
  expect(await clock.run(client(() => new Response()).replay())).toEqual({ delivered: 3, failed: 0, waiting: 0 });
});

test.for([
  ['credit', 'throttled'],
  ['throttled', 'credit'],
])("a record keeps one step's stated wait beside another's spent credit (%s first)", async (order) => {
  const { options, deadLetters } = setUp();
  const tasks = { credit: reader(0), throttled: () => Promise.reject({ status: 429, retryAfterMs: 5000 }) };
  await tasks.credit(0).catch(String);
  const sync = (id, step) => Promise.all(order.map((name) => step(name, () => tasks[name](id))));
  await all(runWorkflow([1], sync, options));
  expect(await deadLetters.list()).toMatchObject([{ retryAfterMs: 5000 }]);
});

test('a second run after a resumed one writes what has changed since the stop', async () => {
  const { options } = setUp({ id: ({ id }) => id, concurrency: 1 });
  const saved = [];
  async function night(version, get) {
    const records = range(3).map((id) => ({ id, version }));
    const sync = (record, step) => step('save', async () => (saved[await get(record.id)] = record.version));
    let isResumed = false;
    const onEvent = ({ type }) => (isResumed ||= type === 'resumed');
    const results = await all(runWorkflow(records, sync, { ...options, onEvent }));
    if (isResumed && !results.some(({ stopped }) => stopped)) await night(version, get);
  }
  await night(1, reader(1));
  await night(2, reader(3));
  expect(saved).toEqual([2, 2, 2]);
});

test.for([
  ['Stripe', { error: { type: 'card_error', code: 'card_declined' } }],
  ['Square', { errors: [{ category: 'PAYMENT_METHOD_ERROR', code: 'GENERIC_DECLINE' }] }],
])('cards that %s declines are rejected, and do not stop the run', async ([, body]) => {
  const { options, deadLetters } = setUp({ id: String, concurrency: 1 });
  const charge = reader(0, () => Response.json(body, { status: 402 }));
  const results = await all(runWorkflow(range(30), (id, step) => step('charge', () => charge(id)), options));
  expect(results.filter(({ stopped }) => stopped)).toEqual([]);
  expect(await deadLetters.summary()).toMatchObject([{ cause: 'rejected', count: 30 }]);
});

test.for([
  ['Retry-After', 429, { 'retry-after': '1800' }],
  ['a reset', 403, { 'x-ratelimit-limit': '5000', 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': '1800' }],
])('an hourly quota, told by %s, stops a run whose deadline cannot wait for it', async ([, status, headers]) => {
  const { options, deadLetters, clock } = setUp({ id: String, concurrency: 1 });
  const sync = (left) => {
    const fetch = async () => new Response(null, left-- > 0 ? {} : { status, headers });
    const api = createClient({ fetch, clock, logger: false }).with({ deadline: '75s' });
    return (id, step) =>
      step('read', async () => {
        if (!(await api.fetch(`https://crm.example/items?id=${id}`)).ok) throw new Error('no');
      });
  };
  const results = await clock.run(all(runWorkflow(range(50), sync(2), options)));
  expect(results.at(-1).stopped).toMatchObject({ ...stopped, returnsAt: expect.any(Number) });
  expect(await deadLetters.list()).toMatchObject([{ record: 2 }]);
  const resumed = await clock.run(all(runWorkflow(range(50), sync(50), options)));
  expect(resumed.filter((result) => result.status === 'done')).toHaveLength(49);
});

test.for([
  [120_000, 10],
  [30_000, 50],
])('refusals of single records for %i ms end a run of 50 after %i', async ([retryAfterMs, count]) => {
  const { options } = setUp({ id: String, concurrency: 1 });
  const refuse = () => Promise.reject(Object.assign(new Error('no'), { status: 429, retryAfterMs }));
  expect(await all(runWorkflow(range(50), (_, step) => step('read', refuse), options))).toHaveLength(count);
});

test('a wait of 11 hours is parked as a quota without id, and in a replay', async () => {
  const { options, deadLetters } = setUp();
  const sync = () => reader(0, () => new Response(null, { status: 429, headers: { 'retry-after': '39600' } }));
  await all(runWorkflow(range(3), sync(), options));
  await all(replayWorkflow(sync(), { ...options, now: true }));
  expect(await deadLetters.list()).toMatchObject(Array(3).fill({ cause: 'quota', history: [{ cause: 'quota' }] }));
});
