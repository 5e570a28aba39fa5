import { type AsyncContext, createAsyncContext } from './async/async-context.js';
import type { PooledWrites } from './async/pooled-writes.js';

/** What a person would have to fix, or wait for, before the work can succeed. */
export type FailureCause =
  'rate-limit' | 'quota' | 'auth' | 'outage' | 'rejected' | 'interrupted' | 'error' | 'compensated' | 'superseded';

/** Why a piece of work was given up on. */
export interface Failure {
  /** One line for a person. Never a credential. */
  reason: string;
  /** By default it follows from `status`. */
  cause?: FailureCause;
  status?: number;
  attempts: number;
  /** The provider's last `Retry-After`, counted from now. */
  retryAfterMs: number | null;
  /** A write that is not safe to repeat may have been applied. */
  uncertain: boolean;
  /** The member of a pool that may have applied the write. Only its account knows the idempotency key. */
  member?: string;
  /** A write may have been applied under its idempotency key. Only its dead letter is told. */
  isKeyUsed?: true;
  /** With the cause `quota`: it is known to hold for other calls too. */
  spentQuota?: true;
  /** With `spentQuota`: `retryAfterMs` is the client's guess. */
  isWaitGuessed?: true;
  /** The origin that was called. Only a workflow is told. */
  api?: string;
}

/** What a workflow's records are doing. */
export interface RunActivity {
  /** How many are running. */
  inHand: number;
  /** By correlation id, the records that wait in batches that are still filling, and in how many. */
  readonly batched: Map<string, number>;
  /** Their calls that wait for a limit or a retry. */
  readonly waiting: Set<{ readonly origin: string }>;
}

/**
 * Notes that a write is about to leave. Resolves when that is durable, with the function that says that the write was
 * not applied after all. Rejects if it must not leave.
 */
export type NoteWrite = (idempotencyKey: string | undefined) => Promise<() => void> | undefined;

/** An answer's status, and what a relay says in its headers. */
export interface HeardAnswer {
  readonly status: number;
  header(name: string): string | undefined;
}

/** What a workflow and the clients that its steps call tell each other about the record in hand. */
export interface RecordContext {
  /** Shared by all of the record's calls. */
  readonly correlationId: string;
  /** The workflow parks the record if it fails, so a client must not park the request as well. */
  readonly parks: boolean;
  /** Aborts when the workflow is stopping and can park the record: give up on what waits, and finish what is in flight. */
  readonly stopping: AbortSignal | undefined;
  readonly activity: RunActivity;
  /** Given if the record can be parked. */
  readonly noteWrite: NoteWrite | undefined;
  /** Given while the record's work may be done again. */
  readonly writes?: PooledWrites | undefined;
  /**
   * A call was given up on. `lostWrite` marks a write that was neither parked nor answered by a fallback: it fails
   * the step even if the step ignores the response.
   */
  gaveUp(failure: Failure, lostWrite: boolean): void;
  /** A call got its final answer. If the step then throws, an error status tells why. */
  answered(status: number, api: string, isDeclined?: boolean): void;
  /** A PUT, PATCH or DELETE may have been applied. */
  wrote?(): void;
  /** Any HTTP request got an answer, whether or not a client made it. */
  heard?(answer: HeardAnswer): void;
  /** A call was answered by a stale copy or a fallback. */
  degraded(): void;
}

export const recordContext: AsyncContext<RecordContext | undefined> = createAsyncContext();

/** Runs a task, such as a login, whose calls stop with the record in hand and are none of its work. */
export function apartFromRecord<Result>(task: () => Result): Result {
  const record = recordContext.getStore();
  if (!record) return task();
  const { correlationId, parks, stopping, activity } = record;
  const unheard = { noteWrite: undefined, gaveUp() {}, answered() {}, degraded() {} };
  return recordContext.run({ correlationId, parks, stopping, activity, ...unheard }, task);
}
