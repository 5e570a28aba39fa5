import { ConfigError, invalid } from '../../core/errors.js';
import { checkKeys, oneOf, suggest, wholeNumber } from '../../core/options.js';
import { parseDuration } from '../../core/time/duration.js';
import { checkCost, DOLLARS, unitsOf, withWholeDollars } from '../../limits/cost.js';
import type { Cost, Limit } from '../../limits/limit.js';
import { parseLimits } from '../../limits/parse.js';
import { asLogin, canBeInvented, type KeyPart, parseKeyParts, TOKEN } from '../../rules/key-source.js';
import { type Match, parseRoutes, type Route } from '../../rules/route.js';
import { OUTAGE_POLICIES, type OutagePolicy } from '../../stores/store.js';
import { CHAT_CAPS } from '../../wire/llm/cap.js';
import type { RuleOptions } from './options.js';

/** A rule that has been checked. */
export interface Rule {
  /** As given, or else made from `match`. */
  readonly name: string;
  readonly isNamed: boolean;
  /** Where it stands in the policy, such as `rules[2]`. */
  readonly option: string;
  readonly routes: readonly Route[];
  readonly except: readonly Route[];
  readonly by: readonly KeyPart[];
  readonly limits: readonly Limit[];
  readonly plans: ReadonlyMap<string, readonly Limit[]>;
  /** What its limits and its plans' count. */
  readonly units: readonly string[];
  /** As text, it is `llm`, or `COST_HEADER` and a name in lower case. */
  readonly cost: RuleOptions['cost'];
  readonly defaultOutputTokens: number;
  readonly chatCap: RuleOptions['chatCap'];
  /** Whether its cost or its key comes from a call to a language model. */
  readonly readsPrompt: boolean;
  /** Which responses stay charged. Undefined if all do. */
  readonly count: 'failures' | readonly number[] | undefined;
  /** Whether only responses of 400 and above do. */
  readonly countsFailures: boolean;
  readonly queue: { readonly size: number; readonly maxWaitMs: number } | undefined;
  readonly block: { readonly after: number; readonly forMs: number } | undefined;
  readonly shadow: boolean;
  /** Undefined if it is off, or the caller supplies no key. */
  readonly badKeys: readonly Limit[] | undefined;
  /** Takes its place where the guard sees no answers, and so counts valid keys too. */
  readonly unjudgedKeys: readonly Limit[] | undefined;
  /** Undefined if the store's own policy applies. */
  readonly onFailure: OutagePolicy | undefined;
}

export const RULE_KEYS = {
  rule: [
    'name',
    'match',
    'except',
    'by',
    'limit',
    'plans',
    'cost',
    'defaultOutputTokens',
    'chatCap',
    'count',
    'queue',
    'block',
    'shadow',
    'badKeys',
    'onFailure',
  ],
  queue: ['size', 'maxWait'],
  block: ['after', 'for'],
} as const;

export const DEFAULT_RULE = 'default';
export const COST_HEADER = 'response-header:';

const LLM_UNITS = ['tokens', 'input-tokens', 'output-tokens', DOLLARS];
/** Enough for most answers, and little enough to leave room for calls beside it. */
const DEFAULT_OUTPUT_TOKENS = 4096;

/** A rule's limits may have decimals in dollars. */
export const parseRuleLimits = (spec: unknown, option: string): Limit[] => parseLimits(spec, option, true);

/** The limits that a policy's earlier rules have written as text. Many rules have few different ones, and share them. */
export type KnownLimits = Map<unknown, readonly Limit[]>;

function sharedLimits(spec: unknown, option: string, known: KnownLimits): readonly Limit[] {
  const limits = known.get(spec) ?? parseRuleLimits(spec, option);
  if (typeof spec === 'string') known.set(spec, limits);
  return limits;
}

export function parseRule(spec: RuleOptions, option: string, known: KnownLimits = new Map()): Rule {
  checkKeys(spec, RULE_KEYS.rule, option);
  if (spec.limit === undefined) throw new ConfigError(`${option} needs a limit, such as "100/min".`, { option });
  const routes = parseRoutes(spec.match, `${option}.match`);
  const count = parseCount(spec.count, `${option}.count`);
  const countsFailures = count === 'failures' || (count?.every((status) => status >= 400) ?? false);
  const parts = parseKeyParts(spec.by, `${option}.by`, routes);
  const by = countsFailures ? parts.map(asLogin) : parts;
  const limits = sharedLimits(spec.limit, `${option}.limit`, known);
  const plans = parsePlans(spec.plans, `${option}.plans`, known);
  const cost = typeof spec.cost === 'string' ? parseCostSource(spec.cost, `${option}.cost`) : spec.cost;
  const derivedName = spec.match === undefined ? DEFAULT_RULE : routes.map(({ text }) => text).join(', ');
  const badKeys = parseBadKeys(spec.badKeys, by.some(canBeInvented), `${option}.badKeys`);
  const rule: Rule = {
    name: spec.name === undefined ? derivedName : parseName(spec.name, `${option}.name`),
    isNamed: spec.name !== undefined,
    option,
    routes,
    except: parseOptionalRoutes(spec.except, `${option}.except`),
    by,
    limits,
    plans,
    units: unitsOf([limits, ...plans.values()].flat()),
    cost,
    defaultOutputTokens: wholeNumber(
      spec.defaultOutputTokens ?? DEFAULT_OUTPUT_TOKENS,
      1,
      `${option}.defaultOutputTokens`,
    ),
    chatCap: spec.chatCap === undefined ? undefined : oneOf(spec.chatCap, CHAT_CAPS, `${option}.chatCap`),
    readsPrompt: cost === 'llm' || by.some(({ source }) => source === 'model'),
    count,
    countsFailures,
    queue: spec.queue === undefined ? undefined : parseQueue(spec.queue, `${option}.queue`),
    block: spec.block === undefined ? undefined : parseBlock(spec.block, `${option}.block`),
    shadow: parseFlag(spec.shadow, `${option}.shadow`),
    badKeys,
    unjudgedKeys: badKeys === USUAL_BAD_KEYS ? USUAL_UNJUDGED_KEYS : badKeys,
    onFailure: spec.onFailure === undefined ? undefined : oneOf(spec.onFailure, OUTAGE_POLICIES, `${option}.onFailure`),
  };
  for (const granted of [limits, ...plans.values()]) checkFixedCost(rule, granted);
  if (cost === 'llm' && !rule.units.some((unit) => LLM_UNITS.includes(unit))) {
    throw invalid(`${option}.limit`, spec.limit, 'say what it counts, as in { rate: "90000/min", unit: "tokens" }');
  }
  for (const key of ['defaultOutputTokens', 'chatCap'] as const) {
    if (cost !== 'llm' && spec[key] !== undefined) throw invalid(`${option}.${key}`, spec[key], 'it needs cost: llm');
  }
  return rule;
}

/** A cost may name the units of every plan, although the caller's own limits count only some. */
export function checkRuleCost(rule: Rule, units: readonly string[], cost: unknown): asserts cost is Cost | undefined {
  const known = typeof cost === 'object' ? [...new Set([...rule.units, ...units])] : units;
  checkCost(withWholeDollars(cost, units), known, `${rule.option}.cost`);
}

/** Checks limits that come from outside the policy, for one caller of the rule. */
export function parseGrantedLimits(rule: Rule, spec: unknown, option: string): Limit[] {
  const limits = parseRuleLimits(spec, option);
  checkFixedCost(rule, limits);
  return limits;
}

function checkFixedCost(rule: Rule, limits: readonly Limit[]): void {
  const units = unitsOf(limits);
  const own = units.find((unit) => unit !== 'requests');
  if (own && rule.cost === undefined) {
    const option = `${rule.option}.cost`;
    const orLlm = LLM_UNITS.includes(own) ? ', or cost: llm for calls to a model' : '';
    const message = `Missing ${option}: say how many ${own} a request spends, as in cost: { ${own}: 100 }${orLlm}.`;
    throw new ConfigError(message, { option });
  }
  if (rule.cost === 'llm')
    for (const unit of units) oneOf(unit, [...LLM_UNITS, 'requests'], `${rule.option}.limit.unit`);
  if (typeof rule.cost !== 'function' && typeof rule.cost !== 'string') checkRuleCost(rule, units, rule.cost);
}

function parseCostSource(text: string, option: string): string {
  const source = text.trim().toLowerCase().replace(/:\s+/, ':');
  if (source === 'llm' || (source.startsWith(COST_HEADER) && TOKEN.test(source.slice(COST_HEADER.length))))
    return source;
  throw invalid(option, text, `use a whole number, numbers by unit, "llm" or "${COST_HEADER}NAME"`);
}

export function parseOptionalRoutes(match: Match | undefined, option: string): Route[] {
  return match === undefined || (Array.isArray(match) && match.length === 0) ? [] : parseRoutes(match, option);
}

export function parseName(value: unknown, option: string): string {
  if (typeof value === 'string' && /^\P{Cc}{1,128}$/u.test(value)) return value;
  throw invalid(option, value, 'use text of 1 to 128 characters');
}

export function parseFlag(value: unknown, option: string): boolean {
  if (value === undefined || typeof value === 'boolean') return value === true;
  throw invalid(option, value, 'use true or false');
}

const NO_PLANS: Rule['plans'] = new Map();

function parsePlans(plans: unknown, option: string, known: KnownLimits): Rule['plans'] {
  if (plans === undefined) return NO_PLANS;
  if (Object.prototype.toString.call(plans) !== '[object Object]') {
    throw invalid(option, plans, 'give each plan its limits, as in { pro: "1000/min" }');
  }
  if (Object.hasOwn(plans!, 'default')) {
    throw invalid(`${option}.default`, 'default', "callers without a plan get the rule's limit; write it there");
  }
  return new Map(Object.entries(plans!).map(([name, spec]) => [name, sharedLimits(spec, `${option}.${name}`, known)]));
}

function parseCount(count: unknown, option: string): Rule['count'] {
  const word = typeof count === 'string' ? count.trim().toLowerCase() : '';
  if (count === undefined || word === 'all') return undefined;
  if (word === 'failures') return word;
  const isStatus = (status: number): boolean => Number.isInteger(status) && status >= 100 && status <= 599;
  if (!Array.isArray(count) || count.length === 0 || !count.every(isStatus)) {
    throw invalid(option, count, suggest(word, ['all', 'failures', 'a list of statuses such as [401, 403]']));
  }
  return [...new Set<number>(count)].sort();
}

function parseQueue(queue: NonNullable<RuleOptions['queue']>, option: string): Rule['queue'] {
  checkKeys(queue, RULE_KEYS.queue, option);
  return { size: wholeNumber(queue.size, 1, `${option}.size`), maxWaitMs: span(queue.maxWait, `${option}.maxWait`) };
}

function parseBlock(block: NonNullable<RuleOptions['block']>, option: string): Rule['block'] {
  checkKeys(block, RULE_KEYS.block, option);
  return { after: wholeNumber(block.after, 1, `${option}.after`), forMs: span(block.for, `${option}.for`) };
}

/** A hundred years. */
const LONGEST_SPAN_MS = 3_155_760_000_000;

function span(value: unknown, option: string): number {
  const ms = Math.ceil(parseDuration(value, option));
  if (ms === 0 || ms > LONGEST_SPAN_MS) throw invalid(option, value, 'use a duration from 1 ms to 100 years');
  return ms;
}

const USUAL_BAD_KEYS = parseLimits('100/min', 'badKeys');
/** A flood gets the same rate, and the burst lets in a crowd of customers who share an address. */
const USUAL_UNJUDGED_KEYS = parseLimits({ rate: '100/min', burst: 1000 }, 'badKeys');

function parseBadKeys(spec: unknown, hasKey: boolean, option: string): Limit[] | undefined {
  if (spec === false || (spec === undefined && !hasKey)) return undefined;
  if (!hasKey)
    throw invalid(option, spec, 'this rule reads no key that a caller could invent; set `by`, or remove badKeys');
  const limits = spec === undefined ? USUAL_BAD_KEYS : parseLimits(spec, option);
  if (limits.every(countsRequests)) return limits;
  throw invalid(option, spec, 'use a rate of requests, such as "100/min", or false');
}

const countsRequests = ({ kind, unit }: Limit): boolean => kind !== 'concurrency' && unit === 'requests';
