// The twin of `limits/algorithms`, as parts of the state script.
// A script builds its functions anew on every call, and a table per key costs as much as the arithmetic.
// So the parts are pasted into one loop, where they share the variables that `state-script.ts` declares.
import { EXACT_UP_TO, SLICES } from '../../../limits/algorithms/sliding-log.js';
import { isUnqueued } from '../../../limits/algorithms/spacing.js';
import type { Limit, LimitKind } from '../../../limits/limit.js';
import { Op } from '../../shared/step.js';
import { FORMAT, STATE, STATE_BYTES } from './format.js';

export const [LOG, BUCKET, QUOTA, LEASES, UNQUEUED] = [1, 2, 5, 7, 8];
const [WINDOW, FIXED, PAUSE] = [3, 4, 6];

const KIND_CODES: Readonly<Record<LimitKind, number>> = {
  'sliding-log': LOG,
  'token-bucket': BUCKET,
  'leaky-bucket': BUCKET,
  'sliding-window': WINDOW,
  'fixed-window': FIXED,
  quota: QUOTA,
  pause: PAUSE,
  concurrency: LEASES,
};

export const kindCodeOf = (limit: Limit): number => (isUnqueued(limit) ? UNQUEUED : KIND_CODES[limit.kind]);

export const HELPERS = `
local function scaleDown(a, b, divisor)
  local exact = a * b / divisor
  if a * b < 2 ^ 53 then return exact - exact % 1 end
  local part = math.fmod(a, divisor)
  local whole, result, left = (a - part) / divisor, 0, 0
  while b >= 1 do
    if b % 2 == 1 then
      result, left = result + whole, left + part
      if left >= divisor then result, left = result + 1, left - divisor end
    end
    b, whole, part = math.floor(b / 2), whole * 2, part * 2
    if part >= divisor then whole, part = whole + 1, part - divisor end
  end
  return result
end

local function shareEntry(earlier, later, window, count)
  if count <= ${EXACT_UP_TO} then return earlier == later end
  earlier, later = earlier * ${SLICES} / window, later * ${SLICES} / window
  return earlier - earlier % 1 == later - later % 1
end`;

/**
 * In a log, `at` and `carry` are the latest entry and `rest` holds the earlier ones.
 * In leases, they are this holder's end and count, and `rest` holds those of the other holders.
 */
export const ADVANCE = `
local rest, used = '', total
if kind == ${LOG} then
  if at <= now - window then at, total, carry = NEVER, 0, 0 end
  for from = ${STATE_BYTES + 1}, total > 0 and #value or 0, 16 do
    local time, spent = unpack_('<dd', value, from)
    if time > now - window then rest = value:sub(from) break end
    total = total - spent
  end
  used = total
elseif kind == ${BUCKET} then
  if total > 0 and now > at then used = total - scaleDown(now - at, carry, window) end
  if used <= 0 then at, total, carry, used = NEVER, 0, 0, 0 end
elseif kind == ${WINDOW} then
  local start = now - now % window
  if now - at >= window then at, total, carry = start, 0, start - at == window and total or 0 end
  used = total + carry - (now > at and scaleDown(carry, now - at, window) or 0)
elseif kind == ${LEASES} then
  at, total, carry = NEVER, 0, 0
  for from = ${STATE_BYTES + 1}, value and #value or 0, 24 do
    local ends, held, owner = unpack_('<ddd', value, from)
    if ends > now then
      total = total + held
      if owner == holder then at, carry = ends, held else rest = rest .. value:sub(from, from + 23) end
    end
  end
  used = total
elseif now >= at then
  at, total, carry, used = NEVER, 0, 0, 0
elseif kind == ${PAUSE} then
  used = 1
end`;

/** A leaky bucket without a queue also has room for the turns that come before the next millisecond. */
export const TURNS_WITHIN = `
if isUnqueued and op <= ${Op.charge} and bound >= 0 then
  local elapsed = carry == count and now > at and (now - at) % window or 0
  bound = bound + (count - 1 - scaleDown(window - elapsed - 1, count, window) - scaleDown(elapsed, count, window))
end`;

export const CHARGE = `
if kind == ${LOG} then
  local time = at > now and at or now
  if total > 0 and not shareEntry(at, time, window, count) then rest, carry = rest .. pack('<dd', at, carry), 0 end
  at, carry = time, carry + amount
elseif kind == ${BUCKET} then
  if carry ~= count then at, total, carry = at > now and at or now, used, count end
elseif kind == ${FIXED} then
  if now >= at then at, carry = now - now % window + window, now end
elseif kind == ${QUOTA} then
  if now >= at then at, carry = now < window and window or count, now end
elseif kind == ${LEASES} then
  at, carry = now + leaseMs, carry + amount
elseif kind == ${PAUSE} then
  at, total, amount = math.max(at, math.min(now + amount, 2 ^ 53)), 1, 0
end
total = total + amount`;

export const REFUND = `
local chargedAt = bound
if kind == ${LOG} then
  local log = rest .. pack('<dd', at, carry)
  local from = #log - 15
  while from > 1 and unpack_('<d', log, from - 16) >= chargedAt do from = from - 16 end
  local time, spent = unpack_('<dd', log, from)
  if at >= chargedAt and shareEntry(chargedAt, time, window, count) then
    amount = math.min(amount, spent)
    log = log:sub(1, from - 1) .. (amount < spent and pack('<dd', time, spent - amount) or '') .. log:sub(from + 16)
    total, rest = total - amount, log:sub(1, -17)
    if #log > 0 then at, carry = unpack_('<dd', log, #log - 15) end
  end
elseif kind == ${PAUSE} then
  -- A pause is not given back.
elseif chargedAt >= ((kind == ${FIXED} or kind == ${QUOTA}) and carry or at) then
  if kind == ${BUCKET} and amount >= used then amount = total end
  total = math.max(0, total - amount)
elseif kind == ${WINDOW} and chargedAt >= at - window then
  carry = math.max(0, carry - amount)
end`;

export const BACKDATE = `
local chargedAt = math.min(bound, now)
if kind == ${WINDOW} then
  if chargedAt >= at then total = total + amount elseif chargedAt >= at - window then carry = carry + amount end
elseif chargedAt > now - window then
  local log, from, spent, skipped = total > 0 and rest .. pack('<dd', at, carry) or '', 1, amount, 0
  while from < #log do
    local time, held = unpack_('<dd', log, from)
    if shareEntry(time, chargedAt, window, count) then chargedAt, spent, skipped = math.max(time, chargedAt), held + amount, 16 end
    if time >= chargedAt or skipped > 0 then break end
    from = from + 16
  end
  log = log:sub(1, from - 1) .. pack('<dd', chargedAt, spent) .. log:sub(from + skipped)
  total, rest = total + amount, log:sub(1, -17)
  at, carry = unpack_('<dd', log, #log - 15)
end`;

export const RELEASE = `
local least, most = window, count
local held = math.max(least, math.min(most, carry - amount))
at, total, carry = now + leaseMs, total - carry + held, held`;

/** Setting an expiry costs as much as the write, so a busy key gets a little more than it needs, and less often. */
export const SAVE = `
local ends, spare = at, 0
if kind == ${LOG} then
  ends, spare = at + window, window / ${SLICES}
elseif kind == ${BUCKET} then
  ends = at + total * window / carry + 1
  spare = (ends < now + window and now + window - ends or 0) + window / ${SLICES}
elseif kind == ${WINDOW} then
  ends = at + 2 * window
elseif kind == ${LEASES} and carry > 0 then
  rest = rest .. pack('<ddd', at, carry, holder)
end
if total == 0 and (kind ~= ${WINDOW} or carry == 0) then
  latest[index] = false
else
  if ends > expires then expires, ttls[index] = ends + spare, ends + spare - now end
  value = pack(${STATE}, '${FORMAT}', at, total, carry, expires, #rest)
  latest[index] = rest == '' and value or value .. rest
end`;
