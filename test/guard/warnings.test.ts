import Fastify from 'fastify';
import { Hono } from 'hono';
import { expect, it } from 'vitest';
import { rateLimit as forFastify } from '../../src/adapters/fastify.js';
import { rateLimit } from '../../src/adapters/hono.js';
import { memoryStore } from '../../src/stores/memory/memory-store.js';
import { limited, ok } from '../support/fastify.js';

function listening() {
  const warnings = [];
  const logger = {
    debug() {},
    info() {},
    error() {},
    warn: ({ type }, message) => warnings.push(`${type}: ${message}`),
  };
  return { warnings, logger };
}

it.each([
  ['before authentication warns once', true, [expect.stringMatching(/^missing-key: .*after your authentication/)]],
  ['after it says nothing of anonymous callers', false, []],
])('a guard %s', async (_, isFirst, expected) => {
  const { warnings, logger } = listening();
  const guard = rateLimit(
    { rules: [{ by: (c) => c.get('user'), limit: '99/h' }] },
    { logger, address: () => '192.0.2.1' },
  );
  const signIn = (c, next) => {
    c.set('user', c.req.query('user'));
    return next();
  };
  const app = new Hono().use(...(isFirst ? [guard, signIn] : [signIn, guard])).get('/', (c) => c.text('ok'));
  for (const path of ['/?user=a', ...Array(12).fill('/')]) await app.request(path);
  expect(warnings).toEqual(expected);
});

it('warns once of a quota without a store, also if it is in a plan, an update or a route', async () => {
  const { warnings, logger } = listening();
  const guard = rateLimit('9/day', { logger });
  rateLimit('9/month', { logger, store: memoryStore() });
  expect(warnings).toEqual([]);
  guard.update({ rules: [{ limit: '1/h', plans: { pro: '9/month' } }] });
  guard.update('9/month');
  expect(warnings).toEqual([expect.stringMatching(/^unsaved-quota: .*sqliteStore/)]);
  const app = await Fastify().register(forFastify('1/h', { logger }));
  app.get('/a', limited('9/month'), ok).get('/b', limited('9/month'), ok);
  expect(warnings).toHaveLength(2);
});
