/** The handlers of one request that have not yet returned. */
export class Running {
  readonly #work = new Set<Promise<unknown>>();

  add(work: Promise<unknown>): void {
    const forget = (): void => void this.#work.delete(work);
    this.#work.add(work);
    work.then(forget, forget);
  }

  /** Resolves when those that are running now have ended. Undefined if there are none. */
  rest(): Promise<unknown> | undefined {
    return this.#work.size > 0 ? Promise.allSettled(this.#work) : undefined;
  }
}
