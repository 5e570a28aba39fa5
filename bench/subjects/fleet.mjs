// One process of a fleet on Redis, whose `fetch` answers at once. Makes calls for as long as it is told, and counts them.
import { createClient } from '../../dist/client.js';
import { redisStore } from '../../dist/redis.js';

const IN_FLIGHT = 64;
const store = redisStore(process.argv[2]);
await store.ready();
const fetch = () => new Promise((resolve) => setImmediate(resolve, new Response()));
const api = createClient({ store, fetch });

process.on('message', async (ms) => {
  const endsAt = performance.now() + ms;
  let calls = 0;
  const loop = async () => {
    while (performance.now() < endsAt) await api.fetch(`https://api.example.com/items/${calls++}`);
  };
  await Promise.all(Array.from({ length: IN_FLIGHT }, loop));
  process.send(calls);
});
process.on('disconnect', () => process.exit());
process.send('ready');
