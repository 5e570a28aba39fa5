import type { RunFailure } from '../steps/failures.js';
import { keylessWriteIn } from '../steps/sent-keys.js';
import type { Past } from './record-log.js';

/** One crash is no sign of its cause. After this many, a record runs alone, so that the next is its own. */
const SUSPECT_AFTER = 2;

export const isSuspect = ({ crashes }: Past): boolean => crashes === SUSPECT_AFTER;

/** Why a record that a crash left in hand must be parked and not resumed, if it must. */
export function earlierFailure({ sentKeys, crashes }: Past): RunFailure | undefined {
  return keylessWriteIn(sentKeys) ?? (crashes > SUSPECT_AFTER ? keepsCrashing(crashes) : undefined);
}

function keepsCrashing(crashes: number): RunFailure {
  const reason = `The process died ${crashes} times at the same place in this record, the last time with no other running.`;
  // As uncertain, it is left alone by a replay that it would kill too.
  const failure = { reason, cause: 'error', attempts: crashes, retryAfterMs: null, uncertain: true } as const;
  return { error: new Error(reason), failure };
}
