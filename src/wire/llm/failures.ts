import { parseObject } from './request.js';

// A provider that fails after it has sent the status 200 can say so only in the body.

/** After these statuses the model may have worked on, unseen. */
export const TIMEOUTS: readonly number[] = [408, 504, 524];

const FAILED_TYPES: readonly unknown[] = ['error', 'response.failed'];
/** Spares nearly every event from being parsed. */
const MAY_FAIL = /"error"(?!\s*:\s*null)|"response\.failed"/;

/** Whether an event's data is an error, in whatever order its members come. A deeper `error` is the model's or a tool's. */
export function isFailure(data: string): boolean {
  const event = MAY_FAIL.test(data) ? parseObject(data) : undefined;
  return event !== undefined && (Boolean(event.error) || FAILED_TYPES.includes(event.type));
}

/** Whether the end of a stream is an error in plain JSON, outside any event, as Gemini sends it. */
export function failsAfterEvents(tail: string): boolean {
  const start = tail.lastIndexOf('\n{');
  return start >= 0 && isFailure(tail.slice(start));
}

/**
 * Whether a JSON answer holds only an error, with the status that it would have had as its `code`, as OpenRouter's does.
 * An error without one may be the application's own, after the model has answered.
 */
export function isFailureWithStatus(json: string): boolean {
  const answer = MAY_FAIL.test(json) ? parseObject(json) : undefined;
  const { code } = Object(answer?.error);
  return typeof code === 'number' && code >= 400 && code < 600 && !TIMEOUTS.includes(code) && !answer?.choices;
}
