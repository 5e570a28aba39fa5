import { systemClock } from '../../core/clock.js';
import type { Failure } from './failure.js';

const PROBE_EVERY_MS = 500;

interface HealthOptions {
  /** Resolves if the shard can be used. */
  probe(background: boolean): Promise<void>;
  failureOf(cause: unknown): Failure;
  /** Told when the shard goes down, and without a failure when it is back. */
  onChange(failure: Failure | undefined): void;
}

/** Whether a shard can be used. While it cannot, nothing is sent there but a probe now and then. */
export class Health {
  failure: Failure | undefined;
  readonly #options: HealthOptions;
  #cancelTimer: (() => void) | undefined;
  #recoveredAt = -Infinity;
  #isStopped = false;

  constructor(options: HealthOptions) {
    this.#options = options;
  }

  /** Rejects with a `StoreError` unless the shard can be used. */
  async check(background: boolean): Promise<void> {
    try {
      await this.#options.probe(background);
    } catch (cause) {
      throw this.#options.failureOf(cause).error;
    }
    this.#recover();
  }

  fail(cause: unknown): void {
    const wasUp = this.failure === undefined;
    const wasSetup = this.failure?.isSetup;
    this.failure = this.#options.failureOf(cause);
    if (this.#isStopped) return;
    // One lost connection is mended at once. A shard that has only just come back gets a rest.
    const delayMs = wasUp && performance.now() - this.#recoveredAt > PROBE_EVERY_MS ? 0 : PROBE_EVERY_MS;
    const probe = (): void => {
      this.#options.probe(true).then(
        () => this.#recover(),
        (cause) => this.failure && this.fail(cause),
      );
    };
    this.#cancelTimer?.();
    this.#cancelTimer = systemClock.setTimer(probe, delayMs, { background: true });
    if (wasUp || (this.failure.isSetup && !wasSetup)) this.#options.onChange(this.failure);
  }

  stop(): void {
    this.#isStopped = true;
    this.#cancelTimer?.();
  }

  #recover(): void {
    if (this.failure === undefined || this.#isStopped) return;
    this.#cancelTimer?.();
    this.failure = undefined;
    this.#recoveredAt = performance.now();
    this.#options.onChange(undefined);
  }
}
