import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import { LimitSet } from '../../limiter/limit-set.js';
import type { Decision } from '../../limits/decision.js';
import type { Cost, Limit, Priority } from '../../limits/limit.js';
import type { Claim, CounterOwner } from '../../stores/store.js';
import { Adverts } from '../../wire/write-headers.js';
import { claimOn, Ledger, type OpenCounter } from '../billing/ledger.js';
import { SharedReservations } from '../billing/shared-reservations.js';
import { WholeDollars } from '../billing/whole-dollars.js';
import type { GuardContext } from '../context.js';

/** The headroom with which a claim always fits. It is finite, since some stores send claims as JSON. */
export const ANY_DEBT: number = -Number.MAX_SAFE_INTEGER;

/** A list of limits, open on the store and worded for headers. */
export class Allowance {
  readonly set: LimitSet;
  readonly adverts: Adverts;
  /** One for each calendar quota, if it has any. */
  readonly ledgers: readonly Ledger[] | undefined;
  readonly hasDollars: boolean;
  /** Set where an earlier release may have stored usage in another form. */
  readonly wholeDollars: WholeDollars | undefined;
  /** Set where other processes may hold reservations. */
  readonly sharedReservations: SharedReservations | undefined;
  /** Turns the store's decisions on `claims` into one for each limit, in its own unit. Undefined if they are that already. */
  readonly present: ((decisions: readonly Decision[]) => readonly Decision[]) | undefined;
  readonly #context: GuardContext;

  /** `prefix` tells its limits from those of other rules in headers. */
  constructor(context: GuardContext, scope: string, limits: readonly Limit[], prefix?: string, owner?: CounterOwner) {
    const { store, clock } = context;
    const open: OpenCounter = (limit) => store.counter(scope, limit, clock, owner);
    const ledgers = limits.flatMap((limit, at) => (limit.calendar ? new Ledger(store, open, limit, at) : []));
    this.set = new LimitSet(store, scope, limits, clock, owner);
    this.adverts = new Adverts(limits, prefix);
    this.ledgers = ledgers.length > 0 ? ledgers : undefined;
    this.hasDollars = limits.some(({ scale }) => scale);
    const kind = limits.some(({ unit }) => unit !== 'requests') ? store.stats().kind : undefined;
    this.sharedReservations = kind && kind !== 'memory' ? new SharedReservations(open, limits) : undefined;
    const hasPast = this.hasDollars && kind === 'redis';
    this.wholeDollars = hasPast ? new WholeDollars(store, open, this.set.counters) : undefined;
    const present: Allowance['present'] = (decisions) => limits.map((limit, at) => inOwnUnit(decisions[at]!, limit));
    this.present = this.hasDollars || this.ledgers || this.sharedReservations ? present : undefined;
    this.#context = context;
  }

  /** One for each limit, and after them one for each ledger. */
  claims(key: string, cost: Cost | undefined, priority?: Priority): Claim[] {
    const claims = this.set.claims(key, cost, priority);
    if (this.ledgers === undefined) return claims;
    const now = this.#context.clock.now();
    for (const ledger of this.ledgers) claims.push(ledger.claim(key, claims[ledger.position]!.cost, now));
    return claims;
  }

  /** Those of a request's `claims` that were made on a quota in the period before that of `now`. */
  onEndedPeriods(claims: readonly Claim[], now: number): Claim[] {
    const { ledgers = [] } = this;
    return ledgers.filter((ledger) => ledger.isOfPreviousPeriod(claims, now)).map(({ position }) => claims[position]!);
  }

  /** A call's claims, made to leave alone the room that is set aside for its caller's answers without a cap. */
  besideSetAside(key: string, claims: readonly Claim[]): Awaitable<readonly Claim[]> {
    const ledgers = this.ledgers?.filter(({ quota }) => quota.unit !== 'requests');
    if (!ledgers?.length) return claims;
    const state = this.#context.store.peek(ledgers.map((ledger) => claimOn(ledger.setAside(), key, 0)));
    return andThen(state, ({ decisions, outage }) => {
      if (outage) return claims;
      const narrowed = [...claims];
      for (const [at, { position, quota }] of ledgers.entries()) {
        const claim = claims[position]!;
        // Any more would say that the call can never fit.
        const headroom = Math.min(claim.headroom + decisions[at]!.used, quota.capacity - claim.cost);
        if (headroom > claim.headroom) narrowed[position] = { ...claim, headroom };
      }
      return narrowed;
    });
  }
}

export function inOwnUnit(decision: Decision, { scale }: Limit): Decision {
  if (scale === undefined) return decision;
  const { limit, used, remaining } = decision;
  return { ...decision, limit: limit / scale, used: used / scale, remaining: remaining / scale };
}
