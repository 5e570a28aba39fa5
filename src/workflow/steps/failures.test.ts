import { expect, test, vi } from 'vitest';
import { all, raise, setUp } from '../../../test/support/workflows.js';
import { sleep } from '../../core/time/clock.js';
import { replayWorkflow, runWorkflow } from '../workflow.js';

/** `run` and `replay` take the steps that are to fail, and give the tasks that ran. A step named slow… takes time. */
function trial(workflow) {
  const { options, deadLetters, clock } = setUp();
  async function tasksOf(broken, start) {
    const ran = [];
    const traced = (record, step) => {
      const task = async (name) => {
        ran.push(name);
        if (name.startsWith('slow')) await sleep(clock, 10);
        if (broken.includes(name)) raise(Object.assign(new Error('no'), { code: name }));
      };
      return workflow((name) => step(name, () => task(name)), step, record);
    };
    await clock.run(all(start(traced)));
    return ran;
  }
  return {
    deadLetters,
    run: (...broken) => tasksOf(broken, (traced) => runWorkflow([{}], traced, options)),
    replay: (broken = [], more = {}) => tasksOf(broken, (traced) => replayWorkflow(traced, { ...options, ...more })),
  };
}

test.for([false, true])('a caught failure keeps its branch in every replay; first met in one: %s', async (isLate) => {
  const { run, replay, deadLetters } = trial(async (call) => {
    await call('read');
    try {
      await call('charge');
      await call('ship');
    } catch ({ code }) {
      await call(`cancel ${code}`);
    }
    await call('tell');
  });
  await run('charge', 'tell', isLate && 'read');
  if (isLate) await replay(['charge', 'tell']);
  expect([await replay(['tell']), await replay()]).toEqual([['tell'], ['tell']]);
  expect(await deadLetters.list()).toEqual([]);
});

const saga = (call) => call('charge').catch((error) => call('release').then(() => raise(error)));

test.for([
  ['rethrown', saga],
  ['wrapped by an outer step', (call, step) => step('outer', () => saga(call).catch(() => raise('wrapped')))],
  ['beside a branch that failed first', (call) => Promise.all([call('bad'), call('slow').then(() => saga(call))])],
  [
    'settled before another',
    async (call) => {
      const [{ reason }] = await Promise.allSettled([call('charge'), call('slow')]);
      if (reason) await call('release').then(() => raise(reason));
    },
  ],
])('a compensated failure that is %s is tried again only at the word of a person', async ([, workflow]) => {
  const { run, replay, deadLetters } = trial(workflow);
  await run('charge', 'bad');
  expect([...(await replay()), ...(await replay())]).not.toContain('charge');
  expect(await deadLetters.list()).toMatchObject([
    { cause: 'compensated', uncertain: true, reason: expect.stringContaining('"charge"') },
  ]);
  expect(await replay([], { uncertain: true })).toEqual(['charge']);
  expect(await deadLetters.list()).toEqual([]);
});

test.for([
  ['a parallel branch went on', (call) => Promise.all([call('a'), call('b'), call('slow').then(() => call('c'))])],
  [
    'no later step finished',
    (call) =>
      call('a').then(
        () => call('b'),
        () => call('b'),
      ),
  ],
])('failed steps are tried again if %s', async ([, workflow]) => {
  const { run, replay, deadLetters } = trial(workflow);
  await run('a', 'b');
  expect([await replay(), await deadLetters.list()]).toEqual([['a', 'b'], []]);
});

test('a caught failure leaves the record as it did the first time', async () => {
  const seen = [];
  const { run, replay } = trial(async (call, step, record) => {
    await step('try', () => raise(Object.assign(record, { tried: seen.length }).tried)).catch(() => call('other'));
    seen.push({ ...record });
    await call('tell');
  });
  await run('tell');
  await replay();
  expect(seen).toEqual([{ tried: 0 }, { tried: 0 }]);
});

test.for([-2, -1, 0, 1, 2])('a failure that ends %i ticks from a parallel step is tried again', async (lead) => {
  const { options, deadLetters } = setUp();
  const ticks = async (count) => {
    for (let left = count; left > 0; left--) await undefined;
  };
  let isBroken = true;
  const workflow = (_, step) =>
    Promise.all([
      step('charge', () => ticks(lead).then(() => isBroken && raise(new Error('no')))),
      step('read', () => ticks(-lead)).then(() => step('note', () => {})),
    ]);
  await all(runWorkflow([{}], workflow, options));
  isBroken = false;
  await all(replayWorkflow(workflow, options));
  expect(await deadLetters.list()).toEqual([]);
});

test('a task is not tried again once a step of its fallback has finished', async () => {
  const charge = vi.fn(() => raise(new Error('declined')));
  const { run, replay, deadLetters } = trial((call, step) =>
    step('pay', charge, { fallback: () => call('invoice').then(() => call('tell')) }),
  );
  await run('tell');
  expect([await replay(['tell']), await replay()]).toEqual([['tell'], ['tell']]);
  expect(charge).toHaveBeenCalledOnce();
  expect(await deadLetters.list()).toEqual([]);
});

test.for([
  ['rethrows, and that is caught', (call) => ({ fallback: raise, next: () => call('cancel') }), 1],
  ['has finished no step', (call) => ({ fallback: () => call('tell'), next: raise }), 2],
])('a replay keeps to the rule for a catch if a fallback %s', async ([, branches, tries]) => {
  const charge = vi.fn(() => raise(new Error('declined')));
  const { run, replay, deadLetters } = trial((call, step) => {
    const { fallback, next } = branches(call);
    return step('pay', charge, { fallback }).catch((error) => next(error).then(() => call('tell')));
  });
  await run('tell');
  await replay();
  expect(charge).toHaveBeenCalledTimes(tries);
  expect(await deadLetters.list()).toEqual([]);
});
