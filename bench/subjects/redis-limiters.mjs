// The limiters that the Redis suite compares, each allowing `count` a minute. Several URLs mean a cluster.
const OURS = {
  'ratepact log': (count) => `${count}/min`,
  'ratepact bucket': (count) => ({ rate: `${count}/min`, algorithm: 'token-bucket' }),
};

export async function openStore(urls) {
  const { redisStore } = await import('../../dist/redis.js');
  // An outage would be answered from memory, and spoil the figures.
  const onEvent = () => process.exit(1);
  const store = redisStore({ ...(urls.length > 1 ? { cluster: urls } : { url: urls[0] }), timeout: '5s', onEvent });
  await store.ready();
  return store;
}

export async function openLimiter(subject, urls, count) {
  if (subject in OURS) {
    const { createLimiter } = await import('../../dist/index.js');
    const store = await openStore(urls);
    const limiter = createLimiter({ limit: OURS[subject](count), store });
    return { take: (key) => limiter.take(key), close: () => store.close() };
  }
  const { Cluster, Redis } = await import('ioredis');
  const { RateLimiterRedis } = await import('rate-limiter-flexible');
  const options = { enableAutoPipelining: subject.endsWith('pipelined') };
  const storeClient = urls.length > 1 ? new Cluster(urls, options) : new Redis(urls[0], options);
  const limiter = new RateLimiterRedis({ storeClient, points: count, duration: 60 });
  const refusal = (result) => (result instanceof Error ? Promise.reject(result) : result);
  return { take: (key) => limiter.consume(key).catch(refusal), close: () => storeClient.disconnect() };
}
