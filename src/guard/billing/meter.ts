import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import { bytesOf } from '../../core/bodies.js';
import { amountOf, DOLLARS } from '../../limits/cost.js';
import type { Cost } from '../../limits/limit.js';
import type { Claim, Receipt } from '../../stores/store.js';
import { decodedFor, isEncoded, type Sink } from '../../wire/codings.js';
import { type LlmCall, meteredMembers, withChatCap } from '../../wire/llm/call.js';
import type { Usage } from '../../wire/llm/counts.js';
import { TIMEOUTS } from '../../wire/llm/failures.js';
import { withNamedModels } from '../../wire/llm/named-models.js';
import { type UsageReader, usageReader } from '../../wire/llm/usage.js';
import type { RuleDecision } from '../decide/decisions.js';
import { COST_HEADER } from '../policy/parse-rule.js';
import type { Charge } from '../resolve/charges.js';
import { type AmountFor, correct } from '../respond/corrections.js';
import type { RequestRecord } from '../respond/record.js';
import { inBackground, orElse } from '../steps.js';
import { type AnswerHead, type AnswerWatcher, isEventStream } from '../verdict.js';
import { NO_TOKENS, settlementFor, usageOfFailed, usageOfUnfinished } from './llm-cost.js';
import { claimsForLongAnswer } from './long-answers.js';
import { reportMissingUsage } from './missing-usage.js';
import type { Thresholds } from './thresholds.js';
import { reportUnpriced } from './unpriced-media.js';

/** Most languages print a small number with an exponent, as in `2.5e-05`. */
const AMOUNT = /^\s*(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?\s*$/i;
/** Below this, an amount stays whole in millionths. */
const TOO_MUCH = 1e9;
/** A handler whose own call was aborted answers with 499, which NGINX made known for that, or with a server error. */
const LOWEST_AFTER_ABORT = 499;

export const isMetered = ({ rule: { cost }, claims, call }: Charge): boolean =>
  typeof cost === 'string' && claims.length > 0 && (cost !== 'llm' || call !== undefined);

/** Settles the charges of `cost: llm` and `cost: response-header:NAME` by the answer. In any doubt they stand. */
export class Meter implements AnswerWatcher {
  /** Set if the answer's usage matters. */
  readonly call: LlmCall | undefined;
  /** Known once the call is prepared. */
  cap: number | undefined;
  readonly #metered: readonly RuleDecision[];
  readonly #record: RequestRecord;
  readonly #thresholds: Thresholds;
  /** Those that are not settled yet. */
  #open: readonly Charge[];
  #reader: UsageReader | undefined;
  /** The way to the reader for a compressed body, which reaches it a little later. */
  #decoding: Sink | undefined;
  #isDecodingLastPieces = false;
  #isEnded = false;
  /** A handler or its framework may end an answer early once the caller has left, so a missing usage is no mistake. */
  #mayBeAborted = false;
  #setAside: Receipt | undefined;
  /** What the claims were set to when the answer was cut short. A handler that writes on may still settle them. */
  #provisional: Map<Claim, number> | undefined;

  /** `metered` have all been admitted. */
  constructor(record: RequestRecord, metered: readonly RuleDecision[], thresholds: Thresholds) {
    const charges = metered.map(({ charge }) => charge);
    const call = charges.find((charge) => charge.call)?.call;
    this.call = call && withChatCap(call, charges.find(({ rule }) => rule.chatCap && !rule.shadow)?.rule.chatCap);
    this.#metered = metered;
    this.#record = record;
    this.#thresholds = thresholds;
    this.#open = charges;
    thresholds.reserve(charges);
  }

  /** Settles on the call's cap, and amends the body that a handler will read. It never fails. */
  prepare(call: LlmCall): Awaitable<void> {
    const { context, request, rest } = this.#record.incoming;
    const prepared = (): Awaitable<void> =>
      andThen(this.#capFor(call), (cap) => {
        this.cap = cap;
        if (cap === undefined && !call.lacksUsage) return;
        return context.reader.amend?.(request, (body) => meteredMembers(body, call, cap), rest);
      });
    return orElse(prepared, context.failed);
  }

  /**
   * The cap to write into the call. Undefined if it has one that the provider reads, or room has been set aside for it.
   * A rate's debt is paid off in time.
   */
  #capFor(call: LlmCall): Awaitable<number | undefined> {
    if (call.cap) return call.capPath && this.#metered.some(({ rule }) => !rule.shadow) ? call.cap : undefined;
    const { setup, context } = this.#record.incoming;
    const needs = this.#metered.map((each) => claimsForLongAnswer(each, setup.policy.prices));
    const needy = this.#metered.filter((_, at) => needs[at]?.length !== 0);
    if (needy.length === 0) return undefined;
    const cap = Math.min(...needy.map(({ rule }) => rule.defaultOutputTokens));
    if (needs.includes(undefined)) return cap;
    return andThen(context.store.take(needs.flatMap((claims) => claims!)), (receipt) => {
      if (!receipt.allowed) return cap;
      this.#setAside = receipt;
      return undefined;
    });
  }

  begun(head: AnswerHead, hasCallerLeft = false): void {
    const mayHaveWorked = TIMEOUTS.includes(head.status) || (hasCallerLeft && head.status >= LOWEST_AFTER_ABORT);
    const isRefused = head.status >= 300 && !mayHaveWorked;
    const costOfCall = isRefused ? NO_TOKENS : undefined;
    this.#settle((charge) => (charge.call ? costOfCall : costInHeader(charge, head)));
    if (!this.call || head.status >= 300) return;
    const reader = usageReader(isEventStream(head), this.call.answers);
    this.#reader = this.call.otherModels.some(({ isFallback }) => isFallback) ? withNamedModels(reader) : reader;
    const encoding = head.header('content-encoding');
    if (isEncoded(encoding)) this.#decoding = decodedFor(this.#decodedBody(this.#reader), encoding);
  }

  wrote(piece: Uint8Array | string): void {
    (this.#decoding ?? this.#reader)?.write(typeof piece === 'string' ? bytesOf(piece) : piece);
  }

  finished(hasCallerLeft = false): void {
    this.#mayBeAborted = hasCallerLeft || this.#isEnded;
    const decoding = this.#decoding;
    if (decoding === undefined) return void this.#close(true);
    this.#isDecodingLastPieces = true;
    decoding.end(true);
  }

  #decodedBody(reader: UsageReader): Sink {
    return {
      write: (piece) => {
        reader.write(piece);
        if (this.#isEnded && reader.isFinal()) this.#chargeUsage(false);
      },
      end: (isWhole) => {
        this.#decoding = undefined;
        this.#isDecodingLastPieces = false;
        this.#close(isWhole);
        if (this.#isEnded) this.ended();
      },
    };
  }

  #close(isWhole: boolean): void {
    if (isWhole) this.#reader?.end();
    this.#chargeUsage(isWhole);
    this.#giveRoomBack();
  }

  /** An answer that was cut short can have cost all that was reserved, or more if it has already said so. */
  ended(): void {
    this.#isEnded = true;
    if (this.#open.length === 0 || this.#isDecodingLastPieces) return;
    this.#chargeUsage(false);
    const steps = this.#correct(this.#open, () => undefined);
    this.#thresholds.release(this.#open, steps);
    // A handler may go on after its caller has left, and still report a long answer.
    const { clock, timeoutMs } = this.#record.incoming.context;
    if (this.#setAside) clock.setTimer(() => this.#giveRoomBack(), timeoutMs, { background: true });
  }

  #giveRoomBack(): void {
    const receipt = this.#setAside;
    if (receipt === undefined) return;
    this.#setAside = undefined;
    const { store, failed } = this.#record.incoming.context;
    const costs = receipt.claims.map(({ cost }) => cost);
    inBackground([store.refund(receipt, costs)], failed);
  }

  /** Settles if the provider has had its last word. Until then, what it has reported can only add to the reservation. */
  #chargeUsage(isWhole: boolean): void {
    const reader = this.#reader;
    if (reader === undefined) return;
    const [reported, written, isInterim] = [reader.read(), reader.failedAfter(), reader.isInterim()];
    if (reported === undefined && written === undefined) {
      if (isWhole && !this.#mayBeAborted) reportMissingUsage(this.#record, this.#open);
      return;
    }
    if (reported?.media && this.#open.some(({ allowance }) => allowance.hasDollars)) {
      reportUnpriced(this.#record.incoming, this.call!.model, reported.media);
    }
    const { prices } = this.#record.incoming.setup.policy;
    const usageOf = (call: LlmCall, { rule }: Charge): Usage => {
      if (written !== undefined) return usageOfFailed(call, rule, reported, written);
      return isInterim ? usageOfUnfinished(call, rule, reported!) : reported!;
    };
    const costOf = (charge: Charge): Cost | undefined =>
      charge.call && settlementFor(charge.call, charge.rule, prices, usageOf(charge.call, charge));
    if (written !== undefined || (isWhole ? !isInterim : reader.isFinal())) {
      this.#reader = undefined;
      this.#settle(costOf);
    } else {
      this.#provisional ??= new Map();
      this.#settle(costOf, this.#provisional);
    }
  }

  /**
   * Settles the open charges that `costOf` gives a cost for. What the application has settled or refunded itself stays.
   * With `provisional` they stay open, no claim goes below its reservation, and the amounts are noted there.
   */
  #settle(costOf: (charge: Charge) => Cost | undefined, provisional?: Map<Claim, number>): void {
    const record = this.#record;
    const costs = this.#open.map(costOf);
    const chosen = this.#open.filter((_, index) => costs[index] !== undefined);
    if (chosen.length === 0) return;
    const amountFor = (claim: Claim, charge: Charge): number => {
      const corrected = record.corrected.get(claim);
      if (corrected !== undefined && corrected !== this.#provisional?.get(claim)) return corrected;
      const reported = amountOf(costs[this.#open.indexOf(charge)], claim.counter.limit, claim.cost);
      const amount = provisional ? Math.max(claim.cost, reported) : reported;
      provisional?.set(claim, amount);
      return amount;
    };
    const steps = this.#correct(chosen, amountFor);
    if (provisional) return;
    this.#open = this.#open.filter((charge) => !chosen.includes(charge));
    this.#thresholds.release(chosen, steps);
    if (!this.#open.some(({ call }) => call)) this.#giveRoomBack();
  }

  #correct(charges: readonly Charge[], amountFor: AmountFor): Awaitable<void>[] {
    const steps = correct(this.#record, (charge) => charges.includes(charge), amountFor);
    inBackground(steps, this.#record.incoming.context.failed);
    return steps;
  }
}

/** The header's number goes to the rule's own units, and to `requests` only if it has no other. */
function costInHeader({ rule, allowance }: Charge, head: AnswerHead): Cost | undefined {
  const text = head.header(`${rule.cost}`.slice(COST_HEADER.length));
  if (!AMOUNT.test(text ?? '') || Number(text) >= TOO_MUCH) return undefined;
  const own = [...rule.units, ...allowance.set.units].filter((unit) => unit !== 'requests');
  const amountIn = (unit: string): number => (unit === DOLLARS ? Number(text) : Math.ceil(Number(text)));
  return Object.fromEntries((own.length > 0 ? own : ['requests']).map((unit) => [unit, amountIn(unit)]));
}
