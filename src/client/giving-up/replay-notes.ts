import { ignoreFailure } from '../../core/async/awaitable.js';
import type { NoteWrite } from '../../core/record-context.js';
import type { Lease } from '../../dead-letters/claim.js';
import { noteAsStep } from '../../dead-letters/format.js';
import { NO_KEY } from '../../dead-letters/letter.js';

/**
 * Runs a request's replay. While a write that is not safe to repeat may have been applied, its letter says so in
 * `sentKeys`, which the next replay finds if this one dies.
 */
export async function notingWrites<Result>(
  addStep: Lease['addStep'],
  resend: (noteWrite: NoteWrite) => Promise<Result>,
): Promise<Result> {
  let stored = Promise.resolve();
  const note = (isSent: boolean): Promise<void> => {
    stored = stored.then(() => addStep(noteAsStep({ key: ['', NO_KEY], isSent })));
    return stored;
  };
  const withdraw = (): void => ignoreFailure(note(false));
  const result = await resend((key) => (key === undefined ? note(true).then(() => withdraw) : undefined));
  await stored;
  return result;
}
