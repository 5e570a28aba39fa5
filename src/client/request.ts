import { type BodyInit, Recording, snapshotBody } from './body.js';
import { identityOf, isIdempotencyKey, toHeaders } from './secrets.js';
import { Target } from './target.js';

export type Input = string | URL | Request;

const READS = ['GET', 'HEAD', 'OPTIONS'];

/**
 * The arguments of a `fetch`, as they were at the call, in a form that can be sent any number of times.
 * `fetch` builds a URL, `Headers` and a `Request` anyway, so this builds them only when something asks.
 */
export class Outgoing {
  readonly target: Target;
  /** In upper case. */
  readonly method: string;
  readonly body: BodyInit | Recording | undefined;
  readonly signal: AbortSignal | undefined;
  readonly init: RequestInit;
  /** The caller's `Request`, which carries settings that cannot be read from it. */
  readonly source: Request | undefined;
  #headers: Headers | undefined;

  /** `init` becomes this object's own. */
  constructor(input: Input, init: RequestInit, baseUrl: string | undefined) {
    const source = typeof input === 'object' && 'url' in input ? input : undefined;
    this.source = source;
    this.init = init;
    this.target = new Target(source?.url ?? String(input), baseUrl);
    this.method = (init.method ?? source?.method)?.toUpperCase() ?? 'GET';
    this.signal = (init.signal === undefined ? source?.signal : init.signal) ?? undefined;
    const headers = init.headers ?? source?.headers;
    if (headers?.constructor === Object) init.headers = { ...headers } as Record<string, string>;
    else if (headers) init.headers = this.#headers = toHeaders(headers);

    if (typeof init.body === 'string') this.body = init.body;
    else if (init.body !== undefined && init.body !== null) {
      init.headers = this.headers;
      this.body = snapshotBody(init.body, this.headers);
      init.body = this.body instanceof Recording ? null : this.body;
    } else if (source?.bodyUsed) throw new TypeError('The body of this Request has already been read.');
    else if (source?.body) this.body = new Recording(source.body, true);
  }

  get headers(): Headers {
    this.#headers ??= toHeaders(this.init.headers);
    return this.#headers;
  }

  get identity(): string {
    const { headers } = this.init;
    return identityOf(this.#headers ?? (headers && Object.entries(headers)), this.target);
  }

  get isWrite(): boolean {
    return !READS.includes(this.method);
  }

  get hasIdempotencyKey(): boolean {
    return [...this.headers].some(([name, value]) => value && isIdempotencyKey(name));
  }

  /** Whether applying it twice does the same as applying it once. */
  get isIdempotent(): boolean {
    return !this.isWrite || this.method === 'PUT' || this.method === 'DELETE' || this.hasIdempotencyKey;
  }

  get recording(): Recording | undefined {
    return this.body instanceof Recording ? this.body : undefined;
  }

  /** A copy for callbacks to read, without a body that is still streaming. Throws if `fetch` would refuse it. */
  toRequest(): Request {
    const { init, method, headers } = this;
    const body = this.body instanceof Recording ? (this.body.bytes ?? '') : this.body;
    return new Request(this.target.href, { ...init, method, headers, body, signal: null });
  }
}
