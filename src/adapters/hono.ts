import type { Context, Next } from 'hono';
import type { StatusCode } from 'hono/utils/http-status';
import { IS_WORKER } from '../core/runtime.js';
import { Guard } from '../guard/guard.js';
import type { Policy } from '../guard/policy.js';
import type { GuardControls, GuardOptions, RequestReader, Verdict } from '../guard/types.js';
import { PROBLEM_TYPE } from '../wire/write-problem.js';
import { addToHead } from './node-head.js';
import { followResponse } from './node-http.js';
import { bodyOf, keyFieldsOf } from './web-body.js';
import { carryOut, isResponse } from './web-response.js';
import { leavingSignal, nodeResponseOf, outliveCaller, runtimePeer } from './web-runtime.js';

export interface HonoGuard<In extends Context = Context> extends GuardControls<In> {
  (context: Context, next: Next): Promise<Response | undefined>;
}

const reader: RequestReader<Context> = {
  stacks: true,
  method: ({ req }) => req.method,
  target: ({ req: { url } }) => url.slice(url.indexOf('/', 'https://'.length)),
  routedTarget: ({ req }) => req.path,
  header({ req, env }, name) {
    // Every request is asked for its origin, and on Node the first header that is read builds all of them.
    const nodeRequest = name === 'origin' ? nodeResponseOf(env)?.req : undefined;
    return nodeRequest ? nodeRequest.headers.origin : req.header(name);
  },
  peer: ({ req, env }) => runtimePeer(req.raw, env),
  async body({ req }) {
    if (Object.keys(req.bodyCache).length === 0) return bodyOf(req.raw);
    // Earlier middleware has read the body, and Hono kept it.
    if (req.bodyCache.formData) return req.formData();
    return keyFieldsOf(new Uint8Array(await req.arrayBuffer()), req.header('content-type'));
  },
  signal: ({ req, env }) => leavingSignal(req.raw, env),
};

/** Middleware for Hono: `app.use(rateLimit('100/min'))`. Callbacks and `settle` take the context. */
export function rateLimit<In extends Context = Context>(policy: Policy<In>, options?: GuardOptions<In>): HonoGuard<In> {
  const guard = new Guard<In, undefined>(reader, policy, options);

  async function refuse(context: In, { status, body, decision }: NonNullable<Verdict['refusal']>): Promise<void> {
    context.status(status as StatusCode);
    const own = await options?.onRefusal?.(context, decision);
    context.res = isResponse(own) ? own : context.newResponse(body, undefined, { 'content-type': PROBLEM_TYPE });
  }

  function middleware(context: In, next: Next): Promise<void> {
    const verdict = guard.check(context);
    if (verdict instanceof Promise) return verdict.then((settled) => serve(settled, context, next));
    return serve(verdict, context, next);
  }

  function serve(verdict: Verdict, context: In, next: Next): Promise<void> {
    const { refusal } = verdict;
    const answer = refusal ? () => refuse(context, refusal) : next;
    const nodeResponse = nodeResponseOf(context.env);
    if (!nodeResponse || nodeResponse.headersSent) return serveByWebStandards(verdict, context, answer);
    addToHead(nodeResponse, verdict);
    followResponse(verdict, nodeResponse);
    return answer();
  }

  async function serveByWebStandards(verdict: Verdict, context: In, answer: Next): Promise<void> {
    const response = await carryOut(verdict, context.req.raw, context.env, () => answer().then(() => context.res));
    if (response === context.res) return;
    // Else Hono would copy the old headers over the new.
    context.res = undefined;
    context.res = response;
  }

  function onWorker(context: In, next: Next): Promise<void> {
    const served = middleware(context, next);
    try {
      outliveCaller(served, context.executionCtx);
    } catch {
      // Hono throws where there is no execution context, as in a Durable Object, which needs none.
    }
    return served;
  }

  return Object.assign(IS_WORKER ? onWorker : middleware, guard.controls) as HonoGuard<In>;
}
