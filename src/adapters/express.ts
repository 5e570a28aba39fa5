import type { EventEmitter } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { Guard } from '../guard/guard.js';
import type { Policy } from '../guard/policy/options.js';
import type { RequestReader } from '../guard/reader.js';
import type { GuardControls, GuardOptions } from '../guard/types.js';
import { holdSlotPastTimeout } from './express/handlers.js';
import { mountPaths, routedTarget } from './express/mount.js';
import { guardIfOverridden, type Middleware, type Next } from './express/overrides.js';
import { callerByFramework } from './node/framework-proxy.js';
import { middlewareOf } from './node/middleware.js';
import { nodeReader } from './node/reader.js';
import { type HandshakeGuard, handshakeGuard } from './node/upgrade.js';

/**
 * What callbacks get unless they name their own type, as in `(request: express.Request) => …`.
 * It is loose so that this module needs no type package, and suits Express 4 and 5.
 */
// biome-ignore lint/suspicious/noExplicitAny: Express and its middleware add properties at will.
export type ExpressRequest = IncomingMessage & Record<string, any>;

export interface ExpressGuard<Request = ExpressRequest> extends GuardControls<Request>, HandshakeGuard {
  (request: IncomingMessage, response: ServerResponse, next: Next): void;
}

interface Application {
  get(setting: string): object | undefined;
  request: object;
}

/** A WebSocket handshake has not been through the application, which is then the server's listener. */
function applicationOf(request: ExpressRequest): Application | undefined {
  const { server } = request.socket as { server?: EventEmitter };
  return request.app ?? server?.listeners('request').find((listener) => 'request' in listener);
}

export const expressReader: RequestReader<ExpressRequest, ServerResponse> = {
  ...nodeReader,
  routedTarget,
  mountPaths,
  forwardedPeer(request) {
    const app = request.headers['x-forwarded-for'] === undefined ? undefined : applicationOf(request);
    const setting = app?.get?.('trust proxy fn');
    if (setting === undefined) return undefined;
    return callerByFramework(setting, request, ({ headers, socket }) =>
      Reflect.get(app!.request, 'ip', { app, headers, socket }),
    );
  },
};

/** Middleware for Express 4 and 5: `app.use(rateLimit('100/min'))`. */
export function rateLimit<Request extends IncomingMessage = ExpressRequest>(
  policy: Policy<Request>,
  options?: GuardOptions<Request>,
): ExpressGuard<Request> {
  const guard = new Guard<Request, ServerResponse>(expressReader, policy, options);
  const middleware = middlewareOf<Request, Next>(guard, options, {
    serve(request, _response, next, { followUp }) {
      if (followUp?.holdsSlot) holdSlotPastTimeout(request, followUp);
      if (guard.readsTarget) guardIfOverridden(request, middleware as Middleware);
      next();
    },
    fail: (error, _response, next) => next(error),
  });
  return Object.assign(
    middleware as Middleware,
    guard.controls,
    handshakeGuard(guard, (request) => applicationOf(request)?.request),
  );
}
