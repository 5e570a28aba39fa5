import { SECOND } from '../../core/time/duration.js';
import type { Answer, Demand, Gate, Send } from '../gate.js';
import type { Ledger } from '../ledger.js';
import type { Link } from '../link.js';
import type { Inferred } from './inferred/inferred.js';

/**
 * The first answer may advertise a limit of only a few calls. Until it comes, the second call waits this long and
 * each further one twice as long, so one that hangs costs little. Past the longest wait, the calls are merely slow.
 */
const SECOND_CALL_MS = 0.6 * SECOND;
const LONGEST_OPENING_MS = 20 * SECOND;

/** By what is known: how many calls may be pending at first, and how many more for each that waited and passed. */
const SLOTS = {
  unanswered: { first: 1, growth: 1 / 8 },
  hidden: { first: 3, growth: 1 / 8 },
  advertised: { first: 8, growth: 1 / 2 },
  told: { first: 256, growth: 2 },
};
/** After a refusal the slots grow back this quickly, as far as they had come. */
const REGROWTH = 1 / 3;
/** Where a short window bounds the calls anyway, each round trip spent on opening up would be lost. */
const URGENT_REGROWTH = 4;
/** The slots grow only once this share of them has been in use. */
const USED_SHARE = 1 / 2;
/** A round's calls are spread over this share of a round trip, so that the first refusal comes before all have left. */
const SPREAD_SHARE = 0.8;

type Findings = Pick<Inferred, 'hasEstimate' | 'isShortWindow'>;

/** Opens up gradually, since all calls that are pending when a hidden limit is first met are refused. */
export class Start implements Gate {
  readonly cause = 'start';
  readonly #ledger: Ledger;
  readonly #link: Link;
  /** Whether a neighbour was refused, so that even a told limit is in doubt until the first answer. */
  readonly #isWary: boolean;
  readonly #inferred: Findings;
  #known: keyof typeof SLOTS = 'unanswered';
  #firstSentAt = Infinity;
  #nextAt = -Infinity;
  #waited = 0;
  #mostPending = 0;
  #slotsWhenRefused: number | undefined;

  constructor(ledger: Ledger, link: Link, isWary: boolean, inferred: Findings) {
    this.#ledger = ledger;
    this.#link = link;
    this.#isWary = isWary;
    this.#inferred = inferred;
  }

  /** How many more calls may be pending now. */
  get freeSlots(): number {
    return this.#slots(false) - this.#ledger.pending;
  }

  readyAt(demand: Demand, now: number): number {
    const at = this.#openAt(demand, now);
    return this.#slotsWhenRefused === undefined ? Math.min(at, demand.hurryAt) : at;
  }

  #openAt({ count, isTold, backlog }: Demand, now: number): number {
    const { sent, pending } = this.#ledger;
    const isUnanswered = this.#known === 'unanswered' && (!isTold || this.#isWary);
    if (isUnanswered && sent + count > 1) {
      const openAt = this.#firstSentAt + Math.min(LONGEST_OPENING_MS, SECOND_CALL_MS * 2 ** (sent + count - 2));
      if (openAt > now) return openAt;
    }
    const slots = this.#slots(isTold && !isUnanswered);
    if (pending + count > slots) return this.#ledger.drainedAt(slots - count);
    return backlog > slots && !isTold ? this.#nextAt : now;
  }

  sent({ sentAt, waitedMs, isTold }: Send): void {
    this.#firstSentAt = Math.min(this.#firstSentAt, sentAt);
    if (waitedMs === 0) return;
    const tripMs = SPREAD_SHARE * Math.min(this.#link.answerMs, this.#link.acceptedMs);
    this.#nextAt = Math.max(this.#nextAt, sentAt - 1) + tripMs / this.#slots(isTold);
    // Where another limit sets the pace, room that went unused has not been shown to be there.
    this.#mostPending = Math.max(this.#mostPending, this.#ledger.pending);
    if (!this.#inferred.hasEstimate || this.#mostPending >= USED_SHARE * this.#slots(isTold)) this.#waited++;
  }

  answered(_send: Send, { kind, reading }: Answer): void {
    if (kind === 'passed' && reading!.quotas.length > 0) this.#known = 'advertised';
    else if (kind !== 'unsent' && this.#known === 'unanswered') this.#known = 'hidden';
  }

  restart(): void {
    this.#slotsWhenRefused = Math.max(this.#slots(false), this.#slotsWhenRefused ?? 0);
    [this.#waited, this.#mostPending] = [0, 0];
  }

  #slots(isTold: boolean): number {
    const passed = Math.max(0, this.#waited - this.#ledger.pending);
    const { first, growth } = SLOTS[isTold ? 'told' : this.#known];
    if (this.#slotsWhenRefused === undefined) return first + growth * passed;
    if (this.#inferred.isShortWindow) return 1 + Math.max(0, passed - 1) * URGENT_REGROWTH;
    return 1 + Math.min(Math.max(0, passed - 1) * REGROWTH, this.#slotsWhenRefused + passed * SLOTS.hidden.growth);
  }
}
