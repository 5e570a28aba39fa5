// Kills writers and drainers of dead letters at random, on both stores, and fails if a letter is lost or wrongly
// repeated: npm run chaos [-- WRITES]
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { runChaos } from '../test/support/chaos.mjs';
import { startRedis } from '../test/support/redis.mjs';

const writes = Number(process.argv[2] ?? 10_000);
const folder = mkdtempSync(join(tmpdir(), 'ratepact-chaos-'));
const redis = await startRedis();
try {
  for (const [store, where] of Object.entries({ sqlite: join(folder, 'letters.db'), bullmq: redis.url })) {
    const { lost, wronglyRepeated, ...counts } = await runChaos({ where, writes, kills: 20, timeoutMs: 300_000 });
    console.log(store, JSON.stringify({ ...counts, lost: lost.length, wronglyRepeated: wronglyRepeated.length }));
    if (lost.length + wronglyRepeated.length > 0) process.exitCode = 1;
  }
} finally {
  await redis.stop();
  rmSync(folder, { recursive: true });
}
