import { HOUR } from '../core/time/duration.js';

/** Stripe and most others keep a key for 24 hours. The last hour allows for retries, and for clocks that differ. */
const KEY_LIFETIME_MS = 23 * HOUR;

export const KEY_TOO_OLD = 'it may have been applied, and the provider may have forgotten its idempotency key by now';

/** Whether an idempotency key that was first used at `usedAt` no longer keeps a write from being applied twice. */
export const isKeyTooOld = (usedAt: number | undefined, now: number): boolean =>
  usedAt !== undefined && now - usedAt > KEY_LIFETIME_MS;
