import type { Decision } from '../../limits/decision.js';
import { fromStore } from '../../stores/store.js';
import type { Ledger } from '../billing/ledger.js';
import { penaltyFor } from '../decide/bad-keys.js';
import { limitsOfBlock } from '../decide/blocks.js';
import type { RuleDecision } from '../decide/decisions.js';
import { claimsOf, decisionsByRule } from '../decide/take.js';
import { type Charge, chargeOf } from '../resolve/charges.js';
import { entitlementOf } from '../resolve/plans.js';
import { inOwnUnit } from '../state/allowance.js';
import type { CallerKey, Plan } from '../types.js';
import { fitsNoRule } from './caller-key.js';
import { type Found, findCallers, type Lookup } from './find.js';
import { everyLedger } from './ledgers.js';

export type Period = 'current' | 'previous';

export async function usageOf(lookup: Lookup, key: CallerKey, plan: Plan, period: Period): Promise<Decision[]> {
  const states = (await find(lookup, key))
    .filter(({ rule, terms }) => !terms.exempt && (lookup.named !== undefined || !rule.shadow))
    .map(async (found) => {
      const charge = await chargeFor(lookup, found, plan);
      return period === 'current' ? (await peek(lookup, charge)).decisions : previousUsage(lookup, charge);
    });
  return (await Promise.all(states)).flat();
}

/** The caller's quotas of today, and then any others that it used on an earlier plan. */
async function previousUsage(lookup: Lookup, { rule, caller, allowance }: Charge): Promise<Decision[]> {
  const now = lookup.context.clock.now();
  const { ledgers = [] } = allowance;
  const read = async (each: Ledger): Promise<Decision> => inOwnUnit(await each.previous(caller.key, now), each.quota);
  const own = await Promise.all(ledgers.map(read));
  const others = (await everyLedger(lookup, rule, caller.counters))
    .filter(({ ledger }) => !ledgers.some(({ quota }) => quota.stateId === ledger.quota.stateId))
    .map(async ({ ledger }) => {
      const { unit, calendar } = ledger.quota;
      return { ...(await read(ledger)), name: `${unit}/${calendar!.period}`, allowed: false, limit: 0, remaining: 0 };
    });
  return [...own, ...(await Promise.all(others)).filter(({ used }) => used > 0)];
}

/** A charge of one on the caller's limits. `plan` holds unless `clients` names one. */
export async function chargeFor({ lookups }: Lookup, { rule, caller, terms, key }: Found, plan: Plan): Promise<Charge> {
  const named = terms.plan ?? plan ?? (key && (await lookups?.planOf({ rule, key, sender: undefined })));
  const entitlement = entitlementOf(rule, named, terms);
  return { ...chargeOf(rule, caller, entitlement.limits), plan: entitlement.plan };
}

/** How the charge would fare. Rejects during an outage. */
export async function peek({ context }: Lookup, charge: Charge): Promise<RuleDecision> {
  await charge.allowance.wholeDollars?.move(charge.caller.key);
  return decisionsByRule([charge], fromStore(await context.store.peek(claimsOf([charge]))))[0]!;
}

export async function resetUsage(lookup: Lookup, key: CallerKey): Promise<void> {
  await resetCallers(lookup, await find(lookup, key), true);
}

/** Calendar quotas are what is billed, so they are kept unless `withQuotas` is set. */
export async function resetCallers(lookup: Lookup, found: readonly Found[], withQuotas: boolean): Promise<void> {
  const resets = found
    // One caller's reset must not refill the count that all share.
    .filter(({ rule }) => lookup.named !== undefined || rule.by[0]!.source !== 'global')
    .map(async ({ rule, caller: { counters, key }, terms, source }) => {
      // Another process may have counted the caller under a plan that this one has not used yet.
      const granted = ['default', ...rule.plans.keys()].map((plan) => entitlementOf(rule, plan, terms).limits);
      for (const limits of [rule.limits, ...rule.plans.values(), ...granted, ...limitsOfBlock(rule)])
        await counters.allowance(limits).wholeDollars?.move(key);
      const penalty = source === undefined ? [] : penaltyFor(rule, source.key).claims;
      const own = counters.everyClaim(key).filter(({ counter }) => withQuotas || !counter.limit.calendar);
      await lookup.context.store.reset([...own, ...penalty]);
      counters.wake(key);
    });
  await Promise.all(resets);
}

async function find(lookup: Lookup, key: CallerKey): Promise<Found[]> {
  await lookup.replica.catchUp();
  const found = await findCallers(lookup, key);
  if (found.length === 0) throw fitsNoRule([lookup]);
  return found;
}
