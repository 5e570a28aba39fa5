import { type Awaitable, andThen } from '../core/awaitable.js';
import { invalid } from '../core/errors.js';
import { RouteMatcher } from '../rules/route-matcher.js';
import { HeaderWriter } from '../wire/write-headers.js';
import { answerOf } from './callbacks.js';
import { Charge } from './charge.js';
import { identityOf, LiveRule, RuleState } from './live-rule.js';
import type { ParsedPolicy } from './parse-policy.js';
import { Ruling } from './ruling.js';
import { Shedder } from './shedder.js';
import type { Verdict } from './types.js';
import type { Verdicts } from './verdicts.js';
import { type Setting, Visit } from './visit.js';

/** Takes a request through one policy: match, shed, read keys, enforce, then try the shadow rules. */
export class Enforcer {
  readonly policy: ParsedPolicy;
  readonly rules: readonly LiveRule[];
  readonly #setting: Setting;
  readonly #verdicts: Verdicts;
  readonly #matcher: RouteMatcher<LiveRule>;
  readonly #shedder: Shedder | undefined;
  readonly #writer: HeaderWriter;
  readonly #hasBodyKeys: boolean;

  constructor(setting: Setting, verdicts: Verdicts, policy: ParsedPolicy, previous?: Enforcer) {
    const { store, clock, options } = setting;
    const states = new Map(previous?.rules.map(({ rule, state }) => [identityOf(rule), state]));
    this.policy = policy;
    this.rules = policy.rules.map((rule) => {
      const state = states.get(identityOf(rule)) ?? new RuleState(rule, store, clock, options.name);
      return new LiveRule(rule, state, policy.clients);
    });
    this.#setting = setting;
    this.#verdicts = verdicts;
    this.#matcher = new RouteMatcher(this.rules);
    this.#shedder = policy.shed && new Shedder(policy.shed);
    this.#writer = new HeaderWriter(policy.headers, () => clock.now());
    this.#hasBodyKeys = this.rules.some(hasBodyKey);
  }

  readsBody(request: unknown): boolean {
    if (!this.#hasBodyKeys) return false;
    const { reader } = this.#setting;
    return this.#match(request, reader.method(request), pathOf(reader.target(request))).some(hasBodyKey);
  }

  check(request: unknown, rest: unknown): Awaitable<Verdict> {
    const { reader, options } = this.#setting;
    const method = reader.method(request);
    const target = pathOf(reader.target(request));
    const rules = this.#match(request, method, target);
    if (rules.length === 0 && this.#shedder === undefined) return this.#verdicts.pass();
    const visit = new Visit(this.#setting, this.policy, this.#writer, request, rest);
    visit.isPreflight = method === 'OPTIONS' && looksLikePreflight(visit);
    if (this.#shedder) {
      // A preflight ranks as the request that it asks about, which cannot be sent without it.
      const asked = visit.isPreflight ? visit.header('access-control-request-method')! : method;
      visit.priority = this.#shedder.priorityOf(asked, target);
      visit.room = this.#shedder.room[visit.priority];
    }
    const charges = rules.map((rule) => new Charge(rule));
    if (this.#verdicts.totals.inFlight >= visit.room) return this.#verdicts.shed(visit, charges);
    if (!options.address || rules.length === 0) return this.#enforce(visit, charges);
    return andThen(answerOf(options.address(request, ...(reader.addressArguments?.(rest) ?? []))), (peer) => {
      if (typeof (peer ?? '') !== 'string') throw invalid('address()', peer, 'return text, such as "192.0.2.7"');
      visit.givenPeer = peer?.trim();
      return this.#enforce(visit, charges);
    });
  }

  #match(request: unknown, method: string, target: string): readonly LiveRule[] {
    const rules = this.#matcher.match(method, target);
    if (rules.length === this.rules.length) return rules;
    const routed = this.#setting.reader.routedTarget?.(request);
    if (routed === undefined || routed === target) return rules;
    const more = this.#matcher.match(method, routed).filter((rule) => !rules.includes(rule));
    return more.length === 0 ? rules : rules.concat(more);
  }

  // Every request takes these steps, so they test for a promise in place: `andThen` would cost a closure each.

  #enforce(visit: Visit, charges: readonly Charge[], from = 0): Awaitable<Verdict> {
    for (let index = from; index < charges.length; index++) {
      const prepared = charges[index]!.rule.shadow || charges[index]!.prepare(visit);
      if (prepared instanceof Promise) return prepared.then(() => this.#enforce(visit, charges, index + 1));
    }
    const enforced = charges.every(isEnforced) ? charges : charges.filter(isEnforced);
    if (enforced.length === 0) return this.#admit(visit, charges, []);
    const ruling = new Ruling(visit, enforced);
    const decided = ruling.decide();
    if (decided instanceof Promise) return decided.then(() => this.#follow(visit, charges, ruling));
    return this.#follow(visit, charges, ruling);
  }

  #follow(visit: Visit, charges: readonly Charge[], ruling: Ruling): Awaitable<Verdict> {
    return ruling.culprit ? this.#verdicts.refuse(visit, charges, ruling) : this.#admit(visit, charges, [ruling]);
  }

  #admit(visit: Visit, charges: readonly Charge[], rulings: Ruling[], from = 0): Awaitable<Verdict> {
    for (let index = from; index < charges.length; index++) {
      const tried = charges[index]!.rule.shadow && this.#tryShadow(visit, charges[index]!, rulings);
      if (tried instanceof Promise) return tried.then(() => this.#admit(visit, charges, rulings, index + 1));
    }
    if (this.#verdicts.totals.inFlight < visit.room) return this.#verdicts.admit(visit, charges, rulings);
    // The room filled while this request waited. It took none meanwhile, so that a refused flood sheds nobody.
    for (const ruling of rulings) ruling.cancel();
    return this.#verdicts.shed(visit, charges);
  }

  /** A rule on trial must not break a request, so even its errors are only reported. */
  #tryShadow(visit: Visit, charge: Charge, rulings: Ruling[]): Awaitable<void> {
    const ruling = new Ruling(visit, [charge]);
    const decide = (): Awaitable<void> =>
      charge.outcome === 'exempt'
        ? undefined
        : andThen(ruling.decide(), () => {
            if (ruling.culprit) this.#verdicts.noteShadowRefusal(ruling);
            else rulings.push(ruling);
          });
    try {
      const tried = andThen(charge.prepare(visit), decide);
      if (tried instanceof Promise) return tried.catch(this.#setting.failed);
    } catch (error) {
      this.#setting.failed(error);
    }
  }
}

const isEnforced = ({ rule, outcome }: Charge): boolean => !rule.shadow && outcome !== 'exempt';

const hasBodyKey = ({ rule }: LiveRule): boolean => rule.by.some(({ source }) => source === 'body');

/** Leaves out an absolute URL's scheme and host, which keeps it on the matcher's fast path. */
function pathOf(target: string): string {
  return target[0] === '/' ? target : target.replace(/^https?:\/\/[\w.:[\]-]+(?=\/)/, '');
}

function looksLikePreflight(visit: Visit): boolean {
  const hasBody = Number(visit.header('content-length')) > 0 || visit.header('transfer-encoding') !== undefined;
  return !hasBody && visit.header('access-control-request-method') !== undefined;
}
