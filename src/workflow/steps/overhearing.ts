import { subscribe } from 'node:diagnostics_channel';
import type { IncomingMessage } from 'node:http';
import { type RecordContext, recordContext } from '../../core/record-context.js';

// A step may call the relay through any library and throw any error, so its answers are heard where Node reports them.

interface UndiciMessage {
  request: object;
  /** Over HTTP/1.1, `headers` has names and values in turn. */
  response: { statusCode: number; headers: readonly unknown[] | Record<string, unknown> };
}

/** An answer to `fetch` arrives in the async context of its connection, and not of its caller. */
const askers = new WeakMap<object, RecordContext>();

let isListening = false;

/** From now on, tells each record of the answers to its requests through `fetch` or `node:http`. */
export function overhearAnswers(): void {
  if (isListening) return;
  isListening = true;
  subscribe('undici:request:create', (message) => {
    const record = recordContext.getStore();
    if (record) askers.set((message as UndiciMessage).request, record);
  });
  subscribe('undici:request:headers', (message) => {
    const { request, response } = message as UndiciMessage;
    askers.get(request)?.heard?.({ status: response.statusCode, header: (name) => headerIn(response.headers, name) });
  });
  subscribe('http.client.response.finish', (message) => {
    const { statusCode, rawHeaders } = (message as { response: IncomingMessage }).response;
    recordContext.getStore()?.heard?.({ status: statusCode!, header: (name) => headerIn(rawHeaders, name) });
  });
}

function headerIn(headers: UndiciMessage['response']['headers'], name: string): string | undefined {
  const list = (Array.isArray(headers) ? headers : Object.entries(headers).flat()) as (string | Uint8Array)[];
  for (let at = 0; at < list.length; at += 2) {
    if (list[at]!.length === name.length && `${list[at]}`.toLowerCase() === name) return `${list[at + 1]}`;
  }
  return undefined;
}
