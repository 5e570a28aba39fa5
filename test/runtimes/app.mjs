// The application that every runtime serves, from the packed product.
import { Hono } from 'hono';
import { createLimiter } from 'ratepact';
import { createClient, outcomeOf } from 'ratepact/client';
import { rateLimit as forHono } from 'ratepact/hono';
import { rateLimit as forWeb } from 'ratepact/web';

const policy = {
  rules: [
    { match: '/:adapter/address', limit: '2/h' },
    { match: '/:adapter/retry', limit: '1/s', by: 'global' },
    { match: '/:adapter/login', limit: '1/h', by: 'body:email', count: 'failures' },
    { match: '/:adapter/slot', limit: { concurrency: 1 } },
    { match: '/:adapter/queue', limit: '1/200ms', queue: { size: 5, maxWait: '10s' } },
    { match: '/:adapter/slot-queue', limit: { concurrency: 1 }, queue: { size: 5, maxWait: '10s' } },
  ],
};

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** `?after=MS` delays the answer, and `?chunks=N` streams that many, slowly. A posted `status` becomes the answer's. */
async function handler(request, server) {
  if (request.headers.has('upgrade') && server.upgrade(request)) return new Response(null);
  if (request.method === 'POST') return new Response(null, { status: (await request.json()).status });
  const query = new URL(request.url).searchParams;
  await pause(Number(query.get('after')));
  let chunks = Number(query.get('chunks'));
  if (!chunks) return new Response('ok');
  async function pull(stream) {
    await pause(50);
    stream.enqueue(new TextEncoder().encode('chunk'));
    if (--chunks === 0) stream.close();
  }
  return new Response(new ReadableStream({ pull }));
}

const limiter = createLimiter('1/100ms');
const shared = createLimiter('1/100ms');
const api = createClient();

async function library() {
  const taken = [limiter.takeSync('key').allowed, (await limiter.take('key')).allowed];
  return Response.json([...taken, await limiter.run('key', () => 'waited')]);
}

/** Spends a limit behind the client's back, so that its call is refused once. */
async function client(request) {
  const url = new URL('/web/retry', request.url);
  await (await fetch(url)).text();
  const response = await api.fetch(url);
  return Response.json([await response.text(), outcomeOf(response).attempts]);
}

const routes = {
  web: forWeb(policy).wrap(handler),
  hono: new Hono().use(forHono(policy)).all('*', ({ req, env }) => handler(req.raw, env)).fetch,
  library,
  acquire: () => shared.run('key', () => new Response('ok')),
  client,
};

export default { fetch: (request, ...rest) => routes[new URL(request.url).pathname.split('/')[1]](request, ...rest) };
