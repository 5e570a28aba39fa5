import { existsSync, writeFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { bullmqDeadLetters } from '../src/entries/bullmq.js';
import { sqliteDeadLetters } from '../src/entries/sqlite.js';
import { runWorkflow } from '../src/entries/workflow.js';
import { runCli } from './support/cli.mjs';
import { aLetter, temporaryPath } from './support/letters.js';
import { startRedis } from './support/redis.mjs';
import { serve } from './support/serve.js';

async function parked(letters) {
  const path = temporaryPath();
  const store = sqliteDeadLetters(path);
  onTestFinished(store.close);
  await Promise.all(letters.map(store.park));
  return { store, dlq: (action, ...args) => runCli(['dlq', action, path, ...args]) };
}

test('list tells an expired key from a spent quota and an outage, and show prints one letter', async () => {
  const record = aLetter({ name: 'enrich', record: { id: 7n, note: '\x1b[2J' }, failure: { status: 503 } });
  const { dlq } = await parked([
    aLetter({ failure: { status: 401 } }),
    aLetter({ failure: { cause: 'quota' } }),
    record,
  ]);
  const [list, filtered, shown] = await Promise.all([
    dlq('list'),
    dlq('list', '--cause', 'outage', '--before', '1h', '--json'),
    dlq('show', record.id),
  ]);
  expect(list.stdout).toMatch(/auth +now +key missing, expired[\s\S]+quota or credit spent[\s\S]+provider down/);
  expect(JSON.parse(filtered.stdout)).toMatchObject({
    total: 1,
    letters: [{ record: { id: { $: 'bigint', value: '7' } } }],
  });
  expect(shown.stdout).toMatch(/503[\s\S]+id: 7n/);
  expect(list.stdout + shown.stdout).not.toContain('\x1b');
});

test('replay sends what is due with fresh credentials, for clients and workflows', async () => {
  const seen = [];
  const origin = await serve((request, response) => {
    seen.push(request.headers.authorization);
    response.writeHead(request.headers.authorization ? 200 : 401).end();
  });
  const request = { method: 'POST', url: `${origin}/contacts`, headers: {}, body: '{}' };
  const { dlq, store } = await parked([
    aLetter({ request }),
    aLetter({ request, failure: { uncertain: true } }),
    aLetter({ request, now: Date.now(), failure: { retryAfterMs: 3_600_000 } }),
    aLetter({ name: 'enrich', record: 1, steps: [] }),
  ]);
  const module = temporaryPath('clients.mjs');
  writeFileSync(
    module,
    `import { createClient } from '${new URL('../dist/client.js', import.meta.url)}';
     export const crm = createClient({ name: 'crm', baseUrl: '${origin}', headers: { authorization: 'fresh' } });
     export const workflows = { enrich: (record, step) => step('a', () => record) };
     setInterval(() => {}, 1000);`,
  );

  const [dry, orphaned] = await Promise.all([dlq('replay', '--dry-run'), dlq('replay')]);
  expect(dry.stdout).toContain('Would replay 2 letters, and leave 2 waiting');
  expect(orphaned).toMatchObject({ code: 2, stderr: expect.stringContaining('workflows = { enrich }') });
  expect(await dlq('replay', '--name', 'crm')).toMatchObject({
    code: 1,
    stdout: expect.stringContaining('Pass --client'),
  });
  const { code, stdout } = await dlq('replay', '--client', module, '--json');
  expect([code, JSON.parse(stdout)]).toMatchObject([0, { delivered: 2, failed: 0, waiting: 2 }]);
  expect(seen).toEqual([undefined, 'fresh']);
  expect(await store.list()).toHaveLength(2);
});

test('drop deletes nothing without ids or --all, or with one wrong id', async () => {
  const letters = [aLetter(), aLetter({ key: 'a' }), aLetter({ key: 'b' })];
  const { dlq, store } = await parked(letters);
  const harmless = [
    ['--key', 'a'],
    [letters[0].id, 'typo'],
    ['--all', '--cause', 'outgae'],
    ['--all', '--dry-run'],
    ['--all', '--key', ''],
  ];
  const results = await Promise.all(harmless.map((args) => dlq('drop', ...args)));
  expect(results.map(({ code }) => code)).toEqual([2, 2, 2, 0, 0]);
  expect(await store.list()).toHaveLength(3);
  await Promise.all([dlq('drop', letters[0].id), dlq('drop', '--all', '--key', 'a')]);
  expect(await store.list()).toEqual([letters[2]]);
});

test('replay sends a letter that is not due if it is named, or with --now', async () => {
  const request = { method: 'PUT', url: await serve((_, response) => response.end()), headers: {} };
  const later = (failure) => aLetter({ request, now: Date.now(), failure: { retryAfterMs: 3_600_000, ...failure } });
  const letters = [later(), later(), later({ uncertain: true })];
  const { dlq, store } = await parked(letters);
  const [named, doubtful] = await Promise.all([dlq('replay', letters[0].id), dlq('replay', letters[2].id)]);
  expect([named.code, doubtful.code, await store.list()]).toEqual([0, 1, letters.slice(1)]);
  await dlq('replay', '--now');
  expect(await store.list()).toEqual(letters.slice(2));
});

test('a dry run does not count the letters that an older one holds back', async () => {
  const put = (url, madeAt, failure) => aLetter({ request: { method: 'PUT', url, headers: {} }, madeAt, failure });
  const letters = [put('/a', 1), put('/a', 2, { uncertain: true }), put('/a', 3), put('/b', 4), put('/b', 5)];
  const ids = letters.map(({ id }) => id);
  const { dlq } = await parked(letters);
  const reports = await Promise.all([[], [ids[4]]].map((named) => dlq('replay', ...named, '--dry-run', '--json')));
  expect(reports.map(({ stdout }) => JSON.parse(stdout))).toEqual([
    { wouldReplay: 3, waiting: 2, ids: [ids[0], ids[3], ids[4]] },
    { wouldReplay: 0, waiting: 1, ids: [] },
  ]);
});

test('a named letter that is held back names the one that it waits for', async () => {
  const request = { method: 'PUT', url: await serve((_, response) => response.end()), headers: {} };
  const [older, newer] = [1, 2].map((madeAt) => aLetter({ request, madeAt, failure: { status: 429 } }));
  const { dlq } = await parked([older, newer]);
  for (const { stdout } of await Promise.all([dlq('replay', newer.id), dlq('show', newer.id)])) {
    expect(stdout).toContain(`replay or drop ${older.id} first`);
    expect(stdout).not.toContain('replay when due');
  }
});

test('list shows an unfinished run, and drop forgets it', async () => {
  const { dlq, store } = await parked([]);
  for await (const _ of runWorkflow([1], String, { name: 'sync', run: 'june', id: String, deadLetters: store })) break;
  const [{ id }] = await store.runs.list();
  const [list, mistyped, shown] = await Promise.all([dlq('list'), dlq('drop', '--run', 'typo'), dlq('show', id)]);
  expect(shown.stderr).toContain(`${id} is an unfinished run`);
  expect([list.stdout, mistyped.code]).toEqual([
    expect.stringMatching(`${id} +sync \\(june\\) .* 1 +0 +The run was stopped`),
    2,
  ]);
  expect([(await dlq('drop', '--run', id)).code, await store.runs.list()]).toEqual([0, []]);
});

test('list does not say that a process died if its store may have failed', async () => {
  const path = temporaryPath();
  const deadLetters = sqliteDeadLetters(path, { lease: '100ms' });
  const run = runWorkflow([1], deadLetters.close, { name: 'sync', id: String, deadLetters });
  await expect(run.next()).rejects.toThrow('Could not journal the run');
  const listed = async () => (await runCli(['dlq', 'list', path])).stdout;
  await expect.poll(listed, { timeout: 20_000 }).toContain('or could not write to this store');
});

test('a mistyped path is an error, and no new database', async () => {
  const path = temporaryPath();
  expect(await runCli(['dlq', 'list', path])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('no such file'),
  });
  expect(existsSync(path)).toBe(false);
});

test('reads letters in Redis too', async () => {
  const redis = await startRedis();
  onTestFinished(redis.stop);
  await bullmqDeadLetters(redis.url, { prefix: 'ours' }).park(aLetter());
  const { stdout } = await runCli(['dlq', 'list', redis.url, '--prefix', 'ours', '--json']);
  expect(JSON.parse(stdout).total).toBe(1);
});

test('replay says when another replay holds a due record', async () => {
  const { dlq, store } = await parked([aLetter({ name: 'enrich', record: 1, steps: [] })]);
  const module = temporaryPath('clients.mjs');
  writeFileSync(module, "export const workflows = { enrich() { throw new Error('down'); } };");
  const claim = { filter: { name: 'enrich', kind: 'record' }, now: Date.now(), unattended: false, batch: 1 };
  for await (const lease of store.claim(claim)) {
    expect((await dlq('replay', '--client', module)).stdout).toMatch(/1 waiting[\s\S]+another replay holds/);
    await lease.release();
    break;
  }
  const { stdout } = await dlq('replay', '--client', module);
  expect(stdout).toContain('1 failed');
  expect(stdout).not.toContain('another replay');
});
