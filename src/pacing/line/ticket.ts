import type { Awaitable } from '../../core/async/awaitable.js';
import { type Wait, Waiter } from '../../limiter/waiter.js';
import type { WaitingLine } from '../../limiter/waiting-line.js';
import type { Endpoint } from '../gates/advertised/buckets.js';
import type { Attempt, Turn, Withdrawable } from '../types.js';
import type { Lane } from './lanes.js';

/** A turn, or undefined if the call now belongs in another lane. */
export type Grant = Turn | undefined;

export type Leaving = 'granted' | 'moved' | 'failed';

/** Whoever serves tickets. */
export interface Desk {
  readonly line: WaitingLine;
  attempt(ticket: Ticket, lane: Lane): Awaitable<Grant | Wait>;
  /** The ticket has left its lane. If it has moved, it must be put in another. */
  leave(ticket: Ticket, how: Leaving): void;
}

/** Takes a ticket out of its lane without failing it. */
const MOVED = Symbol('moved');

type Outcome = Turn | PromiseLike<never>;

/** An attempt that waits for its turn. A million may wait at once, so it stores nothing that it can look up. */
export class Ticket extends Waiter<Grant> implements Withdrawable {
  readonly call: Attempt;
  endpoint: Endpoint;
  /** Its place in the order of arrival. */
  readonly number: number;
  lane: Lane | undefined;
  waitingSince: number | undefined;
  declare isScout: boolean | undefined;
  readonly #desk: Desk;
  /** The outcome until there is a promise for it, and from then on what resolves that. */
  #outcome: Outcome | ((outcome: Outcome) => void) | undefined;

  constructor(desk: Desk, call: Attempt, endpoint: Endpoint, number: number) {
    super(call.priority);
    this.#desk = desk;
    this.call = call;
    this.endpoint = endpoint;
    this.number = number;
  }

  result(): Awaitable<Turn> {
    const outcome = this.#outcome as Outcome | undefined;
    if (outcome) return 'then' in outcome ? Promise.resolve(outcome) : outcome;
    return new Promise((resolve) => {
      this.#outcome = resolve;
    });
  }

  attempt(): Awaitable<Grant | Wait> {
    return this.#desk.attempt(this, this.lane!);
  }

  withdraw(reason: unknown): void {
    this.#desk.line.eject(this.lane!.key, this, reason);
  }

  /** Has it wait in a lane of its own, ahead of the others. */
  makeScout(): void {
    this.isScout = true;
    this.withdraw(MOVED);
  }

  undo(turn: Grant): void {
    turn?.unused();
  }

  start(turn: Grant): void {
    this.#desk.leave(this, turn ? 'granted' : 'moved');
    if (turn === undefined) return;
    this.#conclude(turn);
    this.call.onTurn?.();
  }

  fail(error: unknown): void {
    if (error === MOVED) return void this.start(undefined);
    this.#desk.leave(this, 'failed');
    // biome-ignore lint/suspicious/noThenProperty: a rejected promise for each of a million calls takes seconds
    this.#conclude({ then: (_, reject) => reject!(error) } as PromiseLike<never>);
  }

  #conclude(outcome: Outcome): void {
    if (typeof this.#outcome === 'function') this.#outcome(outcome);
    else this.#outcome = outcome;
  }
}
