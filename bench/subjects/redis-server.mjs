// An Express app that limits by API key, on Redis.
import express from 'express';
import { openLimiter, openStore } from './redis-limiters.mjs';

const [port, subject, url] = process.argv.slice(2);
const COUNT = 1e9;
const app = express();

if (subject === 'ratepact') {
  const { rateLimit } = await import('../../dist/express.js');
  app.use(rateLimit({ rules: [{ by: 'header:x-api-key', limit: `${COUNT}/min` }] }, { store: await openStore([url]) }));
} else if (subject !== 'no limiter') {
  // The peer has no middleware, so this sends the same headers by hand.
  const { take } = await openLimiter(subject, [url], COUNT);
  app.use(async (request, response, next) => {
    const { remainingPoints, msBeforeNext } = await take(request.headers['x-api-key']);
    response.setHeader('RateLimit-Policy', `${COUNT};w=60`);
    response.setHeader('RateLimit-Limit', COUNT);
    response.setHeader('RateLimit-Remaining', remainingPoints);
    response.setHeader('RateLimit-Reset', Math.ceil(msBeforeNext / 1000));
    next();
  });
}
app.get('/', (_, response) => response.end('ok')).listen(port, '127.0.0.1');
