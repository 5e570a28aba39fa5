import type { Awaitable } from '../core/async/awaitable.js';
import type { Clock } from '../core/time/clock.js';
import type { Cost, Limits, Priority } from '../limits/limit.js';
import type { Store } from '../stores/store.js';
import type { Gauge, Reading } from '../wire/reading.js';

/** A limit on some of a provider's endpoints. Every matching rule applies. */
export interface ClientRule {
  name?: string;
  /** `[METHOD] path` with `:params` and `*`, or a list. By default everything. */
  match?: string | readonly string[];
  limit: Limits;
  /** `key` (the default) counts each tenant or credential apart; `global` counts them together. */
  by?: 'key' | 'global';
  /** What a matching call costs this rule, unless the call states its own cost. */
  cost?: Cost;
}

export interface PacerOptions {
  limit?: Limits;
  rules?: readonly ClientRule[];
  name?: string;
  store?: Store;
  clock: Clock;
  /** The longest backoff that a call's retries reach. It bounds the waits that the pacer only guesses at. */
  patienceMs?: number;
  /** Hears, once per scope and cause, that calls have waited for long. */
  onWaiting?: (explanation: Explanation) => void;
}

/** One attempt at a call. The pacer reads it only until the turn is granted. */
export interface Attempt {
  readonly origin: string;
  /** Without the query. */
  readonly path: string;
  /** In upper case. */
  readonly method: string;
  /** The tenant, else the credential, else ''. It is hashed before it reaches a store. */
  readonly key: string;
  /** The LLM that is called, which has limits of its own. */
  readonly model: string | undefined;
  readonly priority: Priority;
  readonly cost: Cost | undefined;
  /** A guess by unit, for the units that `cost` and the rules leave out. A guess never fails a call. */
  readonly estimate: Readonly<Record<string, number>> | undefined;
  /** For an LLM's call: the estimate of the prompt that no cache can hold, and the share of it that is sure to count. */
  readonly prompt?: { readonly uncachedTokens: number; readonly leastShare: number } | undefined;
  readonly signal: AbortSignal | undefined;
  /** The clock's time after which the attempt may not start, or `Infinity`. */
  readonly deadline: number;
  /** The longest pause, or wait for a spent quota, that is worth sitting out. Time in the line does not count. */
  readonly maxWaitMs: number;
  /** 1 for the first. Retries go ahead of calls that have not been tried. */
  readonly attempt: number;
  /** The time that the call has spent in earlier waits. */
  readonly waitedMs: number;
  /** What the effect of the call's latest refusal gave. */
  readonly history?: History | undefined;
  /** The member of a pool that `origin` and `key` stand for. It only labels their explanations. */
  readonly member?: string | undefined;
  /** Hears, as it leaves the line, what held it or the calls before it. */
  onHeld?(cause: WaitCause): void;
  /**
   * If set, it fails as soon as the calls ahead leave it no turn before its deadline, although their callers
   * might yet cancel them. It is the number of lines that share those calls: 1, or more in a pool.
   */
  readonly lines?: number | undefined;
  /** Is given its place in the line. Leaving by that takes far less memory than a signal of its own would. */
  onQueued?(place: Withdrawable): void;
  /** Hears that its turn is granted before any other is, so that a call in several lines can leave the others. */
  onTurn?(): void;
}

export interface Withdrawable {
  /** Makes the turn reject with `reason`, if it is still waited for. */
  withdraw(reason: unknown): void;
}

/** What the pacer made of an answer. */
export interface Effect {
  /** How long the answer paused calls for, or 0 if it began or extended no pause. */
  readonly pausedMs: number;
  /**
   * Whether this refusal was the price of learning a limit. It then uses up no retry, and needs no backoff beyond
   * the provider's own wait, since the pacer holds the call back. A call is excused only a bounded number of times.
   */
  readonly isExcused: boolean;
  /** Whether it is one of many refusals that no known limit explains, so that only more tries get the call through. */
  readonly isContested?: boolean;
  readonly history?: History | undefined;
}

/** A call's earlier refusals, by which the pacer tells those of a limit from those of the call itself. */
export interface History {
  /** When the attempt left that was refused last. */
  readonly refusedAt: number;
  readonly refusals: number;
  /** How often other calls have passed between two of them. */
  readonly overtaken: number;
}

/** Leave to send once. Call exactly one of `answered`, `failed`, `unused` and `lapsed`; none of them throws. */
export interface Turn {
  /** Whether it matters when the answer's body ends: calls in flight are limited, or tokens may be given back then. */
  readonly holdsSlot: boolean;
  /** What earlier answers show a quota to mean. Nothing if calls pass although it is spent. */
  meaningOf(quota: Gauge): Gauge | undefined;
  /** The provider answered. If the body `isOpen`, the call counts as in flight until `release`. */
  answered(status: number, reading: Reading, isOpen?: boolean): Effect;
  /** The body of an open answer has ended. */
  release(): void;
  /** The request may have left, but no answer came. If its caller hung up, pass how long the call had waited in all. */
  failed(waitedMs?: number): void;
  /** The request was never sent, so its charge is given back. */
  unused(): void;
  /** The request could not be sent in time, and needs a new turn. */
  lapsed(): void;
  /** After `answered`, at most once: replaces the reserved cost with the real one. */
  settle(actual: Cost): Awaitable<void>;
}

export interface PacerStats {
  /** Calls that wait for a turn. */
  queued: number;
  inFlight: number;
  /** Pairs of origin and key about which something is remembered. */
  scopes: number;
  /** Those among them that are paused now. */
  paused: number;
}

/** What calls wait for: a limit by its source, a pause, the careful start, or a provider that is down. */
export type WaitCause = KnownLimit['source'] | 'pause' | 'start' | 'outage';

export interface KnownLimit {
  source: 'told' | 'advertised' | 'inferred';
  /** Such as `requests`, `tokens` or `concurrent-requests`. */
  unit: string;
  limit: number;
  remaining?: number;
  windowMs?: number;
}

/** What is known of some endpoints that share their limits, and what their calls wait for. */
export interface Explanation {
  origin: string;
  /** In a pool: the member, or the members of one account. */
  member?: string;
  model?: string;
  /** Tells keys and credentials apart without showing them. */
  keyHash?: string;
  /** Such as `GET /users/:id`. */
  endpoints: string[];
  waiting: number;
  inFlight: number;
  /** By the clock, when the next waiting call can leave. Null if none waits, or if that depends on an answer. */
  nextAt: number | null;
  waitingFor: WaitCause | null;
  limits: KnownLimit[];
}

export interface Pacer {
  /**
   * Gives a turn, at once if nothing is in the way. Throws or rejects with the signal's reason, with a `ConfigError`
   * for a bad cost, or with a `RateLimitError`: `wait-too-long`, `never-fits`, `queue-full` or `closed`.
   * It is a `QuotaSpent` if a quota is used up for longer than the call may wait.
   */
  turn(attempt: Attempt): Awaitable<Turn>;
  /** How long, as far as this process knows, a pause or a spent quota will hold the attempt back. 0 if none does. */
  pausedMs(attempt: Attempt): number;
  /** Whether an attempt that has been out for `ms` is slower than usual, and no call waits that a second would delay. */
  isOverdue(attempt: Attempt, ms: number): boolean;
  stats(): PacerStats;
  explain(): Explanation[];
  /** Forgets pauses and what was learned, for all scopes or those of one origin or key. Waiting calls try again. */
  reset(filter: { origin?: string; key?: string }): void;
  /** Rejects all waiting and later attempts with the reason `closed`. Turns that were given stay valid. */
  close(): void;
}
