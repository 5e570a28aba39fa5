import type { Failure } from '../../core/record-context.js';
import type { LaterWrite } from '../../dead-letters/later-writes.js';
import { type DeadLetter, describeError } from '../../dead-letters/letter.js';
import { isBatch, textOf } from '../../dead-letters/overwrites.js';
import type { DeadLetterStore } from '../../dead-letters/store.js';
import type { HttpCall } from '../fetch/request.js';
import { targetOf } from './parking.js';

// A write that succeeds overtakes the older letters for its record, and a replay leaves those for a person.

/** A longer body is not kept for comparing, and is taken to have changed every field. */
const LONGEST_COMPARED = 16 * 1024;

const OVERTAKEN = 'a later write to this URL has succeeded, and a replay could overwrite that';
const SENT_AGAIN = 'its caller has since sent the same POST again, and that was parked or may have been carried out';

/** Has `deliver` tell the store which records its calls are under way to. */
export function trackingWrites<Call extends HttpCall, Result>(
  deliver: (call: Call) => Promise<Result>,
): (call: Call) => Promise<Result> {
  return (call) => {
    const writes = call.context.deadLetters?.laterWrites;
    const target = writes && targetOf(call);
    if (!target) return deliver(call);
    const result = deliver(call);
    writes.begin(target);
    return result.finally(() => writes.end(target));
  };
}

/** Tells the store of a call that has ended, if it has written to one record. The call does not wait for the store. */
export function noteIfWritten(call: HttpCall, status: number | undefined): void {
  const { madeAt, request } = call;
  if (madeAt === undefined || !isCarriedOut(call, status)) return;
  const target = targetOf(call);
  if (target === undefined) return;
  const { method, content } = request;
  const body = content && content.length <= LONGEST_COMPARED ? textOf(content) : undefined;
  noteLaterWrite(call, { target, madeAt, method, body });
}

export function noteLaterWrite({ context }: HttpCall, write: LaterWrite): void {
  context.deadLetters!.laterWrites?.note(write, (error) => {
    const reason = describeError(error);
    context.report('warn', { type: 'store-down', reason }, `a replay may overwrite newer writes. ${reason}`);
  });
}

/** A DELETE that finds nothing counts, since a parked PUT would bring the record back. */
function isCarriedOut({ request }: HttpCall, status = 0): boolean {
  if (request.followUpMethod !== undefined || (status >= 200 && status < 300)) return true;
  return request.method === 'DELETE' && (status === 404 || status === 410);
}

/** Why a letter's next attempt may not leave, if it may not. */
export type Objection = Pick<Failure, 'cause' | 'reason'>;

/** Asked before each attempt, since a replay may wait and retry for long while the API comes back. */
export async function objectionTo(letter: DeadLetter, store: DeadLetterStore): Promise<Objection | undefined> {
  // Only a person replays a letter that has been called superseded. Being uncertain does not show that.
  if (!letter.target || [letter, ...letter.history].some(({ cause }) => cause === 'superseded')) return undefined;
  try {
    // A write may end or begin while the store is asked.
    const wasUnderWay = store.laterWrites?.isUnderWay(letter.target);
    if (await store.laterWrites?.isOvertaken(letter))
      return { cause: 'superseded', reason: letter.request!.method === 'POST' ? SENT_AGAIN : OVERTAKEN };
    const isRaced = (wasUnderWay || store.laterWrites?.isUnderWay(letter.target)) && !isBatch(letter.request!);
    return isRaced ? { cause: 'interrupted', reason: 'another write to this URL is under way' } : undefined;
  } catch (error) {
    return { cause: 'interrupted', reason: describeError(error) };
  }
}
