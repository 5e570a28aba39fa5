import type { Clock } from '../core/clock.js';

export interface Job {
  /** Ends its waits. */
  stop(): void;
  /** Ends what it has in flight. */
  cut?(message: string): void;
  /** Its index among the running jobs, which keep it up to date. */
  place: number;
}

/** The calls and replays that `close` has to wait for. */
export class Running {
  /** Not a Set, whose discarded tables would keep every finished call alive until a full collection. */
  readonly #jobs: Job[] = [];
  readonly #onIdle: (() => void)[] = [];
  #closed = false;

  add(job: Job): void {
    job.place = this.#jobs.push(job) - 1;
    if (this.#closed) job.stop();
  }

  delete(job: Job): void {
    const last = this.#jobs.pop()!;
    if (last !== job) {
      last.place = job.place;
      this.#jobs[job.place] = last;
    }
    if (this.#closed && this.#jobs.length === 0) for (const wake of this.#onIdle.splice(0)) wake();
  }

  async close(clock: Clock, timeoutMs: number): Promise<void> {
    this.#closed = true;
    if (this.#jobs.length === 0) return;
    for (const job of this.#jobs) job.stop();
    const cutAll = (): void => {
      for (const job of this.#jobs) job.cut?.('The client was closed before this call was answered.');
    };
    const cancelTimer = timeoutMs < Infinity ? clock.setTimer(cutAll, timeoutMs) : undefined;
    await new Promise<void>((wake) => this.#onIdle.push(wake));
    cancelTimer?.();
  }
}
