import { type Awaitable, andThen, ignoreFailure } from '../../core/async/awaitable.js';
import type { Clock } from '../../core/time/clock.js';
import { SECOND } from '../../core/time/duration.js';
import type { Timed } from '../../core/time/timeline.js';
import type { Alarm } from '../../limiter/alarm.js';
import type { Cost } from '../../limits/limit.js';
import type { Receipt, Store } from '../../stores/store.js';
import type { Gauge, Reading } from '../../wire/reading.js';
import type { Progress } from '../fleet/fleet.js';
import type { Answer, Send } from '../gate.js';
import type { Endpoint } from '../gates/advertised/buckets.js';
import { Booking } from '../gates/told/booking.js';
import type { Plan } from '../gates/told/plan.js';
import type { Place, Scope } from '../scope.js';
import type { Attempt, Effect, Turn } from '../types.js';
import type { Lane } from './lanes.js';

/** Whoever keeps the scopes. */
export interface Owner {
  /** For a model's call, this can change while it waits. */
  scopeFor(call: Attempt): Scope;
  onModelAnswered(scope: Scope, send: Send, answer: Answer): void;
  onLongWait(lane: Lane): void;
}

/** What all turns of one pacer share. */
export interface Shared {
  readonly clock: Clock;
  readonly store: Store;
  readonly landings: Alarm<GivenTurn>;
  /** Lets those try again who wait for the place, or for the receipt's limits. */
  wake(place: Place, receipt: Receipt | undefined): void;
  wakeAll(scope: Scope): void;
  /** Brings the gates up to date, and has the scope's next call ask them. */
  endShortcut(scope: Scope): void;
  offerShortcut(scope: Scope, place: Place): void;
  readonly owner: Pick<Owner, 'onModelAnswered'>;
}

/** A call that leaves, and all that counts it. */
interface Departure {
  readonly scope: Scope;
  readonly endpoint: Endpoint;
  readonly path: string;
  readonly plan: Plan;
  readonly place: Place;
  readonly send: Send;
  readonly receipt?: Receipt | undefined;
  /** Whether its tokens are settled from its answer's body. */
  readonly isEstimated?: boolean;
  /** Tells the other processes. */
  readonly report?: ((progress: Progress) => void) | undefined;
}

/** Within so short a window, a bucket has refilled before a turn lapses. */
const SHORT_WINDOW_MS = 5 * SECOND;
export const NO_EFFECT: Effect = { pausedMs: 0, isExcused: false };

/** One attempt, from the moment it may leave until its answer has ended. */
export class GivenTurn implements Turn, Timed {
  /** When its charge in the store is taken to have landed, if no answer comes first. */
  at = Infinity;
  place = -1;
  readonly #shared: Shared;
  readonly #departure: Departure;
  readonly #booking: Booking | undefined;
  #state: 'out' | 'landed' | 'answered' | 'settled' = 'out';
  #isInFlight = true;

  constructor(shared: Shared, departure: Departure) {
    const { scope, endpoint, place, send, receipt } = departure;
    this.#shared = shared;
    this.#departure = departure;
    endpoint.inFlight++;
    scope.inFlight++;
    scope.sent(place, send);
    this.#booking = receipt && new Booking(shared.store, receipt, departure.isEstimated);
    const windowMs = this.#booking?.windowMs ?? Infinity;
    if (windowMs < Infinity) shared.landings.set(this, send.sentAt + scope.link.landingMs(windowMs, true));
  }

  get holdsSlot(): boolean {
    const { plan, place } = this.#departure;
    return plan.hasLeases || place.group.judge.concurrency.isCapped || this.#booking?.isProvisional === true;
  }

  /** The call is taken to have reached the provider, although its answer is still to come. */
  land(): void {
    this.#land(this.#shared.clock.now());
    this.#wake();
  }

  meaningOf(quota: Gauge): Gauge | undefined {
    const { scope, endpoint } = this.#departure;
    return scope.buckets.find(endpoint).advertised.meterOf(quota)?.isVoid
      ? undefined
      : scope.resetUnit.corrected(quota);
  }

  answered(status: number, reading: Reading, isOpen = false): Effect {
    return this.#endNow(kindOf(status, reading), reading, isOpen, status >= 400);
  }

  /** For an answer that came earlier, and whose body does not matter. */
  answeredAt(at: number, status: number, reading: Reading): void {
    this.#end(at, kindOf(status, reading), reading, false, status >= 400);
  }

  release(): void {
    if (this.#isInFlight) this.#departure.report?.({ isOpen: false });
    this.#leave();
    this.#wake();
  }

  failed(waitedMs = 0): void {
    const { scope, send } = this.#departure;
    scope.hangUps.seen(waitedMs, this.#shared.clock.now() - send.sentAt);
    this.#endNow('lost');
  }

  unused(): void {
    this.#endNow('unsent');
  }

  lapsed(): void {
    // With a refund, a bucket that has refilled meanwhile would hand out more than it holds.
    this.#endNow((this.#booking?.windowMs ?? Infinity) <= SHORT_WINDOW_MS ? 'lost' : 'unsent');
  }

  settle(actual: Cost): Awaitable<void> {
    const cost = this.#departure.plan.readCost(actual, 'settled cost');
    if (this.#state !== 'answered' || this.#booking === undefined) return;
    this.#state = 'settled';
    return andThen(
      this.#booking.settle((unit) => (typeof cost === 'number' ? cost : cost[unit])),
      () => this.#wake(),
    );
  }

  #endNow(kind: Answer['kind'], reading?: Reading, isOpen = false, isError = true): Effect {
    const { scope, place, receipt, report } = this.#departure;
    this.#shared.endShortcut(scope);
    const effect = this.#end(this.#shared.clock.now(), kind, reading, isOpen, isError);
    if (kind === 'passed' && !receipt && !report) this.#shared.offerShortcut(scope, place);
    return effect;
  }

  #end(at: number, kind: Answer['kind'], reading: Reading | undefined, isOpen: boolean, isError: boolean): Effect {
    if (this.#state !== 'out' && this.#state !== 'landed') return NO_EFFECT;
    const { scope, endpoint, path, place, send, report } = this.#departure;
    const booking = this.#booking;
    if (this.at < Infinity) this.#shared.landings.clear(this);
    const isUndone = kind === 'unsent' && this.#state === 'out';
    if (isUndone) booking?.undo();
    else this.#land(at);
    this.#state = kind === 'unsent' ? 'settled' : 'answered';
    // A refused call has used no tokens, though the provider may count the request.
    const amountOf = (unit: string): number | undefined => (unit === 'requests' && reading ? undefined : 0);
    if ((kind === 'unsent' && !isUndone) || reading?.limited) ignoreFailure(booking?.settle(amountOf));
    const answer = { kind, isError, at, waitMs: kind === 'refused' ? (reading!.retryAfterMs ?? 0) : 0, reading };
    const { block } = place.group.inferred;
    const wasPaused = kind === 'refused' && place.group.pause.readyAt() > at;
    const isForeseen = kind === 'refused' && place.group.judge.isAtEdge;
    const effect = scope.answered(place, endpoint, send, answer);
    if (kind === 'refused')
      scope.pausedPath = !isForeseen && (!wasPaused || path === scope.pausedPath) ? path : undefined;
    report?.({ answer, isOpen });
    if (scope.model !== undefined) this.#shared.owner.onModelAnswered(scope, send, answer);
    if (!isOpen) this.#leave();
    const isNews =
      kind === 'refused' || send.isTrial || effect.bucket !== place.bucket || block !== place.group.inferred.block;
    if (isNews) this.#shared.wakeAll(scope);
    this.#wake();
    return effect;
  }

  #land(now: number): void {
    if (this.#state !== 'out') return;
    this.#state = 'landed';
    this.#booking?.land(now > this.#departure.send.sentAt);
  }

  #leave(): void {
    if (!this.#isInFlight) return;
    this.#isInFlight = false;
    this.#departure.endpoint.inFlight--;
    this.#booking?.release();
    this.#departure.scope.inFlight--;
    this.#departure.place.group.judge.concurrency.release();
  }

  #wake(): void {
    this.#shared.wake(this.#departure.place, this.#booking?.receipt);
  }
}

function kindOf(status: number, { limited, tooLarge, isLocked }: Reading): Answer['kind'] {
  if (tooLarge) return 'lost';
  return (limited && !isLocked) || status === 503 || status === 529 ? 'refused' : 'passed';
}
