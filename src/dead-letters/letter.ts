import type { WriteNote } from '../core/async/pooled-writes.js';
import type { Failure, FailureCause } from '../core/record-context.js';

/** A write, without its credentials. */
export interface ParkedRequest {
  method: string;
  url: string;
  headers: Record<string, string>;
  body?: string | Uint8Array;
}

/** What a stored value lacks. */
export interface Missing {
  /** Why the value is missing or incomplete, if it could not be stored faithfully. */
  unstored?: string;
  /** With `unstored`, if the value lacks only these parts. `text` is what a part's `toJSON` gave. */
  gaps?: { path: string[]; reason: string; text?: string }[];
  /** With `gaps`, the methods and getters of a record that was an instance of a class. */
  members?: string[];
}

/** A step that finished: its value, and whether that came from a fallback. */
export interface FinishedStep extends Missing {
  name: string;
  value: unknown;
  degraded: boolean;
  /** Its `value` lists what changed in the record while the step ran. */
  sets?: FinishedStep;
}

/** A step that failed before another started. The workflow keeps its error and changes in further fields. */
export interface CaughtStep {
  name: string;
  failure: Failure;
  /** How many steps had finished before it failed. */
  after: number;
}

/** The failures that a replay must repeat: those after which another step has finished, or may have written. */
export function builtOn({ caught = [], steps = [], sentKeys = [] }: Partial<Work>): CaughtStep[] {
  const finished = new Set(steps.map(({ name }) => name));
  return caught.filter(
    ({ name, after }) => !finished.has(name) && (after < steps.length || sentKeys.some(([step]) => step !== name)),
  );
}

/** An unfinished step, the hash of an idempotency key under which it may have written, and when it first may have. */
export type SentKey = readonly [step: string, hash: string, usedAt?: number];

/** In place of the hash, for a write that had no key. */
export const NO_KEY = '';

/** Whether a write under a key may have been applied. */
export interface KeyNote {
  key: SentKey;
  isSent: boolean;
}

/** The keys that still bind after these notes. The last note of a key holds, and a finished step has none. */
export function sentKeysAfter(notes: readonly KeyNote[], finished: readonly FinishedStep[]): SentKey[] {
  const names = new Set(finished.map(({ name }) => name));
  const latest = new Map(notes.map((note) => [note.key.slice(0, 2).join(), note]));
  return [...latest.values()].filter(({ key: [step], isSent }) => isSent && !names.has(step)).map(({ key }) => key);
}

/** The work that a letter keeps: a client's `request`, or a workflow's `record` with its finished `steps`. */
export interface Work {
  /** Of the client or the workflow. Only one of the same name replays the letter. */
  name: string;
  /** The call's `rateLimit.key`, or the record's id. */
  key?: string;
  correlationId: string;
  request?: ParkedRequest;
  /** For a request that is replayed in order: when its call was made, in microseconds since the epoch. */
  madeAt?: number;
  /** If that request's URL names one record: a hash of the URL and `key`, by which later writes find the letter. */
  target?: string;
  record?: unknown;
  /** Given if the record could not be stored whole. */
  missing?: Missing;
  steps?: FinishedStep[];
  /** The failures that later steps were built on. */
  caught?: CaughtStep[];
  /** The members of pools to whose accounts the record's keyed writes keep. */
  writes?: WriteNote[];
  /** The keys that a replay must use again. */
  sentKeys?: SentKey[];
}

/** A failure as it is stored. */
interface PastFailure extends Failure {
  cause: FailureCause;
  /** Milliseconds since the epoch. */
  failedAt: number;
}

/** Work that was given up on, and its latest failure. `attempts` is the total over all replays. */
export interface DeadLetter extends Work, PastFailure {
  id: string;
  /** It is not replayed before this time, in milliseconds since the epoch. */
  dueAt: number;
  /** The first `failedAt` after which its request may have been applied under its idempotency key. */
  keyUsedAt?: number;
  /** How many replays have failed. */
  replays: number;
  /** Earlier failures, oldest first: the first, and the latest 19. */
  history: PastFailure[];
}

export type LetterKind = 'request' | 'record';

export const kindOf = (letter: Work): LetterKind => (letter.request ? 'request' : 'record');

/** Whether such requests to one URL overwrite each other. POSTs to one URL mostly have nothing to do with each other. */
export const isOrdered = (method: string): boolean => ['PUT', 'PATCH', 'DELETE'].includes(method.toUpperCase());

export const MICROSECONDS_PER_MS = 1000;

let lastMadeAt = 0;

/** The `madeAt` of a call that is made now. No two calls of a process have the same. */
export function nextMadeAt(nowMs: number): number {
  lastMadeAt = Math.max(lastMadeAt + 1, Math.floor(nowMs * MICROSECONDS_PER_MS));
  return lastMadeAt;
}

export const firstFailedAt = (letter: DeadLetter): number => (letter.history[0] ?? letter).failedAt;

const LONGEST_HISTORY = 20;
const LONGEST_REASON = 500;
export const LAST_DATE_MS = 8.64e15;

export function newLetter(work: Work, failure: Failure, now: number): DeadLetter {
  const past = pastFailure(failure, now);
  return {
    id: newId(now),
    ...work,
    ...past,
    ...keyUse(failure, now),
    dueAt: dueAfter(past, 0),
    replays: 0,
    history: [],
  };
}

const keyUse = ({ isKeyUsed }: Failure, now: number) => isKeyUsed && { keyUsedAt: now };

/** Starts with the time, since an index takes neighbouring ids much faster than scattered ones. */
function newId(now: number): string {
  const uuid = crypto.randomUUID();
  return `${now.toString(36)}-${uuid.slice(0, 4)}${uuid.slice(-12)}`;
}

/** The letter after a replay that failed. Once uncertain, it stays so: the earlier write may still have been applied. */
export function failedAgain(letter: DeadLetter, failure: Failure, now: number, backoffMs: number): DeadLetter {
  const { status, ...rest } = letter;
  const { reason, cause, attempts, retryAfterMs, uncertain, failedAt } = letter;
  const earlier = { reason, cause, ...(status && { status }), attempts, retryAfterMs, uncertain, failedAt };
  const history = [...letter.history, earlier];
  if (history.length > LONGEST_HISTORY) history.splice(1, 1);
  const latest = pastFailure(failure, now);
  return {
    ...keyUse(failure, now),
    ...rest,
    ...latest,
    attempts: attempts + latest.attempts,
    uncertain: uncertain || latest.uncertain,
    dueAt: dueAfter(latest, backoffMs),
    replays: letter.replays + 1,
    history,
  };
}

function dueAfter({ failedAt, retryAfterMs }: PastFailure, backoffMs: number): number {
  // An endless wait means that the call did not fit its limit, which a person can change at any time.
  const waitMs = Number.isFinite(retryAfterMs) ? retryAfterMs! : 0;
  return Math.min(LAST_DATE_MS, Math.ceil(failedAt + Math.max(waitMs, backoffMs)));
}

function pastFailure(failure: Failure, failedAt: number): PastFailure {
  const { status, attempts, uncertain, member, cause = causeOf(status) } = failure;
  return {
    reason: oneLine(failure.reason),
    cause,
    ...(status && { status }),
    attempts,
    retryAfterMs: statedWaitOf(failure),
    uncertain,
    ...(member && { member }),
    failedAt,
  };
}

/** The client's guess at when a quota returns must hold nothing back, since credit can be bought at any time. */
export const statedWaitOf = ({ retryAfterMs, isWaitGuessed }: Failure): number | null =>
  isWaitGuessed ? null : retryAfterMs;

export function causeOf(status: number | undefined): FailureCause {
  if (!status) return 'error';
  if (status === 429) return 'rate-limit';
  if (status === 402) return 'quota';
  if (status === 401 || status === 403) return 'auth';
  return status >= 500 || status === 408 ? 'outage' : 'rejected';
}

/** Any thrown value as one bounded line, with its causes. Never throws. */
export function describeError(error: unknown): string {
  const parts: string[] = [];
  try {
    for (let link = error; parts.length === 0 || (link !== undefined && parts.length < 3); ) {
      const { message, cause, errors } = Object(link);
      const name = link instanceof Error && link.name !== 'Error' ? link.name : '';
      parts.push(
        oneLine(
          typeof message === 'string'
            ? [name, message].filter(Boolean).join(': ') || 'an error without a message'
            : String(link),
        ),
      );
      // A refused connection to a host of several addresses has no message of its own.
      link = link instanceof AggregateError ? (cause ?? errors[0]) : cause;
    }
  } catch {
    parts.push('a value that cannot be shown');
  }
  return oneLine(parts.join(', caused by '));
}

/** Error messages often quote the URL or the header that was refused, so those lose their secrets. */
function oneLine(text: string): string {
  const line = text
    .slice(0, 2 * LONGEST_REASON)
    .replace(/[\p{Cc}\p{Cs}\s]+/gu, ' ')
    .replace(/(:\/\/)[^/@ ]*@/g, '$1')
    .replace(/([?&][\w.%-]+=)[^& ]+/g, '$1…')
    .replace(/\b(Bearer|Basic) [\w.~+/=-]{8,}/g, '$1 …')
    .trim();
  return line.length > LONGEST_REASON ? `${line.slice(0, LONGEST_REASON - 1)}…` : line;
}
