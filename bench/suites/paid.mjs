// What tokens and LLM budgets cost at the gateway, and whether a budget holds.
import { generateKeyPairSync } from 'node:crypto';
import { once } from 'node:events';
import http from 'node:http';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { SignJWT } from 'jose';
import { request } from 'undici';
import { startNginx } from '../../test/support/nginx.mjs';
import { median } from '../support/measure.mjs';
import { gatewayWith } from '../support/policy-gateway.mjs';
import { sharesOnOneCore, startServer } from '../support/wrk.mjs';

const CHAT = '/v1/chat/completions';
const ANSWER = '{"choices":[{"message":{"content":"Noon."}}],"usage":{"prompt_tokens":230,"completion_tokens":3}}';
const UNREACHED = '1000000000000/min';
const prices = { a: { input: 10, output: 100 } };
const event = (data) => `data: ${JSON.stringify(data)}\n\n`;
const quantile = (values, share) => values.toSorted((one, other) => one - other)[Math.floor(share * values.length)];

async function throughput() {
  const api = await startNginx(
    ({ listen }) => `keepalive_requests 1000000000;
    server { listen ${listen}; default_type application/json; location / { return 200 '${ANSWER}'; } }`,
  );
  const { publicKey, privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
  const token = await new SignJWT({ sub: 'ann' })
    .setProtectedHeader({ alg: 'RS256' })
    .setExpirationTime('1h')
    .sign(privateKey);
  const gateway = (rule, rest) => gatewayWith({ upstream: api.url, rules: [{ limit: UNREACHED, ...rule }], ...rest });
  const jwt = { publicKey: publicKey.export({ type: 'spki', format: 'pem' }) };
  const cases = {
    'A known token': [{ headers: { authorization: `Bearer ${token}` } }, gateway({ by: 'jwt:sub' }, { jwt })],
    'cost: llm, a call of 1 kB': [
      { path: CHAT, script: new URL('../support/llm-post.lua', import.meta.url) },
      gateway({ cost: 'llm', limit: { rate: UNREACHED, unit: 'tokens' } }),
    ],
  };
  const rows = [];
  try {
    for (const [measure, [options, paid]] of Object.entries(cases)) {
      const shares = await sharesOnOneCore(paid, gateway(), { ...options, starts: 5, rounds: 5 });
      const values = { median: median(shares), lowest: Math.min(...shares), highest: Math.max(...shares) };
      rows.push({ measure, unit: "share of the plain gateway's throughput", better: 'higher', values });
    }
  } finally {
    await api.stop();
  }
  return rows;
}

/** A model that streams 40 to 100 tokens, each event with the time of its writing. It stops if its caller leaves. */
async function startModel() {
  const model = { bill: 0 };
  const server = http.createServer(async (incoming, response) => {
    const [body, usage] = [await json(incoming), { prompt_tokens: 8, completion_tokens: 0 }];
    response.writeHead(200, { 'content-type': 'text/event-stream' });
    for (
      const length = 40 + 60 * Math.random();
      usage.completion_tokens < length && !response.destroyed;
      await sleep(3)
    ) {
      response.write(event({ choices: [{ delta: { content: `${performance.now()}` } }] }));
      usage.completion_tokens++;
    }
    model.bill += (usage.prompt_tokens * prices.a.input + usage.completion_tokens * prices.a.output) / 1e6;
    response.end(`${body.stream_options?.include_usage ? event({ choices: [], usage }) : ''}data: [DONE]\n\n`);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return Object.assign(model, { url: `http://127.0.0.1:${server.address().port}`, stop: () => server.close() });
}

/** Reads up to `most` events, and gives the delay of each. None if the call is refused. */
async function stream(url, most = Infinity) {
  const call = {
    model: 'a',
    stream: true,
    max_tokens: 200,
    messages: [{ role: 'user', content: 'What is the time in Lisbon?' }],
  };
  const { body } = await request(url + CHAT, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify(call),
  });
  const delays = [];
  for await (const chunk of body) {
    for (const [, sentAt] of `${chunk}`.matchAll(/"content":"([\d.]+)"/g)) delays.push(performance.now() - sentAt);
    if (delays.length >= most) break;
  }
  return delays;
}

async function streams() {
  const model = await startModel();
  const rules = [{ cost: 'llm', limit: { quota: '5/month', unit: 'usd' } }];
  const gateway = await startServer(gatewayWith({ upstream: model.url, prices, rules }));
  try {
    // Warms the gateway up.
    await Promise.all(Array.from({ length: 100 }, () => stream(gateway.url)));
    const delays = { 'through the gateway': [], direct: [] };
    for (let round = 0; round < 20; round++) {
      delays['through the gateway'].push(...(await stream(gateway.url)));
      const { bill } = model;
      delays.direct.push(...(await stream(model.url)));
      model.bill = bill;
    }
    const spend = async () => {
      while ((await stream(gateway.url, Math.random() < 0.25 ? 10 : Infinity)).length > 0);
    };
    await Promise.all(Array.from({ length: 40 }, spend));
    await sleep(1000);
    const delayAt = (share) =>
      Object.fromEntries(Object.entries(delays).map(([name, all]) => [name, quantile(all, share)]));
    return [
      { measure: 'Delay of a streamed event, median', unit: 'ms', better: 'lower', values: delayAt(0.5) },
      { measure: 'Delay of a streamed event, p99', unit: 'ms', better: 'lower', values: delayAt(0.99) },
      {
        measure: 'The bill under a budget of $5',
        unit: '$',
        better: 'higher',
        values: { 'through the gateway': model.bill },
      },
    ];
  } finally {
    await gateway.stop();
    model.stop();
  }
}

export default async function paid() {
  return [...(await throughput()), ...(await streams())];
}
