import { afterAll, describe, onTestFinished } from 'vitest';
import { startRedis } from '../../../test/support/redis.mjs';
import { storeContract } from '../../../test/support/store-contract.js';
import { redisStore } from './redis-store.js';

const redis = await startRedis();
afterAll(() => redis.stop());
let n = 0;
describe('store contract', () =>
  storeContract((clock) => {
    const store = redisStore({ url: redis.url, prefix: `${n++}:`, clock, timeout: '10s' });
    onTestFinished(() => store.close());
    return store;
  }));
