import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import axios from 'axios';
import got from 'got';
import OpenAI from 'openai';
import { expect, onTestFinished, test } from 'vitest';
import { createClient } from '../../src/entries/client.js';
import { sqliteDeadLetters } from '../../src/entries/sqlite.js';
import { createBatcher, replayWorkflow, runWorkflow } from '../../src/entries/workflow.js';
import { manualClock } from '../../src/testing/manual-clock.js';
import { policyFile } from '../gateway/setup.js';
import { serve } from '../support/serve.js';
import { all, raise, setUp } from '../support/workflows.js';
import { relayFor } from './setup.js';

const SENDERS = {
  fetch: (url, headers) => fetch(url, { method: 'POST', body: '{}', headers }).then((answer) => answer.text()),
  axios: (url, headers) => axios.post(url, {}, { headers }),
  got: (url, headers) => got.post(url, { json: {}, headers }),
  openai: (url, headers) => new OpenAI({ baseURL: url, apiKey: 'k' }).post('', { body: {}, headers }),
  'a batch': (url, headers) => createBatcher({ send: () => SENDERS.fetch(url, headers).then(() => [1]) }).add(1),
};

async function relayTo(status, headers = {}, body = '') {
  const url = await serve((_, response) => response.writeHead(status, headers).end(body));
  const deadLetters = `${dirname(policyFile(''))}/letters.db`;
  return (await relayFor({ url }, { deadLetters, retry: { retries: 0 } })).url;
}

const REPEATABLE = { 'ratepact-idempotent': 'true' };

const ownError = (sending) => sending.finally(() => raise(new Error('not saved')));

/** One record at a time, so that later ones take over the connections of earlier ones. */
async function lettersOf(records, workflow) {
  const { options, deadLetters } = setUp({ concurrency: 1 });
  await all(runWorkflow(records, workflow, options));
  return Object.fromEntries((await deadLetters.list()).map((letter) => [letter.record, letter]));
}

test.for(Object.keys(SENDERS))(
  'a write that the relay has parked makes its record uncertain, through %s',
  async (name) => {
    const url = await relayTo(503);
    const letters = await lettersOf(['a', 'unparked', 'b'], (record, step) =>
      step('write', () =>
        ownError(SENDERS[name](`${url}/${record}`, { 'ratepact-park': `${record !== 'unparked'}`, ...REPEATABLE })),
      ),
    );
    expect(letters).toMatchObject({ a: { uncertain: true }, unparked: { uncertain: false }, b: { uncertain: true } });
  },
);

test('so does such a write between the steps, and not one of a step that has finished', async () => {
  const url = await relayTo(503);
  const letters = await lettersOf(['between', 'finished'], async (record, step) => {
    await (record === 'between' ? SENDERS.fetch(url) : step('write', () => SENDERS.fetch(url)));
    await step('next', () => raise(new Error('failed')));
  });
  expect(letters).toMatchObject({ between: { uncertain: true }, finished: { uncertain: false } });
});

test("a client's write that is safe to repeat stays certain", async () => {
  const api = createClient({ baseUrl: await relayTo(503), logger: false });
  const letters = await lettersOf(['POST', 'PUT'], (method, step) =>
    step('write', () => api.fetch('/contacts', { method, body: '{}' })),
  );
  expect(letters).toMatchObject({ POST: { uncertain: true }, PUT: { uncertain: false } });
});

test.for([
  [{}, null],
  [{ 'retry-after': '7200' }, 7_200_000],
])('a quota that the relay reports as spent is one, with %j', async ([headers, retryAfterMs]) => {
  const json = { 'content-type': 'application/json', ...headers };
  const url = await relayTo(429, json, '{"error":{"code":"insufficient_quota"}}');
  const letters = await lettersOf(['read'], (_, step) => step('read', () => ownError(fetch(url))));
  expect(letters.read).toMatchObject({ cause: 'quota', status: 429, uncertain: false, retryAfterMs });
});

/** A relay that parks nothing, and a run with a journal. `answer` gives the status and headers for each path. */
async function journalled(answer) {
  const sent = [];
  const api = await serve(async (request, response) => {
    sent.push(request.url);
    response.writeHead(...(await answer(request.url))).end('{}');
  });
  const { url } = await relayFor({ url: api }, { retry: { retries: 0 } });
  const deadLetters = sqliteDeadLetters(':memory:');
  onTestFinished(() => deadLetters.close());
  const clock = manualClock(Date.now());
  const options = { name: 'sync', id: String, deadLetters, logger: false, concurrency: 1 };
  return { api, url, sent, clock, deadLetters, options };
}

test.for(Object.keys(SENDERS))('a write that the relay may have applied is uncertain, through %s', async (name) => {
  const { url, deadLetters, options } = await journalled((path) => [Number(path.slice(1))]);
  const workflow = (status, step) => step('write', () => ownError(SENDERS[name](`${url}/${status}`)));
  await all(runWorkflow([422, 200, 400, 500], workflow, options));
  const letters = (await deadLetters.list()).map(({ record, uncertain }) => [record, uncertain]);
  expect(Object.fromEntries(letters)).toEqual({ 200: true, 400: false, 422: false, 500: true });
});

test.for(['fetch', 'axios'])("a write under the step's key is repeated for 23 hours only, through %s", async (name) => {
  const { url, sent, clock, deadLetters, options } = await journalled(() => [500]);
  const workflow = (_, step) =>
    step('write', ({ idempotencyKey }) => ownError(SENDERS[name](url, { 'idempotency-key': idempotencyKey })));
  await all(runWorkflow([1], workflow, { ...options, clock }));
  for (const uncertain of [false, true]) {
    await clock.advance('13h');
    await all(replayWorkflow(workflow, { ...options, clock }));
    expect(await deadLetters.list()).toMatchObject([{ uncertain }]);
    expect(sent).toHaveLength(2);
  }
  await all(replayWorkflow(workflow, { ...options, clock, uncertain: true }));
  expect(sent).toHaveLength(3);
});

test('a write to the relay that a stop cuts short is not sent by the next start', async () => {
  const stop = new AbortController();
  const { url, sent, options } = await journalled(() => new Promise(() => stop.abort()));
  const workflow = (_, step) => step('write', () => fetch(url, { method: 'POST', signal: stop.signal }));
  await all(runWorkflow([1], workflow, { ...options, signal: stop.signal }));
  expect(await all(runWorkflow([1], workflow, options))).toMatchObject([{ deadLetterId: expect.any(String) }]);
  expect(sent).toHaveLength(1);
});

test.for([
  ['fetch', [1]],
  ['axios', [1, 2]],
])('a write through %s reaches the relay only after its note is stored', async ([name, records]) => {
  const order = [];
  const { url, deadLetters, options } = await journalled(() => {
    order.push('sent');
    return [200];
  });
  const { open } = deadLetters.runs;
  deadLetters.runs.open = async (request) => {
    const journal = await open(request);
    async function append(key, entry) {
      if (entry.startsWith('{"sent"')) await sleep(50);
      await journal.append(key, entry);
      order.push(Object.keys(JSON.parse(entry))[0] === 'sent' ? 'noted' : 'other');
    }
    return { ...journal, append };
  };
  const write = () => SENDERS[name](url).then(() => 1);
  await all(runWorkflow(records, (_, step) => step('write', write), options));
  const beforeLastWrite = order.slice(0, order.lastIndexOf('sent'));
  expect(beforeLastWrite.slice(beforeLastWrite.lastIndexOf('other'))).toContain('noted');
});

test('a step that fails is certain if it has not written through the relay', async () => {
  const { api, url, deadLetters, options } = await journalled(() => [200]);
  const client = createClient({ logger: false });
  const tasks = {
    wrote: () => SENDERS.fetch(url),
    nothing: async () => {},
    prompt: () => SENDERS.axios(`${url}/v1/chat/completions`),
    stated: () => SENDERS.axios(url, REPEATABLE),
    client: () => client.fetch(url, { method: 'POST', rateLimit: { idempotent: true } }),
    direct: () => SENDERS.fetch(api),
  };
  await all(runWorkflow(Object.keys(tasks), (name, step) => step('write', () => ownError(tasks[name]())), options));
  expect(await deadLetters.list({ uncertain: true })).toMatchObject([{ record: 'wrote' }]);
});

test.for(['fetch', 'a batch'])('a refusal for a day through the relay stops the run, with %s', async (name) => {
  const { url, deadLetters, options } = await journalled(() => [429, { 'retry-after': '86400' }]);
  const workflow = (_, step) => step('write', () => ownError(SENDERS[name](url)));
  const results = await all(runWorkflow([1, 2, 3], workflow, options));
  expect(results).toMatchObject([{ stopped: { cause: 'quota', returnsAt: expect.any(Number) } }]);
  expect(await deadLetters.list()).toEqual([]);
});

test("a plain POST to another server does not hold back the replay of a client's write", async () => {
  const { api, sent, options } = await journalled(() => [500]);
  const client = createClient({ logger: false, retry: { retries: 0 } });
  const workflow = (_, step) =>
    step('write', async ({ idempotencyKey }) => {
      await SENDERS.fetch(await serve((_, response) => response.end()));
      await client.fetch(api, { method: 'POST', headers: { 'idempotency-key': idempotencyKey } });
    });
  await all(runWorkflow([1], workflow, options));
  await all(replayWorkflow(workflow, { ...options, now: true }));
  expect(sent).toHaveLength(2);
});
