import type { State } from '../../limits/algorithms/algorithm.js';
import type { Claim, Receipt } from '../store.js';
import { decideAll } from './replay.js';
import { Op } from './state-script.js';
import { isLease } from './step.js';

/** How long a reset or refund by another process can go unseen. */
const REMEMBER_MS = 500;
const MOST_STATES = 20_000;

/** When a reply was made. */
export interface Moment {
  /** By Redis's clock. */
  readonly at: number;
  /** By `performance.now()`. */
  readonly sentAt: number;
  readonly receivedAt: number;
}

/**
 * The states behind recent refusals. Other processes can only add to them, short of a refund or a reset,
 * so what they refuse now Redis would refuse too, and a flood need not be sent there.
 */
export class Refusals {
  /** Changes under way that are not takes. Replies made before them are out of date. */
  pendingChanges = 0;
  readonly #states = new Map<string, { state: State; moment: Moment }>();
  #clearAt = 0;

  get size(): number {
    return this.#states.size;
  }

  remember(name: string, state: State, moment: Moment): void {
    if (moment.receivedAt >= this.#clearAt) {
      this.#states.clear();
      this.#clearAt = moment.receivedAt + REMEMBER_MS;
    }
    if (this.pendingChanges === 0 && this.size < MOST_STATES) this.#states.set(name, { state, moment });
  }

  forget(name: string): void {
    this.#states.delete(name);
  }

  /** The refusal of a take, if it is certain. `time` is that of a test clock. */
  answer(claims: readonly Claim[], names: readonly string[], time: number | undefined): Receipt | undefined {
    let moment: Moment | undefined;
    const states: State[] = [];
    for (const name of names) {
      const known = this.#states.get(name);
      if (known === undefined) return undefined;
      if (moment === undefined || known.moment.at > moment.at) moment = known.moment;
      states.push({ ...known.state });
    }
    const { at, sentAt, receivedAt } = moment!;
    const localNow = performance.now();
    if (localNow >= this.#clearAt) return void this.#states.clear();
    // Redis's clock is at least this, and may be ahead by up to a round trip.
    const now = time ?? at + Math.floor(localNow - receivedAt);
    const doubtMs = time === undefined ? receivedAt - sentAt + 2 : 0;
    if (now < at) return undefined;
    const receipt = decideAll(Op.peek, claims, (index) => states[index]!, now);
    // A slot may be freed at any moment, so only Redis refuses for want of one.
    const isCertain = receipt.decisions.every(
      ({ allowed, retryAfterMs }, index) => allowed || (retryAfterMs > doubtMs && !isLease(claims[index]!)),
    );
    return !receipt.allowed && isCertain ? receipt : undefined;
  }
}
