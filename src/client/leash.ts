import { onAbort } from '../core/abort.js';
import { type Clock, sleep } from '../core/clock.js';
import type { Job } from './running.js';

/**
 * Everything that can end a call early. The caller's signal, the deadline and `cut` end whatever it is doing.
 * `stopping` and `stop` end only its waits, and let an attempt in flight finish.
 */
export class Leash implements Job {
  place = -1;
  /** By the clock, or `Infinity`. */
  readonly deadline: number;
  readonly #clock: Clock;
  readonly #signal: AbortSignal | undefined;
  readonly #stopping: AbortSignal | undefined;
  #stopped = false;
  #cut: Error | undefined;
  #reject: ((reason: unknown) => void) | undefined;
  #flight: AbortController | undefined;
  #nap: AbortController | undefined;

  constructor(clock: Clock, deadline: number, signal: AbortSignal | undefined, stopping: AbortSignal | undefined) {
    this.deadline = deadline;
    this.#clock = clock;
    this.#signal = signal;
    this.#stopping = stopping;
  }

  get isStopped(): boolean {
    return this.#stopped || this.#stopping?.aborted === true;
  }

  get isCut(): boolean {
    return this.#cut !== undefined;
  }

  /** Ends a wait in line. The pacer itself watches the deadline and the client's closing. */
  lineSignal(): AbortSignal | undefined {
    return this.#stopping ? this.#withCaller(this.#stopping) : this.#signal;
  }

  /** For the next attempt. A signal costs `fetch` a tenth of its time, so without one a cut abandons the attempt. */
  flightSignal(): AbortSignal {
    this.#flight = new AbortController();
    return this.#withCaller(this.#flight.signal);
  }

  async sleep(delayMs: number): Promise<void> {
    if (this.isStopped) return;
    const nap = new AbortController();
    const wake = (): void => nap.abort();
    const listeners = [this.#signal, this.#stopping].map((signal) => signal && onAbort(signal, wake));
    this.#nap = nap;
    if (!this.#signal?.aborted) await sleep(this.#clock, delayMs, nap.signal).catch(() => {});
    for (const stopListening of listeners) stopListening?.();
    this.#signal?.throwIfAborted();
  }

  /** Settles as `work` does, unless the call is ended first. A call holds one thing at a time. */
  hold<Result>(work: Promise<Result>): Promise<Result> {
    const held = new Promise<Result>((resolve, reject) => {
      this.#reject = reject;
      work.then(resolve, reject);
    });
    if (this.#cut) this.#reject!(this.#cut);
    return this.#signal || this.deadline < Infinity ? this.#watch(held) : held;
  }

  stop(): void {
    this.#stopped = true;
    this.#nap?.abort();
  }

  cut(message: string): void {
    this.#cut ??= new DOMException(message, 'TimeoutError');
    this.#reject?.(this.#cut);
    this.#flight?.abort(this.#cut);
  }

  #watch<Result>(held: Promise<Result>): Promise<Result> {
    const signal = this.#signal;
    const abort = (): void => this.#reject!(signal!.reason);
    const expire = (): void => this.cut('The deadline of this call passed.');
    if (signal?.aborted) abort();
    const stopListening = signal && onAbort(signal, abort);
    const leftMs = this.deadline - this.#clock.now();
    const cancelTimer = leftMs < Infinity ? this.#clock.setTimer(expire, leftMs) : undefined;
    return held.finally(() => {
      stopListening?.();
      cancelTimer?.();
    });
  }

  #withCaller(signal: AbortSignal): AbortSignal {
    return this.#signal ? AbortSignal.any([this.#signal, signal]) : signal;
  }
}
