export { ConfigError, RateLimitError, StoreError } from '../core/errors.js';
export type { LetterFilter } from '../dead-letters/filter.js';
export type { DeadLetter } from '../dead-letters/letter.js';
export type { ReplayOptions } from '../dead-letters/replay.js';
export type { DeadLetterStore } from '../dead-letters/store.js';
export { type Batcher, createBatcher } from '../workflow/batch/batcher.js';
export type { BatcherOptions, Send } from '../workflow/batch/options.js';
export { type BatchResults, throttled } from '../workflow/batch/results.js';
export type { Step, StepInfo, Workflow } from '../workflow/record-run.js';
export { googleBatch } from '../workflow/senders/google.js';
export { salesforceComposite } from '../workflow/senders/salesforce.js';
export { BatchError, type SenderOptions, type Subrequest, type Subresponse } from '../workflow/senders/subrequest.js';
export {
  replayWorkflow,
  runWorkflow,
  type WorkflowEvent,
  type WorkflowOptions,
  type WorkflowResult,
} from '../workflow/workflow.js';
