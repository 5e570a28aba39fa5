/** A tenant that asks for no more than its share on average seldom has more than so many requests on top of it. */
export const MODEST = 4;

/** One who has requests in flight or in line. */
export interface Tenant {
  readonly key: string;
  seated: number;
  /** The sum of the times at which those seats were taken. */
  sinceSum: number;
  /** How long its latest request held a seat. Undefined until one has ended. */
  heldMs: number | undefined;
  /** Seated or not. */
  inFlight: number;
  waiting: number;
  /** The weight of its past turns. It decides between lanes of the same length. */
  past: number;
  /**
   * Its requests that were lately shed early, as the heaviest's. That keeps its lane short. Under a stated limit, long
   * requests may free so few seats that a modest tenant's lane grows longer, and it would pass for the flooder.
   */
  cutShort: number;
}

/** Ends a wait: with a seat, or by shedding the request. */
export type Waiter = (isSeated: boolean) => void;

/** The waiting requests of each tenant, oldest first. The tenant that was served last comes last. */
export type Lanes = Map<Tenant, Waiter[]>;

/** In a crowd, anyone may have a few requests cut short. */
export const isFlooding = ({ cutShort }: Tenant): boolean => cutShort > MODEST;

/** How long its lane would be if none of it were shed early. */
const askedBy = (tenant: Tenant, length: number): number =>
  isFlooding(tenant) ? length + Math.floor(tenant.cutShort) : length;

/** How many seats it asks for. */
export const demandOf = (tenant: Tenant): number => tenant.seated + askedBy(tenant, tenant.waiting);

/** What was cut short counts only against a tenant that has no fewer seats, so that flooders still get equal shares. */
export const isHeavier = (one: Tenant, other: Tenant): boolean =>
  one.seated + one.waiting > other.seated + other.waiting ||
  (one.seated >= other.seated && demandOf(one) > demandOf(other));

/**
 * Of the tenants that hold less than an equal share, the one that asks for least. There is one unless `mayTake` bars all.
 * Among many flooders a share is under one seat, so a modest tenant may go past it, or it would wait for its own answer.
 */
export function nextOf(
  all: Lanes,
  seats: number,
  mayTake?: (tenant: Tenant) => boolean,
): [Tenant, Waiter[]] | undefined {
  const lanes = mayTake ? new Map([...all].filter(([each]) => mayTake(each))) : all;
  let least = Infinity;
  let next: [Tenant, Waiter[]] | undefined;
  for (const entry of lanes) {
    const [{ seated, past }, { length }] = entry;
    const isDue = seated * lanes.size < seats || seated + length <= Math.min(seats / lanes.size + MODEST, seats / 2);
    // With a seat for each tenant, taking turns is fair already, and the past would only make the same one wait each time.
    const weight = askedBy(entry[0], length) + (lanes.size > seats ? past : 0);
    if (!isDue || weight >= least) continue;
    least = weight;
    next = entry;
  }
  return next;
}
