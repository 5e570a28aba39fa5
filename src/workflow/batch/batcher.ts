import { onAbort } from '../../core/async/abort.js';
import { detached } from '../../core/async/async-context.js';
import { invalid } from '../../core/errors.js';
import { type RecordContext, recordContext } from '../../core/record-context.js';
import { sleep } from '../../core/time/clock.js';
import { SECOND } from '../../core/time/duration.js';
import { type BatchContext, batchContext } from './context.js';
import { Filling } from './filling.js';
import { type BatcherOptions, readOptions } from './options.js';
import { matchResults } from './results.js';

export interface Batcher<Item, Result> {
  /** Resolves with the item's own result. */
  add(item: Item): Promise<Result>;
  /** Sends what waits now, and resolves once every item added so far has its result or its error. */
  flush(): Promise<void>;
}

type Settle<Result> = (result: Result | Promise<Result>) => void;

interface Batch<Item, Result> {
  /** Of items. The arrays are made with room to spare, which is quicker than growing them. */
  count: number;
  items: Item[];
  settlers: Settle<Result>[];
  keys: Set<unknown> | undefined;
  /** By position, for items that belong to a record or were resent. */
  origins: { record: RecordContext | undefined; resends: number }[] | undefined;
  weight: number;
  openedAt: number;
  /** Whether it fills beyond its wait. It stops doing so when its workflow stops. */
  isExtended: boolean;
  stopListening: (() => void) | undefined;
}

interface Lane<Item, Result> {
  open: Batch<Item, Result> | undefined;
  /** One timer serves a run of batches that fill at once, since a timer costs more than a small batch. */
  cancelTimer: (() => void) | undefined;
  filling: Filling;
}

/** The batches that were sent between two flushes. */
interface Wave {
  sending: number;
  onDone?: () => void;
}

const LONGEST_BACKOFF_MS = 30 * SECOND;

/** Turns many calls into few. */
export function createBatcher<Item, Result>(options: BatcherOptions<Item, Result>): Batcher<Item, Result> {
  const { send, key, weight, size, waitMs, isWaitFixed, maxWeight, retries, maxWaitMs, clock } = readOptions(options);
  // When a batch fails, a workflow parks the records and a client parks the request. So that nothing is parked twice,
  // the two kinds of items never share a batch.
  const recordLane: Lane<Item, Result> = { open: undefined, cancelTimer: undefined, filling: new Filling() };
  const requestLane: Lane<Item, Result> = { open: undefined, cancelTimer: undefined, filling: new Filling() };
  let wave: Wave = { sending: 0 };
  let flushed = Promise.resolve();

  function enqueue(item: Item, record: RecordContext | undefined, resends: number): Promise<Result> {
    const lane = record?.parks ? recordLane : requestLane;
    let batch: Batch<Item, Result>;
    try {
      batch = weight || key ? makeRoom(lane, item) : (lane.open ?? openBatch(lane));
    } catch (error) {
      return Promise.reject(error);
    }
    const at = batch.count++;
    batch.items[at] = item;
    const result = new Promise<Result>(keepSettler);
    batch.settlers[at] = lastSettler as Settle<Result>;
    lastSettler = undefined;
    if (record) lane.filling.added(record, clock.now());
    if (record || resends) {
      batch.origins ??= [];
      batch.origins[at] = { record, resends };
    }
    if (at + 1 === size) dispatch(lane);
    return result;
  }

  function makeRoom(lane: Lane<Item, Result>, item: Item): Batch<Item, Result> {
    const itemWeight = weight ? weight(item) : 0;
    if (typeof itemWeight !== 'number' || !(itemWeight >= 0 && itemWeight <= maxWeight)) {
      throw invalid('weight', itemWeight, `an item must weigh from 0 to maxWeight, which is ${maxWeight}`);
    }
    const itemKey = key?.(item as Item & Result);
    // Two items with one key could get each other's results.
    while (lane.open && (lane.open.weight + itemWeight > maxWeight || lane.open.keys?.has(itemKey))) dispatch(lane);
    const batch = lane.open ?? openBatch(lane);
    batch.weight += itemWeight;
    batch.keys?.add(itemKey);
    return batch;
  }

  function openBatch(lane: Lane<Item, Result>): Batch<Item, Result> {
    const room = Math.min(size, 256);
    lane.open = {
      count: 0,
      items: new Array(room),
      settlers: new Array(room),
      keys: key && new Set(),
      origins: undefined,
      weight: 0,
      openedAt: clock.now(),
      isExtended: false,
      stopListening: undefined,
    };
    if (!lane.cancelTimer) startTimer(lane, lane.open, waitMs);
    return lane.open;
  }

  function startTimer(lane: Lane<Item, Result>, batch: Batch<Item, Result>, delayMs: number): void {
    lane.cancelTimer = clock.setTimer(() => {
      lane.cancelTimer = undefined;
      const { open } = lane;
      if (!open) return;
      const now = clock.now();
      if (open !== batch) return startTimer(lane, open, Math.min(waitMs, open.openedAt + waitMs - now));
      const stopping = open.origins?.at(-1)?.record?.stopping;
      const extraMs = isWaitFixed || stopping?.aborted ? 0 : lane.filling.extraMs(open.openedAt, now);
      if (extraMs === 0) return dispatch(lane);
      open.isExtended = true;
      open.stopListening ??= stopping && onAbort(stopping, () => dispatch(lane));
      startTimer(lane, open, extraMs);
    }, delayMs);
  }

  function stopTimer(lane: Lane<Item, Result>): void {
    lane.cancelTimer?.();
    lane.cancelTimer = undefined;
  }

  function dispatch(lane: Lane<Item, Result>): void {
    const batch = lane.open;
    if (!batch) return;
    lane.open = undefined;
    lane.filling.closed();
    batch.stopListening?.();
    // The timer of a batch that went on filling is too late for the next.
    if (batch.isExtended) stopTimer(lane);
    const records = batch.origins?.flatMap(({ record }) => record ?? []);
    const context = records?.length ? batchContext(records) : undefined;
    const start = (): Promise<void> => deliver(batch, lane, wave, context);
    // Detached, so that a batch never runs as the one caller who happened to fill it.
    detached(context ? () => recordContext.run(context, start) : start);
  }

  async function deliver(
    batch: Batch<Item, Result>,
    lane: Lane<Item, Result>,
    ownWave: Wave,
    context?: BatchContext,
  ): Promise<void> {
    const { count, items, settlers, keys, origins } = batch;
    ownWave.sending++;
    lane.filling.underWay++;
    let resent: Promise<Result>[] | undefined;
    try {
      // A copy, which `send` may sort or empty.
      const results = matchResults(await send(items.slice(0, count)), count, keys && [...keys], key!);
      origins?.forEach(({ record }, at) => {
        if (results[at] instanceof Error) context?.refused(record);
      });
      resent = settleAll(batch, results);
    } catch (error) {
      for (const settle of settlers.slice(0, count)) settle(Promise.reject(error));
    }
    lane.filling.underWay--;
    if (resent) await Promise.allSettled(resent);
    if (!lane.open) stopTimer(lane);
    if (--ownWave.sending === 0) ownWave.onDone?.();
  }

  /** Returns what is still to come of the items that failed. */
  function settleAll(batch: Batch<Item, Result>, results: readonly (Result | Error)[]): Promise<Result>[] | undefined {
    const { count, items, settlers, origins } = batch;
    let pending: Promise<Result>[] | undefined;
    for (let at = 0; at < count; at++) {
      const result = results[at] as Result | Error;
      if (result instanceof Error) {
        const outcome = resendIfThrottled(
          items[at] as Item,
          result,
          origins?.[at]?.record,
          origins?.[at]?.resends ?? 0,
        );
        settlers[at]!(outcome);
        pending ??= [];
        pending.push(outcome);
      } else {
        settlers[at]!(result);
      }
    }
    return pending;
  }

  async function resendIfThrottled(
    item: Item,
    error: Error & { retryAfterMs?: unknown },
    record: RecordContext | undefined,
    resends: number,
  ): Promise<Result> {
    const { retryAfterMs } = error;
    if (typeof retryAfterMs !== 'number') throw error;
    const giveUp = (): never => {
      const failure = { reason: error.message, attempts: resends + 1, retryAfterMs, uncertain: false };
      record?.gaveUp({ ...failure, cause: 'rate-limit' }, false);
      throw error;
    };
    if (resends >= retries || retryAfterMs > maxWaitMs) giveUp();
    const delayMs = retryAfterMs > 0 ? retryAfterMs : Math.min(LONGEST_BACKOFF_MS, SECOND * 2 ** resends);
    await sleep(clock, delayMs, record?.stopping).catch(giveUp);
    return enqueue(item, record, resends + 1);
  }

  return {
    add: (item) => enqueue(item, recordContext.getStore(), 0),
    flush() {
      dispatch(recordLane);
      dispatch(requestLane);
      const ended = wave;
      wave = { sending: 0 };
      flushed = flushed.then(async () => {
        if (ended.sending > 0) await new Promise<void>((resolve) => (ended.onDone = resolve));
      });
      return flushed;
    },
  };
}

// One executor for all promises, which saves a closure for each item.
let lastSettler: unknown;
function keepSettler(settle: unknown): void {
  lastSettler = settle;
}
