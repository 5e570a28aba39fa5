import { resolve } from 'node:path';
import { parseToken } from '../../admin/access.js';
import { ConfigError, invalid } from '../../core/errors.js';
import { checkKeys, wholeNumber } from '../../core/options.js';
import { parseLimits } from '../../limits/parse.js';
import { withDocument } from '../../server/config/document.js';
import { resolveReferences } from '../../server/config/references.js';
import { isLoopback, parseServerSettings, type ServerSettings } from '../../server/config/settings.js';
import { createStore, type ServerStore } from '../../server/config/store.js';
import { type ApiConfig, onlyApi, parseApis } from './apis.js';

export interface RelayFlags {
  listen?: string;
  store?: string;
  admin?: string;
  timeout?: string;
  drain?: string;
  limit?: string[];
}

/** What a reload applies to every API at once. */
export interface Admission {
  readonly token: string | undefined;
  /** The most calls that have arrived and are not yet being answered. */
  readonly maxWaiting: number;
  /** The most that their bodies may hold together. */
  readonly maxBufferedBytes: number;
}

export interface Setup {
  /** Only a restart changes these, except for `drainMs`. */
  readonly settings: ServerSettings;
  readonly admission: Admission;
  readonly apis: readonly ApiConfig[];
}

export const RELAY_KEYS = [
  '$schema',
  'version',
  'apis',
  'listen',
  'admin',
  'store',
  'timeout',
  'drain',
  'token',
  'maxWaiting',
  'maxBufferedMiB',
];

/** A model may think for minutes before its first byte, and its SDKs wait for ten. */
const DEFAULTS = { listen: 8081, timeout: '10min', maxWaiting: 20_000, maxBufferedMiB: 256 };

export const isUrl = (source: string): boolean => /^\w+:\/\//.test(source);

/** Joins a file, or one API's URL, with the flags, and hands that to `use`. Errors in the file get their line. */
export async function withRelaySetup<Result>(
  source: string,
  { limit, ...flags }: RelayFlags,
  use: (setup: Setup) => Result | Promise<Result>,
): Promise<Result> {
  if (isUrl(source)) {
    for (const text of limit ?? []) parseLimits(text, '--limit');
    return use(setupOf({}, flags, [onlyApi(source, limit)]));
  }
  if (limit) throw new ConfigError('--limit goes with a URL. In a file, give each API its own limit.');
  return withDocument(source, (document) => {
    if (document.constructor !== Object) parseApis(undefined);
    checkKeys(document, RELAY_KEYS, "the relay's file", '');
    const file = resolveReferences(document) as Record<string, unknown>;
    if ((file.version ?? 1) !== 1) throw invalid('version', file.version, 'this release reads version 1');
    return use(setupOf(file, flags, parseApis(file.apis)));
  });
}

function setupOf(file: Record<string, unknown>, flags: RelayFlags, apis: ApiConfig[]): Setup {
  const settings = parseServerSettings(file, flags, DEFAULTS);
  const token = parseToken(file.token ?? (process.env.RATEPACT_RELAY_TOKEN || undefined), 'token', 'token');
  requireToken(settings, token, 'listen' in flags ? '--listen' : 'listen');
  const bound = (key: 'maxWaiting' | 'maxBufferedMiB'): number => wholeNumber(file[key] ?? DEFAULTS[key], 1, key);
  const admission = { token, maxWaiting: bound('maxWaiting'), maxBufferedBytes: bound('maxBufferedMiB') * 2 ** 20 };
  return { settings, admission, apis };
}

/** Whoever reaches a relay spends its credentials. */
export function requireToken({ listen: { host } }: ServerSettings, token: string | undefined, option: string): void {
  if (token !== undefined || isLoopback(host)) return;
  const message = `A relay on ${host} needs a token: set "token" in its file, or RATEPACT_RELAY_TOKEN. Or listen on 127.0.0.1.`;
  throw new ConfigError(message, { option });
}

export function storeFor(settings: ServerSettings, source: string): Promise<ServerStore> {
  return createStore(settings, `relay ${isUrl(source) ? source : resolve(source)}`);
}
