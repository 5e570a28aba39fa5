import { expect, test } from 'vitest';
import { send, statusesOf } from '../support/guarded.js';
import { gatewayFor, statusOf } from './setup.js';

const asking = (method, uri, more = {}) => ({
  headers: { 'X-Forwarded-Method': method, 'X-Forwarded-Uri': uri, ...more },
});
const login = { rules: [{ match: 'POST /login', limit: '1/h' }] };

test('forward auth is judged by the original method, path and address', async () => {
  const { url } = await gatewayFor(undefined, login);
  const from = (address) => ({ 'X-Forwarded-For': address });
  expect(await statusOf(url, asking('POST', '/login', from('192.0.2.1')))).toBe(200);
  expect(await statusOf(url, asking('POST', '/login', from('192.0.2.2')))).toBe(200);
  expect(await statusOf(url, asking('GET', '/login', from('192.0.2.1')))).toBe(200);
  const refused = await fetch(url, asking('POST', '/LOGIN/?a', from('203.0.113.9, 192.0.2.1')));
  expect([refused.status, refused.headers.has('retry-after'), (await refused.json()).status]).toEqual([429, true, 429]);
});

test("a caller's own header cannot describe another request, and a proxy that describes none is an error", async () => {
  const { url, logged } = await gatewayFor(undefined, login);
  expect(await statusOf(url, { headers: { 'X-Original-Method': 'POST', 'X-Original-URI': '/login' } })).toBe(200);
  expect(await statusOf(url, asking('POST', '/login', { 'X-Original-URI': '/free' }))).toBe(400);
  expect(await statusOf(url)).toBe(500);
  expect(logged).toHaveBeenCalledWith(expect.stringContaining('X-Forwarded-Uri'));
});

test.each([
  ['Traefik and Caddy', (host) => ['/', asking('POST', '/login', { 'X-Forwarded-Host': host }).headers], 429],
  ['Envoy', (host) => ['/login', { method: 'POST', host, 'x-envoy-expected-rq-timeout-ms': 200 }], 429],
  [
    'ingress-nginx',
    (host) => [
      '/',
      {
        'X-Original-Method': 'POST',
        'X-Original-URL': `https://${host}/login?a`,
        'X-Sent-From': 'nginx-ingress-controller',
      },
    ],
    403,
  ],
])("the question of %s is judged by the caller's method, path and host", async (_, ask, refusal) => {
  const { url } = await gatewayFor(undefined, { rules: [{ ...login.rules[0], by: 'header:host' }] });
  const statuses = [];
  for (const host of ['a.test', 'b.test', 'A.test:443']) statuses.push((await send(url, ...ask(host))).status);
  expect(statuses).toEqual([200, 200, refusal]);
});

test.each([
  { 'X-Original-Method': 'POST', 'X-Original-URL': 'https://a.test/free' },
  { 'X-Original-Method': 'POST', 'X-Original-URL': 'https://b.test/login' },
])('a caller gains nothing by sending %j through another proxy', async (forged) => {
  const { url } = await gatewayFor(undefined, login);
  expect(await statusOf(url, asking('POST', '/login', { 'X-Forwarded-Host': 'a.test', ...forged }))).toBe(400);
});

test.each([
  ['/', { 'x-envoy-internal': 'true' }],
  ['/login', { method: 'POST', 'x-envoy-expected-rq-timeout-ms': 200 }],
  ['/', { 'X-Original-URL': 'https://edge.test/v1/login' }],
])('a question at %s is judged as it is described, though a proxy further out has added %j', async (path, added) => {
  const { url } = await gatewayFor(undefined, login);
  const { headers } = asking('POST', '/login', { 'X-Forwarded-Host': 'a.test', ...added });
  expect([(await send(url, path, headers)).status, (await send(url, path, headers)).status]).toEqual([200, 429]);
});

test('a caller cannot describe its request as another through Envoy', async () => {
  const { url } = await gatewayFor(undefined, login);
  const { headers } = asking('GET', '/free', { method: 'POST', 'x-envoy-internal': 'true' });
  expect((await send(url, '/login', headers)).status).toBe(400);
});

test('a question may repeat a long target beside large cookies', async () => {
  const { url } = await gatewayFor(undefined, login);
  const target = `/search?q=${'a'.repeat(7000)}`;
  expect((await send(url, target, asking('GET', target, { cookie: 'b'.repeat(7000) }).headers)).status).toBe(200);
});

test('the NGINX snippet of 0.1.0 is still answered, with one warning', async () => {
  const { url, logged } = await gatewayFor(undefined, login);
  const ask = () => fetch(url, asking('POST', '/login', { 'Ratepact-Proxy': 'nginx' }));
  await ask();
  const refused = await ask();
  expect([refused.status, refused.headers.get('ratepact-status')]).toEqual([403, '429']);
  expect(logged.mock.calls).toEqual([[expect.stringContaining('satisfy any')]]);
});

test('a POST whose unseen body may name another method counts as that, unless the rule excepts it', async () => {
  const rules = [
    { match: 'DELETE /a', limit: '1/h' },
    { match: 'DELETE /b', except: 'POST /b', limit: '1/h' },
  ];
  const { url } = await gatewayFor(undefined, { rules });
  for (const path of ['/a', '/b']) expect(await statusOf(url, asking('DELETE', path))).toBe(200);
  for (const type of ['application/x-www-form-urlencoded', 'multipart/form-data', 'application/json', '']) {
    expect(await statusOf(url, asking('POST', '/a', { 'content-type': type }))).toBe(429);
    expect(await statusOf(url, asking('POST', '/b', { 'content-type': type }))).toBe(200);
  }
  expect(await statusOf(url, asking('POST', '/a', { 'content-type': 'image/png' }))).toBe(200);
  expect(await statusOf(url, asking('PUT', '/a'))).toBe(200);
  expect(await statusOf(url, asking('POST', '/b?_method=DELETE'))).toBe(429);
});

test("a query's key that may be a decoy for one in the unseen body gives nothing fresh", async () => {
  const clients = [{ key: 'listed', limit: '2/h' }];
  const { url } = await gatewayFor(undefined, { rules: [{ by: 'query:key', limit: '1/h' }], clients });
  const statuses = [];
  for (const request of ['POST a', 'POST b', 'GET b', 'GET a', 'POST listed', 'POST listed']) {
    const [method, key] = request.split(' ');
    statuses.push(await statusOf(url, asking(method, `/?key=${key}`)));
  }
  expect(statuses).toEqual([200, 429, 200, 429, 200, 200]);
});

test.each([
  ['/', '/a', {}],
  ['/ratepact.conf', '/ratepact.conf', { 'x-envoy-internal': 'true' }],
])('a caller cannot claim to have been counted, through a proxy that asks at %s', async (path, target, more) => {
  const { url } = await gatewayFor(undefined, { rules: [{ limit: '1/h' }] });
  const { headers } = asking('GET', target, {
    'Ratepact-Upstream-Status': '299',
    'Ratepact-Request-Length': '0',
    ...more,
  });
  expect([(await send(url, path, headers)).status, (await send(url, path, headers)).status]).toEqual([200, 429]);
});

test('an address may bring only so many new keys, and those that it has brought go on working', async () => {
  const rules = [{ by: 'header:key', limit: '9/h', badKeys: '2/h' }];
  const { url } = await gatewayFor(undefined, { rules, clients: [{ key: 'listed', limit: '10/h' }] });
  const ask = (key, address = '192.0.2.1') => ({ key, 'x-forwarded-for': address });
  const questions = [ask('a'), ask('a'), ask('b'), ask('c'), ask('a'), ask('listed'), ask('c', '192.0.2.2')];
  expect(await statusesOf(url, questions)).toEqual([200, 200, 200, 429, 200, 200, 200]);
});
