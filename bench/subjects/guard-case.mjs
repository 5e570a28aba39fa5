// Prints the CPU nanoseconds that one request spends in the guard and its node:http adapter, without sockets.
import { rateLimit } from '../../dist/node.js';
import { CASES, usualRequest } from './guard-cases.mjs';

const [name, callers] = [process.argv[2], Number(process.argv[3])];
const { policy, request = () => ({}) } = CASES[name]();
const handle = rateLimit(policy, { logger: false }).wrap(() => {});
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
  on(_, listener) {
    this.onClose = listener;
  }
}

function time(count) {
  const before = process.cpuUsage();
  for (let index = 0; index < count; index++) {
    const exchange = new Exchange(inputs[index % callers]);
    handle(exchange, exchange);
    exchange.headersSent = true;
    exchange.onClose?.();
  }
  const { user, system } = process.cpuUsage(before);
  return ((user + system) * 1000) / count;
}

const count = Math.min(200_000, Math.round(1e8 / time(Math.max(callers, 20_000))) * 4);
console.log(Math.min(time(count), time(count), time(count)));
