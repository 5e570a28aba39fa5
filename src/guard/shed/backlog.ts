import { SECOND } from '../../core/time/duration.js';
import { SLOW_ROUTE_MS } from './bystanders.js';
import type { Estimate } from './estimate.js';
import { latencyOf, type TimedRequest } from './latencies.js';
import type { Round } from './round.js';
import { CALM_LIMIT, NO_QUEUE, TARGET } from './search.js';

// Requests that are set aside hold no seat, so nothing would bound them. Beside quick work, a flood looks just like slow
// work: it may be too new, or spread over too many routes, for any route to show a queue. So only so many are taken on
// trust. Past that they are on trial: they keep their seats, and the search finds out whether they fit.

/** Work that takes this long is trusted, since the search for its capacity would outlast a wait in line. */
const TRUSTED_MS = 3 * SECOND;
/** Where times vary widely, a third take longer than their mean. This is a little less, since the sample is small. */
const SLOW_SHARE = 1 / 4;
/** The weight of one answer in the load that is known to fit, when the load has fallen. */
const FADING = 0.01;

interface Trial {
  /** The newest of the backlog when it began. */
  readonly sample: readonly TimedRequest[];
  /** Routes that take less are the quick work. */
  readonly slowMs: number;
}

/** Whether slow work is in time with twice the load of the first seats and their backlog. More rounds would take too long. */
export const bearsSlowWork = (round: Round, slowdown: Estimate): boolean =>
  round.peak >= 4 * CALM_LIMIT &&
  slowdown.most < TARGET &&
  slowdown.value <= NO_QUEUE &&
  round.hasBaseline &&
  round.usualMs! >= SLOW_ROUTE_MS;

/** The requests that are slower than the rest, and whose routes would not show a queue. */
export class Backlog {
  trial: Trial | undefined;
  /** So many have been answered in time at once. */
  load = 0;
  /** Whether they have proved to be slow work. That holds until few are left. */
  #isTrusted = false;
  readonly #requests = new Set<TimedRequest>();

  get isTooLong(): boolean {
    return !this.#isTrusted && this.#requests.size > Math.max(CALM_LIMIT, 2 * this.load);
  }

  add(request: TimedRequest): void {
    if (request.route.latelyMs(request.since) < TRUSTED_MS) this.#requests.add(request);
  }

  remove(request: TimedRequest): void {
    if (!this.#requests.delete(request)) return;
    this.load -= FADING * Math.max(0, this.load - this.#requests.size);
    this.#isTrusted &&= this.#requests.size > CALM_LIMIT / 2;
  }

  beginTrial(slowMs: number): Trial {
    this.trial = { slowMs, sample: [...this.#requests].slice(-CALM_LIMIT) };
    return this.trial;
  }

  /**
   * Whether the backlog stays although few were let in after it. A flood's would have been worked off, unless its route
   * is slow too. So once that has answered, a heavy tenant's requests prove nothing.
   */
  provesSlow(now: number): boolean {
    const slow = this.trial!.sample.filter(
      (request) => latencyOf(request, now) > TRUSTED_MS && !(request.isHeavy && request.route.hasAnswered),
    );
    return slow.length > SLOW_SHARE * CALM_LIMIT;
  }

  /** Ends the trial, since the backlog is slow work. */
  trust(): void {
    this.#isTrusted = true;
    this.trial = undefined;
  }

  /** Ends the trial, since so many requests were answered in time without a wait. */
  fits(load: number): void {
    this.load = load;
    this.trial = undefined;
  }
}
