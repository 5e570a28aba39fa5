/** About what an entry takes beside its key's text. */
const ENTRY_BYTES = 64;

/** Remembers the keys that were used lately, in two generations of about `bytes` each. */
export class RecentMap<Value> {
  readonly #bytes: number;
  #young = new Map<string, Value>();
  #old = new Map<string, Value>();
  #used = 0;

  constructor(bytes: number) {
    this.#bytes = bytes;
  }

  get(key: string): Value | undefined {
    const young = this.#young.get(key);
    if (young !== undefined) return young;
    const old = this.#old.get(key);
    return old === undefined ? undefined : this.set(key, old);
  }

  set(key: string, value: Value): Value {
    this.#used += key.length + ENTRY_BYTES;
    if (this.#used > this.#bytes) [this.#old, this.#young, this.#used] = [this.#young, new Map(), 0];
    this.#young.set(key, value);
    return value;
  }
}
