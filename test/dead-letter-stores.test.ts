import { once } from 'node:events';
import net from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { bullmqDeadLetters } from '../src/dead-letters/bullmq/bullmq-dead-letters.js';
import { noteAsStep } from '../src/dead-letters/format.js';
import { failedAgain } from '../src/dead-letters/letter.js';
import { postgresDeadLetters } from '../src/dead-letters/postgres/postgres-dead-letters.js';
import { replayAndCount } from '../src/dead-letters/replay.js';
import { sqliteDeadLetters } from '../src/dead-letters/sqlite/sqlite-dead-letters.js';
import { memoryDeadLetters } from '../src/testing/memory-dead-letters.js';
import { aCrm, aLetter, temporaryPath } from './support/letters.js';
import { startPgBouncer, startPostgres } from './support/postgres.mjs';
import { startRedis } from './support/redis.mjs';

let redis: Awaited<ReturnType<typeof startRedis>>;
let postgres: Awaited<ReturnType<typeof startPostgres>>;
beforeAll(async () => {
  [redis, postgres] = await Promise.all([startRedis(), startPostgres()]);
});
afterAll(() => Promise.all([redis.stop(), postgres.stop()]));

/** Each makes an empty place for letters, and returns the function that opens it as one more process would. */
const places = {
  memory() {
    const store = memoryDeadLetters();
    return () => store;
  },
  sqlite() {
    const path = temporaryPath();
    return (options) => sqliteDeadLetters(path, options);
  },
  postgres() {
    const schema = `it's "${crypto.randomUUID()}"`;
    return (options) => postgresDeadLetters(postgres.url, { schema, ...options });
  },
  bullmq() {
    const prefix = crypto.randomUUID();
    return (options) => bullmqDeadLetters(redis.url, { prefix, ...options });
  },
};

function opener(kind) {
  const open = places[kind]();
  return (options = {}) => {
    const store = open(options);
    onTestFinished(() => store.close());
    return store;
  };
}

const pass = (store, { filter, ...claim } = {}) =>
  store.claim({
    now: 1000,
    unattended: false,
    batch: 3,
    ...claim,
    filter: { name: 'crm', kind: 'request', ...filter },
  });

async function claimed(store, claim) {
  const leases = [];
  for await (const lease of pass(store, claim)) leases.push(lease);
  return leases;
}

const ids = (things) => things.map((thing) => (thing.letter ?? thing).id).sort();
const parkAll = (store, letters) => Promise.all(letters.map(store.park));
const outage = { reason: 'HTTP 503', status: 503, attempts: 2, retryAfterMs: null, uncertain: false };

describe.each(Object.keys(places))('%s', (kind) => {
  test('gives a letter back exactly, to another process too', async () => {
    const open = opener(kind);
    const record = { at: new Date(5), big: 2n ** 70n, text: 'nul\0 \ud800 é', none: undefined, tags: new Set(['a']) };
    const request = {
      method: 'PUT',
      url: 'https://crm.example/a',
      headers: { a: 'b' },
      body: new Uint8Array([0, 255]),
    };
    const letters = [aLetter({ record, name: 'a:b.c d', steps: [] }), aLetter({ request, key: 'tenant', now: 2000 })];
    await parkAll(open(), letters);
    expect(await open().list()).toStrictEqual(letters);
    expect(await open().list({ name: 'a:b.c d' })).toStrictEqual([letters[0]]);
  });

  test("replays one target's letters in the order in which they were made, and none past one that stays", async () => {
    const open = opener(kind);
    const deadLetters = open();
    // The older a letter is, the later it is parked and due.
    const put = (path, version, more = {}) =>
      aLetter({
        request: { method: 'PUT', url: path, headers: {}, body: version },
        madeAt: version,
        now: 10 - version,
        ...more,
      });
    const paths = Array.from({ length: 70 }, (_, at) => `/${at}`);
    await parkAll(deadLetters, [
      ...[3, 2, 1].flatMap((version) => [...paths, '/fails'].map((path) => put(path, version))),
      put('/later', 1, { now: 5000 }),
      put('/doubt', 1, { failure: { uncertain: true } }),
      ...['/later', '/doubt'].map((path) => put(path, 2)),
      put('/doubt', 3, { key: 'other tenant' }),
    ]);
    const sent = {};
    async function deliver({ request: { url, body } }) {
      await sleep(6 - 2 * body);
      sent[url] = [...(sent[url] ?? []), body];
      return { failure: url === '/fails' ? outage : undefined };
    }
    const replay = (store) =>
      replayAndCount(
        { deadLetters: store, name: 'crm', kind: 'request', clock: { now: () => 1000 } },
        { concurrency: 50 },
        deliver,
      );
    expect(await replay(deadLetters)).toEqual({ delivered: 211, failed: 1, waiting: 6 });
    const inOrder = Object.fromEntries(paths.map((path) => [path, [1, 2, 3]]));
    expect(sent).toEqual({ ...inOrder, '/fails': [1], '/doubt': [3] });

    await parkAll(
      deadLetters,
      [6, 5, 4].flatMap((version) => paths.map((path) => put(path, version))),
    );
    await Promise.all([replay(deadLetters), replay(open())]);
    await replay(deadLetters);
    expect(paths.map((path) => sent[path])).toEqual(paths.map(() => [1, 2, 3, 4, 5, 6]));
  });

  test('a watch leaves a letter that is held back alone, until the older one is gone', async () => {
    const store = opener(kind)();
    const request = { method: 'PUT', url: '/a', headers: {} };
    const letters = [1, 2, 3].map((madeAt) => aLetter({ request, madeAt, now: madeAt === 1 ? 5000 : 1000 }));
    await parkAll(store, letters);
    const heldBack = new Map();
    const claim = { filter: { name: 'crm', kind: 'request' }, now: 1000, unattended: true, batch: 1, heldBack };
    async function pass() {
      const given = [];
      for await (const lease of store.claim(claim)) await lease.remove().then(() => given.push(lease.letter.madeAt));
      return given;
    }
    expect([await pass(), heldBack.size]).toEqual([[], 2]);
    // A letter that was leased and put in order again would be noted again.
    const noted = vi.spyOn(heldBack, 'set');
    expect([await pass(), noted.mock.calls]).toEqual([[], []]);
    await store.remove(letters[0].id);
    expect(await pass()).toEqual([2, 3]);
  });

  test('leaves a letter for a person once another process has written to its record, and replays the rest', async () => {
    const open = opener(kind);
    const [first, second] = [aCrm(open()), aCrm(open(), { name: 'other' })];
    await first.write('/contacts/42', 'PUT', 'v1', 503);
    await first.write('/contacts/42', 'PUT', 'tenant', 503, { key: 'tenant' });
    await first.write('/contacts/batch', 'PUT', 'batch', 503);
    await first.write('/contacts/7', 'PATCH', { a: 1 }, 503);
    await second.write('/contacts/42', 'PUT', 'v2');
    await second.write('/contacts/batch', 'PUT', 'another batch');
    await second.write('/contacts/7', 'PATCH', { b: 1 });
    await first.write('/contacts/42', 'PUT', 'v3', 503);
    await second.api.close();

    expect(await first.api.replay()).toEqual({ delivered: 4, failed: 1, waiting: 0 });
    expect(first.applied.splice(0).sort()).toEqual(['batch', 'tenant', 'v3', '{"a":1}']);
    expect(await open().list()).toMatchObject([{ request: { body: 'v1' }, cause: 'superseded', uncertain: true }]);
    await first.write('/contacts/42', 'PUT', 'v4', 503);
    expect(await first.api.replay()).toEqual({ delivered: 1, failed: 0, waiting: 1 });
    expect(await first.api.replay({ uncertain: true })).toEqual({ delivered: 1, failed: 0, waiting: 0 });
    expect(first.applied).toEqual(['v4', 'v1']);
  });

  test('marks a letter that a replay holds, and keeps the mark when it is put back', async () => {
    const open = opener(kind);
    const [store, other] = [open(), open()];
    const letter = aLetter({ request: { method: 'PUT', url: '/1', headers: {} }, target: 't', madeAt: 1 });
    await store.park(letter);
    const [lease] = await claimed(store);
    expect(await store.laterWrites.isOvertaken(letter)).toBe(false);
    other.laterWrites.note({ target: 't', madeAt: 2, method: 'PUT' }, () => {});
    await other.close();
    await lease.release(failedAgain(letter, outage, 1000, 0));
    expect(await store.laterWrites.isOvertaken(letter)).toBe(true);
  });

  test('refuses a value that it would change, and parks its neighbours', async () => {
    const store = opener(kind)();
    const [bad, good] = await Promise.allSettled([aLetter({ record: { a: [() => 1] } }), aLetter()].map(store.park));
    expect(bad.reason).toMatchObject({
      name: 'StoreError',
      message: expect.stringMatching(/park.*record.a.0 is a function/),
    });
    expect(good.status).toBe('fulfilled');
    expect(await store.list()).toHaveLength(1);
  });

  test('filters, limits and counts', async () => {
    const store = opener(kind)();
    const letters = [
      aLetter({ now: 1, key: 'a' }),
      aLetter({ now: 2, correlationId: 'c2', failure: { status: 401 } }),
      aLetter({ now: 3, failure: { status: 500, uncertain: true } }),
      aLetter({ now: 4, name: 'enrich', record: 7 }),
      aLetter({ now: 5, failure: { retryAfterMs: 1e30 } }),
    ];
    await parkAll(store, letters);
    for (const [filter, times] of [
      [{ key: 'a' }, [1]],
      [{ correlationId: 'c2' }, [2]],
      [{ cause: 'auth' }, [2]],
      [{ status: 429, name: 'crm' }, [1, 5]],
      [{ uncertain: true }, [3]],
      [{ kind: 'record' }, [4]],
      [{ since: 2, before: 4 }, [2, 3]],
      [{ id: letters[1].id }, [2]],
      [{ id: [letters[3].id, letters[0].id, 'meta', 'delayed'] }, [1, 4]],
      [{ id: [] }, []],
      [{ limit: 2 }, [1, 2]],
    ]) {
      expect(
        (await store.list(filter)).map(({ failedAt }) => failedAt),
        JSON.stringify(filter),
      ).toEqual(times);
    }
    expect(await store.summary({ name: 'crm' })).toEqual([
      { name: 'crm', kind: 'request', cause: 'rate-limit', uncertain: false, count: 2, dueAt: 1 },
      { name: 'crm', kind: 'request', cause: 'auth', uncertain: false, count: 1, dueAt: 2 },
      { name: 'crm', kind: 'request', cause: 'outage', uncertain: true, count: 1, dueAt: 3 },
    ]);
    await expect(store.list({ nmae: 'crm' })).rejects.toThrow('did you mean "name"');
  });

  test('removes a letter, even one that is leased, and says whether there was one', async () => {
    const store = opener(kind)();
    const letter = aLetter();
    await store.park(letter);
    const [lease] = await claimed(store);
    expect([await store.remove(letter.id), await store.remove(letter.id), await store.remove('meta')]).toEqual([
      true,
      false,
      false,
    ]);
    await lease.release(failedAgain(letter, outage, 1000, 0));
    expect(await store.list()).toEqual([]);
  });

  test('leases only what is due, wanted and free', async () => {
    const open = opener(kind);
    const store = open();
    const [due, other, later, doubtful] = [
      aLetter({ key: 'a' }),
      aLetter(),
      aLetter({ failure: { retryAfterMs: 1 } }),
      aLetter({ failure: { uncertain: true } }),
    ];
    const worn = { ...aLetter(), replays: 20 };
    await parkAll(store, [due, other, later, doubtful, worn, aLetter({ name: 'billing' }), aLetter({ record: 1 })]);
    expect(ids(await claimed(store, { filter: { key: 'a' } }))).toEqual([due.id]);
    expect(ids(await claimed(open(), { filter: { uncertain: false }, unattended: true }))).toEqual([other.id]);
    expect(ids(await claimed(store, { filter: { id: [worn.id, later.id, due.id] } }))).toEqual([worn.id]);
    expect(ids(await claimed(store, { now: 1001 }))).toEqual(ids([later, doubtful]));
    expect(await store.list()).toHaveLength(7);
  });

  test('takes each letter once in a pass, and keeps what was put back', async () => {
    const store = opener(kind)();
    const letters = Array.from({ length: 7 }, () => aLetter());
    await parkAll(store, letters);
    const seen = [];
    for await (const lease of pass(store)) {
      seen.push(lease);
      await lease.release(failedAgain(lease.letter, outage, 1000, 0));
    }
    expect(ids(seen)).toEqual(ids(letters));
    const again = await claimed(store, { filter: { cause: 'outage' } });
    expect(again.map(({ letter }) => [letter.attempts, letter.history[0].status])).toEqual(Array(7).fill([5, 429]));
  });

  test('reads a letter with the steps that replays have added, however it was put back', async () => {
    const store = opener(kind)();
    const steps = ['a', 'b', 'c', 'd'].map((name) => ({ name, value: new Set([name]), degraded: false }));
    const lease = async () => (await claimed(store, { filter: { kind: 'record' } }))[0];
    await store.park(aLetter({ record: 1, steps: steps.slice(0, 1) }));
    const first = await lease();
    await first.addStep(steps[1]);
    expect((await store.list())[0].steps).toEqual(steps.slice(0, 2));
    await first.release();
    const second = await lease();
    expect(second.letter.steps).toEqual(steps.slice(0, 2));
    await second.addStep(steps[2]);
    await second.release({ ...second.letter, steps: steps.slice(0, 3) });
    await (await lease()).addStep(steps[3]);
    expect((await store.list())[0].steps).toEqual(steps);
  });

  test('keeps the keys that unfinished steps have sent, with those that a replay notes or withdraws', async () => {
    const store = opener(kind)();
    const [kept, finished, added, withdrawn] = ['a', 'b', 'c', 'c'].map((step, at) => [step, `hash${at}`] as const);
    await store.park(aLetter({ record: 1, steps: [], sentKeys: [kept, finished] }));
    const [lease] = await claimed(store, { filter: { kind: 'record' } });
    for (const key of [added, withdrawn]) await lease.addStep(noteAsStep({ key, isSent: true }));
    await lease.addStep(noteAsStep({ key: withdrawn, isSent: false }));
    await lease.addStep({ name: 'b', value: 1, degraded: false });
    await lease.release();
    const [next] = await claimed(store, { filter: { kind: 'record' } });
    expect(next.letter.sentKeys).toEqual([kept, added]);
    // The notes have rows too, whose numbers a later step must not take.
    await next.addStep({ name: 'c', value: 2, degraded: false });
    expect(await store.list()).toMatchObject([{ steps: [{ name: 'b' }, { name: 'c' }], sentKeys: [kept] }]);
  });

  test('keeps any text as text', async () => {
    const store = opener(kind)();
    const text = "'; DROP TABLE x; -- \\' $1 ? $& \0";
    const letter = aLetter({ name: text, key: text, correlationId: text, record: text });
    await store.park(letter);
    expect(await store.list({ name: text, key: text, correlationId: text })).toEqual([letter]);
    expect([await store.remove(text), await store.list({ id: text })]).toEqual([false, []]);
  });

  test('frees what a pass leased ahead when it is left early', async () => {
    const store = opener(kind)();
    await parkAll(store, [aLetter(), aLetter(), aLetter()]);
    for await (const lease of pass(store)) {
      await lease.remove();
      break;
    }
    expect(await claimed(store)).toHaveLength(2);
  });

  test('shares many letters of one instant between competing passes', async () => {
    const open = opener(kind);
    const letters = Array.from({ length: 700 }, () => aLetter());
    await parkAll(open(), letters);
    expect(ids(await open().list())).toEqual(ids(letters));
    const leases = (await Promise.all([claimed(open(), { batch: 50 }), claimed(open(), { batch: 50 })])).flat();
    expect(ids(leases)).toEqual(ids(letters));
    await Promise.all(leases.map((lease) => lease.remove()));
    expect(await open().summary()).toEqual([]);
  });
});

test.for(['sqlite', 'postgres', 'bullmq'])('%s renews a live lease, and frees a dead one', async (kind) => {
  const open = opener(kind);
  const [holder, rival] = [open({ lease: 600 }), open()];
  await holder.park(aLetter());
  await claimed(holder);
  await sleep(750);
  expect(await claimed(rival)).toEqual([]);
  await holder.close();
  await sleep(650);
  expect(await claimed(rival)).toHaveLength(1);
  await expect(holder.park(aLetter())).rejects.toThrow('the store is closed');
});

test.for(['sqlite', 'postgres', 'bullmq'])('%s sends no POST of a letter that a stalled replay lost', async (kind) => {
  const open = opener(kind);
  const [store, rival] = [open({ lease: 100 }), open()];
  await store.park(aLetter());
  // Without its timer, the lease is never renewed.
  vi.useFakeTimers({ toFake: ['setInterval'] });
  const [stalled] = await claimed(store).finally(() => vi.useRealTimers());
  await expect.poll(() => aCrm(rival).api.replay(), { timeout: 20_000 }).toMatchObject({ delivered: 1 });
  const { api, applied } = aCrm({ ...store, claim: () => [stalled] });
  expect(await api.replay()).toEqual({ delivered: 0, failed: 0, waiting: 0 });
  expect(applied).toEqual([]);
});

describe('PostgreSQL as a home for letters', () => {
  test('works through PgBouncer, on a pool whose isolation is strict', async () => {
    const bouncer = await startPgBouncer(postgres);
    const pool = new pg.Pool({ connectionString: bouncer.url }).on('error', () => {});
    await postgres.query("ALTER ROLE postgres SET default_transaction_isolation = 'serializable'");
    onTestFinished(() =>
      pool
        .end()
        .then(bouncer.stop)
        .then(() => postgres.query('ALTER ROLE postgres RESET ALL')),
    );
    const stores = [0, 1, 2].map(() => postgresDeadLetters({ pool, schema: 'pooled' }));
    await Promise.all(stores.map((store) => parkAll(store, [aLetter(), aLetter()])));
    const leases = (await Promise.all(stores.map((store) => claimed(store)))).flat();
    expect(ids(leases)).toEqual(ids(await stores[0].list()));
    await Promise.all(leases.map((lease) => lease.remove()));
  });

  test('passes over a letter whose row another transaction has locked', async () => {
    const store = postgresDeadLetters(postgres.url, { schema: 'locked' });
    const [locked, free] = [aLetter(), aLetter()];
    await parkAll(store, [locked, free]);
    const other = new pg.Client(postgres.url);
    onTestFinished(() => Promise.all([other.end(), store.close()]));
    await other.connect();
    await other.query(`BEGIN; SELECT FROM locked.ratepact_letters WHERE id = '${locked.id}' FOR UPDATE`);
    expect(ids(await claimed(store))).toEqual([free.id]);
  });

  test('names a mistake of setup, and never its password', async () => {
    const { message } = await postgresDeadLetters(postgres.url.replace('right', 'canary'))
      .ready()
      .catch((error) => error);
    expect([message, message.includes('canary')]).toEqual([
      expect.stringContaining('Check the user and password'),
      false,
    ]);
    const open = (options) => postgresDeadLetters(postgres.url, { schema: 'later', ...options });
    await expect(open({ create: false }).list()).rejects.toThrow('there are none in the schema "later"');
    await open().ready();
    await postgres.query('UPDATE later.ratepact_letters_format SET version = 99');
    await expect(open().ready()).rejects.toThrow(/schema version 99.*upgrade ratepact/);
  });

  test('says that parking failed while it is frozen or down, and recovers', async () => {
    const open = opener('postgres');
    const [hasty, patient] = [open({ timeout: 200 }), open({ timeout: '25s' })];
    await patient.park(aLetter());
    await postgres.freeze();
    await expect(hasty.park(aLetter())).rejects.toThrow(/Could not park.*did not answer/);
    await postgres.kill();
    await expect(hasty.park(aLetter())).rejects.toThrow(/Could not park/);
    await Promise.all([patient.park(aLetter()), postgres.restart()]);
    expect(await patient.list()).toHaveLength(2);
  });
});

describe('Redis as a home for letters', () => {
  test('keeps nothing of a target whose letters are gone', async () => {
    const store = opener('bullmq')({ prefix: 'targets' });
    const letters = ['a', 'b'].map((target) => aLetter({ target }));
    await parkAll(store, letters);
    expect(await redis.command('KEYS', 'targets:target:*')).toHaveLength(2);
    await store.remove(letters[0].id);
    await (await claimed(store))[0].remove();
    expect(await redis.command('KEYS', 'targets:target:*')).toEqual([]);
  });

  test('is refused if it evicts', async () => {
    await redis.command('CONFIG', 'SET', 'maxmemory-policy', 'allkeys-lru');
    const store = opener('bullmq')();
    await expect(store.park(aLetter())).rejects.toThrow(/Could not park.*evicts keys.*allkeys-lru/);
    await redis.command('CONFIG', 'SET', 'maxmemory-policy', 'noeviction');
    await store.park(aLetter());
  });

  test('is accepted if it evicts only keys with a TTL, which letters lack', async () => {
    const warn = vi.spyOn(console, 'warn');
    await redis.command('CONFIG', 'SET', 'maxmemory-policy', 'volatile-lru');
    onTestFinished(() => redis.command('CONFIG', 'SET', 'maxmemory-policy', 'noeviction').then(warn.mockRestore));
    const store = opener('bullmq')({ prefix: 'volatile' });
    await store.ready();
    await store.park(aLetter());
    for (const key of await redis.command('KEYS', 'volatile:*')) expect(await redis.command('PTTL', key)).toBe(-1);
    expect(await claimed(store)).toHaveLength(1);
    expect(warn).not.toHaveBeenCalled();
  });

  test('has its setup checked before the first letter', async () => {
    const logged = vi.spyOn(console, 'error').mockImplementation(() => {});
    await redis.command('CONFIG', 'SET', 'maxmemory-policy', 'allkeys-lru');
    onTestFinished(() => redis.command('CONFIG', 'SET', 'maxmemory-policy', 'noeviction').then(logged.mockRestore));
    const store = opener('bullmq')();
    const message = /Dead letters cannot be kept .*allkeys-lru.*use noeviction/;
    await vi.waitFor(() => expect(logged.mock.calls).toEqual([[expect.stringMatching(message)]]), { timeout: 10_000 });
    await expect(store.ready()).rejects.toThrow(message);
  });

  test('says that parking failed while it is full, frozen or down, and recovers', async () => {
    const store = opener('bullmq')({ timeout: 400 });
    await expect.poll(() => store.list()).toEqual([]);
    await store.park(aLetter());
    await redis.command('CONFIG', 'SET', 'maxmemory', '1');
    await expect(store.park(aLetter())).rejects.toThrow(/Could not park.*OOM/);
    redis.freeze();
    await expect(store.park(aLetter())).rejects.toThrow(/Could not park.*did not answer/);
    await redis.kill();
    await expect(store.park(aLetter())).rejects.toThrow(/Could not park/);
    const patient = opener('bullmq')();
    await Promise.all([patient.park(aLetter()), redis.restart()]);
    expect(await patient.list()).toHaveLength(1);
    await store.park(aLetter());
  });

  test('takes the URLs that the Redis store takes', async () => {
    const urls = [`${redis.url.replace('redis', 'valkey')}/3?family=4`, `${redis.url}/3`, `${redis.url}/4`];
    const stores = urls.map((url) => bullmqDeadLetters(url));
    await stores[0].park(aLetter());
    expect(await Promise.all(stores.map(async (store) => (await store.list()).length))).toEqual([1, 1, 0]);
    await Promise.all(stores.map((store) => store.close()));
  });

  test('never shows its password', async () => {
    const store = bullmqDeadLetters(redis.url.replace('//', '//user:canary@'));
    const error = await store.park(aLetter()).catch((thrown) => thrown);
    expect(error.message).toMatch(/WRONGPASS/);
    expect(error.message).not.toContain('canary');
  });
});

test.each([
  ['postgres', postgresDeadLetters],
  ['redis', bullmqDeadLetters],
])('a write that succeeds does not wait out the timeout of a %s that is down', async (scheme, open) => {
  const server = net.createServer((socket) => socket.destroy());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  const store = open(`${scheme}://127.0.0.1:${(server.address() as net.AddressInfo).port}`, { timeout: '1h' });
  const onFailure = vi.fn();
  store.laterWrites!.note({ target: 't', madeAt: 1, method: 'PUT' }, onFailure);
  await store.close();
  expect(onFailure).toHaveBeenCalledOnce();
});
