import { HOUR } from '../core/duration.js';
import { type LetterFilter, matcher } from '../dead-letters/filter.js';
import { decodeLetter, encodeLetter } from '../dead-letters/format.js';
import type { DeadLetter } from '../dead-letters/letter.js';
import { claimable, type DeadLetterStore, deadLetterStore, summarise } from '../dead-letters/store.js';

/** Dead letters for tests. They are encoded as in the durable stores, so the same values are refused. */
export function memoryDeadLetters(): DeadLetterStore {
  const texts = new Map<string, string>();
  const leased = new Set<string>();
  const find = (filter: LetterFilter): DeadLetter[] => Array.from(texts.values(), decodeLetter).filter(matcher(filter));
  const save = async (letter: DeadLetter): Promise<void> => {
    if (texts.has(letter.id)) texts.set(letter.id, encodeLetter(letter));
  };

  return deadLetterStore('memory', {
    leaseMs: HOUR,
    park: async (letter) => void texts.set(letter.id, encodeLetter(letter)),
    list: async (filter, limit) => find(filter).slice(0, limit),
    summary: async (filter) => summarise(find(filter)),
    remove: async (id) => texts.delete(id),
    async *claim(claim) {
      const isClaimable = claimable(claim);
      for (const id of [...texts.keys()]) {
        const letter = texts.has(id) && !leased.has(id) && decodeLetter(texts.get(id)!);
        if (!letter || !isClaimable(letter)) continue;
        leased.add(id);
        const release = async (changed?: DeadLetter): Promise<void> => {
          leased.delete(id);
          if (changed) await save(changed);
        };
        const remove = async (): Promise<void> => {
          leased.delete(id);
          texts.delete(id);
        };
        yield [{ letter, save, release, remove, renew: async () => {} }];
      }
    },
    close: async () => {},
  });
}
