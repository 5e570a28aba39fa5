import { digest } from '../../core/digest.js';
import { ConfigError, invalid } from '../../core/errors.js';
import { describeError } from '../../dead-letters/letter.js';
import { recordSnapshot } from '../steps/step-values.js';

/** Longer ids are journalled as digests, since an index bounds its keys. */
const PLAIN_ID = /^[ -~]{1,64}$/;

/** A record's id as text, so that 7 and '7' are the same. Throws a `ConfigError` if it has none. */
export function idOf<Input>(record: Input, id: (record: Input) => unknown): string {
  let value: unknown;
  try {
    value = id(record);
  } catch (cause) {
    throw new ConfigError(`The option id threw for this record: ${describeError(cause)}`, { option: 'id', cause });
  }
  if ((typeof value === 'string' && value !== '') || typeof value === 'bigint' || Number.isFinite(value))
    return `${value}`;
  throw invalid('record id', value, 'the option id must give non-empty text or a finite number for each record');
}

export const keyOfId = (id: string): string => (PLAIN_ID.test(id) ? `=${id}` : `#${digest(JSON.stringify(id))}`);

/** The `key` of the record's letters: its id, or the digest of that. */
export const letterKeyOf = (key: string): string => key.slice(1);

/** For a record whose id is of no use. It is known by what it holds, so that no restart parks it again. */
export const keyOfContent = (record: unknown): string => `!${digest(JSON.stringify(recordSnapshot(record)))}`;

/** A UUID of version 8 that is the same at each start of the run, and so are the idempotency keys that derive from it. */
export function correlationIdOf(runId: string, key: string): string {
  const hex = digest(runId + key);
  return `${hex.slice(0, 8)}-${hex.slice(8, 12)}-8${hex.slice(12, 15)}-8${hex.slice(15, 18)}-${hex.slice(18, 30)}`;
}

/** A set of small whole numbers, at one bit each. */
export class NumberSet {
  #bytes = new Uint8Array(0);

  /** Whether the number is new. */
  add(number: number): boolean {
    const [at, bit] = [Math.floor(number / 8), 1 << (number % 8)];
    if (at >= this.#bytes.length) {
      const larger = new Uint8Array(2 * at + 1);
      larger.set(this.#bytes);
      this.#bytes = larger;
    }
    const isNew = (this.#bytes[at]! & bit) === 0;
    this.#bytes[at]! |= bit;
    return isNew;
  }
}
