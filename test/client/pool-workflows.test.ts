import { expect, test } from 'vitest';
import { createClient } from '../../src/entries/client.js';
import { memoryDeadLetters } from '../../src/entries/testing.js';
import { replayWorkflow, runWorkflow } from '../../src/entries/workflow.js';
import { all } from '../support/workflows.js';

/** A workflow whose one step makes a keyed write to a pool. Members take turns, so a write that is not kept moves. */
function setUp() {
  const deadLetters = memoryDeadLetters();
  const options = { name: 'charges', deadLetters, logger: false };
  const state = { sent: [], answer: (_member) => 200, afterWrite: () => {}, api: undefined };
  const fetch = async (url) => {
    const member = new URL(url).hostname[0];
    state.sent.push(member);
    return new Response(null, { status: await state.answer(member) });
  };
  const usePool = (...names) => {
    const pool = names.map((name) => ({ name, baseUrl: `https://${name}.test` }));
    state.api = createClient({ pool, fetch, retry: { retries: 1, base: '1ms' }, logger: false });
  };
  const workflow = (_, step) =>
    step('charge', async ({ idempotencyKey }) => {
      await state.api.fetch('/charges', { method: 'POST', headers: { 'idempotency-key': idempotencyKey } });
      return state.afterWrite();
    });
  usePool('a', 'b', 'c');
  const run = (more = {}) => all(runWorkflow([1], workflow, { ...options, ...more }));
  const replay = (more = {}) => all(replayWorkflow(workflow, { ...options, now: true, ...more }));
  return Object.assign(state, { deadLetters, usePool, run, replay });
}

function fail() {
  throw new Error('after the write');
}

test('a replayed record repeats a write that succeeded only in its account', async () => {
  const pool = setUp();
  pool.afterWrite = fail;
  await pool.run();
  await pool.replay();
  pool.afterWrite = () => {};
  expect([await pool.replay(), pool.sent]).toMatchObject([[{ status: 'done' }], ['a', 'a', 'a']]);
});

test('a write that was surely not applied is free, until a replay may have applied it', async () => {
  const pool = setUp();
  pool.answer = () => 422;
  pool.afterWrite = fail;
  await pool.run();
  pool.answer = () => 500;
  await pool.replay();
  pool.answer = () => 200;
  await pool.replay();
  expect([pool.sent, (await pool.deadLetters.list())[0].steps]).toEqual([['a', 'b', 'b', 'b'], []]);
});

test('a write that one member rejects keeps to the member that took it', async () => {
  const pool = setUp();
  pool.answer = (member) => (member === 'a' ? 401 : 200);
  pool.afterWrite = fail;
  await pool.run();
  await pool.replay();
  expect(pool.sent).toEqual(['a', 'b', 'b']);
});

test('a resumed record repeats its write only in its account', async () => {
  const pool = setUp();
  const stop = new AbortController();
  pool.answer = () => {
    stop.abort();
    return 500;
  };
  await pool.run({ id: String, signal: stop.signal });
  pool.answer = () => 200;
  expect([await pool.run({ id: String }), pool.sent]).toMatchObject([[{ status: 'done' }], ['a', 'a']]);
});

test('a record becomes uncertain if that member has left the pool', async () => {
  const pool = setUp();
  pool.afterWrite = fail;
  await pool.run();
  pool.afterWrite = () => {};
  pool.usePool('b', 'c');
  await pool.replay();
  expect([await pool.deadLetters.list(), pool.sent]).toMatchObject([[{ uncertain: true }], ['a']]);
  expect([await pool.replay({ uncertain: true }), pool.sent]).toMatchObject([[{ status: 'done' }], ['a', 'b']]);
});
