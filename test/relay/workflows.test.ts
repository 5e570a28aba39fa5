import { dirname } from 'node:path';
import axios from 'axios';
import got from 'got';
import OpenAI from 'openai';
import { expect, onTestFinished, test } from 'vitest';
import { createClient } from '../../src/entries/client.js';
import { sqliteDeadLetters } from '../../src/entries/sqlite.js';
import { createBatcher, runWorkflow } from '../../src/entries/workflow.js';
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
      step('write', () => ownError(SENDERS[name](`${url}/${record}`, { 'ratepact-park': `${record !== 'unparked'}` }))),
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

test.for(['fetch', 'a batch'])('a refusal for a day through the relay stops the run, with %s', async (name) => {
  const { url } = await relayFor((_, response) => response.writeHead(429, { 'retry-after': '86400' }).end());
  const deadLetters = sqliteDeadLetters(':memory:');
  onTestFinished(() => deadLetters.close());
  const { options } = setUp({ id: String, concurrency: 1, deadLetters });
  const workflow = (_, step) => step('write', () => ownError(SENDERS[name](url)));
  const results = await all(runWorkflow([1, 2, 3], workflow, { ...options, clock: undefined }));
  expect(results).toMatchObject([{ stopped: { cause: 'quota', returnsAt: expect.any(Number) } }]);
  expect(await deadLetters.list()).toEqual([]);
});
