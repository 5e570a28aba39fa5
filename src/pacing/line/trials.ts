import { HOUR, MINUTE, SECOND } from '../../core/time/duration.js';
import type { Block } from '../gates/inferred/cycle.js';
import { Group } from '../group.js';
import type { Hold, Scope } from '../scope.js';
import type { Ticket } from './ticket.js';

/** Calls that will sit out no more than this are hasty: they would rather hear of a longer wait at once. */
const HASTY_MS = SECOND;
/** An hour's window must fit a `maxWait` of an hour, although its reset is rounded up. */
export const WAIT_TOLERANCE = 1.01;
/** Whatever holds calls for over an hour is tried by one call: this often if others fail for it, and else hourly. */
export const TRIAL_GAP_MS: number = MINUTE;
/** A spent quota whose reset is further away than this is tried too, if calls fail for it: it may have been raised. */
const LONG_RESET_MS = 5 * MINUTE;
/** Most windows last a minute at most, so a much longer wait that no quota explains may be for one record alone. */
const LONG_PAUSE_MS = 2 * MINUTE;
/** Other calls wait this long for a trial's answer before they are given up on. */
const TRIAL_ANSWER_MS = 10 * SECOND;
/** A provider's word on when to come back is taken this many times in a row, which is more than one call's retries. */
const BROKEN_PROMISES = 8;
/** An outage is sat out for this many times `maxWait`. Refusals are not, since they may be for the waiting calls alone. */
const OUTAGE_WAITS = 2;
/** Most blocks are over sooner, and their calls keep their order. */
const SCOUTED_FROM_MS = 2 * SECOND;

export const isHasty = ({ call }: Ticket): boolean => call.maxWaitMs <= HASTY_MS;

/** Whether a call leaves through a long wait, to see if that still holds. In `leftMs` its caller will give up. */
export function isTrial(ticket: Ticket, scope: Scope, hold: Hold, leftMs: number, now: number): boolean {
  const { maxWaitMs, path } = ticket.call;
  const { cause, leastAt, triedAt } = hold;
  // The wait rests only on the guess that a new endpoint shares the quota of the one other that is known.
  if (cause === 'advertised' && leastAt - now > LONG_RESET_MS && scope.buckets.isGuessFor(ticket.endpoint)) return true;
  const block = hold.obstacle instanceof Group ? hold.obstacle.inferred.block : undefined;
  if (!hold.isQuota && hasOutlasted(block, ticket, now) && isOwedTrial(ticket, block!))
    return !awaitsTrial(ticket, scope, now);
  const heldMs = (leastAt - now) / WAIT_TOLERANCE;
  // The pause may hold for only one mailbox or record, and this call would fail for it or wait for long.
  const isDear = heldMs > leftMs || (heldMs > LONG_PAUSE_MS && hold.obstacle instanceof Group);
  if (isDear && cause === 'pause' && !hold.isQuota && (scope.pausedPath ?? path) !== path) return true;
  if (heldMs > leftMs && (cause === 'pause' || heldMs > LONG_RESET_MS)) return now - triedAt! >= TRIAL_GAP_MS;
  const longMs = isHasty(ticket) ? HOUR : Math.min(maxWaitMs, HOUR);
  return heldMs > longMs && now - triedAt! >= (heldMs > maxWaitMs ? TRIAL_GAP_MS : HOUR);
}

/** No call is given up on while a trial may yet show that it need not wait. */
export function awaitsTrial(ticket: Ticket, scope: Scope, now: number): boolean {
  return now - scope.trialSentAt < TRIAL_ANSWER_MS && !isHasty(ticket);
}

/** Whether the provider has refused everything for so long that this call is given up on. */
export function isHopeless(ticket: Ticket, block: Block | undefined, now: number): boolean {
  return hasOutlasted(block, ticket, now) && !isOwedTrial(ticket, block!);
}

function hasOutlasted(block: Block | undefined, { call }: Ticket, now: number): boolean {
  if (!block?.isBelieved) return false;
  const { firstAt, latestAt, statedUntil = latestAt } = block;
  const mostMs = (block.isOverload ? OUTAGE_WAITS : WAIT_TOLERANCE) * call.maxWaitMs;
  const patienceMs = Math.max(mostMs, BROKEN_PROMISES * (statedUntil - latestAt));
  return now - statedUntil < TRIAL_GAP_MS && latestAt - firstAt > patienceMs;
}

/** The refusals may all have been the calls' own, so no other call is given up on unsent for them. */
function isOwedTrial(ticket: Ticket, { isOverload }: Block): boolean {
  return ticket.call.attempt === 1 && !isOverload && !isHasty(ticket);
}

/**
 * Neighbours in a line are often refused for the same reason, such as a run of locked records. So once a search has gone
 * on for a while, the last call of the line that `ticket` leads makes the next try.
 */
export function scoutOf(ticket: Ticket, { inferred: { block, isTested } }: Group): Ticket | undefined {
  if (!block?.isSearched || block.isOverload) return undefined;
  if (!isTested && block.latestAt - block.firstAt < SCOUTED_FROM_MS) return undefined;
  return ticket.call.attempt === 1 && ticket.previous !== ticket ? (ticket.previous as Ticket) : undefined;
}
