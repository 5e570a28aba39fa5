import fc from 'fast-check';
import { expect, it } from 'vitest';
import { fieldsOf, LARGEST_BODY } from './fields.js';

const types = fc.constantFrom('application/json', 'application/x-www-form-urlencoded', 'text/plain', '');
const bytes = (text) => new TextEncoder().encode(text);

it('finds a field of JSON under any declared type', () =>
  fc.assert(
    fc.asyncProperty(fc.string(), types, async (email, type) => {
      expect((await fieldsOf(bytes(JSON.stringify({ email })), type)).email).toBe(email);
    }),
  ));

const strictly = (text) => fieldsOf(bytes(text), 'application/json', true);

it('gives fields or a refusal for any bytes', () =>
  fc.assert(
    fc.asyncProperty(fc.oneof(fc.uint8Array(), fc.json().map(bytes)), types, async (body, type) => {
      await expect(fieldsOf(body, type, true)).resolves.not.toBeUndefined();
    }),
  ));

it('reads JSON as it is, unless it repeats a name', () =>
  fc.assert(
    fc.asyncProperty(fc.dictionary(fc.string(), fc.jsonValue({ maxDepth: 9 })), fc.string(), async (object, name) => {
      const text = JSON.stringify(object);
      expect(await strictly(text)).toEqual(JSON.parse(text));
      expect(await strictly(`{${JSON.stringify(name)}:${text},${JSON.stringify(name)} :1}`)).toMatchObject({
        status: 400,
      });
    }),
  ));

it.each([' ', '\\"', '[{,', '%'])('reads the largest body with a text of %j', async (filler) => {
  const body = `{"email":"a","x":"${filler.repeat(LARGEST_BODY / filler.length - 20)}"}`;
  expect((await fieldsOf(bytes(body), '', true)).email).toBe('a');
});

const nested = (depth) => `${'['.repeat(depth)}${']'.repeat(depth)}`;
const parts = (count) => `${'--b\r\ncontent-disposition: form-data; name="a"\r\n\r\n\r\n'.repeat(count)}--b--`;

it.each([
  ['nesting', 'application/json', nested(64), nested(65)],
  ['JSON values', 'application/json', `[${'0,'.repeat(49_999)}0]`, `[${'0,'.repeat(50_000)}0]`],
  ['empty objects and lists', 'application/json', `[${'{},[ ],'.repeat(24_999)}{}]`, `[${'{},[ ],'.repeat(25_000)}{}]`],
  ['form fields', '', `${'a&'.repeat(999)}a`, 'a&'.repeat(1000)],
  ['the headers of parts', 'multipart/form-data; boundary=b', parts(1000), parts(1500)],
])('reads a body at the bound on %s, and refuses one past it', async (_, type, most, tooMany) => {
  expect(await fieldsOf(bytes(most), type)).not.toHaveProperty('status');
  expect(await fieldsOf(bytes(tooMany), type)).toMatchObject({ status: 413 });
});
