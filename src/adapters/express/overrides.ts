import type { IncomingMessage, ServerResponse } from 'node:http';
import { pathOf } from '../../guard/resolve/forms.js';
import { onAssignment } from './assignments.js';
import { type Application, type Layer, layersOf, routedTarget } from './mount.js';
import { beforeRoute, type Route } from './route.js';

// Middleware after the guard may rewrite the path, or run a POST as another method by any name that it likes.
// Express has no hook between that and the handler, except that it gives the request its `params` before each
// middleware, and its `route` before each route.

export type Next = (error?: unknown) => void;
export type Middleware = (request: IncomingMessage, response: ServerResponse, next: Next) => void;

type Routed = IncomingMessage & {
  app?: Application;
  params?: unknown;
  baseUrl?: string | undefined;
  route?: Route;
};

/** What a guard saw of a request. */
interface Sighting {
  readonly guard: Middleware;
  readonly method: string | undefined;
  readonly baseUrl: string;
  readonly target: string;
}

const sightings = new WeakMap<IncomingMessage, Sighting[]>();
const gated = new WeakSet<Route | Layer | Application>();

/** A router adds a slash to a path that ends at its mount point. */
const bareTarget = (target: string): string => pathOf(target).replace(/\/?(?=\?|$)/, '');

function isOutdated({ method, target }: Sighting, request: Routed): boolean {
  const now = routedTarget(request);
  return method !== request.method || (now !== target && bareTarget(now) !== bareTarget(target));
}

/** If the request reaches a route or middleware under another method, path or query, it passes `guard` again first. */
export function guardIfOverridden(request: Routed, guard: Middleware): void {
  const sighting = { guard, method: request.method, baseUrl: request.baseUrl ?? '', target: routedTarget(request) };
  if (sightings.get(request)?.push(sighting)) return;
  const seen = [sighting];
  sightings.set(request, seen);
  onAssignment(request, 'params', () => {
    const { app } = request;
    if (!app || gated.has(app) || !seen.some((each) => isOutdated(each, request))) return;
    gated.add(app);
    gateMiddleware(layersOf(app));
  });
  beforeRoute(request, (route) => {
    if (seen.some((each) => isOutdated(each, request)) && !gated.has(route)) gate(route);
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

/** What `use` mounts may answer too, as a GraphQL server, a proxy or `express.static` does. */
function gateMiddleware(layers: readonly Layer[] = []): void {
  for (const layer of layers) {
    if (layer.route !== undefined || gated.has(layer)) continue;
    gated.add(layer);
    gateMiddleware(layer.handle.stack);
    // Express 4 has the second name.
    const name = 'handleRequest' in layer ? 'handleRequest' : 'handle_request';
    const run: Middleware = Reflect.get(layer, name);
    const runGuarded: Middleware = (request, response, next) =>
      guardAgain(request, response, (error) => (error ? next(error) : run.call(layer, request, response, next)));
    Reflect.set(layer, name, runGuarded);
  }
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
