import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { Relay } from '../../src/relay/relay.js';
import { connect, echo, eventually, jsonIn } from '../gateway/setup.js';
import { startFake } from '../support/client.js';
import { ask, relayFor } from './setup.js';

const TOKEN = 'a-token-of-some-length';
const raw = (origin, line, headers = 'Host: localhost') =>
  connect(origin, `${line} HTTP/1.1\r\n${headers}\r\nConnection: close\r\n\r\n`).closed;

test('an unknown API gets 404 with the known names', async () => {
  const { origin } = await relayFor(echo);
  for (const path of ['/', '/v1/models', '/api2', '/constructor']) {
    expect(await ask(origin + path)).toMatchObject({ status: 404, text: expect.stringContaining('an API: /api.') });
  }
});

test.each([
  ['percent-encoded', 'GET /api/search?q=é', 'Host: localhost'],
  ['too long', `GET /api/${'x'.repeat(20_000)}`, 'Host: localhost'],
  ['Invalid header', 'GET /api', 'Host: localhost\r\nBad Name: 1'],
])('a request that cannot be parsed gets a 400 that says "%s"', async (cause, line, headers) => {
  const { origin, url } = await relayFor(echo);
  const answer = await raw(origin, line, headers);
  expect(answer).toMatch(/^HTTP\/1.1 400 .*Ratepact-Error: bad_request/s);
  expect(answer).toContain(cause);
  expect((await ask(url)).status).toBe(200);
});

test.each([
  ['Ratepact-Priority', 'urgent'],
  ['Ratepact-Deadline', '30'],
  ['Ratepact-Idempotent', 'maybe'],
  ['Ratepact-Cost', '-1'],
  ['Ratepact-Cost', 'apples=1'],
  ['ratepact-dedline', '1s'],
])('%s: %s gets a 400 that names it, and is not sent', async (name, value) => {
  const upstream = await startFake();
  const { url } = await relayFor(upstream);
  expect(await ask(url, { headers: { [name]: value } })).toMatchObject({
    status: 400,
    text: expect.stringContaining(name),
  });
  expect(upstream.requests).toEqual([]);
});

test.each([
  { origin: 'https://site.test' },
  { origin: 'null' },
  { origin: 'http://localhost:3000' },
  { 'sec-fetch-site': 'cross-site' },
  { host: 'site.test:8081' },
  { host: 'localhost.site.test' },
])('what a web page sends, %j, is refused', async (headers) => {
  const upstream = await startFake();
  const { url } = await relayFor(upstream);
  expect((await ask(url, { headers })).status).toBe(403);
  expect(upstream.requests).toEqual([]);
});

test('whatever the request line says, only the configured origin and path are reached', async () => {
  const other = await startFake();
  const { origin } = await relayFor(echo, { path: '/v1' });
  const { host } = new URL(other.url);
  expect(jsonIn(await raw(origin, `GET ${other.url}/api/a`)).url).toBe('/v1/a');
  expect(jsonIn(await raw(origin, 'GET /api/a', `Host: ${host}`)).url).toBe('/v1/a');
  expect(jsonIn(await raw(origin, `GET /api//${host}/`)).url).toBe(`/v1//${host}/`);
  for (const line of [
    'GET /api/../admin',
    'GET /api/%2e%2E/admin',
    'GET /api/a\\..\\..\\b',
    'OPTIONS *',
    'TRACE /api',
  ]) {
    expect(await raw(origin, line)).toMatch(/^HTTP\/1.1 400/);
  }
  expect(await raw(origin, `CONNECT ${host}`)).toBe('');
  expect(other.requests).toEqual([]);
});

test('no path or header, however odd, gets a 500 or keeps its place', async () => {
  const { origin, load } = await relayFor(echo, { path: '/v1', query: { key: 'k' }, stale: '1s' });
  const text = fc.string({ unit: fc.constantFrom(...'/\\.%2e?#&=;a1@:,é\t') });
  const name = fc.constantFrom(
    'Ratepact-Cost',
    'Ratepact-Key',
    'Accept-Encoding',
    'Authorization',
    'X-Stainless-Timeout',
    'Connection',
  );
  await fc.assert(
    fc.asyncProperty(text, name, text, async (path, name, value) => {
      expect(await raw(origin, `GET /api/${path}`, `Host: localhost\r\n${name}: ${value}`)).toMatch(
        /^HTTP\/1.1 (200|400)/,
      );
    }),
  );
  await eventually(() => expect(load.calls).toBe(0));
});

describe('a token', () => {
  test('is needed off loopback', async () => {
    const { url } = await startFake();
    await expect(Relay.start(url, { listen: '0.0.0.0:0' })).rejects.toThrow(/needs a token/);
  });

  test('is taken where SDKs put their key, and never passed on', async () => {
    const { url } = await relayFor(echo, {}, { token: TOKEN });
    const places = [
      { 'ratepact-token': TOKEN, host: 'relay.internal' },
      { authorization: `Bearer ${TOKEN}`, 'x-api-key': TOKEN },
      { 'x-goog-api-key': TOKEN },
      { authorization: `token ${TOKEN}` },
      { authorization: `Token token=${TOKEN}` },
      { authorization: `Token token="${TOKEN}"` },
      { authorization: `Basic ${btoa(`${TOKEN}:`)}` },
    ];
    for (const headers of places)
      expect(Object.keys((await ask(url, { headers })).json().headers)).toEqual(['host', 'connection']);
    expect((await ask(`${url}/?key=${TOKEN}&a=1`)).json().url).toBe('/?a=1');
    const own = await ask(url, { headers: { 'ratepact-token': TOKEN, authorization: 'Bearer own' } });
    expect(own.json().headers.authorization).toBe('Bearer own');
  });

  test('that is missing or wrong gets 401, before any API is named', async () => {
    const { origin } = await relayFor(echo, {}, { token: TOKEN });
    for (const headers of [{}, { authorization: `Bearer ${TOKEN}x` }, { 'ratepact-token': '' }]) {
      expect(await ask(`${origin}/other`, { headers })).toMatchObject({
        status: 401,
        text: expect.not.stringContaining('/api'),
      });
    }
  });
});
