import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import { ConfigError } from '../../core/errors.js';
import { DOLLARS, withinSafeRange } from '../../limits/cost.js';
import type { Cost, Limit } from '../../limits/limit.js';
import { type Claim, isLease } from '../../stores/store.js';
import type { LlmCall } from '../../wire/llm/call.js';
import { isFree, reservationFor, whyUnpriced } from '../billing/llm-cost.js';
import { escapesMeter, UNMETERED } from '../billing/unmetered.js';
import { KEY_UNKNOWN } from '../identity/tokens.js';
import type { Grant, Terms } from '../policy/clients.js';
import { checkRuleCost } from '../policy/parse-rule.js';
import { CUT_SHORT, Unreadable } from '../reader.js';
import type { ActiveRule } from '../state/active-rule.js';
import { type Allowance, ANY_DEBT } from '../state/allowance.js';
import type { Caller } from '../state/counters.js';
import { flattened, mapInOrder, NONE, orElse } from '../steps.js';
import type { Incoming } from './incoming.js';
import { callOf, type Key, readKeys } from './keys.js';
import { asksUrl, entitlementOf, PLAN_UNKNOWN, planAtUrl, planFor } from './plans.js';

/** What one rule asks of one request: whose count, which limits, and how much. */
export interface Charge {
  readonly rule: ActiveRule;
  readonly caller: Caller;
  readonly plan: string;
  readonly allowance: Allowance;
  /** As its allowance makes them. None if the caller is exempt or its key unreadable. */
  readonly claims: readonly Claim[];
  /** Whether the key came from the caller and is not in `clients`, so that it may be invented. */
  readonly isUnlisted: boolean;
  /** Whether the key is not the request's usual one, but another that the application might read. */
  readonly isAlternative: boolean;
  readonly unreadable: Unreadable | undefined;
  /** Whether it only adds to what an earlier pass through the guard has charged. */
  readonly isRemainder?: true;
  /** Whether the rule's own limit only stands in for a plan that could not be looked up. */
  readonly isPlanUnknown?: true;
  /** Set if an operator has blocked the caller, for this much longer. It then has no claims. */
  readonly blockedMs?: number;
  /** Set if the claims only reserve what this call may cost. */
  readonly call?: LlmCall | undefined;
}

/** The charges of these rules, in their order. */
export function chargesOf(incoming: Incoming, rules: readonly ActiveRule[]): Awaitable<readonly Charge[]> {
  if (rules.length === 1) return chargesUnder(incoming, rules[0]!);
  return andThen(
    mapInOrder(rules, (rule) => chargesUnder(incoming, rule)),
    flattened,
  );
}

function chargesUnder(incoming: Incoming, rule: ActiveRule): Awaitable<readonly Charge[]> {
  if (!incoming.isPreflight || rule.countsPreflights) {
    const isPlain = rule.isPlain && incoming.controls.length === 0;
    return isPlain ? [chargeAtFixedCost(incoming, rule, addressOf(incoming, rule))] : readCharges(incoming, rule);
  }
  // A real preflight has no credentials and no body, which a callback may take for granted.
  return orElse(
    () => readCharges(incoming, rule),
    () => (incoming.source === null ? NONE : [chargeAtFixedCost(incoming, rule, addressOf(incoming, rule))]),
  );
}

export function chargeAtFixedCost(incoming: Incoming, rule: ActiveRule, caller: Caller): Charge {
  const cost = typeof rule.cost === 'function' || typeof rule.cost === 'string' ? undefined : rule.cost;
  const allowance = caller.counters.allowance(rule.limits);
  const claims = allowance.claims(caller.key, cost, incoming.priority);
  return {
    rule,
    caller,
    plan: 'default',
    allowance,
    claims,
    isUnlisted: false,
    isAlternative: false,
    unreadable: undefined,
  };
}

/** A charge of one for each limit, where no request's key, plan or cost has a say. */
export function chargeOf(rule: ActiveRule, caller: Caller, limits: readonly Limit[], unreadable?: Unreadable): Charge {
  const allowance = caller.counters.allowance(limits);
  const claims = allowance.set.claims(caller.key, undefined);
  return { rule, caller, plan: 'default', allowance, claims, isUnlisted: false, isAlternative: false, unreadable };
}

export function blockedCharge(rule: ActiveRule, caller: Caller, blockedMs: number): Charge {
  return { ...chargeOf(rule, caller, NONE), blockedMs };
}

function readCharges(incoming: Incoming, rule: ActiveRule): Awaitable<readonly Charge[]> {
  const keys = readKeys(incoming, rule);
  return keys instanceof Promise
    ? keys.then((read) => chargesFor(incoming, rule, read))
    : chargesFor(incoming, rule, keys);
}

function chargesFor(
  incoming: Incoming,
  rule: ActiveRule,
  keys: readonly Key[] | Unreadable,
): Awaitable<readonly Charge[]> {
  if (keys instanceof Unreadable) {
    const isWaived = keys !== CUT_SHORT && termsOf(incoming, rule, NONE).exempt;
    return [chargeOf(rule, rule.state.addresses.caller(incoming.source?.key ?? ''), NONE, isWaived ? undefined : keys)];
  }
  if (incoming.paid.length === 0) return chargesOfKeys(incoming, rule, keys);
  return andThen(chargesOfKeys(incoming, rule, keys), (all) => all.flatMap((charge) => unpaid(incoming, charge)));
}

/** What a charge asks beyond the earlier passes. Their slots are still held. */
function unpaid({ paid, priority }: Incoming, charge: Charge): readonly Charge[] {
  const { counters, key } = charge.caller;
  const earlier = paid.filter(({ caller }) => caller.counters === counters && caller.key === key);
  if (earlier.length === 0 || charge.blockedMs) return [charge];
  const spending = charge.claims.slice(0, charge.allowance.set.limits.length).filter((claim) => !isLease(claim));
  const owed = spending.map(({ counter: { limit }, cost }): [string, number] => {
    const isSameUnit = (claim: Claim): boolean => !isLease(claim) && claim.counter.limit.unit === limit.unit;
    const spent = earlier.reduce((sum, { claims }) => sum + (claims.find(isSameUnit)?.cost ?? 0), 0);
    return [limit.unit, Math.max(0, cost - spent) / (limit.scale ?? 1)];
  });
  if (owed.every(([, amount]) => amount === 0)) return NONE;
  const allowance = counters.allowance(spending.map(({ counter }) => counter.limit));
  const claims = allowance.claims(key, Object.fromEntries(owed), priority);
  return [{ ...charge, allowance, claims, isUnlisted: false, isRemainder: true }];
}

function chargesOfKeys(incoming: Incoming, rule: ActiveRule, keys: readonly Key[]): Awaitable<readonly Charge[]> {
  if (keys.length > 1) return mapInOrder(keys, (key) => chargeFor(incoming, rule, key, key !== keys[0]));
  const charge = chargeFor(incoming, rule, keys[0]!, false);
  return charge instanceof Promise ? charge.then((only) => [only]) : [charge];
}

/** A request that lacks its key is counted by its address. */
function chargeFor(incoming: Incoming, rule: ActiveRule, key: Key, isAlternative: boolean): Awaitable<Charge> {
  const isComplete = !key.includes('');
  const caller = isComplete ? callerOf(rule, key) : addressOf(incoming, rule);
  const { controls } = incoming.setup;
  const onKey = controls.onKey(rule, key);
  const blockedMs = onKey.length === 0 ? 0 : controls.blockedMs(onKey, rule);
  if (blockedMs > 0) return blockedCharge(rule, caller, blockedMs);
  const listed = isComplete ? grantsOf(rule, key) : NONE;
  const grants = onKey.length === 0 ? listed : controls.grants(onKey, rule).concat(listed);
  const terms = termsOf(incoming, rule, grants);
  if (terms.exempt) return chargeOf(rule, caller, NONE);
  const isUnlisted = caller.counters === rule.state.keys && grants.length === 0;
  // Before authentication, the plan and the cost cannot be asked for. Only the key is looked at.
  if (incoming.isPartial && rule.needsUser)
    return { ...chargeOf(rule, caller, rule.limits), isUnlisted, isAlternative };
  const identity = { rule, caller, terms, isUnlisted, isAlternative };
  const plan = terms.plan ?? planFor(incoming, rule, isComplete ? key : undefined);
  if (isComplete && asksUrl(incoming, rule)) {
    return andThen(plan, (found) =>
      found === undefined ? onUnknownPlan(incoming, identity, key) : priced(incoming, identity, found),
    );
  }
  return plan instanceof Promise
    ? plan.then((late) => (late === KEY_UNKNOWN ? onUnknownPlan(incoming, identity) : priced(incoming, identity, late)))
    : priced(incoming, identity, plan);
}

/**
 * The rule's own limit can admit a caller whose plan is not known. It cannot refuse one, who may have paid for more.
 * With `key`, the plan URL is asked once more.
 */
async function onUnknownPlan(incoming: Incoming, identity: Identity, key?: Key): Promise<Charge> {
  const { rule, caller } = identity;
  const assumed = await priced(incoming, identity, undefined);
  const { decisions } = await incoming.context.store.peek(assumed.claims);
  if (decisions.every(({ allowed, unavailable }) => allowed || unavailable)) return { ...assumed, isPlanUnknown: true };
  const plan = key && (await planAtUrl(incoming, rule, key, true));
  return plan === undefined ? chargeOf(rule, caller, NONE, PLAN_UNKNOWN) : priced(incoming, identity, plan);
}

function termsOf(incoming: Incoming, rule: ActiveRule, grants: readonly Grant[]): Terms {
  const { policy, controls } = incoming.setup;
  const { clients } = policy;
  const address = clients.hasAddresses ? incoming.source?.address : undefined;
  const all = incoming.controls.length === 0 ? grants : controls.grants(incoming.controls, rule).concat(grants);
  return clients.termsOf(all, address, rule, incoming.context.clock);
}

type Identity = Pick<Charge, 'rule' | 'caller' | 'isUnlisted' | 'isAlternative'> & { readonly terms: Terms };

function priced(incoming: Incoming, identity: Identity, asked: unknown): Awaitable<Charge> {
  const { rule, caller, terms, isUnlisted, isAlternative } = identity;
  const { plan, limits } = entitlementOf(rule, asked, terms);
  const allowance = caller.counters.allowance(limits);
  const charge = (cost: Cost | undefined, call?: LlmCall): Charge => {
    const claims = allowance.claims(caller.key, cost, incoming.priority);
    return { rule, caller, plan, allowance, claims, isUnlisted, isAlternative, unreadable: undefined, call };
  };
  const isCustom = typeof asked === 'object' && asked !== null;
  if (isCustom) for (const { quota } of allowance.ledgers ?? NONE) rule.state.grantedQuotas.note(quota);
  const charged =
    rule.cost === 'llm'
      ? andThen(callOf(incoming, rule), (call) => reserving(incoming, rule, caller, allowance, call, charge))
      : andThen(costOf(incoming, rule, allowance, isCustom), charge);
  const { wholeDollars } = allowance;
  return wholeDollars ? andThen(charged, (done) => andThen(wholeDollars.move(caller.key), () => done)) : charged;
}

/** The charge with claims on the most that a call can cost. */
function reserving(
  incoming: Incoming,
  rule: ActiveRule,
  caller: Caller,
  allowance: Allowance,
  call: LlmCall | Unreadable | null,
  charge: (cost: Cost, call?: LlmCall) => Charge,
): Awaitable<Charge> {
  if (call instanceof Unreadable) return chargeOf(rule, caller, NONE, call);
  if (escapesMeter(incoming, call)) return chargeOf(rule, caller, NONE, UNMETERED);
  const { prices } = incoming.setup.policy;
  const unpriced = call && allowance.hasDollars && whyUnpriced(call, prices);
  if (unpriced) return chargeOf(rule, caller, NONE, new Unreadable(400, unpriced));
  const asked = charge(reservationFor(call, rule, prices), call ?? undefined);
  const own = call && allowance.hasDollars && isFree(call, prices) ? despiteDebt(asked) : asked;
  const shared = allowance.sharedReservations?.beside(own.claims);
  const reserved = shared ? { ...own, claims: own.claims.concat(shared) } : own;
  if (!call || rule.shadow || !allowance.ledgers) return reserved;
  return andThen(allowance.besideSetAside(caller.key, reserved.claims), (claims) => ({ ...reserved, claims }));
}

/** A debt in dollars does not keep a caller from what costs none. */
function despiteDebt(charge: Charge): Charge {
  const isInDollars = ({ counter }: Claim): boolean => counter.limit.unit === DOLLARS;
  return {
    ...charge,
    claims: charge.claims.map((claim) => (isInDollars(claim) ? { ...claim, headroom: ANY_DEBT } : claim)),
  };
}

/** The caller with a value for each part of the rule's key. */
export function callerOf({ keyIndex, state }: ActiveRule, key: Key): Caller {
  const counters = keyIndex < 0 ? state.addresses : state.keys;
  return key.length === 1 ? counters.caller(key[0]!) : counters.caller(JSON.stringify(key), key);
}

/** What `clients` gives that key. One of several parts is shown by the hash of them all, so that counts too. */
export function grantsOf({ grantsOfKey, keyIndex }: ActiveRule, key: Key): readonly Grant[] {
  if (grantsOfKey === undefined) return NONE;
  const ofPart = grantsOfKey(key[keyIndex]!);
  return key.length === 1 ? ofPart : grantsOfKey(JSON.stringify(key)).concat(ofPart);
}

function addressOf({ source }: Incoming, rule: ActiveRule): Caller {
  if (source !== null) return rule.state.addresses.caller(source.key);
  const message =
    `Rule "${rule.name}" needs the caller's address${rule.keyIndex < 0 ? '' : ', as this request lacks its key'}, ` +
    'and the runtime gives none. Behind a proxy, set trustProxy to the number of proxies; otherwise pass the address option.';
  throw new ConfigError(message, { option: 'address' });
}

/** A fixed cost was checked with the policy, against every limit that the policy holds. */
function costOf(
  incoming: Incoming,
  rule: ActiveRule,
  { set }: Allowance,
  isCustom: boolean,
): Awaitable<Cost | undefined> {
  const { cost } = rule;
  // Until the answer says more, a request costs the least that each limit can count.
  if (typeof cost === 'string') return undefined;
  if (typeof cost !== 'function' && !isCustom) return cost;
  return andThen(typeof cost === 'function' ? incoming.ask<unknown>(cost) : cost, (stated) => {
    const amount = withinSafeRange(stated);
    checkRuleCost(rule, set.units, amount);
    return amount;
  });
}
