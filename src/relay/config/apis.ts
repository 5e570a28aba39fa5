import { type ClientOptions, createClient } from '../../client/client.js';
import type { Credentials } from '../../client/fetch/credentials.js';
import { parseDestinations } from '../../client/pool/options.js';
import { ConfigError, invalid } from '../../core/errors.js';
import { checkKeys, within } from '../../core/options.js';
import type { Limit } from '../../limits/limit.js';
import { parseLimits } from '../../limits/parse.js';

/** One API of a relay. It is plain data, so a reload can tell whether it has changed. */
export interface ApiConfig {
  /** The first segment of its paths. Empty for the one API that is named on the command line. */
  readonly segment: string;
  /** With these, `createClient` gives a client that shares the API's limits and can replay its letters. */
  readonly client: ClientOptions;
  /** A SQLite file or a Redis URL. */
  readonly deadLetters: string | undefined;
}

export const API_KEYS = [
  'baseUrl',
  'pool',
  'headers',
  'query',
  'limit',
  'rules',
  'retry',
  'maxWait',
  'stale',
  'deadLetters',
];

const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;
/** They describe one request's body or connection, so a fixed value makes calls fail. */
const FRAMING_HEADER = /^(content-length|transfer-encoding|keep-alive|upgrade|expect)$/i;

type Fields = Record<string, unknown>;

const isMapping = (value: unknown): value is Fields => value?.constructor === Object;

/** No error shows an API or its headers, since they hold credentials. */
export function parseApis(apis: unknown): ApiConfig[] {
  if (!isMapping(apis) || Object.keys(apis).length === 0) {
    throw new ConfigError('Name the APIs to relay, as in "apis: { github: https://api.github.com }".', {
      option: 'apis',
    });
  }
  return Object.entries(apis).map(([name, api]) => within(`apis.${name}`, () => parseApi(name, api)));
}

function parseApi(name: string, api: unknown): ApiConfig {
  if (!/^\w[\w.-]{0,63}$/.test(name)) {
    throw new ConfigError('Its name starts its paths, so use up to 64 letters, digits, "_", "." and "-".');
  }
  const fields = typeof api === 'string' ? { baseUrl: api } : api;
  if (isMapping(fields)) checkKeys(fields, API_KEYS, 'an API', '');
  if (!isMapping(fields) || !(fields.baseUrl ?? fields.pool))
    throw new ConfigError('Give it a URL, a baseUrl or a pool.');
  const { deadLetters, pool, ...rest } = withTextValues(fields);
  if (deadLetters !== undefined && (typeof deadLetters !== 'string' || deadLetters === '')) {
    throw invalid('deadLetters', typeof deadLetters, 'name a SQLite file, or a postgres:// or redis:// URL');
  }
  const members = Array.isArray(pool) ? pool.map((one, at) => within(`pool[${at}]`, () => withTextValues(one))) : pool;
  return checked({ segment: name, client: { name, ...rest, pool: members } as ClientOptions, deadLetters });
}

/** The API of `ratepact relay URL`. Like a client without options, it has no name. */
export function onlyApi(baseUrl: string, limit: string[] | undefined): ApiConfig {
  return checked({ segment: '', client: { baseUrl, limit }, deadLetters: undefined });
}

/** The API's URL with its credentials, or those of each member of its pool. */
export function destinationsOf({ client }: ApiConfig): Credentials[] {
  const { credentials, members } = parseDestinations(client);
  return members?.map((member) => member.credentials) ?? [credentials];
}

export function toldLimitsOf({ client: { limit, rules = [] } }: ApiConfig): Limit[] {
  return [limit, ...rules.map((rule) => rule.limit)].flatMap((limits) => (limits ? parseLimits(limits, 'limit') : []));
}

/** A client checks every option as it is made, and holds nothing until its first call. */
function checked(api: ApiConfig): ApiConfig {
  createClient(api.client);
  return api;
}

/** YAML reads `2` and `true` as what they look like, where a header needs text. */
function withTextValues(fields: Fields): Fields {
  if (!isMapping(fields)) return fields;
  const copy = { ...fields };
  for (const option of ['headers', 'query']) {
    const values = fields[option];
    if (values === undefined) continue;
    if (!isMapping(values)) throw new ConfigError(`Write ${option} as names and values: { name: value }.`, { option });
    const texts = Object.entries(values).map(([name, value]) => {
      if (option === 'headers' && !HEADER_NAME.test(name))
        throw new ConfigError('A name in headers holds a space or another sign that no header may have.', { option });
      if (option === 'headers' && FRAMING_HEADER.test(name))
        throw new ConfigError(`Remove ${name} from headers, since the relay handles it for each call.`, { option });
      if (typeof value === 'string' && !(option === 'headers' && /[^\t -~\xa0-\xff]/.test(value.trim())))
        return [name, value];
      if (typeof value === 'boolean' || Number.isSafeInteger(value)) return [name, `${value}`];
      const message = `Write each value in ${option} as one line of Latin text, in quotes.`;
      throw new ConfigError(message, { option: `${option}.${name}` });
    });
    copy[option] = Object.fromEntries(texts);
  }
  return copy;
}
