import { randomUUID } from 'node:crypto';
import { Readable } from 'node:stream';
import { afterAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { systemClock } from '../../src/core/time/clock.js';
import { redisStore } from '../../src/entries/redis.js';
import { memoryStore } from '../../src/stores/memory/memory-store.js';
import { guarded, times, until } from '../support/guarded.js';
import { startRedis } from '../support/redis.mjs';

const redis = await startRedis();
afterAll(() => redis.stop());

const rule = { name: 'api', by: 'header:key', limit: '100/h', badKeys: '5/h' };

const inMemory = async (rules = [rule]) => [await guarded({ rules })];

function onRedis(changes) {
  const prefix = randomUUID();
  return Promise.all(
    times(3, () => {
      const store = redisStore({ url: redis.url, prefix, timeout: '10s' });
      onTestFinished(() => store.close());
      return guarded({ rules: [{ ...rule, ...changes }] }, { store, clock: systemClock });
    }),
  );
}

const BODY_HELD_BACK = { method: 'POST', 'content-length': 1, connection: 'close' };

/** Sends requests that the application holds, spread over the processes. */
function burst(apis, count, keyOf, status, shape = BODY_HELD_BACK) {
  const answers = times(count, (index) =>
    apis[index % apis.length].send('/', { ...shape, key: keyOf(index), hold: 1, status }),
  );
  const served = () => apis.flatMap((api) => api.served).length;
  const statuses = [];
  for (const answer of answers) answer.then((response) => statuses.push(response.status));
  async function answerAll() {
    await until(() => {
      for (const response of apis.flatMap(({ held }) => held.splice(0))) response.end();
      return statuses.length;
    }, count);
    return statuses;
  }
  return { served, answerAll };
}

describe.each([
  ['in memory', (changes) => inMemory([{ ...rule, ...changes }])],
  ['in three processes', onRedis],
])('new keys from one address that await their answers %s', (_name, start) => {
  it('reach the application no more often than badKeys allows', async () => {
    const apis = await start();
    await apis[0].statuses({ key: 'a', status: 401 }, { key: 'b', status: 401 });
    const { served, answerAll } = burst(apis, 60, String, 401);
    await until(served, 5);
    expect((await answerAll()).filter((status) => status === 429)).toHaveLength(57);
    expect(served()).toBe(5);
  });

  it.each([200, 404])('are all served in turn if they get %i', async (status) => {
    const { served, answerAll } = burst(await start(), 60, String, status);
    await until(served, 5);
    expect(await answerAll()).toEqual(times(60, status));
  });

  it('are served in turn under a quota of bad keys too', async () => {
    const { served, answerAll } = burst(await start({ badKeys: ['9/min', '5/day'] }), 20, String, 200);
    await until(served, 5);
    expect(await answerAll()).toEqual(times(20, 200));
  });

  it('do not hold up the other requests with one of those keys', async () => {
    const { served, answerAll } = burst(await start(), 60, () => 'one', 200);
    await until(served, 60);
    await answerAll();
  });
});

describe('while unanswered keys fill the limit of an address', () => {
  async function filled() {
    const [api] = await inMemory([{ ...rule, badKeys: '2/h' }]);
    await api.statuses({ key: 'good' });
    const { served, answerAll } = burst([api], 2, String, 200);
    await until(served, 3);
    onTestFinished(answerAll);
    return api;
  }

  it('its accepted keys and other addresses are served', async () => {
    const api = await filled();
    expect(await api.statuses({ key: 'good' }, { key: 'new', peer: '192.0.2.1' })).toEqual([200, 200]);
  });

  it('another key is refused after a minute, and has spent nothing', async () => {
    const api = await filled();
    const answers = [];
    api.send('/', { key: 'new' }).then((answer) => answers.push(answer));
    await expect.poll(() => api.clock.advance('20s').then(() => answers[0]?.status), { timeout: 10_000 }).toBe(429);
    expect(answers[0].body).toContain('await their answers');
    expect((await api.guard.usage('new'))[0].used).toBe(0);
  });
});

describe('valid keys beyond the limit of an address', () => {
  const start = () => inMemory([{ ...rule, badKeys: '2/h' }]);

  it('are served while the streams of others stay open', async () => {
    const [api] = await start();
    const { served, answerAll } = burst([api], 3, String, 200);
    await until(served, 2);
    api.held[0].write('data: 1\n\n');
    await until(served, 3);
    expect(await answerAll()).toEqual(times(3, 200));
  });

  it.each([{}, { method: 'POST', body: '{}' }])('wait 5 seconds behind long polls of the shape %j', async (shape) => {
    const [api] = await start();
    const { served, answerAll } = burst([api], 2, String, 200, shape);
    await until(() => api.served.filter(({ complete }) => complete).length, 2);
    const next = api.send('/', { key: 'next' });
    await api.clock.advance('4s');
    expect(served()).toBe(2);
    await api.clock.advance('1s');
    expect((await next).status).toBe(200);
    await answerAll();
  });

  it.each([
    ['a success', {}, (response) => response.end(), 200],
    ['a stream', {}, (response) => Readable.from(['a']).pipe(response), 200],
    ['a rejection', {}, (response) => response.writeHead(401).end(), 429],
    ['a failure', {}, (response) => response.writeHead(500).end(), 429],
    ['a success without the body', BODY_HELD_BACK, (response) => response.end(), 429],
  ])('depend on the late answer to callers that hung up: %s', async (_name, shape, answer, status) => {
    const [api] = await start();
    const caller = new AbortController();
    for (const key of 'ab') api.send('/', { ...shape, key, hold: 1, signal: caller.signal }).catch(() => {});
    await until(() => api.held.length, 2);
    caller.abort();
    await until(() => api.held.every(({ closed }) => closed), true);
    expect(await api.statuses({ key: 'early' })).toEqual([429]);
    api.held.forEach(answer);
    expect(await api.statuses({ key: 'new' })).toEqual([status]);
  });
});

it.each([
  [{ status: 200 }, 401],
  [{ status: 304 }, 401],
  [{ status: 301 }, 429],
  [{ status: 302 }, 429],
  [{ status: 307 }, 429],
  [{ status: 204, method: 'OPTIONS' }, 429],
])('after the answer %j, a key gets %i from an address with too many bad ones', async (first, status) => {
  const [api] = await inMemory([{ ...rule, badKeys: '1/h' }]);
  await api.statuses({ key: 'a', ...first }, { key: 'b', status: 401 });
  expect(await api.statuses({ key: 'a', status: 401 })).toEqual([status]);
});

it('frees the places of a process that has died', async () => {
  const shared = memoryStore();
  const takes = vi.spyOn(shared, 'take');
  const api = await guarded({ rules: [{ ...rule, badKeys: '1/day' }] }, { store: shared });
  const { served, answerAll } = burst([api], 1, String, 200);
  await until(served, 1);
  // This is what a shared store does with the leases that nobody renews.
  for (const { value } of takes.mock.results) shared.release(value);
  expect(await api.statuses({ key: 'new' })).toEqual([200]);
  await answerAll();
});

it('keeps no place for a key that another rule refuses', async () => {
  const [api] = await inMemory([rule, { name: 'reports', match: '/reports', limit: '1/h' }]);
  const refused = times(10, (index) => ({ path: '/reports', key: `${index}` }));
  expect(await api.statuses(refused, { key: 'new' })).toEqual([200, ...times(9, 429), 200]);
});

it('delays nothing under a shadow rule', async () => {
  const { served, answerAll } = burst(await inMemory([{ ...rule, shadow: true }]), 20, String, 200);
  await until(served, 20);
  await answerAll();
});
