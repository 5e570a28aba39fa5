import { dirname } from 'node:path';
import Anthropic from '@anthropic-ai/sdk';
import OpenAI from 'openai';
import { expect, onTestFinished, test } from 'vitest';
import { createClient } from '../../src/entries/client.js';
import { sqliteStore } from '../../src/entries/sqlite.js';
import { connect, eventually, policyFile, statusOf } from '../gateway/setup.js';
import { runCli } from '../support/cli.mjs';
import { always, startFake } from '../support/client.js';
import { startRedis } from '../support/redis.mjs';
import { serve } from '../support/serve.js';
import { ask, CHAT, QUICK, relayFor, relayOf } from './setup.js';

const scratch = (name) => `${dirname(policyFile(''))}/${name}`;
const many = (count, call) => Promise.all(Array.from({ length: count }, call));
const waitingCall = (origin, headers = '') => connect(origin, `GET /api HTTP/1.1\r\nHost: localhost\r\n${headers}\r\n`);

test('callers that know nothing of a limit stay within it', async () => {
  const upstream = await startFake({ limit: '20/s', dialect: 'draft-8' });
  const { url } = await relayFor(upstream);
  expect(await many(40, () => statusOf(url))).toEqual(Array(40).fill(200));
  expect(upstream.requests).toHaveLength(40);
});

test('a caller that hangs up leaves the line and spends nothing', async () => {
  const upstream = await startFake();
  const { url, origin, stats, load } = await relayFor(upstream, { limit: '1/h' });
  await ask(url);
  const { socket } = waitingCall(origin);
  await eventually(() => expect(stats().queued).toBe(1));
  socket.destroy();
  await eventually(() => expect([stats().queued, load.calls]).toEqual([0, 0]));
  expect(upstream.requests).toHaveLength(1);
});

test('a large upload spends no turn if its caller hung up while it waited, and else arrives whole', async () => {
  const sizes = [];
  const { url, stats, load } = await relayFor(
    async (request, response) => {
      sizes.push(Buffer.concat(await request.toArray()).length);
      response.end();
    },
    { limit: '1/s' },
  );
  const body = Buffer.alloc(20 * 2 ** 20);
  const hangUp = new AbortController();
  await ask(url);
  const abandoned = ask(url, { body, signal: hangUp.signal }).catch(() => {});
  await eventually(() => expect(stats().queued).toBe(1));
  hangUp.abort();
  await abandoned;
  expect((await ask(url, { body })).status).toBe(200);
  expect([sizes, stats().attempts, load.bytes]).toEqual([[0, body.length], 2, 0]);
});

test('a caller that hangs up before the answer is hung up for', async () => {
  const held = [];
  const { origin } = await relayFor((_, response) => held.push(response));
  const { socket } = waitingCall(origin);
  await eventually(() => expect(held).toHaveLength(1));
  socket.destroy();
  await eventually(() => expect(held[0].closed).toBe(true));
});

test('waiting longer than the timeout is no silence, and higher priority goes first', async () => {
  const upstream = await startFake();
  const { url, stats } = await relayFor(upstream, { limit: '1/700ms' }, { timeout: '300ms' });
  await ask(url);
  const low = ask(`${url}/low`, { headers: { 'ratepact-priority': 'low' } });
  const high = ask(`${url}/high`, { headers: { 'ratepact-priority': 'critical' } });
  expect([(await low).status, (await high).status, stats().attempts]).toEqual([200, 200, 3]);
  expect(upstream.requests.map(({ path }) => path)).toEqual(['/', '/high', '/low']);
  expect(Number((await low).headers['ratepact-waited-ms'])).toBeGreaterThan(700);
});

test.each([
  { 'ratepact-deadline': '5s' },
  { 'x-stainless-timeout': '5' },
  { 'x-stainless-timeout': 'NOT_GIVEN', 'x-stainless-read-timeout': '5.0' },
])('a wait that cannot fit %j is refused at once, with the true wait', async (headers) => {
  const { url } = await relayFor(await startFake(), { limit: '1/10min' });
  await ask(url);
  const refusal = await ask(url, { headers });
  expect(refusal).toMatchObject({ status: 429, headers: { 'ratepact-attempts': '0' } });
  expect(Number(refusal.headers['ratepact-waited-ms'])).toBeLessThan(1000);
  expect(Math.abs(refusal.headers['retry-after'] - 600)).toBeLessThan(20);
});

test.each([
  ['an API', (baseUrl) => ({ baseUrl }), 1],
  ['a pool', (baseUrl) => ({ pool: ['a', 'b'].map((key) => ({ baseUrl, headers: { authorization: key } })) }), 2],
])('a call to %s is refused at once if the calls ahead leave it no turn in time', async (_, apiAt, members) => {
  const { url, stats } = await relayOf({ apis: { api: { ...apiAt((await startFake()).url), limit: '2/10min' } } });
  const callers = [];
  const call = (deadline, headers) => {
    callers.push(new AbortController());
    return ask(url, { signal: callers.at(-1).signal, headers: { 'ratepact-deadline': deadline, ...headers } });
  };
  const join = async (...args) => {
    const { queued } = stats();
    call(...args).catch(() => {});
    await eventually(() => expect(stats().queued).toBe(queued + 1));
  };
  for (let sent = 0; sent < 2 * members; sent++) await ask(url);
  // This one is behind all that follow.
  await join('1h', { 'ratepact-priority': 'low' });
  for (let waiting = 0; waiting < 4 * members; waiting++) await join('25min');
  const refusal = await call('25min');
  expect(refusal).toMatchObject({ status: 429, headers: { 'ratepact-error': 'wait_too_long' } });
  expect(Math.abs(refusal.headers['retry-after'] - 1800)).toBeLessThan(60);
  await join('35min');
  await join('1h');
  for (const caller of callers) caller.abort();
  await eventually(() => expect(stats().queued).toBe(0));
});

const LONG_CHAT = { ...CHAT, max_tokens: 10, messages: [{ role: 'user', content: 'word '.repeat(1000) }] };
const USAGE = { prompt_tokens: 1250, completion_tokens: 1, input_tokens: 1250, output_tokens: 1 };

test.each([
  ['a configured limit on tokens', 'openai', {}, { limit: { rate: '4000/10min', unit: 'tokens' } }],
  ['a configured limit on tokens', 'anthropic', {}, { limit: { rate: '4000/10min', unit: 'input-tokens' } }],
  ['an advertised limit', 'openai', { limit: '3/10min', dialect: 'draft-8' }, {}],
  ['an advertised limit', 'anthropic', { limit: '3/10min', dialect: 'github' }, {}],
])('behind %s, the %s SDK hears at once of the calls that cannot fit', async (_, sdk, provider, options) => {
  const upstream = await startFake({ ...provider, respond: () => ({ usage: USAGE }) });
  const { url: baseURL, stats } = await relayFor(upstream, options);
  const hangUp = new AbortController();
  const settings = { timeout: 15 * 60_000, signal: hangUp.signal };
  const client = new (sdk === 'openai' ? OpenAI : Anthropic)({ baseURL, apiKey: 'unused' });
  const chat = () => (client.messages ?? client.chat.completions).create(LONG_CHAT, settings);
  const errors = [];
  await chat();
  const calls = many(19, () => chat().catch((error) => errors.push(error)));
  await eventually(() => expect([stats().calls, upstream.requests.length]).toEqual([20, 3]));
  await eventually(() => expect(errors.length + stats().queued).toBe(17));
  await eventually(() => expect(stats().queued).toBeLessThanOrEqual(6));
  expect(stats().queued).toBeGreaterThanOrEqual(3);
  for (const { status, headers } of errors) {
    expect(status).toBe(429);
    expect(Math.abs(headers.get('retry-after') - 1200)).toBeLessThan(30);
  }
  hangUp.abort();
  await calls;
});

test('no call is refused for tokens that the answers give back', async () => {
  const upstream = await startFake({
    latency: 20,
    respond: () => ({ usage: { prompt_tokens: 5, completion_tokens: 1 } }),
  });
  const { url: baseURL } = await relayFor(upstream, { limit: { rate: '2000/10min', unit: 'tokens' } });
  const openai = new OpenAI({ baseURL, apiKey: 'unused' });
  await many(12, () => openai.chat.completions.create(CHAT, { timeout: 20_000 }));
  expect(upstream.requests).toHaveLength(12);
});

test('each Ratepact-Key has its own limit, and Ratepact-Cost is charged', async () => {
  const { url } = await relayFor(await startFake(), { limit: '10/h' });
  const call = async (key, cost) =>
    (await ask(url, { headers: { 'ratepact-key': key, 'ratepact-cost': cost, 'ratepact-deadline': '5s' } })).status;
  expect([await call('a', '10'), await call('a', '1'), await call('b', 'requests=10'), await call('c', '11')]).toEqual([
    200, 429, 200, 429,
  ]);
});

test('a write is repeated after a 500 only if it says that it may be', async () => {
  const upstream = await startFake({ faults: { at: [1, 2], status: 500 } });
  const { url } = await relayFor(upstream);
  expect((await ask(url, { body: '{}' })).status).toBe(500);
  expect((await ask(url, { body: '{}', headers: { 'ratepact-idempotent': 'true' } })).status).toBe(200);
});

test.each([
  ['openai', (baseURL) => new OpenAI({ baseURL, apiKey: 'unused' }).chat.completions.create(CHAT, { timeout: 20_000 })],
  ['anthropic', (baseURL) => new Anthropic({ baseURL, apiKey: 'unused', timeout: 20_000 }).messages.create(CHAT)],
])("the %s SDK adds no retries of its own, and shows the relay's reason", async (_, chat) => {
  const upstream = await startFake({ faults: always(500) });
  const { url, stats } = await relayFor(upstream, { limit: '3/h', retry: { ...QUICK, retries: 2 } });
  await expect(chat(url)).rejects.toMatchObject({ status: 500 });
  await expect(chat(url)).rejects.toThrow(/^429 ratepact relay: .* wait/);
  expect([upstream.requests.length, stats().calls]).toEqual([3, 2]);
});

test('a write that is given up on is parked once without credentials, and replayed with those of the file', async () => {
  const upstream = await startFake({ faults: always(429) });
  const deadLetters = scratch('letters.db');
  const token = 'a-token-of-some-length';
  const options = {
    headers: { authorization: 'Bearer secret' },
    query: { key: 'secret' },
    retry: { retries: 0 },
    deadLetters,
  };
  const { url, file } = await relayFor(upstream, options, { token });
  // This SDK obeys no header, and repeats a refused write by itself.
  const headers = {
    'user-agent': 'ai-sdk/openai',
    'content-type': 'application/json',
    authorization: `Bearer ${token}`,
  };
  const write = () => ask(`${url}/orders?n=1`, { body: '{"é":1}', headers });
  const [first, again] = [await write(), await write()];
  expect(again).toMatchObject({
    status: 429,
    headers: { 'ratepact-dead-letter': first.headers['ratepact-dead-letter'] },
  });

  const listed = await runCli(['dlq', 'list', deadLetters, '--json']);
  expect(JSON.parse(listed.stdout).letters).toMatchObject([{ id: first.headers['ratepact-dead-letter'], name: 'api' }]);
  expect(listed.stdout).not.toMatch(/secret|a-token/);
  upstream.update({ faults: [] });
  expect(await runCli(['dlq', 'replay', deadLetters, '--relay', file])).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/^1 delivered/),
  });
  expect(upstream.requests.slice(1)).toMatchObject([
    { url: `${upstream.url}/orders?n=1&key=secret`, body: '{"é":1}', headers: { authorization: 'Bearer secret' } },
  ]);
});

test('a write that could not be sent in time is parked, unless it says otherwise', async () => {
  const { url } = await relayFor(await startFake(), { limit: '1/h', deadLetters: scratch('letters.db') });
  await ask(url);
  const write = (park) => ask(url, { body: 'a', headers: { 'ratepact-deadline': '5s', 'ratepact-park': park } });
  const { headers, json } = await write('true');
  expect(json().error.message).toContain(`parked as dead letter ${headers['ratepact-dead-letter']}`);
  expect((await write('false')).headers).not.toHaveProperty('ratepact-dead-letter');
});

test("a stale answer stands in for the same caller's read, and for no other's", async () => {
  const upstream = await startFake({ respond: () => ({ n: 1 }) });
  const { url } = await relayFor(upstream, { stale: '1h' });
  const read = (authorization) => ask(url, { headers: { authorization } });
  await read('a');
  upstream.update({ faults: always(500) });
  expect(await read('a')).toMatchObject({ status: 200, text: '{"n":1}', headers: { 'ratepact-source': 'stale' } });
  expect((await read('b')).status).toBe(500);
});

test('a pool fails over, and answers name the member', async () => {
  const upstream = await startFake({
    respond: ({ headers }) => new Response(null, { status: headers.get('authorization') === 'good' ? 200 : 401 }),
  });
  const pool = ['revoked', 'good'].map((name) => ({ name, baseUrl: upstream.url, headers: { authorization: name } }));
  const { url, logged } = await relayOf({ apis: { api: { pool } } });
  const answers = await many(10, () => ask(url, { body: '{}', headers: { authorization: 'unused' } }));
  expect(answers).toMatchObject(Array(10).fill({ status: 200, headers: { 'ratepact-member': 'good' } }));
  expect(logged.mock.calls).toEqual([[expect.stringMatching(/\(revoked\): answered 401; the member is left out/)]]);
});

test('two relays and a client of the same name share one limit through a store', async () => {
  const upstream = await startFake();
  const path = scratch('limits.db');
  const options = { limit: '5/h', headers: { authorization: 'Bearer k' } };
  const relays = await many(2, () => relayFor(upstream, options, { store: `sqlite:${path}` }));
  const store = sqliteStore(path);
  onTestFinished(() => store.close());
  const client = createClient({ name: 'api', baseUrl: upstream.url, store, logger: false, ...options }).with({
    deadline: '9s',
  });
  const headers = { 'ratepact-deadline': '9s' };
  for (let round = 0; round < 3; round++) {
    await Promise.allSettled([client.fetch('/'), ...relays.map(({ url }) => ask(url, { headers }))]);
  }
  expect(upstream.requests).toHaveLength(5);
});

test('a client whose token comes from a function shares a limit with the callers that name its key', async () => {
  const upstream = await startFake();
  const path = scratch('limits.db');
  const options = { baseUrl: upstream.url, limit: '1/h', headers: { authorization: 'Bearer k' } };
  const { url } = await relayFor(upstream, options, { store: `sqlite:${path}` });
  const store = sqliteStore(path);
  onTestFinished(() => store.close());
  const client = createClient({ ...options, name: 'api', store, headers: () => options.headers });
  await client.fetch('/', { rateLimit: { key: 'acme' } });
  expect((await ask(url, { headers: { 'ratepact-key': 'acme', 'ratepact-deadline': '9s' } })).status).toBe(429);
  expect(upstream.requests).toHaveLength(1);
});

test('two relays on Redis fill the limits of one pool without overrunning them', async () => {
  const redis = await startRedis();
  onTestFinished(() => redis.stop());
  const upstream = await startFake({
    limit: '10/s',
    dialect: 'silent',
    by: ({ headers }) => headers.get('authorization'),
  });
  const pool = ['a', 'b'].map((name) => ({ name, baseUrl: upstream.url, headers: { authorization: name } }));
  const relays = await many(2, () =>
    relayOf({ store: { url: redis.url, timeout: '10s' }, apis: { api: { pool, limit: '10/s' } } }),
  );
  expect(await many(40, (_, index) => statusOf(relays[index % 2].url))).toEqual(Array(40).fill(200));
  expect(upstream.requests).toHaveLength(40);
  await Promise.all(relays.map(({ relay }) => relay.close()));
});

test('past its bounds a relay answers 503 at once, and takes calls again when there is room', async () => {
  const { url, origin, load } = await relayFor(
    await startFake(),
    { limit: '1/h' },
    { maxWaiting: 2, maxBufferedMiB: 1 },
  );
  await ask(url);
  const upload = waitingCall(origin, 'Content-Length: 1000000\r\n');
  await eventually(() => expect(load.calls).toBe(1));
  for (const headers of [{}, { 'transfer-encoding': 'chunked' }]) {
    expect(await ask(url, { body: Buffer.alloc(100_000), headers })).toMatchObject({
      status: 503,
      text: expect.stringMatching(/maxBufferedMiB/),
    });
  }
  waitingCall(origin);
  await eventually(() => expect(load.calls).toBe(2));
  expect(await ask(url)).toMatchObject({
    status: 503,
    text: expect.stringMatching(/maxWaiting/),
    headers: { 'retry-after': '1' },
  });
  upload.socket.destroy();
  await eventually(() => expect(load).toMatchObject({ calls: 1, bytes: 0 }));
  expect((await ask(url, { headers: { 'ratepact-key': 'other' } })).status).toBe(200);
});

test('an SDK may not retry past the deadline of the whole call', async () => {
  const { url } = await relayFor(() => {});
  const headers = { 'x-stainless-read-timeout': '1', 'ratepact-deadline': '1s' };
  const answer = await ask(`${url}/chat/completions`, { headers, body: JSON.stringify(CHAT) });
  expect([answer.status, answer.headers['x-should-retry']]).toEqual([504, 'false']);
});

test('an SDK may retry an only attempt that the API left without an answer', async () => {
  const { url } = await relayFor(() => {}, { retry: { timeout: '50ms' } });
  const answer = await ask(url, { body: '{}' });
  expect([answer.status, answer.headers['x-should-retry']]).toEqual([504, undefined]);
});

test("the margin before an SDK's timeout does not end an attempt under way", async () => {
  const { url } = await relayFor((_, response) => setTimeout(() => response.end('late'), 1000));
  expect(await ask(url, { headers: { 'x-stainless-timeout': '1' }, body: '{}' })).toMatchObject({ text: 'late' });
});

const sdkAt = (url, maxRetries) => new OpenAI({ baseURL: url, apiKey: 'unused', maxRetries });

test('an SDK that times out after our retries gets one attempt for each of its own', async () => {
  let attempts = 0;
  const { url } = await relayFor((_, response) => ++attempts === 2 || response.writeHead(500).end());
  await expect(sdkAt(url, 1).chat.completions.create(CHAT, { timeout: 1000 })).rejects.toMatchObject({ status: 500 });
  expect(attempts).toBe(3);
});

test("SDKs' timeouts show a member that has hung from the start", async () => {
  const pool = [{ baseUrl: await serve(() => {}) }, { baseUrl: (await startFake()).url, standby: true }];
  const { url, stats } = await relayOf({ apis: { api: { pool } } });
  const call = () => sdkAt(url, 0).chat.completions.create(CHAT, { timeout: 1000 });
  await eventually(async () => {
    await many(3, () => call().catch(() => {}));
    expect(stats().members[0].leftOut).toBe('outage');
  });
});

const AZURE_KEY = `${'a'.repeat(52)}JQQJ99`;

test.each([
  ['any', 'one', { authorization: 'bearer  one' }, ''],
  ["GitHub's", 'ghp_one', { authorization: 'token ghp_one' }, ''],
  ["GitHub's", 'github_pat_one', { authorization: `Basic ${btoa('user:github_pat_one')}` }, ''],
  ["GitLab's", 'glpat-one', { 'private-token': 'glpat-one' }, ''],
  ["Stripe's", 'sk_test_one', { authorization: `Basic ${btoa('sk_test_one:')}` }, ''],
  ["Anthropic's", 'sk-ant-one', { 'x-api-key': 'sk-ant-one' }, ''],
  ["Google's", 'AIzaOne', {}, '?key=AIzaOne'],
  ["Google's", 'AQ.one', { 'x-goog-api-key': 'AQ.one' }, ''],
  ["Azure's", AZURE_KEY, { 'api-key': AZURE_KEY }, ''],
])('programs that send %s key %s in different ways share its limit', async (_, key, headers, query) => {
  const { url } = await relayFor(await startFake(), { limit: '1/10min' });
  const status = async (headers, query = '') =>
    (await ask(url + query, { headers: { 'ratepact-deadline': '1min', ...headers } })).status;
  expect(await status({ authorization: `Bearer ${key}` })).toBe(200);
  expect(await status(headers, query)).toBe(429);
  expect(await status({ authorization: `Bearer ${key}2` })).toBe(200);
});

test('credit that is spent with no stated end tells callers to come back when it is next tried', async () => {
  const { url } = await relayFor((_request, response) => {
    response.writeHead(429, { 'content-type': 'application/json' });
    response.end('{"error":{"message":"You exceeded your current quota","code":"insufficient_quota"}}');
  });
  expect(await statusOf(url)).toBe(429);
  const { status, headers } = await fetch(url);
  expect([status, headers.get('retry-after'), headers.get('ratepact-attempts')]).toEqual([429, '60', '0']);
  expect(headers.get('ratepact-quota')).toBe('spent');

  const causes = [];
  const api = createClient({ maxWait: '1s', logger: false, onEvent: ({ cause }) => cause && causes.push(cause) });
  await api.fetch(url);
  expect(causes).toEqual(['quota']);
});
