import type { Clock } from '../../core/time/clock.js';
import type { Address } from '../../rules/address.js';
import { type AddressRange, AddressTable } from '../../rules/address-table.js';
import { isKeyed } from '../../rules/key-source.js';
import { hashOf } from '../hashed-keys.js';
import { NONE } from '../steps.js';
import type { Exception } from './exceptions.js';
import type { Rule } from './parse-rule.js';

/** What an entry of `clients` gives. Entries that give the same share one. */
export interface Grant {
  readonly rule: string | undefined;
  readonly plan: string | undefined;
  readonly exception: Exception | undefined;
  readonly exempt: boolean;
  readonly endsAt: number;
}

/** A checked entry of `clients`. It has one of `key`, `hash` and `range`. */
export interface Client {
  readonly key: string | undefined;
  readonly hash: string | undefined;
  readonly range: AddressRange | undefined;
  /** Its grant, as a list that an index can hold without a copy. */
  readonly grants: readonly [Grant];
}

/** What the entries in force give a caller under one rule. */
export interface Terms {
  readonly exempt: boolean;
  readonly plan: string | undefined;
  /** The most particular comes last, and so has the last word. */
  readonly exceptions: readonly Exception[];
}

type Normalise = (value: string) => string;
type Index = Map<string, readonly Grant[]>;

const noGrants = (): readonly Grant[] => NONE;
const NO_TERMS: Terms = { exempt: false, plan: undefined, exceptions: NONE };
const EXEMPT: Terms = { ...NO_TERMS, exempt: true };

/** Entries for one rule go before general ones, and those that end sooner first. */
const byPrecedence = (one: Grant, other: Grant): number =>
  Number(!one.rule) - Number(!other.rule) || one.endsAt - other.endsAt || 0;

/** Finds a caller's plan and exceptions in a time that does not grow with the number of entries. */
export class Clients {
  /** The exceptions that bring a calendar quota. */
  readonly withQuotas = new Set<Exception>();
  /** Sources spell keys differently, so each spelling has its own index. */
  readonly #byKey: readonly { readonly normalise: Normalise; readonly index: Index }[];
  readonly #byHash: Index = new Map();
  readonly #byAddress = new AddressTable<Grant>(byPrecedence);

  constructor(rules: readonly Rule[]) {
    const spellings = new Set(rules.flatMap(({ by }) => by.find(isKeyed)?.normalise ?? []));
    this.#byKey = Array.from(spellings, (normalise) => ({ normalise, index: new Map() }));
  }

  get hasAddresses(): boolean {
    return !this.#byAddress.isEmpty;
  }

  add({ key, hash, range, grants }: Client): void {
    if (grants[0].exception?.hasQuota) this.withQuotas.add(grants[0].exception);
    if (range !== undefined) this.#byAddress.add(range, grants[0]);
    else if (hash !== undefined) addTo(this.#byHash, hash, grants);
    else for (const { normalise, index } of this.#byKey) addTo(index, normalise(key!), grants);
  }

  /** The keys that are listed as they are, in every spelling. */
  keys(): string[] {
    return this.#byKey.flatMap(({ index }) => [...index.keys()]);
  }

  withHash(hash: string): readonly Grant[] {
    return this.#byHash.get(hash) ?? NONE;
  }

  /** Makes the look-up for keys in one spelling. A hash is compared only with the hash of what the caller sent. */
  finderFor(normalise: Normalise): (key: string) => readonly Grant[] {
    const byKey = this.#byKey.find((each) => each.normalise === normalise)?.index;
    // Only the key of `shed` can have a spelling that no rule has.
    if (byKey === undefined) return noGrants;
    if (this.#byHash.size === 0) return byKey.size === 0 ? noGrants : (key) => byKey.get(key) ?? NONE;
    return (key) => {
      const hashed = this.#byHash.get(hashOf(key)) ?? NONE;
      return byKey.get(key)?.concat(hashed) ?? hashed;
    };
  }

  /** Keys go before addresses, and narrow ranges before wide ones. An exemption yields to an exception before it. */
  termsOf(ofKey: readonly Grant[], address: Address | undefined, rule: Rule, clock: Clock): Terms {
    const ofAddress = address === undefined ? NONE : this.#byAddress.find(address);
    if (ofKey.length + ofAddress.length === 0) return NO_TERMS;
    let plan: string | undefined;
    let exceptions: readonly Exception[] = NONE;
    for (const grant of ofAddress.length === 0 ? ofKey : ofKey.concat(ofAddress)) {
      if (grant.rule !== undefined && grant.rule !== rule.name) continue;
      if (grant.endsAt < Infinity && grant.endsAt <= clock.now()) continue;
      if (grant.exception) exceptions = [grant.exception, ...exceptions];
      else if (grant.plan === 'default' || rule.plans.has(grant.plan!)) plan ??= grant.plan;
      else if (grant.exempt && exceptions.every((each) => each.applyTo(rule, rule.limits) === rule.limits))
        return EXEMPT;
    }
    return { exempt: false, plan, exceptions };
  }
}

function addTo(index: Index, key: string, grants: readonly Grant[]): void {
  const known = index.get(key);
  index.set(key, known === undefined ? grants : [...new Set([...known, ...grants])].sort(byPrecedence));
}
