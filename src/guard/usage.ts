import { ConfigError } from '../core/errors.js';
import { oneOf } from '../core/options.js';
import type { Decision } from '../limits/decision.js';
import { whileBlocked } from './block.js';
import { Charge } from './charge.js';
import type { LiveRule } from './live-rule.js';
import type { ParsedPolicy } from './parse-policy.js';
import type { CallerKey, Plan } from './types.js';
import { type Origin, originOf, type Setting } from './visit.js';

/** The rules that a call to `usage` or `reset` may concern. */
export interface Lookup {
  readonly setting: Setting;
  readonly policy: ParsedPolicy;
  readonly rules: readonly LiveRule[];
  readonly named: string | undefined;
}

export function checkRuleName(name: string | undefined, { rules }: ParsedPolicy): void {
  if (name === undefined) return;
  const names = rules.map((rule) => rule.name);
  oneOf(name, names, 'rule');
}

export async function usageOf(lookup: Lookup, key: CallerKey, plan: Plan): Promise<Decision[]> {
  const { setting, policy, named } = lookup;
  const { origin, charges } = chargesOf(lookup, key);
  const states = charges
    .filter(({ rule }) => named !== undefined || !rule.shadow)
    .map(async (charge) => {
      const address = charge.ledger === charge.live.state.addresses ? origin?.address : undefined;
      if (!charge.applyClients(policy.clients, address, setting.clock)) charge.applyPlan(plan);
      if (charge.outcome === 'exempt') return [];
      charge.tier = charge.ledger.tier(charge.limits);
      const { decisions } = await setting.store.peek(charge.claims('normal'));
      const blockedMs = decisions[charge.limits.length]?.retryAfterMs ?? 0;
      return decisions.slice(0, charge.limits.length).map((decision) => whileBlocked(decision, blockedMs));
    });
  return (await Promise.all(states)).flat();
}

export async function resetUsage(lookup: Lookup, key: CallerKey): Promise<void> {
  const { setting, policy, named } = lookup;
  const { origin, charges } = chargesOf(lookup, key);
  // One caller's reset must not refill the count that all share.
  const own = charges.filter(({ rule }) => named !== undefined || rule.by[0]!.source !== 'global');
  await Promise.all(
    own.map(async (charge) => {
      const { live, ledger, key, rule } = charge;
      charge.applyClients(policy.clients, origin?.address, setting.clock);
      // Another process may have counted the caller under a plan that this one has not used yet.
      for (const limits of [charge.limits, rule.limits, live.strikes, ...rule.plans.values()]) ledger.tier(limits);
      const claims = ledger.everyClaim(key);
      const isAddress = origin?.address !== undefined;
      if (isAddress && rule.badKeys) claims.push(...live.state.badKeys.tier(rule.badKeys).set.claims(origin.key, 0));
      await setting.store.reset(claims);
      ledger.line.wake(key);
    }),
  );
}

/** A charge for each rule that could count the caller under this key. */
function chargesOf(
  { policy, rules, named }: Lookup,
  key: CallerKey,
): { origin: Origin | undefined; charges: Charge[] } {
  checkRuleName(named, policy);
  const keyless = typeof key === 'object' && key !== null && 'address' in key;
  const values: unknown[] = keyless ? [key.address] : [key].flat();
  const texts = values.map((value) => (typeof value === 'string' || typeof value === 'number' ? `${value}` : ''));
  if (texts.length === 0 || texts.includes('')) {
    throw new ConfigError('Invalid key: use text, a list of texts, or { address }.', { option: 'key' });
  }
  // Networks appear in events and stats with their length.
  const read = (text: string): Origin => originOf(text.replace(/\/\d+$/, ''), policy.ipv6Prefix);
  const origin = texts.length === 1 ? read(texts[0]!) : undefined;
  const charges = rules.flatMap((live) => {
    const { by, name } = live.rule;
    if (named !== undefined && name !== named) return [];
    const charge = new Charge(live);
    if (by[0]!.source === 'global') charge.identify(['all']);
    else if (keyless) charge.key = origin!.key;
    else if (by.length !== texts.length || (live.keyIndex < 0 && origin?.address === undefined)) return [];
    else
      charge.identify(by.map((part, at) => (part.source === 'ip' ? read(texts[at]!).key : part.normalise(texts[at]!))));
    return charge;
  });
  if (charges.length > 0) return { origin, charges };
  const sources = rules
    .filter(({ rule }) => (named ?? rule.name) === rule.name)
    .map(({ rule }) => rule.by.map(({ text }) => text).join(' + '));
  const message = `Invalid key: it fits no rule. Give a value for ${[...new Set(sources)].slice(0, 5).join(', or ')}.`;
  throw new ConfigError(message, { option: 'key' });
}
