import { HOUR, SECOND } from '../../../core/time/duration.js';
import type { Answer, Send } from '../../gate.js';
import type { History } from '../../types.js';
import type { Inferred } from './inferred.js';

/** A call is refused for what it is when others have overtaken it this often. Once is enough where no limit was met. */
const OWN_FROM = 2;
/** A first refusal among this many says nothing about the call, whoever passes before its retry. */
const CROWD = 3;
/** A limit hardly ever ends just as the first new call comes, once it has refused one call this often or all for this long. */
const STUBBORN = { refusals: 4, ms: HOUR };
/** Such a pass shows for this long that the provider refuses some calls for what they are. */
const WARY_MS = HOUR;
/** A bucket may well refill just then, so a shorter block is not disproved by such a pass. */
const TELLING_BLOCK_MS = 3 * SECOND;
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
  /** When the latest stubborn refusal's call left, and until when a call that leaves is the next after it. */
  #stubbornAt = -Infinity;
  #nextUntil = -Infinity;
  /** How long the block had lasted at the latest refusal. */
  #blockedMs = 0;
  #waryUntil = -Infinity;
  /** The most calls in a row that have lately turned out to be refused for what they are. */
  #ownRun = 1;

  /** Returns whether this call shows that the latest refusals came from no limit. */
  passed({ sentAt, history }: Send): boolean {
    this.#passedAt = Math.max(this.#passedAt, sentAt);
    if (history !== undefined || sentAt < this.#stubbornAt || sentAt >= this.#nextUntil) return false;
    if (sentAt >= this.#waryUntil) this.#ownRun = 1;
    this.#waryUntil = sentAt + WARY_MS;
    if (this.#blockedMs < TELLING_BLOCK_MS) return false;
    [this.#ownRun, this.#count] = [Math.max(this.#ownRun, this.#count), 0];
    return true;
  }

  /** A block begins. */
  blocked(): void {
    this.#blockedAfter = this.#passedAt;
  }

  /** Takes in a refusal that came after `passes`, and returns the call's history. */
  refused(
    { sentAt, history }: Send,
    { waitMs }: Answer,
    passes: number,
    { block, resumedAt }: Pick<Inferred, 'block' | 'resumedAt'>,
  ): History {
    const { refusedAt = Infinity, refusals = 0, overtaken = 0 } = history ?? {};
    const wasBlocked = refusedAt >= this.#blockedAfter && refusedAt < resumedAt;
    const wasInCrowd = refusals === 1 && refusedAt <= this.#crowdedAt;
    const added = this.#passedAt <= refusedAt || wasInCrowd ? 0 : wasBlocked ? 1 : OWN_FROM;
    this.#count = Math.max(0, this.#count - passes) + (history ? 0 : 1);
    if (!history && this.#count >= CROWD) this.#crowdedAt = Math.max(this.#crowdedAt, sentAt);
    const isStubborn = refusals + 1 >= STUBBORN.refusals;
    this.#blockedMs = block ? sentAt - block.firstAt : 0;
    if (isStubborn || this.#blockedMs > STUBBORN.ms)
      [this.#stubbornAt, this.#nextUntil] = [sentAt, sentAt + (isStubborn ? waitMs : 0) + SECOND];
    return { refusedAt: sentAt, refusals: refusals + 1, overtaken: overtaken + added };
  }

  /** How many calls speak for a limit now. Where calls have been refused for what they are, the first run does not. */
  countAt(now: number): number {
    if (now >= this.#waryUntil) return Math.max(1, this.#count);
    return this.#count > 1 ? Math.max(1, this.#count / this.#ownRun - 1) : 0;
  }
}

export const isOwnRefusal = ({ overtaken }: History): boolean => overtaken >= OWN_FROM;

/** How much longer than one witness `count` of them are believed, if `share` of all calls may be refused for what they are. */
export function weightOf(count: number, share: number): number {
  return count < 1 ? 0 : Math.max(LEAST_OWN_SHARE, share) ** (1 - count);
}
