import { type Awaitable, ignoreFailure } from '../../core/async/awaitable.js';
import { ConfigError, StoreError } from '../../core/errors.js';
import type { Report } from '../../core/events.js';
import { type Clock, sleep, systemClock } from '../../core/time/clock.js';
import type { State } from '../../limits/algorithms/algorithm.js';
import { ALGORITHMS } from '../../limits/decide.js';
import { type Limit, PAUSE } from '../../limits/limit.js';
import { timeFor } from '../decide-all.js';
import {
  type Claim,
  type Counter,
  type CounterOwner,
  isLease,
  type KeyUsage,
  type Notes,
  type OutagePolicy,
  type Pages,
  type Receipt,
  type Store,
  type StoreEvent,
  type StoreStats,
} from '../store.js';
import { Leases } from './leases.js';
import { listShard } from './listing.js';
import { bounded, shardIndex, stemOf } from './names.js';
import type { SharedSettings } from './options.js';
import { Announcer } from './outage/announcer.js';
import { emptyRoom } from './outage/backlog.js';
import { Fallback } from './outage/fallback.js';
import { pagesIn } from './pages.js';
import { Refusals } from './refusals.js';
import type { Shard, ShardContext } from './shard.js';
import { type Detail, isLasting, Op, type SharedCounter, type SharedReceipt } from './step.js';

/** A Redis script can pass about 8,000 values to a command. */
const MOST_CLAIMS = 4096;
/** An idle shard is looked at after one or two of these, so that `stats()` shows an outage within 5 s. */
const HEARTBEAT_MS = 1500;
const LONGEST_NOTE_TTL_MS = 2 ** 50;

/** What sets one kind of shared store apart. */
interface Backend {
  /** For `stats()`. */
  readonly kind: string;
  /** Names the store in messages. Never holds a password. */
  readonly label: string;
  readonly shardCount: number;
  /** Set where timers and connections end with the request that made them. */
  readonly isPerRequest?: boolean;
  /** Set if the connections are the user's, which an idle store must neither keep open nor use after their end. */
  readonly isBorrowed?: boolean;
  /** Reads a state that a shard has remembered as text. */
  decode?(text: string, limit: Limit): State | undefined;
  shard(index: number, context: ShardContext): Shard;
  close?(): Awaitable<void>;
}

/** Holds state outside the process, so that many processes share one limit, and carries on through outages. */
export class SharedStore implements Store {
  readonly shared = true;
  readonly location: string | undefined;
  readonly notes: Notes = {
    write: async (scope, key, text, ttlMs) => {
      const shard = this.#shardOf(key);
      const keptMs = ttlMs >= 1 ? Math.min(Math.ceil(ttlMs), LONGEST_NOTE_TTL_MS) : 1;
      await shard.writeNote(shard.name(stemOf(scope, 'note'), key), text, keptMs);
    },
    read: async (scope, key) => {
      const shard = this.#shardOf(key);
      return shard.readNote(shard.name(stemOf(scope, 'note'), key));
    },
  };
  readonly pages: Pages;
  readonly onFailure: OutagePolicy;
  readonly #backend: Backend;
  readonly #context: ShardContext;
  /** By index. Each is made when it is first needed. */
  readonly #shards: Shard[] = [];
  readonly #leases: Leases;
  readonly #announcer: Announcer;
  #stopHeartbeat: (() => void) | undefined;
  #closing: Promise<void> | undefined;

  constructor(settings: SharedSettings, backend: Backend) {
    const { clock = systemClock, onFailure: policy } = settings;
    const heldOf = (name: string): number => this.#leases.heldOf(name);
    this.#backend = backend;
    this.location = backend.isPerRequest ? undefined : `${backend.label} ${settings.prefix}`;
    this.pages = pagesIn(() => this.#shardAt(0), !backend.isPerRequest && !backend.isBorrowed);
    this.onFailure = policy;
    const fallback = new Fallback({ policy, clock, decode: backend.decode, heldOf });
    this.#leases = new Leases(settings.leaseMs, clock, backend.isPerRequest === true, fallback);
    this.#announcer = new Announcer(settings, backend.label);
    this.#context = {
      settings,
      refusals: new Refusals(),
      fallback,
      room: emptyRoom(() => this.#announcer.backlogIsFull()),
      hasTimers: !backend.isPerRequest,
      onHealth: (shard, failure) => this.#onHealth(shard, failure),
      onUnreadable: (claim) => this.#announcer.unreadable(claim),
    };
  }

  /** Connects, and rejects with a `StoreError` that says why if the store cannot be used. Await it at start-up. */
  async ready(): Promise<void> {
    // A request may make only so many calls, and all objects are of one class.
    const length = this.#backend.isPerRequest ? 1 : this.#backend.shardCount;
    await Promise.all(Array.from({ length }, (_, index) => this.#shardAt(index).health.check()));
  }

  /** Finishes the steps under way and closes the store's own connections. A client or pool that was given stays open. */
  close(): Promise<void> {
    this.#closing ??= this.#close();
    return this.#closing;
  }

  counter(scope: string, limit: Limit, _clock?: Clock, owner?: CounterOwner): SharedCounter {
    const local = this.#context.fallback.counter(scope, limit);
    return { limit, algorithm: ALGORITHMS[limit.kind], stem: stemOf(scope, limit.stateId), local, owner };
  }

  take(claims: readonly Claim[]): Awaitable<Receipt> {
    return this.#decide(Op.take, claims);
  }

  peek(claims: readonly Claim[]): Awaitable<Receipt> {
    return this.#decide(Op.peek, claims);
  }

  charge(claims: readonly Claim[]): Awaitable<Receipt> {
    return this.#decide(Op.charge, claims);
  }

  async refund(receipt: Receipt, amounts: readonly number[]): Promise<void> {
    const steps = partsOf(receipt).flatMap((part) =>
      part.claims.map((claim, index) => {
        const cost = isLease(claim) ? 0 : (amounts[receipt.claims.indexOf(claim)] ?? 0);
        return cost > 0 ? this.#refundOne({ ...claim, cost }, part, index) : undefined;
      }),
    );
    await Promise.all(steps);
  }

  async release(receipt: Receipt, only = receipt.claims): Promise<void> {
    if (this.#closing) throw this.#closed();
    await Promise.all(partsOf(receipt).map((part) => this.#leases.release(part, only)));
  }

  async reset(claims: readonly Claim[]): Promise<void> {
    await Promise.all(claims.filter((claim) => !isLease(claim)).map((claim) => this.#changeOne(Op.reset, claim)));
  }

  async *list(counter: Counter, now: number): AsyncGenerator<KeyUsage[]> {
    for (let index = 0; index < this.#backend.shardCount; index++)
      yield* listShard(this.#shardAt(index), (counter as SharedCounter).stem, now);
  }

  stats(): StoreStats {
    return { ...this.#context.fallback.store.stats(), kind: this.#backend.kind, healthy: this.#announcer.isHealthy };
  }

  watch(report: Report<StoreEvent>): () => void {
    return this.#announcer.watch(report);
  }

  #decide(op: Op, claims: readonly Claim[]): Awaitable<SharedReceipt> {
    if (this.#closing) return Promise.reject(this.#closed());
    if (claims.length > MOST_CLAIMS) {
      return Promise.reject(new ConfigError(`At most ${MOST_CLAIMS} limits can apply to one call on a shared store.`));
    }
    if (claims.length === 0) return { allowed: true, at: 0, steadyAt: 0, claims, decisions: [] };
    const { refusals, settings } = this.#context;
    const shard = this.#shardOf(claims[0]!.key);
    const names = new Array<string>(claims.length);
    let hasLeases = false;
    let isSpread = false;
    for (let index = 0; index < claims.length; index++) {
      const claim = claims[index]!;
      const own = claim.key === claims[0]!.key ? shard : this.#shardOf(claim.key);
      names[index] = own.nameOf(claim);
      isSpread ||= own !== shard;
      hasLeases ||= isLease(claim);
    }
    if (op === Op.take && refusals.size > 0) {
      const refusal = refusals.answer(claims, names, settings.clock?.now());
      if (refusal !== undefined) return refusal;
    }
    if (isSpread) return this.#decideAcrossShards(op, claims);
    return op === Op.take && hasLeases ? this.#leases.take(shard, claims, names) : shard.run(op, claims, names);
  }

  /** No step can reach two shards. So each decides alone, and if one refuses, the others are undone. */
  async #decideAcrossShards(op: Op, claims: readonly Claim[]): Promise<SharedReceipt> {
    const groups = new Map<Shard, Claim[]>();
    for (const claim of claims) {
      const shard = this.#shardOf(claim.key);
      groups.set(shard, [...(groups.get(shard) ?? []), claim]);
    }
    let parts = await Promise.all([...groups.values()].map((group) => this.#decide(op, group)));
    const allowed = parts.every((part) => part.allowed);
    if (op === Op.take && !allowed)
      parts = await Promise.all(parts.map((part) => (part.allowed ? this.#undo(part) : part)));
    const byClaim = new Map(
      parts.flatMap((part) => part.claims.map((claim, index) => [claim, part.decisions[index]!])),
    );
    const { at, steadyAt } = parts[0]!;
    const outage = parts.find((part) => part.outage)?.outage;
    return { allowed, at, steadyAt, claims, decisions: claims.map((claim) => byClaim.get(claim)!), outage, parts };
  }

  async #undo(part: SharedReceipt): Promise<SharedReceipt> {
    const costs = part.claims.map(({ cost }) => cost);
    return (await Promise.all([this.refund(part, costs), this.release(part), this.#decide(Op.peek, part.claims)]))[2];
  }

  #refundOne(claim: Claim, receipt: SharedReceipt, index: number): Awaitable<unknown> {
    const { at, steadyAt, outage, decisions, isInDoubt } = receipt;
    const chargedAt = timeFor(claim.counter.limit, at, steadyAt);
    if (outage === undefined) return this.#changeOne(Op.refund, claim, { chargedAt });
    this.#context.fallback.refund(claim, chargedAt);
    if (isInDoubt && !isLasting(claim)) return undefined;
    return this.#shardOf(claim.key).refundFromOutage(claim, at, decisions[index]!.resetMs);
  }

  #changeOne(op: Op, claim: Claim, detail?: Detail): Awaitable<Receipt> {
    const shard = this.#shardOf(claim.key);
    return shard.run(op, [claim], [shard.nameOf(claim)], detail);
  }

  #shardOf(key: string): Shard {
    const { shardCount } = this.#backend;
    return this.#shardAt(shardCount === 1 ? 0 : shardIndex(bounded(key), shardCount));
  }

  #shardAt(index: number): Shard {
    if (this.#closing) throw this.#closed();
    return this.#shards[index] ?? this.#openShard(index);
  }

  #openShard(index: number): Shard {
    const backend = this.#backend;
    if (this.#shards.length === 0 && !backend.isPerRequest && !backend.isBorrowed) this.#beatLater();
    this.#shards[index] = backend.shard(index, this.#context);
    return this.#shards[index];
  }

  #beatLater(): void {
    const beat = (): void => {
      this.#beatLater();
      this.#shards.forEach((shard) => {
        if (!shard.isInUse) this.#lookAt(shard);
        shard.isInUse = false;
      });
    };
    this.#stopHeartbeat = systemClock.setTimer(beat, HEARTBEAT_MS, { background: true });
  }

  /** A step that changes nothing, and finds an outage as any other does. */
  #lookAt(shard: Shard): void {
    const claim = { counter: this.counter('probe', PAUSE), key: '', cost: 0, headroom: 0 };
    if (shard.health.failure === undefined) ignoreFailure(shard.run(Op.peek, [claim], [shard.nameOf(claim)]));
  }

  #onHealth(shard: Shard, failure: StoreError | undefined): void {
    if (failure === undefined) {
      this.#announcer.up(shard);
      if (this.#announcer.isHealthy) this.#leases.renew();
      return;
    }
    const isFirst = this.#announcer.isHealthy;
    this.#announcer.down(shard, failure);
    if (!isFirst || this.#closing || this.#backend.isPerRequest) return;
    // Other shards may be on the same node. Finding out now spares their next decisions the wait.
    for (let index = 0; index < this.#backend.shardCount; index++) this.#lookAt(this.#shardAt(index));
  }

  async #close(): Promise<void> {
    const shards = this.#shards.filter(Boolean);
    this.#stopHeartbeat?.();
    // The store may be back, and the next probe not due yet.
    const owed = shards.filter(({ backlog }) => backlog.lastingCount > 0);
    if (owed.length > 0) await Promise.allSettled(owed.map(({ health }) => health.check()));
    for (const shard of shards) shard.health.stop();
    while (!shards.every((shard) => shard.isIdle)) await sleep(systemClock, 1);
    this.#leases.stop();
    this.#announcer.closedWith(shards.reduce((sum, { backlog }) => sum + backlog.lastingCount, 0));
    await this.#backend.close?.();
  }

  #closed(): StoreError {
    return new StoreError('This store has been closed.');
  }
}

function partsOf(receipt: Receipt): readonly SharedReceipt[] {
  return (receipt as SharedReceipt).parts ?? [receipt as SharedReceipt];
}
