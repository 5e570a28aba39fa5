import { once } from 'node:events';
import net from 'node:net';
import { onTestFinished } from 'vitest';
import { createLimiter } from '../../src/limiter/limiter.js';
import { redisStore } from '../../src/stores/redis/redis-store.js';

let stores = 0;

/** A store with a prefix of its own, closed when the test ends. A loaded machine is no outage to it. */
export function openStore(options) {
  const events = [];
  const prefix = options.prefix ?? `test${stores++}:`;
  const onEvent = (event) => events.push(event);
  const store = redisStore({ timeout: '10s', logger: false, onEvent, ...options, prefix });
  onTestFinished(() => store.close());
  return { store, events, prefix, open: (limit) => createLimiter({ name: 'api', limit, store }) };
}

export async function admitted(limiter, calls, key = 'k') {
  const decisions = await Promise.all(Array.from({ length: calls }, () => limiter.take(key)));
  return decisions.filter(({ allowed }) => allowed).length;
}

/** How often the server has run a command. */
export async function callsOf(redis, command) {
  const stats = await redis.command('INFO', 'commandstats');
  return Number(new RegExp(`cmdstat_${command}:calls=(\\d+)`).exec(stats)?.[1] ?? 0);
}

/** Stands before a server, to delay connections or to lose a reply. */
export async function startRelay(redis) {
  const sockets = new Set<net.Socket>();
  const relay = { url: '', connectDelayMs: 0, loseNextReply: false };
  const server = net.createServer((client) => {
    const upstream = net.connect(redis.port, '127.0.0.1');
    for (const [socket, other] of [
      [client, upstream],
      [upstream, client],
    ]) {
      sockets.add(socket.on('error', () => {}).on('close', () => other.destroy()));
    }
    setTimeout(() => client.pipe(upstream), relay.connectDelayMs);
    upstream.on('data', (reply) => {
      if (relay.loseNextReply) client.destroy();
      else client.write(reply);
      relay.loseNextReply = false;
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
  });
  relay.url = `redis://127.0.0.1:${server.address().port}`;
  return relay;
}
