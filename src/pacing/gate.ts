import type { Cost } from '../limits/limit.js';
import type { Reading } from '../wire/reading.js';
import type { Entry } from './ledger.js';
import type { History, KnownLimit, WaitCause } from './types.js';

/** What the gates know of a call. */
interface Call {
  readonly cost: Cost | undefined;
  /** 1 for a call's first. */
  readonly attempt: number;
  /** How many calls of the scope wait, this one included. */
  readonly backlog: number;
  /** Whether a told limit applies to it. */
  readonly isTold: boolean;
}

export interface Demand extends Call {
  /** How many such calls would leave together. */
  readonly count: number;
  /** From this time on, its deadline is too near to hold it back out of mere caution. */
  readonly hurryAt: number;
}

export const LONE_CALL: Demand = {
  count: 1,
  hurryAt: Infinity,
  cost: undefined,
  attempt: 1,
  backlog: 1,
  isTold: false,
};

/** What has left. */
export interface Send extends Call {
  readonly sentAt: number;
  /** Its place among the calls of its group. */
  readonly number: number;
  /** Its time in line. Only time in which a call waited says anything about a limit. */
  readonly waitedMs: number;
  /** Whether it left through a long pause, to see if that still holds. */
  readonly isTrial: boolean;
  /** Undefined if the call was never refused. */
  readonly history: History | undefined;
  /** One for each ledger that counts it. */
  readonly entries: Entry[];
}

export function sendOf(
  { cost, attempt, backlog, isTold }: Call,
  sentAt: number,
  number: number,
  waitedMs = 0,
  isTrial = false,
  history?: History,
): Send {
  return { cost, attempt, backlog, isTold, sentAt, number, waitedMs, isTrial, history, entries: [] };
}

export interface Answer {
  /** `passed` is whatever no limit turned away, even an error. `lost` says nothing, and `unsent` never left. */
  readonly kind: 'passed' | 'refused' | 'lost' | 'unsent';
  /** Whether it is an error, which may come from a proxy and so need not show the quotas. */
  readonly isError?: boolean;
  readonly at: number;
  /** How long the provider asks to wait, or 0. */
  readonly waitMs: number;
  readonly reading?: Reading | undefined;
}

/** One reason why a call may have to wait. It owns its state, and a call leaves when every gate allows it. */
export interface Gate {
  readonly cause: WaitCause;
  /** When the call may leave, unless an answer comes first. `Infinity` means after an answer. It changes nothing. */
  readyAt(demand: Demand, now: number): number;
  sent?(send: Send): void;
  answered?(send: Send, answer: Answer): void;
  explain?(): KnownLimit[];
}
