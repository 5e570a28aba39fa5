import { type DiscoveryService, MetadataScanner } from '@nestjs/core';
import { ConfigError } from '../../core/errors.js';
import type { LimitedRoute } from '../route-guards.js';
import { limitOn } from './decorators.js';
import { pipeBodies } from './piped-calls.js';
import type { NestRequest } from './types.js';

export interface Route extends LimitedRoute<NestRequest> {
  name: string;
  /** Set for a GraphQL endpoint, which the server may not know as a route. */
  path?: string;
}

type Class = { name: string; prototype?: Record<string, object> };
type Wrappers = ReturnType<DiscoveryService['getProviders']>;

/** Where `@Version` and `@Controller` keep theirs. */
const VERSION_METADATA = '__version__';

const UNDECORATED: Route = { name: '' };

/** The limits that decorators have set in an application. */
export class DecoratedRoutes {
  readonly all: Route[] = [];
  /** Every version, or list of them, that a controller or a method names. */
  readonly versions: Set<unknown> = new Set();
  /** The methods that take the whole body through pipes. */
  readonly withPipedBody: Set<object> = new Set();
  /** By the class, and then by the method, which several classes may inherit. */
  readonly #byHandler = new Map<object, Map<object, Route>>();

  constructor(discovery: DiscoveryService) {
    // Two modules may each have a controller of one name.
    const namesakes = new Map<string, number>();
    for (const controller of classesOf(discovery.getControllers())) {
      const count = (namesakes.get(controller.name) ?? 0) + 1;
      namesakes.set(controller.name, count);
      this.#add(controller, count === 1 ? controller.name : `${controller.name} (${count})`);
    }
    for (const provider of classesOf(discovery.getProviders())) {
      const isLimited = limitOn(provider) || methodsOf(provider).some(([, method]) => limitOn(method));
      if (isLimited && !this.#byHandler.has(provider)) throw notHttp(provider.name);
    }
  }

  of(controller: object, handler: object): Route {
    return this.#byHandler.get(controller)?.get(handler) ?? UNDECORATED;
  }

  #add(controller: Class, name: string): void {
    const shared = { name, rateLimit: limitOn(controller) };
    const routes = methodsOf(controller).map(([methodName, method]): [object, Route] => {
      if (pipeBodies(controller, methodName)) this.withPipedBody.add(method);
      const rateLimit = limitOn(method);
      return [method, rateLimit === undefined ? shared : { name: `${name}.${methodName}`, rateLimit }];
    });
    this.#byHandler.set(controller, new Map(routes));
    for (const target of [controller, ...routes.map(([method]) => method)]) {
      this.versions.add(Reflect.getMetadata(VERSION_METADATA, target));
    }
    this.all.push(...routes.map(([, route]) => route));
  }
}

export function notHttp(name: string): ConfigError {
  return new ConfigError(
    `@RateLimit limits the HTTP routes of a controller, and ${name} is none. For messages and GraphQL, use createLimiter.`,
  );
}

function classesOf(wrappers: Wrappers): Set<Class> {
  return new Set(wrappers.flatMap(({ metatype }) => (metatype?.prototype ? [metatype] : [])));
}

export function methodsOf({ prototype }: Class): [name: string, method: object][] {
  return new MetadataScanner().getAllMethodNames(prototype!).map((name) => [name, prototype![name]!]);
}
