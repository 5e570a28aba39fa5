import { ignoreFailure } from '../../core/async/awaitable.js';
import type { Clock } from '../../core/time/clock.js';
import { type Claim, isLease } from '../store.js';
import { randomId } from './names.js';
import type { Fallback } from './outage/fallback.js';
import type { Shard } from './shard.js';
import { type Holder, Op, type SharedReceipt } from './step.js';

const RENEWALS_PER_LEASE = 4;

/** One holder's slots in one state. */
interface Holding {
  readonly shard: Shard;
  readonly claim: Claim;
  held: number;
  /** Asked for and not yet answered. */
  asked: number;
  /** Whether the store may have heard of it. One that lies wholly within an outage leaves nothing to repair. */
  isSent: boolean;
}

interface LeaseReceipt extends SharedReceipt {
  readonly holder: LeaseHolder;
  readonly shard: Shard;
  /** Its leases that have not been released. A holder keeps only a count, so a second release would end another's. */
  readonly open: Set<Claim>;
}

/** The concurrency slots that this process holds. The store learns of those from an outage with the next renewal. */
export class Leases {
  readonly #leaseMs: number;
  readonly #clock: Clock;
  readonly #isPerRequest: boolean;
  readonly #fallback: Fallback;
  /** The one of this process, or else those of its requests, oldest first. */
  readonly #holders = new Set<LeaseHolder>();
  #isStopped = false;

  /** If `isPerRequest`, each take is a holder of its own, since its timer ends with its request and calls keep no order. */
  constructor(leaseMs: number, clock: Clock, isPerRequest: boolean, fallback: Fallback) {
    this.#leaseMs = leaseMs;
    this.#clock = clock;
    this.#isPerRequest = isPerRequest;
    this.#fallback = fallback;
  }

  heldOf(name: string): number {
    return [...this.#holders].reduce((sum, { holdings }) => sum + (holdings.get(name)?.held ?? 0), 0);
  }

  /** A take in which some claims are leases. */
  async take(shard: Shard, claims: readonly Claim[], names: readonly string[]): Promise<LeaseReceipt> {
    const holder = this.#holderForTake();
    const leases = claims.flatMap((claim, index) => (isLease(claim) ? [{ claim, name: names[index]! }] : []));
    for (const { claim, name } of leases) holder.change(shard, claim, name, 0, claim.cost);
    let receipt: SharedReceipt | undefined;
    try {
      receipt = await shard.run(Op.take, claims, names, { holder });
      // From here on the holder counts them, as it does all others.
      if (receipt.allowed && receipt.local) this.#fallback.store.release(receipt.local);
      return { ...receipt, holder, shard, open: new Set(leases.map(({ claim }) => claim)) };
    } finally {
      for (const { claim, name } of leases) {
        const holding = holder.change(shard, claim, name, receipt?.allowed ? claim.cost : 0, -claim.cost);
        if (receipt?.outage) holder.repairLater(name, holding);
      }
    }
  }

  /** Ends those of `claims` that an allowed take still holds. A take without leases has no `open`. */
  release(receipt: SharedReceipt, claims: readonly Claim[]): Promise<unknown> {
    const { holder, shard, open } = receipt as LeaseReceipt;
    return Promise.all(claims.filter((claim) => open?.delete(claim)).map((claim) => holder.release(shard, claim)));
  }

  renew(): void {
    if (!this.#isPerRequest) for (const holder of this.#holders) holder.renew();
  }

  stop(): void {
    this.#isStopped = true;
  }

  #holderForTake(): LeaseHolder {
    for (const holder of this.#holders) {
      if (!this.#isPerRequest) return holder;
      // A request that was cancelled neither releases nor renews.
      if (holder.holdings.size === 0 || holder.changedAt + this.#leaseMs < this.#clock.now())
        this.#holders.delete(holder);
    }
    const holder = new LeaseHolder(this.#leaseMs, this.#clock, () => this.#isStopped);
    this.#holders.add(holder);
    return holder;
  }
}

/**
 * The store keeps one count per holder, which ends unless it is renewed.
 * Each release and renewal also says what the count must be, which repairs a lost release or a restarted server.
 */
class LeaseHolder implements Holder {
  readonly id = randomId();
  readonly leaseMs: number;
  readonly holdings = new Map<string, Holding>();
  changedAt = 0;
  readonly #clock: Clock;
  readonly #isStopped: () => boolean;
  /** Those whose count in the store an outage may have left too high. */
  readonly #stale = new Map<string, Holding>();
  #isRenewalDue = false;

  constructor(leaseMs: number, clock: Clock, isStopped: () => boolean) {
    this.leaseMs = leaseMs;
    this.#clock = clock;
    this.#isStopped = isStopped;
  }

  async release(shard: Shard, claim: Claim): Promise<void> {
    const name = shard.nameOf(claim);
    const holding = this.change(shard, claim, name, -claim.cost, 0);
    const { held, asked } = holding;
    const { outage } = await shard.run(Op.release, [claim], [name], { holder: this, held: [held, held + asked] });
    if (outage) this.repairLater(name, holding);
  }

  repairLater(name: string, holding: Holding): void {
    if (holding.isSent) this.#stale.set(name, holding);
  }

  renew(): void {
    if (this.#isStopped()) return;
    const due = new Map(this.holdings);
    for (const [name, holding] of this.#stale) {
      if (holding.shard.health.failure !== undefined) continue;
      this.#stale.delete(name);
      due.set(name, holding);
    }
    for (const { shard, claim } of due.values()) ignoreFailure(this.release(shard, { ...claim, cost: 0 }));
  }

  change(shard: Shard, claim: Claim, name: string, held: number, asked: number): Holding {
    const holding = this.holdings.get(name) ?? { shard, claim, held: 0, asked: 0, isSent: false };
    holding.isSent ||= shard.health.failure === undefined;
    holding.held = Math.max(0, holding.held + held);
    holding.asked += asked;
    this.changedAt = this.#clock.now();
    if (holding.held + holding.asked > 0) this.holdings.set(name, holding);
    else this.holdings.delete(name);
    if (holding.held > 0) this.#renewLater();
    return holding;
  }

  #renewLater(): void {
    if (this.#isRenewalDue) return;
    const renew = (): void => {
      this.#isRenewalDue = false;
      this.renew();
    };
    this.#isRenewalDue = true;
    this.#clock.setTimer(renew, this.leaseMs / RENEWALS_PER_LEASE, { background: true });
  }
}
