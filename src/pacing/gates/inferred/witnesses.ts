import { HOUR, SECOND } from '../../../core/time/duration.js';
import type { Send } from '../../gate.js';
import type { History } from '../../types.js';

/** A call is refused for what it is when others have overtaken it this often. Once is enough where no limit was met. */
const OWN_FROM = 2;
/** A first refusal among this many says nothing about the call, whoever passes before its retry. */
const CROWD = 3;
/** A call that is refused this often, and then at once overtaken, shows for this long that the provider has such calls. */
const STUBBORN = { refusals: 4, ms: HOUR };
/** However long calls have been passing, at least this share of them may be refused for what they are. */
const LEAST_OWN_SHARE = 0.01;

/**
 * Some calls are refused for what they are, such as a locked record, however often they are sent. So only different
 * calls bear witness to a limit, and a block is believed for longer the more of them it has refused.
 */
export class Witnesses {
  /** Calls that were refused for the first time, less those that have passed since. */
  #count = 0;
  #passedAt = -Infinity;
  /** When the last call left that passed before the latest block. */
  #blockedAfter = -Infinity;
  #crowdedAt = -Infinity;
  #stubbornAt = -Infinity;
  #waryUntil = -Infinity;

  passed({ sentAt, history }: Send): void {
    this.#passedAt = Math.max(this.#passedAt, sentAt);
    const isAtOnce = sentAt >= this.#stubbornAt && sentAt < this.#stubbornAt + SECOND;
    if (isAtOnce && history === undefined) this.#waryUntil = sentAt + STUBBORN.ms;
  }

  /** A block begins. */
  blocked(): void {
    this.#blockedAfter = this.#passedAt;
  }

  /** Takes in a refusal that came after `passes`, and returns the call's history. A block last ended at `resumedAt`. */
  refused({ sentAt, history }: Send, passes: number, resumedAt: number): History {
    const { refusedAt = Infinity, refusals = 0, overtaken = 0 } = history ?? {};
    const wasBlocked = refusedAt >= this.#blockedAfter && refusedAt < resumedAt;
    const wasInCrowd = refusals === 1 && refusedAt <= this.#crowdedAt;
    const added = this.#passedAt <= refusedAt || wasInCrowd ? 0 : wasBlocked ? 1 : OWN_FROM;
    this.#count = Math.max(0, this.#count - passes) + (history ? 0 : 1);
    if (!history && this.#count >= CROWD) this.#crowdedAt = Math.max(this.#crowdedAt, sentAt);
    if (refusals + 1 >= STUBBORN.refusals) this.#stubbornAt = sentAt;
    return { refusedAt: sentAt, refusals: refusals + 1, overtaken: overtaken + added };
  }

  /** How many calls speak for a limit now. Where calls have been refused for what they are, the first does not. */
  countAt(now: number): number {
    return Math.max(1, this.#count) - (now < this.#waryUntil ? 1 : 0);
  }
}

export const isOwnRefusal = ({ overtaken }: History): boolean => overtaken >= OWN_FROM;

/** How much longer than one witness `count` of them are believed, if `share` of all calls may be refused for what they are. */
export function weightOf(count: number, share: number): number {
  return count < 1 ? 0 : Math.max(LEAST_OWN_SHARE, share) ** (1 - count);
}
