import type { Members } from './request.js';

const isObject = (value: unknown): value is Members =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

/**
 * Sets `members` in the text of an object, which `body` was parsed from. All other values keep their text, since a
 * parsed number may have lost digits. An object is merged into the one that it replaces, and undefined removes a member.
 */
export function withMembers(json: string, body: Members, members: Members): string {
  const texts = valuesIn(json);
  for (const [name, value] of Object.entries(members)) {
    const old = body[name];
    if (value === old) continue;
    const isMerged = isObject(old) && isObject(value);
    if (value === undefined) texts.delete(name);
    else texts.set(name, isMerged ? withMembers(texts.get(name)!, old, value) : JSON.stringify(value));
  }
  return `{${Array.from(texts, ([name, text]) => `${JSON.stringify(name)}:${text}`).join(',')}}`;
}

/** The text of each member's value, in a well-formed object. */
function valuesIn(json: string): Map<string, string> {
  const texts = new Map<string, string>();
  let [depth, start, colon] = [0, 0, 0];
  for (let at = 0; at < json.length; at++) {
    const character = json[at];
    if (character === '"') at = closingQuote(json, at);
    else if (character === '{' || character === '[') depth++;
    if (depth === 1 && character === ':') colon = at;
    else if (depth === 1 && (character === '{' || character === ',' || character === '}')) {
      if (colon > start) texts.set(JSON.parse(json.slice(start + 1, colon)), json.slice(colon + 1, at).trim());
      start = at;
    }
    if (character === '}' || character === ']') depth--;
  }
  return texts;
}

function closingQuote(json: string, opening: number): number {
  let at = opening + 1;
  while (at < json.length && json[at] !== '"') at += json[at] === '\\' ? 2 : 1;
  return at;
}
