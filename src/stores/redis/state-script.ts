import { EXACT_UP_TO, SLICES } from '../../limits/algorithms/sliding-log.js';
import type { LimitKind } from '../../limits/limit.js';
import { script } from './script.js';

export const Op = { take: 1, peek: 2, charge: 3, refund: 4, reset: 5, release: 6 } as const;
export type Op = (typeof Op)[keyof typeof Op];

const [LOG, BUCKET, WINDOW, FIXED, QUOTA, PAUSE, LEASES] = [1, 2, 3, 4, 5, 6, 7];

export const KIND_CODES: Readonly<Record<LimitKind, number>> = {
  'sliding-log': LOG,
  'token-bucket': BUCKET,
  'leaky-bucket': BUCKET,
  'sliding-window': WINDOW,
  'fixed-window': FIXED,
  quota: QUOTA,
  pause: PAUSE,
  concurrency: LEASES,
};

/** The first bytes of every stored state. The digit is the version of the format. */
export const FORMAT = 'rp1';

/** A clock that tests drive may stand still, while Redis expires keys by its own. */
const TEST_CLOCK_SLACK_MS = 3_600_000;

/**
 * The twin of `limits/algorithms`, cut down to the change of state: decisions are made by running the same steps again
 * in TypeScript, on the states that this returns. `wire.ts` describes its input and its reply.
 * It reads everything, then changes tables, and only then writes, since a script that fails is not rolled back.
 */
export const STATE_SCRIPT = script(`
local input, sub, NEVER = ARGV[2], string.sub, -1 / 0
local clock, holder, leaseMs, keyCount, position = unpack_('<dddH', input)
local slack = 0
if clock == clock then now, slack = clock, ${TEST_CLOCK_SLACK_MS} end
local values = call('MGET', unpack(KEYS))
-- One more key than there are states keeps the reply, in case the client sends this call again.
if values[keyCount + 1] then return values[keyCount + 1] end
-- A log's older entries matter only to a refusal or a refund, so only then are they shown in the reply.
local states, olderEntries, shown, reply, unreadable = {}, {}, {}, {''}, 0

-- a * b / divisor, rounded down, exactly.
local function scaleDown(a, b, divisor)
  local product = a * b
  if product < 2 ^ 53 then
    product = product / divisor
    return product - product % 1
  end
  local rest = math.fmod(a, divisor)
  local whole, result, left = (a - rest) / divisor, 0, 0
  while b >= 1 do
    if b % 2 == 1 then
      result, left = result + whole, left + rest
      if left >= divisor then result, left = result + 1, left - divisor end
    end
    b, whole, rest = math.floor(b / 2), whole * 2, rest * 2
    if rest >= divisor then whole, rest = whole + 1, rest - divisor end
  end
  return result
end

local function usedOf(kind, at, total, carry, window)
  if now > at and total + carry > 0 then
    if kind == ${BUCKET} then return total - scaleDown(now - at, carry, window) end
    if kind == ${WINDOW} then return total + carry - scaleDown(carry, now - at, window) end
  end
  if kind == ${PAUSE} then return now < at and 1 or 0 end
  return kind == ${WINDOW} and total + carry or total
end

local function shareEntry(earlier, later, window, count)
  if earlier == later then return true end
  if count <= ${EXACT_UP_TO} then return false end
  earlier, later = earlier * ${SLICES} / window, later * ${SLICES} / window
  return earlier - earlier % 1 == later - later % 1
end

-- Reads a state and drops what has run out. In a log, at and carry are the latest entry and rest holds the others.
-- In leases, at and carry are this holder's end and count, and rest holds those of other holders.
local function load(index, kind, window)
  local value, at, total, carry, rest, broken = values[index], NEVER, 0, 0, '', false
  if value then
    local size, format = #value
    if size >= 27 then format, at, total, carry = unpack_('<c3ddd', value) end
    local whole = kind == ${LOG} and size % 16 == 11 or kind == ${LEASES} and size % 24 == 3 or size == 27
    if format ~= '${FORMAT}' or not (whole and at - at == 0 and total >= 0 and carry - carry == 0) then
      at, total, carry, broken, unreadable = NEVER, 0, 0, true, index
    elseif kind == ${LOG} then
      local from = 28
      while from < size and at > now - window do
        local time, amount = unpack_('<dd', value, from)
        if time > now - window then rest = sub(value, from) break end
        from, total = from + 16, total - amount
      end
    elseif kind == ${LEASES} then
      at, total, carry = NEVER, 0, 0
      for from = 4, size, 24 do
        local ends, count, owner = unpack_('<ddd', value, from)
        if ends > now then
          total = total + count
          if owner == holder then at, carry = ends, count else rest = rest .. sub(value, from, from + 23) end
        end
      end
    end
  end
  if kind == ${WINDOW} and now - at >= window then
    local start = now - now % window
    at, total, carry = start, 0, start - at == window and total or 0
  end
  local used = usedOf(kind, at, total, carry, window)
  if kind == ${LOG} and at <= now - window or kind == ${BUCKET} and used <= 0
    or (kind == ${FIXED} or kind == ${QUOTA}) and now >= at then
    at, total, carry, used = NEVER, 0, 0, 0
  end
  reply[index + 1] = pack('<ddd', at, total, carry)
  olderEntries[index] = rest
  local state = {
    kind = kind, window = window, at = at, total = total, carry = carry, used = used, rest = rest, changed = broken,
  }
  states[index] = state
  return state
end

local function charge(state, amount, window, count)
  local kind, at = state.kind, state.at
  if kind == ${LOG} then
    local time = at > now and at or now
    if state.total > 0 and not shareEntry(at, time, window, count) then
      state.rest, state.carry = state.rest .. pack('<dd', at, state.carry), 0
    end
    state.at, state.carry = time, state.carry + amount
  elseif kind == ${BUCKET} then
    if state.carry ~= count then state.at, state.total, state.carry = at > now and at or now, state.used, count end
  elseif kind == ${FIXED} then
    if now >= at then state.at, state.carry = now - now % window + window, now end
  elseif kind == ${QUOTA} then
    if now >= at then state.at, state.carry = now < window and window or count, now end
  elseif kind == ${LEASES} then
    state.at, state.carry = now + leaseMs, state.carry + amount
  elseif kind == ${PAUSE} then
    state.at, state.used, state.changed = math.max(at, now + amount), 1, true
    return
  end
  state.total, state.used, state.changed = state.total + amount, state.used + amount, true
end

local function refund(state, amount, chargedAt, window, count)
  local kind, at, total, carry = state.kind, state.at, state.total, state.carry
  if kind == ${LOG} then
    if at < chargedAt then return end
    local log = state.rest .. pack('<dd', at, carry)
    local from = #log - 15
    while from > 1 and unpack_('<d', log, from - 16) >= chargedAt do from = from - 16 end
    local time, spent = unpack_('<dd', log, from)
    if not shareEntry(chargedAt, time, window, count) then return end
    amount = math.min(amount, spent)
    log = sub(log, 1, from - 1) .. (amount < spent and pack('<dd', time, spent - amount) or '') .. sub(log, from + 16)
    total, state.rest = total - amount, sub(log, 1, -17)
    if #log > 0 then at, carry = unpack_('<dd', log, #log - 15) end
  elseif chargedAt >= ((kind == ${FIXED} or kind == ${QUOTA}) and carry or at) then
    total = math.max(0, total - amount)
  elseif kind == ${WINDOW} and chargedAt >= at - window then
    carry = math.max(0, carry - amount)
  end
  state.at, state.total, state.carry, state.used = at, total, carry, usedOf(kind, at, total, carry, window)
  state.changed = true
end

local CLAIM, CLAIM_BYTES = '<BBHHHdddd', 40
while position < #input do
  local op, kind, index, size, times, amount, bound, window, count, after = unpack_(CLAIM, input, position)
  local state = states[index] or load(index, kind, window)
  if op == ${Op.take} and size == 1 and state.used <= bound then
    if amount > 0 then
      if state.used + amount * (times - 1) > bound then
        times, shown[index] = math.floor((bound - state.used) / amount) + 1, kind == ${LOG}
      end
      charge(state, amount * times, window, count)
    end
  elseif op <= ${Op.charge} then
    after = position + size * CLAIM_BYTES
    local fits = op ~= ${Op.peek}
    for claim = position, after - 1, CLAIM_BYTES do
      op, kind, index, size, times, amount, bound, window = unpack_(CLAIM, input, claim)
      if (states[index] or load(index, kind, window)).used > bound then fits = false end
    end
    for claim = position, after - 1, CLAIM_BYTES do
      op, kind, index, size, times, amount, bound, window, count = unpack_(CLAIM, input, claim)
      if not fits then
        shown[index] = kind == ${LOG}
      elseif amount > 0 then
        charge(states[index], amount, window, count)
      end
    end
  elseif op == ${Op.release} then
    local held = math.max(window, math.min(count, state.carry - amount))
    state.total = state.total - state.carry + held
    state.at, state.carry, state.used, state.changed = now + leaseMs, held, state.total, true
  else
    shown[index] = kind == ${LOG}
    if op == ${Op.refund} then refund(state, amount, bound, window, count) end
    if op == ${Op.reset} or state.used <= 0 then
      state.at, state.total, state.carry, state.used, state.rest, state.changed = NEVER, 0, 0, 0, '', true
      if kind == ${WINDOW} then state.at = now - now % window end
    end
  end
  position = after
end

local ttl, ttlText, wrote
for index = 1, keyCount do
  local state = states[index]
  if shown[index] then reply[#reply + 1] = pack('<HI4', index, #olderEntries[index]) .. olderEntries[index] end
  wrote = wrote or state.changed
  if state.changed and state.used == 0 then
    call('DEL', KEYS[index])
  elseif state.changed then
    local kind, ends, window, value = state.kind, state.at, state.window
    if kind == ${LEASES} then
      value = '${FORMAT}' .. state.rest .. (state.carry > 0 and pack('<ddd', ends, state.carry, holder) or '')
      for from = 4, #value, 24 do ends = math.max(ends, (unpack_('<d', value, from))) end
    else
      value = pack('<c3ddd', '${FORMAT}', ends, state.total, state.carry) .. state.rest
      if kind == ${LOG} then ends = ends + window
      elseif kind == ${WINDOW} then ends = ends + 2 * window
      elseif kind == ${BUCKET} then ends = math.max(now + window, ends + state.total * window / state.carry + 1) end
    end
    -- Left to itself, Redis may write a number with an exponent, and then refuse it.
    if ends - now ~= ttl then ttl, ttlText = ends - now, string.format('%.0f', math.min(ends - now, 2 ^ 50) + slack) end
    -- MGET shows a key of another type as missing.
    if values[index] then
      call('SET', KEYS[index], value, 'PX', ttlText)
    elseif not call('SET', KEYS[index], value, 'PX', ttlText, 'NX') then
      unreadable = index
      call('SET', KEYS[index], value, 'PX', ttlText)
    end
  end
end
reply[1] = stamp .. pack('<H', unreadable)
reply = table.concat(reply)
if KEYS[keyCount + 1] and wrote then
  call('SET', KEYS[keyCount + 1], reply, 'PX', string.format('%.0f', ARGV[1] - unpack_('<d', stamp) + 1))
end
return reply`);
