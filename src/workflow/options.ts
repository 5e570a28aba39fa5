import { ConfigError, invalid } from '../core/errors.js';
import { createReport, type LogLevel, type ReportOptions } from '../core/events.js';
import { checkKeys, wholeNumber } from '../core/options.js';
import type { Failure } from '../core/record-context.js';
import { type Clock, clockOf } from '../core/time/clock.js';
import { checkDeadLetters, type DeadLetterStore } from '../dead-letters/store.js';
import type { Progress } from './progress.js';
import type { RunHooks } from './steps/record-run.js';

export interface WorkflowOptions<Input = never> extends ReportOptions<WorkflowEvent> {
  /** Tells this workflow's dead letters and runs from others. Required with `deadLetters`. */
  name?: string;
  /** How many records are in hand at once. Default 10. */
  concurrency?: number;
  /** Where failed records are parked, with their finished steps. */
  deadLetters?: DeadLetterStore;
  /** Tells the records of a run apart. With it, the run is journalled in `deadLetters`, and resumes if it is cut short. */
  id?: (record: Input) => string | number | bigint;
  /** Names the run, so that only a start with the same label resumes it. Needs `id`. */
  run?: string;
  /** How many records there are, for `onProgress`. By default the length of an array, or the size of a set or map. */
  total?: number;
  /** Called at the start, four times a second, and at the end. `progressLine()` makes one for terminals. */
  onProgress?: (progress: Progress) => void;
  /** Stops reading. Started records end at their next step or wait, or finish if there is no store. */
  signal?: AbortSignal;
  clock?: Clock;
}

export interface WorkflowEvent extends Partial<Failure> {
  type:
    | 'degraded'
    | 'failed'
    | 'parked'
    | 'park-failed'
    | 'store-down'
    | 'held'
    | 'resumed'
    | 'stopped'
    | 'listener-failed';
  name: string;
  /** Of the record, if the event is about one. */
  correlationId?: string;
  step?: string;
  deadLetterId?: string;
}

export const OPTIONS = [
  'name',
  'concurrency',
  'deadLetters',
  'id',
  'run',
  'total',
  'onProgress',
  'signal',
  'clock',
  'logger',
  'onEvent',
];

export interface WorkflowSettings extends Pick<RunHooks, 'onFallback'> {
  name: string;
  clock: Clock;
  concurrency: number;
  onProgress: ((progress: Progress) => void) | undefined;
  report(level: LogLevel, event: Omit<WorkflowEvent, 'name'>, message: string): void;
}

export function readOptions(workflow: unknown, options: WorkflowOptions, known: readonly string[]): WorkflowSettings {
  if (typeof workflow !== 'function') throw invalid('workflow', typeof workflow, 'pass a function of (record, step)');
  checkKeys(options, known, 'the options of a workflow');
  const { name = 'workflow', deadLetters, signal, total, onProgress } = options;
  const clock = clockOf(options);
  if (typeof name !== 'string' || name === '') throw invalid('name', name, 'use text');
  if (signal !== undefined && !(signal instanceof AbortSignal))
    throw invalid('signal', typeof signal, 'pass an AbortSignal');
  if (total !== undefined) wholeNumber(total, 0, 'total');
  if (onProgress !== undefined && typeof onProgress !== 'function')
    throw invalid('onProgress', onProgress, 'pass a function, such as progressLine()');
  if (deadLetters !== undefined) {
    checkDeadLetters(deadLetters);
    if (!options.name) {
      throw new ConfigError('Give the workflow a name, so that no other workflow replays its records.', {
        option: 'name',
      });
    }
  }
  checkJournal(options);
  const send = createReport(options, clock);
  const report: WorkflowSettings['report'] = (level, event, message) =>
    send(level, { ...event, name }, `${name}: ${message}`);
  const listenerFailed = (error: unknown): void =>
    report('error', { type: 'listener-failed' }, `onProgress threw ${error}`);
  return {
    name,
    clock,
    concurrency: wholeNumber(options.concurrency ?? 10, 1, 'concurrency'),
    report,
    onProgress: onProgress && ((progress) => void (async () => onProgress(progress))().catch(listenerFailed)),
    onFallback: (correlationId, step, failure) =>
      report('info', { type: 'degraded', correlationId, step, ...failure }, `a fallback answered. ${failure.reason}`),
  };
}

function checkJournal({ id, run, deadLetters }: WorkflowOptions): void {
  if (run !== undefined && (typeof run !== 'string' || run === '')) throw invalid('run', run, 'use text');
  if (id === undefined) {
    if (run !== undefined) throw new ConfigError('The option run names a journal, which needs id.', { option: 'id' });
    return;
  }
  if (typeof id !== 'function') throw invalid('id', id, 'pass a function, such as (record) => record.id');
  if (deadLetters?.runs) return;
  const stores = 'sqliteDeadLetters or postgresDeadLetters';
  const message = `With id, a run is journalled in its deadLetters${deadLetters ? ', and this store keeps no journal' : ''}. Use ${stores}.`;
  throw new ConfigError(message, { option: 'deadLetters' });
}
