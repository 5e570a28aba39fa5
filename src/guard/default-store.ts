import type { Report } from '../core/events.js';
import { memoryStore } from '../stores/memory/memory-store.js';
import type { Store } from '../stores/store.js';
import type { ParsedPolicy } from './policy/parse-policy.js';
import type { GuardEvent } from './types.js';

/** Stores that nobody chose, until their owner has been warned. */
const unwarned = new WeakSet<Store>();

/** The store of a guard that was given none. */
export function defaultStore(): Store {
  const store = memoryStore();
  unwarned.add(store);
  return store;
}

/** Middleware has no folder of its own to save a quota in, and may have no disk, so only its owner can choose a place. */
export function warnOfUnsavedQuota({ rules }: ParsedPolicy, store: Store, report: Report<GuardEvent>): void {
  const rule = rules.find(({ limits, plans }) =>
    [limits, ...plans.values()].flat().some(({ kind }) => kind === 'quota'),
  );
  if (rule === undefined || !unwarned.delete(store)) return;
  const message =
    `Rule "${rule.name}" counts a calendar quota in memory, so every restart hands the whole quota out again. To keep it, ` +
    `pass a store, such as store: sqliteStore('limits.db') from "ratepact/sqlite". To accept that, pass store: memoryStore().`;
  report('warn', { type: 'unsaved-quota', rule: rule.name }, message);
}
