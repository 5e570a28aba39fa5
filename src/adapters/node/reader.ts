import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { RequestReader } from '../../guard/reader.js';
import { hasBody } from '../../wire/has-body.js';
import { amendParsed } from '../body/amend.js';
import { expectPrompt } from '../body/bounds.js';
import { fieldsOfRaw, isRaw } from '../body/raw.js';
import { closeSignal } from './response.js';

/** A request after routers and body parsers have added to it. */
type Routed = IncomingMessage & { originalUrl?: string; body?: unknown };

/**
 * A socket forgets its peer when it closes. Such requests share one count, so that hanging up early gains nothing.
 * A Unix socket has no address at either end.
 */
export function peerOf(socket: Socket): string | undefined {
  return socket.remoteAddress ?? (socket.destroyed || socket.localAddress ? 'closed' : undefined);
}

/**
 * Whether servers could disagree about a header. Node joins or drops repeats in `headers`, while others take the
 * first or the last.
 */
export function isAmbiguous({ rawHeaders = [], headers }: IncomingMessage, name: string): boolean {
  let asLong = 0;
  for (let index = 0; index < rawHeaders.length; index += 2) if (rawHeaders[index]!.length === name.length) asLong++;
  const expected = headers[name] === undefined ? 0 : 1;
  // Most requests have no other header of this length, and need no comparison at all.
  if (asLong <= expected) return false;
  const isAlike = (text: string, index: number): boolean =>
    index % 2 === 0 && text.length === name.length && asVariable(text) === asVariable(name);
  return rawHeaders.filter(isAlike).length > expected;
}

export const hasArrived = (request: IncomingMessage): boolean => request.complete || !hasBody(request);

export function authorityOf({ headers, url = '', originalUrl = url }: Routed): string | undefined {
  const named = headers[':authority'] as string | undefined;
  return named ?? (originalUrl[0] !== '/' && URL.canParse(originalUrl) ? new URL(originalUrl).host : undefined);
}

/** To a CGI-style server, `X-Api-Key` and `X_Api_Key` are one header. */
const asVariable = (name: string): string => name.toLowerCase().replaceAll('-', '_');

export const nodeReader: RequestReader<Routed, ServerResponse> = {
  stacks: true,
  prefersLowerCase: true,
  // Express swaps each request's prototype, after which every new property costs V8 a new hidden class.
  notesOn: (request) => request.rawHeaders,
  method: (request) => request.method!,
  target: (request) => request.originalUrl ?? request.url!,
  routedTarget: (request) => request.url!,
  header(request, name) {
    const value = request.headers[name];
    return value === undefined ? undefined : `${value}`;
  },
  authority: authorityOf,
  isAmbiguous,
  peer: (request) => peerOf(request.socket),
  addressArguments: (response) => [response],
  hasArrived,
  expectPrompt,
  body(request) {
    const { body, readableDidRead, readableEnded } = request;
    if (isRaw(body)) return fieldsOfRaw(request, body);
    if (!hasBody(request)) return body ?? null;
    // Express 4's parsers leave an empty object when the content type is not theirs, and a later one may read it.
    return readableDidRead || readableEnded || Object.keys(body ?? {}).length > 0 ? body : undefined;
  },
  amend: amendParsed,
  formFields: (request) => request.body,
  // Express 4's `request.param()` prefers the body. Elsewhere a field of that name is the payload's own data.
  mergesBodyIntoQuery: (request) => 'param' in request,
  signal: (_, response) => closeSignal(response),
};
