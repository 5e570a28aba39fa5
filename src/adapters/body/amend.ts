import { textOf } from '../../core/bodies.js';
import type { Amendment } from '../../guard/reader.js';
import { withMembers } from '../../wire/llm/edit-json.js';
import { type Members, parseObject } from '../../wire/llm/request.js';
import { isRaw } from './raw.js';

/** Undefined if the text is no JSON, as in a form. */
export function amendedJson(text: string, amendment: Amendment): string | undefined {
  const body = parseObject(text);
  return body && withMembers(text, body, amendment(body));
}

/** Amends what a parser has left in `request.body`, and keeps its type: an object, text or bytes. */
export function amendParsed(request: { body?: unknown; headers: Members }, amendment: Amendment): void {
  const { body, headers } = request;
  const json = isRaw(body)
    ? amendedJson(textOf(body), amendment)
    : JSON.stringify(Object.assign(body as Members, amendment(body as Members)));
  if (json === undefined) return;
  if (isRaw(body)) request.body = typeof body === 'string' ? json : Buffer.from(json);
  // A handler may pass the headers on too.
  if (headers['content-length']) headers['content-length'] = `${Buffer.byteLength(json)}`;
}
