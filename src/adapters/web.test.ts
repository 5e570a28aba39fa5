import { setImmediate } from 'node:timers/promises';
import { getRequestListener } from '@hono/node-server';
import { Hono } from 'hono';
import { handle } from 'hono/aws-lambda';
import { Hono as OldestHono } from 'hono4';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { send, times } from '../../test/support/guarded.js';
import { serve } from '../../test/support/serve.js';
import { ConfigError } from '../core/errors.js';
import { manualClock } from '../testing/manual-clock.js';
import { LARGEST_BODY } from './body/fields.js';
import { rateLimit as forHono } from './hono.js';
import { rateLimit } from './web.js';

const ENV = { remoteAddr: { hostname: '192.0.2.1' } };
const request = (init = {}, path = '/') => new Request(`http://api.example${path}`, init);
const endless = () => new ReadableStream({ pull: (stream) => stream.enqueue(new Uint8Array(65_536)) });
const byteByByte = (left) =>
  new ReadableStream({ pull: (stream) => (left-- > 0 ? stream.enqueue(new Uint8Array(1)) : stream.close()) });
const ok = () => new Response('ok');

const onHono = (App) => (policy, handler, options) =>
  new App()
    .use(forHono(policy, options))
    .all('*', ({ req }) => handler(req.raw))
    .onError((error) => Promise.reject(error)).fetch;

/** Both adapters as a function from a policy and a handler to `fetch`. */
const ADAPTERS = {
  web: (policy, handler, options) => rateLimit(policy, options).wrap(handler),
  Hono: onHono(Hono),
  'Hono 4.0': onHono(OldestHono),
};

it.each(['x-middleware-next', 'x-middleware-rewrite'])('takes a Next.js %s for no success', async (name) => {
  async function statusesUnder(rule) {
    const proxy = rateLimit({ rules: [rule] }).wrap(() => new Response(null, { headers: { [name]: '1' } }));
    const statusOf = async (key) => (await proxy(request({ headers: { key } }), ENV)).status;
    return [await statusOf('a'), await statusOf('b')];
  }
  expect(await statusesUnder({ limit: '1/h', count: 'failures' })).toEqual([200, 429]);
  expect(await statusesUnder({ by: 'header:key', limit: '9/h', badKeys: '1/h' })).toEqual([200, 429]);
});

it('lets a crowd of keys behind one address through a Next.js proxy, but no flood of them', async () => {
  const clock = manualClock();
  const guard = rateLimit({ rules: [{ by: 'header:key', limit: '9/min' }] }, { clock });
  const proxy = guard.wrap(() => new Response(null, { headers: { 'x-middleware-next': '1' } }));
  async function passed(prefix, count) {
    const answers = await Promise.all(times(count, (at) => proxy(request({ headers: { key: prefix + at } }), ENV)));
    return answers.filter(({ ok }) => ok).length;
  }
  expect(await passed('customer', 900)).toBe(900);
  await clock.advance('1h');
  const invented = await passed('invented', 1500);
  expect([invented, await passed('customer', 900)]).toEqual([1000, 900]);
  await clock.advance('1min');
  expect(await passed('later', 200)).toBe(100);
});

describe.each(Object.entries(ADAPTERS))('%s', (_, guarded) => {
  it.each([
    ['Deno', (hostname) => ({ remoteAddr: { hostname } })],
    ['Bun', (address) => ({ requestIP: () => ({ address }) })],
    ['Bun, among bindings', (address) => ({ server: { requestIP: () => ({ address }) } })],
  ])("finds the caller's address as %s gives it", async (_, envOf) => {
    const fetch = guarded('1/h', ok);
    const statuses = [];
    for (const address of ['192.0.2.1', '192.0.2.2', '192.0.2.1'])
      statuses.push((await fetch(request(), envOf(address))).status);
    expect(statuses).toEqual([200, 200, 429]);
  });

  it('takes no header for an address, and says what to set', async () => {
    const headers = { 'cf-connecting-ip': '192.0.2.1', 'x-real-ip': '192.0.2.1', 'x-forwarded-for': '192.0.2.1' };
    await expect(guarded('1/h', ok, { logger: false })(request({ headers }))).rejects.toThrow(ConfigError);
    expect((await guarded({ rules: [{ limit: '1/h' }], trustProxy: 1 }, ok)(request({ headers }))).status).toBe(200);
  });

  it('adds headers to a response whose own cannot be changed', async () => {
    const response = await guarded('1/h', () => Response.redirect('http://api.example/next'))(request(), ENV);
    expect(response.status).toBe(302);
    expect(Object.fromEntries(response.headers)).toMatchObject({
      location: 'http://api.example/next',
      'ratelimit-limit': '1',
    });
  });

  it('keeps the headers current when requests and responses are reused', async () => {
    const [same, empty] = [request(), new Response(null)];
    const fetch = guarded('3/h', () => empty);
    await fetch(same, ENV);
    expect(Object.fromEntries((await fetch(same, ENV)).headers)).toMatchObject({
      'ratelimit-remaining': '1',
      'ratelimit-policy': '3;w=3600',
    });
  });

  it("leaves an inner guard's refusal as it is", async () => {
    const inner = rateLimit('1/h').wrap(ok);
    const fetch = guarded('9/h', (request) => inner(request, ENV));
    await fetch(request(), ENV);
    expect((await fetch(request(), ENV)).headers.get('ratelimit-remaining')).toBe('0');
  });

  it('sends the response that onRefusal returns, with the limit headers', async () => {
    const fetch = guarded('1/h', ok, { onRefusal: () => Response.json({ own: true }, { status: 429 }) });
    await fetch(request(), ENV);
    const refused = await fetch(request(), ENV);
    expect(await refused.json()).toEqual({ own: true });
    expect(Object.fromEntries(refused.headers)).toMatchObject({
      'content-type': 'application/json',
      'retry-after': expect.any(String),
    });
  });

  it('frees the slot of a complete body that nobody reads', async () => {
    const fetch = guarded({ concurrency: 1 }, ok);
    await fetch(request(), ENV);
    await setImmediate();
    expect((await fetch(request(), ENV)).status).toBe(200);
  });

  it.each([
    ['a slot', { limit: ['9/h', { concurrency: 2 }] }],
    ['a cost in the answer', { limit: '9/h', cost: 'response-header:cost' }],
  ])("keeps every header of @hono/node-server's own Response under %s", async (_, rule) => {
    // The listener replaces these globals.
    vi.stubGlobal('Request', Request).stubGlobal('Response', Response);
    onTestFinished(() => void vi.unstubAllGlobals());
    const handler = () => {
      const response = new Response('ok');
      response.headers.set('set-cookie', 'a=1');
      return response;
    };
    const answer = await send(await serve(getRequestListener(guarded({ rules: [rule] }, handler))));
    expect(answer).toMatchObject({ body: 'ok', headers: { 'set-cookie': ['a=1'], 'ratelimit-limit': '9' } });
  });

  describe('a key in the body', () => {
    const multipart = new FormData();
    multipart.set('email', 'a');
    const typed = (type, body) => ({ body, headers: { 'content-type': type } });
    const FORM = 'application/x-www-form-urlencoded';

    it.each([
      ['JSON sent as text', { body: '{"email":"a"}' }, 429],
      ['JSON sent as a form', typed(FORM, '{"email":"a"}'), 429],
      ['JSON after a byte order mark', typed('application/json', '\ufeff{"email":"a"}'), 429],
      ['a multipart form', { body: multipart }, 429],
      ['a form inside JSON', typed(FORM, '{"x":"&email=a&"}'), 429],
      ['one account as JSON and another as a form', typed(FORM, '{"email":"b","x":"&email=a&"}'), 400],
      ['malformed JSON', typed('application/json', '{"email":"a"'), 400],
      ['the largest body', { body: 'email=b&x='.padEnd(LARGEST_BODY, 'x') }, 200],
      ['a larger one', { body: 'email=b&x='.padEnd(LARGEST_BODY + 1, 'x') }, 413],
      ['an endless one', { body: endless(), duplex: 'half' }, 413],
      ['one whose tiny pieces outweigh all that may be held', { body: byteByByte(40_000), duplex: 'half' }, 503],
      ['a compressed one', { body: 'x', headers: { 'content-encoding': 'gzip' } }, 415],
      ['none', {}, 200],
    ])('%s', async (_, init, status) => {
      const fetch = guarded({ rules: [{ by: 'body:email', limit: '1/h' }] }, ok);
      await fetch(request({ method: 'POST', body: 'email=a' }), ENV);
      expect((await fetch(request({ method: 'POST', ...init }), ENV)).status).toBe(status);
    });
  });
});

describe('web', () => {
  it('passes further arguments to the handler and to address', async () => {
    const guard = rateLimit('1/h', { address: (_, __, context) => context.ip });
    const fetch = guard.wrap((_, env, context) => Response.json([env, context]));
    expect(await (await fetch(request(), 'env', { ip: '192.0.2.1' })).json()).toEqual(['env', { ip: '192.0.2.1' }]);
    expect(await guard.usage('192.0.2.1')).toMatchObject([{ remaining: 0 }]);
  });

  it('charges once when one guard wraps a handler twice', async () => {
    const guard = rateLimit('1/h');
    const fetch = guard.wrap(guard.wrap(ok));
    expect([(await fetch(request(), ENV)).status, (await fetch(request(), ENV)).status]).toEqual([200, 429]);
  });

  it('lets an upgrade return nothing, and frees its slot', async () => {
    const fetch = rateLimit({ concurrency: 1 }).wrap(() => undefined);
    expect([await fetch(request(), ENV), await fetch(request(), ENV)]).toEqual([undefined, undefined]);
  });

  it('names the cause if the body was used up before', async () => {
    const used = request({ method: 'POST', body: 'email=a' });
    await used.text();
    const fetch = rateLimit({ rules: [{ by: 'body:email', limit: '1/h' }] }).wrap(ok);
    await expect(fetch(used, ENV)).rejects.toThrow('Put the rate limit before its reader');
  });
});

describe('Hono', () => {
  it('frees the slot of a stream that outer middleware drops', async () => {
    const app = new Hono()
      .use(async (context, next) => {
        await next();
        context.res = new Response(null, { status: context.res.status });
      })
      .get('/', forHono({ concurrency: 1 }), () => new Response(endless()));
    await app.fetch(request(), ENV);
    await vi.waitFor(async () => {
      gc();
      expect((await app.fetch(request(), ENV)).status).toBe(200);
    }, 10_000);
  });

  it.each([
    ['json', '{"email":"a"}'],
    ['text', 'email=a'],
    ['formData', new URLSearchParams('email=a')],
    ['parseBody', new URLSearchParams('email=a')],
  ])('finds a key in a body that earlier middleware read with %s()', async (read, body) => {
    const guard = forHono({ rules: [{ by: 'body:email', limit: '1/h' }] });
    const app = new Hono().post('/', ({ req }, next) => req[read]().then(next), guard, ok);
    await app.fetch(request({ method: 'POST', body }), ENV);
    expect(await guard.usage('a')).toMatchObject([{ remaining: 0 }]);
  });

  it("keeps cookies and the handler's own limit headers on Node, under two guards", async () => {
    const cookies = [
      ['set-cookie', 'a=1'],
      ['set-cookie', 'b=2'],
    ];
    const app = new Hono()
      .use(forHono('9/h'))
      .get('/cookies', () => new Response('ok', { headers: cookies }))
      .get('/two', forHono('2/h'), () => new Response('ok', { headers: cookies }))
      .get('/own', () => new Response('ok', { headers: { 'ratelimit-limit': '5' } }));
    const url = await serve(getRequestListener(app.fetch, { overrideGlobalObjects: false }));
    const seen = async (path) => {
      const { headers } = await fetch(url + path);
      return [headers.get('ratelimit-limit'), ...headers.getSetCookie()];
    };
    expect(await seen('/cookies')).toEqual(['9', 'a=1', 'b=2']);
    expect(await seen('/two')).toEqual(['2', 'a=1', 'b=2']);
    expect(await seen('/own')).toEqual(['5']);
  });

  it('shows the tighter of two guards', async () => {
    const app = new Hono().use(forHono('2/h')).get('/', forHono('9/h'), ok);
    expect((await app.fetch(request(), ENV)).headers.get('ratelimit-remaining')).toBe('1');
  });

  it("finds the caller's address in an AWS Lambda event", async () => {
    const guard = forHono('1/h');
    const requestContext = { domainName: 'api.example', http: { method: 'GET', sourceIp: '192.0.2.7' } };
    await handle(new Hono().use(guard).get('/', ok))({ rawPath: '/', rawQueryString: '', headers: {}, requestContext });
    expect(await guard.usage('192.0.2.7')).toMatchObject([{ remaining: 0 }]);
  });
});

it('frees the slot of a response that cannot be passed on', async () => {
  const read = await fetch('data:,text');
  await read.text();
  const responses = [read, ok()];
  const handle = rateLimit({ concurrency: 1 }).wrap(() => responses.shift());
  await expect(handle(request(), ENV)).rejects.toThrow(TypeError);
  expect((await handle(request(), ENV)).status).toBe(200);
});
