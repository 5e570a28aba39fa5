import type { Awaitable } from '../../core/async/awaitable.js';
import type { Cost } from '../../limits/limit.js';
import type { Peeker } from '../../wire/read.js';
import type { Head, Reading } from '../../wire/reading.js';
import type { Call, Sendable } from './call.js';

/** Sends one attempt. Given a signal, it uses that in place of the request's own. */
export interface Send<Answer> {
  (signal: AbortSignal | undefined): Promise<Answer>;
  /** Ends the attempt. Where this is given, no signal is, which spares making one. */
  hangUp?(): void;
}

/** Hears of a body as it goes to its reader. */
export interface BodyObserver {
  /** Gets the decoded bytes. Where it is missing, nothing needs decoding. */
  write?: ((chunk: Uint8Array) => void) | undefined;
  /** Called once: when the body has ended or broken off, or its reader has cancelled or abandoned it. */
  end(isWhole: boolean, isBroken?: boolean): void;
}

/** What `prepare` rejects with if credentials cannot be had. Its `cause` may quote a secret. */
export class NoCredentials extends Error {}

/** How requests of one kind are sent, and how their answers' bodies are handled. */
export interface Transport<Request extends Sendable, Answer extends Head> extends Peeker<Answer> {
  /** Makes the next attempt ready, with credentials as they are now. */
  prepare(call: Call<Request>): Awaitable<Send<Answer>>;
  /** The same answer, whose body passes the observer on its way and is not held up. */
  observe(answer: Answer, observer: BodyObserver): Answer;
  /** Frees an answer's connection for a retry, and gives a way to get the answer back should no better one come. */
  setAside(answer: Answer, request: Request): () => Promise<Answer>;
  discard(answer: Answer): void;

  /** Runs once before the first turn, to fetch what pacing needs, such as the call's cost. */
  open?(call: Call<Request>): Promise<void> | undefined;
  /** The error of an attempt, fit to be shown. Throws if the request itself is invalid, so that nothing was sent. */
  checkError?(error: unknown, request: Request): unknown;
  /** The endpoint's own answer, if that was a redirect after which the attempt's fate says nothing of the endpoint. */
  redirectOf?(request: Request, answer: Answer | undefined): Head | undefined;
  /** Corrects what was read from an answer. Never rejects. */
  classify?: ((call: Call<Request>, answer: Answer, reading: Reading) => Promise<Reading>) | undefined;
  /** What a call really cost, in place of a language model's `usage`, and the answer to hand on meanwhile. */
  realCost?: ((answer: Answer) => { answer: Answer; cost: Promise<Cost | undefined> }) | undefined;
}
