// Latencies are compared as logarithms, so that a route of 5 ms and one of 5 s weigh alike, and an outlier weighs little.

/** Added to every latency, since a millisecond or two is the noise of timers and networks. */
const NOISE_MS = 3;
/** Further routes are taken for one. */
const MOST_ROUTES = 500;
/** A usual latency is the mean of about this many answers. */
const MEMORY = 500;
/** From this many answers on, the mean is worth remembering as a route's best. */
const SETTLED = 30;
/** How far a usual latency may creep up from its best. Without a bound, a queue that grows slowly would be learned. */
const MOST_CREEP = Math.log(1.5);
/** Fewer answers than this say too little to replace what is known of a route. */
const FEWEST_TO_REPLACE = 3;
const STANDARD_ERRORS = 2.5;

interface Usual {
  log: number;
  best: number;
  answers: number;
  /** When the latest request began that was then answered in good time. Nothing before it can be waiting in a queue. */
  clearedAt: number;
}

/** How the answers of some stretch of time compare with what is usual for their routes. */
export class Sample {
  count = 0;
  /** The answers that took no longer than usual. */
  prompt = 0;
  readonly byRoute = new Map<Usual, { count: number; sum: number }>();
  #totalMs = 0;
  #sum = 0;
  #squares = 0;

  add(usual: Usual, latencyMs: number): void {
    const excess = logOf(latencyMs) - usual.log;
    const own = this.byRoute.get(usual) ?? { count: 0, sum: 0 };
    this.byRoute.set(usual, own);
    own.count++;
    own.sum += logOf(latencyMs);
    this.count++;
    this.prompt += Number(excess <= 0);
    this.#totalMs += latencyMs;
    this.#sum += excess;
    this.#squares += excess ** 2;
  }

  get latencyMs(): number {
    return this.#totalMs / this.count;
  }

  /** What these answers would have taken without a queue, by what is known now, as a geometric mean. */
  get usualMs(): number {
    let sum = 0;
    for (const [{ log }, { count }] of this.byRoute) sum += log * count;
    return Math.exp(sum / this.count) - NOISE_MS;
  }

  /** How many times the usual latency the answers took, as a geometric mean. */
  get slowdown(): number {
    return Math.exp(this.#sum / this.count);
  }

  /** The standard deviation of the slowdowns' logarithms. */
  get spread(): number {
    return Math.sqrt(Math.max(0, this.#squares / this.count - (this.#sum / this.count) ** 2));
  }

  /** The standard error of `slowdown`, as a share of it. */
  get error(): number {
    return this.spread / Math.sqrt(this.count);
  }

  /** The slowdown is surely above this, and below `mostSlowdown`. */
  get leastSlowdown(): number {
    return this.slowdown * Math.exp(-STANDARD_ERRORS * this.error);
  }

  get mostSlowdown(): number {
    return this.slowdown * Math.exp(STANDARD_ERRORS * this.error);
  }
}

/** How long each route takes when nothing queues. */
export class UsualLatencies {
  readonly #byRoute = new Map<string, Usual>();

  /** Undefined for a route that has had no success. */
  of(route: string): Usual | undefined {
    return this.#byRoute.get(route) ?? this.#byRoute.get('');
  }

  /** Starts with a route's first success. */
  open(route: string, latencyMs: number): Usual {
    const usual = { log: logOf(latencyMs), best: Infinity, answers: 1, clearedAt: -Infinity };
    this.#byRoute.set(this.#byRoute.size < MOST_ROUTES ? route : '', usual);
    return usual;
  }

  /** Takes in answers that may be only the quickest. They stand in for a route until better ones come. */
  guess({ byRoute }: Sample): void {
    for (const [usual, { count, sum }] of byRoute) if (!isSettled(usual)) usual.log = sum / count;
  }

  /** Takes in answers that showed no sign of a queue. */
  refine({ byRoute }: Sample): void {
    for (const [usual, { count, sum }] of byRoute) {
      usual.answers = Math.min(usual.answers + count, MEMORY);
      const mean = usual.log + (sum / count - usual.log) * Math.min(1, count / usual.answers);
      usual.log = Math.min(mean, usual.best + MOST_CREEP);
      if (isSettled(usual)) usual.best = Math.min(usual.best, usual.log);
    }
  }

  /** Starts anew from answers that were measured with too few in flight for a queue. */
  replace({ byRoute, leastSlowdown, mostSlowdown }: Sample): void {
    // Where they agree with what is known, both together are more exact.
    const weight = leastSlowdown < 1 && mostSlowdown > 1 ? 1 / 2 : 1;
    for (const [usual, { count, sum }] of byRoute) {
      if (count < FEWEST_TO_REPLACE) continue;
      Object.assign(usual, { log: usual.log + weight * (sum / count - usual.log), best: Infinity, answers: count });
    }
  }
}

/** Whether all that is known of a route are answers that came first, which may be only its quickest. */
export const isGuess = ({ answers }: Usual): boolean => answers === 1;

export const isSettled = ({ answers }: Usual): boolean => answers >= SETTLED;

const logOf = (latencyMs: number): number => Math.log(latencyMs + NOISE_MS);

export const slowdownOf = (usual: Usual, latencyMs: number): number => Math.exp(logOf(latencyMs) - usual.log);
