import { type FieldPaths, pathsTo } from '../../rules/key-source.js';
import { METHODS } from '../../rules/route.js';
import { type RequestReader, UNSEEN, Unreadable } from '../reader.js';
import { NONE } from '../steps.js';
import { type FieldValue, NOT_PLAIN, queriesOf, valuesOf } from './fields.js';

// Rails, Laravel, Symfony, ASP.NET and Express's method-override run a request as the method that it names.

export const METHOD_HEADERS = ['x-http-method-override', 'x-http-method', 'x-method-override'];
export const METHOD_FIELD: FieldPaths = pathsTo('_method');

/** The methods that a request's headers or query ask for, beside its own. */
export function methodsAskedFor(
  reader: RequestReader<unknown, unknown>,
  request: unknown,
  target: string,
): readonly string[] {
  let methods: readonly string[] = NONE;
  for (const name of METHOD_HEADERS) {
    const value = reader.header(request, name);
    if (value !== undefined) methods = methods.concat(methodsIn(value));
  }
  // Reading the query is slow, and without these it cannot hold the name.
  const mayBeInQuery = target.includes('?') && /method|%/i.test(target);
  return mayBeInQuery ? [...new Set([...methods, ...queriesOf(target).flatMap(methodsInFields)])] : methods;
}

/** The methods that a query or a body asks for. One that cannot be read may ask for any. */
export function methodsInFields(fields: unknown): readonly string[] {
  if (fields === UNSEEN || fields instanceof Unreadable) return METHODS;
  return [...new Set(valuesOf(fields, METHOD_FIELD).flatMap(methodsIn))];
}

function methodsIn(value: FieldValue): readonly string[] {
  if (value === NOT_PLAIN) return METHODS;
  const words = value.toUpperCase().split(/[^A-Z]+/);
  return METHODS.filter((method) => words.includes(method));
}
