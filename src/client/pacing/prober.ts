import { MINUTE, SECOND } from '../../core/duration.js';
import type { Link } from './link.js';
import { type Cycle, isAbout, type Pace, revisePace } from './pace.js';
import { Tally } from './tally.js';

/** Providers choose round windows, so these times after a run of successes began are the ones worth a try. */
const MARKS_MS = [1, 2, 3, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600].map((seconds) => seconds * SECOND);
/** The longest wait between tries where nothing suggests a window: in an outage, or before any success. */
const OUTAGE_GAP_MS = 250;
/** This many refusals in a row that slowing down did not prevent are not about the rate. */
const SURPRISES_TO_IGNORE = 4;
/** Unless they then outnumber successes by this many. */
const NOISE_LEAD = 8;

/** From a refusal to the next success. */
interface Block {
  /** The last call that had left when the first refusal came. Answers up to it say nothing new. */
  readonly number: number;
  readonly sentAt: number;
  readonly pace: number;
  lastSentAt: number;
  retryAt: number;
  /** When it could have ended: the earliest end that the provider stated, or else the time of the next try. */
  endsAt: number;

  /** Whether the provider said how long to wait. */
  stated: boolean;
  /** How many different calls were refused. */
  calls: number;
}

/** Successes since a block, a silence or the start of a learned window. The times are those of the first. */
interface Run {
  readonly sentAt: number;
  readonly answeredAt: number;
  readonly successesBefore: number;
  /** The window before, if this run follows one without a refusal. */
  readonly before?: Run;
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
  #run: Run = { sentAt: 0, answeredAt: 0, successesBefore: 0 };
  #lastSuccessAt = -Infinity;
  #lastRefusedAt = -Infinity;
  #sinceBlock = 0;
  #nextAt = 0;
  /** While refusals are ignored as random: by how many they have lately outnumbered successes. */
  #noise: number | undefined;

  constructor(link: Link, patienceMs: number) {
    this.#link = link;
    this.#patienceMs = patienceMs;
  }

  /** Whether single calls are being tried to see when the provider relents. */
  get isSearching(): boolean {
    return this.#block?.stated === false;
  }

  get isPacing(): boolean {
    return this.pace !== undefined && this.#noise === undefined;
  }

  /** How long the provider has refused everything. */
  get blockedMs(): number {
    return this.#block ? this.#block.lastSentAt - this.#block.sentAt : 0;
  }

  /** When a call may leave. `Infinity` means after an answer. */
  readyAt(now: number, inFlight: number, attempt: number, isAlone: boolean): number {
    const block = this.#block;
    const { pace } = this;
    if (block) {
      // One unlucky call is left to its own backoff.
      if (attempt > 1 && isAlone && block.calls <= 1 && this.#runLength < 5) return now;
      return Math.max(block.retryAt, inFlight > 0 ? this.#nextAt : now);
    }
    if (pace === undefined || this.#noise !== undefined) return now;
    // A call that was refused twice is not risked again.
    const isWary = attempt > 2;
    if (pace.kind === 'rate') return this.#nextAt + (isWary ? 1 / pace.rate : 0);
    const used = this.#successes.after(now - pace.windowMs) + inFlight;
    const freeAt = this.#successes.whenAtMost(pace.count - inFlight - 1) + pace.windowMs;
    const isProbing = !isWary && this.#sinceBlock + inFlight >= pace.patience;
    if (used >= pace.count && !(isProbing && freeAt - now > pace.windowMs / 8)) return freeAt;
    // A wait is rounded up to seconds, so a probe costs least a whole number of seconds before the window ends.
    const probeInMs = used === pace.count && freeAt - now > SECOND ? (freeAt - now) % SECOND : 0;
    if (pace.stated && probeInMs > 0 && probeInMs < 0.9 * SECOND) return now + probeInMs;
    // Few enough in flight to lose little if the limit has fallen, and one at a time where it is in doubt.
    const usual = Math.max(12, (4 * pace.count * this.#link.roundTripMs) / pace.windowMs);
    const slots = used < pace.sure ? Math.min(usual, 1 + this.#sinceBlock) : 1 + (used - pace.sure) / 8;
    return inFlight + 1 <= slots ? now : Infinity;
  }

  /** Returns the call's number. */
  sent(now: number): number {
    // A block that nobody came back to try says nothing about how long it lasted.
    if (this.#block && now > this.#block.endsAt + MINUTE) this.#block = undefined;
    if (this.#block) {
      this.#nextAt = now + this.#scoutMs;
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
    if (this.#noise !== undefined) this.#noise = Math.max(0, this.#noise - 1);
    const block = this.#block;
    const { pace } = this;
    if (block && number > block.number) {
      this.#learn(block, sentAt);
      this.#startRun(sentAt, now, false);
    } else if (!block && number > this.#staleUpTo) {
      const isNextWindow = pace?.kind === 'window' && sentAt - this.#run.sentAt >= pace.windowMs;

      if (isNextWindow || sentAt - this.#lastSuccessAt > MINUTE) this.#startRun(sentAt, now, isNextWindow);
    }
    this.#sinceBlock++;
    this.#successes.add(now, 1, Math.max(now - this.#run.sentAt, pace?.kind === 'window' ? pace.windowMs : 0) + SECOND);
    this.#lastSuccessAt = now;

    // A limit that is no longer met is forgotten.
    if (block !== this.#block) return true;
    if (pace?.kind === 'rate' ? this.#rate() > 16 * pace.rate : pace && this.#runLength > 16 * pace.count + 16) {
      this.pace = undefined;
    }
    return false;
  }

  /** `waitMs` is what the provider asked for. Returns whether this refusal starts a block. */
  refused(number: number, sentAt: number, now: number, attempt: number, waitMs: number, outage: boolean): boolean {
    if (this.#noise !== undefined) {
      if (++this.#noise < NOISE_LEAD) return false;
      this.#noise = undefined;
    }
    if (number <= this.#staleUpTo) return false;
    const starts = this.#block === undefined;
    const pace = this.#rate();
    // A refusal at the very start of a window shows that the one before had not ended.
    if (starts && this.pace?.kind === 'window' && this.#runLength < this.pace.count / 4)
      this.#run = this.#run.before ?? this.#run;
    this.#block ??= {
      number: this.#calls,
      sentAt,
      pace,
      lastSentAt: sentAt,
      retryAt: 0,
      endsAt: Infinity,
      stated: false,
      calls: 0,
    };
    const block = this.#block;
    if (attempt === 1) block.calls++;
    block.lastSentAt = Math.max(block.lastSentAt, sentAt);
    block.stated = waitMs > 0;
    if (number > block.number) block.endsAt = Infinity;
    if (block.stated) block.endsAt = Math.min(block.endsAt, now + waitMs);
    if (!block.stated && (starts || number > block.number))
      block.endsAt = block.retryAt = this.#nextTry(block, now, outage);
    this.#nextAt = now + this.#scoutMs;
    return starts;
  }

  /** How long one try is awaited before the next goes. */
  get #scoutMs(): number {
    return Math.min(10 * SECOND, 50 + 3 * this.#link.roundTripMs);
  }

  get #runLength(): number {
    return this.#successes.total - this.#run.successesBefore;
  }

  /** A little under the estimate at first, then ever faster above it. */
  #rate(): number {
    const { pace } = this;
    if (pace?.kind !== 'rate') return Infinity;
    const progress = this.#sinceBlock / pace.patience;
    return pace.rate * ((pace.burst < 3 ? 0.95 : 0.99) + Math.min(progress, progress ** 2.5));
  }

  #nextTry(block: Block, now: number, outage: boolean): number {
    const { pace } = this;
    const blockedMs = now - block.sentAt;
    const stepMs = pace === undefined ? 100 : pace.kind === 'rate' ? 1 / pace.rate : pace.windowMs / pace.count;
    const gapMs = Math.max(stepMs, 2 * blockedMs);
    const hasEvidence = this.#runLength >= 5 || this.#patienceMs >= 30 * SECOND;
    if (outage || !hasEvidence) return now + Math.min(gapMs, OUTAGE_GAP_MS, this.#patienceMs);
    const from = this.#runLength > 0 ? this.#run.answeredAt : block.sentAt;
    const isExpected = pace?.kind === 'window' && isAbout(this.#runLength, pace.count);
    if (isExpected && from + pace.windowMs > now) return from + pace.windowMs;
    if (pace?.kind === 'rate' && blockedMs < 2 * stepMs) return now + gapMs;
    const markAt = from + (MARKS_MS.find((ms) => from + ms > now + stepMs / 2) ?? Infinity);
    const isNear = markAt - now <= 3 * gapMs || (blockedMs > SECOND / 2 && now - from < 20 * blockedMs);
    return Math.min(isNear ? markAt : now + gapMs, now + 30 * MINUTE);
  }

  #startRun(sentAt: number, now: number, follows: boolean): void {
    const before = follows ? { ...this.#run, before: undefined } : undefined;
    this.#run = { sentAt, answeredAt: now, successesBefore: this.#successes.total, before };
  }

  #learn(block: Block, resumedAt: number): void {
    const cycle: Cycle = {
      successes: this.#successes,
      count: this.#runLength,
      startedAt: this.#run.sentAt,
      refusedAt: block.sentAt,
      lastRefusedAt: block.lastSentAt,
      refusedBeforeAt: this.#lastRefusedAt,
      resumedAt: Math.min(resumedAt, block.endsAt + (block.stated ? 0 : this.#link.roundTripMs)),
      rate: block.pace,
      stated: block.stated,
      refusedCalls: block.calls,
    };
    this.pace = revisePace(this.pace, cycle, this.#lastRefusedAt > resumedAt - 60 * MINUTE);
    if (this.pace?.kind === 'rate' && this.pace.surprises >= SURPRISES_TO_IGNORE) {
      this.pace = { ...this.pace, surprises: 0 };
      this.#noise = NOISE_LEAD - 3;
    }
    this.#lastRefusedAt = block.lastSentAt;
    this.#staleUpTo = block.number;
    this.#block = undefined;
    this.#sinceBlock = 0;
    this.#nextAt = resumedAt + (this.pace?.kind === 'rate' ? 1 / this.#rate() : 0);
  }
}
