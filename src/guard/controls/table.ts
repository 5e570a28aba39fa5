import { hashOf } from '../hashed-keys.js';
import { NONE } from '../steps.js';
import { ClearKeys } from './clear-keys.js';
import { type Control, isHash, pageOf } from './page.js';

const LONGEST_QUICK_KEY = 128;
const KEYS = -1;
const ADDRESSES = -2;
/** Added to the length of an IPv6 range, to tell it from one of IPv4. */
const IPV6 = 1000;

/** The controls of one page, by target and latest first. */
export class Page {
  readonly byTarget = new Map<string, readonly Control[]>();
  /** What a look-up must try: `KEYS`, `ADDRESSES`, or the length of a range. */
  readonly forms = new Set<number>();
  size = 0;

  constructor(controls: Iterable<Control>) {
    for (const control of controls) this.set(control.target, [...this.of(control.target), control]);
  }

  of(target: string): readonly Control[] {
    return this.byTarget.get(target) ?? NONE;
  }

  set(target: string, controls: readonly Control[]): void {
    this.size += controls.length - this.of(target).length;
    if (controls.length === 0) this.byTarget.delete(target);
    else this.byTarget.set(target, controls);
    if (controls.length > 0) this.forms.add(formOf(target));
  }

  inForce(now: number): Control[] {
    const found: Control[] = [];
    for (const controls of this.byTarget.values()) for (const each of controls) if (each.endsAt > now) found.push(each);
    return found;
  }
}

function formOf(target: string): number {
  if (isHash(target)) return KEYS;
  const slash = target.indexOf('/');
  return slash < 0 ? ADDRESSES : Number(target.slice(slash + 1)) + (target.includes(':') ? IPV6 : 0);
}

/** The controls as this process knows them. A look-up takes the same time however many there are. */
export class ControlTable {
  /** Single ones, or ranges. */
  hasAddresses = false;
  /** The lengths of the ranges in use, longest first. */
  ipv4Lengths: readonly number[] = NONE;
  ipv6Lengths: readonly number[] = NONE;
  #hasKeys = false;
  readonly #clearKeys = new ClearKeys();
  readonly #pages: (Page | undefined)[] = [];
  /** How many pages have each form. */
  readonly #forms = new Map<number, number>();

  get isEmpty(): boolean {
    return !this.#hasKeys && !this.hasAddresses;
  }

  /** Also those that have ended since their page was written. */
  of(target: string): readonly Control[] {
    return this.#pages[pageOf(target)]?.of(target) ?? NONE;
  }

  /** The same for a key that is not hashed yet. */
  ofKey(key: string): readonly Control[] {
    if (!this.#hasKeys) return NONE;
    // Reading a long key takes longer than finding its hash in the cache.
    if (key.length > LONGEST_QUICK_KEY) return this.of(hashOf(key));
    if (this.#clearKeys.has(key)) return NONE;
    const found = this.of(hashOf(key));
    if (found.length === 0) this.#clearKeys.addLatest();
    return found;
  }

  inForce(now: number, index?: number): Control[] {
    const pages = index === undefined ? this.#pages : [this.#pages[index]];
    return pages.flatMap((page) => page?.inForce(now) ?? []);
  }

  /** The latest `most` of those in force, and how many there are. */
  latest(now: number, most: number): { latest: Control[]; total: number } {
    let [latest, total] = [[] as Control[], 0];
    for (const page of this.#pages) {
      const inForce = page?.inForce(now) ?? [];
      const oldestAt = latest[most - 1]?.at ?? -Infinity;
      total += inForce.length;
      latest = [...latest, ...inForce.filter(({ at }) => at > oldestAt)]
        .sort((one, other) => other.at - one.at)
        .slice(0, most);
    }
    return { latest, total };
  }

  replace(pages: ReadonlyMap<number, Page | undefined>): void {
    for (const [index, page] of pages) {
      this.#count(this.#pages[index], -1);
      this.#count(page, 1);
      this.#pages[index] = page;
    }
    const forms = [...this.#forms.keys()].sort((one, other) => other - one);
    this.#clearKeys.clear();
    this.#hasKeys = this.#forms.has(KEYS);
    this.hasAddresses = forms.some((form) => form !== KEYS);
    this.ipv4Lengths = forms.filter((form) => form >= 0 && form < IPV6);
    this.ipv6Lengths = forms.filter((form) => form >= IPV6).map((form) => form - IPV6);
  }

  #count(page: Page | undefined, change: number): void {
    for (const form of page?.forms ?? NONE) {
      const count = (this.#forms.get(form) ?? 0) + change;
      if (count === 0) this.#forms.delete(form);
      else this.#forms.set(form, count);
    }
  }
}
