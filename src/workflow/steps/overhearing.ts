import { subscribe } from 'node:diagnostics_channel';
import { errorMonitor } from 'node:events';
import type { ClientRequest, IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import { type HeardAnswer, type RecordContext, recordContext } from '../../core/record-context.js';
import { type HeardRequest, type RelayedWrite, relayedWrite } from './relayed-writes.js';

// A step may call the relay through any library and throw any error, so its calls are heard where Node reports them.

/** Names and values in turn, an object, or the lines of a head. */
type RawHeaders = readonly unknown[] | Record<string, unknown> | string;

interface UndiciMessage {
  request: { origin: string | URL; method: string; path: string; headers: RawHeaders };
  response: { statusCode: number; headers: RawHeaders };
  error: unknown;
  socket: Socket;
}

interface HttpMessage {
  request: ClientRequest;
  response: IncomingMessage;
}

/** An answer to `fetch` arrives in the async context of its connection, and not of its caller. */
const askers = new WeakMap<object, RecordContext>();
const writes = new WeakMap<object, RelayedWrite>();

let isListening = false;

/** From now on, tells each record of its requests through `fetch` or `node:http`, and of their answers. */
export function overhearCalls(): void {
  if (isListening) return;
  isListening = true;
  subscribe('undici:request:create', (message) => {
    const { request } = message as UndiciMessage;
    const record = recordContext.getStore();
    if (!record) return;
    askers.set(request, record);
    const { origin, method, path, headers } = request;
    sent(record, request, { origin: `${origin}`, method, path, headers: () => pairsOf(headers) });
  });
  // Nothing of the request has been written yet, so it can wait for its note. `node:http` reports a request too late for that.
  subscribe('undici:client:sendHeaders', (message) => {
    const { request, socket } = message as UndiciMessage;
    const noted = writes.get(request)?.noted;
    if (!noted) return;
    socket.cork();
    noted.then(
      () => socket.uncork(),
      (error) => socket.destroy(error),
    );
  });
  subscribe('undici:request:headers', (message) => {
    const { request, response } = message as UndiciMessage;
    answered(askers.get(request), request, response.statusCode, response.headers);
  });
  subscribe('undici:request:error', (message) => {
    const { request, error } = message as UndiciMessage;
    writes.get(request)?.failed(error);
  });
  subscribe('http.client.request.start', (message) => {
    const { request } = message as HttpMessage;
    const record = recordContext.getStore();
    if (!record) return;
    const { protocol, method, path } = request;
    const origin = `${protocol}//${request.getHeader('host')}`;
    const write = sent(record, request, { origin, method, path, headers: () => pairsOf(request.getHeaders()) });
    if (write) request.once(errorMonitor, write.failed);
  });
  subscribe('http.client.response.finish', (message) => {
    const { request, response } = message as HttpMessage;
    answered(recordContext.getStore(), request, response.statusCode!, response.rawHeaders);
  });
}

function sent(record: RecordContext, request: object, heard: HeardRequest): RelayedWrite | undefined {
  const write = relayedWrite(record, heard);
  if (write) writes.set(request, write);
  return write;
}

function answered(record: RecordContext | undefined, request: object, status: number, headers: RawHeaders): void {
  const answer: HeardAnswer = { status, header: (name) => headerIn(headers, name) };
  writes.get(request)?.answered(answer);
  record?.heard?.(answer);
}

function listOf(headers: RawHeaders): readonly (string | Uint8Array)[] {
  if (typeof headers === 'string') return [...headers.matchAll(/^(.+?): (.*)/gm)].flatMap((line) => line.slice(1));
  return (Array.isArray(headers) ? headers : Object.entries(headers).flat()) as (string | Uint8Array)[];
}

function pairsOf(headers: RawHeaders): [name: string, value: string][] {
  const list = listOf(headers);
  return list.flatMap((name, at) => (at % 2 ? [] : [[`${name}`.toLowerCase(), `${list[at + 1]}`]]));
}

function headerIn(headers: RawHeaders, name: string): string | undefined {
  const list = listOf(headers);
  for (let at = 0; at < list.length; at += 2) {
    if (list[at]!.length === name.length && `${list[at]}`.toLowerCase() === name) return `${list[at + 1]}`;
  }
  return undefined;
}
