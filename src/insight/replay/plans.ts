import type { ParsedPolicy } from '../../guard/policy/parse-policy.js';
import type { Rule } from '../../guard/policy/parse-rule.js';
import type { Traffic } from '../logs/traffic.js';

/** The column that stands in for the answers of a plan URL or a `plan` callback, since a replay can ask neither. */
export const LOGGED_PLAN = 'plan';

/**
 * The column of the logs that names each request's plan, if the policy has a use for one. Without a source in the
 * policy, plans may come from `clients` alone, so a field is then read only if the user has named it.
 */
export function planKeyOf({ plan, rules }: ParsedPolicy, isNamed: boolean): string | undefined {
  if (!rules.some(({ plans }) => plans.size > 0)) return undefined;
  if (plan === undefined) return isNamed ? LOGGED_PLAN : undefined;
  return plan.source === 'url' ? LOGGED_PLAN : `${plan.source}:${plan.name}`;
}

/** Why a rule's callers may have other limits than the replay gave them. `listed` are the plans that `clients` gives. */
export function whyPlansAreUnknown(
  rule: Rule,
  policy: ParsedPolicy,
  listed: ReadonlySet<string | undefined>,
  { keys }: Traffic,
): string | undefined {
  const key = planKeyOf(policy, true);
  if (key === undefined) {
    const asksUrl =
      policy.plan?.source === 'url' && rule.by.some(({ source }) => source !== 'ip' && source !== 'global');
    return asksUrl ? 'the plan URL may give callers other limits, and a replay does not ask it' : undefined;
  }
  const isLogged = (keys.get(key)?.texts.length ?? 0) > 1;
  const needsLogs = [...rule.plans.keys()].some((plan) => policy.plan !== undefined || !listed.has(plan));
  if (isLogged || !needsLogs) return undefined;
  return `the logs do not record plans, so only callers in clients have one; if a field holds them, add --field ${key}=NAME`;
}
