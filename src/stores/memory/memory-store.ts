import type { Clock } from '../../core/clock.js';
import { checkKeys, wholeNumber } from '../../core/options.js';
import type { Decision } from '../../limits/decision.js';
import type { Limit } from '../../limits/limit.js';
import { type Claim, type Counter, isLease, type Receipt, type Store, type StoreStats } from '../store.js';
import { Table } from './table.js';

export interface MemoryStoreOptions {
  /** The most keys that each limit of a limiter or rule remembers. By default 1,000,000. */
  maxKeys?: number;
}

export class MemoryCounter implements Counter {
  readonly limit: Limit;
  readonly table: Table;
  readonly clock: Clock;

  constructor(limit: Limit, table: Table, clock: Clock) {
    this.limit = limit;
    this.table = table;
    this.clock = clock;
  }

  /** A take of this one limit that needs no receipt. */
  take(key: string, cost: number): Decision {
    return this.table.decide(this.limit, key, this.clock.now(), cost, 0, true);
  }
}

/** Holds state in this process, and answers without a promise. */
export class MemoryStore implements Store {
  readonly #tables = new Map<string, Table>();
  readonly #maxKeys: number;

  constructor(options: MemoryStoreOptions) {
    checkKeys(options, ['maxKeys'], 'memoryStore options');
    this.#maxKeys = wholeNumber(options.maxKeys ?? 1_000_000, 1, 'maxKeys');
  }

  counter(scope: string, limit: Limit, clock: Clock): MemoryCounter {
    const id = `${limit.stateId} ${scope}`;
    const table = this.#tables.get(id) ?? new Table(limit, clock, this.#maxKeys);
    this.#tables.set(id, table);
    return new MemoryCounter(limit, table, clock);
  }

  take(claims: readonly Claim[]): Receipt {
    const now = timeOf(claims);
    if (claims.length > 1) {
      const trial = decideAll(claims, now, 'peek');
      if (!trial.allowed) return trial;
    }
    return decideAll(claims, now, 'take');
  }

  peek(claims: readonly Claim[]): Receipt {
    return decideAll(claims, timeOf(claims), 'peek');
  }

  charge(claims: readonly Claim[]): Receipt {
    return decideAll(claims, timeOf(claims), 'charge');
  }

  refund(receipt: Receipt, amounts: readonly number[]): void {
    const now = timeOf(receipt.claims);
    receipt.claims.forEach((claim, index) => {
      const amount = amounts[index] ?? 0;
      if (amount > 0 && !isLease(claim)) tableOf(claim).refund(claim.counter.limit, claim.key, now, receipt.at, amount);
    });
  }

  release({ claims, at }: Receipt): void {
    for (const claim of claims) {
      if (isLease(claim)) tableOf(claim).refund(claim.counter.limit, claim.key, at, at, claim.cost);
    }
  }

  reset(claims: readonly Claim[]): void {
    for (const claim of claims) if (!isLease(claim)) tableOf(claim).reset(claim.key);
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
}

/**
 * The default store. State that has run out is dropped. At `maxKeys` it evicts the least used keys first,
 * refused ones last and held permits never.
 */
export function memoryStore(options: MemoryStoreOptions = {}): MemoryStore {
  return new MemoryStore(options);
}

function decideAll(claims: readonly Claim[], at: number, mode: 'peek' | 'take' | 'charge'): Receipt {
  const decisions = new Array<Decision>(claims.length);
  let allowed = true;
  for (let index = 0; index < claims.length; index++) {
    const claim = claims[index]!;
    const headroom = mode === 'charge' ? -Infinity : claim.headroom;
    const decision = tableOf(claim).decide(claim.counter.limit, claim.key, at, claim.cost, headroom, mode !== 'peek');
    decisions[index] = decision;
    allowed &&= decision.allowed;
  }
  return { allowed, at, claims, decisions };
}

function timeOf(claims: readonly Claim[]): number {
  return claims.length === 0 ? 0 : (claims[0]!.counter as MemoryCounter).clock.now();
}

function tableOf(claim: Claim): Table {
  return (claim.counter as MemoryCounter).table;
}
