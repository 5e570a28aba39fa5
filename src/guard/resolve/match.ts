import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import type { ParameterReader } from '../../rules/path-parameter.js';
import { RuleMatcher } from '../../rules/rule-matcher.js';
import { type RequestReader, UNSEEN } from '../reader.js';
import type { ActiveRule } from '../state/active-rule.js';
import { NONE } from '../steps.js';
import { METHOD_FIELD, methodsInFields } from './methods.js';

/** Finds the rules of a request, under every method and path that the application may take it for. */
export class RequestMatcher {
  /** Whether a request's method can change its rules. */
  readonly namesMethods: boolean;
  readonly #reader: RequestReader<unknown, unknown>;
  readonly #rules: readonly ActiveRule[];
  readonly #matcher: RuleMatcher<ActiveRule>;
  readonly #hasExceptions: boolean;
  /** One of each kind that the patterns tell apart. */
  readonly #otherMethods: readonly string[];

  constructor(reader: RequestReader<unknown, unknown>, rules: readonly ActiveRule[]) {
    this.#reader = reader;
    this.#rules = rules;
    this.#matcher = new RuleMatcher(rules);
    this.#hasExceptions = rules.some(({ except }) => except.length > 0);
    this.namesMethods = this.#matcher.methods.length > 0;
    const hasExceptedPosts = rules.some(({ except }) => except.some(({ method }) => method === 'POST'));
    const named = this.#matcher.methods.filter((method) => method !== 'POST');
    this.#otherMethods = reader.formFields === undefined ? NONE : hasExceptedPosts ? [...named, 'PUT'] : named;
  }

  match(request: unknown, method: string, target: string, askedFor: readonly string[]): readonly ActiveRule[] {
    let rules = this.#under(request, method, target);
    for (let index = 0; index < askedFor.length; index++) {
      rules = this.#matcher.union(rules, this.#under(request, askedFor[index]!, target));
    }
    return rules;
  }

  /** Whether the body of a POST could add to `rules`, by naming another method. */
  dependsOnBody(request: unknown, method: string, target: string, rules: readonly ActiveRule[]): boolean {
    if (method !== 'POST' || this.#otherMethods.length === 0) return false;
    return this.match(request, method, target, this.#otherMethods).some((rule) => !rules.includes(rule));
  }

  /** `rules`, and those of the methods that the body names. */
  withRulesOfBody(request: unknown, rules: readonly ActiveRule[]): Awaitable<readonly ActiveRule[]> {
    const target = pathOf(this.#reader.target(request));
    const usual = this.#under(request, 'POST', target);
    const rulesOf = (fields: unknown): ActiveRule[] =>
      this.match(request, 'POST', target, methodsInFields(fields)).filter((rule) => !usual.includes(rule));
    let counted = rules;
    const isCounted = (late: unknown): boolean => rulesOf(late).every((rule) => rule.shadow || counted.includes(rule));
    return andThen(this.#reader.formFields!(request, METHOD_FIELD, isCounted), (fields) => {
      // Where the body cannot be seen, the owner's `except` is the only word on what a POST is.
      const added =
        fields === UNSEEN ? this.#matcher.withoutExcepted(rulesOf(fields), 'POST', target) : rulesOf(fields);
      counted = this.#matcher.union(rules, added);
      return counted;
    });
  }

  #under(request: unknown, method: string, target: string): readonly ActiveRule[] {
    const rules = this.#matcher.match(method, target);
    if (rules.length === this.#rules.length && !this.#hasExceptions) return rules;
    const routed = routedTargets(this.#reader, request, target);
    if (routed.length === 0) return rules;
    const all = [target, ...routed];
    return all
      .map((each) => this.#matcher.match(method, each, all))
      .reduce((one, other) => this.#matcher.union(one, other));
  }
}

/** What the router has made of `target`, by rewriting it or taking a mount point off. */
function routedTargets(reader: RequestReader<unknown, unknown>, request: unknown, target: string): readonly string[] {
  const routed = reader.routedTarget?.(request) ?? target;
  const rewritten = routed === target ? NONE : [routed];
  const mount = reader.mountPath?.(request) ?? '';
  if (mount === '' || mount === '/*' || mount === '/') return rewritten;
  if (typeof mount === 'string') return [...rewritten, pathBelow(mount, routed)];
  return [...rewritten, ...mount.map((each) => pathBelow(each, routed))];
}

/**
 * The values of `:name`. A pattern that begins with it fits both the whole path and the part below a mount point, and the
 * wrong one would give all callers one key, such as `api`. The start of the mount point tells which is meant.
 */
export function parameterValues(
  reader: RequestReader<unknown, unknown>,
  request: unknown,
  name: string,
  read: ParameterReader,
): string[] {
  const target = reader.target(request);
  const whole = [target, ...routedTargets(reader, request, target)];
  if (whole.length === 1) return read(target);
  const mounts = [reader.mountPath?.(request) ?? reader.removedMount?.(request) ?? ''].flat();
  const start = mounts[0]?.split('/')[1] ?? '';
  const below = whole.splice(-mounts.length).flatMap((each) => read(each, start === `:${name}` ? 2 : 1));
  const isFixed = below.length > 0 && /^[^:*]+$/.test(start);
  return [...whole.flatMap((each) => read(each, isFixed ? 2 : 1)), ...below];
}

function pathBelow(mount: string, target: string): string {
  let below = pathOf(target);
  for (const segment of mount.split('/'))
    if (segment !== '' && segment !== '*') below = below.replace(/^\/+[^/?#]*/, '');
  return below[0] === '/' ? below : `/${below}`;
}

/** Leaves out an absolute URL's scheme and host, which keeps it on the matcher's fast path. */
export function pathOf(target: string): string {
  return target[0] === '/' ? target : target.replace(/^https?:\/\/[\w.:[\]-]+(?=\/)/, '');
}
