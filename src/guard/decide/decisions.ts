import { type Decision, tightest } from '../../limits/decision.js';
import type { Receipt } from '../../stores/store.js';
import type { ShownLimits } from '../../wire/write-headers.js';
import type { Reserved } from '../billing/shared-reservations.js';
import type { Charge } from '../resolve/charges.js';
import type { ActiveRule } from '../state/active-rule.js';
import { flattened, NONE } from '../steps.js';
import type { Outcome } from '../types.js';
import type { RuleResult } from '../verdict.js';

/** What was decided on one charge: its outcome, and the state of each of its limits. */
export interface RuleDecision extends RuleResult, ShownLimits {
  readonly rule: ActiveRule;
  readonly charge: Charge;
  /** Whether a limit that refused may have room once the caller's other calls are settled. */
  readonly isHeld?: boolean;
  /** Whether the store shows charges of this key that await their answers, in any process. */
  readonly hasMarks?: boolean;
  /** Set on a store that processes share. */
  readonly reserved?: Reserved;
}

/** A key that no answer has accepted or rejected, as far as the store remembers. */
export interface NewKey {
  readonly charge: Charge;
  readonly isUsed: boolean;
  /** What the address pays if the key turns out to be bad, and whether it can still afford that. */
  readonly penalty: RuleDecision;
  /** Leaves the place that it holds until its answer. */
  readonly leave?: () => void;
}

/** The all-or-nothing decision on some charges: those of enforced rules, or those of one shadow rule. */
export interface GroupDecision {
  readonly byRule: readonly RuleDecision[];
  /** The rule that decided a refusal. */
  readonly refusal: RuleDecision | undefined;
  /** The tightest limit. Undefined if there was none. */
  readonly binding: Decision | undefined;
  /** Set if the request was charged. */
  readonly receipt: Receipt | undefined;
  /** The keys that were new to the store. */
  readonly newKeys: readonly NewKey[];
  /** Set if a new key was refused for its address's bad keys. */
  readonly barredKey?: Charge;
  /** Set if the request passed only as a preflight: the place that it took in its address's allowance for those. */
  readonly sparePlace: Receipt | undefined;
}

export const NOTHING_DECIDED: GroupDecision = {
  byRule: [],
  refusal: undefined,
  binding: undefined,
  receipt: undefined,
  newKeys: [],
  sparePlace: undefined,
};

export function ruleDecision(
  charge: Charge,
  outcome: Outcome | undefined,
  decisions: readonly Decision[],
): RuleDecision {
  return { rule: charge.rule, plan: charge.plan, outcome, charge, adverts: charge.allowance.adverts, decisions };
}

/** A refusal that no limit's arithmetic explains. Nobody knows when to come back, so it suggests a second. */
export function turnedAway(name: string, limit: number): Decision {
  return { allowed: false, name, limit, used: limit, remaining: 0, resetMs: 1000, retryAfterMs: 1000, delayMs: 0 };
}

/** The refusal of `charges` on the grounds of `refusal` alone, which takes the place of its rule's decision. */
export function refusedBy(refusal: RuleDecision, charges: readonly Charge[], binding: Decision): GroupDecision {
  const others = charges
    .filter(({ rule }) => rule !== refusal.rule)
    .map((charge) => ruleDecision(charge, undefined, []));
  return { ...NOTHING_DECIDED, byRule: [refusal, ...others], refusal, binding };
}

/** The refusal of `charges` for a reason that is none of `charge`'s limits. */
export function refusedAs(outcome: Outcome, charge: Charge, charges: readonly Charge[]): GroupDecision {
  return refusedBy(ruleDecision(charge, outcome, NONE), charges, turnedAway(charge.rule.name, 0));
}

/** The refusal by the tightest of these rules. */
export function refusalAmong(byRule: readonly RuleDecision[]): GroupDecision {
  const binding = bindingOf(byRule)!;
  const refusal = byRule.length === 1 ? byRule[0] : byRule.find(({ decisions }) => decisions.includes(binding));
  return { byRule, refusal, binding, receipt: undefined, newKeys: NOTHING_DECIDED.newKeys, sparePlace: undefined };
}

/** The tightest limit of these rules. */
export function bindingOf(byRule: readonly ShownLimits[]): Decision | undefined {
  const decisions = byRule.length === 1 ? byRule[0]!.decisions : flattened(byRule.map((each) => each.decisions));
  return decisions.length === 0 ? undefined : tightest(decisions);
}
