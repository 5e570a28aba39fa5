// Starts all of one client's calls at the given moment, and prints how many did not end in a 200.
import { setTimeout as delay } from 'node:timers/promises';

const { subject, url, calls, startAt, told, redisUrl } = JSON.parse(process.argv[2]);

/** Every client has five retries, and is otherwise as it comes. */
const CLIENTS = {
  async ratepact() {
    const { createClient } = await import('../../dist/client.js');
    const store = redisUrl && (await import('../../dist/redis.js')).redisStore(redisUrl);
    await store?.ready();
    return createClient({ limit: told && `${told.count}/${told.perMs}ms`, store, logger: false }).fetch;
  },

  async ky() {
    const { default: ky } = await import('ky');
    return (url) => ky(url, { retry: 5 });
  },

  async 'undici RetryAgent'() {
    const { Agent, RetryAgent, fetch } = await import('undici');
    const dispatcher = new RetryAgent(new Agent(), { maxRetries: 5 });
    return (url) => fetch(url, { dispatcher });
  },

  /** Over ky: with a reservoir where the limit is told, and else ten at a time. */
  async Bottleneck() {
    const { default: Bottleneck } = await import('bottleneck');
    const refill = told && { reservoirRefreshAmount: told.count, reservoirRefreshInterval: told.perMs };
    const send = await CLIENTS.ky();
    let limiter;
    return (url) => {
      // Its reservoir's clock starts with it.
      limiter ??= new Bottleneck(told ? { reservoir: told.count, ...refill } : { maxConcurrent: 10 });
      return limiter.schedule(send, url);
    };
  },
};

const send = await CLIENTS[subject]();
await delay(startAt - Date.now());
const outcomes = await Promise.allSettled(
  Array.from({ length: calls }, async (_, id) => {
    const response = await send(`${url}/items/${id}`);
    await response.text();
    return response.ok;
  }),
);
const lost = outcomes.filter(({ value }) => !value).length;
process.stdout.write(JSON.stringify({ lost, endedAt: Date.now() }), () => process.exit());
