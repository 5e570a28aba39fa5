import { DAY, HOUR, MINUTE, SECOND } from '../../../core/time/duration.js';
import type { Answer, Send } from '../../gate.js';

/** The time from a refusal to the next success. Times are those of sending, so that the way there cancels out. */
export interface Block {
  readonly firstAt: number;
  readonly latestAt: number;
  /** A call that left before this would surely have been refused. */
  readonly sureUntil: number;
  /** When the provider said that a call would pass, if it said so. */
  readonly statedUntil: number | undefined;
  /** Whether it answered 503 or 529, which can be a limit or an outage. */
  readonly isOverload: boolean;
  /** Whether its end has to be searched for: none was stated, or the stated one was wrong. */
  readonly isSearched: boolean;
  /** Refusals that go on past this time are more likely the calls' own. Until one does, the block `isBelieved`. */
  readonly believedUntil: number;
  readonly isBelieved: boolean;
}

/** A run of successes, the block that ended it, and the success after that. */
export interface Cycle {
  readonly startedAt: number;
  readonly block: Block;
  /** When there is known to have been room again. */
  readonly endedAt: number;
  /** When the block before was last sure to hold, if calls have waited ever since. */
  readonly emptyAt: number | undefined;
  /** How much a call's arrival varies. */
  readonly jitterMs: number;
  /** How many passed from `time` until the block. */
  passedSince(time: number): number;
}

/** An estimate is tried again, by going above it, after `calls` have passed or at `dueAt`. */
export interface Patience {
  readonly calls: number;
  readonly dueAt: number;
}

/** Arrivals vary by about this share of a round trip. */
export const JITTER_SHARE = 0.3;

/** That of a first guess, which is tried at once. */
export const NO_PATIENCE: Patience = { calls: 0, dueAt: 0 };

/** A raised limit is noticed within this many calls and periods, and at the latest after this long or many periods. */
const MOST_PATIENT = { calls: 150, periods: 2, ms: 30 * MINUTE, longPeriods: 8 };
/** A refusal that states a wait can cost a second, so it is risked no more often than this. */
const STATED_PATIENCE_MS = 30 * SECOND;

export function withRefusal(
  block: Block | undefined,
  { sentAt }: Send,
  { waitMs, reading }: Answer,
  believedMs: number,
): Block {
  // A wait in whole seconds was rounded up.
  const sureUntil = sentAt + Math.max(0, waitMs - (waitMs % SECOND === 0 ? SECOND : 0));
  const earlierUntil = block?.statedUntil !== undefined && sentAt < block.statedUntil ? block.statedUntil : Infinity;
  const firstAt = Math.min(block?.firstAt ?? sentAt, sentAt);
  const believedUntil = firstAt + Math.min(believedMs, DAY);
  return {
    firstAt,
    latestAt: Math.max(block?.latestAt ?? sentAt, sentAt),
    sureUntil: Math.max(block?.sureUntil ?? sureUntil, sureUntil),
    statedUntil: waitMs > 0 ? Math.max(sureUntil, Math.min(sentAt + waitMs, earlierUntil)) : undefined,
    isOverload: !reading!.limited,
    isSearched: waitMs === 0 || (block !== undefined && (block.isSearched || earlierUntil === Infinity)),
    believedUntil,
    isBelieved: sentAt < believedUntil,
  };
}

/** Patience for about `calls`, under a limit that allows `count` in `periodMs`. */
export function patienceFor(calls: number, count: number, periodMs: number, { block, endedAt }: Cycle): Patience {
  const costly = block.statedUntil === undefined ? 0 : (count / periodMs) * STATED_PATIENCE_MS;
  return {
    calls: Math.min(calls, MOST_PATIENT.calls + MOST_PATIENT.periods * count + costly),
    dueAt: endedAt + Math.max(MOST_PATIENT.ms, MOST_PATIENT.longPeriods * Math.min(periodMs, HOUR)),
  };
}
