import { digest } from '../../core/digest.js';
import { bytesOfEntry, RecentMap } from '../../core/recent-map.js';
import { PAUSE } from '../../limits/limit.js';
import { fingerprint } from '../../limits/parse.js';
import type { Counter, CounterOwner, OutagePolicy } from '../../stores/store.js';
import { GrantedQuotas } from '../billing/granted-quotas.js';
import type { GuardContext } from '../context.js';
import type { Rule } from '../policy/parse-rule.js';
import { Counters, MARKS } from './counters.js';
import { type Activity, takePlace } from './places.js';
import { RuleStatistics } from './statistics.js';

/** Each of two generations; at least 60,000 keys. */
const GOOD_KEY_BYTES = 12_000_000;

/** What is known of a rule's new keys. The marks are in the store, so that processes agree. */
export interface KeyMarks {
  /** The key has usage and is still new. */
  readonly inDoubt: Counter;
  /** The key has just been counted as bad, so its other requests in flight are not. */
  readonly counted: Counter;
  /** The leases of an address's keys that await their answers. */
  readonly places: Counter;
}

/** All rules' marks share it, since tables of their own would double the memory that a rule takes. */
const MARKS_SCOPE = 'guard:key-marks';
const IN_DOUBT = { ...PAUSE, stateId: 'in-doubt' };
const COUNTED = { ...PAUSE, stateId: 'counted' };
const PLACES = { ...MARKS, stateId: 'places' };

/** What a rule keeps through updates of the policy. Each part is made when it is first needed. */
export class RuleState implements CounterOwner {
  onFailure: OutagePolicy | undefined;
  /** Whether the application has been seen to call `refund` under the rule. */
  isRefundedByHand = false;
  /** Whether a request with a new key has gone on to an application whose answers the guard cannot see. */
  missesAnswers = false;
  /** How many of its charges have been marked in the store as unanswered. */
  marked = 0;
  /** Whether its key function has ever returned a key, and how often it returned none before that. */
  hasHadKey = false;
  keyless = 0;
  /** Whether a valid token has lacked a claim that it counts by. */
  hasLackedClaim = false;
  readonly statistics = new RuleStatistics();
  /** Tells the rule from all others on the store. */
  readonly scope: string;
  readonly #context: GuardContext;
  readonly #name: string;
  #keys: Counters | undefined;
  #addresses: Counters | undefined;
  #badKeys: Counters | undefined;
  #keyMarks: KeyMarks | undefined;
  #grantedQuotas: GrantedQuotas | undefined;
  #goodKeys: RecentMap<true> | undefined;

  constructor(context: GuardContext, scope: string, name: string) {
    this.#context = context;
    this.scope = scope;
    this.#name = name;
  }

  get canBeRefundedByHand(): boolean {
    return !this.#context.reader.isOutsideApplication;
  }

  get keys(): Counters {
    this.#keys ??= new Counters(this.#context, this.scope, this.#name, 'key', this);
    return this.#keys;
  }

  get addresses(): Counters {
    this.#addresses ??= new Counters(this.#context, this.scope, this.#name, 'ip', this);
    return this.#addresses;
  }

  get badKeys(): Counters {
    this.#badKeys ??= new Counters(this.#context, this.scope, this.#name, 'bad-keys', this);
    return this.#badKeys;
  }

  get keyMarks(): KeyMarks {
    const { store, clock } = this.#context;
    this.#keyMarks ??= {
      inDoubt: store.counter(MARKS_SCOPE, IN_DOUBT, clock, this),
      counted: store.counter(MARKS_SCOPE, COUNTED, clock, this),
      places: store.counter(MARKS_SCOPE, PLACES, clock, this),
    };
    return this.#keyMarks;
  }

  get grantedQuotas(): GrantedQuotas {
    this.#grantedQuotas ??= new GrantedQuotas(this.#context, this.scope);
    return this.#grantedQuotas;
  }

  /** Whether the application has lately accepted the key. */
  isGoodKey(key: string): boolean {
    return this.#goodKeys?.get(key) === true;
  }

  addGoodKey(key: string): void {
    this.#goodKeys ??= new RecentMap(GOOD_KEY_BYTES, bytesOfEntry);
    this.#goodKeys.set(key, true);
  }
}

/** Gives each rule of a guard its state, and the rule's successor in an updated policy the same one. */
export class RuleStates {
  readonly #context: GuardContext;
  readonly #activity: Activity;
  /** Which of the equal guards on the store this one is, for each unnamed scope. */
  readonly #places = new Map<string, number>();
  #byIdentity = new Map<string, RuleState>();

  constructor(context: GuardContext, activity: Activity) {
    this.#context = context;
    this.#activity = activity;
  }

  /** One for each rule. The states of all other rules are let go. */
  renew(rules: readonly Rule[]): RuleState[] {
    const stateOf = (rule: Rule): RuleState =>
      this.#byIdentity.get(identityOf(rule)) ?? new RuleState(this.#context, this.#scopeOf(rule), rule.name);
    const states = rules.map((rule) => Object.assign(stateOf(rule), { onFailure: rule.onFailure }));
    this.#byIdentity = new Map(rules.map((rule, index) => [identityOf(rule), states[index]!]));
    return states;
  }

  /**
   * Where the rule's counts are stored. Unnamed rules are told apart by what they say, and equal ones of different
   * guards by the order in which they were made, which is the same in every process of an application.
   */
  #scopeOf(rule: Rule): string {
    const { name } = this.#context.options;
    const named = `guard:${name ?? ''}:${rule.name}`;
    if (rule.isNamed || name !== undefined) return named;
    const scope = `${named}:${digest(`${identityOf(rule)} ${fingerprint(rule.limits)}`).slice(0, 12)}`;
    const place = this.#places.get(scope) ?? takePlace(this.#context.store, scope, this.#activity);
    this.#places.set(scope, place);
    return place === 1 ? scope : `${scope}:${place}`;
  }
}

function identityOf({ name, isNamed, by }: Rule): string {
  return JSON.stringify(isNamed ? name : [name, by.map(({ text }) => text)]);
}
