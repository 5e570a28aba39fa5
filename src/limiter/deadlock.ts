import { createAsyncContext } from '../core/async-context.js';
import type { Clock } from '../core/clock.js';
import { ConfigError } from '../core/errors.js';
import type { Waiter } from './waiter.js';
import type { WaitingLine } from './waiting-line.js';

/** A task that only looks stuck, because it starts a call from a function that it does not await, has this long to end. */
const GRACE_MS = 1000;

/**
 * Before Node 24, following a task through its awaits slows every promise in the process.
 * So a limiter stops watching once this many tasks have run and none has called it.
 */
const TASKS_TO_WATCH = 1000;

interface Holder {
  readonly watch: DeadlockWatch;
  readonly key: string;
  /** The nearest task around this one that was still running when this one started. */
  readonly outer: Holder | undefined;
  running: boolean;
}

const holders = createAsyncContext<Holder>();
let runningHolders = 0;

/** Turns a hang into an error when every slot of a concurrency limit is held by a task that awaits another slot. */
export class DeadlockWatch {
  /** By key, the holder that awaits each nested call. */
  readonly #awaited = new Map<string, Map<Waiter, Holder>>();
  readonly #line: WaitingLine;
  readonly #clock: Clock;
  readonly #slots: number;
  #tasksToWatch = TASKS_TO_WATCH;

  constructor(line: WaitingLine, clock: Clock, slots: number) {
    this.#line = line;
    this.#clock = clock;
    this.#slots = slots;
  }

  /** Marks the rest of the current async scope as holding a slot. Returns the function that ends this, if watched. */
  hold(key: string): (() => void) | undefined {
    if (this.#tasksToWatch === 0) return undefined;
    this.#tasksToWatch--;
    let outer = holders.getStore();
    while (outer !== undefined && !outer.running) outer = outer.outer;
    const holder: Holder = { watch: this, key, outer, running: true };
    holders.enterWith(holder);
    runningHolders++;
    return () => {
      holder.running = false;
      if (--runningHolders === 0) holders.disable();
    };
  }

  /** Returns `result`, watched if its waiter comes from a task that holds a slot of the same key. */
  watch<Result>(key: string, waiter: Waiter, result: Promise<Result>): Promise<Result> {
    const holder = runningHolders > 0 ? this.#holderOf(key) : undefined;
    if (holder === undefined) return result;
    this.#tasksToWatch = Infinity;
    if (waiter.next === undefined) return result;
    const watched = new WatchedPromise<Result>((resolve) => resolve(result));
    watched.onAwait = (): void => {
      if (waiter.next === undefined || this.#holderOf(key) !== holder) return;
      const awaited = this.#awaited.get(key) ?? new Map();
      this.#awaited.set(key, awaited.set(waiter, holder));
      const cancelTimer = this.#clock.setTimer(() => this.#failIfStuck(key, waiter), GRACE_MS);
      const forget = (): void => {
        cancelTimer();
        if (awaited.delete(waiter) && awaited.size === 0) this.#awaited.delete(key);
      };
      result.then(forget, forget);
    };
    return watched;
  }

  #holderOf(key: string): Holder | undefined {
    let holder = holders.getStore();
    while (holder !== undefined && !(holder.running && holder.watch === this && holder.key === key)) {
      holder = holder.outer;
    }
    return holder;
  }

  #failIfStuck(key: string, waiter: Waiter): void {
    if (!this.#awaited.get(key)?.get(waiter)?.running) return;
    const stuck = new Set<Holder>();
    for (const [nested, holder] of this.#awaited.get(key)!) if (holder.running && nested.next) stuck.add(holder);
    if (stuck.size < this.#slots) return;
    const message =
      `Deadlock: all ${this.#slots} concurrency slot(s) are held by tasks that await another call on the same limiter ` +
      'and key. Run the inner call directly, or give it a limiter of its own.';
    this.#line.eject(key, waiter, new ConfigError(message, { option: 'concurrency' }));
  }
}

/** Tells when it is awaited: `await` and `Promise.all` pass both handlers, unlike a call that is started and left. */
class WatchedPromise<Result> extends Promise<Result> {
  static override readonly [Symbol.species] = Promise;
  onAwait: (() => void) | undefined;

  // biome-ignore lint/suspicious/noThenProperty: this is a promise
  override then<Value = Result, Recovered = never>(
    onValue?: ((value: Result) => Value | PromiseLike<Value>) | null,
    onError?: ((reason: unknown) => Recovered | PromiseLike<Recovered>) | null,
  ): Promise<Value | Recovered> {
    const next = super.then(onValue, onError);
    if (!onValue || !onError) return this.#followedBy(next);
    this.onAwait?.();
    return next;
  }

  /** The inherited one passes both handlers to `then`, and would count as an await. */
  override finally(onEnd?: (() => void) | null): Promise<Result> {
    return this.#followedBy(super.then().finally(onEnd));
  }

  /** A promise chained to this one may be awaited in its place. */
  #followedBy<Value>(next: Promise<Value>): Promise<Value> {
    return Object.assign(new WatchedPromise<Value>((resolve) => resolve(next)), { onAwait: this.onAwait });
  }
}
