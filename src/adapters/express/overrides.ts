import type { IncomingMessage, ServerResponse } from 'node:http';
import { pathOf } from '../../guard/resolve/forms.js';
import { routedTarget } from './mount.js';

// Middleware after the guard may rewrite the path, or run a POST as another method by any name that it likes.
// Express has no hook between that and the handler, except that it names the route to the request before it runs it.

export type Next = (error?: unknown) => void;
export type Middleware = (request: IncomingMessage, response: ServerResponse, next: Next) => void;

interface Route {
  stack: { handle: Middleware }[];
}

type Routed = IncomingMessage & { baseUrl?: string | undefined; route?: Route | undefined };

/** What a guard saw of a request. */
interface Sighting {
  readonly guard: Middleware;
  readonly method: string | undefined;
  readonly baseUrl: string;
  readonly target: string;
}

const sightings = new WeakMap<IncomingMessage, Sighting[]>();
const gated = new WeakSet<Route>();

/** A router adds a slash to a path that ends at its mount point. */
const barePath = (target: string): string => pathOf(target).replace(/\/?(?:\?.*)?$/s, '');

function isOutdated({ method, target }: Sighting, request: Routed): boolean {
  const now = routedTarget(request);
  return method !== request.method || (now !== target && barePath(now) !== barePath(target));
}

/** If the request reaches a route under another method or path, it passes `guard` again first. */
export function guardIfOverridden(request: Routed, guard: Middleware): void {
  const sighting = { guard, method: request.method, baseUrl: request.baseUrl ?? '', target: routedTarget(request) };
  if (sightings.get(request)?.push(sighting)) return;
  const seen = [sighting];
  sightings.set(request, seen);
  let { route } = request;
  Object.defineProperty(request, 'route', {
    configurable: true,
    enumerable: true,
    get: () => route,
    set(next: Route | undefined) {
      route = next;
      if (next?.stack?.length && seen.some((each) => isOutdated(each, request)) && !gated.has(next)) gate(next);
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

function guardAgain(request: Routed, response: ServerResponse, next: Next): void {
  const seen = sightings.get(request) ?? [];
  const index = seen.findIndex((each) => isOutdated(each, request));
  if (index < 0) return void next();
  const { guard, baseUrl: mount } = seen.splice(index, 1)[0]!;
  const { url, baseUrl } = request;
  const target = pathOf(routedTarget(request));
  // The guard sees the new path from its own mount point, unless the request has left that.
  const below = target.startsWith(mount) ? /^(?:[/?]|$).*/s.exec(target.slice(mount.length))?.[0] : undefined;
  request.baseUrl = below === undefined ? '' : mount;
  request.url = below?.replace(/^\/?/, '/') ?? target;
  guard(request, response, (error) => {
    Object.assign(request, { url, baseUrl });
    if (error) next(error);
    else guardAgain(request, response, next);
  });
}
