import type { ConnectionOptions } from 'node:tls';
import type { Clock } from '../../core/clock.js';
import { DAY, type Duration, parseDuration } from '../../core/duration.js';
import { ConfigError, invalid } from '../../core/errors.js';
import type { ReportOptions } from '../../core/events.js';
import { checkKeys, oneOf } from '../../core/options.js';
import type { StoreEvent } from '../store.js';
import { Connections } from './connections.js';
import { borrow, type RedisClient, type Transport } from './link.js';
import { parseServerUrl } from './server-url.js';

/** During an outage: each process limits by itself, or everything passes, or nothing does. */
export type OutagePolicy = 'local' | 'allow' | 'deny';

/** Give one of `url`, `client` and `cluster`. */
export interface RedisStoreOptions extends ReportOptions<StoreEvent> {
  /** `redis://[[user]:password@]host[:port][/database]`, or `rediss://` for TLS. */
  url?: string | URL;
  /** Your own client of the `ioredis` or the `redis` package: single, Sentinel or cluster. It is never closed. */
  client?: RedisClient;
  /** The URLs of one or more nodes of a Redis Cluster. */
  cluster?: readonly (string | URL)[];
  /** For `rediss://` URLs, further options of `tls.connect`, such as `ca`. */
  tls?: ConnectionOptions;
  /** The start of every key. By default `ratepact:`. */
  prefix?: string;
  /** How long Redis may be silent before `onFailure` applies. By default 250 ms. */
  timeout?: Duration;
  /** By default `local`. */
  onFailure?: OutagePolicy;
  /** How long the concurrency slots of a dead process stay taken. By default 10 s. */
  lease?: Duration;
  /** For tests only: replaces Redis's clock. */
  clock?: Clock;
}

export interface Settings extends ReportOptions<StoreEvent> {
  readonly transport: Transport;
  readonly prefix: string;
  readonly timeoutMs: number;
  readonly onFailure: OutagePolicy;
  readonly leaseMs: number;
  readonly clock: Clock | undefined;
}

const KEYS = [
  'url',
  'client',
  'cluster',
  'tls',
  'prefix',
  'timeout',
  'onFailure',
  'lease',
  'clock',
  'logger',
  'onEvent',
];

export function parseOptions(given: string | URL | RedisStoreOptions): Settings {
  const options = typeof given !== 'object' || given === null || given instanceof URL ? { url: given } : given;
  if (Array.isArray(options) || 'sendCommand' in options) {
    const option = Array.isArray(options) ? 'cluster' : 'client';
    throw new ConfigError(`Invalid redisStore options: write redisStore({ ${option} }).`, { option });
  }
  checkKeys(options, KEYS, 'redisStore options');
  const { prefix = 'ratepact:', timeout = 250, onFailure = 'local', lease = '10s', clock, logger, onEvent } = options;
  const transport = transportOf(options);
  if (typeof prefix !== 'string' || (transport.clustered && /[{}]/.test(prefix))) {
    throw invalid('prefix', prefix, 'use text, and on a cluster no braces');
  }
  return {
    transport,
    prefix,
    timeoutMs: durationFrom(10, timeout, 'timeout'),
    onFailure: oneOf(onFailure, ['local', 'allow', 'deny'], 'onFailure'),
    leaseMs: durationFrom(100, lease, 'lease'),
    clock,
    logger,
    onEvent,
  };
}

function transportOf({ url, client, cluster, tls }: RedisStoreOptions): Transport {
  if ([url, client, cluster].filter((way) => way !== undefined).length !== 1) {
    const message =
      'Invalid redisStore options: give a URL such as redis://127.0.0.1:6379, or one of url, client and cluster.';
    throw new ConfigError(message, { option: 'url' });
  }
  if (cluster !== undefined && !(Array.isArray(cluster) && cluster.length > 0)) {
    throw new ConfigError('Invalid cluster: list the URLs of one or more nodes.', { option: 'cluster' });
  }
  const servers =
    url === undefined
      ? (cluster ?? []).map((node, index) => parseServerUrl(node, `cluster[${index}]`))
      : [parseServerUrl(url, 'Redis URL')];
  if (tls !== undefined && !servers[0]?.secure) {
    throw new ConfigError('Invalid tls: it applies only to a rediss:// URL.', { option: 'tls' });
  }
  return client === undefined ? new Connections(servers, cluster !== undefined, tls) : borrow(client);
}

function durationFrom(leastMs: number, value: unknown, option: string): number {
  const ms = parseDuration(value, option);
  if (ms < leastMs || ms > DAY) throw invalid(option, value, `use a duration from ${leastMs}ms to 1day`);
  return Math.ceil(ms);
}
