/** The typical value is the one that 63% stay within. Where work varies widely, that is near its mean. */
const TYPICAL_SHARE = 1 - 1 / Math.E;
/** The bounds of an estimate are this many standard errors from it. */
const STANDARD_ERRORS = 2.5;
/** An estimate is exact with this standard error. Where work varies widely, so many answers have to do. */
const ENOUGH = { error: 0.1, answers: 120 };

/** How long a request has taken, in any unit. If it has not ended, it will take longer. */
export interface Timing {
  readonly value: number;
  readonly hasEnded: boolean;
}

export interface Estimate {
  /** Infinity until enough of the requests have ended. */
  readonly value: number;
  /** It is surely above this, and below `most`. */
  readonly least: number;
  readonly most: number;
  /** The standard error, as a share of the value. */
  readonly error: number;
  readonly answers: number;
  readonly isExact: boolean;
  /** Whether it is exact, or rests on many answers. */
  readonly isSound: boolean;
}

/**
 * The value that a share of all requests stay within, ended or not. Answers alone mislead, since the quick ones come
 * first. This is the Nelson-Aalen estimate: each answer adds one over the number of requests that have lasted as long,
 * and the share that lasts longer still is e to the minus that sum.
 */
export function estimate(timings: Timing[], share = TYPICAL_SHARE): Estimate {
  const goal = -Math.log(1 - share);
  let [least, value, most] = [0, Infinity, Infinity];
  let [sum, variance, answers, left] = [0, 0, 0, timings.length];
  for (const timing of timings.sort((one, other) => one.value - other.value)) {
    const step = 1 / left--;
    // Counts one more answer in, so that a few requests without any prove nothing.
    const doubt = STANDARD_ERRORS * Math.sqrt(variance + step ** 2);
    if (sum + step + doubt < goal) least = timing.value;
    if (!timing.hasEnded) continue;
    answers++;
    sum += step;
    variance += step ** 2;
    if (sum >= goal) value = Math.min(value, timing.value);
    if (sum * Math.exp(-doubt / sum) >= goal) most = Math.min(most, timing.value);
  }
  const error = Math.log(most / least) / (2 * STANDARD_ERRORS);
  const isExact = error <= ENOUGH.error;
  return {
    value,
    least,
    most,
    error,
    answers,
    isExact,
    isSound: isExact || (answers >= ENOUGH.answers && value < Infinity),
  };
}

/** The value, or as much as is known of it. */
export const valueSoFar = ({ value, least }: Estimate): number => (value < Infinity ? value : least);
