// Runs the suites named on the command line, or all. `--save` keeps the figures, and redraws the docs from them.
// A suite default-exports an async function that returns rows:
//   { measure: 'takeSync, 10,000 keys', unit: 'ns', better: 'lower', values: { ratepact: 60, peer: 400 } }
import { mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { cpus } from 'node:os';
import { parseArgs } from 'node:util';
import { figure } from './support/measure.mjs';

const { values: flags, positionals } = parseArgs({ options: { save: { type: 'boolean' } }, allowPositionals: true });
const here = (path) => new URL(path, import.meta.url);
const all = readdirSync(here('suites')).map((file) => file.replace('.mjs', ''));
const machine = `${cpus().length} cores of ${cpus()[0].model}, Node ${process.versions.node}`;

for (const name of positionals.length > 0 ? positionals : all) {
  const rows = await (await import(here(`suites/${name}.mjs`))).default();
  console.log(`\n${name}`);
  for (const { measure, unit, values } of rows) {
    const figures = Object.entries(values).map(([subject, value]) => `${subject} ${figure(value)}`);
    console.log(`  ${measure} (${unit}): ${figures.join('; ')}`);
  }
  if (flags.save) {
    mkdirSync(here('results'), { recursive: true });
    writeFileSync(here(`results/${name}.json`), `${JSON.stringify({ machine, rows }, null, 1)}\n`);
  }
}
if (flags.save) await import('./report.mjs');
