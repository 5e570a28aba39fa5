import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { promisify } from 'node:util';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { startRedis } from './support/redis.mjs';
import { openStore } from './support/redis-store.js';

const redis = await startRedis();
afterAll(() => redis.stop());

/** Arguments for a fresh process that uses the built package. */
function program(options, limit, body) {
  const source = `
    import { createLimiter } from 'ratepact';
    import { redisStore } from 'ratepact/redis';
    const store = redisStore(${JSON.stringify({ url: redis.url, ...options })});
    const limiter = createLimiter({ name: 'api', limit: ${JSON.stringify(limit)}, store });
    ${body}`;
  return [process.execPath, ['--input-type=module', '-e', source]];
}

const run = (...args) => promisify(execFile)(...program(...args), { timeout: 20_000 });

test('four fresh processes that each fire 5,000 takes at a limit of 1,000 admit exactly 1,000', async () => {
  const body = `
    const decisions = await Promise.all(Array.from({ length: 5000 }, () => limiter.take('k')));
    console.log(decisions.filter(({ allowed }) => allowed).length);`;
  const results = await Promise.all([1, 2, 3, 4].map(() => run({}, '1000/h', body)));
  expect(results.map(({ stderr }) => stderr).join('')).toBe('');
  expect(results.reduce((sum, { stdout }) => sum + Number(stdout), 0)).toBe(1000);
});

test('constructing a store starts nothing', async () => {
  const count = async () => /total_connections_received:(\d+)/.exec(await redis.command('INFO', 'stats'))[1];
  const before = Number(await count());
  const body = `
    await new Promise(setImmediate);
    console.log(process.getActiveResourcesInfo().filter((kind) => /Timeout|TCP|Connect/.test(kind)).length);`;
  expect((await run({}, '1/s', body)).stdout).toBe('0\n');
  expect(Number(await count())).toBe(before + 1);
});

test('a process ends without closing the store, even with a permit held and Redis frozen', async () => {
  onTestFinished(redis.thaw);
  const body = `
    await limiter.acquire('k');
    process.kill(${redis.pid}, 'SIGSTOP');
    console.log((await limiter.acquire('k')).allowed);`;
  const { stdout, stderr } = await run({ prefix: 'frozen:' }, { concurrency: 2 }, body);
  expect(stdout).toBe('true\n');
  expect(stderr).toMatch(/^ratepact: Redis at .* is unavailable \(no answer within 250 ms\)/);
});

test('the slots of a killed process are free after one lease', async () => {
  const body = `
    await Promise.all([limiter.acquire('k'), limiter.acquire('k')]);
    console.log('held');
    setInterval(() => {}, 1000);`;
  const child = spawn(...program({ prefix: 'killed:', lease: '1s', timeout: '10s' }, { concurrency: 2 }, body));
  onTestFinished(() => void child.kill());
  await once(child.stdout, 'data');
  const limiter = openStore({ url: redis.url, prefix: 'killed:' }).open({ concurrency: 2 });
  expect(await limiter.usage('k')).toMatchObject([{ remaining: 0 }]);
  child.kill('SIGKILL');
  expect(await limiter.acquire('k', { maxWait: '5s' })).toMatchObject({ allowed: true, remaining: 1 });
});
