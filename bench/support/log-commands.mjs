import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { run } from './measure.mjs';

const CLI = fileURLToPath(new URL('../../dist/cli.js', import.meta.url));
const REPORT_MEMORY = 'data:text/javascript,process.on("exit",()=>console.error(process.resourceUsage().maxRSS))';
const POLICY = `rules:
  - { name: api, match: /api/*, limit: [20/s, 100/min] }
  - { name: search, match: GET /api/search, limit: 30/min }
  - { name: login, match: POST /login, limit: 5/15min, count: failures, block: { after: 3, for: 1h } }
`;

export async function timed(command, args) {
  const start = performance.now();
  const output = await run(command, args, { maxBuffer: 2 ** 28 });
  return { ...output, seconds: (performance.now() - start) / 1000 };
}

/** Calls `measure` with a scratch folder and the two commands, each timed as a whole process. */
export async function withLogCommands(measure) {
  const folder = mkdtempSync(join(tmpdir(), 'ratepact-bench-'));
  const policy = join(folder, 'policy.yaml');
  writeFileSync(policy, POLICY);
  async function ratepact(...args) {
    const { stdout, stderr, seconds } = await timed(process.execPath, [
      '--import',
      REPORT_MEMORY,
      CLI,
      ...args,
      '--json',
    ]);
    return { seconds, perSecond: JSON.parse(stdout).requests / seconds, megabytes: (Number(stderr) * 1024) / 1e6 };
  }
  try {
    return await measure(folder, {
      advise: (...args) => ratepact('advise', ...args),
      replay: (...args) => ratepact('replay', policy, ...args),
    });
  } finally {
    rmSync(folder, { recursive: true });
  }
}
