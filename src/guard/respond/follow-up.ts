import { IS_WORKER } from '../../core/runtime.js';
import { isBasicUser } from '../../rules/key-source.js';
import type { Claim } from '../../stores/store.js';
import type { LlmCall } from '../../wire/llm/call.js';
import type { Meter } from '../billing/meter.js';
import { isUnproven, type Judgement, judgeAgain, judgeKeys, rememberKeys } from '../decide/bad-keys.js';
import type { GroupDecision } from '../decide/decisions.js';
import { leavePlaces } from '../decide/key-places.js';
import { releaseMarks } from '../decide/marks.js';
import { answersPreflight, type Preflights } from '../decide/preflights.js';
import { wakeQueues } from '../decide/queues.js';
import { expectsRefund, stopAwaiting } from '../decide/unanswered.js';
import type { Rule } from '../policy/parse-rule.js';
import type { Charge } from '../resolve/charges.js';
import type { Incoming } from '../resolve/incoming.js';
import type { Seat } from '../shed/seat.js';
import { flattened, inBackground } from '../steps.js';
import type { Answer, AnswerWatcher, FollowUp } from '../verdict.js';
import { endIfAbandoned } from './abandoned.js';
import { refund } from './corrections.js';
import { takeEarlyEnd } from './early-ends.js';
import type { RequestRecord } from './record.js';

const holdsLease = ({ receipt, byRule }: GroupDecision): boolean =>
  receipt !== undefined && byRule.some(({ charge }) => charge.allowance.set.hasLeases);

const ownClaims = ({ byRule }: GroupDecision): readonly Claim[] =>
  byRule.length === 1 ? byRule[0]!.charge.claims : flattened(byRule.map(({ charge }) => charge.claims));

const countsByStatus = ({ byRule }: GroupDecision): boolean => byRule.some(({ rule }) => rule.count !== undefined);

const hasNewKeys = ({ newKeys }: GroupDecision): boolean => newKeys.length > 0;

const hasUnprovenKeys = ({ byRule }: GroupDecision): boolean => byRule.some(({ charge }) => isUnproven(charge));

export const staysCharged = ({ count }: Rule, status: number): boolean =>
  count === undefined || (count === 'failures' ? status >= 400 : count.includes(status));

/** A client of Basic authentication first asks without a credential. The 401 that it gets is no failed guess. */
const isChallenge = (incoming: Incoming, { countsFailures, by }: Rule, status: number): boolean =>
  status === 401 && countsFailures && by.some(isBasicUser) && incoming.header('authorization') === undefined;

function both(seat: Seat, meter: Meter): AnswerWatcher {
  return {
    begun(head, hasCallerLeft) {
      seat.begun(head);
      meter.begun(head, hasCallerLeft);
    },
    wrote(piece) {
      seat.wrote(piece);
      meter.wrote(piece);
    },
    finished: () => meter.finished(),
  };
}

/** What happens to an admitted request's charges once it has been answered, and once its work is over. */
export class Admission implements FollowUp {
  readonly readsAnswer: boolean;
  readonly needsStatus: boolean;
  readonly hasNewKeys: boolean;
  readonly holdsSlot: boolean;
  readonly watcher: AnswerWatcher | undefined;
  readonly isMetered: boolean;
  readonly call: LlmCall | undefined;
  readonly #meter: Meter | undefined;
  readonly #record: RequestRecord;
  readonly #groups: readonly GroupDecision[];
  readonly #preflights: Preflights;
  readonly #seat: Seat | undefined;
  readonly #stopWatching: (() => void) | undefined;
  #isAnswered = false;
  #isEnded = false;
  #unfinished: (() => Promise<unknown> | undefined) | undefined;
  /** Kept from a caller's leaving until the application answers. */
  #judgements: readonly Judgement[] | undefined;
  #mayEndEarly: boolean | undefined;
  #cancelTimer: (() => void) | undefined;

  /** There is a `seat` where the policy sheds, and a `meter` where the answer sets a cost. */
  constructor(
    record: RequestRecord,
    groups: readonly GroupDecision[],
    preflights: Preflights,
    seat?: Seat,
    meter?: Meter,
  ) {
    this.readsAnswer = record.incoming.isPreflight;
    this.hasNewKeys = groups.some(hasNewKeys);
    const hasKeysToJudge = this.hasNewKeys || groups.some(hasUnprovenKeys);
    this.needsStatus = hasKeysToJudge || groups.some(countsByStatus);
    this.holdsSlot = seat !== undefined || groups.some(holdsLease);
    this.#record = record;
    this.#groups = groups;
    this.#preflights = preflights;
    this.#seat = seat;
    this.#meter = meter;
    this.watcher = seat && meter ? both(seat, meter) : (seat ?? meter);
    this.isMetered = meter !== undefined;
    this.call = meter?.call;
    if (IS_WORKER && (this.holdsSlot || this.isMetered || hasKeysToJudge))
      this.#stopWatching = endIfAbandoned(() => this.#end(), record.incoming.context.timeoutMs);
  }

  get cap(): number | undefined {
    return this.#meter?.cap;
  }

  answered(answer: Answer | undefined, staysPaid = false): void {
    if (this.#isAnswered) return;
    this.#isAnswered = true;
    // A handshake is answered on its socket, where no watcher looks.
    if (answer?.status === 101) this.#seat?.begun(answer);
    const { isPreflight } = this.#record.incoming;
    const isTruePreflight = isPreflight && answersPreflight(answer);
    const judgements: Judgement[] = [];
    for (const group of this.#groups) {
      const isPreflights = isPreflight && group.byRule.some(({ charge }) => !charge.rule.countsPreflights);
      if (isPreflights)
        this.#watch(this.#preflights.answered(group, isTruePreflight, this.#record.incoming.source?.key));
      judgements.push(...judgeKeys(this.#record.incoming, group, answer?.status));
    }
    if (answer === undefined) this.#judgements = judgements;
    const steps = answer && !staysPaid ? [...judgements, ...this.#refund(answer.status, isTruePreflight)] : judgements;
    this.#watch(steps);
    // Until the store has made a refund or counted a bad key, those who wait would be decided on the old count.
    if (steps.some((step) => step instanceof Promise)) void Promise.allSettled(steps).then(() => this.#stopAwaiting());
    else this.#stopAwaiting();
  }

  answeredLate(status: number): void {
    const judgements = this.#judgements;
    this.#judgements = undefined;
    if (judgements) this.#watch(judgeAgain(this.#record.incoming, this.#groups, judgements, status));
  }

  handedOn(): void {
    this.answered(undefined);
    for (const group of this.#groups) rememberKeys(group);
  }

  lastsFor(unfinished: () => Promise<unknown> | undefined): void {
    this.#unfinished = unfinished;
  }

  ended(): void {
    const work = this.#unfinished?.();
    if (work === undefined) return void this.#end();
    this.endAtTimeout();
    void work.then(() => this.ended());
  }

  #end(): void {
    if (this.#isEnded) return;
    this.#isEnded = true;
    if (!this.#isAnswered) this.#stopAwaiting();
    this.#cancelTimer?.();
    this.#stopWatching?.();
    this.#meter?.ended();
    this.#seat?.ended();
    for (const group of this.#groups.filter(holdsLease)) {
      // The take's marks stay until its refund has been made.
      this.#watch([this.#record.incoming.context.store.release(group.receipt!, ownClaims(group))]);
      wakeQueues(group.byRule);
    }
  }

  endAtTimeout(): void {
    if (this.#isEnded) return;
    this.#cancelTimer ??= this.afterTimeout(() => this.#end());
  }

  afterTimeout(callback: () => void): () => void {
    const { clock, timeoutMs } = this.#record.incoming.context;
    return clock.setTimer(callback, timeoutMs, { background: true });
  }

  mayEndEarly(): boolean {
    if (this.#isEnded) return true;
    const charges = this.#groups.filter(holdsLease).flatMap(({ byRule }) => byRule.map(({ charge }) => charge));
    this.#mayEndEarly ??= takeEarlyEnd(this.#record.incoming, charges);
    return this.#mayEndEarly;
  }

  #refund(status: number, isTruePreflight: boolean): readonly unknown[] {
    const { incoming, groups } = this.#record;
    if (!(isTruePreflight || groups.some(countsByStatus))) return [];
    const isFree = ({ rule }: Charge): boolean =>
      (isTruePreflight && !rule.countsPreflights) || !staysCharged(rule, status) || isChallenge(incoming, rule, status);
    return refund(this.#record, isFree);
  }

  #stopAwaiting(): void {
    for (const group of this.#groups) {
      if (group.receipt) releaseMarks(this.#record.incoming.context, group.receipt);
      for (const { charge } of group.byRule) stopAwaiting(charge);
      leavePlaces(group);
    }
  }

  #watch(steps: readonly unknown[]): void {
    inBackground(steps, this.#record.incoming.context.failed);
  }
}

/** Whether the answer or the end of the work can change anything about these charges. */
export function needsFollowUp(groups: readonly GroupDecision[]): boolean {
  for (const { byRule, newKeys } of groups) {
    if (newKeys.length > 0) return true;
    for (const { charge } of byRule) {
      const mayBeRefunded = charge.rule.count !== undefined || expectsRefund(charge);
      if (mayBeRefunded || charge.allowance.set.hasLeases || isUnproven(charge)) return true;
    }
  }
  return false;
}
