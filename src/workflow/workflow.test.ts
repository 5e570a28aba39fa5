import { setImmediate as tick } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { sleep } from '../core/time/clock.js';
import { manualClock } from '../testing/manual-clock.js';
import { memoryDeadLetters } from '../testing/memory-dead-letters.js';
import { replayWorkflow, runWorkflow } from './workflow.js';

async function all(results) {
  const list = [];
  for await (const result of results) list.push(result);
  return list;
}

const raise = (error) => {
  throw error;
};

function setUp(more = {}) {
  const clock = manualClock(0);
  const deadLetters = memoryDeadLetters();
  return { clock, deadLetters, options: { name: 'enrich', deadLetters, clock, logger: false, ...more } };
}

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

test.for([undefined, () => 1])(
  'each replay gets the record as it was read, and the fields that its steps set: %#',
  async (id) => {
    const { options } = setUp({ id });
    const amounts = [];
    async function workflow(record, step) {
      record.amount *= 100;
      await step('look up', () => void Object.assign(record, { currency: 'usd' }));
      raise(amounts.push(`${record.amount} ${record.currency}`));
    }
    await all(runWorkflow([{ amount: 5 }], workflow, options));
    for (const _ of [1, 2]) await all(replayWorkflow(workflow, options));
    expect(amounts).toEqual(Array(3).fill('500 usd'));
  },
);

test.for([
  ['a push', (record) => record.tags.push('c')],
  ['a deep field', (record) => record.lines[1].amount++],
  ['a removal', (record) => record.tags.shift() && delete record.lines[0].amount],
  ['a change to what has moved', (record) => record.lines.reverse()[0].amount++],
  ['a field named __proto__', (record) => Object.defineProperty(record, '__proto__', { value: {}, enumerable: true })],
])('a replay restores %s that a step made in its record, in place', async ([, change]) => {
  const { options } = setUp();
  const seen = [];
  async function workflow(record, step) {
    const { tags, lines } = record;
    await step('outer', async () => {
      await step('change', () => void change(record));
      raise(seen.push(JSON.stringify([Object.entries(record), tags, lines])));
    });
  }
  await all(runWorkflow([{ tags: ['a', 'b'], lines: [{ amount: 1 }, { amount: 5 }] }], workflow, options));
  await all(replayWorkflow(workflow, options));
  expect(seen).toEqual([seen[0], seen[0]]);
});

test('a step that adds to a list in its record stores only what it added', async () => {
  const { options, deadLetters } = setUp();
  async function workflow(record, step) {
    for (let page = 0; page < 100; page++) await step(`${page}`, () => record.pages.push('x'.repeat(1000)));
    raise('later');
  }
  await all(runWorkflow([{ pages: [] }], workflow, options));
  expect(JSON.stringify(await deadLetters.list()).length).toBeLessThan(150_000);
});

test('a replay keeps what parallel branches add to a list between their steps', async () => {
  const { options, clock } = setUp();
  const workflow = (first) => async (record, step) => {
    const tasks = [first, ...[10, 20].map((ms) => () => sleep(clock, ms).then(() => ms))];
    await Promise.all(tasks.map(async (task, at) => record.list.push(await step(`${at}`, task))));
    return record.list.sort();
  };
  await clock.run(all(runWorkflow([{ list: [] }], workflow(JSON.parse), options)));
  const [{ value }] = await all(replayWorkflow(workflow(Number.isNaN), options));
  expect(value).toEqual([10, 20, false]);
});

test('keeps the plain parts of a value that has others', async () => {
  const { options } = setUp();
  const price = { id: 'price_1', tiers: [{ upTo: 5, amount: new (class Decimal {})() }] };
  price.self = price;
  await all(runWorkflow([1], (_, step) => step('price', () => price).then(raise), options));
  const [{ value }] = await all(replayWorkflow((_, step) => step('price', raise), options));
  expect([value.id, value.tiers[0].upTo]).toEqual(['price_1', 5]);
  expect(() => `${value.tiers[0].amount}`).toThrow('value.tiers.0.amount is an instance of Decimal');
  expect(() => value.self.id).toThrow('finished earlier');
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

test('parks a record whose step value cannot be stored, and refuses any use of that value', async () => {
  const { options } = setUp();
  let sends = 0;
  const workflow = (then) => async (_, step) => then(await step('send', () => new Response(`${++sends}`)));
  const [failed] = await all(
    runWorkflow(
      [1],
      workflow(() => raise('later')),
      options,
    ),
  );
  expect(failed.error.message).toMatch(/was parked.*"send".*instance of Response/);
  const [used] = await all(
    replayWorkflow(
      workflow((response) => response.status),
      options,
    ),
  );
  expect(used.error.message).toMatch(/finished earlier/);
  expect(
    await all(
      replayWorkflow(
        workflow(() => 'ignored'),
        options,
      ),
    ),
  ).toMatchObject([{ status: 'done' }]);
  expect(sends).toBe(1);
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
  ['ab', {}, 'Invalid records'],
  [[], { concurency: 2 }, 'did you mean "concurrency"'],
  [[], { concurrency: 0 }, 'Invalid concurrency'],
  [[], { name: 'a', deadLetters: 'letters.db' }, 'pass a store'],
  [[], { deadLetters: memoryDeadLetters() }, 'Give the workflow a name'],
])('refuses bad arguments at once: %#', ([records, options, message]) => {
  expect(() => runWorkflow(records, () => 1, options)).toThrow(message);
});
