import { PooledWrites } from '../../core/async/pooled-writes.js';
import { invalid } from '../../core/errors.js';
import { checkKeys } from '../../core/options.js';
import { type Failure, type RunActivity, recordContext } from '../../core/record-context.js';
import type { FinishedStep, Work } from '../../dead-letters/letter.js';
import { type FailedStep, failedStep, nextTurn, PastSteps, restoredError } from './past-steps.js';
import { applyChanges, type Change } from './record-changes.js';
import { InterruptedError, Scope } from './scope.js';
import { keylessWriteIn, SentKeys, UncertainWriteError } from './sent-keys.js';
import { restoredValue, type StepSnapshot, snapshot, toFinishedStep, watchRecord } from './step-values.js';

export interface StepInfo {
  readonly correlationId: string;
  /** For an `Idempotency-Key` header: unique to this record and step, and the same on replay. */
  readonly idempotencyKey: string;
}

type StepTask<Value> = (info: StepInfo) => Value | PromiseLike<Value>;

/** Runs one part of a record's work, unless it finished before a replay. Each step of a record has its own name. */
export interface Step {
  <Value>(name: string, task: StepTask<Value>): Promise<Value>;
  /** If the task fails, `fallback` (or what it returns, if it is a function) answers, and the record is degraded. */
  <Value, Fallback>(
    name: string,
    task: StepTask<Value>,
    options: { fallback: ((error: unknown) => Fallback | PromiseLike<Fallback>) | Fallback },
  ): Promise<Value | Fallback>;
}

export type Workflow<Input, Value> = (record: Input, step: Step) => Value | PromiseLike<Value>;

export interface RunHooks {
  /** Given when the record can be parked. No step starts once it has aborted. */
  stopping: AbortSignal | undefined;
  onFallback(correlationId: string, step: string, failure: Failure): void;
  activity: RunActivity;
}

/** Stores a record's work as it goes, in a replay or a journalled run. */
export interface RecordLog {
  readonly writes: PooledWrites;
  readonly sentKeys: SentKeys;
  addStep(step: StepSnapshot): Promise<void>;
  addFailure?(step: FailedStep): Promise<void>;
}

export type RecordWork = Pick<Work, 'steps' | 'writes' | 'sentKeys'>;

export interface RunFailure {
  failure: Failure;
  error: unknown;
  /** Some of the work was left undone because the workflow is stopping. */
  wasStopped?: boolean;
}

export type RunOutcome<Value> = { failure?: undefined; value: Value; isDegraded: boolean } | RunFailure;

/** One record's way through a workflow. */
export class RecordRun {
  readonly #writes: PooledWrites;
  readonly #sentKeys: SentKeys;
  readonly #correlationId: string;
  readonly #hooks: RunHooks;
  readonly #past: PastSteps | undefined;
  #log: RecordLog | undefined;
  readonly #snapshots: StepSnapshot[] = [];
  readonly #names = new Set<string>();
  readonly #failures: RunFailure[] = [];
  #record: unknown;
  /** Of the code between the steps. */
  #ownScope: Scope | undefined;
  #isDegraded = false;
  #hasEnded = false;
  #running = 0;
  /** How many steps have started while one that is not around them was running. */
  #overlaps = 0;
  #onIdle: (() => void) | undefined;

  constructor(
    correlationId: string,
    hooks: RunHooks,
    past: readonly (FinishedStep | FailedStep)[] = [],
    log?: RecordLog,
  ) {
    this.#correlationId = correlationId;
    this.#hooks = hooks;
    this.#past = past.length > 0 ? new PastSteps(past) : undefined;
    this.#log = log;
    this.#writes = log?.writes ?? new PooledWrites();
    this.#sentKeys = log?.sentKeys ?? new SentKeys();
  }

  /** What a letter keeps of the work so far. */
  get work(): RecordWork {
    const steps = [...(this.#past?.finished ?? []), ...this.#snapshots.map(toFinishedStep)];
    return { steps, writes: this.#writes.notes, sentKeys: this.#sentKeys.notes };
  }

  /** Never rejects. */
  async run<Input, Value>(workflow: Workflow<Input, Value>, record: Input): Promise<RunOutcome<Value>> {
    this.#record = record;
    const scope = this.#newScope('');
    this.#ownScope = scope;
    this.#hooks.activity.inHand++;
    let value: Value | undefined;
    let thrown: RunFailure | undefined;
    try {
      value = await recordContext.run(scope, () => workflow(record, this.#step as Step));
      scope.throwIfUnfinished();
    } catch (error) {
      thrown = this.#failures.find((step) => step.error === error) ?? this.#ownFailure(scope, error);
    }
    scope.parks = false;
    // When one of several parallel steps fails, the others and those that follow them must still be recorded as finished.
    const handled = this.#failures.length;
    for (let mayGoOn = thrown !== undefined; mayGoOn || this.#running > 0; mayGoOn = false) {
      if (this.#running > 0) await new Promise<void>((resolve) => (this.#onIdle = resolve));
      await nextTurn();
    }
    this.#hooks.activity.inHand--;
    // A step that starts after the record's end must not make it look unfinished.
    this.#log = undefined;
    this.#hasEnded = true;
    // Neither catching an interruption nor leaving a step behind makes a record done.
    thrown ??= this.#failures.find(({ wasStopped }, at) => wasStopped || at >= handled);
    if (!thrown) return { value: value as Value, isDegraded: this.#isDegraded || scope.isDegraded };

    const failures = [thrown, ...this.#failures];
    const { error, failure } = failures.find(({ failure }) => failure.cause !== 'interrupted') ?? thrown;
    const uncertain = failures.some(({ failure }) => failure.uncertain) || !!keylessWriteIn(this.#sentKeys.notes);
    const longestWaitMs = Math.max(...failures.map(({ failure }) => failure.retryAfterMs ?? -1));
    const retryAfterMs = longestWaitMs < 0 ? null : longestWaitMs;
    const wasStopped = scope.wasStopped || failures.some(({ wasStopped }) => wasStopped);
    return { error, failure: { ...failure, uncertain, retryAfterMs }, wasStopped };
  }

  #newScope(step: string): Scope {
    const scope = new Scope(this.#correlationId, this.#hooks.stopping, this.#hooks.activity, this.#writes);
    if (!scope.parks || this.#hasEnded) return scope;
    const refused = (error: unknown): never => {
      // As an interruption, it is hidden by neither a fallback nor a `catch`.
      if (error instanceof UncertainWriteError) scope.gaveUp(error.failure, true);
      throw error;
    };
    // A call that outlasts its step is no longer the record's, whose entries may be gone by then.
    scope.noteWrite = (key) =>
      scope.parks
        ? this.#sentKeys.noteWrite(step, key).then((withdraw) => () => scope.parks && withdraw(), refused)
        : undefined;
    return scope;
  }

  /** For an error that no step threw. One that wraps a step's error keeps that step's cause. */
  #ownFailure(scope: Scope, error: unknown): RunFailure {
    const own = scope.fail(error, '');
    const last = own.cause || own.status ? undefined : this.#failures.at(-1)?.failure;
    return { error, failure: { ...own, ...last, reason: own.reason, uncertain: own.uncertain } };
  }

  readonly #step = async (name: string, task: StepTask<unknown>, options?: { fallback: unknown }): Promise<unknown> => {
    this.#check(name, task, options);
    const past = this.#past?.take(name);
    const { stopping } = this.#hooks;
    const correlationId = this.#correlationId;
    const scope = this.#newScope(name);
    const isAlone = this.#enter(scope);
    try {
      if (past) return this.#repeat(await past);
      const changes = stopping && watchRecord(this.#record, isAlone);
      let value: unknown;
      try {
        scope.wasStopped = stopping?.aborted ?? false;
        if (scope.wasStopped) throw new InterruptedError('The workflow stopped before this step.');
        value = await recordContext.run(scope, () => task(new Info(correlationId, name)));
        scope.throwIfUnfinished();
      } catch (error) {
        const failure = scope.fail(error, `Step "${name}": `);
        const { wasStopped } = scope;
        if (wasStopped || !options || !('fallback' in options)) {
          this.#stepFailed(name, { error, failure, wasStopped });
          if (!wasStopped) await this.#log?.addFailure?.(failedStep(name, error, failure, changes?.()));
          throw error;
        }
        value = typeof options.fallback === 'function' ? await options.fallback(error) : options.fallback;
        scope.degraded();
        this.#hooks.onFallback(correlationId, name, failure);
      }
      scope.parks = false;
      this.#isDegraded ||= scope.isDegraded;
      const sets = changes?.();
      if (stopping) this.#snapshots.push({ ...snapshot(name, value, scope.isDegraded), ...(sets && { sets }) });
      this.#sentKeys.forget(name);
      if (this.#log) await this.#log.addStep(this.#snapshots.at(-1)!);
      return value;
    } finally {
      scope.parks = false;
      if (--this.#running === 0) this.#onIdle?.();
    }
  };

  /** Counts a step as running. The function tells whether no steps have run side by side since. */
  #enter(scope: Scope): () => boolean {
    const outer = recordContext.getStore();
    scope.depth = (outer instanceof Scope ? outer.depth : 0) + 1;
    const overlaps = this.#overlaps;
    if (++this.#running > scope.depth) this.#overlaps++;
    return () => this.#overlaps === overlaps;
  }

  /** To a step around it, this is a call that was given up on, so a stop or a spent quota is not stored as its end. */
  #stepFailed(name: string, failed: RunFailure): void {
    this.#failures.push(failed);
    this.#names.delete(name);
    const outer = recordContext.getStore();
    if (outer !== this.#ownScope) outer?.gaveUp(failed.failure, false);
  }

  /** Ends a step as it ended before. */
  #repeat(step: FinishedStep | FailedStep): unknown {
    const sets = 'failure' in step ? step.sets && toFinishedStep(step.sets) : step.sets;
    if (sets) applyChanges(this.#record, restoredValue({ ...sets, name: step.name }) as Change[]);
    if ('failure' in step) {
      const error = restoredError(step);
      this.#stepFailed(step.name, { error, failure: step.failure });
      throw error;
    }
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

class Info implements StepInfo {
  readonly correlationId: string;
  readonly #name: string;

  constructor(correlationId: string, name: string) {
    this.correlationId = correlationId;
    this.#name = name;
  }

  get idempotencyKey(): string {
    return `${this.correlationId}-${encodeURIComponent(this.#name)}`;
  }
}
