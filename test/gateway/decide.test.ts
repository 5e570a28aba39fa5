import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { startNginx } from '../support/nginx.mjs';
import { serve } from '../support/serve.js';
import { echo, gatewayFor, statusOf } from './setup.js';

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

test('the shipped NGINX configuration gives a true 429 with all headers', async () => {
  const api = await serve((request, response) =>
    request.url === '/forbidden' ? response.writeHead(403).end('own') : echo(request, response),
  );
  const rules = [
    { match: 'POST /api/*', by: 'header:x-api-key', limit: '2/h' },
    { match: '/huge', cost: 2, limit: '1/h' },
  ];
  const gateway = await gatewayFor(undefined, { rules, headers: ['draft-6', 'draft-7', 'legacy'] });
  const nginx = await startNginx(({ listen }) =>
    readFileSync('deploy/nginx/site.conf', 'utf8')
      .replace('127.0.0.1:8080', new URL(gateway.url).host)
      .replace('127.0.0.1:3000;', `${new URL(api).host};`)
      .replace('listen 80', `listen ${listen}`)
      .replace('/etc/nginx/snippets', resolve('deploy/nginx')),
  );
  onTestFinished(nginx.stop);
  const post = (key, more = {}) =>
    fetch(`${nginx.url}/api/a.html`, {
      method: 'POST',
      body: 'hello',
      headers: { 'x-api-key': key, origin: 'https://app.test', ...more },
    });

  const allowed = await post('a');
  expect([(await allowed.json()).body, allowed.headers.get('ratelimit-remaining')]).toEqual(['hello', '1']);
  expect(allowed.headers.has('retry-after')).toBe(false);
  await post('a');
  const refused = await post('a', { 'X-Forwarded-Uri': '/free', 'X-Forwarded-Method': 'GET' });
  const seconds = expect.stringMatching(/^3[56]\d\d$/);
  expect(Object.fromEntries(refused.headers)).toMatchObject({
    'retry-after': seconds,
    'ratelimit-limit': '2',
    'ratelimit-remaining': '0',
    'ratelimit-reset': seconds,
    'ratelimit-policy': '2;w=3600',
    ratelimit: expect.stringContaining('remaining=0'),
    'x-ratelimit-remaining': '0',
    'cache-control': 'no-store',
    'content-type': 'application/problem+json',
    'access-control-expose-headers': expect.stringContaining('Retry-After'),
  });
  expect([refused.status, (await refused.json()).title]).toEqual([429, 'Too Many Requests']);
  expect((await post('b')).status).toBe(200);
  expect(await statusOf(`${nginx.url}/huge`)).toBe(413);
  expect(await (await fetch(`${nginx.url}/forbidden`)).text()).toBe('own');
  expect(await statusOf(`${nginx.url}/.ratepact`)).toBe(404);
});
