import { expect, test } from 'vitest';
import { all, raise, setUp } from '../../../test/support/workflows.js';
import { sleep } from '../../core/time/clock.js';
import { replayWorkflow, runWorkflow } from '../workflow.js';

test('a fallback degrades its record, which is not parked', async () => {
  const events = [];
  const { options, deadLetters } = setUp({ onEvent: (event) => events.push(event) });
  const workflow = async (_, step) => [
    await step('a', () => raise(new Error('down')), { fallback: undefined }),
    await step('b', () => raise(new Error('gone')), { fallback: (error) => error.message }),
  ];
  const [{ correlationId, ...result }] = await all(runWorkflow([1], workflow, options));
  expect(result).toEqual({ record: 1, status: 'degraded', value: [undefined, 'gone'] });
  expect(events).toMatchObject([{ type: 'degraded', step: 'a', correlationId }, { step: 'b' }]);
  expect(await deadLetters.list()).toEqual([]);
});

test('never runs a finished step again, over any number of replays, and keeps its keys', async () => {
  const { options, deadLetters, clock } = setUp();
  const runs = [];
  let broken = 'b';
  const workflow = async (record, step) => {
    const task = (name) => (info) => {
      runs.push([name, info.idempotencyKey]);
      return broken === name ? raise(Object.assign(new Error('no'), { status: 429, retryAfterMs: 500 })) : [record];
    };
    const list = await step('a', task('a'));
    list.push('changed afterwards');
    return [list, await step('b', task('b')), await step('c', task('c'))];
  };
  const [failed] = await all(runWorkflow([new Date(1)], workflow, options));
  expect(await deadLetters.list()).toMatchObject([
    { id: failed.deadLetterId, record: new Date(1), reason: 'Step "b": no', cause: 'rate-limit', dueAt: 500 },
  ]);
  expect(await all(replayWorkflow(workflow, options))).toEqual([]);
  for (const [next, status] of [
    ['c', 'failed'],
    [undefined, 'done'],
  ]) {
    broken = next;
    await clock.advance(500);
    const [result] = await all(replayWorkflow(workflow, options));
    expect(result).toMatchObject({ status, correlationId: failed.correlationId });
    if (!next) expect(result.value[0]).toEqual([new Date(1), 'changed afterwards']);
  }
  expect(runs.map(([name]) => name).join('')).toBe('abbcc');
  expect(new Set(runs.map(([, key]) => key)).size).toBe(3);
  expect(await deadLetters.list()).toEqual([]);
});

test('waits for parallel steps before it parks, and stores each step of a replay as it finishes', async () => {
  const { options, deadLetters, clock } = setUp();
  const stored = async () => (await deadLetters.list())[0].steps.map(({ name }) => name);
  const first = (_, step) => Promise.all([step('slow', () => sleep(clock, 50)), step('bad', () => raise('no'))]);
  await clock.run(all(runWorkflow([1], first, options)));
  expect(await stored()).toEqual(['slow']);
  const [{ value }] = await all(replayWorkflow((_, step) => step('bad', () => 1).then(stored), options));
  expect(value).toEqual(['slow', 'bad']);
});

test('records the steps that a parallel branch goes on to after another has failed', async () => {
  const { options, clock } = setUp();
  const runs = [];
  const workflow = (last) => (_, step) => {
    const slow = (name) => step(name, () => sleep(clock, 50).then(() => runs.push(name)));
    return Promise.all([slow('a').then(() => slow('b')), step('last', last)]);
  };
  await clock.run(all(runWorkflow([1], workflow(JSON.parse), options)));
  await clock.advance(100);
  expect(await clock.run(all(replayWorkflow(workflow(String), options)))).toMatchObject([{ status: 'done' }]);
  expect(runs).toEqual(['a', 'b']);
});

test('a race between steps has the same winner on replay', async () => {
  const { options, clock } = setUp();
  const winners = [];
  const workflow = async (_, step) => {
    const after = (ms) => step(`${ms}`, () => sleep(clock, ms).then(() => ms));
    winners.push(await Promise.race([after(90), after(10).then(() => after(20))]));
    await step('last', JSON.parse);
  };
  await clock.run(all(runWorkflow([1], workflow, options)));
  await all(replayWorkflow(workflow, options));
  expect(winners).toEqual([20, 20]);
});

test('a step may wait for a sub-step, even with one slot', async () => {
  const workflow = (record, step) => step('outer', () => step('inner', () => record));
  expect(await all(runWorkflow([1, 2], workflow, { concurrency: 1 }))).toMatchObject([{ value: 1 }, { value: 2 }]);
});

test('refuses a step name that is used twice', async () => {
  const [{ error }] = await all(
    runWorkflow([1], (_, step) => step('a', () => 1).then(() => step('a', () => 2)), { logger: false }),
  );
  expect(error.message).toContain('used it already');
});

test.for([
  ['awaited later', (early) => early, 'failed'],
  ['never awaited', () => {}, 'failed'],
  ['caught later', (early) => early.catch(() => {}), 'done'],
])('a step that fails while another is awaited, and is %s, is no unhandled rejection', async ([, last, status]) => {
  const { options, clock, deadLetters } = setUp();
  async function workflow(_, step) {
    const early = step('early', () => raise(new Error('down')));
    await step('slow', () => sleep(clock, 10));
    await last(early);
  }
  expect(await clock.run(all(runWorkflow([1], workflow, options)))).toMatchObject([{ status }]);
  expect(await deadLetters.list()).toMatchObject(status === 'failed' ? [{ reason: 'Step "early": down' }] : []);
});
