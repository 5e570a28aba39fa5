import { once } from 'node:events';
import { connect } from 'node:net';
import { expect, test } from 'vitest';
import { serve } from '../support/serve.js';
import { ask, relayFor, relayOf } from './setup.js';

const setting = (cookie) => (_, response) => response.writeHead(200, { 'set-cookie': cookie }).end();

test.for([
  ['/login', 'id=1; path=/; HttpOnly', 'id=1; HttpOnly; Path=/api'],
  ['/login', 'id=1; Path=/v1/', 'id=1; Path=/api'],
  ['/login', 'id=1; Path=/v1/users', 'id=1; Path=/api/users'],
  ['/login', 'id=1; Path=/v10', undefined],
  ['/users/login?next=/a/b', 'id=1', 'id=1; Path=/api/users'],
  ['', 'id=1', 'id=1; Path=/api'],
  ['/login', 'id=1; domain=.api.example; HttpOnly; Secure; Max-Age=9', 'id=1; HttpOnly; Max-Age=9; Path=/api'],
  ['/login', 'domain=secure;secure', 'domain=secure; Path=/api'],
  ['/login', '__Secure-id=1; Domain=api.example; Secure', '__Secure-id=1; Secure; Path=/api'],
])('a cookie stays with its API: %s sets %s', async ([rest, cookie, confined]) => {
  const { url } = await relayFor(setting(cookie), { path: '/v1' });
  expect((await ask(url + rest)).headers['set-cookie']?.[0]).toBe(confined);
});

test('a cookie stays Secure behind a proxy that adds TLS', async () => {
  const { url } = await relayFor(setting('id=1; Domain=api.example; Secure'));
  const { headers } = await ask(url, { headers: { 'x-forwarded-proto': 'https' } });
  expect(headers['set-cookie']).toEqual(['id=1; Secure; Path=/api']);
});

test("a pool does not pass on one member's cookie", async () => {
  const pool = [{ baseUrl: await serve(setting('id=1')) }, { baseUrl: await serve(setting('id=2')) }];
  const { url } = await relayOf({ apis: { api: { pool } } });
  expect((await ask(url)).headers).not.toHaveProperty('set-cookie');
});

test.for([
  ['resetAndDestroy', 'aborted'],
  ['end', 'part'],
])('an answer with neither length nor chunks is whole only after an orderly close: %s', async ([ending, result]) => {
  const sockets = [];
  const { url } = await relayFor(({ socket }) => {
    sockets.push(socket);
    socket.write('HTTP/1.1 200 OK\r\nconnection: close\r\n\r\npart');
  });
  const response = await fetch(url);
  sockets[0][ending]();
  expect(await response.text().catch(() => 'aborted')).toBe(result);
});

test("the drain's deadline resets a caller that speaks HTTP/1.0", async () => {
  const { origin, relay } = await relayFor((_, response) => response.write('part'), {}, { drain: '200ms' });
  const socket = connect(Number(new URL(origin).port), '127.0.0.1');
  socket.write('GET /api HTTP/1.0\r\nHost: localhost\r\n\r\n');
  await once(socket, 'data');
  void relay.close();
  await expect(once(socket.resume(), 'close')).rejects.toMatchObject({ code: 'ECONNRESET' });
});
