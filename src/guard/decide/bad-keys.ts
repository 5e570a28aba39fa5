import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import { isLease } from '../../stores/store.js';
import { countsReservation } from '../billing/shared-reservations.js';
import { type Charge, chargeOf } from '../resolve/charges.js';
import type { Incoming } from '../resolve/incoming.js';
import type { ActiveRule } from '../state/active-rule.js';
import { flattened, mapInOrder } from '../steps.js';
import { type GroupDecision, type NewKey, type RuleDecision, ruleDecision } from './decisions.js';

// Each invented key would get a fresh limit. So the first request with a key, if the application rejects it, counts
// against the address, and an address that has spent its `badKeys` limit can try no new keys. Other errors may come
// before the application has looked at the key, so they leave it new.

/** Whether a refusal by the application would show the key to be invented. */
export function isUnproven({ isUnlisted, rule, caller }: Charge): boolean {
  return isUnlisted && rule.badKeys !== undefined && rule.state.standingOf(caller.key) !== 'good';
}

const isDoubtful = ({ rule, caller }: Charge): boolean => rule.state.standingOf(caller.key) === 'doubtful';

/** Whether the rule's key can be judged before the rule is decided, since no function has a say in it. */
export const canBeScreened = ({ badKeys, shadow, by }: ActiveRule): boolean =>
  badKeys !== undefined && !shadow && by.every(({ source }) => source !== 'function');

/** A caller that hangs up before the answer has proved nothing, and could otherwise invent keys for free. */
export const rejectsKey = (status: number | undefined): boolean =>
  status === 401 || status === 403 || status === undefined;

/** The claims of an address on the rule's `badKeys`. */
export function penaltyFor(rule: ActiveRule, address: string): Charge {
  return chargeOf(rule, rule.state.badKeys.caller(address), rule.badKeys ?? []);
}

/**
 * Looks which of the unproven keys are new. A key's own usage answers that, so that processes on one store agree,
 * and nothing is written for a key that is then refused.
 */
export function findNewKeys({ source, context }: Incoming, unproven: readonly Charge[]): Awaitable<readonly NewKey[]> {
  if (source === null) return [];
  const look = (charge: Charge): Awaitable<NewKey[]> => {
    const penalty = penaltyFor(charge.rule, source.key);
    const claims = penalty.claims.concat(charge.allowance.set.claims(charge.caller.key, 0));
    return andThen(context.store.peek(claims), ({ decisions }) => {
      const ofKey = [...decisions];
      const ofAddress = ofKey.splice(0, penalty.claims.length);
      if (ofKey.some(({ used }) => used > 0) && !isDoubtful(charge)) return [];
      const outcome = ofAddress.every(({ allowed, unavailable }) => allowed || unavailable) ? undefined : 'bad-keys';
      return [{ charge, penalty: { ...ruleDecision(penalty, outcome, ofAddress), plan: charge.plan } }];
    });
  };
  return andThen(mapInOrder(unproven, look), flattened);
}

/** Learns from the application's answer. Returns the store's steps. */
export function judgeKeys(
  incoming: Incoming,
  { byRule, newKeys }: GroupDecision,
  status: number | undefined,
): unknown[] {
  const { store } = incoming.context;
  if (rejectsKey(status)) {
    if (byRule.length === 0) return newKeys.map(({ charge }) => judgeScreened(incoming, charge));
    const firsts = newKeys.filter(
      (each) => endDoubt(each.charge) || wasFirst(byRule.find(({ charge }) => charge === each.charge)!),
    );
    return firsts.map(({ penalty }) => store.charge(penalty.charge.claims));
  }
  for (const { charge } of byRule) {
    // The application may never have looked at an alternative.
    if (!isUnproven(charge) || charge.isAlternative) continue;
    const { rule, caller } = charge;
    if (status! < 400) rule.state.setStanding(caller.key, 'good');
    else if (newKeys.some((each) => each.charge === charge)) rule.state.setStanding(caller.key, 'doubtful');
  }
  return [];
}

/** Returns whether the key was in doubt, so that only one of its rejections counts. */
function endDoubt(charge: Charge): boolean {
  if (!isDoubtful(charge)) return false;
  charge.rule.state.setStanding(charge.caller.key, undefined);
  return true;
}

/**
 * A key that is still new was turned down before its rule was decided. It is charged now, so that it counts against
 * the address only once, as any other does.
 */
function judgeScreened(incoming: Incoming, charge: Charge): Awaitable<unknown> {
  const spending = charge.claims.filter((claim) => !isLease(claim) && !countsReservation(claim));
  return andThen(findNewKeys(incoming, [charge]), ([still]) => {
    if (still === undefined) return undefined;
    endDoubt(charge);
    return incoming.context.store.charge([...still.penalty.charge.claims, ...spending]);
  });
}

/** On a shared store, several requests may all have found the key unused. Only one take left nothing but its own cost. */
function wasFirst({ charge, decisions }: RuleDecision): boolean {
  const { limits } = charge.allowance.set;
  return decisions.every(({ used }, index) => used <= charge.claims[index]!.cost / (limits[index]!.scale ?? 1));
}
