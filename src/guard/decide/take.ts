import type { Decision } from '../../limits/decision.js';
import type { Claim, Receipt } from '../../stores/store.js';
import { reservedBy } from '../billing/shared-reservations.js';
import type { Charge } from '../resolve/charges.js';
import type { Outcome } from '../types.js';
import { blockClaim, blocks, whileBlocked } from './blocks.js';
import { type RuleDecision, ruleDecision } from './decisions.js';
import { showsMarks } from './marks.js';

// The claims of several rules travel to the store as one list, and their decisions come back as one.
// These two functions are all that knows the order.

/** The claims of one all-or-nothing step: each charge's own, and then that on its block. */
export function claimsOf(charges: readonly Charge[]): readonly Claim[] {
  if (charges.length === 1 && charges[0]!.rule.block === undefined) return charges[0]!.claims;
  const claims: Claim[] = [];
  for (const charge of charges) {
    for (const claim of charge.claims) claims.push(claim);
    if (blocks(charge)) claims.push(blockClaim(charge));
  }
  return claims;
}

/** What a step on `claimsOf(charges)` means for each charge. Claims that follow those are passed over. */
export function decisionsByRule(charges: readonly Charge[], receipt: Receipt): readonly RuleDecision[] {
  const { allowed, decisions } = receipt;
  const only = charges[0]!;
  if (charges.length === 1 && only.claims.length === decisions.length)
    return [judged(only, allowed, decisions, undefined)];
  let read = 0;
  const next = (): Decision => decisions[read++]!;
  return charges.map((charge) => {
    const decided = judged(charge, allowed, charge.claims.map(next), blocks(charge) ? next() : undefined);
    return decided.outcome === 'refused' && showsMarks(receipt, charge) ? { ...decided, hasMarks: true } : decided;
  });
}

function judged(
  charge: Charge,
  isAllowed: boolean,
  taken: readonly Decision[],
  block: Decision | undefined,
): RuleDecision {
  if (taken.length === 0) return ruleDecision(charge, 'exempt', taken);
  const own = charge.allowance.present?.(taken) ?? taken;
  const decided = isAllowed ? ruleDecision(charge, 'allowed', own) : notAllowed(charge, own, block);
  return charge.allowance.sharedReservations ? { ...decided, reserved: reservedBy(charge.claims, taken) } : decided;
}

function notAllowed(charge: Charge, own: readonly Decision[], block: Decision | undefined): RuleDecision {
  const blockedMs = block?.retryAfterMs ?? 0;
  const shown = blockedMs === 0 ? own : own.map((decision) => whileBlocked(decision, blockedMs));
  return ruleDecision(charge, refusalIn(own, blockedMs), shown);
}

/** Undefined if the rule itself had room. */
function refusalIn(own: readonly Decision[], blockedMs: number): Outcome | undefined {
  let outcome: Outcome | undefined;
  for (const { allowed, retryAfterMs, unavailable } of own) {
    if (retryAfterMs === Infinity) return 'too-large';
    if (!allowed) outcome = unavailable ? 'unavailable' : 'refused';
  }
  return blockedMs > 0 ? 'blocked' : outcome;
}
