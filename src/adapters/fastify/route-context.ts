import type { FastifyReply, FastifyRequest } from 'fastify';
import type { Done } from './split-decision.js';

type Hook = (request: FastifyRequest, reply: FastifyReply, done: Done) => void;

/** A route as Fastify runs it, once the application is ready. A list is null if it has no hooks. */
export interface RouteContext {
  handler(request: FastifyRequest, reply: FastifyReply): unknown;
  /** Only later versions of Fastify 5 have it. It is 0 for none. */
  readonly handlerTimeout?: number;
  preHandler: Hook[] | null;
  onSend: ((request: FastifyRequest, reply: FastifyReply, payload: unknown, done: Done) => void)[] | null;
}

/**
 * Fastify shows a plugin only the routes that are added after it has loaded, and has no hook after a route's own. So
 * this reads the route from the request, where Fastify 4 and 5 keep it under a symbol that they do not export.
 */
export function contextOf(request: FastifyRequest): RouteContext {
  const symbol = Object.getOwnPropertySymbols(request).find(({ description }) => description === 'fastify.context');
  return Reflect.get(request, symbol!);
}

/** Makes `hook` the first `preHandler` of a request's route. The list is replaced, since other requests may be in it. */
export function runAfterValidation(request: FastifyRequest, hook: Hook): void {
  const route = contextOf(request);
  if (!route.preHandler?.includes(hook)) route.preHandler = [hook, ...(route.preHandler ?? [])];
}
