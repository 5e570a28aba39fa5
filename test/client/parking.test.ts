import { describe, expect, test } from 'vitest';
import { recordContext } from '../../src/core/record-context.js';
import { createClient, outcomeOf, StoreError } from '../../src/entries/client.js';
import { sqliteDeadLetters } from '../../src/entries/sqlite.js';
import { memoryDeadLetters } from '../../src/entries/testing.js';
import { API, always, QUICK, simulate } from '../support/client.js';

const post = (rateLimit?, headers?) => ({ method: 'POST', body: '{"n":1}', headers, rateLimit });

async function parking(fakeOptions, clientOptions = {}) {
  const deadLetters = memoryDeadLetters();
  const world = await simulate(fakeOptions, { name: 'crm', deadLetters, retry: { retries: 1 }, ...clientOptions });
  const heal = async () => {
    world.upstream.update({ faults: [] });
    await world.clock.advance('3h');
  };
  const replay = (options?) => world.clock.run(world.api.replay(options));
  return { ...world, deadLetters, heal, replay };
}

describe('parking', () => {
  test('neither parks nor sends a parked write again when an SDK retries it', async () => {
    const { call, deadLetters, upstream } = await parking({ faults: [{ at: 1, status: 'reset' }] });
    const sdk = (count, path = '/a') => call(path, post({}, { 'x-stainless-retry-count': `${count}` }));
    for (const count of [0, 1, 2]) await expect(sdk(count)).rejects.toThrow('fetch failed');
    expect([(await deadLetters.list()).length, upstream.requests.length]).toEqual([1, 1]);
    expect([(await sdk(0)).status, (await sdk(1, '/b')).status]).toEqual([200, 200]);
  });

  test("takes the same request for Vercel's retry only while that SDK would back off", async () => {
    const { call, deadLetters, upstream, clock } = await parking({ faults: [{ at: [1, 2], status: 429 }] });
    const sdk = () => call('/a', post({}, { 'user-agent': 'ai/6.0.0 ai-sdk/provider-utils/4.0.0' }));
    const first = await sdk();
    await clock.advance('2s');
    const again = await sdk();
    expect([await again.text(), outcomeOf(again)]).toEqual([await first.text(), outcomeOf(first)]);
    expect([upstream.requests.length, (await deadLetters.list()).length]).toEqual([2, 1]);
    await clock.advance('6s');
    expect((await sdk()).status).toBe(200);
  });

  test.each([
    ['read', {}, 2 + 3, 0],
    ['write', post(), 1, 1],
  ])("knows Octokit's retries of a %s, however long each takes to fail", async (_, init, sent, parked) => {
    const { call, deadLetters, upstream, clock } = await parking({ faults: always(502), latency: '10s' });
    const sdk = () => call('/a', { ...init, headers: { 'user-agent': 'octokit.js/5.0.0 octokit-core.js/7.0.0' } });
    await sdk();
    for (const backoff of ['25.1s', '4.1s', '25.1s']) {
      await clock.advance(backoff);
      expect((await sdk()).status).toBe(502);
    }
    expect([upstream.requests.length, (await deadLetters.list()).length]).toEqual([sent, parked]);
    upstream.update({ faults: [] });
    expect((await sdk()).status).toBe(200);
  });

  test.each([
    ['got', 'PUT', 'PUT'],
    ['got', 'PUT', 'DELETE'],
    ['octokit.js/5.0.0', 'PATCH', 'PATCH'],
  ])("sends %s's parked %s again once a different %s has gone to its URL", async (agent, method, between) => {
    const { call, upstream } = await parking({ faults: always(503) }, { retry: { retries: 0 } });
    const turnOn = () => call('/flags/dark', { method, body: 'on', headers: { 'user-agent': agent } });
    await turnOn();
    upstream.update({ faults: [] });
    await call('/flags/dark', { method: between, body: 'off' });
    expect([(await turnOn()).status, upstream.requests.length]).toEqual([200, 3]);
  });

  test('parks a write again after a different one to its URL, so that the newest letter has the last value', async () => {
    const { call, deadLetters } = await parking({ faults: always(503) }, { retry: { retries: 0 } });
    for (const body of ['on', 'off', 'on'])
      await call('/flags/7', { method: 'PUT', body, headers: { 'user-agent': 'got' } });
    const letters = (await deadLetters.list()).sort((one, other) => one.madeAt - other.madeAt);
    expect(letters.map(({ request }) => request.body)).toEqual(['on', 'off', 'on']);
  });

  test('says so when a write is aborted before it was sent', async () => {
    const { api, call, events, deadLetters } = await parking({}, { limit: '1/min' });
    await call('/a', post());
    const controller = new AbortController();
    const calls = [post(), {}].map((init) =>
      api.fetch('/a', { ...init, signal: controller.signal }).catch((why) => why),
    );
    controller.abort('timed out');
    expect([await Promise.all(calls), await deadLetters.list()]).toEqual([['timed out', 'timed out'], []]);
    expect(events).toMatchObject([{ type: 'gave-up', cause: 'interrupted', reason: 'aborted before it was sent' }]);
  });

  const tokenFields = () => new URLSearchParams({ client_id: 'a', client_secret: 'b' });
  test.each([
    ['a Request', () => new Request(API, { method: 'POST', body: tokenFields() })],
    ['bytes', () => ({ method: 'POST', body: Buffer.from('{"grant_type": "refresh_token"}') })],
    ['a Blob', () => ({ method: 'POST', body: new Blob([`${tokenFields()}`]) })],
    ['a stream', () => ({ method: 'POST', body: new Blob([`${tokenFields()}`]).stream() })],
    ['a form', async () => ({ method: 'POST', body: await new Response(tokenFields()).formData() })],
    ['a query', () => ({ method: 'POST' }), '/token?grant_type=authorization_code&code=c'],
  ])('leaves out a request for an OAuth token as %s', async (_, init, path = '/token') => {
    const { call, deadLetters } = await parking({ faults: always(429) });
    expect([(await call(path, await init())).status, await deadLetters.list()]).toEqual([429, []]);
  });

  test('keeps a write that was given up on, and replays it when due with fresh credentials', async () => {
    let token = 'old';
    const headers = ({ key }) => ({ authorization: `${key} ${token}` });
    const { call, deadLetters, replay, heal, upstream } = await parking({ faults: always(429, '2h') }, { headers });
    const response = await call('/a?b=1', post({ key: 'acme', correlationId: 'c' }, { 'Idempotency-Key': 'k' }));
    expect(await deadLetters.list()).toMatchObject([
      {
        id: outcomeOf(response).deadLetterId,
        name: 'crm',
        key: 'acme',
        correlationId: 'c',
        request: { method: 'POST', url: `${API}/a?b=1`, headers: { 'idempotency-key': 'k' }, body: '{"n":1}' },
        attempts: 1,
        retryAfterMs: 7_200_000,
        cause: 'rate-limit',
        uncertain: false,
      },
    ]);
    expect(await replay()).toEqual({ delivered: 0, failed: 0, waiting: 1 });
    token = 'new';
    await heal();
    const answers = [];
    const onResponse = async (answer, letter) => answers.push([await answer.json(), letter.correlationId]);
    expect(await replay({ onResponse })).toEqual({ delivered: 1, failed: 0, waiting: 0 });
    const [first, second] = upstream.requests;
    expect(second).toMatchObject({ url: first.url, body: first.body });
    expect(second.headers).toEqual({ ...first.headers, authorization: 'acme new' });
    expect([answers, await deadLetters.list()]).toEqual([[[{ ok: true }, 'c']], []]);
  });

  test.each([
    ['a read', {}, 429],
    ['a read sent by POST', post({ park: false }), 429],
    ['a request for an OAuth token', { method: 'POST', body: new URLSearchParams({ grant_type: 'password' }) }, 429],
    ['a write that the server rejected', post(), 422],
  ])('leaves out %s', async (_, init, status) => {
    const { call, deadLetters } = await parking({ faults: always(status) });
    expect((await call('/a', init)).status).toBe(status);
    expect(await deadLetters.list()).toEqual([]);
  });

  test.each([500, 'reset'])('a write that met %s is uncertain, and replayed only on request', async (status) => {
    const { call, deadLetters, replay, heal } = await parking({ faults: always(status) });
    const ending = await call('/a', post()).catch((error) => error);
    await call('/a', post({ idempotent: true })).catch(() => {});
    expect(await deadLetters.list()).toMatchObject([
      { id: outcomeOf(ending).deadLetterId, uncertain: true, cause: 'outage' },
      { uncertain: false },
    ]);
    await heal();
    expect(await replay()).toEqual({ delivered: 1, failed: 0, waiting: 1 });
    expect(await replay({ uncertain: true })).toEqual({ delivered: 1, failed: 0, waiting: 0 });
  });

  test('a write that found nobody listening is certain', async () => {
    const { upstream, deadLetters } = await parking({});
    await upstream.close();
    await expect(createClient({ ...QUICK, deadLetters }).fetch(upstream.url, post())).rejects.toThrow(TypeError);
    expect(await deadLetters.list()).toMatchObject([
      { uncertain: false, reason: expect.stringMatching('ECONNREFUSED') },
    ]);
  });

  test.each([
    ['bytes', () => new Uint8Array([0xff, 0, 0xef, 0xbb, 0xbf])],
    ['text that is not UTF-8', () => new Blob([new Uint8Array([0xe9])], { type: 'text/plain' })],
    ['text with a byte order mark', () => new Blob(['\uFEFFa'], { type: 'text/csv' })],
    ['a stream', () => new Blob(['abc']).stream()],
    ['URLSearchParams', () => new URLSearchParams({ a: 'é' })],
    [
      'a form',
      () => {
        const form = new FormData();
        form.set('file', new Blob([new Uint8Array([0xff])]));
        return form;
      },
    ],
  ])('%s is replayed exactly', async (_, body) => {
    const { call, replay, heal, upstream } = await parking({ faults: always(429, '2h') });
    await call('/a', { method: 'POST', body: body() });
    await heal();
    await replay();
    const [first, second] = upstream.requests;
    expect([second.bytes, second.headers]).toEqual([first.bytes, first.headers]);
  });

  test('tells the caller when it fails', async () => {
    const full = { ...memoryDeadLetters(), park: () => Promise.reject(new StoreError('Could not park: disk full')) };
    const { call } = await parking({ faults: always(429) }, { deadLetters: full });
    await expect(call('/a', post({ fallback: null }))).rejects.toThrow('disk full');
    const huge = await parking({}, { headers: () => Promise.reject(new Error('no token')) });
    const body = new Blob([new Uint8Array(17 * 2 ** 20)]);
    await expect(huge.call('/a', { method: 'POST', body })).rejects.toThrow('over 16 MiB');
  });

  test('keeps a write whose credentials could not be had', async () => {
    const { call, deadLetters } = await parking({}, { headers: () => Promise.reject(new Error('no token')) });
    await expect(call('/a', post())).rejects.toThrow('no token');
    expect(await deadLetters.list()).toMatchObject([{ cause: 'auth', attempts: 0, uncertain: false }]);
  });

  test('is left to a workflow that parks its records', async () => {
    const { call, deadLetters } = await parking({ faults: always(429) });
    const failures = [];
    const record = { correlationId: 'r1', parks: true, gaveUp: (...report) => failures.push(report) };
    const response = await recordContext.run(record, () => call('/a', post()));
    expect(outcomeOf(response).correlationId).toBe('r1');
    expect(failures).toMatchObject([[{ status: 429, attempts: 2, uncertain: false }, true]]);
    expect(await deadLetters.list()).toEqual([]);
  });
});

describe('replay', () => {
  async function withLetters(count, clientOptions = {}, path = '/a') {
    const world = await parking({ faults: always(429, '2h') }, clientOptions);
    for (let i = 0; i < count; i++) await world.call(path, post()).catch(() => {});
    await world.heal();
    world.upstream.requests.length = 0;
    return world;
  }

  test('goes through the pacer', async () => {
    const { replay, upstream } = await withLetters(6, { limit: '2/s' });
    upstream.update({ limit: '2/s' });
    expect((await replay()).delivered).toBe(6);
    expect(upstream.requests).toHaveLength(6);
  });

  test.each([
    [401, 'auth'],
    [429, 'rate-limit'],
  ])('keeps one letter, with its history, after a %d', async (status, cause) => {
    const { replay, upstream, deadLetters } = await withLetters(1);
    upstream.update({ faults: always(status) });
    expect(await replay()).toEqual({ delivered: 0, failed: 1, waiting: 0 });
    expect(await deadLetters.list()).toMatchObject([{ cause, status, replays: 1, history: [{ status: 429 }] }]);
  });

  test("leaves another name's letters alone, and sends another origin no credentials", async () => {
    const { deadLetters, upstream, clock } = await withLetters(1);
    const options = { deadLetters, clock, fetch: upstream.fetch, baseUrl: 'https://b.example', headers: { a: 'b' } };
    expect((await clock.run(createClient({ ...options, name: 'other' }).replay())).delivered).toBe(0);
    expect((await clock.run(createClient({ ...options, name: 'crm' }).replay())).delivered).toBe(1);
    expect([upstream.requests[0].url, upstream.requests[0].headers.a]).toEqual([`${API}/a`, undefined]);
  });

  test('never sends a write without a parameter that may have been data', async () => {
    const { replay, deadLetters, upstream, clock } = await withLetters(1, {}, '/a?key=1');
    expect((await replay()).failed).toBe(1);
    expect((await deadLetters.list())[0].reason).toContain('"key" was not stored');
    expect((await deadLetters.list())[0].cause).toBe('auth');
    const api = createClient({ name: 'crm', clock, fetch: upstream.fetch, baseUrl: API, query: { key: '2' } });
    await clock.run(api.replay({ deadLetters, uncertain: true }));
    expect(upstream.requests).toEqual([]);
    expect(await deadLetters.list()).toMatchObject([
      { uncertain: true, reason: expect.stringMatching(/another value/) },
    ]);
    await clock.run(api.replay({ deadLetters, uncertain: true }));
    expect(upstream.requests.map(({ url }) => url)).toEqual([`${API}/a?key=2`]);
  });

  test.for(['page_token', 'nextPageToken', '$skiptoken', 'syncToken', 'PartitionKey', 'issue_key', 'secret_name'])(
    'replays the data under %s',
    async (name) => {
      const { replay, upstream } = await withLetters(1, {}, `/a?${name}=7`);
      await replay();
      expect(upstream.requests.map(({ url }) => url)).toEqual([`${API}/a?${name}=7`]);
    },
  );

  const LONG = 'canary-0123456789abcdef';

  test.for([
    ['key', LONG, 1],
    ['key', `${LONG}0`, 0],
    ['token', LONG, 1],
    ['token', undefined, 0],
    ['secret_id', undefined, 0],
    ['page_access_token', 'renewed', 1],
    ['auth_sync_token', LONG, 1],
    ['homepage_token', LONG, 1],
    ['password', LONG, 0],
  ])('stores no value of %s, and with %s in its place delivers %i', async ([name, value, delivered]) => {
    const { deadLetters, upstream, clock } = await withLetters(1, {}, `/a?${name}=${LONG}`);
    const query = value && { [name]: value };
    const api = createClient({ name: 'crm', clock, fetch: upstream.fetch, baseUrl: API, query });
    expect(JSON.stringify(await deadLetters.list())).not.toContain('canary');
    await clock.run(api.replay({ deadLetters }));
    expect(upstream.requests).toHaveLength(delivered);
  });

  test('watches for letters until the client closes', async () => {
    const { api, call, clock, upstream } = await parking({ faults: [{ at: 1, retryAfter: '20s' }] }, { maxWait: '1s' });
    const watching = api.replay({ watch: true });
    await call('/a', post());
    await clock.advance('19s');
    expect(upstream.requests).toHaveLength(1);
    await clock.advance('3s');
    await api.close();
    expect([await watching, clock.timers]).toEqual([{ delivered: 1, failed: 0, waiting: 0 }, 0]);
  });

  test('goes on watching when its store fails for a moment, and delivers once', async () => {
    const { api, clock, upstream, deadLetters, events } = await withLetters(1);
    const sent = upstream.requests.length;
    const failures = { claim: 2, remove: 2 };
    const stumble = (action) => {
      if (failures[action]-- > 0) throw new StoreError('Redis is away');
    };
    async function* claim(wanted) {
      stumble('claim');
      for await (const lease of deadLetters.claim(wanted)) {
        yield { ...lease, remove: async () => stumble('remove') ?? lease.remove() };
      }
    }
    const watching = api.replay({ watch: true, deadLetters: { ...deadLetters, claim } });
    await clock.advance('10s');
    await api.close();
    expect([await watching, upstream.requests.length - sent]).toEqual([{ delivered: 1, failed: 0, waiting: 0 }, 1]);
    expect(events.filter(({ type }) => type === 'store-down')).toHaveLength(4);
  });

  test('stops watching a store that is closed', async () => {
    const deadLetters = sqliteDeadLetters(':memory:');
    await deadLetters.close();
    await expect(createClient({ deadLetters }).replay({ watch: true })).rejects.toThrow('the store is closed');
  });

  test('does not take the text "false" as leave to replay uncertain writes', async () => {
    const { replay } = await withLetters(1);
    await expect(replay({ uncertain: 'false' })).rejects.toThrow('pass true or false');
  });

  test('puts back untouched what still waits when it is stopped', async () => {
    const { api, clock, deadLetters } = await withLetters(3, { limit: '1/10min' });
    const controller = new AbortController();
    const replaying = api.replay({ signal: controller.signal });
    await clock.advance('1s');
    controller.abort();
    expect(await replaying).toEqual({ delivered: 1, failed: 0, waiting: 2 });
    expect(await deadLetters.list()).toMatchObject([{ replays: 0 }, { replays: 0 }]);
  });
});

describe('close', () => {
  test('finishes what is in flight, and parks what waits', async () => {
    const faults = [{ at: 1, retryAfter: '1min' }];
    const { api, clock, deadLetters } = await parking({ faults, latency: '1s' }, { limit: { concurrency: 1 } });
    const end = (call) => call.then(({ status }) => status).catch(({ reason }) => reason);
    const calls = [end(api.fetch('/backing-off', post({ key: 'a' })))];
    await clock.advance('2s');
    calls.push(end(api.fetch('/flying', post())), end(api.fetch('/queued', post())), end(api.fetch('/read')));
    await clock.run(api.close());
    expect([clock.now(), clock.timers]).toEqual([3000, 0]);
    const letters = (await deadLetters.list()).toSorted((a, b) => a.attempts - b.attempts);
    expect(letters).toMatchObject([
      { request: { url: `${API}/queued` }, cause: 'interrupted', uncertain: false },
      { request: { url: `${API}/backing-off` }, retryAfterMs: 59_000 },
    ]);
    calls.push(end(api.fetch('/late')));
    expect(await Promise.all(calls)).toEqual([429, 200, 'closed', 'closed', 'closed']);
  });

  test('after its timeout, parks what is in flight as uncertain', async () => {
    const { api, clock, deadLetters } = await parking({ faults: always('hang') });
    const calls = [post({ key: 'a' }), {}].map((init) => api.fetch('/a', init).catch(({ name }) => name));
    await clock.run(api.close({ timeout: '5s' }));
    expect([await Promise.all(calls), clock.now()]).toEqual([['TimeoutError', 'TimeoutError'], 5000]);
    expect(await deadLetters.list()).toMatchObject([{ uncertain: true, attempts: 1 }]);
  });
});

test('replays writes to one URL in the order in which they were made, not in which they were parked', async () => {
  const deadLetters = memoryDeadLetters();
  const options = { name: 'crm', deadLetters, retry: { retries: 0 }, logger: false };
  let refuseOld = () => {};
  const held = new Promise((resolve) => (refuseOld = resolve));
  const down = async (_, { body }) => new Response(body === 'old' ? await held : null, { status: 503 });
  const put = (body) => createClient({ ...options, fetch: down }).fetch(`${API}/a`, { method: 'PUT', body });
  await Promise.all([put('old'), put('new').then(() => refuseOld())]);
  const sent = [];
  await createClient({ ...options, fetch: async (_, { body }) => Response.json(sent.push(body)) }).replay({
    now: true,
  });
  expect(sent).toEqual(['old', 'new']);
});
