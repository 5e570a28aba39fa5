import { isFields, toJson } from '../../dead-letters/format.js';

type Container = Record<string, unknown>;
type Key = string | number;

/** Its contents have no path, so it is compared and restored as a whole. */
const isWhole = (value: unknown): boolean => [Map, Set, Date, URL, Uint8Array].some((type) => value instanceof type);

const isObject = (value: unknown): value is object => typeof value === 'object' && value !== null;

/**
 * A field or an item that was set, or without a value deleted. With the key `null`, the value is all that the container
 * now holds. `isNew` marks an object in a place that had none. Making a change twice does no harm.
 */
export type Change = [path: Key[], key: Key | null, value?: unknown, isNew?: true];

/** An array, an object of fields or a whole in a record, with what it held when the watch began. */
interface Watched {
  container: Container;
  /** Given for an object of fields. */
  keys: string[] | undefined;
  values: unknown[];
  parent: Watched | undefined;
  key: Key | undefined;
}

/** Gives a function that tells what has changed in the record since. */
export function watchChanges(record: unknown): () => Change[] {
  const all: Watched[] = [];
  const seen = new Set<unknown>();
  const watch = (value: unknown, parent?: Watched, key?: Key): void => {
    if (!isObject(value) || seen.has(value)) return;
    seen.add(value);
    const contents = contentsOf(value, !parent);
    if (contents)
      all.push({ container: value as Container, keys: contents.keys, values: contents.values, parent, key });
  };
  watch(record);
  for (const parent of all) {
    if (!parent.keys && !Array.isArray(parent.container)) continue;
    for (let at = 0; at < parent.values.length; at++) watch(parent.values[at], parent, parent.keys?.[at] ?? at);
  }
  return () => all.filter(hasChanged).flatMap(changesIn);
}

function contentsOf(value: object, isRecord: boolean): Pick<Watched, 'keys' | 'values'> | undefined {
  try {
    if (Array.isArray(value)) return { keys: undefined, values: value.slice() };
    if (isFields(value) || (isRecord && !isWhole(value)))
      return { keys: Object.keys(value), values: Object.values(value) };
    if (value instanceof Uint8Array) return { keys: undefined, values: [new Uint8Array(value)] };
    if (isWhole(value)) return { keys: undefined, values: [textOf(value)] };
  } catch {
    // A getter has thrown, or this stands for a value that could not be stored.
  }
  return undefined;
}

/** Undefined if the value cannot be stored. */
function textOf(value: unknown): string | undefined {
  try {
    return JSON.stringify(toJson(value, []));
  } catch {
    return undefined;
  }
}

function hasChanged({ container, keys, values }: Watched): boolean {
  if (container instanceof Uint8Array) return differ(container, values[0] as Uint8Array);
  if (!keys && !Array.isArray(container)) return textOf(container) !== values[0];
  if ((keys ? Object.keys(container) : container).length !== values.length) return true;
  return values.some((value, at) => !Object.is(value, container[keys?.[at] ?? at]));
}

function differ(bytes: Uint8Array, before: Uint8Array): boolean {
  for (let at = 0; at < before.length; at++) if (bytes[at] !== before[at]) return true;
  return false;
}

function changesIn(watched: Watched): Change[] {
  const { container, keys, values } = watched;
  const path = pathTo(watched);
  if (!path) return [];
  const set = (key: Key, before: unknown): Change =>
    isObject(container[key]) && !isObject(before) ? [path, key, container[key], true] : [path, key, container[key]];
  if (Array.isArray(container)) {
    const places = [...container.keys()].filter((at) => at >= values.length || !Object.is(container[at], values[at]));
    return [...places.map((at) => set(at, values[at])), [path, 'length', container.length]];
  }
  if (!keys) return [[path, null, container]];
  const before = new Map(keys.map((key, at) => [key, values[at]]));
  const deleted = keys.filter((key) => !Object.hasOwn(container, key));
  const changed = Object.keys(container).filter((key) => !Object.is(container[key], before.get(key)));
  return [...deleted.map((key): Change => [path, key]), ...changed.map((key) => set(key, before.get(key)))];
}

/** Undefined if the container has left its place. Its new place is then a change that holds all of it. */
function pathTo(watched: Watched): Key[] | undefined {
  const path: Key[] = [];
  for (let link = watched; link.parent; link = link.parent) {
    if (link.parent.container[link.key!] !== link.container) return undefined;
    path.push(link.key!);
  }
  return path.reverse();
}

/** Changes the record in place, so that code which holds a part of it sees that too. */
export function applyChanges(record: unknown, changes: readonly Change[]): void {
  for (const change of changes) {
    const [path, key, value, isNew] = change;
    const container = path.reduce<Container>(
      (parent, name, at) => childOf(parent, name, path[at + 1] ?? key),
      record as Container,
    );
    if (key === null) refill(container, value);
    else if (change.length === 2) delete container[key];
    else if (isNew) merge(container, key, value);
    else if (!isObject(value) || textOf(value) !== (textOf(container[key]) ?? '')) setOwn(container, key, value);
  }
}

/** An object that is there already was made by the code between the steps, which may still hold it. */
function merge(container: Container, key: Key, value: unknown): void {
  const present = Object.hasOwn(container, key) ? container[key] : undefined;
  if (Object(present) === present && textOf(present) === textOf(value)) return;
  const isAlike = isObject(present) && isObject(value) && present.constructor === value.constructor;
  if (isAlike && isWhole(present)) refill(present, value);
  else if (isAlike) {
    for (const name of Object.keys(present)) if (!Object.hasOwn(value, name)) delete (present as Container)[name];
    for (const [name, item] of Object.entries(value)) merge(present as Container, name, item);
    if (Array.isArray(present)) present.length = (value as unknown[]).length;
  } else setOwn(container, key, value);
}

function refill(target: unknown, source: unknown): void {
  if (target instanceof Date) target.setTime(Number(source));
  else if (target instanceof URL) target.href = String(source);
  else if (target instanceof Uint8Array) target.set(source as Uint8Array);
  else if (target instanceof Set) {
    target.clear();
    for (const item of source as Set<unknown>) target.add(item);
  } else if (target instanceof Map) {
    target.clear();
    for (const [key, item] of source as Map<unknown, unknown>) target.set(key, item);
  }
}

/** It is missing if a step that failed had made it. `next` is the key that it will be asked for. */
function childOf(parent: Container, key: Key, next: Key | null): Container {
  if (!Object.hasOwn(parent, key) || !isObject(parent[key])) setOwn(parent, key, typeof next === 'number' ? [] : {});
  return parent[key] as Container;
}

/** Assigning a new `__proto__` would set the prototype. */
function setOwn(container: Container, key: Key, value: unknown): void {
  if (Object.hasOwn(container, key)) container[key] = value;
  else Object.defineProperty(container, key, { value, writable: true, enumerable: true, configurable: true });
}
