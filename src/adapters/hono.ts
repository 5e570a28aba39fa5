import type { ServerResponse } from 'node:http';
import type { Context, Next } from 'hono';
import type { StatusCode } from 'hono/utils/http-status';
import { IS_WORKER } from '../core/runtime.js';
import { Guard } from '../guard/guard.js';
import type { Policy } from '../guard/policy/options.js';
import type { RequestReader } from '../guard/reader.js';
import { METHOD_HEADERS } from '../guard/resolve/methods.js';
import type { GuardControls, GuardOptions } from '../guard/types.js';
import type { FollowUp, Refusal, Verdict } from '../guard/verdict.js';
import { meteredAfterValidation } from '../wire/llm/call.js';
import type { Members } from '../wire/llm/request.js';
import { boundsOf, expectPrompt } from './body/bounds.js';
import { fieldsOf } from './body/fields.js';
import { holdingSlot } from './hono/handlers.js';
import { mountPaths, routedTarget, targetOf } from './hono/mount.js';
import { addToHead } from './node/headers.js';
import { followResponse, type MeterAtSource } from './node/response.js';
import { amendBody, asAmended, originalOf } from './web/amend.js';
import { bodyOf } from './web/body.js';
import { carryOut, headOf, isResponse, withOpenBody } from './web/response.js';
import {
  leavingSignal,
  nodeResponseOf,
  outliveCaller,
  runtimeAuthority,
  runtimeHasArrived,
  runtimePeer,
} from './web/runtime.js';

export interface HonoGuard<In extends Context = Context> extends GuardControls<In> {
  (context: Context, next: Next): Promise<Response | undefined>;
}

const USUALLY_ABSENT = new Set(['origin', ...METHOD_HEADERS]);

const reader: RequestReader<Context> = {
  stacks: true,
  prefersLowerCase: true,
  method: ({ req }) => req.method,
  target: targetOf,
  routedTarget,
  mountPaths,
  header({ req, env }, name) {
    // Most requests are asked for these and lack them, and on Node the first header that is read builds all of them.
    const isAbsent = USUALLY_ABSENT.has(name) && nodeResponseOf(env) && env.outgoing.req.headers[name] === undefined;
    return isAbsent ? undefined : req.header(name);
  },
  authority: ({ req, env }) => runtimeAuthority(req.raw, env),
  peer: ({ req, env }) => runtimePeer(originalOf(req.raw), env),
  hasArrived: ({ req, env }) => runtimeHasArrived(req.raw, env),
  hasUnreadBody: ({ req }) => Object.keys(req.bodyCache).length === 0 && req.raw.body !== null,
  expectPrompt: ({ req }) => expectPrompt(req.raw),
  async body({ req }) {
    if (Object.keys(req.bodyCache).length === 0) return bodyOf(req.raw);
    // Earlier middleware has read the body, and Hono kept it.
    if (req.bodyCache.formData) return req.formData();
    return fieldsOf(new Uint8Array(await req.arrayBuffer()), req.header('content-type'), false, boundsOf(req.raw));
  },
  async amend({ req, env }, amendment) {
    const unread = Object.keys(req.bodyCache).length === 0 ? req.raw.clone() : req;
    if (!amendBody(req.raw, await unread.text(), amendment, leavingSignal(req.raw, env))) return;
    req.raw = asAmended(req.raw);
    req.bodyCache = {};
  },
  signal: ({ req, env }) => leavingSignal(req.raw, env),
};

/** Middleware for Hono: `app.use(rateLimit('100/min'))`. Callbacks and `settle` take the context. */
export function rateLimit<In extends Context = Context>(policy: Policy<In>, options?: GuardOptions<In>): HonoGuard<In> {
  const guard = new Guard<In, undefined>(reader, policy, options);

  async function refuse(context: In, refusal: Refusal): Promise<void> {
    const { status, body, contentType, decision } = refusal;
    guard.withdraw(context, refusal);
    context.status(status as StatusCode);
    const own = await options?.onRefusal?.(context, decision);
    context.res = isResponse(own) ? own : context.newResponse(body, undefined, { 'content-type': contentType });
  }

  function middleware(context: In, next: Next): Promise<void> {
    const verdict = guard.check(context, undefined);
    if (verdict instanceof Promise) return verdict.then((settled) => serve(settled, context, next));
    return serve(verdict, context, next);
  }

  function serve(verdict: Verdict, context: In, next: Next): Promise<void> {
    const { refusal, followUp } = verdict;
    if (followUp?.call) meterValidated(context, followUp);
    let answer = next;
    if (refusal) answer = () => refuse(context, refusal);
    // A Worker stops its handlers once it has answered.
    else if (followUp?.holdsSlot && !IS_WORKER) answer = () => holdingSlot(followUp, context, next);
    const nodeResponse = nodeResponseOf(context.env);
    if (!nodeResponse || nodeResponse.headersSent) {
      if (nodeResponse && context.finalized) return serveOvertaken(followUp, nodeResponse, answer);
      return serveByWebStandards(verdict, context, answer);
    }
    addToHead(nodeResponse, verdict);
    const meter = followUp && followResponse(followUp, nodeResponse);
    return meter ? answer().then(() => meterAnswer(context, meter)) : answer();
  }

  async function serveByWebStandards(verdict: Verdict, context: In, answer: Next): Promise<void> {
    const respond = (): Promise<Response> => answer().then(() => context.res);
    setResponse(
      context,
      await carryOut(verdict, context.req.raw, context.env, respond, (work) => outlive(work, context)),
    );
  }

  function onWorker(context: In, next: Next): Promise<void> {
    const served = middleware(context, next);
    outlive(served, context);
    return served;
  }

  return Object.assign(IS_WORKER ? onWorker : middleware, guard.controls) as HonoGuard<In>;
}

/** Middleware such as `hono/timeout` has answered while the request waited, and its response can no longer be touched. */
function serveOvertaken(followUp: FollowUp | undefined, response: ServerResponse, answer: Next): Promise<void> {
  // Started first, so that the slot waits for it although the response has ended.
  const work = answer();
  if (followUp) followResponse(followUp, response);
  return work;
}

/** An earlier validator has kept its own copy of a call for the handler. */
function meterValidated(context: Context, { call, cap }: FollowUp): void {
  const valid = context.req.valid('json' as never) as Members | undefined;
  if (valid?.constructor !== Object) return;
  const members = meteredAfterValidation(reader.target(context), valid, call!, cap);
  context.req.addValidatedData('json', { ...valid, ...members });
}

/** A handler that has written to Node's response itself has been metered there. */
function meterAnswer(context: Context, meter: MeterAtSource): void {
  if (context.env.outgoing.headersSent) return;
  const response = withOpenBody(context.res);
  const metered = response.body && meter(response.body.getReader(), headOf(response));
  setResponse(context, metered ? new Response(metered, response) : response);
}

function setResponse(context: Context, response: Response): void {
  if (response === context.res) return;
  // Else Hono would copy the old headers over the new.
  context.res = undefined;
  context.res = response;
}

function outlive(work: Promise<unknown>, context: Context): void {
  try {
    outliveCaller(work, context.executionCtx);
  } catch {
    // Hono throws where there is no execution context, as in a Durable Object, which needs none.
  }
}
