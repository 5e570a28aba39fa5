import { invalid } from '../core/errors.js';
import { checkKeys } from '../core/options.js';
import { recordContext } from '../core/record-context.js';
import { type Duration, parseDuration } from '../core/time/duration.js';
import { traceable } from '../core/traceable.js';
import type { ReplayCounts } from '../dead-letters/replay.js';
import type { DeadLetterStore } from '../dead-letters/store.js';
import type { Explanation } from '../pacing/types.js';
import { type CallOptions, callOptions } from './call-options.js';
import { Call } from './delivery/call.js';
import { Context, DELIVERY_OPTIONS, type DeliveryOptions } from './delivery/context.js';
import { createDelivery } from './delivery/deliver.js';
import type { CallTracer } from './delivery/trace.js';
import type { ClientStats } from './events.js';
import { hasComeBack } from './fetch/global-fetch.js';
import { FetchRequest, type Input } from './fetch/request.js';
import { StaleAnswers } from './fetch/stale.js';
import { type FetchOptions, fetchThrough, fetchTransport } from './fetch/transport.js';
import { finish } from './giving-up/finish.js';
import { trackingWrites } from './giving-up/overtaking.js';
import { type ClientReplayOptions, replay } from './giving-up/replay.js';
import { SdkRetries } from './giving-up/sdk-retries.js';
import type { ResetFilter } from './memory.js';
import { type PoolOptions, parseDestinations } from './pool/options.js';

export interface ClientOptions extends DeliveryOptions, FetchOptions, PoolOptions {
  /** How old an earlier answer may be and still stand in for a GET that is refused, paused or failing. */
  stale?: Duration;
}

const FUNCTIONS = ['fetch', 'cost', 'settle', 'classify'] as const;
const CLIENT_OPTIONS = [...DELIVERY_OPTIONS, ...FUNCTIONS, 'baseUrl', 'headers', 'query', 'pool', 'stale'];

/** The options of `fetch`, and those of the client. */
export interface ClientInit extends RequestInit {
  rateLimit?: CallOptions;
}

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
  /** What has been learned about each provider, and what its calls wait for. */
  readonly explain: () => Explanation[];
  /** Forgets pauses, outages, stale answers and what was learned. Calls that wait try again at once. */
  readonly reset: (filter?: ResetFilter) => void;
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
  checkKeys(options, CLIENT_OPTIONS, 'createClient options');
  for (const option of [...FUNCTIONS, 'onEvent'] as const) {
    const value = options[option];
    if (value !== undefined && typeof value !== 'function') throw invalid(option, value, 'pass a function');
  }
  const destinations = parseDestinations(options);
  const { credentials, members } = destinations;
  const staleMs = options.stale === undefined ? undefined : parseDuration(options.stale, 'stale');
  const context = new Context(options, members);
  const { name, deadLetters, clock } = context;
  const stale = staleMs === undefined ? undefined : new StaleAnswers(staleMs, clock);
  const transport = fetchTransport(options, destinations, stale, clock);
  const sdkRetries = new SdkRetries(clock);
  const deliver = trackingWrites(createDelivery(transport, (call, ending) => finish(call, ending, stale, sdkRetries)));
  const earlierGlobal = options.fetch ? undefined : globalThis.fetch;

  function fetch(defaults: CallOptions, input: Input, init: ClientInit | undefined): Promise<Response> {
    try {
      if (earlierGlobal && hasComeBack(input)) return earlierGlobal(input, init);
      const rateLimit = init?.rateLimit === undefined ? defaults : callOptions(defaults, init.rateLimit, 'rateLimit');
      const request = new FetchRequest(input, init ? copyOf(init) : undefined, credentials);
      if (request.target.isLocal) return Promise.resolve(fetchThrough(options.fetch)(input, init ? copyOf(init) : {}));
      const call = new Call(context, request, rateLimit, recordContext.getStore());
      return sdkRetries.intercept(call) ?? deliver(call);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  function reset(filter: ResetFilter = {}): void {
    const checked = resetFilter(filter);
    for (const part of [context, stale, sdkRetries]) part?.reset(checked);
  }

  async function close(closeOptions: { timeout?: Duration } = {}): Promise<void> {
    checkKeys(closeOptions, ['timeout'], 'close options');
    await context.close(parseDuration(closeOptions.timeout ?? Infinity, 'timeout'));
    stale?.reset({});
  }

  function traceWith(tracer: CallTracer | undefined): void {
    context.tracer = tracer;
  }

  const view = (defaults: CallOptions): Client => ({
    fetch: (input, init) => fetch(defaults, input, init),
    with: (more) => view(callOptions(defaults, more, 'with')),
    replay: (replayOptions = {}) => replay({ context, transport, destinations }, replayOptions),
    stats: () => context.stats(),
    explain: () => context.waits.explain(),
    reset,
    close,
    name,
    deadLetters,
    ...traceable(traceWith),
  });
  return view({});
}

/** The members that decide what is sent, and whether. */
const SENT_MEMBERS = ['method', 'headers', 'body', 'duplex', 'signal', 'redirect', 'integrity'] as const;

function copyOf(clientInit: ClientInit): RequestInit {
  const isPlain = Object.getPrototypeOf(clientInit) === Object.prototype;
  if (isPlain && clientInit.rateLimit === undefined) return { ...clientInit };
  const { rateLimit: _, ...init } = clientInit;
  if (isPlain) return init;
  // `fetch` also reads inherited members and getters, such as those of a `Request`.
  const present = SENT_MEMBERS.filter((name) => name in clientInit);
  return { ...init, ...Object.fromEntries(present.map((name) => [name, clientInit[name]])) };
}

function resetFilter(filter: ResetFilter): ResetFilter {
  checkKeys(filter, ['origin', 'key'], 'reset options');
  const { origin, key } = filter;
  if (key !== undefined && typeof key !== 'string') throw invalid('key', typeof key, 'pass a string');
  if (origin === undefined) return { key };
  if (URL.canParse(origin) && /^https?:/i.test(origin)) return { origin: new URL(origin).origin, key };
  throw invalid('origin', `${origin}`.replace(/^.*@|\?.*/gs, '…'), 'use a URL such as "https://api.example.com"');
}
