/**
 * A step's promise, whose rejection never ends the process. A workflow may start two steps and await them in turn, and
 * the second may fail first, as each does when the run stops. It stays in `ignored` until something waits for it.
 * Only `then` tells a failure that was caught from one that was forgotten, and `await` skips that of a plain promise.
 */
export class StepPromise extends Promise<unknown> {
  static override readonly [Symbol.species] = Promise;
  readonly #ignored: Set<Promise<unknown>>;

  constructor(step: Promise<unknown>, ignored: Set<Promise<unknown>>) {
    super((resolve, reject) => {
      step.then(resolve, (error) => {
        super.then(undefined, () => {});
        reject(error);
      });
    });
    this.#ignored = ignored.add(this);
  }

  // biome-ignore lint/suspicious/noThenProperty: it is a promise.
  override then<Value = unknown, Caught = never>(
    onValue?: ((value: unknown) => Value | PromiseLike<Value>) | null,
    onError?: ((error: unknown) => Caught | PromiseLike<Caught>) | null,
  ): Promise<Value | Caught> {
    this.#ignored.delete(this);
    return super.then(onValue, onError);
  }
}
