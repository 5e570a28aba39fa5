import { PooledWrites } from '../../core/async/pooled-writes.js';
import { invalid } from '../../core/errors.js';
import { checkKeys } from '../../core/options.js';
import { type Failure, type NoteWrite, type RunActivity, recordContext } from '../../core/record-context.js';
import type { Clock } from '../../core/time/clock.js';
import type { CaughtStep, FinishedStep, Work } from '../../dead-letters/letter.js';
import { ChangeLog } from './change-log.js';
import { Failures, type RunFailure, repeatedFailure, type StepFailure } from './failures.js';
import type { NoteInLetter } from './late-writes.js';
import { caughtOf, type FailedStep, failedStep, nextTurn, PastSteps } from './past-steps.js';
import { InterruptedError, Scope } from './scope.js';
import { hashOfKey, keylessWriteIn, SentKeys } from './sent-keys.js';
import { Info, type Step, type StepTask, type Workflow } from './step.js';
import { StepPromise } from './step-promise.js';
import { restoredValue, type StepSnapshot, snapshot, toFinishedStep } from './step-values.js';
import { writeNoter } from './write-noter.js';

export interface RunHooks {
  clock: Clock;
  /** Given when the record can be parked. No step starts once it has aborted. */
  stopping: AbortSignal | undefined;
  /** Given with `stopping`. */
  noteInLetter: NoteInLetter | undefined;
  onFallback(correlationId: string, step: string, failure: Failure): void;
  activity: RunActivity;
  onWrite?(): void;
  /** Takes the failure of a step that no fallback answers, and tells whether the run has stopped for it. */
  stopsRun?(failure: Failure): boolean;
}

/** Stores a record's work as it goes, in a replay or a journalled run. */
export interface RecordLog {
  readonly writes: PooledWrites;
  readonly sentKeys: SentKeys;
  addStep(step: StepSnapshot): Promise<void>;
  addFailure?(step: FailedStep): Promise<void>;
  /** Notes that another step is about to follow this one's failure. */
  addCaught(step: CaughtStep): Promise<void>;
}

export type RecordWork = Pick<Work, 'steps' | 'caught' | 'writes' | 'sentKeys'>;

export type RunOutcome<Value> =
  { failure?: undefined; value: Value; isDegraded: boolean; caught: Failure[] } | RunFailure;

/** One record's way through a workflow. */
export class RecordRun {
  /** For whoever parks the record to set. Resolves when its letter is stored. */
  parking: Promise<unknown> | undefined;
  readonly #writes: PooledWrites;
  readonly #sentKeys: SentKeys;
  readonly #correlationId: string;
  readonly #hooks: RunHooks;
  readonly #pastSteps: readonly (FinishedStep | FailedStep)[];
  #past: PastSteps | undefined;
  #log: RecordLog | undefined;
  /** Of the step that runs this record's workflow. Without a log, the record starts afresh if that step runs again. */
  readonly #noteInParent: NoteWrite | undefined;
  readonly #snapshots: StepSnapshot[] = [];
  readonly #names = new Set<string>();
  readonly #failures = new Failures();
  /** The steps that nothing has waited for. */
  readonly #ignored = new Set<Promise<unknown>>();
  /** Given if the record can be parked. */
  #changes: ChangeLog | undefined;
  /** Of the code between the steps. */
  #ownScope: Scope | undefined;
  #isDegraded = false;
  #hasEnded = false;
  #running = 0;
  #onIdle: (() => void) | undefined;

  constructor(
    correlationId: string,
    hooks: RunHooks,
    past: readonly (FinishedStep | FailedStep)[] = [],
    log?: RecordLog,
  ) {
    this.#correlationId = correlationId;
    this.#hooks = hooks;
    this.#pastSteps = past;
    this.#log = log;
    this.#noteInParent = log ? undefined : recordContext.getStore()?.noteWrite;
    this.#writes = log?.writes ?? new PooledWrites();
    this.#sentKeys = log?.sentKeys ?? new SentKeys();
  }

  /** What a letter keeps of the work so far. */
  get work(): RecordWork {
    const steps = [...(this.#past?.finished ?? []), ...this.#snapshots.map(toFinishedStep)];
    const caught = caughtOf([...new Set([...this.#pastSteps, ...this.#failures.steps])]);
    return { steps, caught, writes: this.#writes.notes, sentKeys: this.#sentKeys.notes };
  }

  /** Never rejects. */
  async run<Input, Value>(workflow: Workflow<Input, Value>, record: Input): Promise<RunOutcome<Value>> {
    if (this.#pastSteps.length > 0) this.#past = new PastSteps(this.#pastSteps, record);
    if (this.#hooks.stopping) this.#changes = new ChangeLog(record);
    const scope = this.#newScope('');
    this.#ownScope = scope;
    this.#hooks.activity.inHand++;
    const failures = this.#failures;
    let value: Value | undefined;
    let thrown: RunFailure | undefined;
    try {
      value = await scope.run(() => workflow(record, this.#step as Step));
      scope.throwIfUnfinished();
    } catch (error) {
      thrown = failures.of(scope, error);
    }
    failures.thrown = thrown;
    scope.parks = false;
    // When one of several parallel steps fails, the others and those that follow them must still be recorded as finished.
    const handled = failures.all.length;
    for (let mayGoOn = thrown !== undefined; mayGoOn || this.#running > 0; mayGoOn = false) {
      if (this.#running > 0) await new Promise<void>((resolve) => (this.#onIdle = resolve));
      await nextTurn();
    }
    this.#hooks.activity.inHand--;
    // A step that starts after the record's end must not make it look unfinished.
    this.#log = undefined;
    this.#hasEnded = true;
    // Neither catching an interruption nor leaving a step behind makes a record done.
    thrown ??= failures.all.find(({ wasStopped }, at) => wasStopped || at >= handled);
    if (!thrown && this.#ignored.size > 0)
      await Promise.all(this.#ignored).catch((error) => (thrown = failures.of(scope, error)));
    if (!thrown) {
      const caught = failures.all.map(({ failure }) => failure);
      return { value: value as Value, isDegraded: this.#isDegraded || scope.isDegraded, caught };
    }

    return failures.ofRecord(scope, thrown, !!keylessWriteIn(this.#sentKeys.notes));
  }

  #newScope(step: string): Scope {
    const scope = new Scope(this.#correlationId, this.#hooks.stopping, this.#hooks.activity, this.#writes);
    if (this.#hasEnded) return scope;
    scope.noteWrite = writeNoter(scope, (key) => this.#noteWrite(step, key), this.#noteInParent);
    return scope;
  }

  async #noteWrite(step: string, key: string | undefined): Promise<() => void> {
    const { clock, noteInLetter, onWrite } = this.#hooks;
    onWrite?.();
    if (!this.#hasEnded) return this.#sentKeys.noteWrite(step, key, clock.now());
    await nextTurn();
    await this.parking;
    await noteInLetter!(this.#correlationId, [step, hashOfKey(key), Math.floor(clock.now())]);
    return () => {};
  }

  readonly #step = (name: string, task: StepTask<unknown>, options?: { fallback: unknown }): Promise<unknown> => {
    const step = this.#runStep(name, task, options);
    // After the record's end, nothing else would tell of its failure.
    return this.#hasEnded ? step : new StepPromise(step, this.#ignored);
  };

  async #runStep(name: string, task: StepTask<unknown>, options?: { fallback: unknown }): Promise<unknown> {
    this.#check(name, task, options);
    const past = this.#past?.take(name);
    const { stopping } = this.#hooks;
    const correlationId = this.#correlationId;
    const hasFallback = options !== undefined && 'fallback' in options;
    const outer = this.#scopeAround();
    const scope = this.#newScope(name);
    scope.hasFallback = hasFallback || outer.hasFallback;
    this.#changes?.stepStarted(this.#running === 0);
    this.#running++;
    try {
      const caught = stopping?.aborted || this.#sentKeys.heldBack ? undefined : this.#failures.stepStarted();
      if (caught && this.#log) await Promise.all(caught.map(this.#log.addCaught));
      const ended = past && (await past);
      const fallback = options?.fallback;
      // A function may start steps of its own, so it is a catch: once it has begun, the task's failure must stand.
      const catches = typeof fallback === 'function';
      if (ended && !(catches && 'failure' in ended)) return this.#repeat(ended);
      let failed = ended && 'failure' in ended ? repeatedFailure(ended) : undefined;
      const turn = ended ? undefined : this.#past?.turnToRun();
      if (turn) await turn;
      let value: unknown;
      try {
        if (!failed) {
          this.#throwIfHalted(scope);
          value = await scope.run(() => task(new Info(correlationId, name)));
          scope.throwIfUnfinished(!scope.hasFallback && !!this.#hooks.stopsRun);
        }
      } catch (error) {
        const failure = scope.fail(error, `Step "${name}": `);
        const wasStopped = scope.wasStopped || (!scope.hasFallback && !!this.#hooks.stopsRun?.(failure));
        failed = { error, failure, wasStopped, isOuter: scope.hasFailedStep };
        if (wasStopped || !hasFallback) {
          scope.hasFailed = scope.parks;
          try {
            if (scope.hasWritten && caughtOf(this.#failures.steps).length > 0)
              await this.#sentKeys.noteRepeatable(name);
            if (!wasStopped) await this.#storeFailure(name, failed);
          } finally {
            this.#stepFailed(name, failed);
          }
          throw error;
        }
        if (catches) await this.#storeFailure(name, failed);
      }
      if (failed) {
        const { error, failure } = failed;
        if (catches) this.#failures.fallbackStarted(failed);
        value = catches ? await outer.run(() => fallback(error)) : fallback;
        // The fallback's calls report to the scope around the step.
        outer.throwIfUnfinished();
        scope.degraded();
        this.#hooks.onFallback(correlationId, name, failure);
      }
      scope.parks = false;
      this.#isDegraded ||= scope.isDegraded;
      if (!this.#changes) return value;
      const finished = snapshot(name, value, scope.isDegraded);
      const stored = this.#changes.stepEnded(true, (sets) => {
        if (sets) finished.sets = sets;
        this.#snapshots.push(finished);
        this.#sentKeys.forget(name);
        return this.#log?.addStep(finished);
      });
      if (stored) await stored;
      this.#failures.stepFinished();
      return value;
    } finally {
      scope.parks = false;
      if (--this.#running === 0) this.#onIdle?.();
    }
  }

  #throwIfHalted(scope: Scope): void {
    scope.wasStopped = this.#hooks.stopping?.aborted ?? false;
    if (scope.wasStopped) throw new InterruptedError('The workflow stopped before this step.');
    const { heldBack } = this.#sentKeys;
    if (!heldBack) return;
    scope.gaveUp(heldBack.failure, true);
    throw heldBack;
  }

  /** Gives `failed` its `step`, if the record can be parked. */
  #storeFailure(name: string, failed: StepFailure): Promise<void> | undefined {
    return this.#changes?.stepEnded(false, (sets) => {
      const after = (this.#past?.finished.length ?? 0) + this.#snapshots.length;
      failed.step = { ...failedStep(name, failed.error, failed.failure), after, ...(sets && { sets }) };
      return this.#log?.addFailure?.(failed.step);
    });
  }

  /** To a step around it, this is a call that was given up on, so a stop or a spent quota is not stored as its end. */
  #stepFailed(name: string, failed: StepFailure): void {
    this.#failures.stepFailed(failed);
    this.#names.delete(name);
    const outer = this.#scopeAround();
    if (outer === this.#ownScope) return;
    outer.gaveUp(failed.failure, false);
    outer.hasFailedStep = true;
  }

  /** A queue that records share may start a step in the async context of another record. */
  #scopeAround(): Scope {
    const scope = recordContext.getStore();
    return scope instanceof Scope && scope.correlationId === this.#correlationId ? scope : this.#ownScope!;
  }

  /** Ends a step as it ended before. */
  #repeat(step: FinishedStep | FailedStep): unknown {
    if ('failure' in step) {
      const failed = repeatedFailure(step);
      this.#stepFailed(step.name, failed);
      throw failed.error;
    }
    this.#failures.stepFinished();
    this.#isDegraded ||= step.degraded;
    return restoredValue(step);
  }

  #check(name: string, task: unknown, options: object | undefined): void {
    if (typeof name !== 'string' || name === '') throw invalid('step name', name, 'use text');
    if (typeof task !== 'function')
      throw invalid('step task', typeof task, `pass a function: step("${name}", () => …)`);
    if (options !== undefined) checkKeys(options, ['fallback'], `the options of step "${name}"`);
    if (this.#names.has(name))
      throw invalid('step name', name, 'this record has used it already; in a loop, add the index');
    this.#names.add(name);
  }
}
