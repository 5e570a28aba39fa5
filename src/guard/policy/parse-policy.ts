import { ConfigError, invalid } from '../../core/errors.js';
import { checkKeys } from '../../core/options.js';
import { parseLimits } from '../../limits/parse.js';
import { TOKEN } from '../../rules/key-source.js';
import { type ProxyTrust, parseProxyTrust } from '../../rules/proxy-trust.js';
import { type HeaderStyle, parseHeaderStyles } from '../../wire/write-headers.js';
import { Clients } from './clients.js';
import type { Policy, PolicyOptions, RuleOptions } from './options.js';
import { CLIENT_KEYS, clientParser } from './parse-clients.js';
import { IDENTITY_KEYS, type Jwt, type PlanSource, parseJwt, parsePlanSource } from './parse-identity.js';
import { PRICE_KEYS, type Prices, parsePrices } from './parse-prices.js';
import { type KnownLimits, parseRule, RULE_KEYS, type Rule } from './parse-rule.js';
import { parseShed, SHED_KEYS, type Shed } from './parse-shed.js';

/** A policy that has been checked. It holds no state. */
export interface ParsedPolicy {
  readonly rules: readonly Rule[];
  /** Whether some rule has a `body:` key, or reads a prompt. */
  readonly hasBodyKeys: boolean;
  readonly hasPrompts: boolean;
  readonly clients: Clients;
  readonly shed: Shed | undefined;
  readonly jwt: Jwt | undefined;
  readonly plan: PlanSource | undefined;
  readonly prices: Prices;
  readonly trust: ProxyTrust | undefined;
  /** Whether the policy is silent on proxies, so that the framework's own setting counts. */
  readonly followsFramework: boolean;
  /** In lower case. */
  readonly addressHeader: string | undefined;
  readonly ipv6Prefix: number;
  readonly headers: readonly HeaderStyle[];
}

/** The keys that each object of a policy may have. */
export const POLICY_KEYS = {
  policy: [
    'rules',
    'clients',
    'shed',
    'jwt',
    'plan',
    'prices',
    'trustProxy',
    'addressHeader',
    'ipv6Prefix',
    'headers',
    'version',
    '$schema',
  ],
  shed: SHED_KEYS,
  client: CLIENT_KEYS,
  price: PRICE_KEYS,
  ...IDENTITY_KEYS,
  ...RULE_KEYS,
} as const;

const MOST_RULES = 10_000;
/** About a millisecond's work. */
const CLIENTS_PER_STEP = 500;

/** Checks a whole policy. Each `ConfigError` has the path of the value, such as `rules[0].limit`, as its `option`. */
export function parsePolicy(policy: Policy<never>): ParsedPolicy {
  const steps = parsePolicyInSteps(policy);
  for (let step = steps.next(); ; step = steps.next()) if (step.done) return step.value;
}

/** `parsePolicy` with pauses, in which a server can go on answering while it reads a long list of clients. */
export function* parsePolicyInSteps(policy: Policy<never>): Generator<void, ParsedPolicy> {
  const spec = withRules(policy);
  if ((spec.version ?? 1) !== 1) throw invalid('version', spec.version, 'this release of ratepact reads version 1');
  if (spec.rules === undefined && spec.shed === undefined) {
    throw new ConfigError('The policy needs rules, as in { rules: [{ limit: "100/min" }] }.', { option: 'rules' });
  }
  const specs = listOf(spec.rules, MOST_RULES, 'rules');
  const known: KnownLimits = new Map();
  const rules = withDistinctNames(Array.from(specs, (rule, index) => parseRule(rule, `rules[${index}]`, known)));
  const ipv6Prefix = spec.ipv6Prefix ?? 56;
  if (!Number.isInteger(ipv6Prefix) || ipv6Prefix < 16 || ipv6Prefix > 128) {
    throw invalid('ipv6Prefix', ipv6Prefix, 'use a number of bits from 16 to 128, such as 56 or 64');
  }
  const trust = parseProxyTrust(spec.trustProxy, 'trustProxy');
  if (spec.addressHeader !== undefined && trust === undefined) {
    throw invalid(
      'addressHeader',
      spec.addressHeader,
      "set the policy's trustProxy too, to name the proxy that writes it",
    );
  }
  const shed = spec.shed === undefined ? undefined : parseShed(spec.shed);
  const plan = spec.plan === undefined ? undefined : parsePlanSource(spec.plan);
  if (spec.jwt === undefined) refuseClaims(shed?.tenants ? [...rules, shed.tenants] : rules, plan);
  const [clients, parseClient] = [new Clients(rules), clientParser(rules)];
  const entries = listOf(spec.clients, Infinity, 'clients');
  for (let index = 0; index < entries.length; index++) {
    clients.add(parseClient(entries[index]!, index));
    if (index % CLIENTS_PER_STEP === 0) yield;
  }
  const hasPrompts = rules.some(({ readsPrompt }) => readsPrompt);
  return {
    rules,
    hasBodyKeys: rules.some(({ by, readsPrompt }) => readsPrompt || by.some(({ source }) => source === 'body')),
    hasPrompts,
    clients,
    shed,
    jwt: spec.jwt === undefined ? undefined : parseJwt(spec.jwt, hasPrompts),
    plan,
    prices: parsePrices(spec.prices, rules),
    trust,
    followsFramework: spec.trustProxy === undefined,
    addressHeader: spec.addressHeader === undefined ? undefined : parseHeaderName(spec.addressHeader, 'addressHeader'),
    ipv6Prefix,
    headers: parseHeaderStyles(spec.headers, 'headers'),
  };
}

function refuseClaims(rules: readonly Rule[], plan: PlanSource | undefined): void {
  const rule = rules.find(({ by }) => by.some(({ source }) => source === 'jwt'));
  if (rule === undefined && plan?.source !== 'jwt') return;
  const remedy =
    'so the policy needs jwt to verify tokens with, as in jwt: { jwks: "https://id.example/jwks.json", audience: "api" }';
  const [user, option] = rule ? [`Rule "${rule.name}"`, `${rule.option}.by`] : ['The plan', 'plan'];
  throw new ConfigError(`${user} goes by a claim, ${remedy}.`, { option });
}

function withRules(policy: Policy<never>): PolicyOptions {
  const isObject = typeof policy === 'object' && policy !== null && !Array.isArray(policy);
  if (!isObject || ['rate', 'quota', 'concurrency'].some((form) => form in policy)) {
    // Checked here too, so that an error does not speak of rules that the user never wrote.
    parseLimits(policy, 'limit');
    return { rules: [{ limit: policy } as RuleOptions] };
  }
  const misplaced = RULE_KEYS.rule.find((key) => key in policy);
  if (misplaced) {
    const message = `"${misplaced}" belongs in a rule, as in { rules: [{ limit: "100/min", by: "header:x-api-key" }] }.`;
    throw new ConfigError(message, { option: `policy.${misplaced}` });
  }
  checkKeys(policy, POLICY_KEYS.policy, 'policy');
  return policy as PolicyOptions;
}

/** The value is not shown, since `clients` holds keys. */
function listOf<Item>(list: readonly Item[] | undefined, most: number, option: string): readonly Item[] {
  if (list === undefined || list === null) return [];
  if (!Array.isArray(list)) throw new ConfigError(`Invalid ${option}: use a list.`, { option });
  if (list.length > most) throw new ConfigError(`Invalid ${option}: list at most ${most}.`, { option });
  return list;
}

function withDistinctNames(rules: readonly Rule[]): Rule[] {
  const uses = new Map<string, number>();
  for (const { name, option } of rules.filter(({ isNamed }) => isNamed)) {
    if (uses.has(name)) throw invalid(`${option}.name`, name, 'another rule has this name; give each its own');
    uses.set(name, 1);
  }
  return rules.map((rule) => {
    if (rule.isNamed) return rule;
    const count = (uses.get(rule.name) ?? 0) + 1;
    uses.set(rule.name, count);
    return count === 1 ? rule : { ...rule, name: `${rule.name} #${count}` };
  });
}

function parseHeaderName(value: unknown, option: string): string {
  if (typeof value === 'string' && TOKEN.test(value.trim())) return value.trim().toLowerCase();
  throw invalid(option, value, 'use the name of a header, such as "cf-connecting-ip"');
}
