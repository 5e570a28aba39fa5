import { andThen, ignoreFailure } from '../../core/awaitable.js';
import type { Clock } from '../../core/clock.js';
import { digest } from '../../core/digest.js';
import { MINUTE } from '../../core/duration.js';
import { type Cost, PAUSE, type RateOptions } from '../../limits/limit.js';
import { parseLimits } from '../../limits/parse.js';
import type { Claim, Counter, Receipt, Store } from '../../stores/store.js';
import { type Bucket, statedCost, unknownName } from './buckets.js';
import type { Forecast } from './forecast.js';
import type { Meter } from './meter.js';
import { isPace, type Pace } from './pace.js';
import type { Scope } from './scope.js';
import type { Attempt } from './types.js';

/** An advertised quota that all processes draw on through the store, as if they had been told it. */
export interface SharedLimit {
  readonly spec: RateOptions;
  readonly counter: Counter;
  readonly key: string;
}

/** What a process leaves for those that start later. */
interface Note {
  readonly version: 1;
  readonly limits: [bucket: string, meter: string, spec: RateOptions][];
  readonly pace: Pace | undefined;
}

const NOTE_TTL_MS = 10 * MINUTE;
/** A longer window may be a fixed one, which a sliding log would leave half unused. */
const LONGEST_SHARED_WINDOW_MS = 5 * MINUTE;
const MOST_COUNTERS = 256;

/** What clients on one store share besides told limits: pauses, and on Redis what they have learned. */
export class Fleet {
  readonly #store: Store;
  readonly #clock: Clock;
  readonly #name: string;
  readonly #pause: Counter;
  readonly #counters = new Map<string, Counter>();

  constructor(store: Store, name: string | undefined, clock: Clock) {
    this.#store = store;
    this.#clock = clock;
    this.#name = name === undefined ? 'clients' : `client:${name}`;
    this.#pause = store.counter(this.#name, PAUSE, clock);
  }

  /** The scope's pause, the bucket's pause, and then the shared limits. */
  claims(scope: Scope, bucket: Bucket, attempt: Attempt, cost: Cost | undefined): Claim[] {
    const isKnown = bucket.meters.size > 0 || scope.isUnmetered;
    const bucketKey = isKnown ? keyOf(scope, bucket) : digest(scope.id + unknownName(attempt));
    const claims = [this.#pauseClaim(scope.keys.tenant, 0), this.#pauseClaim(bucketKey, 0)];
    for (const [name, { counter, key }] of bucket.shared) {
      const stated = statedCost(cost, counter.limit.unit, bucket);
      const amount = bucket.meters.get(name)?.costOf(stated) ?? stated ?? 0;
      claims.push({ counter, key, cost: Math.min(amount, counter.limit.capacity), headroom: 0 });
    }
    return claims;
  }

  /** Without a bucket, pauses the whole scope. Processes that do not know the bucket yet find it by the path. */
  pause(scope: Scope, bucket: Bucket | undefined, attempt: Attempt, ms: number): void {
    const isWhole = bucket === undefined || (bucket === scope.buckets.unnamed && !scope.buckets.isDivided);
    const keys = isWhole ? [scope.keys.tenant] : [keyOf(scope, bucket), digest(scope.id + unknownName(attempt))];
    ignoreFailure(this.#store.charge(keys.map((key) => this.#pauseClaim(key, Math.ceil(ms)))));
  }

  /** Takes over what other processes have learned. A note that cannot be read is as good as none. */
  join(scope: Scope): Promise<void> | undefined {
    return this.#store.notes
      ?.read(this.#name, scope.keys.tenant)
      .then((text) => {
        const note: Note | undefined = text === undefined ? undefined : JSON.parse(text);
        if (note?.version !== 1) return;
        if (isPace(note.pace)) scope.prober.adopt(note.pace);
        for (const [bucket, meter, spec] of note.limits) {
          if (bucket === '') this.#share(scope, scope.buckets.unnamed, meter, spec);
        }
      })
      .catch(() => {});
  }

  publish(scope: Scope): void {
    const limits = [...scope.buckets.unnamed.shared].map(([meter, { spec }]): Note['limits'][0] => ['', meter, spec]);
    const note: Note = { version: 1, limits, pace: scope.prober.pace };
    ignoreFailure(this.#store.notes?.write(this.#name, scope.keys.tenant, JSON.stringify(note), NOTE_TTL_MS));
  }

  /** Shares a meter once its shape is known, and books in the store what the provider has counted beyond it. */
  update(
    scope: Scope,
    bucket: Bucket,
    name: string,
    meter: Meter,
    remaining: number,
    receipt: Receipt | undefined,
  ): void {
    if (this.#store.notes === undefined) return;
    const spec = specOf(meter.forecast, meter.unit);
    if (spec && JSON.stringify(spec) !== JSON.stringify(bucket.shared.get(name)?.spec)) {
      this.#share(scope, bucket, name, spec);
      this.publish(scope);
    }
    const shared = bucket.shared.get(name);
    if (shared === undefined) return;
    const { counter, key } = shared;
    const leftAtTake =
      receipt?.decisions[receipt.claims.findIndex((claim) => claim.key === key)]?.remaining ?? Infinity;
    if (leftAtTake <= remaining) return;
    const claim = { counter, key, cost: 0, headroom: 0 };
    const refilled = counter.limit.kind === 'token-bucket' ? meter.forecast.rate * scope.link.roundTripMs : 0;
    const book = ({ decisions }: Receipt): unknown => {
      const cost = Math.floor(Math.min(leftAtTake, decisions[0]!.remaining - refilled) - remaining);
      return cost > 0 && this.#store.charge([{ ...claim, cost }]);
    };
    ignoreFailure(andThen(this.#store.peek([claim]), book));
  }

  #share(scope: Scope, bucket: Bucket, name: string, spec: RateOptions): void {
    const id = JSON.stringify(spec);
    if (!this.#counters.has(id) && this.#counters.size >= MOST_COUNTERS) return;
    const counter =
      this.#counters.get(id) ??
      this.#store.counter(`${this.#name}:learned`, parseLimits(spec, 'learned')[0]!, this.#clock);
    this.#counters.set(id, counter);
    bucket.shared.set(name, { spec, counter, key: digest(keyOf(scope, bucket) + name) });
  }

  #pauseClaim(key: string, cost: number): Claim {
    return { counter: this.#pause, key, cost, headroom: 0 };
  }
}

function keyOf(scope: Scope, bucket: Bucket): string {
  bucket.storeKey ??= digest(`${scope.id} ${bucket.name}`);
  return bucket.storeKey;
}

/** The limit that a forecast amounts to, if it is sure of one. */
function specOf({ kind, rate, limit, capacity, statedMs }: Forecast, unit: string): RateOptions | undefined {
  const count = Math.floor(limit);
  if (count < 1 || !/^[a-z][\w-]{0,63}$/.test(unit)) return undefined;
  if (kind === 'bucket') {
    // Cut to two digits, so that processes agree and small corrections change nothing.
    const perHour = rate * 60 * MINUTE;
    const step = 10 ** Math.max(0, Math.floor(Math.log10(perHour)) - 1);
    return perHour >= 1 && perHour < 1e15
      ? { rate: `${Math.floor(perHour / step) * step}/h`, burst: count, unit }
      : undefined;
  }
  const isSure = statedMs !== undefined && statedMs <= LONGEST_SHARED_WINDOW_MS && capacity >= limit / 2;
  return isSure ? { rate: `${count}/${Math.ceil(statedMs)}ms`, unit } : undefined;
}
