import { MINUTE } from '../../../core/time/duration.js';
import type { Answer, Demand, Gate, Send } from '../../gate.js';
import type { Link } from '../../link.js';
import type { KnownLimit } from '../../types.js';

/** Calls must take this many times as long as a refusal, or a limit on them is as well kept to as a rate. */
const LEAST_WORK = 2;
/** Calls overtake each other, so the counts at two refusals by one limit can differ by this share. */
const SAME_SHARE = 0.15;
/** A cap is first tried when it has held for this many rounds, and after this many times the wait that it cost. */
const ROUNDS_PER_TRY = 2;
const WAITS_PER_TRY = 4;
/** Each time that a cap is confirmed, the next try comes this much later. */
const PATIENCE_GROWTH = 3;
const LONGEST_PATIENCE_MS = 15 * MINUTE;
/** A try quickens each time that this many calls have passed, and refutes the cap at this many times its size. */
const QUICKENING_CALLS = 8;
const REFUTED_AT = 4;

/**
 * Keeps to a limit on calls in flight: one that is known, and one that is hidden. A first refusal suggests a cap,
 * a refusal below the cap refutes it, and one just above confirms it.
 */
export class Concurrency implements Gate {
  readonly #link: Link;
  #sends = 0;
  #inFlight = 0;
  #known = Infinity;
  #cap = Infinity;
  #isConfirmed = false;
  #wasRefuted = false;
  /** The latest refusals that came together: the first call's number, the first after them, and the calls open then. */
  #wave = { first: 0, end: 0, open: 0, isJudged: false };
  /** The most calls that were open at any refusal. */
  #peak = 0;
  /** How many calls passed between the last two limits, and the first one since. */
  #run = 0;
  #runFrom = 0;
  #patienceMs = 0;
  #tryAt = Infinity;
  #above = 0;

  constructor(link: Link) {
    this.#link = link;
  }

  get cause(): KnownLimit['source'] {
    return this.#cap < this.#known ? 'inferred' : 'advertised';
  }

  get isCapped(): boolean {
    return this.#cap < Infinity;
  }

  get isProbing(): boolean {
    return this.#above > 0;
  }

  get #hasHeld(): boolean {
    return this.#sends - this.#wave.end >= ROUNDS_PER_TRY * (this.#cap + 2);
  }

  readyAt({ count }: Demand, now: number): number {
    const wanted = this.#inFlight + count;
    if (wanted > this.#known) return Infinity;
    if (wanted <= this.#cap) return now;
    return this.#hasHeld && wanted < this.#cap + 2 + this.#above / 2 ? this.#tryAt : Infinity;
  }

  sent({ sentAt }: Send): void {
    const isTry = ++this.#inFlight > this.#cap && this.#hasHeld;
    this.#sends++;
    if (isTry) this.#tryAt = sentAt + this.#link.acceptedMs / (1 + ++this.#above / QUICKENING_CALLS);
    if (isTry && this.#inFlight > REFUTED_AT * this.#cap) this.forget();
  }

  /** A call's answer has ended. */
  release(): void {
    this.#inFlight--;
  }

  answered({ number }: Send, { kind, reading }: Answer): void {
    if (reading?.mostInFlight) this.#known = reading.mostInFlight;
    if (kind !== 'refused') return;
    const wave = this.#wave;
    if (number >= wave.end) {
      const open = Math.max(0, this.#inFlight - (this.#sends - number));
      this.#wave = { first: number, end: this.#sends, open, isJudged: false };
    } else if (number < wave.first && wave.open > 1) {
      wave.open--;
      if (wave.isJudged && this.isCapped && !this.#isConfirmed) this.#cap = Math.min(this.#cap, wave.open);
    }
  }

  /** Takes in a refusal that may be a limit's, and returns whether this limit explains it. `isFirst` if no other is known. */
  refused({ at, waitMs }: Answer, isFirst: boolean): boolean {
    const { open, isJudged } = this.#wave;
    const { answerMs, refusalMs } = this.#link;
    const mayBeCap = open > 0 && (answerMs === 0 || answerMs > LEAST_WORK * refusalMs);
    if (isJudged && isFirst && mayBeCap && !this.isCapped) this.#cap = open;
    if (isJudged) return this.#isConfirmed;
    const run = this.#wave.first - this.#runFrom;
    Object.assign(this.#wave, { isJudged: true, end: this.#sends });
    if (this.isProbing && isSame(open, this.#cap)) {
      [this.#cap, this.#isConfirmed] = [Math.max(this.#cap, open), true];
      this.#patienceMs = PATIENCE_GROWTH * Math.max(this.#patienceMs, PATIENCE_GROWTH * answerMs);
    } else {
      const isRaised = this.isProbing && this.#isConfirmed;
      this.#wasRefuted ||= this.isCapped;
      // A window lets as many through each time, so runs of other lengths speak for a cap again.
      const isRepeated =
        !(this.#wasRefuted && isSame(run, this.#run)) && open > 1 && this.#peak > 0 && isSame(open, this.#peak);
      this.forget();
      if ((isFirst || isRaised || isRepeated) && mayBeCap) this.#cap = open;
    }
    [this.#peak, this.#run, this.#runFrom] = [Math.max(this.#peak, open), run, this.#sends];
    this.#patienceMs = Math.min(Math.max(this.#patienceMs, WAITS_PER_TRY * waitMs), LONGEST_PATIENCE_MS);
    [this.#tryAt, this.#above] = [at + this.#patienceMs, 0];
    return this.#isConfirmed;
  }

  explain(): KnownLimit[] {
    const limit = Math.min(this.#cap, this.#known);
    const remaining = Math.max(0, limit - this.#inFlight);
    return limit < Infinity ? [{ source: this.cause, unit: 'concurrent-requests', limit, remaining }] : [];
  }

  forget(): void {
    [this.#cap, this.#isConfirmed, this.#patienceMs, this.#above] = [Infinity, false, 0, 0];
  }
}

function isSame(count: number, other: number): boolean {
  return Math.abs(count - other) <= other * SAME_SHARE + 1;
}
