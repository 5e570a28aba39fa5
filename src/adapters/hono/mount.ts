import type { Context } from 'hono';
import { segmentsOf } from '../../guard/resolve/forms.js';
import { NONE } from '../../guard/steps.js';
import { nodeResponseOf } from '../web/runtime.js';
import { partsOf, spanned } from './spans.js';

// `app.route` and `basePath` join their paths into one, so a sub-app may begin after any segment of that.
// `app.mount` takes its path off the request, and only Node's own request still shows it.

interface Route {
  /** Early versions of Hono keep only the whole `path`. */
  readonly basePath?: string;
  readonly path: string;
}

const known = new WeakMap<Route, readonly string[]>();

export const targetOf = ({ req: { url } }: Context): string => url.slice(url.indexOf('/', 'https://'.length));

export function routedTarget(context: Context): string {
  const hidden = hiddenSegments(context);
  return hidden.length === 0 ? context.req.path : `/${hidden.join('/')}${context.req.path}`;
}

/** Where the guard's sub-apps may be mounted, and the path that `use` was given. */
export function mountPaths(context: Context): readonly string[] {
  const route = context.req.matchedRoutes[context.req.routeIndex]!;
  if (!known.has(route)) known.set(route, mountPathsOf(route));
  const own = route.path.includes('{') ? spanned(known.get(route)!, route, context) : known.get(route)!;
  // Nothing says which of these the application has fixed, and which the caller has chosen.
  const outer = startsOf(hiddenSegments(context).map(() => '*'));
  return outer.length === 0 ? own : [...outer, ...own.map((path) => outer.at(-1) + path)];
}

function mountPathsOf({ basePath, path }: Route): readonly string[] {
  const whole = patternOf(path);
  const parent = whole.slice(0, -1);
  const bases = startsOf(basePath === undefined ? parent : patternOf(basePath));
  return whole.at(-1) === '*' && parent.length > bases.length ? [...bases, `/${parent.join('/')}`] : bases;
}

/** Without the regular expressions of its parameters, which may hold slashes. */
const patternOf = (path: string): string[] => partsOf(path).map((part) => part.replace(/\{.*\}/, ''));

const startsOf = (segments: readonly string[]): string[] =>
  segments.map((_, at) => `/${segments.slice(0, at + 1).join('/')}`);

/** What the caller sent before the path that the guard's application got. */
function hiddenSegments(context: Context): readonly string[] {
  const sent = nodeResponseOf(context.env)?.req.url;
  if (sent === undefined || sent === targetOf(context)) return NONE;
  const url = sent[0] === '/' ? `http://host${sent}` : sent;
  if (!URL.canParse(url)) return NONE;
  const all = segmentsOf(new URL(url).pathname);
  const own = segmentsOf(new URL(context.req.url).pathname);
  const depth = all.length - own.length;
  const isBelow = depth > 0 && own.every((segment, at) => unescaped(segment) === unescaped(all[depth + at]!));
  return isBelow ? all.slice(0, depth) : NONE;
}

/** Byte by byte, since `decodeURI` throws for what is not UTF-8. */
const unescaped = (segment: string): string =>
  segment.replace(/%([\da-f]{2})/gi, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16)));
