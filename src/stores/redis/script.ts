import { createHash } from 'node:crypto';

export interface Script {
  readonly source: string;
  readonly sha: string;
}

/** Every reply starts with Redis's time. A reply with nothing else says that the call came too late, and did nothing. */
export const TIME_BYTES = 8;

/**
 * Makes a script that does nothing after the deadline in `ARGV[1]`. Without that, a frozen Redis would on waking run
 * the calls that were given up on. `body` finds the time in `now` and must start its reply with `stamp`.
 */
export function script(body: string): Script {
  const source = `local call, pack, unpack_ = redis.call, struct.pack, struct.unpack
local time = call('TIME')
local now = time[2] / 1000
now = time[1] * 1000 + (now - now % 1)
local stamp = pack('<d', now)
if now > tonumber(ARGV[1]) then return stamp end
${body}`;
  return { source, sha: createHash('sha1').update(source).digest('hex') };
}
