import { invalid } from '../core/errors.js';
import { suggest } from '../core/options.js';
import { decodeWithinSegments, mergeSlashes } from './path-readings.js';

/** `[METHOD] path` with `:params` and `*`, such as `'GET /users/:id'` or `'/api/*'`; or a list of them. */
export type Match = string | readonly string[];

/** One pattern, checked. */
export interface Route {
  /** For people: `GET /users/:id`. */
  readonly text: string;
  /** Undefined for every method. */
  readonly method: string | undefined;
  /** As written: `/users/:id`. */
  readonly path: string;
  /** Whether it fits every request. */
  readonly isCatchAll: boolean;
}

export const SLASH = 47;
/** The step for `*`. */
export const ANY_TEXT = -1;
/** The step for `:param`. */
export const WITHIN_SEGMENT = -2;

const LONGEST_PATTERN = 1000;

export const METHODS = `GET HEAD POST PUT PATCH DELETE OPTIONS QUERY CONNECT TRACE SEARCH PURGE REPORT
  PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK`.split(/\s+/);

/** Reads a rule's `match`. Without one, a rule matches everything. */
export function parseRoutes(match: unknown, option: string): Route[] {
  if (!Array.isArray(match)) return [parseRoute(match === undefined ? '/*' : match, option)];
  if (match.length === 0) throw invalid(option, match, 'list at least one pattern, such as "/api/*"');
  return match.map((pattern, index) => parseRoute(pattern, `${option}[${index}]`));
}

function parseRoute(pattern: unknown, option: string): Route {
  const text = typeof pattern === 'string' && pattern.length <= LONGEST_PATTERN ? pattern.trim() : '';
  const [, word, path] = /^(?:([a-z]+)\s+)?(\*|\/\S*)$/i.exec(text) ?? [];
  if (path === undefined) {
    throw invalid(option, pattern, 'use a path with an optional method, such as "/api/*" or "POST /users/:id"');
  }
  const method = word?.toUpperCase();
  if (method && !METHODS.includes(method)) throw invalid(option, pattern, suggest(method, METHODS));
  // Other routers' syntax would be taken literally, and the rule would never apply.
  const foreign = /[?#\\(){}[\]+]|\*[a-z]+(?=\/|$)|\/\.[.*]?(?=\/|$)/i.exec(path);
  if (foreign) {
    throw invalid(option, pattern, `"${foreign[0]}" has no meaning here; use :name for one segment and * for any text`);
  }
  const isCatchAll = method === undefined && /^\/?\*$/.test(path);
  return { text: method ? `${method} ${path}` : path, method, path, isCatchAll };
}

/** Literal text and wildcards by turns, starting with text. After a word other than `v`, a colon is text, as in `/jobs:run`. */
export const partsOf = (path: string): string[] => mergeSlashes(path).split(/(\*+|(?<=[/.@~_-]|\/v):\w+)/);

/** A character code or a wildcard for each step of a pattern, in the given spelling. It fits paths that end in a slash. */
export function stepsOf(path: string, spell: (text: string) => string): number[] {
  return partsOf(path.endsWith('*') ? path : `${path}/`).flatMap((part, index) => {
    if (index % 2 === 1) return part[0] === '*' ? ANY_TEXT : WITHIN_SEGMENT;
    return spell(decodeWithinSegments(part))
      .split('')
      .map((character) => character.charCodeAt(0));
  });
}
