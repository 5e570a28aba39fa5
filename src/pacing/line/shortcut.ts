import type { Awaitable } from '../../core/async/awaitable.js';
import type { Cost } from '../../limits/limit.js';
import type { Gauge, Reading } from '../../wire/reading.js';
import { LONE_CALL, sendOf } from '../gate.js';
import type { Plan } from '../gates/told/plan.js';
import type { Place, Scope } from '../scope.js';
import type { Attempt, Effect, Turn } from '../types.js';
import { GivenTurn, NO_EFFECT, type Shared } from './turn.js';

/** A scope earns the shortcut with this many calls, and keeps it for as many before the gates are asked again. */
const BATCH_CALLS = 64;
/** Its quotas must have room for this many more. */
const CROWD = { ...LONE_CALL, count: 16 * BATCH_CALLS };

/**
 * Lets plain calls leave without asking the gates while no limit is anywhere near. The gates hear of each call and
 * answer later, in order and with the true times, which costs far less in a batch than between other work.
 */
export class Shortcut {
  readonly #shared: Shared;
  /** Each turn stands here once when it leaves, and again when it is answered. */
  #log: EarlyTurn[] = [];

  constructor(shared: Shared) {
    this.#shared = shared;
  }

  /** A turn, or undefined if the gates must be asked. */
  turn(scope: Scope, plan: Plan, call: Attempt): Turn | undefined {
    const { leeway } = scope;
    const isPlain = call.attempt === 1 && call.cost === undefined && call.estimate === undefined;
    if (leeway.calls < 1 || leeway.slots < 1 || !isPlain || plan.rules.length > 0) return undefined;
    leeway.calls--;
    leeway.slots--;
    const turn = new EarlyTurn(this, scope, plan, call, this.#shared.clock.now());
    this.#log.push(turn);
    return turn;
  }

  /** Keeps an answer for later if it can change nothing, and returns whether it did. */
  defer(turn: EarlyTurn, status: number, reading: Reading): boolean {
    const { leeway } = turn.scope;
    const isAmple = reading.quotas.every(
      ({ remaining = 0, limit = 0 }) => remaining > Math.max(CROWD.count, limit / 2),
    );
    if (leeway.calls < 1 || status >= 400 || reading.limited || reading.bucket !== undefined || !isAmple) return false;
    leeway.slots++;
    turn.answer = { status, reading, at: this.#shared.clock.now() };
    this.#log.push(turn);
    return true;
  }

  /** Tells the gates all that they have missed. It must come before anything else asks them or tells them more. */
  flush(): void {
    const log = this.#log;
    if (log.length === 0) return;
    this.#log = [];
    for (const turn of log) {
      if (turn.given) turn.given.answeredAt(turn.answer!.at, turn.answer!.status, turn.answer!.reading);
      else turn.given = this.#depart(turn);
    }
  }

  /** Says how many of a scope's calls may take the shortcut from now on, given that none of them waits. */
  renew({ leeway, root, buckets, model }: Scope, { bucket, group }: Place, now: number): void {
    const isSimple = root.sends >= BATCH_CALLS && root.blame === undefined && buckets.isSingle && model === undefined;
    if (!isSimple || group.isLimited(now)) return;
    if (bucket.pause.readyAt() > now || bucket.advertised.readyAt(CROWD, now) > now) return;
    leeway.calls = BATCH_CALLS;
    leeway.slots = group.judge.start.freeSlots;
  }

  #depart({ scope, plan, method, path, sentAt }: EarlyTurn): GivenTurn {
    const endpoint = scope.buckets.endpointOf(method, path);
    const place = scope.placeOf(endpoint, sentAt);
    const send = sendOf(LONE_CALL, sentAt, place.group.sends);
    return new GivenTurn(this.#shared, { scope, endpoint, path, plan, place, send });
  }
}

/** A turn that the gates may not have heard of yet. */
class EarlyTurn implements Turn {
  readonly holdsSlot = false;
  readonly scope: Scope;
  readonly plan: Plan;
  readonly method: string;
  readonly path: string;
  readonly sentAt: number;
  answer: { readonly status: number; readonly reading: Reading; readonly at: number } | undefined;
  given: GivenTurn | undefined;
  readonly #shortcut: Shortcut;

  constructor(shortcut: Shortcut, scope: Scope, plan: Plan, { method, path }: Attempt, sentAt: number) {
    this.#shortcut = shortcut;
    this.scope = scope;
    this.plan = plan;
    this.method = method;
    this.path = path;
    this.sentAt = sentAt;
  }

  get #known(): GivenTurn {
    this.#shortcut.flush();
    return this.given!;
  }

  meaningOf(quota: Gauge): Gauge | undefined {
    return this.#known.meaningOf(quota);
  }

  answered(status: number, reading: Reading, isOpen = false): Effect {
    const isDeferred = !isOpen && this.#shortcut.defer(this, status, reading);
    return isDeferred ? NO_EFFECT : this.#known.answered(status, reading, isOpen);
  }

  release(): void {
    this.#known.release();
  }

  failed(waitedMs?: number): void {
    this.#known.failed(waitedMs);
  }

  unused(): void {
    this.#known.unused();
  }

  lapsed(): void {
    this.#known.lapsed();
  }

  settle(actual: Cost): Awaitable<void> {
    return this.#known.settle(actual);
  }
}
