// What app.mjs must do on every runtime. Each check gets `call(path, init)`, which is `fetch` on that server.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { get } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';

async function statusOf(answer) {
  const response = await answer;
  await response.arrayBuffer();
  return response.status;
}

async function untilAllowed(call, path) {
  for (let tries = 0; (await statusOf(call(path))) !== 200; tries++) {
    assert.ok(tries < 100, 'the slot was never freed');
    await sleep(50);
  }
}

const guardChecks = (adapter) => ({
  async [`ratepact/${adapter} finds the address and refuses`](call) {
    const path = `/${adapter}/address`;
    assert.equal((await call(path)).headers.get('ratelimit-remaining'), '1');
    assert.equal(await statusOf(call(path)), 200);
    const refused = await call(path);
    assert.match(refused.headers.get('retry-after'), /^3[56]\d\d$/);
    assert.equal(refused.headers.get('content-type'), 'application/problem+json');
    assert.deepEqual([refused.status, (await refused.json()).status], [429, 429]);
  },

  async [`ratepact/${adapter} counts failed logins by the body`](call) {
    const seen = [];
    for (const status of [200, 200, 401, 200]) {
      const body = JSON.stringify({ email: 'a@example.com', status });
      seen.push(await statusOf(call(`/${adapter}/login`, { method: 'POST', body })));
    }
    assert.deepEqual(seen, [200, 200, 401, 429]);
  },

  async [`ratepact/${adapter} holds a slot until a stream ends or is abandoned`](call) {
    const path = `/${adapter}/slot`;
    const streaming = await call(`${path}?chunks=20`);
    assert.equal(await statusOf(call(path)), 429);
    assert.equal(await streaming.text(), 'chunk'.repeat(20));
    await untilAllowed(call, path);
    const leaving = new AbortController();
    assert.equal((await call(`${path}?chunks=10000`, { signal: leaving.signal })).status, 200);
    leaving.abort();
    await untilAllowed(call, path);
  },

  async [`ratepact/${adapter} frees the slot of callers who leave before an answer`](call) {
    const path = `/${adapter}/slot-queue`;
    const leave = () => assert.rejects(call(`${path}?after=1000&chunks=10000`, { signal: AbortSignal.timeout(300) }));
    await Promise.all([leave(), leave()]);
    assert.equal(await statusOf(call(path)), 200);
  },

  async [`ratepact/${adapter} queues for a rate and for a slot`](call) {
    for (const path of [`/${adapter}/queue`, `/${adapter}/slot-queue?chunks=2`]) {
      assert.deepEqual(await Promise.all([1, 2, 3, 4].map(() => statusOf(call(path)))), [200, 200, 200, 200]);
    }
  },
});

/** For Bun. */
export const socketChecks = {
  async 'a WebSocket holds its slot until it closes'(call) {
    for (const path of ['/web/slot', '/hono/slot']) {
      const free = await call(path);
      await free.text();
      const headers = { connection: 'upgrade', upgrade: 'websocket', 'sec-websocket-version': 13 };
      const handshake = get(free.url, { headers: { ...headers, 'sec-websocket-key': btoa('0123456789abcdef') } });
      const [, socket] = await once(handshake, 'upgrade');
      assert.equal(await statusOf(call(path)), 429);
      socket.destroy();
      await untilAllowed(call, path);
    }
  },
};

export const checks = {
  async 'ratepact takes, refuses and waits'(call) {
    assert.deepEqual(await (await call('/library')).json(), [true, false, 'waited']);
    assert.deepEqual(await Promise.all([1, 2, 3].map(() => statusOf(call('/acquire')))), [200, 200, 200]);
  },
  ...guardChecks('web'),
  ...guardChecks('hono'),
  async 'ratepact/client waits out a 429'(call) {
    assert.deepEqual(await (await call('/client')).json(), ['ok', 2]);
  },
};
