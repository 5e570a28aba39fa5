import type { Callers } from './callers.js';
import { sortRows } from './logs/columns.js';

/** One position for each caller that made any of the requests. */
export interface Peaks {
  callers: number[];
  requests: number[];
  /** For each window, each caller's most requests in any span of that length. */
  byWindow: number[][];
}

/** Puts each caller's rows together, and keeps their order. */
export function groupByCaller(rows: Uint32Array, { ids, texts }: Callers): Uint32Array {
  return sortRows(rows, texts.length, (row) => ids[row]!);
}

/** `rows` are grouped by caller, and by time within each. A span holds its end and not its start, as a limit's does. */
export function peaksOf(rows: Uint32Array, { ids }: Callers, times: Float64Array, windowsMs: readonly number[]): Peaks {
  const peaks: Peaks = { callers: [], requests: [], byWindow: windowsMs.map(() => []) };
  let own = new Float64Array(1024);
  for (let next = 0; next < rows.length; ) {
    const caller = ids[rows[next]!]!;
    let count = 0;
    for (; next < rows.length && ids[rows[next]!] === caller; next++) {
      if (count === own.length) {
        const grown = new Float64Array(count * 2);
        grown.set(own);
        own = grown;
      }
      own[count++] = times[rows[next]!]!;
    }
    peaks.callers.push(caller);
    peaks.requests.push(count);
    for (let window = 0; window < windowsMs.length; window++) {
      peaks.byWindow[window]!.push(peakOf(own, count, windowsMs[window]!));
    }
  }
  return peaks;
}

function peakOf(times: Float64Array, count: number, windowMs: number): number {
  // The span only ever grows: it slides on until one more request fits.
  let start = 0;
  for (let end = 0; end < count; end++) if (times[end]! - times[start]! >= windowMs) start++;
  return count - start;
}

export function largest(values: readonly number[]): number {
  return values.reduce((most, value) => Math.max(most, value), 0);
}
