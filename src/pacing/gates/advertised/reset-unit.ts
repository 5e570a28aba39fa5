import { SECOND } from '../../../core/time/duration.js';
import type { Gauge } from '../../../wire/reading.js';
import type { Answer, Send } from '../../gate.js';

/** A smaller change of a reset could be rounding, or a few milliseconds of jitter. */
const TELLING_MS = 10 * SECOND;
/** Quotas that look alike can make one such fall by chance. */
const FALLS = 2;

/** Some providers count a reset in milliseconds, where others count seconds. It then nears a thousand times too fast. */
export class ResetUnit {
  #unit: 'seconds' | 'milliseconds' | undefined;
  #falls = 0;
  #last: { readonly gauge: Gauge; readonly sentAt: number; readonly at: number } | undefined;

  /** Returns whether this answer has shown that the resets so far were misread. */
  observe({ sentAt }: Send, { at, reading }: Answer): boolean {
    const gauge = this.#unit === undefined ? reading?.quotas.find(isCountdown) : undefined;
    if (gauge === undefined) return false;
    const last = this.#last;
    if (last?.gauge.name === gauge.name && last.gauge.limit === gauge.limit) {
      const fallMs = last.gauge.resetMs! - gauge.resetMs!;
      const [leastMs, mostMs] = [sentAt - last.at, at - last.sentAt];
      const isStill = Math.abs(fallMs) < TELLING_MS;
      if (isStill && leastMs * SECOND > 2 * TELLING_MS) this.#unit = 'seconds';
      // This call may have reached the provider before the last.
      if (isStill || (fallMs < 0 && leastMs < 0)) return false;
      const keepsTime = fallMs / SECOND >= leastMs - 1 && fallMs / SECOND <= mostMs + 1;
      this.#falls = keepsTime && gauge.remaining! <= last.gauge.remaining! ? this.#falls + 1 : 0;
    }
    this.#last = { gauge, sentAt, at };
    if (this.#falls >= FALLS) this.#unit = 'milliseconds';
    return this.#falls >= FALLS;
  }

  /** The quota with its reset in the unit that it has shown. */
  corrected(gauge: Gauge): Gauge {
    const isMisread = this.#unit === 'milliseconds' && gauge.name === this.#last!.gauge.name && isCountdown(gauge);
    return isMisread ? { ...gauge, resetMs: gauge.resetMs! / SECOND, slackMs: 1 } : gauge;
  }

  read(answer: Answer): Answer {
    const { reading } = answer;
    if (this.#unit !== 'milliseconds' || reading === undefined) return answer;
    return { ...answer, reading: { ...reading, quotas: reading.quotas.map((gauge) => this.corrected(gauge)) } };
  }
}

/** Whether its reset was a whole number, and no epoch time. */
const isCountdown = ({ unit, resetMs, resetAt, slackMs }: Gauge): boolean =>
  unit === 'requests' && resetMs !== undefined && resetAt === undefined && slackMs === SECOND;
