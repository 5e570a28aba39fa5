import { randomBytes } from 'node:crypto';
import { brotliCompressSync, gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { connect, echo, eventually, gatewayFor, jsonIn, sendRaw, statusOf } from './setup.js';

const JSON_TYPE = { 'content-type': 'application/json' };
const FORM_TYPE = { 'content-type': 'application/x-www-form-urlencoded' };
const PADDING = 'x'.repeat(3 * 2 ** 20);
const LARGE = JSON.stringify({ email: 'a', padding: PADDING });

const login = (more = {}) => ({ rules: [{ match: 'POST /login', by: 'body:email', limit: '1/h', ...more }] });
const post = (body, headers = {}) => ({ method: 'POST', body, headers });

function upload(fields) {
  const form = new FormData();
  for (const [name, value] of Object.entries(fields)) form.set(name, value);
  return form;
}

test('an account has one count however its body is written, and the body is forwarded unchanged', async () => {
  const { url } = await gatewayFor(echo, login());
  const written = '{ "email" :\t"Ann@example.com",\r\n "n": 1.0, "o": { "n": "}\\"", "email": 2 } }';
  expect((await (await fetch(`${url}/login`, post(written, JSON_TYPE))).json()).body).toBe(written);
  const multipart = new FormData();
  multipart.set('email', 'ann@example.com');
  for (const init of [
    post('email=ann%40example.com', FORM_TYPE),
    post(multipart),
    post('{"email":" ANN@example.com"}'),
    post('\uFEFF{"\\u0065mail":"ann@example.com"}', { 'content-type': 'Application/JSON; charset="UTF-8"' }),
    post(gzipSync('{"email":"ann@example.com"}'), { ...JSON_TYPE, 'content-encoding': 'gzip' }),
  ]) {
    expect(await statusOf(`${url}/login`, init)).toBe(429);
  }
  expect(await statusOf(`${url}/login`, post('email=bob', FORM_TYPE))).toBe(200);
});

test('a body that could hide its key never reaches the API', async () => {
  const { url } = await gatewayFor(echo, login());
  for (const [status, init] of [
    [400, post('{"email":"ann","email":"x"}', JSON_TYPE)],
    [400, post('{"email":"ann","x":NaN}', JSON_TYPE)],
    [400, post('email=ann&email=x', FORM_TYPE)],
    [400, post('{"email":"x","y":"&email=ann&"}', FORM_TYPE)],
    [413, post(LARGE, JSON_TYPE)],
    [413, post(gzipSync(LARGE), { ...JSON_TYPE, 'content-encoding': 'gzip' })],
    [413, post(gzipSync('['.repeat(500_000)), { ...JSON_TYPE, 'content-encoding': 'gzip' })],
    [415, post('{}', { 'content-type': 'application/json; charset=utf-16' })],
    [415, post('{}', { ...JSON_TYPE, 'content-encoding': 'zstd' })],
    [415, post('<a><email>ann</email><!--&email=decoy&--></a>', { 'content-type': 'application/xml' })],
    [415, post(' <a><email>ann</email></a>', FORM_TYPE)],
    [415, post('email: ann', { 'content-type': 'application/yaml' })],
  ]) {
    expect(await statusOf(`${url}/login`, init)).toBe(status);
  }
  for (const second of ['Content-Type: application/json', 'Connection: content-type']) {
    const headers = ['Content-Length: 2', 'Content-Type: text/plain', second];
    expect(await sendRaw(url, 'POST /login', headers, '{}')).toMatch(/^HTTP\/1.1 400/);
  }
});

test('other paths and shadow rules take a body of any size', async () => {
  for (const [policy, path] of [
    [login(), '/upload'],
    [login({ shadow: true }), '/login'],
  ]) {
    const { url } = await gatewayFor(echo, policy);
    expect((await (await fetch(url + path, post(LARGE, JSON_TYPE))).json()).body === LARGE).toBe(true);
  }
});

test('a chunked body that waits for 100 Continue is read and forwarded', async () => {
  const { url } = await gatewayFor(echo, login());
  const { socket, until } = connect(
    url,
    'POST /login HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n',
  );
  await until(/Continue/);
  socket.write('3\r\nema\r\n6\r\nil=ann\r\n0\r\n\r\n');
  expect(jsonIn(await until(/}$/)).body).toBe('email=ann');
  expect(await statusOf(`${url}/login`, post('email=ann', FORM_TYPE))).toBe(429);
});

test('parallel wrong guesses reach the API only as often as the limit allows, and a success is free', async () => {
  const api = (request, response) => setTimeout(() => response.writeHead(request.headers.right ? 200 : 401).end(), 30);
  const { url } = await gatewayFor(api, login({ limit: '5/h', count: 'failures' }));
  expect(await statusOf(`${url}/login`, post('email=ann', { right: 'yes' }))).toBe(200);
  const statuses = await Promise.all(Array.from({ length: 40 }, () => statusOf(`${url}/login`, post('email=ann'))));
  expect(statuses.filter((status) => status === 401)).toHaveLength(5);
});

test('an account in the query is counted beside the one in the body, and the other way round', async () => {
  for (const by of ['body:email', 'query:email']) {
    const { url } = await gatewayFor(echo, login({ by }));
    expect(await statusOf(`${url}/login?email=ann`, post('email=ann', FORM_TYPE))).toBe(200);
    expect(await statusOf(`${url}/login?email=ann`, post('email=decoy', FORM_TYPE))).toBe(429);
    expect(await statusOf(`${url}/login?email=decoy`, post('email=ann', FORM_TYPE))).toBe(429);
  }
});

test('a POST counts as the method that its form names, whatever its size', async () => {
  const { url } = await gatewayFor(echo, { rules: [{ match: 'DELETE /items/:id', limit: '1/h' }] });
  const multipart = new FormData();
  multipart.set('_method', 'delete');
  expect((await (await fetch(`${url}/items/1`, post('_method=DELETE', FORM_TYPE))).json()).body).toBe('_method=DELETE');
  for (const [status, init] of [
    [429, post(multipart)],
    [429, post(`_method=DELETE&padding=${PADDING}`, FORM_TYPE)],
    [429, post(upload({ _method: 'delete', file: new Blob([PADDING]) }))],
    [200, post(upload({ file: new Blob([PADDING]) }))],
    [200, post(upload({ _method: 'patch', file: new Blob([PADDING]) }))],
    [200, post(upload({ file: new Blob([PADDING]), _method: 'PUT' }))],
    [400, post(upload({ file: new Blob([PADDING]), _method: 'delete' }))],
    [200, post(LARGE, JSON_TYPE)],
    [200, post('_method=PUT', FORM_TYPE)],
    [200, post(LARGE, { 'content-type': 'image/png' })],
  ]) {
    expect(await statusOf(`${url}/items/1`, init)).toBe(status);
  }
});

test("a query's key is found in a body that is too large or too odd to parse", async () => {
  const { url } = await gatewayFor(echo, login({ by: 'query:email' }));
  expect(await statusOf(`${url}/login?email=ann`, post(''))).toBe(200);
  for (const [index, init] of [
    post(`email=ann&padding=${PADDING}`, FORM_TYPE),
    post(`email=ann${'&a=1'.repeat(2000)}`, FORM_TYPE),
    post('++email=ann', FORM_TYPE),
    post('{"email":"x","a":"&email=ann&"}', FORM_TYPE),
    post(gzipSync('email=ann'), { ...FORM_TYPE, 'content-encoding': 'gzip' }),
    post(Buffer.concat([gzipSync('a=1'), Buffer.from('\0&email=ann')]), { ...FORM_TYPE, 'content-encoding': 'gzip' }),
    post('{"email":"x","email":"ann"}', JSON_TYPE),
    post(gzipSync('{"email":"ann"}'), { ...JSON_TYPE, 'content-encoding': 'gzip' }),
    post(gzipSync('{"email":"x","email":"ann"}'), { ...JSON_TYPE, 'content-encoding': 'gzip' }),
    post(upload({ email: 'ann', file: new Blob([PADDING]) })),
  ].entries()) {
    expect([index, await statusOf(`${url}/login?email=decoy${index}`, init)]).toEqual([index, 429]);
  }
});

test('a large body is forwarded whole, unless it names a key that has not been counted', async () => {
  const finished = [];
  const api = (request, response) =>
    request.toArray().then(
      (pieces) => response.end(`${finished.push(Buffer.concat(pieces).toString())}`),
      () => {},
    );
  const { url } = await gatewayFor(api, login({ by: 'query:email' }));
  const harmless = JSON.stringify({ padding: PADDING, email: 'a', emails: ['ann'] });
  expect(await statusOf(`${url}/login?email=a`, post(harmless, JSON_TYPE))).toBe(200);
  for (const [index, init] of [
    post(`padding=${PADDING}&email=ann`, FORM_TYPE),
    post(JSON.stringify({ padding: PADDING, email: 'ann' }), JSON_TYPE),
    post(upload({ file: new Blob([PADDING]), email: 'ann' })),
    post('{"email"/* " */:"ann"}', JSON_TYPE),
    post(Buffer.from('{"email":"ann"}', 'utf16le'), { 'content-type': 'application/json; charset=utf-16le' }),
  ].entries()) {
    expect([index, await statusOf(`${url}/login?email=decoy${index}`, init)]).toEqual([index, 400]);
  }
  expect(finished.map((body) => body === harmless)).toEqual([true]);
});

test('a compressed body is searched to its end, or refused if it cannot be unpacked', async () => {
  const { url } = await gatewayFor(
    (request, response) => request.resume().on('end', () => response.end()),
    login({ by: 'query:email' }),
  );
  const noise = (bytes) => randomBytes(bytes / 2).toString('hex');
  const [small, large] = [noise(1.5 * 2 ** 20), noise(4 * 2 ** 20)];
  const packed = (body, encoding = 'gzip') => post(body, { ...JSON_TYPE, 'content-encoding': encoding });
  const gzipped = (padding, more = {}) => packed(gzipSync(JSON.stringify({ padding, ...more }), { level: 1 }));
  expect(await statusOf(`${url}/login?email=ann`, post(''))).toBe(200);
  for (const [index, [status, init]] of [
    [200, gzipped(small)],
    [200, gzipped(large)],
    [429, gzipped(small, { email: 'ann' })],
    [400, gzipped(large, { email: 'ann' })],
    [429, packed(brotliCompressSync('{"email":"x","email":"ann"}'), 'br')],
    [415, packed(gzipSync(JSON.stringify({ padding: PADDING })))],
    [415, packed('{"email":"ann"}')],
    [415, packed('{}', 'zstd')],
  ].entries()) {
    expect([index, await statusOf(`${url}/login?email=decoy${index}`, init)]).toEqual([index, status]);
  }
});

test('a shadow rule refuses no body for naming its key late', async () => {
  const { url } = await gatewayFor(echo, login({ by: 'query:email', shadow: true }));
  expect(await statusOf(`${url}/login`, post(`padding=${PADDING}&email=ann`, FORM_TYPE))).toBe(200);
});

const HEAD = 'POST /login HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000\r\n';

test('a caller that its address has shut out is refused without its body, and unreadable bodies count', async () => {
  const { url } = await gatewayFor(echo, { rules: [...login().rules, { limit: '1/h' }] });
  expect(await statusOf(`${url}/login`, post('{', JSON_TYPE))).toBe(400);
  expect(await connect(url, `${HEAD}Expect: 100-continue\r\n\r\n`).until(/\r\n/)).toMatch(/^HTTP\/1.1 429/);
});

test('a body that stops arriving gets 408, and its slot back', async () => {
  const rules = [...login().rules, { limit: { concurrency: 1 } }];
  const { url, gateway } = await gatewayFor(echo, { rules }, { timeout: '100ms' });
  expect(await connect(url, `${HEAD}\r\nemail=`).closed).toMatch(/^HTTP\/1.1 408/);
  await eventually(() => expect(gateway.status().stats.store.keys).toBe(0));
});

test('past the bound on buffered bytes the oldest unfinished bodies are refused, and logins go on', async () => {
  const { url, gateway } = await gatewayFor(echo, login());
  const stalled = Array.from({ length: 50 }, () => connect(url, `${HEAD}\r\n${'x'.repeat(999_999)}`));
  await eventually(() => expect(gateway.status().stats.refused).toBeGreaterThanOrEqual(50 - 33));
  expect(await Promise.race(stalled.map(({ until }) => until(/\r\n/)))).toMatch(/^HTTP\/1.1 503/);
  expect(await statusOf(`${url}/login`, post('email=ann', FORM_TYPE))).toBe(200);
});

test('stalled uploads that are searched for a key go on to the API, and are not kept in memory', async () => {
  let received = 0;
  const api = (request) => request.on('data', ({ length }) => (received += length)).on('error', () => {});
  const { url } = await gatewayFor(api, { rules: [{ by: 'query:key', limit: '100/h' }] });
  const head = 'POST /?key=a HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nContent-Length: 1000000\r\n\r\n';
  for (let count = 0; count < 50; count++) connect(url, `${head}["${'x'.repeat(900_000)}`);
  const mayBeKept = 2 ** 25 + 50 * 2 ** 16;
  await eventually(() => expect(50 * 900_000 - received).toBeLessThan(mayBeKept));
});
