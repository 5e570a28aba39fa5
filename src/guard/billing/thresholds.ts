import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import { bytesOfEntry, RecentMap } from '../../core/recent-map.js';
import type { Decision } from '../../limits/decision.js';
import type { GuardContext } from '../context.js';
import type { RuleDecision } from '../decide/decisions.js';
import type { Charge } from '../resolve/charges.js';
import { inOwnUnit } from '../state/allowance.js';
import { inBackground, mapInOrder, NONE } from '../steps.js';
import type { ThresholdEvent } from '../types.js';
import { claimOn, type Ledger } from './ledger.js';
import { heldBy, Reservations } from './reservations.js';
import { countsReservation, reservedBy } from './shared-reservations.js';

type Period = ThresholdEvent['period'];

const [WARNING, SPENT] = [80, 100];
/** Each of two generations; about 20,000 keys. One that is forgotten only asks the store again. */
const REMEMBERED_BYTES = 4_000_000;

/**
 * Says once for each key and period, among all processes on the store, that a quota is nearly spent, and that it is.
 * A quota of another size, as after an upgrade, is announced anew.
 */
export class Thresholds {
  readonly #context: GuardContext;
  /** Without a listener a process takes no notice from the store, where another one would miss it. */
  readonly #isHeard: boolean;
  /** Until when each notice is known to have been given. */
  readonly #given = new RecentMap<number>(REMEMBERED_BYTES, bytesOfEntry);
  /** What does not count as used yet. */
  readonly reservations = new Reservations();
  readonly #listener: ((event: ThresholdEvent) => void) | undefined;
  readonly #unfinished = new Set<Promise<unknown>>();

  /** `listener` hears these events alone, which spares the guard the making of all others. */
  constructor(context: GuardContext, listener?: (event: ThresholdEvent) => void) {
    this.#context = context;
    this.#isHeard = Boolean(listener ?? context.options.onEvent ?? context.options.logger);
    this.#listener = listener;
  }

  /** Looks at the quotas of a charge that has been admitted or refused. */
  see({ charge, decisions, outcome, reserved }: RuleDecision): void {
    if (!this.#isHeard || decisions.length === 0 || outcome === 'unavailable' || outcome === 'blocked') return;
    for (const ledger of charge.allowance.ledgers!) {
      const held = heldBy(this.reservations.of(charge), ledger.quota, reserved);
      this.#judge(charge, ledger, 'current', decisions[ledger.position]!, held);
    }
  }

  /** Leaves these charges out of what counts as used, until they are released. */
  reserve(charges: readonly Charge[]): void {
    for (const charge of charges) this.reservations.add(charge);
  }

  /** Looks again at the quotas of charges whose cost has become certain, once the store has made the `steps` for that. */
  release(charges: readonly Charge[], steps: readonly Awaitable<void>[] = NONE): void {
    for (const charge of charges) {
      this.reservations.delete(charge);
      if (!this.#isHeard || !charge.allowance.ledgers) continue;
      const made = mapInOrder(steps, (step) => step);
      this.#follow(andThen(made, () => this.#inBackground(this.#lookAgain(charge))));
    }
  }

  /** Resolves when the store has answered all checks, so that closing it loses no event. */
  async idle(): Promise<void> {
    while (this.#unfinished.size > 0) await Promise.allSettled(this.#unfinished);
  }

  #inBackground(steps: readonly unknown[]): void {
    inBackground(steps, this.#context.failed);
    for (const step of steps) this.#follow(step);
  }

  /** Lets `idle` wait for a step, whose failure is reported elsewhere. */
  #follow(step: unknown): void {
    if (!(step instanceof Promise)) return;
    const forget = (): void => void this.#unfinished.delete(step);
    this.#unfinished.add(step);
    step.then(forget, forget);
  }

  #lookAgain(charge: Charge): unknown[] {
    const { store, clock } = this.#context;
    const { allowance, caller } = charge;
    const now = clock.now();
    // The store answers in order, so it knows of the reservations that are open now, and of no later ones.
    const open = [...this.reservations.of(charge)];
    return allowance.ledgers!.map((ledger) => {
      const isLate = (each: Charge): boolean => ledger.isOfPreviousPeriod(each.claims, now);
      const alike = open.filter((other) => isLate(other) === isLate(charge));
      const counter = isLate(charge) ? ledger.pageAt(now, true) : ledger.current();
      // The shared count does not say which period a reservation is of, and few are of the previous one.
      const shared = isLate(charge) ? [] : charge.claims.filter(countsReservation);
      const claims = [claimOn(counter, caller.key, 0), ...shared];
      return andThen(store.peek(claims), ({ decisions, outage }) => {
        const state = inOwnUnit({ ...decisions[0]!, limit: ledger.quota.capacity }, ledger.quota);
        const held = heldBy(alike, ledger.quota, reservedBy(claims, decisions));
        if (!outage) this.#judge(charge, ledger, isLate(charge) ? 'previous' : 'current', state, held);
      });
    });
  }

  /** `held` is the part of the quota's state that is only reserved. */
  #judge(charge: Charge, ledger: Ledger, period: Period, state: Decision, held: number): void {
    const { allowed, limit, used: taken } = state;
    if (taken * 100 < WARNING * limit || charge.isPlanUnknown) return;
    const { scale = 1 } = ledger.quota;
    const used = (Math.round(taken * scale) - held) / scale;
    if (used * 100 < WARNING * limit) return;
    this.#announce(charge, ledger, { percent: WARNING, period, used, limit });
    // A budget is seldom spent to the last token. It is spent when the next call no longer fits.
    const isTooLittle = !allowed && used + charge.claims[ledger.position]!.cost / scale > limit;
    if (used >= limit || isTooLittle) this.#announce(charge, ledger, { percent: SPENT, period, used, limit });
  }

  #announce(
    charge: Charge,
    ledger: Ledger,
    reached: Pick<ThresholdEvent, 'percent' | 'period' | 'used' | 'limit'>,
  ): void {
    const { store, clock, report } = this.#context;
    const { rule, caller, plan } = charge;
    const { name, unit, capacity } = ledger.quota;
    const { percent, period } = reached;
    const page = ledger.pageAt(clock.now(), period === 'previous');
    const id = `${percent} ${capacity} ${page.limit.stateId} ${caller.counters.scope} ${caller.key}`;
    if (clock.now() < (this.#given.get(id) ?? 0)) return;
    this.#given.set(id, page.limit.periodEnd!(clock.now()));
    const taken = andThen(store.take([ledger.notice(caller.key, percent, page)]), ({ allowed, outage }) => {
      if (outage) this.#given.delete(id);
      if (outage || !allowed) return;
      const key = caller.counters.show(caller);
      const event = { type: 'quota-threshold', rule: rule.name, plan, key, name, unit, ...reached } as const;
      this.#listener?.(event);
      report('info', event, `${key} has reached ${percent}% of "${name}" under rule "${rule.name}".`);
    });
    this.#inBackground([taken]);
  }
}
