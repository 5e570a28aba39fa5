import { once } from 'node:events';
import http from 'node:http';
import net from 'node:net';
import websocket from '@fastify/websocket';
import express from 'express';
import Fastify from 'fastify';
import { Hono } from 'hono';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { WebSocket, WebSocketServer } from 'ws';
import { rateLimit } from '../../src/entries/express.js';
import { rateLimit as forFastify } from '../../src/entries/fastify.js';
import { rateLimit as forHono } from '../../src/entries/hono.js';
import { serve } from '../support/serve.js';

const WAYS = {
  upgrade(server, guard) {
    const sockets = new WebSocketServer({ noServer: true, verifyClient: ({ req }) => req.headers.key !== 'bad' });
    server.on(
      'upgrade',
      guard.upgrade((request, socket, head) => sockets.handleUpgrade(request, socket, head, () => {})),
    );
  },
  verifyClient(server, guard) {
    const verifyClient = (info, done) =>
      guard.verifyClient(info, (isAllowed, ...refusal) =>
        isAllowed && info.req.headers.key === 'bad' ? done(false) : done(isAllowed, ...refusal),
      );
    new WebSocketServer({ server, verifyClient });
  },
};

async function handshake(url, headers = {}) {
  const socket = new WebSocket(url, { headers }).on('error', () => {});
  onTestFinished(() => socket.terminate());
  const [response] = await Promise.race([
    once(socket, 'upgrade'),
    once(socket, 'unexpected-response').then((all) => all.slice(1)),
  ]);
  return { socket, status: response.statusCode, headers: response.headers };
}

describe.each(Object.keys(WAYS))('guard.%s', (way) => {
  async function start(policy, options?) {
    const guard = rateLimit(policy, options);
    const server = http.createServer(express().set('trust proxy', 1).use(guard));
    WAYS[way](server, guard);
    const url = await serve(server);
    return (headers) => handshake(url, headers);
  }

  it('counts handshakes by caller, and refuses with the usual headers', async () => {
    const open = await start('2/min');
    const from = (address) => open({ 'x-forwarded-for': address });
    expect([
      await from('192.0.2.1'),
      await from('192.0.2.1'),
      await from('192.0.2.1'),
      await from('192.0.2.2'),
    ]).toMatchObject([
      { status: 101 },
      { status: 101 },
      { status: 429, headers: { 'retry-after': expect.any(String), 'content-type': 'application/problem+json' } },
      { status: 101 },
    ]);
  });

  it('holds a slot for as long as the connection is open', async () => {
    const open = await start({ concurrency: 1 });
    const { socket } = await open();
    expect((await open()).status).toBe(429);
    socket.terminate();
    await vi.waitFor(async () => expect((await open()).status).toBe(101), 10_000);
  });

  it('takes a handshake out of the queue when its caller hangs up', async () => {
    const guard = rateLimit({ rules: [{ limit: ['9/h', { concurrency: 1 }], queue: { size: 1, maxWait: '1h' } }] });
    const server = http.createServer();
    WAYS[way](server, guard);
    const url = await serve(server);
    await handshake(url);
    const leaving = new WebSocket(url).on('error', () => {});
    const [, connection] = await once(server, 'upgrade');
    leaving.terminate();
    await new Promise((resolve) => connection.on('close', resolve));
    expect(await guard.usage('127.0.0.1')).toMatchObject([{ used: 1 }, { used: 1 }]);
  });

  it('gives its seat under shed up once the connection is open', async () => {
    const open = await start({ shed: { concurrency: 1 } });
    expect([await open(), await open()]).toMatchObject([{ status: 101 }, { status: 101 }]);
  });

  it("counts failures by the application's answer", async () => {
    const open = await start({ rules: [{ limit: '1/min', count: 'failures' }] });
    expect([await open(), await open({ key: 'bad' }), await open()]).toMatchObject([
      { status: 101 },
      { status: 401 },
      { status: 429 },
    ]);
  });

  it("gives callbacks the methods of Express's requests", async () => {
    const policy = { rules: [{ limit: '1/min', plans: { pro: '9/min' } }] };
    const open = await start(policy, { plan: (request) => request.get('plan') });
    expect([await open(), await open(), await open({ plan: 'pro' })].map(({ status }) => status)).toEqual([
      101, 429, 101,
    ]);
  });

  it('opens nothing if a callback throws', async () => {
    const open = await start('9/min', { logger: false, skip: () => Promise.reject(new Error('broken')) });
    expect((await open()).status).toBe(500);
  });
});

it('a handler of upgrades that throws is reported, and loses its connection and its slot', async () => {
  const events = [];
  const guard = rateLimit({ concurrency: 1 }, { logger: false, onEvent: (event) => events.push(event) });
  const url = await serve(
    http.createServer().on(
      'upgrade',
      guard.upgrade(() => Promise.reject(new Error('broken'))),
    ),
  );
  await expect(handshake(url)).rejects.toThrow('socket hang up');
  expect(events).toEqual([{ type: 'failed', reason: 'Error: broken' }]);
  await vi.waitFor(async () => expect(await guard.usage('127.0.0.1')).toMatchObject([{ used: 0 }]), 10_000);
});

it('charges a handshake once that several upgrade listeners check while the decision takes time', async () => {
  const guard = rateLimit({ rules: [{ by: async () => 'ann', limit: '2/h' }] });
  const server = http.createServer().on(
    'upgrade',
    guard.upgrade(() => {}),
  );
  WAYS.upgrade(server, guard);
  const url = await serve(server);
  const statuses = [];
  for (let count = 0; count < 3; count++) statuses.push((await handshake(url)).status);
  expect(statuses).toEqual([101, 101, 429]);
});

describe('@fastify/websocket', () => {
  async function start(policy) {
    const app = await Fastify().register(websocket).register(forFastify(policy));
    onTestFinished(() => app.close());
    return app.get('/', { websocket: true }, () => {}).listen({ host: '127.0.0.1', port: 0 });
  }

  it('holds a slot for as long as the connection is open', async () => {
    const url = await start({ concurrency: 1 });
    const { socket } = await handshake(url);
    expect((await handshake(url)).status).toBe(429);
    socket.terminate();
    await vi.waitFor(async () => expect((await handshake(url)).status).toBe(101), 10_000);
  });

  it.each(['destroy', 'resetAndDestroy'])(
    'frees the slot of a caller who leaves by %s during a hook',
    async (leave) => {
      const guard = forFastify({ concurrency: 1 });
      const app = await Fastify().register(websocket).register(guard);
      onTestFinished(() => app.close());
      const held = [];
      app.get('/', { websocket: true, preValidation: (_request, _reply, done) => void held.push(done) }, () => {});
      const { port } = new URL(await app.listen({ host: '127.0.0.1', port: 0 }));
      const caller = net.connect(Number(port), '127.0.0.1');
      new WebSocket('ws://api.test', { createConnection: () => caller }).on('error', () => {});
      const [, connection] = await once(app.server, 'upgrade');
      caller[leave]();
      await vi.waitFor(() => expect([held.length, connection.readable]).toEqual([1, false]), 10_000);
      expect(await guard.usage('127.0.0.1')).toMatchObject([{ used: 1 }]);
      held[0]();
      await vi.waitFor(async () => expect(await guard.usage('127.0.0.1')).toMatchObject([{ used: 0 }]), 10_000);
    },
  );

  it('closes a refused connection if the guard was registered first', async () => {
    const app = await Fastify().register(forFastify('1/h')).register(websocket);
    onTestFinished(() => app.close());
    const connections = [];
    app.server.on('connection', (connection) => connections.push(connection));
    const url = await app.get('/', { websocket: true }, () => {}).listen({ host: '127.0.0.1', port: 0 });
    expect([await handshake(url), await handshake(url)]).toMatchObject([{ status: 101 }, { status: 429 }]);
    await vi.waitFor(() => expect(connections[1].destroyed).toBe(true), 10_000);
  });

  it('counts no accepted handshake as a failure', async () => {
    const url = await start({ rules: [{ limit: '1/h', count: 'failures' }] });
    expect([await handshake(url), await handshake(url)]).toMatchObject([{ status: 101 }, { status: 101 }]);
  });
});

function serveHono(policy, refusalHeaders = '') {
  const app = new Hono().use(forHono(policy)).get('/', (context) => context.body(null));
  const sockets = new WebSocketServer({ noServer: true });
  // As Hono's packages for Node do it.
  const server = http.createServer().on('upgrade', async (incoming, socket, head) => {
    const { status } = await app.request('/', { headers: incoming.headers }, { incoming });
    if (status === 200) sockets.handleUpgrade(incoming, socket, head, () => {});
    else socket.end(`HTTP/1.1 ${status} No\r\n${refusalHeaders}\r\n`);
  });
  return serve(server);
}

it.each([
  ['drops the headers', '', /^(59|60)$/],
  ['sends its own', 'retry-after: 7\r\n', /^7$/],
])('tells a handshake that Hono refuses when to return, where the server %s', async (_, own, wait) => {
  const url = await serveHono('1/min', own);
  await handshake(url);
  const { status, headers } = await handshake(url);
  expect([status, headers['ratelimit-limit'], headers['retry-after']]).toEqual([429, '1', expect.stringMatching(wait)]);
});

it('holds the slot of a WebSocket that Hono accepts on Node for as long as it is open', async () => {
  const url = await serveHono({ concurrency: 1 });
  const { socket, status } = await handshake(url);
  expect([status, (await handshake(url)).status]).toEqual([101, 429]);
  socket.terminate();
  await vi.waitFor(async () => expect((await handshake(url)).status).toBe(101), 10_000);
});
