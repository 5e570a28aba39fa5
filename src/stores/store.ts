import type { Awaitable } from '../core/async/awaitable.js';
import { ConfigError, type StoreError } from '../core/errors.js';
import type { LogLevel } from '../core/events.js';
import type { Clock } from '../core/time/clock.js';
import type { Decision } from '../limits/decision.js';
import { type Limit, TURN_UNIT } from '../limits/limit.js';

/** During an outage: each process limits by itself, or everything passes, or nothing does. */
export type OutagePolicy = 'local' | 'allow' | 'deny';

export const OUTAGE_POLICIES: readonly OutagePolicy[] = ['local', 'allow', 'deny'];

/** Whoever opens a counter, such as a rule. Its policy is read during an outage, and replaces the store's. */
export interface CounterOwner {
  readonly onFailure: OutagePolicy | undefined;
}

/** A store's handle on one limit in one scope, opened once so that a take looks nothing up by name. */
export interface Counter {
  readonly limit: Limit;
}

/** What one call asks of one limit. The claims of one step never repeat a state and key. */
export interface Claim {
  readonly counter: Counter;
  readonly key: string;
  readonly cost: number;
  /** How much of the capacity this claim must leave unspent, such as the reserve for priority `low`. Below 0, it may overspend. */
  readonly headroom: number;
}

/** Whether the claim is held until `release`. */
export function isLease(claim: Claim): boolean {
  return claim.counter.limit.kind === 'concurrency';
}

/** Whether the claim is on a lease or a waiter's turn, which another process may end at any moment. */
export function endsUnannounced(claim: Claim): boolean {
  const { kind, unit } = claim.counter.limit;
  return kind === 'concurrency' || (kind === 'pause' && unit === TURN_UNIT);
}

/** The result of one step. Hand the same object back to `refund` or `release`. */
export interface Receipt {
  readonly allowed: boolean;
  /** The store's own time at the step. */
  readonly at: number;
  readonly claims: readonly Claim[];
  /** One per claim, each with its own `allowed`. If any refused, all show their state uncharged. */
  readonly decisions: readonly Decision[];
  /** Set if the store could not be reached, so that the outage policy has answered. */
  readonly outage?: StoreError;
}

/** For showing usage, where a guess would mislead: throws unless the store itself has answered. */
export function fromStore(receipt: Receipt): Receipt {
  if (receipt.outage) throw receipt.outage;
  return receipt;
}

/** Short texts that processes leave for each other, such as a learned limit. An outage only loses them. */
export interface Notes {
  write(scope: string, key: string, text: string, ttlMs: number): Promise<void>;
  read(scope: string, key: string): Promise<string | undefined>;
}

/** Writes several texts at once, on condition that the first is still as it was read. */
export interface Swap {
  readonly expected: string | undefined;
  /** One for each name. */
  readonly texts: readonly string[];
  readonly ttlMs: number;
}

/** Texts that must not be lost or overwritten unseen, such as an operator's blocks. Both methods reject during an outage. */
export interface Pages {
  /** Whether a timer may read them while nothing else uses the store. */
  readonly mayPoll: boolean;
  read(scope: string, names: readonly string[]): Promise<(string | undefined)[]>;
  /** False if the first page has changed, and so nothing was written. */
  swap(scope: string, names: readonly string[], swap: Swap): Promise<boolean>;
}

/** A key as the store knows it, and how much it has in use. */
export type KeyUsage = readonly [key: string, used: number];

export interface StoreEvent {
  type: 'store-down' | 'store-up' | 'store-unreadable' | 'store-unbooked';
  reason?: string;
}

export interface StoreStats {
  /** `memory`, `redis`, `sqlite`, `postgres` or `durable-objects`. */
  kind: string;
  /** False during an outage. */
  healthy: boolean;
  /** States held in this process's memory. */
  keys: number;
  /** States dropped at `maxKeys` before they had run out. */
  evictions: number;
}

/**
 * Holds state and makes each change atomic. Steps take effect in the order of the calls.
 * An outage is answered by the store's own policy; a step rejects only when the store is set up wrongly or closed,
 * or if it is a reset that cannot be made.
 */
export interface Store {
  /** Whether other processes see the same state. */
  readonly shared: boolean;
  /** Equal for store objects that may hold the same state. Never holds a password. */
  readonly location?: string | undefined;
  /** Counters with the same scope and `stateId` share state. A store with a time of its own ignores `clock`. */
  counter(scope: string, limit: Limit, clock: Clock, owner?: CounterOwner): Counter;
  /** Charges all claims if all fit, and else none. A concurrency claim becomes a lease, held until `release`. */
  take(claims: readonly Claim[]): Awaitable<Receipt>;
  /** Says whether each claim would fit, and shows its state uncharged. */
  peek(claims: readonly Claim[]): Awaitable<Receipt>;
  /** Charges whether or not the claims fit: a debt, or a pause. Not for concurrency. */
  charge(claims: readonly Claim[]): Awaitable<Receipt>;
  /** Gives `amounts[i]` of claim `i` back to the window that was charged, if it still counts. Leases are left alone. */
  refund(receipt: Receipt, amounts: readonly number[]): Awaitable<void>;
  /** Ends the leases of an allowed take, or those among `only`. A shared store passes over any that have ended. */
  release(receipt: Receipt, only?: readonly Claim[]): Awaitable<void>;
  /** Forgets usage and pauses. Leases stay, since their holders still run. */
  reset(claims: readonly Claim[]): Awaitable<void>;
  stats(): StoreStats;
  /** Present where processes can leave texts for each other. */
  readonly notes?: Notes;
  /** Present where texts can outlast the process. */
  readonly pages?: Pages;
  /** Lists each key that has used some of a calendar quota at `now`, once, a part at a time. Rejects during an outage. */
  list?(counter: Counter, now: number): AsyncIterable<readonly KeyUsage[]>;
  /** Present where the store can fail: what it does meanwhile, unless a rule says otherwise. */
  readonly onFailure?: OutagePolicy;
  /** Present where the store can fail. Sends its events to `report`, until the returned function is called. */
  watch?(report: (level: LogLevel, event: StoreEvent, message: string) => void): () => void;
}

/** Checks a `store` option. The value is never shown, since a URL given by mistake may hold a password. */
export function checkStore(store: Store): Store {
  if (typeof store?.counter === 'function') return store;
  throw new ConfigError('Invalid store: use memoryStore(), sqliteStore(path), postgresStore(url) or redisStore(url).', {
    option: 'store',
  });
}
