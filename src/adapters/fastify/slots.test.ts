import { once } from 'node:events';
import { connect, constants } from 'node:http2';
import Fastify from 'fastify';
import fastify4 from 'fastify4';
import { describe, expect, it, onTestFinished } from 'vitest';
import { ok, statuses } from '../../../test/support/fastify.js';
import { send, until } from '../../../test/support/guarded.js';
import { rateLimit } from '../fastify.js';

it('frees a slot under inject', async () => {
  const app = await Fastify().register(rateLimit({ concurrency: 1 }));
  expect(await statuses(app.get('/', ok), '/', '/')).toEqual([200, 200]);
});

it('counts failures and frees slots over HTTP/2', async () => {
  const rules = [{ limit: ['2/h', { concurrency: 1 }], count: 'failures', queue: { size: 1, maxWait: '10s' } }];
  const app = await Fastify({ http2: true }).register(rateLimit({ rules }));
  app.get('/:status', async (request, reply) => reply.code(Number(request.params.status)).send());
  const session = connect(await app.listen({ host: '127.0.0.1', port: 0 }));
  onTestFinished(() => {
    session.destroy();
    return app.close();
  });
  const seen = [];
  for (const status of [200, 200, 200, 401, 401, 200]) {
    const stream = session.request({ ':path': `/${status}` }).resume();
    const [[headers]] = await Promise.all([once(stream, 'response'), once(stream, 'close')]);
    seen.push(headers[':status']);
  }
  expect(seen).toEqual([200, 200, 200, 401, 401, 429]);
});

describe.each([
  ['Fastify 4', fastify4],
  ['Fastify 5', Fastify],
])('on %s, the slot of a caller who has left', (_, create) => {
  it.each([
    ['is freed when the handler returns nothing', () => {}, 200],
    ['is freed when it returns a web stream', () => new Response('late').body, 200],
    ['is kept when it returns its reply, to answer later', (reply) => reply, 429],
    ['is kept when it has taken the response over', (reply) => void reply.hijack(), 429],
  ])('%s', async (_, result, status) => {
    const app = create({ forceCloseConnections: true });
    onTestFinished(() => app.close());
    await app.register(rateLimit({ concurrency: 1 }));
    const caller = new AbortController();
    const held = [];
    app.get('/', ok).get('/held', async (_, reply) => {
      await new Promise((finish) => {
        held.push({ finish, response: reply.raw });
        caller.abort();
      });
      return result(reply);
    });
    const url = await app.listen({ host: '127.0.0.1', port: 0 });
    await expect(send(url, '/held', { signal: caller.signal })).rejects.toThrow();
    await until(() => held[0].response.closed, true);
    expect((await send(url)).status).toBe(429);
    held[0].finish();
    expect((await send(url)).status).toBe(status);
  });
});

it('frees the slot of a caller who left before its body was read, and keeps it while hooks work', async () => {
  const app = await Fastify({ forceCloseConnections: true }).register(rateLimit({ concurrency: 1 }));
  onTestFinished(() => app.close());
  const caller = new AbortController();
  const held = [];
  const authenticate = (_, reply, done) => {
    held.push({ done, response: reply.raw });
    caller.abort();
  };
  app.get('/', ok).post('/', { onRequest: authenticate }, ok);
  const url = await app.listen({ host: '127.0.0.1', port: 0 });
  await expect(fetch(url, { method: 'POST', body: 'text', signal: caller.signal })).rejects.toThrow();
  await until(() => held[0].response.closed, true);
  expect((await send(url)).status).toBe(429);
  held[0].done();
  expect((await send(url)).status).toBe(200);
});

it.each(['GET', 'HEAD'])('keeps the slot of a cancelled %s over HTTP/2 until the handler answers', async (method) => {
  const app = await Fastify({ http2: true }).register(rateLimit({ concurrency: 1 }));
  const held = [];
  app.get('/', ok).get('/held', (_, reply) => void held.push(reply));
  const session = connect(await app.listen({ host: '127.0.0.1', port: 0 }));
  onTestFinished(() => {
    session.destroy();
    return app.close();
  });
  const status = async () => (await once(session.request({ ':path': '/' }).resume(), 'response'))[0][':status'];
  const stream = session.request({ ':path': '/held', ':method': method });
  await until(() => held.length, 1);
  stream.close(constants.NGHTTP2_CANCEL);
  await until(() => held[0].raw.stream.destroyed, true);
  expect(await status()).toBe(429);
  held[0].raw.end();
  expect(await status()).toBe(200);
});

it.each([
  ['returns', (work) => async () => void (await work)],
  ['throws', (work) => () => work.then(() => Promise.reject(new Error('late')))],
  ['answers from a callback', (work) => (_, reply) => void work.then(() => reply.send('late'))],
  [
    'has returned its reply and answers',
    (work) => async (_, reply) => void work.then(() => reply.send('late')) ?? reply,
  ],
])('keeps a slot past handlerTimeout until the handler %s', async (_, handlerOf) => {
  const app = await Fastify().register(rateLimit({ concurrency: 1 }));
  onTestFinished(() => app.close());
  let finish: (value?: unknown) => void;
  app.get('/', ok).get('/slow', { handlerTimeout: 20 }, handlerOf(new Promise((resolve) => (finish = resolve))));
  const url = await app.listen({ host: '127.0.0.1', port: 0 });
  expect((await send(url, '/slow')).status).toBe(503);
  expect((await send(url)).status).toBe(429);
  finish!();
  await expect.poll(async () => (await send(url)).status).toBe(200);
});

it('frees a slot under handlerTimeout when the handler has answered in time and works on', async () => {
  const app = await Fastify({ handlerTimeout: 60_000 }).register(rateLimit({ concurrency: 1 }));
  app.get('/', (_, reply) => new Promise(() => reply.send('ok')));
  expect(await statuses(app, '/', '/')).toEqual([200, 200]);
});

it('frees a slot at handlerTimeout if the handler is done and a hook is slow', async () => {
  const app = await Fastify({ handlerTimeout: 20 }).register(rateLimit({ concurrency: 1 }));
  const onSend = (_, reply, _payload, done) => void (reply.statusCode === 503 && done());
  app.get('/', ok).get('/slow', { onSend }, () => 'ok');
  expect(await statuses(app, '/slow', '/')).toEqual([503, 200]);
});
