import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import express from 'express';
import { rateLimit as expressRateLimit } from 'express-rate-limit';
import { expect, it, onTestFinished, vi } from 'vitest';
import { Gateway } from '../src/gateway/gateway.js';
import { probe } from '../src/insight/probe/probe.js';
import { runCli, startGateway } from './support/cli.mjs';
import { startNginx } from './support/nginx.mjs';
import { freePort } from './support/ports.mjs';
import { serve } from './support/serve.js';

const KEYS = ['-H', 'X-Api-Key: first', '--second-key', 'X-Api-Key: second'];
const ok = (_, response) => response.end();

/** Probes a server in this process. Each wait moves the `Date` that both go by, and takes no time. */
async function unpassedChecks(url) {
  vi.useFakeTimers({ toFake: ['Date'] });
  onTestFinished(() => vi.useRealTimers());
  const clock = {
    now: () => Date.now(),
    setTimer(callback, delayMs) {
      vi.setSystemTime(Date.now() + Math.ceil(delayMs));
      const immediate = setImmediate(callback);
      return () => clearImmediate(immediate);
    },
  };
  const { checks } = await probe(url, { header: [KEYS[1]], secondKey: KEYS[3] }, { clock });
  return checks.filter(({ result }) => result !== 'pass');
}

it.each([
  ['10/min', 'draft-6'],
  ['10/min', 'draft-7'],
  [['10/s', '1000/h'], 'draft-8'],
  [{ rate: '2/s', burst: 10 }, 'draft-6'],
  [{ rate: '2/s', burst: 10 }, 'draft-8'],
  [['30/min', { concurrency: 2 }], 'draft-6'],
])('passes every check on the gateway: %j in %s', async (limit, headers) => {
  const folder = mkdtempSync(join(tmpdir(), 'ratepact-probe-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const file = join(folder, 'policy.json');
  writeFileSync(file, JSON.stringify({ headers, rules: [{ by: 'header:x-api-key', limit }] }));
  const gateway = await Gateway.start(file, { listen: '0', upstream: await serve(ok) });
  onTestFinished(() => gateway.close());
  expect(await unpassedChecks(gateway.status().url)).toEqual([]);
});

it.each([{ windowMs: 60_000 }, { windowMs: 1000 }, { windowMs: 2000, standardHeaders: 'draft-8' }])(
  "finds the double burst at the edge of express-rate-limit's window: %j",
  async (options) => {
    const limiter = expressRateLimit({ ...options, limit: 10, keyGenerator: (request) => request.get('x-api-key') });
    expect(await unpassedChecks(await serve(express().use(limiter, ok)))).toMatchObject([
      { name: 'edge', result: 'fail', evidence: expect.stringMatching(/^19 calls passed/) },
    ]);
  },
);

it('prints JSON and exits with 0 if no check fails, showing no progress in a pipe', async () => {
  const gateway = await startGateway(['--limit', '3/h', '--upstream', await serve(ok)]);
  onTestFinished(() => gateway.stop());
  const { code, stdout, stderr } = await runCli(['probe', gateway.url, '--json']);
  expect([code, stderr]).toEqual([0, '']);
  expect(JSON.parse(stdout).checks.map(({ result }) => result)).toEqual([
    ...Array(3).fill('pass'),
    ...Array(4).fill('not tested'),
  ]);
});

it("finds NGINX's default 503, without a word on how long to wait", async () => {
  const nginx = await startNginx(
    ({ listen }) => `limit_req_zone $http_x_api_key zone=keys:1m rate=1r/m;
      server { listen ${listen}; location / { limit_req zone=keys burst=4 nodelay; empty_gif; } }`,
  );
  onTestFinished(() => nginx.stop());
  const { code, stdout } = await runCli(['probe', nginx.url, ...KEYS, '--limit', '5/5min', '--max-time', '15s']);
  expect(code).toBe(1);
  expect(stdout).toMatch(/^pass +Calls up to the limit pass +5 calls passed/m);
  expect(stdout).toMatch(/^FAIL +The next call gets 429 +call 6 got 503, not 429$/m);
  expect(stdout).toMatch(/^FAIL +Headers .* no Retry-After$/m);
  expect(stdout).toMatch(/^pass +A second key/m);
  expect(stdout).toMatch(/^not tested +The advertised wait/m);
});

it('exits with 2 where nothing listens', async () => {
  const { code, stderr } = await runCli(['probe', `http://127.0.0.1:${await freePort()}`]);
  expect([code, stderr]).toEqual([2, expect.stringContaining('ECONNREFUSED')]);
});
