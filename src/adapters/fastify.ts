import type { FastifyInstance, FastifyReply, FastifyRequest, RouteOptions } from 'fastify';
import { ConfigError } from '../core/errors.js';
import { oneOf } from '../core/options.js';
import type { Policy } from '../guard/policy/options.js';
import type { GuardControls, GuardOptions } from '../guard/types.js';
import type { Refusal, Verdict } from '../guard/verdict.js';
import { hasBody } from '../wire/has-body.js';
import { holdsPrompt } from './body/bounds.js';
import { type FastifyLateCheck, lateHooks } from './fastify/late-hooks.js';
import { fastifyReader } from './fastify/reader.js';
import { closeIfHandshake, prepareReply, sendProblem } from './fastify/reply.js';
import { runAfterValidation } from './fastify/route-context.js';
import { configOf, fastifyRouting, hasBodyKeys, type RouteConfig, type RouteGuard } from './fastify/routes.js';
import { watchHandler } from './fastify/silent-handlers.js';
import { type Done, SplitDecision } from './fastify/split-decision.js';
import { discardStream } from './fastify/streamed-body.js';
import { deferring, LateCheck } from './late/late-check.js';
import { isGone } from './node/gone.js';
import { asError } from './node/middleware.js';
import { watchAnswering } from './node/own-answer.js';
import { RouteGuards } from './route-guards.js';

declare module 'fastify' {
  interface FastifyContextConfig {
    /** This route's own limit or policy, or `false` to leave it unlimited. */
    rateLimit?: Policy<FastifyRequest> | false;
  }
}

const HOOKS = ['onRequest', 'preValidation', 'preHandler'] as const;

export interface FastifyGuardOptions extends GuardOptions<FastifyRequest> {
  /** Decides every rule in this hook. By default, rules that call a function of yours wait until your hooks have run. */
  hook?: (typeof HOOKS)[number];
}

export interface FastifyGuard extends GuardControls<FastifyRequest> {
  // biome-ignore lint/suspicious/noExplicitAny: it suits any server, logger and type provider.
  (app: FastifyInstance<any, any, any, any, any>): Promise<void>;
}

type Guards = readonly RouteGuard[];

const NO_CONFIG: RouteConfig = {};

/** A plugin for Fastify: `await app.register(rateLimit('100/min'))`. It covers the context that registers it. */
export function rateLimit(policy: Policy<FastifyRequest>, fastifyOptions: FastifyGuardOptions = {}): FastifyGuard {
  if (typeof Object(policy).addHook === 'function') {
    const advice = 'rateLimit makes the plugin, so call it first: app.register(rateLimit(policy, options)).';
    // Fastify has called this as a plugin, and catches only a rejection.
    return Promise.reject(new ConfigError(advice)) as never;
  }
  const { hook = 'onRequest', ...options } = fastifyOptions;
  oneOf(hook, HOOKS, 'hook');
  const splits = new WeakMap<FastifyRequest, SplitDecision>();
  const lateChecks = new WeakMap<FastifyRequest, FastifyLateCheck>();
  const addLateHooks = lateHooks(lateChecks, refuse);
  const prefixes: string[] = [];
  const reader = fastifyReader(splits, prefixes);
  const routing = fastifyRouting();
  const routes = new RouteGuards(
    routing,
    fastifyOptions.hook === undefined ? deferring(reader, lateChecks, openLateCheck) : reader,
    policy,
    options,
  );
  const lateHost = {
    prepare(request: FastifyRequest, reply: FastifyReply, verdict: Verdict): void {
      prepare(reply, verdict);
      if (verdict.refusal) routes.withdraw(request, verdict.refusal);
    },
    goOnWithoutBody: (request: FastifyRequest) => new Promise((resolve) => resumeSplit(request, resolve)),
    failed: routes.failed,
  };

  function openLateCheck(request: FastifyRequest, reply: FastifyReply): FastifyLateCheck {
    addLateHooks(request);
    return new LateCheck(lateHost, request, reply);
  }

  function decide(guards: Guards, index: number, request: FastifyRequest, reply: FastifyReply, done: Done): void {
    if (index === guards.length) return void done();
    let verdict: Verdict | Promise<Verdict>;
    try {
      verdict = guards[index]!.check(request, reply);
    } catch (error) {
      return void fail(error, reply, done);
    }
    if (!(verdict instanceof Promise)) return void carryOut(verdict, guards, index, request, reply, done);
    verdict.then(
      (settled) => {
        if (!isGone(settled, reply.raw) || lateChecks.get(request)?.isAnswered)
          return carryOut(settled, guards, index, request, reply, done);
        prepare(reply, settled);
        reply.raw.destroy();
      },
      (error) => fail(error, reply, done),
    );
  }

  function carryOut(
    verdict: Verdict,
    guards: Guards,
    index: number,
    request: FastifyRequest,
    reply: FastifyReply,
    done: Done,
  ): void {
    const { refusal } = verdict;
    const late = lateChecks.get(request);
    late?.follow(guards[index]!, verdict);
    prepare(reply, verdict);
    if (refusal === undefined) return void decide(guards, index + 1, request, reply, done);
    if (index > 0) routes.withdraw(request, refusal);
    // A late check that holds an answer back sends the refusal itself.
    if (late?.isAnswered) done();
    else refuse(refusal, request, reply, done);
  }

  function resumeSplit(request: FastifyRequest, done: Done): void {
    const split = splits.get(request);
    if (split === undefined) return void done();
    splits.delete(request);
    split.resume(done);
  }

  const afterValidation = (request: FastifyRequest, _reply: FastifyReply, done: Done): void =>
    resumeSplit(request, done);

  /** A schema removes members, converts them and fills in defaults. A call is priced and amended as its handler gets it. */
  function beforeValidation(request: FastifyRequest, reply: FastifyReply, done: Done): void {
    const waits = splits.has(request) && holdsPrompt(request) && fastifyOptions.hook === undefined;
    if (!waits || !request.routeOptions.schema?.body) return void resumeSplit(request, done);
    // This still counts a request that the schema or a hook turns away.
    if (!lateChecks.has(request)) lateChecks.set(request, openLateCheck(request, reply));
    runAfterValidation(request, afterValidation);
    done();
  }

  function refuse(refusal: Refusal, request: FastifyRequest, reply: FastifyReply, done: Done): void {
    if (reply.sent) return;
    discardStream(request);
    closeIfHandshake(reply);
    reply.code(refusal.status);
    if (options.onRefusal) refuseByCallback(refusal, request, reply).catch((error) => done(asError(error)));
    else sendProblem(reply, refusal);
  }

  async function refuseByCallback(refusal: Refusal, request: FastifyRequest, reply: FastifyReply): Promise<void> {
    const hasAnswered = watchAnswering(reply, ['send', 'view', 'sendFile']);
    const own = await options.onRefusal!(request, refusal.decision, reply);
    if (reply.sent || hasAnswered()) return;
    if (own instanceof Response) reply.send(own);
    else sendProblem(reply, refusal);
  }

  async function plugin(app: FastifyInstance): Promise<void> {
    checkVersion(app.version);
    if (app.prefix !== '') prefixes.push(app.prefix);
    const hasOwnLimits = watchRoutes(app, (route) => routes.of(routing.add(route)));
    app.addHook('onClose', async () => routes.close());
    app.addHook(hook as 'onRequest', (request, reply, done) => {
      const guards = routes.of(hasOwnLimits() || request.is404 ? configOf(request) : NO_CONFIG);
      if (hook !== 'onRequest' || !guards.some(hasBodyKeys) || !hasBody(request.raw))
        return decide(guards, 0, request, reply, done);
      // The plugin may have been registered twice.
      if (splits.has(request)) return done();
      const split = new SplitDecision(reply, done);
      splits.set(request, split);
      decide(guards, 0, request, reply, split.done);
    });
    app.addHook('preValidation', beforeValidation);
  }

  const marks = { [Symbol.for('skip-override')]: true, [Symbol.for('fastify.display-name')]: 'ratepact' };
  return Object.assign(plugin, routes.controls(), marks);
}

function fail(error: unknown, reply: FastifyReply, done: Done): void {
  closeIfHandshake(reply);
  done(asError(error));
}

function prepare(reply: FastifyReply, verdict: Verdict): void {
  prepareReply(reply, verdict);
  if (verdict.followUp?.holdsSlot) watchHandler(reply, verdict.followUp);
}

/**
 * Has `check` look at each route as it is added, so that a bad policy fails at start-up. The function that it returns
 * says whether any route may have a limit of its own: asking a request for its route's `config` costs as much as a check.
 */
function watchRoutes(app: FastifyInstance, check: (route: RouteOptions) => void): () => boolean {
  const added: RouteOptions[] = [];
  const hasUnseenRoutes = !app.printRoutes().startsWith('(empty');
  let hasOwnLimits = true;
  app.addHook('onRoute', (route) => {
    added.push(route);
    check(route);
  });
  // Not sooner, since other plugins may still change a route.
  app.addHook('onReady', async () => {
    hasOwnLimits = hasUnseenRoutes || added.splice(0).some(({ config }) => config?.rateLimit !== undefined);
  });
  return () => hasOwnLimits;
}

/** Earlier versions do not show a hook its route's `config`. */
function checkVersion(version: string): void {
  const [major, minor] = version.split('.').map(Number) as [number, number];
  if (major > 4 || (major === 4 && minor >= 23)) return;
  throw new ConfigError(
    `ratepact/fastify needs Fastify 4.23 or later, and this is ${version}. Run "npm install fastify@latest".`,
  );
}
