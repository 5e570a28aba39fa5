import { SECOND } from '../../../core/time/duration.js';
import type { Demand, Send } from '../../gate.js';
import type { Ledger } from '../../ledger.js';
import type { Tally } from '../../tally.js';
import { type Cycle, NO_PATIENCE, type Patience, patienceFor } from './cycle.js';

/** Evenly spaced, at `rate` a millisecond. Of that, `proven` is sure, and the provider once took `burst` at a go. */
export interface RateEstimate {
  readonly rate: number;
  readonly proven: number;
  readonly burst: number;
  readonly patience: Patience;
  /** Whether the provider answers a higher pace with a lockout. `burst` is then what passed before the last. */
  readonly locksOut?: boolean;
}

/** A probe doubles the pace in so many calls or so much time, whichever is more. A mere guess is left sooner. */
const DOUBLING = { guess: { calls: 2, ms: 1.5 * SECOND }, proven: { calls: 12, ms: 6 * SECOND } };
/** An estimate is dropped once a probe has gone this many times as fast. */
const REFUTED_AT = 64;
/** A pace that was refused is cut to this share. */
const CUT = 0.9;
/** After this many cuts in a row, one more refusal is no longer to be expected. */
const MOST_CUTS = 3;
/** Paces that differ by this factor are far apart, and those within this share are the same. */
const FAR = 1.3;
const SAME_SHARE = 0.15;
/** Fewer calls than this between two blocks say little about the rate. */
const TELLING_CALLS = 8;
/** A bucket is shallow if it holds fewer calls than this, or fills within this time. It overflows during a block. */
const SHALLOW = { calls: 4, ms: 3 * SECOND };
/** Patience for an estimate that has held, and for one that has moved, in runs like the last. */
const PATIENCE = { heldRuns: 6, movedRuns: 2, movedCalls: 20, shallowMs: 10 * SECOND, largestBurst: 50 };
/** From this attempt on a call leaves a step late, or a pace that is a little too high could refuse it every time. */
const SPARED_FROM = 5;
/** A bucket that was empty may give this long a refill early, if it refills in steps. */
const REFILL_STEP_MS = 500;
/** Timers fire up to this late. A call that is later was not held back by the pace. */
const TIMER_SLACK_MS = 10;

/** Keeps to a hidden bucket. */
export class Rate {
  #estimate: RateEstimate | undefined;
  readonly #ledger: Ledger;
  #nextAt = -Infinity;
  /** The calls since the estimate was made, and those among them that went faster than it. */
  #passed = 0;
  #above = 0;
  /** How many estimates in a row were refused before they were tried. */
  #cuts = 0;
  /** Whether the latest try was a draw that found nothing saved up, and no break has let the bucket fill since. */
  #drewNothing = false;
  /** When a call was refused that the estimate had room for. Until the next refusal, calls try whether it holds at all. */
  doubtedAt: number | undefined;

  constructor(ledger: Ledger) {
    this.#ledger = ledger;
  }

  get estimate(): RateEstimate | undefined {
    return this.#estimate;
  }

  get isProbing(): boolean {
    const { rate = 0, proven = 0 } = this.#estimate ?? {};
    return this.#above > 0 || (rate > proven && this.#cuts < MOST_CUTS);
  }

  /** Whether more calls have passed since the doubt than a bucket that was empty then could have let through. */
  isRefutedBy(sends: Tally, now: number): boolean {
    const { doubtedAt, estimate } = this;
    if (doubtedAt === undefined || estimate === undefined) return false;
    return sends.after(doubtedAt) > 1 + FAR * estimate.rate * (now - doubtedAt + REFILL_STEP_MS);
  }

  adopt(estimate: RateEstimate | undefined, at: number): void {
    this.#cuts = estimate && this.#estimate?.proven && this.#above === 0 ? this.#cuts + 1 : 0;
    if (this.#above > 0) this.#drewNothing = !this.#drewNothing && this.#above === 1;
    [this.#estimate, this.#passed, this.#above] = [estimate, 0, 0];
    if (estimate === undefined) this.doubtedAt = undefined;
    this.#nextAt = at + 1 / (estimate?.rate ?? Infinity);
  }

  /** Takes in a rate that the provider was seen to keep up. */
  raise(seen: number): void {
    const estimate = this.#estimate;
    if (estimate && seen > FAR * estimate.rate) this.#estimate = { ...estimate, rate: seen, proven: seen };
  }

  readyAt({ count, attempt }: Demand, now: number): number {
    const estimate = this.#estimate;
    if (estimate === undefined) return now;
    const at = this.#nextAt + (attempt < SPARED_FROM ? count - 1 : count) / this.#pace(estimate);
    // What a deep bucket has saved up is drawn off one call at a time, which costs a single refusal.
    // An old or doubted estimate is tried in the same way, since that refutes it soonest.
    const { proven, burst, rate, patience, locksOut } = estimate;
    const isWorthDrawing = this.doubtedAt !== undefined || (proven > 0 && !isShallow(burst, rate));
    const mayDraw = (isWorthDrawing && !locksOut) || (proven > 0 && now >= patience.dueAt);
    // A limit that has nothing to draw may still allow a higher even pace, so the next try quickens gradually.
    const isDry = this.#drewNothing && this.doubtedAt === undefined;
    const isDrawn = count === 1 && mayDraw && !isDry && attempt <= 2 && this.#isDue(estimate, now);
    return isDrawn ? Math.min(at, this.#ledger.drainedAt(0)) : at;
  }

  sent({ sentAt, waitedMs }: Send): void {
    const estimate = this.#estimate;
    if (estimate === undefined) return;
    const isPressed = sentAt < this.#nextAt + (waitedMs > 0 ? TIMER_SLACK_MS : 0);
    if (isPressed && this.#isDue(estimate, sentAt)) this.#above++;
    if (sentAt > this.#nextAt + SHALLOW.ms) this.#drewNothing = false;
    this.#passed++;
    // The next call makes up for a timer that was a little late.
    this.#nextAt = Math.max(Math.min(this.#nextAt, sentAt), sentAt - 2) + 1 / this.#pace(estimate);
    if (this.#pace(estimate) > REFUTED_AT * estimate.rate) this.adopt(undefined, sentAt);
  }

  /** The estimate after a cycle. `firstBurst` is what passed in an earlier cycle that was taken for a window. */
  revised(cycle: Cycle, firstBurst: number | undefined): RateEstimate {
    const { startedAt, block, endedAt, emptyAt, jitterMs } = cycle;
    const old = this.#estimate;
    const count = cycle.passedSince(startedAt);
    const burst = old?.burst ?? firstBurst;
    if (emptyAt === undefined || burst === undefined) {
      if (old?.proven) return { ...old, patience: { ...old.patience, calls: old.patience.calls + this.#passed } };
      return { rate: count / Math.max(1, endedAt - startedAt), proven: 0, burst: count, patience: NO_PATIENCE };
    }
    // A bucket is empty during each block, so it refilled what passed between two.
    const sinceEmpty = (time: number): number => Math.max(1, time - emptyAt + jitterMs);
    const least = Math.max(count / sinceEmpty(endedAt), (count - 1) / sinceEmpty(block.latestAt));
    const most = (count + 1) / sinceEmpty(block.sureUntil - 2 * jitterMs);
    let { rate, proven } = old?.proven ? this.#narrowed(old, least, most, count) : { rate: least, proven: least };

    // What spilled over the top is missing from that count, so the rate may be higher.
    const runMs = block.firstAt - startedAt;
    const lateMs = Math.max(SECOND, Math.min(TELLING_CALLS / least, runMs));
    const late = cycle.passedSince(block.firstAt - lateMs) / lateMs;
    const spills = isShallow(burst, Math.min(2 * least, late));
    const wasFull = !spills && count - (old?.rate ?? least) * runMs >= Math.max(2, (burst - 1) / 2);
    const isSurprise = old !== undefined && old.proven > 0 && this.#above === 0;
    // No limit gives more than its burst for each spell in which it gives nothing.
    const ceiling = Math.min(burst / (block.sureUntil - block.firstAt), isSurprise ? old.rate : Infinity);
    if (spills) rate = Math.max(proven, CUT * Math.min(late, ceiling));
    if (wasFull && !isSurprise) rate = Math.max(rate, FAR * proven);

    const hasHeld = !wasFull && count > 2 && Math.abs(rate / (old?.rate ?? 0) - 1) < SAME_SHARE + 0.5 / count;
    const movedCalls = Math.min(PATIENCE.movedRuns * rate * (endedAt - startedAt), PATIENCE.movedCalls);
    const calls = Math.max(
      hasHeld ? PATIENCE.heldRuns * count : movedCalls,
      isSurprise ? old.patience.calls - this.#passed : 0,
      spills ? rate * PATIENCE.shallowMs : 0,
    );
    const size = Math.min(burst, PATIENCE.largestBurst);
    return { rate, proven: Math.min(rate, proven), burst, patience: patienceFor(calls, size, size / rate, cycle) };
  }

  /** Fits an estimate to new bounds, by whether the refusal came above it, in its unproven part, or below. */
  #narrowed(old: RateEstimate, least: number, most: number, count: number): { rate: number; proven: number } {
    if (this.#above > 0) {
      const proven = Math.max(least, old.proven);
      return { rate: Math.max(proven, Math.min(old.rate, most)), proven };
    }
    if (old.rate > old.proven) {
      const proven = Math.min(CUT * old.rate, Math.max(least, count < old.burst / 2 ? old.proven : 0));
      return { rate: old.rate > FAR * proven ? Math.sqrt(old.rate * proven) : proven, proven };
    }
    const isLowered = count >= TELLING_CALLS && most < old.rate;
    const rate = Math.min(CUT * old.rate, isLowered ? Math.max(least, most / 2) : Math.max(most, old.rate / 2));
    return { rate, proven: rate };
  }

  /** The estimate at first, then ever faster above it. */
  #pace({ rate, proven }: RateEstimate): number {
    const { calls, ms } = proven > 0 ? DOUBLING.proven : DOUBLING.guess;
    const doublings = this.#above / Math.max(calls, rate * ms);
    return rate * Math.max(1 + doublings, 2 ** (doublings - 1));
  }

  #isDue({ patience }: RateEstimate, now: number): boolean {
    return this.doubtedAt !== undefined || this.#passed >= patience.calls || now >= patience.dueAt;
  }
}

function isShallow(burst: number, rate: number): boolean {
  return burst < SHALLOW.calls || burst <= rate * SHALLOW.ms;
}
