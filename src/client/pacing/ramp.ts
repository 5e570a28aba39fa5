/** With every slot taken and no answer for this long, the calls are merely slow, and the slots double. */
const PATIENCE_MS = 500;

/**
 * How many calls may be in flight while the limit is unknown. Those in flight when a limit is first met are the ones
 * refused, so the number stays near 20 through the first 300 answers, where most limits lie, and then opens fully.
 */
export class Ramp {
  #answers = 0;
  #extra = 0;
  #movedAt = 0;
  #wasRefused = false;

  /** `known` is how many may start at once because a limit is told or advertised, or else 0. */
  readyAt(now: number, inFlight: number, known: number): number {
    const answers = this.#answers;
    const slots =
      known > 0 && !this.#wasRefused
        ? known + 2 * answers
        : Math.min(1 + 3 * answers, 16 + answers / 32) + Math.max(0, answers - 300);
    if (inFlight + 1 <= slots + this.#extra) return now;
    if (now < this.#movedAt + PATIENCE_MS) return this.#movedAt + PATIENCE_MS;
    this.#extra += Math.ceil(inFlight / 2) + 1;
    return now;
  }

  sent(now: number): void {
    this.#movedAt = now;
  }

  answered(now: number): void {
    this.#answers++;
    this.#movedAt = now;
    if (this.#extra > 0) this.#extra -= 0.25;
  }

  restart(): void {
    this.#answers = this.#extra = 0;
    this.#wasRefused = true;
  }
}
