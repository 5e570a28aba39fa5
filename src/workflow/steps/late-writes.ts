import { noteAsStep, withAdded } from '../../dead-letters/format.js';
import { NO_KEY, type SentKey } from '../../dead-letters/letter.js';
import type { DeadLetterStore } from '../../dead-letters/store.js';
import { UncertainWriteError } from './sent-keys.js';

// A timeout by `Promise.race` fails a step and leaves its task running. That may write after the record has been parked.

const IN_REPLAY = 'a write was not sent, since its step has failed and its record is being replayed';

/** Adds a write that is about to leave to a record's letter, if it has one. Rejects if the write must not leave. */
export type NoteInLetter = (correlationId: string, key: SentKey) => Promise<void>;

export function letterNoter(deadLetters: DeadLetterStore, name: string): NoteInLetter {
  return async (correlationId, key) => {
    const filter = { correlationId, name, kind: 'record' } as const;
    const claim = { filter, now: Number.MAX_SAFE_INTEGER, unattended: false, batch: 1 };
    for await (const { letter, release } of deadLetters.claim(claim)) {
      const noted = withAdded(letter, [noteAsStep({ key, isSent: true })]);
      return await release({ ...noted, uncertain: letter.uncertain || key[1] === NO_KEY });
    }
    if ((await deadLetters.list(filter)).length > 0) throw new UncertainWriteError(IN_REPLAY);
  };
}
