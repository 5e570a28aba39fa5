import type { Target } from './target.js';

/** Names of headers and query parameters that say who is calling, with the same value on every call. */
const IDENTITY = /(?:api|subscription|access|app)[-_]?key$|(?:access|auth|private|api)[-_]?token$/i;

/** Names that are surely credentials. */
const CREDENTIAL =
  /^token$|^sig$|^x-token$|auth(?!or(?!i[sz]ation))|cookie|secret|passw(?:or)?d|signature|credential|jwt|(?:security|session|refresh|csrf|xsrf)[-_]?token/i;

/** Names that are credentials in some APIs and data in others. */
const DOUBTFUL = /(?:key|token|pass|pwd|hmac|bearer|session|sessionid)(?![a-z])|^appid$|^x-.*access$/i;

export const isIdempotencyKey = (name: string): boolean => /idempoten/i.test(name);

export const isCredential = (name: string): boolean => IDENTITY.test(name) || CREDENTIAL.test(name);

export const mayBeCredential = (name: string): boolean =>
  isCredential(name) || (DOUBTFUL.test(name) && !isIdempotencyKey(name));

/** In a signature, which differs on every call: the id in `Credential=id`, `oauth_token="id"` or `Scheme id:mac`. */
const SIGNER = /[ ,](?:Credential|oauth_token|username|keyId|id)="?([^",/ ]+)|^(?:SharedKey\w*|AWS|HMAC) ([^: ]+):/i;

/** The credential by which a provider counts this request, or ''. */
export function identityOf(headers: Iterable<[string, unknown]> | undefined, target: Target): string {
  let found = '';
  for (const [name, value] of headers ?? []) {
    if (/^authorization$/i.test(name)) return signerOf(`${value}`);
    if (!found && IDENTITY.test(name)) found = `${value}`;
  }
  if (found || !/key=|token=/i.test(target.href)) return found;
  return [...target.url.searchParams].find(([name]) => IDENTITY.test(name))?.[1] ?? '';
}

function signerOf(authorization: string): string {
  if (authorization.startsWith('Bearer ')) return authorization;
  const signer = SIGNER.exec(authorization) ?? /oauth_consumer_key="([^"]+)/.exec(authorization);
  return signer ? (signer[1] ?? signer[2]!) : authorization;
}

/** An OAuth token request has its secrets in its body, and is of no use later. */
export const asksForToken = (body: unknown): boolean =>
  typeof body === 'string' && body.length < 16_384 && /(?:^|&)grant_type=|"grant_type"\s*:/.test(body);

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
