import type { Clock } from '../../core/time/clock.js';
import { Guard } from '../../guard/guard.js';
import type { Policy } from '../../guard/policy/options.js';
import type { RequestReader } from '../../guard/reader.js';
import type { Answer, Verdict } from '../../guard/verdict.js';
import { type MemoryStore, memoryStore } from '../../stores/memory/memory-store.js';
import { splitChain } from '../logs/callers.js';
import type { Traffic } from '../logs/traffic.js';
import { LOGGED_PLAN } from './plans.js';
import type { RouteClass } from './route-classes.js';

/** What a replay needs of `manualClock`. */
interface LogClock extends Clock {
  set(time: number): void;
  advance(ms: number): Promise<void>;
  run<Result>(promise: PromiseLike<Result>): Promise<Result>;
}

export interface RunOptions {
  /** Its `routes` are positions in `classes`. */
  traffic: Traffic;
  classes: readonly RouteClass[];
  createClock(start: number): LogClock;
  onProgress?: ((share: number) => void) | undefined;
}

interface Observer {
  /** `time` is later than the row's own if the request had to wait. */
  verdict(row: number, verdict: Verdict, time: number): void;
  /** Called now and then, with all state that has run out dropped. Returns how many requests until the next call. */
  sample?(store: MemoryStore): number;
}

/** Puts each request to a real guard at its logged time. Requests end at once, with the status that was logged. */
export async function runGuard(policy: Policy, options: RunOptions, observer: Observer): Promise<void> {
  const { rows, times, statuses, keys } = options.traffic;
  const clock = options.createClock(times[rows[0] ?? 0]!);
  const store = memoryStore({ maxKeys: Number.MAX_SAFE_INTEGER });
  const plans = keys.get(LOGGED_PLAN);
  const plan = plans && (({ row }: { row: number }) => plans.texts[plans.ids[row]!] || undefined);
  const guard = new Guard(readerOf(options), policy, { store, clock, plan, logger: false });
  const waiting = new Set<Promise<void>>();
  const finish = (row: number, verdict: Verdict): void => {
    observer.verdict(row, verdict, clock.now());
    if (statuses[row]) verdict.followUp?.answered(answerWith(statuses[row]));
    verdict.followUp?.ended();
  };

  let nextSample = observer.sample ? 1 : -1;
  for (let index = 0; index < rows.length; index++) {
    const row = rows[index]!;
    if (index % 8192 === 0) options.onProgress?.(index / rows.length);
    // Timers need a turn of the event loop, which is spared while nothing waits for one.
    if (waiting.size === 0) clock.set(times[row]!);
    else if (times[row]! > clock.now()) await clock.advance(times[row]! - clock.now());
    const verdict = guard.check({ row }, undefined);
    if (verdict instanceof Promise) {
      const finished: Promise<void> = verdict.then((late) => {
        waiting.delete(finished);
        finish(row, late);
      });
      waiting.add(finished);
    } else finish(row, verdict);
    if (index + 1 === nextSample || (observer.sample && index + 1 === rows.length)) {
      await clock.advance(0);
      nextSample += observer.sample!(store);
    }
  }
  await clock.run(Promise.all(waiting));
}

/** Logs hold no response headers, so a preflight that succeeded is taken to have had those of one. */
const answerWith = (status: number): Answer => ({ status, header: () => '*', length: 0 });

function readerOf({ traffic: { chains, routes, keys }, classes }: RunOptions): RequestReader<{ row: number }> {
  const logged = (source: string): [name: string, valueAt: (row: number) => string][] =>
    [...keys]
      .filter(([key]) => key.startsWith(source))
      .map(([key, { ids, texts }]) => [key.slice(source.length), (row) => texts[ids[row]!]!]);
  const [headers, query, body] = [new Map(logged('header:')), logged('query:'), logged('body:')];
  const [cookies, claims] = [logged('cookie:'), logged('jwt:')];
  const parameters = (columns: typeof query, row: number): URLSearchParams => {
    const found = new URLSearchParams();
    for (const [name, valueAt] of columns) if (valueAt(row)) found.set(name, valueAt(row));
    return found;
  };
  const chainAt = (row: number): string => chains.texts[chains.ids[row]!]!;
  return {
    isOutsideApplication: true,
    method: ({ row }) => classes[routes[row]!]!.method,
    target: ({ row }) => classes[routes[row]!]!.path + (query.length > 0 ? `?${parameters(query, row)}` : ''),
    header({ row }, name) {
      if (name === 'x-forwarded-for') return splitChain(chainAt(row))[1];
      // Asked of OPTIONS requests only. Logs do not say, but nearly all of those are a browser's preflight.
      if (name === 'access-control-request-method') return 'GET';
      if (name === 'cookie' && cookies.length > 0) {
        return cookies.map(([cookie, valueAt]) => `${cookie}=${encodeURIComponent(valueAt(row))}`).join(';');
      }
      return headers.get(name)?.(row) || undefined;
    },
    peer: ({ row }) => splitChain(chainAt(row))[0] || 'unknown',
    body: ({ row }) => parameters(body, row),
    claims: ({ row }) => Object.fromEntries(parameters(claims, row)),
    signal: () => undefined,
  };
}
