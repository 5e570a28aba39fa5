import { type Awaitable, ignoreFailure } from '../../core/async/awaitable.js';
import { digest } from '../../core/digest.js';
import type { Clock } from '../../core/time/clock.js';
import { DAY, MINUTE, SECOND } from '../../core/time/duration.js';
import type { Claim, Receipt, Store } from '../../stores/store.js';
import { Blame } from '../blame.js';
import { type Answer, type Demand, type Send, sendOf } from '../gate.js';
import type { Endpoint, EndpointKeys } from '../gates/advertised/buckets.js';
import type { Lesson } from '../gates/inferred/lesson.js';
import type { Place, Scope } from '../scope.js';
import { Journal } from './journal.js';
import { type Plea, Pleas } from './pleas.js';

/** What has become of a call. It is in flight for as long as it `isOpen`. */
export interface Progress {
  answer?: Answer;
  isOpen: boolean;
}

interface Report extends Progress {
  readonly id: number;
  readonly endpoint: EndpointKeys;
  readonly send: Omit<Send, 'number' | 'entries'>;
}

interface Page {
  readonly author: string;
  readonly isReset: boolean;
  readonly reports: readonly Report[];
  /** How many of its author's calls wait. */
  readonly waiting: number;
  readonly plea: Plea | undefined;
  /** For a reader who has missed pages: what each group had learned by the end of this one. */
  readonly groups: readonly { blamed: string; refused?: readonly string[]; lesson: Lesson }[];
}

/** Once so many calls have left, and while there is room for so many more, calls are reported in batches. */
const PROVEN_CALLS = 1024;
const ROOMY_CALLS = 192;
const BATCH = { calls: 64, ms: 50 };
/** The others' pages are looked for after this share of the time since anything happened, within bounds. */
const LOOK = { share: 1 / 4, leastMs: 10, mostMs: MINUTE };
/** A page is kept for this long, or for as long as a wait or a reset that it speaks of, within a day. */
const KEEP_MS = 10 * MINUTE;
/** Another process is taken to have died when its call has been open for this long, and for this many usual answers. */
const SILENCE = { ms: 30 * SECOND, answers: 8 };

/**
 * Makes one scope of the clients on one store act as one. Each process reports its calls and their answers, and puts
 * the others' through its gates like its own. So all know the same, and a lesson is paid for once.
 */
export class Fleet {
  /** This process's takes that the store has not answered yet. */
  taking = 0;
  readonly pleas = new Pleas();
  readonly #scope: Scope;
  readonly #clock: Clock;
  readonly #journal: Journal<Page>;
  readonly #onNews: () => void;
  readonly #author = crypto.randomUUID();
  readonly #unreported = new Set<Report>();
  readonly #open = new Map<string, { endpoint: Endpoint; place: Place; send: Send; isAnswered: boolean }>();
  readonly #waiting = new Map<string, { count: number; at: number }>();
  #ownWaiting = 0;
  #count = 0;
  #isReset = false;
  /** Whether the next page has something to say beside its reports. */
  #hasNews = false;
  #isReportDue = false;
  #isPageAsked = false;
  #changedAt = -Infinity;
  #lookedAt = -Infinity;
  #takenAt = -Infinity;

  constructor(scope: Scope, store: Store, name: string, clock: Clock, onNews: () => void) {
    const key = digest(JSON.stringify([scope.keys.tenant, scope.model]));
    this.#scope = scope;
    this.#clock = clock;
    this.#journal = new Journal(store, name, key, clock, (page, isAfterGap) => this.#replay(page, isAfterGap));
    this.#onNews = onNews;
  }

  /** How many calls wait in the other processes. */
  get waiting(): number {
    let sum = 0;
    for (const { count } of this.#waiting.values()) sum += count;
    return sum;
  }

  /** Whether another process has a call in flight. */
  get isAwaiting(): boolean {
    return this.#open.size > 0;
  }

  /**
   * Takes the `told` claims for a call that the gates allow, unless the others have news. The gates then have them.
   * A call that has no claims and comes in a steady flow, far from any limit, needs no receipt and waits for none.
   */
  take(told: readonly Claim[], place: Place, demand: Demand): Awaitable<Receipt | undefined> {
    const now = this.#clock.now();
    const crowd = { ...demand, count: demand.count + ROOMY_CALLS, isTold: true };
    const isRoomy = place.group.sends > PROVEN_CALLS && !this.#scope.holdOf(place, crowd, now);
    const isFlowing = isRoomy && now - this.#takenAt <= LOOK.leastMs;
    this.#takenAt = now;
    if (isFlowing && told.length === 0 && this.#unreported.size < ROOMY_CALLS) return void this.watch();
    const taken = this.#journal.take(told, isRoomy ? 0 : 1, !isFlowing);
    this.#lookedAt = now;
    if (!(taken instanceof Promise)) return taken;
    this.taking++;
    return taken.finally(() => this.taking--);
  }

  /** Reports a call that has left with what `take` gave. Returns what reports its progress. */
  sent(
    { id, major, section }: Endpoint,
    { cost, attempt, backlog, isTold, sentAt, waitedMs, isTrial, history }: Send,
    receipt: Receipt | undefined,
    waiting: number,
  ): (progress: Progress) => void {
    const send = { cost, attempt, backlog, isTold, sentAt, waitedMs, isTrial, history };
    const report: Report = { id: this.#count++, endpoint: { id, major, section }, send, isOpen: true };
    const isUrgent = receipt !== undefined && receipt.claims.at(-1)!.cost > 0;
    this.#ownWaiting = waiting;
    this.#unreported.add(report);
    if (isUrgent) this.#write(receipt);
    else this.#reportSoon();
    return (progress) => {
      this.#unreported.add(Object.assign(report, progress));
      if (isUrgent || report.answer?.kind === 'refused') this.report();
      else this.#reportSoon();
    };
  }

  /** Looks for news in the background, and returns when to do so again. */
  watch(): number {
    const now = this.#clock.now();
    if (now - this.#lookedAt >= LOOK.leastMs) {
      this.#lookedAt = now;
      ignoreFailure(this.#journal.take([], 0, false));
      this.#dropSilent(now);
    }
    return now + Math.min(LOOK.mostMs, Math.max(LOOK.leastMs, LOOK.share * (now - this.#changedAt)));
  }

  reset(): void {
    this.#isReset = true;
    this.announce();
  }

  /** Writes a page even if there is no call to report. */
  announce(): void {
    this.#hasNews = true;
    this.report();
  }

  /** A page takes all that is unreported when its number comes, so one that is asked for will do. */
  report(): void {
    if (this.#isPageAsked || (this.#unreported.size === 0 && !this.#hasNews)) return;
    this.#isPageAsked = true;
    this.#journal.append((receipt) => {
      this.#isPageAsked = false;
      if (receipt?.allowed) this.#write(receipt);
    });
  }

  #reportSoon(): void {
    if (this.#unreported.size === BATCH.calls) this.report();
    if (this.#isReportDue) return;
    this.#isReportDue = true;
    this.#clock.setTimer(() => {
      this.#isReportDue = false;
      this.report();
    }, BATCH.ms);
  }

  #write(receipt: Receipt): void {
    const reports = [...this.#unreported];
    const groups = this.#scope.root.all.flatMap(({ blame, inferred: { lesson } }) =>
      blame ? [{ blamed: blame.name, refused: blame.refused, lesson }] : [],
    );
    const [author, isReset, waiting, plea] = [this.#author, this.#isReset, this.#ownWaiting, this.pleas.own];
    const page = { author, isReset, reports, waiting, plea, groups };
    this.#journal.write(receipt, page, keepMsOf(reports));
    this.#unreported.clear();
    [this.#isReset, this.#hasNews, this.#changedAt] = [false, false, this.#clock.now()];
  }

  #replay({ author, isReset, reports, waiting, plea, groups }: Page, isAfterGap: boolean): void {
    if (author === this.#author) return;
    const scope = this.#scope;
    const now = this.#clock.now();
    // Half of the story would mislead the gates.
    if (isReset || isAfterGap) {
      scope.reset();
      this.#open.clear();
    }
    for (const report of reports) {
      const id = `${author} ${report.id}`;
      if (!this.#open.has(id)) {
        const endpoint = scope.buckets.endpointWith(report.endpoint);
        const sentAt = Math.min(now, report.send.sentAt);
        const place = scope.placeOf(endpoint, sentAt);
        const { waitedMs, isTrial, history } = report.send;
        const send = sendOf(report.send, sentAt, place.group.sends, waitedMs, isTrial, history);
        scope.sent(place, send);
        this.pleas.othersSent++;
        this.#open.set(id, { endpoint, place, send, isAnswered: false });
      }
      const { answer, isOpen } = report;
      this.#progress(id, { answer: answer && { ...answer, at: Math.min(now, answer.at) }, isOpen });
    }
    for (const { blamed, refused, lesson } of isAfterGap ? groups : []) {
      const group = scope.root.find(blamed, now);
      group.setBlame(new Blame(blamed, refused));
      group.inferred.adopt(lesson);
    }
    this.#dropSilent(now);
    this.pleas.heard(author, plea);
    this.#waiting.set(author, { count: waiting, at: now });
    this.#changedAt = now;
    queueMicrotask(this.#onNews);
  }

  #dropSilent(now: number): void {
    const since = now - Math.max(SILENCE.ms, SILENCE.answers * this.#scope.link.answerMs);
    for (const [author, { at }] of this.#waiting) if (at < now - KEEP_MS) this.#waiting.delete(author);
    for (const [id, { send }] of this.#open) {
      if (send.sentAt > since) break;
      this.#progress(id, { answer: { kind: 'lost', at: now, waitMs: 0 }, isOpen: false });
    }
  }

  #progress(id: string, { answer, isOpen }: Progress): void {
    const call = this.#open.get(id)!;
    if (answer && !call.isAnswered) this.#scope.answered(call.place, call.endpoint, call.send, answer);
    call.isAnswered ||= answer !== undefined;
    if (isOpen) return;
    call.place.group.judge.concurrency.release();
    this.#open.delete(id);
  }
}

function keepMsOf(reports: readonly Report[]): number {
  let ms = KEEP_MS;
  for (const { answer } of reports) {
    ms = Math.max(ms, answer?.waitMs ?? 0);
    for (const { remaining, resetMs = 0 } of answer?.reading?.quotas ?? [])
      if (remaining! < 1) ms = Math.max(ms, resetMs);
  }
  return Math.min(DAY, ms);
}
