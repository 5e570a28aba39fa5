import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Http2ServerResponse } from 'node:http2';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { type Answer, type AnswerWatcher, bareAnswer, type FollowUp, isEventStream } from '../../guard/verdict.js';
import { UsageRemover } from '../../wire/llm/stream-usage.js';

export const hasClosed = (response: ServerResponse): boolean => response.closed || response.req.socket.destroyed;

/** Calls back once when the response has ended in any way, at once if it already has. */
export function onClose(response: ServerResponse, callback: () => void): void {
  if (hasClosed(response)) callback();
  else if (response.socket) closerOf(response).on('close', callback);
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

/** Tells the guard how the response ended, and when the work on it did. */
export function followResponse(followUp: FollowUp, response: ServerResponse): void {
  const answer = new NodeAnswer(response, followUp);
  // The watcher wraps this, and so still sees the usage.
  if (followUp.call?.lacksUsage) hideUsage(response, answer);
  if (followUp.watcher) showTo(followUp.watcher, response, answer);
  if (followUp.countsByStatus && !followUp.readsAnswer) afterHead(response, () => followUp.answered(answer));
  /** Whether the handler has destroyed the response, or has answered without it. */
  let isDoneWith = false;
  if (followUp.holdsSlot) onCall(response, ['destroy'], () => (isDoneWith = true));
  // Plugins for WebSockets send a handshake through the router, and then answer it on the socket.
  if ((response.req as { upgrade?: boolean }).upgrade === true) {
    onHandshakeAnswer(response.req.socket, (own) => {
      if (own === undefined || response.headersSent) return;
      isDoneWith = true;
      followUp.answered(own);
    });
  }
  onClose(response, () => {
    followUp.answered(response.headersSent ? answer : undefined);
    if (!followUp.holdsSlot || response.headersSent || isDoneWith) return followUp.ended();
    // The caller has left and the handler has not noticed. If that freed the slot, hanging up would pile work up.
    followUp.endAtTimeout();
    onCall(response, ['writeHead', 'write', 'end', 'destroy'], () => followUp.ended());
    // A stream that is piped to a closed response is dropped before it writes anything.
    response.once('pipe', () => followUp.ended());
    onLostBodyRead(response.req, () => {
      if (followUp.mayEndEarly()) followUp.ended();
    });
  });
}

function afterHead(response: ServerResponse, listener: () => void): void {
  const writeHead = response.writeHead as (...args: unknown[]) => ServerResponse;
  response.writeHead = (...args: unknown[]) => {
    writeHead.apply(response, args);
    listener();
    return response;
  };
}

/** Takes the event of usage out of a stream whose caller did not ask for it, unless its length has been promised. */
function hideUsage(response: ServerResponse, answer: Answer): void {
  const remover = new UsageRemover();
  for (const name of ['write', 'end'] as const) {
    const method = response[name] as (...args: unknown[]) => never;
    response[name] = (...args: unknown[]) => {
      const isLeftAlone = response.writableEnded || !isEventStream(answer) || answer.header('content-length');
      if (isLeftAlone) return method.apply(response, args);
      const [piece] = args;
      const shown = remover.pass(typeof piece === 'string' || piece instanceof Uint8Array ? piece : '');
      const callbacks = args.filter((arg) => typeof arg === 'function');
      return method.call(response, name === 'end' ? Buffer.concat([shown, remover.rest()]) : shown, ...callbacks);
    };
  }
}

function showTo(watcher: AnswerWatcher, response: ServerResponse, answer: Answer): void {
  let hasBegun = false;
  const begin = (): void => {
    if (!hasBegun) watcher.begun(answer);
    hasBegun = true;
  };
  const write = (piece: unknown): void => {
    begin();
    if (typeof piece === 'string' || piece instanceof Uint8Array) watcher.wrote(piece);
  };
  afterHead(response, begin);
  onCall(response, ['write'], write);
  onCall(response, ['end'], (piece) => {
    write(piece);
    watcher.finished?.();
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
      if (typeof chunk === 'string' || chunk instanceof Uint8Array) this.length += chunk.length;
    });
  }

  get status(): number {
    return this.#response.statusCode;
  }

  header(name: string): string | undefined {
    return this.#response.getHeader(name)?.toString();
  }
}
