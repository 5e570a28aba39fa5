import type { ExecutionContext } from '@nestjs/common';
import type { ApplicationConfig, HttpAdapterHost } from '@nestjs/core';
import { ConfigError } from '../../core/errors.js';
import type { Policy } from '../../guard/policy/options.js';
import type { GuardControls } from '../../guard/types.js';
import type { Verdict } from '../../guard/verdict.js';
import { deferring, LateCheck, type Reply } from '../late/late-check.js';
import { asError } from '../node/middleware.js';
import { RouteGuards } from '../route-guards.js';
import { limitOn } from './decorators.js';
import { RateLimitException } from './exception.js';
import { type Platform, platformOf } from './platform.js';
import { prefixesOf } from './prefixes.js';
import { type DecoratedRoutes, notHttp, type Route } from './routes.js';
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
  readonly #routes: DecoratedRoutes;
  readonly #start: () => Running;
  #running: Running | undefined;

  constructor(
    policy: Policy<NestRequest>,
    options: NestGuardOptions,
    routes: DecoratedRoutes,
    host: HttpAdapterHost,
    app: ApplicationConfig,
  ) {
    if ('onRefusal' in options) {
      throw new ConfigError('ratepact/nest has no onRefusal. Catch RateLimitException in an exception filter.');
    }
    this.#routes = routes;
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
      return;
    }
    const route = this.#routes.of(controller, handler);
    if (this.#routeOf.get(request) === route) return;
    this.#routeOf.set(request, route);
    this.#late.delete(request);
    for (const guard of this.#started().guards.of(route)) {
      const verdict = await attempt(() => guard.check(request, response));
      this.#late.get(request)?.follow(guard, verdict);
      this.#prepare(request, response, verdict);
      if (verdict.refusal) throw new RateLimitException(verdict.refusal);
    }
  }

  async afterGuards(context: ExecutionContext): Promise<void> {
    if (context.getType() !== 'http') return;
    const refusal = await attempt(() => this.#late.get(context.getArgByIndex(0))?.beforeHandler());
    if (refusal) throw new RateLimitException(refusal);
  }

  refuse(response: Reply, { refusal }: RateLimitException): void {
    this.#started().platform.refuse(response, refusal);
  }

  /** Makes a bad policy fail at start-up. */
  onModuleInit(): void {
    this.#started();
  }

  onApplicationShutdown(): void {
    this.#running?.guards.close();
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
    const mountPath = (request: object): string[] => {
      const pattern = platform.patternOf(request);
      if (!prefixes.has(pattern)) prefixes.set(pattern, prefixesOf(pattern, app, this.#routes.versions));
      return prefixes.get(pattern)!;
    };
    const host = { prepare: this.#prepare.bind(this), failed: (error: unknown) => guards.failed(error) };
    const reader = deferring({ ...platform.reader, mountPath }, this.#late, (...args) => new LateCheck(host, ...args));
    const guards: Running['guards'] = new RouteGuards(routing, reader, policy, options);
    for (const route of this.#routes.all) guards.of(route);
    return { platform, guards, controls: guards.controls() };
  }

  #prepare(request: NestRequest, response: Reply, verdict: Verdict): void {
    const { platform, guards } = this.#started();
    platform.prepare(response, verdict);
    if (verdict.refusal) guards.withdraw(request, verdict.refusal);
  }
}

async function attempt<Value>(step: () => Value): Promise<Awaited<Value>> {
  try {
    return await step();
  } catch (error) {
    throw asError(error);
  }
}
