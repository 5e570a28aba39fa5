import { unitsOf } from '../../limits/cost.js';
import type { Limit } from '../../limits/limit.js';
import type { Rule } from './parse-rule.js';

/** Limits with the same measure answer the same question, such as "how many requests a minute". */
export const measureOf = ({ windowMs, unit }: Limit): string => `${windowMs} ${unit}`;

const isRate = ({ kind }: Limit): boolean => kind !== 'quota' && kind !== 'concurrency';

/** Whether a rate allows more than another both at once and over time, whatever their windows. */
const outranks = (one: Limit, other: Limit): boolean =>
  isRate(one) &&
  isRate(other) &&
  one.unit === other.unit &&
  one.count >= other.count &&
  one.count / one.windowMs > other.count / other.windowMs;

function keepLargest(byMeasure: Map<string, Limit>, limit: Limit): void {
  const measure = measureOf(limit);
  if (limit.count >= (byMeasure.get(measure)?.count ?? 0)) byMeasure.set(measure, limit);
}

/** The rules that an entry of `clients` can concern. */
export class Reach {
  /** Whether the entry names its rule. */
  readonly isNamed: boolean;
  readonly #measures = new Set<string>();
  /** The largest limit of each measure, in any plan: by rule name, and among the rules that are enforced. */
  readonly #byRule = new Map<string, Map<string, Limit>>();
  readonly #widest = new Map<string, Limit>();

  constructor(rules: readonly Rule[], isNamed: boolean) {
    this.isNamed = isNamed;
    for (const { name, limits, plans, shadow } of rules) {
      const own = new Map<string, Limit>();
      for (const limit of [limits, ...plans.values()].flat()) {
        this.#measures.add(measureOf(limit));
        keepLargest(own, limit);
        if (!shadow) keepLargest(this.#widest, limit);
      }
      this.#byRule.set(name, own);
    }
  }

  includes(rule: Rule): boolean {
    return this.#byRule.has(rule.name);
  }

  has(measure: string): boolean {
    return this.#measures.has(measure);
  }

  /** Whether no other rule has a larger limit of the measure, or a rate that outranks the rule's. */
  isWidest(rule: Rule, measure: string): boolean {
    const own = this.#byRule.get(rule.name)!;
    const limit = own.get(measure);
    return [...this.#widest].every(([each, widest]) => {
      if ((own.get(each)?.count ?? 0) >= widest.count) return true;
      return each !== measure && !(limit && outranks(widest, limit));
    });
  }
}

/**
 * The `limit` of an entry in `clients`. Each of its limits takes the place of the one with the same window and unit,
 * and the others stay. It may tighten any rule, but it loosens only the one that it names, or else the widest:
 * a narrower rule guards something else, such as a login.
 */
export class Exception {
  readonly hasQuota: boolean;
  readonly #limits: readonly Limit[];
  readonly #reach: Reach;
  #results: Map<string, WeakMap<readonly Limit[], readonly Limit[]>> | undefined;

  constructor(limits: readonly Limit[], reach: Reach) {
    this.hasQuota = limits.some(({ kind }) => kind === 'quota');
    this.#limits = limits;
    this.#reach = reach;
  }

  /** The limits of a caller who would else have `usual` under the rule. It is the same list if nothing changes. */
  applyTo(rule: Rule, usual: readonly Limit[]): readonly Limit[] {
    if (!this.#reach.includes(rule)) return usual;
    this.#results ??= new Map();
    const results = this.#results.get(rule.name) ?? this.#results.set(rule.name, new WeakMap()).get(rule.name)!;
    return results.get(usual) ?? results.set(usual, this.#merge(rule, usual)).get(usual)!;
  }

  #merge(rule: Rule, usual: readonly Limit[]): readonly Limit[] {
    const changes = this.#limits.flatMap((limit) => {
      const replaced = this.#replacedBy(limit, rule, usual);
      return replaced ? { limit: this.#succeeding(limit, replaced), replaced } : [];
    });
    if (changes.length === 0) return usual;
    const inPlace = usual.flatMap((old) => {
      const successors = changes.filter(({ replaced }) => replaced.includes(old));
      return successors.length > 0 ? successors.map(({ limit }) => limit) : old;
    });
    return [...new Set([...inPlace, ...changes.map(({ limit }) => limit)])];
  }

  /** A new count for a quota goes on in that quota's calendar and state. Else its usage would start afresh, unbilled. */
  #succeeding(limit: Limit, replaced: readonly Limit[]): Limit {
    const quota = replaced.find(({ calendar }) => calendar);
    const hasTwin = this.#limits.some((other) => other !== limit && measureOf(other) === measureOf(limit));
    if (quota === undefined || limit.isExplicit || hasTwin) return limit;
    const { kind, stateId, calendar, periodEnd } = quota;
    return { ...limit, kind, stateId, calendar, periodEnd };
  }

  /** The limits that give way to `limit`: none if it comes on top, and undefined if it does not apply. */
  #replacedBy(limit: Limit, rule: Rule, usual: readonly Limit[]): readonly Limit[] | undefined {
    const reach = this.#reach;
    const measure = measureOf(limit);
    const alike = usual.filter((old) => measureOf(old) === measure);
    if (alike.length > 0) {
      const tightens = alike.every(({ count, capacity }) => limit.count <= count && limit.capacity <= capacity);
      return tightens || reach.isWidest(rule, measure) || reach.isNamed ? alike : undefined;
    }
    // The rule's cost says nothing about other units.
    const isPriced =
      unitsOf(usual).includes(limit.unit) ||
      (limit.unit === 'requests' && (typeof rule.cost === 'object' || rule.cost === 'llm'));
    if (limit.kind !== 'concurrency' && !isPriced && unitsOf(usual).length > 0) return undefined;
    if (!reach.isNamed) return reach.has(measure) ? undefined : [];
    const rates = usual.filter((old) => isRate(old) && old.unit === limit.unit);
    return isRate(limit) && rates.length === 1 ? rates : [];
  }
}
