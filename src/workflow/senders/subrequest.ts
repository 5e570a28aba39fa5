import { invalid } from '../../core/errors.js';
import { checkKeys, oneOf } from '../../core/options.js';
import { readResponse } from '../../wire/read.js';

/** One call inside a batch. `body` is sent as JSON. */
export interface Subrequest {
  /** Default `'GET'`. */
  method?: string;
  /** A path and query, URL-encoded. */
  url: string;
  headers?: Record<string, string>;
  body?: unknown;
}

/** Plain data, so that a workflow can store it as a step's value. Header names are lower case. */
export interface Subresponse {
  status: number;
  headers: Record<string, string>;
  /** Parsed if it is JSON. */
  body: unknown;
}

export interface SenderOptions {
  /** A client's `fetch`, which adds the credentials and paces the batches. */
  fetch: (url: string, init: RequestInit) => Promise<Response>;
  /** The batch endpoint. */
  url: string | URL;
}

/** A batch, or one call inside it, was answered with an error status. */
export class BatchError extends Error {
  override readonly name = 'BatchError';
  readonly status: number;
  readonly body: unknown;
  /** A limit or a quota refused the call, whatever the status. */
  readonly limited: boolean;
  /** Set if a limit refused the call and waiting can help: 0 if the provider does not say how long. */
  readonly retryAfterMs: number | undefined;
  /** A POST or PATCH that failed in a way that may have applied it. */
  readonly uncertain: boolean;

  constructor(message: string, details: Pick<BatchError, 'status' | 'body'> & Partial<BatchError>) {
    super(message);
    this.status = details.status;
    this.body = details.body;
    this.limited = details.limited ?? false;
    this.retryAfterMs = details.retryAfterMs;
    this.uncertain = details.uncertain ?? false;
  }
}

export interface Call extends Required<Omit<Subrequest, 'body'>> {
  json: string | undefined;
}

/** What differs between providers. */
export interface BatchFormat {
  /** Throws if the provider would refuse the whole batch for this call. */
  check?(call: Call): void;
  /** What the batch counts as against a limit. */
  cost(calls: Call[]): number;
  /** The request, and how to read its reply into one answer for each call. */
  write(calls: Call[]): {
    contentType: string;
    body: string;
    read(text: string, contentType: string): (Subresponse | undefined)[];
  };
}

const METHODS = ['GET', 'POST', 'PUT', 'PATCH', 'DELETE'];
const isRepeatable = ({ method }: Call): boolean => method !== 'POST' && method !== 'PATCH';

export function checkSenderOptions(options: SenderOptions, sender: string): string {
  checkKeys(options, ['fetch', 'url'], `the options of ${sender}`);
  if (typeof options.fetch !== 'function') throw invalid('fetch', options.fetch, "pass a client's fetch");
  if (typeof options.url === 'string' || options.url instanceof URL) return String(options.url);
  throw invalid('url', options.url, 'pass the URL of the batch endpoint');
}

/** Sends the sound items as one request. An unsound one fails alone, unsent. */
export async function sendBatch(
  { fetch, url }: SenderOptions,
  format: BatchFormat,
  items: Subrequest[],
): Promise<(Subresponse | Error)[]> {
  const checked = items.map((item) => {
    try {
      const call = toCall(item);
      format.check?.(call);
      return call;
    } catch (error) {
      return error as Error;
    }
  });
  const calls = checked.filter((call): call is Call => !(call instanceof Error));
  if (calls.length === 0) return checked as Error[];

  const { contentType, body, read } = format.write(calls);
  const rateLimit = {
    cost: { requests: format.cost(calls) },
    idempotent: calls.every(isRepeatable),
    park: calls.some(({ method }) => method !== 'GET'),
  };
  const init = { method: 'POST', headers: { 'content-type': contentType }, body, rateLimit };
  const response = await fetch(String(url), init);
  const text = await response.text();
  const { status } = response;
  if (!response.ok)
    throw new BatchError(`The batch was answered with HTTP ${status}.`, { status, body: parseBody(text) });

  let answers: (Subresponse | undefined)[];
  try {
    answers = read(text, response.headers.get('content-type') ?? '');
  } catch (error) {
    const message = `The batch reply cannot be read: ${(error as Error).message}`;
    throw new BatchError(message, { status: 502, body: text, uncertain: !rateLimit.idempotent });
  }
  let at = 0;
  return Promise.all(checked.map((call) => (call instanceof Error ? call : toResult(call, answers[at++]))));
}

function toCall(item: Subrequest): Call {
  checkKeys(item, ['method', 'url', 'headers', 'body'], 'a subrequest');
  const { url } = item;
  const headers = Object.fromEntries(new Headers(item.headers));
  // A batch that is given up on is parked with its body, where credentials must not be.
  if ('authorization' in headers || /[?&](access_token|key)=/.test(url)) {
    throw invalid('subrequest', 'with credentials', "give credentials to the client's headers option instead");
  }
  if (typeof url !== 'string' || !/^[!-~]+$/.test(url) || /^([a-z]+:)?\/\//i.test(url)) {
    throw invalid('url', url, 'use a URL-encoded path, without a host');
  }
  const method = oneOf(String(item.method ?? 'GET').toUpperCase(), METHODS, 'method');
  return { method, url, headers, json: JSON.stringify(item.body) };
}

async function toResult(call: Call, answer: Subresponse | undefined): Promise<Subresponse | Error> {
  if (answer && answer.status < 400) return answer;
  const { status = 502, headers, body } = answer ?? {};
  const reading = await readResponse(Response.json(body ?? null, { status, headers }), Date.now());
  const { limited, retryable, retryAfterMs, spentQuota } = reading;
  // The batcher's own backoff is too short for a spent quota.
  const unstatedWaitMs = spentQuota ? undefined : 0;
  const message = answer
    ? `${call.method} ${call.url.replace(/\?.*/, '')} was answered with HTTP ${status} inside its batch.`
    : 'The batch reply has no result for this item.';
  return new BatchError(message, {
    status,
    body,
    limited,
    retryAfterMs: limited && retryable ? (retryAfterMs ?? unstatedWaitMs) : undefined,
    uncertain: status >= 500 && !limited && !isRepeatable(call),
  });
}

export function parseBody(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text || null;
  }
}
