import type { Clock } from '../../core/time/clock.js';
import { SECOND } from '../../core/time/duration.js';
import { SLOW } from './latencies.js';
import { isFlooding, type Tenant } from './tenant.js';

// A seat cannot be taken back. So one tenant's uploads or exports could hold them all for longer than anyone waits in
// line, and take each again as it comes free. The seats that the others' quick requests use are therefore kept from it.
// The same goes for any tenant whose requests take many times as long as theirs, since they would wait for one to end.

/** A seat that comes back within this time reaches a request in line, since that is its least patience. */
const QUICK_MS = SECOND;
/** The quick load is the greater of two periods of this length, the present one and the last. */
const PERIOD_MS = 5 * SECOND;
/** Less than the gap between the shares of `low` and `normal`, so that no low request gets a kept seat. */
const LARGEST_SHARE = 1 / 3;
/** A seat that comes back quickly costs the others only a delay. That is worth no more than this share standing idle. */
const IDLE_SHARE = 0.15;
/** Further tenants in a period count only in its total. */
const MOST_TENANTS = 1000;

/** How many requests have ended, and how long they held their seats together. */
interface Use {
  count: number;
  ms: number;
}

class Period {
  readonly total: Use = { count: 0, ms: 0 };
  /** Whether a tenant without a seat was refused. The load that was served then understates what was asked. */
  isStarved = false;
  readonly #byTenant = new Map<string, Use>();

  add(key: string, ms: number): void {
    if (!this.#byTenant.has(key) && this.#byTenant.size < MOST_TENANTS) this.#byTenant.set(key, { count: 0, ms: 0 });
    for (const use of [this.total, this.#byTenant.get(key)]) {
      if (use === undefined) continue;
      use.count++;
      use.ms += ms;
    }
  }

  beside(key: string): Use {
    const own = this.#byTenant.get(key);
    return { count: this.total.count - (own?.count ?? 0), ms: this.total.ms - (own?.ms ?? 0) };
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
    // Whole milliseconds, so that a lone tenant's time cancels exactly.
    this.#present.add(key, Math.ceil(heldMs));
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
      const [present, last] = [this.#present.beside(holder.key), this.#last.beside(holder.key)];
      const others = present.ms > last.ms ? present : last;
      const load = others.ms / PERIOD_MS;
      const comesBackSoon = holder.heldMs !== undefined && !holdsLong;
      if (comesBackSoon && holder.heldMs! * others.count <= SLOW * others.ms) return true;
      const affordable = comesBackSoon ? Math.floor(load + IDLE_SHARE * seats) : most;
      // A load of random arrivals varies by its square root. That margin also lets a reserve that is too small grow.
      const kept = Math.min(Math.ceil(load + Math.sqrt(load)), affordable, most);
      if (free > kept) return true;
      inUse ??= [...holders.values()].reduce((sum, each) => (isSlow(each, now) ? sum : sum + each.seated), 0);
      return free > kept - (holdsLong ? inUse : inUse - holder.seated);
    };
  }

  #turn(now: number): void {
    const index = Math.floor(now / PERIOD_MS);
    if (index === this.#index) return;
    const { isStarved, total } = this.#present;
    if (index !== this.#index + 1) this.#last = new Period();
    else if (!isStarved || total.ms > this.#last.total.ms) this.#last = this.#present;
    this.#present = new Period();
    this.#index = index;
  }
}
