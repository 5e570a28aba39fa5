import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

/**
 * Has V8 collect when the heap has grown by a fifth. On a large machine it would wait until that has quadrupled, and
 * callers that wait for long leave their garbage where only a full collection finds it. The benchmark `relay` measures this.
 */
export function keepHeapSmall(): void {
  setFlagsFromString('--heap-growing-percent=20');
}

type Collect = (options: { type: 'minor' }) => void;

const BYTES_PER_SWEEP = 2 ** 22;
let bytesMoved = 0;
let collect: Collect | undefined;

/**
 * Frees the buffers of large bodies early. They lie outside V8's heap, so they cause no quick collection,
 * and would pile up until V8 answers with a full one, many times a second. The benchmark `gateway` measures
 * large bodies with and without this.
 */
export function noteMoved({ length }: Buffer): void {
  bytesMoved += length;
  if (bytesMoved < BYTES_PER_SWEEP) return;
  bytesMoved = 0;
  collect ??= (globalThis.gc as Collect | undefined) ?? exposeCollector();
  collect({ type: 'minor' });
}

function exposeCollector(): Collect {
  setFlagsFromString('--expose-gc');
  return runInNewContext('gc');
}
