import type { Awaitable } from '../core/async/awaitable.js';
import { IS_WORKER } from '../core/runtime.js';
import { Guard } from '../guard/guard.js';
import type { Policy } from '../guard/policy/options.js';
import type { RequestReader } from '../guard/reader.js';
import type { GuardControls, GuardOptions } from '../guard/types.js';
import { expectPrompt } from './body/bounds.js';
import { amendBody, asAmended, originalOf } from './web/amend.js';
import { bodyOf } from './web/body.js';
import { carryOut, isResponse } from './web/response.js';
import {
  leavingSignal,
  outliveCaller,
  type RuntimeInfo,
  runtimeAuthority,
  runtimeHasArrived,
  runtimePeer,
} from './web/runtime.js';

export interface WebGuard<In extends Request = Request> extends GuardControls<In> {
  /** Runs `handler` for the requests that pass, with all of its arguments. If a callback throws, the call rejects. */
  // biome-ignore lint/suspicious/noExplicitAny: each runtime passes its own arguments, which users annotate.
  wrap<Own extends In, Rest extends any[] = any[]>(
    handler: (request: Own, ...rest: Rest) => Awaitable<Response | undefined>,
  ): (request: Own, ...rest: Rest) => Promise<Response>;
}

type Arguments = readonly [info?: RuntimeInfo, ...more: unknown[]];

const reader: RequestReader<Request, Arguments> = {
  method: (request) => request.method,
  target: (request) => request.url,
  header: (request, name) => request.headers.get(name) ?? undefined,
  authority: (request, [info]) => runtimeAuthority(request, info),
  peer: (request, [info]) => runtimePeer(request, info),
  addressArguments: (rest) => rest,
  hasArrived: (request, [info]) => runtimeHasArrived(request, info),
  hasUnreadBody: (request) => request.body !== null,
  expectPrompt,
  body: bodyOf,
  async amend(request, amendment, [info]) {
    amendBody(request, await request.clone().text(), amendment, leavingSignal(request, info));
  },
  notesOn: originalOf,
  signal: (request, [info]) => leavingSignal(request, info),
};

/** A guard for handlers from `Request` to `Response`: `export default { fetch: rateLimit('100/min').wrap(handler) }`. */
export function rateLimit<In extends Request = Request>(policy: Policy<In>, options?: GuardOptions<In>): WebGuard<In> {
  const guard = new Guard<In, Arguments>(reader, policy, options);
  /** The requests that are in a handler now. If that is wrapped by this guard again, they have been charged. */
  const admitted = new WeakSet<Request>();

  async function handleAdmitted(request: In, handle: () => Awaitable<Response | undefined>): Promise<Response> {
    admitted.add(request);
    try {
      return (await handle()) as Response;
    } finally {
      admitted.delete(request);
    }
  }

  async function serve(request: In, rest: Arguments, handle: () => Awaitable<Response | undefined>): Promise<Response> {
    if (admitted.has(request)) return (await handle()) as Response;
    const verdict = await guard.check(request, rest);
    const { refusal } = verdict;
    const answer = async (): Promise<Response> => {
      if (!refusal) return handleAdmitted(request, handle);
      const own = await options?.onRefusal?.(request, refusal.decision, ...rest);
      if (isResponse(own)) return own;
      return new Response(refusal.body, { status: refusal.status, headers: { 'content-type': refusal.contentType } });
    };
    return carryOut(verdict, request, rest[0], answer, (work) => outliveCaller(work, rest[1]));
  }

  return {
    ...guard.controls,
    wrap: (handler) =>
      function (this: unknown, given, ...rest) {
        const request = originalOf(given);
        const handle = (): Awaitable<Response | undefined> => handler.call(this, asAmended(request), ...rest);
        const served = serve(request, rest as unknown as Arguments, handle);
        if (IS_WORKER) outliveCaller(served, rest[1]);
        return served;
      },
  };
}
