import { isLease } from '../../stores/store.js';
import type { Rule } from '../policy/parse-rule.js';
import type { Charge } from '../resolve/charges.js';
import type { Unanswered } from '../state/counters.js';
import type { RuleDecision } from './decisions.js';

// A rule that counts failures charges first and refunds a success. So its limit can be spent by requests that will all
// succeed, as when a class logs in from one address. A request that finds it so waits for their answers.

/** Long enough for a crowd's password hashes. Whoever still finds no room is refused, so stalling escapes no block. */
export const WAIT_FOR_ANSWERS: NonNullable<Rule['queue']> = { size: 1000, maxWaitMs: 5000 };

/** Refunds by hand may be rare, and are waited for only where a refusal would lead to a block. */
export const expectsRefund = ({ rule }: Charge): boolean =>
  !rule.shadow && (rule.countsFailures || (rule.block !== undefined && rule.state.canBeRefundedByHand));

const unansweredOf = ({ caller }: Charge): Unanswered | undefined => caller.counters.unanswered?.get(caller.key);

/** Notes the charges of an allowed take. */
export function awaitAnswer(charges: readonly Charge[]): void {
  for (const charge of charges) {
    if (!expectsRefund(charge)) continue;
    const { counters, key } = charge.caller;
    const unanswered = unansweredOf(charge) ?? { charges: new Set(), refunds: 0 };
    unanswered.charges.add(charge);
    counters.unanswered ??= new Map();
    counters.unanswered.set(key, unanswered);
  }
}

export function noteRefund(charge: Charge): void {
  const unanswered = unansweredOf(charge);
  if (unanswered?.charges.has(charge)) unanswered.refunds++;
}

/** Gives a test of whether a request with the same key has been refunded since this call. */
export function watchRefunds(charge: Charge): () => boolean {
  const unanswered = unansweredOf(charge);
  const before = unanswered?.refunds;
  return () => unanswered?.refunds !== before;
}

/** The charge has been refunded, or now stays. */
export function stopAwaiting(charge: Charge): void {
  const { counters, key } = charge.caller;
  const charges = unansweredOf(charge)?.charges;
  if (!charges?.delete(charge)) return;
  if (charges.size === 0) counters.unanswered!.delete(key);
  counters.wake(key);
}

/** Whether an answer may yet lift the rule's refusal. No refund frees a slot. */
export function mayBeLifted(refused: RuleDecision): boolean {
  const { charge, decisions, hasMarks } = refused;
  if (!hasMarks && unansweredOf(charge) === undefined) return false;
  if (decisions.some(({ allowed }, index) => !allowed && isLease(charge.claims[index]!))) return false;
  if (charge.rule.countsFailures || charge.rule.state.isRefundedByHand) return true;
  // The application may never refund. Its rule must not become a queue, so nobody waits whom time alone would admit.
  return outlastsWait(refused);
}

/** Whether time alone would not lift the refusal within a wait for answers. */
export const outlastsWait = ({ decisions }: RuleDecision): boolean =>
  decisions.some(({ retryAfterMs }) => retryAfterMs > WAIT_FOR_ANSWERS.maxWaitMs);
