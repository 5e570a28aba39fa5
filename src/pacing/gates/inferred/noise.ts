/** The share of calls that is taken to be refused for no reason: at least, on a mere suspicion, and at most. */
const SHARE = { least: 0.04, supposed: 0.15, most: 0.7 };
/** Before anything is seen, the share is as if so many of so many calls had been strays. */
const PRIOR = { strays: 0.7, calls: 8 };
/** A refusal that is still in doubt counts as this much of a stray. */
const SUSPECT_WEIGHT = 0.5;
/** A limit at least halves the chance that a call passes, so each pass halves the odds of one. */
const PASS_WEIGHT = Math.log(2);
/** Refusals show a limit when that makes them so many times as likely: before any stray, and amid strays. */
const PROOF = { clean: Math.log(400), noisy: Math.log(8000) };
/** A limit's own edge causes a stray or two, so beside one it takes this many to show noise. */
const TELLING_STRAYS = 3;
/** Noise is over after so many calls with no refusal, and after so many times the usual number between two. */
const QUIET = { calls: 100, gaps: 10 };
/** The share follows about this many refusals. */
const AVERAGED = 16;
/** Noise does not let the same number through twice, from this number on and within this share. */
const SAME_RUN = { least: 3, share: 0.1 };

/** What is known of a refusal. */
export interface Suspect {
  /** How many refusals in a row would show a limit, where there is reason to expect one. */
  readonly needed: number | undefined;
  readonly isWaitStated: boolean;
  readonly isOverload: boolean;
}

/**
 * Tells the refusals of a limit, which come together, from strays, which are left to the retries. It is a cumulative
 * sum test: each refusal raises the odds of a limit, by less where strays are common, and each pass lowers them.
 */
export class Noise {
  /** The logarithm of those odds, how many refusals it rests on, and how many strays they make if it falls to 0. */
  #odds = 0;
  #suspects = 0;
  #bursts = 0;
  /** Whether a pause followed the suspects, so that the passes since do not show them to be strays. */
  #isExcused = false;
  /** The number of the latest refused call, the passes just before it, and the latest such run that was not empty. */
  #latest = -1;
  #passes = 0;
  #run = 0;
  /** The refusals that came from no limit, and the calls among which they came. The older ones fade. */
  #strays = 0;
  #calls = 0;
  /** Strays that are only supposed. The next limit that shows itself does away with them. */
  #supposed = 0;

  get isPresent(): boolean {
    return this.#strays + this.#supposed > 0;
  }

  get isSupposed(): boolean {
    return this.#supposed > 0;
  }

  /** The share of calls that are refused for no reason. */
  get share(): number {
    return this.isPresent ? this.#chance : 0;
  }

  /** How many refusals stand close before the call with this number. */
  suspicionAt(number: number): number {
    return this.#odds && this.#oddsAfter(this.#passesBefore(number)) / weightAmid(this.#chance);
  }

  /** Moves on to the refusal of the call with this number, and returns how many calls passed since the last. */
  advance(number: number, isOverrunning: boolean): number {
    const passes = this.#passesBefore(number);
    const isRepeated = passes >= SAME_RUN.least && Math.abs(passes - this.#run) <= this.#run * SAME_RUN.share;
    if (!(isRepeated && this.#isExcused)) this.#odds = this.#oddsAfter(passes);
    [this.#latest, this.#passes, this.#run] = [Math.max(number, this.#latest), passes, passes || this.#run];
    const usualGap = this.#calls / (this.#strays + this.#supposed || Infinity);
    if (passes > Math.max(QUIET.calls, QUIET.gaps * usualGap)) [this.#strays, this.#supposed] = [0, 0];
    // A bucket that is overrun a little refuses here and there too.
    else if (this.#odds === 0 && this.#bursts > 0 && !isOverrunning) this.#countStrays();
    if (this.#odds === 0) this.#dismiss();
    this.#calls = (this.isPresent || this.#suspects > 0 ? this.#calls : 0) + passes + 1;
    return passes;
  }

  /** Weighs that refusal, and returns whether it shows a limit. */
  weigh({ needed, isWaitStated, isOverload }: Suspect): boolean {
    const isNoisy = this.#strays + this.#supposed >= TELLING_STRAYS;
    // A struggling server can fail most calls at any pace.
    this.#odds += weightAmid(isOverload && isNoisy ? SHARE.most : this.#chance);
    // Refusals in a row may be a limit's that were too few to show it, so they make one stray.
    if (this.#passes > 0 || this.#suspects === 0) this.#bursts++;
    this.#suspects++;
    if (needed === undefined) return this.#odds > (this.isPresent ? PROOF.noisy : PROOF.clean);
    if (isNoisy) return this.#odds > PROOF.noisy;
    return this.#suspects >= needed + (this.#strays > 0 && !isWaitStated ? 1 : 0);
  }

  /** Puts the suspects down to a limit. The first limit to be found explains a stray or two before it as well. */
  explain(isFirst: boolean): void {
    this.#calls = Math.max(this.#calls - this.#suspects, this.#strays);
    if (isFirst && this.#strays < TELLING_STRAYS) this.#strays = 0;
    this.#supposed = 0;
    this.#dismiss();
  }

  /** All calls wait for the latest refusal, so any limit will have room again when they go on. */
  excuse(): void {
    [this.#isExcused, this.#bursts] = [true, 0];
  }

  /** A call passed that left too early to gain by that wait. */
  contradict(): void {
    if (this.#isExcused) [this.#isExcused, this.#bursts] = [false, this.#bursts + 1];
  }

  /** Supposes that there is noise, until a limit shows itself before a stray does. */
  suppose(): void {
    this.#supposed = Math.max(0, TELLING_STRAYS - this.#strays);
    this.#calls = (this.#strays + this.#supposed) / Math.max(SHARE.supposed, this.share);
  }

  /** The chance that any call is refused for no reason. */
  get #chance(): number {
    const strays = this.#strays + this.#supposed + SUSPECT_WEIGHT * this.#suspects;
    return Math.min(SHARE.most, Math.max(SHARE.least, (strays + PRIOR.strays) / (this.#calls + PRIOR.calls)));
  }

  #countStrays(): void {
    const strays = this.#strays + this.#supposed + this.#bursts;
    const kept = Math.min(1, AVERAGED / strays);
    [this.#strays, this.#calls, this.#supposed] = [kept * strays, kept * this.#calls, 0];
  }

  #dismiss(): void {
    [this.#odds, this.#suspects, this.#bursts, this.#isExcused] = [0, 0, 0, false];
  }

  #oddsAfter(passes: number): number {
    return Math.max(0, this.#odds - passes * PASS_WEIGHT);
  }

  #passesBefore(number: number): number {
    return Math.max(0, number - this.#latest - 1);
  }
}

/** By how much a refusal raises the logarithm of the odds of a limit, where this share of calls are strays. */
function weightAmid(share: number): number {
  return Math.log((1 + 1 / share) / 2);
}
