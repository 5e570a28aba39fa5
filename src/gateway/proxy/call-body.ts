import type { IncomingMessage } from 'node:http';
import { textOf } from '../../core/bodies.js';
import { without } from '../../server/forwarding/headers.js';
import { ASKS_FOR_USAGE, type LlmCall } from '../../wire/llm/call.js';
import { cappedAt, type MemberPath, memberAt, namesTouchedBy } from '../../wire/llm/cap.js';
import { withMembers } from '../../wire/llm/edit-json.js';
import { type Members, parseObject } from '../../wire/llm/request.js';

const OPENING_BRACE = 0x7b;
const OF_ANSWER = new Set(['accept-encoding']);
const OF_BOTH = new Set([...OF_ANSWER, 'content-length', 'content-encoding']);

/** A call's headers, asking for an answer whose usage can be read, and without those of a body that has been changed. */
export function forMetering({ headers: asked }: IncomingMessage, headers: string[], isChanged: boolean): string[] {
  if (!isChanged && asked['accept-encoding'] === undefined) return headers;
  return [...without(headers, isChanged ? OF_BOTH : OF_ANSWER), 'accept-encoding', 'identity'];
}

/** The JSON object of a call, with `include_usage` if it lacks that, and with `cap`. Undefined if it needs neither. */
export function meteredBody(bytes: Uint8Array, call: LlmCall, cap: number | undefined): Buffer | undefined {
  const isCapped = cap !== undefined && call.capPath !== undefined;
  if (!(call.lacksUsage || isCapped) || !isJson(bytes)) return undefined;
  const asking = call.lacksUsage
    ? withMember(bytes, ASKS_FOR_USAGE, (body, path) => memberAt(body, path, true))
    : undefined;
  return isCapped ? withMember(asking ?? bytes, call.capPath!, (body, path) => cappedAt(body, path, cap)) : asking;
}

/** A call may also come as a form. */
const isJson = (bytes: Uint8Array): boolean => bytes[0] === OPENING_BRACE || textOf(bytes).trimStart().startsWith('{');

/** Where it can, it leaves the caller's own bytes as they are. */
function withMember(bytes: Uint8Array, path: MemberPath, set: (body: Members, path: MemberPath) => Members): Buffer {
  const json = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  // A name may also be written with escapes, and must not come twice.
  if (namesTouchedBy(path).some((name) => json.includes(`"${name}"`)) || /\\u00[5-7]/.test(json.toString('latin1'))) {
    const text = textOf(json);
    const body = parseObject(text)!;
    return Buffer.from(withMembers(text, body, set(body, path)));
  }
  const added = JSON.stringify(set({}, path)).slice(1);
  return Buffer.concat([json.subarray(0, json.lastIndexOf('}')), Buffer.from(`,${added}`)]);
}
