import type { Context, Handler, Next } from 'hono';
import type { FollowUp } from '../../guard/verdict.js';
import { Running } from '../running.js';
import { nodeResponseOf } from '../web/runtime.js';

// `hono/timeout` answers while the handler goes on. If it stands after the guard, the guard's `next()` ends with that
// answer, and only the router's own entries still lead to the handler.

type Entry = [handler: Handler, route: unknown];
type Match = readonly [entries: readonly (readonly [Entry, unknown])[]];

/** What is running after each of a request's guards. */
const runningIn = new WeakMap<Context, readonly Running[]>();
const watched = new WeakSet<Entry>();

/** Runs `next`, and keeps the request's slot for as long as any middleware or handler after the guard is running. */
export function holdingSlot(followUp: FollowUp, context: Context, next: Next): Promise<void> {
  const running = new Running();
  runningIn.set(context, [...(runningIn.get(context) ?? []), running]);
  // A handler that has answered on Node's response itself need never return.
  followUp.lastsFor(() => (context.finalized ? running.rest() : undefined));
  for (const [entry] of entriesOf(context).slice(context.req.routeIndex + 1)) watch(entry);
  const work = next();
  running.add(work);
  if (!nodeResponseOf(context.env)) endIfOvertaken(followUp, context, work);
  return work;
}

/** Only Node tells the guard when middleware before it has answered. A handler that hangs must not keep its slot. */
function endIfOvertaken(followUp: FollowUp, context: Context, work: Promise<void>): void {
  let cancel = followUp.afterTimeout(look);
  function look(): void {
    if (context.finalized) followUp.endAtTimeout();
    else cancel = followUp.afterTimeout(look);
  }
  const stop = (): void => cancel();
  work.then(stop, stop);
}

/** Hono shows them to its own helpers under a symbol. Early versions do not. */
function entriesOf({ req }: Context): Match[0] {
  const members = Object.getOwnPropertySymbols(Object.getPrototypeOf(req)).map((key) => Reflect.get(req, key));
  return members.find((member): member is Match => typeof member?.[0]?.[0]?.[0]?.[0] === 'function')?.[0] ?? [];
}

/** An entry serves all requests of its route, so it is wrapped once. */
function watch(entry: Entry): void {
  if (watched.has(entry)) return;
  watched.add(entry);
  const [handler] = entry;
  entry[0] = (context, next) => {
    const work = handler(context, next);
    if (work instanceof Promise) for (const running of runningIn.get(context) ?? []) running.add(work);
    return work;
  };
}
