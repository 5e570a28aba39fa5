import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import type { Decision } from '../../limits/decision.js';
import { retryHeader } from '../../wire/llm/dialects.js';
import { type HeaderWriter, inHeader } from '../../wire/write-headers.js';
import { isMetered, Meter } from '../billing/meter.js';
import type { Thresholds } from '../billing/thresholds.js';
import type { GuardContext } from '../context.js';
import { bindingOf, type GroupDecision, type RuleDecision, turnedAway } from '../decide/decisions.js';
import type { Preflights } from '../decide/preflights.js';
import type { Incoming } from '../resolve/incoming.js';
import type { Seat } from '../shed/seat.js';
import type { Shedder } from '../shed/shedder.js';
import type { ActiveRule } from '../state/active-rule.js';
import type { Cause } from '../state/refusals.js';
import type { GuardStatistics } from '../state/statistics.js';
import { flattened, NONE } from '../steps.js';
import type { GuardEvent, Outcome } from '../types.js';
import type { RuleResult, Verdict } from '../verdict.js';
import { Admission, needsFollowUp } from './follow-up.js';
import { Problem } from './problem.js';
import { addProviderHeaders, dialectFor } from './provider.js';
import { keep, RequestRecord, recordAmong } from './record.js';

const PASS: Verdict = { headers: NONE, exposed: undefined, refusal: undefined, followUp: undefined, results: NONE };

type Result = RuleResult & { readonly rule: ActiveRule };

const wasCounted = (earlier: RequestRecord | undefined): boolean => earlier?.incoming.isPartial === false;

/** Turns decisions into verdicts, and counts and reports them. */
export class Responder {
  readonly writer: HeaderWriter;
  readonly #statistics: GuardStatistics;
  readonly #preflights: Preflights;
  readonly #thresholds: Thresholds;

  constructor(writer: HeaderWriter, statistics: GuardStatistics, preflights: Preflights, thresholds: Thresholds) {
    this.writer = writer;
    this.#statistics = statistics;
    this.#preflights = preflights;
    this.#thresholds = thresholds;
  }

  /** For a request that nothing applies to. One that has been here before has been counted. */
  pass(earlier?: RequestRecord): Verdict {
    if (!wasCounted(earlier)) this.#statistics.allowed++;
    return PASS;
  }

  /** `groups` are those of the enforced rules, and then those of shadow rules, which may be refusals. */
  admit(
    incoming: Incoming,
    groups: readonly GroupDecision[],
    previous: RequestRecord | undefined,
    seat?: Seat,
  ): Awaitable<Verdict> {
    const only = groups.length === 1 && groups[0]!.refusal === undefined ? groups[0] : undefined;
    const results = only ? only.byRule : flattened(groups.map((group) => this.#resultsOfAdmitted(incoming, group)));
    const charged = only ? groups : groups.filter(({ refusal }) => refusal === undefined);
    const own = incoming.isPreflight ? NONE : shownOf(results);
    const earlier = recordAmong(previous, incoming.context);
    const decision = only && own === results ? only.binding : bindingOf(results.filter(isEnforced));
    const record = keep(
      new RequestRecord(incoming, charged, stacked(incoming, previous, own), decision ?? earlier?.decision, previous),
    );
    const headers = own.length === 0 ? NONE : this.#limitHeaders(record, own);
    count(incoming, results);
    if (!incoming.isPartial && !wasCounted(earlier)) this.#statistics.allowed++;
    const meter = isBilled(charged) ? this.#bill(record, charged) : undefined;
    if (meter?.call) addProviderHeaders(headers as string[], incoming, own);
    const isFollowed = (seat ?? meter) !== undefined || incoming.isPreflight || needsFollowUp(charged);
    const verdict: Verdict = {
      headers,
      exposed: headers.length > 0 ? this.exposedTo(incoming.context, incoming.request) : undefined,
      refusal: undefined,
      followUp: isFollowed ? new Admission(record, charged, this.#preflights, seat, meter) : undefined,
      results,
      isPartial: incoming.isPartial,
    };
    return meter?.call ? andThen(meter.prepare(meter.call), () => verdict) : verdict;
  }

  /** `rules` are all that matched. Those that `decided` lacks were not charged. */
  refuse(
    incoming: Incoming,
    refused: GroupDecision,
    rules: readonly ActiveRule[],
    previous: RequestRecord | undefined,
  ): Verdict {
    const decided = this.#thresholds.reservations.shortenWait(refused);
    const { byRule, binding } = decided;
    const { outcome, decisions } = decided.refusal!;
    const knowsUsage = decisions.length > 0 && outcome !== 'unavailable';
    const own = knowsUsage ? shownOf(byRule) : NONE;
    const record = keep(new RequestRecord(incoming, NONE, stacked(incoming, previous, own), binding, previous));
    if (outcome !== 'abandoned') this.#note(incoming, decided, outcome as Outcome & Cause, 'refused');
    const untried = rules.length === 1 ? NONE : rules.filter((rule) => !byRule.some((each) => each.rule === rule));
    const results = untried.length === 0 ? byRule : [...byRule, ...resultsOf(untried, undefined)];
    const headers = own.length === 0 ? [] : this.#limitHeaders(record, own);
    for (const each of byRule) if (each.charge.allowance.ledgers) this.#thresholds.see(each);
    const dialect = dialectFor(incoming, rules);
    if (dialect) addProviderHeaders(headers, incoming, own);
    return this.#turnAway(incoming, new Problem(outcome!, binding!, dialect, decided.refusal), headers, results);
  }

  shed(
    incoming: Incoming,
    rules: readonly ActiveRule[],
    previous: RequestRecord | undefined,
    shedder: Shedder,
  ): Verdict {
    const { priority, context } = incoming;
    const decision = turnedAway('shed', shedder.seatsFor(priority));
    keep(new RequestRecord(incoming, NONE, NONE, decision, previous));
    this.#statistics.shed++;
    this.#statistics.refusals.addShed(context.clock.now());
    context.report('info', { type: 'shed', priority }, `Shed a request of ${priority} priority.`);
    return this.#turnAway(
      incoming,
      new Problem('shed', decision, dialectFor(incoming, rules)),
      [],
      resultsOf(rules, 'shed'),
    );
  }

  /** Counts a request that one rule has admitted under its own limit. */
  countPlain({ state }: ActiveRule): void {
    state.statistics.of('default').allowed++;
    this.#statistics.allowed++;
  }

  exposedTo({ reader }: GuardContext, request: unknown): string | undefined {
    return reader.header(request, 'origin') === undefined ? undefined : this.writer.exposed;
  }

  /** Keeps the ledgers of an admitted request, and gives the meter for its answer if it needs one. */
  #bill(record: RequestRecord, groups: readonly GroupDecision[]): Meter | undefined {
    const metered: RuleDecision[] = [];
    for (const { byRule, receipt } of groups) {
      for (const decided of receipt ? byRule : NONE) {
        const { charge } = decided;
        const { claims, allowance } = charge;
        for (const [at, ledger] of allowance.ledgers?.entries() ?? NONE) {
          ledger.catchUp(receipt!, claims[ledger.position]!, claims[allowance.set.limits.length + at]!);
        }
        if (isMetered(charge)) metered.push(decided);
        else if (allowance.ledgers) this.#thresholds.see(decided);
      }
    }
    return metered.length > 0 ? new Meter(record, metered, this.#thresholds) : undefined;
  }

  #resultsOfAdmitted(incoming: Incoming, group: GroupDecision): readonly RuleDecision[] {
    if (group.refusal === undefined) return group.byRule;
    // An outage says nothing of what the rule would do.
    if (group.refusal.outcome === 'unavailable') return [{ ...group.refusal, outcome: undefined }];
    this.#note(incoming, group, 'shadow-refused', 'would have refused');
    return [{ ...group.refusal, outcome: 'shadow-refused' }];
  }

  #note(incoming: Incoming, group: GroupDecision, outcome: Outcome & Cause, verb: string): void {
    const { rule, plan, charge, decisions } = group.refusal!;
    const cause = charge.blockedMs ? 'blocked-by-operator' : outcome;
    const run = this.#statistics.refusals.add(cause, rule.name, charge.caller, incoming.context.clock.now());
    run.plan = plan;
    run.limit = decisions.length > 0 ? group.binding!.name : undefined;
    if (charge.caller.counters.holdsKeys) run.address = incoming.source?.key;
    if (group.barredKey) run.addNewKey(group.barredKey.caller);
    report(incoming, group, outcome, verb);
  }

  #turnAway(incoming: Incoming, refusal: Problem, limits: string[], results: readonly Result[]): Verdict {
    count(incoming, results);
    this.#statistics.refused++;
    const headers = this.writer.addRefusal(limits, refusal.retryAfter);
    if (refusal.dialect) headers.push(...retryHeader(refusal.retryAfter));
    return {
      headers,
      exposed: this.exposedTo(incoming.context, incoming.request),
      refusal,
      followUp: undefined,
      results,
    };
  }

  #limitHeaders({ shown, decision }: RequestRecord, own: readonly RuleDecision[]): string[] {
    if (shown.some(hasDollars)) return this.writer.write(rounded(bindingOf(shown)!), shown.map(withRounded));
    return this.writer.write((shown === own ? decision : bindingOf(shown)) as Decision, shown);
  }
}

function isBilled(groups: readonly GroupDecision[]): boolean {
  for (const { byRule } of groups) {
    for (const { charge } of byRule) if (charge.allowance.ledgers || isMetered(charge)) return true;
  }
  return false;
}

const hasDollars = ({ charge }: RuleDecision): boolean => charge.allowance.hasDollars;

const rounded = (decision: Decision): Decision => ({
  ...decision,
  limit: inHeader(decision.limit),
  remaining: inHeader(decision.remaining),
});

const withRounded = (shown: RuleDecision): RuleDecision => ({ ...shown, decisions: shown.decisions.map(rounded) });

const isEnforced = ({ rule }: RuleDecision): boolean => !rule.shadow;

/** A rule's limits are listed once, whichever keys they were taken for. */
const isShown = ({ charge, decisions, outcome }: RuleDecision): boolean =>
  decisions.length > 0 &&
  outcome !== 'unavailable' &&
  !charge.rule.shadow &&
  !(charge.isAlternative && (outcome === 'allowed' || outcome === undefined));

const shownOf = (byRule: readonly RuleDecision[]): readonly RuleDecision[] =>
  byRule.every(isShown) ? byRule : byRule.filter(isShown);

/** Guards in a row write the same headers, so each shows the earlier ones' limits beside its own. */
function stacked(
  { context }: Incoming,
  previous: RequestRecord | undefined,
  own: readonly RuleDecision[],
): readonly RuleDecision[] {
  return previous !== undefined && context.reader.stacks ? previous.shown.concat(own) : own;
}

function resultsOf(rules: readonly ActiveRule[], outcome: Outcome | undefined): Result[] {
  return rules.map((rule) => ({ rule, plan: 'default', outcome }));
}

function count({ isPreflight }: Incoming, results: readonly (Result & Partial<RuleDecision>)[]): void {
  for (const { rule, plan, outcome, charge } of results) {
    if (outcome === undefined || (outcome === 'allowed' && charge!.isAlternative)) continue;
    rule.state.statistics.of(isPreflight && !rule.countsPreflights ? 'preflight' : plan)[outcome]++;
  }
}

/** Showing a key costs a hash, so the event is made only if somebody listens. */
function report({ context }: Incoming, { refusal, binding }: GroupDecision, type: Outcome, verb: string): void {
  if (!context.options.logger && !context.options.onEvent) return;
  const { rule, plan, charge } = refusal!;
  const key = charge.caller.counters.show(charge.caller);
  const event = { type, rule: rule.name, plan, key, retryAfterMs: binding!.retryAfterMs } as GuardEvent;
  context.report('info', event, `Rule "${rule.name}" ${verb} ${key}.`);
}
