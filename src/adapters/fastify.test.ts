import { Readable } from 'node:stream';
import cors from '@fastify/cors';
import Fastify from 'fastify';
import fastify4 from 'fastify4';
import { describe, expect, it, onTestFinished } from 'vitest';
import { limited, ok, statuses } from '../../test/support/fastify.js';
import { send, until } from '../../test/support/guarded.js';
import { freePort } from '../../test/support/ports.mjs';
import { redisStore } from '../stores/redis/redis-store.js';
import { rateLimit } from './fastify.js';

it.each([Fastify, fastify4])('says how to register it, if rateLimit itself is registered', async (create) => {
  const app = (create as typeof Fastify)();
  app.register(rateLimit as never, { max: 5 });
  await expect(app.ready()).rejects.toThrow('app.register(rateLimit(policy, options))');
});

it('covers only the context that registers it', async () => {
  const app = Fastify().get('/free', ok);
  app.register(async (scope) => {
    await scope.register(rateLimit('1/h'));
    scope.get('/in', ok);
  });
  expect(await statuses(app, '/in', '/in', '/free')).toEqual([200, 429, 200]);
});

it('matches the path both before and after rewriteUrl', async () => {
  const app = Fastify({ rewriteUrl: ({ url }) => url.replace('/old', '/new') });
  await app.register(rateLimit({ rules: [{ match: '/new', limit: '1/h' }] }));
  expect(await statuses(app.get('/new', ok), '/new', '/old')).toEqual([200, 429]);
});

it('refuses before a body is parsed, unless the key is in it', async () => {
  const app = await Fastify().register(rateLimit('1/h'));
  const malformed = { method: 'POST', url: '/', body: '{', headers: { 'content-type': 'application/json' } };
  expect(await statuses(app.post('/', ok), malformed, malformed)).toEqual([400, 429]);
});

it('counts a request once in a later hook, after authentication', async () => {
  const rules = [{ by: [(request) => request.user, 'body:to'], limit: '1/h' }];
  const app = await Fastify().register(rateLimit({ rules }, { hook: 'preHandler' }));
  app.post('/:user', { onRequest: async (request) => void Object.assign(request, request.params) }, ok);
  const posts = ['/a', '/b', '/a'].map((url) => ({ method: 'POST', url, body: { to: 'x' } }));
  expect(await statuses(app, ...posts)).toEqual([200, 200, 429]);
  expect(() => rateLimit('1/h', { hook: 'prehandler' })).toThrow('did you mean "preHandler"');
});

it.each([
  ['sends', (_request, _decision, reply) => reply.send({ own: true })],
  ['returns', () => Response.json({ own: true }, { status: 429 })],
])('lets onRefusal answer: it %s its own', async (_, onRefusal) => {
  const app = await Fastify().register(rateLimit('1/h', { onRefusal }));
  await app.get('/', ok).inject('/');
  const refused = await app.inject('/');
  expect([refused.statusCode, refused.json()]).toEqual([429, { own: true }]);
  expect(refused.headers).toMatchObject({
    'retry-after': expect.any(String),
    'content-type': expect.stringMatching(/^application\/json/),
  });
});

it.each([
  ['text', (text) => `[${text}]`],
  ['bytes', (text) => Buffer.from(`[${text}]`)],
  ['a stream', (text) => Readable.from(['[', text, ']'])],
])('sends a refusal through the hooks, which may turn it into %s', async (_, rewrite) => {
  const finished = [];
  const app = await Fastify().register(cors).register(rateLimit('1/h'));
  onTestFinished(() => app.close());
  app.addHook('onSend', async (_request, _reply, text) => rewrite(text));
  app.addHook('onResponse', async (_request, reply) => void finished.push(reply.statusCode));
  const url = await app.get('/', ok).listen({ host: '127.0.0.1', port: 0 });
  await send(url);
  for (let count = 0; count < 2; count++) {
    const { headers, body } = await send(url, '/', { origin: 'http://page.example' });
    expect([headers['access-control-allow-origin'], JSON.parse(body)]).toMatchObject(['*', [{ status: 429 }]]);
  }
  await until(() => finished, [200, 429, 429]);
});

describe.each([
  ['5', Fastify],
  ['4.23', fastify4],
])('Fastify %s', (_, create) => {
  const from = (address) => ({ url: '/', headers: { 'x-forwarded-for': address } });

  it.each([
    ['127.0.0.0/8', [200, 200, 429]],
    [true, [200, 429, 429]],
    [false, [200, 429, 429]],
  ])('with trustProxy %j answers %j', async (trustProxy, expected) => {
    const app = await create({ trustProxy }).register(rateLimit('9/h', { logger: false }));
    app.get('/', limited('1/h'), ok);
    expect(await statuses(app, from('192.0.2.1'), from('192.0.2.2'), from('192.0.2.3, 192.0.2.1'))).toEqual(expected);
  });

  it('decides by address before it parses a body, and counts one that is malformed', async () => {
    const app = await create().register(rateLimit({ rules: [{ limit: '1/h' }, { by: 'body:email', limit: '9/h' }] }));
    const malformed = { method: 'POST', url: '/', body: '{', headers: { 'content-type': 'application/json' } };
    expect(await statuses(app.post('/', ok), malformed, malformed)).toEqual([400, 429]);
  });

  it('applies body rules of two plugins, and of one that is registered twice once', async () => {
    const byField = (field, limit) => rateLimit({ rules: [{ by: `body:${field}`, limit }] });
    const twice = byField('from', '2/h');
    const app = await create().register(twice).register(byField('to', '1/h')).register(twice);
    const posts = ['ax', 'bx', 'ay', 'az'].map(([from, to]) => ({ method: 'POST', url: '/', body: { from, to } }));
    expect(await statuses(app.post('/', ok), ...posts)).toEqual([200, 429, 200, 429]);
  });
});

it('names a version of Fastify that is too old, at once', async () => {
  await expect(rateLimit('1/h')({ version: '4.22.2' })).rejects.toThrow('needs Fastify 4.23 or later');
});

it.each([
  ['once for twenty routes', false, 1],
  ['no more after the application has closed', true, 0],
])('reports an outage %s', async (_, closes, expected) => {
  const store = redisStore({ url: `redis://127.0.0.1:${await freePort()}`, logger: false });
  onTestFinished(() => store.close());
  const events = [];
  const guard = rateLimit('1/h', { store, logger: false, onEvent: (event) => events.push(event) });
  const app = await Fastify().register(guard);
  for (let route = 0; route < 20; route++) app.get(`/${route}`, limited('1/h'), ok);
  await (closes ? app.close() : app.ready());
  await expect(guard.usage('127.0.0.1')).rejects.toThrow(/unavailable/);
  expect(events).toHaveLength(expected);
});

it('sends only the answer of onRefusal, though a hook delays it', async () => {
  const sent = [];
  const onRefusal = (_request, _decision, reply) => void reply.send('own');
  const app = await Fastify().register(rateLimit('1/h', { onRefusal }));
  app.addHook('onSend', async (_request, reply, payload) => {
    if (reply.statusCode === 429) sent.push(payload);
    await new Promise(setImmediate);
  });
  await app.get('/', ok).inject('/');
  expect([(await app.inject('/')).body, sent]).toEqual(['own', ['own']]);
});

it('leaves the application as many close listeners as it may add without a guard', async () => {
  const roomLeft = async (app) => {
    app.get('/', async (_, { raw }) => raw.getMaxListeners() - raw.listenerCount('close'));
    return (await app.inject('/')).json();
  };
  const guarded = Fastify();
  await guarded.register(rateLimit({ rules: [{ by: () => 'ann', limit: { concurrency: 1 } }] }));
  expect(await roomLeft(guarded)).toBe(await roomLeft(Fastify()));
});
