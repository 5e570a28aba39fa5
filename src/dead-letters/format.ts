import { PooledWrites, type WriteNote } from '../core/async/pooled-writes.js';
import { StoreError } from '../core/errors.js';
import { builtOn, type CaughtStep, type DeadLetter, type FinishedStep, type KeyNote, sentKeysAfter } from './letter.js';

/** A letter is stored as JSON with this `version`. What JSON lacks is written as `{ "$": type, "value": … }`. */
const VERSION = 1;
const DEEPEST = 200;
export const LARGEST_LETTER = 64 * 2 ** 20;

/** If the letter is too large, the largest values of its steps are left out, so that the record is not lost with them. */
export function encodeLetter(letter: DeadLetter): string {
  const text = JSON.stringify({ version: VERSION, ...(toJson(letter, []) as object) });
  if (text.length <= LARGEST_LETTER) return text;
  const steps = [...(letter.steps ?? [])];
  const sizes = steps.map((step) => encodeStep(step).length);
  let size = text.length;
  for (const at of [...steps.keys()].sort((a, b) => sizes[b]! - sizes[a]!)) {
    const { gaps, ...step } = steps[at]!;
    steps[at] = { ...step, value: undefined, unstored: 'value would have made the letter larger than 64 MiB' };
    size -= sizes[at]! - encodeStep(steps[at]).length;
    if (size <= LARGEST_LETTER) return encodeLetter({ ...letter, steps });
  }
  throw new StoreError('the letter is larger than 64 MiB');
}

export function decodeLetter(text: string): DeadLetter {
  const { version, ...json } = JSON.parse(text);
  if (version !== VERSION) {
    throw new StoreError(`a letter has format version ${version}, and this release reads ${VERSION}; upgrade ratepact`);
  }
  return text.includes('"$":') ? (fromJson(json) as DeadLetter) : json;
}

/** A replay stores each step apart as it finishes, since rewriting the letter each time would take quadratic time. */
export const encodeStep = (step: FinishedStep): string => JSON.stringify(toJson(step, []));

/** `{ caught: null }` forgets the failures that were noted before it. */
export type Note = WriteNote | KeyNote | { caught: CaughtStep | null };

/** A replay stores its notes among the steps, under the name that no step may have. */
export const noteAsStep = (note: Note): FinishedStep => ({ name: '', value: note, degraded: false });

/** The letter with what a replay has added to it. */
export function withAdded(letter: DeadLetter, added: readonly FinishedStep[]): DeadLetter {
  if (added.length === 0) return letter;
  const steps = [...(letter.steps ?? []), ...added.filter(({ name }) => name !== '')];
  const notes = added.flatMap(({ name, value }) => (name ? [] : [value as Note]));
  const writes = [
    ...(letter.writes ?? []),
    ...notes.filter((note): note is WriteNote => !('key' in note || 'caught' in note)),
  ];
  const finished = new Map(steps.map((step) => [step.name, step]));
  const { sentKeys: earlier = [], caught: earlierCaught = [], ...rest } = letter;
  const keyNotes = [...earlier.map((key) => ({ key, isSent: true })), ...notes.filter((note) => 'key' in note)];
  const sentKeys = sentKeysAfter(keyNotes, steps);
  const failed = [...earlierCaught, ...notes.flatMap((note) => ('caught' in note ? [note.caught] : []))];
  const caught = builtOn({ caught: failed.slice(failed.lastIndexOf(null) + 1) as CaughtStep[], steps, sentKeys });
  return {
    ...rest,
    ...(caught.length > 0 && { caught }),
    ...(!letter.request && { steps: [...finished.values()] }),
    ...(writes.length > 0 && { writes: new PooledWrites(writes).notes }),
    ...(sentKeys.length > 0 && { sentKeys }),
  };
}

export function withSteps(letter: DeadLetter, encoded: readonly string[]): DeadLetter {
  const added = encoded.map((text) => fromJson(JSON.parse(text)) as FinishedStep);
  return withAdded(letter, added);
}

const tagged = (type: string, value?: unknown): object => ({ $: type, value });

/** A copy that JSON can hold, from which `fromJson` restores the value's data exactly. Throws if there is none. */
export function toJson(value: unknown, path: (string | number)[]): unknown {
  switch (typeof value) {
    case 'string':
    case 'boolean':
      return value;
    case 'number':
      if (Object.is(value, -0)) return tagged('number', '-0');
      return Number.isFinite(value) ? value : tagged('number', String(value));
    case 'bigint':
      return tagged('bigint', String(value));
    case 'undefined':
      return tagged('undefined');
    case 'object':
      return value && objectToJson(value, path);
    default:
      throw unfaithful(path, `is a ${typeof value}`);
  }
}

/** Whether an object is nothing but its fields: plain, or of a class without methods, as generated SDKs make them. */
export function isFields(value: object): boolean {
  let prototype = Object.getPrototypeOf(value);
  if (prototype === Object.prototype) return true;
  for (; prototype && Object.getPrototypeOf(prototype); prototype = Object.getPrototypeOf(prototype)) {
    for (const key of Reflect.ownKeys(prototype)) {
      // Some generators declare each field on the prototype, as undefined.
      const member = Object.getOwnPropertyDescriptor(prototype, key)!;
      if (key !== 'constructor' && (member.get || member.value !== undefined)) return false;
    }
  }
  const isRoot = !prototype || prototype.constructor?.name === 'Object';
  return isRoot && (!prototype || Object.getOwnPropertyNames(value).length === Object.keys(value).length);
}

function objectToJson(value: object, path: (string | number)[]): unknown {
  if (path.length > DEEPEST) throw unfaithful(path.slice(0, 4), `is circular, or nested over ${DEEPEST} deep`);
  const child = (item: unknown, key: string | number): unknown => {
    path.push(key);
    const json = toJson(item, path);
    path.pop();
    return json;
  };
  const prototype = Object.getPrototypeOf(value);
  switch (isFields(value) ? 'Object' : prototype.constructor?.name) {
    case 'Array':
      return Array.from(value as unknown[], child);
    case 'Object': {
      const keys = Object.keys(value);
      if (Object.getOwnPropertySymbols(value).some((key) => Object.prototype.propertyIsEnumerable.call(value, key)))
        throw unfaithful(path, 'has a symbol as a key');
      // As pairs, where a key would be taken for a tag or set the prototype.
      if (keys.includes('$') || keys.includes('__proto__')) return tagged('object', Object.entries(value).map(child));
      const json: Record<string, unknown> = {};
      for (const key of keys) json[key] = child((value as Record<string, unknown>)[key], key);
      return json;
    }
    case 'Date':
      return tagged('Date', (value as Date).toJSON());
    case 'URL':
      return tagged('URL', String(value));
    case 'Map':
    case 'Set':
      return tagged(prototype.constructor.name, Array.from(value as Iterable<unknown>, child));
    case 'Uint8Array':
    case 'Buffer':
      return tagged(prototype.constructor.name, toBase64(value as Uint8Array));
    default:
      throw unfaithful(path, `is an instance of ${prototype.constructor?.name || 'a class'}`);
  }
}

export function fromJson(json: unknown): unknown {
  if (typeof json !== 'object' || json === null) return json;
  if (Array.isArray(json)) return json.map(fromJson);
  if (!('$' in json)) return Object.fromEntries(Object.entries(json).map(([key, item]) => [key, fromJson(item)]));
  const { $: type, value } = json as { $: keyof typeof REVIVERS; value: never };
  return REVIVERS[type](fromJson(value) as never);
}

const REVIVERS = {
  undefined: () => undefined,
  number: Number,
  bigint: BigInt,
  object: (pairs: [string, unknown][]) => Object.fromEntries(pairs),
  Date: (text: string | null) => new Date(text ?? Number.NaN),
  URL: (text: string) => new URL(text),
  Map: (pairs: [unknown, unknown][]) => new Map(pairs),
  Set: (items: unknown[]) => new Set(items),
  Uint8Array: fromBase64,
  Buffer: (text: string) => globalThis.Buffer.from(text, 'base64'),
};

function toBase64(bytes: Uint8Array): string {
  let binary = '';
  for (let at = 0; at < bytes.length; at += 8192) {
    binary += Reflect.apply(String.fromCharCode, null, bytes.subarray(at, at + 8192));
  }
  return btoa(binary);
}

function fromBase64(text: string): Uint8Array {
  const binary = atob(text);
  return new Uint8Array(binary.length).map((_, at) => binary.charCodeAt(at));
}

function unfaithful(path: (string | number)[], fault: string): StoreError {
  return new StoreError(`${path.join('.').slice(0, 200)} ${fault}, which cannot be stored faithfully; use plain data`);
}
