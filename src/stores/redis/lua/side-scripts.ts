import { SCANNED_AT_ONCE } from '../../shared/listing.js';
import { FORMAT, STATE_BYTES } from './format.js';
import { script } from './script.js';

// The scripts that decide nothing. Each replies with the time, a dot, and text.
// They read with MGET, which unlike GET does not fail on a key of another type.

const REPLY = `pack('<d', redisNow) .. '.'`;

export const WRITE_NOTE = script(`call('SET', KEYS[1], '${FORMAT}' .. ARGV[2], 'PX', ARGV[3]) return ${REPLY}`);

export const READ_NOTE = script(`return ${REPLY} .. (call('MGET', KEYS[1])[1] or '')`);

/** Takes what the first note must be, or nothing for none; how long the notes last; and their texts. */
export const SWAP_NOTES = script(`local found = call('MGET', KEYS[1])[1] or ''
if (found:sub(1, ${FORMAT.length}) == '${FORMAT}' and found:sub(${FORMAT.length + 1}) or '') ~= ARGV[2] then return ${REPLY} end
for index, key in ipairs(KEYS) do call('SET', key, '${FORMAT}' .. ARGV[index + 3], 'PX', ARGV[3]) end
return ${REPLY} .. 'swapped'`);

/**
 * Takes the start of some names as its key, so that a cluster routes it and a client adds its prefix, and a cursor.
 * Replies with a list in JSON: the next cursor, and then for each state the rest of its name, `at` and `total`.
 */
export const SCAN_STATES = script(`local pattern = KEYS[1]:gsub('%p', '\\\\%0') .. '*'
local found = call('SCAN', ARGV[2], 'MATCH', pattern, 'COUNT', ${SCANNED_AT_ONCE})
local items = { '"' .. found[1] .. '"' }
for _, name in ipairs(found[2]) do
  local value = call('MGET', name)[1]
  if value and #value >= ${STATE_BYTES} and value:sub(1, ${FORMAT.length}) == '${FORMAT}' then
    local at, total = unpack_('<dd', value, ${FORMAT.length + 1})
    items[#items + 1] = ('[%s,%.0f,%.0f]'):format(cjson.encode(name:sub(#KEYS[1] + 1)), at, total)
  end
end
return ${REPLY} .. '[' .. table.concat(items, ',') .. ']'`);
