/**
 * A segment names one thing, rather than a kind of thing, if it is a number, holds a run of three digits, an `@` or
 * an escape, or is eight characters or more with digits among its letters. `v2`, `oauth2` and `base64` stay.
 * Each branch scans the segment once, so the time is linear.
 */
const ID =
  /\/(?:[\d.,:_-]*\d(?=[/.]|$)|(?=[^/]*?(?:\d{3}|[@%]))|(?=[^/]{8})(?!v\d+(?:p\d+)?(?:alpha|beta)\d*(?:\/|$))(?=[^/\d]*\d+[^/\d]+\d)|[a-z]{2,8}_(?=[^/_.-]{12})(?=[a-z]*[A-Z\d]))[^/]*/g;

/** Replaces the ids in a path, which has no query: `/users/42/orders/ord_9fK2a81Lq` gives `/users/:id/orders/:id`. */
export function foldIds(path: string): string {
  return path.replace(ID, '/:id');
}
