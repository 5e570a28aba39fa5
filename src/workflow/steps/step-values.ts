import { StoreError } from '../../core/errors.js';
import { fromJson, isFields, toJson } from '../../dead-letters/format.js';
import type { FinishedStep, Missing } from '../../dead-letters/letter.js';
import { isAxiosConfig, requestSummary } from './error-secrets.js';

/** A finished step with a copy of its value, taken before the rest of the workflow can change it. */
export interface StepSnapshot extends Omit<FinishedStep, 'value' | 'sets'> {
  json?: unknown;
  sets?: StepSnapshot;
}

type Fields = Record<string, unknown>;
type Gap = NonNullable<FinishedStep['gaps']>[number];

/** How deep a value is searched for parts that can be stored. Each level reads what is below it once more. */
const DEEPEST_GAP = 12;

/** What stands for parts that were not stored. A later step or the result may hold one, and is then stored in part too. */
const standIns = new WeakSet<object>();

const faultOf = (error: unknown): string => (error instanceof StoreError ? error.message : 'value cannot be read');

export function snapshot(name: string, value: unknown, degraded: boolean): StepSnapshot {
  try {
    return { name, degraded, json: toJson(value, ['value']) };
  } catch (error) {
    return { name, degraded, unstored: faultOf(error), ...storablePart(value, 'value') };
  }
}

/** Of a record that is an instance of a class, as an ORM gives, its own fields are kept. */
export function recordSnapshot(record: unknown): StepSnapshot {
  const step = { name: '', degraded: false };
  try {
    return { ...step, json: toJson(record, ['record']) };
  } catch (error) {
    return { ...step, unstored: faultOf(error), ...storableFields(record) };
  }
}

function storableFields(record: unknown): Pick<StepSnapshot, 'json' | 'gaps' | 'members'> {
  try {
    if (typeof record !== 'object' || isPlain(record)) return storablePart(record, 'record');
    const members = new Set<string>();
    for (let link = record; Object.getPrototypeOf(link); link = Object.getPrototypeOf(link)) {
      for (const name of Object.getOwnPropertyNames(link)) members.add(name);
    }
    const fields = Object.entries(record!);
    for (const name of ['constructor', ...fields.map(([name]) => name)]) members.delete(name);
    const part = storablePart(Object.fromEntries(fields), 'record');
    return part.gaps ? { ...part, members: [...members] } : {};
  } catch {
    // A getter has thrown.
    return {};
  }
}

const isPlain = (value: unknown): boolean => Array.isArray(value) || (typeof value === 'object' && isFields(value!));

/** SDKs put instances of their own classes into plain answers, as Stripe's does for decimals. The rest is worth keeping. */
function storablePart(whole: unknown, root: string): Pick<StepSnapshot, 'json' | 'gaps'> {
  const gaps: Gap[] = [];
  const entered = new Set<unknown>();
  const keep = (value: unknown, path: string[]): unknown => {
    if (isAxiosConfig(value)) return requestSummary(value);
    try {
      toJson(value, [root, ...path]);
      return value;
    } catch (error) {
      if (standIns.has(value as object) || !isPlain(value) || entered.has(value) || path.length === DEEPEST_GAP) {
        gaps.push({ path, reason: faultOf(error), ...jsonTextOf(value) });
        return undefined;
      }
      entered.add(value);
      if (Array.isArray(value)) return value.map((item, at) => keep(item, [...path, `${at}`]));
      return Object.fromEntries(
        Object.entries(value as Fields).map(([key, item]) => [key, keep(item, [...path, key])]),
      );
    }
  };
  try {
    const part = keep(whole, []);
    return part ? { json: toJson(part, []), gaps } : {};
  } catch {
    // A getter has thrown.
    return {};
  }
}

/** Decimals, times and ids are mostly just sent on or logged, for which their text in JSON is enough. */
function jsonTextOf(value: unknown): Pick<Gap, 'text'> {
  try {
    const text = Object(value).toJSON?.();
    return typeof text === 'string' ? { text } : {};
  } catch {
    return {};
  }
}

export function toFinishedStep({ json, sets, ...step }: StepSnapshot): FinishedStep {
  return { ...step, value: fromJson(json), ...(sets && { sets: toFinishedStep(sets) }) };
}

/** A copy of a value that was stored. */
export const copyOf = (value: unknown): unknown => fromJson(toJson(value, []));

/** On replay, what could not be stored may be ignored, or written as its text in JSON. Any other use is an error. */
export const restoredValue = (step: FinishedStep): unknown =>
  restored(step.value, step, (reason) => `Step "${step.name}" finished earlier, but its ${reason}.`);

export const restoredRecord = (record: unknown, missing: Missing = {}): unknown =>
  restored(record, missing, (reason) => `This record was stored in part, since the ${reason}.`);

function restored(value: unknown, { unstored, gaps, members }: Missing, explain: (reason: string) => string): unknown {
  const refusal = (reason: string) => (): never => {
    throw new StoreError(explain(reason));
  };
  if (unstored !== undefined && !gaps) return unusable(refusal(unstored));
  const copy = copyOf(value) as Fields;
  for (const { path, reason, text } of gaps ?? []) {
    const parent = path.slice(0, -1).reduce((fields, key) => fields[key] as Fields, copy);
    parent[path.at(-1)!] = unusable(refusal(reason), text);
  }
  if (!members) return copy;
  const { prototype } = class PartialRecord {};
  const refuse = refusal(unstored!);
  for (const name of members) Object.defineProperty(prototype, name, { get: refuse, set: refuse });
  return Object.setPrototypeOf(copy, prototype);
}

function unusable(refuse: () => never, text?: string): object {
  const get = (_: object, property: string | symbol): unknown => {
    if (property === 'toJSON' && text !== undefined) return () => text;
    // `await` asks every value for `then`.
    return property === 'then' ? undefined : refuse();
  };
  const standIn = new Proxy({}, { get, has: refuse, ownKeys: refuse });
  standIns.add(standIn);
  return standIn;
}
