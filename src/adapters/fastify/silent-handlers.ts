import type { FastifyReply } from 'fastify';
import type { FollowUp } from '../../guard/verdict.js';
import { isCutOff, isHandshake, onCall, onClose } from '../node/response.js';
import { contextOf, type RouteContext } from './route-context.js';
import { handlerStarts, holdSlotPastTimeout } from './timeouts.js';

// Fastify writes nothing to a closed connection for a web stream, or for an async handler that returns nothing, so the
// response would never show that the work is over. These give such a response up, which frees its slot.

const watched = new WeakSet<FastifyReply>();
const wrapped = new WeakSet<RouteContext>();

export function watchSend(reply: FastifyReply): void {
  onCall(reply, ['send'], () => giveUpIfClosed(reply));
}

/** Call it before the handler runs. */
export function watchHandler(reply: FastifyReply, followUp: FollowUp): void {
  const route = contextOf(reply.request);
  watched.add(reply);
  if (route.handlerTimeout) holdSlotPastTimeout(reply, followUp);
  if (wrapped.has(route)) return;
  wrapped.add(route);
  const { handler } = route;
  route.handler = (request, reply) =>
    watched.has(reply) ? giveUpAfter(() => handler(request, reply), reply, route) : handler(request, reply);
}

function giveUpAfter(handle: () => unknown, reply: FastifyReply, route: RouteContext): unknown {
  // A handler that awaits or returns its reply answers from a callback, and settles as soon as the caller leaves.
  let answersLater = false;
  onCall(reply, ['then'], () => (answersLater = true));
  const done = route.handlerTimeout ? handlerStarts(reply) : undefined;
  const result = handle();
  // A handshake that has been taken over leaves only its connection. `ws` drops a closed one without a word.
  if (isHandshake(reply.raw) && reply.sent) onClose(reply.raw, () => reply.raw.destroy());
  if (!(result instanceof Promise)) return result;
  if (done) result.then(() => answersLater || done(), done);
  return result.then((payload) => {
    if (payload === undefined && !answersLater && !reply.sent) giveUpIfClosed(reply);
    return payload;
  });
}

function giveUpIfClosed(reply: FastifyReply): void {
  if (isCutOff(reply.raw)) reply.raw.destroy();
}
