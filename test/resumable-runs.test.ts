import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { createReadStream } from 'node:fs';
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import pg from 'pg';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { bullmqDeadLetters } from '../src/entries/bullmq.js';
import { createClient } from '../src/entries/client.js';
import { postgresDeadLetters } from '../src/entries/postgres.js';
import { sqliteDeadLetters } from '../src/entries/sqlite.js';
import { manualClock, memoryDeadLetters } from '../src/entries/testing.js';
import { createBatcher, replayWorkflow, runWorkflow } from '../src/entries/workflow.js';
import { runCli } from './support/cli.mjs';
import { aCrm, aLetter, temporaryPath } from './support/letters.js';
import { startPostgres } from './support/postgres.mjs';
import { all } from './support/workflows.js';

let postgres: Awaited<ReturnType<typeof startPostgres>>;
beforeAll(async () => {
  postgres = await startPostgres();
});
afterAll(() => postgres.stop());

const range = (length) => Array.from({ length }, (_, index) => index);
const never = () => new Promise(() => {});

/** The records, from a source that then breaks, so that the run stays unfinished. */
function* cutShort(records) {
  yield* records;
  throw new Error('cut short');
}

const places = {
  memory() {
    const store = memoryDeadLetters();
    return { open: () => store };
  },
  sqlite() {
    const path = temporaryPath();
    const query = async (text) => new (await import('libsql')).default(path).prepare(text.replace('@', '')).all();
    return { open: (options) => sqliteDeadLetters(path, options), query };
  },
  postgres() {
    const schema = crypto.randomUUID();
    const query = (text) => postgres.query(text.replace('@', `"${schema}".ratepact_`));
    return { open: (options) => postgresDeadLetters(postgres.url, { schema, ...options }), query };
  },
};

/** Each call of `start` gives the options of one more process. */
function setUp(kind) {
  const { open, query } = places[kind]();
  const start = (more = {}, storeOptions = {}) => {
    const deadLetters = open(storeOptions);
    onTestFinished(() => deadLetters.close());
    return { name: 'sync', id: (record) => record, deadLetters, logger: false, ...more };
  };
  return { start, query, store: start().deadLetters };
}

describe.each(Object.keys(places))('a run in %s', (kind) => {
  test('resumes where it stopped under the same keys, and then starts afresh under new ones', async () => {
    const { start, store } = setUp(kind);
    const calls = [];
    const stop = new AbortController();
    async function sync(id, step) {
      const at = await step('first', ({ idempotencyKey }) => {
        calls.push(idempotencyKey);
        if (id === 1) throw new Error('bad record');
        if (id === 2) stop.abort();
        return new Date(id);
      });
      return step('second', ({ idempotencyKey }) => calls.push(idempotencyKey) && at);
    }
    const first = await all(runWorkflow(range(4), sync, start({ concurrency: 1, signal: stop.signal })));
    expect(first).toMatchObject([{ status: 'done' }, { status: 'failed' }, { stopped: { cause: 'interrupted' } }]);
    expect(await store.runs.list()).toMatchObject([{ name: 'sync', done: 1, failed: 1, runningIn: null }]);

    const second = await all(runWorkflow(range(4), sync, start({ concurrency: 1 })));
    expect(second.map(({ resumed, value }) => [resumed, value])).toEqual([
      [true, new Date(0)],
      [true, undefined],
      [undefined, new Date(2)],
      [undefined, new Date(3)],
    ]);
    expect(second[1]).toMatchObject({
      error: { message: 'Step "first": bad record' },
      deadLetterId: first[1].deadLetterId,
    });
    expect(second.slice(0, 3).map((result) => result.correlationId)).toEqual(
      first.map((result) => result.correlationId),
    );
    expect([calls.length, (await store.list()).length, await store.runs.list()]).toEqual([7, 1, []]);

    await all(runWorkflow(range(4), sync, start()));
    expect(new Set(calls).size).toBe(14);
  });

  test('finishes a record in hand that its source has forgotten', async () => {
    const { start } = setUp(kind);
    const stop = new AbortController();
    const id = ({ id }) => id;
    const sync = async (_, step) => (await step('a', () => stop.abort())) ?? step('b', () => 'finished');
    await all(runWorkflow([{ id: 1, at: new Date(1) }], sync, start({ id, signal: stop.signal })));
    expect(await all(runWorkflow([], sync, start({ id })))).toMatchObject([
      { record: { at: new Date(1) }, value: 'finished' },
    ]);
  });

  test('finishes a record in hand as it was read, and takes a new version for new work only by its id', async () => {
    const { start } = setUp(kind);
    for (const [id, sent] of [
      [({ id }) => id, ['old']],
      [({ id, email }) => `${id} ${email}`, ['new', 'old']],
    ]) {
      const stop = new AbortController();
      const sync = async ({ email }, step) => (await step('a', () => stop.abort())) ?? step('b', () => email);
      await all(runWorkflow([{ id: 1, email: 'old' }], sync, start({ id, signal: stop.signal })));
      const results = await all(runWorkflow([{ id: 1, email: 'new' }], sync, start({ id, concurrency: 1 })));
      expect(results.map(({ value }) => value)).toEqual(sent);
    }
  });

  test('holds back the letter of a record that a later run has worked on', async () => {
    const { start, store } = setUp(kind);
    const saved = {};
    const sync = (broken) => (record, step) =>
      step('save', () =>
        broken.includes(record.id) ? JSON.parse('') : Object.assign(saved, { [record.id]: record.day }),
      );
    const run = (day, ids, broken, more = {}) => {
      const records = ids.map((id) => ({ id, day }));
      return all(runWorkflow(records, sync(broken), start({ id: ({ id }) => id, run: `${day}`, ...more })));
    };
    await run(1, ['done', 'again', 'ünread'], ['done', 'again', 'ünread']);
    await run(2, ['done', 'again'], ['again']);
    await run(0, ['ünread'], [], { name: 'other' });
    await all(replayWorkflow(sync([]), start()));
    expect(saved).toEqual({ done: 2, again: 2, ünread: 1 });
    expect(await store.list({ cause: 'superseded' })).toHaveLength(2);
    await all(replayWorkflow(sync([]), start({ uncertain: true, filter: { key: 'done' } })));
    expect(saved.done).toBe(1);
  });

  test('waits for the replay of an older letter of a record', async () => {
    const { start, store } = setUp(kind);
    await all(runWorkflow([1], () => JSON.parse(''), start()));
    const order = [];
    const clock = manualClock(Date.now());
    let later: Promise<unknown>;
    async function replayed() {
      later = all(runWorkflow([1, 2], (id) => order.push(`run ${id}`), start({ clock })));
      await expect.poll(() => order, { timeout: 20_000 }).toContain('run 2');
      order.push('replay');
      throw new Error('again');
    }
    await all(replayWorkflow(replayed, start()));
    await expect.poll(() => clock.advance(1000).then(() => order), { timeout: 20_000 }).toHaveLength(3);
    await later;
    expect(order).toEqual(['run 2', 'replay', 'run 1']);
    expect(await store.list()).toMatchObject([{ cause: 'superseded' }]);
  });

  test('keeps a caught failure through a restart, a letter and a replay', async () => {
    const { start } = setUp(kind);
    const stop = new AbortController();
    const calls = [];
    async function sync(_, step) {
      const charge = () => calls.push('charge') === 1 && Promise.reject({ status: 402 });
      await step('charge', charge).catch(() => step('cancel', () => calls.push('cancel') && stop.abort()));
      await step('tell', () => calls.push('tell') === 3 && JSON.parse(''));
    }
    await all(runWorkflow([1], sync, start({ signal: stop.signal })));
    await all(runWorkflow([1], sync, start()));
    expect(await all(replayWorkflow(sync, start()))).toMatchObject([{ status: 'done' }]);
    expect(calls).toEqual(['charge', 'cancel', 'tell', 'tell']);
  });

  test('stays on the branch that a caught error led to', async () => {
    const { start } = setUp(kind);
    const stop = new AbortController();
    const calls = [];
    const declined = Object.assign(new Error('declined'), { code: 'card', request: new Response() });
    async function sync(_, step) {
      try {
        await step('charge', () => calls.push('charge') === 1 && Promise.reject(declined));
        return await step('ship', () => calls.push('ship'));
      } catch ({ message, code }) {
        await step('cancel', () => calls.push('cancel') && stop.abort());
        return step('tell', () => `${code} ${message}`);
      }
    }
    await all(runWorkflow([1], sync, start({ signal: stop.signal })));
    expect(await all(runWorkflow([1], sync, start()))).toMatchObject([{ value: 'card declined' }]);
    expect(calls).toEqual(['charge', 'cancel']);
  });

  test("restores a caught error's code and causes, and what its step did to the record", async () => {
    const { start } = setUp(kind);
    const stop = new AbortController();
    const circular = new Error('circular');
    circular.cause = circular;
    const refused = new TypeError('fetch failed', { cause: Object.assign(new Error(), { code: 'ECONNREFUSED' }) });
    const errors = [refused, new DOMException('late', 'TimeoutError'), 'text', circular];
    let tries = 0;
    async function sync(record, step) {
      const seen = [];
      for (const [at, error] of errors.entries()) {
        await step(`try ${at}`, () => {
          record.tries = ++tries;
          delete record.secret;
          throw error;
        }).catch((caught) => seen.push(caught.code ?? caught.cause?.code ?? caught.message ?? caught));
      }
      await step('stop', () => stop.abort());
      return step('tell', () => [...seen, JSON.stringify(record)]);
    }
    const run = (more) => all(runWorkflow([{ secret: 1 }], sync, start({ id: () => 1, ...more })));
    await run({ signal: stop.signal });
    const value = ['ECONNREFUSED', DOMException.TIMEOUT_ERR, 'text', 'circular', '{"tries":4}'];
    expect(await run({})).toMatchObject([{ value }]);
  });

  test('does not take any number of clean stops for crashes', async () => {
    const { start } = setUp(kind);
    for (const _ of range(5)) {
      const stop = new AbortController();
      await all(runWorkflow([1], (_, step) => stop.abort() ?? step('a', never), start({ signal: stop.signal })));
    }
    expect(await all(runWorkflow([1], String, start()))).toMatchObject([{ status: 'done' }]);
  });

  test('knows many finished records in any order, and odd ids', async () => {
    const { start } = setUp(kind);
    const ids = [...range(2500), 'a\0b', "it's \\ ?", '\ud800', '\ud801', 'é'.repeat(9000), 2n ** 70n];
    await expect(all(runWorkflow(cutShort(ids), (id) => id, start({ concurrency: 500 })))).rejects.toThrow('cut short');
    const mixed = [...ids.slice(0, 1500), ...ids.slice(1500).reverse()];
    const results = await all(runWorkflow(mixed, never, start({ concurrency: 50 })));
    expect(results.filter(({ resumed, record, value }) => resumed && record === value)).toHaveLength(ids.length);
  });

  test('fails a record whose id is missing, unfit or repeated, and parks it once', async () => {
    const { start, store } = setUp(kind);
    const records = [{ id: 1 }, { id: 1, n: 2 }, {}, {}, { id: { a: 1 } }, null, { id: 2 }];
    const options = () => start({ id: (record) => record.id, concurrency: 2 });
    await expect(all(runWorkflow(cutShort(records), () => 'ok', options()))).rejects.toThrow('cut short');
    const results = await all(runWorkflow([...records, { id: '2', n: 2 }], never, { ...options(), concurrency: 1 }));
    expect(results.map(({ value, error }) => value ?? error.message)).toEqual([
      'ok',
      'Invalid record id "1": an earlier record of this run has it too.',
      ...Array(2).fill(expect.stringContaining('Invalid record id undefined')),
      expect.stringContaining('Invalid record id {"a":1}'),
      expect.stringContaining('The option id threw'),
      'ok',
      expect.stringContaining('"2": an earlier record'),
    ]);
    expect(await store.summary()).toMatchObject([
      { cause: 'rejected', uncertain: false, count: 3 },
      { cause: 'rejected', uncertain: true, count: 2 },
    ]);
  });

  test('ends although a record or a result cannot be stored', async () => {
    const { start, store } = setUp(kind);
    const sync = ({ id }) => (id ? Promise.reject(new Error('no')) : new Response());
    const records = range(2).map((id) => ({ id, method() {} }));
    const results = await all(runWorkflow(records, sync, start({ id: ({ id }) => id, concurrency: 1 })));
    expect(results).toMatchObject([{ status: 'done' }, { error: { name: 'StoreError' } }]);
    expect(await store.runs.list()).toEqual([]);
  });

  test('refuses a second start and a drop while it lives, but not a run of another label', async () => {
    const { start, store } = setUp(kind);
    const first = runWorkflow([1, 2], (id) => id, start({ concurrency: 1 }, { lease: '1min' }));
    await first.next();
    await expect(all(runWorkflow([1], never, start()))).rejects.toThrow(
      /workflow "sync" is already running, in .*process/,
    );
    expect(await all(runWorkflow([1], () => 'own', start({ run: 'other' })))).toMatchObject([{ value: 'own' }]);
    const [{ id }] = await store.runs.list();
    await expect(store.runs.drop(id)).rejects.toThrow('already running');
    await first.return();
    expect([await store.runs.drop(id), await store.runs.drop(id)]).toEqual([true, false]);
    expect(await all(runWorkflow([1], () => 'anew', start()))).toMatchObject([{ value: 'anew' }]);
  });

  test('stops at a spent quota, and keeps the rest for the next start', async () => {
    const { start, store } = setUp(kind);
    const written = [];
    const fetch = async (_, { body }) => Response.json(written.push(Number(body)));
    const sync = (api) => (id, step) =>
      step('write', async () =>
        (await api.fetch('https://crm.example/notes', { method: 'POST', body: `${id}` })).json(),
      );
    // With `maxWait`, it is spent even in the last hour of a month.
    const spent = createClient({ fetch, limit: { quota: '5/month' }, maxWait: '1s', logger: false });
    const results = await all(runWorkflow(range(100), sync(spent), start({ concurrency: 1 })));
    const { stopped, error } = results.at(-1);
    expect([results.length, await store.list()]).toEqual([6, []]);
    expect(stopped).toMatchObject({ cause: 'quota', api: 'https://crm.example' });
    expect(new Date(stopped.returnsAt).getUTCDate()).toBe(1);
    expect(error.message).toMatch(/quota of https:\/\/crm.example is spent until \d{4}-/);
    expect(await store.runs.list()).toMatchObject([{ done: 5, stoppedBy: error.message }]);

    await all(runWorkflow(range(100), sync(createClient({ fetch })), start()));
    expect(written.sort((a, b) => a - b)).toEqual(range(100));
  });
});

describe('a run that is stopped with no record left unfinished', () => {
  const stoppedLast = { record: undefined, status: 'failed', stopped: { cause: 'interrupted' } };

  test('says so in a last result', async () => {
    const { start } = setUp('sqlite');
    const stop = new AbortController();
    const sync = (_, step) => step('only', () => stop.abort());
    const options = () => start({ concurrency: 1, signal: stop.signal });
    expect(await all(runWorkflow(range(3), sync, options()))).toMatchObject([{ status: 'done' }, stoppedLast]);
    // This start is stopped before it begins.
    expect(await all(runWorkflow(range(3), sync, options()))).toMatchObject([stoppedLast]);
  });

  test.each([
    ['ends', () => {}],
    ['throws', (signal) => signal.throwIfAborted()],
  ])('is resumed if its source %s on the same signal', async (_, onStop) => {
    const { start } = setUp('sqlite');
    const stop = new AbortController();
    async function* firstPage() {
      yield 0;
      await once(stop.signal, 'abort');
      onStop(stop.signal);
    }
    const ran = [];
    const sync = (id, step) => step('only', () => ran.push(id));
    const results = [];
    for await (const result of runWorkflow(firstPage(), sync, start({ signal: stop.signal }))) {
      results.push(result);
      stop.abort();
    }
    await all(runWorkflow(range(2), sync, start()));
    expect(ran).toEqual([0, 1]);
    expect(results).toMatchObject([{ status: 'done' }, stoppedLast]);
  });
});

describe.each(['sqlite', 'postgres'])('after a crash, a run in %s', (kind) => {
  async function crash({ deadLetters }, query) {
    await deadLetters.close();
    const [{ holder }] = await query('SELECT holder FROM @runs');
    const dead = { ...JSON.parse(holder), pid: spawnSync('true').pid };
    await query(`UPDATE @runs SET holder = '${JSON.stringify(dead)}' RETURNING id`);
  }

  test('parks a record that kills every process, and none of those in hand with it', async () => {
    const { start, store, query } = setUp(kind);
    for (const together of [3, 3, 1]) {
      const options = start();
      const started = [];
      const sync = (id, step) => step('read', String).then(() => step('render', () => started.push(id) && never()));
      all(runWorkflow(range(3), sync, options)).catch(() => {});
      await expect.poll(() => started, { timeout: 20_000 }).toEqual(range(together));
      await crash(options, query);
    }
    const results = await all(runWorkflow(range(4), (id) => id || never(), start()));
    expect(results.filter(({ status }) => status === 'done')).toHaveLength(3);
    expect(await store.list()).toMatchObject([
      { record: 0, uncertain: true, reason: expect.stringContaining('died 3 times') },
    ]);
  });

  test('parks only the writes that were in flight and are not safe to repeat', async () => {
    const { start, store, query } = setUp(kind);
    const uuid = crypto.randomUUID();
    let tries = 0;
    let isRestart = false;
    const post = (key) => ({ method: 'POST', headers: key ? { 'idempotency-key': key } : {} });
    const inits = {
      plain: () => post(),
      madeUpKey: () => post(`sdk-retry-${crypto.randomUUID()}`),
      countedKey: () => post(`try-${tries++}`),
      failsAtRestart: () => (isRestart ? JSON.parse('') : post('once')),
      stepKey: post,
      ownKey: () => post(`order-${uuid}`),
      put: () => ({ method: 'PUT' }),
      refused: () => post(),
    };
    const sync = (fetch) => {
      const clientOf = () => createClient({ fetch, logger: false });
      const batcher = createBatcher({
        send: (ids) =>
          clientOf()
            .fetch('https://a.example/batched', post())
            .then(() => ids),
      });
      const write = (id, key) =>
        id === 'batched' ? batcher.add(id) : clientOf().fetch(`https://a.example/${id}`, inits[id](key));
      // Neither the catch nor the fallback may hide a doubt.
      return (id, step) =>
        step(
          'write',
          ({ idempotencyKey }) => write(id, idempotencyKey).then(String, String),
          id === 'failsAtRestart' ? undefined : { fallback: '' },
        );
    };
    const ids = [...Object.keys(inits), 'batched'];
    const refusal = () => new Response(null, { status: 429, headers: { 'retry-after': '600' } });
    let sent = 0;
    const hanging = async (url) => (++sent && `${url}`.endsWith('refused') ? refusal() : never());
    const crashing = start();
    runWorkflow(ids, sync(hanging), crashing)
      .next()
      .catch(() => {});
    await expect.poll(() => sent, { timeout: 20_000 }).toBe(ids.length);
    await expect
      .poll(() => query(`SELECT 1 FROM @steps WHERE entry LIKE '%"isSent":false%'`), { timeout: 20_000 })
      .toHaveLength(1);
    await crash(crashing, query);

    isRestart = true;
    const resent = [];
    const answering = async (url) => Response.json(resent.push(new URL(url).pathname.slice(1)));
    await all(runWorkflow(ids, sync(answering), start()));
    expect(resent.sort()).toEqual(['ownKey', 'put', 'refused', 'stepKey']);
    const letters = await store.list({ uncertain: true });
    expect(letters.map(({ record }) => record).sort()).toEqual(['batched', 'countedKey', 'madeUpKey', 'plain']);
    // This one has yet to show its key, which its replay must do.
    expect(await store.list({ uncertain: false })).toMatchObject([
      { record: 'failsAtRestart', sentKeys: [['write', expect.any(String), expect.any(Number)]] },
    ]);
    isRestart = false;
    expect(await all(replayWorkflow(sync(answering), start()))).toMatchObject([{ status: 'done' }]);
  });

  test('is taken over when its lease runs out, and its old holder can do no more', async () => {
    const { start, query } = setUp(kind);
    const steps = [];
    const sync = (who, gate) => async (_, step) => {
      await step('a', () => steps.push(`${who} a`) && gate);
      await step('b', () => steps.push(`${who} b`));
    };
    let wake = () => {};
    const stalled = all(runWorkflow([1], sync('old', new Promise((resolve) => (wake = resolve))), start()));
    await expect.poll(() => steps, { timeout: 20_000 }).toEqual(['old a']);
    await query(`UPDATE @runs SET lease = 'elsewhere', leasedUntil = ${Date.now() + 300} RETURNING id`);
    await all(runWorkflow([1], sync('new'), start()));
    wake();
    await expect(stalled).rejects.toThrow(/Could not journal the run .*another process has taken/);
    expect(steps).toEqual(['old a', 'new a', 'new b']);
    for (const table of ['runs', 'steps', 'records', 'ids']) expect(await query(`SELECT 1 FROM @${table}`)).toEqual([]);
  });

  test.for(['throws', 'catches'])('a replay that has lost its letter writes no more, if it %s', async (reaction) => {
    const { start, query, store } = setUp(kind);
    await store.park(aLetter({ name: 'sync', record: 1, steps: [] }));
    const { applied, write } = aCrm(undefined);
    const note = async () => {
      await query(`UPDATE @letters SET lease = 'elsewhere' RETURNING id`);
      await write('/notes', 'POST', 'note');
    };
    const sync = (_, step) => step('note', note).catch((error) => reaction === 'throws' && Promise.reject(error));
    const results = await all(replayWorkflow(sync, start()));
    expect(results.map(({ error }) => error?.name)).toEqual(reaction === 'throws' ? ['StoreError'] : []);
    expect(applied).toEqual([]);
    expect(await store.list()).toMatchObject([{ replays: 0 }]);
  });

  test('is resumed at once by the process that closed its store under it', async () => {
    const { start } = setUp(kind);
    const options = start({}, { lease: '1h' });
    await expect(all(runWorkflow([1], () => options.deadLetters.close(), options))).rejects.toThrow('is closed');
    expect(await all(runWorkflow([1], () => 'again', start()))).toMatchObject([{ value: 'again' }]);
  });

  test('starts no further record once it has lost its lease', async () => {
    const { start, query } = setUp(kind);
    const started = [];
    const run = runWorkflow([1, 2], (id) => started.push(id), start({ concurrency: 1 }));
    await run.next();
    await query(`UPDATE @runs SET lease = 'elsewhere' RETURNING id`);
    await expect(run.next()).rejects.toThrow('another process has taken');
    expect(started).toEqual([1]);
  });

  test('is taken by one of several starts', async () => {
    const { start } = setUp(kind);
    const runs = range(3).map(() => runWorkflow([1], (id) => id, start()));
    const outcomes = await Promise.allSettled(runs.map((run) => run.next()));
    expect(outcomes.map(({ status }) => status).sort()).toEqual(['fulfilled', 'rejected', 'rejected']);
    await Promise.all(runs.map((run) => run.return()));
  });
});

describe("a provider's refusal", () => {
  async function runInto(refusal, isRefused = (id) => id >= 5) {
    const { start, store } = setUp('memory');
    const fetch = async (_, { body }) => (isRefused(Number(body)) ? refusal() : new Response());
    const api = createClient({ fetch, logger: false });
    const write = async (id) => {
      if (!(await api.fetch('https://crm.example/notes', { method: 'POST', body: `${id}` })).ok) throw new Error('no');
    };
    const results = await all(
      runWorkflow(range(50), (id, step) => step('write', () => write(id)), start({ concurrency: 1 })),
    );
    return { stopped: results.at(-1).stopped, letters: (await store.list()).length };
  }
  const stopped = { cause: 'quota', api: 'https://crm.example' };

  test('stops the run at once if it is for spent credit, or asks for a day', async () => {
    const noCredit = () => Response.json({ error: { type: 'insufficient_quota' } }, { status: 429 });
    const tomorrow = () => new Response(null, { status: 429, headers: { 'retry-after': '86400' } });
    expect(await runInto(noCredit)).toMatchObject({ stopped: { ...stopped, returnsAt: null }, letters: 0 });
    expect(await runInto(tomorrow)).toMatchObject({
      stopped: { ...stopped, returnsAt: expect.any(Number) },
      letters: 0,
    });
  });

  test("stops the run at Salesforce's daily limit, which only its message may name", async () => {
    const body = [{ errorCode: 'REQUEST_LIMIT_EXCEEDED', message: 'TotalRequests Limit exceeded.' }];
    expect(await runInto(() => Response.json(body, { status: 403 }))).toMatchObject({
      stopped: { ...stopped, returnsAt: null },
      letters: 0,
    });
  });

  test.for([
    [{}, null],
    [{ 'retry-after': '86400' }, expect.any(Number)],
  ])('with %j, met by a call that is not sent, gives only a time that was stated', async ([headers, returnsAt]) => {
    const fetch = async () => Response.json({ error: { type: 'insufficient_quota' } }, { status: 429, headers });
    const read = createClient({ fetch, logger: false }).fetch.bind(undefined, 'https://crm.example/');
    await read();
    const results = await all(runWorkflow([1], (_, step) => step('read', () => read()), setUp('memory').start()));
    expect(results).toMatchObject([{ stopped: { ...stopped, returnsAt } }]);
  });

  test.for([
    ['a 402', () => new Response(null, { status: 402 })],
    ['a final refusal', () => Response.json({ error: { errors: [{ reason: 'quotaExceeded' }] } }, { status: 403 })],
  ])("that may be one record's own, as %s, stops the run only if it goes on", async ([, refusal]) => {
    expect(await runInto(refusal, (id) => id % 2)).toEqual({ stopped: undefined, letters: 25 });
    expect(await runInto(refusal)).toMatchObject({ stopped, letters: 9 });
  });
});

test('a value that is too large for the journal is left out of it', async () => {
  const { start } = setUp('memory');
  const large = 'x'.repeat(2 ** 26);
  await expect(all(runWorkflow(cutShort([1]), () => large, start()))).rejects.toThrow('cut short');
  const [{ value }] = await all(runWorkflow([1], never, start()));
  expect(() => value.length).toThrow('larger than 64 MiB');
});

test("a step that starts after its record's end does not make that run again", async () => {
  const { start } = setUp('memory');
  let late = () => {};
  const sync = (id, step) => {
    late = () => step('late', () => id);
  };
  for await (const _ of runWorkflow([1], sync, start())) {
    await late();
    break;
  }
  expect(await all(runWorkflow([1], never, start()))).toMatchObject([{ resumed: true }]);
});

test("a run stops when PostgreSQL's disk is full, and the next start resumes it", async () => {
  const { start, query } = setUp('postgres');
  const calls = [];
  const sync = (id, step) =>
    step('a', async () => {
      if (calls.push(id) !== 3) return;
      await postgres.query(
        'CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$',
      );
      await query('CREATE TRIGGER fill BEFORE INSERT ON @steps EXECUTE FUNCTION fill()');
    });
  await expect(all(runWorkflow(range(4), sync, start({ concurrency: 1 })))).rejects.toMatchObject({
    name: 'StoreError',
    message: expect.stringContaining('53100'),
  });
  await query('DROP TRIGGER fill ON @steps');
  await all(runWorkflow(range(4), sync, start({ concurrency: 1 })));
  expect(calls).toEqual([0, 1, 2, 2, 3]);
});

test('a source loses neither lines nor an error while the journal opens', async () => {
  const { start } = setUp('postgres');
  const lines = createInterface({ input: Readable.from(['a\nb\n', 'c\n']) });
  expect((await all(runWorkflow(lines, String, start()))).map(({ value }) => value).sort()).toEqual(['a', 'b', 'c']);
  await expect(all(runWorkflow(createReadStream(temporaryPath()), String, start()))).rejects.toThrow('ENOENT');
});

test.for([
  ['everything as text', () => String],
  ['integers as BigInt', (type) => ([pg.types.builtins.INT4, pg.types.builtins.INT8].includes(type) ? BigInt : String)],
])('a run resumes, parks and replays on a pool that reads %s', async ([schema, getTypeParser]) => {
  const pool = new pg.Pool({ connectionString: postgres.url, types: { getTypeParser } });
  onTestFinished(() => pool.end());
  const start = () => ({ name: 'sync', id: String, logger: false, deadLetters: postgresDeadLetters({ pool, schema }) });
  const sync = (id, step) => step('save', () => (id === 1 ? Promise.reject(new Error('bad')) : id));
  await expect(all(runWorkflow(cutShort(range(2)), sync, start()))).rejects.toThrow('cut short');
  const { deadLetters } = start();
  expect(await deadLetters.runs.list()).toMatchObject([{ done: 1, failed: 1, runningIn: null }]);
  expect((await all(runWorkflow(range(3), sync, start()))).filter(({ resumed }) => resumed)).toHaveLength(2);
  expect(await deadLetters.summary()).toMatchObject([{ uncertain: false, count: 1 }]);
  expect(await all(replayWorkflow(String, { ...start(), now: true }))).toMatchObject([{ record: 1, status: 'done' }]);
});

test('the dlq command lists a run in PostgreSQL', async () => {
  const deadLetters = postgresDeadLetters(postgres.url, { schema: 'listed' });
  onTestFinished(deadLetters.close);
  for await (const _ of runWorkflow([1], String, { name: 'sync', id: String, deadLetters })) break;
  const { stdout } = await runCli(['dlq', 'list', postgres.url, '--schema', 'listed', '--json']);
  expect(JSON.parse(stdout).runs).toMatchObject([{ name: 'sync', done: 1 }]);
});

test('a run outlasts a crash of PostgreSQL', async () => {
  const { start, store } = setUp('postgres');
  let restarted: Promise<void> | undefined;
  let count = 0;
  const sync = (id, step) =>
    step('a', () => {
      if (++count === 50) restarted = postgres.restart();
      return new Promise((resolve) => setTimeout(resolve, 5, id));
    });
  const results = await all(runWorkflow(range(300), sync, start({}, { timeout: '25s' })));
  await restarted;
  expect([results.filter(({ status }) => status === 'done').length, count, await store.runs.list()]).toEqual([
    300,
    300,
    [],
  ]);
});

test('id needs a store that keeps a journal, and run needs id', () => {
  const bullmq = bullmqDeadLetters('redis://127.0.0.1:1');
  bullmq.close();
  for (const deadLetters of [undefined, bullmq]) {
    expect(() => runWorkflow([], never, { name: 'a', id: String, deadLetters })).toThrow(
      'sqliteDeadLetters or postgresDeadLetters',
    );
  }
  expect(() => runWorkflow([], never, { run: 'a' })).toThrow('needs id');
  expect(() => runWorkflow([], never, { id: 'id' })).toThrow('pass a function');
});
