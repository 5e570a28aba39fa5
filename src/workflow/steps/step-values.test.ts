import { expect, test } from 'vitest';
import { all, raise, setUp } from '../../../test/support/workflows.js';
import { sleep } from '../../core/time/clock.js';
import { replayWorkflow, runWorkflow } from '../workflow.js';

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

test("a replay restores what a step changed in the record's maps, sets and dates", async () => {
  const { options } = setUp();
  const workflow = (last) => async (record, step) => {
    const { tags } = record;
    await step('tag', () => {
      tags.delete('new');
      tags.add('vip');
      record.totals.get('eur').sum += 5;
      record.dueAt.setTime(1000);
    });
    await step('last', last);
    return { ...record, tags };
  };
  const record = { tags: new Set(['new']), totals: new Map([['eur', { sum: 1 }]]), dueAt: new Date(0) };
  await all(runWorkflow([record], workflow(raise), options));
  const [{ value }] = await all(replayWorkflow(workflow(Number.isNaN), options));
  expect(value).toEqual({ tags: new Set(['vip']), totals: new Map([['eur', { sum: 6 }]]), dueAt: new Date(1000) });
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
