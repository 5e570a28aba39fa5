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

  it('grants no exception for a value in the outermost mount point', async () => {
    const except = ['/assets/*', '/:lang/health', '/en/status'];
    const url = await serve(await build('/:lang', { rules: [{ except, limit: '1/h' }] }));
    const paths = ['/assets/login', '/assets/login', '/en/assets/a', '/en/health', '/en/status'];
    expect(await statusesOf(url, paths)).toEqual([200, 429, 200, 200, 200]);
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

const end = (_, response) => response.end();
const inExpress = (create, inner) => (outer, mount, policy) =>
  create().use(outer, inner().use(mount, forExpress(policy), end));

describe.each(
  Object.entries({
    'an Express 5 router': inExpress(express, express.Router),
    'an Express 4 router': inExpress(express4, express4.Router),
    'an Express sub-app': inExpress(express, express),
    Fastify: async (outer, mount, policy) => {
      const app = Fastify();
      const routes = async (inner) => void inner.register(forFastify(policy)).get('/*', async () => 'ok');
      await app.register(async (plugin) => void plugin.register(routes, { prefix: mount }), { prefix: outer });
      await app.ready();
      return app.routing;
    },
    Hono: (outer, mount, policy) => {
      const inner = new Hono().use(`${mount}/*`, forHono(policy)).get('*', (c) => c.text('ok'));
      return getRequestListener(new Hono().route(outer, inner).fetch);
    },
  }),
)('a guard with a path of its own in %s', (_, build) => {
  const statuses = async (mount, rule, ...paths) =>
    statusesOf(
      await serve(await build('/api', mount, { rules: [{ limit: '1/h', ...rule }] })),
      paths.map((path) => `/api${path}`),
    );

  it('applies a pattern that is written as the router sees the path', async () => {
    const rule = { match: '/auth/*', except: '/auth/health' };
    expect(await statuses('/auth', rule, '/auth/a', '/auth/b', '/auth/health')).toEqual([200, 429, 200]);
  });

  it.each(['/t/:org', '/:org'])('counts by the parameter of %s', async (mount) => {
    const paths = ['a/files', 'b/files', 'a/other'].map((path) => mount.replace(':org', path));
    expect(await statuses(mount, { match: `${mount}/*`, by: 'param:org' }, ...paths)).toEqual([200, 200, 429]);
  });

  it('takes no part of the mount point for a parameter below it', async () => {
    const rule = { match: '/:id/*', by: 'param:id' };
    expect(await statuses('/users', rule, '/users/1', '/users/2', '/users/1')).toEqual([200, 200, 429]);
    expect(await statuses('/:v', rule, '/v1/1', '/v1/2', '/v1/1')).toEqual([200, 200, 429]);
    expect(await statuses('/users', { match: '/:id/edit' }, '/users/edit', '/users/edit')).toEqual([200, 200]);
  });

  it('grants no exception for a value in the mount point', async () => {
    expect(await statuses('/:org', { except: '/public/*' }, '/public/a', '/public/a')).toEqual([200, 429]);
  });

  it('reads no path from within one mount point', async () => {
    expect(await statuses('/admin/login', { match: '/login/*' }, '/admin/login/a', '/admin/login/a')).toEqual([
      200, 200,
    ]);
  });
});

describe.each(
  Object.entries({
    Express: (policy) => express().use('/api', express.Router().get('/items/:id', forExpress(policy), end)),
    Fastify: async (rateLimit) => {
      const app = await Fastify().register(forFastify('100/min'));
      const routes = async (inner) => void inner.get('/items/:id', { config: { rateLimit } }, async () => 'ok');
      await app.register(routes, { prefix: '/api' });
      await app.ready();
      return app.routing;
    },
    Hono: (policy) => {
      const inner = new Hono().get('/items/:id', forHono(policy), (c) => c.text('ok'));
      return getRequestListener(new Hono().route('/api', inner).fetch);
    },
  }),
)("a mounted route's own rule in %s", (_, build) => {
  it.each(['/items/:id', '/api/items/:id'])('applies match: %s', async (match) => {
    const url = await serve(await build({ rules: [{ match, by: 'param:id', limit: '1/h' }] }));
    expect(await statusesOf(url, ['/api/items/1', '/api/items/2', '/api/items/1'])).toEqual([200, 200, 429]);
  });
});

it('reads no path below an Express router that the guard is not in', async () => {
  const guard = forExpress({ rules: [{ match: '/login', limit: '1/h' }] });
  const url = await serve(express().use('/admin', express.Router()).use('/admin/login', guard, end));
  expect(await statusesOf(url, ['/admin/login', '/admin/login'])).toEqual([200, 200]);
});

it('finds the parameter of an Express mount point whose router a function calls', async () => {
  const guard = forExpress({ rules: [{ match: '/:org/*', by: 'param:org', limit: '1/h' }] });
  const router = express.Router().use('/files', guard, end);
  const url = await serve(express().use('/:org', (request, response, next) => router(request, response, next)));
  expect(await statusesOf(url, ['/a/files/1', '/b/files/1', '/a/files/2'])).toEqual([200, 200, 429]);
});

it('applies the whole path in an Express router after a rewrite', async () => {
  const dropLanguage = (request, _, next) => {
    request.url = request.url.replace(/^\/de/, '');
    next();
  };
  const guard = forExpress({ rules: [{ match: '/auth/reset', limit: '1/h' }] });
  const url = await serve(express().use(dropLanguage).use('/auth', express.Router().use(guard, end)));
  expect(await statusesOf(url, ['/auth/reset', '/de/auth/reset'])).toEqual([200, 429]);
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
