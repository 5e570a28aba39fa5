import { type Duration, parseDuration } from '../core/duration.js';
import { checkKeys } from '../core/options.js';
import type { ReplayCounts } from '../dead-letters/replay.js';
import type { DeadLetterStore } from '../dead-letters/store.js';
import { createContext } from './context.js';
import type { ClientStats } from './events.js';
import { type CallOptions, type ClientOptions, callOptions } from './options.js';
import { type ClientInit, perform } from './perform.js';
import { type ClientReplayOptions, replay } from './replay.js';

/** A `fetch` that lives within its providers' limits. None of its functions needs `this`. */
export interface Client {
  /**
   * Resolves whenever the server answered, with the last refusal if the call was given up on.
   * Rejects when there is no answer: with a `RateLimitError` if the call was never sent.
   */
  readonly fetch: (input: string | URL | Request, init?: ClientInit) => Promise<Response>;
  /** The same client, with these defaults for `rateLimit`. */
  readonly with: (defaults: CallOptions) => Client;
  /** Sends this client's dead letters again, each once it is due, with fresh credentials. */
  readonly replay: (options?: ClientReplayOptions) => Promise<ReplayCounts>;
  readonly stats: () => ClientStats;
  /**
   * Gives up on the calls that wait, parking the writes, and resolves when those in flight have finished.
   * After `timeout`, it gives up on those too.
   */
  readonly close: (options?: { timeout?: Duration }) => Promise<void>;
  /** Whose dead letters it replays: the option `name`, or `default`. */
  readonly name: string;
  readonly deadLetters: DeadLetterStore | undefined;
}

/** Makes a client. With no options, it learns each provider's limits from the responses. */
export function createClient(options: ClientOptions = {}): Client {
  const context = createContext(options);
  const { name, deadLetters, pacer, running, counters, clock } = context;
  const { store } = options;
  const stopWatching = store?.watch?.(context.report);

  async function close(closeOptions: { timeout?: Duration } = {}): Promise<void> {
    checkKeys(closeOptions, ['timeout'], 'close options');
    const closing = running.close(clock, parseDuration(closeOptions.timeout ?? Infinity, 'timeout'));
    pacer.close();
    await closing;
    stopWatching?.();
  }

  const view = (defaults: CallOptions): Client => ({
    fetch: (input, init) => perform(context, defaults, input, init),
    with: (more) => view(callOptions(defaults, more, 'with')),
    replay: (replayOptions = {}) => replay(context, replayOptions),
    stats: () => ({ ...counters, ...pacer.stats(), store: store?.stats() }),
    close,
    name,
    deadLetters,
  });
  return view({});
}
