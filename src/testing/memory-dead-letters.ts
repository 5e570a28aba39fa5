import { HOUR } from '../core/time/duration.js';
import { LostLeaseError } from '../dead-letters/claim.js';
import { type LetterFilter, matcher } from '../dead-letters/filter.js';
import { decodeLetter, encodeLetter, encodeStep, withSteps } from '../dead-letters/format.js';
import type { DeadLetter, FinishedStep } from '../dead-letters/letter.js';
import { claimable, deadLetterStore, type JournallingStore, summarise } from '../dead-letters/store.js';
import { memoryRuns } from './memory-runs.js';

/** Dead letters and unfinished runs for tests. They are encoded as in the durable stores, so the same values are refused. */
export function memoryDeadLetters(): JournallingStore {
  const stored = new Map<string, { text: string; steps: string[]; target: string | undefined }>();
  const marked = new Set<string>();
  const leased = new Set<string>();
  const read = (id: string): DeadLetter => withSteps(decodeLetter(stored.get(id)!.text), stored.get(id)!.steps);
  const find = (filter: LetterFilter): DeadLetter[] => Array.from(stored.keys(), read).filter(matcher(filter));
  const park = async (letter: DeadLetter): Promise<void> =>
    void stored.set(letter.id, { text: encodeLetter(letter), steps: [], target: letter.target });

  const store = deadLetterStore('memory', {
    leaseMs: HOUR,
    marks: {
      unmarked: async (targets) =>
        [...stored]
          .filter(([id, { target }]) => target && targets.includes(target) && !marked.has(id))
          .map(([id]) => read(id)),
      async mark(letters) {
        for (const { id } of letters) marked.add(id);
      },
      has: async ({ id }) => marked.has(id),
    },
    park,
    list: async (filter, limit) => find(filter).slice(0, limit),
    scan: find,
    summary: async (filter) => summarise(find(filter)),
    remove: async (id) => stored.delete(id),
    async *claim(claim) {
      const isClaimable = claimable(claim);
      for (const id of [...stored.keys()]) {
        const letter = stored.has(id) && !leased.has(id) && read(id);
        if (!letter || !isClaimable(letter)) continue;
        leased.add(id);
        const release = async (changed?: DeadLetter): Promise<void> => {
          leased.delete(id);
          if (changed && stored.has(id)) await park(changed);
        };
        const remove = async (): Promise<void> => {
          leased.delete(id);
          stored.delete(id);
        };
        const addStep = async (step: FinishedStep): Promise<void> => {
          if (!stored.get(id)?.steps.push(encodeStep(step))) throw new LostLeaseError();
        };
        yield [{ letter, addStep, release, remove, renew: async () => {} }];
      }
    },
    close: async () => {},
  });
  return { ...store, runs: memoryRuns(store) };
}
