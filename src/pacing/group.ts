import { SECOND } from '../core/time/duration.js';
import { ALL, Blame } from './blame.js';
import type { Answer, Gate, Send } from './gate.js';
import type { Inferred } from './gates/inferred/inferred.js';
import { Judge, type Judgement } from './gates/inferred/judge.js';
import { Pause } from './gates/pause.js';
import { Ledger } from './ledger.js';
import type { Link } from './link.js';

const MOST_GROUPS = 64;
/** Other endpoints have shown that a limit is not theirs when this many calls passed, over this long. */
const PROOF_CALLS = 3;
const PROOF_MS = 2 * SECOND;
/** Endpoints are set apart with no limit in sight if it is less likely than this that only they were refused. */
const RARE_COINCIDENCE = 1e-4;
/** The suspects are gathered anew after this many refusals, since a stray one may have added a blameless endpoint. */
const SUSPICIONS_KEPT = 48;

/**
 * Endpoints that share whatever limit the provider does not advertise. A refusal is blamed on its own endpoint,
 * which keeps the group. The rest go on in a new one, and come back if that is refused too.
 */
export class Group {
  readonly pause = new Pause();
  readonly inferred: Inferred;
  readonly judge: Judge;
  readonly gates: readonly Gate[];
  readonly #ledger = new Ledger();
  readonly #link: Link;
  readonly #patienceMs: number;
  readonly #parent: Group | undefined;
  readonly #depth: number;
  /** By then its parent's calls will have shown whether they were refused too. */
  readonly #opensAt: number;
  #blame: Blame | undefined;
  /** The endpoints of refusals that have not shown a limit, perhaps because other endpoints' calls passed in between. */
  #suspects: Blame | undefined;
  #suspicions = 0;
  #rest: Group | undefined;
  #isProven = false;
  #firstSentAt = Infinity;
  #sends = 0;
  #passes = 0;

  constructor(link: Link, patienceMs: number, parent?: Group) {
    this.#depth = parent ? parent.#depth + 1 : 1;
    this.#link = link;
    this.#patienceMs = patienceMs;
    this.#parent = parent;
    this.#opensAt = parent ? parent.#ledger.drainedAt(0) : 0;
    this.judge = new Judge(this.#ledger, link, patienceMs, parent !== undefined);
    const { inferred, concurrency, start } = this.judge;
    this.inferred = inferred;
    const wave: Gate = { cause: 'inferred', readyAt: () => this.#waveOverAt() };
    this.gates = [this.pause, inferred, concurrency, start, wave];
  }

  /** The endpoints that it holds back, if any were refused. */
  get blame(): Blame | undefined {
    return this.#blame;
  }

  /** The number of the next call. */
  get sends(): number {
    return this.#sends;
  }

  get all(): Group[] {
    return [this, ...(this.#rest?.all ?? [])];
  }

  /** The group that an endpoint is in now. Blame lapses when there is nothing left to wait for. */
  find(endpoint: string, now: number): Group {
    if (this.#blame === undefined) return this;
    if (!this.#isApart && !this.isLimited(now)) {
      if (this.judge.noise.suspicionAt(this.#sends - this.#ledger.pending) === 0) this.setBlame(undefined);
      return this;
    }
    if (this.#blame.covers(endpoint)) return this;
    this.#rest ??= new Group(this.#link, this.#patienceMs, this);
    return this.#rest.find(endpoint, now);
  }

  isLimited(now: number): boolean {
    return now < this.pause.readyAt() || this.judge.hasLimit;
  }

  setBlame(blame: Blame | undefined): void {
    [this.#blame, this.#rest] = [blame, undefined];
  }

  passed(endpoint: string): void {
    this.#blame?.passed(endpoint);
    this.#suspects?.passed(endpoint);
  }

  /** Blames a refusal at `endpoint`, and returns the group that must learn from it. */
  accuse(endpoint: string, answer: Answer): Group {
    const now = answer.at;
    const parent = this.#parent;
    if (parent && (parent.#rest !== this || (!this.#isProven && parent.isLimited(now)))) {
      if (parent.#rest === this) parent.inferred.include(now, this.#passes);
      return parent.accuse(endpoint, answer);
    }
    const isOpenCase = !this.#isApart && !this.isLimited(now) && this.#depth < MOST_GROUPS;
    if (isOpenCase && answer.reading!.limited) this.#suspect(endpoint);
    this.#blame ??= new Blame(this.#depth < MOST_GROUPS ? endpoint : ALL);
    if (endpoint === ALL || !this.#isApart) this.#blame.add(endpoint, this.inferred.lesson.cycles, answer.waitMs);
    if (this.#blame.name === ALL) this.#rest = undefined;
    return this;
  }

  advance(now: number): void {
    this.#ledger.advance(now, this.#link.acceptedMs);
    this.inferred.advance(now);
  }

  sent(send: Send): void {
    this.judge.sent(send);
    this.#sends++;
    this.#firstSentAt = Math.min(this.#firstSentAt, send.sentAt);
    this.#ledger.add(1, send.sentAt, send.entries);
    for (const gate of this.gates) gate.sent?.(send);
  }

  answered(send: Send, answer: Answer): void {
    this.#ledger.land(this.#ledger.find(send.entries), answer.at, answer.kind !== 'unsent');
    for (const gate of this.gates) gate.answered?.(send, answer);
    if (answer.kind !== 'passed') return;
    this.judge.passed(send);
    if (++this.#passes < PROOF_CALLS || this.#parent === undefined) return;
    this.#isProven ||= answer.at + SECOND < this.#parent.pause.readyAt() || answer.at - this.#firstSentAt >= PROOF_MS;
  }

  /** Learns from a refusal that no advertised quota explains. */
  refused(send: Send, answer: Answer, wasSentHere: boolean): Judgement {
    return this.judge.refused(send, answer, wasSentHere ? send.number : this.#sends, wasSentHere);
  }

  get #isApart(): boolean {
    return this.#rest ? this.#rest.#isProven : false;
  }

  /** Sets the suspects apart once the others are plainly spared, so that their refusals are judged among their own calls. */
  #suspect(endpoint: string): void {
    if (!this.#suspects || ++this.#suspicions % SUSPICIONS_KEPT === 0) this.#suspects = new Blame(endpoint);
    this.#suspects.add(endpoint, 0, 0);
    const { chance, refused } = this.#suspects;
    if (chance >= RARE_COINCIDENCE) return;
    this.setBlame(new Blame(endpoint, refused));
    this.#suspects = undefined;
    this.#rest = new Group(this.#link, this.#patienceMs, this);
    this.#rest.#isProven = true;
  }

  /** Calls that are under way will soon show what a refusal meant, and more of them would only be refused too. */
  #waveOverAt(): number {
    if (this.#parent && this.#sends === 0) return Math.min(this.#opensAt, this.#parent.#ledger.drainedAt(0));
    const isSuspicious =
      this.judge.noise.suspicionAt(this.#sends - this.#ledger.pending - 1) > 1 && !this.judge.noise.isPresent;
    return isSuspicious ? this.#ledger.drainedAt(0) : 0;
  }
}
