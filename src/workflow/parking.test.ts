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
  const { options, clock, deadLetters } = setUp();
  deadLetters.park = () => Promise.reject(new Error('Could not park.'));
  const workflow = ({ ms }) => sleep(clock, ms).then(() => raise(new Error('down')));
  const records = [1, 2].map((ms) => ({ ms }));
  const results = runWorkflow(records, workflow, options);
  const { value } = await clock.run(results.next());
  expect(value.deadLetterId).toBeUndefined();
  expect(value.error).toMatchObject({
    name: 'StoreError',
    message: expect.stringMatching(/park.*down/),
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

class Contact {
  id = 7;
  seen = new WeakSet();
  #isActive = false;

  get isActive() {
    return this.#isActive;
  }
}

test.for([undefined, () => 1])(
  'parks the fields of a record that has methods, and refuses the rest: %#',
  async (id) => {
    const { options } = setUp({ id });
    const workflow = (last) => async (record, step) => {
      await step('look up', () => void Object.assign(record, { owner: crypto.randomUUID() }));
      return last(record);
    };
    const contact = new Contact();
    expect(await all(runWorkflow([contact], workflow(Symbol.keyFor), options))).toMatchObject([
      { deadLetterId: expect.any(String), error: { message: expect.stringMatching(/parked.*instance of Contact/) } },
    ]);
    const replay = async (last) => (await all(replayWorkflow(workflow(last), options)))[0];
    expect((await replay(({ isActive }) => isActive)).error.message).toMatch(/in part.*instance of Contact/);
    expect((await replay(({ seen }) => seen.has(seen))).error.message).toMatch(/in part.*record.seen/);
    expect((await replay(({ id, owner }) => [id, owner])).value).toEqual([7, contact.owner]);
  },
);

test('goes on with a record that has methods, although its source has forgotten it', async () => {
  const { options } = setUp({ id: ({ id, isActive }) => `${id} ${isActive}` });
  const stop = new AbortController();
  const workflow = (first, last) => async (record, step) => {
    await step('first', first);
    return step('last', () => last(record));
  };
  await all(
    runWorkflow(
      [new Contact()],
      workflow(() => stop.abort(), raise),
      { ...options, signal: stop.signal },
    ),
  );
  const [{ error }] = await all(
    runWorkflow(
      [],
      workflow(raise, () => raise(new Error('down'))),
      options,
    ),
  );
  expect(error.message).toMatch(/parked.*"last": down/);
  const [{ value }] = await all(
    replayWorkflow(
      workflow(raise, ({ id }) => id),
      options,
    ),
  );
  expect(value).toBe(7);
});

test('parks a record whose steps are too large together, without the largest', async () => {
  const { options, deadLetters } = setUp();
  async function workflow(_, step) {
    for (const mebibytes of [30, 35]) await step(`${mebibytes}`, () => 'x'.repeat(mebibytes * 2 ** 20));
    raise('later');
  }
  await all(runWorkflow([1], workflow, options));
  const [{ steps }] = await deadLetters.list();
  expect(steps.map(({ value, unstored }) => unstored ?? value.length)).toEqual([
    30 * 2 ** 20,
    expect.stringMatching('64 MiB'),
  ]);
});

test('does not say that a letter is parked if it was dropped during its replay', async () => {
  const events = [];
  const { options, deadLetters } = setUp({ onEvent: ({ type }) => events.push(type) });
  const [{ deadLetterId }] = await all(runWorkflow([1], () => raise('no'), options));
  const [result] = await all(replayWorkflow(() => deadLetters.remove(deadLetterId).then(() => raise('no')), options));
  expect([result.status, result.deadLetterId, events]).toEqual(['failed', undefined, ['parked', 'failed']]);
});
