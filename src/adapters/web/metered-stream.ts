import { bytesOf, discard } from '../../core/bodies.js';
import { type AnswerHead, type FollowUp, hidesUsage } from '../../guard/verdict.js';
import type { Sink } from '../../wire/codings.js';
import { withoutUsage } from '../../wire/llm/stream-usage.js';

/** The reading end of a handler's stream. */
export interface BodySource {
  read(): Promise<{ done?: boolean | undefined; value?: Uint8Array | string | undefined }>;
  cancel(): Promise<void>;
}

export function onceLeft(signal: AbortSignal, callback: () => void): void {
  if (signal.aborted) callback();
  else signal.addEventListener('abort', callback, { once: true });
}

/**
 * Passes on the answer to a call, and meters it. A framework cancels a body whose caller has left, but only its end says
 * what the call cost. So it is then read on, for up to `timeout`. `ended` resolves when the work is over.
 */
export function meteredStream(
  source: BodySource,
  head: AnswerHead,
  followUp: FollowUp,
  left: AbortSignal,
): { stream: ReadableStream<Uint8Array>; ended: Promise<void> } {
  const watcher = followUp.watcher!;
  /** Undefined once the stream is cancelled, or has failed. */
  let toCaller: ReadableStreamDefaultController<Uint8Array> | undefined;
  let wake: (() => void) | undefined;
  let [hasLeft, isOver] = [false, false];
  // A response that was dropped unread is never cancelled.
  let cancelTimer = followUp.afterTimeout(() => stream.locked || leave());

  function leave(): void {
    if (hasLeft || isOver) return;
    hasLeft = true;
    cancelTimer();
    cancelTimer = followUp.afterTimeout(() => {
      fail(new Error('The answer did not end in time after its caller had left.'));
      end();
      discard(source);
    });
    wake?.();
  }

  function fail(error: unknown): void {
    toCaller?.error(error);
    toCaller = undefined;
  }

  function end(): void {
    isOver = true;
    cancelTimer();
    followUp.ended();
  }

  const passed: Sink = {
    write: (piece) => void (piece.length > 0 && toCaller?.enqueue(piece)),
    end: (isWhole) => (isWhole ? toCaller?.close() : fail(new Error('The answer could not be decoded.'))),
  };
  const shown = hidesUsage(followUp, head) ? withoutUsage(passed, head.header('content-encoding')) : passed;

  async function pump(): Promise<void> {
    for (let next = await source.read(); !next.done && !isOver; next = await source.read()) {
      const piece = typeof next.value === 'string' ? bytesOf(next.value) : next.value!;
      watcher.wrote(piece);
      shown.write(piece);
      // One piece is read ahead, which ends a body that is complete already, whether or not anyone reads it.
      while (!hasLeft && toCaller && toCaller.desiredSize! < 0) await new Promise<void>((resolve) => (wake = resolve));
    }
    if (isOver) return;
    watcher.finished?.(hasLeft);
    shown.end(true);
  }

  const stream = new ReadableStream<Uint8Array>({
    start(controller) {
      toCaller = controller;
    },
    pull: () => wake?.(),
    cancel() {
      toCaller = undefined;
      leave();
    },
  });
  onceLeft(left, leave);
  const ended = pump().catch(fail).then(end);
  return { stream, ended };
}
