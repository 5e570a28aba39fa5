import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import { parseLimits } from '../../limits/parse.js';
import { isLease } from '../../stores/store.js';
import { hasBody } from '../../wire/has-body.js';
import type { GuardContext } from '../context.js';
import type { RequestReader } from '../reader.js';
import type { Charge } from '../resolve/charges.js';
import type { Incoming } from '../resolve/incoming.js';
import { Counters } from '../state/counters.js';
import { flattened } from '../steps.js';
import type { Answer } from '../verdict.js';
import { decide } from './decide.js';
import { type GroupDecision, NOTHING_DECIDED, ruleDecision } from './decisions.js';

// Anyone can dress a request up as a CORS preflight, and many handlers ignore the method. So a preflight is charged
// like any request, and refunded once it has been answered as one. A browser shows a page no refusal unless the
// preflight before it passes, so one that finds its limit spent may still pass, on a spare allowance of its address.

const SPARE = parseLimits('120/h', 'preflights');
/** Until the application is seen to answer preflights, there are six spare places: one for each connection of a browser. */
const COST_WHILE_UNPROVEN = 20;
/** Some frameworks answer a preflight with "OK", or with a list of methods. */
export const LONGEST_PREFLIGHT_ANSWER = 64;

export function claimsToBePreflight(reader: RequestReader<unknown, unknown>, request: unknown): boolean {
  const header = (name: string): string | undefined => reader.header(request, name);
  const headers = { 'content-length': header('content-length'), 'transfer-encoding': header('transfer-encoding') };
  return !hasBody({ headers }) && header('access-control-request-method') !== undefined;
}

/** Many applications allow an origin on every response, so that alone does not show that the handler did no work. */
export function answersPreflight(answer: Answer | undefined): boolean {
  if (answer === undefined || answer.status >= 300) return false;
  const allows = (what: string): boolean => answer.header(`access-control-allow-${what}`) !== undefined;
  if (allows('methods') || allows('headers')) return answer.length <= LONGEST_PREFLIGHT_ANSWER;
  return allows('origin') && answer.length === 0;
}

/** One guard's dealings with preflights. */
export class Preflights {
  readonly #context: GuardContext;
  readonly #spare: Counters;
  #areAnswered = false;

  constructor(context: GuardContext) {
    this.#context = context;
    this.#spare = new Counters(context, `guard:${context.options.name ?? ''}`, 'preflights', 'preflight');
  }

  decide(incoming: Incoming, charges: readonly Charge[]): Awaitable<GroupDecision> {
    return andThen(decide(incoming, charges, true), (usual) => {
      if (usual.refusal === undefined || usual.refusal.charge.unreadable || incoming.source === null) return usual;
      const claims = this.#spare
        .allowance(SPARE)
        .set.claims(incoming.source.key, this.#areAnswered ? 1 : COST_WHILE_UNPROVEN);
      return andThen(this.#context.store.take(claims), (sparePlace) => {
        const byRule = charges.map((charge) => ruleDecision(charge, 'allowed', []));
        return sparePlace.allowed ? { ...NOTHING_DECIDED, byRule, sparePlace } : usual;
      });
    });
  }

  /**
   * A true preflight gives its spare place back. A false one is booked as a debt, and its address has no spare
   * places for an hour. Returns the store's steps.
   */
  answered({ sparePlace, byRule }: GroupDecision, isTrue: boolean, source: string | undefined): unknown[] {
    const { store } = this.#context;
    this.#areAnswered = isTrue;
    if (isTrue) return sparePlace ? [store.refund(sparePlace, [sparePlace.claims[0]!.cost])] : [];
    const owed = sparePlace ? flattened(byRule.map(({ charge }) => charge.claims)) : [];
    const { set } = this.#spare.allowance(SPARE);
    const debts = owed.filter((claim) => !isLease(claim));
    return [store.charge(source === undefined ? debts : [...debts, ...set.claims(source, SPARE[0]!.capacity)])];
  }
}
