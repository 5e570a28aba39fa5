import { type Awaitable, andThen, ignoreFailure } from '../../core/async/awaitable.js';
import { chargesOf } from '../resolve/charges.js';
import type { Incoming } from '../resolve/incoming.js';
import type { RequestMatcher } from '../resolve/match.js';
import type { ActiveRule } from '../state/active-rule.js';
import { mapInOrder, orElse } from '../steps.js';
import { cancel, decide } from './decide.js';
import { type GroupDecision, NOTHING_DECIDED } from './decisions.js';
import { leavePlaces } from './key-places.js';
import { forgetMarks } from './marks.js';
import type { Preflights } from './preflights.js';
import { wakeQueues } from './queues.js';
import { stopAwaiting } from './unanswered.js';

// A refusal is returned as the only group. Otherwise every group that was decided is.

/** Whether some of these rules cannot be decided together with the others. */
export function needsStages({ isPreflight, context, request }: Incoming, rules: readonly ActiveRule[]): boolean {
  for (const { shadow, readsBody } of rules) {
    if (shadow || (readsBody && context.reader.hasUnreadBody?.(request))) return true;
  }
  return isPreflight;
}

/** Decides on all rules in one step. */
export function decideAtOnce(incoming: Incoming, rules: readonly ActiveRule[]): Awaitable<readonly GroupDecision[]> {
  const decided = decideRules(incoming, rules);
  return decided instanceof Promise ? decided.then((group) => [group]) : [decided];
}

/**
 * Decides on the rules that can be decided at once, then on those that must wait, and last on each shadow rule.
 * So a caller who is over its address's limit, or blocked, is refused before its body is read.
 * `byBody` is given if the body may name another method, and so further rules.
 */
export function decideInStages(
  incoming: Incoming,
  rules: readonly ActiveRule[],
  byBody: RequestMatcher | undefined,
  preflights: Preflights,
): Awaitable<readonly GroupDecision[]> {
  const early = earlyRules(incoming, rules, byBody !== undefined);
  return andThen(decideRules(incoming, early), (first) => {
    if (first.refusal) return [first];
    const decideRest = (all: readonly ActiveRule[]): Awaitable<readonly GroupDecision[]> => {
      const late = all.filter((rule) => !rule.shadow && !early.includes(rule));
      return andThen(decideLate(incoming, late, preflights), (second) =>
        second.refusal ? [withdraw(incoming, first, second)] : withShadows(incoming, all, [first, second]),
      );
    };
    const giveBack = (error: unknown): never => {
      cancel(incoming.context.store, first);
      throw error;
    };
    return orElse(() => andThen(byBody?.withRulesOfBody(incoming.request, rules) ?? rules, decideRest), giveBack);
  });
}

function earlyRules(
  { context, request, isPreflight }: Incoming,
  rules: readonly ActiveRule[],
  dependsOnBody: boolean,
): readonly ActiveRule[] {
  if (isPreflight) return rules.filter(({ shadow, countsPreflights }) => !shadow && countsPreflights);
  const waits = (dependsOnBody || rules.some(({ readsBody }) => readsBody)) && context.reader.hasUnreadBody?.(request);
  return waits ? rules.filter(({ shadow, readsBody, hasCallbacks }) => !shadow && !readsBody && !hasCallbacks) : [];
}

function decideRules(incoming: Incoming, rules: readonly ActiveRule[]): Awaitable<GroupDecision> {
  if (rules.length === 0) return NOTHING_DECIDED;
  const charges = chargesOf(incoming, rules);
  return charges instanceof Promise ? charges.then((found) => decide(incoming, found)) : decide(incoming, charges);
}

function decideLate(
  incoming: Incoming,
  rules: readonly ActiveRule[],
  preflights: Preflights,
): Awaitable<GroupDecision> {
  if (!incoming.isPreflight) return decideRules(incoming, rules);
  return andThen(chargesOf(incoming, rules), (charges) => preflights.decide(incoming, charges));
}

/** A refusal charges nothing, unless the body was unreadable: reading it was work, and no other limit would count it. */
function withdraw({ context }: Incoming, first: GroupDecision, refused: GroupDecision): GroupDecision {
  if (refused.refusal!.charge.unreadable === undefined) cancel(context.store, first);
  else if (first.receipt) {
    forgetMarks(first.receipt);
    ignoreFailure(context.store.release(first.receipt));
    for (const { charge } of first.byRule) stopAwaiting(charge);
    leavePlaces(first);
    wakeQueues(first.byRule);
  }
  return refused;
}

function withShadows(
  incoming: Incoming,
  rules: readonly ActiveRule[],
  enforced: readonly GroupDecision[],
): Awaitable<readonly GroupDecision[]> {
  const shadows = rules.filter(({ shadow, countsPreflights }) => shadow && (countsPreflights || !incoming.isPreflight));
  const trials = mapInOrder(shadows, (rule) => tryShadow(incoming, rule));
  return andThen(trials, (groups) => {
    // An operator's block is no trial, whichever rule has read the key.
    const blocked = groups.find(({ refusal }) => refusal?.charge.blockedMs);
    if (blocked === undefined) return enforced.concat(groups);
    for (const group of enforced.concat(groups)) cancel(incoming.context.store, group);
    return [blocked];
  });
}

/** A rule on trial must not break a request, so even its errors are only reported. */
function tryShadow(incoming: Incoming, rule: ActiveRule): Awaitable<GroupDecision> {
  return orElse(
    () => decideRules(incoming, [rule]),
    (error) => {
      incoming.context.failed(error);
      return NOTHING_DECIDED;
    },
  );
}
