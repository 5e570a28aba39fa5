import { printable } from '../core/text/printable.js';
import { createProgress } from '../core/text/progress-line.js';
import { MINUTE, roughly } from '../core/time/duration.js';
import type { Progress } from './progress.js';

/**
 * An `onProgress` that keeps one line up to date on a terminal, and leaves the last. Anywhere else, such as in a log,
 * it writes a line each minute and one at the end.
 */
export function progressLine(stream: NodeJS.WriteStream = process.stderr): (progress: Progress) => void {
  const line = createProgress(stream);
  let loggedAt = performance.now();
  return (progress) => {
    const { done, failed, total, isLast } = progress;
    const text = describe(progress);
    if (isLast || (!stream.isTTY && performance.now() - loggedAt >= MINUTE)) {
      loggedAt = performance.now();
      line.clear();
      stream.write(`${printable(text)}\n`);
    } else line.update(text, total ? (done + failed) / total : undefined);
  };
}

function describe({ done, failed, resumed, total, rate, leftMs, waitingFor, isLast, stopped }: Progress): string {
  const count = (number: number): string => number.toLocaleString('en-US');
  const parts = [
    total === null ? `${count(done)} done` : `${count(done)} of ${count(total)} done`,
    failed > 0 && `${count(failed)} failed`,
    isLast && resumed > 0 && `${count(resumed)} from an earlier start`,
    rate > 0 && (rate >= 1 ? `${count(Number(rate.toPrecision(2)))}/s` : `${Number((rate * 60).toPrecision(2))}/min`),
    !isLast && leftMs && `${roughly(leftMs)} left`,
    waitingFor && `waiting for ${waitingFor.replace(/^\w+:\/\//, '')}`,
    stopped && (stopped.cause === 'quota' ? 'stopped by a spent quota' : 'stopped'),
  ];
  return parts.filter(Boolean).join(', ');
}
