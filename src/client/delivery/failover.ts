import type { Head, Reading } from '../../wire/reading.js';
import type { Fault } from '../pool/member.js';
import { type Call, isRead } from './call.js';
import { FailedAttempt } from './failure.js';

// What an attempt says of its pool's member, and whether the call goes on to another.

/** A member's fault, and whether the attempt leaves no doubt that it is the member's and not the call's. */
type Blame = readonly [fault: Fault, isCertain: boolean];

export const FAULTS: Record<Fault, string> = { outage: 'down', quota: 'out of credit', auth: 'not authorised' };

/** Notes that an attempt has ended. Returns whether it went to a member, and its fate is that member's own. */
export function endAtMember({ route, request }: Call, redirect: Head | undefined): boolean {
  if (route === undefined) return false;
  route.member!.pending--;
  if (request.isRedirected) route.keepTo((member) => member === route.member);
  return redirect === undefined;
}

/** Gives the failure that the call goes on with. An answer that would be final, such as a 401, may become one. */
export function memberAnswered<Answer extends Head>(
  call: Call,
  answer: Answer,
  reading: Reading,
  failed: FailedAttempt<Answer> | undefined,
): FailedAttempt<Answer> | undefined {
  const blame = blameFor(answer.status, reading, failed);
  if (blame === undefined) {
    call.context.pool!.answeredIn(call.clock.now() - call.route!.sentAt);
    if (!isJudgedAtEnd(call, reading)) noteServed(call);
  }
  if (answer.status === 202) call.context.pool!.noteJob(call.route!.member!, answer);
  if (failed) return memberFailed(call, failed, blame);
  if (blame === undefined && !reading.missing) return undefined;
  const rejection = Object.assign(new FailedAttempt<Answer>(call.clock.now()), {
    answer,
    text: `answered ${answer.status}`,
  });
  if (blame) memberFailed(call, rejection, blame);
  else memberLacks(call, rejection, reading.missing === 'model');
  return rejection.movesOn ? rejection : undefined;
}

/** A model's stream gets its 200 before the model has run, so only its end tells whether the member works. */
export const isJudgedAtEnd = ({ route, llm }: Call, { isEventStream }: Reading): boolean =>
  route !== undefined && llm !== undefined && isEventStream === true;

/** The caller has had the stream's start, so a failure can only spare later calls. */
export function streamEnded(call: Call, hasFailed: boolean): void {
  if (!hasFailed) return void noteServed(call);
  const failed = Object.assign(new FailedAttempt(call.clock.now()), { text: 'its stream failed', mayBeApplied: true });
  noteFault(call, failed, ['outage', false]);
}

/** What one account lacks, another may have. Looking for it uses up no retry, or a large pool would hide it. */
function memberLacks(call: Call, rejection: FailedAttempt, isModel: boolean): void {
  const { context, request } = call;
  const route = call.route!;
  if (isModel && route.noteModelMissing(call.clock)) context.pool!.changed();
  rejection.movesOn = context.retry.retries > 0 && request.isResendable && route.lookElsewhere(isRead(call.method));
  if (rejection.movesOn) reportMove(call, rejection);
}

/** Most callers keep their own time and hang up, which is then the only sign of a member that hangs. */
export function memberAbandoned(call: Call, failed: FailedAttempt): void {
  if (failed.at < call.deadline && !call.context.pool!.isOverlong(failed.at - call.route!.sentAt)) return;
  failed.text = 'no answer before the caller gave up';
  noteFault(call, failed, ['outage', false]);
}

function blameFor(status: number, reading: Reading, failed: FailedAttempt | undefined): Blame | undefined {
  if (status === 401 || reading.isBadKey) return ['auth', true];
  if ((status === 402 && !reading.isDeclined) || reading.spentQuota) return ['quota', true];
  if (reading.limited || reading.missing) return undefined;
  // A suspended key gets this, and so does a call that asks for what no key may have.
  if (status === 403) return ['auth', false];
  // After a stated wait nothing is sent, so no second failure would come to confirm the first.
  return failed?.isRetryable && status !== 409 ? ['outage', Boolean(reading.retryAfterMs)] : undefined;
}

/** For a call whose member's `headers` or `query` threw. Returns whether the call goes on to another member. */
export function memberLacksCredentials(call: Call, reason: string): boolean {
  const failed = Object.assign(new FailedAttempt(call.clock.now()), { text: reason });
  return memberFailed(call, failed, ['auth', false]).movesOn;
}

/** Sets `movesOn` if the attempt did nothing, and no retry at this member can help while one at another may. */
export function memberFailed<Answer extends Head>(
  call: Call,
  failed: FailedAttempt<Answer>,
  blame: Blame | undefined,
): FailedAttempt<Answer> {
  const { context, request } = call;
  const route = call.route!;
  if (blame) noteFault(call, failed, blame);
  // An idempotency key keeps a write from being applied twice only within one account.
  if (failed.mayBeApplied && !call.isIdempotentAnywhere) route.keepToAccountOf(route.member!);
  if (failed.isRetryable || failed.mayBeApplied || !request.isResendable) return failed;
  failed.movesOn = call.retries < context.retry.retries && route.moveOn(failed.at);
  if (!failed.movesOn) return failed;
  // A call that is itself at fault must not make the round of a large pool.
  if (!blame?.[1]) call.retries++;
  reportMove(call, failed);
  return failed;
}

function reportMove(call: Call, failed: FailedAttempt): void {
  call.report('debug', 'retry', `${failed.text}; moving to another member`, { ...failed.details, waitMs: 0 });
}

function noteFault(call: Call, failed: FailedAttempt, [fault, isCertain]: Blame): void {
  const { member, changes } = call.route!;
  if (!member!.failed(fault, isCertain, changes === member!.changes, call.clock.now())) return;
  member!.mayApply = failed.mayBeApplied;
  const message = `${failed.text}; the member is left out as ${FAULTS[fault]}`;
  call.report('warn', 'member-down', message, { ...failed.details, cause: fault });
  call.context.pool!.changed();
}

function noteServed(call: Call): void {
  const { member, changes } = call.route!;
  if (changes !== member!.changes || !member!.served()) return;
  call.report('info', 'member-up', 'the member is back', {});
  call.context.pool!.changed();
}
