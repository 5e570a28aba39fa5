import type { Clock } from '../../core/clock.js';
import { digest } from '../../core/digest.js';
import { type Algorithm, clear, emptyState } from '../../limits/algorithms/algorithm.js';
import { ALGORITHMS, decide } from '../../limits/decide.js';
import type { Decision } from '../../limits/decision.js';
import type { Limit } from '../../limits/limit.js';
import { EvictionOrder } from './eviction-order.js';
import { Rows } from './rows.js';
import { type Sweepable, Sweeper } from './sweeper.js';

const LONGEST_KEY = 128;

/** Working copies. Nothing here awaits, so all tables can share them. */
const state = emptyState();
const swept = emptyState();

/** Every key's state for limits that differ at most in their counts. */
export class Table implements Sweepable {
  evictions = 0;
  readonly #rows = new Rows();
  readonly #order = new EvictionOrder();
  /** Absent for concurrency: a held permit neither runs out nor is evicted. */
  readonly #sweeper: Sweeper | undefined;
  readonly #algorithm: Algorithm;
  readonly #anyLimit: Limit;
  readonly #maxKeys: number;

  constructor(limit: Limit, clock: Clock, maxKeys: number) {
    this.#algorithm = ALGORITHMS[limit.kind];
    this.#anyLimit = limit;
    this.#maxKeys = maxKeys;
    this.#sweeper = limit.kind === 'concurrency' ? undefined : new Sweeper(this, clock);
  }

  get size(): number {
    return this.#rows.size;
  }

  bytes(): number {
    return this.#rows.bytes();
  }

  decide(limit: Limit, key: string, now: number, cost: number, headroom: number, spend: boolean): Decision {
    const id = shortened(key);
    let row = this.#rows.find(id);
    if (row === undefined) clear(state);
    else this.#rows.load(row, state);
    const decision = decide(this.#algorithm, state, limit, now, cost, headroom, spend);
    if (spend && decision.allowed && cost > 0) {
      row ??= this.#add(id, now, now + decision.resetMs);
      this.#rows.save(row, state);
    } else if (row === undefined || decision.allowed) {
      return decision;
    }
    this.#order.update(row, decision);
    return decision;
  }

  refund(limit: Limit, key: string, now: number, chargedAt: number, amount: number): void {
    const row = this.#rows.find(shortened(key));
    if (row === undefined) return;
    this.#rows.load(row, state);
    this.#algorithm.advance(state, limit, now);
    this.#algorithm.refund(state, limit, chargedAt, amount);
    if (this.#algorithm.advance(state, limit, now) === 0) this.#remove(row);
    else this.#rows.save(row, state);
  }

  reset(key: string): void {
    const row = this.#rows.find(shortened(key));
    if (row !== undefined) this.#remove(row);
  }

  expire(row: number, now: number): number {
    this.#rows.load(row, swept);
    if (this.#algorithm.advance(swept, this.#anyLimit, now) > 0) {
      return this.#algorithm.freeAt(swept, this.#anyLimit, now, 0);
    }
    this.#remove(row);
    return now;
  }

  #add(key: string, now: number, expiresAt: number): number {
    const sweeper = this.#sweeper;
    if (sweeper !== undefined) {
      sweeper.sweep(this.size < this.#maxKeys ? 4 : 1024, now);
      if (this.size >= this.#maxKeys) this.#evict(now);
      sweeper.expect(expiresAt, now);
    }
    const row = this.#rows.add(key);
    this.#order.add(row);
    return row;
  }

  /** Frees a share of the table at once, which spreads the cost of the search and lets newcomers earn a rank. */
  #evict(now: number): void {
    for (let left = Math.min(512, Math.ceil(this.#maxKeys / 2048)); left > 0; left--) {
      const row = this.#order.next();
      if (this.expire(row, now) === now) continue;
      this.#remove(row);
      this.evictions++;
    }
  }

  #remove(row: number): void {
    this.#rows.remove(row);
    this.#order.remove(row, this.#rows.size);
  }
}

function shortened(key: string): string {
  return key.length > LONGEST_KEY ? digest(key) : key;
}
