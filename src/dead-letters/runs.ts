import type { DeadLetter } from './letter.js';

/** A workflow's run that has not reached its end. */
export interface UnfinishedRun {
  id: string;
  /** The workflow's `name`. */
  name: string;
  /** Its option `run`, or ''. */
  label: string;
  /** In milliseconds since the epoch, as is `activeAt`, its last sign of life. */
  startedAt: number;
  activeAt: number;
  /** Records that are finished. */
  done: number;
  failed: number;
  /** The process that works on it now, or null. */
  runningIn: string | null;
  /** Why it last stopped. Null if it is running, or its process died or could not write to the store. */
  stoppedBy: string | null;
}

/** The unfinished runs in a store. Every failure is a `StoreError`. */
export interface Runs {
  /** Oldest first. */
  list(): Promise<UnfinishedRun[]>;
  /** Forgets a run, so that its workflow starts afresh, and says whether there was one. Rejects if it is running. */
  drop(id: string): Promise<boolean>;
  /** Takes the unfinished run of this name and label, or begins one. Rejects if it is running. Workflows call this. */
  open(request: RunRequest): Promise<Journal>;
}

export interface RunRequest {
  name: string;
  label: string;
  /** Ends the wait for a lease, which then rejects. */
  signal: AbortSignal;
  /** The run is leased to a process that may be dead, so `open` waits until that is known. */
  onWait(holder: string): void;
  /** The journal cannot be written, or another process has taken it. It accepts nothing more. */
  onFailure(error: Error): void;
}

export interface FinishedRecord {
  /** How many of the run's records finished before it. */
  number: number;
  result: string;
}

/**
 * What one run has done, and the sole right to add to it. A record has a `key`, and entries and results are opaque text.
 * Writes become durable in the order in which they were made, and each resolves when it is.
 */
export interface Journal {
  /** Unique to the run, and the same at each of its starts. */
  readonly runId: string;
  /** How many records had finished before this start. */
  readonly finished: number;
  /** The entries of each record that an earlier start left in hand, oldest first. */
  readonly unfinished: Map<string, string[]>;
  /** By their `key`, the ids of the letters that the workflow had at this start, but for those that are superseded. */
  readonly letters: Map<string, string[]>;
  find(key: string): Promise<FinishedRecord | undefined>;
  append(key: string, entry: string): Promise<void>;
  /** Replaces a record's entries by its result, and parks its letter, both or neither. Gives its `number`. */
  finish(key: string, result: string, isFailed: boolean, letter?: DeadLetter): Promise<number>;
  /** Leaves the run for its next start. Never rejects: a lease that cannot be given back runs out. */
  release(stoppedBy: string): Promise<void>;
  /** Drops the run, which has reached its end. */
  end(): Promise<void>;
}

export function idsByKey(letters: readonly Pick<DeadLetter, 'id' | 'key'>[]): Journal['letters'] {
  const ids = new Map<string, string[]>();
  for (const { id, key } of letters) if (key && !ids.get(key)?.push(id)) ids.set(key, [id]);
  return ids;
}

/** Long enough that the idempotency keys of two runs, which derive from it, never meet. */
export function newRunId(): string {
  const uuid = crypto.randomUUID();
  return uuid.slice(0, 8) + uuid.slice(-8);
}

/** The reason for refusing to start or drop a run. */
export const stillRunning = ({ name, label }: { name: string; label: string }, holder: string): string =>
  `${label ? `run "${label}" of ` : ''}workflow "${name}" is already running, in ${holder}`;
