import { StoreError } from '../../core/errors.js';
import { checkKeys, wholeNumber } from '../../core/options.js';
import { type Clock, sleep, systemClock } from '../../core/time/clock.js';
import { SteadyTime, steadyClock } from '../../core/time/steady-time.js';
import type { Algorithm, State } from '../../limits/algorithms/algorithm.js';
import { ALGORITHMS, decide } from '../../limits/decide.js';
import type { Decision } from '../../limits/decision.js';
import type { Limit } from '../../limits/limit.js';
import {
  type AlgorithmCounter,
  decideAll,
  followsClock,
  type Mode,
  type TimedReceipt,
  timeFor,
} from '../decide-all.js';
import {
  type Claim,
  type Counter,
  isLease,
  type KeyUsage,
  type Receipt,
  type Store,
  type StoreStats,
} from '../store.js';
import { type Evicted, including, narrowed } from './evicted-usage.js';
import { Entry, Table } from './table.js';

export interface MemoryStoreOptions {
  /** The most keys that each limit of a limiter or rule remembers. By default 1,000,000. */
  maxKeys?: number;
}

/** Working copies, one for each claim of a step. Nothing here awaits, so all stores can share them. */
const entries = [new Entry()];
const NONE: readonly never[] = [];

export class MemoryCounter implements AlgorithmCounter {
  readonly limit: Limit;
  readonly algorithm: Algorithm;
  readonly table: Table;
  readonly clock: Clock;
  readonly time: SteadyTime;

  constructor(limit: Limit, table: Table, clock: Clock, time: SteadyTime) {
    this.limit = limit;
    this.algorithm = ALGORITHMS[limit.kind];
    this.table = table;
    this.clock = clock;
    this.time = time;
  }

  /** A take of this one limit that needs no receipt. */
  take(key: string, cost: number): Decision {
    const { limit, table } = this;
    const at = this.clock.now();
    const now = timeFor(limit, at, this.time.at(at));
    const entry = entries[0]!;
    table.load(key, entry);
    if (table.evictedOf(key, entry.row, now))
      return step('take', [{ counter: this, key, cost, headroom: 0 }]).decisions[0]!;
    const decision = decide(this.algorithm, entry, limit, now, cost, 0, true);
    const isCharged = decision.allowed && cost > 0;
    if (entry.row >= 0) table.update(entry, decision, isCharged);
    else if (isCharged) table.insert(key, entry, decision, now, false);
    return decision;
  }

  /** Replaces what is held for `key`. The state's log is kept, not copied. */
  restore(key: string, state: State): void {
    const { limit, table } = this;
    const at = this.clock.now();
    const now = timeFor(limit, at, this.time.at(at));
    const entry = Object.assign(new Entry(), state);
    const decision = decide(this.algorithm, entry, limit, now, 0, 0, false);
    table.reset(key);
    if (decision.used > 0) table.insert(key, entry, decision, now, false);
  }
}

/** Holds state in this process, and answers without a promise. */
export class MemoryStore implements Store {
  readonly shared = false;
  readonly #tables = new Map<string, Table>();
  readonly #times = new WeakMap<Clock, { time: SteadyTime; steady: Clock }>();
  readonly #maxKeys: number;

  constructor(options: MemoryStoreOptions) {
    checkKeys(options, ['maxKeys'], 'memoryStore options');
    this.#maxKeys = wholeNumber(options.maxKeys ?? 1_000_000, 1, 'maxKeys');
  }

  counter(scope: string, limit: Limit, clock: Clock): MemoryCounter {
    const id = [limit.stateId, scope].join(' ');
    if (!this.#times.has(clock)) {
      const time = new SteadyTime();
      this.#times.set(clock, { time, steady: steadyClock(clock, time) });
    }
    const { time, steady } = this.#times.get(clock)!;
    const table =
      this.#tables.get(id) ?? this.createTable(id, limit, followsClock(limit) ? clock : steady, this.#maxKeys);
    this.#tables.set(id, table);
    return new MemoryCounter(limit, table, clock, time);
  }

  take(claims: readonly Claim[]): TimedReceipt {
    return step('take', claims);
  }

  peek(claims: readonly Claim[]): TimedReceipt {
    return step('peek', claims);
  }

  charge(claims: readonly Claim[]): TimedReceipt {
    return step('charge', claims);
  }

  refund(receipt: Receipt, amounts: readonly number[]): void {
    receipt.claims.forEach((claim, index) => {
      if (amounts[index]! > 0 && !isLease(claim)) giveBack(claim, amounts[index]!, receipt);
    });
  }

  release(receipt: Receipt, only = receipt.claims): void {
    for (const claim of only) if (isLease(claim)) giveBack(claim, claim.cost, receipt);
  }

  reset(claims: readonly Claim[]): void {
    for (const claim of claims) if (!isLease(claim)) counterOf(claim).table.reset(claim.key);
  }

  /** It lists limits of any kind. Once it has listed what it holds, it rejects if keys are missing, unless that `isFine`. */
  async *list(counter: Counter, _now: number, isFine = false): AsyncGenerator<KeyUsage[]> {
    const { table } = counter as MemoryCounter;
    for (const part of table.list()) {
      yield part;
      await sleep(systemClock, 0);
    }
    if (table.hasEvicted && !isFine)
      throw new StoreError('Callers are missing, since the memory store has evicted some. Raise maxKeys.');
  }

  /** An estimate of the memory that the states take. It looks at every key. */
  bytes(): number {
    return [...this.#tables.values()].reduce((sum, table) => sum + table.bytes(), 0);
  }

  stats(): StoreStats {
    const stats: StoreStats = { kind: 'memory', healthy: true, keys: 0, evictions: 0 };
    for (const table of this.#tables.values()) {
      stats.keys += table.size;
      stats.evictions += table.evictions;
    }
    return stats;
  }

  protected createTable(_id: string, limit: Limit, clock: Clock, maxKeys: number): Table {
    return new Table(limit, clock, maxKeys);
  }
}

/**
 * The default store. State that has run out is dropped. At `maxKeys` it evicts the least used keys first,
 * refused ones last and held permits never, and keeps a compact upper bound of what they had used.
 */
export function memoryStore(options: MemoryStoreOptions = {}): MemoryStore {
  return new StandaloneStore(options);
}

let hasWarnedOfCluster = false;

/** A memory store that stands in for no shared one. Under `node:cluster` or PM2 it would silently multiply its limits. */
class StandaloneStore extends MemoryStore {
  override counter(scope: string, limit: Limit, clock: Clock): MemoryCounter {
    if (!hasWarnedOfCluster && isClusterWorker()) {
      hasWarnedOfCluster = true;
      const message =
        'ratepact counts in the memory of this cluster worker, so each worker admits the whole limit. ' +
        `To share limits, pass store: sqliteStore('limits.db') from "ratepact/sqlite".`;
      process.emitWarning(message, { code: 'RATEPACT_CLUSTER' });
    }
    return super.counter(scope, limit, clock);
  }
}

/** Only a child process has `send`, and the others are spared loading the module. */
function isClusterWorker(): boolean {
  return globalThis.process?.send !== undefined && Object(process.getBuiltinModule?.('node:cluster')).isWorker === true;
}

function step(mode: Mode, claims: readonly Claim[]): TimedReceipt {
  if (claims.length === 0) return decideAll(mode, claims, entries, 0, 0);
  const { clock, time } = counterOf(claims[0]!);
  const at = clock.now();
  const steadyAt = time.at(at);
  let hasEvicted = false;
  for (let index = 0; index < claims.length; index++) {
    const { table } = counterOf(claims[index]!);
    if (index === entries.length) entries.push(new Entry());
    table.load(claims[index]!.key, entries[index]!, index === 0 ? -1 : entries[index - 1]!.row);
    hasEvicted ||= table.hasEvicted;
  }
  if (hasEvicted) return stepWithEvicted(mode, claims, at, steadyAt);
  return save(mode, decideAll(mode, claims, entries, at, steadyAt), NONE);
}

function stepWithEvicted(mode: Mode, claims: readonly Claim[], at: number, steadyAt: number): TimedReceipt {
  const evicted = claims.map((claim, index) => {
    const { table, limit } = counterOf(claim);
    return table.evictedOf(claim.key, entries[index]!.row, timeFor(limit, at, steadyAt));
  });
  const withRoom = claims.map((claim, index) => narrowed(claim, evicted[index]));
  const receipt = decideAll(mode, withRoom, entries, at, steadyAt);
  const decisions = receipt.decisions.map((decision, index) => including(evicted[index], decision, claims[index]!));
  return save(mode, { allowed: receipt.allowed, at, steadyAt, claims, decisions }, evicted);
}

function save(mode: Mode, receipt: TimedReceipt, evicted: readonly (Evicted | undefined)[]): TimedReceipt {
  const { claims, decisions, at, steadyAt } = receipt;
  const isSpent = receipt.allowed && mode !== 'peek';
  let hasNewKeys = false;
  for (let index = 0; index < claims.length; index++) {
    const claim = claims[index]!;
    if (entries[index]!.row < 0) hasNewKeys = true;
    else counterOf(claim).table.update(entries[index]!, decisions[index]!, isSpent && claim.cost > 0);
  }
  // Last, because making room moves other rows.
  for (let index = 0; hasNewKeys && isSpent && index < claims.length; index++) {
    const { table, limit } = counterOf(claims[index]!);
    if (entries[index]!.row >= 0 || claims[index]!.cost === 0) continue;
    table.insert(
      claims[index]!.key,
      entries[index]!,
      decisions[index]!,
      timeFor(limit, at, steadyAt),
      evicted[index] !== undefined,
    );
  }
  return receipt;
}

function giveBack(claim: Claim, amount: number, receipt: Receipt): void {
  const { table, limit } = counterOf(claim);
  table.refund(limit, claim.key, timeFor(limit, receipt.at, (receipt as TimedReceipt).steadyAt), amount);
}

function counterOf(claim: Claim): MemoryCounter {
  return claim.counter as MemoryCounter;
}
