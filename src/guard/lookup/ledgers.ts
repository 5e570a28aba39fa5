import type { Ledger } from '../billing/ledger.js';
import type { ActiveRule } from '../state/active-rule.js';
import type { Counters } from '../state/counters.js';
import type { Lookup } from './find.js';

/** A quota that callers may have used under a rule. */
export interface KnownLedger {
  readonly ledger: Ledger;
  /** Whether it is only some callers' own, given by a plan URL or callback. */
  readonly isGranted: boolean;
}

/** Plans count in one state. But a plan, an exception or a raise may bring a quota that this process has not seen used. */
export async function everyLedger(lookup: Lookup, rule: ActiveRule, counters: Counters): Promise<KnownLedger[]> {
  const { context, policy, controls } = lookup;
  const raised = controls.grants(controls.table.inForce(context.clock.now()), rule).map(({ exception }) => exception!);
  const exceptions = [...new Set([...policy.clients.withQuotas, ...raised])].filter(({ hasQuota }) => hasQuota);
  const lists = [rule.limits, ...rule.plans.values(), ...exceptions.map((each) => each.applyTo(rule, rule.limits))];
  const granted = await rule.state.grantedQuotas.read();
  for (const limits of [...lists, ...granted]) counters.allowance(limits);
  const stated = new Set(lists.flat().map(({ stateId }) => stateId));
  return counters.ledgers.map((ledger) => ({ ledger, isGranted: !stated.has(ledger.quota.stateId) }));
}
