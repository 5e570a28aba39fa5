import type { IncomingMessage } from 'node:http';
import type { Dispatcher } from 'undici';
import { type Credentials, replacedBy } from '../../client/fetch/credentials.js';
import { withoutParameters } from '../../client/fetch/target.js';
import { escapeBytes } from '../../rules/path-readings.js';
import { NOT_FOR_UPSTREAM, namedIn } from '../../server/forwarding/headers.js';
import { Upstream } from '../../server/forwarding/upstream.js';
import { OWN_HEADER } from '../incoming/call-headers.js';
import type { Caller } from '../incoming/caller.js';
import { onlyReadable } from './decoding.js';
import { Echoes } from './echoes.js';

/** Python, Go and curl read larger heads than Node does, and their calls must not fail for going through the relay. */
const LARGEST_HEAD = 128 * 1024;

/** Adds the caller's headers that go on to the API to a flat list of names and values. undici states the length. */
export function forwardedHeaders(
  { headers }: IncomingMessage,
  isReplaced: (name: string) => boolean,
  list: string[],
): string[] {
  const alsoDropped = namedIn(headers.connection);
  for (const name in headers) {
    const value = headers[name];
    if (value === undefined || name === 'content-length' || NOT_FOR_UPSTREAM.has(name) || alsoDropped?.has(name))
      continue;
    if (name.startsWith(OWN_HEADER) || isReplaced(name)) continue;
    list.push(name, name === 'accept-encoding' ? onlyReadable(`${value}`) : `${value}`);
  }
  return list;
}

/** An API or one member of its pool: the only origin that its calls can reach, and the credentials that they get. */
export class Destination {
  readonly upstream: Upstream;
  readonly baseUrl: string;
  readonly identity: string;
  readonly echoes: Echoes;
  /** Whether one of the caller's gives way to the configured ones. */
  readonly replacesHeader: (name: string) => boolean;
  readonly replacesParameter: (name: string) => boolean;
  readonly #headers: string[];
  readonly #query: URLSearchParams;

  constructor(credentials: Credentials, timeoutMs: number) {
    const { baseUrl, identity, fixed } = credentials;
    const { headers, query } = fixed;
    this.echoes = new Echoes(credentials);
    this.baseUrl = baseUrl!;
    this.identity = identity;
    const settings = { url: new URL(baseUrl!), preserveHost: false, timeoutMs, maxHeaderSize: LARGEST_HEAD };
    // The client reports failures, with their calls.
    this.upstream = new Upstream(settings, () => {});
    this.#headers = [...headers].flat();
    this.#query = query;
    const names = new Set(headers.keys());
    const isCredential = replacedBy([...names, ...query.keys()]);
    this.replacesHeader = (name) => names.has(name) || isCredential(name);
    this.replacesParameter = (name) => query.has(name) || isCredential(name);
  }

  /** One attempt at a caller's request. `rest` is its path and query under the API's URL. */
  requestFor(caller: Caller, rest: string): Dispatcher.DispatchOptions & { servername: string } {
    const { request } = caller;
    const { prefix, servername, timeoutMs } = this.upstream;
    const headers = forwardedHeaders(request, this.replacesHeader, this.#headers.slice());
    const length = caller.isStreamed && request.headers['content-length'];
    if (length) headers.push('content-length', length);
    let path = prefix + withoutParameters(rest, this.replacesParameter);
    if (this.#query.size > 0) path += `${path.includes('?') ? '&' : '?'}${this.#query}`;
    return {
      method: request.method!,
      path: path[0] === '/' ? path : `/${path}`,
      headers,
      body: caller.isStreamed ? caller.upload() : (caller.body ?? null),
      servername,
      headersTimeout: timeoutMs,
      bodyTimeout: timeoutMs,
    };
  }

  /**
   * A URL from an answer to `rest`, as the caller should follow it: under `relayUrl` if it is under the API's, and else
   * whole. Links often repeat the request's query, so the configured parameters are taken out.
   */
  linkFor(link: string, rest: string, relayUrl: string): string {
    const { baseUrl } = this;
    const from = baseUrl + rest;
    const isWhole = link.startsWith(baseUrl) || !URL.canParse(link, from);
    const whole = isWhole ? link : new URL(escapeBytes(link), from).href;
    const url = withoutParameters(whole, (name, value) => this.#query.get(name) === value);
    const isUnder = url.startsWith(baseUrl) && /^([/?#]|$)/.test(url.slice(baseUrl.length));
    return isUnder ? relayUrl + url.slice(baseUrl.length) : url;
  }
}
