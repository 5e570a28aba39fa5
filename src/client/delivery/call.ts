import type { LogLevel } from '../../core/events.js';
import type { RecordContext } from '../../core/record-context.js';
import type { Clock } from '../../core/time/clock.js';
import { isOrdered, nextMadeAt } from '../../dead-letters/letter.js';
import type { Cost, Priority } from '../../limits/limit.js';
import type { Attempt, History, WaitCause } from '../../pacing/types.js';
import { foldIds } from '../../rules/fold-ids.js';
import { isGraphqlEndpoint, isGraphqlRead } from '../../wire/graphql.js';
import { onlyInspectsPrompt, readLlmRequest } from '../../wire/llm/request.js';
import type { CallOptions } from '../call-options.js';
import type { CallEvent } from '../events.js';
import type { Outcome } from '../outcome.js';
import type { Route } from '../pool/route.js';
import { Cancellation } from './cancellation.js';
import type { Context } from './context.js';
import type { Estimate } from './estimates.js';
import type { CallTrace } from './trace.js';

/** What delivery needs to know of a request. How it is sent is the transport's business. */
export interface Sendable {
  readonly origin: string;
  /** Without the query. */
  readonly path: string;
  /** In upper case. */
  readonly method: string;
  /** The credential by which the provider counts it, or ''. */
  readonly identity: string;
  readonly signal: AbortSignal | undefined;
  /** The whole body, if it is at hand. */
  readonly content: string | Uint8Array | undefined;
  /** False while its body is a stream that is still being read. */
  readonly isComplete: boolean;
  /** False once its body can no longer be sent from the start. */
  readonly isResendable: boolean;
  readonly hasIdempotencyKey: boolean;
  /** That key, if the request can belong to a workflow. */
  readonly idempotencyKey?: string | undefined;
  /** Set once a redirect has shown that this write was carried out. Further attempts send only the follow-up. */
  readonly followUpMethod?: string | undefined;
  /** Whether it is a write that goes on from where a redirect has led it. */
  readonly isRedirected?: boolean;
  /** Whether it is refused at once where the calls ahead would make it miss its deadline. */
  readonly countsCallsAhead?: boolean;
  /** Whether its deadline ends only its waits, because its caller hangs up on an attempt by itself. */
  readonly callerKeepsTime?: boolean;
  /** Whether an earlier answer could stand in, so that the call should neither wait long nor be retried. */
  readonly hasStaleAnswer?: (() => boolean) | undefined;
}

/** The workflow's record, or the replay, that a call belongs to. */
interface Parent extends Partial<Pick<RecordContext, 'activity' | 'noteWrite' | 'writes' | 'gaveUp'>> {
  readonly correlationId: string;
  /** Ends the call's waits. */
  readonly stopping: AbortSignal | undefined;
  /** With `noteWrite`: an attempt that has its turn waits for this, and the call ends if it rejects. */
  readonly checkAttempt?: () => Promise<void>;
}

export const isRead = (method: string): boolean => method === 'GET' || method === 'HEAD' || method === 'OPTIONS';

/**
 * One call, and how far it has come. To the pacer it describes its next attempt.
 * A million may wait at once, so it stores nothing that it can look up.
 */
export class Call<Request extends Sendable = Sendable> implements Attempt {
  readonly context: Context;
  readonly request: Request;
  readonly options: CallOptions;
  readonly key: string;
  cost: Cost | undefined;
  maxWaitMs: number;
  /** The number of the next attempt, as the pacer ranks it. */
  attempt = 1;
  /** How often the request has been sent. */
  attempts = 0;
  /** Retries that were made or skipped. Those that the pacer excused are not among them. */
  retries = 0;
  waitedMs = 0;
  /** Whether an attempt that did not succeed may still have taken effect. */
  mayBeApplied = false;
  /** Set if it calls a language model. */
  llm: Estimate | undefined;
  /** Set once it has been refused. This and the next five are declared only, so that other calls have no such field. */
  declare history: History | undefined;
  /** Set if it goes to a pool. */
  declare readonly route: Route | undefined;
  declare readonly parent: Parent | undefined;
  /** Set if its letter would be replayed in order. Calls are not given up on in the order in which they were made. */
  declare readonly madeAt: number | undefined;
  declare trace: CallTrace | undefined;
  /** Set if its answer is a declined payment. */
  declare isDeclined: true | undefined;
  readonly #deadline: number | undefined;
  /** The parent's signal, and the same joined with the caller's. */
  readonly #stopping: { readonly alone: AbortSignal; readonly joined: AbortSignal } | undefined;
  #cancellation: Cancellation | undefined;
  #correlationId: string | undefined;
  #waitingSince: number | undefined;

  constructor(context: Context, request: Request, options: CallOptions, parent?: Parent) {
    this.context = context;
    this.request = request;
    this.options = options;
    this.key = options.key ?? request.identity;
    this.cost = options.cost;
    if (context.pool) this.route = context.pool.routeFor(request);
    if (parent) this.parent = parent;
    if (context.deadLetters && isOrdered(request.method)) this.madeAt = nextMadeAt(context.clock.now());
    this.maxWaitMs = context.maxWaitMs;
    this.#correlationId = options.correlationId ?? parent?.correlationId;
    this.#deadline = options.deadline === undefined ? undefined : context.clock.now() + (options.deadline as number);
    this.#stopping = parent?.stopping && { alone: parent.stopping, joined: this.withCaller(parent.stopping) };
  }

  get origin(): string {
    return this.route?.member?.spec.origin ?? this.request.origin;
  }

  get path(): string {
    return this.request.path;
  }

  get method(): string {
    return this.request.method;
  }

  get priority(): Priority {
    return this.options.priority ?? 'normal';
  }

  get model(): string | undefined {
    return this.llm?.request.model;
  }

  get estimate(): Attempt['estimate'] {
    return this.llm?.byUnit;
  }

  get prompt(): Attempt['prompt'] {
    return this.llm;
  }

  get signal(): AbortSignal | undefined {
    return this.#stopping?.joined ?? this.request.signal;
  }

  get lines(): number | undefined {
    return this.request.countsCallsAhead ? 1 : undefined;
  }

  get clock(): Clock {
    return this.context.clock;
  }

  get deadline(): number {
    return this.#deadline ?? Infinity;
  }

  get cutOffAt(): number {
    return this.request.callerKeepsTime ? Infinity : this.deadline;
  }

  get callerSignal(): AbortSignal | undefined {
    return this.request.signal;
  }

  get stopping(): AbortSignal | undefined {
    return this.#stopping?.alone;
  }

  /** Whether its client is closed, or its workflow or replay is stopping, so that it may not wait or be sent. */
  get isStopped(): boolean {
    return this.context.running.isClosed || this.stopping?.aborted === true;
  }

  get hasTimedOut(): boolean {
    return this.#cancellation?.hasTimedOut ?? false;
  }

  /** Made at the first use, and known to `close` until `release`. */
  get cancellation(): Cancellation {
    if (this.#cancellation === undefined) {
      this.#cancellation = new Cancellation(this);
      this.context.running.add(this.#cancellation);
    }
    return this.#cancellation;
  }

  get correlationId(): string {
    this.#correlationId ??= crypto.randomUUID();
    return this.#correlationId;
  }

  /** Whether applying the request twice does the same as applying it once. */
  get isIdempotent(): boolean {
    return this.isIdempotentAnywhere || (this.options.idempotent === undefined && this.request.hasIdempotencyKey);
  }

  /** Whether that is so without an idempotency key. */
  get isIdempotentAnywhere(): boolean {
    const { method } = this;
    return (
      this.options.idempotent ??
      (this.onlyReads || method === 'PUT' || method === 'DELETE' || this.llm?.request.isRepeatable === true)
    );
  }

  /** By its method, as a GraphQL query, or as a count or moderation of a prompt. */
  get onlyReads(): boolean {
    if (isRead(this.method)) return true;
    const { path, content } = this.request;
    return isGraphqlEndpoint(path) ? isGraphqlRead(content) : onlyInspectsPrompt(path, content);
  }

  /** Gives a call to a language model its model and its estimate. */
  recognise(): void {
    const content = this.method === 'POST' ? this.request.content : undefined;
    const llm = content === undefined ? undefined : readLlmRequest(this.path, content);
    this.llm = llm && this.context.estimates.open(this, llm);
  }

  /** Keeps what the pacer made of a refusal, for the next attempt. */
  remember(history: History): void {
    const { route } = this;
    if (route) route.histories = new Map(route.histories).set(route.member!.account, history);
    else this.history = history;
  }

  /** Takes up a write that the member of this name may have applied. Returns whether the pool still has that member. */
  resumeAt(name: string): boolean {
    const member = this.context.pool?.named(name);
    if (member) this.route?.keepToAccountOf(member);
    this.mayBeApplied = true;
    return member !== undefined;
  }

  /** A signal that also aborts when the caller does. */
  withCaller(signal: AbortSignal): AbortSignal {
    const { callerSignal } = this;
    // `any` holds its sources weakly, so a caller's `AbortSignal.timeout` would be collected while the body is read.
    return callerSignal ? Object.assign(AbortSignal.any([callerSignal, signal]), { callerSignal }) : signal;
  }

  release(): void {
    if (this.#cancellation) this.context.running.delete(this.#cancellation);
    this.#cancellation = undefined;
  }

  beginWait(): void {
    this.#waitingSince = this.context.waits.count(1);
    this.parent?.activity?.waiting.add(this);
  }

  /** Does nothing unless the call was waiting. */
  endWait(): void {
    if (this.#waitingSince === undefined) return;
    const ms = Math.max(0, this.context.waits.count(-1) - this.#waitingSince);
    this.waitedMs += ms;
    this.#waitingSince = undefined;
    this.parent?.activity?.waiting.delete(this);
    this.trace?.waited(ms);
  }

  onHeld(cause: WaitCause): void {
    if (this.trace) this.trace.waitCause = cause;
  }

  outcome(source: Outcome['source']): Outcome {
    const { attempts, waitedMs, route } = this;
    const outcome: Outcome = { correlationId: this.#correlationId ?? '', attempts, waitedMs, source };
    if (route?.member) outcome.member = route.member.spec.name;
    return outcome;
  }

  report(level: LogLevel, type: CallEvent['type'], message: string, details: Partial<CallEvent>): void {
    const { audience, report } = this.context;
    this.trace?.reported(type, details);
    if (audience === 'nobody' || (audience === 'standard-error' && level !== 'warn')) return;
    const endpoint = `${this.method} ${this.origin}${foldIds(this.path)}`;
    const correlationId = audience === 'listener' ? this.correlationId : '';
    const event = { type, correlationId, endpoint, status: undefined, attempt: this.attempts, retryAfterMs: null };
    const member = this.route?.member?.spec.name;
    report(
      level,
      Object.assign(event, member && { member }, details),
      `${endpoint}${member ? ` (${member})` : ''}: ${message}`,
    );
  }
}
