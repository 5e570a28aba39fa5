import type { FieldPaths } from '../../rules/key-source.js';

// Servers differ in which parameters and fields they take for a name. These find all that any of them would.

/** Stands for a value that is a list or an object, to some server. */
export const NOT_PLAIN: unique symbol = Symbol('not plain');

export type FieldValue = string | typeof NOT_PLAIN;

/**
 * The queries that servers could find in a request target, with the usual one first. Fastify may start one at a
 * semicolon or a hash and keeps a fragment in it, and Rack 2 also splits one at semicolons.
 */
export function queriesOf(target: string): URLSearchParams[] {
  const from = (start: number, text = target): URLSearchParams =>
    new URLSearchParams(start < 0 ? '' : `?${text.slice(start + 1)}`);
  const question = target.indexOf('?');
  if (!target.includes(';') && !target.includes('#')) return question < 0 ? [] : [from(question)];
  const bare = target.replace(/#.*/s, '');
  const starts = new Set([question, target.search(/[?#]/), target.search(/[?#;]/)]);
  return [
    from(bare.indexOf('?'), bare),
    from(bare.indexOf('?'), bare.replaceAll(';', '&')),
    ...Array.from(starts, (start) => from(start)),
  ];
}

/** Every value of a field in an object, `URLSearchParams` or `FormData`. A value of null counts as empty. */
export function valuesOf(fields: unknown, paths: FieldPaths): FieldValue[] {
  const values: FieldValue[] = [];
  for (const path of paths) collect(fields, path, 0, values, false);
  return values;
}

/** The plain values among them, and those under any name that some server reads as the field's. */
export function plainValuesOf(fields: unknown, paths: FieldPaths): string[] {
  const values: FieldValue[] = [];
  for (const path of paths) collect(fields, path, 0, values, true);
  return values.filter((value) => value !== NOT_PLAIN);
}

function collect(
  holder: unknown,
  path: readonly string[],
  depth: number,
  values: FieldValue[],
  takesOddNames: boolean,
): void {
  const name = path[depth];
  const isObject = typeof holder === 'object' && holder !== null;
  if (name === undefined) return void values.push(isObject ? NOT_PLAIN : `${holder ?? ''}`);
  if (!isObject || ArrayBuffer.isView(holder)) return;
  if (Array.isArray(holder)) {
    if (Object.hasOwn(holder, name)) collect(holder[Number(name)], path, depth + 1, values, takesOddNames);
    return;
  }
  const visit = (value: unknown, field: string): void => {
    if (isSpelt(field, name)) return void collect(value, path, depth + 1, values, takesOddNames);
    const reading = ODD_NAME.test(field) ? oddReading(field, name) : undefined;
    if (reading === 'field' && takesOddNames) collect(afterName(value), path, depth + 1, values, true);
    else if (reading === 'field' || (reading === 'member' && depth === path.length - 1)) values.push(NOT_PLAIN);
  };
  if (typeof (holder as URLSearchParams).getAll === 'function') (holder as URLSearchParams).forEach(visit);
  else for (const field of Object.keys(holder)) visit((holder as Record<string, unknown>)[field], field);
}

/** Go and .NET ignore case. No change of case shortens a text. */
const isSpelt = (field: string, name: string): boolean =>
  field.length <= name.length && field.toLowerCase().toUpperCase() === name;

const ODD_NAME = /[. [\]\0\ufeff]/;
/** Rack 2 parts the steps of a name at any run of brackets, so it reads `]name` and `name]` as `name`. */
const ANY_BRACKETS = /[[\]]+/;
/** qs drops what follows a pair of brackets, up to the next pair, so it reads `[name]x` as `name`. */
const PAIRED_BRACKETS = /\](?:.*?\[(?=[^[\]]*\])|.*)|\[/s;

/**
 * Whether some server reads a field as the one of this name, or as a member of it, such as `name[…]`.
 * PHP drops leading spaces and what follows a NUL, and reads dots and spaces as underscores.
 * A `formData()` may drop a byte order mark before a name.
 */
function oddReading(field: string, name: string): 'field' | 'member' | undefined {
  const bare = field.replace(/^[ \ufeff]+|\0.*/gs, '');
  if (isSpelt(bare, name) || isSpelt(bare.slice(0, name.length + 1).replace(/[. []/g, '_'), name)) return 'field';
  if (!ANY_BRACKETS.test(bare)) return undefined;
  const wanted = name.split(ANY_BRACKETS).filter(Boolean);
  for (const separator of [PAIRED_BRACKETS, ANY_BRACKETS]) {
    // One step may be empty before the name, and one more shows a member. The rest of a long name takes no time.
    const steps = bare.split(separator, wanted.length + 2).filter(Boolean);
    if (wanted.every((step, index) => isSpelt(steps[index] ?? '', step)))
      return steps.length > wanted.length || bare.endsWith('[]') ? 'member' : 'field';
  }
  return undefined;
}

/** qs ends a name at `]=` if there is one, so to it `[name]a=b]=c` has the value `c`. */
const afterName = (value: unknown): unknown => (typeof value === 'string' ? value.replace(/^.*\]=/s, '') : value);

/** Every value of a cookie, as written. Those under its name in another case are apart, since few servers take them. */
export function cookiesOf(header: string, name: string): { exact: string[]; others: string[] } {
  const found = { exact: [] as string[], others: [] as string[] };
  for (const pair of header.split(';')) {
    const equals = pair.indexOf('=');
    const field = pair.slice(0, Math.max(0, equals)).trim();
    if (field.length !== name.length || field.toLowerCase() !== name.toLowerCase()) continue;
    (field === name ? found.exact : found.others).push(pair.slice(equals + 1).trim());
  }
  return found;
}

export function decodeCookie(written: string): string {
  const text = written.replace(/^"(.*)"$/s, '$1');
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
