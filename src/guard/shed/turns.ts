/** The counts halve after so many turns. That is several for each of a thousand tenants, and bounds the memory. */
const HALVE_EVERY = 4096;
/** Past this share of the turns, newcomers go last. Otherwise invented keys would take every seat from the known ones. */
const MOST_FOR_NEWCOMERS = 1 / 2;
/** The weight of one turn in that share. */
const SMOOTHING = 0.01;

/** How often each tenant has lately got a seat from the line. Among many tenants, the line is too short to show that. */
export class Turns {
  readonly #counts = new Map<string, number>();
  #total = 0;
  #newcomersShare = 0;

  /** Grows with the tenant's turns, and stays under 1. Added to a number of requests, it only breaks ties. */
  weightOf(key: string): number {
    const count = this.#counts.get(key) ?? (this.#newcomersShare > MOST_FOR_NEWCOMERS ? 2 * HALVE_EVERY : 0);
    return count / (count + 1);
  }

  add(key: string): void {
    this.#newcomersShare += SMOOTHING * (Number(!this.#counts.has(key)) - this.#newcomersShare);
    this.#counts.set(key, (this.#counts.get(key) ?? 0) + 1);
    if (++this.#total % HALVE_EVERY > 0) return;
    for (const [each, count] of this.#counts) {
      if (count > 1) this.#counts.set(each, count >> 1);
      else this.#counts.delete(each);
    }
  }
}
