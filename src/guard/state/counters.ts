import { HASH_PREFIX } from '../../core/digest.js';
import { Turns } from '../../limiter/turns.js';
import { WaitingLine } from '../../limiter/waiting-line.js';
import type { Limit } from '../../limits/limit.js';
import { parseLimits } from '../../limits/parse.js';
import { MemoryStore } from '../../stores/memory/memory-store.js';
import type { Claim, Counter, CounterOwner } from '../../stores/store.js';
import { claimOn, type Ledger } from '../billing/ledger.js';
import type { GuardContext } from '../context.js';
import { hashOf } from '../hashed-keys.js';
import { DEFAULT_RULE } from '../policy/parse-rule.js';
import { Allowance } from './allowance.js';

/** Whose count a request goes to under one rule. */
export interface Caller {
  readonly counters: Counters;
  /** As the store knows it. */
  readonly key: string;
  readonly isHashed: boolean;
  /** Set if its key has several. */
  readonly parts: readonly string[] | undefined;
}

const LONGEST_PLAIN_KEY = 128;
/** Marks are only counted, so their limit is out of reach. Its `stateId` is part of the stored format. */
export const MARKS: Limit = { ...parseLimits({ concurrency: 1_000_000 }, 'marks')[0]!, stateId: 'unanswered' };

/** One key's charges that await their answers, and how many of them have been refunded so far. */
export interface Unanswered {
  readonly charges: Set<object>;
  refunds: number;
}

/** The counts of one rule for one kind of caller. Keys and addresses are kinds of their own, so they never meet. */
export class Counters {
  /** Tells these counts from all others on the store. */
  readonly scope: string;
  readonly holdsKeys: boolean;
  /** By key, the charges that their answers may refund. */
  unanswered: Map<string, Unanswered> | undefined;
  readonly #context: GuardContext;
  readonly #isInMemory: boolean;
  readonly #rule: string;
  readonly #owner: CounterOwner | undefined;
  /** The first list that was asked for is the rule's own, which most requests get. */
  #usual: Allowance | undefined;
  #others: WeakMap<readonly Limit[], Allowance> | undefined;
  /** One counter for each state that any plan has used here. */
  #known: readonly Counter[] = [];
  #ledgers: readonly Ledger[] = [];
  #line: WaitingLine | undefined;
  #turns: Turns | undefined;
  #marks: Counter | undefined;

  /** `kind` is part of the stored format. */
  constructor(
    context: GuardContext,
    scope: string,
    rule: string,
    kind: 'key' | 'ip' | 'bad-keys' | 'preflight',
    owner?: CounterOwner,
  ) {
    this.#context = context;
    this.scope = `${scope}:${kind}`;
    this.#isInMemory = context.store instanceof MemoryStore;
    this.#rule = rule;
    this.holdsKeys = kind === 'key';
    this.#owner = owner;
  }

  get line(): WaitingLine {
    this.#line ??= new WaitingLine(this.#context.steadyClock);
    return this.#line;
  }

  /** Only on a shared store. */
  get turns(): Turns | undefined {
    const { store, clock } = this.#context;
    if (store.shared) this.#turns ??= new Turns(store, this.scope, clock);
    return this.#turns;
  }

  /** The leases by which processes show each other the charges that await their answers. */
  get marks(): Counter {
    this.#marks ??= this.#context.store.counter(this.scope, MARKS, this.#context.clock, this.#owner);
    return this.#marks;
  }

  isMark({ counter }: Claim): boolean {
    return counter === this.#marks;
  }

  /** One for each calendar quota that any plan has used here. */
  get ledgers(): readonly Ledger[] {
    return this.#ledgers;
  }

  /** Lets a key's waiting requests use what has been given back. */
  wake(key: string): void {
    this.#line?.wake(key);
  }

  /** Plans share their state, so usage survives a change of plan. */
  allowance(limits: readonly Limit[]): Allowance {
    if (this.#usual?.set.limits === limits) return this.#usual;
    return this.#others?.get(limits) ?? this.#open(limits);
  }

  /** A key may be a secret, so it leaves the process's memory only as a hash. */
  caller(key: string, parts?: readonly string[]): Caller {
    const isHashed =
      this.holdsKeys && (!this.#isInMemory || key.length > LONGEST_PLAIN_KEY || key.startsWith(HASH_PREFIX));
    return isHashed ? this.hashed(hashOf(key), parts) : { counters: this, key, isHashed, parts };
  }

  /** In memory a hash stands among plain keys, so there it is marked. */
  hashed(hash: string, parts?: readonly string[]): Caller {
    return { counters: this, key: this.#isInMemory ? HASH_PREFIX + hash : hash, isHashed: true, parts };
  }

  /** How a caller appears in logs, events and pages. */
  show({ key }: Pick<Caller, 'key'>): string {
    if (!this.holdsKeys || key.startsWith(HASH_PREFIX)) return key;
    return HASH_PREFIX + (this.#isInMemory ? hashOf(key) : key);
  }

  everyCounter(now: number): Counter[] {
    return [...this.#known, ...this.#ledgers.map((each) => each.pageAt(now))];
  }

  /** Names everything that may be held for a key in this period, whichever plans it has been on. */
  everyClaim(key: string): Claim[] {
    return this.everyCounter(this.#context.clock.now()).map((each) => claimOn(each, key, 0));
  }

  #open(limits: readonly Limit[]): Allowance {
    const prefix = this.#rule === DEFAULT_RULE ? undefined : this.#rule;
    const allowance = new Allowance(this.#context, this.scope, limits, prefix, this.#owner);
    const { set } = allowance;
    const isNew = ({ limit }: Counter): boolean => !this.#known.some((known) => known.limit.stateId === limit.stateId);
    const ledgers = allowance.ledgers?.filter(({ position }) => isNew(set.counters[position]!));
    if (ledgers?.length) this.#ledgers = this.#ledgers.concat(ledgers);
    this.#known = this.#usual === undefined ? set.counters : this.#known.concat(set.counters.filter(isNew));
    if (this.#usual === undefined) this.#usual = allowance;
    else this.#others = (this.#others ?? new WeakMap()).set(limits, allowance);
    return allowance;
  }
}
