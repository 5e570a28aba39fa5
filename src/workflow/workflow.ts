import { onAbort } from '../core/abort.js';
import { type Clock, clockOf } from '../core/clock.js';
import { concurrently } from '../core/concurrently.js';
import { ConfigError, invalid, StoreError } from '../core/errors.js';
import { createReport, type LogLevel, type ReportOptions } from '../core/events.js';
import { checkKeys, wholeNumber } from '../core/options.js';
import type { Failure } from '../core/record-context.js';
import { describeError, newLetter } from '../dead-letters/letter.js';
import { REPLAY_OPTIONS, type ReplayOptions, replayLetters } from '../dead-letters/replay.js';
import { checkDeadLetters, type DeadLetterStore } from '../dead-letters/store.js';
import { RecordRun, type RunHooks, type RunOutcome, type Workflow } from './record-run.js';

export interface WorkflowOptions extends ReportOptions<WorkflowEvent> {
  /** Tells this workflow's dead letters from others. Required with `deadLetters`. */
  name?: string;
  /** How many records are in hand at once. Default 10. */
  concurrency?: number;
  /** Where failed records are parked, with their finished steps. */
  deadLetters?: DeadLetterStore;
  /** Stops reading. Started records are parked at their next step or wait, or finish if there is no store. */
  signal?: AbortSignal;
  clock?: Clock;
}

export interface WorkflowEvent extends Partial<Failure> {
  type: 'degraded' | 'failed' | 'parked' | 'park-failed' | 'store-down';
  name: string;
  /** Of the record. `store-down` has none. */
  correlationId?: string;
  step?: string;
  deadLetterId?: string;
}

export type WorkflowResult<Input, Value> = { record: Input; correlationId: string } & (
  | { status: 'done' | 'degraded'; value: Value; error?: undefined; deadLetterId?: undefined }
  /** With a store, a missing `deadLetterId` means that parking failed, and `error` is a `StoreError` that says why. */
  | { status: 'failed'; value?: undefined; error: unknown; deadLetterId?: string }
);

const OPTIONS = ['name', 'concurrency', 'deadLetters', 'signal', 'clock', 'logger', 'onEvent'];

/** Runs `workflow` for each record, and yields the results as they finish. A record that fails stops no other. */
export function runWorkflow<Input, Value>(
  records: Iterable<Input> | AsyncIterable<Input>,
  workflow: Workflow<Input, Value>,
  options: WorkflowOptions = {},
): AsyncGenerator<WorkflowResult<Input, Value>, void> {
  if (typeof records !== 'object' || !records || !(Symbol.iterator in records || Symbol.asyncIterator in records)) {
    throw invalid('records', typeof records, 'pass an array or another iterable, sync or async');
  }
  const { name, clock, concurrency, report, onFallback } = readOptions(workflow, options, OPTIONS);
  const { deadLetters, signal } = options;
  const stop = new AbortController();
  const hooks = { stopping: deadLetters && stop.signal, onFallback };
  /** Records that could not be parked, and that the consumer has not been shown. */
  const unseenLosses = new Set<WorkflowResult<Input, Value>>();

  async function runRecord(record: Input): Promise<WorkflowResult<Input, Value>> {
    const correlationId = crypto.randomUUID();
    const run = new RecordRun(correlationId, hooks);
    const outcome = await run.run(workflow, record);
    const result = toResult(record, correlationId, outcome);
    if (!outcome.failure) return result;
    const { failure, error } = outcome;
    if (!deadLetters) {
      report('warn', { type: 'failed', correlationId, ...failure }, `a record failed. ${failure.reason}`);
      return result;
    }
    const steps = run.finishedSteps;
    const letter = newLetter({ name, correlationId, record, steps }, failure, clock.now());
    const failed = { record, correlationId, status: 'failed' as const, error };
    try {
      await deadLetters.park(letter);
    } catch (parkError) {
      const message = `${(parkError as Error).message} The record had failed. ${failure.reason}`;
      failed.error = new StoreError(message, { cause: error });
      unseenLosses.add(failed);
      report('error', { type: 'park-failed', correlationId, ...failure }, message);
      return failed;
    }
    const partial = steps.find(({ unstored }) => unstored);
    if (partial) {
      const message = `The record was parked, but in step "${partial.name}" the ${partial.unstored}. ${failure.reason}`;
      failed.error = new StoreError(message, { cause: error });
    }
    const why = partial ? describeError(failed.error) : failure.reason;
    report(
      'warn',
      { type: 'parked', correlationId, deadLetterId: letter.id, ...failure },
      `a record was parked. ${why}`,
    );
    return { ...failed, deadLetterId: letter.id };
  }

  return (async function* () {
    if (signal?.aborted) return;
    const stopListening = signal && onAbort(signal, () => stop.abort());
    try {
      for await (const result of concurrently(records, concurrency, runRecord, stop)) {
        if (unseenLosses.size > 0) unseenLosses.delete(result);
        yield result;
      }
    } finally {
      stopListening?.();
      throwIfLost([...unseenLosses]);
    }
  })();
}

function throwIfLost(losses: { record: unknown; error?: unknown }[]): void {
  if (losses.length === 0) return;
  const { error } = losses[0]!;
  const message = `${losses.length} started record(s) were not parked, and are in this error's "records". ${(error as Error).message}`;
  throw Object.assign(new StoreError(message, { cause: error }), { records: losses.map(({ record }) => record) });
}

/** Runs `workflow` again for its parked records that are due. Finished steps answer with their stored values. */
export function replayWorkflow<Input, Value>(
  workflow: Workflow<Input, Value>,
  options: WorkflowOptions & ReplayOptions,
): AsyncGenerator<WorkflowResult<Input, Value>, void> {
  const { name, clock, report, onFallback } = readOptions(workflow, options, [...OPTIONS, ...REPLAY_OPTIONS]);
  const { deadLetters } = options;
  checkDeadLetters(deadLetters);

  const owner = { deadLetters: deadLetters!, name, kind: 'record' as const, clock, report };
  const outcomes = replayLetters(owner, options, async (letter, { stopping, save }) => {
    const { correlationId, id: deadLetterId } = letter;
    const record = letter.record as Input;
    const checkpoint: RunHooks['checkpoint'] = (steps) => save({ ...letter, steps });
    const outcome = await new RecordRun(correlationId, { stopping, onFallback, checkpoint }, letter.steps).run(
      workflow,
      record,
    );
    const result = toResult(record, correlationId, outcome);
    const { failure } = outcome;
    if (failure && result.status === 'failed') {
      result.deadLetterId = deadLetterId;
      report(
        'warn',
        { type: 'parked', correlationId, deadLetterId, ...failure },
        `a record stays parked. ${failure.reason}`,
      );
    }
    return { failure, result };
  });
  return (async function* () {
    for await (const { result } of outcomes) yield result;
  })();
}

function toResult<Input, Value>(
  record: Input,
  correlationId: string,
  outcome: RunOutcome<Value>,
): WorkflowResult<Input, Value> {
  if (outcome.failure) return { record, correlationId, status: 'failed', error: outcome.error };
  return { record, correlationId, status: outcome.isDegraded ? 'degraded' : 'done', value: outcome.value };
}

interface Settings extends Pick<RunHooks, 'onFallback'> {
  name: string;
  clock: Clock;
  concurrency: number;
  report(level: LogLevel, event: Omit<WorkflowEvent, 'name'>, message: string): void;
}

function readOptions(workflow: unknown, options: WorkflowOptions, known: readonly string[]): Settings {
  if (typeof workflow !== 'function') throw invalid('workflow', typeof workflow, 'pass a function of (record, step)');
  checkKeys(options, known, 'the options of a workflow');
  const { name = 'workflow', deadLetters, signal } = options;
  const clock = clockOf(options);
  if (typeof name !== 'string' || name === '') throw invalid('name', name, 'use text');
  if (signal !== undefined && !(signal instanceof AbortSignal))
    throw invalid('signal', typeof signal, 'pass an AbortSignal');
  if (deadLetters !== undefined) {
    checkDeadLetters(deadLetters);
    if (!options.name) {
      throw new ConfigError('Give the workflow a name, so that no other workflow replays its records.', {
        option: 'name',
      });
    }
  }
  const send = createReport(options, clock);
  const report: Settings['report'] = (level, event, message) => send(level, { ...event, name }, `${name}: ${message}`);
  return {
    name,
    clock,
    concurrency: wholeNumber(options.concurrency ?? 10, 1, 'concurrency'),
    report,
    onFallback: (correlationId, step, failure) =>
      report('info', { type: 'degraded', correlationId, step, ...failure }, `a fallback answered. ${failure.reason}`),
  };
}
