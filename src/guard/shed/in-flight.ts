import type { Backlog } from './backlog.js';
import type { Bystanders } from './bystanders.js';
import type { Place } from './fair-line.js';
import { latencyOf, type Route, SLOW, type TimedRequest } from './latencies.js';
import { LATE, NO_QUEUE } from './search.js';

/** After this many times as long, a request is slow even if no other has overtaken it. */
const STUCK = 16;
/** The slowest of fewer answers says little about how long the others may take, so the gap has to be wider. */
const FEWEST_ANSWERS = 10;
/** Looking for slow requests goes through all that are in flight. */
const SORT_EVERY_MS = 5;

/** The requests in flight. Slow ones are set aside, since they would take every seat from the quick ones. */
export class InFlight {
  aside = 0;
  readonly #bystanders: Bystanders;
  readonly #backlog: Backlog;
  readonly #counted = new Map<TimedRequest, Place>();
  /** The heavy tenants' requests that are set aside: those past the gap, and those that are taken to be on their way. */
  readonly #pastGap = new Set<TimedRequest>();
  readonly #presumed = new Set<TimedRequest>();
  /** What requests take at present. */
  #paceMs: number | undefined;
  #answers = 0;
  /** The slowest answer that was not past the gap. It fades with each round. */
  #slowestMs = 0;
  /** When the latest request began that was then answered in good time. Nothing before it is waiting in a queue. */
  #clearedAt = -Infinity;
  /** When the latest request began that was then answered at all. */
  #passedAt = -Infinity;
  #sortedAt = -Infinity;

  constructor(bystanders: Bystanders, backlog: Backlog) {
    this.#backlog = backlog;
    this.#bystanders = bystanders;
  }

  /** Without those set aside. */
  get size(): number {
    return this.#counted.size;
  }

  /** A route is slow past this. */
  get slowMs(): number {
    return SLOW * this.#paceMs!;
  }

  /** With so much proven to be other work, a heavy tenant's requests need not each hold a seat to prove it. */
  get #isExcused(): boolean {
    return this.#pastGap.size > this.size;
  }

  hasHeavyTenant(): boolean {
    return [...this.#counted.values()].some((place) => place.isOfHeavyTenant());
  }

  /** A slow route's requests would hold most seats if each had to prove slow, so they are set aside as they begin. */
  add(request: TimedRequest, place: Place): void {
    const { route, since, isHeavy } = request;
    this.#counted.set(request, place);
    route.begun(since);
    if (this.#backlog.trial || !this.isSlowRoute(route, since) || (isHeavy && !this.#isExcused)) return;
    // When nothing else gets through in good time, the slow route may be the cause. If it has no queue, the cause is
    // that it holds the few seats.
    const isInTime = !isHeavy && route.latelyMs(since) <= NO_QUEUE * route.usualMs!;
    if (since - this.#clearedAt > this.slowMs && !isInTime) return;
    if (isHeavy) this.#presumed.add(request);
    this.#setAside(request, isHeavy);
  }

  remove(request: TimedRequest, isSuccess: boolean, now: number): void {
    const [latencyMs, wasCounted] = [latencyOf(request, now), this.#counted.delete(request)];
    if (!wasCounted) this.aside--;
    const wasPresumed = this.#presumed.delete(request);
    this.#pastGap.delete(request);
    this.#backlog.remove(request);
    request.route.ended(latencyMs, now);
    if (!isSuccess) return;
    this.#passedAt = Math.max(this.#passedAt, request.since);
    this.#answers++;
    this.#paceMs ??= latencyMs;
    if (wasCounted || wasPresumed) this.#slowestMs = Math.max(this.#slowestMs, latencyMs);
    if (latencyMs > LATE * this.#paceMs) return;
    this.#clearedAt = Math.max(this.#clearedAt, request.since);
    request.route.quickAt = now;
  }

  /** Takes the pace of a round that has ended. */
  keepPace(paceMs: number, mayRise: boolean): void {
    this.#paceMs = mayRise ? paceMs : Math.min(paceMs, this.#paceMs ?? paceMs);
    this.#slowestMs /= 2;
  }

  /** Takes the pace of other work than that which has been answered so far. */
  startAnew(paceMs: number): void {
    this.#paceMs = paceMs;
    this.#slowestMs = LATE * paceMs;
    this.#clearedAt = this.#passedAt = -Infinity;
  }

  setSlowAside(now: number, isCalm: boolean): void {
    const latencyMs = this.#paceMs;
    if (latencyMs === undefined || this.#backlog.trial) return;
    if (now - this.#sortedAt <= Math.max(latencyMs / SLOW, SORT_EVERY_MS)) return;
    this.#sortedAt = now;
    // In a queue, answers come at every age. A gap means another kind of work, which says nothing about the load.
    const gapMs = SLOW ** Math.max(1, FEWEST_ANSWERS / this.#answers) * this.#slowestMs;
    const isPastGap = ({ since }: TimedRequest): boolean => since <= this.#passedAt && now - since > gapMs;
    for (const request of this.#presumed) {
      if (!isPastGap(request)) break;
      this.#presumed.delete(request);
      this.#pastGap.add(request);
      request.isVoid = true;
    }
    const isExcused = this.#isExcused;
    // While calm, the pace is that of the quickest, and on a shared processor those overtake the rest of a flood. Where no
    // heavy tenant stands out, anyone's request may be part of one, so it has to be well past the slowest answer too.
    const leastSlowMs = isCalm && !isExcused && !this.hasHeavyTenant() ? LATE * this.#slowestMs : 0;
    for (const [request, { isOfHeavyTenant }] of this.#counted) {
      const [ageMs, isOvertaken] = [now - request.since, request.since < this.#clearedAt];
      if (isPastGap(request)) {
        this.#setAside(request, true);
        if (isOfHeavyTenant()) this.#pastGap.add(request);
        continue;
      }
      if (ageMs <= leastSlowMs) continue;
      // Where slow requests have every seat, nothing can overtake them. While calm, a known route's may be in a queue.
      const isStuck = ageMs > STUCK * latencyMs && (!isCalm || isExcused || request.route.usualMs === undefined);
      const isSlow = isStuck || (ageMs > SLOW * latencyMs && (isOvertaken || this.isSlowRoute(request.route, now)));
      // A flood of slow requests may be the very cause of a queue. With few seats, those of the others would pass for one.
      if (isSlow && isOfHeavyTenant() && !isExcused) this.#addToBacklog(request);
      if (!isSlow || (isOfHeavyTenant() && !isExcused)) continue;
      if (isOfHeavyTenant()) this.#presumed.add(request);
      this.#setAside(request, this.#presumed.has(request) || (isOvertaken && !isCalm));
    }
  }

  /** One round of quick answers can lower the pace a long way, while the slowest answer only halves. */
  isSlowRoute(route: Route, now: number): boolean {
    if (this.#answers < FEWEST_ANSWERS || this.#bystanders.hasQueued(route)) return false;
    return route.latelyMs(now) > Math.max(SLOW * this.#paceMs!, LATE * this.#slowestMs);
  }

  #setAside(request: TimedRequest, isVoid: boolean): void {
    // Counted before the line hands the seat on, since there may be no room for that under the ceiling.
    this.aside++;
    this.#counted.get(request)!.stepAside();
    this.#counted.delete(request);
    request.isVoid = isVoid;
    this.#addToBacklog(request);
  }

  /** A route that still gives quick answers has slow work among them, and no queue. */
  #addToBacklog(request: TimedRequest): void {
    const { route, since } = request;
    if (route.quickAt < since - this.slowMs && !this.#bystanders.canTell(route)) this.#backlog.add(request);
  }
}
