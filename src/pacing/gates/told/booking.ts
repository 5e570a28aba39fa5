import { type Awaitable, andThen, ignoreFailure } from '../../../core/async/awaitable.js';
import { whenNext } from '../../../limiter/leaky-bucket.js';
import { settle, undo } from '../../../limiter/settle.js';
import { FLEET_UNIT, type Limit } from '../../../limits/limit.js';
import { isBucket } from '../../../stores/decide-all.js';
import type { Claim, Counter, Receipt, Store } from '../../../stores/store.js';
import { addUnsettled, countsTokens } from './shortage.js';

/** What has been taken from a bucket since a call found it full, until that call lands. */
interface Opening {
  spent: number;
}

const FLEET_JITTER_MS = 200;
const LARGEST_MARGIN = 1 / 4;

const openings = new WeakMap<Counter, Map<string, Opening>>();

/** A full bucket starts to refill when the first call reaches it. Until then, nothing beyond its burst may leave. */
export function outrunsBucket({ counter, key, cost }: Claim): boolean {
  const opening = isBucket(counter.limit) ? openings.get(counter)?.get(key) : undefined;
  return opening !== undefined && opening.spent + cost > counter.limit.capacity;
}

/** A fleet cannot tell when a token bucket's first call lands, so it leaves a little of the burst for the jitter. */
export function withMargin(claim: Claim, inFleet: boolean): Claim {
  const { kind, capacity, count, windowMs } = claim.counter.limit;
  if (kind !== 'token-bucket' || !inFleet) return whenNext(claim);
  const jitter = Math.min(Math.floor(capacity * LARGEST_MARGIN), Math.ceil((FLEET_JITTER_MS * count) / windowMs));
  return { ...claim, headroom: Math.max(claim.headroom, Math.min(capacity - claim.cost, jitter)) };
}

/**
 * One call's charge in the store. The provider counts a call when it arrives, some time after we sent it, so the
 * charge is moved to when the call has surely landed. Otherwise jitter could push two windows' calls into one.
 */
export class Booking {
  /** The shortest time in which one of its limits turns over, or `Infinity` if none has a window. */
  readonly windowMs: number = Infinity;
  readonly receipt: Receipt;
  readonly #store: Store;
  /** The claims that found their bucket full. */
  readonly #opened: Claim[] = [];
  /** The claims that were moved, and the charges that replaced them. */
  #moved: readonly Claim[] = [];
  #isUndone = false;
  /** The claims that rest on an estimate. */
  readonly #estimated: readonly Claim[];
  readonly #later: Awaitable<Receipt>[] = [];

  constructor(store: Store, receipt: Receipt, isEstimated = false) {
    this.#store = store;
    this.receipt = receipt;
    this.#estimated = isEstimated ? receipt.claims.filter(countsTokens) : [];
    for (const claim of this.#estimated) addUnsettled(claim, claim.cost);
    for (const [index, claim] of receipt.claims.entries()) {
      const { counter, key, cost } = claim;
      const { count, windowMs, capacity } = counter.limit;
      if (!hasWindow(claim)) continue;
      this.windowMs = Math.min(this.windowMs, (windowMs * capacity) / count);
      if (!isBucket(counter.limit)) continue;
      const byKey = openings.get(counter) ?? new Map<string, Opening>();
      openings.set(counter, byKey);
      const opening = byKey.get(key);
      if (opening) {
        opening.spent += cost;
      } else if (receipt.decisions[index]!.remaining + cost >= capacity) {
        byKey.set(key, { spent: cost });
        this.#opened.push(claim);
      }
    }
  }

  /** Whether some of it may be given back until `release`. */
  get isProvisional(): boolean {
    return this.#estimated.length > 0;
  }

  /** `isLater` is false if no time has passed, which leaves nothing to move. */
  land(isLater: boolean): void {
    const { claims } = this.receipt;
    const spent = this.#close();
    if (!isLater) return;
    const windows = claims.filter((claim) => hasWindow(claim) && !isBucket(claim.counter.limit));
    const amounts = claims.map((claim, index) => (windows.includes(claim) ? claim.cost : spent[index]!));
    this.#moved = [...windows, ...this.#opened];
    // A window is charged before it is refunded, so that no gap opens. A bucket must be emptied to start afresh.
    this.#charge(windows);
    if (this.#moved.length > 0) ignoreFailure(this.#store.refund(this.receipt, amounts));
    this.#charge(this.#opened.map((claim) => ({ ...claim, cost: spent[claims.indexOf(claim)]! })));
  }

  release(): void {
    for (const claim of this.#estimated) addUnsettled(claim, -claim.cost);
    if (!this.#isUndone) ignoreFailure(this.#store.release(this.receipt));
  }

  undo(): void {
    this.#isUndone = true;
    this.#close();
    // A fleet's count has numbered a page, and must never give that number again.
    const claims = this.receipt.claims.map((claim) =>
      claim.counter.limit.unit === FLEET_UNIT ? { ...claim, cost: 0 } : claim,
    );
    undo(this.#store, { ...this.receipt, claims });
  }

  /** Corrects each limit for whose unit `amountOf` has an amount, in the charge that now stands for it. */
  settle(amountOf: (unit: string) => number | undefined): Awaitable<unknown> {
    const correct = (receipt: Receipt, reserved: readonly Claim[]): Awaitable<void> => {
      const actual = receipt.claims.map(({ counter, key, cost }) => {
        const own = reserved.find((claim) => claim.counter === counter && claim.key === key);
        return own && isSpent(counter.limit) ? cost - own.cost + (amountOf(counter.limit.unit) ?? own.cost) : cost;
      });
      return settle(this.#store, receipt, actual);
    };
    const unmoved = this.receipt.claims.filter((claim) => !this.#moved.includes(claim));
    const steps = this.#later.map((later) => andThen(later, (receipt) => correct(receipt, this.#moved)));
    steps.push(correct(this.receipt, unmoved));
    return steps.some((step) => step instanceof Promise) ? Promise.all(steps) : undefined;
  }

  #charge(claims: readonly Claim[]): void {
    if (claims.length === 0) return;
    const receipt = this.#store.charge(claims);
    ignoreFailure(receipt);
    this.#later.push(receipt);
  }

  /** Ends this call's openings, and returns for each claim what was spent in its opening. */
  #close(): number[] {
    return this.receipt.claims.map((claim) => {
      const byKey = this.#opened.includes(claim) ? openings.get(claim.counter) : undefined;
      const spent = byKey?.get(claim.key)?.spent ?? 0;
      byKey?.delete(claim.key);
      return spent;
    });
  }
}

/** Whether a cost stays charged to this limit after the call. */
function isSpent({ windowMs, unit }: Limit): boolean {
  return windowMs > 0 && unit !== FLEET_UNIT;
}

function hasWindow({ counter, cost }: Claim): boolean {
  return cost > 0 && isSpent(counter.limit);
}
