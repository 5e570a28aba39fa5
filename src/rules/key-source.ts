import { invalid } from '../core/errors.js';
import { suggest } from '../core/options.js';
import { asBasicHalf, asCredential } from './credentials.js';
import { asAccountName, asCookie, asHostName, asId, asParameter, verbatim } from './key-spellings.js';
import { type ParameterReader, parameterReader } from './path-parameter.js';
import type { Route } from './route.js';

/** A value, or a promise of it, from a user's callback. */
export type Eventually<Value> = Value | PromiseLike<Value>;

/** Where a rule finds the caller's key. A request that lacks it is limited by its address. */
export type KeySource<Request = unknown> =
  | 'ip'
  | 'global'
  | 'model'
  | `header:${string}`
  | `query:${string}`
  | `body:${string}`
  | `cookie:${string}`
  | `param:${string}`
  | `jwt:${string}`
  | 'basic:user'
  | 'basic:password'
  // Lets a policy held in a variable, whose texts widen to `string`, pass as well.
  | (string & {})
  | ((request: Request) => Eventually<string | number | bigint | null | undefined>);

/** The ways to a field, in upper case: `user.email` may be nested, or spelt flat as forms do. */
export type FieldPaths = readonly (readonly string[])[];

/** One part of a rule's key, checked. `text` is how it is written, such as `header:x-api-key`. */
export type KeyPart = {
  readonly text: string;
  /** What its source calls it, if anything. */
  readonly name: string;
  readonly normalise: (value: string) => string;
} & (
  | { readonly source: 'ip' | 'global' | 'header' | 'cookie' | 'jwt' | 'model' }
  | { readonly source: 'query' | 'body'; readonly paths: FieldPaths }
  | { readonly source: 'param'; readonly read: ParameterReader }
  | { readonly source: 'function'; readonly read: (request: unknown) => unknown }
);

const SPELLINGS = new Map([
  ['header:authorization', asCredential],
  ['header:host', asHostName],
]);

/** Reads a rule's `by`. `routes` are those of its `match`. */
export function parseKeyParts(by: unknown, option: string, routes: readonly Route[] = []): KeyPart[] {
  if (!Array.isArray(by)) return [parseKeyPart(by === undefined ? 'ip' : by, option, routes)];
  const parts = by.map((source, index) => parseKeyPart(source, `${option}[${index}]`, routes));
  if (parts.length === 0 || (parts.length > 1 && parts.some(({ source }) => source === 'global'))) {
    throw invalid(option, by, 'list the parts of one key, such as ["ip", "body:email"]; "global" stands alone');
  }
  return parts;
}

const FORMS = [
  'ip',
  'global',
  'header:NAME',
  'query:NAME',
  'body:FIELD',
  'cookie:NAME',
  'param:NAME',
  'jwt:CLAIM',
  'model',
  'basic:user',
  'basic:password',
];

/** What HTTP allows in the name of a header or a cookie. */
export const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;

function parseKeyPart(by: unknown, option: string, routes: readonly Route[]): KeyPart {
  if (typeof by === 'function') {
    return {
      source: 'function',
      text: 'function',
      name: '',
      read: by as (request: unknown) => unknown,
      normalise: verbatim,
    };
  }
  const [word = '', ...rest] = typeof by === 'string' ? by.split(':') : [];
  const source = word.trim().toLowerCase();
  const written = rest.join(':').trim();
  const name = source === 'header' ? written.toLowerCase() : written;
  const text = `${source}:${name}`;
  if ((source === 'ip' || source === 'global') && !name) return { source, name, text: source, normalise: verbatim };
  if (source === 'model' && !name) return { source, name, text: source, normalise: (model) => model.toLowerCase() };
  if (source === 'jwt' && name) return { source, name, text, normalise: verbatim };
  if (source === 'basic' && (name === 'user' || name === 'password')) {
    return { source: 'header', name: 'authorization', text, normalise: (value) => asBasicHalf(value, name) };
  }
  if (source === 'query' && name) return { source, name, paths: pathsTo(name), text, normalise: asParameter };
  if (source === 'body' && name) return { source, name, paths: pathsTo(name), text, normalise: asId };
  if (source === 'param' && name && routes.length > 0) {
    return { source, name, read: parameterReader(name, routes, option), text, normalise: asId };
  }
  if (source === 'cookie' && TOKEN.test(name)) return { source, name, text, normalise: asCookie };
  if (source === 'header' && TOKEN.test(name)) {
    return { source, name, text, normalise: SPELLINGS.get(text) ?? verbatim };
  }
  throw invalid(option, by, suggest(rest.length > 0 ? `${source}:name` : source, FORMS));
}

export const isBasicUser = ({ text }: KeyPart): boolean => text === 'basic:user';

/** Where failures are counted, a `Basic` user is an account's name and not an API key. */
export function asLogin(part: KeyPart): KeyPart {
  return isBasicUser(part) ? { ...part, normalise: (value) => asAccountName(part.normalise(value)) } : part;
}

/** A nested field as a form names it: `user[email]`. */
const BRACKETED = /^[^.[\]]+(\[[^.[\]]+\])+$/;

export function pathsTo(name: string): FieldPaths {
  const field = (BRACKETED.test(name) ? name.replaceAll('[', '.').replaceAll(']', '') : name).toUpperCase();
  const [first, ...rest] = field.split('.') as [string, ...string[]];
  return rest.length === 0 ? [[field]] : [[first, ...rest], [field], [`${first}[${rest.join('][')}]`]];
}

/** Whether a caller can make up new values for the part. A made-up model gets no answer. */
export const canBeInvented = (part: KeyPart): boolean =>
  isKeyed(part) && part.source !== 'jwt' && part.source !== 'model';

/** Whether the part's value comes from the caller's request, and so may be secret, missing or invented. */
export const isKeyed = ({ source }: { source: KeyPart['source'] }): boolean => source !== 'ip' && source !== 'global';
