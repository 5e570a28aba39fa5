import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import { SECOND } from '../../core/time/duration.js';
import { undo } from '../../limiter/settle.js';
import type { Receipt } from '../../stores/store.js';
import { claimOn } from '../billing/ledger.js';
import type { GuardContext } from '../context.js';
import type { Incoming } from '../resolve/incoming.js';
import type { GroupDecision, NewKey } from './decisions.js';

// A bad key is counted only when it is answered, and a caller can put that off by holding back its body. So until then,
// a new key holds one of the places that its address has left under `badKeys`. The key's other requests share that place.
// It is a lease, so that the places of a process that dies come free.

interface Place {
  readonly receipt: Receipt;
  readonly holders: Set<NewKey>;
}

/** A bad key is rejected sooner than this. A whole request that takes longer is being served, as a long poll is. */
const SECONDS_TO_REJECT = 5;

/** The places that each guard holds. */
const held = new WeakMap<GuardContext, Map<string, Place>>();

/** Gives the key its `leave`, unless all places are taken. `all` of a request's keys under one rule share a place. */
export function withPlace(incoming: Incoming, key: NewKey, all: readonly NewKey[]): Awaitable<NewKey> {
  const { rule, caller: address, claims } = key.penalty.charge;
  if (rule.shadow) return { ...key, leave: () => {} };
  const { context } = incoming;
  const { store } = context;
  const places = held.get(context) ?? new Map<string, Place>();
  held.set(context, places);
  const owner = `${address.counters.scope} ${address.key}`;
  const name = [owner, ...all.filter(({ charge }) => charge.rule === rule).map(({ charge }) => charge.caller.key)].join(
    ' ',
  );
  const hold = (place: Place): NewKey => {
    const { receipt, holders } = place;
    const leave = (): void => {
      stopWatching();
      if (!holders.delete(key) || holders.size > 0) return;
      places.delete(name);
      if (receipt.allowed) undo(store, receipt, () => address.counters.wake(address.key));
    };
    const stopWatching = onceBeingServed(incoming, leave);
    places.set(name, place);
    holders.add(key);
    return { ...key, leave };
  };
  const known = places.get(name);
  if (known) return hold(known);
  const looks = claims.map((claim) => ({ ...claim, cost: 0 }));
  return andThen(store.take([claimOn(rule.state.keyMarks.places, owner, 1), ...looks]), (receipt) => {
    const takenMeanwhile = places.get(name);
    if (!takenMeanwhile && hasRoom(receipt)) return hold({ receipt, holders: new Set() });
    if (receipt.allowed) undo(store, receipt);
    return takenMeanwhile ? hold(takenMeanwhile) : key;
  });
}

/** Calls back when the application has had the whole request for long enough to reject it. Returns what cancels that. */
function onceBeingServed(incoming: Incoming, callback: () => void): () => void {
  let seconds = 0;
  const lookSoon = (): (() => void) => incoming.context.steadyClock.setTimer(look, SECOND, { background: true });
  function look(): void {
    if (incoming.hasArrived() && ++seconds === SECONDS_TO_REJECT) callback();
    else cancel = lookSoon();
  }
  let cancel = lookSoon();
  return () => cancel();
}

/** For a request that has been answered and counted, or will not be served. */
export function leavePlaces({ newKeys }: Pick<GroupDecision, 'newKeys'>): void {
  for (const { leave } of newKeys) leave?.();
}

/** The step has taken a place, and looked at the bad keys under each limit. */
function hasRoom({ allowed, decisions }: Receipt): boolean {
  if (decisions.some(({ unavailable }) => unavailable)) return true;
  const [places, ...badKeys] = decisions;
  return allowed && badKeys.every(({ remaining }) => places!.used <= remaining);
}
