import type { Notes } from '../store.js';
import { bounded, keyStem } from './keys.js';
import { type Script, script, TIME_BYTES } from './script.js';
import type { Shard } from './shard.js';
import { FORMAT } from './state-script.js';

const LONGEST_TTL_MS = 2 ** 50;

const WRITE = script(`call('SET', KEYS[1], '${FORMAT}' .. ARGV[2], 'PX', ARGV[3]) return pack('<d', redisNow) .. '.'`);
// Unlike GET, MGET does not fail on a key of another type.
const READ = script(`return pack('<d', redisNow) .. '.' .. (call('MGET', KEYS[1])[1] or '')`);

export function createNotes(shardOf: (key: string) => Shard): Notes {
  const run = (script: Script, scope: string, key: string, args: string[]): Promise<string> =>
    new Promise((resolve, reject) => {
      const shard = shardOf(key);
      shard.send({
        script,
        keys: [shard.prefix + keyStem(scope, 'note') + bounded(key)],
        args: () => args,
        answer: (reply) => resolve(reply.toString('utf8', TIME_BYTES + 1)),
        fail: () => (shard.health.failure!.isSetup ? reject(shard.health.failure!.error) : resolve('')),
      });
    });
  return {
    async write(scope, key, text, ttlMs) {
      await run(WRITE, scope, key, [text, `${ttlMs >= 1 ? Math.min(Math.ceil(ttlMs), LONGEST_TTL_MS) : 1}`]);
    },
    async read(scope, key) {
      const value = await run(READ, scope, key, []);
      return value.startsWith(FORMAT) ? value.slice(FORMAT.length) : undefined;
    },
  };
}
