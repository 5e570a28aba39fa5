import fc from 'fast-check';
import { expect, test } from 'vitest';
import { aLetter } from '../../test/support/letters.js';
import { decodeLetter, encodeLetter } from './format.js';

const roundTrip = (record) => decodeLetter(encodeLetter(aLetter({ record }))).record;

test('any plain data comes back exactly', () => {
  const key = fc.oneof(fc.string(), fc.constantFrom('$', 'value', '__proto__', 'constructor', 'toJSON'));
  const data = fc.anything({
    key,
    withBigInt: true,
    withDate: true,
    withMap: true,
    withSet: true,
    stringUnit: 'binary',
  });
  fc.assert(
    fc.property(
      fc.tuple(data, fc.uint8Array(), fc.double()),
      (record) => void expect(roundTrip(record)).toEqual(record),
    ),
  );
});

test('a Buffer and a URL keep their class', () => {
  const record = [Buffer.from([0, 255]), new URL('https://a.example/?b')];
  expect(roundTrip(record)).toStrictEqual(record);
});

test('an instance of a class without methods comes back as its fields', () => {
  class Base {
    id = '7';
  }
  class Contact extends Base {
    static getAttributeTypeMap() {}
    owner = new Base();
  }
  Object.assign(Contact.prototype, { email: undefined });
  expect(roundTrip([new Contact()])).toStrictEqual([{ id: '7', owner: { id: '7' } }]);
});

const cycle = { a: 1 };
Object.assign(cycle, { b: cycle, c: cycle });

test.for([
  [
    {
      at: new (class Money {
        add() {}
      })(),
    },
    'record.at is an instance of Money',
  ],
  [
    new (class Secret {
      #id = 1;
      get id() {
        return this.#id;
      }
    })(),
    'instance of Secret',
  ],
  [Object.defineProperty(new (class Hidden {})(), 'id', { value: 1 }), 'instance of Hidden'],
  [new (class List extends Array {})(), 'instance of List'],
  [new (class Failed extends Error {})(), 'instance of Failed'],
  [[Symbol('s')], 'record.0 is a symbol'],
  [new Map([[1, Promise.resolve()]]), 'instance of Promise'],
  [{ [Symbol('s')]: 1 }, 'has a symbol as a key'],
  [cycle, 'is circular'],
  ['x'.repeat(2 ** 26), 'larger than 64 MiB'],
])('refuses what it would change: %#', ([record, message]) => {
  expect(() => roundTrip(record)).toThrow(message);
});

test('refuses a later format', () => {
  expect(() => decodeLetter('{"version":2}')).toThrow('upgrade ratepact');
});

// Users have such letters on disk, so this text must never change.
test('opens a letter as format version 1 stored it', () => {
  const stored = `{"version":1,"id":"rs-38a6d2a324836f76","name":"crm","correlationId":"c1",
    "record":{"id":{"$":"bigint","value":"7"},"at":{"$":"Date","value":"1970-01-01T00:00:00.000Z"},
      "tags":{"$":"Set","value":["a"]},"bytes":{"$":"Uint8Array","value":"AQI="}},
    "reason":"HTTP 429","cause":"rate-limit","status":429,"attempts":3,"retryAfterMs":null,"uncertain":false,
    "failedAt":1000,"dueAt":1000,"replays":0,"history":[]}`;
  const record = { id: 7n, at: new Date(0), tags: new Set(['a']), bytes: new Uint8Array([1, 2]) };
  expect(decodeLetter(stored)).toEqual({ ...aLetter({ record }), id: 'rs-38a6d2a324836f76' });
});
