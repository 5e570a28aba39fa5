const SEGMENT_BITS = 8;
const FIRST_LENGTH = 256;

/**
 * Finds the row of a key among very many. It stands in for a `Map`, which at a million keys is slower, twice as large,
 * and stalls the event loop whenever it grows. Each segment is a small open-addressed table that grows by itself.
 */
export class LargeIndex {
  /** Pairs of a hash and its row plus one, which is 0 in an empty pair. */
  readonly #segments = Array.from({ length: 1 << SEGMENT_BITS }, (): Int32Array => new Int32Array(FIRST_LENGTH));
  readonly #counts = new Int32Array(1 << SEGMENT_BITS);
  readonly #seed = randomSeed();
  readonly #rows: { keyAt(row: number): string };

  constructor(rows: { keyAt(row: number): string }) {
    this.#rows = rows;
  }

  get(key: string): number | undefined {
    const hash = hashOf(key, this.#seed);
    const pairs = this.#segments[segmentOf(hash)]!;
    const stored = pairs[this.#find(pairs, hash, key) + 1]!;
    return stored === 0 ? undefined : stored - 1;
  }

  set(key: string, row: number): void {
    const hash = hashOf(key, this.#seed);
    const segment = segmentOf(hash);
    const pairs = this.#segments[segment]!;
    const index = this.#find(pairs, hash, key);
    const isNew = pairs[index + 1] === 0;
    pairs[index] = hash;
    pairs[index + 1] = row + 1;
    if (isNew && ++this.#counts[segment]! * 3 > pairs.length) this.#segments[segment] = doubled(pairs);
  }

  /** The key must be present. */
  delete(key: string): void {
    const hash = hashOf(key, this.#seed);
    const pairs = this.#segments[segmentOf(hash)]!;
    const mask = pairs.length - 1;
    let gap = this.#find(pairs, hash, key);
    // Later pairs move back into the gap, unless that would put them before their home.
    for (let index = (gap + 2) & mask; pairs[index + 1] !== 0; index = (index + 2) & mask) {
      if (((index - (pairs[index]! << 1)) & mask) < ((index - gap) & mask)) continue;
      pairs[gap] = pairs[index]!;
      pairs[gap + 1] = pairs[index + 1]!;
      gap = index;
    }
    pairs[gap + 1] = 0;
    this.#counts[segmentOf(hash)]!--;
  }

  /** The index of the key's pair, or of the empty pair where it belongs. */
  #find(pairs: Int32Array, hash: number, key: string): number {
    const mask = pairs.length - 1;
    for (let index = (hash << 1) & mask; ; index = (index + 2) & mask) {
      const stored = pairs[index + 1]!;
      if (stored === 0 || (pairs[index] === hash && this.#rows.keyAt(stored - 1) === key)) return index;
    }
  }
}

function segmentOf(hash: number): number {
  return hash >>> (32 - SEGMENT_BITS);
}

/** Secret, so that callers cannot choose keys that collide. `Math.random` can be predicted from its other results. */
export const randomSeed = (): number => crypto.getRandomValues(new Int32Array(1))[0]!;

export function hashOf(key: string, seed: number): number {
  let hash = seed;
  for (let index = 0; index < key.length; index++) {
    hash = Math.imul(hash ^ key.charCodeAt(index), 0x9e3779b1);
    hash ^= hash >>> 15;
  }
  return hash;
}

function doubled(pairs: Int32Array): Int32Array {
  const larger = new Int32Array(pairs.length * 2);
  const mask = larger.length - 1;
  for (let from = 0; from < pairs.length; from += 2) {
    if (pairs[from + 1] === 0) continue;
    let index = (pairs[from]! << 1) & mask;
    while (larger[index + 1] !== 0) index = (index + 2) & mask;
    larger[index] = pairs[from]!;
    larger[index + 1] = pairs[from + 1]!;
  }
  return larger;
}
