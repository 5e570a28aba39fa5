import { randomInt } from 'node:crypto';
import { type Awaitable, ignoreFailure } from '../../core/awaitable.js';
import type { Clock } from '../../core/clock.js';
import { type Claim, isLease } from '../store.js';
import type { Shard } from './shard.js';
import { Op } from './state-script.js';
import type { RedisReceipt } from './step.js';
import type { Holder } from './wire.js';

interface Holding {
  readonly shard: Shard;
  readonly claim: Claim;
  held: number;
  /** Asked for and not yet answered. */
  asked: number;
}

/**
 * The concurrency slots that this process holds. Redis keeps one count per holder, which ends unless it is renewed.
 * Each release and renewal also says what the count must be, which repairs a lost release or a restarted Redis.
 */
export class Leases implements Holder {
  readonly id: number = randomInt(2 ** 48 - 1);
  readonly leaseMs: number;
  readonly #holdings = new Map<string, Holding>();
  readonly #clock: Clock;
  #cancelTimer: (() => void) | undefined;

  constructor(leaseMs: number, clock: Clock) {
    this.leaseMs = leaseMs;
    this.#clock = clock;
  }

  /** A take in which some claims are leases. */
  async take(shard: Shard, claims: readonly Claim[], names: readonly string[]): Promise<RedisReceipt> {
    const leases = claims.flatMap((claim, index) => (isLease(claim) ? [{ claim, name: names[index]! }] : []));
    for (const { claim, name } of leases) this.#change(shard, claim, name, 0, claim.cost);
    let granted = false;
    try {
      const receipt = await shard.run(Op.take, claims, names);
      granted = receipt.allowed && receipt.outage === undefined;
      return receipt;
    } finally {
      for (const { claim, name } of leases) this.#change(shard, claim, name, granted ? claim.cost : 0, -claim.cost);
    }
  }

  release(shard: Shard, claim: Claim): Awaitable<unknown> {
    const name = shard.nameOf(claim);
    const { held, asked } = this.#change(shard, claim, name, -claim.cost, 0);
    return shard.run(Op.release, [claim], [name], { held: [held, held + asked] });
  }

  renew(): void {
    for (const { shard, claim } of this.#holdings.values()) ignoreFailure(this.release(shard, { ...claim, cost: 0 }));
  }

  stop(): void {
    this.#holdings.clear();
    this.#cancelTimer?.();
  }

  #change(shard: Shard, claim: Claim, name: string, held: number, asked: number): Holding {
    const holding = this.#holdings.get(name) ?? { shard, claim, held: 0, asked: 0 };
    holding.held = Math.max(0, holding.held + held);
    holding.asked += asked;
    if (holding.held + holding.asked > 0) this.#holdings.set(name, holding);
    else this.#holdings.delete(name);
    this.#renewLater();
    return holding;
  }

  #renewLater(): void {
    if (this.#holdings.size === 0 || this.#cancelTimer !== undefined) return;
    const renew = (): void => {
      this.#cancelTimer = undefined;
      this.renew();
    };
    this.#cancelTimer = this.#clock.setTimer(renew, this.leaseMs / 4, { background: true });
  }
}
