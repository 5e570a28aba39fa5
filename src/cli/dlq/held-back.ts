import { waitingFor } from '../../dead-letters/in-order.js';
import type { DeadLetter } from '../../dead-letters/letter.js';
import type { DeadLetterStore } from '../../dead-letters/store.js';

/** By id, what to do about each of the `named` letters that an older one holds back. */
export async function adviceOnHeldBack(store: DeadLetterStore, named: DeadLetter[]): Promise<Map<string, string>> {
  const ids = new Set(named.map(({ id }) => id));
  const advice = new Map<string, string>();
  for (const name of new Set(named.filter(({ request }) => request).map(({ name }) => name))) {
    for (const [id, oldest] of await waitingFor(await store.list({ name, kind: 'request' }))) {
      if (ids.has(id)) advice.set(id, `waits for an older letter to its URL; replay or drop ${oldest} first`);
    }
  }
  return advice;
}
