import type { IncomingMessage, ServerResponse } from 'node:http';
import { Guard } from '../guard/guard.js';
import type { Policy } from '../guard/policy.js';
import type { GuardControls, GuardOptions } from '../guard/types.js';
import { nodeReader } from './node-http.js';
import { middlewareOf } from './node-middleware.js';

/**
 * What callbacks get unless they name their own type, as in `(request: express.Request) => …`.
 * It is loose so that this module needs no type package, and suits Express 4 and 5.
 */
// biome-ignore lint/suspicious/noExplicitAny: Express and its middleware add properties at will.
export type ExpressRequest = IncomingMessage & Record<string, any>;

export interface ExpressGuard<Request = ExpressRequest> extends GuardControls<Request> {
  (request: IncomingMessage, response: ServerResponse, next: (error?: unknown) => void): void;
}

/** Middleware for Express 4 and 5: `app.use(rateLimit('100/min'))`. */
export function rateLimit<Request extends IncomingMessage = ExpressRequest>(
  policy: Policy<Request>,
  options?: GuardOptions<Request>,
): ExpressGuard<Request> {
  const guard = new Guard<Request, ServerResponse>(nodeReader, policy, options);
  return Object.assign(middlewareOf(guard, options), guard.controls) as ExpressGuard<Request>;
}
