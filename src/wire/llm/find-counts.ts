import type { Counts } from './counts.js';
import { parseObject } from './request.js';

/** Within a JSON string the quotes would be escaped, so generated text cannot match. */
const MEMBER = /"usage(?:Metadata)?"\s*:\s*(?=\{)|"service_tier"\s*:\s*"(\w+)"/g;
/** As in the first of `choices`. Anything deeper is the caller's or the model's, such as a tool's schema or input. */
const DEEPEST_USAGE = 3;
const LONGEST_USAGE = 8192;

interface Found {
  depth: number;
  readonly end: number;
  /** Undefined for a usage object, which starts at `end`. */
  readonly tier: string | undefined;
}

interface Stop {
  /** How many have opened on the way, less those that have closed. */
  readonly levels: number;
  /** It is never within an escape or a match of `MEMBER`. */
  readonly end: number;
  readonly isInString: boolean;
}

/** The counts in the end of some JSON. */
export const countsIn = (json: string): Counts | undefined => usageIn(json) ?? ollamaCountsIn(json);

/** They are among the last members of the answer itself. From any deeper place, the rest would not parse. */
function ollamaCountsIn(json: string): Counts | undefined {
  const start = json.lastIndexOf('"prompt_eval_count"');
  return start < 0 ? undefined : parseObject(`{${json.slice(start)}`);
}

/**
 * The last of the outermost usage objects in the end of some JSON, with the `service_tier` that stands beside it.
 * Parsing all of it would double the caller's work.
 */
function usageIn(json: string): Counts | undefined {
  if (!json.includes('"usage')) return undefined;
  const { members } = scan(json, json.length);
  const usage = lastOutermost(members.filter(({ tier }) => !tier));
  if (usage === undefined || usage.depth > DEEPEST_USAGE) return undefined;
  const counts = objectAt(json, usage.end);
  const tier = members.find(({ tier, depth }) => tier && depth === usage.depth)?.tier;
  return counts && tier ? { ...counts, service_tier: tier } : counts;
}

/**
 * The last `length` characters of some JSON, after a short stand-in for the rest in which `countsIn` finds the same.
 * Mistral and others put the usage before the answer, however long that is.
 */
export function shortened(json: string, length: number): string {
  const { members, stop } = scan(json, json.length - length);
  const kept = [lastOutermost(members.filter(({ tier }) => !tier)), lastOutermost(members.filter(({ tier }) => tier))];
  const standIns = kept.map((member) => {
    if (member === undefined) return '';
    const { tier, depth } = member;
    const text = tier ? `"service_tier":"${tier}"` : `"usage":${JSON.stringify(objectAt(json, member.end) ?? {})}`;
    return `${brackets(depth)}${text}${brackets(-depth)}`;
  });
  return `${standIns.join('')}${stop.isInString ? '"' : ''}${json.slice(stop.end)}`;
}

/** They open so many levels, or close them. */
const brackets = (levels: number): string => (levels > 0 ? '[' : ']').repeat(Math.abs(levels));

function lastOutermost(members: readonly Found[]): Found | undefined {
  let found: Found | undefined;
  for (const each of members) if (found === undefined || each.depth <= found.depth) found = each;
  return found;
}

/**
 * The members that begin before `until`. The start of the JSON may be missing, so a member's depth is how many levels
 * close between it and the place where the scan stops.
 */
function scan(json: string, until: number): { stop: Stop; members: Found[] } {
  const members: Found[] = [];
  let depth = 0;
  // `matchAll` would copy the expression each time, which takes longer than the search.
  MEMBER.lastIndex = 0;
  for (let match = MEMBER.exec(json); match && match.index < until; match = MEMBER.exec(json)) {
    depth += walk(json, members.at(-1)?.end ?? match.index, match.index).levels;
    members.push({ depth, end: match.index + match[0].length, tier: match[1] });
  }
  const stop = walk(json, members.at(-1)?.end ?? until, until);
  for (const member of members) member.depth -= depth + stop.levels;
  return { stop, members };
}

/** `from` is outside any string. */
function walk(json: string, from: number, to: number): Stop {
  let [levels, at, isInString] = [0, from, false];
  for (; at < to; at++) {
    const character = json[at];
    if (character === '"') isInString = !isInString;
    else if (isInString) at += character === '\\' ? 1 : 0;
    else if (character === '{' || character === '[') levels++;
    else if (character === '}' || character === ']') levels--;
  }
  return { levels, end: at, isInString };
}

function objectAt(json: string, start: number): Counts | undefined {
  for (let at = start, depth = 0; at < start + LONGEST_USAGE; at++) {
    if (json[at] === '{') depth++;
    else if (json[at] === '}' && --depth === 0) return parseObject(json.slice(start, at + 1));
  }
  return undefined;
}
