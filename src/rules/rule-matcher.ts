import { aliasesOf, mayHaveAliases, pathReadings } from './path-readings.js';
import type { Route } from './route.js';
import { RouteMatcher } from './route-matcher.js';

interface Matchable {
  readonly routes: readonly Route[];
  readonly except: readonly Route[];
}

type Exceptions<Rule> = RouteMatcher<{ routes: readonly Route[]; rule: Rule }>;

/** A target as one router sees it. */
interface Form {
  readonly target: string;
  /** Whether it begins with a parameter of the mount point, whose value the caller chooses. */
  readonly isChosen: boolean;
}

const isNamed = ({ path }: Route): boolean => !/[*:]/.test(path);

/**
 * Finds the rules for an incoming request, whose handler is not known. A reading of the request may add a rule,
 * and never lifts one: `match` needs to fit any spelling, and `except` must fit the path however it is read.
 */
export class RuleMatcher<Rule extends Matchable> {
  /** The methods that some pattern names. */
  readonly methods: readonly string[];
  readonly #rules: readonly Rule[];
  readonly #matches: RouteMatcher<Rule>;
  readonly #exceptions: Exceptions<Rule> | undefined;
  /** The exceptions without wildcards. A path that the owner has spelt out is a route, and no alias of another. */
  readonly #namedExceptions: Exceptions<Rule> | undefined;
  /** Those that a chosen form may fit. Under the mount point `/:lang`, `/assets/*` would free every route. */
  readonly #chosenExceptions: Exceptions<Rule> | undefined;

  constructor(rules: readonly Rule[]) {
    const exceptions = rules.flatMap((rule) => (rule.except.length > 0 ? { routes: rule.except, rule } : []));
    const routes = rules.flatMap(({ routes, except }) => routes.concat(except));
    this.methods = [...new Set(routes.flatMap(({ method }) => method ?? []))];
    this.#rules = rules;
    this.#matches = new RouteMatcher(rules);
    this.#exceptions = exceptions.length > 0 ? new RouteMatcher(exceptions, { exactCase: true }) : undefined;
    const only = (isKept: (route: Route) => boolean): Exceptions<Rule> | undefined => {
      const kept = exceptions.map(({ routes, rule }) => ({ routes: routes.filter(isKept), rule }));
      return this.#exceptions && new RouteMatcher(kept, { exactCase: true });
    };
    this.#namedExceptions = only(isNamed);
    this.#chosenExceptions = only((route) => isNamed(route) || /^\/?[*:]/.test(route.path));
  }

  /** In the rules' order. Where a router has several `forms` of the target, such as below a mount, `except` may fit any. */
  match(method: string, target: string, forms?: readonly Form[]): readonly Rule[] {
    const literal = this.#matches.match(method, target);
    let found = literal;
    if (this.#exceptions) {
      if (forms === undefined) found = this.withoutExcepted(found, method, target);
      for (const form of forms ?? []) {
        const exceptions = form.isChosen ? this.#chosenExceptions! : this.#exceptions;
        found = without(found, exceptions.matchSurely(method, form.target));
      }
    }
    if (literal.length === this.#rules.length || !mayHaveAliases(target)) return found;
    const aliases = [...pathReadings(target)].flatMap(aliasesOf);
    const added = aliases.flatMap((alias) =>
      without(this.#matches.matchReading(method, alias), this.#exceptions?.matchReading(method, alias) ?? []),
    );
    const spared = (forms ?? [{ target }]).flatMap(
      (form) => this.#namedExceptions?.matchSurely(method, form.target) ?? [],
    );
    return this.union(
      found,
      without(
        added.filter((rule) => !literal.includes(rule)),
        spared,
      ),
    );
  }

  /** `rules`, less those whose `except` fits this method and target. */
  withoutExcepted(rules: readonly Rule[], method: string, target: string): readonly Rule[] {
    return without(rules, this.#exceptions?.matchSurely(method, target) ?? []);
  }

  /** The rules of both lists, in their order. */
  union(one: readonly Rule[], other: readonly Rule[]): readonly Rule[] {
    if (other.every((rule) => one.includes(rule))) return one;
    const both = new Set([...one, ...other]);
    return this.#rules.filter((rule) => both.has(rule));
  }
}

function without<Rule>(rules: readonly Rule[], excepted: readonly { rule: Rule }[]): readonly Rule[] {
  return excepted.length === 0 ? rules : rules.filter((rule) => !excepted.some((each) => each.rule === rule));
}
