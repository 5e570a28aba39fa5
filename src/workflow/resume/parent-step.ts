import type { RecordContext } from '../../core/record-context.js';
import { describeError } from '../../dead-letters/letter.js';
import type { Journal } from '../../dead-letters/runs.js';

// What a run tells the step of another workflow that has started it.

/** Without its journal, the run would write everything again under new keys, so it counts as a write without a key. */
export async function endJournal(journal: Journal, parent: RecordContext | undefined): Promise<void> {
  try {
    await parent?.noteWrite?.(undefined);
  } catch (error) {
    await journal.release(describeError(error));
    throw error;
  }
  await journal.end();
}

/** A run that stops with the workflow around it ends its loop without an error, but the step must run again. */
export function leaveUnfinished(parent: RecordContext | undefined): void {
  if (!parent?.stopping?.aborted) return;
  const reason = 'a workflow inside the step was stopped';
  parent.gaveUp({ reason, cause: 'interrupted', attempts: 0, retryAfterMs: null, uncertain: false }, false);
}
