import { isIP } from 'node:net';
import fc from 'fast-check';
import ipaddr from 'ipaddr.js';
import { expect, it } from 'vitest';
import { formatAddress, parseAddress } from './address.js';
import { AddressTable, parseRange } from './address-table.js';
import { forwardedCaller } from './proxy-trust.js';

const pieces = fc.constantFrom(':', '::', '.', '0', '1', '00', 'f', 'FFFF', '12345', '256', '1.2.3.4', '1:2:3', 'g');
const nearlyAddress = fc.array(pieces, { maxLength: 9 }).map((parts) => parts.join(''));
const groups = fc.array(fc.constantFrom(0, 1, 0xff, 0x2001, 0x8000), { minLength: 8, maxLength: 8 });

it('accepts the same bare addresses as Node', () => {
  fc.assert(
    fc.property(fc.array(fc.oneof(nearlyAddress, fc.ipV4(), fc.ipV6()), { minLength: 50 }), (texts) => {
      for (const text of texts.filter((text) => !/^[\d.]+:\d+$/.test(text))) {
        expect(parseAddress(text) !== undefined, text).toBe(isIP(text) > 0);
      }
    }),
  );
});

it('reads, masks and matches IPv6 as ipaddr.js does', () => {
  fc.assert(
    fc.property(groups, groups, fc.integer({ min: 16, max: 128 }), (one, other, bits) => {
      const [address, base] = [new ipaddr.IPv6(one), new ipaddr.IPv6([...one.slice(0, 3), ...other.slice(3)])];
      for (const text of [`${address}`, `[${address.toFixedLengthString()}]:443`, `${address}%eth0`]) {
        expect(parseAddress(text)).toEqual(one);
      }
      const [network] = ipaddr.parseCIDR(formatAddress(one, bits));
      expect(network.parts).toEqual(ipaddr.IPv6.networkAddressFromCIDR(`${address}/${bits}`).parts);
      const table = new AddressTable();
      table.add(parseRange(`${base}/${bits}`, 'range'), true);
      expect(table.find(one).length > 0).toBe(address.match(base, bits));
    }),
  );
});

it('gives IPv4 one spelling, and matches it as ipaddr.js does', () => {
  fc.assert(
    fc.property(fc.ipV4(), fc.ipV4(), fc.nat(32), (text, base, bits) => {
      const mapped = ipaddr.IPv4.parse(text).toIPv4MappedAddress().toNormalizedString();
      for (const spelling of [text, `${text}:80`, `::ffff:${text}`, `64:ff9b::${text}`, mapped]) {
        expect(formatAddress(parseAddress(spelling), 56)).toBe(text);
      }
      const table = new AddressTable();
      table.add(parseRange(`::ffff:${base}/${96 + bits}`, 'range'), true);
      expect(table.find(parseAddress(base))).toEqual([true]);
      expect(table.find(parseAddress(text)).length > 0).toBe(ipaddr.parse(text).match(ipaddr.parse(base), bits));
    }),
  );
});

it('lets nothing left of the trusted hop change the caller', () => {
  fc.assert(
    fc.property(fc.oneof(fc.string(), nearlyAddress), fc.ipV4(), (forged, caller) => {
      expect(forwardedCaller(`${forged},${caller}, ::1`, (_, distance) => distance < 2)).toBe(parseAddress(caller));
    }),
  );
});

it('reads a very long chain without stalling', () => {
  expect(forwardedCaller(`192.0.2.1${', 10.0.0.1'.repeat(200_000)}`, () => true)).toBe(parseAddress('192.0.2.1'));
});
