/** How a call went. */
export interface Outcome {
  correlationId: string;
  /** How often the request was sent. */
  attempts: number;
  /** The time spent in line and between attempts. */
  waitedMs: number;
  source: 'network' | 'stale' | 'fallback';
  /** The age of a stale answer. */
  ageMs?: number;
  /** Set if the write was parked. */
  deadLetterId?: string;
}

const outcomes = new WeakMap<object, Outcome>();

/** How the call went that gave this response, or was given up on with this error. Undefined for anything else. */
export function outcomeOf(responseOrError: unknown): Outcome | undefined {
  return outcomes.get(responseOrError as object);
}

export function withOutcome<Result>(result: Result, outcome: Outcome): Result {
  if (typeof result === 'object' && result !== null) outcomes.set(result, outcome);
  return result;
}
