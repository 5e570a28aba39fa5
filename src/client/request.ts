import { type BodyInit, Recording, snapshotBody } from './body.js';
import { isIdempotencyKey, toHeaders } from './secrets.js';

export type Input = string | URL | Request;

const READS = ['GET', 'HEAD', 'OPTIONS'];

/** The arguments of a `fetch`, in a form that can be sent any number of times. No `Request` is built, for speed. */
export class Outgoing {
  readonly url: URL;
  readonly origin: string;
  /** In upper case. */
  readonly method: string;
  readonly headers: Headers | undefined;
  readonly body: BodyInit | Recording | undefined;
  readonly signal: AbortSignal | undefined;
  readonly init: RequestInit;
  /** The caller's `Request`, which carries settings that cannot be read from it. */
  readonly source: Request | undefined;

  /** `init` becomes this object's own. */
  constructor(input: Input, init: RequestInit, baseUrl: string | undefined) {
    const source = typeof input === 'object' && 'url' in input ? input : undefined;
    this.source = source;
    this.init = init;
    this.url = resolveUrl(source?.url ?? String(input), baseUrl);
    this.origin = this.url.origin;
    this.method = (init.method ?? source?.method)?.toUpperCase() ?? 'GET';
    this.signal = (init.signal === undefined ? source?.signal : init.signal) ?? undefined;
    const headers = init.headers ?? source?.headers;
    const hasBody = init.body !== undefined && init.body !== null;
    this.headers = headers || hasBody ? toHeaders(headers) : undefined;
    if (hasBody) this.body = snapshotBody(init.body!, this.headers!);
    else if (source?.bodyUsed) throw new TypeError('The body of this Request has already been read.');
    else if (source?.body) this.body = new Recording(source.body, true);
  }

  get isWrite(): boolean {
    return !READS.includes(this.method);
  }

  get hasIdempotencyKey(): boolean {
    return [...(this.headers ?? [])].some(([name, value]) => value && isIdempotencyKey(name));
  }

  /** Whether applying it twice does the same as applying it once. */
  get isIdempotent(): boolean {
    return !this.isWrite || this.method === 'PUT' || this.method === 'DELETE' || this.hasIdempotencyKey;
  }

  get recording(): Recording | undefined {
    return this.body instanceof Recording ? this.body : undefined;
  }

  /** The second argument of `fetch`, for one attempt. */
  initFor(headers: Headers | undefined, signal: AbortSignal | undefined): RequestInit {
    const init = { ...this.init };
    if (headers) init.headers = headers;
    if (signal) init.signal = signal;
    if (this.body instanceof Recording) {
      init.body = this.body.open();
      init.duplex = 'half';
    } else if (this.body !== undefined) init.body = this.body;
    return init;
  }

  /** A copy for callbacks to read, without a body that is still streaming. Throws if `fetch` would refuse it. */
  toRequest(): Request {
    const body = this.body instanceof Recording ? (this.body.bytes ?? '') : this.body;
    return new Request(this.url, { ...this.init, method: this.method, headers: this.headers, body, signal: null });
  }
}

/** A path is appended to `baseUrl`, so that `/users` stays under `/v1`. Errors never quote the URL. */
function resolveUrl(text: string, baseUrl: string | undefined): URL {
  const isPath = baseUrl !== undefined && !/^\s*[a-z][a-z\d+.-]*:\/\//i.test(text);
  let url: URL;
  try {
    url = new URL(isPath ? baseUrl + (/^(?:[/?]|$)/.test(text) ? '' : '/') + text : text);
  } catch {
    throw new TypeError('The URL of this call is invalid; pass a whole URL, or a path with the option baseUrl.');
  }
  if (url.username || url.password) {
    throw new TypeError('The URL of this call holds a user name or password; send an Authorization header instead.');
  }
  return url;
}
