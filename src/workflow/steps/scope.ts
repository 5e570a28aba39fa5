import type { PooledWrites } from '../../core/async/pooled-writes.js';
import { RateLimitError } from '../../core/errors.js';
import {
  type Failure,
  type HeardAnswer,
  type NoteWrite,
  type RecordContext,
  type RunActivity,
  recordContext,
} from '../../core/record-context.js';
import { describeError } from '../../dead-letters/letter.js';
import { isSurelySpent } from '../resume/quota.js';
import { RelayedAnswers } from './relayed.js';

/** Ends a record between two steps, when the workflow is stopping. */
export class InterruptedError extends Error {
  override readonly name = 'InterruptedError';
}

/** Collects what clients report while one step runs, or the code between the steps. */
export class Scope implements RecordContext {
  readonly correlationId: string;
  readonly activity: RunActivity;
  noteWrite: NoteWrite | undefined;
  /** Turns false as the step ends: a call that it left running must park itself. */
  parks: boolean;
  /** Whether its step has failed, and may run again. */
  hasFailed = false;
  /** Whether its step, or one around that, has a fallback. */
  hasFallback = false;
  /** Whether a step inside its step has failed. */
  hasFailedStep = false;
  /** Whether it may have applied a PUT, PATCH or DELETE. */
  hasWritten = false;
  isDegraded = false;
  /** A call was given up on because the workflow is stopping. Neither a fallback nor a `catch` may hide that. */
  wasStopped = false;
  /** Given once a request has been answered. */
  relayed: RelayedAnswers | undefined;
  readonly #stopping: AbortSignal | undefined;
  readonly #writes: PooledWrites;
  #errorAnswer: Pick<Failure, 'status' | 'api' | 'cause'> | undefined;
  #failure: Failure | undefined;
  #isUnfinished = false;
  /** A call has met a spent quota, and no later one has succeeded in its place. */
  #endsOnSpentQuota = false;

  /** `stopping` is given when there is a store to park in. */
  constructor(correlationId: string, stopping: AbortSignal | undefined, activity: RunActivity, writes: PooledWrites) {
    this.correlationId = correlationId;
    this.#stopping = stopping;
    this.activity = activity;
    this.parks = stopping !== undefined;
    this.#writes = writes;
  }

  /** A timer that a step starts keeps this scope for ever, and its calls must outlive the run. */
  get stopping(): AbortSignal | undefined {
    return this.parks ? this.#stopping : undefined;
  }

  get writes(): PooledWrites | undefined {
    return this.parks ? this.#writes : undefined;
  }

  /** A query builder, such as Supabase's, sends only when it is awaited, so that must happen in the scope too. */
  run<Value>(task: () => Value | PromiseLike<Value>): Promise<Value> {
    return recordContext.run(this, () => Promise.resolve(task()));
  }

  gaveUp(failure: Failure, lostWrite: boolean): void {
    this.relayed?.leaveToClient(failure);
    this.#failure = { ...failure, uncertain: failure.uncertain || (this.#failure?.uncertain ?? false) };
    this.wasStopped ||= this.parks && (this.#stopping!.aborted || failure.cause === 'interrupted');
    this.#isUnfinished ||= lostWrite || this.wasStopped;
    this.#endsOnSpentQuota = isSurelySpent(failure);
  }

  answered(status: number, api: string, isDeclined?: boolean): void {
    if (status < 400) this.#endsOnSpentQuota = false;
    this.#errorAnswer = status >= 400 ? { status, api, ...(isDeclined && { cause: 'rejected' }) } : undefined;
  }

  wrote(): void {
    this.hasWritten = true;
  }

  heard(answer: HeardAnswer): void {
    this.relayed ??= new RelayedAnswers();
    this.relayed.add(answer);
  }

  degraded(): void {
    this.isDegraded = true;
    this.#endsOnSpentQuota = false;
  }

  /**
   * `fetch` resolves with the last refusal, so code that does not look at it would drop a write unnoticed. Some SDKs
   * return their errors, so a run that `stopsAtQuota` would store a read's refusal as the step's value.
   */
  throwIfUnfinished(stopsAtQuota = false): void {
    if (!this.#isUnfinished && !(stopsAtQuota && this.#endsOnSpentQuota)) return;
    const { reason, status, retryAfterMs } = this.#failure!;
    throw Object.assign(new Error(`A call was given up on: ${reason}`), { status, retryAfterMs });
  }

  /** What a client last gave up on. */
  get failure(): Failure | undefined {
    return this.#failure;
  }

  /** Ends with an error. The failure is what a client last reported, or else what the error says of itself. */
  fail(error: unknown, where: string): Failure {
    // The code may have been given the run's signal, and each library has its own error for that.
    this.wasStopped ||= this.#stopping?.aborted ?? false;
    const own = { ...readError(error), ...this.relayed?.failure };
    own.status ??= this.#errorAnswer?.status;
    if (own.status && own.status === this.#errorAnswer?.status) Object.assign(own, this.#errorAnswer);
    const failure = this.#failure ?? own;
    // An SDK would report a write that was held back as a fault of the connection.
    const { reason } = failure.cause === 'interrupted' && failure.uncertain ? failure : own;
    const failed = { ...failure, reason: where + reason, uncertain: failure.uncertain || own.uncertain };
    if (isSurelySpent(failure)) failed.cause = 'quota';
    return failed;
  }
}

/** Reads the fields that the errors of HTTP libraries and SDKs commonly have. */
function readError(error: unknown): Failure {
  const failure: Failure = { reason: describeError(error), attempts: 1, retryAfterMs: null, uncertain: false };
  try {
    const { status, statusCode, response, retryAfterMs, uncertain, limited } = Object(error);
    failure.status = [status, statusCode, response?.status].find(
      (code) => Number.isInteger(code) && code >= 100 && code < 600,
    );
    failure.uncertain = uncertain === true;
    if (typeof retryAfterMs === 'number' && retryAfterMs >= 0) failure.retryAfterMs = retryAfterMs;
    if (limited === true && retryAfterMs === undefined) failure.cause = 'quota';
    if (error instanceof RateLimitError) failure.cause = 'rate-limit';
    if (error instanceof InterruptedError) Object.assign(failure, { cause: 'interrupted', attempts: 0 });
  } catch {
    // A thrown value may have getters that throw.
  }
  return failure;
}
