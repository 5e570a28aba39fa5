import { type IncomingMessage, ServerResponse, STATUS_CODES } from 'node:http';
import type { Duplex } from 'node:stream';
import type { Guard } from '../../guard/guard.js';
import type { Verdict } from '../../guard/verdict.js';
import { NOT_CHECKED, PROBLEM_TYPE, writeProblem } from '../../wire/write-problem.js';
import { followSocket } from './response.js';

// Node hands a WebSocket handshake to the server's `upgrade` listeners, so it passes no middleware.

type Refuse = (status: number, body: string, headers: Record<string, string>) => void;

export interface HandshakeGuard {
  /** Runs `handle` for the handshakes that pass: `server.on('upgrade', guard.upgrade(handle))`. */
  upgrade<Socket extends Duplex = Duplex>(
    handle: (request: IncomingMessage, socket: Socket, head: Buffer) => unknown,
  ): (request: IncomingMessage, socket: Socket, head: Buffer) => void;
  /** The same for the `ws` package: `new WebSocketServer({ server, verifyClient: guard.verifyClient })`. */
  verifyClient(
    info: { req: IncomingMessage },
    done: (isAllowed: boolean, status?: number, body?: string, headers?: Record<string, string>) => void,
  ): void;
}

/** A handshake has no response of its own. This one stands in for it in callbacks, and is never sent. */
const responses = new WeakMap<IncomingMessage, ServerResponse>();

/** Node calls all `upgrade` listeners at once. Their checks take turns, so that each knows what the others charged. */
const outcomes = new WeakMap<IncomingMessage, Promise<boolean>>();

/** `prototypeFor` gives a handshake the methods that callbacks find on the framework's other requests. */
export function handshakeGuard<Request extends IncomingMessage>(
  guard: Guard<Request, ServerResponse>,
  prototypeFor?: (request: IncomingMessage) => object | undefined,
): HandshakeGuard {
  async function check(request: IncomingMessage, serve: () => unknown, refuse: Refuse): Promise<void> {
    const { socket } = request;
    // Node has taken its own listener off, and an error without one would end the process.
    socket.on('error', () => socket.destroy());
    const decideNow = (): Promise<boolean> => decide(request, refuse);
    const isAllowed = outcomes.get(request)?.then((wasAllowed) => wasAllowed && decideNow()) ?? decideNow();
    outcomes.set(request, isAllowed);
    if (await isAllowed) await open(socket, serve);
  }

  /** Refuses the handshake, or says that it may go on. */
  async function decide(request: IncomingMessage, refuse: Refuse): Promise<boolean> {
    if (!responses.has(request)) responses.set(request, new ServerResponse(request));
    const own = Object.getPrototypeOf(request);
    let verdict: Verdict;
    try {
      Object.setPrototypeOf(request, prototypeFor?.(request) ?? own);
      verdict = await guard.check(request as Request, responses.get(request)!);
    } catch (error) {
      guard.failed(error);
      refuse(500, writeProblem(500, NOT_CHECKED), { 'Content-Type': PROBLEM_TYPE });
      return false;
    } finally {
      Object.setPrototypeOf(request, own);
    }
    const { headers, refusal, followUp } = verdict;
    if (followUp) followSocket(followUp, request.socket);
    if (refusal === undefined) return true;
    const pairs = headers.flatMap((name, at) => (at % 2 === 0 ? [[name, headers[at + 1]]] : []));
    refuse(refusal.status, refusal.body, { ...Object.fromEntries(pairs), 'Content-Type': refusal.contentType });
    return false;
  }

  /** Nobody else would see the handler fail, and its connection would keep a slot. */
  async function open(socket: Duplex, serve: () => unknown): Promise<void> {
    try {
      await serve();
    } catch (error) {
      guard.failed(error);
      socket.destroy();
    }
  }

  return {
    upgrade: (handle) =>
      function (this: unknown, request, socket, head) {
        const serve = (): unknown => handle.call(this, request, socket, head);
        void check(request, serve, (...refusal) => socket.end(answerText(...refusal), () => socket.destroy()));
      },
    verifyClient({ req }, done) {
      void check(
        req,
        () => done(true),
        (...refusal) => done(false, ...refusal),
      );
    },
  };
}

function answerText(status: number, body: string, headers: Record<string, string>): string {
  const all = { ...headers, Connection: 'close', 'Content-Length': Buffer.byteLength(body) };
  const lines = Object.entries(all).map(([name, value]) => `${name}: ${value}`);
  return [`HTTP/1.1 ${status} ${STATUS_CODES[status]}`, ...lines, '', body].join('\r\n');
}
