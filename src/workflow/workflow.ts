import { onAbort } from '../core/async/abort.js';
import { concurrently } from '../core/async/concurrently.js';
import { invalid, StoreError } from '../core/errors.js';
import { recordContext } from '../core/record-context.js';
import { REPLAY_OPTIONS, type ReplayOptions, replayLetters } from '../dead-letters/replay.js';
import { checkDeadLetters, countLetters } from '../dead-letters/store.js';
import { OPTIONS, readOptions, type WorkflowOptions } from './options.js';
import { Tally } from './progress.js';
import { replayRecord } from './replay-record.js';
import { parkRecord, type RunStop, toResult, type WorkflowResult } from './results.js';
import { JournalledRun } from './resume/journalled-run.js';
import { leaveUnfinished } from './resume/parent-step.js';
import { closeUnread, listenTo } from './source.js';
import { letterNoter } from './steps/late-writes.js';
import { overhearAnswers } from './steps/overhearing.js';
import { RecordRun } from './steps/record-run.js';
import type { Workflow } from './steps/step.js';
import { recordSnapshot, restoredRecord } from './steps/step-values.js';

/** Runs `workflow` for each record, and yields the results as they finish. A record that fails stops no other. */
export function runWorkflow<Input, Value>(
  records: Iterable<Input> | AsyncIterable<Input>,
  workflow: Workflow<Input, Value>,
  options: WorkflowOptions<Input> & Required<Pick<WorkflowOptions<Input>, 'id'>>,
): AsyncGenerator<WorkflowResult<Input, Value> | RunStop, void>;
export function runWorkflow<Input, Value>(
  records: Iterable<Input> | AsyncIterable<Input>,
  workflow: Workflow<Input, Value>,
  options?: WorkflowOptions<Input>,
): AsyncGenerator<WorkflowResult<Input, Value>, void>;
export function runWorkflow<Input, Value>(
  records: Iterable<Input> | AsyncIterable<Input>,
  workflow: Workflow<Input, Value>,
  options: WorkflowOptions<Input> = {},
): AsyncGenerator<WorkflowResult<Input, Value> | RunStop, void> {
  type Result = WorkflowResult<Input, Value>;
  if (typeof records !== 'object' || !records || !(Symbol.iterator in records || Symbol.asyncIterator in records)) {
    throw invalid('records', typeof records, 'pass an array or another iterable, sync or async');
  }
  const settings = readOptions(workflow, options, OPTIONS);
  const { clock, concurrency, report, onFallback, onProgress } = settings;
  const { deadLetters, signal, id } = options;
  if (deadLetters) overhearAnswers();
  const stop = new AbortController();
  const tally = new Tally(clock, options.total ?? sizeOf(records), onProgress);
  const noteInLetter = deadLetters && letterNoter(deadLetters, settings.name);
  const hooks = { clock, stopping: deadLetters && stop.signal, noteInLetter, onFallback, activity: tally };
  const journalled = id && new JournalledRun({ workflow, id, settings, deadLetters: deadLetters!, hooks, stop });
  /** Records that could not be parked, and that the consumer has not been shown. */
  const unseenLosses = new Set<Result>();

  async function runRecord(record: Input): Promise<Result> {
    const correlationId = crypto.randomUUID();
    const asRead = deadLetters && recordSnapshot(record);
    const run = new RecordRun(correlationId, hooks);
    const outcome = await run.run(workflow, record);
    const { failure } = outcome;
    if (failure && asRead) {
      const work = { record, asRead, correlationId, ...run.work };
      const parking = parkRecord(settings, work, outcome, (letter) => deadLetters.park(letter));
      run.parking = parking;
      const result = await parking;
      if (!result.deadLetterId) unseenLosses.add(result);
      return result;
    }
    if (failure) {
      report('warn', { type: 'failed', correlationId, ...failure }, `a record failed. ${failure.reason}`);
      // Nothing keeps this record, so only the step around its workflow can try it again.
      recordContext.getStore()?.gaveUp(failure, false);
    }
    return toResult(record, correlationId, outcome);
  }

  return (async function* () {
    const parent = recordContext.getStore();
    if (signal?.aborted) {
      closeUnread(records);
      leaveUnfinished(parent);
      return yield* journalled?.unreportedStop() ?? [];
    }
    const unread = journalled ? listenTo(records) : records;
    const stopListening = signal && onAbort(signal, () => stop.abort());
    try {
      await journalled?.open(options.run ?? '');
    } catch (error) {
      stopListening?.();
      closeUnread(records, unread);
      if (!stop.signal.aborted) throw error;
      leaveUnfinished(parent);
      return yield* journalled!.unreportedStop();
    }
    let isSeen = false;
    try {
      tally.report();
      const source = journalled?.withLeftovers(unread) ?? unread;
      for await (const result of concurrently(source, concurrency, journalled?.runRecord ?? runRecord, stop)) {
        if (unseenLosses.size > 0) unseenLosses.delete(result);
        tally.count(result);
        yield result;
      }
      if (journalled) yield* journalled.unreportedStop();
      isSeen = true;
    } finally {
      stopListening?.();
      if (signal?.aborted) leaveUnfinished(parent);
      try {
        await journalled?.close(isSeen, parent);
      } finally {
        tally.stopped = journalled?.stopped ?? null;
        tally.report(true);
      }
      throwIfLost([...unseenLosses]);
    }
  })();
}

function sizeOf(records: object): number | undefined {
  if (Array.isArray(records)) return records.length;
  return records instanceof Set || records instanceof Map ? records.size : undefined;
}

function throwIfLost(losses: { record: unknown; error?: unknown }[]): void {
  if (losses.length === 0) return;
  const { error } = losses[0]!;
  const message = `${losses.length} started record(s) were not parked, and are in this error's "records". ${(error as Error).message}`;
  throw Object.assign(new StoreError(message, { cause: error }), { records: losses.map(({ record }) => record) });
}

/**
 * Runs `workflow` again for its parked records that are due. Finished steps answer with their stored values.
 * It takes the options of `runWorkflow`, and has no use for `id`, `run` and `total`.
 */
export function replayWorkflow<Input, Value>(
  workflow: Workflow<Input, Value>,
  options: WorkflowOptions<Input> & ReplayOptions,
): AsyncGenerator<WorkflowResult<Input, Value>, void> {
  const { name, clock, report, onFallback, onProgress } = readOptions(workflow, options, [
    ...OPTIONS,
    ...REPLAY_OPTIONS,
  ]);
  const { deadLetters } = options;
  checkDeadLetters(deadLetters);
  overhearAnswers();
  const tally = new Tally(clock, undefined, onProgress);

  const owner = { deadLetters: deadLetters!, name, kind: 'record' as const, clock, report };
  const noteInLetter = letterNoter(owner.deadLetters, name);
  const outcomes = replayLetters(owner, options, async (letter, { stopping, addStep }) => {
    const { correlationId, id: deadLetterId } = letter;
    // The letter may be put back, and must not take on what the workflow changes.
    const record = restoredRecord(letter.record, letter.missing) as Input;
    const hooks = { clock, stopping, noteInLetter, onFallback, activity: tally };
    const outcome = await replayRecord(workflow, record, letter, hooks, addStep);
    const result = toResult(record, correlationId, outcome);
    const { failure } = outcome;
    if (!failure || result.status !== 'failed') return { failure, result };
    // If the store is away, putting the letter back reports that.
    const isDropped = (await countLetters(owner.deadLetters, { id: deadLetterId }).catch(() => 1)) === 0;
    const event = { correlationId, ...failure };
    if (isDropped) {
      report('warn', { type: 'failed', ...event }, `a record failed, and its letter was dropped. ${failure.reason}`);
    } else {
      result.deadLetterId = deadLetterId;
      report('warn', { type: 'parked', deadLetterId, ...event }, `a record stays parked. ${failure.reason}`);
    }
    return { failure, result };
  });
  return (async function* () {
    try {
      tally.report();
      for await (const { result } of outcomes) {
        tally.count(result);
        yield result;
      }
    } finally {
      tally.report(true);
    }
  })();
}
