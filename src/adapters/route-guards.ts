import { invalid } from '../core/errors.js';
import { traceable } from '../core/traceable.js';
import { defaultStore } from '../guard/default-store.js';
import { Guard } from '../guard/guard.js';
import type { Policy, PolicyOptions } from '../guard/policy/options.js';
import type { RequestReader } from '../guard/reader.js';
import { MOST_REFUSED_SHOWN } from '../guard/state/statistics.js';
import type { GuardControls, GuardOptions, GuardStats } from '../guard/types.js';
import type { CheckTracer, Refusal } from '../guard/verdict.js';
import { tightest } from '../limits/decision.js';
import { parseLimits } from '../limits/parse.js';

/** A route's own limit or policy, or `false` if it has no limit at all. */
export interface LimitedRoute<Request> {
  rateLimit?: Policy<Request> | false | undefined;
}

/** How a framework keeps its routes. */
interface Routing<Request, Route> {
  /** Where a route's limit is written, for errors. */
  option: string;
  routeOf(request: Request): Route;
  /** Routes with one name and one policy share their counts. */
  nameOf(route: Route): string;
  /** Those of a route, where it may lie deeper than the application's guard. */
  mountPaths?(request: Request): readonly string[];
}

/** A guard's or a rule's name may have 128 characters, and a route's rules get a number after theirs. */
const LONGEST_NAME = 128;
const LONGEST_ROUTE_NAME = 120;

const isPlainLimit = (policy: unknown): boolean => !['rules', 'shed', 'limit'].some((key) => key in Object(policy));

/**
 * The application's guard, and one for each route with a limit of its own. A plain limit on the application is only the
 * default for other routes; its rules apply on top, so that no route drops a quota by accident.
 */
export class RouteGuards<Request, Rest, Route extends LimitedRoute<Request>> {
  readonly #routing: Routing<Request, Route>;
  readonly #reader: RequestReader<Request, Rest>;
  readonly #options: GuardOptions<Request>;
  readonly #main: Guard<Request, Rest>;
  readonly #onlyMain: readonly Guard<Request, Rest>[];
  readonly #routes: { name: string; policy: Policy<Request>; guard: Guard<Request, Rest> }[] = [];
  #byConfig = new WeakMap<object, readonly Guard<Request, Rest>[]>();
  #policy: Policy<Request>;
  #tracer: CheckTracer | undefined;

  constructor(
    routing: Routing<Request, Route>,
    reader: RequestReader<Request, Rest>,
    policy: Policy<Request>,
    options: GuardOptions<Request>,
  ) {
    this.#routing = routing;
    this.#reader = routing.mountPaths ? { ...reader, mountPaths: routing.mountPaths } : reader;
    this.#options = { ...options, store: options.store ?? defaultStore() };
    this.#main = new Guard(reader, policy, this.#options);
    this.#onlyMain = [this.#main];
    this.#policy = policy;
  }

  /** The guards that a route's requests must pass, in order. Throws if its policy is bad. */
  of(config: Route): readonly Guard<Request, Rest>[] {
    const { rateLimit } = config;
    if (rateLimit === undefined) return this.#onlyMain;
    if (!this.#byConfig.has(config)) {
      const own =
        rateLimit === false
          ? undefined
          : this.#guardFor(this.#routing.nameOf(config).slice(0, LONGEST_ROUTE_NAME), rateLimit);
      this.#byConfig.set(config, !own ? [] : isPlainLimit(this.#policy) ? [own] : inOrder(own, this.#main));
    }
    return this.#byConfig.get(config)!;
  }

  /** A rule's name finds its guard, and a request's route the guards that it has passed. */
  controls(): GuardControls<Request> {
    const owner = (rule: string | undefined, fallback = this.#main): GuardControls<Request> => {
      const hasRule = ({ policy }: Guard<Request, Rest>): boolean => policy.rules.some(({ name }) => name === rule);
      return ([fallback, ...this.#all].find(hasRule) ?? fallback).controls;
    };
    return {
      ...this.#main.controls,
      ...traceable<CheckTracer>((tracer) => {
        this.#tracer = tracer;
        for (const guard of this.#all) guard.traceWith(tracer);
      }),
      usage: (key, options) => owner(options?.rule).usage(key, options),
      reset: (key, options) => owner(options?.rule).reset(key, options),
      settle: async (request, actual, options) => {
        const passed = this.of(this.#routing.routeOf(request));
        const priced = passed.find(({ policy }) => policy.rules.some(({ cost }) => cost !== undefined));
        return owner(options?.rule, priced ?? passed[0]).settle(request, actual, options);
      },
      refund: async (request, options) => {
        const passed = this.of(this.#routing.routeOf(request));
        if (options?.rule !== undefined) await owner(options.rule, passed[0]).refund(request, options);
        else await Promise.all(passed.map(({ controls }) => controls.refund(request, options)));
      },
      decisionOf: (request) => {
        const decisions = this.of(this.#routing.routeOf(request)).flatMap(
          ({ controls }) => controls.decisionOf(request) ?? [],
        );
        return decisions.length === 0 ? undefined : tightest(decisions);
      },
      update: (policy) => {
        this.#main.controls.update(policy);
        this.#policy = policy;
        this.#byConfig = new WeakMap();
        for (const route of this.#routes) route.guard.controls.update(this.#inheriting(route.name, route.policy));
      },
      stats: () => this.#stats(),
    };
  }

  /** Takes back what other guards, or an earlier check, have charged for a refused request. */
  withdraw(request: Request, refusal: Refusal): void {
    for (const guard of this.of(this.#routing.routeOf(request))) guard.withdraw(request, refusal);
  }

  /** Reports an error that there is no error handler for. */
  readonly failed = (error: unknown): void => this.#main.failed(error);

  close(): void {
    for (const { close } of this.#all) close();
  }

  get #all(): Guard<Request, Rest>[] {
    return [this.#main, ...this.#routes.map(({ guard }) => guard)];
  }

  #guardFor(name: string, policy: Policy<Request>): Guard<Request, Rest> {
    const known = this.#routes.find((route) => route.name === name && route.policy === policy);
    if (known) return known.guard;
    const { name: appName = '', plan } = this.#options;
    // A plain limit has no plans, and must not give way to a limit that `plan` meant for the application's rules.
    const options = {
      ...this.#options,
      name: `${appName} ${name}`.slice(-LONGEST_NAME),
      plan: isPlainLimit(policy) ? undefined : plan,
    };
    const guard = new Guard(this.#reader, this.#inheriting(name, policy), options, { parent: this.#main });
    guard.traceWith(this.#tracer);
    this.#routes.push({ name, policy, guard });
    return guard;
  }

  /** A route's policy, with its rules named after it, and with the application's settings and exemptions. */
  #inheriting(name: string, policy: Policy<Request>): PolicyOptions<Request> {
    const option = `${this.#routing.option} of ${name}`;
    if (isPlainLimit(policy)) parseLimits(policy, option);
    const own = (isPlainLimit(policy) ? { rules: [{ limit: policy }] } : policy) as PolicyOptions<Request>;
    if (!Array.isArray(own.rules)) throw invalid(option, Object.keys(own), 'use a limit, { rules: [...] } or false');
    const { trustProxy, addressHeader, ipv6Prefix, headers, jwt, plan, prices, clients } = this
      .#policy as PolicyOptions<Request>;
    const exempt = clients?.filter((client) => client.exempt && client.address && !client.rule) ?? [];
    const rules = own.rules.map((rule, index) => ({ name: index > 0 ? `${name} #${index + 1}` : name, ...rule }));
    const inherited = { trustProxy, addressHeader, ipv6Prefix, headers, clients: exempt };
    return { ...inherited, ...(!isPlainLimit(policy) && { jwt, plan, prices }), ...own, rules };
  }

  #stats(): GuardStats {
    const total = this.#main.controls.stats();
    for (const { guard } of this.#routes) {
      const { allowed, refused, shed, inFlight, rules, mostRefused } = guard.controls.stats();
      // Else the application's guard has counted these too.
      if (isPlainLimit(this.#policy)) total.allowed += allowed;
      total.refused += refused;
      total.shed += shed;
      total.inFlight += inFlight;
      total.rules.push(...rules);
      total.mostRefused.push(...mostRefused);
    }
    return {
      ...total,
      mostRefused: total.mostRefused.sort((one, other) => other.count - one.count).slice(0, MOST_REFUSED_SHOWN),
    };
  }
}

/** The route's own guard goes first, unless it has to wait for the body. */
function inOrder<Request, Rest>(own: Guard<Request, Rest>, main: Guard<Request, Rest>): Guard<Request, Rest>[] {
  return own.policy.hasBodyKeys && !main.policy.hasBodyKeys ? [main, own] : [own, main];
}
