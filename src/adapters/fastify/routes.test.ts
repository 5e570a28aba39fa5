import Fastify from 'fastify';
import { describe, expect, it } from 'vitest';
import { limited, ok, statuses } from '../../../test/support/fastify.js';
import { rateLimit } from '../fastify.js';

describe('config.rateLimit', () => {
  it('replaces a plain limit, counts for each route alone, and is off with false', async () => {
    const app = await Fastify().register(rateLimit('1/h'));
    const own = limited('2/h');
    app.get('/a', own, ok).get('/b/:id', own, ok).get('/health', limited(false), ok).get('/', ok);
    expect(await statuses(app, '/a', '/a', '/a', '/b/1', '/b/2', '/b/3')).toEqual([200, 200, 429, 200, 200, 429]);
    expect(await statuses(app, '/', '/', '/missing', '/health', '/health')).toEqual([200, 429, 429, 200, 200]);
  });

  it('applies on top of rules, whose limits the headers also show', async () => {
    const guard = rateLimit({ rules: [{ name: 'all', limit: '2/h' }] });
    const app = await Fastify().register(guard);
    app.get('/tight', limited('1/h'), ok).get('/loose', limited('9/h'), ok);
    expect((await app.inject('/tight')).headers).toMatchObject({
      'ratelimit-remaining': '0',
      'ratelimit-policy': '1;w=3600, 2;w=3600',
    });
    expect(await statuses(app, '/tight', '/loose', '/loose')).toEqual([429, 200, 429]);
    expect(guard.stats()).toMatchObject({ allowed: 2, refused: 2 });
  });

  it("is not spent by the plugin's refusals", async () => {
    const guard = rateLimit({ rules: [{ limit: '1/min' }] });
    const app = await Fastify().register(guard);
    app.get('/', limited('10/day'), ok);
    expect(await statuses(app, '/', '/', '/')).toEqual([200, 429, 429]);
    expect(await guard.usage('127.0.0.1', { rule: 'GET /' })).toMatchObject([{ used: 1 }]);
  });

  it('is not spent by a request that the plugin sheds', async () => {
    const guard = rateLimit({ rules: [], shed: { concurrency: 1 } });
    const app = await Fastify().register(guard);
    app.get('/', limited('10/day'), async () => (await app.inject('/')).statusCode);
    expect((await app.inject('/')).body).toBe('503');
    expect(await guard.usage('127.0.0.1', { rule: 'GET /' })).toMatchObject([{ used: 1 }]);
  });

  it('holds when a later plugin sets it', async () => {
    const app = await Fastify().register(rateLimit('9/h'));
    app.addHook('onRoute', (route) => void Object.assign(route, limited('1/h')));
    expect(await statuses(app.get('/', ok), '/', '/')).toEqual([200, 429]);
  });

  it('shares one count with the routes that Fastify adds for HEAD and a final slash', async () => {
    const app = await Fastify().register(rateLimit('9/h'));
    app.register(async (scope) => scope.get('/', limited('1/h'), ok), { prefix: '/p' });
    expect(await statuses(app, '/p', '/p/', { method: 'HEAD', url: '/p' })).toEqual([200, 429, 429]);
  });

  it.each([true, false])('shares one count between HEAD and a list of methods (plugin awaited: %s)', async (awaits) => {
    const app = Fastify();
    app.register(rateLimit('9/h'));
    if (awaits) await app.after();
    app.route({ method: ['GET', 'POST'], url: '/', ...limited('2/h'), handler: ok });
    const by = (method) => ({ method, url: '/' });
    expect(await statuses(app, by('POST'), by('HEAD'), by('GET'), by('HEAD'))).toEqual([200, 200, 429, 429]);
  });

  it.each([
    ['host', 'host', 'a.example', 'b.example'],
    ['version', 'accept-version', '1.0.0', '2.0.0'],
  ])('counts apart the routes of one path that differ by %s', async (constraint, header, first, second) => {
    const guard = rateLimit('9/h');
    const app = await Fastify().register(guard);
    const options = limited('2/h');
    for (const value of [first, second]) {
      app.register(async (scope) => scope.get('/', { ...options, constraints: { [constraint]: value } }, ok), {
        prefix: '/p',
      });
    }
    for (const value of [first, second]) {
      const get = { url: '/p', headers: { [header]: value } };
      expect(await statuses(app, get, { ...get, method: 'HEAD' }, { ...get, url: '/p/' })).toEqual([200, 200, 429]);
    }
    expect(guard.stats().rules.map(({ name }) => name)).toEqual([
      'default',
      'GET /p',
      `GET /p ${constraint}=${second}`,
    ]);
  });

  it("is not spent by the application's own route for HEAD", async () => {
    const app = await Fastify().register(rateLimit('9/h'));
    app.head('/', limited('2/h'), ok).get('/', limited('1/h'), ok);
    const head = { method: 'HEAD', url: '/' };
    expect(await statuses(app, head, head, head, '/', '/')).toEqual([200, 200, 429, 200, 429]);
  });

  it('holds for routes that were added before the plugin had loaded', async () => {
    const app = Fastify();
    app.register(rateLimit('9/h'));
    app.get('/', limited('1/h'), ok);
    expect(await statuses(app, '/', '/')).toEqual([200, 429]);
  });

  it("keeps the plugin's proxies and exemptions, through an update", async () => {
    const guard = rateLimit({ rules: [], trustProxy: 1 });
    const app = await Fastify().register(guard);
    app.get('/', limited('1/h'), ok);
    const from = (address) => ({ url: '/', headers: { 'x-forwarded-for': address } });
    expect(await statuses(app, from('192.0.2.1'), from('192.0.2.2'), from('192.0.2.1'))).toEqual([200, 200, 429]);
    guard.update({ rules: [], trustProxy: 1, clients: [{ address: '192.0.2.1', exempt: true, reason: 'Checks' }] });
    expect(await statuses(app, from('192.0.2.1'), from('192.0.2.2'))).toEqual([200, 429]);
  });

  it("is reached by usage, settle, reset and stats under the route's name", async () => {
    const guard = rateLimit('100/h');
    const app = await Fastify().register(guard);
    app.post('/chat', limited({ rules: [{ limit: '10/h', cost: 8 }] }), (request) => guard.settle(request, 3).then(ok));
    await app.inject({ method: 'POST', url: '/chat' });
    const rule = 'POST /chat';
    expect(await guard.usage('127.0.0.1', { rule })).toMatchObject([{ remaining: 7 }]);
    await guard.reset('127.0.0.1', { rule });
    expect(await guard.usage('127.0.0.1', { rule })).toMatchObject([{ remaining: 10 }]);
    expect(guard.stats()).toMatchObject({ allowed: 1, rules: [{}, { name: rule }] });
  });

  it('is checked when the route is added', async () => {
    const app = await Fastify().register(rateLimit('9/h'));
    expect(() => app.get('/a', limited({ max: 5, timeWindow: 1000 }), ok)).toThrow('config.rateLimit of GET /a');
    expect(() => app.get('/b', limited({ limit: '5/h' }), ok)).toThrow('{ rules: [...] }');
  });
});
