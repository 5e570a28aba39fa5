import { bytesOfEntry, RecentMap } from '../../core/recent-map.js';
import type { Store } from '../../stores/store.js';

export interface Activity {
  /** Whether the guard has been given a request. */
  isServing: boolean;
}

/** The guards that have a place of their own in each unnamed scope. */
type Owners = Map<string, Activity[]>;

/** Thousands of locations, which only a program that makes stores as it goes would pass. */
const LOCATION_BYTES = 1_000_000;

const byStore = new WeakMap<Store, Owners>();
let byLocation: RecentMap<Owners> | undefined;

const isServing = (guard: Activity): boolean => guard.isServing;

/**
 * Which of the equal guards on its store this one is, from 1.
 * A guard that is made after its equal began to serve is that guard made anew, perhaps for each request.
 */
export function takePlace(store: Store, scope: string, guard: Activity): number {
  const owners = byStore.get(store) ?? ownersAt(store.location);
  const equals = owners.get(scope) ?? [];
  byStore.set(store, owners.set(scope, equals));
  return !guard.isServing && equals.some(isServing) ? 1 : equals.push(guard);
}

/** Store objects of one start-up count as one store. One that comes after serving began starts over, like a new process. */
function ownersAt(location: string | undefined): Owners {
  if (location === undefined) return new Map();
  byLocation ??= new RecentMap(LOCATION_BYTES, bytesOfEntry);
  const known = byLocation.get(location);
  const owners: Owners = known && ![...known.values()].flat().some(isServing) ? known : new Map();
  byLocation.set(location, owners);
  return owners;
}
