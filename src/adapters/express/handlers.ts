import type { IncomingMessage } from 'node:http';
import type { FollowUp } from '../../guard/verdict.js';
import { Running } from '../running.js';
import { beforeRoute, type Route } from './route.js';

// `connect-timeout` answers while the handler goes on. The handler may then write nothing, so only its promise shows
// when the work is over.

type Request = IncomingMessage & { route?: Route; timedout?: boolean };
type Handle = Route['stack'][number]['handle'];

const runningIn = new WeakMap<IncomingMessage, Running>();
const watched = new WeakSet<object>();

/** Keeps the slot of a request that has timed out for as long as an async handler of its route is running. */
export function holdSlotPastTimeout(request: Request, followUp: FollowUp): void {
  followUp.lastsFor(() => (request.timedout ? runningIn.get(request)!.rest() : undefined));
  if (runningIn.has(request)) return;
  runningIn.set(request, new Running());
  if (request.route?.stack) watch(request.route);
  beforeRoute(request, watch);
}

/** A layer serves all requests of its route, so it is wrapped once. A proxy keeps the `length` that Express goes by. */
function watch({ stack }: Route): void {
  for (const layer of stack) {
    if (watched.has(layer)) continue;
    watched.add(layer);
    layer.handle = new Proxy(layer.handle, { apply: run });
  }
}

function run(handle: Handle, self: unknown, args: Parameters<Handle>): unknown {
  const work = handle.apply(self, args);
  const running = runningIn.get(args[0]);
  if (running === undefined || !(work instanceof Promise)) return work;
  running.add(work);
  // Express 4 leaves a rejection unhandled, and watching it must not hide that.
  return work.then();
}
