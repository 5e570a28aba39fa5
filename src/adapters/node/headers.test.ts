import { expect, test } from 'vitest';
import { serve } from '../../../test/support/serve.js';
import { rateLimit } from '../node.js';

const pairs = [
  ['Set-Cookie', 'a=1'],
  ['Content-Type', 'text/plain'],
  ['set-cookie', 'b=2'],
];

test.each([
  ['a flat list', [pairs.flat()], 'Created'],
  ['a list of pairs', [pairs], 'Created'],
  ['a list after a reason', ['Made', pairs.flat()], 'Made'],
])('a guarded handler sends every header that it gives writeHead as %s', async (_form, args, reason) => {
  const url = await serve(
    rateLimit('5/min').wrap((_request, response) => Reflect.apply(response.writeHead, response, [201, ...args]).end()),
  );

  const { status, statusText, headers } = await fetch(url);

  expect([status, statusText]).toEqual([201, reason]);
  expect(headers.getSetCookie()).toEqual(['a=1', 'b=2']);
  expect(headers.get('content-type')).toBe('text/plain');
  expect(headers.get('ratelimit-remaining')).toBe('4');
});
