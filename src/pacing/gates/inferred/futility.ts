import { SECOND } from '../../../core/time/duration.js';
import { LONG_RUN, SHORT_RUN } from './fit.js';

/** Keeping to a limit soon ends its refusals. So it is tested after this many short runs, and twice as many each time. */
const SHORT_RUNS = 3;
/** A test costs refusals, so it waits until no more than one call has passed in this time. */
const SLOW_MS = 2 * SECOND;
/** A test shows noise when so many runs come this many times as quickly, and a limit when so many refusals come in a row. */
const TEST = { runs: 3, speedUp: 3, refusals: 7 };
/** The shares that are refused by the heaviest noise, and by a limit that nobody keeps to. */
const SHARE = { noise: 0.6, limit: 0.95 };
/** Noise has given way to a limit when that is this many times as likely. It takes 20 refusals in a row. */
const PROOF = Math.log(8000);

/**
 * Finds out whether slowing down lowers the share that is refused. Where refusals go on at a slow pace, a few calls
 * leave without waiting. A limit refuses them all, and noise lets as many through as before.
 */
export class Futility {
  #isShown = false;
  #needed = SHORT_RUNS;
  /** The short runs so far, the refusals since the latest, and when the first of those left. */
  #runs = 0;
  #refusals = 0;
  #refusedAt = -Infinity;
  /** The time for each pass that a test has to beat, and how many calls have left since its latest refusal. */
  #test: { readonly slowMs: number; sends: number } | undefined;
  /** The logarithm of the odds of a limit, once noise is shown. */
  #odds = 0;

  /** Whether refusals come at any pace, and so are left to the retries. */
  get isShown(): boolean {
    return this.#isShown;
  }

  get isTesting(): boolean {
    return this.#test !== undefined;
  }

  sent(): void {
    if (this.#test && ++this.#test.sends > LONG_RUN) this.forget();
  }

  /** Hears that a call which left `at` was refused after `run` passes, with no stated wait. */
  refused(run: number, at: number, isSlowed: boolean): void {
    const stepMs = (at - this.#refusedAt) / Math.max(1, run);
    if (run > 0) [this.#refusals, this.#refusedAt] = [0, at];
    if (run > 0 && run < SHORT_RUN) this.#runs++;
    // A refusal that was overtaken by a later one has been taken for a pass.
    if (at < this.#refusedAt && this.#runs > 0) this.#runs--;
    this.#refusals++;
    if (run >= LONG_RUN) {
      this.forget();
    } else if (this.#isShown) {
      this.#weigh(run);
    } else if (this.#test) {
      this.#test.sends = 0;
      if (this.#refusals >= TEST.refusals || TEST.speedUp * stepMs > this.#test.slowMs) {
        this.#needed *= 2;
        this.forget();
      } else if (this.#runs >= TEST.runs) {
        [this.#isShown, this.#test, this.#needed] = [true, undefined, SHORT_RUNS];
      }
    } else if (isSlowed && run <= 1 && this.#runs >= this.#needed && stepMs > SLOW_MS) {
      [this.#test, this.#runs, this.#refusals, this.#refusedAt] = [{ slowMs: stepMs, sends: 0 }, 0, 1, at];
    }
  }

  forget(): void {
    [this.#runs, this.#odds, this.#isShown, this.#test] = [0, 0, false, undefined];
  }

  #weigh(run: number): void {
    const passes = run * Math.log((1 - SHARE.limit) / (1 - SHARE.noise));
    this.#odds = Math.max(0, this.#odds + passes) + Math.log(SHARE.limit / SHARE.noise);
    if (this.#odds > PROOF) this.forget();
  }
}
