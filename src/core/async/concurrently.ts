import { systemClock } from '../time/clock.js';

/** How long a stop waits for an item that was asked for already. A source that is idle may never answer. */
const LAST_READ_MS = 1000;

/**
 * Runs `task` on each item, and yields the results as they finish. At most `concurrency` items are read ahead of the
 * consumer. Reading ends when `stop` aborts, which it also does when a task throws or the consumer
 * leaves early. Every item that was read gets its task, and running tasks are waited for before the first error is thrown.
 */
export async function* concurrently<Item, Result>(
  source: Iterable<Item> | AsyncIterable<Item>,
  concurrency: number,
  task: (item: Item) => Promise<Result>,
  stop: AbortController,
): AsyncGenerator<Result, void> {
  const isAsync = Symbol.asyncIterator in Object(source);
  const items = isAsync
    ? (source as AsyncIterable<Item>)[Symbol.asyncIterator]()
    : (source as Iterable<Item>)[Symbol.iterator]();
  const errors: unknown[] = [];
  let finished: Result[] = [];
  let running = 0;
  let free = concurrency;
  let reading = false;
  let exhausted = false;
  let isReadAbandoned = false;
  let cancelTimer: (() => void) | undefined;
  let wake = (): void => {};

  const change = (): Promise<void> => new Promise((resolve) => (wake = resolve));
  const fail = (error: unknown): void => {
    errors.push(error);
    stop.abort();
  };
  const taskDone = (result: Result): void => {
    running--;
    finished.push(result);
    wake();
  };
  const taskFailed = (error: unknown): void => {
    running--;
    fail(error);
    wake();
  };
  // What was read before the source broke is sound, so those tasks are not told to stop.
  const sourceFailed = (error: unknown): void => {
    errors.push(error);
    start({ done: true, value: undefined });
    wake();
  };
  const start = (next: IteratorResult<Item>): void => {
    reading = false;
    if (next.done) {
      exhausted = true;
      return;
    }
    free--;
    running++;
    task(next.value).then(taskDone, taskFailed);
  };
  const arrived = (next: IteratorResult<Item>): void => {
    start(next);
    read();
    if (exhausted) wake();
  };
  const read = (): void => {
    while (free > 0 && !reading && !exhausted && !stop.signal.aborted) {
      reading = true;
      try {
        if (isAsync) Promise.resolve(items.next()).then(arrived, sourceFailed);
        else start(items.next() as IteratorResult<Item>);
      } catch (error) {
        sourceFailed(error);
      }
    }
  };

  const isBusy = (): boolean => running > 0 || (reading && !isReadAbandoned);
  const abandonRead = (): void => {
    isReadAbandoned = true;
    wake();
  };

  stop.signal.addEventListener('abort', () => {
    if (reading) cancelTimer = systemClock.setTimer(abandonRead, LAST_READ_MS);
    wake();
  });
  try {
    read();
    while (finished.length > 0 || isBusy()) {
      if (finished.length === 0) await change();
      const results = finished;
      finished = [];
      for (const result of results) {
        yield result;
        free++;
        read();
      }
    }
  } finally {
    if (!exhausted || isBusy()) stop.abort();
    while (isBusy()) await change();
    cancelTimer?.();
    if (reading) Promise.resolve(items.return?.()).catch(fail);
    else if (!exhausted) await items.return?.();
    // biome-ignore lint/correctness/noUnsafeFinally: a consumer that leaves early must hear of a failure too.
    if (errors.length > 0) throw errors[0];
  }
}
