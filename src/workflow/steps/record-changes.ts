import { toJson } from '../../dead-letters/format.js';

type Container = Record<string, unknown>;
type Key = string | number;

/** Its contents have no path, so it is compared and restored as a whole. */
type Whole = Map<unknown, unknown> | Set<unknown> | Date;

const isWhole = (value: unknown): value is Whole =>
  value instanceof Map || value instanceof Set || value instanceof Date;

/**
 * A field or an item that a step set, or without a value deleted. `path` led to its container when the step began.
 * With the key `null`, the value is all that the container now holds.
 */
export type Change = [path: Key[], key: Key | null, value?: unknown];

/** An array, a plain object or a `Whole` in a record, with what it held when the step began. */
interface Watched {
  container: Container;
  /** Given for a plain object. */
  keys: string[] | undefined;
  values: unknown[];
  parent: Watched | undefined;
  key: Key | undefined;
}

/**
 * Gives a function that tells what has changed in the record since, for a finished step to do that again. Below the
 * record's own fields, that is told only while `isAlone`: parallel branches often fill one list between their steps,
 * which they do again in a replay.
 */
export function watchChanges(record: unknown, isAlone: () => boolean): () => Change[] {
  const all: Watched[] = [];
  const seen = new Set<unknown>();
  const watch = (value: unknown, parent?: Watched, key?: Key): void => {
    if (typeof value !== 'object' || value === null || seen.has(value)) return;
    seen.add(value);
    const contents = contentsOf(value);
    if (contents)
      all.push({ container: value as Container, keys: contents.keys, values: contents.values, parent, key });
  };
  watch(record);
  for (const parent of isAlone() ? all : []) {
    for (let at = 0; at < parent.values.length; at++) watch(parent.values[at], parent, parent.keys?.[at] ?? at);
  }
  return () => (isAlone() ? all : all.slice(0, 1)).filter(hasChanged).flatMap(changesIn);
}

function contentsOf(value: object): Pick<Watched, 'keys' | 'values'> | undefined {
  try {
    if (Array.isArray(value)) return { keys: undefined, values: value.slice() };
    if (isWhole(value)) return { keys: undefined, values: [JSON.stringify(toJson(value, []))] };
    if (Object.getPrototypeOf(value) === Object.prototype)
      return { keys: Object.keys(value), values: Object.values(value) };
  } catch {
    // A getter has thrown, or this stands for a value that could not be stored.
  }
  return undefined;
}

function hasChanged({ container, keys, values }: Watched): boolean {
  if (isWhole(container)) return contentsOf(container)?.values[0] !== values[0];
  if ((keys ? Object.keys(container) : container).length !== values.length) return true;
  return values.some((value, at) => !Object.is(value, container[keys?.[at] ?? at]));
}

function changesIn(watched: Watched): Change[] {
  const { container, keys, values } = watched;
  const path = pathTo(watched);
  if (isWhole(container)) return [[path, null, container]];
  if (!keys) {
    const items = container as unknown as unknown[];
    const isNew = (at: number): boolean => at >= values.length || !Object.is(items[at], values[at]);
    const set = [...items.keys()].filter(isNew).map((at): Change => [path, at, items[at]]);
    return [...set, [path, 'length', items.length]];
  }
  const before = new Map(keys.map((key, at) => [key, values[at]]));
  const deleted = keys.filter((key) => !Object.hasOwn(container, key));
  const set = Object.keys(container).filter((key) => !Object.is(container[key], before.get(key)));
  return [...deleted.map((key): Change => [path, key]), ...set.map((key): Change => [path, key, container[key]])];
}

function pathTo(watched: Watched): Key[] {
  const path: Key[] = [];
  for (let link = watched; link.parent; link = link.parent) path.push(link.key!);
  return path.reverse();
}

/** Changes the record in place, so that code which holds a part of it sees that too. */
export function applyChanges(record: unknown, changes: readonly Change[]): void {
  // Found first, since a change may move a container.
  const containers = changes.map(([path]) => path.reduce<Container>(childOf, record as Container));
  for (const [at, [, key, ...value]] of changes.entries()) {
    if (key === null) refill(containers[at], value[0]);
    else if (value.length === 0) delete containers[at]![key];
    else setOwn(containers[at]!, key, value[0]);
  }
}

function refill(target: unknown, source: unknown): void {
  if (target instanceof Date) target.setTime(Number(source));
  else if (target instanceof Set) {
    target.clear();
    for (const item of source as Set<unknown>) target.add(item);
  } else if (target instanceof Map) {
    target.clear();
    for (const [key, item] of source as Map<unknown, unknown>) target.set(key, item);
  }
}

/** It is missing if a step that failed had made it. */
function childOf(parent: Container, key: Key): Container {
  if (!Object.hasOwn(parent, key) || Object(parent[key]) !== parent[key]) setOwn(parent, key, {});
  return parent[key] as Container;
}

/** Assigning a new `__proto__` would set the prototype. */
function setOwn(container: Container, key: Key, value: unknown): void {
  if (Object.hasOwn(container, key)) container[key] = value;
  else Object.defineProperty(container, key, { value, writable: true, enumerable: true, configurable: true });
}
