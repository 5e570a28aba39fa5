import { type Awaitable, andThen } from '../core/async/awaitable.js';
import { invalid } from '../core/errors.js';
import { HeaderWriter } from '../wire/write-headers.js';
import type { Thresholds } from './billing/thresholds.js';
import type { GuardContext } from './context.js';
import { ControlsInForce } from './controls/in-force.js';
import type { Replica } from './controls/replica.js';
import { canBeScreened, screenKeys } from './decide/bad-keys.js';
import { cancel, refusedForBlock } from './decide/decide.js';
import type { GroupDecision } from './decide/decisions.js';
import { leavePlaces } from './decide/key-places.js';
import { claimsToBePreflight, type Preflights } from './decide/preflights.js';
import { decideAtOnce, decideInStages, needsStages } from './decide/stages.js';
import type { Identities } from './identity/identities.js';
import type { ParsedPolicy } from './policy/parse-policy.js';
import type { SourceFinder } from './resolve/addresses.js';
import { blockedCharge, chargesOf } from './resolve/charges.js';
import { pathOf } from './resolve/forms.js';
import { Incoming, type Setup } from './resolve/incoming.js';
import { RequestMatcher } from './resolve/match.js';
import { methodsAskedFor } from './resolve/methods.js';
import { hasRecord, notesOn, previousRecord, type RequestRecord, recordAmong } from './respond/record.js';
import { Responder } from './respond/respond.js';
import type { Seat } from './shed/seat.js';
import { type Load, Shedder } from './shed/shedder.js';
import { Shortcut } from './shortcut.js';
import { type ActiveRule, activate } from './state/active-rule.js';
import type { RuleStates } from './state/rule-state.js';
import type { GuardStatistics } from './state/statistics.js';
import { answerOf, NONE, orElse } from './steps.js';
import type { Verdict } from './verdict.js';

/** What a guard keeps from one policy to the next. */
export interface GuardState {
  readonly rules: RuleStates;
  readonly statistics: GuardStatistics;
  readonly sources: SourceFinder;
  readonly preflights: Preflights;
  readonly load: Load;
  readonly thresholds: Thresholds;
  readonly identities: Identities;
  readonly replica: Replica;
}

/** How a request was read for matching, and the rules that fit it. */
interface Match {
  readonly method: string;
  readonly target: string;
  /** Other methods that it asks to be taken for. */
  readonly askedFor: readonly string[];
  readonly matched: readonly ActiveRule[];
  readonly dependsOnBody: boolean;
}

/** What is left to apply to it, after any earlier pass through this guard. */
interface Applicable {
  readonly rules: readonly ActiveRule[];
  /** Rules that wait for authentication, whose invented keys would never reach them. */
  readonly screened: readonly ActiveRule[];
  /** Whether its body may add to the rules. */
  readonly dependsOnBody: boolean;
  readonly previous: RequestRecord | undefined;
  readonly shedder: Shedder | undefined;
}

/** Takes a request through one policy: match its rules, resolve them to charges, decide, and respond. */
export class Enforcer {
  readonly policy: ParsedPolicy;
  readonly rules: readonly ActiveRule[];
  readonly responder: Responder;
  readonly shedder: Shedder | undefined;
  readonly controls: ControlsInForce;
  readonly readsTarget: boolean;
  readonly #context: GuardContext;
  readonly #setup: Setup;
  readonly #matcher: RequestMatcher;
  readonly #preflights: Preflights;
  /** By the position of the rule. */
  readonly #shortcuts: readonly (Shortcut | undefined)[];
  readonly #namesMethods: boolean;

  constructor(
    context: GuardContext,
    policy: ParsedPolicy,
    { rules, statistics, sources, preflights, load, identities, thresholds, replica }: GuardState,
  ) {
    const { reader, clock } = context;
    const states = rules.renew(policy.rules);
    const writer = new HeaderWriter(policy.headers, () => clock.now(), reader.prefersLowerCase);
    this.policy = policy;
    this.rules = policy.rules.map((rule, index) => activate(rule, index, states[index]!, policy, context));
    this.responder = new Responder(writer, statistics, preflights, thresholds);
    this.#context = context;
    this.controls = new ControlsInForce(replica.table, clock, this.rules);
    this.#setup = { context, policy, sources, controls: this.controls, ...identities.renew(policy) };
    this.#matcher = new RequestMatcher(reader, this.rules);
    this.#preflights = preflights;
    this.shedder = policy.shed && new Shedder(policy, context, load);
    const isBare = policy.shed === undefined && context.options.address === undefined;
    this.#shortcuts = this.rules.map((rule) => (isBare ? Shortcut.of(rule, this.#setup, this.responder) : undefined));
    this.readsTarget = this.rules.some(
      ({ routes, except, by }) =>
        except.length > 0 ||
        by.some(({ source }) => source === 'query') ||
        !routes.some(({ isCatchAll }) => isCatchAll),
    );
    this.#namesMethods = this.#matcher.namesMethods || this.shedder?.namesMethods === true;
  }

  check(request: unknown, rest: unknown): Awaitable<Verdict> {
    const { reader } = this.#context;
    const method = reader.method(request);
    const target = pathOf(reader.target(request));
    const askedFor = this.#namesMethods ? methodsAskedFor(reader, request, target) : NONE;
    const matched = this.#matcher.match(request, method, target, askedFor);
    const dependsOnBody = this.#matcher.dependsOnBody(request, method, target, matched);
    const shortcut =
      matched.length === 1 && method !== 'OPTIONS' && !dependsOnBody
        ? this.#shortcuts[matched[0]!.position]
        : undefined;
    const notes = notesOn(this.#context, request);
    const verdict = shortcut === undefined || hasRecord(notes) ? undefined : shortcut.check(request, rest, notes);
    return verdict ?? this.#checkInFull(request, rest, { method, target, askedFor, matched, dependsOnBody });
  }

  #checkInFull(
    request: unknown,
    rest: unknown,
    { method, target, askedFor, matched, dependsOnBody }: Match,
  ): Awaitable<Verdict> {
    const { reader, options } = this.#context;
    const previous = previousRecord(this.#context, request, rest);
    // A guard that is mounted twice applies each rule once, and sheds once.
    const earlier = recordAmong(previous, this.#context);
    const paid = earlier?.charges ?? NONE;
    const owed = earlier?.wasAdmitted ? matched.filter((rule) => earlier.mayOwe(rule)) : matched;
    const isPartial =
      reader.defers !== undefined && owed.some(({ needsUser }) => needsUser) && reader.defers(request, rest);
    const rules = isPartial ? owed.filter(({ needsUser }) => !needsUser) : owed;
    const shedder = earlier?.wasAdmitted ? undefined : this.shedder;
    if (rules.length === 0 && shedder === undefined && !dependsOnBody && !isPartial)
      return this.responder.pass(earlier);

    if (this.policy.hasPrompts && rules.some(({ readsPrompt }) => readsPrompt)) reader.expectPrompt?.(request);
    const isPreflight = method === 'OPTIONS' && claimsToBePreflight(reader, request);
    // A preflight ranks as the request that it asks about, which cannot be sent without it.
    const ranked = isPreflight ? reader.header(request, 'access-control-request-method')! : method;
    const priority = this.shedder?.priorityOf([ranked, ...askedFor], target) ?? 'normal';
    const screened = isPartial && !isPreflight ? owed.filter((rule) => rule.needsUser && canBeScreened(rule)) : NONE;
    const applicable: Applicable = { rules, screened, dependsOnBody, previous, shedder };
    if (options.address === undefined || (rules.length + screened.length === 0 && !dependsOnBody)) {
      return this.#enforce(
        new Incoming(this.#setup, request, rest, priority, isPreflight, undefined, paid, isPartial),
        applicable,
      );
    }
    return andThen(this.#givenPeer(request, rest), (peer) =>
      this.#enforce(new Incoming(this.#setup, request, rest, priority, isPreflight, peer, paid, isPartial), applicable),
    );
  }

  #givenPeer(request: unknown, rest: unknown): Awaitable<string | undefined> {
    const { reader, options } = this.#context;
    return andThen(answerOf(options.address!(request, ...(reader.addressArguments?.(rest) ?? []))), (peer) => {
      if (typeof (peer ?? '') !== 'string') throw invalid('address()', peer, 'return text, such as "192.0.2.7"');
      return peer?.trim();
    });
  }

  #enforce(incoming: Incoming, applicable: Applicable): Awaitable<Verdict> {
    const { rules, previous, shedder } = applicable;
    const blocked = rules.length > 0 && incoming.controls.length > 0 && this.#blockOnAddress(incoming, rules);
    if (blocked) return this.responder.refuse(incoming, blocked, rules, previous);
    if (shedder === undefined) return this.#decide(incoming, applicable);
    return andThen(shedder.turnsAway(incoming, rules), (isShed) =>
      isShed ? this.responder.shed(incoming, rules, previous, shedder) : this.#decide(incoming, applicable),
    );
  }

  /** It goes before all else, so that a blocked address has no body read and no token verified. */
  #blockOnAddress({ controls, source }: Incoming, rules: readonly ActiveRule[]): GroupDecision | undefined {
    for (const rule of rules) {
      const ms = this.controls.blockedMs(controls, rule);
      if (ms > 0) return refusedForBlock(blockedCharge(rule, rule.state.addresses.caller(source!.key), ms), NONE);
    }
    return undefined;
  }

  #decide(incoming: Incoming, applicable: Applicable): Awaitable<Verdict> {
    const decided =
      applicable.screened.length > 0
        ? this.#screenAndDecide(incoming, applicable)
        : this.#decideRules(incoming, applicable);
    if (decided instanceof Promise) return decided.then((groups) => this.#respond(incoming, applicable, groups));
    return this.#respond(incoming, applicable, decided);
  }

  #decideRules(incoming: Incoming, { rules, dependsOnBody }: Applicable): Awaitable<readonly GroupDecision[]> {
    return dependsOnBody || needsStages(incoming, rules)
      ? decideInStages(incoming, rules, dependsOnBody ? this.#matcher : undefined, this.#preflights)
      : decideAtOnce(incoming, rules);
  }

  async #screenAndDecide(incoming: Incoming, applicable: Applicable): Promise<readonly GroupDecision[]> {
    const keys = await screenKeys(incoming, await chargesOf(incoming, applicable.screened));
    if (keys.refusal) return [keys];
    let groups: readonly GroupDecision[] | undefined;
    try {
      groups = await this.#decideRules(incoming, applicable);
      return [...groups, keys];
    } finally {
      if (groups === undefined || groups[0]!.refusal) leavePlaces(keys);
    }
  }

  #respond(incoming: Incoming, applicable: Applicable, groups: readonly GroupDecision[]): Awaitable<Verdict> {
    const { rules, previous, shedder } = applicable;
    const first = groups[0]!;
    if (first.refusal) return this.responder.refuse(incoming, first, rules, previous);
    return shedder ? this.#seat(incoming, applicable, groups) : this.responder.admit(incoming, groups, previous);
  }

  /** A request takes a seat only once its rules have admitted it, so that a refused flood sheds nobody. */
  #seat(incoming: Incoming, applicable: Applicable, groups: readonly GroupDecision[]): Awaitable<Verdict> {
    const { rules, previous, shedder } = applicable;
    const giveBack = (): void => {
      for (const group of groups) cancel(this.#context.store, group);
    };
    const seated = orElse<Seat | undefined>(
      () => shedder!.seat(incoming, rules, groups),
      (error) => {
        giveBack();
        throw error;
      },
    );
    return andThen(seated, (seat) => {
      if (seat) return this.responder.admit(incoming, groups, previous, seat);
      giveBack();
      return this.responder.shed(incoming, rules, previous, shedder!);
    });
  }
}
