// Tries the packed product on Node 22 and 24, Bun, Deno and workerd, or on those named: `npm run runtimes -- node24 bun`.
// Each Node also runs the tests of the gateway and the relay, and `python` tries the relay with the SDKs of OpenAI and
// Anthropic. Python and Node come from conda-forge through micromamba, unless NODE_22 or NODE_24 names a binary; the
// rest from their makers on npm.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { build } from 'esbuild';
import { checks, socketChecks } from '../test/runtimes/checks.mjs';
import { freePort, untilListening } from '../test/support/ports.mjs';

const folder = mkdtempSync(join(tmpdir(), 'ratepact-runtimes-'));
process.on('exit', () => rmSync(folder, { recursive: true, force: true }));
const env = { ...process.env, DENO_NO_UPDATE_CHECK: '1', DO_NOT_TRACK: '1' };
const run = (program, args, cwd = folder) => execFileSync(program, args, { cwd, env, encoding: 'utf8', stdio: 'pipe' });

function fromNpm(name) {
  run('npm', ['install', name]);
  return join(folder, 'node_modules/.bin', name);
}

function fromConda(program, ...packages) {
  const prefix = join(folder, packages[0].replace('=', '-'));
  run('micromamba', ['create', '--yes', '--prefix', prefix, '--channel', 'conda-forge', ...packages]);
  return join(prefix, 'bin', program);
}

/** The gateway and the relay lean on details of Node's HTTP server, so they get their whole tests. */
const SERVER_TESTS = ['node_modules/vitest/vitest.mjs', 'run', 'test/gateway', 'test/relay'];

const node = (major) => ({
  install: () => process.env[`NODE_${major}`] ?? fromConda('node', `nodejs=${major}`),
  args: (port) => ['serve.mjs', port],
  own: (program) => ({
    'ratepact/sqlite parks, replays and limits': async () => run(program, ['sqlite.mjs']),
    'the gateway and the relay pass their tests': async () => run(program, SERVER_TESTS, '.'),
  }),
});

/** Bundles for no platform and turns on no Node compatibility, so that an import of `node:` anything fails. */
async function workerdConfig(port) {
  const entryPoints = [join(folder, 'app.mjs')];
  await build({ entryPoints, outfile: join(folder, 'worker.js'), bundle: true, platform: 'neutral' });
  writeFileSync(
    join(folder, 'config.capnp'),
    `using Workerd = import "/workerd/workerd.capnp";
    const config :Workerd.Config = (
      services = [
        (name = "app", worker = (modules = [(name = "app", esModule = embed "worker.js")], compatibilityDate = "2025-06-01")),
        (name = "internet", network = (allow = ["127.0.0.1/32"])),
      ],
      sockets = [(name = "http", address = "127.0.0.1:${port}", http = (), service = "app")],
    );`,
  );
  return ['serve', 'config.capnp'];
}

const RUNTIMES = {
  node22: node(22),
  node24: node(24),
  bun: { install: () => fromNpm('bun'), args: (port) => ['serve.mjs', port], own: () => socketChecks },
  deno: { install: () => fromNpm('deno'), args: (port) => ['run', '--allow-net=127.0.0.1', 'serve.mjs', port] },
  // Cloudflare's edge adds this header, and workerd alone does not.
  workerd: { install: () => fromNpm('workerd'), args: workerdConfig, headers: { 'cf-connecting-ip': '192.0.2.1' } },
};

async function tryRuntime(name) {
  const { install, args, own, headers } = RUNTIMES[name];
  const program = install();
  console.log(`\n${name} ${/\d[\d.-]+/.exec(run(program, ['--version']))}`);
  const port = await freePort();
  const server = spawn(program, (await args(port)).map(String), {
    cwd: folder,
    env,
    stdio: ['ignore', 'ignore', 'inherit'],
  });
  const exited = once(server, 'exit');
  const call = (path, init) =>
    fetch(`http://127.0.0.1:${port}${path}`, {
      signal: AbortSignal.timeout(20_000),
      ...init,
      headers: { ...headers, ...init?.headers },
    });
  try {
    await untilListening(port);
    for (const [claim, check] of Object.entries({ ...checks, ...own?.(program) })) {
      await check(call).then(
        () => console.log(`  pass  ${claim}`),
        (error) => failed(claim, error),
      );
    }
  } finally {
    server.kill('SIGKILL');
    await exited;
  }
}

async function tryPython() {
  const python = fromConda('python', 'python', 'openai', 'anthropic');
  execFileSync(process.execPath, ['relay.mjs', python], { cwd: folder, env, stdio: 'inherit' });
}

function failed(claim, error) {
  console.log(`  FAIL  ${claim}: ${error.message}`);
  process.exitCode = 1;
}

const known = [...Object.keys(RUNTIMES), 'python'];
const names = process.argv.length > 2 ? process.argv.slice(2) : known;
if (!names.every((name) => known.includes(name))) throw new Error(`Name any of ${known.join(', ')}.`);
run('npm', ['pack', '--pack-destination', folder], '.');
const [tarball] = readdirSync(folder);
cpSync('test/runtimes', folder, { recursive: true });
writeFileSync(join(folder, 'package.json'), '{ "private": true }');
run('npm', ['install', `./${tarball}`, 'hono@4', '@hono/node-server@1']);
for (const name of names) {
  await (name === 'python' ? tryPython() : tryRuntime(name)).catch((error) => failed(name, error));
}
