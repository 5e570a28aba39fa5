import type { IncomingMessage, ServerResponse } from 'node:http';

// Middleware after the guard may run a POST as another method, by a field of its body or by any name that it likes.
// Express has no hook between that and the handler, except that it names the route to the request before it runs it.

export type Next = (error?: unknown) => void;
export type Middleware = (request: IncomingMessage, response: ServerResponse, next: Next) => void;

interface Route {
  stack: { handle: Middleware }[];
}

/** Where a request stands among the routers. */
type Position = { url?: string | undefined; baseUrl?: string | undefined };

const positionOf = ({ url, baseUrl }: Position): Position => ({ url, baseUrl });

/** The guards that must see a request again, each with where it saw it. */
const waiting = new WeakMap<IncomingMessage, { guard: Middleware; position: Position }[]>();
const gated = new WeakSet<Route>();

/** If this POST reaches a route as another method, it passes `guard` again first. */
export function guardIfOverridden(request: IncomingMessage & { route?: Route }, guard: Middleware): void {
  waiting.set(request, [...(waiting.get(request) ?? []), { guard, position: positionOf(request) }]);
  let { route } = request;
  Object.defineProperty(request, 'route', {
    configurable: true,
    enumerable: true,
    get: () => route,
    set(next: Route | undefined) {
      route = next;
      if (next?.stack?.length && request.method !== 'POST' && !gated.has(next)) gate(next);
    },
  });
}

/** Puts a step before the route's handlers. The list is replaced, since other requests may be part way through it. */
function gate(route: Route): void {
  gated.add(route);
  route.stack = [
    Object.assign(Object.create(route.stack[0]!), { method: undefined, handle: guardAgain }),
    ...route.stack,
  ];
}

const guardAgain: Middleware = (request, response, next) => {
  const first = request.method === 'POST' ? undefined : waiting.get(request)?.shift();
  if (first === undefined) return next();
  const position = positionOf(request);
  Object.assign(request, first.position);
  first.guard(request, response, (error) => {
    Object.assign(request, position);
    if (error) next(error);
    else guardAgain(request, response, next);
  });
};
