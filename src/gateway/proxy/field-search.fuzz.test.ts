import fc from 'fast-check';
import { expect, test } from 'vitest';
import { pathsTo } from '../../rules/key-source.js';
import { FIELD_UNCLEAR, FieldSearch } from './field-search.js';

const FORM = 'application/x-www-form-urlencoded';
const MULTIPART = 'multipart/form-data; boundary=b';
const JSON_TYPE = 'application/json';
const SPACES = ' '.repeat(9000);

const text = fc.string({ unit: fc.constantFrom(...'a&=+%"\\{}[],:/-é日 ', 'api_key', 'x'.repeat(3000)) });
const others = fc.array(fc.tuple(fc.stringMatching(/^x[a-z]{0,4}$/), fc.stringMatching(/^[a-z ]{0,600}$/)));
const pieceLength = fc.integer({ min: 7, max: 6000 });

function found(body, type, length = 1000, name = 'api_key') {
  const search = new FieldSearch(pathsTo(name), type);
  const bytes = Buffer.from(body);
  for (let at = 0; at < bytes.length; at += length) search.scan(bytes.subarray(at, at + length), false);
  search.scan(Buffer.alloc(0), true);
  return search.fields === FIELD_UNCLEAR ? 'unclear' : [...search.fields.values()];
}

function foundInEachType(fields, length) {
  const multipart = new FormData();
  for (const field of fields) multipart.append(...field);
  const bodies = [new Response(new URLSearchParams(fields)), new Response(multipart)];
  return Promise.all(
    [...bodies, Response.json(Object.fromEntries(fields))].map(async (body) =>
      found(await body.arrayBuffer(), body.headers.get('content-type'), length),
    ),
  );
}

test('a plain field is read and an absent one is not, however the body is cut', () =>
  fc.assert(
    fc.asyncProperty(others, fc.stringMatching(/^[\w.-]{1,99}$/), pieceLength, async (rest, value, length) => {
      const fields = [...rest, ['api_key', value], ['last', 'api_key']];
      expect(await foundInEachType(fields, length)).toEqual([[value], [value], [value]]);
      expect(await foundInEachType([...rest, ['my_api_keys', value]], length)).toEqual([[], [], []]);
    }),
  ));

test('a field with any value is never missed', () =>
  fc.assert(
    fc.asyncProperty(text, text, pieceLength, async (noise, value, length) => {
      const fields = Object.entries({ noise, api_key: value });
      for (const result of await foundInEachType(fields, length)) expect(['unclear', [value]]).toContainEqual(result);
    }),
  ));

test.each([
  [FORM, 'a=1&%61pi%5Fkey=k&'],
  [FORM, `a=1&${'%20'.repeat(9000)}api+key=k&`],
  [FORM, 'api.key\0junk=k&'],
  [FORM, 'a=1;[API_KEY]=k&'],
  [MULTIPART, `--b\r\nContent-Disposition: form-data; name="${']'.repeat(9000)}api_key"\r\n\r\nk\r\n--b--`],
  ['multipart/form-data', 'api_key=%6b&'],
  [JSON_TYPE, `{"\\u0061pi_ke\\y"${SPACES}:"k"}`],
  [JSON_TYPE, '{"api_key"/* */:"k"}'],
  [JSON_TYPE, '{/* { */"api_key":7}'],
  [JSON_TYPE, '{"a":[/* " */],"api_key":7}'],
  [JSON_TYPE, `{'{':1,"api_key":7}`],
  [JSON_TYPE, Buffer.from('{"a":"\u7b22","api_key":7}', 'utf16le')],
  [`${JSON_TYPE}; charset=shift_jis`, Buffer.from('{"a":"\x95\\","b":"{","api_key":7}', 'latin1')],
  [JSON_TYPE, Buffer.from('{"\\u0061pi_key":"k"}', 'utf16le')],
  [MULTIPART, '--b\r\nContent-Disposition: form-data; name=api_key\r\n\r\nk\r\n--b--'],
  [MULTIPART, `--b\r\nContent-Disposition: form-data;${SPACES}name='api\r\n_key'\r\n\r\nk\r\n--b--`],
  [MULTIPART, '--b\r\nContent-Disposition: form-data; name="api_key"\r\nx--: 1\r\n\r\nk\r\n--b--'],
  [MULTIPART, '--b\r\nContent-ID: api_key\r\n\r\nk\r\n--b--'],
])('an odd spelling in %s is unclear (%#)', (type, body) => expect(found(body, type)).toBe('unclear'));

test('a name that is nested in JSON is no field, and hides none that follows', () =>
  fc.assert(
    fc.property(fc.jsonValue(), text, pieceLength, (value, noise, length) => {
      const items = [{ api_key: noise, value }, { api_key: 'nested' }];
      expect(found(JSON.stringify({ items }), JSON_TYPE, length)).toEqual([]);
      expect(found(JSON.stringify(items), JSON_TYPE, length)).toEqual([]);
      expect(found(JSON.stringify({ items, api_key: 'k' }), `${JSON_TYPE}; charset=utf-8`, length)).toEqual(['k']);
    }),
  ));

test('the content of an uploaded file is no field', () => {
  const file = '{"api_key":"k"} <input name="api_key"> ?a=1&api_key=k&';
  const body = `--b\r\nContent-Disposition: form-data; name="f"; filename="api_key.txt"\r\n\r\n${file}\r\n--b--`;
  expect(found(body, MULTIPART)).toEqual([]);
});

test('a nested name is found by its last part, and a method is no _method', () => {
  expect(found('{"user":{"email":"a"}}', JSON_TYPE, 9, 'user.email')).toBe('unclear');
  expect(found('user%5Bemail%5D=a&', FORM, 9, 'user.email')).toBe('unclear');
  expect(found('{"method":"delete"}', JSON_TYPE, 9, '_method')).toEqual([]);
});
