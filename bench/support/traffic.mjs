// Makes up the access log of an API: sessions that follow the time of day, a few busy integrations, and some abuse.
// As a script: node bench/support/traffic.mjs FILE [lines] [clients] [combined|json|csv] [hours]
import { closeSync, openSync, writeSync } from 'node:fs';
import { pathToFileURL } from 'node:url';

const START = Date.UTC(2026, 10, 16);
const AGENTS = [
  'Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/141.0.0.0 Safari/537.36',
  'Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Mobile/15E148',
  'Mozilla/5.0 (X11; Linux x86_64; rv:143.0) Gecko/20100101 Firefox/143.0',
  'okhttp/5.1.0',
  'python-requests/2.32.5',
  'curl/8.16.0',
];
/** When each abuser starts, as a share of the log, and what it asks for. */
const ABUSERS = [
  [0.12, (n) => ['GET', `/api/products/${n}`]],
  [0.31, () => ['POST', '/login']],
  [0.58, (n) => ['GET', `/api/search?q=${n.toString(36)}`]],
  [0.66, (n) => ['GET', `/api/users/${n}/orders`]],
  [0.87, (n) => ['GET', `/api/products/${n}`]],
];

function randomFrom(seed) {
  return () => {
    seed = (seed + 0x6d2b79f5) | 0;
    let mixed = Math.imul(seed ^ (seed >>> 15), 1 | seed);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), 61 | mixed);
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  };
}

/** From the ranges set aside for documentation, benchmarks and future use. One in ten is IPv6. */
function addressOf(client) {
  if (client % 10 === 7)
    return `2001:db8:${(client >> 8).toString(16)}:${((client & 255) << 8).toString(16)}::${client % 97}`;
  if (client < 250) return `203.0.113.${client + 1}`;
  return `${client < 2 ** 16 ? '198.18' : `240.${client >> 16}`}.${(client >> 8) & 255}.${client & 255}`;
}

function ordinaryRequest(random) {
  const id = () => Math.floor(random() ** 2 * 5e6);
  const word = () =>
    Math.floor(random() ** 3 * 1e9)
      .toString(26)
      .replace(/\d/g, (digit) => 'qrstuvwxyz'[digit]);
  const hex = (length) =>
    Math.floor(16 ** length * (1 + random()))
      .toString(16)
      .slice(1);
  const choice = random();
  if (choice < 0.3) return ['GET', `/api/products/${id()}`];
  if (choice < 0.45) return ['GET', `/api/search?q=${word()}&page=${1 + Math.floor(random() * 4)}`];
  if (choice < 0.57) return ['GET', `/api/users/${id()}/orders?status=open`];
  if (choice < 0.67) return ['GET', `/api/orders/${hex(8)}-${hex(4)}-4${hex(3)}-a${hex(3)}-${hex(12)}`];
  if (choice < 0.77) return ['POST', '/api/cart/items'];
  if (choice < 0.87) return ['GET', '/api/notifications'];
  if (choice < 0.92) return ['GET', `/api/brands/${word()}`];
  if (choice < 0.96) return ['PATCH', `/api/users/${id()}`];
  return choice < 0.98 ? ['POST', '/login'] : ['POST', '/api/checkout'];
}

const FORMATS = {
  combined({ time, address, method, path, status, bytes, agent }) {
    const [, day, month, year, clock] = new Date(time).toUTCString().split(' ');
    const referer = agent.startsWith('Mozilla') ? 'https://shop.example.com/catalog' : '-';
    return `${address} - - [${day}/${month}/${year}:${clock} +0000] "${method} ${path} HTTP/1.1" ${status} ${bytes} "${referer}" "${agent}"`;
  },
  json: ({ time, address, method, path, status, bytes, agent, key }) =>
    JSON.stringify({
      level: 'info',
      ts: time / 1000,
      msg: 'handled request',
      request: { remote_ip: address, method, uri: path, headers: { 'User-Agent': [agent], 'X-Api-Key': [key] } },
      size: bytes,
      status,
    }),
  csv: ({ time, address, method, path, status, agent, key }) =>
    `${new Date(time).toISOString()},${address},${method},${path},${status},${key},"${agent}"`,
};

/** Each request's time and client, nearly in order: a line is written when its response ends. */
function schedule(lines, clients, spanMs, random) {
  const [times, owners] = [new Float64Array(lines), new Uint32Array(lines)];
  let line = 0;
  const session = (client, start, count, gapMs) => {
    for (let time = start; count-- > 0 && line < lines; time += random() < 0.3 ? 40 : -Math.log(1 - random()) * gapMs) {
      times[line] = Math.floor(time % spanMs);
      owners[line++] = client;
    }
  };
  ABUSERS.forEach(([start], client) => {
    session(client, start * spanMs, Math.min(60_000, lines * (0.014 - client * 0.002)), 60 + client * 25);
  });
  for (let visit = ABUSERS.length; line < lines; visit++) {
    let start;
    do start = random() * spanMs;
    while (random() > 0.58 - 0.42 * Math.cos(((start / 3.6e6 - 2) / 24) * 2 * Math.PI));
    const client = visit < clients ? visit : ABUSERS.length + Math.floor(random() ** 2 * (clients - ABUSERS.length));
    const length = Math.min(lines / clients / 2, 8) * -Math.log(1 - random());
    session(client, start, Math.ceil(length), 1000 + random() * 15_000);
  }
  const order = Float64Array.from(
    times,
    (time, index) => Math.floor((time + random() ** 8 * 5000) / 100) * lines + index,
  );
  return { times, owners, order: order.sort() };
}

export function writeLog(file, { lines = 200_000, clients = 8000, format = 'combined', hours = 48, seed = 1 } = {}) {
  const random = randomFrom(seed);
  const { times, owners, order } = schedule(lines, clients, hours * 3.6e6, random);
  const descriptor = openSync(file, 'w');
  let text = format === 'csv' ? 'time,client_ip,method,path,status,api_key,user_agent\n' : '';
  for (const place of order) {
    const index = place % lines;
    const client = owners[index];
    const [method, path] = ABUSERS[client]?.[1](index) ?? ordinaryRequest(random);
    const failure = path === '/login' ? 401 : 404;
    const status = random() < (client === 1 ? 1 : 0.04) ? failure : 200;
    const [time, address, agent] = [START + times[index], addressOf(client), AGENTS[client % AGENTS.length]];
    const [bytes, key] = [Math.floor(random() * 20_000), `key_${(client * 2654435761).toString(36)}`];
    text += `${FORMATS[format]({ time, address, method, path, status, bytes, agent, key })}\n`;
    if (text.length < 2 ** 18) continue;
    writeSync(descriptor, text);
    text = '';
  }
  writeSync(descriptor, text);
  closeSync(descriptor);
}

if (import.meta.url === pathToFileURL(process.argv[1]).href) {
  const [file, lines = 200_000, clients = 8000, format, hours = 48] = process.argv.slice(2);
  writeLog(file, { lines: Number(lines), clients: Number(clients), format, hours: Number(hours) });
}
