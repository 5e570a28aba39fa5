import { ignoreFailure } from '../core/async/awaitable.js';
import { PooledWrites } from '../core/async/pooled-writes.js';
import { type Failure, recordContext } from '../core/record-context.js';
import { isQuota } from './resume/quota.js';
import type { RunHooks } from './steps/record-run.js';
import { Scope } from './steps/scope.js';

type Source<Input> = Iterable<Input> | AsyncIterable<Input>;

/**
 * Starts to listen to a source without reading from it, so that it can be left alone while the journal opens. Otherwise
 * `readline` would drop its lines meanwhile, and a stream's error would end the process.
 */
export function listenTo<Input>(source: Source<Input>): Source<Input> {
  if (!(Symbol.asyncIterator in source)) return source;
  const iterator = source[Symbol.asyncIterator]();
  // A stream's iterator listens only from its first read, which then throws the error that the stream has kept.
  (source as Partial<NodeJS.EventEmitter>).on?.('error', () => {});
  return { [Symbol.asyncIterator]: () => iterator };
}

/** Closes a stream that a run will not read. `listening` is what `listenTo` made of it. Other sources hold nothing yet. */
export function closeUnread<Input>(source: Source<Input>, listening = listenTo(source)): void {
  if (source instanceof ReadableStream) ignoreFailure((listening as ReadableStream)[Symbol.asyncIterator]().return!());
  // A Node stream's iterator closes it only after a first read.
  else if ('pipe' in source) (source as { destroy?(): void }).destroy?.();
}

/**
 * The source's records, and then `rest`. If a spent quota makes the source throw or end, they end there with `onSpent`.
 * They also end at an error once the run is `stopping`, since the source may have been given the run's signal.
 */
export async function* untilStop<Input>(
  source: AsyncIterable<Input>,
  rest: Iterable<Input>,
  { activity, stopping }: RunHooks,
  onSpent: (failure: Failure, error?: unknown) => void,
): AsyncGenerator<Input, void> {
  const iterator = source[Symbol.asyncIterator]();
  const writes = new PooledWrites();
  // Clients report to it, so the source's own error need not say what happened.
  let scope!: Scope;
  const next = (): Promise<IteratorResult<Input>> => {
    scope = new Scope(crypto.randomUUID(), undefined, activity, writes);
    return recordContext.run(scope, () => iterator.next());
  };
  try {
    yield* { [Symbol.asyncIterator]: () => ({ next, return: iterator.return?.bind(iterator) }) };
  } catch (error) {
    const failure = scope.fail(error, 'The source: ');
    if (isQuota(failure)) return onSpent(failure, error);
    if (stopping?.aborted) return;
    throw error;
  }
  if (scope.failure && isQuota(scope.failure)) return onSpent(scope.failure);
  yield* rest;
}
