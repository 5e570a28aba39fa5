import { sleep } from '../../core/time/clock.js';
import { SECOND } from '../../core/time/duration.js';
import { failedAgain } from '../../dead-letters/letter.js';
import type { DeadLetterStore } from '../../dead-letters/store.js';
import type { WorkflowSettings } from '../options.js';

const SUPERSEDED = {
  reason: 'A later run has worked on the record with this id, and a replay could overwrite what that wrote.',
  cause: 'superseded',
  attempts: 0,
  retryAfterMs: null,
  uncertain: true,
} as const;

/** How often a letter that a replay holds is asked for. */
const POLL_MS = SECOND;

/** Holds back a record's letters from earlier runs, before this run works on it. Waits for any that is being replayed. */
export async function supersede(
  deadLetters: DeadLetterStore,
  ids: string[],
  { name, clock }: WorkflowSettings,
  stopping: AbortSignal,
): Promise<void> {
  for (let id = ids; !stopping.aborted; await sleep(clock, POLL_MS, stopping).catch(() => {})) {
    const filter = { id, name, kind: 'record' } as const;
    const claim = { filter, now: Number.MAX_SAFE_INTEGER, unattended: false, batch: id.length };
    for await (const { letter, release } of deadLetters.claim(claim)) {
      await release({ ...failedAgain(letter, SUPERSEDED, clock.now(), 0), replays: letter.replays });
    }
    id = (await deadLetters.list(filter)).filter(({ cause }) => cause !== 'superseded').map((letter) => letter.id);
    if (id.length === 0) return;
  }
}
