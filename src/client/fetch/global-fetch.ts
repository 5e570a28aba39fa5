import type { Input } from './request.js';
import type { Fetch } from './send.js';

/** What some client is handing to the global `fetch` at this moment. */
let sending: Input | undefined;

/** Looks the global up at each attempt, so that a test's or a tracer's replacement is seen. */
export const globalFetch: Fetch = (input, init) => {
  const outer = sending;
  sending = input;
  try {
    return fetch(input, init);
  } finally {
    sending = outer;
  }
};

/** Whether this is an attempt that has come back, because the global `fetch` now leads to a client. */
export const hasComeBack = (input: Input): boolean => sending !== undefined && urlOf(input) === urlOf(sending);

const urlOf = (input: Input): string => Object(input).url ?? `${input}`;
