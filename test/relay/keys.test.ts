import { dirname } from 'node:path';
import { text } from 'node:stream/consumers';
import { brotliCompressSync, deflateRawSync, deflateSync, gzipSync } from 'node:zlib';
import { expect, onTestFinished, test } from 'vitest';
import { withoutKeys } from '../../src/client/secrets.js';
import { createClient } from '../../src/entries/client.js';
import { sqliteDeadLetters } from '../../src/entries/sqlite.js';
import { checkRelayFile } from '../../src/relay/check.js';
import { masking } from '../../src/relay/outgoing/echoes.js';
import { policyFile } from '../gateway/setup.js';
import { ask, relayFor } from './setup.js';

const KEY = 'AAHdqTcv/CH1vGW+JxfSeo';
const IN_PATH = 'bot123456:AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw';
const JSON_TYPE = { 'content-type': 'application/json' };

test.each([
  [401, {}],
  [401, { 'content-encoding': 'gzip' }],
  [503, { 'content-encoding': 'gzip' }],
])('a key that a %i quotes is masked (%j)', async (status, coding) => {
  const { url } = await relayFor(
    ({ headers: { authorization } }, response) => {
      const body = JSON.stringify({ error: `Clé refusée: ${authorization}.` });
      response.writeHead(status, `No ${authorization}`, { ...JSON_TYPE, ...coding, 'x-seen': authorization });
      response.end('content-encoding' in coding ? gzipSync(body) : body);
    },
    { headers: { authorization: `Bearer ${KEY}` } },
  );
  const answer = await ask(url);
  expect([answer.status, answer.json()]).toEqual([status, { error: 'Clé refusée: Bearer ***.' }]);
  expect(answer.headers['x-seen']).toBe('Bearer ***');
  expect(answer.reason).toBe('No Bearer ***');
});

const LONG = `${KEY} `.repeat(20_000);

test.each([
  ['gzip', 'nothing', '', ''],
  ['br', 'nothing', '', ''],
  ['br', 'Brotli', brotliCompressSync(KEY), '***'],
  ['deflate', 'zlib', deflateSync(KEY), '***'],
  ['deflate', 'bare deflate', deflateRawSync(KEY), '***'],
  ['gzip', 'many pieces', gzipSync(LONG, { level: 0 }), LONG.replaceAll(KEY, '***')],
])('an error labelled %s that holds %s arrives whole', async (coding, _, body, expected) => {
  const { url } = await relayFor((_, response) => response.writeHead(404, { 'content-encoding': coding }).end(body), {
    headers: { authorization: `Bearer ${KEY}` },
  });
  expect(await ask(url)).toMatchObject({ status: 404, text: expected });
});

test('a link in a body loses its key and still works, also in a stale answer', async () => {
  const seen = [];
  const { url, upstream } = await relayFor(
    (request, response) => {
      const self = `http://${request.headers.host}`;
      const body = { self, next: `${self}${request.url}&after=2`, padding: 'é '.repeat(100_000) };
      response.writeHead(seen.push(request.url) > 2 ? 503 : 200, JSON_TYPE);
      response.end(JSON.stringify(body).replaceAll('/', '\\/'));
    },
    { query: { access_token: KEY }, stale: '1h' },
  );
  const page = (await ask(`${url}/feed`)).json();
  expect(page).toEqual({ self: upstream, next: `${url}/feed?access_token=***&after=2`, padding: 'é '.repeat(100_000) });
  await ask(page.next);
  expect(seen[1]).toBe(`/feed?after=2&access_token=${encodeURIComponent(KEY)}`);
  const stale = await ask(`${url}/feed`);
  expect([stale.headers['ratepact-source'], stale.json()]).toEqual(['stale', page]);
});

test('a redirect does not carry the key inside another URL', async () => {
  const { url } = await relayFor(
    (request, response) => response.writeHead(302, { location: `/in?to=${encodeURIComponent(request.url)}` }).end(),
    { query: { key: KEY } },
  );
  expect((await ask(`${url}/a`)).headers.location).toBe(`${url}/in?to=%2Fa%3Fkey%3D***`);
});

test('a masked answer that breaks off does not look whole', async () => {
  const { url } = await relayFor((_, response) => response.write('data: 1\n\n', () => response.destroy()), {
    query: { key: KEY },
  });
  await expect(ask(url)).rejects.toThrow('aborted');
});

test.each([' ', 'x'.repeat(40_000)])('a key is masked wherever the pieces are cut (%#)', async (before) => {
  for (let cut = 0; cut <= KEY.length; cut++) {
    const stream = masking((piece) => piece.replaceAll(KEY, '***'));
    stream.write(before + KEY.slice(0, cut));
    expect(await text(stream.end(KEY.slice(cut)))).toBe(`${before}***`);
  }
});

test('a key in the path of baseUrl shows nowhere, and only its own client can put it back', async () => {
  const file = `${dirname(policyFile(''))}/letters.db`;
  const seen = [];
  const relay = await relayFor(
    (request, response) => response.writeHead(seen.push(request.url) > 1 ? 200 : 503).end(request.url),
    { path: `/${IN_PATH}`, deadLetters: file, retry: { retries: 0 } },
    { admin: 0 },
  );
  const answer = await ask(`${relay.url}/send`, { body: '{}', method: 'PUT' });
  const deadLetters = sqliteDeadLetters(file);
  onTestFinished(() => deadLetters.close());
  const shown = [
    answer.text,
    (await ask(relay.adminUrl)).text,
    await checkRelayFile(relay.file),
    await deadLetters.list(),
  ];
  expect(JSON.stringify(shown)).not.toContain(IN_PATH.slice(10));

  const replay = (path) =>
    createClient({ name: 'api', baseUrl: relay.upstream + path, deadLetters, logger: false }).replay({ now: true });
  expect(await replay(`/${IN_PATH}2`)).toMatchObject({ failed: 1 });
  expect(await replay(`/${IN_PATH}`)).toMatchObject({ delivered: 1 });
  expect(seen).toEqual([`/${IN_PATH}/send`, `/${IN_PATH}/send`]);
});

test('names in a base URL stay readable', () => {
  const baseUrl = 'https://a1b2c3d4e5f6a7b8c9d0e1.example/openai/deployments/gpt-4o-mini-2024-07-18';
  expect(withoutKeys(baseUrl)).toBe(baseUrl);
});

test.each([{}, { headers: { authorization: `Bearer ${KEY}` } }])(
  "one tenant's spent day holds no other tenant of the same key (%j)",
  async (options) => {
    const { url } = await relayFor(({ headers }, response) => {
      if (headers['xero-tenant-id'] === 'spent') response.writeHead(429, { 'retry-after': 8 * 3600 });
      response.end();
    }, options);
    const askFor = (tenant) => ask(url, { headers: { authorization: 'Bearer own', 'xero-tenant-id': tenant } });
    expect((await askFor('spent')).status).toBe(429);
    expect((await askFor('other')).status).toBe(200);
    expect((await askFor('spent')).headers['ratepact-error']).toBe('wait_too_long');
  },
);
