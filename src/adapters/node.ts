import type { IncomingMessage, ServerResponse } from 'node:http';
import { Guard } from '../guard/guard.js';
import type { Policy } from '../guard/policy.js';
import type { GuardControls, GuardOptions } from '../guard/types.js';
import { PROBLEM_HEADERS, writeProblem } from '../wire/write-problem.js';
import { nodeReader } from './node-http.js';
import { middlewareOf } from './node-middleware.js';

export interface NodeGuard<Request = IncomingMessage> extends GuardControls<Request> {
  /** Runs `handler` for the requests that pass. If a callback of the guard throws, it logs that and answers 500. */
  wrap<Response extends ServerResponse>(
    handler: (request: Request, response: Response) => unknown,
  ): (request: Request, response: Response) => void;
}

/** A guard for `node:http`: `http.createServer(rateLimit('100/min').wrap(handler))`. */
export function rateLimit<Request extends IncomingMessage = IncomingMessage>(
  policy: Policy<Request>,
  options?: GuardOptions<Request>,
): NodeGuard<Request> {
  const guard = new Guard<Request, ServerResponse>(nodeReader, policy, options);
  const middleware = middlewareOf(guard, options);
  return {
    ...guard.controls,
    wrap: (handler) => (request, response) =>
      middleware(request, response, (error) => {
        if (error === undefined) return void handler(request, response);
        guard.failed(error);
        if (response.headersSent) return void response.destroy();
        response.writeHead(500, [...PROBLEM_HEADERS]).end(writeProblem(500, 'The rate limit could not be checked.'));
      }),
  };
}
