import type { DynamicModule, FactoryProvider, ModuleMetadata } from '@nestjs/common';
import { ApplicationConfig, DiscoveryModule, DiscoveryService, HttpAdapterHost } from '@nestjs/core';
import type { Policy } from '../../guard/policy/options.js';
import { Checks } from './checks.js';
import { RefusalFilter } from './filter.js';
import { RatepactGuard } from './guard.js';
import type { NestGuardOptions, NestRequest } from './types.js';

type PolicyWithOptions = { policy: Policy<NestRequest> } & NestGuardOptions;
type Configured = Policy<NestRequest> | PolicyWithOptions;

export interface RatepactAsyncOptions extends Pick<ModuleMetadata, 'imports'>, Pick<FactoryProvider, 'inject'> {
  /** Returns a policy, or `{ policy, ...options }`. */
  useFactory: FactoryProvider<Configured>['useFactory'];
}

const CONFIGURED = Symbol('ratepact options');

/** Limits every HTTP route and GraphQL endpoint of the application: `imports: [RatepactModule.forRoot('100/min')]`. */
// biome-ignore lint/complexity/noStaticOnlyClass: Nest knows a module by its class.
export class RatepactModule {
  static forRoot(policy: Policy<NestRequest> = { rules: [] }, options: NestGuardOptions = {}): DynamicModule {
    return RatepactModule.forRootAsync({ useFactory: () => ({ policy, ...options }) });
  }

  static forRootAsync({ imports = [], inject = [], useFactory }: RatepactAsyncOptions): DynamicModule {
    return {
      module: RatepactModule,
      global: true,
      imports: [DiscoveryModule, ...imports],
      providers: [
        { provide: CONFIGURED, inject, useFactory },
        {
          provide: Checks,
          inject: [CONFIGURED, DiscoveryService, HttpAdapterHost, ApplicationConfig],
          useFactory: bind,
        },
        RatepactGuard,
      ],
      exports: [Checks, RatepactGuard],
    };
  }
}

/** Nest binds `APP_GUARD` and the like once all providers exist, so these come first, whatever the order of modules. */
function bind(
  configured: Configured,
  discovery: DiscoveryService,
  host: HttpAdapterHost,
  app: ApplicationConfig,
): Checks {
  const { policy, ...options } = (
    'policy' in Object(configured) ? configured : { policy: configured }
  ) as PolicyWithOptions;
  const checks = new Checks(policy, options, discovery, host, app);
  // GraphQL modules must be initialised after this one. Nest 10 does not yet put global modules first by itself.
  const own = discovery.getProviders().find(({ token }) => token === Checks)?.host;
  if (own) own.distance = Number.MAX_VALUE;
  app.useGlobalGuards(new RatepactGuard(checks));
  app.useGlobalInterceptors({
    intercept: (context, next) => checks.afterGuards(context).then(() => checks.handle(context, next)),
  });
  // Nest tries the first filter last, so the application's own take precedence.
  app.useGlobalFilters(new RefusalFilter(checks));
  return checks;
}
