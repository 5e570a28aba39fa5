import { DAY, MINUTE, SECOND } from '../../../core/time/duration.js';
import type { Answer, Demand, Gate, Send } from '../../gate.js';
import type { Ledger } from '../../ledger.js';
import type { Link } from '../../link.js';
import { Tally } from '../../tally.js';
import type { KnownLimit, WaitCause } from '../../types.js';
import { isWindow } from '../refill.js';
import { type Block, type Cycle, JITTER_SHARE, withRefusal } from './cycle.js';
import type { Futility } from './futility.js';
import type { Lesson } from './lesson.js';
import { lockoutOf } from './lockout.js';
import { Rate } from './rate.js';
import { nextTryAt } from './search.js';
import { isFullCount, isSameCount, Window } from './window.js';

/** Fewer successes than this before a refusal are no sign of a limit. */
const LEAST_RUN = 3;
/** Server errors for longer than this are an outage, and not a limit like NGINX's. */
const LONGEST_SHEDDING_MS = 3 * SECOND;
/** A shorter window is kept to as a rate, which loses little and leaves room for a second, longer limit. */
const SHORTEST_WINDOW_MS = 1.5 * SECOND;
/** Up to this length, a few round trips are a noticeable part of a window. */
const SHORT_WINDOW_MS = 5 * SECOND;
/** A trial is given this many times as long as any other call to be refused. */
const TRIAL_TRIPS = 1.5;

/** Hears that a block has ended: what was known before and after it, and how many calls had passed. */
type OnCycle = (before: Lesson, after: Lesson, run: number) => void;

/** Finds the limits of a provider that shows them only by refusing, and keeps to them: one rate and one window. */
export class Inferred implements Gate {
  /** Until the estimate is sure, no call misses its deadline for it. */
  isSure = false;
  readonly #futility: Pick<Futility, 'isTesting'>;
  readonly #ledger: Ledger;
  readonly #link: Link;
  readonly #patienceMs: number;
  readonly #onCycle: OnCycle;
  /** The calls that were not refused, by the time of sending. */
  readonly #sends = new Tally();
  readonly #rate: Rate;
  readonly #window: Window;
  #block: Block | undefined;
  #cycles = 0;
  /** What passed before the latest block, if nothing was known until then. */
  #firstCount = Infinity;
  #emptyAt: number | undefined;
  #resumedAt = -Infinity;
  /** When the present run began, and for how much of it no call waited. */
  #runAt = -Infinity;
  #idleMs = 0;
  #lastSentAt = -Infinity;
  /** The latest call that tries whether the block is over, and the number of the first. */
  #trial: Send | undefined;
  #trialsFrom = Infinity;

  constructor(ledger: Ledger, link: Link, patienceMs: number, futility: Pick<Futility, 'isTesting'>, onCycle: OnCycle) {
    this.#onCycle = onCycle;
    this.#ledger = ledger;
    this.#futility = futility;
    this.#link = link;
    this.#patienceMs = patienceMs;
    this.#rate = new Rate(ledger);
    this.#window = new Window(this.#sends, ledger, link);
  }

  get cause(): WaitCause {
    return this.#block?.isOverload ? 'outage' : 'inferred';
  }

  get lesson(): Lesson {
    const [rate, window] = [this.#rate.estimate, this.#window.estimate];
    const resumedAt = this.#cycles > 0 ? this.#resumedAt : undefined;
    return { rate, window, block: this.#block, cycles: this.#cycles, emptyAt: this.#emptyAt, resumedAt };
  }

  get block(): Block | undefined {
    return this.#block;
  }

  /** Whether calls leave one at a time without waiting, to see if waiting helps. */
  get isTested(): boolean {
    return this.#futility.isTesting;
  }

  get lastSentAt(): number {
    return this.#lastSentAt;
  }

  get hasEstimate(): boolean {
    return this.#rate.estimate !== undefined || this.#window.estimate !== undefined;
  }

  /** Whether a refusal would be no surprise. */
  get isProbing(): boolean {
    const isWindowTried = !this.#rate.estimate?.proven || this.#window.isFull(this.#lastSentAt);
    return this.#block !== undefined || this.#rate.isProbing || (this.#window.isProbing && isWindowTried);
  }

  /** Whether all that is known is a window of a few seconds. */
  get isShortWindow(): boolean {
    return this.#rate.estimate === undefined && (this.#window.estimate?.windowMs ?? Infinity) <= SHORT_WINDOW_MS;
  }

  /** Whether calls go faster than is known to be safe, under a rate. */
  get isAboveRate(): boolean {
    return this.#rate.isProbing;
  }

  /** The length of the known window if it is as good as full, or else 0. */
  get fullWindowMs(): number {
    return this.#window.isFull(this.#lastSentAt) ? this.#window.estimate!.windowMs : 0;
  }

  /** When the latest block ended. */
  get resumedAt(): number {
    return this.#resumedAt;
  }

  /** How many calls have passed since the latest block, or since calls began to wait. */
  get run(): number {
    return this.#sends.after(this.#runAt - 1);
  }

  /** Whether calls passed before the present block. */
  get hasProgress(): boolean {
    return this.hasEstimate || this.run >= LEAST_RUN;
  }

  get isRefuted(): boolean {
    return this.#rate.isRefutedBy(this.#sends, this.#lastSentAt);
  }

  /** Hears of any refusal but a call's own. One that the rate did not foresee puts it in doubt, and the next ends that. */
  test({ sentAt }: Send, isFirm: boolean): void {
    if (this.#block || sentAt < this.#resumedAt || this.#rate.estimate === undefined) return;
    this.#rate.doubtedAt = isFirm || this.isProbing || this.fullWindowMs > 0 ? undefined : sentAt;
  }

  /** Goes on from what another process, or this one, has learned. */
  adopt({ rate, window, block, cycles, emptyAt, resumedAt = this.#lastSentAt }: Lesson, opensWindow = true): void {
    this.#block = block;
    this.#trial = undefined;
    this.#trialsFrom = Infinity;
    if (cycles === this.#cycles) return;
    this.#rate.adopt(rate, resumedAt);
    this.#window.adopt(window, opensWindow ? resumedAt : this.#window.openedAt);
    [this.#cycles, this.#emptyAt, this.#resumedAt, this.#runAt, this.#idleMs] = [
      cycles,
      emptyAt,
      resumedAt,
      resumedAt,
      0,
    ];
  }

  forget(): void {
    if (this.hasEstimate || this.#block) this.adopt({ cycles: this.#cycles + 1 });
  }

  /** A trial that has not been refused by now was accepted. */
  advance(now: number): void {
    const trial = this.#trial;
    if (trial && now >= trial.sentAt + this.#trialMs) this.#resume(this.#block!, trial.sentAt);
  }

  readyAt(demand: Demand, now: number): number {
    if (this.isTested && demand.count === 1) return Math.max(now, this.#ledger.drainedAt(0));
    if (this.#block) return demand.count > 1 ? Infinity : Math.max(now, this.#tryAt(this.#block, demand));
    const at = Math.max(this.#rate.readyAt(demand, now), this.#window.readyAt(demand, now, this.#lastSentAt));
    return this.isSure ? at : Math.min(at, demand.hurryAt);
  }

  sent(send: Send): void {
    const { sentAt, waitedMs, number, attempt } = send;
    const block = this.#block;
    const gapMs = sentAt - Math.max(this.#lastSentAt, block?.statedUntil ?? -Infinity);
    // A retry has waited too, in its backoff.
    const idleMs = attempt > 1 ? 0 : Math.max(0, gapMs - waitedMs);
    const stepMs = 1 / (this.#rate.estimate?.rate ?? Infinity);
    this.#idleMs += idleMs;
    if (block) {
      [this.#trial, this.#trialsFrom] = [send, Math.min(this.#trialsFrom, number)];
    } else {
      // After a silence, or a wait for some other limit, a new run begins.
      if (gapMs > SECOND + 2 * stepMs && (idleMs > SECOND || stepMs > 0)) this.#beginRun(sentAt);
      if (idleMs > (this.#window.estimate?.windowMs ?? SECOND)) this.#window.adopt(this.#window.estimate, sentAt);
      this.#rate.sent(send);
      this.#window.sent(send);
    }
    this.#lastSentAt = sentAt;
    this.#sends.add(sentAt, 1);
  }

  /** Counts calls that were made elsewhere, and turn out to share this limit. */
  include(time: number, count: number): void {
    this.#sends.add(time, count);
  }

  answered(send: Send, { kind }: Answer): void {
    if (kind === 'refused' || kind === 'unsent') this.#sends.remove(send.sentAt, 1);
    // A trial that was hung up on is judged by time, or a line of calls that are about to expire would never end a block.
    if (send === this.#trial && kind !== 'lost') this.#trial = undefined;
    if (kind === 'passed' && this.#block && send.number >= this.#trialsFrom) this.#resume(this.#block, send.sentAt);
  }

  /** Takes in a refusal that is no noise, and that no other gate explains. */
  refused(send: Send, answer: Answer, believedMs: number): void {
    if (send.sentAt >= this.#resumedAt)
      this.adopt({ cycles: this.#cycles, block: withRefusal(this.#block, send, answer, believedMs) });
  }

  explain(): KnownLimit[] {
    const { rate, window } = this.lesson;
    const known = (limit: number, windowMs: number): KnownLimit => ({
      source: 'inferred',
      unit: 'requests',
      limit,
      windowMs,
    });
    const perMs = rate && rate.rate * SECOND < 1 ? MINUTE : SECOND;
    return [
      ...(rate ? [known(Number((rate.rate * perMs).toPrecision(3)), perMs)] : []),
      ...(window ? [known(window.count, window.windowMs)] : []),
    ];
  }

  /** A run that ended with no refusal has still shown that a bucket refills at least as fast as it went. */
  #beginRun(at: number): void {
    const emptyAt = this.#emptyAt;
    if (emptyAt !== undefined)
      this.#rate.raise((this.#sends.after(emptyAt) - 1) / (this.#lastSentAt - emptyAt + this.#link.refusalMs));
    [this.#runAt, this.#idleMs, this.#emptyAt] = [at, 0, undefined];
  }

  get #trialMs(): number {
    return Math.ceil(TRIAL_TRIPS * this.#link.acceptedMs);
  }

  #tryAt(block: Block, demand: Demand): number {
    if (this.#trial) return this.#trial.sentAt + this.#trialMs;
    const { lesson, run, hasProgress } = this;
    const [windowAt, patienceMs, refusalMs] = [this.#window.tryAt(block), this.#patienceMs, this.#link.refusalMs];
    return nextTryAt(block, demand, { lesson, run, hasProgress, windowAt, patienceMs, refusalMs });
  }

  #resume(block: Block, resumedAt: number): void {
    const endedAt = Math.min(resumedAt, block.statedUntil ?? resumedAt);
    const startedAt = Math.min(this.#runAt, block.firstAt);
    const passedSince = (time: number): number => this.#sends.after(time - 1) - this.#sends.after(resumedAt - 1);
    const cycle: Cycle = {
      startedAt,
      block,
      endedAt,
      emptyAt: this.#emptyAt,
      jitterMs: this.#link.refusalMs * JITTER_SHARE,
      passedSince,
    };
    const before = this.lesson;
    let { rate, window } = before;
    const openedAt = Math.min(this.#window.openedAt, block.firstAt);
    const [inRun, inWindow, periodMs] = [passedSince(startedAt), passedSince(openedAt), endedAt - openedAt];
    const isOutage =
      block.isOverload && (block.statedUntil !== undefined || endedAt - block.firstAt > LONGEST_SHEDDING_MS);
    const isEvidence = !isOutage && block.isBelieved && this.#idleMs <= (endedAt - startedAt) / 2 && periodMs <= DAY;
    const isFull = window !== undefined && isFullCount(inWindow, window.count);
    // A window that follows the clock may have been entered midway, and then its count comes back early.
    const isRepeated = window !== undefined && isSameCount(inWindow, window.count);
    const isLong = inWindow >= LEAST_RUN && (periodMs >= SHORTEST_WINDOW_MS || isRepeated);
    const endsWindow =
      isLong && (isWindow(inWindow, periodMs, block.sureUntil - block.firstAt) || (isFull && !this.#rate.isProbing));
    const endsRun = isEvidence && !endsWindow && inRun >= (this.#emptyAt === undefined ? LEAST_RUN : 1);
    const lockout = isEvidence ? lockoutOf(cycle, rate, this.#firstCount, this.#rate.isProbing) : undefined;
    this.#firstCount = isEvidence && !this.hasEstimate && inRun >= LEAST_RUN ? inRun : Infinity;
    if (lockout) {
      [rate, window] = [lockout, undefined];
    } else if (isEvidence && endsWindow) {
      [rate, window] = [rate?.proven && !rate.locksOut ? rate : undefined, this.#window.revised(cycle)];
    } else if (endsRun) {
      const isRefuted = rate === undefined && window?.patience.calls === 0 && !isFull;
      [rate, window] = [this.#rate.revised(cycle, window?.count), isRefuted ? undefined : window];
    }
    // A short block that showed nothing leaves a long window running.
    const opensWindow = isEvidence ? !endsRun : endedAt - block.firstAt >= SHORTEST_WINDOW_MS;
    this.adopt({ rate, window, cycles: this.#cycles + 1, emptyAt: block.sureUntil, resumedAt }, opensWindow);
    if (isEvidence && endsWindow && isRepeated && !block.isSearched) this.#window.reopened(resumedAt);
    if (isEvidence) this.#onCycle(before, this.lesson, inRun);
  }
}
