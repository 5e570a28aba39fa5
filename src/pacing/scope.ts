import { digest } from '../core/digest.js';
import { DAY, HOUR, MINUTE, SECOND } from '../core/time/duration.js';
import type { Reading } from '../wire/reading.js';
import { ALL } from './blame.js';
import { type Answer, type Demand, type Gate, LONE_CALL, type Send } from './gate.js';
import { isCredible, LONGEST_CREDIBLE_MS } from './gates/advertised/advertised.js';
import { type Bucket, Buckets, type Endpoint } from './gates/advertised/buckets.js';
import { ResetUnit } from './gates/advertised/reset-unit.js';
import type { Judgement } from './gates/inferred/judge.js';
import type { StoreKeys } from './gates/told/plan.js';
import { Group } from './group.js';
import { HangUps } from './line/time-left.js';
import { Link } from './link.js';
import type { Attempt, Effect, WaitCause } from './types.js';

export type ScopeName = Pick<Attempt, 'origin' | 'key' | 'model' | 'member'>;

/** Where a call is paced: by the quotas of its bucket, and by what its group has found. */
export interface Place {
  readonly bucket: Bucket;
  readonly group: Group;
}

/** Why a call may not leave yet. */
export interface Hold {
  /** What it needs, and others may need too. */
  readonly obstacle: unknown;
  readonly cause: WaitCause;
  readonly readyAt: number;
  /** No answer can let it leave before this. */
  readonly leastAt: number;
  /** Whether a long quota is used up. */
  readonly isQuota: boolean;
  /** Whether nothing has said when that quota returns, so that `leastAt` is a guess. */
  readonly isGuess?: boolean;
  /** When a call last went through what holds it, unless that is a told limit. */
  readonly triedAt?: number;
}

/** A longer wait is not taken to hold for other endpoints just because their quotas look alike. */
const LONGEST_SHARED_WAIT_MS = 10 * SECOND;
/** A call is excused this often while others wait for the same limit, and a lone one once. A search has its own bound. */
const MOST_EXCUSES = 8;
/** Where this share of first attempts is refused, retries fare worse still, and a large job would lose calls. */
const CONTESTED_SHARE = 0.1;
/** An endpoint's average follows about this many answers. */
const AVERAGED = 4;
/** An idle scope is forgotten after this long, or after much longer if refusals have taught it a limit. */
const IDLE_MS = 5 * MINUTE;
const IDLE_LIMITED_MS = 2 * DAY;

/** All that is known of one origin under one key, and for an LLM of one model. */
export class Scope {
  readonly origin: string;
  readonly key: string;
  readonly model: string | undefined;
  readonly member: string | undefined;
  readonly link = new Link();
  readonly buckets: Buckets;
  readonly resetUnit = new ResetUnit();
  readonly hangUps = new HangUps();
  /** How many calls may take the shortcut: in all, and at a time. */
  readonly leeway = { calls: 0, slots: 0 };
  root: Group;
  /** This process's calls. */
  inFlight = 0;
  /** The path whose refusal began the latest pause, until another path has tried that. */
  pausedPath: string | undefined;
  readonly #patienceMs: number;
  #keys: StoreKeys | undefined;
  #lastSentAt = -Infinity;
  #isQuotaSpent = false;
  #isPauseGuessed = false;
  #trial: Send | undefined;

  constructor({ origin, key, model, member }: ScopeName, patienceMs: number, inFleet: boolean) {
    this.origin = origin;
    this.key = key;
    this.model = model;
    this.member = member;
    this.#patienceMs = patienceMs;
    this.buckets = new Buckets(this.link, inFleet);
    this.root = new Group(this.link, patienceMs);
  }

  /** Forgets pauses and what was learned. */
  reset(): void {
    this.leeway.calls = 0;
    this.buckets.reset();
    this.root = new Group(this.link, this.#patienceMs);
    this.#isQuotaSpent = false;
  }

  /** Its names in a store. The key may be a credential. */
  get keys(): StoreKeys {
    this.#keys ??= { origin: digest(this.origin), tenant: digest(`${this.origin} ${this.key}`) };
    return this.#keys;
  }

  /** When the call left that is trying whether a long wait still holds, or `-Infinity` if none is. */
  get trialSentAt(): number {
    return this.#trial?.sentAt ?? -Infinity;
  }

  placeOf(endpoint: Endpoint, now: number): Place {
    const bucket = this.buckets.find(endpoint);
    const group = this.root.find(endpoint.id, now);
    bucket.advertised.advance(now);
    group.advance(now);
    return { bucket, group };
  }

  /** What holds a call back for longest, if anything does. */
  holdOf({ bucket, group }: Place, demand: Demand, now: number): Hold | undefined {
    const { pause, advertised } = bucket;
    const quotaAt = advertised.readyAt(demand, now);
    let readyAt = Math.max(now, pause.readyAt(), quotaAt);
    let longest: Gate = pause.readyAt() >= quotaAt ? pause : advertised;
    for (const gate of group.gates) {
      const at = gate.readyAt(demand, now);
      if (at > readyAt) [readyAt, longest] = [at, gate];
    }
    if (readyAt <= now) return undefined;
    const isFirm = !advertised.isAwaiting && quotaAt < Infinity;
    const firmAt = isFirm
      ? Math.min(quotaAt, Math.max(now, ...advertised.meters.map((meter) => meter.statedUntil)))
      : now;
    const leastAt = Math.max(firmAt, pause.readyAt(), group.pause.readyAt());
    const isQuota = (this.#isQuotaSpent && group.pause.readyAt() > now) || firmAt - now > HOUR;
    const isGuess = this.#isPauseGuessed && leastAt > firmAt;
    const isBuckets = longest === pause || longest === advertised;
    const triedAt = (isBuckets ? advertised : group.inferred).lastSentAt;
    return { obstacle: isBuckets ? bucket : group, cause: longest.cause, readyAt, leastAt, isQuota, isGuess, triedAt };
  }

  /** Until when a pause or a spent quota holds a lone call back. */
  heldUntil(place: Place, now: number): number {
    return this.holdOf(place, LONE_CALL, now)?.leastAt ?? now;
  }

  isPaused(now: number): boolean {
    const isHeld = (bucket: Bucket): boolean => this.heldUntil({ bucket, group: this.root }, now) > now;
    return this.buckets.all.some(isHeld) || this.root.all.some(({ pause }) => pause.readyAt() > now);
  }

  /** Whether nothing is lost by forgetting it. */
  isStale(now: number): boolean {
    const resets = this.buckets.all.flatMap(({ advertised }) => advertised.meters.map(({ resetAt }) => resetAt));
    const isKnown = this.root.all.some((group) => group.isLimited(now));
    return now - this.#lastSentAt >= (isKnown ? IDLE_LIMITED_MS : resets.some((at) => at > now) ? HOUR : IDLE_MS);
  }

  sent({ bucket, group }: Place, send: Send): void {
    bucket.advertised.sent(send);
    group.sent(send);
    if (send.isTrial) [this.#trial, this.pausedPath] = [send, undefined];
    this.#lastSentAt = Math.max(this.#lastSentAt, send.sentAt);
  }

  /** Hands an answer to the gates, and says where it turned out to belong. */
  answered(place: Place, endpoint: Endpoint, send: Send, given: Answer): Effect & { bucket: Bucket } {
    if (this.resetUnit.observe(send, given)) this.buckets.reset();
    const answer = credibleOf(this.resetUnit.read(given));
    const { kind, at, waitMs, reading } = answer;
    const isRefused = kind === 'refused';
    if (send === this.#trial) this.#trial = undefined;
    if (reading) this.link.observe(send.sentAt, at, isRefused, reading.date);
    if (kind === 'passed')
      endpoint.answerMs += (at - send.sentAt - endpoint.answerMs) / (endpoint.answerMs > 0 ? AVERAGED : 1);
    let bucket = this.buckets.find(endpoint);
    // Quotas that only refusals show cannot be followed, and are found like hidden ones.
    const mayName = reading?.bucket !== undefined && (this.link.answerMs === 0 || this.buckets.hasQuotas);
    const mayFollow =
      (mayName || bucket.advertised.meters.length > 0) && !this.buckets.isOther(endpoint, reading?.bucket);
    const isShown = reading !== undefined && (!isRefused || mayFollow);
    if (isShown) bucket = this.buckets.learn(endpoint, reading.bucket, reading.quotas, !isRefused && !answer.isError);
    const isSpent = isShown && isRefused && showsSpentQuota(send, reading, bucket);
    const isOwn = isSpent && this.#mayBeOwnQuota(bucket, waitMs, reading);
    const unread = { kind, at, waitMs: 0 };
    if (bucket !== place.bucket) place.bucket.advertised.answered(send, unread);
    bucket.advertised.answered(send, isShown && !isOwn ? answer : unread, place.bucket.advertised);
    bucket.pause.answered(send, answer);
    place.group.answered(send, answer);
    if (kind === 'passed') place.group.passed(endpoint.id);
    if (!isRefused || !reading) return { pausedMs: 0, isExcused: false, bucket };

    // A refusal is blamed on the narrowest scope that explains it.
    const isBuckets = isSpent && !isOwn;
    const accused = reading.global ? this.root : place.group;
    const group = isBuckets ? place.group : accused.accuse(reading.global ? ALL : endpoint.id, answer);
    const isHidden = !isSpent && reading.retryable && !reading.spentQuota;
    const { isLimit, isLearning, isSearch, isContested, history }: Judgement = isHidden
      ? group.refused(send, answer, group === place.group)
      : { isLimit: reading.isWaitStated || !isSpent, isLearning: isSpent };
    const isPaused = (isLimit || reading.global === true) && (isBuckets ? bucket : group).pause.extend(at, waitMs);
    if (isPaused) [this.#isQuotaSpent, this.#isPauseGuessed] = [reading.spentQuota === true, waitMs !== given.waitMs];
    const isExcusable = reading.limited && (isSearch || send.attempt <= (send.backlog > 1 ? MOST_EXCUSES : 1));
    return {
      pausedMs: isPaused ? waitMs : 0,
      isExcused: isLearning && isExcusable && this.link.answerMs > 0,
      isContested: isContested ?? (reading.limited && !isLimit && group.judge.noise.share >= CONTESTED_SHARE),
      bucket,
      history,
    };
  }

  /** Whether a long wait comes as a surprise, so that the endpoint's quota may only look like that of its bucket. */
  #mayBeOwnQuota({ advertised }: Bucket, waitMs: number, { bucket, isWaitStated }: Reading): boolean {
    if (!isWaitStated || waitMs <= LONGEST_SHARED_WAIT_MS || bucket !== undefined || this.root.blame?.name === ALL)
      return false;
    return waitMs > HOUR || advertised.meters.every((meter) => meter.left >= 1);
  }
}

/** The answer without what cannot be true. A spent quota that states no likely wait is taken to last a day. */
function credibleOf(answer: Answer): Answer {
  const { reading, waitMs } = answer;
  if (reading === undefined || (answer.kind === 'passed' && reading.quotas.every(isCredible))) return answer;
  const likelyMs = waitMs > LONGEST_CREDIBLE_MS ? 0 : waitMs;
  const quotas = reading.quotas.filter(isCredible);
  return {
    ...answer,
    waitMs: reading.spentQuota && likelyMs < MINUTE ? DAY : likelyMs,
    reading: { ...reading, quotas },
  };
}

/** A bare count, with no size and no word on time, cannot say when a refused call may come back. */
function showsSpentQuota(
  { cost }: Send,
  { limited, global, spentQuota, quotas, retryAfterMs }: Reading,
  { advertised }: Bucket,
): boolean {
  const amountOf = (unit: string): number => (typeof cost === 'number' ? cost : (cost?.[unit] ?? 1));
  return (
    limited &&
    !global &&
    !spentQuota &&
    quotas.some(
      (gauge) =>
        gauge.remaining! < Math.max(1, gauge.cost ?? amountOf(gauge.unit)) &&
        (retryAfterMs ?? gauge.limit ?? gauge.windowMs) !== undefined &&
        !advertised.meterOf(gauge)?.isVoid,
    )
  );
}
