import http from 'node:http';
import { rateLimit } from '../../dist/node.js';
import { CASES } from './guard-cases.mjs';

const [port, name] = process.argv.slice(2);
const handler = (_, response) => response.end('ok');
http.createServer(name ? rateLimit(CASES[name]().policy).wrap(handler) : handler).listen(port, '127.0.0.1');
