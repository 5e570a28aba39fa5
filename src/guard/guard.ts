import { type Awaitable, andThen } from '../core/awaitable.js';
import { clockOf } from '../core/clock.js';
import { invalid } from '../core/errors.js';
import { createReport, type Report } from '../core/events.js';
import { checkKeys } from '../core/options.js';
import { parseAddress } from '../rules/address.js';
import { memoryStore } from '../stores/memory/memory-store.js';
import { checkStore } from '../stores/store.js';
import { answerOf } from './callbacks.js';
import { Enforcer } from './enforcer.js';
import { settleRequest } from './follow-up.js';
import { type ParsedPolicy, parsePolicy } from './parse-policy.js';
import { parseName } from './parse-rule.js';
import type { Policy } from './policy.js';
import type { GuardControls, GuardEvent, GuardOptions, RequestReader, Verdict } from './types.js';
import { checkRuleName, type Lookup, resetUsage, usageOf } from './usage.js';
import { Verdicts } from './verdicts.js';
import type { Setting } from './visit.js';

const CALLBACKS = ['plan', 'skip', 'address', 'onRefusal', 'onEvent'] as const;

/** Decides on the requests of any framework. An adapter gives it a reader, and carries out its verdicts. */
export class Guard<Request, Rest = undefined> {
  readonly report: Report<GuardEvent>;
  /** Reports an error that there is no error handler for. */
  readonly failed: (error: unknown) => void;
  readonly #setting: Setting;
  readonly #verdicts: Verdicts;
  #enforcer: Enforcer;

  constructor(reader: RequestReader<Request, Rest>, policy: Policy<Request>, options: GuardOptions<Request> = {}) {
    checkKeys(options, ['name', 'store', 'clock', 'logger', ...CALLBACKS], 'rateLimit options');
    for (const name of CALLBACKS) {
      if (typeof (options[name] ?? Function) !== 'function') throw invalid(name, options[name], 'use a function');
    }
    if (options.name !== undefined) parseName(options.name, 'name');
    const { store = memoryStore() } = options;
    const clock = clockOf(options);
    const report = createReport(options, clock);
    const failed = (error: unknown): void => report('error', { type: 'failed', reason: `${error}` }, `${error}`);
    this.report = report;
    this.failed = failed;
    // Past this point a request is only ever handed back to the reader and the callbacks that came with it.
    this.#setting = { reader, options, store: checkStore(store), clock, report, failed, unwarned: 0 } as Setting;
    this.#verdicts = new Verdicts(this.#setting);
    this.#enforcer = new Enforcer(this.#setting, this.#verdicts, parsePolicy(policy));
    this.#setting.store.watch?.(report);
  }

  get policy(): ParsedPolicy {
    return this.#enforcer.policy;
  }

  /** Makes no promise unless the store or a callback does. If it throws, the request must not be served. */
  check(request: Request, ...[rest]: Rest extends undefined ? [rest?: Rest] : [rest: Rest]): Awaitable<Verdict> {
    const { skip } = this.#setting.options;
    if (!skip) return this.#enforcer.check(request, rest);
    return andThen(answerOf(skip(request)), (skipped) =>
      skipped ? this.#verdicts.pass() : this.#enforcer.check(request, rest),
    );
  }

  /** Whether `check` would ask for this request's body. */
  readsBody(request: Request): boolean {
    return this.#enforcer.readsBody(request);
  }

  /** Whether the policy believes this peer's forwarding headers. */
  trustsPeer(peer: string | undefined): boolean {
    return this.policy.trust?.(parseAddress(peer ?? ''), 0) ?? false;
  }

  readonly controls: GuardControls<Request> = {
    usage: async (key, options = {}) => {
      checkKeys(options, ['rule', 'plan'], 'usage options');
      return usageOf(this.#lookup(options.rule), key, options.plan);
    },
    reset: async (key, options = {}) => {
      checkKeys(options, ['rule'], 'reset options');
      return resetUsage(this.#lookup(options.rule), key);
    },
    settle: async (request, actual, options = {}) => {
      checkKeys(options, ['rule'], 'settle options');
      checkRuleName(options.rule, this.policy);
      return settleRequest(this.#setting, this.#verdicts.rulingsOf(request), actual, options.rule);
    },
    update: (policy) => {
      this.#enforcer = new Enforcer(this.#setting, this.#verdicts, parsePolicy(policy), this.#enforcer);
    },
    stats: () => ({
      ...this.#verdicts.totals,
      rules: this.#enforcer.rules.map(({ rule, state }) => ({
        name: rule.name,
        shadow: rule.shadow,
        ...state.tally.snapshot(),
      })),
      mostRefused: this.#verdicts.mostRefused.top(),
      store: this.#setting.store.stats(),
    }),
  };

  #lookup(named: string | undefined): Lookup {
    return { setting: this.#setting, policy: this.policy, rules: this.#enforcer.rules, named };
  }
}
