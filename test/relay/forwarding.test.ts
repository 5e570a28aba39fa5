import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import http from 'node:http';
import net from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { brotliCompressSync, createGzip, deflateSync, gzipSync } from 'node:zlib';
import { GoogleGenAI } from '@google/genai';
import { describe, expect, test } from 'vitest';
import { connect, echo, eventually } from '../gateway/setup.js';
import { always, startFake } from '../support/client.js';
import { serve } from '../support/serve.js';
import { ask, CHAT, relayFor, relayOf } from './setup.js';

const JSON_TYPE = { 'content-type': 'application/json' };

test('a call arrives as it was made, under the URL of its API, without the headers that were for the relay', async () => {
  const { url, upstream } = await relayFor(echo, { path: '/v1' });
  const headers = {
    'x-own': 'é',
    'ratepact-priority': 'critical',
    connection: 'x-hop',
    'x-hop': '1',
    authorization: 'mine',
  };
  const answer = await ask(`${url}/a%2Fb//c?q=a+b&q=%20`, { method: 'PATCH', body: Buffer.from('hello'), headers });
  expect(answer.json()).toMatchObject({ method: 'PATCH', url: '/v1/a%2Fb//c?q=a+b&q=%20', body: 'hello' });
  expect(answer.json().headers).toEqual({
    host: new URL(upstream).host,
    connection: 'keep-alive',
    'content-length': '5',
    'x-own': 'é',
    authorization: 'mine',
  });
  expect(answer.headers).toMatchObject({ 'ratepact-attempts': '1', 'ratepact-waited-ms': '0' });
  expect([(await ask(url)).json().url, (await ask(`${url}?a`)).json().url]).toEqual(['/v1', '/v1?a']);
});

test("configured credentials replace the caller's, wherever it put them", async () => {
  const { url } = await relayFor(echo, { headers: { 'Api-Key': 'real', 'x-version': 2 }, query: { v: 'a b' } });
  const headers = { authorization: 'Bearer unused', 'x-api-key': 'unused', 'api-key': 'unused', v: 'kept' };
  const seen = (await ask(`${url}/?v=1&api_key=unused&x-version=kept`, { headers })).json();
  expect(seen).toMatchObject({
    url: '/?x-version=kept&v=a+b',
    headers: { 'api-key': 'real', 'x-version': '2', v: 'kept' },
  });
  expect(JSON.stringify(seen)).not.toMatch('unused');
});

test.each([
  ['HEAD', 200],
  ['GET', 204],
  ['GET', 304],
])('%s answered %d with a length and no body ends, and keeps repeated headers', async (method, status) => {
  const { url } = await relayFor((_, response) =>
    response.writeHead(status, { 'content-length': 9, 'set-cookie': ['a', 'b'] }).end(),
  );
  expect(await ask(url, { method })).toMatchObject({
    status,
    text: '',
    headers: { 'set-cookie': ['a; Path=/api', 'b; Path=/api'] },
  });
});

test('an event stream passes as it comes, and hanging up on it ends it at the API', async () => {
  let stream: http.ServerResponse;
  const { url, stats } = await relayFor((_, response) => {
    stream = response.writeHead(200, { 'content-type': 'text/event-stream' });
    stream.flushHeaders();
  });
  const [response] = await once(http.get(url), 'response');
  stream.write('data: 1\n\n');
  expect(`${await once(response, 'data')}`).toBe('data: 1\n\n');
  expect(stats().inFlight).toBe(1);
  response.destroy();
  await once(stream, 'close');
  expect(stats().inFlight).toBe(0);
});

test.each(['keep-alive', 'close'])(
  'a caller that reads slowly slows the API down, with Connection: %s',
  async (connection) => {
    const piece = Buffer.alloc(2 ** 20);
    let sent = 0;
    const { url } = await relayFor(async (_, response) => {
      response.setHeader('connection', connection);
      for (; sent < 100; sent++) if (!response.write(piece)) await once(response, 'drain');
      response.end();
    });
    const [response] = await once(http.get(url), 'response');
    await sleep(300);
    expect(sent).toBeLessThan(50);
    let size = 0;
    for await (const chunk of response) size += chunk.length;
    expect(size).toBe(100 * piece.length);
  },
);

test('an answer that breaks off does not look whole', async () => {
  const { url } = await relayFor((_, response) => response.write('start', () => response.destroy()));
  await expect(ask(url)).rejects.toThrow('aborted');
});

describe.each([
  ['gzip', gzipSync],
  ['deflate', deflateSync],
  ['br', brotliCompressSync],
])('an answer in %s', (encoding, pack) => {
  const packed = (response, status, body) =>
    response.writeHead(status, { ...JSON_TYPE, 'content-encoding': encoding }).end(pack(JSON.stringify(body)));

  test('stays compressed, and a refusal is read from it', async () => {
    const refusal = { __type: 'ThrottlingException' };
    const { url } = await relayFor((_, response) => packed(response, 400, refusal), {
      retry: { retries: 1, base: '1ms' },
    });
    const { status, headers, bytes } = await ask(url, { body: '{}' });
    expect([status, headers['content-encoding'], bytes]).toEqual([400, encoding, pack(JSON.stringify(refusal))]);
    expect(headers).toMatchObject({ 'ratepact-attempts': '2', 'x-should-retry': 'false' });
  });

  test('settles tokens by its usage', async () => {
    const usage = { prompt_tokens: 5, completion_tokens: 5 };
    const { url } = await relayFor((_, response) => packed(response, 200, { usage }), {
      limit: { rate: '1000/h', unit: 'tokens' },
    });
    for (let call = 0; call < 3; call++) expect((await ask(url, { body: JSON.stringify(CHAT) })).status).toBe(200);
  });
});

test('the usage in a compressed event stream settles tokens', async () => {
  const { url } = await relayFor(
    (_, response) => {
      const gzip = createGzip();
      gzip.pipe(response.writeHead(200, { 'content-type': 'text/event-stream', 'content-encoding': 'gzip' }));
      gzip.write('data: {}\n\n');
      gzip.flush(() => gzip.end('data: {"usage":{"prompt_tokens":5,"completion_tokens":5}}\n\n'));
    },
    { limit: { rate: '1000/h', unit: 'tokens' } },
  );
  for (let call = 0; call < 3; call++) expect((await ask(url, { body: JSON.stringify(CHAT) })).status).toBe(200);
});

test('only codings that the relay can read are asked for', async () => {
  const { url } = await relayFor(echo);
  const asked = async (value) =>
    (await ask(url, { headers: { 'accept-encoding': value } })).json().headers['accept-encoding'];
  expect([await asked('gzip, zstd, br;q=0.5'), await asked('zstd')]).toEqual(['gzip, br;q=0.5', 'identity']);
});

test('links under the API lead back through the relay, and show no configured key', async () => {
  const { url, upstream } = await relayFor(
    ({ url, headers: { host } }, response) => {
      const links = [
        `<http://${host}${url}&page=2>; rel="next"`,
        '<../up>; title="<a>"',
        '</v10>',
        '<https://other.test/v1>',
      ];
      const polling = { 'azure-asyncoperation': `http://${host}/v1/operations/1` };
      response.writeHead(201, { link: links.join(', '), location: '/v1/items/7', ...polling }).end();
    },
    { path: '/v1', query: { key: 'secret' } },
  );
  expect((await ask(`${url}/a/b?q=1`)).headers).toMatchObject({
    link: `<${url}/a/b?q=1&page=2>; rel="next", <${url}/up>; title="<a>", <${upstream}/v10>, <https://other.test/v1>`,
    location: `${url}/items/7`,
    'azure-asyncoperation': `${url}/operations/1`,
  });
});

describe('an upload to Google', () => {
  const TOKEN = 'a-token-of-some-length';
  const files = ({ url, headers: { host } }, response) => {
    const status = { 'x-goog-upload-status': 'final' };
    if (url.includes('upload_id')) response.writeHead(200, status).end('{"file":{"name":"files/1"}}');
    else response.writeHead(200, { 'x-goog-upload-url': `http://${host}${url}?upload_id=1` }).end('{}');
  };

  test.each([undefined, TOKEN])('from its SDK finds the API by name, with the token %s', async (token) => {
    const { url } = await relayFor(files, {}, { token });
    const google = new GoogleGenAI({ apiKey: TOKEN, httpOptions: { baseUrl: url } });
    const file = new Blob(['Hello'], { type: 'text/plain' });
    expect(await google.files.upload({ file })).toMatchObject({ name: 'files/1' });
  });

  test.each([undefined, TOKEN])('from another caller needs no key for its bytes, with the token %s', async (token) => {
    const { url, upstream } = await relayFor(files, {}, { token });
    const { headers } = await ask(`${url}/upload/v1beta/files`, { body: '{}', headers: { 'x-goog-api-key': TOKEN } });
    const next = `${headers['x-goog-upload-url']}`;
    expect(next).toBe(`${token ? upstream : url}/upload/v1beta/files?upload_id=1`);
    expect((await ask(next, { body: 'Hello' })).status).toBe(200);
  });
});

test('an answer whose head is larger than Node reads by default is passed on', async () => {
  const large = 'a'.repeat(60_000);
  const { url } = await relayFor((_, response) => response.writeHead(200, { large }).end());
  expect(await ask(url, { maxHeaderSize: 2 * large.length })).toMatchObject({ status: 200, headers: { large } });
});

test.each(['Content-Length', 'transfer-encoding', 'expect'])('a file may not fix the header %s', async (name) => {
  await expect(relayFor(echo, { headers: { [name]: '5' } })).rejects.toThrow(`Remove ${name} from headers`);
});

test.each([
  ['https', 'https'],
  ['HTTPS, http', 'https'],
  ['http', 'http'],
  ['other', 'http'],
])('behind a proxy that says X-Forwarded-Proto: %s, links lead back over %s', async (said, scheme) => {
  const { url } = await relayFor((_, response) => response.writeHead(201, { location: '/items/7' }).end());
  const { headers } = await ask(url, { headers: { host: 'localhost', 'x-forwarded-proto': said } });
  expect(headers.location).toBe(`${scheme}://localhost/api/items/7`);
});

test('a redirect to another origin is left to the caller', async () => {
  const other = await startFake();
  const redirect = (_, response) => response.writeHead(307, { location: `${other.url}/file` }).end();
  const { url } = await relayFor(redirect, { headers: { 'x-api-key': 'secret' } });
  expect(await ask(url)).toMatchObject({ status: 307, headers: { location: `${other.url}/file` } });
  expect(other.requests).toEqual([]);
});

describe.each([
  ['a length', {}],
  ['chunks', { 'transfer-encoding': 'chunked' }],
])('a body with %s', (_, headers) => {
  const hashOf = (bytes) => createHash('sha1').update(bytes).digest('hex');

  test.each([
    ['is kept for a retry', 3, 2],
    ['that is too large to keep is streamed, and sent once', 17, 1],
  ])('%s', async (_, mebibytes, attempts) => {
    const hashes = [];
    const { url, load } = await relayFor(async (request, response) => {
      const isFirst = hashes.push(hashOf(Buffer.concat(await request.toArray()))) === 1;
      response.writeHead(isFirst ? 429 : 200).end();
    });
    const body = randomBytes(mebibytes * 2 ** 20);
    const answer = await ask(url, { body, headers });
    expect(answer.status).toBe(attempts === 1 ? 429 : 200);
    // An SDK that is told not to retry would lose an upload that only it can send again.
    expect(answer.headers).not.toHaveProperty('x-should-retry');
    expect(hashes).toEqual(Array(attempts).fill(hashOf(body)));
    expect(load).toMatchObject({ calls: 0, bytes: 0 });
  });
});

test('a caller that expects 100 Continue gets it, and an upload that is broken off is not sent', async () => {
  const upstream = await startFake();
  const { origin, load } = await relayFor(upstream);
  const caller = connect(
    origin,
    'POST /api HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n',
  );
  await caller.until(/100 Continue/);
  caller.socket.end('half');
  await eventually(() => expect(load).toMatchObject({ calls: 0, bytes: 0 }));
  expect(upstream.requests).toEqual([]);
});

test('an API that cannot be reached gives 502, and one that stays silent 504', async () => {
  const resetting = await startFake({ faults: always('reset') });
  const retry = { retries: 1, base: '1ms' };
  const { origin } = await relayOf({
    timeout: '100ms',
    apis: { a: { baseUrl: resetting.url, retry }, b: await serve(() => {}) },
  });
  expect(await ask(`${origin}/a`)).toMatchObject({
    status: 502,
    headers: { 'ratepact-attempts': '2', 'x-should-retry': 'false' },
  });
  expect(await ask(`${origin}/b`, { body: '{}' })).toMatchObject({
    status: 504,
    text: expect.stringMatching(/may have been applied/),
  });
});

test.each([
  ['as it is', {}],
  ['masked', { query: { key: 'a-key-of-some-length' } }],
])('an answer that is passed on %s and breaks off resets the connection of an HTTP/1.0 caller', async (_, options) => {
  let answer: http.ServerResponse;
  const { origin } = await relayFor((_request, response) => {
    answer = response.writeHead(200, { 'content-type': 'text/csv' });
    answer.write('a,row\n'.repeat(100));
  }, options);
  const caller = net.connect(Number(new URL(origin).port), '127.0.0.1');
  caller.write('GET /api/export HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n');
  let received = '';
  caller.on('data', (chunk) => {
    received += chunk;
    if (received.includes('a,row')) answer.destroy();
  });
  await expect(once(caller, 'end')).rejects.toMatchObject({ code: 'ECONNRESET' });
});
