import { MINUTE, SECOND } from '../../core/duration.js';
import type { Link } from './link.js';
import { type Cycle, type Pace, revisePace } from './pace.js';
import { Tally } from './tally.js';

/** Providers choose round windows, so these times after a run of successes began are the ones worth a try. */
const MARKS_MS = [1, 2, 3, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600].map((seconds) => seconds * SECOND);
/** The longest wait between tries where nothing suggests a window: in an outage, or before any success. */
const OUTAGE_GAP_MS = 250;
/** This many refusals in a row that slowing down did not prevent are not about the rate. */
const SURPRISES_TO_IGNORE = 4;

/** From a refusal to the next success. */
interface Block {
  /** The last call that had left when the first refusal came. Answers up to it say nothing new. */
  readonly number: number;
  readonly sentAt: number;
  readonly pace: number;
  lastSentAt: number;
  retryAt: number;
  /** Whether the provider said how long to wait. */
  stated: boolean;
  /** How many different calls were refused. */
  calls: number;
}

/** Finds the limit of a provider that shows it only by refusing. */
export class Prober {
  pace: Pace | undefined;
  readonly #link: Link;
  readonly #patienceMs: number;
  readonly #successes = new Tally();
  #block: Block | undefined;
  #calls = 0;
  #staleUpTo = 0;
  /** When the present run's first success left and came back, and the successes before it. */
  #runSentAt = 0;
  #runAnsweredAt = 0;
  #beforeRun = 0;
  #lastSuccessAt = -Infinity;
  #lastRefusedAt = -Infinity;
  #sinceBlock = 0;
  #nextAt = 0;
  /** While refusals are ignored as random: their recent share. */
  #noise: number | undefined;

  constructor(link: Link, patienceMs: number) {
    this.#link = link;
    this.#patienceMs = patienceMs;
  }

  /** Whether single calls are being tried to see when the provider relents. */
  get isSearching(): boolean {
    return this.#block?.stated === false;
  }

  /** How long the provider has refused everything. */
  get blockedMs(): number {
    return this.#block ? this.#block.lastSentAt - this.#block.sentAt : 0;
  }

  /** When a call may leave. `Infinity` means after an answer. */
  readyAt(now: number, inFlight: number, isLoneRetry: boolean): number {
    const block = this.#block;
    const { pace } = this;
    if (block) {
      // One unlucky call is left to its own backoff.
      if (isLoneRetry && block.calls <= 1 && this.#runLength < 5) return now;
      return Math.max(block.retryAt, inFlight > 0 ? this.#nextAt : now);
    }
    if (pace === undefined) return now;
    if (pace.kind === 'rate') return this.#nextAt;
    const used = this.#successes.after(now - pace.windowMs) + inFlight;
    const freeAt = this.#successes.whenAtMost(pace.count - inFlight - 1) + pace.windowMs;
    const isProbing = this.#sinceBlock + inFlight >= pace.patience;
    if (used >= pace.count && !(isProbing && freeAt - now > pace.windowMs / 8)) return freeAt;
    // Few enough in flight to lose little if the limit has fallen, and one at a time where it is in doubt.
    const usual = Math.max(8, (4 * pace.count * this.#link.roundTripMs) / pace.windowMs);
    const slots = used < pace.sure ? Math.min(usual, 1 + this.#sinceBlock) : 1 + (used - pace.sure) / 8;
    return inFlight + 1 <= slots ? now : Infinity;
  }

  /** Returns the call's number. */
  sent(now: number): number {
    if (this.#block) {
      this.#nextAt = now + Math.min(SECOND, 50 + 3 * this.#link.roundTripMs);
    } else if (this.pace?.kind === 'rate') {
      const stepMs = 1 / this.#rate();
      // A late timer is made up for, as far as the provider was seen to allow bursts.
      this.#nextAt = Math.max(this.#nextAt, now - Math.min(50, 1 + stepMs * Math.floor(this.pace.burst / 8))) + stepMs;
    }
    return ++this.#calls;
  }

  /** Takes back `sent` for a call that did not leave after all. */
  unsent(): void {
    if (this.#block === undefined) this.#nextAt -= 1 / this.#rate();
  }

  /** Returns whether this success ended a block, and so revised the pace. */
  accepted(number: number, sentAt: number, now: number): boolean {
    if (this.#noise !== undefined) this.#noise = this.#noise < 0.001 ? undefined : this.#noise * (31 / 32);
    const block = this.#block;
    const { pace } = this;
    if (block && number > block.number) {
      this.#learn(block, sentAt);
      this.#startRun(sentAt, now);
    } else if (!block && number > this.#staleUpTo) {
      const isNextWindow = pace?.kind === 'window' && sentAt - this.#runSentAt >= pace.windowMs;
      if (isNextWindow || sentAt - this.#lastSuccessAt > MINUTE) this.#startRun(sentAt, now);
    }
    this.#successes.add(now, 1, Math.max(now - this.#runSentAt, pace?.kind === 'window' ? pace.windowMs : 0) + SECOND);
    this.#lastSuccessAt = now;
    this.#sinceBlock++;
    // A limit that is no longer met is forgotten.
    if (pace?.kind === 'rate' ? this.#rate() > 16 * pace.rate : pace && this.#runLength > 16 * pace.count + 16) {
      this.pace = undefined;
    }
    return block !== this.#block;
  }

  /** Starts from what another process found. That one goes on sending, so only half is taken as sure. */
  adopt(pace: Pace): void {
    this.pace = pace.kind === 'rate' ? { ...pace, rate: pace.rate / 2 } : { ...pace, sure: pace.count / 2 };
  }

  /** `waitMs` is what the provider asked for. Returns whether this refusal starts a block. */
  refused(number: number, sentAt: number, now: number, attempt: number, waitMs: number, outage: boolean): boolean {
    if (this.#noise !== undefined) {
      this.#noise += (1 - this.#noise) / 32;
      if (this.#noise < 0.7) return false;
      this.#noise = undefined;
    }
    if (number <= this.#staleUpTo) return false;
    const starts = this.#block === undefined;
    const pace = this.#rate();
    this.#block ??= { number: this.#calls, sentAt, pace, lastSentAt: sentAt, retryAt: 0, stated: false, calls: 0 };
    const block = this.#block;
    if (attempt === 1) block.calls++;
    block.lastSentAt = Math.max(block.lastSentAt, sentAt);
    block.stated = waitMs > 0;
    if (!block.stated && (starts || number > block.number)) block.retryAt = this.#nextTry(block, now, outage);
    this.#nextAt = now + Math.min(SECOND, 50 + 3 * this.#link.roundTripMs);
    return starts;
  }

  get #runLength(): number {
    return this.#successes.total - this.#beforeRun;
  }

  /** A little under the estimate at first, then ever faster above it. */
  #rate(): number {
    const { pace } = this;
    return pace?.kind === 'rate' ? pace.rate * (0.95 + (this.#sinceBlock / pace.patience) ** 3) : Infinity;
  }

  #nextTry(block: Block, now: number, outage: boolean): number {
    const { pace } = this;
    const blockedMs = now - block.sentAt;
    const gapMs = Math.max(pace?.kind === 'rate' ? 1 / pace.rate : 100, 2 * blockedMs);
    const hasEvidence = this.#runLength >= 5 || this.#patienceMs >= 30 * SECOND;
    if (outage || !hasEvidence) return now + Math.min(gapMs, OUTAGE_GAP_MS, this.#patienceMs);
    const from = this.#runLength > 0 ? this.#runAnsweredAt : block.sentAt;
    if (pace?.kind === 'window' && from + pace.windowMs > now) return from + pace.windowMs;
    const markAt = from + (MARKS_MS.find((ms) => from + ms > now) ?? Infinity);
    const isNear = markAt - now <= 3 * gapMs || (blockedMs > SECOND / 2 && now - from < 20 * blockedMs);
    return Math.min(isNear ? markAt : now + gapMs, now + 30 * MINUTE);
  }

  #startRun(sentAt: number, now: number): void {
    this.#runSentAt = sentAt;
    this.#runAnsweredAt = now;
    this.#beforeRun = this.#successes.total;
  }

  #learn(block: Block, resumedAt: number): void {
    const cycle: Cycle = {
      successes: this.#successes,
      count: this.#runLength,
      startedAt: this.#runSentAt,
      refusedAt: block.sentAt,
      lastRefusedAt: block.lastSentAt,
      refusedBeforeAt: this.#lastRefusedAt,
      resumedAt,
      rate: block.pace,
      stated: block.stated,
    };
    this.pace = revisePace(this.pace, cycle, this.#lastRefusedAt > resumedAt - 60 * MINUTE);
    if (this.pace?.kind === 'rate' && this.pace.surprises >= SURPRISES_TO_IGNORE)
      [this.pace, this.#noise] = [undefined, 0.3];
    this.#lastRefusedAt = block.lastSentAt;
    this.#staleUpTo = block.number;
    this.#block = undefined;
    this.#sinceBlock = 0;
    this.#nextAt = resumedAt + (this.pace?.kind === 'rate' ? 1 / this.#rate() : 0);
  }
}
