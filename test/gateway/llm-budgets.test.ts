import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { brotliCompressSync, deflateRawSync, gzipSync } from 'node:zlib';
import Anthropic from '@anthropic-ai/sdk';
import { GoogleGenAI } from '@google/genai';
import fc from 'fast-check';
import OpenAI from 'openai';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { checkPolicyFile } from '../../src/gateway/check.js';
import { withoutUsage } from '../../src/wire/llm/stream-usage.js';
import { send, times } from '../support/guarded.js';
import { eventually, gatewayFor, policyFile } from './setup.js';

const CHAT = '/v1/chat/completions';
const messages = [{ role: 'user', content: 'Hello' }];
const usage = { prompt_tokens: 10, completion_tokens: 20 };
const event = (data) => `data: ${JSON.stringify(data)}\n\n`;
const word = event({ choices: [{ index: 0, delta: { content: 'é' } }], usage: null });
const STREAM = { 'content-type': 'text/event-stream' };
const prices = {
  a: { input: 1000, output: 10_000, cachedInput: 100, cacheWrite: 2000 },
  d: {
    input: 1000,
    output: 10_000,
    long: { above: 100, input: 2000, output: 20_000 },
    tiers: { priority: 2 },
    webSearch: 10,
  },
  m: { input: 1000, output: 10_000, audioInput: 11_000, audioOutput: 30_000, imageInput: 2000, imageOutput: 20_000 },
  'b-*': { input: 0, output: 0 },
};

/** Answers as OpenAI does, with 30 tokens. */
function openAi(body, response) {
  if (!body.stream)
    return response.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify({ usage }));
  const last = body.stream_options?.include_usage ? event({ choices: [], usage }) : '';
  response.writeHead(200, STREAM).end(`${word}${last}data: [DONE]\n\n`);
}

/** A gateway before `model`. `used()` is what the caller has been charged, by the headers of a request that spends nothing. */
async function budgeted(model = openAi, rule = {}, settings = {}) {
  const calls = [];
  const limit = rule.limit ?? { rate: '100000/h', unit: 'tokens' };
  const { url, logged, gateway } = await gatewayFor(
    async (request, response) => {
      if (request.method === 'GET') return void response.end();
      const body = await json(request).catch(() => ({}));
      calls.push({ body, headers: request.headers, response });
      model(body, response);
    },
    { prices, store: 'memory', ...settings, rules: [{ name: 'llm', cost: 'llm', ...rule, limit }] },
  );
  const call = (body = {}, { path = CHAT, ...init } = {}) => {
    const text =
      typeof body === 'string' || Buffer.isBuffer(body) ? body : JSON.stringify({ model: 'a', messages, ...body });
    return send(url, path, { method: 'POST', 'content-type': 'application/json', body: text, ...init });
  };
  async function used() {
    const { headers } = await send(url, '/v1/models');
    return Number((headers['ratelimit-limit'] - headers['ratelimit-remaining']).toFixed(3));
  }
  const reservedBy = async (...request) => 100_000 - (await call(...request)).headers['ratelimit-remaining'];
  return { url, calls, call, used, reservedBy, logged, gateway };
}

it.each([
  ['gzip', gzipSync],
  ['deflate', deflateRawSync],
  ['br', brotliCompressSync],
])('an answer that comes in %s unasked is charged its usage, and a stream still hides that', async (coding, pack) => {
  const { url, used } = await budgeted(({ stream }, response) => {
    response.writeHead(200, { ...(stream && STREAM), 'content-encoding': coding });
    response.end(pack(stream ? word + event({ choices: [], usage }) : JSON.stringify({ usage })));
  });
  const textFor = async (body) =>
    (await fetch(url + CHAT, { method: 'POST', body: JSON.stringify({ model: 'a', messages, ...body }) })).text();
  expect([await textFor({}), await textFor({ stream: true })]).toEqual([JSON.stringify({ usage }), word]);
  await expect.poll(used).toBe(60);
});

it('a model may think for longer than the timeout, and is charged its usage', async () => {
  const model = (body, response) => setTimeout(() => openAi(body, response), 1000);
  const { call, used } = await budgeted(model, {}, { timeout: '500ms' });
  expect([(await call()).status, await used()]).toEqual([200, 30]);
});

it.each([
  [502, 'api_error', (_, response) => response.destroy(), '60s'],
  [504, 'timeout_error', () => {}, '200ms'],
])('the SDKs show the reason for the gateway’s own %i', async (status, type, model, timeout) => {
  const { url } = await budgeted(model, {}, { timeout });
  const [options, body] = [
    { apiKey: 'k', maxRetries: 0 },
    { model: 'a', messages, max_tokens: 5 },
  ];
  const errors = await Promise.all([
    new OpenAI({ baseURL: `${url}/v1`, ...options }).chat.completions.create(body).catch((error) => error),
    new Anthropic({ baseURL: url, ...options }).messages.create(body).catch((error) => error),
  ]);
  const message = expect.stringContaining('The upstream server');
  expect(errors).toMatchObject([
    { status, error: { message } },
    { status, error: { error: { type, message } } },
  ]);
});

it('a new cache of Gemini’s is charged the tokens that it holds, at its model’s price', async () => {
  const answer = JSON.stringify({ name: 'cachedContents/1', usageMetadata: { totalTokenCount: 500 } });
  const limit = { quota: '5/month', unit: 'usd' };
  const { url, used } = await budgeted((_, response) => response.end(answer), { limit });
  const { caches } = new GoogleGenAI({ apiKey: 'key', httpOptions: { baseUrl: url } });
  await caches.create({ model: 'a', config: { contents: 'Hello' } });
  expect(await used()).toBe(0.5);
});

it.each([
  ['a stream', '/api/chat', '{"done":false}\n{"done":true,"prompt_eval_count":10,"eval_count":20}\n', 30],
  ['embeddings', '/api/embed', '{"embeddings":[[1]],"prompt_eval_count":40}', 40],
])('Ollama’s own counts are charged for %s', async (_, path, answer, cost) => {
  const { call, used } = await budgeted((_, response) => response.end(answer));
  await call({}, { path });
  expect(await used()).toBe(cost);
});

it.each([
  [false, 100],
  [true, undefined],
])('with shadow: %s, a cap that the provider would ignore is copied as %s', async (shadow, cap) => {
  const { call, calls } = await budgeted(openAi, { shadow });
  await call({ model: 'deepseek-chat', max_completion_tokens: 100 });
  expect(calls[0].body.max_tokens).toBe(cap);
});

it.each([
  ['llama3.2', {}, { max_completion_tokens: 100 }, { max_tokens: 100 }],
  ['llama3.2', {}, { max_tokens: 100, n_predict: -1 }, { max_tokens: 100 }],
  ['gpt-5', {}, { max_completion_tokens: 100 }, { max_completion_tokens: 100 }],
  ['smart', { chatCap: 'max_completion_tokens' }, { max_completion_tokens: 100 }, { max_completion_tokens: 100 }],
  ['gpt-4', { chatCap: 'max_tokens' }, { max_completion_tokens: 100 }, { max_tokens: 100 }],
])('a chat with %s under %j that has %j reaches the server with only %j', async (model, rule, sent, received) => {
  const { call, calls } = await budgeted(openAi, rule);
  await call({ model, ...sent });
  const { max_tokens, max_completion_tokens, n_predict } = calls[0].body;
  expect({ max_tokens, max_completion_tokens, n_predict }).toEqual(received);
});

it.each(['true', 1, 'Yes'])('a call with "stream": %j is asked for its usage too', async (stream) => {
  const { call, used } = await budgeted();
  await call({ stream });
  expect(await used()).toBe(30);
});

it('a realtime session is refused, though it has no body, unless the rule excepts it', async () => {
  const { url, call, calls } = await budgeted(openAi, { except: '/v1/own-events' });
  const statusOf = async (path) => (await send(url, path, { connection: 'upgrade', upgrade: 'WebSocket' })).status;
  expect([await statusOf('/v1/realtime?model=a'), await statusOf('/v1/own-events')]).toEqual([400, 200]);
  expect([(await call('{}', { path: '/v1/realtime/client_secrets' })).status, calls]).toEqual([400, []]);
});

describe('a call', () => {
  it.each([
    [{ max_tokens: 500 }, 500],
    [{}, 4096],
    [{ max_tokens: 500, n: 3 }, 1500],
    [{ max_tokens: '500', n: '3' }, 1500],
    [{ max_tokens: 1, max_completion_tokens: 500 }, 500],
    [{ max_tokens: -1 }, 4096],
    [{ messages: undefined, prompt: ['a', 'b'], max_tokens: 500 }, 1000],
    [{ model: 'text-embedding' }, 4096],
    [{ messages: undefined, model: 'text-embedding', input: 'Hello' }, 0, '/vectors'],
    [{ messages: undefined, input: 'Hello' }, 0, '/v1/embeddings'],
    [{ messages: undefined, question: 'Hello' }, 4096],
  ])('with %j reserves its prompt and %i tokens, and is settled at its usage', async (body, output, path = CHAT) => {
    const { reservedBy, used } = await budgeted();
    const prompt = (await reservedBy(body, { path })) - output;
    expect(prompt > 0 && prompt < 20).toBe(true);
    expect(await used()).toBe(30);
  });

  it.each([
    ['no usage', {}],
    ['usage of nothing', { usage: { prompt_tokens: 0, completion_tokens: 0 } }],
    ['negative usage', { usage: { prompt_tokens: -5, completion_tokens: -5 } }],
    ['usage as text', { usage: { prompt_tokens: '1', completion_tokens: null } }],
  ])('keeps its reservation if the answer has %s', async (_, answer) => {
    const { reservedBy, used } = await budgeted((_, response) => response.end(JSON.stringify(answer)));
    expect(await reservedBy()).toBe(await used());
  });

  it.each([
    [{ usage: { prompt_tokens: 10, completion_tokens: 0 } }, 10],
    [{ usage: { prompt_tokens: 10, total_tokens: 10 } }, 10],
    [{ usageMetadata: { promptTokenCount: 10, totalTokenCount: 10 } }, 10],
    [{ usage: { prompt_tokens: 10, completion_tokens: 'many' } }, 510],
    [{ usage: { prompt_tokens: 10 } }, 510],
  ])('is charged its cap only if the answer does not say that it is empty: %j', async (answer, tokens) => {
    const { call, used } = await budgeted((_, response) => response.end(JSON.stringify(answer)));
    await call({ max_tokens: 500 });
    expect(await used()).toBe(tokens);
  });

  it.each([
    [400, true],
    [429, true],
    [500, true],
    [504, false],
  ])('that the upstream answers with %i is refunded: %s', async (status, isRefunded) => {
    const { reservedBy, used } = await budgeted((_, response) => response.writeHead(status).end());
    const reserved = await reservedBy();
    expect(await used()).toBe(isRefunded ? 0 : reserved);
  });

  it('is priced by what was read from the cache, written to it, and neither', async () => {
    const counts = {
      input_tokens: 10,
      cache_read_input_tokens: 100,
      cache_creation_input_tokens: 50,
      output_tokens: 20,
    };
    const model = (_, response) => response.end(JSON.stringify({ usage: counts }));
    const { call, used } = await budgeted(model, { limit: { quota: '2.50/month', unit: 'usd' } });
    expect((await call({ max_tokens: 100 })).headers['ratelimit-policy']).toMatch(/^2\.5;w=\d+;unit="usd"$/);
    expect(await used()).toBe(0.01 + 0.01 + 0.1 + 0.2);
    const statuses = [];
    for (const model of ['b-2028', 'c', undefined]) statuses.push((await call({ model })).status);
    expect([statuses, await used()]).toEqual([[200, 400, 400], 0.32]);
  });

  it.each([
    [{ model: 'a' }, { ...usage, prompt_tokens_details: { cache_write_tokens: 10 } }, 0.22],
    [
      {},
      {
        input_tokens: 1,
        output_tokens: 0,
        cache_creation_input_tokens: 50,
        cache_creation: { ephemeral_1h_input_tokens: 30 },
      },
      0.081,
    ],
    [{}, { input_tokens: 10, output_tokens: 20, server_tool_use: { web_search_requests: 3 } }, 0.24],
    [{}, { ...usage, prompt_tokens: 100 }, 0.3],
    [{}, { ...usage, prompt_tokens: 101 }, 0.602],
    [{ service_tier: 'priority' }, usage, 0.42],
    [{ service_tier: 'auto', speed: '1.5' }, usage, 0.21],
    [{ service_tier: 'flex' }, usage, 0.21],
  ])('with %j and the usage %j costs $%d', async (body, usage, dollars) => {
    const model = (_, response) => response.end(JSON.stringify({ usage }));
    const { call, used } = await budgeted(model, { limit: { quota: '50/month', unit: 'usd' } });
    await call({ model: 'd', max_tokens: 100, ...body });
    expect(await used()).toBe(dollars);
  });

  it('reserves the dearer cache only if it asks for it', async () => {
    const reservedWith = async (ttl) => {
      const { reservedBy } = await budgeted(openAi, { limit: { quota: '100000/month', unit: 'usd' } });
      const system = [{ type: 'text', text: 'word '.repeat(1000), cache_control: { ttl } }];
      return reservedBy({ model: 'd', max_tokens: 1, system });
    };
    expect((await reservedWith('1h')) / (await reservedWith('5m'))).toBeCloseTo(2, 1);
  });

  it.each([
    [CHAT, {}, { max_tokens: 4096 }],
    [CHAT, { max_tokens: -1, stream: true }, { max_tokens: 4096, stream_options: { include_usage: true } }],
    [CHAT, { model: 'o3', max_completion_tokens: null }, { max_completion_tokens: 4096 }],
    [CHAT, { max_tokens: 9000 }, {}],
    ['/v1/responses', {}, { max_output_tokens: 4096 }],
    ['/v1/embeddings', {}, {}],
    ['/v1beta/interactions', {}, { generation_config: { max_output_tokens: 4096 } }],
    [
      '/v1beta/models/a:generateContent',
      { generationConfig: { seed: 1 } },
      { generationConfig: { seed: 1, maxOutputTokens: 4096 } },
    ],
  ])('to %s with %j gains %j when its quota runs low, and no sooner', async (path, body, gained) => {
    const sentUnder = async (limit) => {
      const { call, calls } = await budgeted(openAi, { limit: { ...limit, unit: 'tokens' } });
      await call(body, { path });
      return calls[0].body;
    };
    expect(await sentUnder({ quota: '100000/month' })).toEqual({ model: 'a', messages, ...body, ...gained });
    for (const limit of [{ quota: '300000/month' }, { rate: '100000/min' }])
      expect(JSON.stringify(await sentUnder(limit))).not.toContain('4096');
  });

  it.each([
    ['{"model":"a","service_tier":"priority"}', CHAT],
    ['{"model":"d","speed":"fast"}', CHAT],
    ['{"model":"a",', CHAT],
    ['[]', CHAT],
    ['{"model":"b-1","model":"a"}', CHAT],
    ['{"model":"b-1","Model":"a"}', CHAT],
    ['{"model":["a"]}', CHAT],
    ['{"model":"c"}', `/model/b-1/../..${CHAT}`],
    ['{"model":"c"}', `${CHAT};count_tokens`],
    ['{"model":"c"}', `${CHAT}?count_tokens`],
  ])('of %s to %s gets 400 and goes nowhere', async (body, path) => {
    const { call, calls } = await budgeted(openAi, { limit: { quota: '100/month', unit: 'usd' } });
    expect([(await call(body, { path })).status, calls]).toEqual([400, []]);
  });

  it('counts apart for each model, and counting tokens is free', async () => {
    const { reservedBy } = await budgeted(openAi, { by: ['ip', 'model'] });
    const first = await reservedBy();
    expect([await reservedBy({ model: 'A' }), await reservedBy({ model: 'b' })]).toEqual([first + 30, first]);
    expect(await reservedBy({ model: 'c' }, { path: '/v1/messages/count_tokens' })).toBe(0);
  });

  it('may have a prompt of 32 MB, and no more', async () => {
    const { call, calls } = await budgeted(openAi, { limit: { rate: '100000000/h', unit: 'tokens' } });
    const content = 'a "word" '.repeat(2_900_000);
    expect((await call({ messages: [{ role: 'user', content }], stream: true })).status).toBe(200);
    expect(calls[0].body.messages[0].content.length).toBe(content.length);
    expect((await call(Buffer.alloc(2 ** 25 + 1, ' '))).status).toBe(413);
  });
});

describe('a stream', () => {
  it('is settled by a usage that only a caller who asked gets to see', async () => {
    const { call, calls, used } = await budgeted();
    const packed = gzipSync(JSON.stringify({ model: 'a', messages, stream: true }));
    const answers = [
      await call({ stream: true }, { 'accept-encoding': 'gzip' }),
      await call({ stream: true, stream_options: { include_usage: false, other: 1 } }),
      await call(packed, { 'content-encoding': 'gzip' }),
    ];
    expect(answers.map(({ body }) => body)).toEqual(times(3, `${word}data: [DONE]\n\n`));
    expect((await call({ stream: true, stream_options: { include_usage: true } })).body).toContain('prompt_tokens');
    expect([calls[0].headers['accept-encoding'], calls[1].body.stream_options.other]).toEqual(['identity', 1]);
    expect(await used()).toBe(120);
  });

  it("is put together by OpenAI's SDK, which never sees that usage", async () => {
    const { url, used } = await budgeted((body, response) => {
      const last = { choices: [{ index: 0, delta: { role: 'assistant' }, finish_reason: 'stop' }] };
      const events = [last, ...(body.stream_options.include_usage ? [{ choices: [], usage }] : [])];
      response.writeHead(200, STREAM).end(`${word}${events.map(event).join('')}data: [DONE]\n\n`);
    });
    const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: 'k' });
    const answer = await client.chat.completions.stream({ model: 'a', messages }).finalChatCompletion();
    expect([answer.choices[0].message.content, answer.usage, await used()]).toEqual(['é', null, 30]);
  });

  it("is put together by Anthropic's SDK, and settled by its first and last counts", async () => {
    const events = [
      { type: 'message_start', message: { content: [], usage: { input_tokens: 10, output_tokens: 1 } } },
      { type: 'content_block_start', index: 0, content_block: { type: 'text', text: '' } },
      { type: 'content_block_delta', index: 0, delta: { type: 'text_delta', text: 'é' } },
      { type: 'message_delta', delta: { stop_reason: 'end_turn' }, usage: { output_tokens: 20 } },
      { type: 'message_stop' },
    ];
    const { url, calls, used } = await budgeted((_, response) =>
      response.writeHead(200, STREAM).end(events.map((data) => `event: ${data.type}\n${event(data)}`).join('')),
    );
    const client = new Anthropic({ baseURL: url, apiKey: 'k' });
    const text = await client.messages.stream({ model: 'a', messages, max_tokens: 500 }).finalText();
    expect([text, calls[0].body.stream_options, await used()]).toEqual(['é', undefined, 30]);
  });

  it('loses nothing but that event, wherever it is cut', () => {
    const last = event({ choices: [{ delta: {}, finish_reason: 'stop' }], usage });
    const shown = [word, ': ping\n\n', last];
    const property = fc.property(fc.array(fc.nat(400)), fc.constantFrom('\n', '\r\n'), (cuts, newline) => {
      const bytesOf = (events) => Buffer.from([...events, 'data: [DONE]\n'].join('').replaceAll('\n', newline));
      const [whole, passed] = [bytesOf([...shown, event({ choices: [], usage })]), []];
      const remover = withoutUsage({ write: (piece) => passed.push(piece), end() {} }, undefined);
      const ends = [...cuts.sort((one, other) => one - other), Infinity];
      for (const [at, end] of ends.entries()) remover.write(whole.subarray(ends[at - 1] ?? 0, end));
      remover.end(true);
      expect(Buffer.concat(passed)).toEqual(bytesOf(shown));
    });
    fc.assert(property, { seed: 1, numRuns: 300 });
  });

  it('is not settled by counts that its caller has written into a tool', async () => {
    const tools = [{ parameters: { usage: { prompt_tokens: 1, completion_tokens: 1 } } }];
    const events = [
      { response: { tools, usage: null } },
      { response: { tools, usage: { input_tokens: 70, output_tokens: 7 } } },
    ];
    const { call, used } = await budgeted((_, response) =>
      response.writeHead(200, STREAM).end(events.map(event).join('')),
    );
    await call({ stream: true }, { path: '/v1/responses' });
    expect(await used()).toBe(77);
  });

  it.each(['end', 'destroy'])('that the upstream breaks off by %s keeps its reservation', async (method) => {
    const opening = event({ type: 'message_start', message: { usage: { input_tokens: 300, output_tokens: 1 } } });
    const model = (_, response) => response.writeHead(200, STREAM).write(opening, () => response[method]());
    const { call, used } = await budgeted(model, { limit: { rate: '9999/h', unit: 'tokens' } });
    await call({ stream: true, max_tokens: 500 }, { path: '/v1/messages' }).catch(() => {});
    expect(await used()).toBe(300 + 500);
  });

  const soFar = { promptTokenCount: 10, candidatesTokenCount: 20 };
  const interaction = { usage: { total_input_tokens: 10, total_output_tokens: 20 } };
  it.each([
    [[{ candidates: [{}], usageMetadata: soFar }], 510],
    [[{ candidates: [{ finishReason: 'STOP' }], usageMetadata: soFar }], 30],
    [[{ choices: [{ delta: { content: 'a' }, finish_reason: null }], usage }], 510],
    [[{ choices: [{ finish_reason: 'stop' }] }, { choices: [{ delta: {} }], usage }], 30],
    [[{ type: 'response.created', response: { tools: [{ parameters: { usage } }] } }], 505],
    [[{ event_type: 'step.stop', ...interaction }], 510],
    [[{ event_type: 'interaction.completed', interaction }], 30],
  ])('that is closed after %j is charged %i, by whether the model had finished', async (events, tokens) => {
    const { call, used } = await budgeted((_, response) =>
      response.writeHead(200, STREAM).end(events.map(event).join('')),
    );
    await call({ stream: true, max_tokens: 500 });
    expect(await used()).toBe(tokens);
  });

  const opened = { type: 'message_start', message: { usage: { input_tokens: 300, output_tokens: 1 } } };
  const stopped = { type: 'message_delta', delta: { stop_reason: 'end_turn' }, usage: { output_tokens: 20 } };
  const finished = { choices: [{ finish_reason: 'stop' }] };
  const counted = { usage: { input_tokens: 10, output_tokens: 20 } };
  it.each([
    ['destroy', 1, [finished, { choices: [], usage }], 30],
    ['destroy', 1, [opened, stopped], 320],
    ['destroy', 1, [{ type: 'response.completed', response: counted }], 30],
    ['destroy', 1, [{ choices: [{ delta: {} }], usage }, finished], 505],
    ['destroy', 1, [{ type: 'response.output_item.done', item: { ...finished, ...counted } }], 510],
    ['end', 1, [opened, { ...stopped, usage: { input_tokens: 0, output_tokens: 20 } }], 320],
    ['end', 2, [{ ...finished, usage }], 1010],
    ['end', 2, [finished, { ...finished, usage }], 30],
  ])('that stops by %s, with n of %i, after %j is charged %i', async (method, n, events, tokens) => {
    const text = events.map(event).join('');
    const { call, used } = await budgeted(
      (_, response) => response.writeHead(200, STREAM).write(text, () => response[method]()),
      { limit: { rate: '9999/d', unit: 'tokens' } },
    );
    await call({ stream: true, max_tokens: 500, n }).catch(() => {});
    expect(await used()).toBe(tokens);
  });

  it('is not made cheaper by a cache that its caller has written into a tool', async () => {
    const tools = [{ parameters: { usage: { prompt_tokens_details: { cached_tokens: 10 } } } }];
    const events = [
      { type: 'response.created', response: { tools, usage: null } },
      { type: 'response.completed', response: { tools, ...counted } },
    ];
    const { call, used } = await budgeted(
      (_, response) => response.writeHead(200, STREAM).end(events.map(event).join('')),
      { limit: { quota: '50/month', unit: 'usd' } },
    );
    await call({ stream: true, max_output_tokens: 500 }, { path: '/v1/responses' });
    expect(await used()).toBe(0.21);
  });

  const wrote = { type: 'content_block_delta', delta: { text: 'a "b" '.repeat(30) } };
  it.each([
    [[opened, { type: 'error', error: { type: 'overloaded_error' } }], 301],
    [[opened, wrote, { type: 'error' }], 380],
    [[{ choices: [{ delta: { content: 'abcdef' } }] }, { error: { message: 'Sorry' } }], 7],
    [[{ error: { message: 'Sorry' } }, { choices: [] }], 50_005],
    [[{ id: 'a', error: { code: 502 }, choices: [{ delta: { content: 'abcdef' }, finish_reason: 'error' }] }], 7],
    [[{ sequence_number: 1, type: 'response.failed', response: { usage: null } }], 5],
    [[{ type: 'response.output_item.done', item: { type: 'mcp_call', error: 'Sorry' } }], 50_005],
  ])('is charged only what it has sent if it ends with an error: %j', async (events, tokens) => {
    const { call, used } = await budgeted((_, response) =>
      response.writeHead(200, STREAM).end(events.map(event).join('')),
    );
    await call({ stream: true, max_tokens: 50_000 });
    expect(await used()).toBe(tokens);
  });

  const busy = { error: { code: 503, message: 'Try again later.', status: 'UNAVAILABLE' } };
  const piece = event({ candidates: [{ content: { parts: [{ text: 'abcdef' }] } }] });
  it.each([
    ['after its events', STREAM, `${piece}${JSON.stringify(busy, null, 2)}\n`, 7],
    ['in place of its events', STREAM, JSON.stringify(busy), 5],
    ['between its events', STREAM, `${JSON.stringify(busy)}\n\n${piece}`, 50_005],
    ['as its whole body', {}, `\n \n${JSON.stringify(busy)}`, 5],
    ['that is a timeout', {}, JSON.stringify({ error: { code: 504 } }), 50_005],
    ['that names no status', {}, JSON.stringify({ error: 'The answer was not valid.' }), 50_005],
  ])(
    'with the status 200 and an error in plain JSON %s is charged what it can have cost',
    async (_, head, body, tokens) => {
      const { call, used } = await budgeted((_, response) => response.writeHead(200, head).end(body));
      await call({ stream: head === STREAM, max_tokens: 50_000 });
      expect(await used()).toBe(tokens);
    },
  );

  it('is passed on at once, settled exactly if it ends within the timeout after its caller left, and else closed', async () => {
    const model = (_, response) => response.writeHead(200, STREAM).write(word);
    const { url, calls, used } = await budgeted(model, {}, { timeout: '2s' });
    const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: 'k' });
    async function leaveEarly() {
      for await (const _ of await client.chat.completions.create({ model: 'a', messages, stream: true })) break;
      return used();
    }
    const reserved = await leaveEarly();
    calls[0].response.end(event({ choices: [], usage }));
    await eventually(async () => expect(await used()).toBe(30));
    await leaveEarly();
    await eventually(() => expect(calls[1].response.destroyed).toBe(true));
    expect(await used()).toBe(30 + reserved);
  });
});

it('a budget holds against calls side by side, and can be spent', async () => {
  const printed = vi.spyOn(console, 'log').mockImplementation(() => {});
  let bill = 0;
  const model = (body, response) => {
    bill += 5 * 0.001 + 20 * 0.01;
    setTimeout(() => openAi(body, response), 20);
  };
  const { call } = await budgeted(model, { limit: { quota: '5/month', unit: 'usd' } });
  for (let served = 1; served > 0; ) {
    const answers = await Promise.all(times(40, () => call({ stream: true, max_tokens: 30 })));
    served = answers.filter(({ status }) => status === 200).length;
  }
  expect(bill > 4.5 && bill <= 5).toBe(true);
  expect(printed.mock.calls.flatMap(([line]) => JSON.parse(line).percent ?? [])).toEqual([80, 100]);
  printed.mockRestore();
});

it('a budget holds against calls without a cap', async () => {
  const model = ({ max_tokens: cap = 16_000 }, response) =>
    response.end(JSON.stringify({ usage: { prompt_tokens: 5, completion_tokens: cap } }));
  const { call, used } = await budgeted(model, { limit: { quota: '20000/month', unit: 'tokens' } });
  await Promise.all(times(10, () => call()));
  expect(await used()).toBe(4 * 4101);
});

it('DeepSeek’s cache hits have the price of cached input', async () => {
  const counts = { ...usage, prompt_cache_hit_tokens: 8, prompt_cache_miss_tokens: 2 };
  const model = (_, response) => response.writeHead(200, STREAM).end(event({ choices: [], usage: counts }));
  const { call, used } = await budgeted(model, { limit: { quota: '50/month', unit: 'usd' } });
  await call({ max_tokens: 100, stream: true });
  expect(await used()).toBe(0.203);
});

it('a call that is amended keeps every digit of its numbers', async () => {
  const rules = [{ cost: 'llm', limit: { rate: '100000/h', unit: 'tokens' } }];
  const { url } = await gatewayFor((request, response) => request.pipe(response), { store: 'memory', rules });
  const asking = (options) => `{"model":"a","seed":9007199254740993,"stream":true,"stream_options":${options}}`;
  const { body } = await send(url, CHAT, { method: 'POST', 'content-type': 'application/json', body: asking('{}') });
  expect(body).toBe(asking('{"include_usage":true}'));
});

describe('the bill follows what the provider did', () => {
  const dollars = { limit: { quota: '50/month', unit: 'usd' } };
  const own = { input_tokens: 10, output_tokens: 20 };
  const pass = (type, model, counts = own) => ({ type, model, ...counts });
  const after = (...iterations) => ({ usage: { ...own, iterations } });
  const advisor = (model) => ({ tools: [{ type: 'advisor_20260301', name: 'advisor', model, max_tokens: 50 }] });
  const did = (type) => ({ type: 'web_search_call', action: { type } });
  const forged = [{ parameters: { text: '}]"}', usage: { input_tokens: 1, output_tokens: 0 } } }];
  const prices = {
    d: { input: 1000, output: 10_000, tiers: { priority: 2, flex: 0.5, fast: 3 }, webSearch: 10 },
    big: { input: 10_000, output: 100_000, imageOutput: 200_000 },
  };

  it.each([
    ['an advisor', advisor('big'), after(pass('message'), pass('advisor_message', 'big-2027')), 2.31],
    ['a fast call’s advisor', { speed: 'fast' }, after(pass('message', 'd'), pass('advisor_message', 'big')), 2.73],
    ['a fallback', {}, after(pass('message', 'd', { ...own, output_tokens: 0 }), pass('fallback_message', 'big')), 2.1],
    ['a fallback without a price', {}, after(pass('message', 'd'), null, pass('fallback_message', 'x')), 0.42],
    ['the first of a list of models', { models: ['d', 'big'] }, { model: 'd-2027-01-02', usage }, 0.21],
    ['a later one', { models: ['big'] }, { model: 'big', output: ['x'.repeat(200_000)], usage }, 2.1],
    ['only a list', { model: undefined, models: ['d', 'big'] }, { model: 'big', usage }, 2.1],
    ['a fallback that only its name shows', { fallbacks: [{ model: 'big' }] }, { model: 'big', usage }, 2.1],
    ['a model in doubt', { models: ['big'] }, { metadata: { model: 'd' }, model: 'alias', usage }, 2.1],
    ['a lower tier', { service_tier: 'priority' }, { usage, service_tier: 'default' }, 0.21],
    ['a tier that was not asked for', {}, { service_tier: 'priority', usage }, 0.42],
    ['a tier that is not listed', { service_tier: 'priority' }, { service_tier: 'new', usage }, 0.42],
    ['a speed beside the tier', { speed: 'fast' }, { usage: { ...own, service_tier: 'standard' } }, 0.63],
    ['no tier in the metadata', {}, { usage, metadata: { service_tier: 'flex' } }, 0.21],
    ['searches', {}, { output: [did('search'), did('open_page'), did('search'), 'x'.repeat(200_000)], usage }, 0.23],
    ['no counts in a tool', {}, { usage, tools: forged }, 0.21],
  ])('with %s', async (_, body, answer, cost) => {
    for (const stream of [false, true]) {
      const model = (_, response) =>
        stream
          ? response.writeHead(200, STREAM).end(event({ type: 'response.completed', response: answer }))
          : response.end(JSON.stringify(answer, null, 2));
      const { call, used } = await budgeted(model, dollars, { prices });
      await call({ model: 'd', max_tokens: 100, stream, ...body });
      expect(await used()).toBe(cost);
    }
  });

  it('with an image that its usage does not call one', async () => {
    const { call, used } = await budgeted(openAi, dollars, { prices });
    await call({ model: 'big', max_tokens: 100 }, { path: '/v1/images/generations' });
    expect(await used()).toBe(4.1);
  });

  it('and other models are reserved', async () => {
    const { reservedBy } = await budgeted(openAi, { limit: { rate: '100000/h', unit: 'output-tokens' } });
    expect(await reservedBy({ max_tokens: 100, ...advisor('x'), fallbacks: [{ model: 'y' }] })).toBe(250);
  });

  it.each([
    advisor('x'),
    { models: ['a', 'x'] },
    { fallbacks: [null, { model: 'x' }] },
    { tools: [{ type: 'image_generation' }] },
  ])('so %j is refused, having no price', async (body) => {
    const { call } = await budgeted(openAi, dollars);
    expect((await call({ max_tokens: 100, ...body })).status).toBe(400);
  });

  it('when a shutdown comes after the caller has stopped the answer', async () => {
    const settings = { store: `sqlite:${policyFile('', 'limits.db')}` };
    const rule = { limit: { quota: '100000/month', unit: 'tokens' } };
    const model = (_, response) => response.writeHead(200, STREAM).write(word);
    const { url, calls, gateway } = await budgeted(model, rule, settings);
    const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: 'k' });
    for await (const _ of await client.chat.completions.create({ model: 'a', messages, stream: true })) break;
    const closed = gateway.close();
    const next = await budgeted(model, rule, settings);
    await Promise.race([closed, sleep(300)]);
    calls[0].response.end(event({ choices: [], usage }));
    await closed;
    expect(await next.used()).toBe(30);
  });
});

it('a stream that the end of `drain` cuts off still causes its quota-threshold, before the store closes', async () => {
  const printed = vi.spyOn(console, 'log').mockImplementation(() => {});
  onTestFinished(() => printed.mockRestore());
  const settings = { store: `sqlite:${policyFile('', 'limits.db')}`, drain: '100ms' };
  const model = (_, response) => response.writeHead(200, STREAM).write(word);
  const { url, gateway, logged } = await budgeted(model, { limit: { quota: '1200/month', unit: 'tokens' } }, settings);
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: 'k' });
  await client.chat.completions.create({ model: 'a', messages, stream: true, max_tokens: 1000 });
  await gateway.close();
  expect(`${printed.mock.calls}`).toContain('quota-threshold');
  expect(logged).not.toHaveBeenCalled();
});

describe('audio and images', () => {
  const dollars = { limit: { quota: '50/month', unit: 'usd' } };
  const reporting = (usage) => (body, response) =>
    body.stream
      ? response.writeHead(200, STREAM).end(`${event({ choices: [], usage })}data: [DONE]\n\n`)
      : response.end(JSON.stringify({ usage }));
  const spoken = {
    ...usage,
    prompt_tokens_details: { audio_tokens: 4 },
    completion_tokens_details: { audio_tokens: 5 },
  };
  const totals = { input_tokens: 10, output_tokens: 20 };

  it.each([
    [spoken, 0.35],
    [{ ...totals, input_token_details: { audio_tokens: 4 } }, 0.25],
    [{ ...totals, input_tokens_details: { image_tokens: 4 }, output_tokens_details: { image_tokens: 5 } }, 0.264],
    [
      {
        promptTokenCount: 10,
        candidatesTokenCount: 20,
        promptTokensDetails: [null, { modality: 'TEXT', tokenCount: 6 }, { modality: 'AUDIO', tokenCount: 4 }],
        candidatesTokensDetails: [{ modality: 'IMAGE', tokenCount: 5 }],
      },
      0.3,
    ],
    [
      {
        total_input_tokens: 10,
        total_output_tokens: 20,
        input_tokens_by_modality: [{ modality: 'image', tokens: 4 }],
        output_tokens_by_modality: [{ modality: 'audio', tokens: 5 }],
      },
      0.314,
    ],
    [{ ...usage, completion_tokens_details: { audio_tokens: -5 } }, 0.21],
  ])('in the usage %j cost $%d, streamed or not', async (usage, cost) => {
    for (const stream of [false, true]) {
      const { call, used } = await budgeted(reporting(usage), dollars);
      await call({ model: 'm', max_tokens: 100, stream });
      expect(await used()).toBe(cost);
    }
  });

  it.each([[undefined], [{ prompt_tokens: 10 }]])(
    'are charged at the dearest price if the usage is %j',
    async (usage) => {
      const { call, used } = await budgeted(reporting(usage), dollars);
      await call({ model: 'm', max_tokens: 100 });
      expect(await used()).toBeCloseTo(3, 1);
    },
  );

  it.each([
    ['audioOutput', CHAT, { modalities: ['text', 'audio'] }],
    ['audioInput', CHAT, { messages: [{ role: 'user', content: [null, { type: 'input_audio' }] }] }],
    ['audioInput', '/v1/audio/transcriptions', {}],
    ['imageInput', '/v1/images/edits', {}],
    ['imageOutput', '/v1/images/generations', {}],
    ['imageOutput', '/v1beta/interactions', { response_format: { type: 'image' } }],
    ['imageOutput', '/generate', { generationConfig: { responseModalities: ['TEXT', 'IMAGE'] } }],
    ['audioInput', '/generate', { messages: null, contents: [{ parts: [{ fileData: { mimeType: 'audio/mp3' } }] }] }],
  ])('need the price %s for a call to %s with %j', async (price, path, body) => {
    const { call } = await budgeted(openAi, dollars);
    const callTo = (model) => call({ model, max_tokens: 100, ...body }, { path });
    expect(await callTo('a')).toMatchObject({ status: 400, body: expect.stringContaining(`for ${price}`) });
    expect((await callTo('m')).status).toBe(200);
  });

  it('that only the usage shows are reported if they have no price', async () => {
    const { call, logged } = await budgeted(reporting(spoken), dollars);
    for (const model of ['m', 'a']) await call({ model, max_tokens: 100 });
    expect(`${logged.mock.calls}`).toContain('"a" were charged as text. Add audioInput and audioOutput to');
  });
});

describe('a refusal', () => {
  it('says to come back soon if only calls in flight stand in the way', async () => {
    const { call, calls } = await budgeted(() => {}, { limit: { quota: '1000/month', unit: 'tokens' } });
    const first = call({ max_tokens: 990 });
    await eventually(() => expect(calls).toHaveLength(1));
    const { headers, body } = await call({ max_tokens: 990 });
    expect(headers).toMatchObject({ 'retry-after': '5', 'x-should-retry': 'true' });
    expect(JSON.parse(body).error).toMatchObject({
      code: 'rate_limit_exceeded',
      message: expect.stringContaining('other calls'),
    });
    openAi({}, calls[0].response);
    await first;
    expect(JSON.parse((await call({ max_tokens: 990 })).body).error.code).toBe('insufficient_quota');
  });

  const spent = { limit: { quota: '130/month', unit: 'tokens' } };
  const failureOf = async (ask) => {
    await ask().catch(() => {});
    return ask().catch((error) => error);
  };
  const reason = /may cost 1\d\d tokens with its longest answer, and .{1,2}130 tokens\/month.{1,2} has 100 left/;

  it("is shown by OpenAI's SDK, which does not wait for next month", async () => {
    const client = new OpenAI({ baseURL: `${(await budgeted(openAi, spent)).url}/v1`, apiKey: 'k' });
    const error = await failureOf(() => client.chat.completions.create({ model: 'a', messages, max_tokens: 100 }));
    expect(error).toMatchObject({ status: 429, code: 'insufficient_quota', message: expect.stringMatching(reason) });
    expect(error.headers.get('x-ratelimit-remaining-tokens')).toBe('100');
  });

  it("is shown by Anthropic's", async () => {
    const client = new Anthropic({ baseURL: (await budgeted(openAi, spent)).url, apiKey: 'k' });
    const error = await failureOf(() => client.messages.create({ model: 'a', messages, max_tokens: 100 }));
    expect(error.error).toEqual({
      type: 'error',
      error: { type: 'rate_limit_error', message: expect.stringMatching(reason) },
    });
    expect(Date.parse(error.headers.get('anthropic-ratelimit-tokens-reset'))).toBeGreaterThan(Date.now());
  });

  it("is shown by Google's", async () => {
    const client = new GoogleGenAI({ apiKey: 'k', httpOptions: { baseUrl: (await budgeted(openAi, spent)).url } });
    const error = await failureOf(() =>
      client.models.generateContent({ model: 'a', contents: 'Hello', config: { maxOutputTokens: 100 } }),
    );
    expect(JSON.parse(error.message).error).toMatchObject({
      status: 'RESOURCE_EXHAUSTED',
      message: expect.stringMatching(reason),
    });
  });

  it.each([
    ['OpenAI', (url) => new OpenAI({ baseURL: `${url}/v1`, apiKey: 'k' }).chat.completions],
    ['Anthropic', (url) => new Anthropic({ baseURL: url, apiKey: 'k' }).messages],
  ])("under a rate is waited out by %s's SDK", async (_, connect) => {
    const { url, calls } = await budgeted(openAi, { limit: { rate: '130/s', unit: 'tokens' } });
    for (const _ of times(2)) await connect(url).create({ model: 'a', messages, max_tokens: 100 });
    expect(calls).toHaveLength(2);
  });

  it('says what to do about a call that can never fit', async () => {
    const { status, body } = await (await budgeted(openAi, spent)).call();
    expect([status, JSON.parse(body).error.message]).toEqual([413, expect.stringContaining('lower max_tokens')]);
  });
});

it('a cost in a header is charged although the caller has left', async () => {
  const { call, calls, used } = await budgeted(() => {}, { cost: 'response-header:X-Cost', limit: '1000/h' });
  const leaving = new AbortController();
  const left = call({}, { signal: leaving.signal }).catch(() => {});
  await eventually(() => expect(calls).toHaveLength(1));
  leaving.abort();
  await left;
  const before = await used();
  calls[0].response.writeHead(200, { 'x-cost': '500' }).end();
  await eventually(async () => expect(await used()).toBeGreaterThan(before + 499));
});

it.each([
  [{ limit: { quota: '5/month', unit: 'usd' } }, {}, /Rule "llm" counts dollars, so the policy needs prices/],
  [{ limit: '1000/min' }, {}, /say what it counts/],
  [
    {
      limit: [
        { rate: '9/s', unit: 'tokens' },
        { rate: '9/s', unit: 'token' },
      ],
    },
    {},
    /did you mean "tokens"/,
  ],
  [{ cost: 'tokens' }, {}, /"llm" or "response-header:NAME"/],
  [{}, { prices: { a: { input: 1 } } }, /prices.a.output/],
  [{}, { prices: { a: { ...prices.a, long: { input: 1, output: 1 } } } }, /prices.a.long.above/],
  [{}, { prices: { a: { ...prices.a, tiers: ['priority'] } } }, /prices.a.tiers/],
  [{}, { decide: true }, /--decide cannot enforce rules\[0\].cost/],
  [{ cost: undefined }, {}, /Missing rules\[0\].cost: say how many tokens .* or cost: llm/],
  [{ cost: undefined, limit: '9/s', by: 'model' }, { decide: true }, /--decide cannot enforce rules\[0\].by/],
])('check refuses the rule %j beside %j', async (rule, rest, message) => {
  const rules = [{ name: 'llm', cost: 'llm', limit: { rate: '9/s', unit: 'tokens' }, ...rule }];
  await expect(checkPolicyFile(policyFile({ rules, ...rest }), {})).rejects.toThrow(message);
});
