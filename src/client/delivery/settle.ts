import type { Awaitable } from '../../core/async/awaitable.js';
import type { Cost } from '../../limits/limit.js';
import type { Turn } from '../../pacing/types.js';
import type { Usage } from '../../wire/llm/counts.js';
import { usageReader } from '../../wire/llm/usage.js';
import { isOverload } from '../../wire/read.js';
import type { Head, Reading } from '../../wire/reading.js';
import { describeWithoutQuotes } from '../secrets.js';
import type { Call, Sendable } from './call.js';
import { isJudgedAtEnd, streamEnded } from './failover.js';
import type { Transport } from './transport.js';

const NO_USAGE: Usage = { input: 0, cachedInput: 0, output: 0, isCacheLimited: true };

/** Whether the pacer needs to know when this answer's body ends. Open streams may be limited without a word. */
export const staysOpen = (turn: Turn, reading: Reading): boolean => turn.holdsSlot || reading.isEventStream === true;

/**
 * Does what is left to do after a final answer's headers: frees the slot of an open answer when its body ends, and
 * replaces the reserved cost with the real one. Gives the answer for the caller, which does not wait for either.
 */
export function finishTurn<Request extends Sendable, Answer extends Head>(
  call: Call<Request>,
  transport: Transport<Request, Answer>,
  turn: Turn,
  answer: Answer,
  reading: Reading,
  isOpen: boolean,
): Answer {
  const { status } = answer;
  const { realCost } = transport;
  const isEstimated = hasEstimatedCost(call) && !realCost;
  if (!isOpen && !isEstimated && !realCost) return answer;
  const isJudged = isOpen && isJudgedAtEnd(call, reading);
  const isRead = isJudged || (isEstimated && status < 300);
  const reader = isRead ? usageReader(reading.isEventStream === true, call.llm!.request.answers) : undefined;
  const end = (isWhole: boolean, isBroken = false): void => {
    if (isWhole) reader?.end();
    if (isJudged) streamEnded(call, (isBroken && !call.callerSignal?.aborted) || reader!.failedAfter() !== undefined);
    const isCounted = isEstimated && (isWhole ? !reader?.isInterim() : reader?.isFinal());
    const usage = isCounted ? reader?.read() : undefined;
    if (usage) {
      call.llm!.learn(usage, reading);
      settle(call, turn, costOf(usage, call.cost), status);
    }
    // This also lets the calls that wait try again, with what was learned.
    if (isOpen || usage) turn.release();
  };
  const observed = isOpen || reader ? transport.observe(answer, { write: reader?.write, end }) : answer;
  if (realCost && (status < 300 || status === 304)) {
    const real = realCost(observed);
    settle(call, turn, real.cost, status);
    return real.answer;
  }
  if (isEstimated && status >= 400) settle(call, turn, costOf(NO_USAGE, call.cost), status);
  return observed;
}

/** Gives back the tokens of an attempt that was turned away for overload. After another server error, the model may have run. */
export function refundOverload(call: Call, turn: Turn, status: number): void {
  if (isOverload(status) && hasEstimatedCost(call)) settle(call, turn, costOf(NO_USAGE, call.cost), status);
}

/** A bare number is in whichever unit is counted, so it may be the call's tokens. */
const hasEstimatedCost = (call: Call): boolean => call.llm !== undefined && typeof call.cost !== 'number';

/** The tokens that were spent. What the call's own cost states stands. */
function costOf({ input, cachedInput, output, isCacheLimited }: Usage, stated: Cost | undefined): Cost {
  const limitedInput = isCacheLimited ? input + cachedInput : input;
  const spent = { tokens: input + cachedInput + output, 'input-tokens': limitedInput, 'output-tokens': output };
  return Object.assign(spent, stated);
}

async function settle(call: Call, turn: Turn, finding: Awaitable<Cost | undefined>, status: number): Promise<void> {
  try {
    const actual = finding instanceof Promise ? await finding : finding;
    if (actual !== undefined) await turn.settle(actual);
  } catch (error) {
    const reason = describeWithoutQuotes(error);
    call.report('warn', 'settle-failed', `settle threw ${reason}`, { reason, status });
  }
}
