// What the client costs where there is nothing to wait for, what a long line costs, and how it paces two models.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import http from 'node:http';
import { startRedis } from '../../test/support/redis.mjs';
import { inFreshProcess } from '../support/measure.mjs';

const SUBJECTS = ['ratepact', 'fetch'];
const WARM_ROUNDS = 15;
const ROUNDS = 30;
const FLEET_ROUND_MS = 3000;

const script = (name) => new URL(`../subjects/${name}.mjs`, import.meta.url);

const COMPLETION = JSON.stringify({
  choices: [{ message: { role: 'assistant', content: 'word '.repeat(100) } }],
  usage: { prompt_tokens: 200, completion_tokens: 100, total_tokens: 300 },
});

const CASES = [
  ['GET, 1 in flight', { inFlight: 1 }],
  ['GET, 64 in flight', { inFlight: 64 }],
  ['POST of 1 KB with a credential, 1 in flight', { inFlight: 1, shape: 'post' }],
  ['POST of 1 KB with a credential, 64 in flight', { inFlight: 64, shape: 'post' }],
  ['GET under a generous advertised limit, 64 in flight', { inFlight: 64, path: '/advertised' }],
  ['LLM call of 1 KB, estimated and settled, 64 in flight', { inFlight: 64, shape: 'chat', path: '/chat' }],
  ['PUT of 10 MB, 1 in flight', { inFlight: 1, shape: 'upload', calls: 2 }],
];

/** Each subject has its own process and so its own garbage. They take short turns, so that noise hits both alike. */
async function callsPerSecond(batch) {
  const children = SUBJECTS.map((subject) => fork(script('caller'), [subject]));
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

async function throughput() {
  let remaining = 1e9;
  const server = http.createServer((request, response) => {
    response.setHeader('content-type', 'application/json');
    if (request.url.startsWith('/advertised')) {
      response.setHeader('x-ratelimit-limit', 1e9);
      response.setHeader('x-ratelimit-remaining', --remaining);
      response.setHeader('x-ratelimit-reset', Math.ceil(Date.now() / 3_600_000) * 3600);
    }
    request.resume().on('end', () => response.end(request.url.startsWith('/chat') ? COMPLETION : '{"ok":true}'));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const rows = [];
  for (const [measure, { path = '/items', ...batch }] of CASES) {
    const url = `http://127.0.0.1:${server.address().port}${path}`;
    const values = await callsPerSecond({ url, calls: 400, ...batch });
    rows.push({ measure, unit: 'calls/s', better: 'higher', values });
  }
  server.close();
  return rows;
}

async function fleet(size) {
  const redis = await startRedis();
  const children = Array.from({ length: size }, () => fork(script('fleet'), [redis.url]));
  const answers = () => Promise.all(children.map((child) => once(child, 'message')));
  const round = async () => {
    for (const child of children) child.send(FLEET_ROUND_MS);
    return (await answers()).reduce((sum, [calls]) => sum + calls, 0);
  };
  await answers();
  await round();
  const ratepact = ((await round()) * 1000) / FLEET_ROUND_MS;
  for (const child of children) child.kill();
  await redis.stop();
  const measure = `A fleet of ${size} on Redis, with a stub for fetch`;
  return { measure, unit: 'calls/s', better: 'higher', values: { ratepact } };
}

const lower = (measure, unit, values) => ({ measure, unit, better: 'lower', values });

async function backlog() {
  const { heapBytes, closeMs, leftBytes } = await inFreshProcess(script('backlog'), 1_000_000);
  return [
    lower('A million queued calls: heap', 'MB', { ratepact: heapBytes / 1e6 }),
    lower('A million queued calls: close()', 's', { ratepact: closeMs / 1000 }),
    lower('A million queued calls: heap left afterwards', 'MB', { ratepact: leftBytes / 1e6 }),
  ];
}

async function twoModels() {
  const [ours, bare] = await Promise.all(SUBJECTS.map((name) => inFreshProcess(script('two-models'), name)));
  const measure = '300 calls to two models through the openai SDK';
  return [
    lower(`${measure}: refused`, 'attempts', { ratepact: ours.refused, fetch: bare.refused }),
    lower(`${measure}: lost`, 'calls', { ratepact: ours.lost, fetch: bare.lost }),
    // A run that loses calls has no time to compare.
    lower(`${measure}: time`, 'x the ideal', { ratepact: ours.overIdeal }),
  ];
}

export default async function client() {
  return [...(await throughput()), await fleet(1), await fleet(2), ...(await twoModels()), ...(await backlog())];
}
