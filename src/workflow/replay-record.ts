import { PooledWrites } from '../core/async/pooled-writes.js';
import type { Lease } from '../dead-letters/claim.js';
import { type Note, noteAsStep } from '../dead-letters/format.js';
import { builtOn, type DeadLetter } from '../dead-letters/letter.js';
import { endsOf } from './steps/past-steps.js';
import { type RecordLog, RecordRun, type RunHooks, type RunOutcome } from './steps/record-run.js';
import { keylessWriteIn, SentKeys } from './steps/sent-keys.js';
import type { Workflow } from './steps/step.js';
import { toFinishedStep } from './steps/step-values.js';

/** Takes a letter's record through the workflow again, and adds what it does to the letter. */
export async function replayRecord<Input, Value>(
  workflow: Workflow<Input, Value>,
  record: Input,
  letter: DeadLetter,
  hooks: RunHooks,
  addStep: Lease['addStep'],
): Promise<RunOutcome<Value>> {
  // An uncertain letter is replayed only at a person's word. Any other has not been checked.
  const { uncertain: isChecked, steps = [] } = letter;
  const heldBack = isChecked ? undefined : keylessWriteIn(letter.sentKeys);
  if (heldBack) return heldBack;
  const note = (note: Note): Promise<void> => addStep(noteAsStep(note));
  const log: RecordLog = {
    writes: new PooledWrites(letter.writes, note, isChecked),
    sentKeys: new SentKeys(letter.sentKeys, note, isChecked),
    addStep: (step) => addStep(toFinishedStep(step)),
    addCaught: (caught) => note({ caught }),
  };
  const triesAll = letter.cause === 'compensated';
  if (triesAll) await note({ caught: null });
  const run = new RecordRun(letter.correlationId, hooks, triesAll ? steps : endsOf(letter), log);
  const outcome = await run.run(workflow, record);
  if (!outcome.failure || !outcome.isDeadEnd) return outcome;
  const names = new Set(builtOn(run.work).map(({ name }) => `"${name}"`));
  if (names.size === 0) return outcome;
  // Every further replay would end the same way, and only a person can know what those steps have undone.
  const reason = `Other steps ran after the failure of ${[...names].join(', ')}, so only a replay with uncertain tries that again. ${outcome.failure.reason}`;
  return { ...outcome, failure: { ...outcome.failure, reason, cause: 'compensated', uncertain: true } };
}
