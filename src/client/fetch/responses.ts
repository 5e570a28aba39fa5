import { bytesOf, readUpTo } from '../../core/bodies.js';
import type { Clock } from '../../core/time/clock.js';
import { SECOND } from '../../core/time/duration.js';
import type { BodyObserver } from '../delivery/transport.js';

/** What a rebuilt response keeps of the real one. */
export type Likeness = Pick<Response, 'status' | 'statusText' | 'url' | 'redirected' | 'type' | 'headers'>;

/** Gives a response, and its clones, members that no constructor can set. */
export function disguise(response: Response, members: Partial<Likeness>): Response {
  const { clone } = response;
  const own = { ...members, clone: () => disguise(clone.call(response), members) };
  for (const [name, value] of Object.entries(own)) Object.defineProperty(response, name, { value, configurable: true });
  return response;
}

export function withBody(
  like: Likeness,
  body: ReadableStream | Uint8Array | null,
  headers: Headers = like.headers,
): Response {
  const { status, statusText, url, redirected, type } = like;
  // The constructor refuses some statuses that servers send, and a body with some others.
  const made = new Response([204, 205, 304].includes(status) ? null : body, { status: Math.min(status, 599), headers });
  return disguise(made, { status, statusText, url, redirected, type });
}

/** A response like an earlier one, of which `bytes` were kept. */
export function rebuild(like: Likeness, bytes: Uint8Array): Response {
  const headers = new Headers(like.headers);
  // The bytes are decoded already.
  headers.delete('content-encoding');
  headers.delete('content-length');
  return withBody(like, bytes, headers);
}

const LARGEST_KEPT_ERROR = 64 * 1024;

/** Reads the start of a response and frees its connection. Each call of the result gives the response anew. */
export function setAside(response: Response): () => Promise<Response> {
  const reading = readUpTo(response.body, LARGEST_KEPT_ERROR, SECOND);
  return async () => rebuild(response, (await reading).bytes);
}

export const RETRY_WORDS: ReadonlySet<string> = new Set(['x-should-retry', 'stripe-should-retry']);

/** Tells the SDKs of OpenAI, Anthropic, Stripe and others not to start their own retries where ours have ended. */
export function forbidRetries(response: Response): void {
  const headers = new Headers(response.headers);
  for (const name of RETRY_WORDS) headers.set(name, 'false');
  disguise(response, { headers });
}

/** This much of a body is fetched before its reader asks, so that a short one ends even if nobody reads it. */
const READ_AHEAD_BYTES = 256 * 1024;
/** A body of which nothing has been asked for this long counts as abandoned. It can still be read. */
const ABANDONED_MS = 10 * SECOND;

/** `fetch` frees the connection of a body that is collected unread, but not once a reader has been taken for it. */
const collected =
  typeof FinalizationRegistry === 'function'
    ? new FinalizationRegistry((body: ObservedBody) => body.release())
    : undefined;

/** The same response, whose body passes the observer on its way. A clone would lose back-pressure and cancelling. */
export function observe(response: Response, observer: BodyObserver, clock: Clock, onCancel?: () => void): Response {
  const { body } = response;
  if (!(body instanceof ReadableStream) || body.locked) {
    observer.end(!body);
    return response;
  }
  const source = new ObservedBody(body.getReader(), observer, clock, onCancel);
  const observed = new ReadableStream(source);
  collected?.register(observed, source);
  return withBody(response, observed);
}

/** The source of an observed body's stream. */
class ObservedBody {
  readonly type = 'bytes';
  readonly #reader: ReadableStreamDefaultReader<Uint8Array>;
  readonly #clock: Clock;
  readonly #onCancel: (() => void) | undefined;
  /** Undefined once it has been told of the end. */
  #observer: BodyObserver | undefined;
  readonly #ahead: Promise<Uint8Array<ArrayBuffer> | undefined>[] = [];
  #aheadBytes = 0;
  /** Stays true after the last chunk. */
  #isFetching = false;
  #cancelTimer: (() => void) | undefined;

  constructor(
    reader: ReadableStreamDefaultReader<Uint8Array>,
    observer: BodyObserver,
    clock: Clock,
    onCancel?: () => void,
  ) {
    this.#reader = reader;
    this.#onCancel = onCancel;
    this.#observer = observer;
    this.#clock = clock;
    this.#fetchAhead();
    this.#awaitReader();
  }

  async pull(controller: ReadableByteStreamController): Promise<void> {
    this.#cancelTimer?.();
    const chunk = await this.#ahead.shift();
    if (chunk === undefined) {
      controller.close();
      return controller.byobRequest?.respond(0);
    }
    this.#aheadBytes -= chunk.length;
    this.#fetchAhead();
    this.#awaitReader();
    controller.enqueue(chunk);
  }

  cancel(reason?: unknown): void {
    this.#onCancel?.();
    this.release(reason);
  }

  /** Lets go of the body, as when it is collected unread. A copy of it may go on. */
  release(reason?: unknown): void {
    this.#end(false);
    // Not awaited: the cancellation of a cloned body settles only with that of its twin.
    this.#reader.cancel(reason).catch(() => {});
  }

  #fetchAhead(): void {
    if (this.#isFetching || this.#aheadBytes >= READ_AHEAD_BYTES) return;
    this.#isFetching = true;
    const next = this.#fetch();
    next.catch(() => this.#end(false, true));
    this.#ahead.push(next);
  }

  /** The next chunk that is not empty, as a copy, since a byte stream takes over the memory that it is given. */
  async #fetch(): Promise<Uint8Array<ArrayBuffer> | undefined> {
    const { done, value } = await this.#reader.read();
    if (done) {
      this.#end(true);
      return undefined;
    }
    const chunk = bytesOf(value);
    if (chunk.length === 0) return this.#fetch();
    this.#observer?.write?.(chunk);
    this.#aheadBytes += chunk.length;
    this.#isFetching = false;
    this.#fetchAhead();
    return chunk;
  }

  #awaitReader(): void {
    if (this.#observer)
      this.#cancelTimer = this.#clock.setTimer(() => this.#end(false), ABANDONED_MS, { background: true });
  }

  #end(isWhole: boolean, isBroken = false): void {
    const observer = this.#observer;
    this.#observer = undefined;
    this.#cancelTimer?.();
    observer?.end(isWhole, isBroken);
  }
}
