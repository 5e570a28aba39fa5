import type { Counts } from './counts.js';
import { parseObject } from './request.js';

/** Within a JSON string the quotes would be escaped, so generated text cannot match. */
const MEMBER = /"usage(?:Metadata)?"\s*:\s*(?=\{)|"service_tier"\s*:\s*"(\w+)"/g;
/** As in the first of `choices`. Anything deeper is the caller's or the model's, such as a tool's schema or input. */
const DEEPEST_USAGE = 3;
const LONGEST_USAGE = 8192;

interface Found {
  readonly depth: number;
  readonly end: number;
  /** Undefined for a usage object, which starts at `end`. */
  readonly tier: string | undefined;
}

/**
 * The last of the outermost usage objects in the end of some JSON, with the `service_tier` that stands beside it.
 * Parsing all of it would double the caller's work.
 */
export function countsIn(json: string): Counts | undefined {
  if (!json.includes('"usage')) return undefined;
  const members = membersIn(json);
  let usage: Found | undefined;
  for (const each of members) if (!each.tier && each.depth <= (usage?.depth ?? DEEPEST_USAGE)) usage = each;
  if (usage === undefined) return undefined;
  const counts = objectAt(json, usage.end);
  const tier = members.find(({ tier, depth }) => tier && depth === usage.depth)?.tier;
  return counts && tier ? { ...counts, service_tier: tier } : counts;
}

/** The start of the JSON may be missing, so a member's depth is how many levels close after it. */
function membersIn(json: string): Found[] {
  const members: Found[] = [];
  let depth = 0;
  for (const match of json.matchAll(MEMBER)) {
    depth += levelsOpened(json, members.at(-1)?.end ?? match.index, match.index);
    members.push({ depth, end: match.index + match[0].length, tier: match[1] });
  }
  const last = depth + levelsOpened(json, members.at(-1)?.end ?? json.length, json.length);
  return members.map((each) => ({ ...each, depth: each.depth - last }));
}

/** Less those that close. `from` is outside any string. */
function levelsOpened(json: string, from: number, to: number): number {
  let levels = 0;
  for (let at = from; at < to; at++) {
    const character = json[at];
    if (character === '{' || character === '[') levels++;
    else if (character === '}' || character === ']') levels--;
    else if (character === '"') for (at++; at < to && json[at] !== '"'; at++) if (json[at] === '\\') at++;
  }
  return levels;
}

function objectAt(json: string, start: number): Counts | undefined {
  for (let at = start, depth = 0; at < start + LONGEST_USAGE; at++) {
    if (json[at] === '{') depth++;
    else if (json[at] === '}' && --depth === 0) return parseObject(json.slice(start, at + 1));
  }
  return undefined;
}
