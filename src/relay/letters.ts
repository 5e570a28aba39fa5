import { createHash } from 'node:crypto';
import type { Call } from '../client/delivery/call.js';
import { noteLaterWrite } from '../client/giving-up/overtaking.js';
import { park } from '../client/giving-up/parking.js';
import { withheldFrom } from '../client/giving-up/withheld.js';
import { tellingHeaders } from '../client/secrets.js';
import type { Failure } from '../core/record-context.js';
import { type DeadLetter, MICROSECONDS_PER_MS } from '../dead-letters/letter.js';
import type { RelayRequest } from './outgoing/request.js';

// Unlike a client's, the relay's letters come from callers that have their own keys and their own retries.

type RelayCall = Call<RelayRequest>;

/** 128 bits in hex. */
const TARGET_LENGTH = 32;

/** Parks a call so that a replay must bring its caller's key, and a later retry by its caller replaces the letter. */
export async function parkRelayed(call: RelayCall, failure: Failure): Promise<string | undefined> {
  const target = targetOfPost(call);
  // Only a call that arrives after this moment can be the retry of this one.
  const asPost = target && { target, madeAt: Math.round(call.clock.now() * MICROSECONDS_PER_MS) };
  // A pool replaces the caller's key.
  const withheld = !call.route && withheldFrom(call.request, call.correlationId, true);
  const completed = (letter: DeadLetter): DeadLetter => ({
    ...letter,
    ...asPost,
    request: { ...letter.request!, ...(withheld && { withheld }) },
  });
  const id = await park(call, failure, completed, 'warn');
  if (id) replaceEarlierCopies(call);
  return id;
}

/** For a call that is parked, or may have been carried out. A replay leaves its earlier copies for a person. */
export function replaceEarlierCopies(call: RelayCall): void {
  const target = call.context.deadLetters && targetOfPost(call);
  if (!target) return;
  const madeAt = Math.round(call.request.caller.arrivedAt * MICROSECONDS_PER_MS);
  noteLaterWrite(call, { target, madeAt, method: call.method, body: undefined });
}

/** What is the same in each copy of a POST that is not safe to repeat. */
function targetOfPost({ method, request, options, isIdempotent }: RelayCall): string | undefined {
  if (method !== 'POST' || !request.isComplete || isIdempotent) return undefined;
  return createHash('sha256')
    .update(JSON.stringify([options.key, request.target.href, tellingHeaders(request.headers)]))
    .update(request.content ?? '')
    .digest('hex')
    .slice(0, TARGET_LENGTH);
}
