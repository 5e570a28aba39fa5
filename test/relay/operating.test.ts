// biome-ignore-all lint/suspicious/noTemplateCurlyInString: files name variables in this way.
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import https from 'node:https';
import { dirname } from 'node:path';
import Ajv from 'ajv';
import { expect, onTestFinished, test } from 'vitest';
import { checkRelayFile } from '../../src/relay/check.js';
import { API_KEYS } from '../../src/relay/config/apis.js';
import { RELAY_KEYS } from '../../src/relay/config/setup.js';
import { echo, eventually, newCertificate, policyFile } from '../gateway/setup.js';
import { runCli, startGateway } from '../support/cli.mjs';
import { always, startFake } from '../support/client.js';
import { serve } from '../support/serve.js';
import { ask, CHAT, relayFor, relayOf } from './setup.js';

const SOON = { headers: { 'ratepact-deadline': '5s' } };

async function startCommand(args, options = {}) {
  const relay = await startGateway(args, { command: 'relay', ...options });
  onTestFinished(() => relay.stop());
  return relay;
}

test('one URL on the command line is relayed without a name in the path', async () => {
  const { url } = await startCommand([`${await serve(echo)}/v1/`, '--limit', '1/h']);
  expect((await ask(`${url}/models`)).json().url).toBe('/v1/models');
  expect((await ask(url, SOON)).status).toBe(429);
});

test('a saved file is reloaded, and a signal finishes what is in flight and parks what waits', async () => {
  const held = [];
  const baseUrl = await serve((_, response) => held.push(response));
  const file = policyFile({ apis: { old: baseUrl } });
  const deadLetters = `${dirname(file)}/letters.db`;
  const { url, adminUrl, until, stop } = await startCommand([file, '--admin', '0']);
  writeFileSync(file, JSON.stringify({ apis: { api: { baseUrl, limit: '1/h', deadLetters } } }));
  await until(/Reloaded/);
  const inFlight = ask(`${url}/api`);
  await eventually(() => expect(held).toHaveLength(1));
  const waiting = ask(`${url}/api`, { body: 'work' });
  await eventually(async () =>
    expect((await ask(`${adminUrl}/metrics`)).text).toContain('client_queued{name="api"} 1'),
  );
  const exit = stop('SIGTERM');
  await until(/Finishing/);
  expect((await ask(`${adminUrl}/healthz`)).status).toBe(503);
  expect(await waiting).toMatchObject({ status: 503, headers: { 'ratepact-dead-letter': expect.any(String) } });
  held[0].end('done');
  expect([(await inFlight).text, await exit]).toEqual(['done', 0]);
});

test('a broken file is reported, and the relay goes on with the settings that it had', async () => {
  const file = policyFile({ apis: { api: await serve(echo) } });
  const { url, until } = await startCommand([file]);
  writeFileSync(file, 'apis: { api: nowhere }');
  await until(/Not reloaded, the previous settings stay.*apis\.api: Invalid baseUrl/);
  expect((await ask(`${url}/api`)).status).toBe(200);
});

test('a reload keeps usage, and moves waiting calls to the new settings', async () => {
  const { url, config, rewrite, stats } = await relayFor(echo, { limit: '1/h', headers: { 'x-version': 'old' } });
  const changed = (options) => rewrite({ apis: { api: { ...config.apis.api, ...options } } });
  await ask(url);
  await changed({ headers: { 'x-version': 'new' } });
  expect((await ask(url, SOON)).status).toBe(429);
  const waiting = ask(url, { body: 'kept' });
  await eventually(() => expect(stats().queued).toBe(1));
  await changed({ limit: '5/h', headers: { 'x-version': 'newest' } });
  expect((await waiting).json()).toMatchObject({ body: 'kept', headers: { 'x-version': 'newest' } });
});

test('a reload leaves what an unchanged API has learned, and a broken file changes nothing', async () => {
  const upstream = await startFake({ limit: '1/h' });
  const { url, config, rewrite } = await relayFor(upstream);
  await ask(url);
  expect(await rewrite({ timeout: '1min', apis: { ...config.apis, more: upstream.url } })).toEqual(['timeout']);
  await expect(rewrite({ apis: { api: 'nowhere' } })).rejects.toThrow(/apis.api: Invalid baseUrl/);
  expect([(await ask(url, SOON)).status, upstream.requests.length]).toEqual([429, 1]);
});

test.each(['127.0.0.1', 'localhost'])('an API at %s that is the relay itself is refused', async (host) => {
  const { origin, rewrite } = await relayFor(echo);
  await expect(rewrite({ apis: { api: origin.replace('127.0.0.1', host) } })).rejects.toThrow('would call itself');
});

test('an API is reached over HTTPS only if its certificate is trusted', async () => {
  const { cert, key } = newCertificate();
  const server = https.createServer({ cert: readFileSync(cert), key: readFileSync(key) }, echo);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const baseUrl = `https://127.0.0.1:${server.address().port}`;
  const trusting = await startCommand([baseUrl], { env: { NODE_EXTRA_CA_CERTS: cert } });
  expect((await ask(`${trusting.url}/models`)).json().url).toBe('/models');
  const refusal = await ask((await relayFor({ url: baseUrl })).url);
  expect([refusal.status, refusal.text]).toEqual([502, expect.stringContaining('SELF_SIGNED_CERT')]);
});

test('the admin pages show what was learned and what waits, and no credential', async () => {
  const [good, revoked] = [
    await startFake({ limit: '2/h', dialect: 'draft-8' }),
    await startFake({ faults: always(401) }),
  ];
  const pool = Object.entries({ '<b>': revoked, good }).map(([name, { url }]) => ({
    name,
    baseUrl: url,
    headers: { authorization: 'Bearer secret' },
    query: { key: 'secret' },
  }));
  const { url, adminUrl, stats, logged } = await relayOf({ admin: 0, apis: { api: { pool, maxWait: '2h' } } });
  const chat = () => ask(`${url}/chat/completions?q=secret`, { body: JSON.stringify({ ...CHAT, model: 'model-a' }) });
  await chat();
  await chat();
  chat().catch(() => {});
  await eventually(() => expect(stats().queued).toBe(1));
  const [page, metrics] = [(await ask(adminUrl)).text, (await ask(`${adminUrl}/metrics`)).text];
  for (const text of [
    '&#60;b&#62;',
    'Left out: not authorised',
    'good · model-a',
    '2 requests per 1h',
    'the provider advertises',
    'next in',
  ]) {
    expect(page).toContain(text);
  }
  expect(metrics).toContain('ratepact_client_member_up{name="api",member="<b>"} 0');
  expect(metrics).toContain('ratepact_relay_waiting 1');
  expect(page + metrics + logged.mock.calls).not.toContain('secret');
  expect((await ask(`${adminUrl}/healthz`)).json()).toEqual({ status: 'ok', store: 'up' });
});

test('a missing file is not called a policy', async () => {
  await expect(checkRelayFile('missing.yaml')).rejects.toThrow('Cannot read the file missing.yaml: ENOENT');
});

test('check shows each API, and no credential', async () => {
  const file = policyFile(
    'apis:\n  crm: { baseUrl: https://crm.test, limit: 5/s, headers: { authorization: "Bearer ${KEY}" } }',
  );
  const { code, stdout } = await runCli(['check', file], { env: { KEY: 'secret' } });
  expect([code, stdout]).toEqual([
    0,
    expect.stringMatching(/valid: 1 API\..*\/crm +- +https:\/\/crm.test +the file's +5\/s +no\n$/s),
  ]);
});

test.each([
  ['apis:', /line 1: Name the APIs/],
  ['apis: { a: https://a.test }\nlisen: 1', /line 2: .*did you mean "listen"/],
  ['apis:\n  a/b: https://a.test', /line 2: apis.a\/b: Its name/],
  ['apis:\n  a:\n    limit: 5/s', /line 2: apis.a: Give it a URL/],
  ['apis:\n  a:\n    baseURL: https://a.test', /line 3: .*did you mean "baseUrl"/],
  ['apis:\n  a: https://user:secret@a.test', /line 2: apis.a: Invalid baseUrl/],
  ['apis:\n  a: a.test/bot123456:secret-0123456789abcdefghij', /line 2: apis.a: Invalid baseUrl/],
  ['apis:\n  a:\n    baseUrl: https://a.test\n    limit: fast', /line 4: apis.a: Invalid limit/],
  ['apis:\n  a:\n    baseUrl: https://a.test\n    maxWait: 60', /line 4: .*add a unit/],
  ['apis:\n  a:\n    baseUrl: https://a.test\n    headers: Bearer secret', /line 4: .*names and values/],
  ['apis:\n  a:\n    baseUrl: https://a.test\n    headers: { a: "secret\\nb" }', /line 4: .*one line/],
  ['apis:\n  a:\n    baseUrl: https://a.test\n    headers: { Bearer secret }', /line 4: .*holds a space/],
  ['apis:\n  a:\n    baseUrl: https://a.test\n    query: { key: "${UNSET_KEY}" }', /line 4: .*UNSET_KEY is not set/],
  [
    'apis:\n  a:\n    pool:\n      - baseUrl: https://a.test\n      - baseUrl: b.test',
    /line 5: apis.a: pool\[1\]: Invalid baseUrl/,
  ],
  ['apis: { a: https://a.test }\nlisten: 0.0.0.0:8081', /line 2: .*needs a token/],
  ['apis: { a: https://a.test }\ntoken: secret', /line 2: .*at least 16/],
  ['apis: { a: https://a.test }\nadmin: 8081', /line 2: admin and listen both use port 8081/],
  ['apis: { a: https://a.test }\nlisten: 0.0.0.0:9\nadmin: localhost:9', /line 3: .*both use port 9/],
  ['apis: { a: https://a.test }\nversion: 2', /line 2: .*reads version 1/],
])('fault %# in a file is named, with its line', async (text, message) => {
  const error = await checkRelayFile(policyFile(text)).catch((error) => error);
  expect(error.message).toMatch(message);
  expect(error.message).not.toContain('secret');
});

test('the JSON Schema knows every key, and accepts a full file', async () => {
  const [schema, policy] = ['relay', 'policy'].map((name) =>
    JSON.parse(readFileSync(`deploy/${name}.schema.json`, 'utf8')),
  );
  expect(Object.keys(schema.properties).sort()).toEqual(RELAY_KEYS.toSorted());
  expect(Object.keys(schema.definitions.api.properties).sort()).toEqual(API_KEYS.toSorted());
  const validate = new Ajv({ strict: false }).addSchema(policy, 'policy.schema.json').compile(schema);
  const pool = [{ name: 'a', baseUrl: 'https://a.test', query: { v: 2 }, account: 'x', standby: true }];
  const rules = [{ match: 'GET /search', limit: '5/s', by: 'global', cost: 2 }];
  const full = {
    listen: 1,
    admin: 2,
    drain: '10min',
    apis: { a: 'https://a.test', b: { pool, rules, retry: { retries: 1, cap: '2s' }, stale: '1h' } },
  };
  expect([validate(full), validate({ apis: { a: { limit: '5/s' } } })]).toEqual([true, false]);
  expect(await checkRelayFile(policyFile(full))).toMatchObject({ ok: true });
});

test('a shutdown answers the callers whose connections it has not yet accepted', async () => {
  const { url, relay } = await relayFor(echo);
  const answers = Promise.all(Array.from({ length: 30 }, () => ask(url, { body: '{}' })));
  await new Promise((connecting) => process.nextTick(connecting));
  const [answered] = await Promise.all([answers, relay.close()]);
  expect(answered.map(({ status }) => status)).toEqual(Array(30).fill(200));
});

test('a shutdown lasts as long as the drain time of the latest reload, and says why calls end', async () => {
  const stream = (_, response) => response.writeHead(200, { 'content-type': 'text/event-stream' }).write('data: 1\n\n');
  const { url, relay, config, rewrite, stats, logged } = await relayFor(stream, { limit: '1/h' }, { drain: '1h' });
  const streaming = await fetch(url, { method: 'POST' });
  const waiting = ask(url);
  await eventually(() => expect(stats().queued).toBe(1));
  expect(await rewrite({ ...config, drain: '1s' })).toEqual([]);
  await relay.close();
  await expect(streaming.text()).rejects.toThrow();
  expect((await waiting).status).toBe(503);
  expect(logged).toHaveBeenCalledWith(expect.stringMatching(/0 attempts: the relay or its API is shutting down/));
});
