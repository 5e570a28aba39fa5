import { recordSnapshot, type StepSnapshot, toFinishedStep } from '../steps/step-values.js';
import { encode, type Past } from './record-log.js';

/** A record is finished with the data that it was begun with, since its steps and idempotency keys belong to that. */
export function asBegun<Input>(given: Input, { record: begun }: Past): { record: Input; asRead: StepSnapshot } {
  const asRead = recordSnapshot(given);
  if (!begun || encode(begun) === encode(asRead)) return { record: given, asRead };
  if (begun.unstored !== undefined) return { record: given, asRead: begun };
  return { record: toFinishedStep(begun).value as Input, asRead: begun };
}

/** A record that is stored only in part cannot be had as it was read, once the workflow has changed it. */
export const canBeginAgain = (record: unknown, asRead: StepSnapshot): boolean =>
  asRead.unstored === undefined || encode(recordSnapshot(record)) === encode(asRead);
