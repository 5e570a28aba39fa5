import { type LetterFilter, matcher } from '../dead-letters/filter.js';
import { decodeLetter, encodeLetter } from '../dead-letters/format.js';
import type { DeadLetter } from '../dead-letters/letter.js';
import { type DeadLetterStore, deadLetterStore, MOST_UNATTENDED_REPLAYS, summarise } from '../dead-letters/store.js';

/** Dead letters for tests. They are encoded as in the durable stores, so the same values are refused. */
export function memoryDeadLetters(): DeadLetterStore {
  const texts = new Map<string, string>();
  const leased = new Set<string>();
  const find = (filter: LetterFilter): DeadLetter[] => Array.from(texts.values(), decodeLetter).filter(matcher(filter));
  const save = async (letter: DeadLetter): Promise<void> => {
    if (texts.has(letter.id)) texts.set(letter.id, encodeLetter(letter));
  };

  return deadLetterStore('memory', {
    park: async (letter) => void texts.set(letter.id, encodeLetter(letter)),
    list: async (filter, limit) => find(filter).slice(0, limit),
    summary: async (filter) => summarise(find(filter)),
    remove: async (id) => texts.delete(id),
    async *claim({ filter, now, unattended }) {
      const matches = matcher(filter);
      for (const id of [...texts.keys()]) {
        if (leased.has(id) || !texts.has(id)) continue;
        const letter = decodeLetter(texts.get(id)!);
        if (!matches(letter) || letter.dueAt > now) continue;
        if (unattended && letter.replays >= MOST_UNATTENDED_REPLAYS) continue;
        leased.add(id);
        yield {
          letter,
          save,
          async release(changed) {
            leased.delete(id);
            if (changed) await save(changed);
          },
          async remove() {
            leased.delete(id);
            texts.delete(id);
          },
        };
      }
    },
    close: async () => {},
  });
}
