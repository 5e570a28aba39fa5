import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { createClient } from '../src/entries/client.js';
import { memoryDeadLetters } from '../src/entries/testing.js';
import { replayWorkflow, runWorkflow } from '../src/entries/workflow.js';
import { all } from './support/workflows.js';

const optionsWith = (id) => ({ name: 'sync', id, deadLetters: memoryDeadLetters(), logger: false });

describe.each([
  ['the next start', String],
  ['a replay', undefined],
])('%s finishes the work of', (_, id) => {
  /** The workflow also gets the run's controller. Its signal is spent the first time, and new the second. */
  async function expectFinishedAfterStop(workflow) {
    const options = optionsWith(id);
    const stop = new AbortController();
    const first = runWorkflow([1], (_, step) => workflow(step, stop), { ...options, signal: stop.signal });
    expect(await all(first)).toMatchObject([{ status: 'failed' }]);
    expect(await options.deadLetters.list()).toHaveLength(id ? 0 : 1);
    const again = (_, step) => workflow(step, { abort() {} });
    const second = id ? runWorkflow([1], again, options) : replayWorkflow(again, options);
    expect(await all(second)).toMatchObject([{ status: 'done', value: 'real' }]);
  }

  test.for([
    ['has a fallback', (step, task) => step('outer', task, { fallback: 'other' })],
    ['catches the stop', (step, task) => step('outer', () => task().catch(() => 'other'))],
    ['has its error caught', (step, task) => step('outer', task).catch(() => 'other')],
    ['is in one with a fallback', (step, task) => step('outermost', () => step('outer', task), { fallback: 'other' })],
  ])('a step that is stopped between its own steps, and %s', ([, around]) =>
    expectFinishedAfterStop((step, stop) =>
      around(step, () => step('a', () => stop.abort()).then(() => step('b', () => 'real'))),
    ),
  );

  test.for([
    ['a step', (step, task) => step('a', task)],
    ['a step with a fallback', (step, task) => step('a', task, { fallback: 'other' })],
    ['the code between steps', (_, task) => task()],
  ])("%s that the run's own signal aborts", ([, around]) =>
    expectFinishedAfterStop((step, stop) =>
      around(step, () => {
        stop.abort();
        return sleep(0, 'real', { signal: stop.signal });
      }),
    ),
  );
});

test('a nested step that met a spent quota is tried again at the next start', async () => {
  const options = optionsWith(String);
  function start(answer) {
    const api = createClient({ fetch: async () => new Response('', answer), logger: false });
    async function read() {
      if (!(await api.fetch('https://api.example/')).ok) throw new Error('refused');
    }
    return all(runWorkflow([1], (_, step) => step('outer', () => step('inner', read)), options));
  }
  const spent = { status: 429, headers: { 'retry-after': '86400' } };
  expect(await start(spent)).toMatchObject([{ stopped: { cause: 'quota' } }]);
  expect(await start({ status: 200 })).toMatchObject([{ status: 'done' }]);
});

test("a run that is stopped between a fallback's steps goes on with the fallback", async () => {
  const options = optionsWith(String);
  const stop = new AbortController();
  const charge = (_, step) =>
    step('charge', () => (stop.signal.aborted ? 'charged too' : Promise.reject(new Error('declined'))), {
      fallback: ({ message }) => step('invoice', () => stop.abort()).then(() => step('tell', () => message)),
    });
  expect(await all(runWorkflow([1], charge, { ...options, signal: stop.signal }))).toMatchObject([{ stopped: {} }]);
  expect(await all(runWorkflow([1], charge, options))).toMatchObject([{ status: 'degraded', value: 'declined' }]);
});
