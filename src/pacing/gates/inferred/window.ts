import { SECOND } from '../../../core/time/duration.js';
import type { Demand, Send } from '../../gate.js';
import type { Ledger } from '../../ledger.js';
import type { Link } from '../../link.js';
import type { Tally } from '../../tally.js';
import { longerWindow, shorterWindow } from '../refill.js';
import { type Block, type Cycle, NO_PATIENCE, type Patience, patienceFor } from './cycle.js';

/** So many in a window, as quickly as they come. The window is longer than `leastMs`. */
export interface WindowEstimate {
  readonly count: number;
  readonly windowMs: number;
  readonly leastMs: number;
  readonly patience: Patience;
  readonly mayBeLockout: boolean;
}

/** Two counts are the same limit if they differ by this share. From this size on, a refused call may have counted too. */
const SAME = { share: 0.05, oneFrom: 5 };
/** Patience once a count is confirmed: at least this many calls, and this many times the last. */
const LEAST_PATIENCE = 50;
const PATIENCE_GROWTH = 2.5;
/** How many more may be pending for each call that has passed above the estimate. */
const PROBE_GROWTH = 1 / 8;
/** An estimate is dropped once this many times as much has passed in one window. */
const REFUTED_AT = 4;
/** From this count on, a search can afford more tries. */
const THOROUGH_FROM = 30;
/** Refused calls may count too, so a try comes this much after the run's first calls would have expired, at most. */
const LONGEST_RUN_MS = 400;
/** A try comes at least this long after the last. */
const LEAST_TRY_GAP_MS = 200;
/** The longest gap between tries, as a multiple of the block's length: `atFirst`, and `later` once that exceeds `ms`. */
const TRY_GAP = { atFirst: 6, ms: 61 * SECOND, later: 0.59 };
/** From these shares of its count on, a window may be what refused, and is as good as full. */
const LEAST_SHARE = 1 / 3;
const FULL_SHARE = 0.8;
/** A probe in this last part of a window would show nothing. */
const LAST_SHARE = 1 / 8;

/**
 * A long block after a first short burst may really be a lockout for going too fast. So the calls above that count leave
 * slowly at first, with gaps that shrink to this share each time.
 */
const SLOW_PROBE = { fromWindowMs: 8 * SECOND, longestBurstMs: 2 * SECOND, firstGapMs: SECOND, share: 0.9 };

/** Keeps to a hidden window. */
export class Window {
  #estimate: WindowEstimate | undefined;
  readonly #sends: Tally;
  readonly #ledger: Ledger;
  readonly #link: Link;
  #openedAt = -Infinity;
  /** Calls that left before this no longer count, since the window was seen to start afresh. */
  #clearedAt = -Infinity;
  #passed = 0;
  #above = 0;

  constructor(sends: Tally, ledger: Ledger, link: Link) {
    this.#sends = sends;
    this.#ledger = ledger;
    this.#link = link;
  }

  get estimate(): WindowEstimate | undefined {
    return this.#estimate;
  }

  /** When the present window began. */
  get openedAt(): number {
    return this.#openedAt;
  }

  get isProbing(): boolean {
    return this.#above > 0 || this.#estimate?.patience.calls === 0;
  }

  isFull(now: number): boolean {
    const estimate = this.#estimate;
    return estimate !== undefined && isFullCount(this.#usedAt(now, estimate), estimate.count);
  }

  adopt(estimate: WindowEstimate | undefined, openedAt: number): void {
    if (estimate !== this.#estimate) this.#passed = 0;
    [this.#estimate, this.#openedAt, this.#above] = [estimate, openedAt, 0];
  }

  readyAt({ count, attempt }: Demand, now: number, lastSentAt: number): number {
    const estimate = this.#estimate;
    if (estimate === undefined) return now;
    const heldMs = estimate.windowMs + this.#link.marginMs(estimate.windowMs);
    const oldestAt = this.#sends.whenAtMost(estimate.count - count);
    const freeAt = oldestAt < this.#clearedAt ? -Infinity : oldestAt + heldMs;
    const gapMs = estimate.mayBeLockout ? SLOW_PROBE.firstGapMs * SLOW_PROBE.share ** this.#above : 0;
    const probeAt = gapMs < 1 ? now : Math.max(now, lastSentAt + gapMs);
    if (this.#above > 0) {
      return Math.min(freeAt, Math.max(probeAt, this.#ledger.drainedAt(1 + this.#above * PROBE_GROWTH - count)));
    }
    const isTelling = count === 1 && attempt <= 2 && freeAt - probeAt > heldMs * LAST_SHARE;
    return isTelling && this.#isDue(estimate, now) ? probeAt : freeAt;
  }

  sent({ sentAt }: Send): void {
    const estimate = this.#estimate;
    if (estimate === undefined) return;
    if (sentAt >= this.#openedAt + estimate.windowMs) this.#openedAt = sentAt;
    const used = this.#usedAt(sentAt, estimate) + 1;
    if (used > estimate.count && this.#isDue(estimate, sentAt)) this.#above++;
    this.#passed++;
    if (used > REFUTED_AT * (estimate.count + REFUTED_AT)) this.adopt(undefined, this.#openedAt);
  }

  /** When to try whether a block is over, if the provider does not say: at round times after the window began. */
  tryAt({ firstAt, latestAt }: Block): number {
    const estimate = this.#estimate;
    const openedAt = Math.min(this.#openedAt, firstAt);
    const count = this.#sends.after(openedAt - 1);
    const from = openedAt + this.#link.marginMs(estimate?.windowMs ?? 0);
    const triedMs = latestAt - from;
    if (estimate && count >= estimate.count * LEAST_SHARE) {
      const shorterMs = isSameCount(count, estimate.count) ? shorterWindow(estimate.windowMs) : 0;
      const isShorterUntried = shorterMs > Math.max(triedMs, estimate.leastMs + from - openedAt);
      if (triedMs < estimate.windowMs) return from + (isShorterUntried ? shorterMs : estimate.windowMs);
      // Refused calls may count too, and then there is room only when the first of those have expired as well.
      const expiredAt = firstAt + estimate.windowMs + from - openedAt + LONGEST_RUN_MS;
      if (latestAt < expiredAt - LEAST_TRY_GAP_MS) return expiredAt;
    }
    const roundMs = longerWindow(triedMs + LEAST_TRY_GAP_MS, count >= THOROUGH_FROM ? 'usual' : 'coarse');
    const at = from + Math.min(LONGEST_RUN_MS, firstAt - from + this.#link.refusalMs) + roundMs;
    const blockedMs = latestAt - firstAt;
    const gapMs = Math.min(TRY_GAP.atFirst * blockedMs, Math.max(TRY_GAP.ms, TRY_GAP.later * blockedMs));
    return Math.min(at, latestAt + Math.max(SECOND, gapMs));
  }

  revised(cycle: Cycle): WindowEstimate {
    const { block, endedAt, jitterMs } = cycle;
    const openedAt = Math.min(this.#openedAt, block.firstAt);
    const count = cycle.passedSince(openedAt);
    const same = this.#estimate && isSameCount(count, this.#estimate.count) ? this.#estimate : undefined;
    const leastMs = Math.max(block.sureUntil - openedAt - jitterMs, same?.leastMs ?? 0);
    // Windows last whole seconds. A stated wait gives the first that is possible, and a search the one that was tried.
    const seconds = Math.max(leastMs / SECOND + 1, block.statedUntil === undefined ? (endedAt - openedAt) / SECOND : 0);
    const windowMs = Math.floor(seconds) * SECOND;
    const isConfirmed = same !== undefined && (block.statedUntil !== undefined || windowMs >= same.windowMs);
    const calls = Math.max(LEAST_PATIENCE, PATIENCE_GROWTH * Math.max(count, same?.patience.calls ?? 0));
    return {
      count,
      windowMs,
      leastMs,
      patience: isConfirmed ? patienceFor(calls, count, windowMs, cycle) : NO_PATIENCE,
      mayBeLockout:
        !this.#estimate && windowMs >= SLOW_PROBE.fromWindowMs && block.firstAt - openedAt <= SLOW_PROBE.longestBurstMs,
    };
  }

  /** Hears that a call passed after a full window. If a sliding one would have refused it, the whole count is back. */
  reopened(at: number): void {
    if (this.#estimate === undefined) return;
    const { count, windowMs } = this.#estimate;
    if (this.#sends.after(at - windowMs + this.#link.marginMs(windowMs)) > count) this.#clearedAt = at;
  }

  #usedAt(now: number, { windowMs }: WindowEstimate): number {
    return this.#sends.after(Math.max(now - windowMs, this.#clearedAt - 1));
  }

  #isDue({ patience }: WindowEstimate, now: number): boolean {
    return this.#passed >= patience.calls || now >= patience.dueAt;
  }
}

export function isSameCount(count: number, known: number): boolean {
  return Math.abs(count - known) <= Math.max(known * SAME.share, count >= SAME.oneFrom ? 1 : 0);
}

export function isFullCount(count: number, known: number): boolean {
  return count >= known * FULL_SHARE;
}
