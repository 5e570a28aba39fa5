import { Readable } from 'node:stream';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { gunzipSync, gzipSync } from 'node:zlib';
import { serve as serveHono } from '@hono/node-server';
import express from 'express';
import Fastify from 'fastify';
import { Hono } from 'hono';
import { compress } from 'hono/compress';
import { validator } from 'hono/validator';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { rateLimit as forExpress } from '../../src/entries/express.js';
import { rateLimit as forFastify } from '../../src/entries/fastify.js';
import { rateLimit as forHono } from '../../src/entries/hono.js';
import { memoryStore } from '../../src/entries/index.js';
import { rateLimit as forWeb } from '../../src/entries/web.js';
import { manualClock } from '../../src/testing/manual-clock.js';
import { times, until } from '../support/guarded.js';
import { serve } from '../support/serve.js';

const CHAT = '/v1/chat/completions';
const JSON_TYPE = { 'content-type': 'application/json' };
const messages = [{ role: 'user', content: 'Hello' }];
const policy = {
  prices: { a: { input: 0, output: 10, imageOutput: 10 } },
  rules: [{ name: 'budget', by: 'global', cost: 'llm', limit: { quota: '5/month', unit: 'usd' } }],
};
const WORD = 'data: {"choices":[{"delta":{"content":"é"}}]}\n\n';
const STREAM = { 'content-type': 'text/event-stream' };
const usage = { prompt_tokens: 5, completion_tokens: 100 };
const USAGE = `data: ${JSON.stringify({ choices: [], usage })}\n\n`;
const DONE = 'data: [DONE]\n\n';

/** A model that writes as much as it may, and answers once it is opened. */
function fakeModel() {
  const bodies = [];
  let open: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  async function answer(body) {
    bodies.push(body);
    await opened;
    const usage = { prompt_tokens: 5, completion_tokens: body.max_tokens ?? 128_000 };
    if (!body.stream) return Response.json({ usage });
    const last = body.stream_options?.include_usage ? `data: ${JSON.stringify({ choices: [], usage })}\n\n` : '';
    const pieces = [...Buffer.from(WORD + last + DONE)].map((byte) => Buffer.of(byte));
    return new Response(ReadableStream.from(pieces), { headers: { 'content-type': 'text/event-stream' } });
  }
  return { bodies, open, answer };
}

async function writeAll(body, response) {
  for await (const piece of body) response.write(piece);
  response.end().end();
}

const onExpress =
  (parser, read, send = writeAll) =>
  async (answer, options) => {
    const guard = forExpress(policy, { store: memoryStore(), ...options });
    const app = express().use(parser, guard, async (request, response) => {
      expect(Number(request.get('content-length'))).toBe(JSON.stringify(read(request.body)).length);
      const { status, headers, body } = await answer(read(request.body));
      await send(body, response.status(status).set(Object.fromEntries(headers)));
    });
    return { guard, url: await serve(app) };
  };

const onHono =
  (before, after = (_, next) => next(), read = (c) => c.req.json()) =>
  async (answer) => {
    const guard = forHono(policy, { store: memoryStore() });
    const { fetch } = new Hono().use(before, guard, after).post(CHAT, async (c) => answer(await read(c)));
    const server = serveHono({ fetch, port: 0, hostname: '127.0.0.1', overrideGlobalObjects: false });
    onTestFinished(() => void server.close());
    await new Promise((resolve) => server.once('listening', resolve));
    return { guard, url: `http://127.0.0.1:${server.address().port}` };
  };

const asStream = (_, payload, done) => done(null, payload);

const closedSchema = (more = {}) => ({
  body: {
    type: 'object',
    additionalProperties: false,
    properties: { model: {}, messages: { type: 'array' }, stream: {}, stream_options: {}, max_tokens: {}, ...more },
  },
});

const onFastify =
  (send, parser, route = {}) =>
  async (answer) => {
    const guard = forFastify(policy, { store: memoryStore() });
    const app = await Fastify({ forceCloseConnections: true }).register(guard);
    onTestFinished(() => app.close());
    if (parser) app.addContentTypeParser('application/json', parser);
    app.post(CHAT, route, async ({ body }, reply) => send(await answer(parser ? await json(body) : body), reply));
    return { guard, url: await app.listen({ port: 0, host: '127.0.0.1' }) };
  };

const adapters = {
  Express: onExpress(express.json(), (body) => body),
  'Express with raw bodies': onExpress(express.raw({ type: '*/*' }), JSON.parse),
  'Express with a pipe': onExpress(
    express.json(),
    (body) => body,
    (body, response) => Readable.fromWeb(body).pipe(response),
  ),
  Fastify: onFastify((answer) => answer),
  'Fastify with a stream of Node’s': onFastify(({ status, headers, body }, reply) =>
    reply.code(status).headers(Object.fromEntries(headers)).send(Readable.fromWeb(body)),
  ),
  'Fastify with a parser that leaves a stream': onFastify((answer) => answer, asStream),
  'Fastify with a closed schema': onFastify((answer) => answer, undefined, { schema: closedSchema() }),
  'Hono after a validator': onHono(
    validator('json', (body) => ({ ...body })),
    undefined,
    (c) => c.req.valid('json'),
  ),
  Hono: onHono((_, next) => next()),
  'Hono after a reader': onHono((c, next) => c.req.json().then(next)),
  web(answer) {
    const guard = forWeb(policy, { store: memoryStore() });
    return { guard, url: 'http://api.test', handle: guard.wrap(async (request) => answer(await request.json())) };
  },
};

const call = ({ url, handle = fetch }, body = {}, path = CHAT, signal = undefined) =>
  handle(
    new Request(url + path, {
      method: 'POST',
      signal,
      headers: JSON_TYPE,
      body: JSON.stringify({ model: 'a', messages, ...body }),
    }),
  );
const usedAt = async ({ guard }) => (await guard.usage('all'))[0].used;

describe.each(Object.entries(adapters))('cost: llm on %s', (_, start) => {
  it('holds a budget against calls without a cap', async () => {
    const model = fakeModel();
    const api = await start(model.answer);
    const calls = times(10, async () => (await call(api)).text());
    await until(() => model.bodies.length, 10);
    model.open();
    await Promise.all(calls);
    expect(model.bodies.map((body) => body.max_tokens).sort()).toEqual([...times(9, 4096), undefined]);
    expect(await usedAt(api)).toBeCloseTo(1.28 + 9 * 0.04096, 4);
  });

  it('settles a stream by a usage that its caller did not ask for, and does not see', async () => {
    const model = fakeModel();
    model.open();
    const api = await start(model.answer);
    expect(await (await call(api, { stream: true })).text()).toBe(WORD + DONE);
    expect(await usedAt(api)).toBe(1.28);
    expect(await (await call(api, { stream: true, stream_options: { include_usage: true } })).text()).toContain(
      'usage',
    );
  });

  it('settles a stream that its caller stops by what the model goes on to write', async () => {
    let model: ReadableStreamDefaultController;
    const body = new ReadableStream({ start: (controller) => (model = controller) });
    const api = await start(() => new Response(body, { headers: STREAM }));
    model.enqueue(Buffer.from(WORD));
    const reader = (await call(api, { stream: true, max_tokens: 9000 })).body.getReader();
    await reader.read();
    await reader.cancel();
    // Nothing shows when the server has noticed. If it has not yet, the charge is the same.
    await sleep(30);
    for (const text of [...times(5, WORD), USAGE, DONE]) model.enqueue(Buffer.from(text));
    model.close();
    await expect.poll(() => usedAt(api)).toBe(0.001);
  });

  it.each([
    ['throws', () => Promise.reject(new Error('aborted')), 0.09],
    ['answers 499', () => new Response('aborted', { status: 499 }), 0.09],
    ['passes on a refusal', () => new Response('{}', { status: 429 }), 0],
  ])('charges a call whose caller leaves before the answer, and whose handler then %s', async (_, answer, dollars) => {
    const caller = new AbortController();
    const quiet = vi.spyOn(console, 'error').mockImplementation(() => {});
    onTestFinished(() => quiet.mockRestore());
    let hasAnswered = false;
    const api = await start(async () => {
      caller.abort();
      // Nothing shows when the server has noticed.
      await sleep(100);
      hasAnswered = true;
      return answer();
    });
    await call(api, { max_tokens: 9000 }, CHAT, caller.signal).catch(() => {});
    await until(() => hasAnswered, true);
    await sleep(30);
    expect(await usedAt(api)).toBe(dollars);
  });

  it.each([false, true])('settles a compressed answer by its usage, with stream: %j', async (stream) => {
    const headers = { ...(stream ? STREAM : JSON_TYPE), 'content-encoding': 'gzip' };
    const text = stream ? WORD + USAGE + DONE : USAGE.slice('data: '.length);
    const api = await start(() => new Response(gzipSync(text), { headers }));
    const got = Buffer.from(await (await call(api, { stream })).arrayBuffer());
    expect(`${api.handle ? gunzipSync(got) : got}`).toBe(stream ? WORD + DONE : text);
    await expect.poll(() => usedAt(api)).toBe(0.001);
  });
});

describe('a request that the guard has amended', () => {
  const asked = { stream_options: { include_usage: true } };
  const onWeb = (handler) => forWeb(policy, { store: memoryStore() }).wrap(handler);
  const viaHono = (handler) =>
    new Hono().use(forHono(policy, { store: memoryStore() })).post(CHAT, (c) => handler(c.req.raw)).fetch;

  it.each([
    ['web', onWeb],
    ['web under two guards', (handler) => onWeb(onWeb(handler))],
    ['Hono', viaHono],
  ])('can be passed to fetch on %s', async (_, guarded) => {
    const url = await serve(express().use(express.json(), (request, response) => response.json(request.body)));
    const answer = await call({ url, handle: guarded((request) => fetch(request)) }, { stream: true });
    expect(await answer.json()).toMatchObject(asked);
  });

  it('keeps its signal and the members of its class, is known to the guard, and leaves no body without the amendment', async () => {
    class OwnRequest extends Request {
      readonly #region = 'west';
      get region() {
        return this.#region;
      }
    }
    const [guard, leaving] = [forWeb(policy, { store: memoryStore() }), new AbortController()];
    const body = JSON.stringify({ model: 'a', messages, stream: true });
    const original = new OwnRequest(`http://api.test${CHAT}`, { method: 'POST', body, signal: leaving.signal });
    await guard.wrap(async (request: OwnRequest) => {
      await guard.settle(request, { usd: 2 });
      expect(() => new Request(original)).toThrow(/used/);
      expect(await original.json()).toMatchObject(asked);
      leaving.abort();
      expect([request.region, request.signal.aborted]).toEqual(['west', true]);
      return new Response();
    })(original);
    expect(await usedAt({ guard })).toBe(2);
  });
});

it('cost: llm settles an answer that middleware after the guard compresses', async () => {
  const api = await onHono((_, next) => next(), compress({ threshold: 0 }))(() => Response.json({ usage }));
  expect((await call(api)).headers.get('content-encoding')).toBe('gzip');
  await expect.poll(() => usedAt(api)).toBe(0.001);
});

it('cost: llm settles an answer that fetch has decoded, and left its Content-Encoding on', async () => {
  const api = adapters.web(() => new Response(WORD + USAGE, { headers: { ...STREAM, 'content-encoding': 'br' } }));
  expect([await (await call(api, { stream: true })).text(), await usedAt(api)]).toEqual([WORD, 0.001]);
});

it.each(['cancelled', 'dropped'])(
  'an answer that is %s and never ends is given up, and frees its slot',
  async (fate) => {
    const [clock, cancel] = [manualClock(), vi.fn()];
    const rules = [{ ...policy.rules[0], limit: [policy.rules[0].limit, { concurrency: 1 }] }];
    const guard = forWeb({ ...policy, rules }, { clock, store: memoryStore(), timeout: '60s' });
    const api = { url: 'http://api.test', handle: guard.wrap(() => new Response(new ReadableStream({ cancel }))) };
    const { body } = await call(api, { max_tokens: 100 });
    await (fate === 'cancelled' ? body.cancel() : clock.advance(60_000));
    expect((await call(api, { max_tokens: 100 })).status).toBe(429);
    await clock.advance(60_000);
    expect([cancel.mock.calls.length, await usedAt({ guard })]).toEqual([1, 0.001]);
    expect((await call(api, { max_tokens: 100 })).status).toBe(200);
  },
);

it('room for an answer without a cap is not billed, and no guard on the store spends it until that has ended', async () => {
  const [slow, quick, store] = [fakeModel(), fakeModel(), memoryStore()];
  quick.open();
  const [one, other] = await Promise.all([slow, quick].map(({ answer }) => adapters.Express(answer, { store })));
  const first = call(one);
  await until(() => slow.bodies.length, 1);
  expect(await usedAt(other)).toBe(0.04096);
  const held = await call(other, { max_tokens: 400_000 });
  expect([held.status, held.headers.get('retry-after')]).toEqual([429, '5']);
  slow.open();
  await (await first).text();
  await (await call(other, { max_tokens: 372_000 })).text();
  expect(await usedAt(other)).toBe(5);
});

it('room for an answer without a cap outlasts a caller who leaves, for the wait on its end and one more timeout', async () => {
  const [model, clock, leaving] = [fakeModel(), manualClock(Date.UTC(2028, 1, 10)), new AbortController()];
  const guard = forWeb(policy, { clock, store: memoryStore(), timeout: '60s' });
  const endless = guard.wrap(() => new Response(new ReadableStream()));
  await call({
    url: 'http://api.test',
    handle: (request) => endless(new Request(request, { signal: leaving.signal })),
  });
  leaving.abort();
  model.open();
  const api = { url: 'http://api.test', handle: guard.wrap(async (request) => model.answer(await request.json())) };
  await clock.advance(60_000);
  expect((await call(api, { max_tokens: 400_000 })).status).toBe(429);
  await clock.advance(60_000);
  expect((await call(api, { max_tokens: 400_000 })).status).toBe(200);
});

it.each([
  ['/v1/responses', { background: true }, 400],
  ['/v1/responses', { background: 'true' }, 400],
  ['/v1/responses', { background: true, stream: true }, 200],
  ['/v1/images/generations', { background: 'transparent' }, 200],
  ['/v1/batches', {}, 400],
  ['/v1/%62atches/', {}, 400],
  ['/v1/batches/b_1/cancel', {}, 200],
  ['/v1/fine_tuning/jobs', {}, 400],
  ['/v1/videos', {}, 400],
  ['/v1beta/models/a:predictLongRunning', {}, 400],
  ['/v1/realtime/client_secrets', {}, 400],
  ['/v1alpha/auth_tokens', {}, 400],
  ['/v1/threads/t_1/runs', {}, 400],
  ['/v1/threads/runs', { stream: true }, 200],
  ['/v1/threads/t_1/runs/r_1/submit_tool_outputs', {}, 400],
  ['/v1/threads/t_1/runs/r_1/submit_tool_outputs', { stream: true }, 200],
  ['/v1/evals/e_1/runs', {}, 400],
  ['/v1/chatkit/sessions', {}, 400],
  ['/v1/sessions?beta=true', {}, 400],
  ['/v1/sessions/s_1/events', {}, 400],
  ['/v1/sessions/s_1/archive', {}, 200],
  ['/v1/deployments', {}, 400],
  ['/v1/deployments/d_1/run', {}, 400],
  ['/openai/deployments/a/chat/completions', {}, 200],
  ['/v1/dreams', {}, 400],
  ['/v1/messages/batches', {}, 400],
  ['/v1beta/models/a:batchGenerateContent', {}, 400],
  ['/v1beta/models/a:batchEmbedContents', {}, 200],
])('a call to %s with %j gets %i, by whether its answer can tell its cost', async (path, body, status) => {
  const model = fakeModel();
  model.open();
  const answer = await call(adapters.web(model.answer), body, path);
  expect([answer.status, (await answer.text()).includes('what it costs')]).toEqual([status, status === 400]);
});

it.each([
  ['writes on', 'data: {"type":"message_delta","usage":{"output_tokens":50}}\n\n', 350],
  ['stops there', '', 800],
])(
  'a stream whose caller leaves after its first counts is charged rightly if the handler %s',
  async (_, rest, tokens) => {
    const limit = { quota: '9999/month', unit: 'tokens' };
    const guard = forExpress({ rules: [{ by: 'global', cost: 'llm', limit }] }, { store: memoryStore() });
    let answer: express.Response;
    const app = express().use(express.json(), guard, (_, response) => {
      answer = response.type('text/event-stream');
      answer.write('data: {"type":"message_start","message":{"usage":{"input_tokens":300,"output_tokens":1}}}\n\n');
    });
    const { body } = await call({ url: await serve(app) }, { stream: true, max_tokens: 500 }, '/v1/messages');
    await body.cancel();
    await expect.poll(() => usedAt({ guard })).toBe(800);
    answer.end(rest);
    expect(await usedAt({ guard })).toBe(tokens);
  },
);

describe('a body that a parser of Fastify has left as a stream', () => {
  async function echoing(rule) {
    const guard = forFastify({ rules: [{ by: 'body:email', limit: '1/h', ...rule }] });
    const app = await Fastify({ forceCloseConnections: true }).register(guard);
    onTestFinished(() => app.close());
    app.addContentTypeParser('application/json', asStream);
    return { url: await app.post(CHAT, ({ body }) => json(body)).listen({ port: 0, host: '127.0.0.1' }) };
  }
  const long = { email: 'a', text: 'x'.repeat(2 ** 22) };

  it('is searched for a key, within the bounds', async () => {
    const api = await echoing();
    const statuses = [];
    for (const body of [{ email: 'a' }, { email: 'b' }, { email: 'a' }, long])
      statuses.push((await call(api, body)).status);
    expect(statuses).toEqual([200, 200, 429, 413]);
  });

  it('reaches the handler whole, if it is too long for a shadow rule', async () => {
    expect(await (await call(await echoing({ shadow: true }), long)).json()).toMatchObject(long);
  });
});

it('cost: llm gets to the end of a body that refers to itself', async () => {
  const guard = forExpress(policy, { store: memoryStore() });
  const tie = ({ body }, _, next) => {
    body.messages.push(body.messages);
    next();
  };
  const url = await serve(express().use(express.json(), tie, guard, (_, response) => response.end()));
  expect((await call({ url })).status).toBe(200);
});

describe('a prompt of over 1 MiB that a parser has left as bytes', () => {
  const long = { messages: [{ role: 'user', content: 'word '.repeat(250_000) }] };
  const byModel = { rules: [{ by: 'model', limit: '1/min' }] };
  const statusesAt = async (url) => [(await call({ url }, long)).status, (await call({ url }, long)).status];

  it('is read on Express', async () => {
    const app = express().use(express.raw({ type: '*/*', limit: '2mb' }), forExpress(byModel));
    expect(await statusesAt(await serve(app.use((_, response) => response.end())))).toEqual([200, 429]);
  });

  it('is read on Fastify', async () => {
    const app = await Fastify({ forceCloseConnections: true, bodyLimit: 2 ** 21 }).register(forFastify(byModel));
    onTestFinished(() => app.close());
    app.addContentTypeParser('application/json', { parseAs: 'buffer' }, async (_, body) => body);
    const url = await app.post(CHAT, () => 'ok').listen({ port: 0, host: '127.0.0.1' });
    expect(await statusesAt(url)).toEqual([200, 429]);
  });
});

describe('a call that is validated', () => {
  it('reserves the cap that a schema of Fastify fills in', async () => {
    const schema = closedSchema({ max_tokens: { default: 9000 } });
    const api = await onFastify((answer) => answer, undefined, { schema })(() => Response.json({}));
    await (await call(api)).text();
    expect(await usedAt(api)).toBe(0.09);
  });

  it('is counted on Fastify if the schema or a hook turns it away', async () => {
    const limit = ['3/h', { rate: '9000/h', unit: 'tokens' }];
    const guard = forFastify({ rules: [{ by: 'global', cost: 'llm', limit }] });
    const app = await Fastify({ forceCloseConnections: true }).register(guard);
    onTestFinished(() => app.close());
    const preValidation = async ({ body }, reply) => body.user && reply.code(401).send();
    app.post(CHAT, { schema: closedSchema(), preValidation }, async () => ({ usage }));
    const api = { url: await app.listen({ port: 0, host: '127.0.0.1' }) };
    const bodies = [{ messages: {} }, { user: 'a' }, {}];
    const statuses = [];
    for (const body of [...bodies, ...bodies]) statuses.push((await call(api, body)).status);
    expect(statuses).toEqual([400, 401, 200, 429, 429, 429]);
    expect((await guard.usage('all'))[1].used).toBeLessThanOrEqual(105);
  });

  it("keeps the caller's own cap and request for usage, which a validator of Hono removes", async () => {
    const model = fakeModel();
    model.open();
    const removing = validator('json', ({ model, messages, stream }) => ({ model, messages, stream }));
    const api = await onHono(removing, undefined, (c) => c.req.valid('json'))(model.answer);
    const streamed = { stream: true, stream_options: { include_usage: true } };
    expect(await (await call(api, { ...streamed, max_tokens: 7 })).text()).toContain('"usage"');
    expect(model.bodies).toEqual([{ model: 'a', messages, ...streamed, max_tokens: 7 }]);
  });

  it('has the cap that a validator of Hono fills in lowered, and gets no second one', async () => {
    const model = fakeModel();
    model.open();
    const filling = validator('json', (body) => ({ max_tokens: 9000, ...body }));
    const api = await onHono(filling, undefined, (c) => c.req.valid('json'))(model.answer);
    await (await call(api, { n: 10 })).text();
    expect(model.bodies).toEqual([{ model: 'a', messages, n: 10, max_tokens: 4096 }]);
  });
});

function answering(answer, limit, more = {}, options = {}) {
  const rules = [{ name: 'budget', by: 'global', cost: 'llm', limit }];
  const guard = forWeb({ rules, ...more }, { store: memoryStore(), logger: false, ...options });
  return { guard, url: 'http://api.test', handle: guard.wrap(() => Response.json(answer)) };
}

const TOKENS = { quota: '99999/month', unit: 'tokens' };
const converse = { inputTokens: 10, cacheReadInputTokens: 5, cacheWriteInputTokens: 3, outputTokens: 12 };

it.each([
  ['/v1/rerank', { query: 'a', documents: ['b'] }, { usage: { total_tokens: 30 } }, 30],
  ['/model/a/converse', { messages }, { usage: converse }, 30],
  ['/v1/conversations', { topic: 'a' }, {}, 3],
  ['/v1/conversations/c_1/items', { topic: 'a' }, {}, 3],
  ['/v1/vector_stores', { topic: 'a' }, {}, 3],
  ['/v1/conversations', { model: 'a' }, {}, 4099],
  ['/v1/threads', { messages }, {}, 4099],
])('a call to %s with %j is charged for what a model can have written', async (path, body, answer, tokens) => {
  const api = answering(answer, TOKENS);
  await (await call(api, { model: undefined, messages: undefined, ...body }, path)).text();
  expect(await usedAt(api)).toBeCloseTo(tokens, tokens === 30 ? 0 : -1);
});

it('a debt in dollars closes every model but those that cost nothing', async () => {
  const free = { input: 0, output: 0 };
  const prices = { a: { input: 0, output: 100_000 }, free, searching: { ...free, webSearch: 10 } };
  const api = answering({ usage }, ['2/h', { quota: '5/month', unit: 'usd' }], { prices });
  const statuses = [];
  for (const model of ['a', 'a', 'searching', 'free', 'free']) {
    const answer = await call(api, { model, max_tokens: 1 });
    await answer.text();
    statuses.push(answer.status);
  }
  expect(statuses).toEqual([200, 429, 429, 200, 429]);
  expect((await api.guard.usage('all'))[1].used).toBe(10);
});

it.each([
  [{ usage }, []],
  [{}, [{ type: 'missing-usage', rule: 'budget' }]],
])('answers of %j cause the events %j', async (answer, expected) => {
  const events = [];
  const api = answering(answer, TOKENS, {}, { onEvent: (event) => events.push(event) });
  for (const _ of [1, 2]) await (await call(api)).text();
  expect(events).toEqual(expected);
});

describe('a stream that ends without a blank line', () => {
  async function tokensFor(text) {
    const guard = forWeb(
      { rules: [{ by: 'global', cost: 'llm', limit: { quota: '9000/month', unit: 'tokens' } }] },
      { store: memoryStore() },
    );
    const api = guard.wrap(() => new Response(text, { headers: STREAM }));
    const body = JSON.stringify({ model: 'a', messages, stream: true, max_tokens: 1000 });
    await (await api(new Request(`http://api.test${CHAT}`, { method: 'POST', headers: JSON_TYPE, body }))).text();
    return (await guard.usage('all'))[0].used;
  }

  it.each(['', '\n', '\r\n'])('is charged the usage in its last event, which ends in %j', async (ending) => {
    expect(await tokensFor(WORD + USAGE.trimEnd() + ending)).toBe(105);
  });

  it('is cut short if that is only half an event', async () => {
    const interim = `data: ${JSON.stringify({ candidates: [{}], usageMetadata: { promptTokenCount: 5, candidatesTokenCount: 1 } })}\n\n`;
    expect(await tokensFor(`${interim}data: {"candidates":[{"finishReason":"STOP"}],"usageMe`)).toBeGreaterThan(1000);
  });
});

describe('a handler that ends its stream when the caller leaves', () => {
  /** Resolves once the response has closed and the stream has ended. */
  async function leave(url, ended) {
    const body = JSON.stringify({ model: 'a', messages, stream: true, max_tokens: 1000 });
    const answer = await fetch(url + CHAT, { method: 'POST', headers: JSON_TYPE, body });
    await answer.body.cancel();
    await until(ended, true);
  }

  it('causes no warning on Express', async () => {
    const onEvent = vi.fn();
    let hasEnded = false;
    const guard = forExpress(policy, { store: memoryStore(), onEvent });
    const app = express().use(express.json(), guard, (_, response) => {
      response.set(STREAM).write(WORD);
      response.on('close', () => {
        response.end();
        hasEnded = true;
      });
    });
    await leave(await serve(app), () => hasEnded);
    expect(onEvent).not.toHaveBeenCalled();
  });

  it('causes no warning on Fastify, where the guard adds few listeners to the response', async () => {
    const onEvent = vi.fn();
    const listeners = [];
    for (const isGuarded of [false, true]) {
      const app = Fastify({ forceCloseConnections: true });
      onTestFinished(() => app.close());
      if (isGuarded) await app.register(forFastify(policy, { store: memoryStore(), onEvent }));
      const source = new Readable({ read() {} });
      source.push(WORD);
      app.post(CHAT, (_, reply) => {
        reply.raw.on('close', () => {
          listeners.push(reply.raw.listenerCount('close'));
          source.push(null);
        });
        reply.headers(STREAM).send(source);
      });
      await leave(await app.listen({ port: 0, host: '127.0.0.1' }), () => source.closed);
    }
    expect(onEvent).not.toHaveBeenCalled();
    // One waits for the body, and one follows the answer.
    expect(listeners[1] - listeners[0]).toBe(2);
  });
});

it('a handler that abandons the body can still answer, and state its cost', async () => {
  const guard = forExpress(
    { rules: [{ by: 'global', cost: 'response-header:x-cost', limit: '100/month' }] },
    { store: memoryStore() },
  );
  const app = express().use(guard, async (request, response) => {
    for await (const _ of request) break;
    response.status(413).set('x-cost', '7').end();
  });
  expect((await fetch(await serve(app), { method: 'POST', body: 'too long' })).status).toBe(413);
  expect((await guard.usage('all'))[0].used).toBe(7);
});
