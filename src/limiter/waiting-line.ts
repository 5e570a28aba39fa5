import { onAbort } from '../core/async/abort.js';
import type { Awaitable } from '../core/async/awaitable.js';
import { RateLimitError } from '../core/errors.js';
import { IS_WORKER } from '../core/runtime.js';
import type { Clock } from '../core/time/clock.js';
import type { Priority } from '../limits/limit.js';
import { Alarm } from './alarm.js';
import { Lane } from './lane.js';
import { Wait, Waiter } from './waiter.js';
import { WorkerRequests } from './worker-requests.js';

const MOST_WAITING = 1_000_000;
/** On Workers, each waiter is tried from its own request. */
const LONGEST_STRIDE = IS_WORKER ? 1 : 256;

export interface WaitOptions<Grant> extends Pick<Waiter<Grant>, 'attempt' | 'undo'> {
  priority?: Priority | undefined;
  signal?: AbortSignal | undefined;
  maxWaitMs?: number | undefined;
}

/** What an attempt threw. */
class Failure {
  readonly error: unknown;

  constructor(error: unknown) {
    this.error = error;
  }
}

/**
 * Where calls wait for a limit. Lanes are independent. In a lane nobody passes the first waiter, so a large cost
 * is not starved, and a waiter takes nothing until its turn comes, so one that leaves has spent nothing.
 */
export class WaitingLine {
  /** How many wait in all lanes. */
  size = 0;
  readonly #lanes = new Map<string, Lane>();
  readonly #alarm: Alarm<Lane>;
  readonly #clock: Clock;
  readonly #requests = IS_WORKER ? new WorkerRequests() : undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
    this.#alarm = new Alarm(clock, (lane) => this.#serve(lane));
  }

  /**
   * Resolves with the first grant of `options.attempt`. Rejects with the signal's reason,
   * or with a `RateLimitError` as soon as the wait is known to exceed `maxWaitMs`.
   */
  wait<Grant>(key: string, options: WaitOptions<Grant>): Promise<Grant> {
    return new Promise((resolve, reject) => {
      this.enter(key, new PromisedWaiter(options, resolve, reject), options.signal, options.maxWaitMs);
    });
  }

  /** Like `wait`, for a caller that brings its own waiter to save memory. */
  enter(key: string, waiter: Waiter, signal?: AbortSignal, maxWaitMs = Infinity): void {
    if (signal?.aborted) return void waiter.fail(signal.reason);
    if (this.size >= MOST_WAITING) {
      const message = `${MOST_WAITING.toLocaleString('en')} calls are already waiting; start fewer at once.`;
      return void waiter.fail(new RateLimitError(message, { reason: 'queue-full', retryAfterMs: 0 }));
    }
    let lane = this.#lanes.get(key);
    if (lane === undefined) {
      lane = new Lane(key);
      this.#lanes.set(key, lane);
    }
    if (maxWaitMs < Infinity) waiter.at = this.#clock.now() + maxWaitMs;
    lane.add(waiter);
    this.size++;
    if (lane.first === waiter) this.#serve(lane, waiter);
    else if (!lane.serving && waiter.at < Infinity) this.#rest(lane, lane.at);
    if (signal !== undefined && waiter.next !== undefined) this.#ejectOnAbort(key, waiter, signal);
    if (this.#requests !== undefined && waiter.next !== undefined) this.#attend(this.#requests, lane, waiter);
  }

  /** Fails a waiter, if it still waits. */
  eject(key: string, waiter: Waiter, error: unknown): void {
    if (waiter.next === undefined) return;
    const lane = this.#lanes.get(key)!;
    const wasFirst = lane.first === waiter;
    this.#remove(lane, waiter).fail(error);
    if (!wasFirst) return;
    // Others may be about to leave for the same reason, such as a shared signal. None of them may start meanwhile.
    if (lane.size === 0) this.#serve(lane);
    else queueMicrotask(() => this.wake(key));
  }

  /** Tries the lane's first waiter again, because something was released, refunded or changed. */
  wake(key: string): void {
    const lane = this.#lanes.get(key);
    if (lane !== undefined) this.#serve(lane);
  }

  wakeAll(): void {
    for (const key of [...this.#lanes.keys()]) this.wake(key);
  }

  /** Fails every waiter. */
  clear(error: unknown): void {
    for (const lane of [...this.#lanes.values()]) {
      while (lane.first !== undefined) this.#remove(lane, lane.first).fail(error);
      this.#serve(lane);
    }
  }

  /** A lane's waiters in their order. None may come or go meanwhile. */
  waitersOf(key: string): Iterable<Waiter> {
    return this.#lanes.get(key) ?? [];
  }

  sizeOf(key: string): number {
    return this.#lanes.get(key)?.size ?? 0;
  }

  #attend(requests: WorkerRequests, lane: Lane, waiter: Waiter): void {
    const serve = (): void => {
      if (waiter.next !== undefined) this.#serve(lane, waiter);
    };
    const poll = (): void => {
      while (requests.isGone(lane.first!, waiter)) {
        const message = 'The request that made this call has ended.';
        this.eject(lane.key, lane.first!, new RateLimitError(message, { reason: 'closed', retryAfterMs: 0 }));
      }
      if (lane.first === waiter || waiter.at <= this.#clock.now()) serve();
    };
    requests.attend(waiter, { serve, poll });
  }

  #ejectOnAbort(key: string, waiter: Waiter, signal: AbortSignal): void {
    waiter.stopListening = onAbort(signal, () => this.eject(key, waiter, signal.reason));
  }

  /** `own` is the waiter whose request this is, if that is known. */
  #serve(lane: Lane, own?: Waiter): void {
    lane.changed = true;
    if (lane.serving) return;
    lane.serving = true;
    for (let waiter = lane.first; waiter !== undefined; waiter = lane.first) {
      if (this.#requests !== undefined && waiter !== own) {
        lane.serving = false;
        return void this.#requests.nudge(waiter);
      }
      lane.changed = false;
      const answer = attempt(waiter, true);
      if (answer instanceof Promise) return void this.#serveRemotely(lane, answer);
      if (!this.#conclude(lane, waiter, answer)) return void this.#rest(lane, this.#block(lane, answer as Wait));
    }
    this.#alarm.clear(lane);
    this.#lanes.delete(lane.key);
  }

  /** One round trip per waiter would be slow, so the stride doubles for as long as everyone passes. */
  async #serveRemotely(lane: Lane, firstAnswer: Promise<unknown>): Promise<void> {
    const waiters = lane.front(lane.stride);
    const answers = await Promise.all(
      waiters.map((waiter, index) => (index === 0 ? firstAnswer : attempt(waiter, false))),
    );
    let blocked: { waiter: Waiter; wait: Wait } | undefined;
    for (const [index, waiter] of waiters.entries()) {
      const answer = answers[index];
      if (blocked !== undefined || waiter.next === undefined) {
        if (!(answer instanceof Wait || answer instanceof Failure)) waiter.undo(answer);
      } else if (!this.#conclude(lane, waiter, answer)) {
        blocked = { waiter, wait: answer as Wait };
      }
    }
    lane.stride = blocked ? 1 : Math.min(LONGEST_STRIDE, lane.stride * 2);
    const wait = lane.first === blocked?.waiter ? blocked?.wait : undefined;
    if (wait) this.#rest(lane, this.#block(lane, wait));
    lane.serving = false;
    if (lane.changed || !wait) this.#serve(lane);
  }

  /** Starts or fails the waiter as its attempt says, or returns false if it goes on waiting. */
  #conclude(lane: Lane, waiter: Waiter, answer: unknown): boolean {
    if (answer instanceof Failure) {
      this.#remove(lane, waiter).fail(answer.error);
    } else if (!(answer instanceof Wait)) {
      this.#remove(lane, waiter).start(answer);
    } else if (answer.leastMs === Infinity) {
      this.#remove(lane, waiter).fail(neverFits());
    } else if (waiter.at < Infinity && waiter.at < this.#clock.now() + Math.max(1, answer.leastMs)) {
      this.#remove(lane, waiter).fail(waitTooLong(answer.leastMs));
    } else {
      return false;
    }
    return true;
  }

  /** Notes the first waiter's wait, and returns when to try it again. */
  #block(lane: Lane, { leastMs, recheckMs }: Wait): number {
    const now = this.#clock.now();
    lane.blockedUntil = now + leastMs;
    return now + Math.max(1, recheckMs);
  }

  /** Leaves a blocked lane until `recheckAt`, after failing those behind the first who cannot wait as long as it must. */
  #rest(lane: Lane, recheckAt: number): void {
    for (let urgent = lane.mostUrgent; urgent !== undefined && urgent !== lane.first; urgent = lane.mostUrgent) {
      const now = this.#clock.now();
      if (urgent.at > now && urgent.at >= lane.blockedUntil) break;
      this.#remove(lane, urgent).fail(waitTooLong(Math.max(0, lane.blockedUntil - now)));
    }
    this.#alarm.set(lane, Math.min(recheckAt, lane.mostUrgent?.at ?? Infinity));
    lane.serving = false;
  }

  #remove(lane: Lane, waiter: Waiter): Waiter {
    lane.remove(waiter);
    waiter.stopListening?.();
    this.size--;
    return waiter;
  }
}

export function neverFits(): RateLimitError {
  const message = 'This call costs more than the limit ever allows at once.';
  return new RateLimitError(message, { reason: 'never-fits', retryAfterMs: Infinity });
}

export function waitTooLong(retryAfterMs: number): RateLimitError {
  const needed = retryAfterMs > 0 ? `at least ${retryAfterMs} ms more, which is longer` : 'longer';
  const message = `This call would have to wait ${needed} than it may.`;
  return new RateLimitError(message, { reason: 'wait-too-long', retryAfterMs });
}

function attempt(waiter: Waiter, isFirst: boolean): Awaitable<unknown> {
  try {
    const answer = waiter.attempt(isFirst);
    return answer instanceof Promise ? answer.catch((error) => new Failure(error)) : answer;
  } catch (error) {
    return new Failure(error);
  }
}

class PromisedWaiter<Grant> extends Waiter<Grant> {
  readonly #options: WaitOptions<Grant>;
  readonly start: (grant: Grant) => void;
  readonly fail: (error: unknown) => void;

  constructor(options: WaitOptions<Grant>, start: (grant: Grant) => void, fail: (error: unknown) => void) {
    super(options.priority ?? 'normal');
    this.#options = options;
    this.start = start;
    this.fail = fail;
  }

  attempt(isFirst: boolean): Awaitable<Grant | Wait> {
    return this.#options.attempt(isFirst);
  }

  undo(grant: Grant): void {
    this.#options.undo(grant);
  }
}
