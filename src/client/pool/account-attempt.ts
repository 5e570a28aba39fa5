import type { Attempt, WaitCause, Withdrawable } from '../../pacing/types.js';
import type { Account } from './member.js';
import type { Route } from './route.js';

/** What a pool needs to know of a call. */
export interface PooledCall extends Attempt {
  readonly route: Route | undefined;
  readonly options: { readonly key?: string | undefined };
  readonly request: { readonly isResendable: boolean };
  readonly isIdempotent: boolean;
}

interface Waiter {
  granted(attempt: AccountAttempt): void;
}

/** A call as the pacer sees it in one account's line. */
export class AccountAttempt implements Attempt {
  readonly origin: string;
  readonly key: string;
  readonly member: string;
  readonly account: Account;
  /** Set once it waits. */
  place: Withdrawable | undefined;
  readonly #call: PooledCall;
  readonly #waiter: Waiter | undefined;

  constructor(call: PooledCall, account: Account, waiter?: Waiter) {
    this.origin = account.origin;
    this.key = keyIn(account, account.hasCredentials ? call.options.key : call.key);
    this.member = account.label;
    this.account = account;
    this.#call = call;
    this.#waiter = waiter;
  }

  get path(): string {
    return this.#call.path;
  }

  get method(): string {
    return this.#call.method;
  }

  get model(): Attempt['model'] {
    return this.#call.model;
  }

  get priority(): Attempt['priority'] {
    return this.#call.priority;
  }

  get cost(): Attempt['cost'] {
    return this.#call.cost;
  }

  get estimate(): Attempt['estimate'] {
    return this.#call.estimate;
  }

  get prompt(): Attempt['prompt'] {
    return this.#call.prompt;
  }

  get deadline(): number {
    return this.#call.deadline;
  }

  get lines(): number | undefined {
    return this.#call.lines && this.#call.route!.choices().length;
  }

  get maxWaitMs(): number {
    return this.#call.maxWaitMs;
  }

  get attempt(): number {
    return this.#call.attempt;
  }

  get waitedMs(): number {
    return this.#call.waitedMs;
  }

  get history(): Attempt['history'] {
    return this.#call.route?.histories?.get(this.account);
  }

  /** The call's own signal ends its waits in all lines at once. */
  get signal(): undefined {
    return undefined;
  }

  onQueued(place: Withdrawable): void {
    this.place = place;
  }

  onHeld(cause: WaitCause): void {
    this.#call.onHeld?.(cause);
  }

  onTurn(): void {
    this.#waiter?.granted(this);
  }
}

/** Each tenant has its own limits at each account. */
export const keyIn = ({ key }: Account, tenant: string | undefined): string => (tenant ? `${key} ${tenant}` : key);
