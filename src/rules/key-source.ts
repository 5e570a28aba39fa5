import { invalid } from '../core/errors.js';
import { suggest } from '../core/options.js';

/** A value, or a promise of it, from a user's callback. */
export type Eventually<Value> = Value | PromiseLike<Value>;

/** Where a rule finds the caller's key. A request that lacks it is limited by its address. */
export type KeySource<Request = unknown> =
  | 'ip'
  | 'global'
  | `header:${string}`
  | `query:${string}`
  | `body:${string}`
  // Lets a policy held in a variable, whose texts widen to `string`, pass as well.
  | (string & {})
  | ((request: Request) => Eventually<string | number | bigint | null | undefined>);

/** One part of a rule's key, checked. */
export type KeyPart = { readonly text: string; readonly normalise: (value: string) => string } & (
  | { readonly source: 'ip' | 'global' }
  | { readonly source: 'header' | 'query'; readonly name: string }
  /** `paths` are the ways to the field, in upper case: `user.email` may be nested, or spelt flat as forms do. */
  | { readonly source: 'body'; readonly paths: readonly (readonly string[])[] }
  | { readonly source: 'function'; readonly read: (request: unknown) => unknown }
);

const verbatim = (value: string): string => value;

/** Servers accept any case and spacing of the scheme, and often several schemes, for one credential. */
const withoutScheme = (value: string): string => value.replace(/^[a-z]+[ \t]+/i, '');

/** Accounts are looked up in one spelling, so guesses at them are counted in one. */
const asAccountName = (value: string): string => value.normalize('NFKC').trim().toLowerCase();

/** Reads a rule's `by`. */
export function parseKeyParts(by: unknown, option: string): KeyPart[] {
  if (!Array.isArray(by)) return [parseKeyPart(by === undefined ? 'ip' : by, option)];
  const parts = by.map((source, index) => parseKeyPart(source, `${option}[${index}]`));
  if (parts.length === 0 || (parts.length > 1 && parts.some(({ source }) => source === 'global'))) {
    throw invalid(option, by, 'list the parts of one key, such as ["ip", "body:email"]; "global" stands alone');
  }
  return parts;
}

const FORMS = ['ip', 'global', 'header:NAME', 'query:NAME', 'body:FIELD'];

function parseKeyPart(by: unknown, option: string): KeyPart {
  if (typeof by === 'function') {
    return { source: 'function', text: 'function', read: by as (request: unknown) => unknown, normalise: verbatim };
  }
  const [word = '', ...rest] = typeof by === 'string' ? by.split(':') : [];
  const source = word.trim().toLowerCase();
  const written = rest.join(':').trim();
  const name = source === 'header' ? written.toLowerCase() : written;
  const text = `${source}:${name}`;
  if ((source === 'ip' || source === 'global') && !name) return { source, text: source, normalise: verbatim };
  if (source === 'query' && name) return { source, name, text, normalise: verbatim };
  if (source === 'body' && name) return { source, paths: pathsTo(name.toUpperCase()), text, normalise: asAccountName };
  if (source === 'header' && /^[\w!#$%&'*+.^`|~-]+$/.test(name)) {
    return { source, name, text, normalise: name === 'authorization' ? withoutScheme : verbatim };
  }
  throw invalid(option, by, suggest(rest.length > 0 ? `${source}:name` : source, FORMS));
}

function pathsTo(field: string): string[][] {
  const [first, ...rest] = field.split('.') as [string, ...string[]];
  return rest.length === 0 ? [[field]] : [[first, ...rest], [field], [`${first}[${rest.join('][')}]`]];
}

/** Whether the part's value comes from the caller's request, and so may be secret, missing or invented. */
export const isKeyed = ({ source }: { source: KeyPart['source'] }): boolean => source !== 'ip' && source !== 'global';
