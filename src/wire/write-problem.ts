const TITLES = {
  400: 'Bad Request',
  413: 'Content Too Large',
  429: 'Too Many Requests',
  500: 'Internal Server Error',
  503: 'Service Unavailable',
} as const;

export type ProblemStatus = keyof typeof TITLES;

export const PROBLEM_TYPE = 'application/problem+json';

/** The headers of every problem, as names and values by turns. */
export const PROBLEM_HEADERS = ['Cache-Control', 'no-store', 'Content-Type', PROBLEM_TYPE] as const;

/** An RFC 9457 problem as JSON text. `retryAfter` repeats the header, in seconds, for code that sees only the body. */
export function writeProblem(status: ProblemStatus, detail: string, retryAfter?: number): string {
  const wait = retryAfter === undefined ? '' : `,"retryAfter":${retryAfter}`;
  return `{"type":"about:blank","title":"${TITLES[status]}","status":${status},"detail":${JSON.stringify(detail)}${wait}}`;
}
