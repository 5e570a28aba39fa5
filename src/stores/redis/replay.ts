import { clear, type State } from '../../limits/algorithms/algorithm.js';
import { decide } from '../../limits/decide.js';
import type { Decision } from '../../limits/decision.js';
import type { Claim, Receipt } from '../store.js';
import { Op } from './state-script.js';
import { counterOf, type Step } from './step.js';
import { headroomOf } from './wire.js';

/** Finds the state of a step's claim. */
type StateOf = (index: number) => State;

/** Does to the states what the script did to them in Redis, and returns the decisions that go with it. */
export function replay({ op, claims, detail }: Step, stateOf: StateOf, now: number): Receipt {
  if (op === Op.take && claims.length > 1) {
    const trial = decideAll(Op.peek, claims, stateOf, now);
    if (!trial.allowed) return trial;
  }
  if (op <= Op.charge) return decideAll(op, claims, stateOf, now);

  const claim = claims[0]!;
  const { algorithm, limit } = counterOf(claim);
  const state = stateOf(0);
  if (detail?.held) {
    const [least, most] = detail.held;
    state.total = state.carry + Math.max(least, Math.min(most, state.total - state.carry - claim.cost));
  } else {
    algorithm.advance(state, limit, now);
    if (op === Op.refund) algorithm.refund(state, limit, detail!.chargedAt!, claim.cost);
    if (op === Op.reset || algorithm.advance(state, limit, now) === 0) clear(state);
  }
  return { allowed: true, at: now, claims, decisions: [] };
}

export function decideAll(op: Op, claims: readonly Claim[], stateOf: StateOf, at: number): Receipt {
  const decisions = new Array<Decision>(claims.length);
  let allowed = true;
  for (let index = 0; index < claims.length; index++) {
    const claim = claims[index]!;
    const { algorithm, limit } = counterOf(claim);
    const decision = decide(algorithm, stateOf(index), limit, at, claim.cost, headroomOf(op, claim), op !== Op.peek);
    decisions[index] = decision;
    allowed &&= decision.allowed;
  }
  return { allowed, at, claims, decisions };
}
