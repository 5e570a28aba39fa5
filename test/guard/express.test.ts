import { createReadStream, readFile, readFileSync } from 'node:fs';
import http from 'node:http';
import { pipeline, Readable } from 'node:stream';
import cors from 'cors';
import express5 from 'express';
import express4 from 'express4';
import override from 'method-override';
import { describe, expect, it } from 'vitest';
import { rateLimit } from '../../src/entries/express.js';
import { send, statusesOf, times, until } from '../support/guarded.js';
import { serve } from '../support/serve.js';

describe.each([
  ['Express 4', express4],
  ['Express 5', express5],
])('%s', (_, express) => {
  const ok = (_, response) => response.send('ok');
  const showError = (error, _request, response, _next) => response.status(500).send(`${error}`);
  const start = (build) => serve(build(express()).use(ok).use(showError));
  const post = (type, body) => ({ method: 'POST', 'content-type': `application/${type}`, body });
  const byEmail = () => rateLimit({ rules: [{ by: 'body:email', limit: '1/min' }] });

  it.each(['application', 'route'])(
    'keeps a slot past a timeout until the handler returns, with the guard on the %s',
    async (place) => {
      const guard = rateLimit({ rules: [{ match: ['/', '/slow'], limit: { concurrency: 1 } }] });
      // As connect-timeout does it.
      const timeOut = (request, _response, next) => {
        next();
        request.timedout = true;
        next(new Error('Response timeout'));
      };
      let finish: (value?: unknown) => void;
      const slow = () => new Promise((resolve) => (finish = resolve));
      const url = await start((app) =>
        place === 'route'
          ? app.get('/slow', guard, timeOut, slow).get('/', guard)
          : app.use(guard).get('/slow', timeOut, slow),
      );
      expect(await statusesOf(url, ['/slow', '/'])).toEqual([500, 429]);
      finish!();
      expect((await send(url)).status).toBe(200);
    },
  );

  it.each(['before', 'after'])('counts a key that a rewrite %s the guard puts in the query', async (order) => {
    const toQuery = (request, _response, next) => {
      request.url = request.url.replace(/^\/(?:users\/|profile\?name=)(\w+).*/, '/profile?user=$1');
      next();
    };
    const guard = rateLimit({ rules: [{ by: 'query:user', limit: '2/h' }] });
    const url = await start((app) => app.use(order === 'before' ? [toQuery, guard] : [guard, toQuery]));
    const paths = ['/users/ann?user=a', '/profile?name=ann&user=b', '/users/ann?user=c', '/users/bob?user=bob'];
    expect(await statusesOf(url, paths)).toEqual([200, 200, 429, 200]);
  });

  it.each(['a rewrite', 'a second mount'])('charges nothing for a request that is refused after %s', async (cause) => {
    const guard = rateLimit({ rules: [{ limit: '3/h' }, { match: '/login', limit: '1/h' }] });
    const dropLocale = (request, _response, next) => {
      request.url = request.url.replace(/^\/en/, '');
      next();
    };
    const url = await start((app) =>
      cause === 'a rewrite' ? app.use(guard, dropLocale) : app.use(guard).use('/en', guard),
    );
    const paths = [...times(3, '/en/login'), ...times(3, '/other')];
    expect(await statusesOf(url, paths)).toEqual([200, 429, 429, 200, 200, 429]);
  });

  describe.each(['', '/api'])('mounted at "%s"', (mount) => {
    const withoutLocale = (request, _response, next) => {
      request.url = request.url.replace('/en/', '/');
      next();
    };
    const site = (rules) =>
      start((app) =>
        app
          .use(mount || '/', rateLimit({ rules }))
          .use(withoutLocale)
          .get(`${mount}/login`, ok),
      );

    it('applies the rules of a path that later middleware rewrites to', async () => {
      const url = await site([{ match: '/login', limit: '2/h' }]);
      const paths = ['/en/login', '/login', '/en/login?a', '/en/other'].map((path) => mount + path);
      expect(await statusesOf(url, paths)).toEqual([200, 200, 429, 200]);
    });

    it.each([
      ['at its path', (app) => app.use(`${mount}/graphql`, ok)],
      ['at the root', (app) => app.use(ok)],
    ])('applies them before middleware that answers %s', async (_where, addHandler) => {
      const rules = [
        { name: 'all', limit: '3/h' },
        { name: 'graphql', match: '/graphql', limit: '2/h' },
      ];
      const url = await start((app) => addHandler(app.use(mount || '/', rateLimit({ rules })).use(withoutLocale)));
      const paths = ['/en/graphql', '/graphql', '/graphql', '/en/other', '/other'].map((path) => mount + path);
      expect(await statusesOf(url, paths)).toEqual([200, 200, 429, 200, 429]);
    });

    it('charges the other rules once for such a request', async () => {
      const url = await site([
        { name: 'all', limit: '2/h' },
        { name: 'login', match: '/login', limit: '9/h' },
      ]);
      expect(await statusesOf(url, times(3, `${mount}/en/login`))).toEqual([200, 200, 429]);
    });
  });

  it.each([
    ['renders', (response) => response.render(import.meta.filename)],
    ['sends as a file', (response) => response.sendFile(import.meta.filename, { dotfiles: 'allow' })],
    ['pipes', (response) => createReadStream(import.meta.filename).pipe(response)],
  ])('refuses with the page that onRefusal %s', async (_, answer) => {
    const guard = rateLimit('1/min', { onRefusal: (_request, _decision, response) => answer(response) });
    const url = await start((app) => app.engine('ts', (path, _, done) => readFile(path, 'utf8', done)).use(guard));
    await send(url);
    expect(await send(url)).toMatchObject({ status: 429, body: readFileSync(import.meta.filename, 'utf8') });
  });

  it('counts the callers of one network together when a key function gives their address', async () => {
    const guard = rateLimit({ rules: [{ by: (request) => request.get('key') ?? request.ip, limit: '1/min' }] });
    const url = await start((app) => app.set('trust proxy', 1).use(guard));
    const from = (address, more = {}) => ({ 'x-forwarded-for': address, ...more });
    const addresses = ['2001:db8::1', '2001:db8::2', '2001:db8:1::1', '192.0.2.1:5001', '192.0.2.1:5002'];
    expect(
      await statusesOf(
        url,
        addresses.map((address) => from(address)),
      ),
    ).toEqual([200, 429, 200, 200, 429]);
    await guard.reset('2001:db8::/56');
    expect(await statusesOf(url, [from('2001:db8::3')])).toEqual([200]);
    const devices = ['00:80:e1:15:00:0a:0b:01', '00:80:e1:15:00:0a:0b:02'].map((key) => from('2001:db8::1', { key }));
    expect(await statusesOf(url, devices)).toEqual([200, 200]);
  });

  it.each(['/api/search', '/search'])('applies %s inside a router mounted at /api', async (match) => {
    const router = express.Router().use(rateLimit({ rules: [{ match, limit: '1/min' }] }));
    const url = await start((app) => app.use('/api', router));
    expect(await statusesOf(url, ['/api/search', '/API/search/', '/api/other'])).toEqual([200, 429, 200]);
  });

  it.each([{}, { plan: async () => undefined }])(
    'counts a method that is overridden after it (%#)',
    async (options) => {
      const all = rateLimit({ rules: [{ limit: '6/min' }, { match: 'DELETE /posts/:id', limit: '2/min' }] }, options);
      const other = rateLimit({ rules: [{ match: 'PUT /api/posts/*', limit: '1/min' }] });
      const posts = express
        .Router()
        .all('/:id', ({ url }, response) => response.sendStatus(url[1] === '1' ? 204 : 500));
      const overrides = [express.json(), override(({ body }) => body?._method), override('verb')];
      const url = await start((app) => app.use('/api', all, other, overrides).use('/api/posts', posts));
      const as = (_method, query = '') => ({
        path: `/api/posts/1${query}`,
        ...post('json', JSON.stringify({ _method })),
      });
      const requests = [
        as('DELETE'),
        as(undefined, '?verb=DELETE'),
        as('DELETE'),
        as('PUT'),
        as('PUT'),
        ...times(3, as()),
      ];
      expect(await statusesOf(url, requests)).toEqual([204, 204, 429, 204, 429, 204, 204, 429]);
    },
  );

  it('shares one limit between routes', async () => {
    const limit = rateLimit('3/min');
    const url = await start((app) => app.get('/a', limit, ok).get('/b', limit, ok));
    expect(await statusesOf(url, ['/a', '/b', '/a', '/b', '/a'])).toEqual([200, 200, 200, 429, 429]);
  });

  it.each([
    ['10/min'],
    [{ rules: [{ by: 'header:host', limit: ['10/min', { concurrency: 1 }] }], shed: { concurrency: 1 } }],
  ])('charges once when the guard for %j is mounted twice', async (policy) => {
    const guard = rateLimit(policy);
    const url = await start((app) => app.use(guard).get('/', guard, ok));
    expect(await statusesOf(url, times(12, '/'))).toEqual([...times(10, 200), 429, 429]);
    expect(guard.stats()).toMatchObject({ allowed: 10, refused: 2 });
  });

  it.each([
    ['a file', (response) => response.sendFile(import.meta.filename, { dotfiles: 'allow' })],
    ['a stream', (response) => pipeline(Readable.from(['late']), response, () => {})],
  ])('frees the slot of a caller who has left when the handler sends %s', async (_, answer) => {
    const caller = new AbortController();
    const held = [];
    const hold = (_, response) => {
      held.push(response);
      caller.abort();
    };
    const url = await start((app) => app.use(rateLimit({ concurrency: 1 })).get('/held', hold));
    await expect(send(url, '/held', { signal: caller.signal })).rejects.toThrow();
    await until(() => held[0].closed, true);
    expect((await send(url)).status).toBe(429);
    answer(held[0]);
    await expect.poll(async () => (await send(url)).status, { timeout: 10_000 }).toBe(200);
  });

  it.each([
    ['pipeline', (source, response) => pipeline(source, response, () => {})],
    ['pipe', (source, response) => source.pipe(response)],
  ])('frees the slot of a caller who left before the first piece of a %s, when that is ready', async (_, answer) => {
    const caller = new AbortController();
    const held = [];
    async function* report(response) {
      yield await new Promise((finish) => {
        held.push({ finish, response });
        caller.abort();
      });
    }
    const download = (_, response) => void answer(Readable.from(report(response)), response);
    const url = await start((app) => app.use(rateLimit({ concurrency: 1 })).get('/held', download));
    await expect(send(url, '/held', { signal: caller.signal })).rejects.toThrow();
    await until(() => held[0].response.closed, true);
    expect((await send(url)).status).toBe(429);
    held[0].finish('late');
    await expect.poll(async () => (await send(url)).status, { timeout: 10_000 }).toBe(200);
  });

  it.each([
    ['frees the slot if the handler was reading it', (request) => request.resume(), 200],
    ['keeps the slot if the handler works without it', () => {}, 429],
  ])('an upload that breaks off %s', async (_, handle, status) => {
    const held = [];
    const hold = (request, response) => held.push(response) && handle(request);
    const url = await start((app) => app.use(rateLimit({ concurrency: 1 })).put('/', hold));
    const upload = http.request(url, { method: 'PUT' }).on('error', () => {});
    upload.write('part');
    await until(() => held.length, 1);
    upload.destroy();
    await until(() => held[0].closed, true);
    expect((await send(url)).status).toBe(status);
  });

  it.each(['ip', 'header:host', 'header:missing'])(
    'charges a cost that rises between passes through one guard once, by %s',
    async (by) => {
      const cost = (request) => request.body?.length ?? 1;
      const guard = rateLimit({ rules: [{ by, cost, limit: ['10/min', { concurrency: 1 }] }] });
      const url = await start((app) => app.use(guard, express.text(), guard, guard));
      const batch = (body) => ({ method: 'POST', 'content-type': 'text/plain', body });
      expect(await statusesOf(url, ['1234', '12345', '12'].map(batch))).toEqual([200, 200, 429]);
    },
  );

  it.each([
    ['settles', (guard, request) => guard.settle(request, { tokens: 7 }), [1, 7]],
    ['refunds', (guard, request) => guard.refund(request), [0, 0]],
  ])('%s the whole of a cost that was charged in two passes', async (_, correct, used) => {
    const cost = (request) => ({ tokens: request.tokens ?? 1 });
    const guard = rateLimit({ rules: [{ cost, limit: ['1/min', { rate: '100/min', unit: 'tokens' }] }] });
    const parse = (request, _, next) => {
      request.tokens = 40;
      next();
    };
    const handle = (request, response) => correct(guard, request).then(() => response.end());
    expect((await send(await start((app) => app.use(guard, parse, guard, handle)))).status).toBe(200);
    expect((await guard.usage('127.0.0.1')).map((decision) => decision.used)).toEqual(used);
  });

  it('counts a key that appears between two passes through one guard, and an address once', async () => {
    const guard = rateLimit({ trustProxy: 1, rules: [{ by: (request) => request.user, limit: '2/min' }] });
    const authenticate = (request, _, next) => {
      request.user = request.headers.user;
      next();
    };
    const url = await start((app) => app.use(guard, authenticate, guard, guard));
    const ann = times(3, (index) => ({ user: 'ann', 'x-forwarded-for': `192.0.2.${index}` }));
    expect(await statusesOf(url, [...ann, ...times(3, '/')])).toEqual([200, 200, 429, 200, 200, 429]);
  });

  it('applies a rule that fits only where the guard is mounted the second time', async () => {
    const guard = rateLimit({ rules: [{ limit: '9/min' }, { match: '/search', limit: '1/min' }] });
    const url = await start((app) => app.use(guard).use('/api', guard));
    expect(await statusesOf(url, times(2, '/api/search'))).toEqual([200, 429]);
  });

  it.each([
    [1, undefined, [200, 200, 429]],
    ['loopback', undefined, [200, 200, 429]],
    [false, undefined, [200, 429, 429]],
    [true, undefined, [200, 429, 429]],
    [['0.0.0.0/1', '128.0.0.0/1'], undefined, [200, 429, 429]],
    [1, false, [200, 429, 429]],
  ])('with "trust proxy" %j and trustProxy %j answers %j', async (setting, trustProxy, expected) => {
    const guard = rateLimit({ trustProxy, rules: [{ limit: '1/min' }] }, { logger: false });
    const url = await start((app) => app.set('trust proxy', setting).use(guard));
    const callers = ['192.0.2.1', '192.0.2.2', '192.0.2.3, 192.0.2.1'].map((list) => ({ 'x-forwarded-for': list }));
    expect(await statusesOf(url, callers)).toEqual(expected);
  });

  it('lets CORS middleware after it answer preflights for free', async () => {
    const url = await start((app) => app.use(rateLimit('1/min'), cors()));
    const preflight = { method: 'OPTIONS', origin: 'https://example.com', 'access-control-request-method': 'PUT' };
    expect(await statusesOf(url, [preflight, preflight, '/', preflight, '/'])).toEqual([204, 204, 200, 204, 429]);
  });

  it('shows the binding limit of two guards in a row', async () => {
    const url = await start((app) => app.use(rateLimit('15/15min'), rateLimit('100/day')));
    expect((await send(url)).headers).toMatchObject({
      'ratelimit-remaining': '14',
      'ratelimit-policy': '15;w=900, 100;w=86400',
    });
  });

  it.each(['before', 'after'])('adds to the exposed headers of CORS middleware %s it', async (order) => {
    const both = [cors({ exposedHeaders: ['ETag', 'retry-after'] }), rateLimit('1/min')];
    const url = await start((app) => app.use(order === 'before' ? both : both.reverse()));
    const get = () => send(url, '/', { origin: 'https://example.com' });
    const exposed = 'ETag,retry-after, RateLimit-Limit, RateLimit-Remaining, RateLimit-Reset, RateLimit-Policy';
    const headers = { 'access-control-allow-origin': '*', 'access-control-expose-headers': exposed };
    expect(await get()).toMatchObject({ status: 200, headers });
    expect(await get()).toMatchObject({ status: 429, headers: order === 'before' ? headers : {} });
  });

  it('reads keys from parsed JSON and forms alike', async () => {
    const url = await start((app) => app.use(express.json(), express.urlencoded({ extended: true }), byEmail()));
    const form = (body) => post('x-www-form-urlencoded', body);
    const requests = [
      post('json', '{"email":"A@x.org"}'),
      form('email=+a@X.org'),
      form('email=b&email=c'),
      form('email[a]=b'),
    ];
    expect(await statusesOf(url, [...requests, post('json', '{}'), {}])).toEqual([200, 429, 400, 400, 200, 429]);
  });

  it('counts a query key in the body only if Express can take it from there', async () => {
    const url = await start((app) =>
      app.use(express.json(), rateLimit({ rules: [{ by: 'query:key', limit: '1/h' }] })),
    );
    const store = (customer, key) => ({ path: `/?key=${customer}`, ...post('json', JSON.stringify({ key })) });
    const statuses = await statusesOf(url, [
      store('a', 'colour'),
      store('b', 'colour'),
      store('c', { of: 'a' }),
      '/?key=a',
    ]);
    expect(statuses).toEqual([200, express === express4 ? 429 : 200, 200, 429]);
  });

  it.each(['raw', 'text'])('finds a key in what express.%s() has read, and leaves that as it is', async (parser) => {
    const seen = [];
    const note = ({ body }, response) => seen.push(`${body}`) && response.end();
    const url = await start((app) => app.use(express[parser]({ type: '*/*' }), byEmail(), note));
    const statuses = await statusesOf(url, [
      post('json', '{ "email": "a" }'),
      post('x-www-form-urlencoded', 'email=A'),
      post('x-www-form-urlencoded', 'email=b'),
      post('json', '{"email":'),
      post('xml', '<email>a</email>'),
    ]);
    expect(statuses).toEqual([200, 429, 200, 400, 415]);
    expect(seen).toEqual(['{ "email": "a" }', 'email=b']);
  });

  it('refuses a body that no parser before it has read, and warns once', async () => {
    const events = [];
    const options = { logger: false, onEvent: ({ type }) => events.push(type) };
    const guard = rateLimit({ rules: [{ by: 'body:email', limit: '1/min' }] }, options);
    const url = await start((app) => app.use(express.json(), guard, express.urlencoded({ extended: false })));
    const requests = [post('x-www-form-urlencoded', 'email=a'), post('other', 'a'), post('json', '{"email":"a"}')];
    expect(await statusesOf(url, requests)).toEqual([415, 415, 200]);
    expect(events.filter((type) => type === 'unparsed-body')).toHaveLength(1);
  });

  it.each([new Error('broken'), undefined, 'route'])('hands a thrown %s to the error handler', async (thrown) => {
    const url = await start((app) => app.use(rateLimit('1/min', { plan: () => Promise.reject(thrown) })));
    expect((await send(url)).status).toBe(500);
  });
});
