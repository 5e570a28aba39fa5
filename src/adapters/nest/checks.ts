import type { CallHandler, ExecutionContext } from '@nestjs/common';
import type { ApplicationConfig, DiscoveryService, HttpAdapterHost } from '@nestjs/core';
import { ConfigError } from '../../core/errors.js';
import type { Policy } from '../../guard/policy/options.js';
import type { Amendment } from '../../guard/reader.js';
import type { GuardControls } from '../../guard/types.js';
import type { Refusal, Verdict } from '../../guard/verdict.js';
import { deferring, LateCheck, type Reply } from '../late/late-check.js';
import { asError } from '../node/middleware.js';
import { isHandshake } from '../node/response.js';
import { RouteGuards } from '../route-guards.js';
import { limitOn } from './decorators.js';
import { RateLimitException } from './exception.js';
import { replaceAnswer } from './graphql/answer.js';
import { beforeEndpoints } from './graphql/drivers.js';
import { Gates } from './graphql/gates.js';
import { noteCall, throughPipes, undoable } from './piped-calls.js';
import { type Platform, platformOf } from './platform.js';
import { prefixesOf } from './prefixes.js';
import { DecoratedRoutes, notHttp, type Route } from './routes.js';
import type { NestGuardOptions, NestRequest } from './types.js';

interface Running {
  platform: Platform;
  guards: RouteGuards<NestRequest, Reply, Route>;
  controls: GuardControls<NestRequest>;
}

/**
 * Checks a request twice. The first check comes before the application's guards, so that it counts the passwords which
 * they turn down. Rules that need to know the user wait for the second, which comes after all of them,
 * or when one of them answers.
 */
export class Checks {
  readonly #routeOf = new WeakMap<object, Route>();
  readonly #late = new WeakMap<NestRequest, LateCheck<NestRequest, Reply>>();
  readonly #gates = new Gates();
  readonly #routes: DecoratedRoutes;
  readonly #discovery: DiscoveryService;
  readonly #host: HttpAdapterHost;
  readonly #start: () => Running;
  #running: Running | undefined;

  constructor(
    policy: Policy<NestRequest>,
    options: NestGuardOptions,
    discovery: DiscoveryService,
    host: HttpAdapterHost,
    app: ApplicationConfig,
  ) {
    if ('onRefusal' in options) {
      throw new ConfigError('ratepact/nest has no onRefusal. Catch RateLimitException in an exception filter.');
    }
    this.#routes = new DecoratedRoutes(discovery);
    this.#discovery = discovery;
    this.#host = host;
    // A testing module is given its server only after its providers have been made, and a script has none.
    this.#start = () => this.#run(policy, options, platformOf(host.httpAdapter?.getType() ?? 'express'), app);
  }

  get controls(): GuardControls<NestRequest> {
    return this.#started().controls;
  }

  async beforeGuards(context: ExecutionContext): Promise<void> {
    const [request, response] = context.getArgs();
    const [controller, handler] = [context.getClass(), context.getHandler()];
    if (context.getType() !== 'http') {
      if (limitOn(handler)) throw notHttp(`${controller.name}.${handler.name}`);
      if (isGraphql(context)) this.#gates.beforeGuards(context.getArgs());
      return;
    }
    const refusal = await this.#checkFirst(request, response, this.#routes.of(controller, handler));
    if (refusal) throw new RateLimitException(refusal);
  }

  async afterGuards(context: ExecutionContext): Promise<void> {
    const refusal = await attempt(() => {
      if (isGraphql(context)) return this.#gates.afterGuards(context.getArgs());
      return context.getType() === 'http' ? this.#late.get(context.getArgByIndex(0))?.beforeHandler() : undefined;
    });
    if (refusal) throw new RateLimitException(refusal);
  }

  handle(context: ExecutionContext, next: CallHandler): ReturnType<CallHandler['handle']> {
    if (!this.#routes.withPipedBody.has(context.getHandler())) return next.handle();
    return throughPipes(context.getArgByIndex(0), () => next.handle());
  }

  refuse(response: Reply, { refusal }: RateLimitException): void {
    this.#started().platform.refuse(response, refusal);
  }

  onModuleInit(): void {
    // This also makes a bad policy fail at start-up.
    const { platform } = this.#started();
    beforeEndpoints(this.#discovery, (endpoint) => {
      const { path } = endpoint;
      const route = { name: '', path };
      this.#gates.install(endpoint);
      platform.precede(this.#host.httpAdapter.getInstance(), path, (request, response, next) => {
        // Only some drivers send a WebSocket's handshake through the router, and none through the guards.
        if (response.raw && isHandshake(response.raw)) return next();
        this.#checkEndpoint(request, response, route).then(
          (refusal) => (refusal ? platform.refuse(response, refusal) : next()),
          next,
        );
      });
    });
  }

  onApplicationShutdown(): void {
    this.#running?.guards.close();
  }

  async #checkFirst(request: NestRequest, response: Reply, route: Route): Promise<Refusal | undefined> {
    if (this.#routeOf.get(request) === route) return undefined;
    this.#routeOf.set(request, route);
    this.#late.delete(request);
    for (const guard of this.#started().guards.of(route)) {
      const verdict = await attempt(() => guard.check(request, response));
      this.#late.get(request)?.follow(guard, verdict);
      this.#prepare(request, response, verdict);
      if (verdict.refusal) return verdict.refusal;
    }
    return undefined;
  }

  /** The first check of a GraphQL request, which leaves the second to a gate before its resolvers. */
  async #checkEndpoint(request: NestRequest, response: Reply, route: Route): Promise<Refusal | undefined> {
    const early = await this.#checkFirst(request, response, route);
    const late = this.#late.get(request);
    if (early || !late) return early;
    const { platform, guards } = this.#started();
    this.#gates.add(request, {
      async first() {
        const refusal = await late.beforeHandler();
        if (refusal && !late.isAnswered) replaceAnswer(response, refusal);
        return refusal;
      },
      // What has run stays charged, and its answer stands: a 429 would have the caller repeat a mutation.
      async again() {
        const verdict = await guards.of(route)[0]!.check(request, response);
        platform.prepare(response, verdict);
        return verdict.refusal;
      },
    });
    return undefined;
  }

  #started(): Running {
    this.#running ??= this.#start();
    return this.#running;
  }

  #run(policy: Policy<NestRequest>, options: NestGuardOptions, platform: Platform, app: ApplicationConfig): Running {
    const routing = {
      option: '@RateLimit',
      routeOf: (request: object): Route => this.#routeOf.get(request) ?? { name: '' },
      nameOf: ({ name }: Route) => name,
    };
    const prefixes = new Map<string, string[]>();
    const mountPaths = (request: object): string[] => {
      const pattern = this.#routeOf.get(request)?.path ?? platform.patternOf(request);
      if (!prefixes.has(pattern)) prefixes.set(pattern, prefixesOf(pattern, app, this.#routes.versions));
      return prefixes.get(pattern)!;
    };
    const host = { prepare: this.#prepare.bind(this), failed: (error: unknown) => guards.failed(error) };
    const amend = (request: NestRequest, amendment: Amendment, reply: Reply) =>
      platform.reader.amend!(request, undoable(request, amendment), reply);
    const reader = deferring(
      { ...platform.reader, mountPaths, amend },
      this.#late,
      (...args) => new LateCheck(host, ...args),
    );
    const guards: Running['guards'] = new RouteGuards(routing, reader, policy, options);
    for (const route of this.#routes.all) naming(route, () => guards.of(route));
    return { platform, guards, controls: guards.controls() };
  }

  #prepare(request: NestRequest, response: Reply, verdict: Verdict): void {
    const { platform, guards } = this.#started();
    platform.prepare(response, verdict);
    if (verdict.followUp?.call) noteCall(request, platform.reader, verdict.followUp);
    if (verdict.refusal) guards.withdraw(request, verdict.refusal);
  }
}

const isGraphql = (context: ExecutionContext): boolean => context.getType<string>() === 'graphql';

/** A mistake such as `rules[0].by` does not say which decorator it is in. */
function naming({ name }: Route, parse: () => unknown): void {
  try {
    parse();
  } catch (error) {
    const place = `@RateLimit of ${name}`;
    if (!(error instanceof ConfigError) || error.message.includes(place)) throw error;
    throw new ConfigError(`${place}: ${error.message}`, { option: error.option ?? place, cause: error });
  }
}

async function attempt<Value>(step: () => Value): Promise<Awaited<Value>> {
  try {
    return await step();
  } catch (error) {
    throw asError(error);
  }
}
