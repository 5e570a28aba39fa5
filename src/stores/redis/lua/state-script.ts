import { MARKS_KEPT_MS } from '../../shared/shard.js';
import { Op } from '../../shared/step.js';
import {
  ADVANCE,
  BACKDATE,
  BUCKET,
  CHARGE,
  HELPERS,
  LEASES,
  LOG,
  QUOTA,
  REFUND,
  RELEASE,
  SAVE,
  TURNS_WITHIN,
  UNQUEUED,
} from './algorithms.js';
import { FORMAT, STATE, STATE_BYTES } from './format.js';
import { script } from './script.js';

/** A clock that tests drive may stand still, while Redis expires keys by its own. */
const TEST_CLOCK_SLACK_MS = 3_600_000;

/** A writer's marks are the format, the latest mark that is void, and the marks of its latest calls. */
export const MARKS_START = FORMAT.length + 8;
/** Twice as many as can be in flight. */
const MOST_MARKS = 32;
const NO_MARKS = `'${FORMAT}' .. pack('<d', 0)`;

const READ = `
local value, at, total, carry, expires, format, size = latest[index], NEVER, 0, 0, NEVER
if value then
  if #value >= ${STATE_BYTES} then format, at, total, carry, expires, size = unpack_(${STATE}, value) end
  if format ~= '${FORMAT}' or #value ~= ${STATE_BYTES} + size or size % (kind == ${LEASES} and 24 or 16) > 0
    or not (total >= 0 and (at + total + carry + expires) * 0 == 0) then -- NaN or infinite
    unreadable, latest[index], value, at, total, carry, expires = index, false, false, NEVER, 0, 0, NEVER
  end
end`;

/** Left to itself, Redis may write a number with an exponent and then refuse it, so expiries are formatted here. */
const WRITE = `
local wrote, ttl, ttlText
for index = 1, keyCount do
  local key, value = KEYS[index], latest[index]
  if value ~= found[index] then
    wrote = true
    if not value then
      call('DEL', key)
    elseif not ttls[index] and #value == #found[index] then
      call('SETRANGE', key, '0', value)
    elseif not ttls[index] then
      call('SET', key, value, 'KEEPTTL')
    else
      if ttls[index] ~= ttl then
        ttl = ttls[index]
        ttlText = ('%d'):format((ttl < 2 ^ 50 and ttl or 2 ^ 50) + slack + 0.99)
      end
      -- MGET shows a key of another type as missing, and NX tells the two apart.
      if found[index] or not call('SET', key, value, 'PX', ttlText, 'NX') then
        call('SET', key, value, 'PX', ttlText)
        if not found[index] then unreadable = index end
      end
    end
  end
end`;

/**
 * Runs a batch of steps, but only changes the states: decisions are made by running the same steps again
 * in TypeScript, on the states that this returns. `wire.ts` describes its input and its reply.
 * It writes only at the end, since a script that fails is not rolled back.
 */
export const STATE_SCRIPT = script(`
local input, NEVER, wall, slack = ARGV[2], -1 / 0, redisNow, 0
local clock, offset, least, holder, leaseMs, mark, keyCount, first = unpack_('<ddddddH', input)
if clock == clock then wall, slack = clock, ${TEST_CLOCK_SLACK_MS} end
local steady = wall + offset > least and wall + offset or least
local found = call('MGET', unpack(KEYS))
-- The states may be followed by the writer's marks, and by a key that keeps the reply in case this call is sent again.
local marks, replyAt = mark > 0 and (found[keyCount + 1] or ${NO_MARKS}), keyCount + (mark > 0 and 2 or 1)
if found[replyAt] then return found[replyAt] end
if marks and mark <= unpack_('<d', marks, ${FORMAT.length + 1}) then return pack('<d', redisNow) end
local latest, reply, ttls = {unpack(found)}, {unpack(found)}, {}
local seen, unreadable, refusedStep = 0, 0, nil
${HELPERS}

for position = first, #input, 40 do
  local op, kind, index, step, times, amount, bound, window, count = unpack_('<BBHHHdddd', input, position)
  local isUnqueued = kind == ${UNQUEUED}
  if isUnqueued then kind = ${BUCKET} end
  local now = (kind == ${QUOTA} or kind == ${LEASES}) and wall or steady
  ${READ}
  ${ADVANCE}
  ${TURNS_WITHIN}
  if index > seen then
    seen = index
    if not value then
      reply[index] = '-'
    elseif #value > ${STATE_BYTES} then
      reply[index] = pack(${STATE}, '${FORMAT}', at, total, carry, 0, 0)
    end
  end
  local isShort = used + amount * (times - 1) > bound
  -- A log's earlier entries matter to a refusal, to a change of the past, and to an outage once half the limit is in use.
  if kind == ${LOG} and (isShort or step == refusedStep or op > ${Op.charge} or 2 * (used + amount * times) > count)
    and reply[index] ~= '-' then
    reply[index] = found[index]
  end

  local isChanged = op > ${Op.charge}
  if op == ${Op.peek} then
    if isShort then refusedStep = step end
  elseif op <= ${Op.charge} then
    isChanged = used <= bound and step ~= refusedStep and amount > 0
    if isChanged then
      amount = amount * (isShort and math.floor((bound - used) / amount) + 1 or times)
      ${CHARGE}
    end
  elseif op == ${Op.refund} then
    ${REFUND}
  elseif op == ${Op.backdate} then
    ${BACKDATE}
  elseif op == ${Op.release} then
    ${RELEASE}
  else
    total, carry = 0, 0
  end
  if isChanged then
    ${SAVE}
  end
end
${WRITE}

reply = pack('<dH', redisNow, unreadable) .. table.concat(reply, '', 1, keyCount)
if wrote and marks then
  local kept = marks:sub(${MARKS_START + 1}):sub(${-8 * (MOST_MARKS - 1)})
  call('SET', KEYS[keyCount + 1], marks:sub(1, ${MARKS_START}) .. kept .. pack('<d', mark), 'PX', '${MARKS_KEPT_MS}')
end
if wrote and KEYS[replyAt] then call('SET', KEYS[replyAt], reply, 'PX', ('%d'):format(ARGV[1] - redisNow + 1)) end
return reply`);

/** Makes a writer's calls up to the mark in `ARGV[2]` void, unless they have run, and returns its marks. */
export const CONFIRM_SCRIPT = script(`
local made = (call('MGET', KEYS[1])[1] or ''):sub(${MARKS_START + 1})
local marks = '${FORMAT}' .. pack('<d', ARGV[2]) .. made
call('SET', KEYS[1], marks, 'PX', '${MARKS_KEPT_MS}')
return pack('<d', redisNow) .. marks`);
