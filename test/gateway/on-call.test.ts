import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import cors from 'cors';
import express from 'express';
import { beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { doneInWords, standingOf } from '../../src/admin/wording.js';
import { digest } from '../../src/core/digest.js';
import { createAdmin } from '../../src/entries/admin.js';
import { rateLimit } from '../../src/entries/express.js';
import { RefusalLog } from '../../src/gateway/refusal-log.js';
import { memoryStore } from '../../src/stores/memory/memory-store.js';
import { manualClock } from '../../src/testing/manual-clock.js';
import { runCli } from '../support/cli.mjs';
import { send, statusesOf, times } from '../support/guarded.js';
import { startRedis } from '../support/redis.mjs';
import { serve } from '../support/serve.js';
import { bareGuard } from '../support/stores/controls-contract.js';
import { echo, eventually, gatewayFor } from './setup.js';

const token = 'a-long-enough-token';
const admin = { listen: 0, token };
const api = { name: 'api', by: 'header:key', limit: ['2/h', '100/month'], plans: { pro: ['5/h', '900/month'] } };
const hashOf = (key) => `sha256:${digest(key)}`;
const cellsOf = (table) => table.match(/.+/g).map((line) => line.split(/ {2,}/));
const calls = (url, ...keys) =>
  statusesOf(
    url,
    keys.flat().map((key) => ({ key })),
  );

async function ask(url, call, body, headers = {}) {
  const usual = { authorization: `Bearer ${token}`, 'content-type': 'application/json' };
  const answer = await send(url, `${new URL(url).pathname.replace(/\/$/, '')}/api/${call}`, {
    method: 'POST',
    body: JSON.stringify(body),
    ...usual,
    ...headers,
  });
  return {
    status: answer.status,
    ...(call === 'usage' && answer.status === 200 ? { text: answer.body } : JSON.parse(answer.body)),
  };
}

let lines = [];
beforeEach(() => {
  lines = [];
  const log = vi.spyOn(console, 'log').mockImplementation((line) => lines.push(line));
  return () => log.mockRestore();
});
const logged = (type) => lines.map((line) => JSON.parse(line)).filter((event) => event.type === type);

function folder() {
  const path = mkdtempSync(join(tmpdir(), 'ratepact-'));
  onTestFinished(() => rmSync(path, { recursive: true }));
  return path;
}

test('controls made at one gateway hold at the other a second later, and after both restart; an outage fails them', async () => {
  const redis = await startRedis();
  onTestFinished(() => redis.stop());
  const start = () => gatewayFor(echo, { rules: [api], admin, store: { url: redis.url, timeout: '10s' } });
  const [one, other] = await Promise.all([start(), start()]);
  await calls(other.url, times(3, 'reset'), times(3, 'raised'), 'blocked');
  await ask(one.adminUrl, 'block', { key: 'pardoned', for: '1h' });
  await eventually(async () => expect(await calls(other.url, 'pardoned')).toEqual([429]));
  await ask(one.adminUrl, 'block', { key: 'blocked', for: '1h' });
  await ask(one.adminUrl, 'unblock', { key: 'pardoned' });
  await ask(one.adminUrl, 'reset', { key: 'reset' });
  await ask(one.adminUrl, 'raise', { key: 'raised', limit: '4/h', for: '1h' });
  await sleep(1000);
  expect(await calls(other.url, 'blocked', 'reset', 'raised')).toEqual([429, 200, 200]);
  expect((await ask(other.adminUrl, 'show', { key: 'pardoned' })).blocked).toBe(false);

  await Promise.all([one.gateway.close(), other.gateway.close()]);
  const again = await start();
  expect(await calls(again.url, 'blocked', 'reset', 'raised', 'raised')).toEqual([429, 200, 200, 429]);
  expect((await ask(again.adminUrl, 'show', { key: 'pardoned' })).blocked).toBe(false);

  await redis.stop();
  for (const call of ['show', 'unblock', 'reset'])
    expect(await ask(again.adminUrl, call, { key: 'blocked' })).toMatchObject({
      status: 503,
      detail: expect.stringMatching(/unavailable/),
    });
  expect(await calls(again.url, 'blocked')).toEqual([429]);
}, 60_000);

test('without a shared store, blocks and the list of a quota outlast a restart', async () => {
  const policy = { rules: [api], admin, store: { file: join(folder(), 'quotas') } };
  const first = await gatewayFor(echo, policy);
  await calls(first.url, 'a', 'a', 'b');
  await ask(first.adminUrl, 'block', { key: 'c', for: '1h' });
  await first.gateway.close();
  const { url, adminUrl } = await gatewayFor(echo, policy);
  expect(await calls(url, 'c', 'b')).toEqual([429, 200]);
  const rows = (await ask(adminUrl, 'usage', {})).text
    .trim()
    .split(/\n+/)
    .map((line) => JSON.parse(line));
  expect(rows).toMatchObject([{ key: hashOf('b'), used: 2 }, { key: hashOf('a'), used: 2 }, { end: true }]);
  expect((await ask(adminUrl, 'show', { key: hashOf('a') })).rules[0].limits[1].used).toBe(2);
});

test('show gives plans, usage, exceptions, blocks and refusals, by key, hash or address, and never a key', async () => {
  const login = {
    name: 'login',
    match: '/login',
    by: ['ip', 'header:user'],
    limit: '1/h',
    block: { after: 1, for: '2h' },
  };
  const clients = [
    { key: 'k_secret', plan: 'pro' },
    { key: 'k_secret', limit: '3/h', rule: 'api' },
  ];
  const { url, adminUrl } = await gatewayFor(echo, { rules: [{ ...api, except: '/login' }, login], clients, admin });
  await calls(url, times(5, 'k_secret'));
  await statusesOf(url, times(3, { path: '/login', user: 'ann' }));
  const report = await ask(adminUrl, 'show', { key: ' k_secret\n' });
  expect(report).toMatchObject({
    key: hashOf('k_secret'),
    blocked: false,
    rules: [
      {
        name: 'api',
        plan: 'pro',
        exceptions: ['3 requests per hour'],
        limits: [{ used: 3, allowed: false }, { limit: 900 }],
      },
    ],
    refusals: [{ rule: 'api', cause: 'refused', limit: '3/h', count: 2, address: '127.0.0.1' }],
  });
  expect(JSON.stringify(report)).not.toContain('k_secret');
  expect((await ask(adminUrl, 'show', { key: report.key })).rules).toMatchObject([
    { plan: 'pro', limits: [{ used: 3 }, {}] },
  ]);

  // One part of a key is enough for a caller who was refused here.
  for (const key of ['ann', '127.0.0.1'])
    expect(await ask(adminUrl, 'show', { key })).toMatchObject({
      blocked: true,
      blocks: [{ by: 'rule', rule: 'login' }],
    });
  expect((await ask(adminUrl, 'unblock', { key: 'ann' })).blocked).toBe(false);
  await ask(adminUrl, 'reset', { key: 'ann', rule: 'login', reason: 'Forgot\n\u202eit' });
  expect(await statusesOf(url, [{ path: '/login', user: 'ann' }])).toEqual([200]);
  expect(logged('control')).toMatchObject([{ action: 'unblock' }, { action: 'reset', reason: 'Forgot\n\u202eit' }]);
  expect(lines.join()).not.toMatch(/[\n\u202e]|k_secret|"ann"/);
});

test('a reset lets a caller through, and erases what is billed only if asked to', async () => {
  const { url, adminUrl } = await gatewayFor(echo, { rules: [api], admin });
  await calls(url, times(3, 'k'));
  await ask(adminUrl, 'reset', { key: 'k' });
  expect(await calls(url, 'k')).toEqual([200]);
  expect((await ask(adminUrl, 'usage', {})).text).toContain('"used":3');
  expect((await ask(adminUrl, 'reset', { key: 'k', quotas: 'no' })).status).toBe(400);
  await ask(adminUrl, 'reset', { key: 'k', quotas: true });
  expect((await ask(adminUrl, 'usage', {})).text).not.toContain('"used"');
  expect(logged('control').map(({ quotas }) => quotas)).toEqual([false, true]);
});

test('show claims no more than it knows of a plan, or of a key of several parts', async () => {
  const pair = { name: 'pair', match: '/pair', by: ['ip', 'header:key'], limit: '1/h' };
  const rules = [{ ...api, plans: { ...api.plans, trial: '1/h' } }, pair];
  const { url, adminUrl } = await gatewayFor(echo, { plan: 'header:plan', rules, admin });
  await statusesOf(url, [...times(3, { key: 'rich', plan: 'pro' }), ...times(3, { key: 'poor' }), { key: 'new' }]);
  const standing = async (key, more) => standingOf(await ask(adminUrl, 'show', { key, ...more })).text;
  expect(await standing('rich')).toBe('Depends on its plan: at the limit of api unless that is pro');
  expect(await standing('new')).toBe('Depends on its plan: at the limit of api if that is trial');
  expect(await standing('poor')).toBe('At the limit of api');
  expect(await standing('rich', { plan: 'pro' })).toBe('Not known under pair; within its other limits');
  expect(await standing(['127.0.0.1', 'rich'])).toBe('Within its limits');
});

test('a slip that would change nothing for the caller is refused', async () => {
  const rules = [
    { ...api, match: '/api' },
    { name: 'pair', match: '/pair', by: ['ip', 'header:key'], limit: '1/h' },
    { name: 'claims', match: '/claims', by: 'jwt:sub', limit: '1/h' },
    { name: 'users', match: '/users', by: 'header:user', limit: '1/h' },
  ];
  const { url, adminUrl } = await gatewayFor(echo, { jwt: { secret: 's'.repeat(32) }, rules, admin });
  const detail = async (call, body) => (await ask(adminUrl, call, { for: '1h', ...body })).detail;
  for (const key of [['192.0.2.8', '192.0.2.9'], ['192.0.2.0', '/24'], '192.0.2.0 /24', '192.0.2.8, 2001:db8::1'])
    expect(await detail('block', { key })).toContain('one address at a time');
  expect(await detail('block', { key: 'Bearer eyJhbGciOiJIUzI1NiJ9.e30.c2ln' })).toContain('"sub" claim');
  await statusesOf(url, [{ path: '/users', user: 'ann' }]);
  expect(await detail('raise', { key: 'ann', limit: '9/h' })).toMatch(/only api, .* used only users/);
  expect(logged('control')).toEqual([]);
  await ask(adminUrl, 'raise', { key: 'ann', limit: '9/h', for: '1h', rule: 'users' });
  expect(await statusesOf(url, [{ path: '/users', user: 'ann' }])).toEqual([200]);
});

test('no change is reported as done while the caller is left as it was', async () => {
  const pair = { name: 'pair', by: ['header:key', 'header:user'], limit: '1/h' };
  const { url, adminUrl } = await gatewayFor(echo, {
    rules: [pair, { ...pair, name: 'one', by: 'header:user', match: '/one' }],
    admin,
  });
  await statusesOf(url, times(2, { key: 'acme', user: 'ann' }));
  const raise = (key, limit) => ask(adminUrl, 'raise', { key, limit, for: '1h' });
  expect((await raise('acme', '900/day')).detail).toMatch(/raise none.*1\/h/);
  expect((await raise('ann', '9/h')).detail).toMatch(/give each part/);
  expect((await raise('acme', '9/h')).status).toBe(200);
  const words = async (call, key) => {
    const answer = await ask(adminUrl, call, { key });
    return doneInWords(answer.done, answer);
  };
  expect(await words('reset', 'bob')).toMatch(/But any usage under pair stays/);
  expect(await words('reset', 'ann')).toBe('Reset, except for calendar quotas.');
  for (const key of ['192.0.2.52', '2001:db8::1']) await ask(adminUrl, 'block', { key, for: '1h' });
  for (const range of ['192.0.2.48/28', '2001:db8::/32']) expect(await words('unblock', range)).toMatch(/remains/);
  expect((await ask(adminUrl, 'show', { key: '192.0.2.0/28' })).blocked).toBe(false);
});

test('the search box takes the parts of a key on one line', async () => {
  const pair = { name: 'pair', by: ['ip', 'header:key'], limit: '1/h' };
  const { url, adminUrl } = await gatewayFor(echo, { rules: [pair], admin });
  await calls(url, 'ann', 'bob lee');
  const headers = { authorization: `Bearer ${token}`, 'content-type': 'application/json', accept: 'text/html' };
  for (const key of ['127.0.0.1 ann', '127.0.0.1 "bob lee"']) {
    const { body } = await send(adminUrl, '/api/show', { method: 'POST', body: JSON.stringify({ key }), ...headers });
    expect(body).toContain('At the limit of pair');
  }
});

test("show tells a customer who is barred by its address's bad keys", async () => {
  const rejecting = (_, response) => response.writeHead(401).end();
  const { url, adminUrl } = await gatewayFor(rejecting, { rules: [{ ...api, badKeys: '1/h' }], admin });
  expect(await calls(url, 'bad', 'customer')).toEqual([401, 429]);
  expect(await ask(adminUrl, 'show', { key: 'customer' })).toMatchObject({
    blocks: [{ by: 'bad-keys', key: '127.0.0.1' }],
    refusals: [{ cause: 'bad-keys' }],
  });
  expect(await ask(adminUrl, 'show', { key: 'other' })).toMatchObject({ blocks: [], refusals: [] });
});

test('usage by keys takes the parts of a key, and leaves no quota out unnoticed', async () => {
  const seats = { name: 'seats', by: ['header:key', 'header:user'], limit: '9/month' };
  const { url, adminUrl } = await gatewayFor(echo, { rules: [api, seats], admin });
  await statusesOf(url, [{ key: 'acme', user: 'ann' }]);
  expect((await ask(adminUrl, 'usage', { keys: ['acme'] })).detail).toContain('header:key + header:user');
  expect((await ask(adminUrl, 'usage', { keys: ['acme\tann'], rule: 'seats' })).text).toContain('"used":1');
});

test('nothing is changed without the token, from another origin, or by bad input', async () => {
  const open = await gatewayFor(echo, { rules: [api] }, { admin: '0' });
  const block = { key: 'k', for: '1h' };
  for (const call of ['block', 'unblock', 'raise', 'unraise', 'reset'])
    expect(await ask(open.adminUrl, call, { key: 'k' })).toMatchObject({
      status: 403,
      detail: expect.stringMatching(/need a token/),
    });
  expect((await ask(open.adminUrl, 'show', { key: 'k' })).status).toBe(200);
  expect((await ask(open.adminUrl, 'show', { key: 'k' }, { host: 'other.example' })).status).toBe(403);

  const { url, adminUrl } = await gatewayFor(echo, { rules: [api], admin });
  const refusals = [
    [401, block, { authorization: '' }],
    [401, block, { authorization: 'Basic %' }],
    [403, block, { origin: 'http://other.example' }],
    [403, block, { origin: 'null' }],
    [403, block, { 'sec-fetch-site': 'same-site', origin: adminUrl }],
    [415, block, { 'content-type': 'text/plain' }],
    [405, block, { method: 'PUT' }],
    [400, block, { body: '{"key":' }],
    [400, 'k'],
    [400, { key: 'k' }],
    [400, { ...block, rule: 'apu' }],
    [400, { ...block, limit: '1/h' }],
    [400, { ...block, key: { toString: 1 } }],
  ];
  for (const [status, body, headers] of refusals)
    expect([body, headers, (await ask(adminUrl, 'block', body, headers)).status]).toEqual([body, headers, status]);
  expect([await calls(url, 'k'), logged('control')]).toEqual([[200], []]);
});

describe('the commands', () => {
  async function setUp(rules) {
    const { url, adminUrl } = await gatewayFor(echo, { rules, admin });
    const run = (args, { input, env } = {}) =>
      runCli([...args, '--admin', adminUrl], { input, env: { RATEPACT_ADMIN_TOKEN: token, ...env } });
    return { url, run };
  }

  test('caller blocks, raises and shows, and names what is wrong', async () => {
    const { url, run } = await setUp([api]);
    await calls(url, times(3, 'k'));
    const [reset, raised, blocked, ...failures] = await Promise.all([
      run(['caller', 'reset', 'idle', '--quotas']),
      run(['caller', 'raise', 'vip', '--limit', '7/h', '--for', '1h', '--json']),
      run(['caller', 'block', '-', '--for', '1h', '--reason', 'a\x1b[2Jb'], { input: '\ufeffk\r\n' }),
      run(['caller', 'block', 'other']),
      run(['caller', 'show', 'k'], { env: { RATEPACT_ADMIN_TOKEN: 'wrong' } }),
      runCli(['caller', 'show', 'k', '--admin', url]),
    ]);
    expect(reset.stdout).toContain('Reset, with calendar quotas.');
    expect(JSON.parse(raised.stdout)).toMatchObject({
      done: { rules: ['api'] },
      blocked: false,
      rules: [{ name: 'api', plan: 'default', limits: [{ limit: 7 }, { limit: 100 }] }],
    });
    expect(blocked.stdout).toMatch(
      /Blocked by an operator until .* UTC: a\\u001b\[2Jb.*api +default +2\/h +2 +0 +next request in.*Over the limit \(2\/h\)/s,
    );
    expect(failures.map(({ code, stderr }) => `${code} ${stderr}`)).toEqual(
      [/^2 .*end is missing/, /^2 .*TOKEN was refused/, /^2 .*is not the admin listener/].map((text) =>
        expect.stringMatching(text),
      ),
    );
  }, 60_000);

  test('usage prints a table, JSON and CSV without formulas, and names the keys that it is given', async () => {
    const { url, run } = await setUp([
      { ...api, name: '=a,"b"' },
      { name: 'burst', limit: '99/h' },
    ]);
    await calls(url, 'a', 'a', '@b');
    const keys = join(folder(), 'keys.csv');
    writeFileSync(keys, `\ufeff"@b"\r\n\r\n${times(450, (index) => `idle${index}`).join('\r\n')}\r\n@b`);
    const [text, json, csv, previous, wrong] = await Promise.all(
      [[], ['--json'], ['--csv', '--keys', keys], ['--period', 'previous', '--json'], ['--rule', 'burst']].map(
        (flags) => run(['usage', ...flags]),
      ),
    );
    expect(cellsOf(text.stdout).map((cells) => cells.slice(2))).toEqual([
      ['Used', 'Unit', 'Rule', 'Key'],
      ['2', 'requests', '=a,"b"', hashOf('a')],
      ['1', 'requests', '=a,"b"', hashOf('@b')],
    ]);
    expect(JSON.parse(json.stdout)).toMatchObject([
      { key: hashOf('a'), used: 2 },
      { key: hashOf('@b'), used: 1 },
    ]);
    const rows = csv.stdout.trim().split('\n');
    expect([rows.length, rows[0]]).toEqual([452, 'rule,key,used,unit,from,until']);
    expect(rows[1]).toMatch(/^"'=a,""b""",'@b,1,requests,\d{4}-\d\d-01T00:00:00.000Z,/);
    expect(JSON.parse(previous.stdout)).toEqual([]);
    expect(wrong).toMatchObject({ code: 2, stdout: '', stderr: expect.stringContaining('only a calendar quota') });
  }, 60_000);

  test('the table of usage has one heading, however many quotas there are', async () => {
    const { url, run } = await setUp([api, { name: 'all', by: 'header:key', limit: '5000/month' }]);
    await calls(url, 'a', 'a');
    const keys = join(folder(), 'keys.txt');
    writeFileSync(keys, 'a\nb\n');
    const month = expect.stringMatching(/^\d{4}-\d\d-01T00:00Z$/);
    expect(cellsOf((await run(['usage', '--keys', keys])).stdout)).toEqual([
      ['From', 'Until', 'Used', 'Unit', 'Rule', 'Key'],
      [month, month, '2', 'requests', 'api', 'a'],
      [month, month, '2', 'requests', 'all', 'a'],
      [month, month, '0', 'requests', 'api', 'b'],
      [month, month, '0', 'requests', 'all', 'b'],
    ]);
  }, 60_000);

  test('usage fails if callers are missing', async () => {
    const guard = bareGuard({ rules: [api] }, { store: memoryStore({ maxKeys: 4 }) });
    await guard.statuses(times(20, (index) => ({ key: `k${index}` })));
    const url = await serve(createAdmin(guard, { token }).node);
    const { code, stderr } = await runCli(['usage', '--csv', '--admin', url], { env: { RATEPACT_ADMIN_TOKEN: token } });
    expect([code, stderr]).toEqual([2, expect.stringMatching(/not complete.*maxKeys/)]);
  }, 60_000);
});

test('middleware mounts the same handler, behind a body parser and open CORS or as a fetch handler', async () => {
  const guard = rateLimit({ rules: [api] }, { store: memoryStore() });
  expect(() => createAdmin(guard)).toThrow('token');
  expect(() => createAdmin({}, { token })).toThrow('rateLimit()');
  const changes = [];
  const handlers = createAdmin(guard, { token, log: (event) => changes.push(event) });
  const app = express()
    .use(cors({ origin: true, credentials: true }), express.json())
    .use('/ops', handlers.node);
  const url = await serve(app.use(guard, (_, response) => response.end()));
  const block = { key: 'k', for: '1h', reason: 'abuse' };
  expect((await ask(`${url}/ops`, 'block', block, { origin: 'http://other.example' })).status).toBe(403);
  expect(await ask(`${url}/ops`, 'block', block)).toMatchObject({ status: 200, blocked: true });
  expect([await calls(url, 'k', 'other'), changes]).toMatchObject([[429, 200], [{ action: 'block', reason: 'abuse' }]]);

  const headers = { authorization: `Bearer ${token}`, 'content-type': 'application/json' };
  const fetched = async (path, init) =>
    (await handlers.fetch(new Request(`http://app.test${path}`, { headers, ...init }))).text();
  expect(await fetched('/ops')).toContain('Blocked by an operator');
  expect(await fetched('/ops/api/usage', { method: 'POST', body: '{}' })).toMatch(/"used":1.*"end":true/s);
});

describe('the log of refusals', () => {
  test('has hashed keys, and can be turned off', async () => {
    for (const logRefusals of [undefined, false]) {
      const { url, gateway } = await gatewayFor(echo, { rules: [api], logRefusals });
      await calls(url, times(5, 'k_secret'));
      await gateway.close();
    }
    expect(logged('refusals')[0]).toMatchObject({
      key: hashOf('k_secret'),
      rule: 'api',
      cause: 'refused',
      limit: '2/h',
    });
    expect(logged('refusals').reduce((sum, { count }) => sum + count, 0)).toBe(3);
  });

  test('has one line a minute for a caller and a bounded number for a flood, and counts every refusal', async () => {
    const clock = manualClock(0);
    const { guard } = bareGuard({ rules: [{ by: 'header:key', limit: '1/day', badKeys: false }] }, { clock });
    const written = [];
    const log = new RefusalLog(guard.lookups()[0].refusals, (line) => written.push(line));
    for (let second = 0; second < 120; second++) {
      for (const key of [...times(9, 'steady'), ...times(200, (index) => `${second} ${index >> 1}`)])
        guard.check({ key });
      log.flush(clock.now());
      await clock.advance('1s');
    }
    expect(written.filter(({ key }) => key === hashOf('steady')).map(({ count }) => count)).toEqual([8, 540]);
    expect(written.length).toBeLessThanOrEqual(2 * 101);
    log.flush(clock.now(), true);
    expect(written.reduce((sum, { count }) => sum + count, 0)).toBe(guard.controls.stats().refused);
  });
});
