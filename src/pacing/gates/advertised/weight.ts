import { SECOND } from '../../../core/time/duration.js';
import type { Send } from '../../gate.js';
import type { Meter } from './meter.js';

/** A measurement takes at least this many calls, and lasts no longer than this, so that a stranger adds little. */
const LEAST_CALLS = 8;
const LONGEST_SPAN_MS = 5 * SECOND;
/** Calls overtake each other, so less than this is taken for 1. */
const LEAST_WEIGHT = 1.25;
/** Weights are whole quarters, whose sums are exact. */
const STEPS = 4;

/** What a call takes from a quota of requests. Some providers weigh their calls, and show that only by how it falls. */
export class Weight {
  value = 1;
  #lastNumber = 0;
  /** Where a measurement began, and the largest fall among the answers since. */
  #from:
    | { readonly meter: Meter; readonly remaining: number; readonly send: Send; fall: number; answers: number }
    | undefined;

  sent({ number }: Send): void {
    this.#lastNumber = number;
  }

  observe(send: Send, meter: Meter, remaining: number): void {
    const from = this.#from;
    const isOver = from === undefined || send.sentAt > from.send.sentAt + LONGEST_SPAN_MS;
    if (isOver) this.#from = { meter, remaining, send, fall: 0, answers: 0 };
    if (isOver || meter !== from.meter || remaining > from.remaining) return;
    const [fall, calls] = [from.remaining - remaining, send.number - from.send.number];
    [from.fall, from.answers] = [Math.max(from.fall, fall), from.answers + 1];
    if (calls < LEAST_CALLS) return;
    // The calls that left after this one may have arrived before it, so it takes more to leave 1.
    const least = fall / Math.max(calls, this.#lastNumber - from.send.number);
    // However they overtook each other, the calls that were answered are all in the largest fall.
    const most = from.fall / from.answers;
    const weight = least >= Math.max(LEAST_WEIGHT, this.value) ? fall / calls : Math.min(this.value, most);
    this.value = weight < LEAST_WEIGHT ? 1 : Math.round(weight * STEPS) / STEPS;
  }
}
