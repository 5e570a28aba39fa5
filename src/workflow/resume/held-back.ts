import { sleep } from '../../core/time/clock.js';
import { SECOND } from '../../core/time/duration.js';
import type { RunFailure } from '../steps/failures.js';
import type { RunHooks } from '../steps/record-run.js';

/** A call whose deadline passed in the line is told no wait. */
const UNKNOWN_WAIT_MS = SECOND;

/**
 * Whether a record has failed only because a limit would let its call leave too late for the call's deadline. Every
 * record after it would fail at once too, so parking it would turn the whole source into letters.
 */
export function isHeldBack({ failure, wasStopped, isDeadEnd }: RunFailure): boolean {
  const { cause, attempts, retryAfterMs, uncertain } = failure;
  const endsSoon = retryAfterMs !== Infinity;
  return cause === 'rate-limit' && attempts === 0 && endsSoon && !uncertain && !wasStopped && !isDeadEnd;
}

/** Waits for the limit that held a record back. Resolves with false if the run stops first. */
export async function waitForLimit({ failure }: RunFailure, hooks: RunHooks): Promise<boolean> {
  const { clock, activity, stopping } = hooks;
  const wait = failure.api && { origin: failure.api };
  if (wait) activity.waiting.add(wait);
  await sleep(clock, failure.retryAfterMs || UNKNOWN_WAIT_MS, stopping).catch(() => {});
  if (wait) activity.waiting.delete(wait);
  return !stopping?.aborted;
}
