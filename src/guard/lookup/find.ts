import { asHash, HASH_PREFIX } from '../../core/digest.js';
import { oneOf } from '../../core/options.js';
import { MemoryStore } from '../../stores/memory/memory-store.js';
import type { GuardContext } from '../context.js';
import { type ControlsInForce, meantFor } from '../controls/in-force.js';
import type { Replica } from '../controls/replica.js';
import type { PlanLookups } from '../identity/plan-lookups.js';
import type { Terms } from '../policy/clients.js';
import type { ParsedPolicy } from '../policy/parse-policy.js';
import type { Source } from '../resolve/addresses.js';
import { callerOf, grantsOf } from '../resolve/charges.js';
import type { ActiveRule } from '../state/active-rule.js';
import type { Caller } from '../state/counters.js';
import type { Refusals } from '../state/refusals.js';
import { NONE } from '../steps.js';
import type { CallerKey } from '../types.js';
import { partsUnder, readCallerKey } from './caller-key.js';

/** One guard as it stands, for calls about a caller that come with no request. */
export interface Lookup {
  readonly context: GuardContext;
  readonly policy: ParsedPolicy;
  readonly rules: readonly ActiveRule[];
  readonly lookups: PlanLookups | undefined;
  readonly replica: Replica;
  readonly controls: ControlsInForce;
  readonly refusals: Refusals;
  /** Set if the call concerns only this rule. */
  readonly named: string | undefined;
}

/** A caller under one rule that could count it. */
export interface Found {
  readonly rule: ActiveRule;
  readonly caller: Caller;
  readonly terms: Terms;
  /** The part of its key that plans go by, if it has one and that is known. */
  readonly key: string | undefined;
  /** Set if the key is an address. */
  readonly source: Source | undefined;
}

const LOOKUPS = Symbol('ratepact.lookups');

/** Gives a guard's own, and then those of its routes' guards. */
export type Lookups = () => readonly Lookup[];

/** A member to spread into a guard's controls, which stays out of their public type. */
export const withLookups = (lookups: Lookups): object => ({ [LOOKUPS]: lookups });

export const lookupsOf = (guard: unknown): Lookups | undefined => Object(guard)[LOOKUPS];

/** The guard that has the named rule, or all of them. */
export function narrowed(lookups: readonly Lookup[], named: string | undefined): readonly Lookup[] {
  if (named === undefined) return lookups;
  const namesOf = ({ rules }: Lookup): string[] => rules.map(({ name }) => name);
  oneOf(named, lookups.flatMap(namesOf), 'rule');
  return [{ ...lookups.find((lookup) => namesOf(lookup).includes(named))!, named }];
}

/** With `isWide`, also the callers that were refused lately under a key of several parts, of which this is one. */
export async function findCallers(lookup: Lookup, key: CallerKey, isWide = false): Promise<Found[]> {
  const { context, policy, rules, named, controls, refusals } = lookup;
  const { texts, isKeyless, hash, source } = readCallerKey(key, policy);
  const known = hash === undefined ? undefined : await keyWithHash(lookup, hash);

  return rules.flatMap((rule): Found | Found[] => {
    const { name, by, keyIndex, state } = rule;
    const under = (caller: Caller, parts?: readonly string[]): Found => {
      const from = caller.counters === state.addresses ? source : undefined;
      const onKey = parts
        ? controls.onKey(rule, parts)
        : hash
          ? meantFor(by[keyIndex]!, controls.table.of(hash))
          : NONE;
      const raises = controls.grants([...onKey, ...controls.onSource(from)], rule);
      const listed = parts ? grantsOf(rule, parts) : hash ? policy.clients.withHash(hash) : NONE;
      const terms = policy.clients.termsOf([...raises, ...listed], from?.address, rule, context.clock);
      return { rule, caller, terms, key: parts?.[keyIndex], source };
    };
    const withParts = (parts: readonly string[]): Found => under(callerOf(rule, parts), parts);
    if ((named ?? name) !== name) return [];
    if (by[0]!.source === 'global') return under(callerOf(rule, ['all']));
    if (isKeyless) return under(state.addresses.caller(source!.key));
    if (hash !== undefined && keyIndex < 0) return [];
    if (hash !== undefined && known === undefined) return under(state.keys.hashed(hash));
    const given = known ?? texts;
    if (by.length === given.length) {
      return keyIndex < 0 && source === undefined ? [] : withParts(known ?? partsUnder(rule, texts, policy));
    }
    if (!isWide || given.length > 1) return [];
    const sought = partsUnder(rule, Array(by.length).fill(given[0]), policy);
    const related = refusals
      .callersOn(state.keys)
      .filter(({ parts }) => parts?.some((part, at) => part === sought[at]));
    return related.map(({ parts }) => withParts(parts!));
  });
}

/** The parts of the key with this hash, if this process knows them. A memory store counts by the key itself. */
async function keyWithHash(
  { context, policy, rules, refusals }: Lookup,
  hash: string,
): Promise<readonly string[] | undefined> {
  const isSought = (key: string): boolean => !key.startsWith(HASH_PREFIX) && asHash(key) === HASH_PREFIX + hash;
  const listed = policy.clients.keys().find(isSought);
  if (listed !== undefined) return [listed];
  const { store, clock } = context;
  for (const { state, by, limits } of rules.filter(({ keyIndex }) => keyIndex >= 0)) {
    const { keys } = state;
    const refused = refusals.callersOn(keys).find((caller) => keys.show(caller) === HASH_PREFIX + hash);
    if (refused?.parts) return refused.parts;
    if (refused && !refused.isHashed) return [refused.key];
    if (!(store instanceof MemoryStore)) continue;
    keys.allowance(limits);
    for (const counter of keys.everyCounter(clock.now())) {
      for await (const part of store.list(counter, clock.now(), true)) {
        const [key] = part.find(([key]) => isSought(key)) ?? [];
        if (key !== undefined) return by.length > 1 ? JSON.parse(key) : [key];
      }
    }
  }
  return undefined;
}
