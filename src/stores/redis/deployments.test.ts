import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { createClient, createSentinel } from 'redis';
import { createClient as createClient4 } from 'redis4';
import { afterAll, expect, onTestFinished, test, vi } from 'vitest';
import { freePort } from '../../../test/support/ports.mjs';
import { requireProgram } from '../../../test/support/programs.mjs';
import { startRedis } from '../../../test/support/redis.mjs';
import { openStore } from '../../../test/support/redis-store.js';
import { serve } from '../../../test/support/serve.js';
import { admitted, startRelay } from '../../../test/support/stores/open.js';
import { manualClock } from '../../testing/manual-clock.js';

const redis = await startRedis();
afterAll(() => redis.stop());

function ioredis(...args) {
  const client = new Redis(...args).on('error', () => {});
  onTestFinished(() => client.disconnect());
  return client;
}

function nodeRedis(client) {
  onTestFinished(() => client.destroy());
  return client.on('error', () => {}).connect();
}

const CLIENTS = [
  ['ioredis', (url) => ioredis(url, { retryStrategy: () => 10 })],
  [
    'ioredis with auto-pipelining and a key prefix',
    (url) => ioredis(url, { enableAutoPipelining: true, keyPrefix: 'app:' }),
  ],
  ['redis', (url) => nodeRedis(createClient({ url }))],
  ['redis on protocol 2', (url) => nodeRedis(createClient({ url, RESP: 2 }))],
  [
    'redis 4',
    (url) => {
      const client = createClient4({ url });
      onTestFinished(() => client.disconnect());
      return client.on('error', () => {}).connect();
    },
  ],
];

test.each(CLIENTS)('a client of %s carries decisions and notes, and stays open', async (_, connect) => {
  const client = await connect(redis.url);
  const { store, open } = openStore({ client });
  await store.ready();
  await redis.command('SCRIPT', 'FLUSH');
  expect(await admitted(open('300/min'), 1000)).toBe(300);
  await store.notes.write('scope', 'k', 'text', 1000);
  expect(await store.notes.read('scope', 'k')).toBe('text');
  await store.close();
  expect(await client.ping()).toBe('PONG');
});

test('a client of redis 4 in legacy mode carries decisions', async () => {
  const client = createClient4({ url: redis.url, legacyMode: true });
  onTestFinished(() => client.disconnect());
  const { open } = openStore({ client: await client.connect() });
  expect(await admitted(open('30/min'), 100)).toBe(30);
});

test.each([['our own', null], ...CLIENTS])('on a client of %s, a lost reply is charged once', async (_, connect) => {
  const relay = await startRelay(redis);
  const { store, open } = openStore(connect ? { client: await connect(relay.url) } : { url: relay.url });
  const limiter = open('10/min');
  await limiter.take('k');
  relay.loseNextReply = true;
  expect((await limiter.take('k')).allowed).toBe(true);
  await store.ready();
  expect(await limiter.usage('k')).toMatchObject([{ remaining: 8 }]);
});

test('what ioredis queued during an outage is not charged beside its booking', async () => {
  const server = await startRedis();
  onTestFinished(() => server.stop());
  const { store, open } = openStore({ client: ioredis(server.url, { retryStrategy: () => 50 }), timeout: 250 });
  const limiter = open('1000/day');
  await limiter.take('k');
  await server.kill();
  expect(await admitted(limiter, 100)).toBe(100);
  await server.restart();
  await store.ready();
  expect(await limiter.usage('k')).toMatchObject([{ remaining: 900 }]);
});

test('a client that was never connected is an error', async () => {
  const { open } = openStore({ client: createClient({ url: redis.url }) });
  await expect(open('1/s').take('k')).rejects.toThrow(/Call connect\(\)/);
});

test('a wrong password in a client of ioredis is an error', async () => {
  const server = await startRedis({ password: 'right' });
  onTestFinished(() => server.stop());
  const { open } = openStore({ client: ioredis(server.port, '127.0.0.1', { password: 'wrong' }) });
  await expect(open('1/s').take('k')).rejects.toThrow(/WRONGPASS/);
});

test('a URL that leads to a web server is an error', async () => {
  const url = (await serve(() => {})).replace('http', 'redis');
  await expect(openStore({ url }).open('1/s').take('k')).rejects.toThrow(/leads to Redis/);
});

test('TLS works, and an unknown certificate is an error', async () => {
  const folder = mkdtempSync(join(tmpdir(), 'ratepact-tls-'));
  const [key, cert, port] = [join(folder, 'key.pem'), join(folder, 'cert.pem'), await freePort()];
  const request =
    'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1';
  execFileSync(requireProgram('openssl'), [...request.split(' '), '-keyout', key, '-out', cert], { stdio: 'ignore' });
  const config = [`tls-port ${port}`, `tls-key-file "${key}"`, `tls-cert-file "${cert}"`, 'tls-auth-clients no'];
  const server = await startRedis({ config, password: 'secret' });
  onTestFinished(() => server.stop().then(() => rmSync(folder, { recursive: true })));
  const url = `rediss://:secret@127.0.0.1:${port}`;
  const { open, events } = openStore({ url, tls: { ca: readFileSync(cert) } });
  expect(await admitted(open('2/min'), 3)).toBe(2);
  expect(events).toEqual([]);
  await expect(openStore({ url }).open('2/min').take('k')).rejects.toThrow(/self.signed certificate/);
});

test('through Sentinel, usage survives the death of the primary', async () => {
  const primary = await startRedis({ config: ['repl-diskless-sync-delay 0'] });
  const replica = await startRedis({ config: [`replicaof 127.0.0.1 ${primary.port}`] });
  await vi.waitFor(async () => expect(await primary.command('INFO', 'replication')).toContain('online'), 10_000);
  const sentinel = await startRedis({ sentinel: true, config: [`sentinel monitor main 127.0.0.1 ${primary.port} 1`] });
  onTestFinished(() => Promise.all([primary, replica, sentinel].map((server) => server.stop())));
  const nodes = [{ host: '127.0.0.1', port: sentinel.port }];
  const clients = [
    ioredis({ name: 'main', sentinels: nodes, retryStrategy: () => 50 }),
    await nodeRedis(createSentinel({ name: 'main', sentinelRootNodes: nodes })),
  ];
  const opened = clients.map((client) => openStore({ client, prefix: 'shared:' }));
  const limiters = opened.map(({ open }) => open('5/h'));
  for (const limiter of limiters) await limiter.take('k');
  const stateOn = (server) => server.command('GET', 'shared:limiter:api|sliding-log:3600000|k');
  await vi.waitFor(async () => expect(await stateOn(replica)).toBe(await stateOn(primary)), 10_000);
  await vi.waitFor(() => sentinel.command('SENTINEL', 'FAILOVER', 'main'), 10_000);
  const address = () => sentinel.command('SENTINEL', 'GET-MASTER-ADDR-BY-NAME', 'main');
  await vi.waitFor(async () => expect(await address()).toContain(`${replica.port}`), 10_000);
  await primary.kill();
  for (const { store } of opened) await vi.waitFor(() => store.ready(), 10_000);
  expect([await admitted(limiters[0], 2), await admitted(limiters[1], 2)]).toEqual([2, 1]);
});

test.each([['text'], [null], [Buffer.alloc(3)], [Buffer.alloc(9)]])(
  'a reply of %j is an outage, and no crash',
  async (reply) => {
    const { events, open } = openStore({ client: { sendCommand: async () => reply } });
    expect(await admitted(open('2/h'), 5)).toBe(2);
    expect(events[0]).toMatchObject({ type: 'store-down', reason: expect.stringContaining('could not be read') });
  },
);

test.each(['?family=0', '/0?family=4'])('a valkey:// URL that ends in %s works', async (end) => {
  const { store, events, open } = openStore({ url: `valkey://127.0.0.1:${redis.port}${end}` });
  await store.ready();
  expect([await admitted(open('2/h'), 5), events]).toEqual([2, []]);
});

test('a process that starts after the clock was set back waits one window at most, and gains nothing', async () => {
  const [before, after] = [manualClock(7_200_000), manualClock(3_600_000)];
  const first = openStore({ url: redis.url, clock: before });
  await admitted(first.open('5/min'), 5);
  const limiter = openStore({ url: redis.url, clock: after, prefix: first.prefix }).open('5/min');
  expect(await limiter.take('k')).toMatchObject({ allowed: false, retryAfterMs: 60_000 });
  after.set(3_660_000);
  expect(await admitted(limiter, 9)).toBe(5);
});
