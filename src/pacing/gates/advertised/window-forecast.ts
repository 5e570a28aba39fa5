import { SECOND } from '../../../core/time/duration.js';
import { EXACT_UP_TO, SLICES } from '../../../limits/algorithms/sliding-log.js';
import type { Ledger } from '../../ledger.js';
import type { Link } from '../../link.js';
import { longerWindow, shorterWindow } from '../refill.js';
import type { Sample } from './sample.js';

/** How many calls are kept back to find a window that no header states, and at most to check one that was found. */
const SEARCH_LOOKS = 8;
const CHECK_LOOKS = 3;
/** No more than one in this many calls of a window checks that it still holds. */
const CALLS_PER_CHECK = 10;
/** A length that looks have found is relied on when it has held this often. */
const HELD_TO_TRUST = 3;
/** A look can seem to come this much before the length that it tried. */
const EARLY = { share: 0.02, ms: 100 };
/** Beyond this, a second lost to a rounded reset does not matter. */
const SHORT_WINDOW_MS = 21 * SECOND;
/** A model is refuted when this share of the limit is in use beyond what it explains. */
const REFUTING_SHARE = 1 / 4;

/**
 * Predicts a quota as if each call counted for one window, which is safe for fixed windows too. Where that is refuted,
 * it weighs the window before by how much of it overlaps. A spent quota allows no call to find out when it returns,
 * so it asks for the last few to be kept back, and sent late as looks.
 */
export class WindowForecast {
  readonly #ledger: Ledger;
  readonly #link: Link;
  #isWeighted = false;
  #limit = 0;
  #statedMs: number | undefined;
  #longestResetMs = 0;
  #resetAt: number | undefined;
  /** Whether the first call had the quota to itself, so that its reset was no shorter than a sliding window. */
  #beganUnused: boolean | undefined;
  /** Whether any call had the quota to itself. Only such a call's reset can span a whole window. */
  #wasUnused = false;
  /** A length that looks have found, how often it has held, and a length that was seen to be too short. */
  #foundMs: number | undefined;
  #held = 0;
  #leastMs = 0;
  /** When the oldest call that still counts landed, and how old it was at the latest answer. */
  #oldestAt = 0;
  #ageMs = 0;
  /** What a stranger, or an earlier run, has in the window. */
  #foreign = 0;
  #foreignUntil = 0;
  #wasShared = false;

  constructor(ledger: Ledger, link: Link) {
    this.#ledger = ledger;
    this.#link = link;
  }

  /** 0 if it is unknown. */
  get lengthMs(): number {
    return this.#statedMs ?? this.#foundMs ?? this.#longestResetMs;
  }

  /** Whether no header speaks of time. */
  get isBlind(): boolean {
    return this.#statedMs === undefined && this.#longestResetMs === 0;
  }

  /** Whether the length is only the rest of a window that was already running. */
  get isPartial(): boolean {
    return !this.isBlind && !this.#wasUnused && (this.#statedMs ?? this.#foundMs) === undefined;
  }

  get isWeighted(): boolean {
    return this.#isWeighted;
  }

  get isGuess(): boolean {
    return this.isBlind && this.#held < HELD_TO_TRUST;
  }

  /** How many calls to keep back. */
  get looks(): number {
    if (this.lengthMs === 0) return SEARCH_LOOKS;
    const forShorter = this.#trialMs(0) === Infinity ? 0 : this.isBlind ? CHECK_LOOKS : 1;
    return forShorter + (this.isGuess ? Math.min(CHECK_LOOKS, 1 + Math.floor(this.#limit / CALLS_PER_CHECK)) : 0);
  }

  /** When to look, with `left` calls to do it with. */
  lookAt(left: number): number {
    const [lengthMs, ageMs] = [this.lengthMs, this.#ageMs];
    if (this.isBlind && lengthMs <= ageMs) {
      return (
        this.#oldestAt + longerWindow(Math.max(ageMs, this.#leastMs), left > SEARCH_LOOKS / 2 ? 'usual' : 'coarse')
      );
    }
    const trialMs = left > (this.isBlind ? 1 : 0) ? this.#trialMs(ageMs) : Infinity;
    return this.#oldestAt + Math.min(trialMs, left >= 1 && lengthMs > ageMs ? lengthMs : Infinity);
  }

  /** When `amount` will be there. */
  readyAt(amount: number, now: number): number {
    if (this.lengthMs === 0) return Infinity;
    const room = this.#limit - amount;
    return Math.max(
      this.#drainedAt(room, now),
      Math.min(this.#drainedAt(room - this.#foreign, now), this.#foreignUntil),
    );
  }

  /** Returns whether the answer shows more in use than any window explains. */
  observe(sample: Sample, isShared: boolean, now: number): boolean {
    const { gauge, entry, limit, remaining, isNewest } = sample;
    const { resetMs = 0, slackMs = SECOND } = gauge;
    // What is in use once the calls that left after this one and have landed are counted too.
    const used = limit - remaining + this.#ledger.landed.total - entry.sentBy;
    const known = entry.sentAt < this.#foreignUntil ? this.#foreign : 0;
    const isUnexplained = (): boolean => used - this.#countedAt(entry.sentAt) > known + REFUTING_SHARE * limit;
    const isSurprise = isNewest && !isShared && this.lengthMs > 0 && isUnexplained();
    const roundedMs = slackMs < SECOND ? resetMs : Math.ceil(resetMs / SECOND) * SECOND;
    this.#limit = limit;
    this.#longestResetMs = Math.max(this.#longestResetMs, roundedMs);
    this.#beganUnused ??= limit - remaining <= entry.cost;
    this.#wasUnused ||= limit - remaining <= entry.cost;
    this.#wasShared ||= isShared;
    if (!gauge.refills) this.#statedMs = gauge.windowMs;
    if (!isNewest) return false;
    this.#measure(sample, used);
    if (Math.max(this.#leastMs, roundedMs - SECOND) > (this.#foundMs ?? Infinity)) this.#foundMs = undefined;

    // A sliding window of unknown length that is still full resets soon. The other kinds begin a whole new wait.
    const isLengthKnown = this.#statedMs !== undefined || this.#beganUnused;
    const isRefuted =
      isSurprise && !this.isBlind && (isLengthKnown || roundedMs >= (1 - REFUTING_SHARE) * this.lengthMs);
    const wasWeighted = this.#isWeighted;
    this.#isWeighted ||= isRefuted;
    const foreign = used - this.#countedAt(entry.sentAt);
    const lastsUntil = (isShared ? now + this.lengthMs : entry.landedAt) + this.lengthMs;
    if (foreign >= known) [this.#foreign, this.#foreignUntil] = [foreign, lastsUntil];
    return isRefuted && (wasWeighted || isUnexplained());
  }

  /** Learns the length from resets, or else from how old the calls were that had stopped counting. */
  #measure({ gauge: { resetAt, unit }, entry, limit, remaining, returned }: Sample, used: number): void {
    // An absolute reset that has moved on by a second less than was thought gives the length.
    const movedMs = (resetAt ?? 0) - (this.#resetAt ?? 0);
    if (movedMs > 0 && movedMs === this.#longestResetMs - SECOND) this.#foundMs = movedMs;
    this.#resetAt = resetAt;
    const foundMs = shorterWindow((entry.sentAt - this.#oldestAt) * (1 + EARLY.share) + EARLY.ms);
    // A quota that is back after a longer silence than any look would keep may have been back for most of it.
    const isTimely =
      foundMs <= longerWindow(Math.max(this.#ageMs, this.#leastMs), 'coarse') || this.#foundMs !== undefined;
    if (this.isBlind && returned > 0 && remaining >= limit / 2 && foundMs > 0 && isTimely) {
      this.#held = foundMs >= (this.#foundMs ?? Infinity) ? this.#held + 1 : 0;
      if (this.#held === 0) this.#foundMs = Math.max(foundMs, longerWindow(this.#leastMs, 'fine'));
    }
    const oldestAt = this.#ledger.landed.whenAtMost(Math.max(0, used - 1));
    const isAllOurs = oldestAt > -Infinity;
    if (isAllOurs) this.#oldestAt = Math.min(oldestAt, entry.landedAt);
    else if (this.#oldestAt === 0 || returned > 0) this.#oldestAt = entry.landedAt;
    this.#ageMs = Math.max(0, entry.sentAt - this.#oldestAt + 1);
    // Where costs are guessed, only the later half of what is in use is sure to be that of the latest calls.
    const countedAt = unit === 'requests' ? this.#oldestAt : this.#ledger.landed.whenAtMost(used / 2);
    if (isAllOurs && !this.#wasShared && limit - remaining > (unit === 'requests' ? 1 : 2 * entry.cost))
      this.#leastMs = Math.max(this.#leastMs, entry.sentAt - countedAt + 1);
  }

  /** A length below the known one that a look could still show to be right. */
  #trialMs(ageMs: number): number {
    const leastMs = Math.max(ageMs, this.#leastMs);
    // An absolute reset is rounded up, and the `Date` beside it down.
    const isRounded = this.#resetAt !== undefined && (this.#statedMs ?? this.#foundMs) === undefined;
    const shorterMs = isRounded && this.lengthMs <= SHORT_WINDOW_MS ? this.lengthMs - SECOND : 0;
    const ms = this.isBlind ? longerWindow(leastMs, 'fine') : shorterMs;
    return ms > leastMs && ms < this.lengthMs ? ms : Infinity;
  }

  /** The calls of the present window on the provider's clock and of the one before, and when it ends. */
  #weights(time: number): { present: number; before: number; endsAt: number } {
    const [{ lengthMs }, { landed }] = [this, this.#ledger];
    const skewMs = Math.abs(this.#link.skewMs) > SECOND ? this.#link.skewMs : 0;
    const endsAt = (Math.floor((time + skewMs) / lengthMs) + 1) * lengthMs - skewMs;
    const present = landed.after(endsAt - lengthMs - 1);
    return { present, before: landed.after(endsAt - 2 * lengthMs - 1) - present, endsAt };
  }

  /** How much of what has landed counts at `time`. */
  #countedAt(time: number): number {
    if (!this.#isWeighted) return this.#ledger.landed.after(time - this.lengthMs);
    const { present, before, endsAt } = this.#weights(time);
    return Math.ceil(present + (before * (endsAt - time)) / this.lengthMs);
  }

  /** When no more than `room` of what has landed counts. */
  #drainedAt(room: number, now: number): number {
    const { lengthMs } = this;
    if (this.#isWeighted && room >= 0) {
      const { present, before, endsAt } = this.#weights(now);
      if (room < present) return endsAt + lengthMs * (1 - room / present);
      return before === 0 ? now : endsAt - ((room - present) * lengthMs) / before;
    }
    // Servers may merge the entries of a long log into the latest of them, as ours does.
    const isMerged = this.#limit > EXACT_UP_TO && this.#statedMs !== undefined;
    return this.#ledger.landed.whenAtMost(room) + lengthMs * (isMerged ? 1 + 1 / SLICES : 1);
  }
}
