import type { IncomingMessage } from 'node:http';
import { Transform } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { promisify } from 'node:util';
import { brotliDecompress, unzip } from 'node:zlib';
import { BodyBuffer, CROWDED_OUT } from '../../adapters/body/buffer.js';
import { fieldsOf, fieldsOfJson, isJson, MALFORMED, OTHER_CHARSET, PROMPT_BOUNDS } from '../../adapters/body/fields.js';
import { isAmbiguous } from '../../adapters/node/reader.js';
import { textOf } from '../../core/bodies.js';
import { CUT_SHORT, type IsCounted, type RequestReader, UNSEEN, Unreadable } from '../../guard/reader.js';
import type { FieldPaths } from '../../rules/key-source.js';
import { hasBody } from '../../wire/has-body.js';
import { type GatewayRequest, SAFE_METHODS } from '../request.js';
import { BodySearch } from './body-search.js';

export const BODY_STOPPED = new Unreadable(408, 'The request body stopped arriving.');
const UNKNOWN_FORM = new Unreadable(415, 'Send the body in UTF-8, plain or in gzip, deflate or br.');

/** The types whose fields frameworks merge with the query. Rack takes a body without a type for a form. */
const HAS_FIELDS = /^\s*$|x-www-form-urlencoded|multipart\/|[/+]json/i;
const ONLY_JSON = /^application\/[\w.+-]*json\s*(;|$)/i;
const DECOMPRESSORS = new Map([
  ['gzip', promisify(unzip)],
  ['deflate', promisify(unzip)],
  ['br', promisify(brotliDecompress)],
]);
/** Up to this size, parsing takes about as long as the rest of a request. */
const SMALL_BODY = 4096;
/** Covers the end of a body's start, which a search judges only with the next piece. */
const HELD_OF_START = 4096;

/** Reads a body when the guard asks for it, and keeps its bytes for the upstream. */
export const bodyReader: Pick<
  RequestReader<GatewayRequest>,
  'hasUnreadBody' | 'expectPrompt' | 'body' | 'formFields' | 'mergesBodyIntoQuery'
> = {
  hasUnreadBody: (request) => hasBody(request) && request.bodyUnpacked === undefined,
  expectPrompt(request) {
    request.bounds = PROMPT_BOUNDS;
    if (isSmall(request)) takeIfArrived(request);
  },
  mergesBodyIntoQuery: () => true,
  body: (request) => (hasBody(request) ? fieldsIn(request) : null),
  formFields(request, paths, isCounted) {
    if (!hasBody(request)) return null;
    if (hasUnclearType(request)) return MALFORMED;
    return mayHaveFields(request) ? parseOrSearch(request, paths, isCounted) : null;
  },
};

/** For a gateway that only decides. A proxy tells it a body's type, but not even whether there is one. */
export const unseenBodyReader: Pick<RequestReader<GatewayRequest>, 'formFields' | 'mergesBodyIntoQuery'> = {
  mergesBodyIntoQuery: ({ method }) => !SAFE_METHODS.includes(method!),
  formFields: (request) => (hasUnclearType(request) || mayHaveFields(request) ? UNSEEN : null),
};

/** Of a body that cannot be parsed, the start is searched now, and the rest on its way to the upstream. */
async function parseOrSearch(request: GatewayRequest, paths: FieldPaths, isCounted: IsCounted): Promise<unknown> {
  const type = request.headers['content-type'] ?? '';
  const isPacked = DECOMPRESSORS.has(encodingOf(request));
  const parsed = await fieldsIn(request);
  // Rails and PHP ignore an encoding, and may find a form in the packed bytes.
  if (!(parsed instanceof Unreadable) && (!isPacked || ONLY_JSON.test(type))) return parsed;
  const search = new BodySearch(paths, type, encodingOf(request));
  const scan = (bytes: Uint8Array, flaw?: Unreadable): unknown => {
    const work = (): unknown => search.scan(bytes, request.readableEnded);
    // A body that was given up no longer counts as buffered, so it must not wait in line.
    if (flaw === undefined) return inTurn(request, bytes, work);
    return isPacked && flaw === CROWDED_OUT ? flaw : work();
  };
  const flaw = await (request.bodyRead ? scan(request.bodyRead, request.bodyFlaw) : read(request, scan));
  if (flaw === CROWDED_OUT) return flaw;
  if (!request.readableEnded) request.searches = [...(request.searches ?? []), { search, isCounted }];
  return search.fields;
}

/** Passes on a body from its `start`. The last piece is held back, and never sent if a field has not been counted. */
export function searching(
  searches: NonNullable<GatewayRequest['searches']>,
  start: Uint8Array,
  refuse: () => void,
): Transform {
  const scan = (bytes: Uint8Array, isLast: boolean): Promise<unknown> =>
    Promise.all(searches.map(({ search }) => search.scan(bytes, isLast)));
  // A copy, so that a caller who stalls does not keep the whole start in memory.
  let held: Uint8Array = new Uint8Array(start.subarray(-HELD_OF_START));
  const passing = new Transform({
    async transform(piece: Buffer, _, passOn) {
      await scan(piece, false);
      const previous = held;
      held = piece;
      passOn(null, previous);
    },
    async flush(passOn) {
      await scan(new Uint8Array(), true);
      if (searches.every(({ search, isCounted }) => isCounted(search.fields))) passOn(null, held);
      else refuse();
    },
  });
  if (start.length > HELD_OF_START) passing.push(start.subarray(0, -HELD_OF_START));
  return passing;
}

export const isSmall = ({ headers }: IncomingMessage): boolean => Number(headers['content-length']) <= SMALL_BODY;

/** A short prompt mostly comes with its head. Then the guard need not wait, which would cost more than all its work. */
function takeIfArrived(request: GatewayRequest): void {
  const { 'content-type': type, 'content-length': length } = request.headers;
  const isPlain = isJson(type) && encodingOf(request) === 'identity' && flawInHead(request) === undefined;
  if (!isPlain || request.readableLength === 0 || request.readableLength !== Number(length)) return;
  request.bodyRead = request.bodyUnpacked = request.read() as Buffer;
  request.fields = fieldsOfJson(textOf(request.bodyRead), true, request.bounds) ?? MALFORMED;
}

function fieldsIn(request: GatewayRequest): unknown {
  const parseInTurn = (bytes: Uint8Array, flaw?: Unreadable): unknown =>
    flaw ?? inTurn(request, bytes, () => parse(request, bytes));
  const { bodyRead, bodyFlaw } = request;
  request.fields ??= Promise.resolve(
    flawInHead(request) ?? (bodyRead ? parseInTurn(bodyRead, bodyFlaw) : read(request, parseInTurn)),
  );
  return request.fields;
}

const mayHaveFields = ({ headers }: IncomingMessage): boolean => HAS_FIELDS.test(headers['content-type'] ?? '');

/** Whether the upstream could be told another type or encoding than the one that is read here. */
const hasUnclearType = (request: IncomingMessage): boolean =>
  isAmbiguous(request, 'content-type') || /content-/i.test(request.headers.connection ?? '');

/** A body in which the upstream could find another key than we do is unreadable, and never one without a key. */
function flawInHead(request: GatewayRequest): Unreadable | undefined {
  const { 'content-type': type = '', 'content-length': length } = request.headers;
  if (hasUnclearType(request)) return MALFORMED;
  if (Number(length) > request.bounds.bytes) return request.bounds.tooLarge;
  const encoding = encodingOf(request);
  return (encoding !== 'identity' && !DECOMPRESSORS.has(encoding)) || OTHER_CHARSET.test(type)
    ? UNKNOWN_FORM
    : undefined;
}

const encodingOf = ({ headers }: IncomingMessage): string => headers['content-encoding']?.toLowerCase() ?? 'identity';

/** Receives the body, or as much as may be held. Its bytes count as buffered until `use` is done with them. */
function read(request: GatewayRequest, use: (bytes: Uint8Array, flaw?: Unreadable) => unknown): Promise<unknown> {
  return new Promise((resolve) => {
    if (request.destroyed) return resolve(CUT_SHORT);
    const stop = (flaw?: Unreadable): void => {
      request.off('data', add).off('end', stop).off('close', cutShort).off('timeout', stopped).pause();
      request.bodyRead = buffer.finish();
      request.bodyFlaw = flaw;
      resolve(Promise.resolve(use(request.bodyRead, flaw)).finally(() => buffer.release()));
    };
    const buffer = new BodyBuffer(request.bounds, stop);
    const add = (piece: Buffer): void => buffer.add(piece);
    const cutShort = (): void => stop(CUT_SHORT);
    const stopped = (): void => stop(BODY_STOPPED);
    request.askForBody();
    request.on('data', add).on('end', stop).on('close', cutShort).on('timeout', stopped);
  });
}

let lastInLine: Promise<unknown> = Promise.resolve();

/** Large and compressed bodies are worked on one at a time, and other requests are served between them. */
function inTurn(request: IncomingMessage, bytes: Uint8Array, work: () => unknown): unknown {
  if (bytes.length <= SMALL_BODY && encodingOf(request) === 'identity') return work();
  const parsed = lastInLine.then(() => nextTurn()).then(() => (request.socket.destroyed ? CUT_SHORT : work()));
  lastInLine = parsed.then(() => {});
  return parsed;
}

async function parse(request: GatewayRequest, bytes: Uint8Array): Promise<unknown> {
  try {
    request.bodyUnpacked = encodingOf(request) === 'identity' ? bytes : await unpack(request, bytes);
    return await fieldsOf(request.bodyUnpacked, request.headers['content-type'], true, request.bounds);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'ERR_BUFFER_TOO_LARGE' ? request.bounds.tooLarge : MALFORMED;
  }
}

async function unpack(request: GatewayRequest, bytes: Uint8Array): Promise<Uint8Array> {
  return DECOMPRESSORS.get(encodingOf(request))?.(bytes, { maxOutputLength: request.bounds.bytes }) ?? bytes;
}
