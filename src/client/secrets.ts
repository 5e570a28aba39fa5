import { textOf } from '../core/bodies.js';
import { digest } from '../core/digest.js';
import { ConfigError } from '../core/errors.js';
import { describeError } from '../dead-letters/letter.js';

/** A URL that is parsed only when something asks. */
interface Target {
  readonly href: string;
  readonly url: URL;
}

/** Names of headers and query parameters that say who is calling, with the same value on every call. */
const IDENTITY = /(?:api|subscription|access|app)[-_]?key$|(?:access|auth|private|api)[-_]?token$/i;

/** Names that are surely credentials. */
const CREDENTIAL =
  /^token$|^sig$|^x-token$|auth(?!or(?!i[sz]ation))|cookie|secret|passw(?:or)?d|signature|credential|jwt|(?:security|session|refresh|csrf|xsrf)[-_]?token/i;

/** Names that are credentials in some APIs and data in others. */
const DOUBTFUL = /(?:key|token|pass|pwd|hmac|bearer|session|sessionid)(?![a-z])|^appid$|^x-.*access$/i;

/** Names with such a word that are known to be data: a place in a list, the address of a record, or a secret's label. */
const DATA = [
  /(?:^|[-_$])(?:(?:next|prev|previous|start)?page|paging|pagination|next|continuation|sync|delta|skip)[-_]?token$/i,
  /(?:^|[-_$])(?:partition|row|sort|range|shard|object|issue|lookup|cache|dedup)[-_]?key$/i,
  /^(?:key|token|secret|credential|auth)[-_]?(?:name|type)$/i,
];

export const isIdempotencyKey = (name: string): boolean => /idempoten/i.test(name);

/** Whether a header or query parameter of this name says who is calling. */
export const isIdentity = (name: string): boolean => /^authorization$/i.test(name) || IDENTITY.test(name);

export const isCredential = (name: string): boolean => IDENTITY.test(name) || CREDENTIAL.test(name);

/** A name is data only if no credential's word stands before that part, as it does in `auth_sync_token`. */
const isData = (name: string): boolean =>
  DATA.some((data) => data.test(name) && !mayBeCredential(name.replace(data, '')));

export const mayBeCredential = (name: string): boolean =>
  (isCredential(name) || (DOUBTFUL.test(name) && !isIdempotencyKey(name))) && !isData(name);

/** Keys that providers issue are at least this long. */
export const SHORTEST_ISSUED_KEY = 16;

/** Beside a credential, a short `key` in the query names a record, as in SonarQube's `?key=PROJ`. */
export const isSecretParameter = (name: string, value: string, identity: string): boolean =>
  mayBeCredential(name) &&
  !(name === 'key' && value.length < SHORTEST_ISSUED_KEY && identity !== '' && identity !== value);

/** In a signature, which differs on every call: the id in `Credential=id`, `oauth_token="id"` or `Scheme id:mac`. */
const SIGNER = /[ ,](?:Credential|oauth_token|username|keyId|id)="?([^",/ ]+)|^(?:SharedKey\w*|AWS|HMAC) ([^: ]+):/i;

/** The credential by which a provider counts this request, or ''. Usage is stored under it, so its spelling must stay. */
export function identityOf(headers: Iterable<[string, unknown]> | undefined, target: Target): string {
  let found = '';
  for (const [name, value] of headers ?? []) {
    if (/^authorization$/i.test(name)) return signerOf(`${value}`);
    if (!found && IDENTITY.test(name)) found = `${value}`;
  }
  if (found || !/key=|token=/i.test(target.href)) return found;
  return [...target.url.searchParams].find(([name]) => IDENTITY.test(name))?.[1] ?? '';
}

/** One token serves many of Xero's organisations or Google's projects, each with limits of its own. */
const TENANT = /^(?:xero-tenant-id|x-goog-user-project)$/i;

/** An identity, narrowed to the tenant that the request's headers name. */
export function withTenant(identity: string, headers: Iterable<[string, unknown]> | undefined): string {
  for (const [name, value] of headers ?? []) if (TENANT.test(name)) return `${identity} ${value}`;
  return identity;
}

function signerOf(authorization: string): string {
  if (authorization.startsWith('Bearer ')) return authorization;
  const signer = SIGNER.exec(authorization) ?? /oauth_consumer_key="([^"]+)/.exec(authorization);
  return signer ? (signer[1] ?? signer[2]!) : authorization;
}

const SHORTEST_PATH_KEY = 20;
/** Such as `gpt`, `4o`, `eastus2` or `2024`. */
const NAME_PART = /^[A-Z]?[a-z]*\d{0,8}[a-z]?$/;

/** Long, and not made of words, as the keys of Telegram, Infura and Alchemy are. */
const isKeyLike = (segment: string): boolean =>
  segment.length >= SHORTEST_PATH_KEY && segment.split(/[-_.]/).some((part) => !NAME_PART.test(part));

/** The segments of a base URL's path that may be keys. */
export const keysIn = (baseUrl: string): string[] => baseUrl.split('/').slice(3).filter(isKeyLike);

/** A base URL as it may be shown or stored. A short hash stands for each key, so two URLs still differ. */
export const withoutKeys = (baseUrl: string): string =>
  keysIn(baseUrl).reduce((url, key) => url.replace(`/${key}`, `/:key-${digest(key).slice(0, 12)}`), baseUrl);

export const lacksKeys = (url: string): boolean => url.includes('/:key-');

/** Longer than any token request, even one with a SAML assertion. */
const LONGEST_TOKEN_REQUEST = 64 * 1024;
/** A field of a token request: in a form or query, in JSON, or in a multipart form. */
const TOKEN_FIELD = /(?:^|[?&"])(?:grant_?type|client_?secret|client_?assertion)(?:=|"\s*:|"\r\n)/i;

/** Whether a body or query is that of an OAuth token request, which holds secrets and is of no use later. */
export const asksForToken = (content: string | Uint8Array | undefined): boolean =>
  content !== undefined && content.length <= LONGEST_TOKEN_REQUEST && TOKEN_FIELD.test(textOf(content));

/** A grant that can be used again, unlike an authorization code. */
const REUSABLE_GRANT =
  /grant_?type(?:=|"\s*:\s*"|"\r\n\r\n)(?:\w+_credentials|refresh_token|password|urn[^&"]{1,80}(?:bearer|exchange))\b/i;

/** Whether a request only gets an access token. Stricter than `asksForToken`, since a real write may hold a secret. */
export function renewsToken({ path, content }: { path: string; content: string | Uint8Array | undefined }): boolean {
  return /token|oauth/i.test(path) && asksForToken(content) && REUSABLE_GRANT.test(textOf(content!));
}

/** Headers that differ on every call and change neither what it does nor its answer. */
const TRACING =
  /^(traceparent|tracestate|baggage|b3|sentry-trace|newrelic|uber-trace-id|x-(b3|datadog)-.*|x-amzn-trace-id|x-cloud-trace-context|(x-)?(request|correlation|trace)-id|x-stainless-retry-count|x-stripe-client-telemetry)$/;

/** The headers by which two requests can differ in who makes them, or in what they ask. */
export const tellingHeaders = (headers: Headers): [string, string][] =>
  [...headers].filter(([name]) => !TRACING.test(name));

/** `new Headers`, without the error that quotes a value. */
export function toHeaders(init: RequestInit['headers']): Headers {
  try {
    return new Headers(init);
  } catch {
    throw new TypeError(
      'A request header has an invalid name or value; look for a line break or a non-Latin character.',
    );
  }
}

/** Takes the query out of an error and its causes, since the `fetch` of some runtimes quotes the URL. */
export function withoutQuery(error: unknown, { href, url }: Target): unknown {
  const queries = url.search ? [url.search, href.slice(href.indexOf('?'))] : [];
  for (let link = error, depth = 0; link instanceof Error && depth < 5; link = link.cause, depth++) {
    for (const field of new Set(['stack', 'message', ...Object.keys(link)])) {
      const text: unknown = Reflect.get(link, field);
      const query = queries.find((query) => typeof text === 'string' && text.includes(query));
      if (query) Reflect.set(link, field, (text as string).replaceAll(query, '?…'));
    }
  }
  return error;
}

/** Describes an error of a callback that was given a body, without what it quotes, which may be from that body. */
export function describeWithoutQuotes(error: unknown): string {
  const text = describeError(error);
  // Ours quote a value only between `Invalid` and the remedy, which is worth keeping.
  return error instanceof ConfigError
    ? text.replace(/(?<=Invalid [^"[{]*)["[{].*(?=: )/s, '…')
    : text.replace(/(?<!\w)["'`].*/s, '…');
}
