// What the client costs where there is nothing to pace.
import { once } from 'node:events';
import http from 'node:http';
import { inFreshProcess } from '../support/measure.mjs';

const loop = new URL('../support/client-loop.mjs', import.meta.url);

export default async function client() {
  const server = http.createServer((request, response) => {
    request.resume().on('end', () => response.setHeader('content-type', 'application/json').end('{"ok":true}'));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${server.address().port}`;
  const rows = [];
  for (const [measure, inFlight, shape] of [
    ['GET, 1 in flight', 1, 'get'],
    ['GET, 64 in flight', 64, 'get'],
    ['POST of 1 KB with a credential, 1 in flight', 1, 'post'],
    ['POST of 1 KB with a credential, 64 in flight', 64, 'post'],
    ['PUT of 10 MB, 1 in flight', 1, 'upload'],
  ]) {
    rows.push({ measure, unit: 'calls/s', better: 'higher', values: await inFreshProcess(loop, url, inFlight, shape) });
  }
  server.close();
  return rows;
}
