import { invalid } from '../../core/errors.js';
import type { Failure, RecordContext } from '../../core/record-context.js';
import { type DeadLetter, describeError } from '../../dead-letters/letter.js';
import type { Journal } from '../../dead-letters/runs.js';
import type { DeadLetterStore } from '../../dead-letters/store.js';
import type { WorkflowSettings } from '../options.js';
import type { Stop } from '../progress.js';
import { type FailedWork, parkRecord, type RunStop, toResult, type WorkflowResult } from '../results.js';
import { untilStop } from '../source.js';
import type { RunFailure } from '../steps/failures.js';
import { caughtOf, finishedOf } from '../steps/past-steps.js';
import { RecordRun, type RunHooks } from '../steps/record-run.js';
import type { Workflow } from '../steps/step.js';
import {
  recordSnapshot,
  restoredRecord,
  restoredValue,
  type StepSnapshot,
  snapshot,
  toFinishedStep,
} from '../steps/step-values.js';
import { asBegun, canBeginAgain } from './as-begun.js';
import { earlierFailure, isSuspect } from './crashes.js';
import { isHeldBack, waitForLimit } from './held-back.js';
import { correlationIdOf, idOf, keyOfContent, keyOfId, letterKeyOf, NumberSet } from './ids.js';
import { Isolation } from './isolation.js';
import { endJournal } from './parent-step.js';
import { QuotaWatch, quotaStop } from './quota.js';
import { encode, isFinishedStep, openLog, readPast } from './record-log.js';
import { supersede } from './supersede.js';

/** A finished record's result, as it is journalled. */
type StoredResult = StepSnapshot | { error: string; deadLetterId?: string };

interface RunPlan<Input, Value> {
  workflow: Workflow<Input, Value>;
  id: (record: Input) => unknown;
  settings: WorkflowSettings;
  deadLetters: DeadLetterStore;
  hooks: RunHooks;
  stop: AbortController;
}

const INTERRUPTED: Stop = { cause: 'interrupted', reason: 'The run was stopped.', api: null, returnsAt: null };

/** One start of a run that has a journal. */
export class JournalledRun<Input, Value> {
  /** Once it is closed, why the run did not reach its end. */
  stopped: Stop | null = null;
  readonly #plan: RunPlan<Input, Value>;
  #journal!: Journal;
  #journalError: Error | undefined;
  /** The keys of the records that this start has met and not finished, and the numbers of those that are finished. */
  readonly #inHand = new Set<string>();
  /** The keys of leftovers that were stored in part, and may not give their ids. */
  readonly #partialLeftovers = new Map<Input, string>();
  readonly #met = new NumberSet();
  readonly #quota = new QuotaWatch();
  readonly #isolation = new Isolation();
  #lastRejection: Promise<unknown> = Promise.resolve();
  /** Counts the steps and records that this start has finished. */
  #headway = 0;
  #isRead = false;
  #mayHaveWritten = false;
  #stop: Stop | undefined;
  /** Whether a record's result has `stopped`. */
  #isStopReported = false;
  /** Set if the source has met a spent quota. The records that it gave before are finished. */
  #sourceStop: RunStop | undefined;

  constructor(plan: RunPlan<Input, Value>) {
    const stopsRun = (failure: Failure): boolean => this.#stopsRun(failure);
    this.#plan = { ...plan, hooks: { ...plan.hooks, stopsRun, onWrite: () => (this.#mayHaveWritten = true) } };
  }

  async open(label: string): Promise<void> {
    const { settings, deadLetters, stop } = this.#plan;
    const { name, report } = settings;
    const onWait = (holder: string): void =>
      report('warn', { type: 'held' }, `the run is held by ${holder}; waiting to see whether that is alive`);
    const onFailure = (error: Error): void => {
      this.#journalError = error;
      stop.abort();
    };
    this.#journal = await deadLetters.runs!.open({ name, label, signal: stop.signal, onWait, onFailure });
    const { finished, unfinished } = this.#journal;
    this.#mayHaveWritten = finished + unfinished.size > 0;
    const counts = `${finished} records are finished, and ${unfinished.size} were in hand`;
    // A warning, since a job that expects a fresh run would otherwise skip the finished records unnoticed.
    if (finished + unfinished.size > 0) report('warn', { type: 'resumed' }, `resuming an unfinished run: ${counts}`);
  }

  /** The records, and then those that an earlier start left in hand and the source has not given again. */
  withLeftovers(records: Iterable<Input> | AsyncIterable<Input>): Iterable<Input> | AsyncIterable<Input> {
    const leftovers = this.#leftovers();
    if (Symbol.asyncIterator in records) {
      return untilStop(records, leftovers, this.#plan.hooks, (failure, error) => {
        this.#sourceStop = runStop(this.#noteQuota(failure), error);
      });
    }
    return (function* () {
      yield* records;
      yield* leftovers;
    })();
  }

  *#leftovers(): Generator<Input> {
    for (const [key, entries] of this.#journal.unfinished) {
      const begun = toFinishedStep(readPast(entries).record!);
      const record = restoredRecord(begun.value, begun) as Input;
      if (begun.unstored !== undefined) this.#partialLeftovers.set(record, key);
      yield record;
    }
    // A source that listens to the run's signal ends early, and looks as if it had given everything.
    this.#isRead = !this.#plan.stop.signal.aborted;
  }

  /** Rejects only if the journal fails. */
  readonly runRecord = async (record: Input): Promise<WorkflowResult<Input, Value>> => {
    const knownKey = this.#partialLeftovers.get(record);
    if (knownKey) return (await this.#resumeOrRun(record, knownKey))!;
    let id: string;
    try {
      id = idOf(record, this.#plan.id);
    } catch (error) {
      return this.#reject(record, error as Error, false);
    }
    const key = keyOfId(id);
    const isInHand = this.#inHand.has(key);
    const result = isInHand ? undefined : await this.#resumeOrRun(record, key);
    // Its twin has had the work done, so a replay of this one could do it twice.
    return result ?? this.#reject(record, invalid('record id', id, 'an earlier record of this run has it too'), true);
  };

  /** Undefined if this start has finished a record of that key before. */
  async #resumeOrRun(record: Input, key: string): Promise<WorkflowResult<Input, Value> | undefined> {
    const journal = this.#journal;
    const entries = journal.unfinished.get(key);
    journal.unfinished.delete(key);
    this.#inHand.add(key);
    const found = entries ? undefined : await journal.find(key);
    const result = found ? this.#recall(record, key, found.result) : await this.#runInTurn(record, key, entries);
    if (result.stopped) this.#isStopReported = true;
    else this.#inHand.delete(key);
    return !found || this.#met.add(found.number) ? result : undefined;
  }

  #recall(record: Input, key: string, text: string): WorkflowResult<Input, Value> {
    const correlationId = correlationIdOf(this.#journal.runId, key);
    const stored: StoredResult = JSON.parse(text);
    if ('error' in stored)
      return { record, correlationId, resumed: true, status: 'failed', ...stored, error: new Error(stored.error) };
    const step = toFinishedStep(stored);
    const value = (step.unstored === undefined ? step.value : restoredValue(step)) as Value;
    return { record, correlationId, resumed: true, status: step.degraded ? 'degraded' : 'done', value };
  }

  #runInTurn(record: Input, key: string, entries: string[] = []): Promise<WorkflowResult<Input, Value>> {
    const { deadLetters, settings, stop } = this.#plan;
    return this.#isolation.run(isSuspect(readPast(entries)), async () => {
      const olderLetters = this.#journal.letters.get(letterKeyOf(key));
      if (olderLetters) await supersede(deadLetters, olderLetters, settings, stop.signal);
      return this.#run(record, key, entries);
    });
  }

  /** Adds to `entries` what it journals. `heldAt` is the run's headway when the record was last held back. */
  async #run(given: Input, key: string, entries: string[], heldAt?: number): Promise<WorkflowResult<Input, Value>> {
    const { workflow, hooks } = this.#plan;
    const correlationId = correlationIdOf(this.#journal.runId, key);
    const past = readPast(entries);
    const { record, asRead } = asBegun(given, past);
    const earlier = earlierFailure(past);
    if (earlier) {
      const work = { steps: finishedOf(past.steps), caught: caughtOf(past.steps), writes: past.writes };
      return this.#park(key, { record, asRead, key: letterKeyOf(key), ...work }, earlier);
    }
    const append = (entry: string): Promise<void> => {
      entries.push(entry);
      if (isFinishedStep(entry)) this.#headway++;
      return this.#journal.append(key, entry);
    };
    const log = await openLog(append, asRead, past);
    const run = new RecordRun(correlationId, hooks, past.steps, log);
    const outcome = await run.run(workflow, record);
    if (this.#journalError) throw this.#journalError;
    const isSpent = outcome.failure !== undefined && this.#stopsRun(outcome.failure);
    this.#quota.recordEnded(outcome.failure ? [outcome.failure] : outcome.caught);
    if (!outcome.failure) {
      this.#headway++;
      await this.#finish(key, snapshot('result', outcome.value, outcome.isDegraded));
      return toResult(record, correlationId, outcome);
    }
    const { failure, wasStopped, error } = outcome;
    // Without headway since its last wait, another would not help.
    const headway = this.#headway;
    const waits = !isSpent && headway !== heldAt && isHeldBack(outcome) && canBeginAgain(record, asRead);
    if (failure.uncertain || !(wasStopped || isSpent || waits)) {
      const parking = this.#park(key, { record, asRead, key: letterKeyOf(key), ...run.work }, outcome);
      run.parking = parking;
      const parked = await parking;
      // It may be the only record in hand, and some result must say why the run ends.
      return (isSpent || wasStopped) && this.#stop && parked.status === 'failed'
        ? { ...parked, stopped: this.#stop }
        : parked;
    }
    await log.leave();
    if (waits && (await waitForLimit(outcome, hooks))) return this.#run(given, key, entries, headway);
    // If its client was closed, every unread record would end here too.
    this.#plan.stop.abort();
    const stopped = this.#stop ?? INTERRUPTED;
    return { record, correlationId, status: 'failed', error: new Error(stopped.reason, { cause: error }), stopped };
  }

  /** Parks a record whose id is of no use. One at a time, since two may hold the same. */
  #reject(record: Input, error: Error, uncertain: boolean): Promise<WorkflowResult<Input, Value>> {
    const key = keyOfContent(record);
    const result = this.#lastRejection.then(async () => {
      const found = await this.#journal.find(key);
      if (!found) return this.#park(key, { record, asRead: recordSnapshot(record) }, rejected(error, uncertain));
      const { resumed, ...recalled } = this.#recall(record, key, found.result);
      const isEarlier = found.number < this.#journal.finished;
      return { ...recalled, ...(isEarlier && { resumed }), error } as WorkflowResult<Input, Value>;
    });
    this.#lastRejection = result;
    return result;
  }

  async #park(
    key: string,
    work: Omit<FailedWork<Input>, 'correlationId'>,
    failed: RunFailure,
  ): Promise<WorkflowResult<Input, Value>> {
    const correlationId = correlationIdOf(this.#journal.runId, key);
    const result = await parkRecord(this.#plan.settings, { ...work, correlationId }, failed, (letter) =>
      this.#finish(key, { error: letter.reason, deadLetterId: letter.id }, letter),
    );
    // A record that no letter can hold must not keep the run from ending.
    if (!result.deadLetterId) await this.#finish(key, { error: describeError(result.error) });
    return result;
  }

  async #finish(key: string, result: StoredResult, letter?: DeadLetter): Promise<void> {
    const text = 'error' in result ? JSON.stringify(result) : encode(result);
    this.#met.add(await this.#journal.finish(key, text, 'error' in result, letter));
  }

  #stopsRun(failure: Failure): boolean {
    if (!this.#quota.isSpentAt(failure)) return false;
    this.#noteQuota(failure);
    this.#plan.stop.abort();
    return true;
  }

  #noteQuota(failure: Failure): Stop {
    if (this.#stop) return this.#stop;
    const { clock, report } = this.#plan.settings;
    this.#stop = quotaStop(failure, clock.now());
    report('warn', { type: 'stopped', ...failure }, `${this.#stop.reason} ${failure.reason}`);
    return this.#stop;
  }

  /** What to yield after the last record, so that no run that has stopped early looks finished. */
  unreportedStop(): RunStop[] {
    if (this.#sourceStop) return [this.#sourceStop];
    return this.#isRead || this.#isStopReported ? [] : [runStop(this.#stop ?? INTERRUPTED)];
  }

  /** Drops the journal if every record is finished and `isSeen` by the consumer. */
  async close(isSeen: boolean, parent: RecordContext | undefined): Promise<void> {
    if (isSeen && this.#isRead && this.#inHand.size === 0 && !this.#journalError) {
      return endJournal(this.#journal, this.#mayHaveWritten ? parent : undefined);
    }
    this.stopped = this.#stop ?? INTERRUPTED;
    await this.#journal.release(this.#journalError?.message ?? this.stopped.reason);
    if (this.#journalError) throw this.#journalError;
  }
}

function runStop(stopped: Stop, cause?: unknown): RunStop {
  const error = new Error(stopped.reason, { cause });
  return { record: undefined, correlationId: crypto.randomUUID(), status: 'failed', error, stopped };
}

function rejected(error: Error, uncertain: boolean): RunFailure {
  return { error, failure: { reason: error.message, cause: 'rejected', attempts: 0, retryAfterMs: null, uncertain } };
}
