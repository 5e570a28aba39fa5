import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { inTurns, run } from '../support/measure.mjs';

const root = fileURLToPath(new URL('../..', import.meta.url));
const OURS = ['ratepact', 'ratepact/express', 'ratepact/client', 'ratepact/redis'];
const PEERS = ['express-rate-limit', 'rate-limiter-flexible', 'ky', 'bottleneck'];

async function importMs(name, cwd) {
  const script = `const start = performance.now(); await import('${name}'); console.log(performance.now() - start);`;
  return Number((await run(process.execPath, ['--input-type=module', '-e', script], { cwd })).stdout);
}

export default async function () {
  const cwd = await mkdtemp(join(tmpdir(), 'ratepact-package-'));
  await writeFile(join(cwd, 'package.json'), '{}');
  await run('npm', ['pack', '--ignore-scripts', '--pack-destination', cwd], { cwd: root });
  await run('sh', ['-c', 'npm install ./ratepact-*.tgz'], { cwd });
  const megabytes = async (path) => Number.parseInt((await run('du', ['-sk', path], { cwd })).stdout, 10) / 1024;
  const sizes = {
    'ratepact alone': await megabytes('node_modules/ratepact'),
    'with dependencies': await megabytes('node_modules'),
  };
  const from = (name) => (OURS.includes(name) ? cwd : join(root, 'bench'));
  const times = await inTurns([...OURS, ...PEERS], (name) => importMs(name, from(name)), 9);
  await rm(cwd, { recursive: true });
  return [
    { measure: 'Import time', unit: 'ms', better: 'lower', values: times },
    { measure: 'Installed size', unit: 'MB', better: 'lower', values: sizes },
  ];
}
