import type { FastifyReply } from 'fastify';
import { onClose } from '../node/response.js';

export type Done = (error?: Error) => void;

/**
 * A decision that begins in `onRequest` and may need the body, which Fastify parses only after that hook.
 * When the guard asks for the body, the hook is left, and the decision goes on in `preValidation`, or for a prompt after validation.
 */
export class SplitDecision {
  readonly #reply: FastifyReply;
  /** Of the hook that is waiting, if one is. */
  #done: Done | undefined;
  #parsing: Promise<boolean> | undefined;
  #onParsed: ((isParsed: boolean) => void) | undefined;

  constructor(reply: FastifyReply, done: Done) {
    this.#reply = reply;
    this.#done = done;
  }

  get isBeforeParsing(): boolean {
    return this.#parsing === undefined;
  }

  /** Ends the hook that is waiting. */
  readonly done: Done = (error) => {
    const done = this.#done;
    this.#done = undefined;
    done?.(error);
  };

  /** Resolves with false if Fastify or another hook answers the request first. */
  untilParsed(): Promise<boolean> {
    if (this.#parsing === undefined) {
      this.#parsing = new Promise((resolve) => {
        this.#onParsed = resolve;
        onClose(this.#reply.raw, () => resolve(false));
      });
      this.done();
    }
    return this.#parsing;
  }

  /** Takes over a later hook, if the decision waits for it. */
  resume(done: Done): void {
    if (this.#onParsed === undefined) return void done();
    this.#done = done;
    this.#onParsed(true);
    this.#onParsed = undefined;
  }
}
