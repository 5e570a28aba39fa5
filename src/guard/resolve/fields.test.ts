import express from 'express4';
import { expect, test } from 'vitest';
import { pathsTo } from '../../rules/key-source.js';
import { NOT_PLAIN, plainValuesOf, valuesOf } from './fields.js';

const parseAsExpress = express().get('query parser fn');

/** Every text of up to `length` of these pieces. */
const textsOf = (pieces, length) =>
  length === 0 ? [''] : ['', ...textsOf(pieces, length - 1).flatMap((text) => pieces.map((piece) => text + piece))];

test.each([
  ['email', ['email', '[', ']', 'x', '='], (fields) => fields.email],
  ['user.email', ['user', '[user]', '[email]', '[', ']', 'x', '='], (fields) => fields.user?.email],
])('%s is found under every name that Express 4 reads as it', (name, pieces, read) => {
  const missed = textsOf(pieces, 5)
    .map((field) => `${field}=ann`)
    .filter((form) => read(parseAsExpress(form)) === 'ann')
    .filter((form) => !valuesOf(new URLSearchParams(form), pathsTo(name)).some((v) => v === 'ann' || v === NOT_PLAIN));
  expect(missed).toEqual([]);
});

test.each([
  ['key', 'key]=k'],
  ['key', ']key=k'],
  ['key', `${'['.repeat(9000)}key=k`],
  ['key', `[key]${'x'.repeat(9000)}=k`],
  ['key', '[key]a=b]=k'],
  ['user.key', 'user]key=k'],
  ['user.key', `[user]${'x'.repeat(9000)}[key]=k`],
])('%s is found among stray brackets, as Rack 2 or qs finds it (%#)', (name, form) => {
  expect(valuesOf(new URLSearchParams(form), pathsTo(name))).toContain(NOT_PLAIN);
  expect(plainValuesOf(new URLSearchParams(form), pathsTo(name))).toEqual(['k']);
});

test('the members of other fields are left alone', () => {
  const form = new URLSearchParams('filter[email]=a&emails[]=b&user[name]=c&user[boss][email]=d&user[emails][]=e');
  expect([valuesOf(form, pathsTo('email')), valuesOf(form, pathsTo('user.email'))]).toEqual([[], []]);
});

test('a name in brackets finds the nested field and the flat one', () => {
  const bodies = [{ user: { email: 'ann' } }, { 'user[email]': 'ann' }];
  expect(bodies.map((body) => valuesOf(body, pathsTo('user[email]')))).toEqual([['ann'], ['ann']]);
});

test.each([
  ['users.0.email', { users: [{ email: 'ann' }, { email: 'bob' }] }, ['ann']],
  ['users[1][email]', { users: [{ email: 'ann' }, { email: 'bob' }] }, ['bob']],
  ['0.email', [{ email: 'ann' }], ['ann']],
  ['to.0', { to: [['ann']] }, [NOT_PLAIN]],
  ['to.1', { to: ['ann'] }, []],
  ['to.length', { to: ['ann'] }, []],
  ['to.email', { to: [{ email: 'ann' }] }, []],
])('only a number finds an item of a list: %s', (name, body, values) => {
  expect(valuesOf(body, pathsTo(name))).toEqual(values);
});
