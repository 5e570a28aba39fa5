import { SECOND } from '../../core/time/duration.js';
import type { Decision } from '../../limits/decision.js';
import type { Limit } from '../../limits/limit.js';
import { type GroupDecision, type RuleDecision, refusalAmong } from '../decide/decisions.js';
import type { Charge } from '../resolve/charges.js';
import type { Reserved } from './shared-reservations.js';

/** Nobody knows when a call will end. The SDKs try twice more, and most answers take less than two such waits. */
const SETTLED_IN_MS = 5 * SECOND;

/** What reservations take of a limit, in the store's whole numbers: these charges, or all that a shared store knows of. */
export function heldBy(charges: Iterable<Charge>, { stateId }: Limit, reserved: Reserved | undefined): number {
  let held = 0;
  for (const { claims } of charges) held += claims.find(({ counter }) => counter.limit.stateId === stateId)?.cost ?? 0;
  return Math.max(held, reserved?.get(stateId) ?? 0);
}

const NONE: ReadonlySet<Charge> = new Set();

/** This process's charges that are only reservations so far, by caller. */
export class Reservations {
  readonly #byScope = new Map<string, Map<string, Set<Charge>>>();

  /** Those of this charge's caller. */
  of({ caller: { counters, key } }: Charge): ReadonlySet<Charge> {
    return this.#byScope.get(counters.scope)?.get(key) ?? NONE;
  }

  add(charge: Charge): void {
    const { counters, key } = charge.caller;
    const byKey = this.#byScope.get(counters.scope) ?? new Map<string, Set<Charge>>();
    this.#byScope.set(counters.scope, byKey.set(key, (byKey.get(key) ?? new Set<Charge>()).add(charge)));
  }

  delete(charge: Charge): void {
    const { counters, key } = charge.caller;
    const byKey = this.#byScope.get(counters.scope);
    const open = byKey?.get(key);
    if (open?.delete(charge) && open.size === 0) byKey!.delete(key);
  }

  /** A call that only reservations stand in the way of should come back when they are settled, and not next month. */
  shortenWait(decided: GroupDecision): GroupDecision {
    const { outcome, charge } = decided.refusal!;
    return outcome === 'refused' && charge.call
      ? refusalAmong(decided.byRule.map((each) => this.#shortened(each)))
      : decided;
  }

  #shortened(decided: RuleDecision): RuleDecision {
    const { charge, reserved } = decided;
    const open = this.of(charge);
    const decisions = decided.decisions.map((decision, at): Decision => {
      const { cost, counter, headroom } = charge.claims[at]!;
      const { unit, scale = 1 } = counter.limit;
      if (decision.retryAfterMs <= SETTLED_IN_MS || unit === 'requests') return decision;
      const held = heldBy(open, counter.limit, reserved);
      const mayFit = decision.used + (cost - held) / scale <= decision.limit;
      const hasOthers = held > 0 || headroom > counter.limit.reserved;
      return hasOthers && mayFit ? { ...decision, retryAfterMs: SETTLED_IN_MS } : decision;
    });
    return { ...decided, decisions, isHeld: decisions.some((each, at) => each !== decided.decisions[at]) };
  }
}
