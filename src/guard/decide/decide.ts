import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import { sleep } from '../../core/time/clock.js';
import { undo } from '../../limiter/settle.js';
import type { Receipt, Store } from '../../stores/store.js';
import { KEY_UNKNOWN } from '../identity/tokens.js';
import { CUT_SHORT, type Unreadable } from '../reader.js';
import type { Charge } from '../resolve/charges.js';
import type { Incoming } from '../resolve/incoming.js';
import { PLAN_UNKNOWN } from '../resolve/plans.js';
import { mapInOrder, NONE, orElse } from '../steps.js';
import type { Outcome } from '../types.js';
import { doubtKeys, isUnproven, screenKeys } from './bad-keys.js';
import { strike } from './blocks.js';
import {
  bindingOf,
  type GroupDecision,
  NOTHING_DECIDED,
  type RuleDecision,
  refusalAmong,
  refusedAs,
  refusedBy,
  ruleDecision,
  turnedAway,
} from './decisions.js';
import { leavePlaces } from './key-places.js';
import { forgetMarks, holdMarks, markClaims } from './marks.js';
import { hasWaiters, newcomerClaims, queueFor, waitInQueue, wakeQueues, yieldingIn } from './queues.js';
import { claimsOf, decisionsByRule } from './take.js';
import { awaitAnswer, mayBeLifted, outlastsWait, stopAwaiting, watchRefunds } from './unanswered.js';

/** Charges all of `charges` or none. With `isQuiet`, a refusal neither waits in a queue nor leads to a block. */
export function decide(incoming: Incoming, charges: readonly Charge[], isQuiet = false): Awaitable<GroupDecision> {
  let hasUnproven = false;
  for (const charge of charges) {
    if (charge.unreadable) return refusedAs(outcomeOf(charge.unreadable), charge, charges);
    if (charge.blockedMs) return refusedForBlock(charge, charges);
    hasUnproven ||= isUnproven(charge);
  }
  if (charges.length === 0) return NOTHING_DECIDED;
  return hasUnproven ? takeUnlessBarred(incoming, charges, isQuiet) : take(incoming, charges, isQuiet);
}

/** The refusal of a caller whom an operator has blocked. */
export function refusedForBlock(charge: Charge, charges: readonly Charge[]): GroupDecision {
  const ms = charge.blockedMs!;
  const binding = { ...turnedAway(charge.rule.name, 0), resetMs: ms, retryAfterMs: ms };
  return refusedBy(ruleDecision(charge, 'blocked', NONE), charges, binding);
}

/** Takes back the charges of a request that will not be served after all. */
export function cancel(store: Store, group: GroupDecision): void {
  const { receipt, byRule } = group;
  if (receipt) {
    forgetMarks(receipt);
    undo(store, receipt, () => wakeQueues(byRule));
  }
  for (const { charge } of byRule) stopAwaiting(charge);
  leavePlaces(group);
}

function takeUnlessBarred(incoming: Incoming, charges: readonly Charge[], isQuiet: boolean): Awaitable<GroupDecision> {
  return andThen(screenKeys(incoming, charges, isQuiet), (screened) => {
    if (screened.refusal) return screened;
    const giveBack = (error: unknown): never => {
      leavePlaces(screened);
      throw error;
    };
    return andThen(
      orElse(() => take(incoming, charges, isQuiet), giveBack),
      (taken) => {
        const decided = { ...taken, newKeys: screened.newKeys };
        if (decided.receipt) doubtKeys(incoming, decided);
        else leavePlaces(decided);
        return decided;
      },
    );
  });
}

// Every request takes the next steps, so they test for a promise in place: `andThen` would cost a closure each.

function take(incoming: Incoming, charges: readonly Charge[], isQuiet: boolean): Awaitable<GroupDecision> {
  const busy = isQuiet ? undefined : charges.find(hasWaiters);
  if (busy) return wait(incoming, busy, charges);
  const receipt = incoming.context.store.take(isQuiet ? claimsOf(charges) : newcomerClaims(incoming, charges));
  if (receipt instanceof Promise) return receipt.then((taken) => afterTake(incoming, charges, taken, isQuiet));
  return afterTake(incoming, charges, receipt, isQuiet);
}

function afterTake(
  incoming: Incoming,
  charges: readonly Charge[],
  receipt: Receipt,
  isQuiet: boolean,
): Awaitable<GroupDecision> {
  if (receipt.allowed) {
    awaitAnswer(charges);
    holdMarks(incoming.context, charges, receipt);
    return whenDue(incoming, groupOf(charges, receipt));
  }
  const yielding = incoming.context.store.shared && yieldingIn(charges, receipt);
  if (yielding) return wait(incoming, yielding, charges);
  const decided = groupOf(charges, receipt);
  if (isQuiet) return decided;
  const queued = queueFor(decided.byRule);
  return queued ? wait(incoming, queued, charges) : withStrikes(incoming, decided);
}

/** What a take of `claimsOf(charges)` has decided. */
export function groupOf(charges: readonly Charge[], receipt: Receipt): GroupDecision {
  const byRule = decisionsByRule(charges, receipt);
  if (!receipt.allowed) return refusalAmong(byRule);
  return { byRule, refusal: undefined, binding: bindingOf(byRule), receipt, newKeys: NONE, sparePlace: undefined };
}

async function wait(incoming: Incoming, queued: Charge, charges: readonly Charge[]): Promise<GroupDecision> {
  const signal = incoming.signal();
  const watches = new Map(charges.map((charge) => [charge, watchRefunds(charge)]));
  const receipt = await waitInQueue(incoming, queued, charges, signal);
  if (receipt?.allowed) return whenDue(incoming, groupOf(charges, receipt));
  if (!receipt && signal?.aborted) return refusedAs('abandoned', queued, charges);
  const { store } = incoming.context;
  const state = receipt ?? (await store.peek([...claimsOf(charges), ...markClaims(store, charges)]));
  const byRule = decisionsByRule(charges, { ...state, allowed: false });
  // If there is room, it belongs to those who are waiting.
  const behindOthers = (each: RuleDecision): RuleDecision =>
    each.charge === queued
      ? ruleDecision(
          queued,
          'refused',
          each.decisions.map(({ name, limit, used }) => ({ ...turnedAway(name, limit), used })),
        )
      : each;
  // A crowd that succeeds, only too slowly for all to have their turn, is not to be blocked.
  const isExcused = (each: RuleDecision): boolean =>
    (watches.get(each.charge)!() && (state.allowed || mayBeLifted(each))) || showsRefundElsewhere(each);
  // Marks end within a wait, so one that is left, like room, shows that a place has come free meanwhile.
  const showsRefundElsewhere = (each: RuleDecision): boolean =>
    state.allowed ? store.shared && !each.rule.queue : each.hasMarks === true && outlastsWait(each);
  return withStrikes(incoming, refusalAmong(state.allowed ? byRule.map(behindOthers) : byRule), isExcused);
}

function whenDue(incoming: Incoming, decided: GroupDecision): Awaitable<GroupDecision> {
  const { binding, byRule } = decided;
  return binding !== undefined && binding.delayMs > 0 && !byRule[0]!.rule.shadow ? delayed(incoming, decided) : decided;
}

/** Waits for the request's place in a leaky bucket. */
async function delayed(incoming: Incoming, decided: GroupDecision): Promise<GroupDecision> {
  const { store, steadyClock } = incoming.context;
  try {
    await sleep(steadyClock, decided.binding!.delayMs, incoming.signal());
    return decided;
  } catch {
    cancel(store, decided);
    const charges = decided.byRule.map(({ charge }) => charge);
    return refusedAs('abandoned', charges[0]!, charges);
  }
}

function withStrikes(
  { context }: Incoming,
  decided: GroupDecision,
  isExcused?: (refused: RuleDecision) => boolean,
): Awaitable<GroupDecision> {
  const { byRule } = decided;
  if (!byRule.some(({ charge }) => charge.rule.block)) return decided;
  return andThen(
    mapInOrder(byRule, (each) => (isExcused?.(each) ? each : strike(context, each))),
    refusalAmong,
  );
}

function outcomeOf(unreadable: Unreadable): Outcome {
  if (unreadable === CUT_SHORT) return 'abandoned';
  return unreadable === PLAN_UNKNOWN || unreadable === KEY_UNKNOWN ? 'unavailable' : 'invalid';
}
