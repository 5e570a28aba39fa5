import { Readable } from 'node:stream';
import { setTimeout } from 'node:timers/promises';
import middie from '@fastify/middie';
import Fastify from 'fastify';
import fastify4 from 'fastify4';
import { describe, expect, it, onTestFinished } from 'vitest';
import { limited, ok, statuses } from '../../../test/support/fastify.js';
import { send, until } from '../../../test/support/guarded.js';
import { manualClock } from '../../entries/testing.js';
import { rateLimit } from '../fastify.js';

const as = (user, more = {}) => ({ url: '/', headers: { 'x-user': user }, ...more });
const byUser = (limit) => ({ by: (request) => request.user, limit });

async function signIn(request) {
  request.user = request.headers['x-user'];
  if (!request.user) throw Object.assign(new Error('Who?'), { statusCode: 401 });
}

describe.each([
  ['5', Fastify],
  ['4.23', fastify4],
])('Fastify %s', (_, create) => {
  const guarded = async (rules, options = {}) => ({ app: await create().register(rateLimit({ rules }, options)) });

  it.each(['onRequest', 'preValidation', 'preHandler'])('counts by a user that %s sets', async (hook) => {
    const { app } = await guarded([{ by: (request) => request.user ?? request.ip, limit: '1/h' }]);
    app.get('/', { [hook]: signIn }, ok);
    expect(await statuses(app, as('a'), as('b'), as('a'), '/', '/', as('c'))).toEqual([200, 200, 429, 401, 429, 200]);
  });

  it("asks for the plan after authentication, once, also under a route's own rules", async () => {
    let asked = 0;
    const plan = (request) => ++asked && request.user;
    const app = await create().register(rateLimit('9/h'));
    app.addHook('preHandler', signIn).get('/', limited({ rules: [byUser('1/h')] }), ok);
    expect(await statuses(app, as('a'), as('b'), as('a'))).toEqual([200, 200, 429]);
    const { app: paid } = await guarded([{ by: 'header:x-user', limit: '1/h', plans: { pro: '2/h' } }], { plan });
    paid.addHook('preHandler', signIn).get('/', ok);
    expect(await statuses(paid, as('pro'), as('pro'), as('pro'))).toEqual([200, 200, 429]);
    expect(asked).toBe(3);
  });

  it('charges no rule for a late refusal, and counts each request once', async () => {
    const guard = rateLimit({ rules: [{ by: 'body:to', limit: '2/h' }, byUser('1/h')] });
    const app = await create().register(guard);
    app.post('/', { preHandler: signIn }, ok);
    const posts = [...'aabc'].map((user) => as(user, { method: 'POST', body: { to: 'x' } }));
    expect(await statuses(app, ...posts)).toEqual([200, 429, 200, 429]);
    expect(guard.stats()).toMatchObject({ allowed: 2, refused: 2 });
  });

  it('counts the failures that a hook answers, and never runs their handler', async () => {
    let handled = 0;
    const by = (request) => setTimeout(5, request.headers['x-user']);
    const onRefusal = (_request, _decision, reply) => setTimeout(5).then(() => reply.send({ own: true }));
    const { app } = await guarded([{ by, limit: '2/h', count: 'failures' }], { onRefusal });
    app.get('/', { onRequest: async (_request, reply) => void reply.code(401).send('No') }, async () => ++handled);
    expect(await statuses(app, as('a'), as('a'), as('b'))).toEqual([401, 401, 401]);
    const refused = await app.inject(as('a'));
    expect([refused.statusCode, refused.json(), handled]).toEqual([429, { own: true }, 0]);
  });

  it('counts by address if a function needs the user that a hook has turned away', async () => {
    const cost = (request) => request.user.length;
    const { app } = await guarded([{ by: (request) => request.user.toString(), cost, limit: '1/h' }]);
    app.get('/', { onRequest: signIn }, ok).get('/open', ok);
    expect(await statuses(app, '/', '/', as('a'), as('a'), '/open')).toEqual([401, 429, 200, 429, 500]);
  });

  it.each([
    ['another rule', [{ by: 'body:to', limit: '9/h' }, byUser('1/h')]],
    ['another rule, which refuses', [{ by: 'body:to', limit: '1/h' }, byUser('9/h')]],
    ['the same rule', [{ by: [(request) => request.user, 'body:to'], limit: '1/h' }]],
  ])('counts what a hook turns away before the body that %s waits for', async (_, rules) => {
    const { app } = await guarded(rules);
    app.post('/', { onRequest: signIn }, ok);
    const post = { url: '/', method: 'POST', body: { to: 'x' } };
    expect(await statuses(app, post, post, as('a', post))).toEqual([401, 429, 200]);
  });

  it('waits for every hook of the routes that were added before the plugin loaded', async () => {
    const app = create().get('/first', { preHandler: signIn }, ok);
    app.register(rateLimit({ rules: [byUser('1/h')] }));
    app.get('/', { preHandler: signIn }, ok).setNotFoundHandler({ preHandler: signIn }, ok);
    for (const url of ['/first', '/', '/none']) {
      const [one, other] = [as(`a${url}`, { url }), as(`b${url}`, { url })];
      expect(await statuses(app, one, other, one), url).toEqual([200, 200, 429]);
    }
  });

  it('decides before the handlers of 404s and of routes that were added first', async () => {
    let handled = 0;
    const app = create().get('/', async () => ++handled);
    await app.register(rateLimit({ rules: [byUser('2/h')] }));
    expect([await statuses(app, '/', '/none', '/', '/none'), handled]).toEqual([[200, 404, 429, 429], 1]);
  });

  async function listen(app) {
    onTestFinished(() => app.close());
    return app.listen({ host: '127.0.0.1', port: 0 });
  }

  const LONG = 'abc'.repeat(50_000);
  const SECRET = { 'set-cookie': 'session=1' };
  it.each([
    ['sends', (reply) => reply.code(401).headers(SECRET).send(LONG)],
    ['ends the raw response', (reply) => void reply.raw.writeHead(401, SECRET).end(LONG)],
    ['hijacks', (reply) => void setImmediate(() => reply.raw.writeHead(401, SECRET).end(LONG), reply.hijack())],
    [
      'pipes',
      (reply) => {
        reply.hijack().raw.setHeader('set-cookie', 'session=1').statusCode = 401;
        Readable.from(LONG.match(/.{1000}/g)).pipe(reply.raw);
      },
    ],
  ])('counts and refuses a request whose hook %s', async (_, answer) => {
    let handled = 0;
    const app = create().addHook('onRequest', async (_request, reply) => void reply.header('vary', 'origin'));
    const by = (request) => setTimeout(1, request.user);
    await app.register(rateLimit({ rules: [{ by, limit: ['1/h', { concurrency: 1 }], count: 'failures' }] }));
    app.get('/', { preHandler: [signIn, async (_request, reply) => void answer(reply)] }, async () => ++handled);
    const url = await listen(app);
    const from = (user) => send(url, '/', { 'x-user': user });
    const answered = { status: 401, body: LONG, headers: { 'set-cookie': ['session=1'] } };
    expect([await from('a'), await from('b')]).toMatchObject([answered, answered]);
    const { status, headers, body } = await from('a');
    expect([status, JSON.parse(body).status, headers['set-cookie'], handled]).toEqual([429, 429, undefined, 0]);
    expect(headers).toMatchObject({ vary: 'origin', 'retry-after': expect.any(String) });
  });

  it('refunds the successes that a hook writes, and serves a request whose hook only begins the answer', async () => {
    const { app } = await guarded([{ ...byUser('1/h'), count: 'failures' }]);
    app.get('/', { preHandler: async (_request, reply) => void reply.raw.end() }, ok);
    app.get('/begun', { preHandler: async (_request, reply) => void reply.raw.write('a') }, (_request, reply) => {
      reply.raw.end('b');
    });
    expect(await statuses(app, '/', '/', '/')).toEqual([200, 200, 200]);
    expect((await app.inject('/begun')).body).toBe('ab');
  });

  it.each([
    ['destroys the response', (reply) => reply.raw.destroy(), 0],
    ['drops the connection, after the timeout', (reply) => reply.raw.socket.destroy(), 60_000],
  ])('counts a request whose hook %s, and frees its slot', async (_, drop, waitMs) => {
    const clock = manualClock();
    const guard = rateLimit({ rules: [byUser(['5/h', { concurrency: 1 }])] }, { clock });
    const app = await create().register(guard);
    const responses = [];
    const giveUp = (_request, reply) => {
      responses.push(reply.raw);
      drop(reply);
    };
    app.get('/', { onRequest: signIn, preHandler: giveUp }, ok);
    await expect(send(await listen(app), '/', { 'x-user': 'a' })).rejects.toThrow();
    await until(() => responses[0].closed, true);
    await clock.advance(waitMs);
    await expect.poll(async () => (await guard.usage('a')).map(({ used }) => used)).toEqual([1, 0]);
  });

  it('decides in onRequest if hook says so', async () => {
    const { app } = await guarded([byUser('1/h')], { hook: 'onRequest' });
    app.get('/', { onRequest: signIn }, ok);
    expect(await statuses(app, as('a'), as('b'))).toEqual([200, 429]);
  });
});

it('waits for the user beside middleware, and counts what that answers', async () => {
  const app = await Fastify().register(rateLimit({ rules: [byUser('1/h')] }));
  await app.register(middie);
  app.use('/own', (_request, response) => response.end('own'));
  app.get('/', { onRequest: signIn }, ok);
  expect(await statuses(app, as('a'), as('b'), as('a'), '/own', '/own')).toEqual([200, 200, 429, 200, 429]);
});

it.each([
  { limit: '2/h', count: 'failures' },
  { by: 'header:key', limit: '9/h', badKeys: '2/h' },
])('shows the status of a held answer to the earlier rule %j', async (rule) => {
  const app = await Fastify().register(rateLimit({ rules: [{ name: 'early', ...rule }, byUser('9/h')] }));
  await app.register(middie);
  app.use((_request, response) => response.writeHead(401).end());
  const guesses = [...'abc'].map((key) => ({ url: '/', headers: { key } }));
  expect(await statuses(app.get('/', ok), ...guesses)).toEqual([401, 401, 429]);
});
