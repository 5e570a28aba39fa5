import { type Duration, parseDuration, SECOND } from '../core/duration.js';
import { invalid } from '../core/errors.js';
import { checkKeys, oneOf, wholeNumber } from '../core/options.js';

export interface RetryOptions {
  /** How often a call is tried again. Default 5. */
  retries?: number;
  /** The first backoff, which doubles with each retry. Default `'1s'`. */
  base?: Duration;
  /** The longest backoff. It never shortens a `Retry-After`. Default `'30s'`. */
  cap?: Duration;
  /** How much of a backoff is random: all of it (the default), its second half, or none. */
  jitter?: 'full' | 'equal' | 'none';
  /** Gives numbers from 0 to 1. Default `Math.random`. */
  random?: () => number;
}

const RANDOM_SHARE = { full: 1, equal: 0.5, none: 0 };

/** Failures without successes between them, after which an origin counts as down. */
const BUDGET = 100;
/** What a success pays back. Retries flow freely as long as one attempt in three succeeds. */
const REPAYMENT = 2;
const MOST_ORIGINS = 10_000;

/** How long to back off, and whether an origin that keeps failing may be tried again. */
export class RetryPolicy {
  readonly retries: number;
  readonly #baseMs: number;
  readonly #capMs: number;
  readonly #randomShare: number;
  readonly #random: () => number;
  readonly #debts = new Map<string, { failures: number; probeAt: number }>();

  constructor(options: RetryOptions = {}) {
    checkKeys(options, ['retries', 'base', 'cap', 'jitter', 'random'], 'retry');
    const { retries = 5, base = '1s', cap = '30s', jitter = 'full', random = Math.random } = options;
    if (typeof random !== 'function') throw invalid('retry.random', random, 'pass a function');
    this.retries = retries === Infinity ? retries : wholeNumber(retries, 0, 'retry.retries');
    this.#baseMs = parseDuration(base, 'retry.base');
    this.#capMs = parseDuration(cap, 'retry.cap');
    this.#randomShare = RANDOM_SHARE[oneOf(jitter, ['full', 'equal', 'none'], 'retry.jitter')];
    this.#random = random;
  }

  /** The most that a call backs off in all, up to the cap. */
  get patienceMs(): number {
    return Math.min(this.#capMs, this.#baseMs * (2 ** Math.min(this.retries, 60) - 1));
  }

  /** The wait before retry number `index`, from 0. The provider's wait is a floor, so jitter only adds to it. */
  waitMs(index: number, retryAfterMs: number | null): number {
    if (retryAfterMs) {
      return Math.ceil(retryAfterMs + Math.min(retryAfterMs / 20, SECOND) * this.#randomShare * this.#random());
    }
    const longestMs = Math.min(this.#capMs, this.#baseMs * 2 ** Math.min(index, 60));
    return Math.round(longestMs * (1 - this.#randomShare * (1 - this.#random())));
  }

  succeeded(origin: string): void {
    const debt = this.#debts.size > 0 && this.#debts.get(origin);
    if (!debt) return;
    debt.failures -= REPAYMENT;
    if (debt.failures <= 0) this.#debts.delete(origin);
  }

  /** A server error or a lost connection. Refusals are the pacer's business. */
  failed(origin: string): void {
    const debt = this.#debts.get(origin) ?? { failures: 0, probeAt: -Infinity };
    debt.failures = Math.min(BUDGET, debt.failures + 1);
    this.#debts.set(origin, debt);
    if (this.#debts.size > MOST_ORIGINS) this.#debts.delete(this.#debts.keys().next().value!);
  }

  /** Whether a retry that is due may go. While an origin is down, one goes per `base` to see if it is back. */
  allows(origin: string, now: number): boolean {
    const debt = this.#debts.get(origin);
    if (!debt || debt.failures < BUDGET) return true;
    if (now < debt.probeAt) return false;
    debt.probeAt = now + this.#baseMs;
    return true;
  }
}
