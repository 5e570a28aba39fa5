import { cloneOf, discard } from '../core/bodies.js';
import { SECOND } from '../core/duration.js';
import { describeError } from '../dead-letters/letter.js';
import { readResponse } from '../wire/read.js';
import type { Reading } from '../wire/reading.js';
import { type Call, spoken } from './call.js';
import type { Addressed } from './credentials.js';
import type { Turn } from './pacing/types.js';
import { withoutQuery } from './secrets.js';
import { lostConnection, type Setback, setbackOf } from './setback.js';
import { transmit } from './transport.js';

/** A longer pause is worth a person's attention. */
const LONG_PAUSE_MS = 10 * SECOND;

/** Sends the request once. Gives the answer if it is final, and else leaves what went wrong in `call.setback`. */
export async function attempt(call: Call, turn: Turn, to: Addressed): Promise<Response | undefined> {
  const { context, request, leash } = call;
  const { counters, clock } = context;
  const mustAbort = leash.deadline < Infinity || (context.deadLetters !== undefined && call.deservesParking);
  counters.attempts++;
  if (call.attempts++ > 0) counters.retries++;
  call.shelved = undefined;
  let response: Response | undefined;
  let reading: Reading;
  try {
    const signal = mustAbort ? leash.flightSignal() : undefined;
    response = await leash.hold(transmit(context.send, request, to, signal), discardBody);
    const read = readResponse(response, clock.now(), request.target.path, request.body);
    reading = read instanceof Promise ? await leash.hold(read) : read;
  } catch (error) {
    discard(response?.body);
    return unanswered(call, turn, withoutQuery(error, to.target));
  }

  const { status } = response;
  const waitMs = turn.answered(status, reading);
  const isFine = status < 400 && !reading.limited;
  const awaitsEarlier = call.mayBeApplied && request.hasIdempotencyKey;
  call.setback = isFine ? undefined : setbackOf(response, reading, awaitsEarlier, clock.now());
  if (call.setback) noteSetback(call, call.setback);
  else context.retry.succeeded(request.target.origin);
  if (waitMs > 0) {
    const level = waitMs > LONG_PAUSE_MS ? 'warn' : 'info';
    call.report(level, 'paused', `calls are paused for ${spoken(waitMs)}`, { waitMs, status });
  }
  if (call.setback) return undefined;
  if (context.settle && response.ok) settle(call, turn, cloneOf(response));
  return response;
}

const discardBody = (response: Response): void => discard(response.body);

function unanswered(call: Call, turn: Turn, error: unknown): undefined {
  try {
    call.request.toRequest();
  } catch (wrongUsage) {
    // Nothing was sent, and no retry can help.
    turn.unused();
    throw wrongUsage;
  }
  turn.failed();
  call.setback = lostConnection(error, call.context.clock.now());
  if (call.request.signal?.aborted) {
    call.mayBeApplied = true;
    throw call.request.signal.reason;
  }
  noteSetback(call, call.setback);
}

function noteSetback(call: Call, { limited, mayBeApplied, text, retryAfterMs }: Setback): void {
  call.mayBeApplied ||= mayBeApplied;
  call.request.recording?.hold();
  if (limited) {
    call.context.counters.refused++;
    call.report('info', 'refused', retryAfterMs ? `${text}, asked to wait ${spoken(retryAfterMs)}` : text);
  } else {
    call.context.retry.failed(call.request.target.origin);
  }
}

async function settle(call: Call, turn: Turn, copy: Response): Promise<void> {
  try {
    const actual = await call.context.settle!(copy);
    if (actual !== undefined) await turn.settle(actual);
  } catch (error) {
    const reason = describeError(error);
    call.report('warn', 'settle-failed', `settle threw ${reason}`, { reason, status: copy.status });
  } finally {
    discard(copy.body);
  }
}
