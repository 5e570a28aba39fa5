import type { DiscoveryService } from '@nestjs/core';
import { methodsOf } from '../routes.js';

/** Its last two arguments are the operation's context and the field's `info`. */
type Resolver = (...args: unknown[]) => unknown;

export interface Field {
  name: string;
  resolve?: Resolver | undefined;
}

type RootType = { getFields(): Record<string, Field> } | null | undefined;

export interface ServerOptions {
  path?: string;
  /** An operation's context, or the function that makes it from the request. */
  context?: unknown;
}

interface DriverOptions extends ServerOptions {
  /** A federation's gateway keeps these options here, and has no schema. */
  server?: ServerOptions;
  schema?: { getQueryType(): RootType; getMutationType(): RootType } | null;
  transformSchema?: unknown;
}

interface Driver {
  start(options: DriverOptions): unknown;
}

export interface Endpoint {
  path: string;
  options: ServerOptions;
  /** The root fields that Nest resolves, and so runs guards for. */
  guarded: Field[];
  /** The others, such as those of the option `resolvers` or of a stitched schema. */
  plain: Field[];
}

/** The class under which `@nestjs/graphql` provides every driver. It is known by name, since it may not be installed. */
const DRIVER = 'AbstractGraphQLDriver';
/** Where `@Query` and `@Mutation` keep their kind and their field's name. */
const TYPE_METADATA = 'graphql:resolver_type';
const NAME_METADATA = 'graphql:resolver_name';
const ROOT_TYPES = ['Query', 'Mutation'];
/** A subgraph's field that leads to the methods with `@ResolveReference`, which may have guards. */
const ENTITIES = '_entities';
const DEFAULT_PATH = '/graphql';

/**
 * Calls back just before each GraphQL module adds its endpoint to the server, which is when its path and schema are
 * final. That happens in the module's `onModuleInit`, so this has to be called sooner.
 */
export function beforeEndpoints(discovery: DiscoveryService, listener: (endpoint: Endpoint) => void): void {
  for (const { token, instance } of discovery.getProviders()) {
    if (typeof token !== 'function' || token.name !== DRIVER) continue;
    const driver: Driver = instance;
    const start = driver.start.bind(driver);
    driver.start = (options) => {
      listener(endpointOf(options, declaredRoots(discovery)));
      return start(options);
    };
  }
}

function endpointOf(options: DriverOptions, declared: string[]): Endpoint {
  const { path = DEFAULT_PATH, server, schema, transformSchema } = options;
  const types = [schema?.getQueryType(), schema?.getMutationType()];
  const roots = types.flatMap((type) => Object.values(type?.getFields() ?? {}));
  // Once a field has been renamed, names no longer tell whose it is.
  const mayBeRenamed = transformSchema && declared.some((name) => !roots.some((field) => field.name === name));
  const isGuarded = ({ name }: Field) => mayBeRenamed || name === ENTITIES || declared.includes(name);
  return {
    path: server?.path ?? path,
    options: server ?? options,
    guarded: roots.filter(isGuarded),
    plain: roots.filter((field) => !isGuarded(field)),
  };
}

/** The names of the root fields that the application's resolvers declare. */
function declaredRoots(discovery: DiscoveryService): string[] {
  return discovery.getProviders().flatMap(({ instance }) => {
    const owner = instance && Object.getPrototypeOf(instance)?.constructor;
    if (!owner?.prototype) return [];
    const typeOf = (target: object) => Reflect.getMetadata(TYPE_METADATA, target);
    return methodsOf(owner)
      .filter(([, method]) => ROOT_TYPES.includes(typeOf(method) ?? typeOf(owner)))
      .map(([name, method]) => Reflect.getMetadata(NAME_METADATA, method) || name);
  });
}
