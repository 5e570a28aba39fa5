import type { ServerResponse } from 'node:http';
import type { Guard } from '../../guard/guard.js';
import type { RequestReader } from '../../guard/reader.js';
import type { Refusal, Verdict } from '../../guard/verdict.js';
import { hasClosed, isHandshake, onCall, onClose, onHandshakeAnswer, socketOf } from '../node/response.js';
import { HeldAnswer } from './held-answer.js';

/** A framework's response, which is Node's or has that as `raw`. */
export interface Reply {
  readonly raw?: ServerResponse;
  getHeaders(): Record<string, string | number | string[] | undefined>;
  removeHeader(name: string): unknown;
}

export const responseOf = (reply: Reply): ServerResponse => reply.raw ?? (reply as unknown as ServerResponse);

/** What an adapter does for a late check. */
export interface Host<Request, Rest> {
  /** Carries out a verdict, short of sending its refusal. */
  prepare(request: Request, reply: Rest, verdict: Verdict): void;
  /** Ends a first check that still waits for the body. */
  goOnWithoutBody?(request: Request): Promise<unknown>;
  failed(error: unknown): void;
}

/**
 * Decides one request's rules that wait for authentication, once, whichever way the request goes on: to its handler,
 * to an answer from something before that, or nowhere. A refusal takes the place of such an answer.
 */
export class LateCheck<Request, Rest extends Reply> {
  /** Whether the request has been answered or given up before it reached its handler. */
  isAnswered = false;
  readonly #host: Host<Request, Rest>;
  readonly #request: Request;
  readonly #reply: Rest;
  readonly #response: ServerResponse;
  /** Those that were set before the application's own steps ran, such as CORS headers. */
  readonly #earlyHeaders: object;
  readonly #guards = new Set<Guard<Request, Rest>>();
  #earlyRefusal: Verdict | undefined;
  #refusal: Promise<Refusal | undefined> | undefined;
  #cancelTimer: (() => void) | undefined;

  constructor(host: Host<Request, Rest>, request: Request, reply: Rest) {
    const response = responseOf(reply);
    this.#host = host;
    this.#request = request;
    this.#reply = reply;
    this.#response = response;
    this.#earlyHeaders = reply.getHeaders();
    const answer: HeldAnswer = new HeldAnswer(response, () => this.#ifOpen(() => this.#decideHeld(answer)));
    onCall(response, ['destroy'], () => this.#countUnheld());
    if (isHandshake(response)) onHandshakeAnswer(response.req.socket, () => this.#countUnheld());
  }

  /** Whether it has yet to begin, and is still needed. */
  get isOpen(): boolean {
    return this.#refusal === undefined && this.#earlyRefusal === undefined;
  }

  /** Takes note of a guard's verdict in the first check. */
  follow(guard: Guard<Request, Rest>, verdict: Verdict): void {
    if (verdict.refusal) this.#earlyRefusal = verdict;
    if (!verdict.isPartial) return;
    this.#guards.add(guard);
    // The steps before the handler go on when the caller has left, and may yet find the user.
    onClose(this.#response, () => {
      if (this.isOpen) this.#cancelTimer ??= guard.atTimeout(() => this.#countUnheld());
    });
  }

  /** The handler must not run if this gives a refusal. It is for the caller to send that, unless `isAnswered`. */
  beforeHandler(): Promise<Refusal | undefined> {
    this.#refusal ??= this.#begin(() => this.#decide((verdict) => this.#prepare(verdict)));
    return this.#refusal;
  }

  /** For an answer that the adapter holds back itself. It is for the caller to send a refusal in its place. */
  beforeAnswer(): Promise<Refusal | undefined> {
    return this.#decideAnswered((prepare) => prepare());
  }

  #decideHeld(answer: HeldAnswer): Promise<unknown> {
    return this.#decideAnswered((prepare, refusal) => {
      if (refusal === undefined) return answer.release(prepare);
      answer.replace(refusal, () => {
        prepare();
        return this.#reply.getHeaders();
      });
    });
  }

  /** What went straight to the socket cannot be replaced, only cut off. */
  #countUnheld(): void {
    this.#ifOpen(() =>
      this.#decideAnswered((prepare, refusal) => (refusal ? socketOf(this.#response)?.destroy() : prepare())),
    );
  }

  #ifOpen(decide: () => Promise<unknown>): boolean {
    if (!this.isOpen) return false;
    decide().catch((error) => {
      this.#host.failed(error);
      this.#response.destroy();
    });
    return true;
  }

  #decideAnswered(finish: (prepare: () => void, refusal?: Refusal) => unknown): Promise<Refusal | undefined> {
    this.isAnswered = true;
    const verdicts: Verdict[] = [];
    const decided = async (): Promise<Refusal | undefined> => {
      await this.#host.goOnWithoutBody?.(this.#request);
      if (this.#earlyRefusal) verdicts.push(this.#earlyRefusal);
      else await this.#decide((verdict) => verdicts.push(verdict)).catch(this.#host.failed);
      const refusal = verdicts.at(-1)?.refusal;
      finish(() => {
        if (refusal) this.#dropHeaders();
        for (const verdict of verdicts) this.#prepare(verdict);
      }, refusal);
      if (hasClosed(this.#response)) for (const { followUp } of verdicts) followUp?.ended();
      return refusal;
    };
    this.#refusal = this.#begin(decided);
    return this.#refusal;
  }

  /** Not at once, so that the guards find it no longer open. */
  #begin(decide: () => Promise<Refusal | undefined>): Promise<Refusal | undefined> {
    this.#cancelTimer?.();
    return Promise.resolve().then(decide);
  }

  async #decide(onVerdict: (verdict: Verdict) => void): Promise<Refusal | undefined> {
    for (const guard of this.#guards) {
      const verdict = await guard.check(this.#request, this.#reply);
      onVerdict(verdict);
      if (verdict.refusal) return verdict.refusal;
    }
    return undefined;
  }

  #prepare(verdict: Verdict): void {
    this.#host.prepare(this.#request, this.#reply, verdict);
  }

  /** A cookie or a location would tell what the answer was. */
  #dropHeaders(): void {
    for (const name in this.#reply.getHeaders()) {
      if (name in this.#earlyHeaders) continue;
      this.#reply.removeHeader(name);
      this.#response.removeHeader(name);
    }
  }
}

/** The reader with rules left for the late check that `open` gives. `checks` has those that were opened. */
export function deferring<Request extends object, Rest extends Reply>(
  reader: RequestReader<Request, Rest>,
  checks: WeakMap<Request, LateCheck<Request, Rest>>,
  open: (request: Request, reply: Rest) => LateCheck<Request, Rest>,
): RequestReader<Request, Rest> {
  return {
    ...reader,
    defers(request, reply) {
      if (!checks.has(request)) checks.set(request, open(request, reply));
      return checks.get(request)!.isOpen;
    },
    isAnswered: (request) => checks.get(request)?.isAnswered === true,
  };
}
