import type { Clock } from '../core/clock.js';

interface Job {
  /** Ends its waits. */
  stop(): void;
  /** Ends what it has in flight. */
  cut?(message: string): void;
}

/** The calls and replays that `close` has to wait for. */
export class Running {
  readonly #jobs = new Set<Job>();
  readonly #onIdle: (() => void)[] = [];
  #closed = false;

  add(job: Job): void {
    this.#jobs.add(job);
    if (this.#closed) job.stop();
  }

  delete(job: Job): void {
    this.#jobs.delete(job);
    if (this.#closed && this.#jobs.size === 0) for (const wake of this.#onIdle.splice(0)) wake();
  }

  async close(clock: Clock, timeoutMs: number): Promise<void> {
    this.#closed = true;
    if (this.#jobs.size === 0) return;
    for (const job of this.#jobs) job.stop();
    const cutAll = (): void => {
      for (const job of this.#jobs) job.cut?.('The client was closed before this call was answered.');
    };
    const cancelTimer = timeoutMs < Infinity ? clock.setTimer(cutAll, timeoutMs) : undefined;
    await new Promise<void>((wake) => this.#onIdle.push(wake));
    cancelTimer?.();
  }
}
