import { once } from 'node:events';
import type { Server, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { SECOND } from '../core/time/duration.js';
import { breakOff } from './forwarding/answer.js';

/** Within the 30 s that Kubernetes waits by default. */
export const USUAL_DRAIN_MS = 25 * SECOND;
/** How long WebSockets and subscriptions may go on after a shutdown has begun. A stream that answers a POST will end. */
const ENDLESS_GRACE_MS = 5 * SECOND;
/** How long a shutdown goes on accepting connections that keep coming. */
const BACKLOG_MS = 2 * SECOND;

/**
 * Closing a port resets the connections that wait to be accepted, whose callers have already sent their requests.
 * Node takes one in each turn of the event loop and reads it in the next, so this waits for a whole turn with none.
 */
async function acceptBacklog(server: Server, until: number): Promise<void> {
  let hasAccepted: boolean;
  const note = (): void => {
    hasAccepted = true;
  };
  server.on('connection', note);
  await nextTurn();
  do {
    hasAccepted = false;
    await nextTurn();
  } while (hasAccepted && performance.now() < until);
  server.off('connection', note);
}

export interface Connection {
  pipelined: number;
  /** Its latest response to HTTP/1.0, which would look whole after an orderly close. */
  unframed?: ServerResponse;
}

/** Closes a server, and each of its connections once that is idle or `drainMs` is over. */
export async function drain(
  server: Server,
  sockets: ReadonlyMap<Socket, Connection>,
  endless: ReadonlySet<ServerResponse>,
  drainMs: number,
): Promise<void> {
  const deadline = performance.now() + drainMs;
  await acceptBacklog(server, Math.min(deadline, performance.now() + BACKLOG_MS));
  const sweep = setInterval(() => {
    server.closeIdleConnections();
    const isOver = performance.now() > deadline;
    if (isOver) for (const { unframed } of sockets.values()) if (unframed) breakOff(unframed);
    // Node does not count a connection that has never been used as idle.
    for (const socket of sockets.keys()) if (isOver || socket.bytesRead === 0) socket.destroy();
  }, 50);
  const cutOff = setInterval(() => {
    for (const response of endless) if (response.req.method !== 'POST') breakOff(response);
  }, ENDLESS_GRACE_MS);
  await once(server.close(), 'close');
  clearInterval(sweep);
  clearInterval(cutOff);
}
