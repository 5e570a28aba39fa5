import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import { bytesOfEntry, RecentMap } from '../../core/recent-map.js';
import { undo } from '../../limiter/settle.js';
import type { Claim, Counter, Receipt } from '../../stores/store.js';
import { claimOn } from '../billing/ledger.js';
import type { GuardContext } from '../context.js';
import type { Charge } from '../resolve/charges.js';
import type { GroupDecision, NewKey } from './decisions.js';

// A bad key is counted only when it is answered, and a caller can put that off by holding back its body. So until then,
// a new key holds one of the places that its address has left under `badKeys`. The key's other requests share that place.

interface Place {
  readonly receipt: Receipt;
  readonly holders: Set<NewKey>;
}

/** A runtime may drop a request unanswered. Its place then runs out with the window, and is forgotten within this bound. */
const REMEMBERED_BYTES = 2_000_000;

/** The places that each guard holds. */
const held = new WeakMap<GuardContext, RecentMap<Place>>();
/** For each counter of bad keys, that of the places. */
const counters = new WeakMap<Counter, Counter>();

/** Gives the key its `leave`, unless all places are taken. `all` of a request's keys under one rule share a place. */
export function withPlace(context: GuardContext, key: NewKey, all: readonly NewKey[]): Awaitable<NewKey> {
  const { rule, caller: address } = key.penalty.charge;
  if (rule.shadow) return { ...key, leave: () => {} };
  const { store } = context;
  const places = held.get(context) ?? new RecentMap<Place>(REMEMBERED_BYTES, bytesOfEntry);
  held.set(context, places);
  const owner = `${address.counters.scope} ${address.key}`;
  const name = [owner, ...all.filter(({ charge }) => charge.rule === rule).map(({ charge }) => charge.caller.key)].join(
    ' ',
  );
  const hold = ({ receipt, holders }: Place): NewKey => {
    const leave = (): void => {
      if (!holders.delete(key) || holders.size > 0) return;
      places.delete(name);
      if (receipt.allowed) undo(store, receipt, () => address.counters.wake(address.key));
    };
    holders.add(key);
    return { ...key, leave };
  };
  const known = places.get(name);
  if (known) return hold(known);
  return andThen(store.take(claimsOfPlace(key.penalty.charge, owner)), (receipt) => {
    const takenMeanwhile = places.get(name);
    if (!takenMeanwhile && hasRoom(receipt)) return hold(places.set(name, { receipt, holders: new Set() }));
    if (receipt.allowed) undo(store, receipt);
    return takenMeanwhile ? hold(takenMeanwhile) : key;
  });
}

/** For a request that has been answered and counted, or will not be served. */
export function leavePlaces({ newKeys }: Pick<GroupDecision, 'newKeys'>): void {
  for (const { leave } of newKeys) leave?.();
}

/** A place under each limit, and then a look at the bad keys under each, in the same step. */
function claimsOfPlace({ rule, claims }: Charge, owner: string): Claim[] {
  const places = claims.map(({ counter }) => {
    if (!counters.has(counter)) counters.set(counter, rule.state.placesUnder(counter.limit));
    return claimOn(counters.get(counter)!, owner, 1);
  });
  return [...places, ...claims.map((claim) => ({ ...claim, cost: 0 }))];
}

function hasRoom({ allowed, decisions }: Receipt): boolean {
  if (decisions.some(({ unavailable }) => unavailable)) return true;
  const count = decisions.length / 2;
  return allowed && decisions.slice(0, count).every(({ used }, index) => used <= decisions[count + index]!.remaining);
}
