import type { DiscoveryService } from '@nestjs/core';

/** Its last two arguments are the operation's context and the field's `info`. */
type Resolver = (...args: unknown[]) => unknown;

export interface Field {
  resolve?: Resolver | undefined;
}

type RootType = { getFields(): Record<string, Field> } | null | undefined;

interface DriverOptions {
  path?: string;
  /** Apollo's gateway keeps its path here, and has no schema. */
  server?: { path?: string };
  schema?: { getQueryType(): RootType; getMutationType(): RootType } | null;
}

interface Driver {
  start(options: DriverOptions): unknown;
}

/** The class under which `@nestjs/graphql` provides every driver. It is known by name, since it may not be installed. */
const DRIVER = 'AbstractGraphQLDriver';
const DEFAULT_PATH = '/graphql';

/**
 * Calls back just before each GraphQL module adds its endpoint to the server, which is when its path and schema are
 * final. That happens in the module's `onModuleInit`, so this has to be called sooner.
 */
export function beforeEndpoints(discovery: DiscoveryService, listener: (path: string, roots: Field[]) => void): void {
  for (const { token, instance } of discovery.getProviders()) {
    if (typeof token !== 'function' || token.name !== DRIVER) continue;
    const driver: Driver = instance;
    const start = driver.start.bind(driver);
    driver.start = (options) => {
      const { path = DEFAULT_PATH, server, schema } = options;
      const types = [schema?.getQueryType(), schema?.getMutationType()];
      const roots = types.flatMap((type) => Object.values(type?.getFields() ?? {}));
      listener(server?.path ?? path, roots);
      return start(options);
    };
  }
}
