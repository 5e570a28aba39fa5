import type { NoteWrite } from '../../core/record-context.js';
import type { Scope } from './scope.js';
import { UncertainWriteError } from './sent-keys.js';

/** Notes a scope's writes in its own record if that can be parked, and in the step that runs its workflow, if any. */
export function writeNoter(
  scope: Scope,
  noteInRecord: NoteWrite,
  noteInParent: NoteWrite | undefined,
): NoteWrite | undefined {
  if (!scope.parks) return noteInParent;
  const note = async (key: string | undefined): Promise<() => void> => {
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
  // A call that outlasts its step is no longer the record's, whose entries may be gone by then.
  return (key) => (scope.parks ? note(key) : noteInParent?.(key));
}
