import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import { discard, peekAt } from '../../core/bodies.js';
import type { Clock } from '../../core/time/clock.js';
import type { Cost } from '../../limits/limit.js';
import type { Call } from '../delivery/call.js';
import type { Transport } from '../delivery/transport.js';
import type { Destinations } from '../pool/options.js';
import { withoutQuery } from '../secrets.js';
import { type Classify, classified } from './classify.js';
import { share } from './copies.js';
import type { Addressed } from './credentials.js';
import { globalFetch } from './global-fetch.js';
import { type FetchRequest, UNSEEN_REDIRECT } from './request.js';
import { observe, setAside } from './responses.js';
import { type Fetch, send } from './send.js';
import type { StaleAnswers } from './stale.js';

/** The options that deal in `Request` and `Response`. */
export interface FetchOptions {
  /** Sends each attempt. By default the global `fetch`. */
  // biome-ignore lint/suspicious/noExplicitAny: other packages' fetch functions have types of their own
  fetch?: (input: any, init: any) => Promise<unknown>;
  /** What a call costs, unless it states that itself. The request is a copy, which may be read. */
  cost?: (request: Request) => Awaitable<Cost | undefined>;
  /** What a call answered with a 2xx or 304 really cost. The response is a copy, and the caller does not wait. */
  settle?: (response: Response) => Awaitable<Cost | undefined>;
  /** Corrects what was read from each response, for a provider with its own way of refusing. It gets a copy. */
  classify?: Classify;
}

export type FetchCall = Call<FetchRequest>;
export type FetchTransport = Transport<FetchRequest, Response>;

export function fetchTransport(
  options: FetchOptions,
  destinations: Destinations,
  stale: StaleAnswers | undefined,
  clock: Clock,
): FetchTransport {
  const { cost, settle, classify } = options;
  const fetch = fetchThrough(options.fetch);

  /** Asks for the client's own headers and query, as they are now. */
  function address(call: FetchCall): Awaitable<Addressed> {
    const { request, options, route } = call;
    return andThen(addressOf(call, destinations), (to) => {
      request.progress ??= { to };
      request.progress.to = to;
      // A pool's stale answers are named once, before a member is chosen, so that any member's can stand in.
      if (request.hasStaleAnswer && !route?.member) request.progress.staleKey = stale!.keyOf(to, options.key);
      return to;
    });
  }

  async function open(call: FetchCall): Promise<void> {
    const { request } = call;
    if (request.recording?.readAhead) await request.recording.fill();
    if (cost) call.cost ??= await cost(request.toRequest());
    if (!stale?.covers(request)) return;
    request.hasStaleAnswer = () => stale.has(request.progress?.staleKey);
    await address(call);
  }

  return {
    open(call) {
      const { request } = call;
      const isNeeded = request.recording?.readAhead || (cost && call.cost === undefined) || stale?.covers(request);
      return isNeeded ? open(call) : undefined;
    },

    prepare(call) {
      const { request } = call;
      // Credentials that named the stale answer a moment ago are still fresh.
      const fresh = call.attempts + call.waitedMs === 0 && !call.route ? request.progress?.to : undefined;
      return andThen(fresh ?? address(call), (to) => (signal) => send(fetch, request, to, signal));
    },

    checkError(error, request) {
      request.toRequest();
      request.recording?.hold();
      return withoutQuery(error, request.progress!.to.target);
    },

    redirectOf(request, response) {
      const hop = request.progress?.hop;
      if (hop) return hop.hasLeftOrigin || hop.isFollowUp ? hop.redirect : undefined;
      return response?.redirected && !response.url.startsWith(`${request.progress!.to.target.origin}/`)
        ? UNSEEN_REDIRECT
        : undefined;
    },

    setAside(response, request) {
      request.recording?.hold();
      return setAside(response);
    },

    peek: peekAt,
    observe: (response, observer) => observe(response, observer, clock),
    discard: (response) => discard(response.body),
    classify: classify && ((call, response, reading) => classified(classify, call, response, reading)),
    realCost:
      settle &&
      ((response) => {
        const { answer, copy } = share(response, clock);
        const find = async () => settle(copy);
        return { answer, cost: find().finally(() => discard(copy.body)) };
      }),
  };
}

/** The call's request as it would be sent now. In a pool that has not chosen yet, that is to the first member. */
export function addressOf(
  { request, options, route }: FetchCall,
  { credentials, members }: Destinations,
): Awaitable<Addressed> {
  if (route === undefined) return credentials.address(request, options.key);
  return members![route.member?.index ?? 0]!.credentials.takeOver(request, route.baseUrl, options.key);
}

export function fetchThrough(option: FetchOptions['fetch']): Fetch {
  const custom = option as Fetch | undefined;
  if (!custom) return globalFetch;
  // It gets copies, so that what it adds reaches neither the next attempt nor a dead letter.
  return (input, init) => {
    const { headers } = init;
    if (!headers) return custom(input, { ...init });
    const copy = headers instanceof Headers ? new Headers(headers) : Object.assign({}, headers);
    return custom(input, { ...init, headers: copy });
  };
}
