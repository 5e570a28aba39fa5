import multipart from '@fastify/multipart';
import Fastify from 'fastify';
import { describe, expect, it, onTestFinished } from 'vitest';
import { ok } from '../../../test/support/fastify.js';
import { rateLimit } from '../fastify.js';

describe('a key in a form of @fastify/multipart', () => {
  const guard = () => rateLimit({ rules: [{ by: 'body:email', limit: '1/h' }] }, { logger: false });

  async function logIn(app, ...forms) {
    onTestFinished(() => app.close());
    const url = await app.post('/', ok).listen({ host: '127.0.0.1', port: 0 });
    const seen = [];
    for (const emails of forms) {
      const body = new FormData();
      for (const email of emails) body.append('email', email);
      seen.push((await fetch(url, { method: 'POST', body })).status);
    }
    return seen;
  }

  it.each([true, 'keyValues'])('is read with attachFieldsToBody: %s', async (attachFieldsToBody) => {
    const app = await Fastify().register(multipart, { attachFieldsToBody }).register(guard());
    expect(await logIn(app, ['a'], ['b'], ['A'], ['c', 'a'])).toEqual([200, 200, 429, 400]);
  });

  it('is refused if the form would be parsed only after the guard', async () => {
    const app = await Fastify().register(guard()).register(multipart, { attachFieldsToBody: true });
    expect(await logIn(app, ['a'])).toEqual([415]);
  });
});

it.each([true, 'keyValues'])(
  'cost: llm reads a file and a repeated field with attachFieldsToBody: %s',
  async (attachFieldsToBody) => {
    const guard = rateLimit({ rules: [{ cost: 'llm', limit: { rate: '6000/h', unit: 'tokens' } }] });
    const app = await Fastify().register(multipart, { attachFieldsToBody }).register(guard);
    onTestFinished(() => app.close());
    const url = await app.post('/*', ok).listen({ host: '127.0.0.1', port: 0 });
    const body = new FormData();
    body.append('file', new Blob([new Uint8Array(100_000)]));
    for (const grain of ['word', 'segment']) body.append('timestamp_granularities[]', grain);
    expect((await fetch(`${url}/v1/audio/transcriptions`, { method: 'POST', body })).status).toBe(200);
  },
);
