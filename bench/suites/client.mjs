// What the client costs where there is nothing to wait for. Each subject has its own process and so its own garbage,
// and they take short turns, so that noise hits both alike.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import http from 'node:http';

const SUBJECTS = ['ratepact', 'fetch'];
const WARM_ROUNDS = 6;
const ROUNDS = 16;

const CASES = [
  ['GET, 1 in flight', { inFlight: 1 }],
  ['GET, 64 in flight', { inFlight: 64 }],
  ['POST of 1 KB with a credential, 1 in flight', { inFlight: 1, shape: 'post' }],
  ['POST of 1 KB with a credential, 64 in flight', { inFlight: 64, shape: 'post' }],
  ['GET under a generous advertised limit, 64 in flight', { inFlight: 64, path: '/advertised' }],
  ['PUT of 10 MB, 1 in flight', { inFlight: 1, shape: 'upload', calls: 4 }],
];

async function callsPerSecond(batch) {
  const children = SUBJECTS.map((subject) => fork(new URL('../subjects/caller.mjs', import.meta.url), [subject]));
  await Promise.all(children.map((child) => once(child, 'message')));
  const totalsMs = SUBJECTS.map(() => 0);
  for (let round = -WARM_ROUNDS; round < ROUNDS; round++) {
    for (const [index, child] of children.entries()) {
      child.send(batch);
      const [ms] = await once(child, 'message');
      if (round >= 0) totalsMs[index] += ms;
    }
  }
  for (const child of children) child.kill();
  return Object.fromEntries(
    SUBJECTS.map((subject, index) => [subject, (ROUNDS * batch.calls * 1000) / totalsMs[index]]),
  );
}

export default async function client() {
  let remaining = 1e9;
  const server = http.createServer((request, response) => {
    response.setHeader('content-type', 'application/json');
    if (request.url.startsWith('/advertised')) {
      response.setHeader('x-ratelimit-limit', 1e9);
      response.setHeader('x-ratelimit-remaining', --remaining);
      response.setHeader('x-ratelimit-reset', Math.ceil(Date.now() / 3_600_000) * 3600);
    }
    request.resume().on('end', () => response.end('{"ok":true}'));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const rows = [];
  for (const [measure, { path = '/items', ...batch }] of CASES) {
    const url = `http://127.0.0.1:${server.address().port}${path}`;
    const values = await callsPerSecond({ url, calls: 1000, ...batch });
    rows.push({ measure, unit: 'calls/s', better: 'higher', values });
  }
  server.close();
  return rows;
}
