import { SECOND } from '../../core/time/duration.js';

// An application with a short queue of its own answers the excess with an error at once. Its latency then hardly rises,
// and it refuses every tenant alike. So errors that come at one and the same load put a ceiling there. Errors have other
// causes too, so the ceiling only delays requests until they have stopped below it and come back above it.

/** A window is judged after this long and so many answers, or else at `mostMs`. */
const WINDOW = { leastMs: SECOND, answers: 20, mostMs: 5 * SECOND };
/** Fewer refusals in a window, in number or as a share of its answers, are taken for chance. */
const MANY = { refusals: 8, share: 0.05 };
/** The load also counts refusals that are on their way, so a sample is the lowest load in this time. */
const SAMPLE_MS = 50;
/** From its lowest tenth to its median, a free load spreads by 1.28 times its root. A full one stays within this. */
const FULL = { lowShare: 0.1, spread: 0.5, leastLoad: 2 };
/** A trial lowers the ceiling so often and by this factor, until the share of refusals has fallen to `relief` of it. */
const TRIAL = { cuts: 3, factor: 0.85, relief: 1 / 4 };
/** The pause after a trial that did not help. It doubles, since a route may be broken for hours. */
const PAUSE = { leastMs: 5 * SECOND, mostMs: 60 * SECOND };
/** A rise costs a refusal if the application is still full, so it is rare. While none comes, its steps double. */
const RISE = { everyMs: 4 * SECOND, stepMs: SECOND / 2 };
/** A refusal comes from a step if it took this share of the time without any. Chance does that too, but not so many times. */
const PROOF = { share: 0.1, times: 3 };

const isSameLoad = (one: number, other: number): boolean => Math.abs(one - other) <= FULL.spread * Math.sqrt(other);

class Window {
  readonly #startedAt: number;
  #answers = 0;
  #refusals = 0;
  readonly #loads = new Map<number, number>();

  constructor(startedAt: number) {
    this.#startedAt = startedAt;
  }

  /** The share of the answers that were refusals. */
  get share(): number {
    return this.#refusals / Math.max(1, this.#answers);
  }

  /** The load at which the refusals came, unless they were few or came at any load. */
  get fullLoad(): number | undefined {
    if (this.#refusals < MANY.refusals) return undefined;
    const loads = [...this.#loads.values()].sort((one, other) => one - other);
    const [low, median] = [loads[Math.floor(FULL.lowShare * loads.length)]!, loads[loads.length >> 1]!];
    return low >= FULL.leastLoad && isSameLoad(low, median) ? low : undefined;
  }

  add(isRefusal: boolean, load: number, now: number): void {
    this.#answers++;
    if (!isRefusal) return;
    this.#refusals++;
    const sample = Math.floor(now / SAMPLE_MS);
    this.#loads.set(sample, Math.min(load, this.#loads.get(sample) ?? load));
  }

  isOver(now: number): boolean {
    return now - this.#startedAt >= (this.#answers < WINDOW.answers ? WINDOW.mostMs : WINDOW.leastMs);
  }
}

/** How many requests the application takes before it refuses them itself. */
export class Ceiling {
  /** How many requests may be in flight, with those that hold no seat. */
  limit = Infinity;
  /** How many steps in a row have brought a refusal. */
  #proofs = 0;
  #steppedAt = -Infinity;
  #refusedAt = -Infinity;
  #window: Window | undefined;
  #trial: { readonly share: number; cuts: number } | undefined;
  /** The load at which the last window was full. */
  #suspected: number | undefined;
  /** What the last step of a rise added. */
  #step = 0;
  #risesAt = Infinity;
  /** The share of refusals that the ceiling did not end. */
  #otherShare = 0;
  #pauseMs = PAUSE.leastMs;
  #pausedUntil = -Infinity;

  /** Whether the refusals keep coming back above the limit. */
  get isProven(): boolean {
    return this.#proofs >= PROOF.times;
  }

  /** Hears of an answer, and how many other requests are in flight. */
  answered(isRefusal: boolean, load: number, now: number): void {
    if (isRefusal) this.#refused(now);
    const window = this.#window;
    window?.add(isRefusal, load, now);
    if (window?.isOver(now)) this.#judge(window, now);
  }

  /** Hears that it alone holds a request back. */
  pressed(now: number): void {
    // Slow requests may fill it, and then no answer would end a trial.
    if (this.#window?.isOver(now)) this.#judge(this.#window, now);
    if (now < this.#risesAt || this.limit === Infinity) return;
    this.#step = Math.min(this.limit, Math.max(1, 2 * this.#step));
    this.limit += this.#step;
    this.#steppedAt = now;
    this.#risesAt = now + RISE.stepMs;
  }

  /** Hears that nobody has waited for a while. */
  quiet(): void {
    if (this.#trial === undefined) this.#lift();
  }

  #judge(window: Window, now: number): void {
    this.#window = undefined;
    const [{ share }, trial] = [window, this.#trial];
    if (trial === undefined) {
      const load = share > MANY.share + 2 * this.#otherShare ? window.fullLoad : undefined;
      // A free load can stand still for one window, so a first ceiling takes two.
      const isRepeated = load !== undefined && isSameLoad(this.#suspected ?? Infinity, load);
      this.#suspected = load;
      if (load === undefined || !(isRepeated || this.limit < Infinity)) return;
      this.#trial = { share, cuts: 0 };
      this.#lowerTo(Math.min(load, this.limit - 1), now);
    } else if (share <= TRIAL.relief * trial.share) {
      this.#trial = undefined;
      this.#otherShare = share;
      this.#pauseMs = PAUSE.leastMs;
      this.#risesAt = now;
    } else if (++trial.cuts < TRIAL.cuts) {
      this.#lowerTo(Math.floor(TRIAL.factor * this.limit), now);
    } else {
      this.#lift();
      this.#pausedUntil = now + this.#pauseMs;
      this.#pauseMs = Math.min(2 * this.#pauseMs, PAUSE.mostMs);
    }
  }

  #lowerTo(limit: number, now: number): void {
    this.limit = Math.max(1, limit);
    this.#step = 0;
    this.#risesAt = Infinity;
    this.#window = new Window(now);
  }

  #refused(now: number): void {
    const cleanMs = now - this.#refusedAt;
    this.#refusedAt = now;
    if (this.#step > 0 && !this.isProven) {
      this.#proofs = now - this.#steppedAt <= PROOF.share * cleanMs ? this.#proofs + 1 : 0;
    }
    // Errors that come all the time must not keep the ceiling from rising.
    if (this.#step > 0 && (cleanMs >= RISE.stepMs || this.isProven)) {
      this.limit -= this.#step;
      this.#step = 0;
      this.#risesAt = now + (this.isProven ? RISE.everyMs : RISE.stepMs);
    } else if (now >= this.#pausedUntil) this.#window ??= new Window(now);
  }

  #lift(): void {
    this.limit = this.#risesAt = Infinity;
    this.#trial = undefined;
    this.#step = this.#proofs = this.#otherShare = 0;
  }
}
