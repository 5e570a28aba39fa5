import { getRequestListener } from '@hono/node-server';
import { Hono } from 'hono';
import { timeout } from 'hono/timeout';
import { Hono as Hono4 } from 'hono4';
import { describe, expect, it } from 'vitest';
import { rateLimit } from '../../src/entries/hono.js';
import { manualClock } from '../../src/testing/manual-clock.js';
import { send, statusesOf } from '../support/guarded.js';
import { serve } from '../support/serve.js';

const ok = (c) => c.text('ok');
const guardOf = (rule) => rateLimit({ rules: [{ limit: '1/h', ...rule }] });
const statuses = async (app, ...paths) => statusesOf(await serve(getRequestListener(app.fetch)), paths);

describe.each([
  ['Hono', Hono],
  ['Hono 4.0', Hono4],
])('in the sub-apps of %s', (_, App) => {
  const nested = (inner, middle = '/v1') => new App().route('/api', new App().route(middle, inner));
  const inner = (guard) => new App().use('*', guard).get('/auth/login', ok);

  describe.each(
    Object.entries({
      'two routes': (guard) => nested(inner(guard)),
      'a parameter': (guard) => nested(inner(guard), '/:version'),
      'a wildcard': (guard) => nested(inner(guard), '/*'),
      'a base path': (guard) => new App().route('/api', new App().basePath('/v1').use(guard).get('/auth/login', ok)),
      "a route's own guard": (guard) => nested(new App().get('/auth/login', guard, ok)),
      'a guard with a path': (guard) => nested(new App().use('/auth/*', guard).get('/auth/login', ok)),
      'a mount': (guard) => new App().mount('/api', new App().route('/v1', inner(guard)).fetch),
      'two mounts': (guard) => new App().mount('/api', new App().mount('/v1', inner(guard).fetch).fetch),
    }),
  )('under %s', (_, build) => {
    it.each(['/auth/login', '/v1/auth/login', '/api/v1/auth/login'])('match: %s applies', async (match) => {
      const paths = ['/api/v1/auth/login', '/api/v1/auth/login?a'];
      expect(await statuses(build(guardOf({ match })), ...paths)).toEqual([200, 429]);
    });
  });

  const mounted = (path, rule) => new App().mount(path, new App().use('*', guardOf(rule)).get('*', ok).fetch);

  it('the path of a mount is found however the request is spelt', async () => {
    const paths = ['/api/login', '/api/%6cogin', '/api/a/../login', 'http://localhost/api/login'];
    expect(await statuses(mounted('/api', { match: '/api/login' }), ...paths)).toEqual([200, 429, 429, 429]);
  });

  it('the path of a mount is taken for no parameter', async () => {
    const app = mounted('/api', { match: '/:org/*', by: 'param:org' });
    expect(await statuses(app, '/api/a/x', '/api/b/x', '/api/a/y')).toEqual([200, 200, 429]);
  });

  it('the path of a mount earns no exception', async () => {
    const app = mounted('/assets', { except: '/assets/*' });
    expect(await statuses(app, '/assets/a', '/assets/a', '/assets/assets/a')).toEqual([200, 429, 200]);
  });

  it('a request that a handler makes is not taken for a mounted one', async () => {
    const other = new App().use('*', guardOf({ match: '/api/*' })).get('*', ok);
    const app = new App().get('*', (c) => other.fetch(new Request('http://localhost/health'), c.env));
    expect(await statuses(app, '/api/a', '/api/a')).toEqual([200, 200]);
  });
});

it("takes a slash in a parameter's expression for no segment", async () => {
  const inner = new Hono().get('/login', guardOf({ match: '/login' }), ok);
  expect(await statuses(new Hono().route('/:org{[^/]+}', inner), '/a/login', '/a/login')).toEqual([200, 429]);
});

it('charges nothing for a request that a second pass refuses', async () => {
  const guard = rateLimit({ rules: [{ limit: '3/h' }, { match: '/login', limit: '1/h' }] });
  const app = new Hono().use(guard).use('/en/*', guard).get('*', ok);
  const paths = ['/en/login', '/en/login', '/a', '/a', '/a'];
  expect(await statuses(app, ...paths)).toEqual([200, 429, 200, 200, 429]);
});

describe.each([
  ['on Node', (app) => app.fetch],
  ['elsewhere', (app) => (request) => app.fetch(request, { remoteAddr: { hostname: '192.0.2.1' } })],
])('%s', (_, fetchOf) => {
  describe.each(['before', 'after'])('with hono/timeout %s the guard', (order) => {
    async function timedOut() {
      const clock = manualClock();
      const guard = rateLimit({ concurrency: 1 }, { clock });
      let work: { resolve(response: Response): void; reject(error: Error): void };
      const app = new Hono()
        .use(...(order === 'before' ? [timeout(20), guard] : [guard, timeout(20)]))
        .get('/slow', () => new Promise((resolve, reject) => (work = { resolve, reject })))
        .get('/', ok)
        .onError((_, c) => c.text('failed', 504));
      const url = await serve(getRequestListener(fetchOf(app)));
      expect(await statusesOf(url, ['/slow', '/'])).toEqual([504, 429]);
      return { clock, work: work!, isFree: () => expect.poll(async () => (await send(url)).status).toBe(200) };
    }

    it('a slot lasts until the handler returns', async () => {
      const { work, isFree } = await timedOut();
      work.resolve(new Response('late'));
      await isFree();
    });

    it('a slot lasts until the handler throws', async () => {
      const { work, isFree } = await timedOut();
      work.reject(new Error('late'));
      await isFree();
    });

    it("a handler that never ends loses its slot after the guard's timeout", async () => {
      const { clock, isFree } = await timedOut();
      await clock.advance(120_000);
      await isFree();
    });
  });
});

it.each([
  ['/r/:repo{[^/]+/[^/]+}', '/r/a/b'],
  ['/r/:repo{[^/]+/[^/]+}', '/r/a%2F%ff/b%252F'],
  ['/:path{.+}/-', '/a/b/c/-'],
  ['/:locale{(?:en|de/at)}', '/de/at'],
  ['/:locale{(?:en|de/at)}', '/en'],
])('finds the path below %s when that has taken %s', async (mount, taken) => {
  const inner = new Hono()
    .use(guardOf({ match: '/login' }))
    .get('/login', ok)
    .get('/other', ok);
  const paths = ['/other', '/login', '/login'].map((path) => taken + path);
  expect(await statuses(new Hono().route(mount, inner), ...paths)).toEqual([200, 200, 429]);
});

it('holds a slot for just the work of a request that hono/timeout answered while it waited', async () => {
  const steps: (() => void)[] = [];
  const step = (c) =>
    c.req.path === '/slow' ? new Promise<undefined>((go) => steps.push(() => go(undefined))) : undefined;
  const guard = rateLimit({ rules: [{ limit: { concurrency: 1 }, plans: { pro: '9/s' } }] }, { plan: step });
  const app = new Hono()
    .use('/slow', timeout(20))
    .use(guard)
    .get('*', async (c) => (await step(c)) ?? ok(c));
  const url = await serve(getRequestListener(app.fetch));
  expect((await send(url, '/slow')).status).toBe(504);
  steps[0]!();
  await expect.poll(() => steps.length).toBe(2);
  expect((await send(url)).status).toBe(429);
  steps[1]!();
  await expect.poll(async () => (await send(url)).status).toBe(200);
});
