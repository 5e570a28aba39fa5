import { bytesOf, discard } from '../../core/bodies.js';
import type { Amendment } from '../../guard/reader.js';
import { amendedJson } from '../body/amend.js';
import { forgetBody } from './body.js';

// The body of a `Request` cannot be replaced, and `fetch` reads past any member that is redefined. So a handler gets a copy.

const BODY_MEMBERS = ['headers', 'body', 'bodyUsed', 'arrayBuffer', 'blob', 'bytes', 'clone', 'json', 'text'];

const copies = new WeakMap<Request, Request>();
const originals = new WeakMap<Request, Request>();

/** The request to give a handler. */
export const asAmended = <In extends Request>(request: In): In => (copies.get(request) as In) ?? request;

/** The request that guards and the runtime know. */
export const originalOf = <In extends Request>(request: In): In => (originals.get(request) as In) ?? request;

/** Makes the copy of a request that has `text`, amended, as its body, and says whether it did. */
export function amendBody(request: Request, text: string, amendment: Amendment, signal: AbortSignal): boolean {
  const json = amendedJson(text, amendment);
  if (json === undefined) return false;
  const [body, headers] = [bytesOf(json), new Headers(request.headers)];
  if (headers.has('content-length')) headers.set('content-length', `${body.length}`);
  const copy = new Request(request.url, { method: request.method, redirect: request.redirect, headers, body, signal });
  // Runtimes and frameworks add members of their own, such as `cf` and `nextUrl`.
  for (const name of namesIn(request)) {
    if (!BODY_MEMBERS.includes(name) && Reflect.get(copy, name) === undefined) forward(name, copy, request);
  }
  // A framework may hold on to the original. That must never go out without its cap.
  discard(request.body);
  for (const name of BODY_MEMBERS) forward(name, request, copy);
  forgetBody(request);
  copies.set(request, copy);
  originals.set(copy, originalOf(request));
  return true;
}

const namesIn = (object: object | null): string[] =>
  object ? [...Object.getOwnPropertyNames(object), ...namesIn(Object.getPrototypeOf(object))] : [];

function forward(name: string, from: Request, to: Request): void {
  const get = (): unknown => {
    const member = Reflect.get(to, name);
    return typeof member === 'function' ? member.bind(to) : member;
  };
  Object.defineProperty(from, name, { get, set: (value) => Reflect.set(to, name, value), configurable: true });
}
