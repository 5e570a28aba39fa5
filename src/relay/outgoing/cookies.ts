// To a caller's cookie jar all APIs of a relay are one host, so only a cookie's path can keep it to the API that set it.

export const COOKIES: ReadonlySet<string> = new Set(['set-cookie']);
const PATH = /;\s*path\s*=([^;]*)/gi;
const DOMAIN = /;\s*domain\s*=[^;]*/gi;
const SECURE = /;\s*secure\s*(?:=[^;]*)?(?=;|$)/gi;
/** Most jars refuse a cookie with such a name unless it is `Secure`. */
const MUST_BE_SECURE = /^__(secure|host)-/i;

/** The API's URL has the path `prefix` and the relay's has `segment`. The call asked for `rest` under both. */
interface Move {
  readonly prefix: string;
  readonly segment: string;
  readonly rest: string;
  /** Whether the caller reaches the relay over TLS. */
  readonly hasTls: boolean;
}

/** RFC 6265's path-match. */
const covers = (outer: string, inner: string): boolean => `${inner}/`.startsWith(outer.replace(/\/?$/, '/'));

/** Moves each cookie from the API's URL to the relay's, since a jar would otherwise not send it back. */
export function withConfinedCookies(list: string[], move: Move): string[] {
  return list.flatMap((name, at) => {
    if (at % 2 === 1) return [];
    const value = COOKIES.has(name.toLowerCase()) ? confined(list[at + 1]!, move) : list[at + 1];
    return value === undefined ? [] : [name, value];
  });
}

/** Gives nothing for a cookie that no call through the relay would carry. */
function confined(cookie: string, { prefix, segment, rest, hasTls }: Move): string | undefined {
  const stated = [...cookie.matchAll(PATH)].at(-1)?.[1]?.trim();
  const path = stated?.startsWith('/') ? stated : (prefix + rest).replace(/\?.*/s, '').replace(/\/[^/]*$/, '');
  const isForAll = covers(path, prefix);
  if (!isForAll && !covers(prefix, path)) return undefined;
  const moved = (segment && `/${segment}`) + (isForAll ? '' : path.slice(prefix.length));
  const unplaced = cookie.replace(PATH, '').replace(DOMAIN, '');
  const kept = hasTls || MUST_BE_SECURE.test(cookie) ? unplaced : unplaced.replace(SECURE, '');
  return `${kept}; Path=${moved.replaceAll(';', '%3B') || '/'}`;
}
