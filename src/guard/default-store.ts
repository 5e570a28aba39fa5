import { ConfigError } from '../core/errors.js';
import { memoryStore } from '../stores/memory/memory-store.js';
import type { Store } from '../stores/store.js';
import type { ParsedPolicy } from './policy/parse-policy.js';

/** Stores that nobody chose. */
const defaults = new WeakSet<Store>();

/** The store of a guard that was given none. */
export function defaultStore(): Store {
  const store = memoryStore();
  defaults.add(store);
  return store;
}

/** Middleware has no folder of its own to save a quota in, and may have no disk, so only its owner can choose a place. */
export function checkQuotasHaveStore({ rules }: ParsedPolicy, store: Store): void {
  if (!defaults.has(store)) return;
  const rule = rules.find(({ limits, plans }) =>
    [limits, ...plans.values()].flat().some(({ kind }) => kind === 'quota'),
  );
  if (rule === undefined) return;
  throw new ConfigError(
    `Rule "${rule.name}" has a calendar quota, which needs a store that outlasts a restart. Pass one, such as ` +
      `store: sqliteStore('limits.db') from "ratepact/sqlite". To start afresh at each restart, pass store: memoryStore().`,
    { option: 'store' },
  );
}
