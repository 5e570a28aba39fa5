import { StoreError } from '../core/errors.js';
import type { LetterFilter } from './filter.js';
import type { DeadLetter, FinishedStep, LetterKind } from './letter.js';

export interface Claim {
  filter: LetterFilter & { name: string; kind: LetterKind };
  now: number;
  /** Leaves out the letters that have failed `MOST_UNATTENDED_REPLAYS` replays, which wait for a person. */
  unattended: boolean;
  /** How many letters the store may lease at a time. It frees those that were not taken. */
  batch: number;
  /**
   * A watch keeps this from pass to pass. By id, the letters that wait for an older one, and the id of that. The store
   * leases none of them.
   */
  heldBack?: Map<string, string> | undefined;
}

/** The sole right to replay a letter. The store renews it until `remove` or `release`, or until the process dies. */
export interface Lease {
  readonly letter: DeadLetter;
  /**
   * Stores a step that the replay has finished. From then on the letter is read with it. If the lease is lost, it
   * rejects with a `LostLeaseError` as the cause.
   */
  addStep(step: FinishedStep): Promise<void>;
  /** Puts the letter back: as given, which must be with the steps that were added, or else as it is stored. */
  release(letter?: DeadLetter): Promise<void>;
  remove(): Promise<void>;
}

/** The letter or the run is no longer this process's to work on. */
export class LostLeaseError extends StoreError {
  constructor() {
    super('its lease ran out, and another process has taken or dropped it');
  }
}
