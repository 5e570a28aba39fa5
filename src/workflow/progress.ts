import type { RunActivity } from '../core/record-context.js';
import type { Clock } from '../core/time/clock.js';
import { MINUTE, SECOND } from '../core/time/duration.js';

/** Why a journalled run stopped before its end. */
export interface Stop {
  cause: 'quota' | 'interrupted';
  /** A sentence for a person, with the facts below. */
  reason: string;
  /** The origin whose quota is spent, if a client met it. */
  api: string | null;
  /** When the quota returns, in milliseconds since the epoch, if that is known. */
  returnsAt: number | null;
}

export interface Progress {
  /** Records that are done or degraded, and records that failed. Both include those of earlier starts. */
  done: number;
  failed: number;
  /** How many of them finished in earlier starts. */
  resumed: number;
  total: number | null;
  /** Records per second over about the last minute, not counting resumed ones. */
  rate: number;
  /** The time that the rest will take at that rate, if both are known. */
  leftMs: number | null;
  /** The origin of the API for which the most calls are waiting, if any are. */
  waitingFor: string | null;
  /** Set on the last call, which also has `stopped` if a journalled run did not reach its end. */
  isLast: boolean;
  stopped: Stop | null;
}

const REPORT_MS = SECOND / 4;
/** Long enough to span the bursts of a limit per minute. */
const RATE_WINDOW_MS = MINUTE;

/** Counts a run's records, and tells `onProgress`. */
export class Tally implements RunActivity {
  inHand = 0;
  readonly batched = new Map<string, number>();
  readonly waiting = new Set<{ readonly origin: string }>();
  stopped: Stop | null = null;
  readonly #clock: Clock;
  readonly #total: number | null;
  readonly #onProgress: ((progress: Progress) => void) | undefined;
  readonly #counts = { done: 0, failed: 0, resumed: 0 };
  /** How many records this start had finished at each report in which that number had grown. */
  readonly #samples: { at: number; count: number }[] = [];
  #reportedAt = 0;
  #cancelTimer: (() => void) | undefined;

  constructor(clock: Clock, total: number | undefined, onProgress: ((progress: Progress) => void) | undefined) {
    this.#clock = clock;
    this.#total = total ?? null;
    this.#onProgress = onProgress;
  }

  count({ status, resumed, stopped }: { status: string; resumed?: boolean; stopped?: Stop | undefined }): void {
    if (!this.#onProgress || stopped) return;
    this.#counts[status === 'failed' ? 'failed' : 'done']++;
    if (resumed) this.#counts.resumed++;
    // Records that never wait give the timer no turn.
    if (this.#clock.now() - this.#reportedAt >= REPORT_MS) this.report();
  }

  /** Reports now, and goes on doing so until `isLast`. */
  report(isLast = false): void {
    if (!this.#onProgress) return;
    this.#cancelTimer?.();
    if (!isLast) this.#cancelTimer = this.#clock.setTimer(() => this.report(), REPORT_MS, { background: true });
    this.#reportedAt = this.#clock.now();
    const { done, failed, resumed } = this.#counts;
    // A resumed run also finishes the records that its source no longer gives.
    const total = this.#total === null ? null : Math.max(this.#total, done + failed);
    const rate = this.#rate(done + failed - resumed, this.#reportedAt);
    const left = total === null ? null : total - done - failed;
    const leftMs = left && (rate > 0 ? Math.round((left / rate) * SECOND) : null);
    const waitingFor = this.#mostAwaited();
    this.#onProgress({ done, failed, resumed, total, rate, leftMs, waitingFor, isLast, stopped: this.stopped });
  }

  #rate(count: number, now: number): number {
    const samples = this.#samples;
    if (samples.at(-1)?.count !== count) samples.push({ at: now, count });
    // The last two are kept however old they are, so that a slow run has a rate too.
    while (samples.length > 2 && now - samples[1]!.at > RATE_WINDOW_MS) samples.shift();
    const first = samples[0]!;
    return ((count - first.count) * SECOND) / Math.max(1, now - first.at);
  }

  #mostAwaited(): string | null {
    const counts = new Map<string, number>();
    for (const { origin } of this.waiting) counts.set(origin, (counts.get(origin) ?? 0) + 1);
    return [...counts].sort((a, b) => b[1] - a[1])[0]?.[0] ?? null;
  }
}
