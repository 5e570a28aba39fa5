import type { Refusal } from '../../../guard/verdict.js';

/** How one request's rules that wait for the user are decided. */
export interface Decisions {
  /** Before any of its resolvers has run. */
  first(): Promise<Refusal | undefined>;
  /** After some have run. It charges only a key that the request lacked until now. */
  again(): Promise<Refusal | undefined>;
}

/**
 * Holds back the resolvers of one HTTP request. Each root field has guards of its own, and any of them may be the one
 * that finds the user, so fields that run side by side wait for each other's guards and share one decision.
 */
export class Gate {
  readonly #decisions: Decisions;
  /** The fields whose end will be reported. Waiting for any other could last for ever. */
  readonly #watched = new WeakSet<object>();
  readonly #inGuards = new Set<object>();
  #onGuardsDone: (() => void) | undefined;
  #hasBegun = false;
  #refusal: Promise<Refusal | undefined> | undefined;

  constructor(decisions: Decisions) {
    this.#decisions = decisions;
  }

  /** Resolves a root field. Nothing but its end shows that a guard has turned it down. */
  async watch(field: object, resolve: () => unknown): Promise<unknown> {
    this.#watched.add(field);
    try {
      return await resolve();
    } finally {
      this.#leave(field);
    }
  }

  beforeGuards(field: object): void {
    if (this.#watched.has(field)) this.#inGuards.add(field);
  }

  /** The resolver must not run if this gives a refusal, and neither may any after it. */
  afterGuards(field: object, isRoot: boolean): Promise<Refusal | undefined> {
    this.#leave(field);
    this.#refusal ??= this.#decideTogether();
    // The fields of a mutation run in turn, so a later one may be the first to know the user.
    if (this.#hasBegun && isRoot) this.#refusal = this.#refusal.then((refusal) => refusal ?? this.#decisions.again());
    return this.#refusal;
  }

  #leave(field: object): void {
    if (this.#inGuards.delete(field) && this.#inGuards.size === 0) this.#onGuardsDone?.();
  }

  async #decideTogether(): Promise<Refusal | undefined> {
    // The operations of a batch start a few promises apart.
    await new Promise(setImmediate);
    if (this.#inGuards.size > 0) await new Promise<void>((resolve) => (this.#onGuardsDone = resolve));
    this.#hasBegun = true;
    return this.#decisions.first();
  }
}
