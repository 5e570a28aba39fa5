import { invalid } from '../core/errors.js';
import { aliasesOf, decodeWithinSegments, pathReadings } from './path-readings.js';
import { partsOf, type Route } from './route.js';
import { RouteMatcher } from './route-matcher.js';

/** Where a parameter stands in the paths of one route. */
interface Place {
  readonly routes: readonly Route[];
  readonly segment: number;
  /** The lengths of the literal text around it in that segment. */
  readonly before: number;
  readonly after: number;
}

/** An id with a suffix, or a name with that of a common format. Other dots belong to the value, as in `ann.lee` and `1.2`. */
const WITH_FORMAT = /^(\d+|[\da-f]{8}-[\da-f-]{27})\.(?!\d+$)[^.]*$|^(.+)\.(?:json|xml|html?|js|csv|txt)$/i;

/** Returns each value that some router would find in a target, from its segment `first` on. The first segment is 1. */
export type ParameterReader = (target: string, first?: number) => string[];

export function parameterReader(name: string, routes: readonly Route[], option: string): ParameterReader {
  const matcher = new RouteMatcher(routes.map((route) => placeOf(name, route, option)));
  const valuesIn = (path: string, first: number): string[] =>
    matcher.matchReading('GET', path).flatMap(({ segment, before, after }) => {
      if (segment < first) return [];
      const text = path.split('/', segment + 1)[segment] ?? '';
      const value = text.slice(before, text.length - after);
      const [, id, stem = id] = (after === 0 && WITH_FORMAT.exec(value)) || [];
      return stem === undefined ? value : [value, stem];
    });
  return (target, first = 1) =>
    [...pathReadings(target)].flatMap((path) => {
      const values = valuesIn(path, first);
      return values.length > 0 ? values : aliasesOf(path).flatMap((alias) => valuesIn(alias, first));
    });
}

function placeOf(name: string, route: Route, option: string): Place {
  const parts = partsOf(route.path);
  const at = parts.findIndex((part, index) => index % 2 === 1 && part === `:${name}`);
  if (route.isCatchAll) throw invalid(option, `param:${name}`, `give the rule a match, such as "/users/:${name}"`);
  if (at < 0) throw invalid(option, `param:${name}`, `write :${name} in each pattern of match, also in ${route.text}`);
  const leading = parts.slice(0, at).join('').split('/');
  const trailing = parts.slice(at + 1).join('');
  const [before, after] = [leading.at(-1)!, trailing.split('/')[0]!];
  if (route.path.slice(0, route.path.indexOf(`:${name}`)).includes('*') || /[:*]/.test(before + after)) {
    throw invalid(option, `param:${name}`, `in ${route.text}, give :${name} a segment of its own, before any *`);
  }
  const lengthOf = (text: string): number => decodeWithinSegments(text).length;
  const routes = [{ ...route, method: undefined }];
  return { routes, segment: leading.length - 1, before: lengthOf(before), after: lengthOf(after) };
}
