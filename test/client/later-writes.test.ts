import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, onTestFinished, test, vi } from 'vitest';
import { laterWrites } from '../../src/dead-letters/later-writes.js';
import { createClient } from '../../src/entries/client.js';
import { sqliteDeadLetters } from '../../src/entries/sqlite.js';
import { memoryDeadLetters } from '../../src/entries/testing.js';
import { ask, relayFor } from '../relay/setup.js';
import { runCli } from '../support/cli.mjs';
import { aCrm, aLetter, temporaryPath } from '../support/letters.js';
import { serve } from '../support/serve.js';

const [HELD, SENT] = [0, 1];
const records = (id) => ({ records: [{ id }] });

test.each([
  [HELD, '/contacts/42', ['PUT', { a: 1 }], ['PUT', { b: 2 }]],
  [HELD, '/contacts/42/', ['PUT', { a: 1 }], ['DELETE']],
  [HELD, '/contacts/42', ['PUT', { a: 1 }], ['DELETE', undefined, 404]],
  [HELD, '/contacts/a@example.com', ['DELETE'], ['PUT', { a: 1 }]],
  [HELD, '/contacts/42?key=short', ['PUT', { a: 1 }], ['PATCH', { b: 1 }]],
  [HELD, '/contacts/42', ['PATCH', { a: 1, b: 1 }], ['PATCH', { a: 2 }]],
  [HELD, '/contacts/42', ['PATCH', { tags: ['a'] }], ['PATCH', { tags: ['b'] }]],
  [HELD, '/contacts/42', ['PATCH', 'a=1'], ['PATCH', 'a=2']],
  [HELD, '/contacts/42', ['PATCH', '{"a":9007199254740992}'], ['PATCH', '{"a":9007199254740993}']],
  [HELD, '/contacts?id=eq.42', ['PATCH', { a: 1 }], ['PATCH', { a: 2 }]],
  [HELD, '/issue/OPS-12', ['PUT', { a: 1 }], ['PUT', { a: 2 }]],
  [HELD, '/Products(7)', ['PATCH', { a: 1 }], ['PATCH', { a: 2 }]],
  [HELD, "/Customers('ACME')", ['PATCH', { a: 1 }], ['PATCH', { a: 2 }]],
  [HELD, '/orders/42/status', ['PUT', 'paid'], ['PUT', 'shipped']],
  [HELD, '/users/42/settings/', ['PATCH', { a: 1 }], ['PATCH', { a: 2 }]],
  [SENT, '/lists/42/import', ['PUT', [1]], ['PUT', [2]]],
  [SENT, '/v2/contact', ['PUT', { id: 1 }], ['PUT', { id: 2 }]],
  [SENT, '/2024-01/product', ['PUT', { id: 1 }], ['PUT', { id: 2 }]],
  [SENT, '/api/3.0/contact', ['PUT', { id: 1 }], ['PUT', { id: 2 }]],
  [SENT, '/contacts/v2', ['PUT', [1]], ['PUT', [2]]],
  [SENT, '/contacts?list_id=42', ['PUT', [1]], ['PUT', [2]]],
  [SENT, '/contacts/42', ['PATCH', { a: 1 }], ['PATCH', { b: 2 }]],
  [SENT, '/contacts/42', ['PATCH', { id: 42, fields: { a: 1 } }], ['PATCH', { id: 42, fields: { b: 2 } }]],
  [SENT, '/contacts/42', ['PUT', { a: 1 }], ['PUT', { a: 1 }]],
  [SENT, '/contacts/42', ['PUT', { a: 1 }], ['PUT', { a: 2 }, 422]],
  [SENT, '/contacts/42', ['PUT', { a: 1 }], ['POST', { a: 2 }]],
  [SENT, '/contacts/batch', ['PUT', [1]], ['PUT', [2]]],
  [SENT, '/accounts/42/contacts', ['PUT', { id: 1 }], ['PUT', { id: 2 }]],
  [SENT, '/sheets/1234:batchUpdate', ['PUT', [1]], ['PUT', [2]]],
  [SENT, '/v0/app1a2b3c4d/tbl1a2b3c4d', ['PATCH', records(1)], ['PATCH', records(2)]],
])('%i delivered at %s, of %j that %j follows', async (delivered, path, [method, body], later) => {
  const crm = aCrm(memoryDeadLetters(), { query: { key: 'short' } });
  await crm.write(path, method, body, 503);
  await crm.write(path, ...later);
  const [letter] = await crm.api.deadLetters.list();
  // Twice where the first replay stops to ask about the letter's `key` parameter.
  if (letter.request.withheld) await crm.api.replay();
  expect(await crm.api.replay({ uncertain: true })).toEqual({ delivered, failed: 1 - delivered, waiting: 0 });
  const causes = (await crm.api.deadLetters.list()).map(({ cause }) => cause);
  expect(causes).toEqual(delivered ? [] : ['superseded']);
});

test('a replay that is retrying stops once a later write has succeeded', async () => {
  const deadLetters = memoryDeadLetters();
  const crm = aCrm(deadLetters);
  await crm.write('/contacts/42', 'PUT', 'v1', 503);
  const fetch = vi.fn(() => crm.write('/contacts/42', 'PUT', 'v2').then(() => new Response(null, { status: 503 })));
  const replayer = createClient({ name: 'crm', deadLetters, fetch, retry: { base: 1, cap: 1 }, logger: false });
  expect(await replayer.replay()).toEqual({ delivered: 0, failed: 1, waiting: 0 });
  expect([fetch.mock.calls.length, await deadLetters.list()]).toMatchObject([1, [{ cause: 'superseded' }]]);
});

/** A write to `/contacts/42` that stays under way until the result is called with its status. */
function slowWrite(deadLetters, method, body) {
  let answer: (response: Response) => void;
  const answered = new Promise((resolve) => (answer = resolve));
  const call = aCrm(deadLetters, { fetch: () => answered }).write('/contacts/42', method, body);
  return (status) => {
    answer(new Response(null, { status, headers: { 'x-should-retry': `${status === 503}` } }));
    return call;
  };
}

test.each([
  [HELD, [{ a: 2 }]],
  [HELD, [{ a: 2 }, { b: 2 }]],
  [SENT, [{ b: 2 }]],
])('%i delivered of a write that is parked only after %j succeeded', async (delivered, later) => {
  const deadLetters = memoryDeadLetters();
  const crm = aCrm(deadLetters);
  const answer = slowWrite(deadLetters, 'PATCH', { a: 1 });
  for (const body of later) await crm.write('/contacts/42', 'PATCH', body);
  await deadLetters.laterWrites.flush();
  await answer(503);
  expect(await crm.api.replay()).toEqual({ delivered, failed: 1 - delivered, waiting: 0 });
});

test.each([
  [HELD, 200],
  [SENT, 422],
])('%i delivered of a letter that waited for a later write, which got %i', async (delivered, status) => {
  const deadLetters = memoryDeadLetters();
  const crm = aCrm(deadLetters);
  await crm.write('/contacts/42', 'PUT', 'v1', 503);
  const answer = slowWrite(deadLetters, 'PUT', 'v2');
  expect([await crm.api.replay(), crm.applied]).toEqual([{ delivered: 0, failed: 0, waiting: 1 }, []]);
  await answer(status);
  expect(await crm.api.replay()).toEqual({ delivered, failed: 1 - delivered, waiting: 0 });
});

test('a call does not wait for the store, and a replay sends nothing that it could not check', async () => {
  const store = memoryDeadLetters();
  const crm = aCrm(store);
  await crm.write('/contacts/42', 'PUT', 'v1', 503);
  const hung = laterWrites({ unmarked: () => new Promise(() => {}) });
  expect((await aCrm({ ...store, laterWrites: hung }).write('/contacts/42', 'PUT', 'v2')).status).toBe(200);
  const deadLetters = { ...store, laterWrites: { ...hung, isOvertaken: () => Promise.reject(new Error('down')) } };
  expect([await crm.api.replay({ deadLetters }), crm.applied]).toEqual([{ delivered: 0, failed: 0, waiting: 1 }, []]);
});

test('writes are kept through an outage of the store, which is reported once', async () => {
  const letter = aLetter({ request: { method: 'PUT' }, target: 't', madeAt: 1 });
  const marks = { unmarked: vi.fn().mockRejectedValue(new Error('down')), mark: vi.fn() };
  const [writes, onFailure] = [laterWrites(marks), vi.fn()];
  writes.note({ target: 't', madeAt: 2, method: 'PUT' }, onFailure);
  await expect(writes.flush()).rejects.toThrow('down');
  await expect(writes.flush()).rejects.toThrow('down');
  marks.unmarked.mockResolvedValue([letter]);
  await writes.close();
  expect([onFailure.mock.calls.length, marks.mark.mock.calls]).toEqual([1, [[[letter]]]]);
});

async function parkedInFile() {
  const path = temporaryPath();
  const deadLetters = sqliteDeadLetters(path);
  onTestFinished(() => deadLetters.close());
  const baseUrl = await serve((_, response) => response.end());
  const crm = aCrm(deadLetters, { baseUrl });
  await crm.write('/contacts/42', 'PUT', 'v1', 503);
  return { path, baseUrl, crm };
}

test('the last write of a script counts, though it closes nothing, and the command says so', async () => {
  const { path, baseUrl } = await parkedInFile();
  const script = `
    import { createClient } from 'ratepact/client';
    import { sqliteDeadLetters } from 'ratepact/sqlite';
    const api = createClient({ deadLetters: sqliteDeadLetters(${JSON.stringify(path)}), fetch: async () => new Response() });
    await api.fetch('${baseUrl}/contacts/42', { method: 'PUT', body: 'v2' });`;
  await promisify(execFile)(process.execPath, ['--input-type=module', '-e', script]);
  const dryRun = await runCli(['dlq', 'replay', path, '--dry-run']);
  expect(dryRun.stdout).toContain('Would replay 0 letters, and leave 1 waiting');
  expect((await runCli(['dlq', 'replay', path])).stdout).toMatch(/0 delivered, 1 failed.*superseded.*a later call/s);
});

test('a write through the relay counts', async () => {
  const { path, baseUrl, crm } = await parkedInFile();
  const { url, relay } = await relayFor({ url: baseUrl }, { deadLetters: path });
  expect((await ask(`${url}/contacts/42`, { method: 'PUT', body: 'v2' })).status).toBe(200);
  await relay.close();
  expect([await crm.api.replay(), crm.applied]).toEqual([{ delivered: 0, failed: 1, waiting: 0 }, []]);
});

test('a write that the relay has parked is not replayed by its caller too', async () => {
  const refuse = (_, response) => response.writeHead(429).end();
  const { url } = await relayFor(refuse, { deadLetters: temporaryPath(), retry: { retries: 0 } });
  const api = createClient({ name: 'crm', baseUrl: url, deadLetters: memoryDeadLetters(), logger: false });
  await api.fetch('/notes', { method: 'POST', body: 'note' });
  expect(await api.replay({ now: true })).toEqual({ delivered: 0, failed: 0, waiting: 1 });
});
