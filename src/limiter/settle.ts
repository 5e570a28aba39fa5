import { type Awaitable, andThen, ignoreFailure } from '../core/awaitable.js';
import type { Receipt, Store } from '../stores/store.js';

/**
 * Corrects an allowed take to what it really cost: `actual[i]` for claim `i`.
 * Less is refunded to the window that was charged, and more is booked as a debt.
 */
export function settle(store: Store, receipt: Receipt, actual: readonly number[]): Awaitable<void> {
  const refunds = receipt.claims.map(({ cost }, index) => Math.max(0, cost - actual[index]!));
  const debts = receipt.claims
    .map((claim, index) => ({ ...claim, cost: actual[index]! - claim.cost }))
    .filter(({ cost }) => cost > 0);
  return andThen<unknown, void>(debts.length > 0 && store.charge(debts), () =>
    refunds.some((amount) => amount > 0) ? store.refund(receipt, refunds) : undefined,
  );
}

/** Takes back an allowed take whose call never started. Nobody waits for this, so it never rejects. */
export function undo(store: Store, receipt: Receipt): void {
  const costs = receipt.claims.map(({ cost }) => cost);
  ignoreFailure(store.refund(receipt, costs));
  ignoreFailure(store.release(receipt));
}
