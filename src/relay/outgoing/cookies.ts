// To a caller's cookie jar all APIs of a relay are one host, so only a cookie's path can keep it to the API that set it.

export const COOKIES: ReadonlySet<string> = new Set(['set-cookie']);
const PATH = /;\s*path\s*=([^;]*)/gi;

/** RFC 6265's path-match. */
const covers = (outer: string, inner: string): boolean => `${inner}/`.startsWith(outer.replace(/\/?$/, '/'));

/** Moves each cookie from under the API's `prefix` to under the relay's `segment`. The call asked for `rest` under both. */
export function withConfinedCookies(list: string[], prefix: string, rest: string, segment: string): string[] {
  return list.flatMap((name, at) => {
    if (at % 2 === 1) return [];
    const value = COOKIES.has(name.toLowerCase()) ? confined(list[at + 1]!, prefix, rest, segment) : list[at + 1];
    return value === undefined ? [] : [name, value];
  });
}

/** Gives nothing for a cookie that no call through the relay would carry. */
function confined(cookie: string, prefix: string, rest: string, segment: string): string | undefined {
  const stated = [...cookie.matchAll(PATH)].at(-1)?.[1]?.trim();
  const path = stated?.startsWith('/') ? stated : (prefix + rest).replace(/\?.*/s, '').replace(/\/[^/]*$/, '');
  const isForAll = covers(path, prefix);
  if (!isForAll && !covers(prefix, path)) return undefined;
  const moved = (segment && `/${segment}`) + (isForAll ? '' : path.slice(prefix.length));
  return `${cookie.replace(PATH, '')}; Path=${moved.replaceAll(';', '%3B') || '/'}`;
}
