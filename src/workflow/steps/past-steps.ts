import type { Failure } from '../../core/record-context.js';
import type { CaughtStep, FinishedStep, Work } from '../../dead-letters/letter.js';
import { withoutSecrets } from './error-secrets.js';
import { applyChanges, type Change } from './record-changes.js';
import { restoredValue, type StepSnapshot, snapshot, toFinishedStep } from './step-values.js';

/** A step that threw. The workflow may have caught that and acted on it, so it throws again. */
export interface FailedStep extends CaughtStep {
  /** Whether another step has started since. Only then does it throw in a replay too. */
  isCaught?: boolean;
  /** The fields of what was thrown, or that itself if it is no object. */
  error: StepSnapshot;
  /** What the step had changed in the record by then. */
  sets?: StepSnapshot | undefined;
}

export const finishedOf = (steps: readonly (FinishedStep | FailedStep)[]): FinishedStep[] =>
  steps.filter((step): step is FinishedStep => !('failure' in step));

export const caughtOf = (steps: readonly (FinishedStep | FailedStep)[]): CaughtStep[] =>
  steps.filter((step): step is FailedStep => 'failure' in step && step.isCaught === true);

/** A letter's steps, in the order in which they ended. */
export function endsOf({ steps = [], caught = [] }: Pick<Work, 'steps' | 'caught'>): (FinishedStep | FailedStep)[] {
  const failed = (caught as FailedStep[]).map((step) => ({ step, place: step.after }));
  const ends = [...failed, ...steps.map((step, place) => ({ step, place }))];
  return ends.sort((a, b) => a.place - b.place).map(({ step }) => step);
}

/** How many causes of an error are kept. An SDK's error wraps `fetch`'s, which wraps the socket's. */
const DEEPEST_CAUSE = 3;

/** Spreading misses what a class has as getters, and `cause`. */
function fieldsOf(error: unknown, depth = 0): unknown {
  if (Object(error) !== error) return error;
  const { name, message, code, cause, ...own } = error as Record<string, unknown>;
  const named = { name, message, code, cause: depth < DEEPEST_CAUSE ? fieldsOf(cause, depth + 1) : undefined };
  return { ...own, ...Object.fromEntries(Object.entries(named).filter(([, value]) => value !== undefined)) };
}

export function failedStep(name: string, error: unknown, failure: Failure): Omit<FailedStep, 'after'> {
  let fields: unknown;
  try {
    fields = withoutSecrets(fieldsOf(error));
  } catch {
    fields = { message: failure.reason };
  }
  return { name, failure, error: snapshot(name, fields, false) };
}

export function restoredError({ error }: FailedStep): unknown {
  const fields = error.json === undefined ? { message: error.unstored } : restoredValue(toFinishedStep(error));
  return Object(fields) === fields ? Object.assign(new Error(), fields) : fields;
}

/** Workers may have no `process`. */
const afterPromises: (task: () => void) => unknown = globalThis.process?.nextTick ?? setTimeout;

/** Resolves once every promise that is settled has had its effect, and before any timer, so a manual clock stands still. */
export const nextTurn = (): Promise<void> => new Promise((resolve) => queueMicrotask(() => afterPromises(resolve)));

/** How a record's steps ended before this replay or start. */
export class PastSteps {
  readonly finished: FinishedStep[];
  readonly #byName = new Map<string, { step: FinishedStep | FailedStep; order: number }[]>();
  readonly #waiting: { order: number; answer(): void }[] = [];
  #isSorted = true;
  readonly #record: unknown;
  /** The changes to the record that have yet to be made again, with the next one last. */
  readonly #changes: { sets: FinishedStep; order: number }[] = [];
  #nextOrder: number;

  /** `steps` are in the order in which they ended. */
  constructor(steps: readonly (FinishedStep | FailedStep)[], record: unknown) {
    this.finished = finishedOf(steps);
    this.#record = record;
    this.#nextOrder = steps.length;
    for (const [order, step] of steps.entries()) {
      // A step that failed and was tried again until it finished is finished.
      const earlier = 'failure' in step ? (this.#byName.get(step.name) ?? []) : [];
      this.#byName.set(step.name, [...earlier, { step, order }]);
      const sets = 'failure' in step ? step.sets && toFinishedStep(step.sets) : step.sets;
      if (sets) this.#changes.push({ sets: { ...sets, name: step.name }, order });
    }
    this.#changes.reverse();
  }

  /**
   * The next end of this step, if it has one. Steps answer in the order in which they ended, so a race keeps its winner,
   * and each finds the record as it was then.
   */
  take(name: string): Promise<FinishedStep | FailedStep> | undefined {
    const past = this.#byName.get(name)?.shift();
    if (!past) return undefined;
    return this.#turn(past.order).then(() => {
      // Also those of steps that are not asked for, as the ones inside a finished step are not.
      while ((this.#changes.at(-1)?.order ?? Infinity) <= past.order) {
        applyChanges(this.#record, restoredValue(this.#changes.pop()!.sets) as Change[]);
      }
      return past.step;
    });
  }

  /** A step that has to run comes after those that answer, whose changes to the record would overwrite its own. */
  turnToRun(): Promise<void> | undefined {
    return this.#changes.length > 0 ? this.#turn(this.#nextOrder++) : undefined;
  }

  #turn(order: number): Promise<void> {
    return new Promise((answer) => {
      this.#isSorted = false;
      if (this.#waiting.push({ order, answer }) === 1) this.#answerInOrder();
    });
  }

  async #answerInOrder(): Promise<void> {
    while (this.#waiting.length > 0) {
      await nextTurn();
      if (!this.#isSorted) this.#waiting.sort((a, b) => b.order - a.order);
      this.#isSorted = true;
      this.#waiting.pop()!.answer();
    }
  }
}
