import { DAY, MINUTE, SECOND } from '../../../core/time/duration.js';
import type { Cost } from '../../../limits/limit.js';
import type { Gauge } from '../../../wire/reading.js';
import type { Answer, Demand, Gate, Send } from '../../gate.js';
import { type Entry, Ledger } from '../../ledger.js';
import type { Link } from '../../link.js';
import type { KnownLimit } from '../../types.js';
import { Meter } from './meter.js';
import { Weight } from './weight.js';

/** A wait or a reset further away than this is taken for garbage. */
export const LONGEST_CREDIBLE_MS: number = 32 * DAY;
/** How soon a quota without a window is taken to turn over. */
const ASSUMED_WINDOW_MS = 2 * SECOND;
/** A larger count means "no limit", and sums of it would not be exact. */
const LARGEST_COUNT = 1e12;
const MOST_METERS = 16;
/** The provider has stopped advertising when this many successes show no quota, or a trial does, or none did for long. */
const MOST_SILENT = 8;
const SILENCE_MS = 10 * MINUTE;
/** The usual cost follows about this many calls. A guess adds a share to it, and much more while it rests on few. */
const AVERAGED = 8;
const GUESS_MARGIN = { always: 0.1, atFirst: 3 };
const guessFrom = ({ usualCost, samples }: Account): number =>
  Math.ceil(usualCost * (1 + GUESS_MARGIN.always + GUESS_MARGIN.atFirst / (1 + samples / 2)));

/** Whether a quota is one to pace by. */
export function isCredible(gauge: Gauge): boolean {
  const { unit, limit = Infinity, remaining, cost = 0, resetMs = 0, windowMs = 1 } = gauge;
  // A quota of one call always shows that nothing is left, which says nothing without a word on time.
  if (limit === 1 && (gauge.resetMs ?? gauge.windowMs) === undefined) return false;
  const isSane =
    remaining !== undefined &&
    limit >= 1 &&
    remaining <= limit &&
    Math.max(remaining, cost) <= LARGEST_COUNT &&
    !(limit > LARGEST_COUNT && limit < Infinity);
  return isSane && Math.max(resetMs, windowMs) <= LONGEST_CREDIBLE_MS && unit !== 'concurrent-requests';
}

/** What was sent in one unit, what a call usually costs in it, and the answer that this was last learned from. */
interface Account {
  readonly unit: string;
  readonly ledger: Ledger;
  meters: Meter[];
  usualCost: number;
  samples: number;
  seen?: { readonly remaining: number; readonly sentAt: number; readonly calls: number };
}

/** The quotas that the headers show for one set of endpoints. */
export class Advertised implements Gate {
  readonly cause = 'advertised';
  readonly #link: Link;
  /** It stands in for a bucket that no answer has named yet, and lets one call through at a time. */
  readonly #isStandIn: boolean;
  readonly #accounts: Account[] = [];
  readonly #calls = this.#accountOf('requests').ledger;
  readonly #weight = new Weight();
  #meters: Meter[] = [];
  #inFlight = 0;
  #silent = 0;
  #shownAt = -Infinity;
  #lastSentAt = -Infinity;

  constructor(link: Link, isStandIn: boolean) {
    this.#link = link;
    this.#isStandIn = isStandIn;
  }

  get meters(): readonly Meter[] {
    return this.#meters;
  }

  get lastSentAt(): number {
    return this.#lastSentAt;
  }

  /** Whether an answer is still to come that could shorten a wait. */
  get isAwaiting(): boolean {
    return this.#inFlight > 0;
  }

  /** One set of headers may show whichever of several quotas is the tightest, so the size tells them apart. */
  meterOf({ name, limit, windowMs }: Gauge): Meter | undefined {
    return this.#meters.find(
      ({ gauge }) => gauge.name === name && (gauge.limit ?? gauge.windowMs) === (limit ?? windowMs),
    );
  }

  advance(now: number): void {
    let windowMs = Infinity;
    for (const meter of this.#meters) windowMs = Math.min(windowMs, meter.turnoverMs || Infinity);
    const landingMs = this.#link.landingMs(windowMs < Infinity ? Math.max(SECOND, windowMs) : ASSUMED_WINDOW_MS);
    for (const { ledger } of this.#accounts) ledger.advance(now, landingMs);
    for (const meter of this.#meters) meter.advance(now);
  }

  readyAt({ cost, count, backlog, hurryAt }: Demand, now: number): number {
    let at = this.#isStandIn ? this.#calls.drainedAt(0) : now;
    for (const account of this.#accounts) {
      for (const meter of account.meters) {
        const amount = count * Math.min(meter.gauge.limit ?? Infinity, this.#costOf(cost, account));
        const need = { cost: amount, backlog: Math.max(1, backlog / count), isAwaiting: this.isAwaiting, hurryAt };
        at = Math.max(at, meter.readyAt(need, now));
      }
    }
    return at;
  }

  sent(send: Send): void {
    const { cost, sentAt, entries } = send;
    this.#weight.sent(send);
    if (typeof cost === 'object') for (const unit in cost) this.#accountOf(unit);
    for (const account of this.#accounts) account.ledger.add(this.#costOf(cost, account), sentAt, entries);
    for (const meter of this.#meters) meter.sent(sentAt);
    this.#inFlight++;
    this.#lastSentAt = sentAt;
  }

  /** `from` is where the call was counted when it left, if its answer has shown that it belongs here. */
  answered(send: Send, answer: Answer, from: Advertised = this): void {
    const { kind, at, reading } = answer;
    const isCounted = kind === 'passed' || kind === 'lost';
    if (from === this) this.#inFlight--;
    this.advance(at);
    for (const { ledger } of this.#accounts) ledger.land(ledger.find(send.entries), at, isCounted);
    const gauges = reading?.quotas ?? [];
    if (gauges.length > 0) [this.#silent, this.#shownAt] = [0, at];
    else if (kind === 'passed' && reading && !answer.isError)
      this.#silent += send.isTrial || at > this.#shownAt + SILENCE_MS ? MOST_SILENT : 1;
    for (const gauge of gauges) {
      if (!this.meterOf(gauge) && Math.max(this.#meters.length, this.#accounts.length) >= MOST_METERS) continue;
      const account = this.#accountOf(gauge.unit);
      const meter = this.meterOf(gauge) ?? this.#open(account);
      if (isCounted && gauge.unit !== 'requests') this.#learnCost(account, gauge, send, meter);
      else if (isCounted && send.cost === undefined && gauges.length === 1)
        this.#weight.observe(send, meter, gauge.remaining!);
      const entry = account.ledger.find(send.entries) ?? this.#adopt(account, send, answer, from.#inFlight);
      meter.observe(entry, gauge, answer, !this.isAwaiting && !from.isAwaiting);
    }
    if (this.#meters.length <= gauges.length || (gauges.length === 0 && this.#silent < MOST_SILENT)) return;
    const stays = (meter: Meter): boolean =>
      gauges.length > 0 && (gauges.some((gauge) => this.meterOf(gauge) === meter) || !meter.overlook(gauges[0]!, at));
    for (const account of this.#accounts) account.meters = account.meters.filter(stays);
    this.#meters = this.#accounts.flatMap(({ meters }) => meters);
  }

  explain(): KnownLimit[] {
    return this.#meters.map((meter) => meter.explain());
  }

  #open({ ledger, meters }: Account): Meter {
    const meter = new Meter(ledger, this.#link);
    meters.push(meter);
    this.#meters.push(meter);
    return meter;
  }

  #accountOf(unit: string): Account {
    const known = this.#accounts.find((account) => account.unit === unit);
    if (known === undefined) this.#accounts.push({ unit, ledger: new Ledger(), meters: [], usualCost: 1, samples: 0 });
    return known ?? this.#accounts.at(-1)!;
  }

  /** Counts a call that left before it was known to count here. The `others` that are in flight may count too. */
  #adopt(account: Account, send: Send, { kind, at }: Answer, others: number): Entry {
    const { ledger } = account;
    const cost = this.#costOf(send.cost, account);
    const landedBefore = ledger.landed.total - ledger.landed.after(send.sentAt - 1);
    if (ledger.sent === 0 && others > 0) ledger.add(others * cost, at, []);
    ledger.add(cost, send.sentAt, send.entries);
    ledger.land(send.entries.at(-1), at, kind !== 'refused');
    return { ...send.entries.at(-1)!, landedBefore };
  }

  /** What a call states for a unit. A bare number is requests only if nothing else is counted. */
  #statedCost(cost: Cost | undefined, unit: string): number | undefined {
    if (typeof cost === 'number') return unit === 'requests' && this.#accounts.length > 1 ? 1 : cost;
    return cost?.[unit] ?? (unit === 'requests' ? this.#weight.value : undefined);
  }

  #costOf(cost: Cost | undefined, account: Account): number {
    return this.#statedCost(cost, account.unit) ?? guessFrom(account);
  }

  /** Where nobody says what calls cost in a unit, the fall of the quota tells. */
  #learnCost(
    account: Account,
    { remaining = 0, limit = remaining + 1, cost: reported }: Gauge,
    send: Send,
    meter: Meter,
  ): void {
    const { seen, unit } = account;
    const calls = this.#calls.find(send.entries)?.landedBefore ?? 0;
    const fall = seen && (seen.remaining + meter.rate * (send.sentAt - seen.sentAt) - remaining) / (calls - seen.calls);
    const cost = this.#statedCost(send.cost, unit) ?? reported ?? Math.min(limit - remaining, fall ?? Infinity);
    if (seen && calls <= seen.calls) return;
    if (cost > 0) account.usualCost += (cost - account.usualCost) / Math.min(AVERAGED, ++account.samples);
    account.seen = { remaining, sentAt: send.sentAt, calls };
  }
}
