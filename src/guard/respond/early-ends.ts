import { bytesOfEntry, RecentMap } from '../../core/recent-map.js';
import type { Store } from '../../stores/store.js';
import type { Charge } from '../resolve/charges.js';
import type { Incoming } from '../resolve/incoming.js';
import { CALM_LIMIT } from '../shed/search.js';

/** Each of two generations; at least 10,000 keys. Pushing one key out takes a cancelled upload under each of them. */
const REMEMBERED_BYTES = 4_000_000;

/** A count of slots, and how many of them may be freed early within `timeout`. */
interface Share {
  readonly id: string;
  readonly most: number;
}

/** For each share, when the work that was let go is taken to be over. By store, as the slots themselves are. */
const deadlinesByStore = new WeakMap<Store, RecentMap<readonly number[]>>();

/**
 * Whether the slots of these charges, and the place under `shed`, may be freed although the work may go on. If so, that
 * counts against all of them for `timeout`, which bounds the work that nobody holds a slot for.
 */
export function takeEarlyEnd({ context, setup }: Incoming, charges: readonly Charge[]): boolean {
  const { store, steadyClock, timeoutMs, options } = context;
  const { shed } = setup.policy;
  const shares = charges.flatMap(shareOf);
  if (shed) shares.push({ id: `shed:${options.name ?? ''}`, most: Number(shed.concurrency) || CALM_LIMIT });
  const deadlines = deadlinesByStore.get(store) ?? new RecentMap(REMEMBERED_BYTES, bytesOfEntry);
  deadlinesByStore.set(store, deadlines);
  const now = steadyClock.now();
  const pendingOf = (id: string): number[] => deadlines.get(id)?.filter((deadline) => deadline > now) ?? [];
  if (shares.some(({ id, most }) => pendingOf(id).length >= most)) return false;
  for (const { id } of shares) deadlines.set(id, [...pendingOf(id), now + timeoutMs]);
  return true;
}

/** A caller gets one. A count that all callers share gets one for each slot, or one caller would spend everyone's. */
function shareOf({ rule, caller, claims }: Charge): Share | [] {
  const sizes = claims.flatMap(({ counter: { limit } }) => (limit.kind === 'concurrency' ? limit.count : []));
  if (rule.shadow || sizes.length === 0) return [];
  const isShared = rule.by[0]!.source === 'global';
  return { id: `${caller.counters.scope} ${caller.key}`, most: isShared ? Math.min(...sizes) : 1 };
}
