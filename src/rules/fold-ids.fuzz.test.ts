import fc from 'fast-check';
import { expect, test } from 'vitest';
import { foldIds } from './fold-ids.js';

const paths = fc.string({ unit: fc.constantFrom(...'//av19_-.@%Z') });

test('folding keeps the number of segments, and folding again changes nothing', () => {
  fc.assert(
    fc.property(paths, (path) => {
      const folded = foldIds(path);
      expect(folded.split('/')).toHaveLength(path.split('/').length);
      expect(foldIds(folded)).toBe(folded);
    }),
  );
});

test.each(['a', '1', '-', '/', 'a1', '/v1', '1-'])('a megabyte of %s is folded in linear time', (piece) => {
  expect(foldIds(`/${piece.repeat(1_000_000)}x`)).toMatch(/^\//);
});
