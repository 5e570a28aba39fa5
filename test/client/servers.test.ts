import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { promisify } from 'node:util';
import express from 'express';
import { rateLimit } from 'express-rate-limit';
import { describe, expect, test } from 'vitest';
import { createClient } from '../../src/entries/client.js';
import { startGateway } from '../support/cli.mjs';
import { startFake } from '../support/client.js';
import { startNginx } from '../support/nginx.mjs';

/** Starts all calls at once, with no configuration. */
async function flood(url, count) {
  const api = createClient({ logger: false });
  const calls = Array.from({ length: count }, async (_, index) => {
    const response = await api.fetch(`${url}/items/${index}`);
    await response.arrayBuffer();
    return response.status;
  });
  expect(await Promise.all(calls)).toEqual(Array(count).fill(200));
  return api.stats();
}

describe.concurrent('every call arrives', () => {
  test('at our gateway, unrefused', async (context) => {
    const upstream = await startFake({}, context);
    const gateway = await startGateway(['--upstream', upstream.url, '--limit', '30/s']);
    context.onTestFinished(() => gateway.stop());
    expect((await flood(gateway.url, 70)).refused).toBe(0);
  });

  test.for([false, 'draft-6', 'draft-7', 'draft-8'])(
    'at express-rate-limit with standardHeaders %s, unrefused',
    async (standardHeaders, { onTestFinished }) => {
      const limit = rateLimit({ windowMs: 1000, limit: 30, standardHeaders, legacyHeaders: !standardHeaders });
      const server = express()
        .use(limit, (_, response) => response.end())
        .listen(0, '127.0.0.1');
      onTestFinished(() => server.close().closeAllConnections());
      await once(server, 'listening');
      expect((await flood(`http://127.0.0.1:${server.address().port}`, 70)).refused).toBe(0);
    },
  );

  test.for([503, 429])('at NGINX, whose limit_req says only %d', async (status, context) => {
    const upstream = await startFake({}, context);
    const nginx = await startNginx(
      ({ listen }) => `limit_req_zone $binary_remote_addr zone=api:1m rate=50r/s; limit_req_status ${status};
        server { listen ${listen}; location / { limit_req zone=api burst=20 nodelay; proxy_pass ${upstream.url}; } }`,
    );
    context.onTestFinished(nginx.stop);
    expect((await flood(nginx.url, 100)).retries).toBeLessThan(50);
    expect(upstream.requests).toHaveLength(100);
  });
});

describe.concurrent('a script', () => {
  async function run(script) {
    const source = `import { createClient } from 'ratepact/client'; ${script}`;
    const { stdout, stderr } = await promisify(execFile)(process.execPath, ['--input-type=module', '-e', source]);
    return stdout + stderr;
  }

  test('lives while its only call waits, and then exits', async (context) => {
    const { url } = await startFake({ limit: '100/h', faults: [{ at: 1, retryAfter: '1s' }] }, context);
    expect(await run(`createClient().fetch('${url}').then(({ status }) => console.log(status));`)).toBe('200\n');
  });

  test('exits without close, whatever it has learned or kept, and leaves fetch alone', async (context) => {
    const { url } = await startFake({ limit: '10/h' }, context);
    const script = `const bare = fetch, api = createClient({ stale: '1h', limit: '50/h' });
      for (let i = 0; i < 10; i++) await api.fetch('${url}', { rateLimit: { deadline: '1h' } });
      console.log(fetch === bare);`;
    expect(await run(script)).toBe('true\n');
  });
});
