import { type Estimate, valueSoFar } from './estimate.js';
import { estimateLatency, FAR_QUICKER, latencyOf, type Route, type Routes, type TimedRequest } from './latencies.js';

/** A round lasts at least this long. */
const LEAST_MS = 50;
/** A look sorts all of a round's requests, so the next waits for this share of the round's age, within these bounds. */
const LOOK_EVERY = { share: 0.1, leastMs: 10, mostMs: 100 };
/** An unknown route with fewer requests in a round is judged together with the other rare ones. */
const FEWEST_OF_A_ROUTE = 10;
/** A route with less than this share of the seats is not the one that fills them. */
const FEW_SEATS = 1 / 8;

/** The requests that began under one limit. They are judged together, whether or not they have ended. */
export class Round {
  readonly startedAt: number;
  readonly requests: TimedRequest[] = [];
  /** The most that were in flight. */
  peak = 0;
  /** Whether a request was held back. */
  isCrowded = false;
  #looksAt: number;
  readonly #routes: Routes;
  readonly #byRoute = new Map<Route, TimedRequest[]>();
  /** The routes of which nothing was known before, so that this round has to say what is usual for them. */
  readonly #unknown = new Set<Route>();

  constructor(routes: Routes, startedAt: number, requests: readonly TimedRequest[] = []) {
    this.#routes = routes;
    this.startedAt = startedAt;
    this.#looksAt = startedAt + LEAST_MS;
    if (routes.rare.usualMs === undefined) this.#unknown.add(routes.rare);
    for (const request of requests) this.add(request);
  }

  /** Whether most requests are compared with something that was well measured before this round. */
  get hasBaseline(): boolean {
    const judges = this.requests.map(({ route }) => this.#judgeOf(route));
    return judges.filter((route) => route.isSettled && !this.#unknown.has(route)).length > judges.length / 2;
  }

  /** Whether a route with many requests has no usual latency yet. */
  get hasUnmeasured(): boolean {
    return [...this.#byRoute.keys()].some((route) => route.usualMs === undefined && this.#judgeOf(route) === route);
  }

  /** What most of its requests take without a queue. */
  get usualMs(): number | undefined {
    const known = this.requests.flatMap(({ route }) => this.#judgeOf(route).usualMs ?? []);
    return known.sort((one, other) => one - other)[known.length >> 1];
  }

  add(request: TimedRequest): void {
    const { route } = request;
    this.requests.push(request);
    if (!this.#byRoute.get(route)?.push(request)) this.#byRoute.set(route, [request]);
    if (route.usualMs === undefined) this.#unknown.add(route);
  }

  /** Gives the slowdown, or nothing if it is too soon to look again. */
  look(now: number): Estimate | undefined {
    if (now < this.#looksAt) return undefined;
    const { share, leastMs, mostMs } = LOOK_EVERY;
    this.#looksAt = now + Math.min(Math.max(leastMs, share * (now - this.startedAt)), mostMs);
    this.#teach(now, (route) => this.#unknown.has(route) && !route.isSettled && this.#judgeOf(route) === route);
    return this.slowdown(now);
  }

  /** How many times their usual latency the typical requests take, or the quickest `share` of them. */
  slowdown(now: number, share?: number): Estimate {
    const ignored = this.#negligibleRoutes(now);
    const unitOf = (route: Route): number | undefined =>
      ignored.has(route) ? undefined : this.#judgeOf(route).usualMs;
    return estimateLatency(this.requests, now, unitOf, share);
  }

  /**
   * The routes that are far quicker than most requests, and hold few seats. Their answers are the round's first, and a
   * busy host delays them many times over, which would pass for a queue.
   */
  #negligibleRoutes(now: number): Set<Route> {
    const negligible = new Set<Route>();
    const usualMs = this.#byRoute.size > 1 ? this.usualMs : undefined;
    for (const [route, requests] of usualMs ? this.#byRoute : []) {
      if (!(FAR_QUICKER * route.usualMs! < usualMs!)) continue;
      const seatMs = requests.reduce((sum, request) => sum + latencyOf(request, now), 0);
      if (seatMs < FEW_SEATS * this.peak * (now - this.startedAt)) negligible.add(route);
    }
    return negligible;
  }

  latencyMs(now: number, share?: number): number {
    return valueSoFar(estimateLatency(this.requests, now, undefined, share));
  }

  /**
   * The latency of all, or that of the heavy tenants if it is less: the seats are there to bound their requests. The line
   * may give most of a few seats to a slow route, which would keep them all if it set the pace. So that is left out.
   */
  paceMs(now: number, isSlowRoute: (route: Route) => boolean): number {
    const heavy = this.requests.filter(({ isHeavy }) => isHeavy);
    const paced = this.requests.filter(({ isHeavy, route }) => isHeavy || !isSlowRoute(route));
    return Math.min(valueSoFar(estimateLatency(paced, now)), estimateLatency(heavy, now).value);
  }

  /** Takes its latencies for usual. */
  takeForUsual(now: number): void {
    this.#teach(now, () => true);
  }

  #teach(now: number, learns: (route: Route) => boolean): void {
    const { rare } = this.#routes;
    if (learns(rare))
      rare.learn(
        this.requests.filter(({ route }) => this.#judgeOf(route) === rare),
        now,
      );
    for (const [route, requests] of this.#byRoute) if (route !== rare && learns(route)) route.learn(requests, now);
  }

  /** The route whose usual latency a request is compared with. */
  #judgeOf(route: Route): Route {
    const isRare = route.usualMs === undefined && (this.#byRoute.get(route)?.length ?? 0) < FEWEST_OF_A_ROUTE;
    return isRare ? this.#routes.rare : route;
  }
}
