import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Guard } from '../../guard/guard.js';
import type { GuardOptions } from '../../guard/types.js';
import type { Refusal, Verdict } from '../../guard/verdict.js';
import { isGone } from './gone.js';
import { expose, keepHeaderLists } from './headers.js';
import { watchAnswering } from './own-answer.js';
import { followResponse } from './response.js';

/** How a request goes on. `Next` is whatever the framework passes after the response. */
interface Exits<Request, Next> {
  serve(request: Request, response: ServerResponse, next: Next, verdict: Verdict): void;
  fail(error: unknown, response: ServerResponse, next: Next): void;
}

/** Middleware that takes one of the exits, or else has refused the request. */
export function middlewareOf<Request extends IncomingMessage, Next>(
  guard: Guard<Request, ServerResponse>,
  { onRefusal }: GuardOptions<Request> = {},
  { serve, fail }: Exits<Request, Next>,
): (request: Request, response: ServerResponse, next: Next) => void {
  function carryOut(verdict: Verdict, request: Request, response: ServerResponse, next: Next): void {
    const { refusal } = verdict;
    prepareResponse(response, verdict);
    if (refusal === undefined) return void serve(request, response, next, verdict);
    if (response.headersSent) return;
    guard.withdraw(request, refusal);
    response.statusCode = refusal.status;
    if (onRefusal) void refuseByCallback(refusal, request, response, next);
    else sendProblem(response, refusal);
  }

  async function refuseByCallback(
    refusal: Refusal,
    request: Request,
    response: ServerResponse,
    next: Next,
  ): Promise<void> {
    const hasAnswered = watchAnswering(response, ['end', 'render', 'sendFile']);
    let isPiped = false;
    response.once('pipe', () => {
      isPiped = true;
    });
    try {
      await onRefusal!(request, refusal.decision, response);
      if (!response.headersSent && !hasAnswered() && !isPiped) sendProblem(response, refusal);
    } catch (error) {
      response.statusCode = 500;
      fail(asError(error), response, next);
    }
  }

  function afterWait(verdict: Promise<Verdict>, request: Request, response: ServerResponse, next: Next): void {
    verdict.then(
      (settled) => (isGone(settled, response) ? giveUp(settled, response) : carryOut(settled, request, response, next)),
      (error) => fail(asError(error), response, next),
    );
  }

  return (request, response, next) => {
    let verdict: Verdict | Promise<Verdict>;
    try {
      verdict = guard.check(request, response);
    } catch (error) {
      return fail(asError(error), response, next);
    }
    if (verdict instanceof Promise) afterWait(verdict, request, response, next);
    else carryOut(verdict, request, response, next);
  };
}

/** Frees the slots of a request that will not be served. */
function giveUp(verdict: Verdict, response: ServerResponse): void {
  prepareResponse(response, verdict);
  response.destroy();
}

/** Sets a verdict's headers, and tells its follow-up how the response ends. */
export function prepareResponse(response: ServerResponse, { headers, exposed, followUp }: Verdict): void {
  keepHeaderLists(response);
  if (followUp !== undefined) followResponse(followUp, response);
  // Something else, such as a timeout, may have answered while the request waited.
  if (response.headersSent) return;
  // Looked up once, since on Express every look-up walks a fresh chain of prototypes.
  const { setHeader } = response;
  for (let at = 0; at < headers.length; at += 2) setHeader.call(response, headers[at]!, headers[at + 1]!);
  if (exposed !== undefined) expose(response, exposed, 'setHeader');
}

export function sendProblem(response: ServerResponse, { body, contentType }: Refusal): void {
  response.setHeader('content-type', contentType);
  response.end(body);
}

/** `next()` with nothing, or with `'route'`, would serve the request. */
export function asError(thrown: unknown): Error {
  if (typeof thrown === 'object' && thrown !== null) return thrown as Error;
  return new Error(`A rate limit callback threw ${String(thrown)}`);
}
