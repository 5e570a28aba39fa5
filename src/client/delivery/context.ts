import { invalid } from '../../core/errors.js';
import { createReport, type Report, type ReportOptions } from '../../core/events.js';
import { type Clock, clockOf } from '../../core/time/clock.js';
import { type Duration, parseDuration } from '../../core/time/duration.js';
import { checkDeadLetters, type DeadLetterStore } from '../../dead-letters/store.js';
import type { Limits } from '../../limits/limit.js';
import { createPacer } from '../../pacing/pacer.js';
import type { ClientRule, Pacer } from '../../pacing/types.js';
import type { Store } from '../../stores/store.js';
import type { ClientCounters, ClientEvent, ClientStats } from '../events.js';
import { Memory, type ResetFilter } from '../memory.js';
import type { MemberSpec } from '../pool/member.js';
import { Pool } from '../pool/pool.js';
import { Running } from './cancellation.js';
import { Estimates } from './estimates.js';
import { RetryBudget, type RetryOptions, RetryPolicy } from './retry.js';
import type { CallTracer } from './trace.js';
import { Waits } from './waits.js';

/** The options that hold whatever sends the requests. */
export interface DeliveryOptions extends ReportOptions<ClientEvent> {
  /** The provider's limit, per origin and key. Without one, it is learned from the responses. */
  limit?: Limits;
  /** Limits on single endpoints. */
  rules?: readonly ClientRule[];
  /** Separates clients on one `store`, and owns their dead letters. */
  name?: string;
  /** With a shared store, processes share limits and pauses. The client never closes it. */
  store?: Store;
  clock?: Clock;
  retry?: RetryOptions;
  /** A provider that asks for a longer wait is given up on at once. Default `'1h'`. */
  maxWait?: Duration;
  /** Keeps the writes that are given up on, for `replay`. */
  deadLetters?: DeadLetterStore;
}

export const DELIVERY_OPTIONS: readonly (keyof DeliveryOptions)[] = [
  'limit',
  'rules',
  'name',
  'store',
  'clock',
  'logger',
  'onEvent',
  'retry',
  'maxWait',
  'deadLetters',
];

/** What all calls of one client share. */
export class Context {
  readonly name: string;
  readonly clock: Clock;
  /** That is the pool, if there is one. */
  readonly pacer: Pacer;
  readonly pool: Pool | undefined;
  readonly retry: RetryPolicy;
  readonly budget: RetryBudget;
  readonly maxWaitMs: number;
  readonly deadLetters: DeadLetterStore | undefined;
  readonly report: Report<ClientEvent>;
  /** Who reads the events. Without a listener, at most the text of a warning is read. */
  readonly audience: 'listener' | 'standard-error' | 'nobody';
  readonly waits: Waits;
  readonly estimates: Estimates;
  readonly running: Running = new Running();
  /** The origins and keys whose spent quota has been warned of. */
  readonly spentQuotas: Memory<true>;
  /** Ends the reason of each call that a stop cuts short. */
  whyStopped = 'its client or workflow was stopped';
  hasWarnedOfClosing = false;
  tracer: CallTracer | undefined;
  readonly counters: ClientCounters = {
    calls: 0,
    attempts: 0,
    refused: 0,
    retries: 0,
    retriesSkipped: 0,
    gaveUp: 0,
    parked: 0,
    degraded: 0,
    replayed: 0,
  };
  readonly #store: Store | undefined;
  readonly #stopWatching: (() => void) | undefined;

  constructor(options: DeliveryOptions, members?: readonly MemberSpec[]) {
    const { limit, rules, name, store, deadLetters, logger, onEvent } = options;
    const clock = clockOf(options);
    if (name !== undefined && (typeof name !== 'string' || name === '')) throw invalid('name', name, 'use some text');
    if (deadLetters !== undefined) checkDeadLetters(deadLetters);
    this.name = name ?? 'default';
    this.clock = clock;
    this.retry = new RetryPolicy(options.retry);
    this.budget = new RetryBudget(clock, this.retry.baseMs);
    this.maxWaitMs = parseDuration(options.maxWait ?? '1h', 'maxWait');
    this.deadLetters = deadLetters;
    this.report = createReport(options, clock);
    this.audience = logger || onEvent ? 'listener' : logger === false ? 'nobody' : 'standard-error';
    this.waits = new Waits(clock, this.report, () => this.pacer.explain());
    this.estimates = new Estimates(clock);
    this.spentQuotas = new Memory(clock);
    const { patienceMs } = this.retry;
    const pacer = createPacer({ limit, rules, name, store, clock, patienceMs, onWaiting: this.waits.announceLine });
    this.pool = members && new Pool(members, pacer, clock, store?.shared === true);
    this.pacer = this.pool ?? pacer;
    this.#store = store;
    this.#stopWatching = store?.watch?.(this.report);
  }

  stats(): ClientStats {
    const pool = this.pool && { members: this.pool.members.map((member) => member.stats()) };
    return { ...this.counters, ...this.waits.stats(), ...this.pacer.stats(), store: this.#store?.stats(), ...pool };
  }

  reset(filter: ResetFilter): void {
    for (const part of [this.pacer, this.budget, this.spentQuotas, this.estimates, this.waits]) part.reset(filter);
  }

  async close(timeoutMs: number): Promise<void> {
    const closing = this.running.close(this.clock, timeoutMs);
    this.pacer.close();
    await closing;
    // A failure has been reported, and closing does not reject.
    await this.deadLetters?.laterWrites?.flush().catch(() => {});
    this.#stopWatching?.();
  }
}
