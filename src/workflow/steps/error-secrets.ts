import { isCredential } from '../../client/secrets.js';
import { isFields } from '../../dead-letters/format.js';

// HTTP libraries hang the whole request on their errors and responses, where users do not expect it to be stored.

/** As deep as `error.cause.response.request.headers`, with room to spare. It also ends cycles. */
const DEEPEST_SECRET = 8;
const REQUEST_FIELDS = new Set(['config', 'request', 'requestInit', 'options']);

type Fields = Record<string, unknown>;

const isPlainObject = (value: unknown): value is Fields => typeof value === 'object' && !!value && isFields(value);

export const isAxiosConfig = (value: unknown): value is Fields =>
  isPlainObject(value) && Object.hasOwn(value, 'transformRequest');

/** All that is kept of a request: its method, and its URL without the query or a password. */
export function requestSummary({ method, url }: Fields): Fields {
  return { method, url: typeof url === 'string' ? url.replace(/(?<=\/\/)[^/]*@|\?.*/gs, '') : undefined };
}

/** An error's fields without the request that failed, and without the credentials among the answer's headers. */
export function withoutSecrets(value: unknown, name = '', depth = 0): unknown {
  if (depth === DEEPEST_SECRET || !isPlainObject(value)) return value;
  if (REQUEST_FIELDS.has(name) && Object.hasOwn(value, 'headers')) return requestSummary(value);
  let fields: [string, unknown][];
  try {
    fields = Object.entries(value);
  } catch {
    // What cannot be read is not stored.
    return value;
  }
  const kept = fields.filter(([field]) => name !== 'headers' || !isCredential(field));
  return Object.fromEntries(kept.map(([field, item]) => [field, withoutSecrets(item, field, depth + 1)]));
}
