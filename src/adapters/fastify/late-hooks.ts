import { Readable } from 'node:stream';
import { setImmediate } from 'node:timers/promises';
import type { FastifyReply, FastifyRequest } from 'fastify';
import type { Refusal } from '../../guard/verdict.js';
import type { LateCheck } from '../late/late-check.js';
import { asError } from '../node/middleware.js';
import { contextOf } from './route-context.js';
import type { Done } from './split-decision.js';

export type FastifyLateCheck = LateCheck<FastifyRequest, FastifyReply>;

/**
 * Gives a function that has a request's route run its late check: after the last `preHandler`, or before the first
 * `onSend` if a hook answers. Routes whose rules never wait get no hooks.
 */
export function lateHooks(
  checks: WeakMap<FastifyRequest, FastifyLateCheck>,
  refuse: (refusal: Refusal, request: FastifyRequest, reply: FastifyReply, done: Done) => void,
): (request: FastifyRequest) => void {
  function preHandler(request: FastifyRequest, reply: FastifyReply, done: Done): void {
    const check = checks.get(request);
    if (check === undefined) return void done();
    check.beforeHandler().then(
      (refusal) => {
        if (refusal === undefined) done();
        else if (!check.isAnswered) refuse(refusal, request, reply, done);
      },
      (error) => done(asError(error)),
    );
  }

  function onSend(request: FastifyRequest, reply: FastifyReply, payload: unknown, done: Done): void {
    const check = checks.get(request);
    if (!check?.isOpen) return void done();
    whileSent(reply, check.beforeAnswer()).then((refusal) => {
      if (refusal === undefined) return done();
      if (payload instanceof Readable) payload.destroy();
      refuse(refusal, request, reply, done);
    }, done);
  }

  return (request) => {
    const route = contextOf(request);
    if (route.preHandler?.includes(preHandler)) return;
    // The lists are replaced, since other requests may be part way through them.
    route.preHandler = [...(route.preHandler ?? []), preHandler];
    route.onSend = [onSend, ...(route.onSend ?? [])];
  };
}

/** Fastify goes on to the next hook unless the reply counts as sent when an async hook returns. */
async function whileSent<Value>(reply: FastifyReply, work: Promise<Value>): Promise<Value> {
  Object.defineProperty(reply, 'sent', { value: true, configurable: true });
  try {
    return (await Promise.all([work, setImmediate()]))[0];
  } finally {
    Reflect.deleteProperty(reply, 'sent');
  }
}
