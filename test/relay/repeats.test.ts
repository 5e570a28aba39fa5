import { dirname } from 'node:path';
import got from 'got';
import OpenAI from 'openai';
import { expect, onTestFinished, test, vi } from 'vitest';
import { createClient } from '../../src/entries/client.js';
import { sqliteDeadLetters } from '../../src/entries/sqlite.js';
import { policyFile } from '../gateway/setup.js';
import { ask, relayFor } from './setup.js';

/** A relay that parks each write until the API is up. `replay` brings it up, and replays with a client's options. */
async function parking() {
  const api = { isUp: false, applied: [], answersAt: 0 };
  const file = `${dirname(policyFile(''))}/letters.db`;
  const handler = async (request, response) => {
    const body = `${Buffer.concat(await request.toArray())}`;
    await vi.waitUntil(() => relayed.stats().calls >= api.answersAt);
    if (!api.isUp) return response.writeHead(429, { 'retry-after-ms': 1 }).end();
    api.applied.push(body);
    response.end();
  };
  const relayed = await relayFor(handler, { deadLetters: file, retry: { retries: 0 } });
  const deadLetters = sqliteDeadLetters(file);
  onTestFinished(() => deadLetters.close());
  const replay = async (options = {}, replayOptions = {}) => {
    await relayed.relay.status().apis[0].context.deadLetters.laterWrites.flush();
    api.isUp = true;
    const client = createClient({ name: 'api', baseUrl: relayed.upstream, deadLetters, logger: false, ...options });
    return client.replay({ now: true, ...replayOptions });
  };
  return { ...relayed, api, deadLetters, replay };
}

test.for([
  ['is parked too', false],
  ['succeeds', true],
])('a POST is applied once if the retry of a job queue %s', async ([, isUp]) => {
  const { url, api, deadLetters, replay } = await parking();
  for (const body of ['order', 'other', 'order']) await ask(`${url}/orders`, { body });
  api.isUp = isUp;
  await ask(`${url}/orders`, { body: 'order' });
  await replay();
  expect(api.applied.sort()).toEqual(['order', 'other']);
  expect(await deadLetters.summary()).toMatchObject([{ cause: 'superseded', uncertain: true, count: 2 }]);
});

test('a retry that is not parked or carried out leaves the letter as it is', async () => {
  const { url, replay } = await parking();
  await ask(`${url}/orders`, { body: 'order' });
  await ask(`${url}/orders`, { body: 'order', headers: { 'ratepact-park': 'false' } });
  expect(await replay()).toMatchObject({ delivered: 1 });
});

test("got's own retries do not multiply the relay's", async () => {
  const seen = vi.fn((_, response) => response.writeHead(503, { 'retry-after-ms': 1 }).end());
  const { url } = await relayFor(seen, { retry: { retries: 2 } });
  const error = await got.put(`${url}/orders`, { body: 'order' }).catch((error) => error);
  expect(error.response.retryCount).toBe(2);
  expect(seen).toHaveBeenCalledTimes(3 + 2);
});

test('equal POSTs that were under way together are all replayed', async () => {
  const { url, api, replay } = await parking();
  api.answersAt = 3;
  await Promise.all([1, 2, 3].map(() => ask(`${url}/likes`, { body: 'like' })));
  expect(await replay()).toMatchObject({ delivered: 3 });
});

test('equal POSTs with different idempotency keys or tenants are all replayed', async () => {
  const { url, replay } = await parking();
  for (const name of ['idempotency-key', 'ratepact-key', 'stripe-account'])
    for (const value of ['a', 'b']) await ask(`${url}/orders`, { body: 'order', headers: { [name]: value } });
  expect(await replay()).toMatchObject({ delivered: 6 });
});

test.for(['headers', 'query'])("a caller's write is not replayed with another caller's key in %s", async (place) => {
  const { url, api, deadLetters, replay } = await parking();
  const keyOf = (name) => ({ [place === 'query' ? 'api_key' : 'authorization']: `${name}-0123456789abcdef` });
  for (const body of ['alice', 'bob']) {
    const query = place === 'query' ? new URLSearchParams(keyOf(body)) : '';
    await ask(`${url}/notes?${query}`, { body, headers: place === 'query' ? {} : keyOf(body) });
  }
  expect(JSON.stringify(await deadLetters.list())).not.toContain('0123456789abcdef');
  await replay();
  await replay({ [place]: keyOf('alice') });
  expect(api.applied).toEqual(['alice']);
  await replay({ [place]: keyOf('bob') }, { uncertain: true });
  expect(api.applied).toEqual(['alice', 'bob']);
});

test('a short key in the query is data beside a credential, and is replayed', async () => {
  const { url, deadLetters, replay } = await parking();
  const headers = { authorization: 'Bearer 0123456789abcdef' };
  await ask(`${url}/projects/update?key=PROJ`, { body: 'name', headers });
  expect((await deadLetters.list())[0].request.url).toMatch(/\?key=PROJ$/);
  expect(await replay({ headers })).toMatchObject({ delivered: 1 });
});

test('a letter has no checksum of a password, and the log names the letter', async () => {
  const { url, deadLetters, logged } = await parking();
  const { headers } = await ask(`${url}/notes`, { body: 'note', auth: 'alice:a long password' });
  expect((await deadLetters.list())[0].request.withheld).toMatchObject({ checksum: null });
  expect(logged.mock.calls.join()).toContain(`parked as dead letter ${headers['ratepact-dead-letter']}`);
});

test.for([
  ['a write', (openai) => openai.batches.create({ input_file_id: 'file' })],
  ['an upload', (openai) => openai.files.create({ purpose: 'batch', file: new File([Uint8Array.of(255, 1)], 'a') })],
])('an SDK that times out on %s that has waited does not repeat it', async ([, write]) => {
  const seen = vi.fn((request, response) => request.method === 'GET' && response.end());
  const { url } = await relayFor(seen, { limit: '1/500ms' });
  await ask(url, { headers: { authorization: 'Bearer k' } });
  const error = await write(new OpenAI({ baseURL: url, apiKey: 'k', timeout: 1500 })).catch((error) => error);
  expect(error).toMatchObject({ status: 504, message: expect.stringContaining('may have been applied') });
  expect(seen).toHaveBeenCalledTimes(2);
});
