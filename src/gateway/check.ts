import { parseClients } from '../guard/parse-clients.js';
import { parsePolicy } from '../guard/parse-policy.js';
import { type RuleSummary, summariseRule } from './limits-summary.js';
import { type Flags, withSetup } from './setup.js';
import { createStore } from './store.js';

export interface PolicyCheck {
  ok: true;
  file: string;
  rules: (RuleSummary & { shadow: boolean })[];
  clients: number;
  /** What is valid but worth a look. */
  notes: string[];
}

/** Checks a file as `serve` would, without listening or connecting. Throws a `ConfigError` for the first fault. */
export function checkPolicyFile(file: string, flags: Flags): Promise<PolicyCheck> {
  return withSetup(file, flags, async (settings, policy) => {
    await createStore(settings.store);
    const { rules } = parsePolicy(policy);
    const clients = parseClients(policy.clients ?? [], rules);
    const ended = clients.flatMap(({ endsAt }, index) => (endsAt <= Date.now() ? `clients[${index}]` : []));
    return {
      ok: true,
      file,
      rules: rules.map((rule) => ({ ...summariseRule(rule), shadow: rule.shadow })),
      clients: clients.length,
      notes: ended.length > 0 ? [`Past their "until", and so without effect: ${ended.join(', ')}.`] : [],
    };
  });
}
