import type { Block } from './cycle.js';
import type { RateEstimate } from './rate.js';
import type { WindowEstimate } from './window.js';

/** What refusals have taught, as plain data that a fleet can share. */
export interface Lesson {
  readonly rate?: RateEstimate | undefined;
  readonly window?: WindowEstimate | undefined;
  readonly block?: Block | undefined;
  /** How many blocks have ended, when the latest was last sure to hold, and when a call passed again. */
  readonly cycles: number;
  readonly emptyAt?: number;
  readonly resumedAt?: number;
}
