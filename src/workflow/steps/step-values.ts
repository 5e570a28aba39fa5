import { StoreError } from '../../core/errors.js';
import { fromJson, isFields, toJson } from '../../dead-letters/format.js';
import type { FinishedStep } from '../../dead-letters/letter.js';

/** A finished step with a copy of its value, taken before the rest of the workflow can change it. */
export interface StepSnapshot extends Omit<FinishedStep, 'value' | 'sets'> {
  json?: unknown;
  sets?: StepSnapshot;
}

type Fields = Record<string, unknown>;
type Gap = NonNullable<FinishedStep['gaps']>[number];

/** How deep a value is searched for parts that can be stored. Each level reads what is below it once more. */
const DEEPEST_GAP = 12;

const faultOf = (error: unknown): string => (error instanceof StoreError ? error.message : 'value cannot be read');

export function snapshot(name: string, value: unknown, degraded: boolean): StepSnapshot {
  try {
    return { name, degraded, json: toJson(value, ['value']) };
  } catch (error) {
    return { name, degraded, unstored: faultOf(error), ...storablePart(value) };
  }
}

/** SDKs put instances of their own classes into plain answers, as Stripe's does for decimals. The rest is worth keeping. */
function storablePart(whole: unknown): Pick<StepSnapshot, 'json' | 'gaps'> {
  const gaps: Gap[] = [];
  const entered = new Set<unknown>();
  const keep = (value: unknown, path: string[]): unknown => {
    try {
      toJson(value, ['value', ...path]);
      return value;
    } catch (error) {
      const isPlain = Array.isArray(value) || (typeof value === 'object' && isFields(value!));
      if (!isPlain || entered.has(value) || path.length === DEEPEST_GAP) {
        gaps.push({ path, reason: faultOf(error) });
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
    return part && gaps.length > 0 ? { json: toJson(part, []), gaps } : {};
  } catch {
    // A getter has thrown.
    return {};
  }
}

export function toFinishedStep({ json, sets, ...step }: StepSnapshot): FinishedStep {
  return { ...step, value: fromJson(json), ...(sets && { sets: toFinishedStep(sets) }) };
}

/** A copy of a value that was stored. */
export const copyOf = (value: unknown): unknown => fromJson(toJson(value, []));

/** On replay, what could not be stored may be ignored, but any use of it is an error. */
export function restoredValue({ name, value, unstored, gaps }: FinishedStep): unknown {
  if (unstored !== undefined && !gaps) return unusable(name, unstored);
  const copy = copyOf(value) as Fields;
  for (const { path, reason } of gaps ?? []) {
    const parent = path.slice(0, -1).reduce((fields, key) => fields[key] as Fields, copy);
    parent[path.at(-1)!] = unusable(name, reason);
  }
  return copy;
}

function unusable(step: string, reason: string): object {
  const refuse = (): never => {
    throw new StoreError(`Step "${step}" finished earlier, but its ${reason}.`);
  };
  // `await` asks every value for `then`.
  const get = (_: object, property: string | symbol): undefined => (property === 'then' ? undefined : refuse());
  return new Proxy({}, { get, has: refuse, ownKeys: refuse });
}
