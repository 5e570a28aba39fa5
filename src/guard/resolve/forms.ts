import type { ParameterReader } from '../../rules/path-parameter.js';
import type { RequestReader } from '../reader.js';
import { NONE } from '../steps.js';

/** A request's target as one of the routers on its way to the guard sees it. */
export interface Form {
  readonly target: string;
  /** What the mount point's pattern has for its first segment, such as `api`, `:org` or `*`. Empty below the mount point. */
  readonly start: string;
  /** Whether it is neither the whole path nor the part below the guard's own mount point. */
  readonly isBetween: boolean;
}

export const segmentsOf = (path: string): string[] => path.split('/').filter(Boolean);

/** Whether the form begins with text that the application has fixed, and not with a caller's value. */
export const isFixed = ({ start }: Form): boolean => /^[^:*]+$/.test(start);

/** From the whole path inwards. Empty if no router has rewritten `target` or taken a mount point off. */
export function formsOf(reader: RequestReader<unknown, unknown>, request: unknown, target: string): readonly Form[] {
  const routed = reader.routedTarget?.(request) ?? target;
  const mounts = reader.mountPaths?.(request) ?? NONE;
  if (routed === target && mounts.length === 0) return NONE;
  const innermost = segmentsOf(mounts.at(-1) ?? '');
  const depths = new Set(mounts.map((mount) => segmentsOf(mount).length).filter((depth) => depth > 0));
  const formAt = (depth: number, path: string): Form => ({
    target: path,
    start: innermost[depth] ?? '',
    isBetween: depth > 0 && depth < innermost.length,
  });
  const whole = routed === target ? [target] : [target, routed];
  return [
    ...whole.map((path) => formAt(0, path)),
    ...Array.from(depths, (depth) => formAt(depth, pathBelow(depth, routed))),
  ];
}

/**
 * The values of `:name`. A pattern that begins with it fits every form, and the wrong one would give all callers one key,
 * such as `api`. The mount point's pattern tells which is meant.
 */
export function parameterValues(
  reader: RequestReader<unknown, unknown>,
  request: unknown,
  name: string,
  read: ParameterReader,
): string[] {
  const target = reader.target(request);
  const forms = formsOf(reader, request, target);
  if (forms.length === 0) return read(target);
  const isNamed = ({ start }: Form): boolean => start === `:${name}`;
  const isInMount = forms.some(isNamed);
  const values: string[] = [];
  for (const form of [...forms].reverse()) {
    const isMountsOwn = form.isBetween || isFixed(form) || form.start === '*';
    const isElsewhere = isInMount ? !isNamed(form) : values.length > 0 && isMountsOwn;
    values.unshift(...read(form.target, isElsewhere ? 2 : 1));
  }
  return values;
}

function pathBelow(depth: number, target: string): string {
  let below = pathOf(target);
  for (let count = 0; count < depth; count++) below = below.replace(/^\/+[^/?#]*/, '');
  return below[0] === '/' ? below : `/${below}`;
}

/** Leaves out an absolute URL's scheme and host, which keeps it on the matcher's fast path. */
export function pathOf(target: string): string {
  return target[0] === '/' ? target : target.replace(/^https?:\/\/[\w.:[\]-]+(?=\/)/, '');
}
