import type { IncomingMessage } from 'node:http';
import { onAssignment } from './assignments.js';

export interface Route {
  stack: { handle(request: IncomingMessage, ...rest: never[]): unknown }[];
}

const listenersOn = new WeakMap<IncomingMessage, ((route: Route) => void)[]>();

/** Calls back before each further route of a request runs, which is when Express gives the request its `route`. */
export function beforeRoute(request: IncomingMessage & { route?: Route }, listener: (route: Route) => void): void {
  if (listenersOn.get(request)?.push(listener)) return;
  const listeners = [listener];
  listenersOn.set(request, listeners);
  onAssignment(request, 'route', (route) => {
    if (route?.stack?.length) for (const each of listeners) each(route);
  });
}
