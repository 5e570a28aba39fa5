import type { ServerResponse } from 'node:http';
import { Call } from '../client/delivery/call.js';
import { Context } from '../client/delivery/context.js';
import { createDelivery, type Ending } from '../client/delivery/deliver.js';
import { GivenUp } from '../client/delivery/failure.js';
import { type Likeness, rebuild } from '../client/fetch/responses.js';
import { StaleAnswers } from '../client/fetch/stale.js';
import { finish } from '../client/giving-up/finish.js';
import { noteIfWritten, trackingWrites } from '../client/giving-up/overtaking.js';
import { SdkRetries } from '../client/giving-up/sdk-retries.js';
import { outcomeOf } from '../client/outcome.js';
import { parseDestinations } from '../client/pool/options.js';
import { withoutKeys } from '../client/secrets.js';
import type { Failure } from '../core/record-context.js';
import { parseDuration, SECOND } from '../core/time/duration.js';
import type { DeadLetterStore } from '../dead-letters/store.js';
import { without } from '../server/forwarding/headers.js';
import type { Store } from '../stores/store.js';
import { type ApiConfig, destinationsOf } from './config/apis.js';
import type { Caller } from './incoming/caller.js';
import { parkRelayed, replaceEarlierCopies } from './letters.js';
import type { Answer } from './outgoing/answer.js';
import { COOKIES, withConfinedCookies } from './outgoing/cookies.js';
import { Destination } from './outgoing/destination.js';
import { RelayRequest } from './outgoing/request.js';
import { relayTransport } from './outgoing/transport.js';
import {
  forbiddingRetries,
  hasTls,
  headersFor,
  MAY_BE_APPLIED,
  maskFor,
  outcomeHeaders,
  SHUTTING_DOWN,
  sendCopy,
  sendError,
  waitToTell,
} from './respond.js';

type RelayCall = Call<RelayRequest>;

/** What an API has from its relay. */
interface Surroundings {
  readonly store: Store | undefined;
  readonly deadLetters: DeadLetterStore | undefined;
  readonly timeoutMs: number;
  /** The event streams under way. */
  readonly endless: Set<ServerResponse>;
}

/** This much of an answer that is given up on is kept, to end an SDK's own retries with it. */
const COPIED_BYTES = 64 * 1024;

/** One API of a relay: a client whose calls come from callers, and whose answers go back to them. */
export class Api {
  readonly config: ApiConfig;
  readonly context: Context;
  readonly #destinations: readonly Destination[];
  readonly #endless: Set<ServerResponse>;
  readonly #stale: StaleAnswers | undefined;
  readonly #sdkRetries: SdkRetries;
  readonly #deliver: (call: RelayCall) => Promise<void>;
  /** Takes over the calls that wait, once a reload has changed this API. */
  #successor: Api | undefined;

  constructor(config: ApiConfig, { store, deadLetters, timeoutMs, endless }: Surroundings) {
    const { members } = parseDestinations(config.client);
    const { stale } = config.client;
    this.config = config;
    this.context = new Context({ ...config.client, store, deadLetters }, members);
    this.context.whyStopped = SHUTTING_DOWN;
    const { clock } = this.context;
    this.#destinations = destinationsOf(config).map((credentials) => new Destination(credentials, timeoutMs));
    this.#endless = endless;
    this.#stale = stale === undefined ? undefined : new StaleAnswers(parseDuration(stale, 'stale'), clock);
    this.#sdkRetries = new SdkRetries(clock);
    this.#deliver = trackingWrites(
      createDelivery(relayTransport(this.#destinations), (call, ending) => this.#finish(call, ending)),
    );
  }

  /** As they may be shown. */
  get baseUrls(): string[] {
    return this.#destinations.map(({ baseUrl }) => withoutKeys(baseUrl));
  }

  /**
   * Delivers a call, and answers its caller whatever happens. `rest` is its path and query under the API's URL, and
   * `member` the one that may have applied it before a reload.
   */
  relay(caller: Caller, rest: string, member?: string): void {
    const failed = (error: unknown): void => sendError(caller, error, undefined);
    try {
      const request = new RelayRequest(caller, rest, this.#destinations[0]!);
      if (caller.isStreamed) caller.options.park = false;
      const call = new Call(this.context, request, caller.options);
      if (member !== undefined) call.resumeAt(member);
      if (this.#stale?.covers(request)) {
        const staleKey = this.#stale.keyOf(request, call.options.key);
        request.progress = { to: request, staleKey };
        request.hasStaleAnswer = () => this.#stale!.has(staleKey);
      }
      const repeated = this.#sdkRetries.intercept(call);
      (repeated?.then((response) => sendCopy(caller, response)) ?? this.#deliver(call)).catch(failed);
    } catch (error) {
      failed(error);
    }
  }

  /** Gives up on the calls that wait, or hands them to a successor. Those in flight get `timeoutMs` to be answered. */
  async close(timeoutMs: number, successor?: Api): Promise<void> {
    this.#successor = successor;
    await this.context.close(timeoutMs);
    await Promise.all(this.#destinations.map(({ upstream }) => upstream.close()));
  }

  #finish(call: RelayCall, ending: Ending<Answer>): Promise<void> | undefined {
    if (ending instanceof GivenUp) return this.#handOver(call, ending) ? undefined : this.#giveUp(call, ending);
    noteIfWritten(call, ending.status);
    if (ending.status < 400) replaceEarlierCopies(call);
    const staleKey = call.request.progress?.staleKey;
    ending.mask = maskFor(ending, call.request, this.config.segment);
    const headers = this.#headers(call, ending);
    if (staleKey !== undefined)
      this.#stale!.note(staleKey, call, likenessOf(ending, headers), (...bounds) => ending.read(...bounds));
    this.#pass(call, ending, headers.concat(outcomeHeaders(call.outcome('network'))));
    return undefined;
  }

  /** Starts a call anew, with the time that it has left, if only a reload has ended it. Returns whether it did. */
  #handOver({ request, deadline, clock }: RelayCall, { failure, answer, isCallersDoing }: GivenUp<Answer>): boolean {
    if (!this.#successor || isCallersDoing || !failure.reason.endsWith(SHUTTING_DOWN)) return false;
    const { member } = failure;
    if (member !== undefined && !this.#successor.context.pool?.named(member)) return false;
    answer?.discard();
    if (deadline < Infinity) request.caller.options.deadline = Math.max(0, deadline - clock.now());
    this.#successor.relay(request.caller, request.rest, member);
    return true;
  }

  /**
   * The client's own ending: a stale answer, or a dead letter and the last answer or error. The client is shown a
   * copy of the answer's start. If it hands that copy back, the caller gets the answer itself, whole and compressed.
   */
  async #giveUp(call: RelayCall, { failure, answer, error, isCallersDoing }: GivenUp<Answer>): Promise<void> {
    const { caller } = call.request;
    if (failure.uncertain) replaceEarlierCopies(call);
    if (caller.signal.aborted) this.#expectRetry(call, failure, error);
    if (answer) answer.mask = maskFor(answer, call.request, this.config.segment);
    const headers = answer && this.#headers(call, answer, failure);
    const copy = answer && rebuild(likenessOf(answer, headers!), (await answer.read(COPIED_BYTES, SECOND)).bytes);
    const copied = Object.assign(new GivenUp(failure, copy, error), { isCallersDoing });
    try {
      const response = await finish(call, copied, this.#stale, this.#sdkRetries, parkRelayed);
      if (response === copy && !answer!.isCutShort) {
        // Only the caller still has a body that was streamed, so its retries are the only ones.
        const isFinal = !caller.isStreamed && response.headers.get('x-should-retry') === 'false';
        const own = isFinal ? forbiddingRetries(headers!) : headers!;
        return this.#pass(call, answer!, own.concat(outcomeHeaders(outcomeOf(response), failure)));
      }
      await sendCopy(caller, response);
    } catch (thrown) {
      sendError(caller, thrown, thrown === error ? failure : undefined);
    }
    answer?.discard();
  }

  /**
   * An SDK that has timed out hears no `x-should-retry`. If the wait here used up part of its time, its retry of a write
   * that was under way would be a repeat that only the relay has brought about.
   */
  #expectRetry(call: RelayCall, { uncertain }: Failure, error: unknown): void {
    const outcome = call.outcome('network');
    if (uncertain && outcome.waitedMs > 0) this.#sdkRetries.note(call, undefined, MAY_BE_APPLIED, outcome, true);
    else if (call.clock.now() >= call.deadline) this.#sdkRetries.note(call, undefined, error, outcome, false);
  }

  #headers({ request }: RelayCall, answer: Answer, failure?: Failure): string[] {
    const { segment } = this.config;
    const headers = headersFor(answer, request, segment, failure && waitToTell(failure));
    if (!answer.headers.has('set-cookie')) return headers;
    // The caller's next call may go to another member, which must not get this one's session.
    if (this.#destinations.length > 1) return without(headers, COOKIES);
    const { prefix } = answer.destination.upstream;
    return withConfinedCookies(headers, { prefix, segment, rest: request.rest, hasTls: hasTls(request.caller) });
  }

  #pass({ request: { caller } }: RelayCall, answer: Answer, headers: string[]): void {
    const { response } = caller;
    caller.release();
    if (caller.signal.aborted) return void answer.discard();
    if (answer.isOpen && answer.raw.isEventStream) {
      this.#endless.add(response.once('close', () => this.#endless.delete(response)));
    }
    try {
      answer.passTo(response, headers);
    } catch (error) {
      answer.discard();
      throw error;
    }
  }
}

function likenessOf({ status, statusText }: Answer, list: readonly string[]): Likeness {
  const headers = new Headers();
  for (let index = 0; index < list.length; index += 2) headers.append(list[index]!, list[index + 1]!);
  return { status, statusText, headers, url: '', redirected: false, type: 'default' };
}
