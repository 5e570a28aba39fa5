import { SECOND } from '../../../core/time/duration.js';
import type { Answer, Send } from '../../gate.js';
import type { Ledger } from '../../ledger.js';
import type { Link } from '../../link.js';
import type { History } from '../../types.js';
import { Start } from '../start.js';
import { Concurrency } from './concurrency.js';
import { Dispute } from './dispute.js';
import { Fit } from './fit.js';
import { Futility } from './futility.js';
import { Inferred } from './inferred.js';
import { Noise } from './noise.js';
import { Sizes } from './sizes.js';
import { isOwnRefusal, Witnesses, weightOf } from './witnesses.js';

/** How many refusals must come together to show a limit: where one is expected, and where one is likely. */
const NEEDED = { expected: 1, likely: 2 };
/** A passing fault is over within a few seconds, so a longer stated wait makes a limit likely. */
const LONGEST_HICCUP_MS = 5 * SECOND;
/** One witness is believed for this many of the longest backoffs, which by default covers a window of a minute. */
const BELIEVED_BACKOFFS = 2;
/** A limit that has refused so many different calls in a row is firm. */
const FIRM_CALLS = 5;

/** What a refusal has shown. */
export interface Judgement {
  /** Whether all of the group's calls must wait for it. */
  readonly isLimit: boolean;
  /** Whether it was the price of finding a limit, and of a search for its end in particular. */
  readonly isLearning: boolean;
  readonly isSearch?: boolean;
  /** Whether so many calls are refused for no reason that this one needs more retries. */
  readonly isContested?: boolean;
  readonly history?: History;
}

/**
 * Decides what the refusals that no advertised quota explains come from: a limit on the rate, one on calls in flight,
 * noise, or the call itself. Only a limit's reach the gates, which start over when theirs turns out to be noise.
 */
export class Judge {
  readonly inferred: Inferred;
  readonly concurrency: Concurrency;
  readonly start: Start;
  readonly noise = new Noise();
  readonly #witnesses = new Witnesses();
  readonly #fit = new Fit();
  readonly #futility = new Futility();
  readonly #sizes = new Sizes();
  readonly #link: Link;
  readonly #patienceMs: number;
  /** How many calls passed before the latest refusals that came together. */
  #calm = 0;
  #isFirm = false;
  /** Whether the latest wait was only heeded, and no estimate is made from it. */
  #isHeeded = false;
  #dispute: Dispute | undefined;
  /** Whether the latest answer was a refusal that is put down to its call. */
  #isUnexplained = false;

  constructor(ledger: Ledger, link: Link, patienceMs: number, isWary: boolean) {
    this.#link = link;
    this.#patienceMs = patienceMs;
    this.inferred = new Inferred(ledger, link, patienceMs, this.#futility, (before, after, run) =>
      this.#fit.review(before, after, run),
    );
    this.concurrency = new Concurrency(link);
    this.start = new Start(ledger, link, isWary, this.inferred);
  }

  get hasLimit(): boolean {
    return this.inferred.hasEstimate || this.inferred.block !== undefined || this.concurrency.isCapped;
  }

  /** Whether a call that was never refused would show more than a retry, and spare that its attempts. */
  get needsFreshCall(): boolean {
    return this.#isUnexplained || this.inferred.block?.isSearched === true;
  }

  sent({ cost }: Send): void {
    this.#sizes.sent(cost);
    this.#futility.sent();
    if (this.inferred.isRefuted) this.#fit.refute();
    if (this.inferred.block !== undefined) return;
    if (this.#fit.isPoor(this.#isFirm)) {
      this.#supposeNoise();
    } else if (this.#sizes.haveShrunk && this.inferred.hasEstimate) {
      this.#startOver();
    }
  }

  passed(send: Send): void {
    // A block that only the calls' own refusals made leaves no estimate behind.
    if (this.#witnesses.passed(send) && this.inferred.resumedAt === send.sentAt) this.#startOver();
    this.#isUnexplained = false;
    if (!this.#dispute?.passed(send)) return;
    if (this.#isHeeded) this.noise.contradict();
    else if (!this.#isFirm) this.#fit.refute();
  }

  /** `number` is the call's place among the group's, and the next place if it was not sent there. */
  refused(send: Send, answer: Answer, number: number, wasSentHere: boolean): Judgement {
    const { inferred, noise } = this;
    const isApart = noise.suspicionAt(number) === 0;
    const passes = noise.advance(number, inferred.isAboveRate || this.concurrency.isProbing);
    if (passes > 0 && isApart) this.#calm = passes;
    const history = this.#witnesses.refused(send, answer, passes, inferred);
    if (!inferred.block && answer.reading!.limited && answer.waitMs <= LONGEST_HICCUP_MS)
      this.#fit.refused(passes, inferred.hasEstimate && !this.isAtEdge);
    // A refusal that states a wait, or names its limit, says more than any test could.
    const isBare = answer.waitMs === 0 && answer.reading!.limited && !namesLimit(answer);
    if (isBare) this.#futility.refused(passes, send.sentAt, this.hasLimit);
    else this.#futility.forget();
    if (this.#futility.isShown) {
      if (this.hasLimit) this.#supposeNoise();
      return { isLimit: false, isLearning: false, isContested: true, history };
    }
    this.#isUnexplained = this.#isOwn(history, answer);
    if (this.#isUnexplained) return { isLimit: false, isLearning: inferred.fullWindowMs > 0, history };

    inferred.test(send, this.#isFirm);
    if (inferred.block) this.#dispute?.refused();
    else
      this.#dispute =
        wasSentHere && this.#isDisputable(answer) ? new Dispute(send, answer, this.#link.refusalMs) : undefined;
    const isOpen = inferred.block !== undefined && !this.#isHeeded;
    if (isOpen || this.#showsLimit(answer, history, wasSentHere))
      return { ...this.#learn(send, answer, !isOpen && !inferred.hasEstimate, wasSentHere), history };
    const isHeeded = answer.waitMs > 0 && !noise.isPresent && history.overtaken === 0;
    if (isHeeded) this.#heed(send, answer);
    return { isLimit: isHeeded, isLearning: isHeeded ? inferred.hasProgress : noise.isSupposed, history };
  }

  /** Whether a window is full, or calls go faster than a proven rate, so that a refusal bears the estimate out. */
  get isAtEdge(): boolean {
    const { fullWindowMs, isAboveRate, lesson } = this.inferred;
    return fullWindowMs > 0 || (isAboveRate && (lesson.rate?.proven ?? 0) > 0);
  }

  #supposeNoise(): void {
    this.noise.suppose();
    this.concurrency.forget();
    this.#fit.restart();
    this.#startOver();
  }

  #startOver(): void {
    this.inferred.forget();
    this.#sizes.forget();
    this.start.restart();
    this.#isFirm = false;
  }

  /** A block that others have borne witness to explains the refusal of any call, and so may a full window. */
  #isOwn(history: History, { at, waitMs }: Answer): boolean {
    const { block, fullWindowMs } = this.inferred;
    if (block) return isOwnRefusal(history) && waitMs > 0 && fullWindowMs === 0;
    return isOwnRefusal(history) || (fullWindowMs === 0 && history.refusals > 1 && this.#witnesses.countAt(at) < 1);
  }

  /** A wait of a second may be rounded up from nothing, so a known limit may let calls pass within it. */
  #isDisputable({ waitMs }: Answer): boolean {
    return waitMs > (this.hasLimit ? SECOND : 0) && this.inferred.fullWindowMs === 0;
  }

  #showsLimit(answer: Answer, { overtaken }: History, wasSentHere: boolean): boolean {
    const { inferred, concurrency, noise } = this;
    const { limited } = answer.reading!;
    const isWaitStated = answer.waitMs > 0;
    // A pause empties a limit on calls in flight, so its refusals never come in a row.
    if (isWaitStated && wasSentHere && !noise.isPresent && !inferred.hasEstimate && !concurrency.isCapped)
      concurrency.refused(answer, false);
    // A limit that lets only a call or two through at a time gives no estimate at first.
    const isMetAgain = inferred.lesson.cycles > 0 && !this.#isHeeded && !inferred.hasProgress;
    const isKnown = inferred.hasEstimate || concurrency.isCapped || this.#isFirm || isMetAgain;
    const isLikely = answer.waitMs > LONGEST_HICCUP_MS && !noise.isPresent;
    const needed = isKnown ? this.#needed(answer, overtaken, wasSentHere) : isLikely ? NEEDED.likely : undefined;
    const isNamed = limited && overtaken === 0 && namesLimit(answer);
    if (isNamed) this.#fit.confirm();
    const isShown = noise.weigh({ needed, isWaitStated, isOverload: !limited }) || isNamed;
    if (isShown) noise.explain(needed === undefined);
    return isShown;
  }

  /** How many refusals in a row show that a known limit was met. */
  #needed({ waitMs }: Answer, overtaken: number, wasSentHere: boolean): number {
    const { inferred, concurrency } = this;
    const { rate = Infinity } = inferred.lesson.rate ?? {};
    // A bucket that is nearly refilled asks for less than one of its steps.
    const isExplained = this.isAtEdge || waitMs < 1 / rate;
    // A wait of a second may be rounded up from nothing, so a call that passed within it shows nothing.
    const mayBeOwn = overtaken > 0 && !isExplained && waitMs > SECOND;
    const isExpected = waitMs > 0 || !wasSentHere || inferred.isProbing || concurrency.isProbing;
    return isExpected && !mayBeOwn ? NEEDED.expected : NEEDED.likely;
  }

  /** All calls sit out a stated wait that may be a limit's, but no estimate is made from it. */
  #heed(send: Send, answer: Answer): void {
    this.#isHeeded = true;
    if (this.inferred.block === undefined) this.noise.excuse();
    this.inferred.refused(send, answer, 0);
  }

  /** Hands a limit's refusal to the gate that explains it. `isFirst` if no limit was known. */
  #learn(send: Send, answer: Answer, isFirst: boolean, wasSentHere: boolean): Judgement {
    const { inferred, concurrency } = this;
    const isWaitStated = answer.waitMs > 0;
    const isFirm = this.#witnesses.countAt(answer.at) >= FIRM_CALLS && !this.noise.isPresent;
    [this.#isFirm, this.#isHeeded] = [isFirm || (this.#isFirm && !isFirst), false];
    if (answer.waitMs <= SECOND) this.#dispute = undefined;
    // A server that is overloaded may fail calls at any pace.
    inferred.isSure = this.#isFirm && answer.reading!.limited;
    const isConcurrency = wasSentHere && concurrency.refused(answer, isFirst && send.backlog > 1);
    if (inferred.block === undefined) this.#witnesses.blocked();
    this.#sizes.refused();
    if (isConcurrency) inferred.forget();
    else inferred.refused(send, answer, isWaitStated ? Infinity : this.#believedMs(answer.at));
    if (!inferred.lesson.rate?.proven && (isWaitStated || !isConcurrency)) this.start.restart();
    const isBelieved = inferred.block?.isBelieved === true && inferred.hasProgress;
    return { isLimit: true, isLearning: isConcurrency || isBelieved, isSearch: isBelieved && !isWaitStated };
  }

  #believedMs(now: number): number {
    const { fullWindowMs } = this.inferred;
    const count = this.#witnesses.countAt(now) + (fullWindowMs > 0 ? 1 : 0);
    // The rule of succession gives the chance of a refusal that the calls before the latest ones leave open.
    const weight = weightOf(count, Math.max(this.noise.share, 1 / (this.#calm + 2)));
    return BELIEVED_BACKOFFS * Math.max(weight * this.#patienceMs, fullWindowMs);
  }
}

const namesLimit = ({ reading }: Answer): boolean => reading!.quotas.some(({ remaining }) => remaining === 0);
