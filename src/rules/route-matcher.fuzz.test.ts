import fc from 'fast-check';
import { expect, it } from 'vitest';
import { parseRoutes } from './route.js';
import { RouteMatcher } from './route-matcher.js';

const matcherOf = (...patterns) =>
  new RouteMatcher(patterns.map((text) => ({ text, routes: parseRoutes(text, 'match') })));
const pathOf = (...segments) =>
  fc.array(fc.constantFrom(...segments), { maxLength: 4 }).map((parts) => `/${parts.join('/')}`);
const odd = [
  '/',
  '/',
  '.',
  '..',
  '%2e',
  '%2F',
  '%5c',
  '\\',
  ';',
  '%',
  '%61',
  '%c3',
  '?',
  '#',
  'a',
  'A',
  'b',
  ':',
  '@',
  '\t',
];
const target = fc.array(fc.constantFrom(...odd), { maxLength: 8 }).map((parts) => `/${parts.join('')}`);

it('agrees with one regular expression per pattern', () => {
  const patterns = fc.array(pathOf('a', 'b', 'ab', ':id', '*', 'a*'), { maxLength: 6 });
  fc.assert(
    fc.property(patterns, fc.array(pathOf('a', 'B', 'ab', 'c')), (texts, paths) => {
      const matcher = matcherOf(...texts);
      const closed = (path) => path.replace(/\/?$/, '/');
      const expression = (text) =>
        new RegExp(
          `^${(text.endsWith('*') ? text : closed(text)).replaceAll('*', '.*').replaceAll(':id', '[^/]*')}$`,
          'i',
        );
      for (const path of paths) {
        const expected = texts.filter((text) => expression(text).test(closed(path)));
        expect(matcher.match('GET', path).map(({ text }) => text)).toEqual(expected);
      }
    }),
  );
});

it('matches whatever the URL standard reads as the path', () => {
  const paths = ['/a', '/a/b', '/'];
  const matcher = matcherOf(...paths);
  fc.assert(
    fc.property(fc.array(target, { minLength: 50 }), (targets) => {
      for (const sent of targets.filter((sent) => URL.canParse(sent, 'http://host'))) {
        const { pathname } = new URL(sent, 'http://host');
        if (paths.includes(pathname))
          expect(
            matcher.match('GET', sent).map(({ text }) => text),
            sent,
          ).toContain(pathname);
      }
    }),
  );
});

it('takes any text as a target, and any pattern as a route or a ConfigError', () => {
  fc.assert(
    fc.property(fc.string({ unit: 'binary' }), (text) => {
      expect(matcherOf('/a', '*').match(text, text).at(-1).text).toBe('*');
      try {
        matcherOf(`/${text}`).match('GET', `/${text}`);
      } catch (error) {
        expect(error.name).toBe('ConfigError');
      }
    }),
  );
});

it.each(['/a', '/..', '%', '%61', ';', '/', 'a'])('reads %s repeated 200,000 times without stalling', (piece) => {
  expect(matcherOf('/*/a/*/a/*/z').match('GET', `/${piece.repeat(200_000)}\\`)).toEqual([]);
});
