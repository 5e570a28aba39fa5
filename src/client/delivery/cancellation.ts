import { onAbort } from '../../core/async/abort.js';
import { type Clock, sleep } from '../../core/time/clock.js';

/** Something under way that `close` can end. */
interface Job {
  /** Ends its waits, and lets what is in flight finish. */
  wake(): void;
  /** Ends whatever it is doing. */
  timeOut?(message: string): void;
  /** Its index among the running jobs, which keep it up to date. */
  place: number;
}

/** What can end a call early, beside `close`. */
interface Bounds {
  readonly clock: Clock;
  /** When a step under way is ended: by the clock, or `Infinity`. */
  readonly cutOffAt: number;
  readonly callerSignal: AbortSignal | undefined;
  /** Ends only the call's waits. */
  readonly stopping: AbortSignal | undefined;
}

const timeoutError = (message: string): Error => new DOMException(message, 'TimeoutError');

/** Ends a call's steps early, one at a time. While the call is in the line, the pacer does that. */
export class Cancellation implements Job {
  place = -1;
  readonly #call: Bounds;
  #timedOut: Error | undefined;
  #interrupt: ((reason: unknown) => void) | undefined;
  #sleeping: AbortController | undefined;

  constructor(call: Bounds) {
    this.#call = call;
  }

  get hasTimedOut(): boolean {
    return this.#timedOut !== undefined;
  }

  timeOut(message: string): void {
    this.#timedOut ??= timeoutError(message);
    this.#interrupt?.(this.#timedOut);
  }

  wake(): void {
    this.#sleeping?.abort();
  }

  /** Returns early when the call is woken or stopped, and rejects when its caller aborts. */
  async sleep(delayMs: number): Promise<void> {
    const { clock, callerSignal, stopping } = this.#call;
    callerSignal?.throwIfAborted();
    const listeners = [callerSignal, stopping].map((signal) => signal && onAbort(signal, () => this.wake()));
    this.#sleeping = new AbortController();
    await sleep(clock, delayMs, this.#sleeping.signal).catch(() => {});
    this.#sleeping = undefined;
    for (const stopListening of listeners) stopListening?.();
    callerSignal?.throwIfAborted();
  }

  /** Settles as `step` does, unless the call is aborted or runs out of time first, or `timeoutMs` passes. */
  race<Result>(step: Promise<Result>, timeoutMs = Infinity): Promise<Result> {
    const { clock, callerSignal: signal, cutOffAt } = this.#call;
    const raced = new Promise<Result>((resolve, reject) => {
      this.#interrupt = reject;
      step.then(resolve, reject);
    });
    const interrupt = this.#interrupt!;
    if (this.#timedOut) interrupt(this.#timedOut);
    if (signal === undefined && cutOffAt === Infinity && timeoutMs === Infinity) return raced;

    const abort = (): void => interrupt(signal!.reason);
    if (signal?.aborted) abort();
    const stopListening = signal && onAbort(signal, abort);
    const leftMs = cutOffAt - clock.now();
    const expire = (): void => {
      if (timeoutMs < leftMs) interrupt(timeoutError('This attempt took longer than retry.timeout.'));
      else this.timeOut('The deadline of this call passed.');
    };
    const delayMs = Math.min(leftMs, timeoutMs);
    const cancelTimer = delayMs < Infinity ? clock.setTimer(expire, delayMs) : undefined;
    return raced.finally(() => {
      stopListening?.();
      cancelTimer?.();
    });
  }
}

/** The calls and replays that `close` has to wait for. */
export class Running {
  isClosed = false;
  #count = 0;
  /** Not a Set, whose discarded tables would keep every finished call alive until a full collection. */
  readonly #jobs: Job[] = [];
  readonly #onIdle: (() => void)[] = [];

  enter(): void {
    this.#count++;
  }

  leave(): void {
    if (--this.#count === 0 && this.isClosed) for (const wake of this.#onIdle.splice(0)) wake();
  }

  /** Lets `close` end the job, until it is deleted. */
  add(job: Job): void {
    job.place = this.#jobs.push(job) - 1;
    if (this.isClosed) job.wake();
  }

  delete(job: Job): void {
    const last = this.#jobs.pop()!;
    if (last === job) return;
    last.place = job.place;
    this.#jobs[job.place] = last;
  }

  async close(clock: Clock, timeoutMs: number): Promise<void> {
    this.isClosed = true;
    if (this.#count === 0) return;
    for (const job of this.#jobs) job.wake();
    const timeOut = (): void => {
      for (const job of this.#jobs) job.timeOut?.('The client was closed before this call was answered.');
    };
    const cancelTimer = timeoutMs < Infinity ? clock.setTimer(timeOut, timeoutMs) : undefined;
    await new Promise<void>((wake) => this.#onIdle.push(wake));
    cancelTimer?.();
  }
}
