import { readUpTo } from '../core/bodies.js';
import { SECOND } from '../core/duration.js';
import type { FailureCause } from '../core/record-context.js';
import type { Reading } from '../wire/reading.js';

/** An attempt that was refused, failed on the server, or got no answer. */
export interface Setback {
  readonly response?: Response;
  readonly error?: unknown;
  /** What happened, without a credential: `answered 503`. */
  readonly text: string;
  readonly cause: FailureCause;
  readonly limited: boolean;
  /** Whether another try can help. */
  readonly retryable: boolean;
  /** Whether the provider turned it away or asks for another try, so that any method may be repeated. */
  readonly invitesRetry: boolean;
  readonly mayBeApplied: boolean;
  readonly retryAfterMs: number | null;
  /** When it happened, which `retryAfterMs` counts from. */
  readonly at: number;
}

/** `awaitsEarlier` says that an earlier attempt with the same idempotency key may still be running. */
export function setbackOf(
  response: Response,
  reading: Reading,
  awaitsEarlier: boolean,
  at: number,
): Setback | undefined {
  const { status } = response;
  const { limited, retryAfterMs, shouldRetry } = reading;
  const retryable = reading.retryable || (status === 409 && awaitsEarlier && shouldRetry !== false);
  if (!limited && !retryable && (status < 500 || status > 599)) return undefined;
  const cause = !limited ? 'outage' : retryable ? 'rate-limit' : 'quota';
  const text = limited ? `refused with ${status}` : `answered ${status}`;
  const invitesRetry = limited || shouldRetry === true;
  return { response, text, cause, limited, retryable, invitesRetry, mayBeApplied: !invitesRetry, retryAfterMs, at };
}

const NEVER_CONNECTED = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT)$/;
const UNTRUSTED = /CERT|^ERR_TLS_|^ERR_SSL_WRONG|UNABLE_TO_VERIFY/;
const INCURABLE = /redirect|bad port|unknown scheme/;

/** Only the error's code is quoted, since its message may hold the URL. */
export function lostConnection(error: unknown, at: number): Setback {
  const root = Object(Object(error).cause ?? error);
  const code = typeof root.code === 'string' ? root.code : '';
  return {
    error,
    text: `no answer (${code || Object(error).name || 'unknown error'})`,
    cause: 'outage',
    limited: false,
    retryable: !UNTRUSTED.test(code) && (code !== '' || !INCURABLE.test(root.message)),
    invitesRetry: false,
    mayBeApplied: !NEVER_CONNECTED.test(code) && !UNTRUSTED.test(code),
    retryAfterMs: null,
    at,
  };
}

const LARGEST_SHELVED_BODY = 64 * 1024;

/** Frees a response's connection, and returns a way to get it back should no better one come. */
export function shelve(response: Response): () => Promise<Response> {
  const reading = readUpTo(response.body, LARGEST_SHELVED_BODY, SECOND);
  return async () => rebuild(response, (await reading).bytes, response.headers);
}

/** What a rebuilt response keeps of the real one. */
export type Likeness = Pick<Response, 'status' | 'statusText' | 'url' | 'redirected'>;

export function rebuild({ status, statusText, url, redirected }: Likeness, bytes: Uint8Array, from: Headers): Response {
  const headers = new Headers(from);
  // The bytes are decoded already.
  headers.delete('content-encoding');
  headers.delete('content-length');
  return Object.defineProperties(new Response(bytes, { status, headers }), {
    statusText: { value: statusText },
    url: { value: url },
    redirected: { value: redirected },
  });
}

/** Tells the SDKs of OpenAI, Anthropic, Stripe and others not to start their own retries where ours have ended. */
export function forbidRetries(response: Response): void {
  const headers = new Headers(response.headers);
  headers.set('x-should-retry', 'false');
  headers.set('stripe-should-retry', 'false');
  Object.defineProperty(response, 'headers', { value: headers, configurable: true });
}
