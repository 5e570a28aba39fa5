import type { Clock } from '../../core/time/clock.js';
import { type Address, formatRange } from '../../rules/address.js';
import { parseRange } from '../../rules/address-table.js';
import type { KeyPart } from '../../rules/key-source.js';
import type { Grant } from '../policy/clients.js';
import { Exception, Reach } from '../policy/exceptions.js';
import { parseRuleLimits } from '../policy/parse-rule.js';
import type { Source } from '../resolve/addresses.js';
import type { ActiveRule } from '../state/active-rule.js';
import { NONE } from '../steps.js';
import { type Control, isHash } from './page.js';
import type { ControlTable } from './table.js';

const joined = (one: readonly Control[], other: readonly Control[]): readonly Control[] =>
  other.length === 0 ? one : one.length === 0 ? other : one.concat(other);

const blocksAmong = (controls: readonly Control[]): readonly Control[] =>
  controls.length === 0 ? controls : controls.filter(({ limit }) => limit === undefined);

export const ignoresCase = ({ normalise }: KeyPart): boolean => normalise('A') === 'a';

const isFolded = ({ isFolded }: Control): boolean => isFolded === true;

/** Of the controls on a value, those that were meant for it as this part reads it. */
export const meantFor = (part: KeyPart, controls: readonly Control[]): readonly Control[] =>
  controls.length > 0 && controls.some(isFolded) && !ignoresCase(part)
    ? controls.filter((each) => !isFolded(each))
    : controls;

export const concerns = ({ scopes }: Control, { state }: ActiveRule): boolean => scopes?.includes(state.scope) ?? true;

/** What the controls mean for a request under one policy. It asks only this process's memory. */
export class ControlsInForce {
  readonly table: ControlTable;
  readonly #clock: Clock;
  readonly #rules: readonly ActiveRule[];
  /** Equal raises share an exception, and so their counters and headers. */
  readonly #exceptions = new Map<string, Exception>();
  readonly #grants = new WeakMap<Control, Grant>();

  constructor(table: ControlTable, clock: Clock, rules: readonly ActiveRule[]) {
    this.table = table;
    this.#clock = clock;
    this.#rules = rules;
  }

  /** Those on the address itself, and then on each range that holds it. Some may have ended. */
  onSource(source: Source | null | undefined): readonly Control[] {
    const { table } = this;
    if (!source || !table.hasAddresses) return NONE;
    const own = table.of(source.key);
    const hasRanges = table.ipv4Lengths.length + table.ipv6Lengths.length > 0;
    return hasRanges && source.address !== undefined ? this.#withRanges(own, source.key, source.address) : own;
  }

  /**
   * The blocks on any part of a key, also if another part is missing. A raise counts only on the part that `clients` go
   * by or on all together, since a caller may be free to choose the others.
   */
  onKey({ keyIndex, by }: ActiveRule, parts: readonly string[]): readonly Control[] {
    const { table } = this;
    if (keyIndex < 0 || table.isEmpty) return NONE;
    const isComplete = !parts.includes('');
    let found = isComplete && parts.length > 1 ? table.ofKey(JSON.stringify(parts)) : NONE;
    for (let index = keyIndex; index < parts.length; index++) {
      const part = parts[index]!;
      if (part === '' || by[index]!.source === 'ip') continue;
      const own = meantFor(by[index]!, table.ofKey(part));
      found = joined(found, isComplete && index === keyIndex ? own : blocksAmong(own));
      // A header may hold an address. Anyone can send one, so that must never bring its raise.
      if (table.hasAddresses && isNumeric(part)) found = joined(found, blocksAmong(table.of(part)));
    }
    return found;
  }

  /** Those on the addresses and narrower ranges inside a range. It looks at every control. */
  within(range: string): Control[] {
    const { bits } = parseRange(range, 'address');
    return this.table.inForce(this.#clock.now()).filter(({ target }) => {
      if (isHash(target) || target.includes(':') !== range.includes(':') || !IP.test(target)) return false;
      const inner = parseRange(target, 'address');
      return inner.bits > bits && formatRange(inner.address, bits) === range;
    });
  }

  /** For how long the controls still block a caller under the rule, or 0. */
  blockedMs(controls: readonly Control[], rule: ActiveRule): number {
    let endsAt = 0;
    for (const each of controls)
      if (each.limit === undefined && concerns(each, rule)) endsAt = Math.max(endsAt, each.endsAt);
    return endsAt === 0 ? 0 : Math.max(0, endsAt - this.#clock.now());
  }

  /** The raises among the controls, as the entries of `clients` that would do the same. */
  grants(controls: readonly Control[], rule: ActiveRule): readonly Grant[] {
    if (controls.length === 0) return NONE;
    const raises = controls.filter((each) => each.limit !== undefined && concerns(each, rule));
    return raises.map((raise) => this.#grants.get(raise) ?? this.#grantOf(raise));
  }

  #grantOf(raise: Control): Grant {
    const { rule, limit, scopes, endsAt } = raise;
    const id = JSON.stringify([rule, limit, scopes]);
    if (!this.#exceptions.has(id)) {
      const reached = this.#rules.filter((each) => concerns(raise, each));
      this.#exceptions.set(id, new Exception(parseRuleLimits(limit, 'limit'), new Reach(reached, rule !== undefined)));
    }
    const grant = { rule: undefined, plan: undefined, exception: this.#exceptions.get(id), exempt: false, endsAt };
    this.#grants.set(raise, grant);
    return grant;
  }

  #withRanges(own: readonly Control[], key: string, address: Address): readonly Control[] {
    let found = own;
    for (const bits of typeof address === 'number' ? this.table.ipv4Lengths : this.table.ipv6Lengths) {
      const range = formatRange(address, bits);
      if (range !== key) found = joined(found, this.table.of(range));
    }
    return found;
  }
}

/** `{ address }` may also name a peer that has no IP address. */
const IP = /^([\d.]{7,}|[\da-f]*:[\da-f:]+)(\/\d+)?$/;
const LONGEST_IPV4 = 15;
const isNumeric = (key: string): boolean => key.length <= LONGEST_IPV4 && key.charCodeAt(0) < 58;
