import fc from 'fast-check';
import { expect, test } from 'vitest';
import { readMultipart } from './multipart.js';

const TYPE = 'multipart/mixed; boundary="b"';

test('reads back any JSON bodies, with either line ending', () => {
  const answers = fc.array(fc.record({ status: fc.integer({ min: 200, max: 599 }), json: fc.json() }));
  fc.assert(
    fc.property(answers, fc.constantFrom('\n', '\r\n'), (parts, eol) => {
      const lines = parts.flatMap(({ status, json }, at) => [
        '--b',
        `Content-ID: <${at}>`,
        '',
        `HTTP/1.1 ${status} X`,
        'ETag: a',
        '',
        json,
        '',
      ]);
      expect(readMultipart([...lines, '--b--'].join(eol), TYPE)).toEqual(
        parts.map(({ status, json }, at) => ({
          contentId: `<${at}>`,
          status,
          headers: { etag: 'a' },
          body: JSON.parse(json),
        })),
      );
    }),
  );
});

test('finds only sound responses in any text, however often its pieces repeat', () => {
  const piece = fc.oneof(
    fc.string({ unit: 'binary' }),
    fc.constantFrom('\n--b', '\r\n', '\n\n', 'HTTP/1.1 404', ' ', 'a:', '\n '),
  );
  fc.assert(
    fc.property(fc.array(piece, { maxLength: 30 }), fc.nat(29), (pieces, long) => {
      const text = pieces.map((piece, at) => (at === long ? piece.repeat(10_000) : piece)).join('');
      for (const { status, headers } of readMultipart(`--b\n\n${text}\n--b--`, TYPE)) {
        expect(new Response(null, { status, headers }).status).toBe(404);
      }
    }),
  );
});

test('leaves out a part that is cut off', () => {
  expect(readMultipart('--b\n\nHTTP/1.1 204\n--b\n\nHTTP/1.1 200\n\n{"a":', TYPE)).toMatchObject([
    { status: 204, body: null },
  ]);
});
