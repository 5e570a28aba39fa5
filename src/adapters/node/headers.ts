import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import type { Verdict } from '../../guard/verdict.js';
import { EXPOSE_HEADERS, mergeExposed } from '../../wire/write-headers.js';

const OUR_HEADER = /limit|^retry-after$|^cache-control$/i;

/**
 * Adds a verdict's headers to a response whose head is written by one `writeHead(status, object)`, as Hono's is.
 * A `Headers` object costs more than the whole decision, and so does `setHeader`, which puts that call on a slow path.
 */
export function addToHead(response: ServerResponse, { headers, exposed }: Verdict): void {
  if (exposed !== undefined) expose(response, exposed, 'setHeader');
  if (headers.length === 0) return;
  const writeHead = response.writeHead as (...args: unknown[]) => ServerResponse;
  response.writeHead = (status: number, own?: unknown, more?: unknown) => {
    const list = exposed !== undefined ? undefined : joined(headers, own);
    if (list) return writeHead.call(response, status, list);
    for (let index = 0; index < headers.length; index += 2) response.setHeader(headers[index]!, headers[index + 1]!);
    return writeHead.call(response, status, byName(own), byName(more));
  };
}

/** Both as one flat list. Nothing if `own` is no object of headers, or may replace one of ours. */
function joined(headers: readonly string[], own: unknown): unknown[] | undefined {
  if (typeof own !== 'object' || Array.isArray(own)) return undefined;
  const list: unknown[] = headers.slice();
  for (const name in own) {
    if (OUR_HEADER.test(name)) return undefined;
    list.push(name, (own as OutgoingHttpHeaders)[name]);
  }
  return list;
}

/** Once any header is set, `writeHead` throws for a list of pairs, and on Node 20 drops a flat list's repeated names. */
export function keepHeaderLists(response: ServerResponse): void {
  // Middleware that wraps it, as `compression` does, sets such lists itself.
  if (!Object.hasOwn(response, 'writeHead')) response.writeHead = writeHeadByName;
}

function writeHeadByName(this: ServerResponse, status: number, own?: unknown, more?: unknown): ServerResponse {
  return Object.getPrototypeOf(this).writeHead.call(this, status, byName(own), byName(more));
}

/** A list of headers as an object, with all the values of each name. Anything else stays as it is. */
function byName(own: unknown): unknown {
  if (!Array.isArray(own)) return own;
  const list = Array.isArray(own[0]) ? own.flat() : own;
  const entries = new Map<string, [name: string, value: unknown]>();
  for (let at = 0; at < list.length; at += 2) {
    const name = String(list[at]).toLowerCase();
    const earlier = entries.get(name);
    entries.set(name, [list[at], earlier ? [earlier[1], list[at + 1]].flat() : list[at + 1]]);
  }
  return Object.fromEntries(entries.values());
}

type Setter = (name: string, value: string) => unknown;

/** Adds to the exposed headers, also if CORS middleware further on sets its own list through the method `setter`. */
export function expose<Name extends string>(
  response: Record<Name, Setter> & { getHeader(name: string): unknown },
  names: string,
  setter: Name,
): void {
  const setters: Record<Name, Setter> = response;
  const set = setters[setter];
  setters[setter] = (name, value): unknown => {
    const isList = name.length === EXPOSE_HEADERS.length && name.toLowerCase() === EXPOSE_HEADERS.toLowerCase();
    return set.call(response, name, isList ? mergeExposed(value, names) : value);
  };
  setters[setter](EXPOSE_HEADERS, `${response.getHeader(EXPOSE_HEADERS) ?? ''}`);
}

/** `@hono/node-ws` ends a refused handshake with the status alone. This adds the headers that such an answer lacks. */
export function addToHandshakeAnswer(socket: Duplex, { headers }: Verdict): void {
  const end = socket.end.bind(socket) as (...args: unknown[]) => Duplex;
  socket.end = (answer?: unknown, ...rest: unknown[]) => {
    if (typeof answer !== 'string' || !answer.startsWith('HTTP/1.1 ')) return end(answer, ...rest);
    const written = answer.toLowerCase();
    const lines = headers.map((name, at) =>
      at % 2 === 0 && !written.includes(`\r\n${name.toLowerCase()}:`) ? `${name}: ${headers[at + 1]}\r\n` : '',
    );
    return end(
      answer.replace('\r\n', () => `\r\n${lines.join('')}`),
      ...rest,
    );
  };
}
