import { StoreError } from '../core/errors.js';
import { builtOn, type DeadLetter, newLetter } from '../dead-letters/letter.js';
import type { WorkflowSettings } from './options.js';
import type { Stop } from './progress.js';
import type { RunFailure } from './steps/failures.js';
import type { RecordWork, RunOutcome } from './steps/record-run.js';
import { type StepSnapshot, toFinishedStep } from './steps/step-values.js';

export type WorkflowResult<Input, Value> = {
  record: Input;
  correlationId: string;
  /** It finished in an earlier start of this run, and this is its result from the journal. */
  resumed?: true;
} & (
  | { status: 'done' | 'degraded'; value: Value; error?: undefined; deadLetterId?: undefined; stopped?: undefined }
  /**
   * With `stopped`, a record that has no letter stays in the journal for the next start. Otherwise, with a store, a
   * missing `deadLetterId` means that parking failed, and `error` is a `StoreError` that says why, or that the
   * letter was dropped during its replay.
   */
  | { status: 'failed'; value?: undefined; error: unknown; deadLetterId?: string; stopped?: Stop }
);

/** The last result of a run with `id` that has stopped early, at its source or between records. */
export type RunStop = WorkflowResult<undefined, never> & { status: 'failed'; stopped: Stop };

export function toResult<Input, Value>(
  record: Input,
  correlationId: string,
  outcome: RunOutcome<Value>,
): WorkflowResult<Input, Value> {
  if (outcome.failure) return { record, correlationId, status: 'failed', error: outcome.error };
  return { record, correlationId, status: outcome.isDegraded ? 'degraded' : 'done', value: outcome.value };
}

export interface FailedWork<Input> extends RecordWork {
  record: Input;
  /** The record before the workflow could change it. A replay makes those changes again. */
  asRead: StepSnapshot;
  correlationId: string;
  key?: string;
}

/** Makes a letter of a record that failed, has `park` store it, and reports how that went. Never rejects. */
export async function parkRecord<Input>(
  { name, clock, report }: WorkflowSettings,
  work: FailedWork<Input>,
  { failure, error }: RunFailure,
  park: (letter: DeadLetter) => Promise<unknown>,
): Promise<WorkflowResult<Input, never>> {
  const { record, asRead, correlationId, key, steps = [], writes, sentKeys } = work;
  const caught = builtOn(work);
  const { value, unstored, gaps, members } = toFinishedStep(asRead);
  const letter = newLetter(
    {
      name,
      ...(key && { key }),
      correlationId,
      record: value,
      ...(unstored && { missing: { unstored, ...(gaps && { gaps }), ...(members && { members }) } }),
      steps,
      ...(caught.length > 0 && { caught }),
      ...(writes?.length && { writes }),
      ...(sentKeys?.length && { sentKeys }),
    },
    failure,
    clock.now(),
  );
  const failed = { record, correlationId, status: 'failed' as const, error };
  try {
    await park(letter);
  } catch (parkError) {
    const message = `${(parkError as Error).message} The record had failed. ${failure.reason}`;
    report('error', { type: 'park-failed', correlationId, ...failure }, message);
    return { ...failed, error: new StoreError(message, { cause: error }) };
  }
  const partial = steps.find(({ unstored }) => unstored);
  const fault = unstored ? `the ${unstored}` : partial && `in step "${partial.name}" the ${partial.unstored}`;
  if (fault) failed.error = new StoreError(`The record was parked, but ${fault}. ${failure.reason}`, { cause: error });
  const why = fault ? `${failure.reason} (${fault})` : failure.reason;
  report('warn', { type: 'parked', correlationId, deadLetterId: letter.id, ...failure }, `a record was parked. ${why}`);
  return { ...failed, deadLetterId: letter.id };
}
