import { type Estimate, estimate } from './estimate.js';

/** A route or a request is slow if it takes this many times as long as the others. */
export const SLOW = 4;
/** A route that is usually so many times as quick as another adds next to nothing to its queue. */
export const FAR_QUICKER = 16;
/** Added to every latency, since a millisecond or two is the noise of timers and networks. */
const NOISE_MS = 2;
/** Further routes are taken for one. */
const MOST_ROUTES = 500;
/** A usual latency rests on about this many answers. */
const MEMORY = 500;
/** A settled route is measured again from at least so many requests, and no route from more than `most`. */
const BATCH = { least: 50, most: 250 };
/** How far a usual latency may creep up from its best. Without a bound, a queue that grows slowly would be learned. */
const MOST_CREEP = 1.25;
/** The weight of one request in what its route has taken lately. */
const SMOOTHING = 0.1;

export interface TimedRequest {
  readonly route: Route;
  readonly since: number;
  /** Whether its tenant was heavy when it began. */
  readonly isHeavy: boolean;
  /** Undefined while it is in flight. */
  endedAt: number | undefined;
  /** Whether its time says nothing about the application's load. */
  isVoid: boolean;
}

export const latencyOf = ({ since, endedAt }: TimedRequest, now: number): number => (endedAt ?? now) - since + NOISE_MS;

/** Estimates the latency of requests, each in the unit of its route. Those without a unit are left out. */
export function estimateLatency(
  requests: Iterable<TimedRequest>,
  now: number,
  unitOf: (route: Route) => number | undefined = () => 1,
  share?: number,
): Estimate {
  const timings = [];
  for (const request of requests) {
    const unit = request.isVoid ? undefined : unitOf(request.route);
    if (unit) timings.push({ value: latencyOf(request, now) / unit, hasEnded: request.endedAt !== undefined });
  }
  return estimate(timings, share);
}

/** How long a route takes when nothing queues, and how long it has taken lately. */
export class Route {
  /** Undefined until a dozen or so requests have been answered. */
  usualMs: number | undefined;
  /** Whether it has stayed in time beside another route's queue, and so takes no part in the limit. */
  isBystander = false;
  /** When it last gave an answer at the pace of the others. */
  quickAt = -Infinity;
  #firstAt: number | undefined;
  #latelyMs: number | undefined;
  #answers = 0;
  #bestMs = Infinity;
  /** The requests to learn from next. They need not have ended. */
  readonly #batch = new Set<TimedRequest>();

  /** If not, `usualMs` is only a first guess. */
  get isSettled(): boolean {
    return this.#answers > 0;
  }

  get hasAnswered(): boolean {
    return this.#latelyMs !== undefined;
  }

  /** A geometric mean, which a few slow requests hardly move. Until one has ended, it is the age of the first. */
  latelyMs(now: number): number {
    return this.#latelyMs ?? now - (this.#firstAt ?? now) + NOISE_MS;
  }

  begun(now: number): void {
    this.#firstAt ??= now;
  }

  ended(latencyMs: number, now: number): void {
    this.#latelyMs = this.latelyMs(now) ** (1 - SMOOTHING) * latencyMs ** SMOOTHING;
  }

  /** Takes these requests for usual. */
  learn(requests: readonly TimedRequest[], now: number): void {
    for (const request of requests) if (this.#batch.size < BATCH.most) this.#batch.add(request);
    for (const request of this.#batch) if (request.isVoid) this.#batch.delete(request);
    if (this.isSettled && this.#batch.size < BATCH.least) return;
    const { value, most, answers, isSound } = estimateLatency(this.#batch, now);
    if (!this.isSettled && (isSound || most < Infinity)) this.usualMs = value;
    if (!isSound) return;
    this.#batch.clear();
    this.#answers = Math.min(this.#answers + answers, MEMORY);
    this.#bestMs = Math.min(this.#bestMs, most);
    const meanMs = this.usualMs! * (value / this.usualMs!) ** (answers / this.#answers);
    this.usualMs = Math.min(meanMs, this.#bestMs * MOST_CREEP);
  }

  /** Forgets what was learned, but for a guess. */
  startAnew(guessMs: number | undefined): void {
    this.usualMs = guessMs;
    this.#answers = 0;
    this.#bestMs = Infinity;
    this.#batch.clear();
  }
}

export class Routes {
  /** Stands in for the routes that have had too few requests to be known. */
  readonly rare = new Route();
  readonly #byName = new Map<string, Route>();

  /** Adds no route, so that refused requests do not use up the names. */
  find(name: string): Route {
    return this.#byName.get(name) ?? this.rare;
  }

  of(name: string): Route {
    if (!this.#byName.has(name) && this.#byName.size < MOST_ROUTES) this.#byName.set(name, new Route());
    return this.find(name);
  }

  /** Guesses that the routes now take `factor` times as long, as work that now takes `paceMs` does, but for the slow ones. */
  startAnew(factor: number, paceMs: number): void {
    for (const route of [this.rare, ...this.#byName.values()]) {
      if (route.isBystander) continue;
      const guessMs = route.usualMs && route.usualMs * factor;
      // A guess that is too short would make a slow route seem to have a queue.
      route.startAnew(factor < 1 && guessMs! > SLOW * paceMs ? route.usualMs : guessMs);
    }
  }
}
