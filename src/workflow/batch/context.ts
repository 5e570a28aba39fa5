import type { RecordContext } from '../../core/record-context.js';

export interface BatchContext extends RecordContext {
  /** Tells a record that the batch did not write its item. */
  refused(record: RecordContext | undefined): void;
}

interface Note {
  record: RecordContext;
  withdraw: (() => void) | undefined;
}

/** The context of a batch that carries these records' items. It belongs to none of them, and reports to all. */
export function batchContext(records: readonly RecordContext[]): BatchContext {
  const { stopping, activity } = records[0]!;
  /** For each of the batch's writes, the notes that stand: one for each item. */
  const unanswered: Note[][] = [];
  const answered: Note[][] = [];

  // A restart or a replay makes other batches, so no key makes this one safe to repeat.
  async function noteWrite(): Promise<() => void> {
    const notes: Note[] = [];
    unanswered.push(notes);
    const withdrawAll = (): void => {
      for (const { withdraw } of notes.splice(0)) withdraw?.();
    };
    const noting = records.map(async (record) => {
      const withdraw = await record.noteWrite?.(undefined);
      notes.push({ record, withdraw });
    });
    const refusal = (await Promise.allSettled(noting)).find((noted) => noted.status === 'rejected');
    if (!refusal) return withdrawAll;
    withdrawAll();
    throw refusal.reason;
  }

  return {
    correlationId: crypto.randomUUID(),
    // A step that ended without waiting for its item can no longer park it, so then the client must.
    get parks() {
      return records.every(({ parks }) => parks);
    },
    stopping: records.every((record) => record.stopping === stopping) ? stopping : undefined,
    activity,
    noteWrite: records.some((record) => record.noteWrite) ? noteWrite : undefined,
    gaveUp(failure, lostWrite) {
      // Without an answer, no result can show that an item was not written.
      unanswered.length = 0;
      for (const record of records) record.gaveUp(failure, lostWrite);
    },
    answered(status, api, isDeclined) {
      if (status < 400) answered.push(...unanswered.splice(0));
      for (const record of records) record.answered(status, api, isDeclined);
    },
    wrote() {
      for (const record of records) record.wrote?.();
    },
    heard(answer) {
      for (const record of records) record.heard?.(answer);
    },
    refused(record) {
      for (const notes of answered) {
        const at = notes.findIndex((note) => note.record === record);
        if (at >= 0) notes.splice(at, 1)[0]!.withdraw?.();
      }
    },
    degraded() {
      for (const record of records) record.degraded();
    },
  };
}
