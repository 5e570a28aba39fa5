import type { Awaitable } from '../../core/async/awaitable.js';
import { invalid } from '../../core/errors.js';
import { checkKeys, wholeNumber } from '../../core/options.js';
import { settle } from '../../limiter/settle.js';
import { amountOf, checkCost, DOLLARS, withWholeDollars } from '../../limits/cost.js';
import type { Cost } from '../../limits/limit.js';
import { type Claim, isLease } from '../../stores/store.js';
import { countsReservation } from '../billing/shared-reservations.js';
import { wakeQueues } from '../decide/queues.js';
import { noteRefund } from '../decide/unanswered.js';
import type { Charge } from '../resolve/charges.js';
import type { RequestRecord } from './record.js';

// Changes to what an admitted request was charged. Each function returns the store's steps.

/** Takes back the chosen charges, whether or not they have been settled. A slot stays held until the work ends. */
export function refund(record: RequestRecord, isChosen: (charge: Charge) => boolean): Awaitable<void>[] {
  record.charges.filter(isChosen).forEach(noteRefund);
  return correct(record, isChosen, () => 0);
}

/** Takes back the charges under one rule, or under all. */
export function refundByHand(record: RequestRecord, name: string | undefined): Awaitable<void>[] {
  const chosen = record.charges.filter(({ rule }) => (name ?? rule.name) === rule.name);
  for (const { rule } of chosen) rule.state.isRefundedByHand = true;
  return refund(record, (charge) => chosen.includes(charge));
}

/** Applies a cost by unit to the rules that count its units, and a bare number to the rules that state a cost. */
export function settleCost(
  record: RequestRecord | undefined,
  actual: Cost,
  rule: string | undefined,
): Awaitable<void>[] {
  const all = record?.charges ?? [];
  const named = all.filter((charge) => charge.claims.length > 0 && (rule === undefined || charge.rule.name === rule));
  const priced = named.filter((charge) => charge.rule.cost !== undefined);
  const chosen = priced.length > 0 ? priced : named;
  const units = chosen.flatMap(({ allowance }) => allowance.set.units);
  checkActualCost(withWholeDollars(actual, units.every((unit) => unit === DOLLARS) ? [DOLLARS] : []) as Cost, chosen);
  if (record === undefined) return [];
  // The first charge comes to stand for the whole cost, so a remainder goes to zero.
  const remainders = chosen.flatMap(({ isRemainder, claims }) => (isRemainder ? claims : []));
  const nothing = typeof actual === 'number' ? 0 : Object.fromEntries(Object.keys(actual).map((unit) => [unit, 0]));
  const amountFor = (claim: Claim): number =>
    record.corrected.get(claim) ??
    amountOf(remainders.includes(claim) ? nothing : actual, claim.counter.limit, claim.cost);
  return correct(record, (charge) => chosen.includes(charge), amountFor);
}

function checkActualCost(actual: Cost, charges: readonly Charge[]): void {
  if (typeof actual !== 'object' || actual === null) {
    wholeNumber(actual, 0, 'actual cost');
    for (const { allowance } of charges) checkCost(actual, allowance.set.units, 'actual cost');
    return;
  }
  for (const unit in actual) wholeNumber(actual[unit], 0, `actual cost.${unit}`);
  if (charges.length === 0) return;
  const units = charges.flatMap(({ rule, allowance }) => [...rule.units, ...allowance.set.units]);
  checkKeys(actual, [...new Set([...units, 'requests'])], 'actual cost');
  if (Object.keys(actual).length === 0) throw invalid('actual cost', actual, 'give an amount for at least one unit');
}

/** Undefined leaves a claim as it stands, and open to a later correction. */
export type AmountFor = (claim: Claim, charge: Charge) => number | undefined;

/** Sets each claim of the chosen charges to an amount, which is then no reservation any more. */
export function correct(
  record: RequestRecord,
  isChosen: (charge: Charge) => boolean,
  amountFor: AmountFor,
): Awaitable<void>[] {
  const { store, clock } = record.incoming.context;
  const steps: Awaitable<void>[] = [];
  for (const { receipt, byRule } of record.groups) {
    const chosen = byRule.filter(({ charge }) => isChosen(charge));
    if (receipt === undefined || chosen.length === 0) continue;
    const { corrected } = record;
    const standing = (claim: Claim): number => corrected.get(claim) ?? claim.cost;
    const before = receipt.claims.map(standing);
    for (const { charge } of chosen) {
      for (const claim of charge.claims) {
        const amount = isLease(claim) ? undefined : countsReservation(claim) ? 0 : amountFor(claim, charge);
        if (amount !== undefined) corrected.set(claim, amount);
      }
    }
    // The ledger enters a late debt in the period that admitted the request. The quota would count it again, in the next.
    const ended = chosen.flatMap(({ charge }) => charge.allowance.onEndedPeriods(charge.claims, clock.now()));
    const actual = receipt.claims.map((claim, at) =>
      ended.includes(claim) ? Math.min(standing(claim), before[at]!) : standing(claim),
    );
    steps.push(settle(store, receipt, actual, before));
    wakeQueues(chosen);
  }
  return steps;
}
