import { isIPv6 } from 'node:net';
import { parseToken } from '../../admin/access.js';
import { ConfigError, invalid } from '../../core/errors.js';
import { checkKeys } from '../../core/options.js';
import { DAY, parseDuration } from '../../core/time/duration.js';
import { USUAL_DRAIN_MS } from '../drain.js';

export interface ListenAddress {
  host: string;
  port: number;
}

export interface AdminSettings {
  listen: ListenAddress;
  token: string | undefined;
}

/** The settings that the gateway and the relay both have. */
export interface ServerSettings {
  listen: ListenAddress;
  /** The store's options, and where they were given. */
  store: { options: Readonly<Record<string, unknown>>; option: string };
  admin: AdminSettings | undefined;
  /** How long an upstream or a caller may stay silent within a request. */
  timeoutMs: number;
  /** How long a shutdown waits for the requests in flight. */
  drainMs: number;
}

type Raw = { [Key in 'listen' | 'store' | 'admin' | 'timeout' | 'drain']?: unknown };

export const STORE_KEYS = [
  'url',
  'cluster',
  'tls',
  'schema',
  'prefix',
  'timeout',
  'onFailure',
  'lease',
  'maxKeys',
  'file',
];

/** Checks the settings of a file, with the flags taking precedence. Errors name whichever gave the value. */
export function parseServerSettings(file: Raw, flags: Raw, defaults: Raw): ServerSettings {
  const raw = { ...file, ...flags };
  const option = (key: keyof Raw): string => (key in flags ? `--${key}` : key);
  const timeoutMs = parseDuration(String(raw.timeout ?? defaults.timeout), option('timeout'));
  if (timeoutMs < 1 || timeoutMs > DAY) throw invalid(option('timeout'), raw.timeout, 'use between 1ms and 1day');
  const listen = parseListenAddress(raw.listen ?? defaults.listen, option('listen'));
  const admin = raw.admin === undefined ? undefined : parseAdmin(raw.admin, option('admin'), file.admin);
  if (admin && collide(listen, admin.listen)) {
    const message = `${option('admin')} and ${option('listen')} both use port ${listen.port}: give each its own.`;
    throw new ConfigError(message, { option: option('admin') });
  }
  return {
    listen,
    store: { options: parseStore(raw.store, option('store')), option: option('store') },
    admin,
    timeoutMs,
    drainMs: raw.drain === undefined ? USUAL_DRAIN_MS : parseDuration(String(raw.drain), option('drain')),
  };
}

/** Port 0 stands for any free one, and the hosts `0.0.0.0` and `::` for every address. */
function collide(one: ListenAddress, other: ListenAddress): boolean {
  const hosts = new Set([one, other].map(({ host }) => (host === 'localhost' ? '127.0.0.1' : host)));
  return one.port === other.port && one.port !== 0 && (hosts.size === 1 || hosts.has('0.0.0.0') || hosts.has('::'));
}

/** A bare port means loopback: listening to the world is always spelt out. */
function parseListenAddress(value: unknown, option: string): ListenAddress {
  const text = typeof value === 'object' ? '' : String(value).trim();
  const [, name, ipv6, port] = /^(?:(?:([\w.-]+)|\[([\da-f:.]+)\]):)?(\d{1,5})$/i.exec(text) ?? [];
  if (port === undefined || Number(port) > 65_535 || (ipv6 && !isIPv6(ipv6))) {
    throw invalid(
      option,
      value,
      'use a port up to 65535, or an address such as 127.0.0.1:8080, 0.0.0.0:8080 or [::]:8080',
    );
  }
  return { host: name ?? ipv6 ?? '127.0.0.1', port: Number(port) };
}

function parseStore(value: unknown, option: string): ServerSettings['store']['options'] {
  if (value === undefined) return {};
  if (value === 'memory') return { file: false };
  if (typeof value !== 'object' || Array.isArray(value)) return { [Array.isArray(value) ? 'cluster' : 'url']: value };
  checkKeys(value, STORE_KEYS, option);
  return { ...value };
}

function parseAdmin(value: unknown, option: string, inFile: unknown): ServerSettings['admin'] {
  const isObject = typeof value === 'object';
  if (isObject) checkKeys(value, ['listen', 'token'], option);
  const listen = isObject
    ? parseListenAddress((value as { listen?: unknown }).listen, `${option}.listen`)
    : parseListenAddress(value, option);
  const given = (inFile as { token?: unknown } | undefined)?.token ?? (process.env.RATEPACT_ADMIN_TOKEN || undefined);
  const token = parseToken(given, 'admin token', option);
  if (token === undefined && !isLoopback(listen.host)) {
    throw invalid(option, listen.host, 'listen on 127.0.0.1, or set a token in RATEPACT_ADMIN_TOKEN or admin.token');
  }
  return { listen, token };
}

export const isLoopback = (host: string): boolean => /^(localhost|127(\.\d{1,3}){3}|::1|\[::1\])$/i.test(host);
