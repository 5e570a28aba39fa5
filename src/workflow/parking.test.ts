import { expect, test } from 'vitest';
import { all, raise, setUp } from '../../test/support/workflows.js';
import { sleep } from '../core/time/clock.js';
import { replayWorkflow, runWorkflow } from './workflow.js';

test('parks whatever was thrown, with a bounded description and no secret', async () => {
  const { options, deadLetters } = setUp();
  const cycle = new Error('loop');
  cycle.cause = cycle;
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  const secrets = new Error('GET https://u:canary@a.example/?api_key=canary with Bearer canary-canary');
  const thrown = [cycle, 10n, 'a\0b', 'x'.repeat(10e6), undefined, Object.create(null), Symbol('s'), proxy, secrets];
  const results = await all(runWorkflow(thrown.keys(), (at, step) => step('a', () => raise(thrown[at])), options));
  expect(results.filter(({ deadLetterId }) => deadLetterId)).toHaveLength(thrown.length);
  for (const { reason } of await deadLetters.list()) expect(reason).toMatch(/^Step "a": ((?!canary)[^\0]){1,490}$/);
});

test('says so when a record cannot be parked, even to a consumer that has left', async () => {
  const { options, clock } = setUp();
  const workflow = ({ ms }) => sleep(clock, ms).then(() => raise(new Error('down')));
  const records = [1, 2].map((ms) => ({ ms, callback() {} }));
  const results = runWorkflow(records, workflow, options);
  const { value } = await clock.run(results.next());
  expect(value.deadLetterId).toBeUndefined();
  expect(value.error).toMatchObject({
    name: 'StoreError',
    message: expect.stringMatching(/park.*record.callback.*down/),
  });
  await expect(clock.run(results.return())).rejects.toMatchObject({ name: 'StoreError', records: [records[1]] });
});

test('a drainer backs off from a letter that keeps failing, then leaves it to a person', async () => {
  const stop = new AbortController();
  const { options, deadLetters, clock } = setUp();
  const times = [];
  const workflow = () => raise(new Error(`try ${times.push(clock.now())}`));
  await all(runWorkflow([1], workflow, options));
  const drained = all(replayWorkflow(workflow, { ...options, watch: true, signal: stop.signal }));
  await clock.advance(7500);
  expect(times).toEqual([0, 0, 1000, 3000, 7000]);
  stop.abort();
  expect(await drained).toHaveLength(4);

  await clock.advance(8000);
  for (let replays = 4; replays < 25; replays++) await all(replayWorkflow(workflow, options));
  const [{ history, reason }] = await deadLetters.list();
  expect([history.length, history[0].reason, history.at(-1).reason, reason]).toEqual([20, 'try 1', 'try 25', 'try 26']);
  const again = new AbortController();
  const unattended = all(replayWorkflow(workflow, { ...options, watch: true, signal: again.signal }));
  await clock.advance(2000);
  again.abort();
  expect(await unattended).toEqual([]);
});

test('replays neither the records of another workflow nor uncertain ones, unless asked', async () => {
  const { options } = setUp();
  await all(runWorkflow([1], () => raise({ uncertain: true }), options));
  expect(await all(replayWorkflow(() => 1, options))).toEqual([]);
  expect(
    await all(replayWorkflow(() => 1, { ...options, name: 'other', uncertain: true, filter: { name: 'enrich' } })),
  ).toEqual([]);
  expect(await all(replayWorkflow(() => 1, { ...options, uncertain: true }))).toHaveLength(1);
});
