import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import { invalid } from '../../core/errors.js';
import { bytesOfEntry, RecentMap } from '../../core/recent-map.js';
import type { Limit } from '../../limits/limit.js';
import { planIn } from '../identity/claims.js';
import { KEY_UNKNOWN } from '../identity/tokens.js';
import type { Terms } from '../policy/clients.js';
import { parseRuleLimits, type Rule } from '../policy/parse-rule.js';
import { Unreadable } from '../reader.js';
import type { ActiveRule } from '../state/active-rule.js';
import type { Incoming } from './incoming.js';
import type { Key } from './keys.js';

/** The limits that a caller has under one rule, and the name under which that appears in events and stats. */
interface Entitlement {
  readonly plan: string;
  readonly limits: readonly Limit[];
}

export const PLAN_UNKNOWN: Unreadable = new Unreadable(503, 'Your plan cannot be looked up at the moment.');

/** Limits that `plan` callbacks have returned, by their JSON. */
const customLimits = new RecentMap<readonly Limit[]>(200_000, bytesOfEntry);

/**
 * The plan that the `plan` callback names, or else the policy's source. `key` is undefined if the request lacks it.
 * It resolves to `KEY_UNKNOWN` if the plan is a claim of a token that cannot be verified yet.
 */
export function planFor(incoming: Incoming, rule: ActiveRule, key: Key | undefined): Awaitable<unknown> {
  const { options } = incoming.context;
  if (options.plan === undefined) return planInSource(incoming, rule, key);
  const asked = incoming.ask((request) => options.plan!(request, rule.name));
  return andThen<unknown, unknown>(asked, (plan) => plan ?? planInSource(incoming, rule, key));
}

function planInSource(incoming: Incoming, rule: ActiveRule, key: Key | undefined): Awaitable<unknown> {
  const { plan } = incoming.setup.policy;
  if (plan === undefined) return undefined;
  if (plan.source === 'url') return key && asksUrl(incoming, rule) ? planAtUrl(incoming, rule, key, false) : undefined;
  if (rule.plans.size === 0) return undefined;
  if (plan.source === 'header') return incoming.header(plan.name);
  return andThen(incoming.claims, (claims): unknown => {
    if (claims instanceof Unreadable) return claims === KEY_UNKNOWN ? claims : undefined;
    return planIn(claims, plan.name, rule.plans);
  });
}

export const asksUrl = ({ setup }: Incoming, { keyIndex }: ActiveRule): boolean =>
  setup.lookups !== undefined && keyIndex >= 0;

/** Null if the key has no plan, and undefined if that is not known. */
export function planAtUrl(incoming: Incoming, rule: ActiveRule, key: Key, isUrgent: boolean): Awaitable<unknown> {
  const sender = rule.by[rule.keyIndex]!.source === 'jwt' ? undefined : (incoming.source?.key ?? '');
  return incoming.setup.lookups!.planOf({ rule, key: key[rule.keyIndex]!, sender, isUrgent });
}

/** A plan's limits with the caller's exceptions. `plan` is what `clients` or a callback said. */
export function entitlementOf(rule: Rule, plan: unknown, { exceptions }: Terms): Entitlement {
  const usual = planOf(rule, plan);
  let { limits } = usual;
  for (const exception of exceptions) limits = exception.applyTo(rule, limits);
  return limits === usual.limits ? usual : { plan: 'custom', limits };
}

/** A plan that the rule does not list gets the rule's own limit. */
function planOf(rule: Rule, plan: unknown): Entitlement {
  if (!plan || typeof plan === 'string') {
    const limits = plan ? rule.plans.get(plan as string) : undefined;
    return limits ? { plan: plan as string, limits } : { plan: 'default', limits: rule.limits };
  }
  if (typeof plan !== 'object' || !('limit' in plan)) {
    throw invalid('plan()', typeof plan, "return a plan's name, { limit }, or nothing");
  }
  const id = `${JSON.stringify(plan.limit)}`;
  return {
    plan: 'custom',
    limits: customLimits.get(id) ?? customLimits.set(id, parseRuleLimits(plan.limit, 'plan().limit')),
  };
}
