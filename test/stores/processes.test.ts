import { execFile, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { build } from 'esbuild';
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import { postgresStore } from '../../src/entries/postgres.js';
import { redisStore } from '../../src/entries/redis.js';
import { sqliteStore } from '../../src/entries/sqlite.js';
import { gatewayFor, policyFile, statusOf } from '../gateway/setup.js';
import { runCli, startGateway } from '../support/cli.mjs';
import { startPostgres } from '../support/postgres.mjs';
import { requireProgram } from '../support/programs.mjs';
import { startRedis } from '../support/redis.mjs';
import { serve } from '../support/serve.js';
import { openWith } from '../support/stores/open.js';

const [redis, postgres] = await Promise.all([startRedis(), startPostgres()]);
const folder = mkdtempSync(join(tmpdir(), 'ratepact-'));
afterAll(() => Promise.all([redis.stop(), postgres.stop(), rmSync(folder, { recursive: true })]));

const PLACES = { redis: redis.url, postgres: postgres.url, sqlite: join(folder, 'limits.db') };
const OPENERS = {
  redis: (options) => redisStore({ url: redis.url, ...options }),
  postgres: (options) => postgresStore(postgres.url, options),
  sqlite: (options) => sqliteStore(PLACES.sqlite, options),
};

/** Arguments for a fresh process that uses the built package. */
function program(kind, options, limit, body) {
  const args = kind === 'sqlite' ? [PLACES.sqlite, options] : [{ url: PLACES[kind], ...options }];
  const source = `
    import { createLimiter } from 'ratepact';
    import { ${kind}Store } from 'ratepact/${kind}';
    const store = ${kind}Store(...${JSON.stringify(args)});
    const limiter = createLimiter({ name: 'api', limit: ${JSON.stringify(limit)}, store });
    ${body}`;
  return [process.execPath, ['--disable-warning=ExperimentalWarning', '--input-type=module', '-e', source]];
}

const run = (...args) => promisify(execFile)(...program(...args), { timeout: 20_000 });

describe.each(Object.keys(PLACES))('on %s', (kind) => {
  test('four cold processes that each fire 5,000 takes at a limit of 1,000 admit exactly 1,000', async () => {
    const body = `
      const decisions = await Promise.all(Array.from({ length: 5000 }, () => limiter.take('k')));
      console.log(decisions.filter(({ allowed }) => allowed).length);`;
    // A server or a lock's holder that gets no CPU for a whole timeout is frozen as far as anyone can tell.
    const results = await Promise.all([1, 2, 3, 4].map(() => run(kind, { timeout: '10s' }, '1000/h', body)));
    expect(results.map(({ stderr }) => stderr).join('')).toBe('');
    expect(results.reduce((sum, { stdout }) => sum + Number(stdout), 0)).toBe(1000);
  });

  test('the slots of a killed process are free after one lease', async () => {
    const body = `
      await Promise.all([limiter.acquire('k'), limiter.acquire('k')]);
      console.log('held');
      setInterval(() => {}, 1000);`;
    const child = spawn(...program(kind, { prefix: 'killed:', lease: '1s', timeout: '10s' }, { concurrency: 2 }, body));
    onTestFinished(() => void child.kill());
    await once(child.stdout, 'data');
    const limiter = openWith(OPENERS[kind], { prefix: 'killed:' }).open({ concurrency: 2 });
    expect(await limiter.usage('k')).toMatchObject([{ remaining: 0 }]);
    child.kill('SIGKILL');
    expect(await limiter.acquire('k', { maxWait: '5s' })).toMatchObject({ allowed: true, remaining: 1 });
  });
});

test('constructing a store starts nothing', async () => {
  const count = async () => /total_connections_received:(\d+)/.exec(await redis.command('INFO', 'stats'))[1];
  const before = Number(await count());
  const body = `
    await new Promise(setImmediate);
    console.log(process.getActiveResourcesInfo().filter((kind) => /Timeout|TCP|Connect/.test(kind)).length);`;
  expect((await run('redis', {}, '1/s', body)).stdout).toBe('0\n');
  expect(Number(await count())).toBe(before + 1);
});

test('a process ends without closing the store, even with a permit held and Redis frozen', async () => {
  onTestFinished(redis.thaw);
  const body = `
    await limiter.acquire('k');
    process.kill(${redis.pid}, 'SIGSTOP');
    console.log((await limiter.acquire('k')).allowed);`;
  const { stdout, stderr } = await run('redis', { prefix: 'frozen:' }, { concurrency: 2 }, body);
  expect(stdout).toBe('true\n');
  expect(stderr).toMatch(/^ratepact: Redis at .* is unavailable \(no answer within 250 ms\)/);
});

test('a process reaches PostgreSQL over TLS, checks its certificate, and ends without closing the store', async () => {
  const [key, certificate] = ['key', 'pem'].map((ending) => join(folder, `server.${ending}`));
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost';
  execFileSync(requireProgram('openssl'), [...request.split(' '), '-keyout', key, '-out', certificate], {
    stdio: 'ignore',
  });
  await postgres.useTls(key, certificate);
  const url = `${postgres.url.replace('127.0.0.1', 'localhost')}?sslmode=verify-full`;
  await expect(openWith(postgresStore, { url }).store.ready()).rejects.toThrow(/Check its certificate/);
  const options = { url: `${url}&sslrootcert=${certificate}`, timeout: '10s' };
  expect(await run('postgres', options, '1/s', `console.log((await limiter.usage('k'))[0].used)`)).toMatchObject({
    stdout: '0\n',
    stderr: '',
  });
});

test('a process ends without closing the store, even with PostgreSQL frozen', async () => {
  onTestFinished(postgres.thaw);
  await postgres.freeze();
  const { stdout, stderr } = await run(
    'postgres',
    { timeout: 100 },
    '1/s',
    `console.log((await limiter.take('k')).allowed)`,
  );
  expect([stdout, stderr]).toEqual([
    'true\n',
    expect.stringMatching(/^ratepact: PostgreSQL at .* is unavailable \(no answer/),
  ]);
});

test.each([
  ['sqlite', `sqlite:${PLACES.sqlite}`],
  ['postgres', postgres.url],
])('gateways with --store on %s share a limit', async (kind, store) => {
  const policy = { rules: [{ limit: '25/h' }] };
  const upstream = await serve((_, response) => response.end());
  const own = await gatewayFor(upstream, { ...policy, store: { url: store, timeout: '10s' } });
  const other = await startGateway([policyFile(policy), '--upstream', upstream, '--store', store]);
  onTestFinished(() => other.stop());
  const statuses = await Promise.all(Array.from({ length: 60 }, (_, index) => statusOf([own, other][index % 2].url)));
  expect(statuses.filter((status) => status === 200)).toHaveLength(25);
  expect([own.gateway.status().stats.store.kind, await other.stop('SIGTERM')]).toEqual([kind, 0]);
});

test.each([
  [postgres.url.replace('right', 'hunter2'), /Check the user and password/],
  ['mysql://app:hunter2@127.0.0.1/app', /use memory, sqlite:PATH, or a URL/],
  ['sqlite:', /name a file/],
])('a gateway with the wrong --store %# stops with one line, and no password', async (store, message) => {
  const { code, stderr } = await runCli(['serve', '--decide', '--limit', '1/s', '--listen', '0', '--store', store]);
  expect([code, stderr]).toEqual([2, expect.stringMatching(/^ratepact: (?!.*hunter2).*\n$/)]);
  expect(stderr).toMatch(message);
});

describe('in a project without the optional drivers', () => {
  const project = join(folder, 'project');
  const inProject = (name, source) => {
    writeFileSync(join(project, name), source);
    return promisify(execFile)(process.execPath, ['--disable-warning=ExperimentalWarning', name], {
      cwd: project,
      env: {},
    });
  };
  mkdirSync(join(project, 'node_modules'), { recursive: true });
  for (const part of ['dist', 'package.json'])
    cpSync(part, join(project, 'node_modules/ratepact', part), { recursive: true });
  symlinkSync(resolve('node_modules/@noble'), join(project, 'node_modules/@noble'));

  test('each store says what to install', async () => {
    const { stdout } = await inProject(
      'drivers.mjs',
      `import { postgresStore } from 'ratepact/postgres';
      import { sqliteStore } from 'ratepact/sqlite';
      for (const open of [() => postgresStore('${postgres.url}'), () => sqliteStore('limits.db')]) {
        await (async () => open().ready())().then(() => console.log('ready'), (error) => console.log(error.message));
      }`,
    );
    const ofSqlite = process.getBuiltinModule('node:sqlite') ? 'ready' : 'Run "npm install libsql"';
    expect(stdout.split('\n', 2)).toEqual([
      expect.stringContaining('Run "npm install pg"'),
      expect.stringContaining(ofSqlite),
    ]);
  });

  async function inBundle(contents, format = 'esm') {
    const options = { bundle: true, platform: 'node', format, write: false, logLevel: 'error' };
    const { outputFiles } = await build({ stdin: { contents, resolveDir: '.' }, ...options });
    return inProject(format === 'esm' ? 'bundle.mjs' : 'bundle.cjs', outputFiles[0].text);
  }

  test('a bundle in which pg cannot load says so, and not that it is missing', async () => {
    const { stdout } = await inBundle(`import { postgresStore } from 'ratepact/postgres';
      await postgresStore('${postgres.url}').ready().catch((error) => console.log(error.message));`);
    expect(stdout).toMatch(/"pg" failed to load: Dynamic require.*--external:pg/);
  });

  test.each(['esm', 'cjs'])('two processes of an application bundled as %s share a limit on Redis', async (format) => {
    const contents = `import { createLimiter } from 'ratepact';
      import { redisStore } from 'ratepact/redis';
      const store = redisStore('${redis.url}', { timeout: '5s' });
      createLimiter({ name: 'bundled-${format}', limit: '1/h', store }).take('ann').then(({ allowed }) => console.log(allowed));`;
    expect(await inBundle(contents, format)).toEqual({ stdout: 'true\n', stderr: '' });
    expect(await inBundle(contents, format)).toEqual({ stdout: 'false\n', stderr: '' });
  });

  test('a memory store in a cluster worker says once that it counts alone', async () => {
    const { stderr } = await inProject(
      'cluster.mjs',
      `import cluster from 'node:cluster';
      import { createLimiter } from 'ratepact';
      for (const limit of ['10/15min', '5/s']) await createLimiter(limit).take('k');
      if (cluster.isPrimary) cluster.fork();
      else setImmediate(() => process.disconnect());`,
    );
    expect(stderr.match(/each worker admits the whole limit.*sqliteStore/g)).toHaveLength(1);
  });
});
