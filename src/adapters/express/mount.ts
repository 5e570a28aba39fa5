import type { IncomingMessage } from 'node:http';
import { unescape as unescapeText } from 'node:querystring';
import { ownCopy } from '../../core/own-copy.js';
import { bytesOfEntry, RecentMap } from '../../core/recent-map.js';
import { pathOf, segmentsOf } from '../../guard/resolve/forms.js';
import { NONE } from '../../guard/steps.js';

// A request keeps only the text that its mount point matched, and a router without `mergeParams` hides the parameters.

interface Match {
  readonly path: string;
  readonly params: Readonly<Record<string, unknown>>;
}

/** Older routers note a match in the layer itself. */
export interface Layer extends Match {
  readonly route?: unknown;
  readonly handle: { readonly name: string; readonly stack?: readonly Layer[] };
  match(path: string): Match | boolean;
}

export interface Application {
  readonly parent?: Application;
  /** Express 4 has the first, and throws if it is asked for the second. */
  readonly _router?: Layer['handle'];
  readonly router?: Layer['handle'];
}

type Mounted = IncomingMessage & { app?: Application; baseUrl?: string | undefined };

export const routedTarget = ({ baseUrl, url }: Mounted): string => (baseUrl ? baseUrl + pathOf(url!) : url!);

/** Walking the routers takes several times as long as a check, so the latest thousands of mount points are remembered. */
const REMEMBERED_BYTES = 250_000;
const known = new WeakMap<Application, RecentMap<readonly string[]>>();

/** A segment that begins a mount point is shown as `:name` if it is that parameter. */
export function mountPaths({ app, baseUrl }: Mounted): readonly string[] {
  if (!baseUrl) return NONE;
  if (app === undefined) return findMountPaths(app, baseUrl);
  if (!known.has(app)) known.set(app, new RecentMap(REMEMBERED_BYTES, bytesOfEntry));
  const paths = known.get(app)!;
  const found = paths.get(baseUrl);
  if (found) return found;
  const copy = ownCopy(baseUrl);
  return paths.set(copy, findMountPaths(app, copy));
}

function findMountPaths(app: Application | undefined, baseUrl: string): readonly string[] {
  const texts = segmentsOf(baseUrl);
  const pattern = texts.map((text) => text.replace(/[:*]/g, '_'));
  const depths = new Set([texts.length]);

  /** Whether these layers can take all of `path` off. A router that cannot is not on the way to the guard. */
  function visit(layers: readonly Layer[] = [], path: string, innerApps: readonly Application[]): boolean {
    const depth = texts.length - segmentsOf(path).length;
    if (depth === texts.length) return true;
    const leadsThere = layers.some((layer) => {
      const found = layer.route === undefined && layer.match(path);
      const match = found === true ? layer : found;
      if (!match || hasWildcard(match)) return false;
      const { params, path: taken } = match;
      const isApp = layer.handle.name === 'mounted_app';
      const inner = isApp ? layersOf(innerApps[0]) : layer.handle.stack;
      const name = Object.keys(params).find((each) => params[each] === unescapeText(texts[depth]!));
      // Also if it leads nowhere, since a plain function may call the next router.
      if (name !== undefined) pattern[depth] = `:${name}`;
      return visit(inner, path.slice(taken.length), innerApps.slice(isApp ? 1 : 0));
    });
    if (leadsThere) depths.add(depth);
    return leadsThere;
  }

  const [outermost, ...others] = withParents(app);
  visit(layersOf(outermost), baseUrl, others);
  return [...depths].sort((one, other) => one - other).map((depth) => `/${pattern.slice(0, depth).join('/')}`);
}

const withParents = (app: Application | undefined): Application[] => (app ? [...withParents(app.parent), app] : []);

export const layersOf = (app: Application | undefined): readonly Layer[] | undefined =>
  (app?._router ?? app?.router)?.stack;

/** Such middleware, as in `app.use('*', cors())`, says nothing of a path. Express 4 numbers a wildcard, and 5 gives a list. */
const hasWildcard = ({ params }: Match): boolean => 0 in params || Object.values(params).some(Array.isArray);
