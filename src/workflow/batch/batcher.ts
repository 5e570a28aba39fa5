import { detached } from '../../core/async-context.js';
import { type Clock, sleep, systemClock } from '../../core/clock.js';
import { type Duration, parseDuration, SECOND } from '../../core/duration.js';
import { ConfigError, invalid } from '../../core/errors.js';
import { checkKeys, wholeNumber } from '../../core/options.js';
import { type RecordContext, recordContext } from '../../core/record-context.js';
import { batchContext } from './context.js';
import { type BatchResults, matchResults } from './results.js';

/** Sends one batch. A ready sender also carries its provider's bounds, which become the batcher's defaults. */
export interface Send<Item, Result> {
  (items: Item[]): BatchResults<Result> | Promise<BatchResults<Result>>;
  bounds?: { size: number; maxSize: number; weight?: (item: Item) => number; maxWeight?: number };
}

export interface BatcherOptions<Item, Result> {
  send: Send<Item, Result>;
  /** The most items in a batch. Default 50. */
  size?: number;
  /** How long a batch waits to fill, from its first item. Default `'10ms'`. */
  wait?: Duration;
  /** An item's bytes, tokens or the like. A batch holds at most `maxWeight`. */
  weight?: (item: Item) => number;
  maxWeight?: number;
  /** Matches results to items, in place of their position. It is applied to both. */
  key?: (itemOrResult: NoInfer<Item & Result>) => unknown;
  /** How often a throttled item is resent. Default 5. */
  retries?: number;
  /** An item that is told to wait longer fails at once. Default `'1h'`. */
  maxWait?: Duration;
  clock?: Clock;
}

export interface Batcher<Item, Result> {
  /** Resolves with the item's own result. */
  add(item: Item): Promise<Result>;
  /** Sends what waits now, and resolves once every item added so far has its result or its error. */
  flush(): Promise<void>;
}

type Settle<Result> = (result: Result | Promise<Result>) => void;

interface Batch<Item, Result> {
  items: Item[];
  settlers: Settle<Result>[];
  keys: Set<unknown> | undefined;
  /** By position, for the few items that have one: the record that it belongs to, and how often it was resent. */
  records: (RecordContext | undefined)[];
  resends: (number | undefined)[];
  weight: number;
}

const OPTIONS = ['send', 'size', 'wait', 'weight', 'maxWeight', 'key', 'retries', 'maxWait', 'clock'];
const LONGEST_BACKOFF_MS = 30 * SECOND;

/** Turns many calls into few. */
export function createBatcher<Item, Result>(options: BatcherOptions<Item, Result>): Batcher<Item, Result> {
  const { send, key, weight, size, waitMs, maxWeight, retries, maxWaitMs, clock } = readOptions(options);
  // When a batch fails, a workflow parks the records and a client parks the request. So that nothing is parked twice,
  // the two kinds of items never share a batch: slot 1 is for those whose record would be parked.
  const open: (Batch<Item, Result> | undefined)[] = [undefined, undefined];
  const sending = new Set<Promise<unknown>>();
  const cancelTimers: ((() => void) | undefined)[] = [undefined, undefined];

  function enqueue(item: Item, settle: Settle<Result>, record: RecordContext | undefined, resends: number): void {
    const slot = record?.parks ? 1 : 0;
    const itemWeight = weight ? weightOf(item) : 0;
    const itemKey = key?.(item as Item & Result);
    let batch = open[slot];
    // Two items with one key could get each other's results.
    if (batch && (batch.weight + itemWeight > maxWeight || batch.keys?.has(itemKey))) batch = void dispatch(slot);
    if (!batch) {
      batch = open[slot] = { items: [], settlers: [], keys: key && new Set(), records: [], resends: [], weight: 0 };
      cancelTimers[slot] = clock.setTimer(() => dispatch(slot), waitMs);
    }
    const at = batch.items.push(item) - 1;
    batch.settlers.push(settle);
    batch.keys?.add(itemKey);
    batch.weight += itemWeight;
    if (record) batch.records[at] = record;
    if (resends) batch.resends[at] = resends;
    if (at + 1 === size) dispatch(slot);
  }

  function weightOf(item: Item): number {
    const itemWeight = weight!(item);
    if (typeof itemWeight === 'number' && itemWeight >= 0 && itemWeight <= maxWeight) return itemWeight;
    throw invalid('weight', itemWeight, `an item must weigh from 0 to maxWeight, which is ${maxWeight}`);
  }

  function dispatch(slot: number): void {
    const batch = open[slot];
    if (!batch) return;
    open[slot] = undefined;
    cancelTimers[slot]?.();
    const records = batch.records.filter((record) => record !== undefined);
    // Detached, so that a batch never runs as the one caller who happened to fill it.
    const sent = detached(() =>
      records.length > 0 ? recordContext.run(batchContext(records), () => deliver(batch)) : deliver(batch),
    );
    sending.add(sent);
    sent.then(() => sending.delete(sent));
  }

  async function deliver(batch: Batch<Item, Result>): Promise<void> {
    const { items, settlers, keys } = batch;
    let results: readonly (Result | Error)[];
    try {
      // A copy, which `send` may sort or empty.
      results = matchResults(await send(items.slice()), items.length, keys && [...keys], key!);
    } catch (error) {
      for (const settle of settlers) settle(Promise.reject(error));
      return;
    }
    const resent: Promise<unknown>[] = [];
    for (let at = 0; at < items.length; at++) {
      const result = results[at] as Result | Error;
      if (!(result instanceof Error)) {
        settlers[at]!(result);
        continue;
      }
      const outcome = resendIfThrottled(items[at] as Item, result, batch.records[at], batch.resends[at] ?? 0);
      settlers[at]!(outcome);
      resent.push(outcome);
    }
    if (resent.length > 0) await Promise.allSettled(resent);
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
    return new Promise((settle) => enqueue(item, settle, record, resends + 1));
  }

  return {
    add: (item) => new Promise((settle) => enqueue(item, settle, recordContext.getStore(), 0)),
    async flush() {
      dispatch(0);
      dispatch(1);
      await Promise.all(sending);
    },
  };
}

type Settings<Item, Result> = Pick<BatcherOptions<Item, Result>, 'send' | 'key' | 'weight'> &
  Record<'size' | 'waitMs' | 'maxWeight' | 'retries' | 'maxWaitMs', number> & { clock: Clock };

function readOptions<Item, Result>(options: BatcherOptions<Item, Result>): Settings<Item, Result> {
  checkKeys(options, OPTIONS, 'the options of createBatcher');
  const { send, key, clock = systemClock } = options;
  if (typeof send !== 'function') throw invalid('send', send, 'pass a function from items to their results');
  const { bounds } = send;
  const { weight = bounds?.weight, maxWeight = bounds?.maxWeight } = options;
  const size = wholeNumber(options.size ?? bounds?.size ?? 50, 1, 'size');
  if (bounds && size > bounds.maxSize) throw invalid('size', size, `this provider takes at most ${bounds.maxSize}`);
  for (const [option, value] of Object.entries({ key, weight })) {
    if (value !== undefined && typeof value !== 'function') throw invalid(option, value, 'pass a function of an item');
  }
  if ((weight === undefined) !== (maxWeight === undefined)) {
    throw new ConfigError('Set weight and maxWeight together.', { option: weight ? 'maxWeight' : 'weight' });
  }
  return {
    send,
    key,
    weight,
    size,
    clock,
    maxWeight: maxWeight === undefined ? Infinity : wholeNumber(maxWeight, 1, 'maxWeight'),
    waitMs: parseDuration(options.wait ?? '10ms', 'wait'),
    retries: wholeNumber(options.retries ?? 5, 0, 'retries'),
    maxWaitMs: parseDuration(options.maxWait ?? '1h', 'maxWait'),
  };
}
