import type { Awaitable } from '../core/awaitable.js';
import { Guard } from '../guard/guard.js';
import type { Policy } from '../guard/policy.js';
import type { GuardControls, GuardOptions, RequestReader } from '../guard/types.js';
import { PROBLEM_TYPE } from '../wire/write-problem.js';
import { bodyOf } from './web-body.js';
import { carryOut, isResponse } from './web-response.js';
import { type RuntimeInfo, runtimePeer } from './web-runtime.js';

export interface WebGuard<In extends Request = Request> extends GuardControls<In> {
  /** Runs `handler` for the requests that pass, with all of its arguments. If a callback throws, the call rejects. */
  // biome-ignore lint/suspicious/noExplicitAny: each runtime passes its own arguments, which users annotate.
  wrap<Own extends In, Rest extends any[] = any[]>(
    handler: (request: Own, ...rest: Rest) => Awaitable<Response | undefined>,
  ): (request: Own, ...rest: Rest) => Promise<Response>;
}

const reader: RequestReader<Request, unknown[]> = {
  method: (request) => request.method,
  target: (request) => request.url,
  header: (request, name) => request.headers.get(name) ?? undefined,
  peer: (request, [info]) => runtimePeer(request, info as RuntimeInfo | undefined),
  addressArguments: (rest) => rest,
  body: bodyOf,
  signal: (request) => request.signal,
};

/** A guard for handlers from `Request` to `Response`: `export default { fetch: rateLimit('100/min').wrap(handler) }`. */
export function rateLimit<In extends Request = Request>(policy: Policy<In>, options?: GuardOptions<In>): WebGuard<In> {
  const guard = new Guard<In, unknown[]>(reader, policy, options);
  return {
    ...guard.controls,
    wrap: (handler) =>
      async function (this: unknown, request, ...rest) {
        const verdict = await guard.check(request, rest);
        const { refusal } = verdict;
        return carryOut(verdict, request, async () => {
          if (!refusal) return (await handler.call(this, request, ...rest)) as Response;
          const own = await options?.onRefusal?.(request, refusal.decision, ...rest);
          if (isResponse(own)) return own;
          return new Response(refusal.body, { status: refusal.status, headers: { 'content-type': PROBLEM_TYPE } });
        });
      },
  };
}
