import { once } from 'node:events';
import http from 'node:http';
import type net from 'node:net';
import { onTestFinished } from 'vitest';

/** Serves a handler or a server on loopback until the current test ends, and returns its URL. */
export async function serve(target: http.RequestListener | http.Server) {
  const server = typeof target === 'function' ? http.createServer(target) : target;
  await once(server.listen({ port: 0, host: '127.0.0.1', backlog: 4096 }), 'listening');
  onTestFinished(() => {
    server.closeAllConnections();
    server.close();
  });
  return `http://127.0.0.1:${(server.address() as net.AddressInfo).port}`;
}
