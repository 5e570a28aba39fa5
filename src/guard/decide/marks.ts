import type { Claim, Receipt, Store } from '../../stores/store.js';
import { claimOn } from '../billing/ledger.js';
import type { GuardContext } from '../context.js';
import type { Charge } from '../resolve/charges.js';
import { inBackground, NONE } from '../steps.js';
import { expectsRefund, WAIT_FOR_ANSWERS } from './unanswered.js';

// A crowd that succeeds may fill a limit through other processes, whose answers this one cannot see. So on a shared store,
// a charge that may be refunded takes a mark in the same step. That is a lease, which it holds until its answer.

/** A rule that has admitted this many requests without a refund is taken to have none, and stops paying for marks. */
const MARKS_WITHOUT_REFUND = 1000;

/** For each take whose marks are held, those claims and what cancels their timer. */
const held = new WeakMap<Receipt, { readonly marks: readonly Claim[]; cancelTimer(): void }>();

function isMarked(charge: Charge): boolean {
  const { countsFailures, state } = charge.rule;
  if (!expectsRefund(charge) || charge.claims.length === 0) return false;
  return countsFailures || state.isRefundedByHand || state.marked < MARKS_WITHOUT_REFUND;
}

const markAt = ({ claims }: Receipt, { caller: { counters, key } }: Charge): number =>
  claims.findIndex((claim) => claim.key === key && counters.isMark(claim));

/** The claims to add to a take. */
export function markClaims({ shared }: Store, charges: readonly Charge[]): readonly Claim[] {
  if (!shared || !charges.some(isMarked)) return NONE;
  return charges.filter(isMarked).map(({ caller }) => claimOn(caller.counters.marks, caller.key, 1));
}

/** Whether a refused step has found that some process awaits an answer for the charge's key. */
export const showsMarks = (receipt: Receipt, charge: Charge): boolean =>
  (receipt.decisions[markAt(receipt, charge)]?.used ?? 0) > 0;

/** After an allowed take. Its marks last no longer than a wait for answers, so stalling a request escapes no block. */
export function holdMarks(context: GuardContext, charges: readonly Charge[], receipt: Receipt): void {
  if (!context.store.shared || !charges.some(expectsRefund)) return;
  const marked = charges.filter((charge) => markAt(receipt, charge) >= 0);
  if (marked.length === 0) return;
  for (const { rule } of marked) rule.state.marked++;
  const release = (): void => releaseMarks(context, receipt);
  const cancelTimer = context.steadyClock.setTimer(release, WAIT_FOR_ANSWERS.maxWaitMs, { background: true });
  held.set(receipt, { marks: marked.map((charge) => receipt.claims[markAt(receipt, charge)]!), cancelTimer });
}

/** For a take whose leases are all released together. */
export function forgetMarks(receipt: Receipt): void {
  held.get(receipt)?.cancelTimer();
  held.delete(receipt);
}

/** The take's slots stay held, since the work may go on after the answer. */
export function releaseMarks({ store, failed }: GuardContext, receipt: Receipt): void {
  const marks = held.get(receipt)?.marks;
  if (marks === undefined) return;
  forgetMarks(receipt);
  inBackground([store.release(receipt, marks)], failed);
}
