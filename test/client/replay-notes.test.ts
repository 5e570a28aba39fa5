import { expect, onTestFinished, test } from 'vitest';
import { createClient } from '../../src/entries/client.js';
import { sqliteDeadLetters } from '../../src/entries/sqlite.js';

async function parked(init) {
  const deadLetters = sqliteDeadLetters(':memory:');
  onTestFinished(() => deadLetters.close());
  const options = { name: 'pay', deadLetters, logger: false, retry: { retries: 0 } };
  const client = (fetch) => createClient({ ...options, fetch });
  const refusing = () => client(async () => new Response('', { status: 429 }));
  await refusing().fetch('https://pay.example/charges', { body: '1', ...init });
  return { deadLetters, client, refusing };
}

test.for([
  [{ method: 'POST' }, true],
  [{ method: 'POST', headers: { 'idempotency-key': 'order-7' } }, false],
  [{ method: 'PUT' }, false],
])('after a replay of %j ends between sending and removing, holding it back is %s', async ([init, isHeld]) => {
  const { deadLetters, client } = await parked(init);
  let sent = 0;
  const api = client(async () => new Response(`${++sent}`));
  await expect(api.replay({ now: true, onResponse: () => Promise.reject(new Error('cut')) })).rejects.toThrow('cut');
  await api.replay({ now: true });
  expect(sent).toBe(isHeld ? 1 : 2);
  expect(await deadLetters.list()).toMatchObject(isHeld ? [{ uncertain: true, cause: 'interrupted' }] : []);
  expect(await api.replay({ now: true, uncertain: true })).toMatchObject({ delivered: Number(isHeld), waiting: 0 });
});

test('a write that a replay had refused is sent by the next', async () => {
  const { client, refusing } = await parked({ method: 'POST' });
  expect(await refusing().replay({ now: true })).toMatchObject({ failed: 1 });
  expect(await client(async () => new Response('')).replay({ now: true })).toMatchObject({ delivered: 1 });
});
