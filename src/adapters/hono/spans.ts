import type { Context } from 'hono';
import { segmentsOf } from '../../guard/resolve/forms.js';

// A parameter with an expression of its own, as in `/:repo{[^/]+/[^/]+}`, can take several segments of a path.

interface Route {
  readonly path: string;
}

const expressions = new WeakMap<Route, RegExp>();

/** The segments of a route's path. The expression of a parameter may hold slashes. */
export const partsOf = (path: string): string[] => path.match(/(?:\{.*?\}(?=\??(?:\/|$))|[^/])+/g) ?? [];

/** The guard's mount paths, with a `*` for each further segment that one of their parameters has taken. */
export function spanned(paths: readonly string[], own: Route, { req }: Context): readonly string[] {
  const base = own.path.replace(/\/\*$/, '');
  const below = req.matchedRoutes.slice(req.routeIndex).filter(({ path }) => path.startsWith(base));
  // A last `*` leaves open where a parameter ends, so the route that says the most settles that.
  const route = below.find(({ path }) => !path.endsWith('*')) ?? below.find(({ path }) => path !== `${base}/*`) ?? own;
  if (!expressions.has(route)) expressions.set(route, expressionOf(route));
  const taken = expressions.get(route)!.exec(req.path)?.groups;
  if (taken === undefined) return paths;
  const widened = (part: string, at: number): string[] =>
    part === '*' ? [part] : segmentsOf(taken[`part${at}`] ?? part).map((_, index) => (index === 0 ? part : '*'));
  return paths.map((path) => `/${segmentsOf(path).flatMap(widened).join('/')}`);
}

function expressionOf({ path }: Route): RegExp {
  const groups = partsOf(path).map((part, at, parts) => {
    const isRest = at === parts.length - 1 && part.endsWith('*');
    const group = `(?<part${at}>/(?:${isRest ? '.*' : sourceOf(part)}))`;
    return isRest || part.endsWith('?') ? `${group}?` : group;
  });
  return new RegExp(`^${groups.join('')}/?$`, 's');
}

function sourceOf(part: string): string {
  if (part !== '*' && part[0] !== ':') return part.replace(/\W/g, '\\$&');
  return /\{(.*)\}/.exec(part)?.[1] ?? '[^/]+';
}
