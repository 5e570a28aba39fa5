import { HOUR } from '../../core/time/duration.js';
import type { Policy, PolicyOptions } from '../../guard/policy/options.js';
import { parsePolicy } from '../../guard/policy/parse-policy.js';
import type { Limits } from '../../limits/limit.js';
import { addressesOf, countCallers, countKeys, forwardingOf } from '../logs/callers.js';
import { notesOnLogs } from '../logs/notes.js';
import { type LogOptions, type LogSummary, readLogs } from '../logs/read.js';
import { byPeriod, type Period, type Timeline, timelineOf } from '../logs/timeline.js';
import { type Comparison, compare } from './compare.js';
import { type Gap, gapsIn } from './coverage.js';
import { type ClientTally, outcomeOf, type RuleTally, refusedClients } from './outcome.js';
import { LOGGED_PLAN, planKeyOf } from './plans.js';
import { type RuleSpread, ruleSpreads } from './rate-peaks.js';
import { RouteClasses } from './route-classes.js';
import type { RunOptions } from './run.js';
import { breakTies } from './ties.js';

export interface ReplayOptions extends LogOptions, Pick<RunOptions, 'createClock'> {
  /** How many clients to list. */
  top: number;
  compare?: boolean | undefined;
  /** Whether to work out `spreads`, which only the page shows. */
  plots?: boolean | undefined;
}

export interface Replay extends LogSummary {
  allowed: number;
  refused: number;
  /** The part of `allowed` that had to wait. */
  delayed: number;
  /** Distinct addresses. */
  clients: number;
  /** Distinct keys, where a rule that was tested counts by one. */
  keys: number;
  refusedClients: number;
  /** Also those whom only a shadow rule would refuse. */
  affectedClients: number;
  /** The part of `allowed` that a shadow rule would have refused. */
  shadowRefused: number;
  byRule: RuleTally[];
  byClient: ClientTally[];
  byHour: Period[];
  notExercised: Gap[];
  compare?: Comparison[];
  notes: string[];
  spreads?: RuleSpread[];
  timeline: Timeline;
}

const LONGEST_NAME = 128;

/** Runs a policy over logs, in their own time. */
export async function replay(policy: Policy, options: ReplayOptions): Promise<Replay> {
  const parsed = parsePolicy(policy);
  const classes = new RouteClasses(parsed);
  const parts = parsed.rules.flatMap(({ by }) => by).filter(({ source }) => source !== 'ip' && source !== 'global');
  const planKey = planKeyOf(parsed, options.fields?.has(LOGGED_PLAN) ?? false);
  const keys = [...new Set([...parts.map(({ text }) => text), ...(planKey ? [planKey] : [])])];
  const { traffic, summary } = await readLogs(options, { keys, ...forwardingOf(parsed), routeOf: classes.routeOf });
  classes.fillParameters(traffic);
  breakTies(traffic, classes.all);

  const hasRules = typeof policy === 'object' && ('rules' in policy || 'shed' in policy);
  const { shed, rules, addressHeader, ...rest }: PolicyOptions = hasRules
    ? policy
    : { rules: [{ limit: policy as Limits }] };
  const listedPlans = new Set(rest.clients?.map(({ plan }) => plan));
  const notExercised = gapsIn(parsed, listedPlans, traffic, classes);
  const leftOut = new Set(notExercised.filter(({ partly }) => !partly).map(({ rule }) => rule));
  // Without its key a rule would limit by address, and refuse what it never would in earnest.
  // It stays in the policy, since `clients` may name it or its plans. Names made from `match` are pinned.
  const replayed: PolicyOptions = {
    ...rest,
    // A replay asks no service.
    plan: parsed.plan?.source === 'url' ? undefined : rest.plan,
    headers: 'none',
    rules: parsed.rules.map(({ name }, position) => ({
      ...rules![position]!,
      ...(name.length <= LONGEST_NAME && { name }),
      ...(leftOut.has(name) && { except: '*' }),
    })),
  };
  const run = (text: string): RunOptions => ({
    traffic,
    classes: classes.all,
    createClock: options.createClock,
    onProgress: (share) => options.onProgress?.(text, share),
  });
  const outcome = await outcomeOf(replayed, parsed, run('Replaying'));
  const addresses = addressesOf(traffic, parsed);
  const clients = refusedClients(outcome, parsed, traffic, addresses, options.top);
  return {
    allowed: summary.requests - outcome.refused,
    refused: outcome.refused,
    delayed: outcome.delayed,
    clients: traffic.chains.texts.length > 1 ? countCallers(addresses) : 0,
    keys: countKeys(
      parsed.rules.filter(({ name }) => !leftOut.has(name)),
      traffic,
      addresses,
    ),
    refusedClients: clients.count,
    affectedClients: clients.affected,
    shadowRefused: outcome.shadowRefused,
    ...summary,
    byRule: outcome.byRule.filter(({ rule }) => !leftOut.has(rule)),
    byClient: clients.most,
    byHour: byPeriod(traffic, outcome.isRefused, HOUR),
    notExercised,
    ...(options.compare && { compare: await compare(replayed, parsed, addresses, run('Comparing algorithms')) }),
    notes: notesOnLogs(traffic, summary.formats, addresses, parsed, "the policy's trustProxy"),
    ...(options.plots && { spreads: ruleSpreads(parsed.rules, leftOut, classes.all, traffic, addresses, outcome) }),
    timeline: timelineOf(traffic, outcome.isRefused),
  };
}
