import { MINUTE, SECOND } from '../core/time/duration.js';
import type { CallerRun, Cause, Run } from '../guard/state/refusals.js';
import { isoTime } from './log.js';

/** A run of refusals that have one cause, as the API and the log give it. Times are in ISO 8601. */
export interface RefusalReport {
  cause: Cause;
  /** The cause in words. */
  reason: string;
  rule: string | undefined;
  count: number;
  firstAt: string;
  lastAt: string;
  /** These are set for one caller's run, and tell of its latest refusal. */
  key?: string;
  address?: string | undefined;
  plan?: string;
  limit?: string | undefined;
}

const REASONS: Record<Cause, string> = {
  refused: 'Over the limit',
  blocked: 'Blocked for repeated refusals',
  'blocked-by-operator': 'Blocked by an operator',
  'bad-keys': 'Too many invalid keys',
  'too-large': 'Costs more than the limit',
  invalid: 'Unreadable key or body',
  shed: 'Shed under load',
  unavailable: 'The store is down, or a plan cannot be looked up',
  'shadow-refused': 'Would be refused',
};

/** A run whose last refusal is this recent is going on now. */
export const NOW_MS = 5 * SECOND;
/** Runs are ranked by which of these spans holds their last refusal, so that no past flood hides a present one. */
const SPANS_MS = [NOW_MS, MINUTE, 10 * MINUTE, Infinity];

export const isReal = ({ cause }: { cause: Cause }): boolean => cause !== 'shadow-refused';

export function ranked<Each extends Run>(runs: readonly Each[], now: number): Each[] {
  const span = ({ lastAt }: Run): number => SPANS_MS.findIndex((ms) => now - lastAt < ms);
  return [...runs].sort(
    (one, other) => span(one) - span(other) || Number(isReal(other)) - Number(isReal(one)) || other.count - one.count,
  );
}

export function reportOn(run: Run | CallerRun): RefusalReport {
  const { cause, rule, count } = run;
  const facts = {
    cause,
    reason: REASONS[cause],
    rule,
    count,
    firstAt: isoTime(run.firstAt),
    lastAt: isoTime(run.lastAt),
  };
  if (!('caller' in run)) return facts;
  const { caller, address, plan, limit } = run;
  return { key: caller.counters.show(caller), address, ...facts, plan, limit };
}
