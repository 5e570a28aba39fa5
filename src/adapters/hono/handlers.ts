import type { Context, Handler, Next } from 'hono';
import type { FollowUp } from '../../guard/verdict.js';
import { nodeResponseOf } from '../web/runtime.js';

// `hono/timeout` answers while the handler goes on. If it stands after the guard, the guard's `next()` ends with that
// answer, and only the router's own entries still lead to the handler.

type Entry = [handler: Handler, route: unknown];
type Match = readonly [entries: readonly (readonly [Entry, unknown])[]];
type Running = Set<Promise<unknown>>;

/** What is running after each of a request's guards. */
const runningIn = new WeakMap<Context, readonly Running[]>();
const watched = new WeakSet<Entry>();

/** Runs `next`, and keeps the request's slot for as long as any middleware or handler after the guard is running. */
export function holdingSlot(followUp: FollowUp, context: Context, next: Next): Promise<void> {
  const running: Running = new Set();
  runningIn.set(context, [...(runningIn.get(context) ?? []), running]);
  // A handler that has answered on Node's response itself need never return.
  followUp.lastsFor(() => (context.finalized && running.size > 0 ? Promise.allSettled(running) : undefined));
  for (const [entry] of entriesOf(context).slice(context.req.routeIndex + 1)) watch(entry);
  const work = next();
  note(work, running);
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
    if (work instanceof Promise) for (const running of runningIn.get(context) ?? []) note(work, running);
    return work;
  };
}

function note(work: Promise<unknown>, running: Running): void {
  const forget = (): void => void running.delete(work);
  running.add(work);
  work.then(forget, forget);
}
