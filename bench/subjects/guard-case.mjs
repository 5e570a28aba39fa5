// Prints the CPU nanoseconds that one request spends in the guard and its node:http adapter, without sockets.
// With a third argument, those of a bare limiter's decision under the same limit.
import { createLimiter, memoryStore } from '../../dist/index.js';
import { rateLimit } from '../../dist/node.js';
import { CASES, usualRequest } from './guard-cases.mjs';

const [name, callers] = [process.argv[2], Number(process.argv[3])];
const { policy, request = () => ({}) } = CASES[name]();
const handle = rateLimit(policy, { logger: false, store: memoryStore() }).wrap(() => {});
const inputs = Array.from({ length: callers }, (_, n) => {
  const { url, peer, headers, body } = { ...usualRequest(n), ...request(n) };
  const all = { host: 'example.com', 'user-agent': 'bench', accept: '*/*', ...headers };
  const input = { url, body, headers: all, rawHeaders: Object.entries(all).flat(), socket: { remoteAddress: peer } };
  return JSON.parse(JSON.stringify(input));
});

class Exchange {
  method = 'GET';
  statusCode = 200;
  headersSent = false;
  onClose = undefined;
  constructor({ url, body, headers, rawHeaders, socket }) {
    this.url = url;
    this.body = body;
    this.headers = headers;
    this.rawHeaders = [...rawHeaders];
    this.socket = socket;
    this.req = this;
  }
  setHeader() {}
  end() {}
  getMaxListeners() {}
  setMaxListeners() {}
  writeHead() {}
  on(_, listener) {
    this.onClose = listener;
  }
}

function check(input) {
  const exchange = new Exchange(input);
  handle(exchange, exchange);
  exchange.headersSent = true;
  exchange.onClose?.();
}

const limiter = process.argv[4] && createLimiter(policy);
// The result is kept, so that the compiler cannot skip making it.
const kept = { decision: undefined };
const serve = limiter ? ({ socket }) => (kept.decision = limiter.takeSync(socket.remoteAddress)) : check;

function time(count) {
  const before = process.cpuUsage();
  for (let index = 0; index < count; index++) serve(inputs[index % callers]);
  const { user, system } = process.cpuUsage(before);
  return ((user + system) * 1000) / count;
}

const count = Math.min(200_000, Math.round(1e8 / time(Math.max(callers, 20_000))) * 4);
console.log(Math.min(time(count), time(count), time(count)));
