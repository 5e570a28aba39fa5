import { once } from 'node:events';
import { createServer, type IncomingMessage, type Server, ServerResponse } from 'node:http';
import https from 'node:https';
import type { AddressInfo, Socket } from 'node:net';
import { ConfigError } from '../core/errors.js';
import { SECOND } from '../core/time/duration.js';
import { hasBody } from '../wire/has-body.js';
import type { ListenAddress } from './config/settings.js';
import { type Connection, drain, USUAL_DRAIN_MS } from './drain.js';
import type { ServedRequest } from './served-request.js';

/** Longer than the minute for which load balancers keep a connection, so that they are the ones to close it. */
const KEEP_ALIVE_MS = 75 * SECOND;
/** Above the 64 KiB of one read, so that a large body is not paused after every piece. */
const BUFFER_BYTES = 2 ** 18;
/** Node's own default, which it would drop along with the timeout of a whole request. */
const HEADERS_MS = 60 * SECOND;
const HANDSHAKE_MS = 10 * SECOND;
/** How long an upload that has been answered may pause before its connection is closed. */
const LINGER_MS = 5 * SECOND;
const LOOPBACK_ALIASES = ['localhost', '0.0.0.0', '[::]'];
const MOST_PIPELINED = 1000;
/** The parser's errors that ordinary callers meet. curl, for one, sends a query as it was typed. */
const UNREADABLE: Record<string, string> = {
  HPE_INVALID_URL: 'The URL holds a character that must be percent-encoded.',
  HPE_HEADER_OVERFLOW: 'The URL and the headers together are too long.',
};

/** Whether a URL leads back to the listener itself. */
export function leadsTo(url: string | URL, listener: Listener): boolean {
  const [{ hostname, port, protocol }, own] = [new URL(url), new URL(listener.url)];
  const addressOf = (host: string): string => (LOOPBACK_ALIASES.includes(host) ? '127.0.0.1' : host);
  return addressOf(hostname) === addressOf(own.hostname) && port === own.port && protocol === own.protocol;
}

export type Handler<Request = ServedRequest> = (request: Request, response: ServerResponse) => void;

/** In PEM. */
export interface Certificate {
  readonly cert: string;
  readonly key: string;
}

interface ListenOptions<Request> {
  readonly address: ListenAddress;
  /** How long a connection may stay silent within a request. */
  readonly timeoutMs: number;
  /** The class of the requests that the handler gets. */
  readonly Request: new (
    socket: Socket,
  ) => Request;
  readonly maxHeaderSize?: number;
  /** With one, it speaks HTTPS. */
  readonly certificate?: Certificate | undefined;
  /** The handler's event streams and WebSockets, which may never end by themselves. */
  readonly endless?: ReadonlySet<ServerResponse>;
  /** Answers a request whose head cannot be parsed, in place of Node's empty answer. */
  readonly refuseUnreadable?: (response: ServerResponse, cause: string) => void;
}

export interface Listener {
  readonly url: string;
  /** Present if it speaks HTTPS. Shows another certificate to the connections that come from now on. */
  useCertificate?(certificate: Certificate): void;
  /** Takes no more connections, and resolves when those in use have finished or `drainMs` is over. */
  close(drainMs?: number): Promise<void>;
}

/** Serves `handler`, which also gets WebSocket handshakes, and calls `askForBody` when it wants one. */
export async function listen<Request extends ServedRequest>(
  {
    address,
    timeoutMs,
    Request,
    maxHeaderSize,
    certificate,
    endless = new Set(),
    refuseUnreadable,
  }: ListenOptions<Request>,
  handler: Handler<Request>,
): Promise<Listener> {
  const sockets = new Map<Socket, Connection>();
  const serve: Handler<Request> = (request, response) => {
    if (!server.listening) response.shouldKeepAlive = false;
    if (!response.shouldKeepAlive && hasBody(request)) closeInStages(request);
    const old = request.httpVersion === '1.0' && sockets.get(request.socket);
    if (old) old.unframed = response;
    if (response.socket) return handler(request, response);
    // A pipelined request waits its turn: until then its response would never learn that the caller has left.
    const connection = sockets.get(request.socket);
    if (!connection || ++connection.pipelined > MOST_PIPELINED) return void request.socket.destroy();
    response.once('socket', () => {
      connection.pipelined--;
      handler(request, response);
    });
  };
  // An upload may take as long as it keeps moving.
  const options = { IncomingMessage: Request as never, requestTimeout: 0, headersTimeout: HEADERS_MS, maxHeaderSize };
  const tuned = { ...options, keepAliveTimeout: KEEP_ALIVE_MS, highWaterMark: BUFFER_BYTES };
  const secure = certificate && https.createServer({ ...tuned, ...certificate, handshakeTimeout: HANDSHAKE_MS });
  const server: Server = secure ?? createServer(tuned);
  const track = (socket: Socket): void => {
    sockets.set(socket, { pipelined: 0 });
    socket.on('close', () => sockets.delete(socket));
  };
  // Requests come on the socket inside, and a handshake that never ends has only the one outside.
  secure?.on('secureConnection', track);
  server
    .on('request', serve as Handler<IncomingMessage>)
    .setTimeout(timeoutMs)
    .on('checkContinue', (request: Request, response) => {
      request.sendContinue = () => response.writeContinue();
      serve(request, response);
    })
    .on('upgrade', (request: Request, socket: Socket, head: Buffer) => {
      const response = responseOn(socket, request, head);
      if (response) handler(request, response);
    })
    .on('connection', track);
  if (refuseUnreadable) {
    server.on('clientError', ({ code = '', message }: NodeJS.ErrnoException, socket: Socket) => {
      if (!code.startsWith('HPE_') || !socket.writable) return void socket.destroy();
      const response = responseOn(socket, new Request(socket), Buffer.alloc(0));
      if (response) refuseUnreadable(response, UNREADABLE[code] ?? `The request is not valid HTTP/1.1. ${message}.`);
    });
  }
  return {
    url: `${secure ? 'https' : 'http'}://${await bind(server, address)}`,
    useCertificate: secure && ((next) => secure.setSecureContext(next)),
    close: (drainMs = USUAL_DRAIN_MS) => drain(server, sockets, endless, drainMs),
  };
}

/**
 * After the last answer on a connection, Node calls `destroySoon`. If the body is still arriving, that resets the
 * connection, and the caller loses the answer. So the rest is discarded first, as RFC 9112 advises in section 9.6.
 */
function closeInStages(request: IncomingMessage): void {
  const { socket } = request;
  const close = socket.destroySoon.bind(socket);
  socket.destroySoon = () => {
    if (request.complete) return close();
    socket.setTimeout(LINGER_MS, () => socket.destroy()).end();
    request.once('end', close).resume();
  };
}

/** Node hands over a bare socket for an upgrade or an unreadable request. This gives it a response, for every answer but 101. */
function responseOn(socket: Socket, request: IncomingMessage, head: Buffer): ServerResponse | undefined {
  const response = new ServerResponse(request);
  socket.on('error', () => socket.destroy());
  try {
    response.assignSocket(socket);
  } catch {
    // A request on this connection is still being answered.
    return void socket.destroy();
  }
  socket.unshift(head);
  socket.allowHalfOpen = false;
  socket.on('drain', () => response.emit('drain'));
  socket.on('timeout', () => response.emit('timeout') || socket.destroy());
  response.shouldKeepAlive = false;
  return response.on('finish', () => socket.destroySoon());
}

const REMEDIES: Record<string, string> = {
  EADDRINUSE: 'the port is already in use',
  EACCES: 'the port needs more privileges',
  EADDRNOTAVAIL: 'this machine has no such address',
};

async function bind(server: Server, { host, port }: ListenAddress): Promise<string> {
  const name = host.includes(':') ? `[${host}]` : host;
  try {
    await once(server.listen({ host, port, backlog: 4096 }), 'listening');
  } catch (cause) {
    const { code = '', message } = cause as NodeJS.ErrnoException;
    throw new ConfigError(`Cannot listen on ${name}:${port}: ${REMEDIES[code] ?? message}.`, { cause });
  }
  server.on('error', (error) => console.error(`ratepact: Cannot accept a connection: ${error.message}`));
  return `${name}:${(server.address() as AddressInfo).port}`;
}
