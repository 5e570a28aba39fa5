import type { NoteWrite } from '../../core/record-context.js';
import { InterruptedError, type Scope } from './scope.js';
import { UncertainWriteError } from './sent-keys.js';

const STOPPED = 'A write was not sent, since its step was stopped and will run again.';

/** Notes a scope's writes in its own record if that can be parked, and in the step that runs its workflow, if any. */
export function writeNoter(
  scope: Scope,
  noteInRecord: NoteWrite,
  noteInParent: NoteWrite | undefined,
): NoteWrite | undefined {
  if (!scope.parks) return noteInParent;
  const note = async (key: string | undefined): Promise<() => void> => {
    // A timer that the step has started keeps its scope for ever, and one note without a key says all.
    if (!scope.parks && key === undefined) scope.hasFailed = false;
    if (!scope.parks && scope.wasStopped) throw new InterruptedError(STOPPED);
    try {
      const withdrawInParent = noteInParent && (await noteInParent(key));
      const withdraw = await noteInRecord(key);
      return () => {
        withdrawInParent?.();
        if (scope.parks) withdraw?.();
      };
    } catch (error) {
      // As an interruption, it is hidden by neither a fallback nor a `catch`.
      if (error instanceof UncertainWriteError) scope.gaveUp(error.failure, true);
      throw error;
    }
  };
  // A call that outlasts a finished step is no longer the record's, since that step never runs again.
  return (key) => (scope.parks || scope.hasFailed ? note(key) : noteInParent?.(key));
}
