import { type AsyncContext, createAsyncContext } from './async-context.js';

/** What a workflow and the clients that its steps call tell each other about the record in hand. */
export interface RecordContext {
  /** Shared by all of the record's calls. */
  readonly correlationId: string;
  /** A client calls this instead of parking the request, since the workflow parks the record. */
  gaveUp(failure: { status?: number; attempts: number; retryAfterMs: number | null; uncertain: boolean }): void;
}

export const recordContext: AsyncContext<RecordContext> = createAsyncContext();
