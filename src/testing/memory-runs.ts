import { StoreError } from '../core/errors.js';
import {
  type FinishedRecord,
  idsByKey,
  newRunId,
  type Runs,
  stillRunning,
  type UnfinishedRun,
} from '../dead-letters/runs.js';
import type { DeadLetterStore } from '../dead-letters/store.js';

interface StoredRun {
  facts: UnfinishedRun;
  entries: Map<string, string[]>;
  finished: Map<string, FinishedRecord>;
}

/** Journals for tests, which park their letters in `letters`. */
export function memoryRuns(letters: DeadLetterStore): Runs {
  const runs = new Map<string, StoredRun>();
  const refuseIfRunning = ({ facts }: StoredRun): void => {
    if (facts.runningIn) throw new StoreError(`The ${stillRunning(facts, facts.runningIn)}.`);
  };
  const begin = (name: string, label: string): StoredRun => {
    const times = { startedAt: Date.now(), activeAt: Date.now() };
    const facts = { id: newRunId(), name, label, ...times, done: 0, failed: 0, runningIn: null, stoppedBy: null };
    return runs.set(facts.id, { facts, entries: new Map(), finished: new Map() }).get(facts.id)!;
  };

  return {
    list: async () => Array.from(runs.values(), ({ facts }) => ({ ...facts })),
    async drop(id) {
      if (runs.has(id)) refuseIfRunning(runs.get(id)!);
      return runs.delete(id);
    },
    async open({ name, label }) {
      const run =
        [...runs.values()].find(({ facts }) => facts.name === name && facts.label === label) ?? begin(name, label);
      const { facts, entries, finished } = run;
      refuseIfRunning(run);
      Object.assign(facts, { runningIn: 'this process', stoppedBy: null });
      const parked = await letters.list({ name, kind: 'record' });
      return {
        runId: facts.id,
        finished: finished.size,
        unfinished: structuredClone(entries),
        letters: idsByKey(parked.filter(({ cause }) => cause !== 'superseded')),
        find: async (key) => finished.get(key),
        append: async (key, entry) => void (entries.get(key) ?? entries.set(key, []).get(key)!).push(entry),
        async finish(key, result, isFailed, letter) {
          if (letter) await letters.park(letter);
          entries.delete(key);
          facts[isFailed ? 'failed' : 'done']++;
          return finished.set(key, { number: finished.size, result }).size - 1;
        },
        release: async (stoppedBy) => void Object.assign(facts, { runningIn: null, stoppedBy, activeAt: Date.now() }),
        end: async () => void runs.delete(facts.id),
      };
    },
  };
}
