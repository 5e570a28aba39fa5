import { isUtf8 } from 'node:buffer';
import { isRead } from '../../client/delivery/call.js';
import type { HttpRequest } from '../../client/fetch/request.js';
import { Target, withoutParameters } from '../../client/fetch/target.js';
import { isIdempotencyKey, withTenant } from '../../client/secrets.js';
import type { Caller } from '../incoming/caller.js';
import { type Destination, forwardedHeaders } from './destination.js';
import { usualIdentityOf } from './identity.js';

/**
 * A caller's request as the delivery loop sees it. It builds `Headers` and text only for a call that is given up on
 * or may get a stale answer, so that the client's code for those serves the relay too.
 */
export class RelayRequest implements HttpRequest {
  readonly caller: Caller;
  /** The path and the query under the API's URL, as the caller wrote them. */
  readonly rest: string;
  readonly target: Target;
  readonly identity: string;
  readonly recording = undefined;
  progress: HttpRequest['progress'];
  declare hasStaleAnswer?: () => boolean;
  readonly #destination: Destination;
  #headers: Headers | undefined;

  /** `destination` is the API's only one, or the first of its pool. */
  constructor(caller: Caller, rest: string, destination: Destination) {
    const { baseUrl, identity, replacesParameter } = destination;
    this.caller = caller;
    this.rest = rest;
    this.#destination = destination;
    this.target = new Target(baseUrl + withoutParameters(rest, replacesParameter));
    const headers = this.#ownHeaders();
    this.identity = withTenant(identity || usualIdentityOf(headers, this.target), headers);
  }

  get baseUrl(): string {
    return this.#destination.baseUrl;
  }

  get origin(): string {
    return this.target.origin;
  }

  get path(): string {
    return this.target.path;
  }

  get method(): string {
    return this.caller.request.method!;
  }

  /** A caller holds a connection while it waits, so it hears early of a wait that cannot fit. */
  get countsCallsAhead(): boolean {
    return true;
  }

  /** A deadline that comes from an SDK's timeout is short of it, and an answer may still come in between. */
  get callerKeepsTime(): boolean {
    return this.caller.request.headers['ratepact-deadline'] === undefined;
  }

  get isWrite(): boolean {
    return !isRead(this.method);
  }

  get signal(): AbortSignal {
    return this.caller.signal;
  }

  get content(): Uint8Array | undefined {
    return this.caller.isStreamed ? undefined : this.caller.body;
  }

  get isComplete(): boolean {
    return !this.caller.isStreamed;
  }

  get isResendable(): boolean {
    return !this.caller.isStreamed;
  }

  get hasIdempotencyKey(): boolean {
    return this.#ownHeaders().some(([name, value]) => value && isIdempotencyKey(name));
  }

  /** Without those that the relay replaces. */
  get headers(): Headers {
    this.#headers ??= new Headers(this.#ownHeaders());
    return this.#headers;
  }

  /** As text where `fetch` would send the same bytes and headers for it. */
  get body(): HttpRequest['body'] {
    const { body, request } = this.caller;
    return body && request.headers['content-type'] && isUtf8(body) ? body.toString() : body;
  }

  #ownHeaders(): [string, string][] {
    const list = forwardedHeaders(this.caller.request, this.#destination.replacesHeader, []);
    return Array.from({ length: list.length / 2 }, (_, index) => [list[2 * index]!, list[2 * index + 1]!]);
  }
}
