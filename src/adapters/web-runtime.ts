import type { IncomingMessage, ServerResponse } from 'node:http';
import { peerOf } from './node-http.js';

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
  /** AWS Lambda behind API Gateway or a function URL, through Hono. */
  requestContext?: { http?: { sourceIp?: string }; identity?: { sourceIp?: string } };
}

const { navigator } = globalThis as { navigator?: { userAgent: string } };
/** A Worker's second argument holds the user's own bindings, which may have any name. */
const IS_WORKER = navigator?.userAgent === 'Cloudflare-Workers';

/** The caller's address. A header is believed only on a platform whose edge overwrites it on every request. */
export function runtimePeer(request: Request, info: RuntimeInfo | undefined): string | undefined {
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
