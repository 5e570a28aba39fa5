import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Http2ServerResponse } from 'node:http2';
import type { Socket } from 'node:net';
import type { Duplex, Readable } from 'node:stream';
import { bytesOf } from '../../core/bodies.js';
import {
  type Answer,
  type AnswerHead,
  type AnswerWatcher,
  bareAnswer,
  type FollowUp,
  hidesUsage,
} from '../../guard/verdict.js';
import type { Sink } from '../../wire/codings.js';
import { withoutUsage } from '../../wire/llm/stream-usage.js';
import { isHeld } from '../late/held-answer.js';
import { type BodySource, meteredStream } from '../web/metered-stream.js';
import { keepHeaderLists } from './headers.js';

/** Node takes the socket from a request whose body is abandoned, as by `break` in `for await` or a failed `pipeline`. */
export const socketOf = (response: ServerResponse): Socket | null => response.req.socket ?? response.socket;

export const isCutOff = (response: ServerResponse): boolean => socketOf(response)?.destroyed === true;

export const hasClosed = (response: ServerResponse): boolean => response.closed || isCutOff(response);

/** Calls back once when the response has ended in any way, at once if it already has. */
export function onClose(response: ServerResponse, callback: () => void): void {
  if (hasClosed(response)) return void callback();
  const closer = closerOf(response);
  // Node warns of a leak above ten listeners, and a framework with its plugins may add nine to a stream's response.
  closer.setMaxListeners(closer.getMaxListeners() && closer.getMaxListeners() + 1);
  if (response.socket || !response.req.socket) closer.on('close', callback);
  else onCloseOfPipelined(response, response.req.socket, callback);
}

/** Over HTTP/2, the response to a HEAD request is not told that its stream was cancelled. */
const closerOf = (response: ServerResponse): NodeJS.EventEmitter =>
  (response.req.httpVersionMajor === 2 && (response as unknown as Http2ServerResponse).stream) || response;

const pipelined = new WeakMap<Socket, Set<() => void>>();

/** A response that waits behind another on its connection is never told that the connection closed. */
function onCloseOfPipelined(response: ServerResponse, socket: Socket, callback: () => void): void {
  const waiting = pipelined.get(socket) ?? new Set();
  if (!pipelined.has(socket)) {
    pipelined.set(socket, waiting);
    socket.on('close', () => {
      for (const close of waiting) close();
    });
  }
  const close = (): void => {
    if (waiting.delete(close)) callback();
  };
  waiting.add(close);
  response.on('close', close);
}

/** Aborts when the caller leaves, or something else has answered it. */
export function closeSignal(response: ServerResponse): AbortSignal {
  const controller = new AbortController();
  onClose(response, () => controller.abort());
  // Node leaves a handshake's connection half open when its caller hangs up.
  if (isHandshake(response)) response.req.socket.once('end', () => controller.abort());
  return controller.signal;
}

/** Calls `listener` with the first argument whenever one of these methods of `target` is called. */
export function onCall<Name extends string>(
  target: Record<NoInfer<Name>, unknown>,
  names: readonly Name[],
  listener: (first: unknown) => void,
): void {
  for (const name of names) {
    const method = target[name] as (...args: unknown[]) => unknown;
    target[name] = (...args: unknown[]): unknown => {
      listener(args[0]);
      return method.apply(target, args);
    };
  }
}

/** Plugins for WebSockets send a handshake through the router, and then answer it on the socket. */
export const isHandshake = ({ req }: ServerResponse): boolean => (req as { upgrade?: boolean }).upgrade === true;

/** The first bytes that an application writes to a socket which it has taken over hold its status. */
export function onHandshakeAnswer(socket: Duplex, listener: (answer: Answer | undefined) => void): void {
  let isAnswered = false;
  onCall(socket, ['write', 'end'], (chunk) => {
    if (isAnswered) return;
    isAnswered = true;
    const status = Number(/^HTTP\/1\.[01] (\d{3})/.exec(String(chunk))?.[1]);
    listener(status ? bareAnswer(status) : undefined);
  });
}

/** Tells the guard how a handshake is answered. Its slot lasts as long as the connection. */
export function followSocket(followUp: FollowUp, socket: Duplex): void {
  onHandshakeAnswer(socket, (answer) => followUp.answered(answer));
  const closed = (): void => {
    followUp.answered(undefined);
    followUp.ended();
  };
  if (socket.destroyed) closed();
  else socket.on('close', closed);
}

/** Takes a stream that a handler has given its framework, and gives the one to send. What is written is then not watched. */
export type MeterAtSource = (source: BodySource, head: AnswerHead) => ReadableStream<Uint8Array>;

/** Tells the guard how the response ended, and when the work on it did. A call's answer may be metered sooner instead. */
export function followResponse(followUp: FollowUp, response: ServerResponse): MeterAtSource | undefined {
  // It must come before `writeHead` is wrapped, since `NodeAnswer` may set a header, also for a later guard.
  if (followUp.readsAnswer || followUp.watcher || followUp.needsStatus) keepHeaderLists(response);
  const answer = new NodeAnswer(response, followUp);
  /** Set once the answer is metered at its source. It aborts when the response closes. */
  let left: AbortController | undefined;
  const isWatched = (): boolean => left === undefined;
  // The watcher wraps this, and so still sees the usage.
  if (followUp.call?.lacksUsage) hideUsage(response, answer, () => isWatched() && hidesUsage(followUp, answer));
  if (followUp.watcher) showTo(followUp.watcher, response, answer, isWatched);
  if (followUp.call) writeOnWithoutCaller(response, followUp, isWatched);
  if (followUp.needsStatus && !followUp.readsAnswer)
    afterHead(response, () => isHeld(response) || followUp.answered(answer));
  /** Whether the handler has destroyed the response, or has answered without it. */
  let isDoneWith = false;
  if (followUp.holdsSlot) onCall(response, ['destroy'], () => (isDoneWith = true));
  /** The stream that the handler has piped to the response. That of a model's call is read on without its caller. */
  let piped: Readable | undefined;
  if (followUp.holdsSlot && !followUp.call) response.on('pipe', (source: Readable) => (piped = source));
  if (isHandshake(response)) {
    onHandshakeAnswer(response.req.socket, (own) => {
      if (own === undefined || response.headersSent) return;
      isDoneWith = true;
      followUp.answered(own);
    });
  }
  onClose(response, () => {
    followUp.answered(response.headersSent ? answer : undefined);
    if (followUp.needsStatus && !response.headersSent) onLateAnswer(response, followUp);
    if (left) return left.abort();
    if (!followUp.holdsSlot || response.headersSent || isDoneWith) return followUp.ended();
    // The caller has left and the handler has not noticed. If that freed the slot, hanging up would pile work up.
    followUp.endAtTimeout();
    onCall(response, ['writeHead', 'write', 'end', 'destroy'], () => followUp.ended());
    // A stream that is piped to a closed response is dropped before it writes anything.
    response.once('pipe', () => followUp.ended());
    // One that was piped earlier writes nothing either. Its work is over once it is destroyed or has its first piece.
    piped?.once('close', () => followUp.ended());
    if (piped) onCall(piped, ['push'], () => followUp.ended());
    onLostBodyRead(response.req, () => {
      if (followUp.mayEndEarly()) followUp.ended();
    });
  });
  if (followUp.call === undefined) return undefined;
  return (source, head) => {
    left = new AbortController();
    if (hasClosed(response)) left.abort();
    followUp.watcher!.begun(head, hasClosed(response));
    return meteredStream(source, head, followUp, left.signal).stream;
  };
}

/** Only the end of an answer says what the call cost, so what writes it must not stall when the caller has left. */
function writeOnWithoutCaller(response: ServerResponse, followUp: FollowUp, isWatched: () => boolean): void {
  const write = response.write as (...args: unknown[]) => boolean;
  // Express's `compression` drops all that is written after the caller has left.
  if (followUp.call!.isStream) response.req.headers['accept-encoding'] = 'identity';
  // No `drain` would ever come.
  response.write = (...args: unknown[]) => write.apply(response, args) || (isWatched() && isCutOff(response));
  response.once('pipe', (source: Readable) => {
    if (!isWatched()) return;
    onClose(response, () => {
      if (source.readableEnded || source.destroyed) return;
      source.unpipe(response).on(
        'close',
        followUp.afterTimeout(() => source.destroy()),
      );
      source.on('data', (piece) => response.write(piece)).on('end', () => response.end());
      source.on('error', () => {}).resume();
    });
  });
}

/** Node writes no head to a closed response, so its status is read at the handler's first try. */
function onLateAnswer(response: ServerResponse, followUp: FollowUp): void {
  onCall(response, ['writeHead', 'write', 'end'], (first) =>
    followUp.answeredLate(typeof first === 'number' ? first : response.statusCode),
  );
  response.once('pipe', () => followUp.answeredLate(response.statusCode));
}

function afterHead(response: ServerResponse, listener: () => void): void {
  const writeHead = response.writeHead as (...args: unknown[]) => ServerResponse;
  response.writeHead = (...args: unknown[]) => {
    writeHead.apply(response, args);
    listener();
    return response;
  };
}

const isPiece = (value: unknown): value is string | Uint8Array =>
  typeof value === 'string' || value instanceof Uint8Array;

/** Takes the event of usage out of a stream, if `applies` says so at its first piece. */
function hideUsage(response: ServerResponse, answer: Answer, applies: () => boolean): void {
  const { write, end } = response as unknown as Record<'write' | 'end', (...args: unknown[]) => never>;
  let shown: Sink | false | undefined;
  /** Set once the handler has ended the response. A compressed one really ends a little later. */
  let afterEnd: unknown[] | undefined;
  const toCaller: Sink = {
    write: (piece) => write.call(response, piece),
    end: (isWhole) => (isWhole ? end.apply(response, afterEnd!) : void response.destroy()),
  };
  /** Passes the piece on, and gives the callbacks among the arguments. Undefined if the stream is left alone. */
  const pass = (args: unknown[]): unknown[] | undefined => {
    shown ??= applies() && withoutUsage(toCaller, answer.header('content-encoding'));
    if (!shown || response.writableEnded) return undefined;
    if (isPiece(args[0])) shown.write(bytesOf(args[0]));
    return args.filter((arg) => typeof arg === 'function');
  };
  response.write = (...args: unknown[]) => {
    const callbacks = pass(args);
    return write.apply(response, callbacks ? ['', ...callbacks] : args);
  };
  response.end = (...args: unknown[]) => {
    if (afterEnd) return response;
    afterEnd = pass(args);
    if (!shown || !afterEnd) return end.apply(response, args);
    shown.end(true);
    return response;
  };
}

function showTo(watcher: AnswerWatcher, response: ServerResponse, answer: Answer, isWatched: () => boolean): void {
  let hasBegun = false;
  const begin = (): void => {
    if (!hasBegun && isWatched()) watcher.begun(answer, hasClosed(response));
    hasBegun = true;
  };
  const show = (piece: unknown): void => {
    begin();
    if (isPiece(piece) && isWatched()) watcher.wrote(piece);
  };
  afterHead(response, begin);
  onCall(response, ['write'], show);
  onCall(response, ['end'], (piece) => {
    show(piece);
    if (isWatched()) watcher.finished?.();
  });
}

/** Calls back if a body that was lost with its caller is read. A parser then fails, or waits for ever. */
function onLostBodyRead(request: IncomingMessage, callback: () => void): void {
  if (request.readableDidRead && !request.complete) callback();
  // Node drops what is still unread, even of a body that had arrived whole.
  else if (request.destroyed && !request.readableEnded) onCall(request, ['resume'], callback);
}

class NodeAnswer implements Answer {
  length = 0;
  readonly #response: ServerResponse;

  constructor(response: ServerResponse, { readsAnswer, watcher }: FollowUp) {
    this.#response = response;
    if (!(readsAnswer || watcher) || response.headersSent) return;
    // Node keeps the headers that are given to `writeHead` only if some header has been set before.
    response.setHeader('ratepact', '');
    response.removeHeader('ratepact');
    if (!readsAnswer) return;
    onCall(response, ['write', 'end'], (chunk) => {
      if (isPiece(chunk)) this.length += chunk.length;
    });
  }

  get status(): number {
    return this.#response.statusCode;
  }

  header(name: string): string | undefined {
    return this.#response.getHeader(name)?.toString();
  }
}
