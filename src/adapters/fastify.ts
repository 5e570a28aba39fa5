import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import { oneOf } from '../core/options.js';
import { Guard } from '../guard/guard.js';
import type { Policy } from '../guard/policy.js';
import type { GuardControls, GuardOptions, Refusal, RequestReader, Verdict } from '../guard/types.js';
import { quickName } from '../wire/write-headers.js';
import { PROBLEM_TYPE } from '../wire/write-problem.js';
import { type RouteConfig, RouteGuards } from './fastify-routes.js';
import { asError, closeSignal, expose, followResponse, isRepeated, nodeReader, peerOf } from './node-http.js';
import { keyFieldsOf } from './web-body.js';

declare module 'fastify' {
  interface FastifyContextConfig {
    /** This route's own limit or policy, or `false` to leave it unlimited. */
    rateLimit?: Policy<FastifyRequest> | false;
  }
}

const HOOKS = ['onRequest', 'preValidation', 'preHandler'] as const;

export interface FastifyGuardOptions extends GuardOptions<FastifyRequest> {
  /** When to decide. By default `onRequest`; use `preHandler` if a callback needs what your own hooks set. */
  hook?: (typeof HOOKS)[number];
}

export interface FastifyGuard extends GuardControls<FastifyRequest> {
  // biome-ignore lint/suspicious/noExplicitAny: it suits any server, logger and type provider.
  (app: FastifyInstance<any, any, any, any, any>): Promise<void>;
}

type Guards = readonly Guard<FastifyRequest, FastifyReply>[];
type Done = (error?: Error) => void;

const reader: RequestReader<FastifyRequest, FastifyReply> = {
  stacks: true,
  method: ({ raw }) => raw.method!,
  // Fastify's own `originalUrl` adds a property to each request that it is read from.
  target: ({ raw }) => (raw as { originalUrl?: string }).originalUrl ?? raw.url!,
  routedTarget: ({ raw }) => raw.url!,
  header: ({ raw }, name) => nodeReader.header(raw, name),
  isRepeated: ({ raw }, name) => isRepeated(raw, name),
  peer: ({ raw }) => peerOf(raw.socket),
  addressArguments: (reply) => [reply],
  body({ body, headers }) {
    if (typeof body === 'string' || body instanceof Uint8Array) return keyFieldsOf(body, headers['content-type']);
    return nodeReader.body({ body, headers, readableDidRead: true } as never);
  },
  signal: (_, reply) => closeSignal(reply.raw),
};

const configOf = (request: FastifyRequest): RouteConfig<FastifyRequest> => request.routeOptions.config;

/** A plugin for Fastify: `await app.register(rateLimit('100/min'))`. It covers the context that registers it. */
export function rateLimit(policy: Policy<FastifyRequest>, fastifyOptions: FastifyGuardOptions = {}): FastifyGuard {
  const { hook = 'onRequest', ...options } = fastifyOptions;
  oneOf(hook, HOOKS, 'hook');
  const routes = new RouteGuards<FastifyRequest, FastifyReply>(
    (...settings) => new Guard(reader, ...settings),
    policy,
    options,
  );
  const AWAITING_BODY = Symbol('ratepact.awaitingBody');
  type Marked = FastifyRequest & { [AWAITING_BODY]?: Guards };

  function decide(guards: Guards, index: number, request: Marked, reply: FastifyReply, done: Done): void {
    if (index === guards.length) return void done();
    const carryOut = (verdict: Verdict): void => {
      const { headers, exposed, refusal } = verdict;
      followResponse(verdict, reply.raw);
      for (let at = 0; at < headers.length; at += 2) reply.header(quickName(headers[at]!), headers[at + 1]);
      if (exposed !== undefined) expose(reply, exposed, 'header');
      if (refusal === undefined) decide(guards, index + 1, request, reply, done);
      else if (!reply.sent) refuse(refusal, request, reply, done);
    };
    let verdict: Verdict | Promise<Verdict>;
    try {
      verdict = guards[index]!.check(request, reply);
    } catch (error) {
      return void done(asError(error) as Error);
    }
    if (verdict instanceof Promise) verdict.then(carryOut, (error) => done(asError(error) as Error));
    else carryOut(verdict);
  }

  function refuse({ status, body, decision }: Refusal, request: FastifyRequest, reply: FastifyReply, done: Done): void {
    const { onRefusal } = options;
    reply.code(status);
    // With a serializer of its own, Fastify adds no charset to the type.
    if (!onRefusal) return void reply.serializer(String).send(body);
    reply.removeHeader('content-type');
    (async () => {
      const own = await onRefusal(request, decision, reply);
      if (reply.sent) return;
      if (own instanceof Response) reply.send(own);
      else reply.type(PROBLEM_TYPE).serializer(String).send(body);
    })().catch((error) => done(asError(error) as Error));
  }

  async function plugin(app: FastifyInstance): Promise<void> {
    // So that a bad policy fails at start-up.
    app.addHook('onRoute', ({ config, method, url }) => void routes.of({ ...config, method, url }));
    app.addHook(hook as 'onRequest', (request: Marked, reply, done) => {
      const guards = routes.of(configOf(request));
      if (hook !== 'onRequest' || !guards.some((guard) => guard.readsBody(request)))
        return decide(guards, 0, request, reply, done);
      request[AWAITING_BODY] = guards;
      done();
    });
    app.addHook('preValidation', (request: Marked, reply, done) => {
      const guards = request[AWAITING_BODY];
      if (guards) decide(guards, 0, request, reply, done);
      else done();
    });
  }

  const marks = { [Symbol.for('skip-override')]: true, [Symbol.for('fastify.display-name')]: 'ratepact' };
  return Object.assign(plugin, routes.controls(configOf), marks);
}
