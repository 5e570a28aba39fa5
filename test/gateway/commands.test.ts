import { execFileSync } from 'node:child_process';
import { readFileSync, renameSync, writeFileSync } from 'node:fs';
import https from 'node:https';
import { expect, onTestFinished, test } from 'vitest';
import { runCli, startGateway, startScript } from '../support/cli.mjs';
import { freePort } from '../support/ports.mjs';
import { requireProgram } from '../support/programs.mjs';
import { startRedis } from '../support/redis.mjs';
import { serve } from '../support/serve.js';
import { connect, echo, eventually, gatewayFor, policyFile, statusOf } from './setup.js';

async function started(args, options = {}) {
  const gateway = await startGateway(args, options);
  onTestFinished(() => gateway.stop());
  return gateway;
}

test('npm start prints a curl line that works, and is refused the sixth time', async () => {
  const example = await startScript(['examples/start.mjs'], /curl -i \S+\s/, { env: { PORT: `${await freePort()}` } });
  onTestFinished(() => example.stop());
  const [, url] = await example.until(/curl -i (\S+)/);
  const statuses = await Promise.all(Array.from({ length: 6 }, () => statusOf(url)));
  expect(statuses.sort()).toEqual([200, 200, 200, 200, 200, 429]);
  expect(await example.stop('SIGINT')).toBe(0);
});

test('wrong usage gets one line and exit code 2', async () => {
  const busy = await serve(echo);
  const sound = ['serve', '--upstream', busy, '--limit', '1/s'];
  const port = `${await freePort()}`;
  const cases = [
    [[...sound, '--listen', port, '--upstream', `http://127.0.0.1:${port}`], /its own upstream/],
    [[...sound, '--listen', new URL(busy).host], /already in use/],
    [[...sound, '--listen', '0', '--admin', new URL(busy).host], /already in use/],
    [['serve', '--upstream', busy, '--limit', '100'], /--limit "100"/],
    [['serve', '--limit', '1/s'], /--upstream URL/],
    [['publish', 'missing.yaml'], /Cannot read the file missing.yaml/],
  ];
  const results = await Promise.all(cases.map(([args]) => runCli(args)));
  expect(results.map(({ code, stderr }) => [code, ...stderr.trim().split('\n')])).toEqual(
    cases.map(([, message]) => [2, expect.stringMatching(message)]),
  );
});

test('check reports as text or JSON', async () => {
  const [sound, broken] = await Promise.all([
    runCli(['check', 'examples/ratepact.yaml']),
    runCli(['check', '--json', policyFile('rules:\n- limit: lots')]),
  ]);
  expect(sound).toMatchObject({ code: 0, stdout: expect.stringContaining('is valid: 3 rules, 1 client.') });
  expect([broken.code, JSON.parse(broken.stdout)]).toMatchObject([2, { ok: false, option: 'rules[0].limit' }]);
});

test('a changed file or SIGHUP reloads the policy and keeps usage, and a broken file changes nothing', async () => {
  const file = policyFile('rules: [{ limit: 2/h }]');
  const gateway = await started([file, '--upstream', await serve(echo)]);
  const admitted = async () =>
    (await Promise.all([1, 2, 3, 4].map(() => statusOf(gateway.url)))).filter((status) => status === 200).length;
  expect(await admitted()).toBe(2);

  gateway.child.kill('SIGHUP');
  await gateway.until(/Reloaded/);
  expect(await admitted()).toBe(0);

  writeFileSync(file, 'rules:\n- limit: lots');
  await gateway.until(/previous settings stay.*line 2/);
  expect(await admitted()).toBe(0);

  writeFileSync(`${file}.new`, 'timeout: 5s\nrules: [{ limit: 5/h }]');
  renameSync(`${file}.new`, file);
  await gateway.until(/Restart to apply the change of timeout/);
  expect(await admitted()).toBe(3);
});

test('SIGTERM finishes the requests in flight, drops idle connections, and exits with 0', async () => {
  const held = [];
  const upstream = await serve((request, response) =>
    request.url === '/' ? response.end('quick') : held.push(response),
  );
  const gateway = await started(['--upstream', upstream, '--limit', '9/s', '--admin', '0']);
  const [unused, idle] = [connect(gateway.url), connect(gateway.url, 'GET / HTTP/1.1\r\nHost: a\r\n\r\n')];
  await idle.until(/quick/);
  const slow = fetch(`${gateway.url}/slow`);
  await eventually(() => expect(held).toHaveLength(1));
  const exited = gateway.stop('SIGTERM');
  await Promise.all([unused.closed, idle.closed]);
  expect(await statusOf(`${gateway.adminUrl}/healthz`)).toBe(503);
  held[0].end('done');
  expect([await (await slow).text(), await exited]).toEqual(['done', 0]);
});

test('an https upstream is verified against its own name', async () => {
  const file = policyFile('', 'both.pem');
  const request =
    'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=api -addext subjectAltName=IP:127.0.0.1';
  execFileSync(requireProgram('openssl'), [...request.split(' '), '-keyout', `${file}.key`, '-out', file], {
    stdio: 'ignore',
  });
  const server = https.createServer({ cert: readFileSync(file), key: readFileSync(`${file}.key`) }, echo);
  const upstream = (await serve(server)).replace('http', 'https');
  const trusting = await started(['--upstream', upstream, '--limit', '9/s'], { env: { NODE_EXTRA_CA_CERTS: file } });
  expect(await connect(trusting.url, 'GET / HTTP/1.1\r\nHost: other.test\r\n\r\n').until(/}$/)).toMatch(
    /^HTTP\/1.1 200/,
  );
  expect(await statusOf((await gatewayFor(upstream)).url)).toBe(502);
});

test('gateways on one Redis share a limit, and none starts with a wrong password', async () => {
  const redis = await startRedis({ password: 'right' });
  onTestFinished(redis.stop);
  const policy = { store: { url: redis.url, timeout: '10s' }, rules: [{ limit: '25/h' }] };
  const upstream = await serve(echo);
  const gateways = [await gatewayFor(upstream, policy), await started([policyFile(policy), '--upstream', upstream])];
  const statuses = await Promise.all(Array.from({ length: 100 }, (_, index) => statusOf(gateways[index % 2].url)));
  expect(statuses.filter((status) => status === 200)).toHaveLength(25);
  expect(await gateways[1].stop('SIGTERM')).toBe(0);

  const store = redis.url.replace('right', 'hunter2');
  const { code, stderr } = await runCli(['serve', '--decide', '--limit', '1/s', '--listen', '0', '--store', store]);
  // After a slow start, the store has reported the password too.
  expect([code, stderr]).toEqual([2, expect.stringMatching(/^(ratepact: (?!.*hunter2).*password.*\n)+$/i)]);
});
