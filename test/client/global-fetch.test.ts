import { afterEach, expect, test, vi } from 'vitest';
import { createClient } from '../../src/entries/client.js';
import { QUICK, startFake } from '../support/client.js';

afterEach(() => void vi.unstubAllGlobals());

/** Stops a client that would call itself without end. */
function install(replacement) {
  let calls = 0;
  vi.stubGlobal('fetch', (input, init) =>
    ++calls > 20 ? new Response('', { status: 418 }) : replacement(input, init),
  );
}

test.each([
  ['itself', (api) => api.fetch],
  ['with other defaults', (api) => api.with({ deadline: '1min' }).fetch],
  ['behind a wrapper', (api) => (input, init) => api.fetch(new Request(input, init))],
])('a client can be the global fetch: %s', async (_, replacement) => {
  const upstream = await startFake({ faults: [{ at: 1, status: 429 }] });
  const api = createClient(QUICK);
  install(replacement(api));
  expect((await fetch(upstream.url, { method: 'POST', body: 'a' })).status).toBe(200);
  expect(upstream.requests.map(({ body }) => body)).toEqual(['a', 'a']);
  expect(api.stats()).toMatchObject({ calls: 1, attempts: 2 });
});

test('a client that has replaced another as the global fetch sends each attempt once', async () => {
  const upstream = await startFake({ faults: [{ at: 1, status: 429 }] });
  const first = createClient(QUICK);
  install(first.fetch);
  const second = createClient(QUICK);
  install(second.fetch);
  expect((await fetch(upstream.url)).status).toBe(200);
  expect([first.stats().calls, second.stats().calls, upstream.requests.length]).toEqual([0, 1, 2]);
});

test("a replacement of the global fetch is used, and its own calls to the client are the client's", async () => {
  const api = createClient(QUICK);
  install((url) => (url.endsWith('/outer') ? api.fetch('http://127.0.0.1:1/inner') : new Response(url)));
  expect(await (await api.fetch('http://127.0.0.1:2/outer')).text()).toBe('http://127.0.0.1:1/inner');
  expect(api.stats().calls).toBe(2);
});
