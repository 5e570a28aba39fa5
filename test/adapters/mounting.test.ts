import { getRequestListener } from '@hono/node-server';
import express from 'express';
import express4 from 'express4';
import Fastify from 'fastify';
import fastify4 from 'fastify4';
import { Hono } from 'hono';
import { Hono as Hono4 } from 'hono4';
import { describe, expect, it } from 'vitest';
import { rateLimit as forExpress } from '../../src/entries/express.js';
import { rateLimit as forFastify } from '../../src/entries/fastify.js';
import { rateLimit as forHono } from '../../src/entries/hono.js';
import { statusesOf } from '../support/guarded.js';
import { serve } from '../support/serve.js';

const inFastify = (create) => async (mount, policy) => {
  const app = create();
  const routes = async (inner) => void inner.get('/*', async () => 'ok');
  await app.register(async (plugin) => void (await plugin.register(forFastify(policy)).register(routes)), {
    prefix: mount,
  });
  await app.ready();
  return app.routing;
};

const inRouter = (create, everyPath) => (mount, policy) => {
  const inner = create.Router().use(forExpress(policy), (_, response) => response.end());
  return create()
    .use(everyPath, (_request, _response, next) => next())
    .use(create.Router().use(mount, inner));
};

const inHono = (App) => (mount, policy) => {
  const inner = new App().use('*', forHono(policy)).get('*', (c) => c.text('ok'));
  return getRequestListener(new App().route(mount, inner).fetch);
};

describe.each(
  Object.entries({
    Express: (mount, policy) => express().use(mount, forExpress(policy), (_, response) => response.end()),
    'an Express 5 router': inRouter(express, '/*all'),
    'an Express 4 router': inRouter(express4, '*'),
    'an Express sub-app': (mount, policy) =>
      express().use(
        mount,
        express().use(forExpress(policy), (_, response) => response.end()),
      ),
    'Fastify 5': inFastify(Fastify),
    'Fastify 4': inFastify(fastify4),
    Hono: inHono(Hono),
    'Hono 4.0': inHono(Hono4),
  }),
)('a guard mounted in %s', (_, build) => {
  async function statuses(rule, ...paths) {
    const url = await serve(await build('/v1/:tenant', { rules: [{ limit: '1/h', ...rule }] }));
    return statusesOf(
      url,
      paths.map((path) => `/v1/acme${path}`),
    );
  }

  it.each(['/login', '/v1/:tenant/login'])('applies match: %s', async (match) => {
    expect(await statuses({ match }, '/login', '/login?a', '/other', '/other/login')).toEqual([200, 429, 200, 200]);
  });

  it.each(['/health', '/v1/acme/health'])('applies except: %s', async (except) => {
    const paths = ['/a', '/health', '/health?a', '/health.json', '/a/health', '/health%2F..%2Fa'];
    expect(await statuses({ except }, ...paths)).toEqual([200, 200, 200, 429, 429, 429]);
  });

  it('reads a parameter below the mount point', async () => {
    expect(await statuses({ match: '/u/:id', by: 'param:id' }, '/u/1', '/u/2', '/u/1')).toEqual([200, 200, 429]);
  });

  it.each(['/api', '/:org'])(
    'counts each value apart under %s, if the pattern begins with its parameter',
    async (mount) => {
      const url = await serve(await build(mount, { rules: [{ match: '/:org/*', by: 'param:org', limit: '1/h' }] }));
      const paths = ['/a/files', '/b/files', '/%61/other', '/api/a', '/api/b'];
      const sent = paths.map((path) => (mount === '/api' ? mount + path : path));
      expect(await statusesOf(url, sent)).toEqual([200, 200, 429, 200, 429]);
    },
  );
});

it("refuses Hono's raw request in place of the context, but not a request that was skipped", async () => {
  const guard = forHono('1/min', { skip: () => true });
  const app = new Hono().use(guard).get('/', async (c) => {
    await expect(guard.refund(c.req.raw)).rejects.toThrow('the context');
    await expect(guard.settle(c.req.raw, 1)).rejects.toThrow('the context');
    expect(() => guard.decisionOf(c.req.raw)).toThrow('the context');
    await guard.refund(c);
    return c.text(`${guard.decisionOf(c)}`);
  });
  expect(await (await app.request('/')).text()).toBe('undefined');
});
