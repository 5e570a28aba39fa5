import http from 'node:http';
import { text } from 'node:stream/consumers';
import { expect, vi } from 'vitest';
import { rateLimit } from '../../src/entries/node.js';
import { memoryStore } from '../../src/stores/memory/memory-store.js';
import { manualClock } from '../../src/testing/manual-clock.js';
import { serve } from './serve.js';

/** Sends the path and headers exactly as given, which `fetch` does not. A list as a header's value repeats it. */
export function send(url, path = '/', { method = 'GET', body, signal, ...headers } = {}) {
  return new Promise((resolve, reject) => {
    const request = http.request(url, { path, method, headers, signal }, (response) => {
      text(response).then((body) => resolve({ status: response.statusCode, headers: response.headers, body }), reject);
    });
    request.on('error', reject).end(body);
  });
}

/** Sends requests one after another, and returns their statuses. Each is a path, or `send`'s options with a `path`. */
export async function statusesOf(url, requests) {
  const statuses = [];
  for (const request of requests) {
    const { path, ...options } = typeof request === 'string' ? { path: request } : request;
    statuses.push((await send(url, path, options)).status);
  }
  return statuses;
}

export const times = (count, make) =>
  Array.from({ length: count }, (_, index) => (typeof make === 'function' ? make(index) : make));

export const until = (read, value) => vi.waitFor(() => expect(read()).toEqual(value), { timeout: 10_000, interval: 2 });

/**
 * A guarded API on a manual clock. Request headers steer it: `peer` is the caller's address, `status` the answer,
 * `json` the parsed body, and `hold` parks the response in `held`.
 */
export async function guarded(policy, options = {}) {
  const clock = manualClock(Date.UTC(2028, 1, 28, 10));
  const events = [];
  const held = [];
  const served = [];
  const usual = {
    clock,
    store: memoryStore(),
    logger: false,
    onEvent: (event) => events.push(event),
    address: ({ headers }) => headers.peer,
  };
  const guard = rateLimit(policy, { ...usual, ...options });
  const handle = guard.wrap((request, response) => {
    served.push(request);
    response.statusCode = Number(request.headers.status ?? 200);
    if (request.headers.hold) held.push(response);
    else response.end('ok');
  });
  const url = await serve((request, response) => {
    if (request.headers.json) request.body = JSON.parse(request.headers.json);
    handle(request, response);
  });
  return {
    ...{ guard, clock, events, held, served, url },
    send: (path, init) => send(url, path, init),
    statuses: (...requests) => statusesOf(url, requests.flat()),
  };
}
