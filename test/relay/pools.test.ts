import type { ServerResponse } from 'node:http';
import { gzipSync } from 'node:zlib';
import Anthropic from '@anthropic-ai/sdk';
import { expect, test } from 'vitest';
import { eventually } from '../gateway/setup.js';
import { serve } from '../support/serve.js';
import { ask, CHAT, QUICK, relayOf } from './setup.js';

const poolAt = (baseUrl, names) => names.map((name) => ({ name, baseUrl, headers: { 'api-key': name } }));

test('a compressed "not found" leads to the account that has the object, or else reaches the caller', async () => {
  const missing = gzipSync('{"error":{"message":"No such File object"}}');
  const upstream = await serve(({ url, headers }, response) => {
    if (url === `/files/${headers['api-key']}`) return response.end('found');
    response.writeHead(404, { 'content-type': 'application/json', 'content-encoding': 'gzip' }).end(missing);
  });
  const { url } = await relayOf({ apis: { api: { pool: poolAt(upstream, ['a', 'b']) } } });
  expect(await ask(`${url}/files/b`)).toMatchObject({ text: 'found', headers: { 'ratepact-member': 'b' } });
  expect(await ask(`${url}/files/c`)).toMatchObject({ status: 404, bytes: missing });
});

test.each([
  ['stays in its account', ['b', 'a'], 200, ['a', 'a']],
  ['is given up on if its member is gone', ['b'], 500, ['a']],
])('through a reload, a write that may have been applied %s', async (_, names, status, expected) => {
  const keys = [];
  const upstream = await serve(({ headers }, response) => {
    response.writeHead(keys.push(headers['api-key']) === 1 ? 500 : 200).end();
  });
  const retry = { base: '1min', jitter: 'none' };
  const { url, rewrite, stats } = await relayOf({ apis: { api: { pool: poolAt(upstream, ['a', 'b']), retry } } });
  const write = ask(url, { body: '{}', headers: { 'idempotency-key': '1' } });
  await eventually(() => expect(stats().backingOff).toBe(1));
  await rewrite({ apis: { api: { pool: poolAt(upstream, names) } } });
  expect([(await write).status, keys]).toEqual([status, expected]);
});

test.each([
  ['PUT', {}, ['a', 'b']],
  ['DELETE', {}, ['a', 'b']],
  ['POST', { 'ratepact-idempotent': 'true' }, ['a', 'b']],
  ['POST', { 'idempotency-key': '1' }, ['a', 'a']],
  ['POST', {}, ['a']],
])('after a 500, a %s with %j has gone to %j', async (method, headers, expected) => {
  const keys = [];
  const upstream = await serve((request, response) => {
    response.writeHead(keys.push(request.headers['api-key']) === 1 ? 500 : 200).end();
  });
  const { url } = await relayOf({ apis: { api: { pool: poolAt(upstream, ['a', 'b']), retry: QUICK } } });
  await ask(url, { method, headers });
  expect(keys).toEqual(expected);
});

test("Anthropic's SDK fetches a batch's results through the relay, and they pass unchanged", async () => {
  const path = '/v1/messages/batches/msgbatch_1';
  const upstream = await serve(({ url, headers }, response) => {
    const link = `${upstream}${path}/results`;
    if (!headers['api-key']) return response.writeHead(401).end();
    response.writeHead(200, { 'content-type': 'application/json', 'content-encoding': 'gzip' });
    response.end(gzipSync(JSON.stringify(url === path ? { results_url: link } : { custom_id: link })));
  });
  const { url } = await relayOf({ apis: { api: { pool: poolAt(upstream, ['a', 'b']) } } });
  const results = [];
  const { batches } = new Anthropic({ baseURL: url, apiKey: 'unused' }).messages;
  for await (const result of await batches.results('msgbatch_1')) results.push(result);
  expect(results).toEqual([{ custom_id: `${upstream}${path}/results` }]);
});

test("the organisation and project of the caller's key go only to a member without a key", async () => {
  const baseUrl = await serve(({ headers }, response) => {
    response.end(`${headers['openai-organization']} ${headers['openai-project']}`);
  });
  const pool = [{ baseUrl, headers: { 'api-key': 'a', 'openai-project': 'own' } }, { baseUrl }];
  const { url } = await relayOf({ apis: { api: { pool } } });
  const headers = { 'openai-organization': 'org', 'openai-project': 'project' };
  expect((await ask(url, { headers })).text).toBe('undefined own');
  expect((await ask(url, { headers })).text).toBe('org project');
});

test.each([
  ['that breaks its streams off is left out', 'outage'],
  ['whose streams are left by their callers stays', null],
])('a member %s', async (_, leftOut) => {
  let open: ServerResponse;
  const upstream = await serve((_request, response) => {
    open = response.writeHead(200, { 'content-type': 'text/event-stream' });
    open.write('data: {}\n\n');
  });
  const { url, stats } = await relayOf({ apis: { api: { pool: poolAt(upstream, ['a']) } } });
  for (let count = 0; count < 3; count++) {
    const { body } = await fetch(`${url}/chat/completions`, { method: 'POST', body: JSON.stringify(CHAT) });
    const reader = body.getReader();
    await reader.read();
    if (leftOut) open.destroy();
    await (leftOut ? expect(reader.read()).rejects.toThrow() : reader.cancel());
    await eventually(() => expect(open.closed).toBe(true));
  }
  expect(stats().members).toMatchObject([{ leftOut }]);
});
