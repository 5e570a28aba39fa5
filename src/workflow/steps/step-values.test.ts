import fc from 'fast-check';
import { expect, test } from 'vitest';
import { all, raise, setUp } from '../../../test/support/workflows.js';
import { sleep } from '../../core/time/clock.js';
import { replayWorkflow, runWorkflow } from '../workflow.js';

class Line {
  amount = 5;
}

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
  ['a change in an instance', (record) => (record.lines[0].amount = new Line())],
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
  await all(runWorkflow([{ tags: ['a', 'b'], lines: [{ amount: 1 }, new Line()] }], workflow, options));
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

test('a replay restores what a step changed in bytes and URLs', async () => {
  const { options } = setUp();
  const workflow = (last) => async (record, step) => {
    await step('edit', () => void (record.bytes.write('b') && record.url.searchParams.set('page', '2')));
    await step('last', last);
    return `${record.bytes} ${record.url}`;
  };
  await all(runWorkflow([{ bytes: Buffer.from('aa'), url: new URL('https://a.example') }], workflow(raise), options));
  expect(await all(replayWorkflow(workflow(String), options))).toMatchObject([
    { value: 'ba https://a.example/?page=2' },
  ]);
});

test('a record is the same after a replay or a restart, when parallel steps and the code between them have changed it', async () => {
  const changes = [
    () => {},
    (record, name) => (record.properties[name] = { name }),
    (record, name) => (record.properties.last = name),
    (record) => delete record.properties.last,
    (record) => record.properties.total++,
    (record) => (record.properties.flag = !record.properties.flag),
    (record, name) => record.list.push({ name }),
    (record) => record.bytes[0]++,
    (record) => record.list.shift(),
    (record) => record.list.reverse(),
    (record, name) => Object.assign(record.list[0] ?? {}, { name }),
  ];
  const change = fc.nat(changes.length - 1);
  // The last three depend on the list's items, which code between steps must not read while a step changes them.
  const part = fc.record({ ms: fc.nat(4), before: change, after: change, between: fc.nat(changes.length - 4) });
  const branches = fc.array(fc.array(part, { minLength: 1, maxLength: 3 }), { minLength: 1, maxLength: 4 });
  const property = fc.asyncProperty(branches, fc.boolean(), fc.boolean(), async (branches, isNested, isRestart) => {
    const { options, clock, deadLetters } = setUp({ id: () => 1 });
    // Like a real journal, it commits in groups, so steps end while earlier ones have yet to return.
    const { open } = deadLetters.runs;
    deadLetters.runs.open = async (run) => {
      const journal = await open(run);
      const append = journal.append.bind(journal);
      return Object.assign(journal, { append: (...entry) => append(...entry).then(() => sleep(clock, 2)) });
    };
    const stop = new AbortController();
    const seen = [];
    async function workflow(record, step) {
      async function branch(parts, number) {
        const notes = {};
        record.properties[number] = notes;
        for (const [at, { ms, before, after, between }] of parts.entries()) {
          const name = `${number}.${at}`;
          await step(name, async () => {
            changes[before](record, name);
            await sleep(clock, ms);
            changes[after](record, name);
            notes.step = name;
          });
          changes[between](record, name);
          notes.between = name;
        }
      }
      const fork = () => Promise.all(branches.map(branch));
      await (isNested ? step('outer', fork) : fork());
      seen.push(structuredClone(record));
      if (isRestart) stop.abort();
      await step('last', raise);
    }
    const records = () => [{ properties: { total: 0 }, list: [], bytes: new Uint8Array(1) }];
    await clock.run(all(runWorkflow(records(), workflow, { ...options, signal: stop.signal })));
    await clock.run(all(isRestart ? runWorkflow(records(), workflow, options) : replayWorkflow(workflow, options)));
    expect(seen).toEqual([seen[0], seen[0]]);
  });
  await fc.assert(property, { numRuns: 200 });
});

test('parallel steps store each change once', async () => {
  const { options, deadLetters } = setUp();
  const fill = (record, step, at) =>
    step(`${at}`, async () => {
      record.pages[await at] = 'x'.repeat(1000);
    });
  const workflow = (record, step) =>
    Promise.all(Array.from({ length: 100 }, (_, at) => fill(record, step, at))).then(raise);
  await all(runWorkflow([{ pages: {} }], workflow, options));
  expect(JSON.stringify(await deadLetters.list()).length).toBeLessThan(150_000);
});

test("parks and replays an SDK's instances as their fields", async () => {
  const { options } = setUp();
  const workflow = (last) => async (record, step) => {
    const { results } = await step('get', () => ({ results: [new Line()] }));
    await step('last', last);
    return record.amount + results[0].amount;
  };
  expect(await all(runWorkflow([new Line()], workflow(JSON.parse), options))).toMatchObject([
    { error: { name: 'SyntaxError' } },
  ]);
  expect(await all(replayWorkflow(workflow(String), options))).toMatchObject([{ value: 10 }]);
});

test('keeps the plain parts of a value that has others', async () => {
  const { options } = setUp();
  const price = {
    id: 'price_1',
    tiers: [
      {
        upTo: 5,
        amount: new (class Decimal {
          toFixed() {}
        })(),
      },
    ],
  };
  price.self = price;
  await all(runWorkflow([1], (_, step) => step('price', () => price).then(raise), options));
  const [{ value }] = await all(replayWorkflow((_, step) => step('price', raise), options));
  expect([value.id, value.tiers[0].upTo]).toEqual(['price_1', 5]);
  expect(() => `${value.tiers[0].amount}`).toThrow('value.tiers.0.amount is an instance of Decimal');
  expect(() => value.self.id).toThrow('finished earlier');
});

test('a part that is text in JSON is written as the same text in a replay', async () => {
  const { options } = setUp();
  class Decimal {
    toJSON() {
      return '1.50';
    }
  }
  const workflow = (load, wrap, send) => async (record, step) => {
    const price = await step('price', load);
    const quote = await step('quote', () => wrap(price));
    return step('send', () => send([record, quote]));
  };
  const load = () => ({ amount: new Decimal() });
  await all(runWorkflow([{ total: new Decimal() }], workflow(load, raise, raise), options));
  const wrap = (price) => ({ price });
  await all(replayWorkflow(workflow(raise, wrap, raise), options));
  const [{ value }] = await all(replayWorkflow(workflow(raise, raise, JSON.stringify), { ...options, now: true }));
  expect(value).toBe('[{"total":"1.50"},{"price":{"amount":"1.50"}}]');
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
