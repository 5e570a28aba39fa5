import { nextTurn } from './past-steps.js';
import { type Change, watchChanges } from './record-changes.js';
import { copyOf, type StepSnapshot, snapshot } from './step-values.js';

type Store = (sets: StepSnapshot | undefined) => Promise<void> | undefined;

/**
 * Keeps one history of a record. Nothing can tell which of several steps made a change, so each step's end stores all
 * that has changed since the end before. A replay makes these changes in the same order, and so has the same record at
 * each end. What changes while no step runs is left out, since a replay runs that code again.
 */
export class ChangeLog {
  readonly #record: unknown;
  #changesSoFar: () => Change[] = () => [];
  #unstored: Change[] = [];
  #hasOverlap = false;
  /** Resolves once the steps that have ended are stored, and the code that awaited them has run. */
  #settled: Promise<void> | undefined;

  constructor(record: unknown) {
    this.#record = record;
  }

  stepStarted(isOnlyStep: boolean): void {
    this.#hasOverlap = !isOnlyStep;
    if (isOnlyStep) {
      this.#changesSoFar = watchChanges(this.#record);
      this.#unstored = [];
      this.#settled = undefined;
    } else this.#note();
  }

  /** Has `store` keep the changes with a step's end. A letter keeps no failed step, so the next end repeats those. */
  stepEnded(isFinished: boolean, store: Store): Promise<void> | undefined {
    if (!this.#hasOverlap) return store(setsOf([...this.#unstored, ...this.#changesSoFar()]));
    const storeNow = (): Promise<void> | undefined => {
      const sets = setsOf(this.#unstored);
      if (isFinished) this.#unstored = [];
      return store(sets);
    };
    this.#note();
    // In a replay, the code after each earlier step has run by now. Changes stored before that would undo its work.
    const earlier = this.#settled;
    const stored = earlier && this.#unstored.length > 0 ? earlier.then(this.#note).then(storeNow) : storeNow();
    // Steps of one commit end in turn, or the step after one would seem to act on another's failure.
    // Noted before and after that code, so that its changes and a step's cannot cancel out.
    const ended = Promise.all([stored, earlier]).then(this.#note);
    this.#settled = Promise.allSettled([earlier, ended]).then(nextTurn).then(this.#note);
    return ended;
  }

  readonly #note = (): void => {
    const changes = this.#changesSoFar();
    for (const change of changes) this.#unstored.push(copyIfStorable(change));
    if (changes.length > 0) this.#changesSoFar = watchChanges(this.#record);
  };
}

const setsOf = (changes: Change[]): StepSnapshot | undefined =>
  changes.length > 0 ? snapshot('', changes, false) : undefined;

function copyIfStorable(change: Change): Change {
  try {
    return copyOf(change) as Change;
  } catch {
    // Its snapshot will say what is missing.
    return change;
  }
}
