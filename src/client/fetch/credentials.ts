import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import { ConfigError, invalid } from '../../core/errors.js';
import { apartFromRecord } from '../../core/record-context.js';
import { NoCredentials } from '../delivery/transport.js';
import { identityOf, isIdentity, mayBeCredential, toHeaders, withoutKeys } from '../secrets.js';
import { Target, withoutParameters } from './target.js';

type Ask<Value> = (call: { url: URL; key: string | undefined }) => Awaitable<Value>;
export type Fresh<Value> = Value | Ask<Value>;

export interface CredentialOptions {
  /** Paths are appended to it. */
  baseUrl?: string | URL;
  /** Sent to the origin of `baseUrl` only, unless the call sets the same header. A function is asked at each attempt. */
  headers?: Fresh<RequestInit['headers']>;
  /** As `headers`, for an API that takes its key in the query. */
  query?: Fresh<Record<string, string>>;
}

/** Where one attempt goes, and with which headers. */
export interface Addressed {
  readonly target: Target;
  readonly headers: Headers;
}

/** The client's own headers and query, which are added at the last moment and so are never stored. */
export class Credentials {
  /** Without a slash at its end. */
  readonly baseUrl: string | undefined;
  /** The origin that gets them, if there are any. */
  readonly origin: string | undefined;
  /** What the provider counts calls by, if that is fixed. */
  readonly identity: string;
  /** Whether they hold a credential, or may, since they come from a function. */
  readonly hasCredentials: boolean;
  /** Those that do not come from a function. */
  readonly fixed: { readonly headers: Headers; readonly query: URLSearchParams };
  readonly #headers: Fresh<RequestInit['headers']>;
  readonly #query: Fresh<Record<string, string> | undefined>;

  constructor({ baseUrl, headers, query }: CredentialOptions) {
    const base = baseUrl === undefined ? undefined : parseBaseUrl(baseUrl);
    const option = headers ? 'headers' : query ? 'query' : undefined;
    if (option && !base) {
      throw new ConfigError(`The option ${option} needs a baseUrl, so that only that origin gets them.`, { option });
    }
    this.baseUrl = base?.href.replace(/\/$/, '');
    this.origin = option && base?.origin;
    const fixedHeaders = !headers || typeof headers === 'function' ? undefined : toHeaders(headers);
    const fixedQuery = new URLSearchParams(typeof query === 'function' ? {} : query);
    this.fixed = { headers: fixedHeaders ?? new Headers(), query: fixedQuery };
    this.#headers = fixedHeaders ?? headers;
    this.#query = query;
    this.identity = base ? identityOf(fixedHeaders, new Target(`?${fixedQuery}`, this.baseUrl)) : '';
    const names = [...this.fixed.headers.keys(), ...fixedQuery.keys()];
    this.hasCredentials = typeof headers === 'function' || typeof query === 'function' || names.some(mayBeCredential);
  }

  /** The request as it is sent now. That is the request itself if nothing is added. */
  address(request: Addressed, key: string | undefined): Awaitable<Addressed> {
    if (request.target.origin !== this.origin) return request;
    return andThen(this.#ask(request.target, key), ({ headers, query }) => {
      for (const [name, value] of request.headers) headers.set(name, value);
      return { target: query ? withQuery(request.target, query) : request.target, headers };
    });
  }

  /** The request as a pool's member sends it: moved from under `baseUrl`, and with these in place of its own. */
  takeOver(request: Addressed, baseUrl: string, key: string | undefined): Awaitable<Addressed> {
    const target = new Target(this.baseUrl + request.target.href.slice(baseUrl.length));
    return andThen(this.#ask(target, key), ({ headers, query = {} }) => {
      const isReplaced = replacedBy([...headers.keys(), ...Object.keys(query)]);
      const own = [...request.headers].filter(([name]) => !headers.has(name) && !isReplaced(name));
      for (const [name, value] of own) headers.set(name, value);
      const rest = withoutParameters(target.href, (name) => Object.hasOwn(query, name) || isReplaced(name));
      return { target: withQuery(new Target(rest), query), headers };
    });
  }

  #ask(
    target: Target,
    key: string | undefined,
  ): Awaitable<{ headers: Headers; query: Record<string, string> | undefined }> {
    const ask = <Value>(fresh: Fresh<Value>): Awaitable<Value> =>
      fresh instanceof Function ? askFor(fresh, new URL(target.href), key) : fresh;
    return andThen(ask(this.#headers), (own) =>
      andThen(ask(this.#query), (query) => ({ headers: toHeaders(own), query })),
    );
  }
}

/** OpenAI answers 401 if these do not name the key's own organisation and project, so they go with the key. */
const KEYS_ACCOUNT = /^openai-(?:organization|project)$/i;

/** SDKs insist on sending a key, and not always where the provider wants it. So any credential replaces every other. */
export function replacedBy(names: readonly string[]): (name: string) => boolean {
  return names.some(mayBeCredential) ? (name) => isIdentity(name) || KEYS_ACCOUNT.test(name) : () => false;
}

async function askFor<Value>(ask: Ask<Value>, url: URL, key: string | undefined): Promise<Value> {
  try {
    return await apartFromRecord(() => ask({ url, key }));
  } catch (cause) {
    throw new NoCredentials('the headers or query function threw', { cause });
  }
}

/** Appends as text, since `searchParams` would respell the rest of the query. */
function withQuery({ url }: Target, query: Record<string, string>): Target {
  const added = new URLSearchParams(Object.entries(query).filter(([name]) => !url.searchParams.has(name)));
  const extended = new URL(url);
  extended.search = [url.search.slice(1), `${added}`].filter(Boolean).join('&');
  return new Target(extended.href);
}

function parseBaseUrl(baseUrl: string | URL): URL {
  const url = URL.canParse(`${baseUrl}`) ? new URL(baseUrl) : undefined;
  if (!url || !/^https?:$/.test(url.protocol)) {
    throw invalid(
      'baseUrl',
      `${baseUrl}`.replace(/^.*@|\?.*|(?<=[^/:]\/).+/gs, '…'),
      'use a URL such as "https://api.example.com/v1"',
    );
  }
  if (url.href !== url.origin + url.pathname) {
    throw invalid(
      'baseUrl',
      `${withoutKeys(url.origin + url.pathname)}…`,
      'move its credentials or query to headers or query',
    );
  }
  return url;
}
