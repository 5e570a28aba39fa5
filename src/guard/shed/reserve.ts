import type { Clock } from '../../core/time/clock.js';
import { SECOND } from '../../core/time/duration.js';
import { isFlooding, type Tenant } from './tenant.js';

// A seat cannot be taken back. So one tenant's uploads or exports could hold them all for longer than anyone waits in
// line, and take each again as it comes free. The seats that the others' quick requests use are therefore kept from it.

/** A seat that comes back within this time reaches a request in line, since that is its least patience. */
const QUICK_MS = SECOND;
/** The quick load is the greater of two periods of this length, the present one and the last. */
const PERIOD_MS = 5 * SECOND;
/** Less than the gap between the shares of `low` and `normal`, so that no low request gets a kept seat. */
const LARGEST_SHARE = 1 / 3;
/** Further tenants in a period count only in its total. */
const MOST_TENANTS = 1000;

class Period {
  totalMs = 0;
  /** Whether a tenant without a seat was refused. The load that was served then understates what was asked. */
  isStarved = false;
  readonly byTenant = new Map<string, number>();

  loadBeside(key: string): number {
    return (this.totalMs - (this.byTenant.get(key) ?? 0)) / PERIOD_MS;
  }
}

/** A flooder that has had no answer yet is taken for slow, or its first seats would pass for those that are kept. */
function isSlow(tenant: Tenant, now: number): boolean {
  const { seated, sinceSum, heldMs } = tenant;
  if (heldMs === undefined ? isFlooding(tenant) : heldMs >= QUICK_MS) return true;
  return seated > 0 && now - sinceSum / seated >= QUICK_MS;
}

/** The seats that quick requests have lately used. */
export class Reserve {
  #index = 0;
  #present = new Period();
  #last = new Period();

  /** Hears that a request has ended. */
  add(key: string, heldMs: number, now: number): void {
    if (heldMs >= QUICK_MS) return;
    this.#turn(now);
    const { byTenant } = this.#present;
    const ownMs = byTenant.get(key);
    // Whole milliseconds, so that a lone tenant's time cancels exactly.
    const addedMs = Math.ceil(heldMs);
    this.#present.totalMs += addedMs;
    if (ownMs !== undefined || byTenant.size < MOST_TENANTS) byTenant.set(key, (ownMs ?? 0) + addedMs);
  }

  /** Hears that a request has left the line without a seat. */
  refused({ seated }: Tenant, now: number): void {
    this.#turn(now);
    this.#present.isStarved ||= seated === 0;
  }

  /** Gives the test of whether a tenant may have one of the `free` seats, or nothing if there are enough for any. */
  guard(
    holders: ReadonlyMap<string, Tenant>,
    seats: number,
    free: number,
    clock: Clock,
  ): ((one: Tenant) => boolean) | undefined {
    const most = Math.floor(LARGEST_SHARE * seats);
    if (free > most) return undefined;
    const now = clock.now();
    this.#turn(now);
    let inUse: number | undefined;
    return (holder) => {
      const holdsLong = isSlow(holder, now);
      if (holder.heldMs !== undefined && !holdsLong) return true;
      const load = Math.max(this.#present.loadBeside(holder.key), this.#last.loadBeside(holder.key));
      // A load of random arrivals varies by its square root. That margin also lets a reserve that is too small grow.
      const kept = Math.min(Math.ceil(load + Math.sqrt(load)), most);
      if (free > kept) return true;
      inUse ??= [...holders.values()].reduce((sum, each) => (isSlow(each, now) ? sum : sum + each.seated), 0);
      return free > kept - (holdsLong ? inUse : inUse - holder.seated);
    };
  }

  #turn(now: number): void {
    const index = Math.floor(now / PERIOD_MS);
    if (index === this.#index) return;
    const { isStarved, totalMs } = this.#present;
    if (index !== this.#index + 1) this.#last = new Period();
    else if (!isStarved || totalMs > this.#last.totalMs) this.#last = this.#present;
    this.#present = new Period();
    this.#index = index;
  }
}
