// What travels to the state script and back. Numbers are little-endian, and doubles unless a size is given.
//
// Input: test clock (or NaN), how far steady time is ahead of the clock and the least that it can be, holder,
// lease length, the call's mark or 0, number of states (2 bytes). Then for each claim:
//   op (1), kind (1), key number (2), step number (2), repeats of the step (2), amount, bound, window, count.
//   The bound is the most that may be in use for the claim to fit, or for a refund or a backdated charge the time of the charge.
//   In place of window and count, a quota has its next two possible ends, and a release the range of `Detail.held`.
//   A take of several claims lists them twice: first as peeks, whose refusal stops the whole step.
// Reply: time, number of an unreadable key or 0 (2). Then each state as it was found, or "-" for none.
//   Leases come summed up, and a log without its earlier entries unless they are needed.
import { emptyState, type State } from '../../../limits/algorithms/algorithm.js';
import { type Holder, Op, type Step } from '../../shared/step.js';
import type { Steady } from '../../shared/time.js';
import type { Claim } from '../../store.js';
import { kindCodeOf } from './algorithms.js';
import { STATE_BYTES } from './format.js';
import { TIME_BYTES } from './script.js';
import { MARKS_START } from './state-script.js';

const HEADER_BYTES = 50;
const CLAIM_BYTES = 40;
const NO_STATE = '-'.charCodeAt(0);

/** The size of the input is known only once it is written, so it is written here and then copied. */
let scratch = Buffer.alloc(0);
let view = viewOf(scratch);

export interface Input {
  readonly steps: readonly Step[];
  /** For each claim of each step, the index of its key. */
  readonly slots: readonly number[];
  readonly keyCount: number;
  /** The time of a test clock. */
  readonly time: number | undefined;
}

/** Redis's time will be between `earliest` and `latest` when it runs the steps. */
export function encode(input: Input, steady: Steady, mark: number, earliest: number, latest: number): Buffer {
  const { steps, slots, time } = input;
  const mostBytes = HEADER_BYTES + 2 * slots.length * CLAIM_BYTES;
  if (view.byteLength < mostBytes) {
    scratch = Buffer.allocUnsafeSlow(mostBytes);
    view = viewOf(scratch);
  }
  view.setFloat64(0, time ?? NaN, true);
  view.setFloat64(8, steady.offsetMs, true);
  view.setFloat64(16, steady.latest, true);
  view.setFloat64(40, mark, true);
  view.setUint16(48, input.keyCount, true);
  let holder: Holder | undefined;
  let offset = HEADER_BYTES;
  let slot = 0;
  for (let index = 0; index < steps.length; ) {
    const step = steps[index]!;
    const { op, claims, detail } = step;
    holder ??= detail?.holder;
    let times = 1;
    while (slots[slot + times] === slots[slot] && repeats(step, steps[index + times])) times++;
    const peeks = op === Op.take && claims.length > 1 ? claims.length : 0;
    for (let record = 0; record < peeks + claims.length; record++, offset += CLAIM_BYTES) {
      const claim = claims[record % claims.length]!;
      const { limit } = claim.counter;
      const isQuota = limit.kind === 'quota';
      const window = detail?.held?.[0] ?? (isQuota ? limit.periodEnd!(time ?? earliest) : limit.windowMs);
      const count = detail?.held?.[1] ?? (isQuota ? limit.periodEnd!(time ?? latest) : limit.count);
      view.setUint8(offset, record < peeks ? Op.peek : op);
      view.setUint8(offset + 1, kindCodeOf(limit));
      view.setUint16(offset + 2, slots[slot + (record % claims.length)]! + 1, true);
      view.setUint16(offset + 4, index, true);
      view.setUint16(offset + 6, times, true);
      view.setFloat64(offset + 8, claim.cost, true);
      view.setFloat64(offset + 16, detail?.chargedAt ?? limit.capacity - headroomOf(op, claim) - claim.cost, true);
      view.setFloat64(offset + 24, window, true);
      view.setFloat64(offset + 32, count, true);
    }
    slot += times * claims.length;
    index += times;
  }
  view.setFloat64(24, holder?.id ?? 0, true);
  view.setFloat64(32, holder?.leaseMs ?? 0, true);
  const bytes = Buffer.allocUnsafe(offset);
  scratch.copy(bytes, 0, 0, offset);
  return bytes;
}

function headroomOf(op: Op, claim: Claim): number {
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
  let offset = TIME_BYTES + 2;
  const states = firstClaims.map(({ counter }): State => {
    if (view.getUint8(offset) === NO_STATE) {
      offset++;
      return emptyState();
    }
    const at = view.getFloat64(offset + 3, true);
    const total = view.getFloat64(offset + 11, true);
    const carry = view.getFloat64(offset + 19, true);
    let from = offset + STATE_BYTES;
    offset = from + view.getUint32(offset + 35, true);
    const { kind } = counter.limit;
    if (kind !== 'sliding-log')
      return { at, total, carry: kind === 'concurrency' ? total - carry : carry, log: undefined };
    if (from === offset) return { at, total, carry: 0, log: undefined };
    const log: number[] = [];
    for (; from < offset; from += 8) log.push(view.getFloat64(from, true));
    log.push(at, carry);
    return { at, total, carry: 0, log };
  });
  return { states, unreadable: view.getUint16(TIME_BYTES, true) - 1 };
}

/** The marks of the calls that have run, from the reply to `CONFIRM_SCRIPT`. */
export function decodeMarks(reply: Buffer): Set<number> {
  const made = new Set<number>();
  for (let offset = TIME_BYTES + MARKS_START; offset < reply.length; offset += 8) made.add(reply.readDoubleLE(offset));
  return made;
}

function viewOf(bytes: Buffer): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}
