import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import { RuleMatcher } from '../../rules/rule-matcher.js';
import { type RequestReader, UNSEEN } from '../reader.js';
import type { ActiveRule } from '../state/active-rule.js';
import { NONE } from '../steps.js';
import { formsOf, isFixed, pathOf } from './forms.js';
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
    const forms = formsOf(this.#reader, request, target);
    if (forms.length === 0) return rules;
    // A caller must not earn an exception by its choice of a value in the mount point.
    const sure = forms
      .filter((form) => !form.isBetween || isFixed(form))
      .map((form) => ({ target: form.target, isChosen: /^[:*]/.test(form.start) }));
    return forms
      .map((form) => {
        const found = this.#matcher.match(method, form.target, [...sure, { target: form.target, isChosen: false }]);
        return form.isBetween && isFixed(form) ? found.filter(mayNameMount) : found;
      })
      .reduce((one, other) => this.#matcher.union(one, other));
  }
}

/** `/:id` is meant for what is below a router's `/users`, and not for that name itself. */
const mayNameMount = ({ routes }: ActiveRule): boolean => routes.some(({ path }) => !path.startsWith('/:'));
