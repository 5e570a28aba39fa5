import { MINUTE, SECOND } from '../../../core/time/duration.js';
import type { Demand } from '../../gate.js';
import type { Block } from './cycle.js';
import type { Lesson } from './lesson.js';
import { isFullCount } from './window.js';

/** Where nothing suggests a limit, calls try this often whether the provider is back. */
const OUTAGE_GAP_MS = 250;
/** Whoever backs off for less than this does not want long waits on a guess. */
const PATIENT_MS = 30 * SECOND;
/** A block that has lasted this many of a bucket's steps, and this much more, is taken for a window's. */
const MOST_DRY_STEPS = 3;
const LEAST_SEARCH_MS = 100;
/** Calls with a deadline try a block after this share of its length so far, within bounds. */
const HURRIED_GAP = { share: 1 / 8, leastMs: SECOND, mostMs: MINUTE };

/** What is known while the end of a block is searched for. */
export interface Search {
  readonly lesson: Lesson;
  /** How many calls passed before the block, and whether that is a sign of a limit. */
  readonly run: number;
  readonly hasProgress: boolean;
  /** When a window would have room again. */
  readonly windowAt: number;
  readonly patienceMs: number;
  readonly refusalMs: number;
}

/** When a single call tries whether the block is over. */
export function nextTryAt(block: Block, { attempt, backlog, hurryAt }: Demand, search: Search): number {
  const { lesson, hasProgress, patienceMs } = search;
  // A stated wait is the pause's business, and unlucky calls are left to their own backoff.
  const isUnlucky = attempt > 1 && backlog <= 1 && !hasProgress;
  if (block.statedUntil !== undefined || !block.isBelieved || isUnlucky) return -Infinity;
  const blockedMs = block.latestAt - block.firstAt;
  if (block.isOverload || (!hasProgress && patienceMs < PATIENT_MS))
    return block.latestAt + Math.min(OUTAGE_GAP_MS, patienceMs, 1 / (lesson.rate?.proven ?? 0) + 2 * blockedMs);
  const stepMs = stepMsOf(block, search);
  if (stepMs > 0 && blockedMs < MOST_DRY_STEPS * stepMs + LEAST_SEARCH_MS)
    return block.latestAt + Math.max(stepMs, 2 * blockedMs) + search.refusalMs / 2;
  // A call that would otherwise fail unsent may as well try.
  const gapMs = Math.min(HURRIED_GAP.mostMs, Math.max(HURRIED_GAP.leastMs, HURRIED_GAP.share * blockedMs));
  const hurriedAt = Math.max(hurryAt, block.latestAt + gapMs);
  return Math.max(Math.min(search.windowAt, hurriedAt, block.believedUntil), block.latestAt + stepMs);
}

/** The longest that a bucket would take to let one more through, or 0 if nothing suggests a bucket. */
function stepMsOf({ firstAt }: Block, { lesson: { rate, window, emptyAt }, run }: Search): number {
  if (rate?.proven) return 1 / rate.proven;
  const expected = rate?.burst ?? (window?.patience.calls === 0 ? window.count : 0);
  const isBucket = run > 0 && (!isFullCount(run, expected) || (rate && !isFullCount(expected, run)));
  return emptyAt !== undefined && isBucket ? (firstAt - emptyAt) / run : 0;
}
