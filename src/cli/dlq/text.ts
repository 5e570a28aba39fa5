import { inspect } from 'node:util';
import type { FailureCause } from '../../core/record-context.js';
import type { DeadLetter } from '../../dead-letters/letter.js';
import type { UnfinishedRun } from '../../dead-letters/runs.js';
import type { LetterGroup } from '../../dead-letters/store.js';
import { type Cell, table } from '../common/terminal.js';

const ADVICE: Record<FailureCause, string> = {
  'rate-limit': 'throttled; replay when due',
  quota: 'quota or credit spent; replay once it is renewed',
  auth: 'key missing, expired or refused; supply a good one, then replay',
  outage: 'provider down or unreachable; replay once it is back',
  rejected: 'refused as invalid; fix the cause, or drop',
  interrupted: 'stopped by a shutdown; replay',
  error: 'the code threw; see the reason',
  compensated: 'other steps ran after its failure; check, then drop, or replay --uncertain --cause compensated',
  superseded: 'a later call or run has worked on the record; drop, or replay --uncertain to overwrite that',
};

/** These causes say why their letters are uncertain. */
const SELF_EXPLAINING: readonly FailureCause[] = ['compensated', 'superseded'];

const adviceOn = ({ cause, uncertain }: Pick<DeadLetter, 'cause' | 'uncertain'>): string =>
  uncertain && !SELF_EXPLAINING.includes(cause)
    ? `${cause === 'error' ? 'see the reason' : 'may have been applied'}; check, then drop, or replay --uncertain --cause ${cause}`
    : ADVICE[cause];

export const letters = (count: number): string => `${count.toLocaleString('en-US')} letter${count === 1 ? '' : 's'}`;

const showTime = (ms: number): string => new Date(ms).toISOString().replace(/\.\d+Z$/, 'Z');
const showDue = (dueAt: number): string => (dueAt <= Date.now() ? 'now' : showTime(dueAt));
const showWork = ({ request, record }: DeadLetter): string =>
  request
    ? `${request.method} ${request.url}`
    : inspect(record, { breakLength: Infinity, depth: 1, maxStringLength: 40 });

export function summaryText(groups: LetterGroup[]): string {
  const rows = groups.map(({ count, name, kind, cause, uncertain, dueAt }) => [
    count,
    `${name} (${kind}s)`,
    cause,
    showDue(dueAt),
    adviceOn({ cause, uncertain }),
  ]);
  return table(['Letters', 'Of', 'Cause', 'First due', 'What to do'], rows);
}

export function listText(listed: DeadLetter[]): string {
  const rows = listed.map((letter) => [
    letter.id,
    showTime(letter.failedAt),
    letter.attempts,
    showWork(letter),
    letter.reason,
  ]);
  return table(['Id', 'Failed', 'Attempts', 'Work', 'Reason'], rows, 60);
}

export function runsText(runs: UnfinishedRun[]): string {
  const rows = runs.map(({ id, name, label, startedAt, activeAt, done, failed, runningIn, stoppedBy }) => [
    id,
    label ? `${name} (${label})` : name,
    showTime(startedAt),
    showTime(activeAt),
    done,
    failed,
    runningIn ? `Running in ${runningIn}.` : (stoppedBy ?? 'Its process died, or could not write to this store.'),
  ]);
  const header = ['Unfinished run', 'Of', 'Started', 'Last active', 'Done', 'Failed', 'State'];
  return `${table(header, rows, 200)}\nStart a workflow again to resume its run, or forget the run with: dlq drop STORE --run ID`;
}

export function letterText(letter: DeadLetter, advice: string = adviceOn(letter)): string {
  const { id, name, key, correlationId, uncertain, dueAt, request, record, steps, history } = letter;
  const facts: Cell[][] = [
    ['Id', id],
    ['Name', name],
    ['Key', key],
    ['Correlation id', correlationId],
    ['Cause', `${letter.cause}: ${advice}`],
    ['Uncertain', uncertain ? 'yes: a replay needs --uncertain' : 'no'],
    ['Stored in part', letter.missing?.unstored],
    ['Caught failures', letter.caught?.map((step) => step.name).join(', ')],
    ['Attempts', `${letter.attempts} in all`],
    ['Due', showDue(dueAt)],
  ];
  const failures = [...history, letter].map(({ failedAt, status, retryAfterMs, reason }) => [
    showTime(failedAt),
    String(status ?? '-'),
    retryAfterMs === null ? '-' : `${retryAfterMs / 1000}s`,
    reason,
  ]);
  return [
    table(
      [],
      facts.filter(([, value]) => value !== undefined),
      500,
    ),
    table(['Failed', 'Status', 'Retry-After', 'Reason'], failures, 500),
    inspect(request ? { request } : { record, steps }, { depth: 8 }),
  ].join('\n\n');
}
