// What travels to the state script and back. Numbers are little-endian, and doubles unless a size is given.
//
// Input: test clock (or NaN), holder, lease length, number of states (2 bytes). Then for each claim:
//   op (1), kind (1), key number (2), claims in the step (2), repeats of the step (2), amount, bound, window, count.
//   The bound is the most that may be in use for the claim to fit, or for a refund the time of the charge.
//   In place of window and count, a quota has its next two possible ends, and a release the range of `Detail.held`.
// Reply: time, number of an unreadable key or 0 (2). Then at, total and carry of each state as it was found.
//   Then for some logs: key number (2), size (4), and their older entries.
import type { State } from '../../limits/algorithms/algorithm.js';
import type { Claim } from '../store.js';
import { TIME_BYTES } from './script.js';
import { Op } from './state-script.js';
import { counterOf, type Step } from './step.js';

const HEADER_BYTES = 26;
const CLAIM_BYTES = 40;

export interface Input {
  readonly steps: readonly Step[];
  /** For each claim of each step, the index of its key. */
  readonly slots: readonly number[];
  readonly keyCount: number;
  /** The time of a test clock. */
  readonly time: number | undefined;
}

/** This process as a holder of leases. */
export interface Holder {
  readonly id: number;
  readonly leaseMs: number;
}

/** Redis's time will be between `earliest` and `latest` when it runs the steps. */
export function encode(input: Input, holder: Holder, earliest: number, latest: number): Buffer {
  const { steps, slots, time } = input;
  const bytes = Buffer.allocUnsafe(HEADER_BYTES + slots.length * CLAIM_BYTES);
  const view = viewOf(bytes);
  view.setFloat64(0, time ?? NaN, true);
  view.setFloat64(8, holder.id, true);
  view.setFloat64(16, holder.leaseMs, true);
  view.setUint16(24, input.keyCount, true);
  let offset = HEADER_BYTES;
  let slot = 0;
  for (let index = 0; index < steps.length; ) {
    const step = steps[index]!;
    const { op, claims, detail } = step;
    let times = 1;
    while (slots[slot + times] === slots[slot] && repeats(step, steps[index + times])) times++;
    for (const claim of claims) {
      const { limit, kindCode } = counterOf(claim);
      let { windowMs, count } = limit;
      if (detail?.held) [windowMs, count] = detail.held;
      else if (limit.kind === 'quota')
        [windowMs, count] = [time ?? earliest, time ?? latest].map(limit.periodEnd!) as [number, number];
      view.setUint8(offset, op);
      view.setUint8(offset + 1, kindCode);
      view.setUint16(offset + 2, slots[slot]! + 1, true);
      view.setUint16(offset + 4, claims.length, true);
      view.setUint16(offset + 6, times, true);
      view.setFloat64(offset + 8, claim.cost, true);
      view.setFloat64(offset + 16, detail?.chargedAt ?? limit.capacity - headroomOf(op, claim) - claim.cost, true);
      view.setFloat64(offset + 24, windowMs, true);
      view.setFloat64(offset + 32, count, true);
      offset += CLAIM_BYTES;
      slot += times;
    }
    index += times;
  }
  return bytes.subarray(0, offset);
}

export function headroomOf(op: Op, claim: Claim): number {
  return op === Op.charge ? -Infinity : claim.headroom;
}

/** Whether two steps on one key are the same lone take. */
function repeats(step: Step, next: Step | undefined): boolean {
  if (step.op !== Op.take || next?.op !== Op.take || step.claims.length > 1 || next.claims.length > 1) return false;
  const one = step.claims[0]!;
  const other = next.claims[0]!;
  return one.counter === other.counter && one.cost === other.cost && one.headroom === other.headroom;
}

export interface Found {
  readonly states: State[];
  /** The index of a key whose value could not be read, or -1. */
  readonly unreadable: number;
}

/** `firstClaims` holds a claim on each key. For leases, `carry` becomes the count of the other holders. */
export function decode(reply: Buffer, firstClaims: readonly Claim[]): Found {
  const view = viewOf(reply);
  const states = new Array<State>(firstClaims.length);
  let offset = TIME_BYTES + 2;
  for (let index = 0; index < states.length; index++, offset += 24) {
    const at = view.getFloat64(offset, true);
    const total = view.getFloat64(offset + 8, true);
    let carry = view.getFloat64(offset + 16, true);
    const { kind } = firstClaims[index]!.counter.limit;
    if (kind === 'sliding-log') carry = 0;
    else if (kind === 'concurrency') carry = total - carry;
    states[index] = { at, total, carry, log: undefined };
  }
  while (offset < reply.length) {
    const index = view.getUint16(offset, true) - 1;
    const end = offset + 6 + view.getUint32(offset + 2, true);
    const log: number[] = [];
    for (offset += 6; offset < end; offset += 8) log.push(view.getFloat64(offset, true));
    if (log.length === 0) continue;
    const state = states[index]!;
    log.push(state.at, view.getFloat64(TIME_BYTES + 2 + index * 24 + 16, true));
    state.log = log;
  }
  return { states, unreadable: view.getUint16(TIME_BYTES, true) - 1 };
}

function viewOf(bytes: Buffer): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}
