import { type Awaitable, andThen } from '../core/async/awaitable.js';
import { keepTicksFast } from '../core/fast-ticks.js';
import { checkKeys, oneOf } from '../core/options.js';
import { IS_WORKER } from '../core/runtime.js';
import { traceable } from '../core/traceable.js';
import { parseAddress } from '../rules/address.js';
import { Thresholds } from './billing/thresholds.js';
import { createContext, type GuardContext, watchStore } from './context.js';
import { operatorControls } from './controls/actions.js';
import { replicaFor } from './controls/replica.js';
import { Preflights } from './decide/preflights.js';
import { warnOfUnsavedQuota } from './default-store.js';
import { Enforcer, type GuardState } from './enforcer.js';
import { Identities } from './identity/identities.js';
import { type Lookup, narrowed, withLookups } from './lookup/find.js';
import { resetUsage, usageOf } from './lookup/usage.js';
import type { Policy } from './policy/options.js';
import { type ParsedPolicy, parsePolicy } from './policy/parse-policy.js';
import type { RequestReader } from './reader.js';
import { SourceFinder } from './resolve/addresses.js';
import { endAbandoned } from './respond/abandoned.js';
import { refund, refundByHand, settleCost } from './respond/corrections.js';
import { recordOf } from './respond/record.js';
import { Load } from './shed/shedder.js';
import type { Activity } from './state/places.js';
import { RuleStates } from './state/rule-state.js';
import { GuardStatistics } from './state/statistics.js';
import { answerOf, inBackground } from './steps.js';
import type { GuardControls, GuardOptions, ThresholdEvent } from './types.js';
import type { CheckTracer, Refusal, Verdict } from './verdict.js';

/** What only ratepact's own servers and adapters give a guard. */
interface Ties<Request, Rest> {
  onThreshold?(event: ThresholdEvent): void;
  /** For a route's own guard: that of the application, whose blocks and raises it shares. */
  parent?: Guard<Request, Rest>;
}

/** Decides on the requests of any framework. An adapter gives it a reader, and carries out its verdicts. */
export class Guard<Request, Rest = undefined> {
  /** Reports an error that there is no error handler for. */
  readonly failed: (error: unknown) => void;
  /** Stops reporting the store's events. */
  readonly close: () => void;
  readonly #context: GuardContext;
  readonly #state: GuardState;
  readonly #activity: Activity = { isServing: false };
  readonly #children: Guard<Request, Rest>[] = [];
  #enforcer: Enforcer;
  #tracer: CheckTracer | undefined;

  constructor(
    reader: RequestReader<Request, Rest>,
    policy: Policy<Request>,
    options: GuardOptions<Request> = {},
    { onThreshold, parent }: Ties<Request, Rest> = {},
  ) {
    // Past this point a request is only ever handed back to the reader and the callbacks that came with it.
    const context = createContext(reader, options as GuardOptions<unknown>);
    this.#context = context;
    this.#state = {
      rules: new RuleStates(context, this.#activity),
      statistics: new GuardStatistics(),
      sources: new SourceFinder(context),
      preflights: new Preflights(context),
      thresholds: new Thresholds(context, onThreshold),
      load: new Load(context),
      identities: new Identities(context),
      replica: parent ? parent.#state.replica : replicaFor(context),
    };
    this.#enforcer = this.#enforcerOf(parsePolicy(policy));
    this.failed = context.failed;
    this.close = watchStore(context);
    keepTicksFast();
    if (parent) parent.#children.push(this);
  }

  get policy(): ParsedPolicy {
    return this.#enforcer.policy;
  }

  /** Replaces the policy and keeps usage. */
  use(policy: ParsedPolicy): void {
    this.#enforcer = this.#enforcerOf(policy);
  }

  /** Makes no promise unless the store or a callback does. If it throws, the request must not be served. */
  check(request: Request, rest: Rest): Awaitable<Verdict> {
    this.#activity.isServing = true;
    if (IS_WORKER) endAbandoned();
    const traced = this.#tracer?.();
    const verdict = this.#state.replica.catchUp()?.then(() => this.#check(request, rest)) ?? this.#check(request, rest);
    return traced ? this.#trace(request, verdict, traced) : verdict;
  }

  /**
   * Takes back what was charged for a request that a later pass or guard has refused: they are all-or-nothing, as rules
   * are among themselves. A request that is at fault itself stays charged.
   */
  withdraw(request: Request, { status }: Refusal): void {
    const record = status < 429 ? undefined : recordOf(this.#context, request);
    if (record?.wasAdmitted)
      inBackground(
        refund(record, () => true),
        this.failed,
      );
  }

  /** Calls back after the guard's `timeout`, unless the returned function is called first. */
  atTimeout(callback: () => void): () => void {
    return this.#context.clock.setTimer(callback, this.#context.timeoutMs, { background: true });
  }

  /** Resolves when the quotas of the requests that have ended have been checked for their thresholds. */
  idle(): Promise<void> {
    return this.#state.thresholds.idle();
  }

  traceWith(tracer: CheckTracer | undefined): void {
    this.#tracer = tracer;
  }

  /** Whether another method, path or query could bring a request under further rules or keys. */
  get readsTarget(): boolean {
    return this.#enforcer.readsTarget;
  }

  /** Whether the policy believes this peer's forwarding headers. */
  trustsPeer(peer: string | undefined): boolean {
    return this.policy.trust?.(parseAddress(peer ?? ''), 0) ?? false;
  }

  readonly lookups = (): Lookup[] => [this, ...this.#children].map((guard) => guard.#lookup(undefined));

  readonly controls: GuardControls<Request> = {
    ...traceable<CheckTracer>((tracer) => this.traceWith(tracer)),
    ...operatorControls(this.lookups),
    ...withLookups(this.lookups),
    usage: async (key, options = {}) => {
      checkKeys(options, ['rule', 'plan', 'period'], 'usage options');
      const period = oneOf(options.period ?? 'current', ['current', 'previous'], 'period');
      return usageOf(this.#lookup(options.rule), key, options.plan, period);
    },
    reset: async (key, options = {}) => resetUsage(this.#lookup(this.#ruleIn(options, 'reset')), key),
    settle: async (request, actual, options = {}) => {
      const record = recordOf(this.#context, request);
      await Promise.all(settleCost(record, actual, this.#ruleIn(options, 'settle')));
      if (record) this.#state.thresholds.release(record.charges);
    },
    refund: async (request, options = {}) => {
      const [record, name] = [recordOf(this.#context, request), this.#ruleIn(options, 'refund')];
      if (record) await Promise.all(refundByHand(record, name));
    },
    decisionOf: (request) => recordOf(this.#context, request)?.decision,
    update: (policy) => this.use(parsePolicy(policy)),
    stats: () => ({
      ...this.#state.statistics.snapshot(),
      inFlight: this.#state.load.line.inFlight,
      concurrency: this.#enforcer.shedder?.concurrency,
      rules: this.#enforcer.rules.map(({ name, shadow, state }) => ({ name, shadow, ...state.statistics.snapshot() })),
      store: this.#context.store.stats(),
    }),
  };

  #enforcerOf(policy: ParsedPolicy): Enforcer {
    warnOfUnsavedQuota(policy, this.#context.store, this.#context.report);
    return new Enforcer(this.#context, policy, this.#state);
  }

  #check(request: Request, rest: Rest): Awaitable<Verdict> {
    return this.#context.options.skip ? this.#checkUnlessSkipped(request, rest) : this.#enforcer.check(request, rest);
  }

  #checkUnlessSkipped(request: Request, rest: Rest): Awaitable<Verdict> {
    return andThen(answerOf(this.#context.options.skip!(request)), (isSkipped) =>
      isSkipped ? this.#enforcer.responder.pass() : this.#enforcer.check(request, rest),
    );
  }

  #trace(request: Request, pending: Awaitable<Verdict>, traced: ReturnType<CheckTracer> & {}): Awaitable<Verdict> {
    return andThen(pending, (verdict) => {
      traced(verdict, this.controls.decisionOf(request));
      return verdict;
    });
  }

  #ruleIn(options: { rule?: string }, method: string): string | undefined {
    checkKeys(options, ['rule'], `${method} options`);
    return options.rule === undefined ? undefined : this.#lookup(options.rule).named;
  }

  #lookup(named: string | undefined): Lookup {
    const { identities, replica, statistics } = this.#state;
    const { policy, rules, controls } = this.#enforcer;
    const [context, lookups, refusals] = [this.#context, identities.lookups, statistics.refusals];
    return narrowed([{ context, policy, rules, controls, lookups, replica, refusals, named }], named)[0]!;
  }
}
