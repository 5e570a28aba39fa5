import { ignoreFailure } from '../../core/async/awaitable.js';
import { digest } from '../../core/digest.js';
import type { Failure } from '../../core/record-context.js';
import { type KeyNote, NO_KEY, type SentKey } from '../../dead-letters/letter.js';

const KEY_DIFFERS =
  'a write was not sent, since this step may have written before under another idempotency key, and a repeat is not safe';
const CUT_SHORT = 'a write was under way when the run was cut short, and is not safe to repeat';

/** Keeps a write from being sent again after a crash or in a replay. */
export class UncertainWriteError extends Error {
  override readonly name = 'UncertainWriteError';

  get failure(): Failure {
    return { reason: this.message, cause: 'interrupted', attempts: 0, retryAfterMs: null, uncertain: true };
  }
}

/**
 * The writes that a record's unfinished steps may have made, by idempotency key. One rule holds for every key, in runs
 * and replays alike: a step that runs again must show its earlier keys before it may use another. So a step that wrote
 * without a key cannot run again. The step '' is the code between the steps.
 */
export class SentKeys {
  readonly #store: ((note: KeyNote) => Promise<void>) | undefined;
  /** By step and hash, how many writes may have been applied. */
  readonly #counts = new Map<string, Map<string, number>>();
  /** By step, the earlier hashes that have not been shown again. */
  readonly #unmatched = new Map<string, Set<string>>();

  /** `store` resolves when a note would survive a crash. With `mayRepeat`, no write is held back. */
  constructor(past: readonly SentKey[] = [], store?: (note: KeyNote) => Promise<void>, mayRepeat = false) {
    this.#store = store;
    for (const [step, hash] of past) {
      this.#countsOf(step).set(hash, 1);
      if (!mayRepeat) this.#unmatched.set(step, (this.#unmatched.get(step) ?? new Set<string>()).add(hash));
    }
  }

  /** As a letter keeps them. */
  get notes(): SentKey[] {
    return [...this.#counts].flatMap(([step, counts]) =>
      [...counts].flatMap(([hash, count]): SentKey[] => (count > 0 ? [[step, hash]] : [])),
    );
  }

  /** Resolves once the note is stored, with the function that withdraws it. Rejects if the write must not leave. */
  async noteWrite(step: string, idempotencyKey: string | undefined): Promise<() => void> {
    const hash = idempotencyKey === undefined ? NO_KEY : digest(idempotencyKey);
    const counts = this.#countsOf(step);
    const unmatched = this.#unmatched.get(step);
    unmatched?.delete(hash);
    if (unmatched?.size && !counts.get(hash)) throw new UncertainWriteError(KEY_DIFFERS);
    const change = async (by: 1 | -1): Promise<void> => {
      const count = (counts.get(hash) ?? 0) + by;
      counts.set(hash, count);
      await this.#store?.({ key: [step, hash], isSent: count > 0 });
    };
    await change(1);
    return () => ignoreFailure(change(-1));
  }

  /** A step that has finished never runs again. */
  forget(step: string): void {
    this.#counts.delete(step);
    this.#unmatched.delete(step);
  }

  #countsOf(step: string): Map<string, number> {
    if (!this.#counts.has(step)) this.#counts.set(step, new Map());
    return this.#counts.get(step)!;
  }
}

/** Why a record with these writes must not run again, if one of them had no key. */
export function keylessWriteIn(sentKeys: readonly SentKey[] = []): { error: Error; failure: Failure } | undefined {
  const [step] = sentKeys.find(([, hash]) => hash === NO_KEY) ?? [];
  if (step === undefined) return undefined;
  const error = new UncertainWriteError(`${step ? `Step "${step}": ` : ''}${CUT_SHORT}`);
  return { error, failure: error.failure };
}
