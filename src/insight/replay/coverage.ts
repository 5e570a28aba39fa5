import type { ParsedPolicy } from '../../guard/policy/parse-policy.js';
import type { Rule } from '../../guard/policy/parse-rule.js';
import type { Traffic } from '../logs/traffic.js';
import { whyPlansAreUnknown } from './plans.js';
import type { RouteClasses } from './route-classes.js';

/** A rule that the logs cannot put to the test, or not all of. */
export interface Gap {
  rule: string;
  reason: string;
  /** Whether the rest of the rule was replayed. */
  partly: boolean;
}

/** `listedPlans` are those that the policy's `clients` gives. */
export function gapsIn(
  policy: ParsedPolicy,
  listedPlans: ReadonlySet<string | undefined>,
  traffic: Traffic,
  classes: RouteClasses,
): Gap[] {
  const { rules, shed } = policy;
  const hasStatuses = traffic.statuses.some(Boolean);
  const matched = new Set(classes.all.flatMap(({ rules }) => rules));

  function whyNot(rule: Rule, position: number): string | undefined {
    if (!classes.sawPath && !rule.routes.some(({ isCatchAll }) => isCatchAll)) return 'the logs have no paths';
    if (!matched.has(position)) return `no request matches ${rule.routes.map(({ text }) => text).join(' or ')}`;
    if (rule.readsPrompt || typeof rule.cost === 'string')
      return 'it reads the call or its answer, and the logs have neither';
    for (const { source, text } of rule.by) {
      if (source === 'ip' && traffic.chains.texts.length === 1) return 'the logs have no addresses';
      if (traffic.keys.get(text)?.texts.length !== 1) continue;
      return `the logs do not record ${text}; if a field holds it, add --field ${text}=NAME`;
    }
    if (rule.count && !hasStatuses) return 'it counts by status, and the logs have none';
    return rule.limits.every(isConcurrency) ? IN_FLIGHT : undefined;
  }

  const gaps = rules.flatMap((rule, position): Gap[] => {
    const reason = whyNot(rule, position);
    if (reason) return [{ rule: rule.name, reason, partly: false }];
    const hasConcurrency = [rule.limits, ...rule.plans.values()].flat().some(isConcurrency);
    const reasons = [hasConcurrency && IN_FLIGHT, whyPlansAreUnknown(rule, policy, listedPlans, traffic)].filter(
      Boolean,
    );
    return reasons.length > 0 ? [{ rule: rule.name, reason: reasons.join('; and '), partly: true }] : [];
  });
  return shed ? [...gaps, { rule: 'shed', reason: IN_FLIGHT, partly: false }] : gaps;
}

const IN_FLIGHT = 'concurrency needs to know how long each request ran, and a replayed request ends at once';

function isConcurrency({ kind }: Rule['limits'][number]): boolean {
  return kind === 'concurrency';
}
