import type { IncomingMessage } from 'node:http';

export interface Route {
  stack: { handle(request: IncomingMessage, ...rest: never[]): unknown }[];
}

const listenersOn = new WeakMap<IncomingMessage, ((route: Route) => void)[]>();

/** Calls back before each further route of a request runs, which is when Express gives the request its `route`. */
export function beforeRoute(request: IncomingMessage & { route?: Route }, listener: (route: Route) => void): void {
  if (listenersOn.get(request)?.push(listener)) return;
  const listeners = [listener];
  listenersOn.set(request, listeners);
  let { route } = request;
  Object.defineProperty(request, 'route', {
    configurable: true,
    enumerable: true,
    get: () => route,
    set(next: Route | undefined) {
      route = next;
      if (next?.stack?.length) for (const each of listeners) each(next);
    },
  });
}
