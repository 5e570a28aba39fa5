// The usual gateway in Node: Fastify with its rate-limit and http-proxy plug-ins.
import proxy from '@fastify/http-proxy';
import rateLimit from '@fastify/rate-limit';
import Fastify from 'fastify';
import { Redis } from 'ioredis';

const [port, upstream, max, store] = process.argv.slice(2);
const app = Fastify();
const redis = store ? new Redis(store, { enableAutoPipelining: true }) : undefined;
await app.register(rateLimit, { max: Number(max), timeWindow: 60_000, redis });
await app.register(proxy, { upstream });
await app.listen({ port: Number(port), host: '127.0.0.1' });
