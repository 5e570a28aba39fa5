import { DOLLARS } from '../../limits/cost.js';
import { isKeyed } from '../../rules/key-source.js';
import type { GuardContext } from '../context.js';
import type { Grant } from '../policy/clients.js';
import type { ParsedPolicy } from '../policy/parse-policy.js';
import type { Rule } from '../policy/parse-rule.js';
import type { RuleState } from './rule-state.js';

/** A rule in force: joined to its state, with all that the policy alone determines worked out. */
export interface ActiveRule extends Rule {
  /** Among the policy's rules. */
  readonly position: number;
  readonly state: RuleState;
  /** Which part of the key `clients` are compared with; -1 if the caller supplies none. */
  readonly keyIndex: number;
  readonly grantsOfKey: ((key: string) => readonly Grant[]) | undefined;
  /** Whether every caller is counted by address, under the rule's own limit and at one cost. */
  readonly isPlain: boolean;
  /** Whether its key or its cost may be in the request's body. */
  readonly readsBody: boolean;
  /** Whether its key or its cost comes from a function, which may expect the body to have been parsed. */
  readonly hasCallbacks: boolean;
  /** Whether a function that may expect the caller to have been authenticated has a say in it. */
  readonly needsUser: boolean;
  /** A rule that names OPTIONS wants preflights counted like any request. */
  readonly countsPreflights: boolean;
}

export function activate(
  rule: Rule,
  position: number,
  state: RuleState,
  { clients, plan }: ParsedPolicy,
  { options, reader }: GuardContext,
): ActiveRule {
  const { by, cost, routes, plans } = rule;
  const keyIndex = by.findIndex(isKeyed);
  const isPriced = typeof cost === 'function';
  const hasPlans = options.plan !== undefined || (plan !== undefined && plan.source !== 'url' && plans.size > 0);
  const isBilled = typeof cost === 'string' || rule.units.includes(DOLLARS);
  const sources = by.map(({ source }) => source);
  const hasCallbacks = isPriced || sources.includes('function');
  const isAnonymous = sources.every((source) => source === 'ip' || source === 'body' || source === 'global');
  // A plan is listed from the start, so that a monitor sees its first refusal as a rise from zero.
  for (const plan of plans.keys()) state.statistics.of(plan);
  const prepared = {
    position,
    state,
    // Listed here, since V8 makes a dictionary of an object that gains many more fields than it was made with.
    onFailure: rule.onFailure,
    defaultOutputTokens: rule.defaultOutputTokens,
    chatCap: rule.chatCap,
    readsPrompt: rule.readsPrompt,
    countsFailures: rule.countsFailures,
    unjudgedKeys: rule.unjudgedKeys,
    keyIndex,
    grantsOfKey: keyIndex < 0 ? undefined : clients.finderFor(by[keyIndex]!.normalise),
    isPlain:
      sources.length === 1 && sources[0] === 'ip' && !isPriced && !isBilled && !hasPlans && !clients.hasAddresses,
    readsBody:
      rule.readsPrompt || sources.includes('body') || (sources.includes('query') && reader.formFields !== undefined),
    hasCallbacks,
    needsUser: hasCallbacks || (options.plan !== undefined && (plans.size > 0 || !isAnonymous)),
    countsPreflights: routes.some(({ method }) => method === 'OPTIONS'),
  };
  // A spread would give each rule a hidden class of its own.
  return Object.assign(prepared, rule);
}
