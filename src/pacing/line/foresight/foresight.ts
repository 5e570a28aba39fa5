import { SECOND } from '../../../core/time/duration.js';
import { waitTooLong } from '../../../limiter/waiting-line.js';
import { PRIORITIES } from '../../../limits/limit.js';
import type { Lane } from '../lanes.js';
import type { Ticket } from '../ticket.js';
import { isTooLate } from '../time-left.js';
import { Amounts } from './amounts.js';
import { passedAt, type Supply } from './supply.js';

/** What the limits could give at best when a lane's first call was held. */
interface Forecast {
  readonly supplies: readonly Supply[];
  readonly promptShare: number;
  /** That call's place in `PRIORITIES`. More may be open to a higher one. */
  readonly rank: number;
}

/** The line is gone through again when its end has moved by this much. */
const DRIFT = { share: 1 / 20, leastMs: SECOND };
/** Each call that comes or goes pays for looking at this many, so that the cost of a call stays constant. */
const LOOKS_PER_CALL = 8;

const rankOf = ({ priority }: Ticket): number => PRIORITIES.indexOf(priority);

/**
 * Finds the calls of one lane that cannot leave by their deadline, even if every limit gives the most that it can.
 *
 * Each call that could fit books its amounts against one forecast, and a call that leaves without a turn gives them
 * back. So a call that would run out of time keeps no other out. The line falls behind a forecast that is this
 * hopeful, and is then booked anew against the latest.
 */
export class Foresight {
  readonly #lane: Lane;
  readonly #waiting = new Amounts();
  readonly #counts = PRIORITIES.map(() => 0);
  /** For each priority, what the calls have booked that go or went before its next one. */
  #booked = PRIORITIES.map(() => new Amounts());
  #basis: Forecast | undefined;
  #latest: Forecast | undefined;
  /** The drift that was left after booking, because calls that will be hung up on book nothing. */
  #settledMs = 0;
  #looks = 0;

  constructor(lane: Lane) {
    this.#lane = lane;
  }

  /** Counts a call that enters the lane. Returns its least wait if that is more than `leftMs`, and else 0. */
  enter(ticket: Ticket, leftMs: number, now: number): number {
    const [amounts, rank] = [Amounts.of(ticket, this.#lane), rankOf(ticket)];
    this.#looks += LOOKS_PER_CALL;
    this.#waiting.add(amounts);
    this.#counts[rank]!++;
    const [basis, latest] = [this.#basis, this.#latest];
    if (!basis || !latest) return 0;
    const booked = new Amounts().add(this.#booked[rank]!).add(amounts);
    const leastMs = Math.min(endOf(basis, booked, ticket), endOf(latest, this.#waiting, ticket)) - now;
    const isRefused = isLate(ticket, leastMs, leftMs) && rank >= latest.rank;
    if (!isRefused && leastMs > this.#patienceMs(ticket, now)) return 0;
    // Calls that it overtakes may no longer fit, and must be looked at again before it counts against those behind them.
    const overtaken = this.#counts.findIndex((count, other) => other > rank && count > 0);
    for (const sums of this.#booked.slice(rank, overtaken < 0 ? undefined : overtaken)) sums.add(amounts);
    return isRefused ? Math.ceil(leastMs) : 0;
  }

  leave(ticket: Ticket, hasTurn: boolean): void {
    const [amounts, rank] = [Amounts.of(ticket, this.#lane), rankOf(ticket)];
    this.#looks += LOOKS_PER_CALL;
    this.#waiting.add(amounts, -1);
    this.#counts[rank]!--;
    if (!hasTurn) for (const sums of this.#booked.slice(rank)) sums.add(amounts, -1);
  }

  /** Takes in what holds the `first` call, and fails those of the `line` that it shows to be too late. */
  review(first: Ticket, line: Iterable<Ticket>, supplies: readonly Supply[], now: number): void {
    const latest = { supplies, promptShare: first.call.prompt?.leastShare ?? 0, rank: rankOf(first) };
    this.#latest = latest;
    if (this.#basis && isOutdone(this.#basis, latest, this.#waiting)) this.#basis = undefined;
    const toleratedMs = Math.max(DRIFT.leastMs, DRIFT.share * (endOf(latest, this.#waiting, first) - now));
    const isDue = this.#basis ? this.#driftMs(first, now) > this.#settledMs + toleratedMs : supplies.length > 0;
    if (!isDue || this.#looks < this.#lane.size) return;
    this.#looks -= this.#lane.size;
    this.#book(latest, [...line], now);
    this.#settledMs = this.#driftMs(first, now);
  }

  #book(forecast: Forecast, line: readonly Ticket[], now: number): void {
    const ahead = new Amounts();
    const booked = PRIORITIES.map(() => new Amounts());
    for (const ticket of line) {
      const amounts = Amounts.of(ticket, this.#lane);
      const leastMs = Math.ceil(endOf(forecast, ahead.add(amounts), ticket) - now);
      const isRefused = ticket !== line[0] && isLate(ticket, leastMs, ticket.at - now);
      if (isRefused) ticket.withdraw(waitTooLong(leastMs));
      if (isRefused || leastMs > this.#patienceMs(ticket, now)) ahead.add(amounts, -1);
      else for (const sums of booked.slice(rankOf(ticket))) sums.add(amounts);
    }
    [this.#basis, this.#booked] = [forecast, booked];
  }

  /** How much later the line will end than was booked. */
  #driftMs(first: Ticket, now: number): number {
    const bookedAt = endOf(this.#basis!, this.#booked.at(-1)!, first);
    return Math.max(now, endOf(this.#latest!, this.#waiting, first)) - Math.max(now, bookedAt);
  }

  /** How long until its caller hangs up, if others have been seen to. */
  #patienceMs({ call, waitingSince }: Ticket, now: number): number {
    return this.#lane.scope.hangUps.leftMs(call.waitedMs + now - (waitingSince ?? now));
  }
}

/** Whether a call that waits so long would no longer be sent. */
function isLate({ endpoint }: Ticket, waitMs: number, leftMs: number): boolean {
  return waitMs > 0 && isTooLate(leftMs - waitMs, waitMs, endpoint.answerMs);
}

/** The earliest time by which the amounts can have passed. In a pool, other lines take their share. */
function endOf({ supplies, promptShare }: Forecast, amounts: Amounts, { call }: Ticket): number {
  const lines = call.lines || 1;
  return Math.max(...supplies.map((supply) => passedAt(supply, amounts.in(supply.measure, promptShare) / lines)));
}

/** Whether more can pass than a forecast allows: a limit has turned out higher, or a higher priority has come. */
function isOutdone(old: Forecast, latest: Forecast, amounts: Amounts): boolean {
  return latest.rank < old.rank || spanOf(latest, amounts) < (1 - DRIFT.share) * spanOf(old, amounts);
}

/** How long the amounts take at the limits' steady pace. */
function spanOf({ supplies, promptShare }: Forecast, amounts: Amounts): number {
  return Math.max(
    0,
    ...supplies.map(({ measure, count, everyMs }) => (amounts.in(measure, promptShare) * everyMs) / count),
  );
}
