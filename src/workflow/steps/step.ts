export interface StepInfo {
  readonly correlationId: string;
  /** For an `Idempotency-Key` header: unique to this record and step, and the same on replay. */
  readonly idempotencyKey: string;
}

export type StepTask<Value> = (info: StepInfo) => Value | PromiseLike<Value>;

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

export class Info implements StepInfo {
  readonly correlationId: string;
  readonly #name: string;

  constructor(correlationId: string, name: string) {
    this.correlationId = correlationId;
    this.#name = name;
  }

  get idempotencyKey(): string {
    return `${this.correlationId}-${encodeURIComponent(this.#name.replace(/\p{Cs}/gu, escaped))}`;
  }
}

/** Half of a character, as `slice` leaves of an emoji, makes `encodeURIComponent` throw. */
const escaped = (half: string): string => JSON.stringify(half);
