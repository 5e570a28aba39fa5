import { invalid } from '../../../core/errors.js';
import { checkKeys, oneOf, wholeNumber } from '../../../core/options.js';
import type { Clock } from '../../../core/time/clock.js';
import { LimitSet } from '../../../limiter/limit-set.js';
import { checkCost } from '../../../limits/cost.js';
import type { Cost } from '../../../limits/limit.js';
import { fingerprint, parseLimits } from '../../../limits/parse.js';
import { parseRoutes, type Route } from '../../../rules/route.js';
import { RouteMatcher } from '../../../rules/route-matcher.js';
import type { Claim, Store } from '../../../stores/store.js';
import type { Attempt, ClientRule, KnownLimit, PacerOptions } from '../../types.js';

/** Only calls to a language model spend these, so any other call need not say that it spends none. */
export const TOKEN_UNITS: readonly string[] = ['tokens', 'input-tokens', 'output-tokens'];
/** Units that a cost may name although no told limit counts them, because providers report them. */
const REPORTED_UNITS = ['requests', ...TOKEN_UNITS, 'points', 'content-bytes'];

/** A scope's names in a store. */
export interface StoreKeys {
  readonly origin: string;
  readonly tenant: string;
}

const NO_CLAIMS: readonly Claim[] = [];

interface Rule {
  readonly index: number;
  readonly routes: readonly Route[];
  readonly set: LimitSet;
  readonly cost: Cost | undefined;
  readonly isGlobal: boolean;
  /** Whether it holds for only some endpoints. */
  readonly isNarrow: boolean;
}

/** The told limits that apply to one call. */
export class Plan {
  /** Calls with different ids wait in different lanes. */
  readonly id: string;
  readonly rules: readonly Rule[];
  /** Whether one of its limits is on calls in flight. */
  readonly hasLeases: boolean;
  /** Whether all keys compete for one of its limits. */
  readonly isGlobal: boolean;
  readonly #units: readonly string[];
  readonly #knownUnits: readonly string[];

  constructor(rules: readonly Rule[], knownUnits: readonly string[]) {
    this.id = rules.map(({ index }) => index).join();
    this.rules = rules;
    this.hasLeases = rules.some(({ set }) => set.hasLeases);
    this.isGlobal = rules.some(({ isGlobal }) => isGlobal);
    this.#units = [...new Set(rules.flatMap(({ set }) => set.units))];
    this.#knownUnits = knownUnits;
  }

  /** Checks the form of a cost, and names the unit of a bare number if the told limits leave only one. */
  readCost(cost: Cost, option: string): Cost {
    if (typeof cost !== 'object' || cost === null) {
      checkCost(cost, this.#units, option);
      return this.#units.length === 1 ? { [this.#units[0]!]: cost } : cost;
    }
    checkKeys(cost, this.#knownUnits, option);
    for (const unit in cost) wholeNumber(cost[unit], 0, `${option}.${unit}`);
    return cost;
  }

  /** What a call costs the quotas that the provider advertises. */
  costOf({ cost, estimate }: Attempt): Cost | undefined {
    const stated = cost === undefined ? undefined : this.readCost(cost, 'cost');
    if (estimate === undefined || typeof stated === 'number') return stated;
    // Cached input that a provider leaves out of its limit on input is left out of its total too.
    const tokens = estimate['input-tokens']! + estimate['output-tokens']!;
    if (tokens < estimate.tokens!) return { ...estimate, tokens, ...stated };
    return stated ? { ...estimate, ...stated } : estimate;
  }

  /** For each unit, the call's own cost counts first, then the rule's, then the estimate. */
  claims(
    scope: { readonly keys: StoreKeys },
    { cost: stated, estimate, priority }: Pick<Attempt, 'cost' | 'estimate' | 'priority'>,
  ): readonly Claim[] {
    const cost = stated === undefined ? undefined : this.readCost(stated, 'cost');
    if (this.rules.length === 0) return NO_CLAIMS;
    return this.rules.flatMap(({ set, isGlobal, cost: usual }) =>
      set.claims(scope.keys[isGlobal ? 'origin' : 'tenant'], 0, priority).map((claim) => {
        const { kind, unit, capacity } = claim.counter.limit;
        if (kind === 'concurrency') return claim;
        const estimated = estimate?.[unit] ?? (cost === undefined && TOKEN_UNITS.includes(unit) ? 0 : Number.NaN);
        const guess = unit === 'requests' ? 1 : Math.min(estimated, capacity - claim.headroom);
        const amount = amountIn(cost, unit) ?? amountIn(usual, unit) ?? guess;
        if (amount >= 0) return { ...claim, cost: amount };
        throw invalid('cost', cost, `say how many ${unit} the call spends, as in { ${unit}: 100 }`);
      }),
    );
  }

  /** What is left is shown only where the store can say so at once. */
  explain({ keys }: { readonly keys: StoreKeys }, store: Store): KnownLimit[] {
    const claims = this.rules.flatMap(({ set, isGlobal }) => set.claims(keys[isGlobal ? 'origin' : 'tenant'], 0));
    const receipt = store.shared || claims.length === 0 ? undefined : store.peek(claims);
    return claims.map(({ counter: { limit } }, index) => ({
      source: 'told',
      unit: limit.kind === 'concurrency' ? 'concurrent-requests' : limit.unit,
      limit: limit.count,
      ...(receipt && 'decisions' in receipt && { remaining: receipt.decisions[index]!.remaining }),
      ...(limit.windowMs > 0 && { windowMs: limit.windowMs }),
    }));
  }
}

function amountIn(cost: Cost | undefined, unit: string): number | undefined {
  return typeof cost === 'number' ? cost : cost?.[unit];
}

/** The `limit` and `rules` options, opened on a store. */
export class ToldLimits {
  readonly #matcher: RouteMatcher<Rule> | undefined;
  readonly #plans = new WeakMap<readonly Rule[], Plan>();
  readonly #knownUnits: readonly string[];
  readonly #onlyPlan: Plan;

  constructor({ limit, rules = [], name, clock }: PacerOptions, store: Store) {
    if (!Array.isArray(rules))
      throw invalid('rules', rules, 'use a list such as [{ match: "/search", limit: "10/min" }]');
    const opened = rules.map((rule, index) => openRule(rule, index, `rules[${index}]`, name, store, clock));
    if (limit !== undefined) opened.push(openRule({ limit }, -1, '', name, store, clock));
    const names = rules.flatMap((rule) => rule.name ?? []);
    const repeated = names.find((name, index) => names.indexOf(name) < index);
    if (repeated) throw invalid('rule name', repeated, 'give each rule a name of its own');
    this.#knownUnits = [...new Set([...REPORTED_UNITS, ...opened.flatMap(({ set }) => set.units)])];
    this.#matcher = opened.some(({ isNarrow }) => isNarrow) ? new RouteMatcher(opened) : undefined;
    this.#onlyPlan = new Plan(opened, this.#knownUnits);
  }

  planFor({ method, path }: Pick<Attempt, 'method' | 'path'>): Plan {
    const rules = this.#matcher?.match(method, path);
    if (rules === undefined) return this.#onlyPlan;
    const plan = this.#plans.get(rules) ?? new Plan(rules, this.#knownUnits);
    this.#plans.set(rules, plan);
    return plan;
  }
}

function openRule(
  rule: ClientRule,
  index: number,
  option: string,
  clientName: string | undefined,
  store: Store,
  clock: Clock,
): Rule {
  checkKeys(rule, ['name', 'match', 'limit', 'by', 'cost'], option);
  const { name, match, cost, by = 'key' } = rule;
  if (name !== undefined && (typeof name !== 'string' || !name)) throw invalid(`${option}.name`, name, 'use some text');
  const limits = parseLimits(rule.limit, option ? `${option}.limit` : 'limit');
  const routes = parseRoutes(match, `${option}.match`);
  // Without names, state is shared only between clients whose limits are the same.
  const owner = clientName === undefined ? `clients:${fingerprint(limits)}` : `client:${clientName}`;
  const set = new LimitSet(
    store,
    `${owner}:${option ? `rule:${name ?? `${index}:${match ?? ''}`}` : 'limit'}`,
    limits,
    clock,
  );
  if (cost !== undefined) checkCost(cost, set.units, `${option}.cost`);
  const isGlobal = oneOf(by, ['key', 'global'], `${option}.by`) === 'global';
  return { index, routes, set, cost, isGlobal, isNarrow: match !== undefined };
}
