import { HOUR, MINUTE, SECOND } from '../../../core/time/duration.js';
import type { Gauge } from '../../../wire/reading.js';
import type { Answer } from '../../gate.js';
import type { Entry, Ledger } from '../../ledger.js';
import type { Link } from '../../link.js';
import type { KnownLimit } from '../../types.js';
import { isWindow } from '../refill.js';
import { BucketForecast } from './bucket-forecast.js';
import { Looks, type Need, type Quota } from './looks.js';
import type { Sample } from './sample.js';
import { Softness } from './softness.js';
import { Surprises } from './surprises.js';
import { Trickle } from './trickle.js';
import { WindowForecast } from './window-forecast.js';

/** A backlog that must wait for later windows anyway is sent over this share of each, with at least so many pending. */
const UNHURRIED_SHARE = 1 / 20;
const LEAST_PENDING = 16;
/** After a surprise, a job goes at full speed only if it fits this many times over. */
const WARY_ROOM = 16;
/** No forecast holds calls for more than this beyond what the provider has stated. */
const LONGEST_GUESS_MS = HOUR;
/** A quota that no answer has shown for this long is forgotten. */
const LONGEST_HIDDEN_MS = 10 * MINUTE;

/**
 * One quota that a provider advertises. A header is old when it is read, so each is turned into a ceiling on the
 * total sent, which stays true however the calls overtook each other. Past the ceiling, `Looks` decides.
 */
export class Meter implements Quota {
  readonly #ledger: Ledger;
  readonly #link: Link;
  readonly #window: WindowForecast;
  readonly #bucket: BucketForecast;
  readonly #looks: Looks;
  readonly #surprises = new Surprises();
  readonly #softness = new Softness();
  readonly #trickle = new Trickle();
  #latest!: Sample;
  #previous: Sample | undefined;
  /** The most that was ever seen to be there. A bucket may be smaller than the stated limit. */
  #capacity = 1;
  #refills = false;
  #ceiling = -Infinity;
  /** The least remaining among the answers since the last call left. One of them was the last to arrive. */
  #tail = Infinity;
  #lastSentAt = 0;
  /** Since when answers have left it out, and whether it has come back from that before. */
  #hiddenAt: number | undefined;
  #hasReturned = false;

  constructor(ledger: Ledger, link: Link) {
    this.#ledger = ledger;
    this.#link = link;
    this.#window = new WindowForecast(ledger, link);
    this.#bucket = new BucketForecast(ledger, link);
    this.#looks = new Looks(this, ledger, link, this.#window, this.#bucket, this.#surprises);
  }

  get latest(): Sample {
    return this.#latest;
  }

  get capacity(): number {
    return this.#capacity;
  }

  get lastSentAt(): number {
    return this.#lastSentAt;
  }

  get isHidden(): boolean {
    return this.#hiddenAt !== undefined;
  }

  get hasReturned(): boolean {
    return this.#hasReturned;
  }

  get gauge(): Gauge {
    return this.#latest.gauge;
  }

  /** The earliest time that `gauge` can date from. */
  get shownAt(): number {
    return this.#latest.entry.sentAt;
  }

  /** How much may surely still be sent. */
  get left(): number {
    return this.#ceiling - this.#ledger.sent;
  }

  /** 0 for a bucket, or if it is unknown. */
  get windowMs(): number {
    return this.isBucket ? 0 : this.#window.lengthMs;
  }

  /** How long it takes to be whole again once it is spent, or 0 if that is unknown. */
  get turnoverMs(): number {
    return this.rate > 0 ? this.#capacity / this.rate : this.windowMs;
  }

  get rate(): number {
    return this.isBucket ? this.#bucket.rate : 0;
  }

  get isVoid(): boolean {
    return this.#softness.isVoid;
  }

  get isBucket(): boolean {
    return this.#refills || this.#bucket.isProven;
  }

  get resetAt(): number {
    const { gauge, entry } = this.#latest;
    return Math.min(entry.landedAt + (gauge.resetMs ?? Infinity), (gauge.resetAt ?? Infinity) - this.#link.skewMs);
  }

  /** As long as the provider's own words can justify a wait. A forecast that reaches further fails no call. */
  get statedUntil(): number {
    const { entry, gauge } = this.#latest;
    return Math.min(this.#trickleAt, this.resetAt < Infinity ? this.resetAt : entry.landedAt + (gauge.windowMs ?? 0));
  }

  get #trickleAt(): number {
    return this.#softness.isLong ? this.#trickle.nextAt : Infinity;
  }

  advance(now: number): void {
    this.#bucket.advance(now);
  }

  sent(now: number): void {
    [this.#lastSentAt, this.#tail] = [now, Infinity];
    if (this.left < 0) this.#looks.sent();
  }

  readyAt(demand: Need, now: number): number {
    const { cost, backlog } = demand;
    const ledger = this.#ledger;
    const [{ left }, margin] = [this, this.#surprises.marginAt(now)];
    // Where a quota falls faster than was reckoned, only fresh headers can be relied on, so few calls may be pending.
    const isWary = this.#surprises.isWary(now);
    const fits = left >= (isWary ? WARY_ROOM : 1) * backlog * cost + margin;
    if (cost === 0 || fits || this.#mayBeSoft(demand)) return now;
    const windowMs = isWary ? this.turnoverMs : this.windowMs;
    const { limit } = this.#latest;
    const tripMs = Math.min(this.#link.answerMs, this.#link.landingMs(windowMs));
    const enough = Math.max(LEAST_PENDING * cost, (limit * tripMs) / (UNHURRIED_SHARE * windowMs));
    const at = (isWary || backlog * cost > this.#capacity) && windowMs > 0 ? ledger.drainedAt(enough - cost) : now;
    const kept = margin + this.#looks.keptFor(demand);
    const need = Math.max(cost, Math.min(cost + kept, this.#capacity));
    if (left >= need) return at;
    if (this.#trickleAt < Infinity && !demand.isAwaiting) return Math.max(at, this.#trickleAt);
    // A forecast that is refused time after time knows less than the reset does.
    if (this.#surprises.isRefuted && this.resetAt < Infinity) return Math.max(at, this.resetAt, ledger.drainedAt(0));
    const latestAt = Math.max(this.statedUntil, this.#lastSentAt) + LONGEST_GUESS_MS;
    return Math.max(at, Math.min(latestAt, this.#looks.readyAt(now, need, demand)));
  }

  /** `isLast` if no other answer is still to come. */
  observe(entry: Entry, gauge: Gauge, answer: Answer, isLast: boolean): void {
    const sample = this.#sampleOf(entry, gauge, answer);
    const { remaining, least, most, isNewest, previous } = sample;
    const isFirst = this.#previous === undefined;
    if (!isFirst) this.#noteSurprise(sample, answer.at);
    const isRefuted = this.#classify(sample, answer.at);
    this.#looks.observe(sample, isFirst, isRefuted);
    this.#softness.observe(sample, this.windowMs);
    this.#trickle.observe(sample);
    this.#ceiling = Math.max(least, isNewest ? Math.min(this.#ceiling, most) : this.#ceiling);
    if (entry.landedAt >= this.#lastSentAt) this.#tail = Math.min(this.#tail, remaining);
    if (isLast && this.#tail < Infinity) this.#ceiling = Math.max(this.#ceiling, this.#ledger.sent + this.#tail);
    if (previous || isFirst) this.#previous = sample;
    if (isNewest) this.#latest = sample;
    sample.previous = undefined;
    this.#hasReturned ||= entry.sentAt >= (this.#hiddenAt ?? Infinity);
    this.#hiddenAt = undefined;
  }

  /**
   * Takes in an answer that shows other quotas but not this one, and returns whether to forget it. Some headers show
   * only the tightest quota, so it is followed blind until it should have been the tightest.
   */
  overlook({ remaining = 0, limit = Infinity }: Gauge, now: number): boolean {
    this.#hiddenAt ??= now;
    // However small, a quota with nothing left is tighter than one that is more than half there.
    const share = (remaining * Math.min(1, this.#latest.limit / limit)) / 2;
    const surelyTighter = Math.max(share, remaining > Math.max(1, limit / 2) ? 2 : 0);
    const forecast = this.isBucket ? this.#bucket : this.#window;
    const isTighter = Math.max(0, this.#ceiling - this.#ledger.landed.total) + 1 < surelyTighter;
    if (!this.#hasReturned && isTighter && forecast.readyAt(surelyTighter - 1, now) > now) return true;
    return now > Math.min(this.resetAt, this.#hiddenAt) + (this.windowMs > 0 ? LONGEST_HIDDEN_MS : 0);
  }

  explain(): KnownLimit {
    const { limit, gauge } = this.#latest;
    const remaining = Math.min(limit, Math.max(0, this.left));
    const windowMs = gauge.windowMs ?? (this.rate > 0 ? Math.round(limit / this.rate) : this.#knownWindowMs);
    return { source: 'advertised', unit: gauge.unit, limit, remaining, ...(windowMs > 0 && { windowMs }) };
  }

  /** 0 while the resets may be a bucket's time to fill, or a window's rest. Either is far shorter than the window. */
  get #knownWindowMs(): number {
    const mayBeBucket = !this.#window.isBlind && this.#bucket.fitsResets;
    return mayBeBucket || this.#window.isPartial ? 0 : this.windowMs;
  }

  #sampleOf(entry: Entry, gauge: Gauge, { kind, waitMs }: Answer): Sample {
    const [remaining, isRefused] = [Math.floor(gauge.remaining!), kind === 'refused'];
    const there = remaining + (isRefused ? 0 : entry.cost);
    this.#refills ||= gauge.refills === true;
    const isExact = gauge.refills || this.#bucket.isProven;
    this.#capacity = Math.min(
      gauge.limit ?? Infinity,
      Math.max(this.#capacity, there, isExact ? (gauge.limit ?? 0) : 0),
    );
    const previous = this.#previous && entry.sentAt >= this.#previous.entry.landedAt ? this.#previous : undefined;
    const isNewest = this.#previous === undefined || entry.sentAt >= this.#latest.entry.sentAt;
    const [least, most] = [there + entry.landedBefore, remaining + entry.sentBy];
    const [limit, returned] = [gauge.limit ?? this.#capacity, previous ? least - previous.most : 0];
    return { gauge, entry, isRefused, limit, remaining, least, most, isNewest, returned, waitMs, previous };
  }

  #noteSurprise(sample: Sample, now: number): void {
    const kind = this.isBucket ? 'bucket' : this.#window.isWeighted ? 'weighted' : 'window';
    const periodMs = Math.max(SECOND, this.windowMs, sample.waitMs);
    this.#surprises.observe(sample, { kind, capacity: this.#capacity, periodMs }, now);
  }

  /** Tells both forecasts, and decides between them. Returns whether the answer refutes a window. */
  #classify(sample: Sample, now: number): boolean {
    const { entry, previous, limit, remaining, gauge, returned, waitMs } = sample;
    const window = this.#window;
    this.#bucket.observe(sample, this.#capacity, now);
    const isRefuted = window.observe(sample, this.#surprises.isShared(now), now);
    // With no word on time, a quota that comes back in part refills.
    const isPartial = returned > 0 && limit - remaining > entry.sentBy - previous!.least + previous!.remaining;
    if (isRefuted || (window.lengthMs === 0 && isPartial)) this.#refills = true;
    else if (!gauge.refills && isWindow(this.#bucket.rate * SECOND, SECOND, (waitMs - SECOND) / 2))
      this.#refills = false;
    return isRefuted;
  }

  #mayBeSoft({ isAwaiting, hurryAt }: Need): boolean {
    return this.gauge.limit !== 1 && this.#softness.allows(hurryAt < this.resetAt, isAwaiting);
  }
}
