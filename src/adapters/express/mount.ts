import type { IncomingMessage } from 'node:http';
import { unescape as unescapeText } from 'node:querystring';

// A request keeps only the text that its mount point matched, and a router without `mergeParams` hides the parameters.

interface Match {
  readonly path: string;
  readonly params: Readonly<Record<string, unknown>>;
}

/** Older routers note a match in the layer itself. */
interface Layer extends Match {
  readonly route?: unknown;
  readonly handle: { readonly stack?: readonly Layer[] };
  match(path: string): Match | boolean;
}

interface Application {
  readonly parent?: Application;
  /** Express 4 has the first, and throws if it is asked for the second. */
  readonly _router?: Layer['handle'];
  readonly router?: Layer['handle'];
}

/** The request's mount point. If that begins with a parameter, it is that parameter alone, such as `/:org`. */
export function removedMount({ app, baseUrl = '' }: IncomingMessage & { app?: Application; baseUrl?: string }): string {
  const start = unescapeText(baseUrl.split('/')[1] ?? '');
  const { params = {} } = (start && firstMountIn(app, baseUrl)) || {};
  const name = Object.keys(params).find((each) => params[each] === start);
  return name === undefined ? baseUrl : `/:${name}`;
}

function firstMountIn(app: Application | undefined, path: string): Match | undefined {
  return app && (firstMountIn(app.parent, path) ?? firstMountAmong((app._router ?? app.router)?.stack, path));
}

/** Such middleware, as in `app.use('*', cors())`, says nothing of a path. Express 4 numbers a wildcard, and 5 gives a list. */
const hasWildcard = ({ params }: Match): boolean => 0 in params || Object.values(params).some(Array.isArray);

function firstMountAmong(layers: readonly Layer[] = [], path: string): Match | undefined {
  for (const layer of layers) {
    const found = layer.route === undefined && layer.match(path);
    const match = found === true ? layer : found;
    const mount = match && (match.path && !hasWildcard(match) ? match : firstMountAmong(layer.handle.stack, path));
    if (mount) return mount;
  }
  return undefined;
}
