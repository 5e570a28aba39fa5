import type { Lesson } from './lesson.js';

/** An estimate has fallen if it is below this share of the last, and a mere guess if it is below that one. */
const FALL = { slight: 0.92, deep: 0.3 };
/** Fewer calls than this between two refusals say little. */
export const SHORT_RUN = 8;
/** Heavy noise hardly ever lets this many calls through in a row. */
export const LONG_RUN = 16;
/** How many more times an estimate may fall than hold: as a rule, and where the limit is firm. */
const MOST_FALLS = { usual: 3, firm: 9 };
/** Each new start allows this many times as many, so that a ragged limit is kept to in the end. */
const GROWTH = 1.5;
/** Keeping to a limit soon ends its refusals. So this many short runs show noise, unless a long one comes between. */
const MOST_SHORT_RUNS = 5;

/** Watches how well the estimates fit. A limit's estimate settles, and one that follows noise keeps falling. */
export class Fit {
  #falls = 0;
  #starts = 0;
  #shortRuns = 0;

  /** Holds the estimates that a block has given against those before. `run` calls had passed until the block. */
  review(before: Lesson, { rate, window }: Lesson, run: number): void {
    const isWindow = window !== undefined && window !== before.window;
    const change = isWindow ? window.count / (before.window?.count ?? 0) : (rate?.rate ?? 0) / (before.rate?.rate ?? 0);
    if (!(change > 0 && change < Infinity)) return;
    if (change >= FALL.slight) {
      if (isWindow ? change * FALL.slight <= 1 : run >= SHORT_RUN) this.#falls = Math.max(0, this.#falls - 1);
    } else if (isWindow || change < FALL.deep || rate!.rate < before.rate!.proven) {
      this.#falls++;
    } else if (run < SHORT_RUN) {
      // A guess at a rate is expected to come down.
      this.#falls += 1 / 2;
    }
  }

  /** Hears of a refusal after `run` passes. `wasPaced` if an estimate had room for that call. */
  refused(run: number, wasPaced: boolean): void {
    if (run >= LONG_RUN) this.#shortRuns = 0;
    else if (wasPaced && run > 0 && run < SHORT_RUN) this.#shortRuns++;
  }

  isPoor(isFirm: boolean): boolean {
    const mostFalls = isFirm ? MOST_FALLS.firm : MOST_FALLS.usual;
    return Math.max(this.#shortRuns / MOST_SHORT_RUNS, this.#falls / mostFalls) >= GROWTH ** this.#starts;
  }

  /** The provider has named its limit, so the falls did not come from noise. */
  confirm(): void {
    [this.#falls, this.#shortRuns] = [0, 0];
  }

  /** What the latest estimate rests on was disproved. */
  refute(): void {
    this.#falls = Infinity;
  }

  restart(): void {
    [this.#falls, this.#shortRuns, this.#starts] = [0, 0, this.#starts + 1];
  }
}
