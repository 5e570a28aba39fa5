import { ignoreFailure } from '../../core/async/awaitable.js';
import { digest } from '../../core/digest.js';
import { isGraphqlRead } from '../../wire/graphql.js';
import type { Head } from '../../wire/reading.js';
import { renewsToken } from '../secrets.js';
import { attempt } from './attempt.js';
import type { Call, Sendable } from './call.js';
import { FailedAttempt, failureOfLeftMember } from './failure.js';
import type { Transport } from './transport.js';
import type { Ready } from './turn.js';

/** Names a record's keyed write to a pool, whichever member it goes to. */
function pooledWriteOf(call: Call): string | undefined {
  const { route, request, parent, context } = call;
  if (!route || !parent?.writes || call.isIdempotentAnywhere || !call.isIdempotent) return undefined;
  const path = `${request.origin}${request.path}`.slice(route.baseUrl.length);
  return digest(`${context.name} ${path} ${request.idempotencyKey}`);
}

/** Sends a write that its record has made before to the same account. Throws if its member has left the pool. */
export function keepToEarlierAccount(call: Call): void {
  const write = pooledWriteOf(call);
  const member = write && call.parent!.writes!.memberOf(write);
  if (!member || call.resumeAt(member) || call.parent!.writes!.mayRepeat) return;
  const failure = failureOfLeftMember(call, member);
  call.parent!.gaveUp!(failure, true);
  throw new Error(`A write was not sent: ${failure.reason}.`);
}

/** Resolves once the member of a record's keyed write is noted, with the function that withdraws the note. */
function noteMember(call: Call): Promise<() => void> | undefined {
  const write = pooledWriteOf(call);
  if (write === undefined) return undefined;
  const { parent, route } = call;
  const { name } = route!.member!.spec;
  const earlier = parent!.writes!.memberOf(write);
  if (earlier === name) return undefined;
  const withdraw = (): void => ignoreFailure(parent!.writes?.note([write, earlier]));
  return parent!.writes!.note([write, name]).then(() => withdraw);
}

/**
 * An attempt in a workflow or a replay. A write that could not safely be made again after a crash is noted before it
 * leaves, and the note is withdrawn if it has surely not been applied. So a call that only waits is never in doubt.
 */
export async function notedAttempt<Request extends Sendable, Answer extends Head>(
  call: Call<Request>,
  transport: Transport<Request, Answer>,
  ready: Ready<Answer>,
): Promise<Answer | FailedAttempt<Answer>> {
  const { request, parent } = call;
  const returnTurn = (error: unknown): never => {
    ready.turn.unused();
    throw error;
  };
  if (parent!.checkAttempt) await parent!.checkAttempt().catch(returnTurn);
  const isHarmless = call.isIdempotentAnywhere || isGraphqlRead(request.content) || renewsToken(request);
  const notes = isHarmless
    ? []
    : [parent!.noteWrite?.(call.isIdempotent ? request.idempotencyKey : undefined), noteMember(call)];
  if (!notes.some(Boolean)) return attempt(call, transport, ready);
  const withdrawals = await Promise.all(notes).catch(returnTurn);
  let isAccepted = false;
  try {
    const result = await attempt(call, transport, ready);
    isAccepted = !(result instanceof FailedAttempt) && result.status < 400;
    return result;
  } finally {
    if (!isAccepted && !call.mayBeApplied && request.followUpMethod === undefined)
      for (const withdraw of withdrawals) withdraw?.();
  }
}
