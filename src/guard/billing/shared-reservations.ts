import type { Decision } from '../../limits/decision.js';
import type { Limit } from '../../limits/limit.js';
import { parseLimits } from '../../limits/parse.js';
import type { Claim, Counter } from '../../stores/store.js';
import { claimOn, type OpenCounter, UNBOUNDED } from './ledger.js';

// A limit's state does not tell reservations from what has been spent. So on a store that processes share, each
// reservation also goes to a second count. It enters in the step that takes it, and leaves in the step that settles it.

/** The SDKs give up on a call after this long. A reservation that a dead process has left then counts as spent. */
const WINDOW = '1/10min';

interface ReservationClaim extends Claim {
  /** The `stateId` of the limit. */
  readonly reservedIn: string;
}

/** What the calls in flight of all processes hold of each limit, by its `stateId`, in the store's whole numbers. */
export type Reserved = ReadonlyMap<string, number>;

export const countsReservation = (claim: Claim): claim is ReservationClaim => 'reservedIn' in claim;

/** What the store's decisions on these claims say of reservations. */
export function reservedBy(claims: readonly Claim[], decisions: readonly Decision[]): Reserved {
  return new Map(
    claims.flatMap((claim, at) => (countsReservation(claim) ? [[claim.reservedIn, decisions[at]!.used]] : [])),
  );
}

/** The second counts for a list of limits. */
export class SharedReservations {
  readonly #limits: readonly Limit[];
  readonly #open: OpenCounter;
  readonly #counters: Counter[] = [];

  constructor(open: OpenCounter, limits: readonly Limit[]) {
    this.#open = open;
    this.#limits = limits;
  }

  /** The claims that go with a call's own, which start with one for each limit. */
  beside(claims: readonly Claim[]): ReservationClaim[] {
    return this.#limits.flatMap(({ stateId, unit }, at) => {
      if (unit === 'requests') return [];
      this.#counters[at] ??= this.#open({
        ...parseLimits(WINDOW, 'limit')[0]!,
        stateId: `${stateId}:reserved`,
        unit,
        count: UNBOUNDED,
        capacity: UNBOUNDED,
      });
      return { ...claimOn(this.#counters[at], claims[at]!.key, claims[at]!.cost), reservedIn: stateId };
    });
  }
}
