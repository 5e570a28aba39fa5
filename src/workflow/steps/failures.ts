import type { Failure } from '../../core/record-context.js';
import { type CaughtStep, statedWaitOf } from '../../dead-letters/letter.js';
import { type FailedStep, restoredError } from './past-steps.js';
import type { Scope } from './scope.js';

export interface RunFailure {
  failure: Failure;
  error: unknown;
  /** Some of the work was left undone because the workflow is stopping. */
  wasStopped?: boolean;
  /** No step has failed but those that later steps followed, so a replay has no step to try. */
  isDeadEnd?: boolean;
}

export interface StepFailure extends RunFailure {
  /** Given if it can be stored. */
  step?: FailedStep | undefined;
  /** A step inside it failed, and it may only have passed that on. */
  isOuter?: boolean;
}

export function repeatedFailure(step: FailedStep): StepFailure {
  return { error: restoredError(step), failure: step.failure, step };
}

/** The failures of one record's steps, and which of them the workflow has gone on from. */
export class Failures {
  readonly all: StepFailure[] = [];
  /** What can be stored of those, and of the failures that a fallback took. */
  readonly steps: FailedStep[] = [];
  /** What the workflow threw. */
  thrown: RunFailure | undefined;
  /** Those that no step has followed yet. */
  #open: StepFailure[] = [];
  /** The end of the step that ended last, if that failed. */
  #lastEnd: StepFailure | undefined;

  stepFailed(failed: StepFailure): void {
    this.all.push(failed);
    this.#mayBeFollowed(failed);
  }

  /** The record does not fail for it, but the fallback's steps act on it. */
  fallbackStarted(failed: StepFailure): void {
    this.#mayBeFollowed(failed);
  }

  #mayBeFollowed(failed: StepFailure): void {
    if (failed.step) this.steps.push(failed.step);
    if (failed.step && !failed.step.isCaught) this.#open.push(failed);
    this.#lastEnd = failed;
  }

  stepFinished(): void {
    this.#lastEnd = undefined;
  }

  /**
   * Marks and gives the failures that a step which starts now may be acting on. Once the workflow has thrown, only its
   * parallel branches go on, each from the step that has just ended.
   */
  stepStarted(): CaughtStep[] | undefined {
    if (this.#open.length === 0) return undefined;
    const { thrown } = this;
    const isFollowed = ({ error }: StepFailure): boolean =>
      !thrown || (this.#lastEnd !== undefined && error === this.#lastEnd.error && error !== thrown.error);
    const followed = this.#open.filter(isFollowed);
    this.#open = this.#open.filter((failed) => !isFollowed(failed));
    return followed.map(({ step }) => Object.assign(step!, { isCaught: true }));
  }

  /** An error that wraps a step's error keeps that step's cause. */
  of(scope: Scope, error: unknown): RunFailure {
    const ofStep = this.all.find((step) => step.error === error);
    if (ofStep) return ofStep;
    const own = scope.fail(error, '');
    const last = own.cause || own.status ? undefined : this.all.at(-1)?.failure;
    return { error, failure: { ...own, ...last, reason: own.reason, uncertain: own.uncertain } };
  }

  /** The record's failure, which takes in those of its steps. `scope` is that of the code between the steps. */
  ofRecord(scope: Scope, thrown: RunFailure, hasKeylessWrite: boolean): RunFailure {
    const failures = [thrown, ...this.all];
    const { error, failure } = failures.find(({ failure }) => failure.cause !== 'interrupted') ?? thrown;
    const uncertain =
      hasKeylessWrite || !!scope.relayed?.hasParked || failures.some(({ failure }) => failure.uncertain);
    const longestWaitMs = Math.max(...failures.map(({ failure }) => statedWaitOf(failure) ?? -1));
    const retryAfterMs = longestWaitMs < 0 ? null : longestWaitMs;
    const wasStopped = scope.wasStopped || failures.some(({ wasStopped }) => wasStopped);
    const isDeadEnd = !wasStopped && !scope.failure && this.all.every(({ step, isOuter }) => step?.isCaught || isOuter);
    const { isWaitGuessed, ...rest } = failure;
    return { error, failure: { ...rest, uncertain, retryAfterMs }, wasStopped, isDeadEnd };
  }
}
