// Calls an API that has no limit, through bare fetch and the client in short turns, so that noise hits both alike.
import { createClient } from '../../dist/client.js';
import { median } from './measure.mjs';

const [url, inFlight, shape] = process.argv.slice(2);
const headers = { authorization: 'Bearer 0123456789abcdef0123456789abcdef', 'content-type': 'application/json' };
const bodyOf = (bytes) => JSON.stringify({ text: 'x'.repeat(bytes) });
const { init, calls } = {
  get: { init: undefined, calls: 1000 },
  post: { init: { method: 'POST', headers, body: bodyOf(1000) }, calls: 1000 },
  upload: { init: { method: 'PUT', headers, body: Buffer.from(bodyOf(10_000_000)) }, calls: 4 },
}[shape];
const subjects = { ratepact: createClient().fetch, fetch };
let id = 0;

async function perSecond(send) {
  let left = calls;
  const loop = async () => {
    while (left-- > 0) await (await send(`${url}/items/${id++}?expand=owner`, init)).json();
  };
  const start = performance.now();
  await Promise.all(Array.from({ length: Number(inFlight) }, loop));
  return (calls * 1000) / (performance.now() - start);
}

const WARM_ROUNDS = 4;
const samples = { ratepact: [], fetch: [] };
for (let round = 0; round < WARM_ROUNDS + 21; round++) {
  for (const name of round % 2 ? ['ratepact', 'fetch'] : ['fetch', 'ratepact']) {
    const figure = await perSecond(subjects[name]);
    if (round >= WARM_ROUNDS) samples[name].push(figure);
  }
}
console.log(JSON.stringify({ ratepact: median(samples.ratepact), fetch: median(samples.fetch) }));
