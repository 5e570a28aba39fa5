import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test, vi } from 'vitest';
import { createClient } from '../../../src/entries/client.js';
import { createLimiter } from '../../../src/limiter/limiter.js';
import { parseLimits } from '../../../src/limits/parse.js';
import { manualClock } from '../../../src/testing/manual-clock.js';
import { API, startFake } from '../client.js';
import { guarded, until } from '../guarded.js';
import { controlsContract } from './controls-contract.js';
import { admitted, newPrefix } from './open.js';

/** What the stores of two processes must do together. `openStore(options)` is `openWith` on one place. */
export function sharingContract(openStore) {
  controlsContract(openStore);

  function openPair(limit, options = {}) {
    const one = openStore(options);
    const other = openStore({ ...options, prefix: one.prefix });
    return { ...one, one: one.open(limit), other: other.open(limit), otherStore: other.store };
  }

  test("servers' clocks do not matter", async () => {
    const { store, otherStore } = openPair('1/s');
    const limit = { rate: '5/h', burst: 5 };
    const behind = createLimiter({ limit, store, clock: manualClock(0) });
    const ahead = createLimiter({ limit, store: otherStore, clock: manualClock(4e12) });
    let count = 0;
    for (let call = 0; call < 10; call++) count += (await admitted(behind, 1)) + (await admitted(ahead, 1));
    expect(count).toBe(5);
  });

  test("on the store's own clock, a retry after the advertised wait passes", async () => {
    const limiter = openStore({}).open('1/150ms');
    const [, refusal] = await Promise.all([limiter.take('k'), limiter.take('k')]);
    expect(refusal).toMatchObject({ allowed: false, retryAfterMs: 150 });
    await sleep(152);
    expect((await limiter.take('k')).allowed).toBe(true);
  });

  test("a quota ends at midnight by the store's clock", async () => {
    const { resetMs } = await openStore({}).open({ quota: '5/day' }).take('k');
    expect(Math.abs(resetMs - (86_400_000 - (Date.now() % 86_400_000)))).toBeLessThan(10_000);
  });

  test('scopes and keys that look alike stay apart', async () => {
    const { open } = openStore({});
    expect(await admitted(open('1/min', 'a'), 2, 'sliding-log:60000|b')).toBe(1);
    expect(await admitted(open('1/min', 'a|sliding-log:60000'), 2, 'b')).toBe(1);
    const keys = [
      '\ud800',
      '\ud801',
      '\ufffd',
      "'); DROP TABLE ratepact_states; --",
      '"',
      '\\',
      '$1',
      '0',
      '00',
      'null',
    ];
    expect(await Promise.all(keys.map((key) => admitted(open('1/min', 'a'), 2, key)))).toEqual(keys.map(() => 1));
  });

  test('processes that race on lists of limits admit exactly the tightest, and charge the others alike', async () => {
    const prefix = newPrefix();
    const limiters = [1, 2, 3].map(() => openStore({ prefix }).open(['1000/h', '25/month']));
    const keys = ['a', 'b', 'c', 'd'];
    const race = async (limiter, key) => {
      let count = 0;
      for (let round = 0; round < 8; round++) count += await admitted(limiter, 2, key);
      return count;
    };
    const counts = await Promise.all(limiters.flatMap((limiter) => keys.map((key) => race(limiter, key))));
    expect(counts.reduce((sum, count) => sum + count)).toBe(100);
    for (const key of keys) expect(await limiters[0].usage(key)).toMatchObject([{ used: 25 }, { used: 25 }]);
  });

  test('notes reach other processes, are replaced, and expire', async () => {
    const { store, otherStore } = openPair('1/s');
    await otherStore.notes.write('pacer', 'api.example', 'old', 60_000);
    await store.notes.write('pacer', 'api.example', 'größe "\0\\', 60_000);
    await store.notes.write('pacer', 'brief.example', 'text', 20);
    await sleep(40);
    const read = (key) => otherStore.notes.read('pacer', `${key}.example`);
    expect(await Promise.all(['api', 'other', 'brief'].map(read))).toEqual(['größe "\0\\', undefined, undefined]);
  });

  test('a reset is seen at once by its own process, and within a second by others', async () => {
    const { one, other } = openPair('2/h');
    await admitted(one, 3);
    await admitted(other, 3);
    const [, after] = await Promise.all([one.reset('k'), one.take('k')]);
    expect(after.allowed).toBe(true);
    await sleep(550);
    expect((await other.take('k')).allowed).toBe(true);
  });

  test('a live holder keeps its slot, and a gone one loses it', async () => {
    const isFree = async (limiter) => (await limiter.usage('k'))[0].allowed;
    const clock = manualClock(0);
    const { one, other, store } = openPair({ concurrency: 1 }, { clock });
    await one.acquire('k');
    for (let renewal = 0; renewal < 8; renewal++) {
      await clock.advance(2500);
      await store.ready();
    }
    await isFree(one);
    expect(await isFree(other)).toBe(false);
    await store.close();
    await clock.advance('7s');
    expect(await isFree(other)).toBe(false);
    await clock.advance('3s');
    expect(await isFree(other)).toBe(true);
  });

  test('two processes never run more than the limit together', async () => {
    const { one, other } = openPair({ concurrency: 3 }, { lease: '20s' });
    let [running, most] = [0, 0];
    const task = async () => {
      most = Math.max(most, ++running);
      await sleep(10);
      running--;
    };
    await Promise.all(Array.from({ length: 30 }, (_, call) => (call % 2 ? one : other).run('k', task)));
    expect(most).toBeLessThanOrEqual(3);
    await expect.poll(() => one.usage('k')).toMatchObject([{ remaining: 3 }]);
  });

  test('the leases of a take can end one by one, and each ends only once', async () => {
    const { store } = openPair('1/s', { lease: '1h' });
    const counter = store.counter('leases', parseLimits({ concurrency: 5 }, 'limit')[0]);
    const claims = () => ['a', 'b'].map((key) => ({ counter, key, cost: 1, headroom: 0 }));
    const used = async () => (await store.peek(claims())).decisions.map((decision) => decision.used);
    await store.take(claims());
    const receipt = await store.take(claims());
    await store.release(receipt, [receipt.claims[1]]);
    expect(await used()).toEqual([2, 1]);
    await store.release(receipt);
    expect(await used()).toEqual([1, 1]);
  });

  test('two guards share their rules, all or nothing', async () => {
    const { store, otherStore } = openPair('1/s');
    const rules = [
      { name: 'address', limit: '3/h' },
      { name: 'key', by: 'header:key', limit: '2/month' },
    ];
    const [one, other] = [await guarded({ rules }, { store }), await guarded({ rules }, { store: otherStore })];
    expect(await one.statuses({ key: 'a' })).toEqual([200]);
    expect(await other.statuses({ key: 'a' }, { key: 'a' })).toEqual([200, 429]);
    expect(await one.statuses({ key: 'b' }, { key: 'b' })).toEqual([200, 429]);
  });

  test("a freed slot goes to the request that has waited in one guard's queue, not to another's newcomer", async () => {
    const { store, otherStore } = openPair('1/s');
    const rules = [{ name: 'work', limit: { concurrency: 1 }, queue: { size: 5, maxWait: '20s' } }];
    const charge = vi.spyOn(otherStore, 'charge');
    const options = { clock: undefined };
    const busy = await guarded({ rules }, { store, ...options });
    const quiet = await guarded({ rules }, { store: otherStore, ...options });
    const first = busy.send('/', { hold: 1 });
    await until(() => busy.held.length, 1);
    const waiting = quiet.send('/', { hold: 1 });
    await until(() => charge.mock.settledResults[0]?.type, 'fulfilled');
    busy.held[0].end();
    await first;
    const newcomer = busy.send('/');
    await until(() => quiet.held.length, 1);
    expect(busy.served).toHaveLength(1);
    quiet.held[0].end();
    expect([(await waiting).status, (await newcomer).status]).toEqual([200, 200]);
  });

  async function startFleet(context, fakeOptions, clientOptions = {}) {
    const upstream = await startFake({ latency: [4, 20], ...fakeOptions }, context);
    const prefix = newPrefix();
    const join = () =>
      createClient({
        store: openStore({ prefix }).store,
        fetch: upstream.fetch,
        baseUrl: API,
        logger: false,
        ...clientOptions,
      });
    const call = (client, calls) => Promise.all(Array.from({ length: calls }, () => client.fetch('/items')));
    return { join, call, refusals: () => upstream.requests.filter(({ status }) => status === 429).length };
  }

  test('a fleet of clients keeps to one told limit', async (context) => {
    const { join, call, refusals } = await startFleet(
      context,
      { limit: '20/400ms', dialect: 'silent' },
      { limit: '20/400ms' },
    );
    const responses = await Promise.all([1, 2, 3].map(() => call(join(), 12)));
    expect([responses.flat().filter(({ ok }) => ok).length, refusals()]).toEqual([36, 0]);
  });

  test('a newcomer to a fleet waits out a quota that another has spent', async (context) => {
    const { join, call, refusals } = await startFleet(context, { limit: '3/s', dialect: 'draft-8' });
    await call(join(), 3);
    await sleep(200);
    expect([(await call(join(), 1))[0].ok, refusals()]).toEqual([true, 0]);
  });

  test('closing finishes the steps under way, and refuses later ones', async () => {
    const { store, one, other } = openPair('5/min');
    const taken = admitted(one, 3);
    await store.close();
    expect(await taken).toBe(3);
    expect(await admitted(other, 5)).toBe(2);
    await expect(one.take('k')).rejects.toMatchObject({ name: 'StoreError', message: expect.stringMatching(/closed/) });
  });
}
