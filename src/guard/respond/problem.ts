import { MINUTE, roughly, SECOND } from '../../core/time/duration.js';
import type { Decision } from '../../limits/decision.js';
import { isKeyed } from '../../rules/key-source.js';
import type { Claim } from '../../stores/store.js';
import { type Dialect, writeLlmError } from '../../wire/llm/dialects.js';
import { secondsUntil } from '../../wire/write-headers.js';
import { PROBLEM_TYPE, type ProblemStatus, writeProblem } from '../../wire/write-problem.js';
import type { RuleDecision } from '../decide/decisions.js';
import type { Charge } from '../resolve/charges.js';
import type { Outcome } from '../types.js';
import type { Refusal } from '../verdict.js';

const STATUSES: Partial<Record<Outcome, ProblemStatus>> = { shed: 503, unavailable: 503, 'too-large': 413 };

/** A flood is told the same thing many times over. */
let last: { name?: string; retryAfter?: number | undefined; body: string } = { body: '' };

/** The exact wait is in `Retry-After`. */
const waitInWords = (seconds: number): string =>
  `${seconds * SECOND < 2 * MINUTE ? '' : 'about '}${roughly(seconds * SECOND)}`;

/** What a refused caller is told. */
export class Problem implements Refusal {
  readonly outcome: Outcome;
  readonly status: ProblemStatus;
  readonly decision: Decision;
  /** In seconds. Undefined where waiting does not help. */
  readonly retryAfter: number | undefined;
  readonly dialect: Dialect | undefined;
  readonly #refusal: RuleDecision | undefined;
  readonly #charge: Charge | undefined;

  /** There is a `dialect` on the routes of a language model. */
  constructor(outcome: Outcome, decision: Decision, dialect: Dialect | undefined, refusal?: RuleDecision) {
    const charge = refusal?.charge;
    this.status = charge?.unreadable?.status ?? STATUSES[outcome] ?? 429;
    this.decision = decision;
    this.retryAfter = this.status >= 429 ? secondsUntil(decision) : undefined;
    this.outcome = outcome;
    this.#refusal = refusal;
    this.#charge = charge;
    this.dialect = dialect;
  }

  get contentType(): string {
    return this.dialect ? 'application/json' : PROBLEM_TYPE;
  }

  get body(): string {
    const { name } = this.decision;
    if (this.outcome !== 'refused' || this.dialect) return this.#write();
    if (name !== last.name || this.retryAfter !== last.retryAfter) {
      last = { name, retryAfter: this.retryAfter, body: this.#write() };
    }
    return last.body;
  }

  #write(): string {
    const wait = this.retryAfter === undefined ? '' : ` Try again in ${waitInWords(this.retryAfter)}.`;
    const { status, retryAfter } = this;
    const cause = this.#charge?.unreadable?.detail ?? this.#cause();
    if (this.dialect === undefined) return writeProblem(status, cause + wait, retryAfter);
    const claim = this.#charge?.claims[this.#refusal!.decisions.indexOf(this.decision)];
    const { unit = 'requests', calendar } = claim?.counter.limit ?? {};
    const message = ((claim && this.#shortfall(claim)) ?? cause) + wait;
    const isQuota = calendar !== undefined && !this.#refusal!.isHeld;
    return writeLlmError(this.dialect, { status, message, retryAfter, unit, isQuota });
  }

  /** A reservation can be refused while much is left, which needs explaining. */
  #shortfall({ cost, counter }: Claim): string | undefined {
    const { unit, scale = 1 } = counter.limit;
    const isShort = this.outcome === 'refused' || this.outcome === 'too-large';
    if (!isShort || !this.#charge!.call || unit === 'requests') return undefined;
    const { remaining, name } = this.decision;
    const advice = this.outcome === 'too-large' ? ' Shorten the prompt, or set a lower max_tokens.' : '';
    const until = this.#refusal!.isHeld ? ' until your other calls have ended' : '';
    return `This call may cost ${cost / scale} ${unit} with its longest answer, and "${name}" has ${remaining} left${until}.${advice}`;
  }

  #cause(): string {
    switch (this.outcome) {
      case 'shed':
        return 'The service is overloaded.';
      case 'unavailable':
        return 'The rate limit cannot be checked, because its store is unavailable.';
      case 'too-large':
        return `This request costs more than the limit "${this.decision.name}" ever allows at once.`;
      case 'invalid': {
        const sources = this.#charge!.rule.by.filter((part) => isKeyed(part) && part.source !== 'function');
        return `Send ${sources.map(({ source, text }) => (source === 'jwt' ? 'your token' : text)).join(' and ')} once, as one plain value.`;
      }
      case 'blocked':
        return this.#charge!.blockedMs ? 'You are blocked.' : 'You are blocked for exceeding the limit repeatedly.';
      case 'bad-keys':
        return this.decision.limit > 0
          ? `Too many ${this.#charge!.rule.state.missesAnswers ? 'new' : 'invalid'} keys came from your address.`
          : 'Too many new keys from your address await their answers.';
      default:
        return `The limit "${this.decision.name}" is used up.`;
    }
  }
}
