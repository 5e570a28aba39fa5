import type { FastifyReply } from 'fastify';
import type { FollowUp } from '../../guard/verdict.js';
import { onCall } from '../node/response.js';
import { Running } from '../running.js';

// `handlerTimeout` answers while the handler goes on.

const TIMED_OUT = 'FST_ERR_HANDLER_TIMEOUT';

const runningIn = new WeakMap<FastifyReply, Running>();
const timedOut = new WeakSet<FastifyReply>();

/** Keeps the slot of a request that has timed out until its handler is done. */
export function holdSlotPastTimeout(reply: FastifyReply, followUp: FollowUp): void {
  followUp.lastsFor(() => (timedOut.has(reply) ? runningIn.get(reply)?.rest() : undefined));
}

/** Call it as the handler starts, and what it returns when the handler has done its work. Its `send` counts as that too. */
export function handlerStarts(reply: FastifyReply): () => void {
  let done: () => void;
  const running = new Running();
  running.add(new Promise<void>((resolve) => (done = resolve)));
  runningIn.set(reply, running);
  onCall(reply, ['send'], (payload) => {
    if (payload instanceof Error && 'code' in payload && payload.code === TIMED_OUT) timedOut.add(reply);
    // Between the timeout and its answer, it is the error handler that sends.
    else if (reply.sent || !timedOut.has(reply)) done();
  });
  return done!;
}
