import { SECOND } from '../../core/time/duration.js';
import { FAR_QUICKER, latencyOf, type Route, type TimedRequest } from './latencies.js';
import { CALM_LIMIT, LATE } from './search.js';

// A quick route may have workers of its own, or need none. Its answers then stay in time while another route has a queue,
// and would hide it: they outnumber the late ones, and make them pass for slow work. So it takes no part in the limit.

/** The weight of one request in what a route has shown lately. */
const SMOOTHING = 0.1;
/** Without a queue, a fifth are late where work varies most. Chance does not reach the share that marks a queue. */
const LATE_SHARE = { queued: 0.8, inTime: 0.3 };
/** So many requests show what a route took at first, what its load is, or that it is in time beside a queue. */
const SAMPLE = 8;
/** A load is steady while it grows by less than this factor during one request. In a surge it has done so twice. */
const GROWTH = 2;
/**
 * For a slower route, the search outlasts a wait in line. A false alarm would shed requests, so it takes both signs,
 * unless the surge is a heavy tenant's.
 */
export const SLOW_ROUTE_MS = SECOND;
/** While a route has so many requests without a verdict, its further ones get none. */
const MOST_PENDING = 10_000;

/** Whether a route's requests are late. Each is judged when its time is up, so a queue shows before its answers come. */
class Watch {
  inFlight = 0;
  lateShare = 0;
  /** How many in a row were in time beside a slower route's queue. */
  inTime = 0;
  /** What its answers have taken lately. It is a plain mean, so that a few that stood in a queue show. */
  meanMs: number | undefined;
  #heavyShare = 0;
  #load = 0;
  #steady = 0;
  readonly #route: Route;
  /** Each with the number that were in flight when it began. */
  readonly #pending = new Map<TimedRequest, number>();
  readonly #first = new Set<TimedRequest>();

  constructor(route: Route) {
    this.#route = route;
  }

  /** How many it has in flight when they are steady and in time. Undefined until enough have been so. */
  get load(): number | undefined {
    return this.#steady < SAMPLE ? undefined : this.#load;
  }

  /** Whether most of its first requests have been answered. */
  get hasFirstAnswers(): boolean {
    return [...this.#first].filter(({ endedAt }) => endedAt !== undefined).length > SAMPLE / 2;
  }

  get isMostlyHeavy(): boolean {
    return this.#heavyShare > 1 / 2;
  }

  get isLate(): boolean {
    return this.lateShare > LATE_SHARE.queued;
  }

  /**
   * A queue makes requests late and adds to the load, unlike a steady share of slow work. A surge counts too, since a
   * flood would pile up for as long as it takes to be late.
   */
  mayQueue(usualMs: number, isHeavy: boolean): boolean {
    if (this.load === undefined) return this.isLate;
    const isSurge = this.inFlight >= Math.max(CALM_LIMIT, GROWTH ** 2 * this.load);
    if (usualMs >= SLOW_ROUTE_MS) return isSurge && (this.isLate || isHeavy);
    return isSurge || (this.isLate && this.inFlight > GROWTH * this.load);
  }

  /** A flood that was there from the start has spoilt the route's usual latency, but not that of its first requests. */
  usualMs(now: number): number {
    const usualMs = this.#route.usualMs ?? Infinity;
    if (this.load !== undefined && usualMs < Infinity) return usualMs;
    const first = [...this.#first].map((request) => latencyOf(request, now)).sort((one, other) => one - other);
    return Math.min(usualMs, first[SAMPLE / 2] ?? Infinity);
  }

  add(request: TimedRequest, dueMs: number): void {
    this.inFlight++;
    this.#heavyShare += SMOOTHING * (Number(request.isHeavy) - this.#heavyShare);
    for (const [each, load] of this.#pending) {
      const isLate = latencyOf(each, request.since) > dueMs;
      if (!isLate && each.endedAt === undefined) break;
      this.#pending.delete(each);
      this.lateShare += SMOOTHING * (Number(isLate) - this.lateShare);
      this.inTime = isLate ? 0 : this.inTime + 1;
      if (isLate || this.inFlight > GROWTH * load) continue;
      this.#load += Math.max(SMOOTHING, 1 / ++this.#steady) * (load - this.#load);
    }
    if (this.#first.size < SAMPLE) this.#first.add(request);
    if (this.#pending.size < MOST_PENDING) this.#pending.set(request, this.inFlight);
  }

  /** Failing is often quicker than working, so a failure says nothing about what is usual. */
  remove(request: TimedRequest, isSuccess: boolean | undefined): void {
    this.inFlight--;
    if (isSuccess) {
      const latencyMs = latencyOf(request, request.endedAt!);
      this.meanMs = (1 - SMOOTHING) * (this.meanMs ?? latencyMs) + SMOOTHING * latencyMs;
      return;
    }
    this.#first.delete(request);
    this.#pending.delete(request);
  }
}

/** A route that may have a queue, as last seen. */
export interface Queue {
  /** Undefined if it may be any route that takes `usualMs` or more. */
  readonly route: Route | undefined;
  readonly seenAt: number;
  readonly usualMs: number;
  /** What the route had in flight before, if there was a time before. */
  readonly load: number | undefined;
}

/** The routes that have stayed in time beside a slower route's queue. */
export class Bystanders {
  #queue: Queue | undefined;
  /** The routes that had a queue in this overload. They are in time only because of the limit. */
  readonly #queued = new Set<Route>();
  readonly #watches = new Map<Route, Watch>();

  /** Whether a route has had a queue in this overload, so that its long times are no sign of slow work. */
  hasQueued(route: Route): boolean {
    return this.#queued.has(route);
  }

  /** Whether a route has had so steady and large a load that it would show a queue of its own. */
  canTell(route: Route): boolean {
    return (this.#watches.get(route)?.load ?? 0) >= SAMPLE;
  }

  /**
   * Whether a route asks for too little to add to the queue. One with few requests, such as a health check, cannot prove
   * to be a bystander in the moment before the limit ends the delays.
   */
  isNegligible(route: Route): boolean {
    const watch = this.#watches.get(route);
    if (watch?.meanMs === undefined || !this.#isFarQuicker(route, watch)) return false;
    // A busy host delays a very quick route many times over, so what it takes now is held only to a looser bound.
    return watch.inFlight < CALM_LIMIT && LATE * watch.meanMs < this.#queue!.usualMs;
  }

  #isFarQuicker(route: Route, watch: Watch): boolean {
    const queue = this.#queue;
    return queue !== undefined && !this.#queued.has(route) && FAR_QUICKER * watch.usualMs(queue.seenAt) < queue.usualMs;
  }

  /** Hears of a queue that no single route shows. The quick routes have shown already that it does not touch them. */
  suspect(queue: Queue, backlog: readonly TimedRequest[]): void {
    this.#queue = queue;
    for (const route of this.#watches.keys()) {
      route.isBystander ||= route.quickAt > -Infinity && route.latelyMs(queue.seenAt) < queue.usualMs;
    }
    for (const { route } of backlog) route.isBystander = false;
  }

  /** Hears of a request that begins, and gives the queue if its route has just begun to stand by, or has now got one itself. */
  add(request: TimedRequest): Queue | undefined {
    const { route, since } = request;
    if (!this.#watches.has(route)) this.#watches.set(route, new Watch(route));
    const watch = this.#watches.get(route)!;
    const usualMs = watch.usualMs(since);
    watch.add(request, LATE * usualMs);
    const isNegligible = this.isNegligible(route);
    // A pause of the host makes a very quick route late and piles it up, which must not pass for a queue of its own.
    const isExcused = isNegligible || (this.#isFarQuicker(route, watch) && !watch.isMostlyHeavy);
    const mayQueue = !isExcused && watch.mayQueue(usualMs, request.isHeavy);
    // The search would measure a route that is slow, or was set aside, only when a flood had long been queueing in it.
    const isFlooded = (mayQueue && watch.load !== undefined) || (request.isHeavy && usualMs >= SLOW_ROUTE_MS);
    if (isFlooded && route.usualMs === undefined && watch.hasFirstAnswers) route.startAnew(usualMs);
    const wasBystander = route.isBystander;
    if (mayQueue || ((watch.isLate || isExcused) && !isNegligible)) route.isBystander = false;
    if (mayQueue) {
      if (watch.inFlight > CALM_LIMIT) this.#queued.add(route);
      this.#queue = { route, seenAt: since, usualMs, load: watch.load };
      if (wasBystander) return this.#queue;
    }
    const queue = this.#queue;
    const isBesideQueue =
      queue && queue.route !== route && usualMs < queue.usualMs && since - queue.seenAt < queue.usualMs;
    if (!isBesideQueue || this.#queued.has(route)) watch.inTime = 0;
    const isInTime = watch.inTime >= SAMPLE && watch.lateShare <= LATE_SHARE.inTime;
    if (!(isInTime || isNegligible) || route.isBystander) return undefined;
    route.isBystander = true;
    return queue;
  }

  remove(request: TimedRequest, isSuccess: boolean | undefined): void {
    this.#watches.get(request.route)!.remove(request, isSuccess);
  }

  /** Hears that nobody has waited after `time`. The overload is over unless a queue was seen since. */
  quietSince(time: number): void {
    if (this.#queued.size > 0) this.#queued.clear();
    if (this.#queue !== undefined && this.#queue.seenAt < time) this.release();
  }

  /** There is no queue, so every route takes part in the limit again. */
  release(): void {
    this.#queue = undefined;
    for (const route of this.#watches.keys()) route.isBystander = false;
  }
}
