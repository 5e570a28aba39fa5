import { invalid } from '../core/errors.js';
import { wholeNumber } from '../core/options.js';
import { type Address, parseAddress } from './address.js';
import { AddressTable, parseRange } from './address-table.js';

/** Says whether the hop `distance` steps beyond the peer (0 is the peer) is one of the owner's proxies. */
export type ProxyTrust = (address: Address | undefined, distance: number) => boolean;

/** Reads `trustProxy`. Undefined means that no forwarding header is believed. */
export function parseProxyTrust(value: unknown, option: string): ProxyTrust | undefined {
  if (value === undefined || value === false) return undefined;
  if (value === true) {
    const remedy = 'any caller could then choose its address; give the number of proxies, such as 1, or their ranges';
    throw invalid(option, value, remedy);
  }
  if (typeof value === 'number' || (typeof value === 'string' && /^\d+$/.test(value))) {
    const hops = wholeNumber(Number(value), 0, option);
    return (_, distance) => distance < hops;
  }
  const proxies = new AddressTable<true>();
  if (Array.isArray(value)) {
    for (const [index, range] of value.entries()) proxies.add(parseRange(range, `${option}[${index}]`), true);
  } else proxies.add(parseRange(value, option), true);
  return (address) => address !== undefined && proxies.find(address).length > 0;
}

/**
 * The entry of `X-Forwarded-For` that the outermost trusted proxy wrote, given that the peer is trusted.
 * Entries further left come from the caller. Where a proxy wrote no address, that proxy stands for the caller.
 */
export function forwardedCaller(forwardedFor: string, trust: ProxyTrust): Address | undefined {
  let caller: Address | undefined;
  for (let end = forwardedFor.length, distance = 1; end > 0; distance++) {
    const comma = forwardedFor.lastIndexOf(',', end - 1);
    const entry = forwardedFor.slice(comma + 1, end).trim();
    const address = parseAddress(entry);
    if (address === undefined) break;
    caller = address;
    if (!trust(address, distance)) break;
    end = comma;
  }
  return caller;
}

/** Whether an address is loopback, link-local or of a private network, as a proxy's usually is. */
export const isPrivate: ProxyTrust = parseProxyTrust(
  [
    '127.0.0.0/8',
    '10.0.0.0/8',
    '172.16.0.0/12',
    '192.168.0.0/16',
    '169.254.0.0/16',
    '100.64.0.0/10',
    '::1',
    'fc00::/7',
    'fe80::/10',
  ],
  'private ranges',
)!;
