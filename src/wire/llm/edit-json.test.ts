import fc from 'fast-check';
import { expect, it } from 'vitest';
import { amendedJson } from '../../adapters/body/amend.js';
import { withMembers } from './edit-json.js';

it('sets members as a spread does, in any object', () => {
  const objects = fc.dictionary(fc.constantFrom('a', 'b', '"}', '\\'), fc.jsonValue());
  fc.assert(
    fc.property(objects, fc.jsonValue(), fc.constantFrom(0, 2), (object, value, indent) => {
      const json = JSON.stringify(object, null, indent);
      const body = JSON.parse(json);
      const members = { a: { ...Object(body.a), added: [value] } };
      expect(JSON.parse(withMembers(json, body, members))).toEqual(JSON.parse(JSON.stringify({ ...body, ...members })));
    }),
  );
});

it('keeps the digits of all other numbers, also beside the new member', () => {
  const json = '{"seed":9007199254740993,"config":{"seed":-9007199254740993}}';
  const amended = amendedJson(json, ({ config }) => ({ config: { ...Object(config), cap: 5 } }));
  expect(amended).toBe(json.replace('}', ',"cap":5}'));
});
