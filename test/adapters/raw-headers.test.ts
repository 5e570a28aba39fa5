import { getRequestListener } from '@hono/node-server';
import { RESPONSE_ALREADY_SENT } from '@hono/node-server/utils/response';
import Fastify from 'fastify';
import { Hono } from 'hono';
import { describe, expect, it } from 'vitest';
import { rateLimit as forFastify } from '../../src/entries/fastify.js';
import { rateLimit as forHono } from '../../src/entries/hono.js';
import { serve } from '../support/serve.js';

const PAIRS = [
  ['Set-Cookie', 'a=1'],
  ['Content-Type', 'text/plain'],
  ['set-cookie', 'b=2'],
];

describe.each(
  Object.entries({
    async Fastify(policy, write) {
      const app = await Fastify().register(forFastify(policy));
      await app.get('/', (_, reply) => void write(reply.hijack().raw)).ready();
      return app.routing;
    },
    Hono: (policy, write) =>
      getRequestListener(
        new Hono().use(forHono(policy)).get('/', ({ env }) => write(env.outgoing) && RESPONSE_ALREADY_SENT).fetch,
      ),
  }),
)("a handler of %s that gives Node's writeHead a list", (_, build) => {
  describe.each(
    Object.entries({
      'a plain limit': '9/min',
      'a rule that follows the answer': { rules: [{ limit: ['9/min', { concurrency: 9 }], count: 'failures' }] },
      'shedding alone': { shed: { concurrency: 9 } },
      'a key function and a cost in the answer': {
        rules: [{ by: () => 'ann', limit: '9/min', cost: 'response-header:cost' }],
      },
    }),
  )('under %s', (_, policy) => {
    it.each([
      ['flat', [PAIRS.flat()]],
      ['of pairs', [PAIRS]],
      ['after a reason', ['Made', PAIRS.flat()]],
    ])('sends all of one that is %s', async (_, args) => {
      const url = await serve(await build(policy, (response) => response.writeHead(201, ...args).end()));
      const { status, headers } = await fetch(url, { headers: { origin: 'https://app.example' } });
      expect([status, headers.get('content-type')]).toEqual([201, 'text/plain']);
      expect(headers.getSetCookie()).toEqual(['a=1', 'b=2']);
    });
  });
});
