import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { IS_WORKER } from '../../core/runtime.js';
import { bareAnswer, type FollowUp } from '../../guard/verdict.js';
import { authorityOf, hasArrived, peerOf } from '../node/reader.js';
import { followSocket } from '../node/response.js';

/** What runtimes pass after the request: the second argument of `fetch`, which Hono calls `env`. */
export interface RuntimeInfo {
  /** Node, through `@hono/node-server`. */
  incoming?: IncomingMessage;
  outgoing?: ServerResponse;
  /** Bun, whose server Hono users may pass on as `server`. */
  requestIP?(request: Request): { address: string } | null;
  server?: RuntimeInfo;
  /** Deno. */
  remoteAddr?: { hostname?: string };
  completed?: Promise<void>;
  /** AWS Lambda behind API Gateway or a function URL, through Hono. */
  requestContext?: { http?: { sourceIp?: string }; identity?: { sourceIp?: string } };
}

/** The caller's address. A header is believed only on a platform whose edge overwrites it on every request. */
export function runtimePeer(request: Request, info: RuntimeInfo | undefined): string | undefined {
  // A Worker's second argument holds the user's own bindings, which may have any name.
  if (IS_WORKER) return request.headers.get('cf-connecting-ip') ?? undefined;
  const { incoming, server = info, remoteAddr, requestContext } = info ?? {};
  if (incoming?.socket) return peerOf(incoming.socket);
  if (server?.requestIP) return server.requestIP(request)?.address;
  return remoteAddr?.hostname ?? (requestContext?.http ?? requestContext?.identity)?.sourceIp;
}

/** The response that Node will write to, if this is Node. */
export function nodeResponseOf(info: RuntimeInfo | undefined): ServerResponse | undefined {
  return IS_WORKER || !info?.outgoing?.req ? undefined : info.outgoing;
}

/** Only Node tells when a body has been received. */
export function runtimeHasArrived(request: Request, info: RuntimeInfo | undefined): boolean {
  const nodeRequest = nodeResponseOf(info)?.req;
  return nodeRequest ? hasArrived(nodeRequest) : request.body === null;
}

/** The connection of a WebSocket handshake, if this is Node. */
export function handshakeSocketOf(info: RuntimeInfo | undefined): Socket | undefined {
  return IS_WORKER || info?.outgoing ? undefined : info?.incoming?.socket;
}

/** Aborts when the caller leaves. Deno's `request.signal` also aborts on success, and prints a warning about that. */
export function leavingSignal(request: Request, info: RuntimeInfo | undefined): AbortSignal {
  if (IS_WORKER || !info?.completed) return request.signal;
  const controller = new AbortController();
  info.completed.catch(() => controller.abort());
  return controller.signal;
}

/**
 * Call it before the handler of a WebSocket handshake, and its result afterwards. That says whether the follow-up now
 * goes by the connection. Deno and Workers show nobody but the handler when one closes.
 */
export function connectionFollower(
  request: Request,
  info: RuntimeInfo | undefined,
): ((followUp: FollowUp) => boolean) | undefined {
  if (IS_WORKER || !request.headers.has('upgrade')) return undefined;
  const socket = handshakeSocketOf(info);
  if (socket) {
    return (followUp) => {
      followSocket(followUp, socket);
      return true;
    };
  }
  const server = info?.server ?? info;
  if (!server?.requestIP?.(request)) return undefined;
  // Bun forgets the address of a request that it has upgraded, and aborts its signal when the WebSocket closes.
  return (followUp) => {
    if (server.requestIP!(request) || request.signal.aborted) return false;
    followUp.answered(bareAnswer(101));
    request.signal.addEventListener('abort', () => followUp.ended());
    return true;
  };
}

/** A Worker stops a request dead when its caller leaves, so what it holds would never be given back. */
export function outliveCaller(work: Promise<unknown>, context: unknown): void {
  (context as { waitUntil?(work: Promise<unknown>): void } | undefined)?.waitUntil?.(work.catch(() => {}));
}

/** Beside a `Host`, a request's URL is no evidence: Next.js and others put their own name there. */
export function runtimeAuthority(request: Request, info: RuntimeInfo | undefined): string | undefined {
  const nodeRequest = nodeResponseOf(info)?.req;
  if (nodeRequest) return authorityOf(nodeRequest);
  return request.headers.has('host') ? undefined : new URL(request.url).host;
}
