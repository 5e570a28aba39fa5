import { type ServerResponse, STATUS_CODES } from 'node:http';
import type { Dispatcher } from 'undici';
import { noteMoved } from '../tuning.js';
import { ResponseHeaders } from './headers.js';

// Passes an upstream's answer on to the caller as it comes.

type Controller = Dispatcher.DispatchController;

const NOTHING = Buffer.alloc(0);
/** Up to this size, a body is cheaper to join to the head as text than to write beside it. */
const SHORT_BODY = 1024;

export function passHead(
  response: ServerResponse,
  status: number,
  statusText: string,
  headers: string[],
  { length }: Partial<Pick<ResponseHeaders, 'length'>>,
): void {
  response.writeHead(status, /^[ -~]+$/.test(statusText) ? statusText : STATUS_CODES[status], headers);
  // The head of a stream goes out without waiting for its first piece.
  if (length === undefined) response.write(NOTHING);
  // These may state the length of a body that they do not have, which undici reports as an error.
  else if (status === 304 || status === 204) response.end();
}

/** Pauses the upstream while the caller reads more slowly than it writes. */
export function passChunk(
  response: ServerResponse,
  chunk: Buffer,
  { length }: ResponseHeaders,
  upstream: Pick<Controller, 'pause' | 'resume'>,
): void {
  if (chunk.length <= SHORT_BODY && chunk.length === Number(length)) {
    response.end(chunk.toString('latin1'), 'latin1');
    return;
  }
  noteMoved(chunk);
  if (chunk.length === 0 || response.write(chunk)) return;
  upstream.pause();
  response.once('drain', () => upstream.resume());
}

export function passEnd(response: ServerResponse, { rawTrailers }: Controller): void {
  const trailers = rawTrailers as Buffer[] | null;
  if (trailers?.length) response.addTrailers(new ResponseHeaders(trailers).pairs());
  if (!response.writableEnded) response.end();
}

/** Ends an answer that broke off, so that it does not look whole. */
export function breakOff(response: ServerResponse): void {
  const { socket, req } = response;
  // HTTP/1.0, which NGINX speaks by default, has no chunks, so an orderly close means that the answer is complete.
  // Only plain TCP can be reset. TLS shows the break by its missing farewell.
  const isPlainTcp = socket?.remotePort !== undefined && !socket.destroyed && !('encrypted' in socket);
  if (req.httpVersion === '1.0' && isPlainTcp) socket.resetAndDestroy();
  response.destroy();
}
