import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import { RateLimitError } from '../../core/errors.js';
import { undo } from '../../limiter/settle.js';
import { Contender } from '../../limiter/turns.js';
import { SHARED_LEASE_POLL_MS, Wait, waitFor } from '../../limiter/waiter.js';
import type { Claim, Receipt } from '../../stores/store.js';
import type { Charge } from '../resolve/charges.js';
import type { Incoming } from '../resolve/incoming.js';
import type { RuleDecision } from './decisions.js';
import { forgetMarks, holdMarks, markClaims } from './marks.js';
import { claimsOf, decisionsByRule } from './take.js';
import { awaitAnswer, mayBeLifted, stopAwaiting, WAIT_FOR_ANSWERS } from './unanswered.js';

const hasQueue = ({ rule, claims }: Charge): boolean => rule.queue !== undefined && !rule.shadow && claims.length > 0;

/** Whether others with this key are waiting, whom a newcomer must not pass. */
export const hasWaiters = (charge: Charge): boolean =>
  hasQueue(charge) && charge.caller.counters.line.sizeOf(charge.caller.key) > 0;

/** The claims of a request's first take. Under a rule with a queue, it must not pass a waiter of another process either. */
export function newcomerClaims({ context, priority }: Incoming, charges: readonly Charge[]): readonly Claim[] {
  const claims = claimsOf(charges);
  if (!context.store.shared) return claims;
  const marks = markClaims(context.store, charges);
  if (marks.length === 0 && !charges.some(hasQueue)) return claims;
  const turns = charges.filter(hasQueue).map(({ caller }) => caller.counters.turns!.claim(caller.key, priority));
  return [...claims, ...turns, ...marks];
}

/** After a refused take of `newcomerClaims`: if every rule had room, the charge under which another process has the turn. */
export function yieldingIn(charges: readonly Charge[], { decisions }: Receipt): Charge | undefined {
  const first = decisions.findIndex(({ allowed }) => !allowed);
  return charges.filter(hasQueue)[first - claimsOf(charges).length];
}

/** The charge in whose queue a refused request may wait: only if every rule that refused lets it. */
export function queueFor(byRule: readonly RuleDecision[]): Charge | undefined {
  let found: Charge | undefined;
  for (const decided of byRule) {
    const { outcome, charge } = decided;
    if (outcome === undefined || outcome === 'allowed' || outcome === 'exempt') continue;
    if (outcome !== 'refused' || !(hasQueue(charge) || mayBeLifted(decided))) return undefined;
    found ??= charge;
  }
  return found;
}

/** Lets waiting requests use what these charges gave back. */
export function wakeQueues(byRule: readonly RuleDecision[]): void {
  for (const { charge } of byRule) charge.caller.counters.wake(charge.caller.key);
}

/**
 * Waits in the queue of `queued`, and resolves with the take that ended the wait.
 * Resolves with nothing, having spent nothing, if the queue is full, the wait too long, or the caller gone.
 */
export async function waitInQueue(
  { context, priority }: Incoming,
  queued: Charge,
  charges: readonly Charge[],
  signal: AbortSignal | undefined,
): Promise<Receipt | undefined> {
  const { store, steadyClock } = context;
  const { size, maxWaitMs } = queued.rule.queue ?? WAIT_FOR_ANSWERS;
  const { counters, key } = queued.caller;
  if (counters.line.sizeOf(key) >= size) return undefined;
  const claims = [...claimsOf(charges), ...markClaims(store, charges)];
  const { queue } = queued.rule.state.statistics;
  const since = steadyClock.now();
  const contender = queued.rule.queue && counters.turns && new Contender(counters.turns, key, priority);
  const afterTake = (receipt: Receipt, isFirst: boolean): Awaitable<Receipt | Wait> => {
    if (receipt.allowed) {
      awaitAnswer(charges);
      holdMarks(context, charges, receipt);
    }
    const byRule = decisionsByRule(charges, receipt);
    const refusing = byRule.filter(({ outcome }) => outcome !== undefined && outcome !== 'exempt');
    if (receipt.allowed || (refusing.length > 0 && !queueFor(byRule))) return receipt;
    const wait = refusing.some(mayBeLifted) ? new Wait(0, SHARED_LEASE_POLL_MS) : waitFor(store, receipt);
    // Holding back others is no use while only another rule is in the way.
    const isOwn = refusing.length === 0 || refusing.some(({ charge }) => charge === queued);
    return contender && isFirst && isOwn ? contender.refused(receipt, wait) : wait;
  };
  queue.waiting++;
  try {
    return await counters.line.wait<Receipt>(key, {
      attempt: (isFirst) =>
        andThen(store.take(contender ? [...claims, contender.claim] : claims), (receipt) =>
          afterTake(receipt, isFirst),
        ),
      undo(receipt) {
        if (!receipt.allowed) return;
        forgetMarks(receipt);
        undo(store, receipt);
        charges.forEach(stopAwaiting);
      },
      priority,
      signal,
      maxWaitMs,
    });
  } catch (error) {
    if (error instanceof RateLimitError || signal?.aborted) return undefined;
    throw error;
  } finally {
    contender?.leave();
    const waitedMs = steadyClock.now() - since;
    queue.waiting--;
    queue.waits += Number(waitedMs > 0);
    queue.waitedMs += waitedMs;
  }
}
