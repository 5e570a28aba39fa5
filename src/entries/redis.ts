export { ConfigError, StoreError } from '../core/errors.js';
export type { RedisClient } from '../stores/redis/link.js';
export type { OutagePolicy, RedisStoreOptions } from '../stores/redis/options.js';
export { type RedisStore, redisStore } from '../stores/redis/redis-store.js';
export type { StoreEvent } from '../stores/store.js';
