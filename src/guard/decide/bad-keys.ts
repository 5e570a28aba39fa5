import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import { RateLimitError, StoreError } from '../../core/errors.js';
import { MINUTE } from '../../core/time/duration.js';
import { SHARED_LEASE_POLL_MS, Wait } from '../../limiter/waiter.js';
import { type Claim, isLease, type Store } from '../../stores/store.js';
import { claimOn } from '../billing/ledger.js';
import { countsReservation } from '../billing/shared-reservations.js';
import { type Charge, chargeOf } from '../resolve/charges.js';
import type { Incoming } from '../resolve/incoming.js';
import type { ActiveRule } from '../state/active-rule.js';
import { ANY_DEBT } from '../state/allowance.js';
import type { KeyMarks } from '../state/rule-state.js';
import { flattened, inBackground, mapInOrder, orElse } from '../steps.js';
import {
  bindingOf,
  type GroupDecision,
  type NewKey,
  NOTHING_DECIDED,
  refusedAs,
  refusedBy,
  ruleDecision,
} from './decisions.js';
import { leavePlaces, withPlace } from './key-places.js';

// Each invented key would get a fresh limit. So a new key that the application rejects counts against the address,
// and an address that has spent its `badKeys` limit can try no new keys. A key is new until an answer accepts or
// rejects it: other answers may come before the application has looked at the key.

/** Long enough for the key's other requests in flight to be answered. */
const COUNTED_MS = MINUTE;
/** The keys may all be valid and their answers slow, so they wait for as long as a proxy would. */
const WAIT_FOR_PLACE = { size: 10_000, maxWaitMs: MINUTE };

const markOn = ({ rule, caller }: Charge, mark: keyof KeyMarks, ms = 0): Claim =>
  claimOn(rule.state.keyMarks[mark], `${caller.counters.scope} ${caller.key}`, ms);

/** Whether a refusal by the application would show the key to be invented. */
export function isUnproven({ isUnlisted, rule, caller }: Charge): boolean {
  return isUnlisted && rule.badKeys !== undefined && !rule.state.isGoodKey(caller.key);
}

/** Whether the rule's key can be judged before the rule is decided, since no function has a say in it. */
export const canBeScreened = ({ badKeys, shadow, by }: ActiveRule): boolean =>
  badKeys !== undefined && !shadow && by.every(({ source }) => source !== 'function');

/** A caller that hangs up before the answer has proved nothing, and could otherwise invent keys for free. */
export const rejectsKey = (status: number | undefined): boolean =>
  status === 401 || status === 403 || status === undefined;

/** Routers redirect, and CORS middleware answers OPTIONS, whatever the key is. */
const acceptsKey = ({ context, request }: Incoming, status: number): boolean =>
  (status < 300 || status === 304) && context.reader.method(request) !== 'OPTIONS';

/** The claims of an address on the rule's `badKeys`. */
export function penaltyFor(rule: ActiveRule, address: string): Charge {
  const limits = rule.state.missesAnswers ? rule.unjudgedKeys : rule.badKeys;
  return chargeOf(rule, rule.state.badKeys.caller(address), limits ?? []);
}

/** Where no answer is seen, every new key counts against its address, since it may be invented. It does so only once. */
export function rememberKeys({ byRule }: GroupDecision): void {
  for (const { rule, charge } of byRule.filter(({ charge }) => isUnproven(charge))) {
    rule.state.missesAnswers = true;
    rule.state.addGoodKey(charge.caller.key);
  }
}

/**
 * Finds the new keys, and refuses them if their address has sent too many bad ones. If only its unanswered keys are
 * in the way, it waits for those answers, unless it `isQuiet`. Nothing is written for a key that is refused.
 */
export function screenKeys(incoming: Incoming, charges: readonly Charge[], isQuiet = false): Awaitable<GroupDecision> {
  return andThen(tryKeys(incoming, charges), (tried) =>
    isCrowded(tried) && !isQuiet ? waitForPlace(incoming, charges, tried) : tried,
  );
}

const isCrowded = ({ refusal }: GroupDecision): boolean => refusal?.decisions.length === 0;

function tryKeys(incoming: Incoming, charges: readonly Charge[]): Awaitable<GroupDecision> {
  return andThen(findNewKeys(incoming, charges.filter(isUnproven)), (found) => {
    const barred = found.find(({ penalty }) => penalty.outcome !== undefined);
    if (barred)
      return { ...refusedBy(barred.penalty, charges, bindingOf([barred.penalty])!), barredKey: barred.charge };
    return andThen(
      mapInOrder(found, (key) => withPlace(incoming, key, found)),
      (newKeys) => {
        const crowded = newKeys.find(({ leave }) => leave === undefined);
        if (crowded === undefined) return { ...NOTHING_DECIDED, newKeys };
        leavePlaces({ newKeys });
        return { ...refusedAs('bad-keys', crowded.penalty.charge, charges), barredKey: crowded.charge };
      },
    );
  });
}

async function waitForPlace(
  incoming: Incoming,
  charges: readonly Charge[],
  crowded: GroupDecision,
): Promise<GroupDecision> {
  const { charge } = crowded.refusal!;
  const { counters, key } = charge.caller;
  if (counters.line.sizeOf(key) >= WAIT_FOR_PLACE.size) return crowded;
  const signal = incoming.signal();
  const orWait = (tried: GroupDecision): GroupDecision | Wait =>
    isCrowded(tried) ? new Wait(0, SHARED_LEASE_POLL_MS) : tried;
  try {
    return await counters.line.wait<GroupDecision>(key, {
      attempt: () => andThen(tryKeys(incoming, charges), orWait),
      undo: leavePlaces,
      priority: incoming.priority,
      signal,
      maxWaitMs: WAIT_FOR_PLACE.maxWaitMs,
    });
  } catch (error) {
    if (signal?.aborted) return refusedAs('abandoned', charge, charges);
    if (error instanceof RateLimitError) return crowded;
    throw error;
  }
}

/** Looks which of the unproven keys are new. */
function findNewKeys({ source, context }: Incoming, unproven: readonly Charge[]): Awaitable<readonly NewKey[]> {
  if (source === null) return [];
  const look = (charge: Charge): Awaitable<NewKey[]> => {
    const penalty = penaltyFor(charge.rule, source.key);
    const claims = [markOn(charge, 'inDoubt'), ...penalty.claims, ...charge.allowance.set.claims(charge.caller.key, 0)];
    return andThen(context.store.peek(claims), ({ decisions: [doubt, ...ofKey] }) => {
      const ofAddress = ofKey.splice(0, penalty.claims.length);
      const isUsed = ofKey.some(({ used }) => used > 0);
      if (isUsed && (doubt!.allowed || doubt!.unavailable)) return [];
      const outcome = ofAddress.every(({ allowed, unavailable }) => allowed || unavailable) ? undefined : 'bad-keys';
      return [{ charge, isUsed, penalty: { ...ruleDecision(penalty, outcome, ofAddress), plan: charge.plan } }];
    });
  };
  return andThen(mapInOrder(unproven, look), flattened);
}

/** Keeps the new keys of an admitted request new, for as long as it may run or its usage may last. */
export function doubtKeys({ context }: Incoming, { byRule, newKeys }: GroupDecision): void {
  const marks = newKeys.map(({ charge }) => {
    const { decisions } = byRule.find((each) => each.charge === charge)!;
    return markOn(
      charge,
      'inDoubt',
      Math.ceil(Math.max(context.timeoutMs, ...decisions.map(({ resetMs }) => resetMs))),
    );
  });
  if (marks.length > 0) inBackground([context.store.charge(marks)], context.failed);
}

/** Takes back a bad key that has been counted. */
type Pardon = () => Awaitable<void>;
/** A step on the store, which gives a pardon if it has counted a bad key. */
export type Judgement = Awaitable<Pardon | undefined>;

/** Learns from the application's answer. */
export function judgeKeys(
  incoming: Incoming,
  { byRule, newKeys }: GroupDecision,
  status: number | undefined,
): Judgement[] {
  const { store } = incoming.context;
  const charges = byRule.map(({ charge }) => charge);
  const asNew = (charge: Charge): NewKey | undefined => newKeys.find((each) => each.charge === charge);
  if (rejectsKey(status)) {
    if (byRule.length === 0) return newKeys.map(({ charge }) => countIfNew(incoming, charge, spendingOf(charge)));
    return charges.filter(isUnproven).map((charge) => {
      const found = asNew(charge);
      return found ? count(store, found) : countIfNew(incoming, charge);
    });
  }
  if (!acceptsKey(incoming, status!)) return [];
  // The application may never have looked at an alternative.
  const accepted = charges.filter((charge) => !charge.isAlternative);
  for (const { rule, caller } of accepted.filter(isUnproven)) rule.state.addGoodKey(caller.key);
  return accepted.filter(asNew).map((charge) => andThen(endDoubt(store, charge), () => undefined));
}

/**
 * Corrects the `judgements` on a caller that hung up, if the application has gone on to accept its keys. A body that
 * was cut off may have stopped the application before it looked at them.
 */
export function judgeAgain(
  incoming: Incoming,
  groups: readonly GroupDecision[],
  judgements: readonly Judgement[],
  status: number,
): unknown[] {
  if (!acceptsKey(incoming, status) || !incoming.hasArrived()) return [];
  const pardons = judgements.map((judgement) => andThen(judgement, (pardon) => pardon?.()));
  return [...pardons, ...groups.flatMap((group) => judgeKeys(incoming, group, status))];
}

/** A key that is turned down before its rule is decided is charged then, so that it is no longer new. */
const spendingOf = ({ claims }: Charge): Claim[] =>
  claims.filter((claim) => !isLease(claim) && !countsReservation(claim));

/** The first look may be out of date: the rule has been decided since, or another process had yet to mark the key. */
function countIfNew(incoming: Incoming, charge: Charge, spending: readonly Claim[] = []): Judgement {
  return andThen(
    findNewKeys(incoming, [charge]),
    ([found]) => found && count(incoming.context.store, found, found.isUsed ? [] : spending),
  );
}

function count(store: Store, { charge, penalty }: NewKey, spending: readonly Claim[] = []): Judgement {
  // With this headroom, a pause fits only where none is in force.
  const once = { ...markOn(charge, 'counted', COUNTED_MS), headroom: -COUNTED_MS };
  const debts = [...penalty.charge.claims, ...spending].map((claim) => ({ ...claim, headroom: ANY_DEBT }));
  // The application may never have looked at an alternative, whatever it answers.
  const pardoned = [0, ...(charge.isAlternative ? [] : penalty.charge.claims).map(({ cost }) => cost)];
  return andThen(store.take([once, ...debts]), (receipt) => {
    const pardon = (): Awaitable<void> =>
      store.refund(
        receipt,
        receipt.claims.map((_, at) => pardoned[at] ?? 0),
      );
    return andThen(endDoubt(store, charge), () => (receipt.allowed ? pardon : undefined));
  });
}

/** A reset fails during an outage, which the store reports. The key then stays new until its next answer. */
function endDoubt(store: Store, charge: Charge): Awaitable<void> {
  return orElse(
    () => store.reset([markOn(charge, 'inDoubt')]),
    (error) => {
      if (!(error instanceof StoreError)) throw error;
    },
  );
}
