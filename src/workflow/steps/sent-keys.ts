import { ignoreFailure } from '../../core/async/awaitable.js';
import { digest } from '../../core/digest.js';
import type { Failure } from '../../core/record-context.js';
import { isKeyTooOld, KEY_TOO_OLD } from '../../dead-letters/key-lifetime.js';
import { type KeyNote, NO_KEY, type SentKey } from '../../dead-letters/letter.js';

const KEY_DIFFERS =
  'a write was not sent, since this step may have written before under another idempotency key, and a repeat is not safe';
const KEY_FORGOTTEN = `a write was not sent again, since ${KEY_TOO_OLD}`;
const CUT_SHORT = 'a write was under way when the run was cut short, and is not safe to repeat';

/** Keeps a write from being sent again after a crash or in a replay. */
export class UncertainWriteError extends Error {
  override readonly name = 'UncertainWriteError';

  get failure(): Failure {
    return { reason: this.message, cause: 'interrupted', attempts: 0, retryAfterMs: null, uncertain: true };
  }
}

/** In place of the hash, for a write that is safe to repeat. It binds its step to nothing. */
const REPEATABLE = '*';

export const hashOfKey = (idempotencyKey: string | undefined): string =>
  idempotencyKey === undefined ? NO_KEY : digest(idempotencyKey);

/** The writes that one step may have made under one key. */
interface KeyUse {
  count: number;
  /** When the first of them left. */
  usedAt: number | undefined;
}

/**
 * The writes that a record's unfinished steps may have made, by idempotency key. One rule holds for every key, in runs
 * and replays alike: a step that runs again must show its earlier keys before it may use another, and while the
 * provider still knows them. So a step that wrote without a key cannot run again. The step '' is the code between the
 * steps.
 */
export class SentKeys {
  /** Given once a write has been held back. It may have been applied, so the record must not act as if it had failed. */
  heldBack: UncertainWriteError | undefined;
  readonly #store: ((note: KeyNote) => Promise<void>) | undefined;
  readonly #mayRepeat: boolean;
  /** By step and hash. */
  readonly #uses = new Map<string, Map<string, KeyUse>>();
  /** By step, the earlier hashes that have not been shown again. */
  readonly #unmatched = new Map<string, Set<string>>();

  /** `store` resolves when a note would survive a crash. With `mayRepeat`, no write is held back. */
  constructor(past: readonly SentKey[] = [], store?: (note: KeyNote) => Promise<void>, mayRepeat = false) {
    this.#store = store;
    this.#mayRepeat = mayRepeat;
    for (const [step, hash, usedAt] of past) {
      Object.assign(this.#useOf(step, hash), { count: 1, usedAt });
      if (hash !== REPEATABLE) this.#unmatched.set(step, (this.#unmatched.get(step) ?? new Set<string>()).add(hash));
    }
  }

  /** As a letter keeps them. */
  get notes(): SentKey[] {
    return [...this.#uses].flatMap(([step, uses]) =>
      [...uses].flatMap(([hash, { count, usedAt }]): SentKey[] => (count > 0 ? [[step, hash, usedAt]] : [])),
    );
  }

  /** Resolves once the note is stored, with the function that withdraws it. Rejects if the write must not leave. */
  async noteWrite(step: string, idempotencyKey: string | undefined, now: number): Promise<() => void> {
    if (this.heldBack) throw this.heldBack;
    const hash = hashOfKey(idempotencyKey);
    const use = this.#useOf(step, hash);
    const unmatched = this.#unmatched.get(step);
    unmatched?.delete(hash);
    if (use.count === 0) use.usedAt = Math.floor(now);
    if (!this.#mayRepeat) {
      if (unmatched?.size && use.count === 0) throw this.#holdBack(step, KEY_DIFFERS);
      if (hash !== NO_KEY && isKeyTooOld(use.usedAt, now)) throw this.#holdBack(step, KEY_FORGOTTEN);
    }
    const change = async (by: 1 | -1): Promise<void> => {
      use.count += by;
      await this.#store?.({ key: [step, hash, use.usedAt], isSent: use.count > 0 });
    };
    await change(1);
    return () => ignoreFailure(change(-1));
  }

  /** For a step that has failed. Its write may have acted on another step's failure, as an undoing DELETE does. */
  async noteRepeatable(step: string): Promise<void> {
    Object.assign(this.#useOf(step, REPEATABLE), { count: 1, usedAt: 0 });
    await this.#store?.({ key: [step, REPEATABLE], isSent: true });
  }

  /** A step that has finished never runs again. */
  forget(step: string): void {
    this.#uses.delete(step);
    this.#unmatched.delete(step);
  }

  #holdBack(step: string, reason: string): UncertainWriteError {
    this.heldBack = new UncertainWriteError(`held back by ${step ? `step "${step}"` : 'its record'}: ${reason}`);
    return new UncertainWriteError(reason);
  }

  #useOf(step: string, hash: string): KeyUse {
    if (!this.#uses.has(step)) this.#uses.set(step, new Map());
    const uses = this.#uses.get(step)!;
    if (!uses.has(hash)) uses.set(hash, { count: 0, usedAt: undefined });
    return uses.get(hash)!;
  }
}

/** Why a record with these writes must not run again, if one of them had no key. */
export function keylessWriteIn(sentKeys: readonly SentKey[] = []): { error: Error; failure: Failure } | undefined {
  const [step] = sentKeys.find(([, hash]) => hash === NO_KEY) ?? [];
  if (step === undefined) return undefined;
  const error = new UncertainWriteError(`${step ? `Step "${step}": ` : ''}${CUT_SHORT}`);
  return { error, failure: error.failure };
}
