import { expect, test } from 'vitest';
import { asAccountName } from './key-spellings.js';

test.each([
  ['accents', '\u0301\u0316'],
  ['vowel signs that decompose', '\u0f73'],
  ['half-width sound marks', '\u0301\uff9e'],
  ['marks between invisible characters', '\u0301\u200b\u0316'],
  ['marks between spaces', '\u0301\u0316 '],
  ['accents that decompose to a space', '\u00a8\u0316'],
])('never has thousands of %s on one letter to sort', (_, marks) => {
  expect(asAccountName(`я${marks.repeat(4000)}@a.example`)).toMatch(/^я\p{M}{1,30}@a\.example$/u);
});

test('takes an email address under any number of accents for the plain one', () => {
  expect(asAccountName(`A${'\u0301\u0316'.repeat(4000)}nn@a.example`)).toBe('ann@a.example');
});

test.each(['\ufdfa', '\u3316'])('does not spell out thousands of the ligature %s', (ligature) => {
  expect(asAccountName(`${ligature.repeat(10_000)}@a.example`).length).toBeLessThan(2000);
  expect(asAccountName(`${ligature}@a.example`)).toBe(asAccountName(`${ligature.normalize('NFKC')}@a.example`));
});
