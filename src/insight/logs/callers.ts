import { digest } from '../../core/digest.js';
import type { ParsedPolicy } from '../../guard/policy/parse-policy.js';
import type { Rule } from '../../guard/policy/parse-rule.js';
import { sourceOf } from '../../guard/resolve/addresses.js';
import { formatAddress, parseAddress } from '../../rules/address.js';
import type { KeyPart } from '../../rules/key-source.js';
import { callerInHeader, forwardedCaller } from '../../rules/proxy-trust.js';
import { Dictionary } from './columns.js';
import type { TextColumn, Traffic, TrafficOptions } from './traffic.js';

/** Who made each request, as a rule would tell callers apart. The texts may be secrets: show them with `labelOf`. */
export interface Callers extends Pick<TextColumn, 'ids' | 'texts'> {
  /** The numbers below this are keys. */
  keys?: number;
}

/** Neither can stand in a logged value. */
const KEY_MARK = '\r';
const PART_SEPARATOR = '\0\r';
const SAMPLE_SIZE = 200;
const IPV6_BITS = 128;
const HOST_NAME = /^(?:(?:[a-z\d_-]{1,63}\.)+[a-z][a-z\d]{1,15}\.?|localhost|unix:)$/i;

/** The peer's address, and the forwarding header before it. */
export function splitChain(chain: string): [peer: string, forwardedFor: string | undefined] {
  if (!chain.includes(',')) return [chain, undefined];
  const comma = chain.lastIndexOf(',');
  return [chain.slice(comma + 1), chain.slice(0, comma)];
}

/** What must be read from the logs to find callers behind the policy's proxies. */
export function forwardingOf(policy: ParsedPolicy): Pick<TrafficOptions, 'forwarded' | 'addressHeader'> {
  const { trust, addressHeader: name } = policy;
  if (!trust || !name || name === 'x-forwarded-for') return { forwarded: !!trust };
  const callerIn = (value: string): string | undefined => {
    const caller = callerInHeader(name, value, trust);
    return caller === undefined ? undefined : formatAddress(caller, IPV6_BITS).replace(`/${IPV6_BITS}`, '');
  };
  return { forwarded: true, addressHeader: { name, callerIn } };
}

/** Callers by address: through trusted proxies, and in the guard's spelling. */
export function addressesOf({ chains }: Traffic, { trust, ipv6Prefix }: ParsedPolicy): Callers {
  const spell = (chain: string): string => {
    const [peer, forwardedFor] = splitChain(chain);
    const forwarded = forwardedFor && trust?.(parseAddress(peer), 0) ? forwardedCaller(forwardedFor, trust) : undefined;
    return forwarded === undefined ? sourceOf(peer, ipv6Prefix).key : formatAddress(forwarded, ipv6Prefix);
  };
  return respelt(chains, spell);
}

/** Callers by a rule's `by`. As in the guard, a request that lacks a key goes by its address. */
export function callersBy(parts: readonly KeyPart[], traffic: Traffic, addresses: Callers): Callers {
  const columns = parts.map(({ text, normalise }) => {
    const keys = traffic.keys.get(text);
    return keys ? merged(respelt(keys, normalise), addresses) : addresses;
  });
  if (columns.length === 1) return columns[0]!;
  const dictionary = new Dictionary();
  const textAt = (row: number): string =>
    columns.map((column) => markedText(column, column.ids[row]!)).join(PART_SEPARATOR);
  return { ids: addresses.ids.map((_, row) => dictionary.idOf(textAt(row))), texts: dictionary.texts };
}

/** Addresses and host names as they are; anything else as the hash that a policy's `clients` accepts. */
export function labelOf(callers: Callers, id: number): string {
  const label = (text: string): string => {
    if (text.startsWith(KEY_MARK)) return `sha256:${digest(text.slice(KEY_MARK.length))}`;
    return isAddress(text) ? text : `sha256:${digest(text)}`;
  };
  return markedText(callers, id).split(PART_SEPARATOR).map(label).join(' + ');
}

const isAddress = (text: string): boolean =>
  parseAddress(text.replace(/\/\d+$/, '')) !== undefined || HOST_NAME.test(text);

/** Whether most of the logged clients are addresses or host names, going by an even sample. */
export function mostlyAddresses(chains: readonly string[]): boolean {
  const step = Math.ceil(chains.length / SAMPLE_SIZE);
  const sample = Array.from({ length: Math.ceil((chains.length - 1) / step) }, (_, index) => chains[1 + index * step]!);
  return sample.filter((chain) => isAddress(splitChain(chain)[0])).length >= sample.length / 2;
}

export function countCallers({ ids, texts }: Callers): number {
  const seen = new Uint8Array(texts.length);
  for (let row = 0; row < ids.length; row++) seen[ids[row]!] = 1;
  return seen.reduce((count, one) => count + one, 0);
}

/** How many callers these rules tell apart by something other than an address. */
export function countKeys(rules: readonly Rule[], traffic: Traffic, addresses: Callers): number {
  const keyed = rules.filter(({ by }) => by.some(({ text }) => traffic.keys.has(text)));
  const distinct = new Map(keyed.map(({ by }) => [by.map(({ text }) => text).join(), by]));
  return [...distinct.values()].reduce((count, by) => {
    const { ids, texts, keys = texts.length } = callersBy(by, traffic, addresses);
    // Numbers beyond the keys fall outside the tally.
    return count + countCallers({ ids, texts: texts.slice(0, keys) });
  }, 0);
}

/** The positions of the `top` largest scores above 0. Ties go by text, so that the order of lines does not matter. */
export function ranked(scores: Float64Array, top: number, textAt: (position: number) => string): number[] {
  const before = (one: number, other: number): number =>
    scores[other]! - scores[one]! || (textAt(one) < textAt(other) ? -1 : 1);
  let best: number[] = [];
  let last: number | undefined;
  for (let position = 0; position < scores.length; position++) {
    if (scores[position] === 0 || (last !== undefined && before(last, position) < 0)) continue;
    if (best.push(position) < 2 * top) continue;
    best = best.sort(before).slice(0, top);
    last = best.at(-1);
  }
  return best.sort(before).slice(0, top);
}

function respelt({ ids, texts, idOf }: TextColumn, spell: (text: string) => string): Callers {
  const newIds = texts.map((text, id) => {
    const spelt = spell(text);
    return spelt === text ? id : idOf(spelt);
  });
  if (newIds.every((newId, id) => newId === id)) return { ids, texts };
  const respeltIds = new Uint32Array(ids.length);
  for (let row = 0; row < ids.length; row++) respeltIds[row] = newIds[ids[row]!]!;
  return { ids: respeltIds, texts };
}

function merged({ ids, texts }: Callers, addresses: Callers): Callers {
  const keys = texts.length;
  if (!ids.includes(0)) return { ids, texts, keys };
  return { ids: ids.map((id, row) => id || keys + addresses.ids[row]!), texts: texts.concat(addresses.texts), keys };
}

function markedText({ texts, keys = 0 }: Callers, id: number): string {
  return id < keys ? KEY_MARK + texts[id] : texts[id]!;
}
