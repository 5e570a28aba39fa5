import { type SavedContext, saveContext } from '../core/async-context.js';
import { type Awaitable, andThen } from '../core/awaitable.js';
import { type Clock, sleep } from '../core/clock.js';
import type { Cost, Priority } from '../limits/limit.js';
import type { Claim, Receipt } from '../stores/store.js';
import type { DeadlockWatch } from './deadlock.js';
import { createPermit, type Issuer, type Permit } from './permit.js';
import { undo } from './settle.js';
import { type Wait, Waiter, waitFor } from './waiter.js';
import { waitTooLong } from './waiting-line.js';

export type Task<Result> = (permit: Permit) => Result | PromiseLike<Result>;

/** What the calls with the same options share, so that a waiting call stays small. */
export interface Terms {
  readonly issuer: Issuer;
  readonly clock: Clock;
  readonly deadlocks: DeadlockWatch | undefined;
  readonly cost: Cost | undefined;
  readonly priority: Priority;
  readonly signal: AbortSignal | undefined;
  readonly maxWaitMs: number;
}

/** One waiting `run`, or without a task one waiting `acquire`. */
export class Call extends Waiter<Receipt> {
  readonly #terms: Terms;
  readonly #key: string;
  readonly #task: Task<unknown> | undefined;
  readonly #context: SavedContext | undefined;
  readonly #resolve: (result: unknown) => void;

  constructor(terms: Terms, key: string, task: Task<unknown> | undefined, resolve: (result: unknown) => void) {
    super(terms.priority);
    this.#terms = terms;
    this.#key = key;
    this.#task = task;
    this.#context = task && saveContext();
    this.#resolve = resolve;
  }

  attempt(): Awaitable<Receipt | Wait> {
    const { store, set } = this.#terms.issuer;
    const claims = set.claims(this.#key, this.#terms.cost, this.priority).map(nextInLeakyBucket);
    return andThen(store.take(claims), (receipt) => (receipt.allowed ? receipt : waitFor(store, receipt)));
  }

  undo(receipt: Receipt): void {
    undo(this.#terms.issuer.store, receipt);
    this.#terms.issuer.line.wake(this.#key);
  }

  start(receipt: Receipt): void {
    let delayMs = 0;
    for (const decision of receipt.decisions) delayMs = Math.max(delayMs, decision.delayMs);
    this.#resolve(delayMs > 0 ? this.#beginAfter(delayMs, receipt) : this.#begin(receipt));
  }

  fail(error: unknown): void {
    this.#resolve(Promise.reject(error));
  }

  async #beginAfter(delayMs: number, receipt: Receipt): Promise<unknown> {
    const { clock, signal } = this.#terms;
    try {
      if (clock.now() + delayMs > this.at) throw waitTooLong(delayMs);
      await sleep(clock, delayMs, signal);
    } catch (error) {
      this.undo(receipt);
      throw error;
    }
    return this.#begin(receipt);
  }

  #begin(receipt: Receipt): Permit | Promise<unknown> {
    const { issuer, deadlocks } = this.#terms;
    const permit = createPermit(issuer, this.#key, receipt);
    const task = this.#task;
    if (task === undefined) return permit;
    return this.#context!.runInAsyncScope(() =>
      deadlocks ? deadlocks.hold(this.#key, (holder) => perform(task, permit, holder)) : perform(task, permit),
    );
  }
}

async function perform(task: Task<unknown>, permit: Permit, holder?: { running: boolean }): Promise<unknown> {
  try {
    return await task(permit);
  } finally {
    if (holder) holder.running = false;
    // A lease that cannot be released runs out by itself, and must not cost the task its result.
    permit.release().catch(() => {});
  }
}

/** Enough to cover a late timer, so that fast leaky buckets keep their rate. */
const LOOK_AHEAD_MS = 4;

/**
 * A waiter enters a leaky bucket only when it is next. Until then it waits in the line,
 * where priorities apply and leaving opens no gap in the middle of the bucket's schedule.
 */
function nextInLeakyBucket(claim: Claim): Claim {
  const { kind, capacity, count, windowMs } = claim.counter.limit;
  if (kind !== 'leaky-bucket') return claim;
  const ahead = Math.ceil((count * LOOK_AHEAD_MS) / windowMs);
  return { ...claim, headroom: Math.max(claim.headroom, capacity - claim.cost - ahead) };
}
