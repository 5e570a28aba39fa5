import { PooledWrites, type WriteNote } from '../../core/async/pooled-writes.js';
import { LARGEST_LETTER } from '../../dead-letters/format.js';
import { type FinishedStep, type KeyNote, type SentKey, sentKeysAfter } from '../../dead-letters/letter.js';
import { type FailedStep, finishedOf } from '../steps/past-steps.js';
import type { RecordLog } from '../steps/record-run.js';
import { SentKeys } from '../steps/sent-keys.js';
import { type StepSnapshot, toFinishedStep } from '../steps/step-values.js';
import { mayBeQuota } from './quota.js';

/**
 * What is journalled of a record in hand. The first start that takes the record writes `record`, each later one
 * `resumed`, and one that leaves it in good order `stopped`.
 */
type Entry =
  | { record: StepSnapshot }
  | { resumed: true }
  | { stopped: true }
  | { step: StepSnapshot }
  | { failed: FailedStep }
  | { caught: string }
  | { pooled: WriteNote }
  | { sent: KeyNote };

/** What earlier starts did with a record. */
export interface Past {
  record?: StepSnapshot;
  /** In the order in which they ended. */
  steps: (FinishedStep | FailedStep)[];
  /** How many starts in a row have died with the record in hand, since its last finished step. */
  crashes: number;
  sentKeys: SentKey[];
  writes: WriteNote[];
}

interface JournalLog extends RecordLog {
  /** Leaves the record for the next start, which must not take that for a crash. */
  leave(): Promise<void>;
}

const STEP_START = '{"step":';

export const isFinishedStep = (entry: string): boolean => entry.startsWith(STEP_START);

export function readPast(entries: readonly string[]): Past {
  const past: Past = { steps: [], crashes: 0, sentKeys: [], writes: [] };
  const keyNotes: KeyNote[] = [];
  for (const text of entries) {
    const entry: Entry = JSON.parse(text);
    if ('record' in entry || 'resumed' in entry) past.crashes++;
    else if ('step' in entry) past.crashes = 1;
    else if ('stopped' in entry) past.crashes = 0;
    if ('record' in entry) past.record = entry.record;
    else if ('step' in entry) past.steps.push(toFinishedStep(entry.step));
    else if ('failed' in entry) past.steps.push(entry.failed);
    else if ('caught' in entry) markCaught(past, entry.caught);
    else if ('pooled' in entry) past.writes.push(entry.pooled);
    else if ('sent' in entry) keyNotes.push(entry.sent);
  }
  // A limit may have passed since, so such a step is tried again unless another has followed it.
  past.steps = past.steps.filter((step) => !('failure' in step) || step.isCaught || !mayBeQuota(step.failure));
  past.sentKeys = sentKeysAfter(keyNotes, finishedOf(past.steps));
  return past;
}

function markCaught({ steps }: Past, name: string): void {
  const failed = steps.findLast((step): step is FailedStep => 'failure' in step && step.name === name);
  if (failed) failed.isCaught = true;
}

/** JSON for the journal. A value that is too large is left out, or else its record would fail the journal at every start. */
export function encode(value: StepSnapshot): string {
  const text = JSON.stringify(value);
  if (text.length <= LARGEST_LETTER) return text;
  const { name, degraded } = value;
  return JSON.stringify({ name, degraded, unstored: 'value is larger than 64 MiB' } satisfies StepSnapshot);
}

/** Journals the record, so that it is finished even if its source forgets it, and then gives the log for its work. */
export async function openLog(
  append: (entry: string) => Promise<void>,
  asRead: StepSnapshot,
  { sentKeys, record, writes }: Past,
): Promise<JournalLog> {
  const note = (entry: Entry): Promise<void> => append(JSON.stringify(entry));
  // Waiting also proves that the run is still this process's.
  await (record ? note({ resumed: true }) : append(`{"record":${encode(asRead)}}`));

  return {
    writes: new PooledWrites(writes, (pooled) => note({ pooled })),
    sentKeys: new SentKeys(sentKeys, (sent) => note({ sent })),
    leave: () => note({ stopped: true }),
    async addFailure(step) {
      const [error, sets] = [step.error, step.sets].map((value) => value && JSON.parse(encode(value)));
      await note({ failed: { ...step, error, sets } });
    },
    addCaught: ({ name }) => note({ caught: name }),
    addStep: (step) => append(`${STEP_START}${encode(step)}}`),
  };
}
