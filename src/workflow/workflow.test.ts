import { setImmediate as tick } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { all, setUp } from '../../test/support/workflows.js';
import { sleep } from '../core/time/clock.js';
import { manualClock } from '../testing/manual-clock.js';
import { memoryDeadLetters } from '../testing/memory-dead-letters.js';
import { replayWorkflow, runWorkflow } from './workflow.js';

test('yields results as they finish', async () => {
  const { clock, options } = setUp();
  const results = await clock.run(all(runWorkflow([30, 10, 20], (ms) => sleep(clock, ms).then(() => -ms), options)));
  expect(results.map(({ record, status, value }) => [record, status, value])).toEqual([
    [10, 'done', -10],
    [20, 'done', -20],
    [30, 'done', -30],
  ]);
});

test.for(['sync', 'async'])('reads an endless %s source no further ahead than its concurrency', async (kind) => {
  let [read, seen, closed] = [0, 0, false];
  function* numbers() {
    try {
      for (;;) yield read++;
    } finally {
      closed = true;
    }
  }
  async function* later() {
    yield* numbers();
  }
  for await (const _ of runWorkflow(kind === 'sync' ? numbers() : later(), (record) => record, { concurrency: 10 })) {
    await tick();
    expect(read - seen).toBeLessThanOrEqual(10);
    if (++seen === 100) break;
  }
  await tick();
  expect(closed).toBe(true);
});

test('yields while the source is silent, and stops on a signal without waiting for it', async () => {
  const stop = new AbortController();
  async function* silent() {
    yield 1;
    await new Promise(() => {});
  }
  const seen = [];
  for await (const { value } of runWorkflow(silent(), (record) => record, { signal: stop.signal })) {
    seen.push(value);
    setImmediate(() => stop.abort());
  }
  expect(seen).toEqual([1]);
});

test('finishes and yields started records before it throws the error of its source', async () => {
  function* broken() {
    yield 1;
    throw new Error('bad line');
  }
  const results = runWorkflow(broken(), (record, step) => tick().then(() => step('a', () => record)), setUp().options);
  expect((await results.next()).value).toMatchObject({ status: 'done', value: 1 });
  await expect(results.next()).rejects.toThrow('bad line');
});

test.for(['signal', 'break'])('on %s, every started record finishes or is parked between steps', async (how) => {
  const stop = new AbortController();
  const { options, deadLetters, clock } = setUp({ concurrency: 3, signal: stop.signal });
  const runs = [];
  const workflow = async (ms, step) => {
    await step('a', () => sleep(clock, ms).then(() => runs.push(`a${ms}`)));
    await step('b', () => runs.push(`b${ms}`), { fallback: null }).catch(() => {});
  };
  const consume = async () => {
    for await (const _ of runWorkflow([10, 20, 30, 40], workflow, options)) {
      if (how === 'break') break;
      stop.abort();
    }
  };
  await clock.run(consume());
  expect((await deadLetters.list({ cause: 'interrupted' })).map(({ record }) => record)).toEqual([20, 30]);
  await all(replayWorkflow(workflow, { ...options, signal: undefined }));
  expect(runs.sort()).toEqual(['a10', 'a20', 'a30', 'b10', 'b20', 'b30']);
});

test('without a store, started records finish when the consumer leaves', async () => {
  const clock = manualClock(0);
  const finished = [];
  const results = runWorkflow([1, 50], (ms, step) => sleep(clock, ms).then(() => step('a', () => finished.push(ms))));
  await clock.run(results.next().then(() => results.return()));
  expect(finished).toEqual([1, 50]);
});

test('a record that was being read as the signal came is parked before the loop ends', async () => {
  const stop = new AbortController();
  const { options } = setUp({ signal: stop.signal });
  async function* slow() {
    await tick();
    stop.abort();
    await tick();
    yield 1;
  }
  const results = await all(runWorkflow(slow(), (_, step) => step('a', () => 1), options));
  expect(results).toMatchObject([{ record: 1, deadLetterId: expect.any(String) }]);
});

test.for([
  ['ab', {}, 'Invalid records'],
  [[], { concurency: 2 }, 'did you mean "concurrency"'],
  [[], { concurrency: 0 }, 'Invalid concurrency'],
  [[], { name: 'a', deadLetters: 'letters.db' }, 'pass a store'],
  [[], { deadLetters: memoryDeadLetters() }, 'Give the workflow a name'],
])('refuses bad arguments at once: %#', ([records, options, message]) => {
  expect(() => runWorkflow(records, () => 1, options)).toThrow(message);
});
