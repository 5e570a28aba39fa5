import { type Awaitable, andThen, ignoreFailure } from '../../core/async/awaitable.js';
import { type Parity, parityIn } from '../../limits/calendar.js';
import type { Decision } from '../../limits/decision.js';
import type { Limit } from '../../limits/limit.js';
import { parseLimits, periodEndOf } from '../../limits/parse.js';
import { type Claim, type Counter, fromStore, type Receipt, type Store } from '../../stores/store.js';

/** More than any quota can have used, with room for sums below 2^53. */
export const UNBOUNDED = 2 ** 52;

/** Longer than any answer takes. Room that a process has set aside and never given back is free again after this. */
const SET_ASIDE_WINDOW = '1/h';

/** Opens a further limit in the scope of a rule's own. */
export type OpenCounter = (limit: Limit) => Counter;

/** A limit of one for each window of `limit`. Whichever process takes it first does what must be done only once. */
export const onceIn = (limit: Limit, purpose: string): Limit => ({
  ...limit,
  stateId: `${limit.stateId}:${purpose}`,
  count: 1,
  capacity: 1,
});

export const claimOn = (counter: Counter, key: string, cost: number): Claim => ({ counter, key, cost, headroom: 0 });

/**
 * Keeps a calendar quota's usage readable for one more period. The quota's own state ends with its period, so each charge
 * goes in the same step to a second count, which lasts for two. There are two of those, for even and for odd periods.
 */
export class Ledger {
  readonly quota: Limit;
  /** Among the limits of its list. */
  readonly position: number;
  readonly #store: Store;
  readonly #open: OpenCounter;
  readonly #parityAt: (time: number) => Parity;
  readonly #pages: readonly Counter[];
  readonly #notices = new Map<string, Counter>();
  #setAside: Counter | undefined;

  constructor(store: Store, open: OpenCounter, quota: Limit, position: number) {
    this.quota = quota;
    this.position = position;
    this.#store = store;
    this.#open = open;
    this.#parityAt = parityIn(quota.calendar!);
    this.#pages = ([0, 1] as const).map((parity) => {
      const page = { ...quota, count: UNBOUNDED, capacity: UNBOUNDED, calendar: { ...quota.calendar!, parity } };
      return open({ ...page, stateId: `${quota.stateId}:ledger:${parity}`, periodEnd: periodEndOf(page) });
    });
  }

  /** The quota's own count. */
  current(): Counter {
    return this.#open(this.quota);
  }

  /** The count of the room that is set aside for answers without a cap. */
  setAside(): Counter {
    const { stateId, unit, count, capacity } = this.quota;
    this.#setAside ??= this.#open({
      ...parseLimits(SET_ASIDE_WINDOW, 'limit')[0]!,
      stateId: `${stateId}:aside`,
      unit,
      count,
      capacity,
    });
    return this.#setAside;
  }

  /** The count for the period of `now`, or for the one before. */
  pageAt(now: number, isPrevious = false): Counter {
    return this.#pages[this.#parityAt(now) ^ Number(isPrevious)]!;
  }

  /** The claim that goes with one on the quota. */
  claim(key: string, cost: number, now: number): Claim {
    return claimOn(this.pageAt(now), key, cost);
  }

  /** Whether a request's claims were made in the period before that of `now`. */
  isOfPreviousPeriod(claims: readonly Claim[], now: number): boolean {
    const page = this.pageAt(now, true);
    return claims.some(({ counter }) => counter === page);
  }

  /** Enters what a take shows the ledger to lack: usage from before it was kept, or from a moment when clocks differed. */
  catchUp({ claims, decisions, at, outage }: Receipt, onQuota: Claim, own: Claim): void {
    const [used, entered] = [onQuota, own].map((claim) => decisions[claims.indexOf(claim)]!.used) as [number, number];
    if (used <= entered || outage || own.counter !== this.pageAt(at)) return;
    const lacking = used - entered;
    // The claim fits only while nobody else has entered the same.
    ignoreFailure(this.#store.take([{ ...own, cost: lacking, headroom: UNBOUNDED - (used + lacking - 1) }]));
  }

  /** How the period before that of `now` ended. */
  previous(key: string, now: number): Awaitable<Decision> {
    const { name, capacity: limit } = this.quota;
    return andThen(this.#store.peek([claimOn(this.pageAt(now, true), key, 0)]), (receipt) => {
      const { used } = fromStore(receipt).decisions[0]!;
      const remaining = Math.max(0, limit - used);
      return { allowed: remaining > 0, name, limit, used, remaining, resetMs: 0, retryAfterMs: 0, delayMs: 0 };
    });
  }

  /** A claim that only one process is granted for each key, period and size of quota. It lasts as long as that period's `page`. */
  notice(key: string, percent: number, page: Counter): Claim {
    const once = onceIn(page.limit, `notice:${percent}`);
    if (!this.#notices.has(once.stateId)) this.#notices.set(once.stateId, this.#open(once));
    return claimOn(this.#notices.get(once.stateId)!, `${this.quota.capacity}:${key}`, 1);
  }
}
