import type { Awaitable } from '../core/async/awaitable.js';
import type { Eventually } from '../rules/key-source.js';

/** The empty list, which spares a check making one. */
export const NONE: readonly never[] = [];

// On memory a check makes no promise unless a callback does. These do for such steps what `await` does for others.

/** What a user's callback returned. Query builders and foreign promises are thenables, which `andThen` would not await. */
export function answerOf<Value>(value: Eventually<Value>): Awaitable<Value> {
  return typeof (value as PromiseLike<Value>)?.then === 'function' ? Promise.resolve(value) : (value as Value);
}

/** Maps the items one after another. */
export function mapInOrder<Item, Result>(
  items: readonly Item[],
  step: (item: Item) => Awaitable<Result>,
  results: Result[] = [],
): Awaitable<Result[]> {
  while (results.length < items.length) {
    const result = step(items[results.length]!);
    if (result instanceof Promise) return result.then((value) => mapInOrder(items, step, [...results, value]));
    results.push(result);
  }
  return results;
}

/** The result of `step`, or of `recover` if it throws or rejects. */
export function orElse<Result>(step: () => Awaitable<Result>, recover: (error: unknown) => Result): Awaitable<Result> {
  let result: Awaitable<Result>;
  try {
    result = step();
  } catch (error) {
    return recover(error);
  }
  return result instanceof Promise ? result.catch(recover) : result;
}

/** For steps that no request waits for, so that a failure can only be reported. */
export function inBackground(steps: readonly unknown[], failed: (error: unknown) => void): void {
  for (const step of steps) if (step instanceof Promise) step.catch(failed);
}

/** The lists end to end. `flat` and `flatMap` take longer than a whole check. */
export function flattened<Item>(lists: readonly (readonly Item[])[]): readonly Item[] {
  if (lists.length === 1) return lists[0]!;
  const items: Item[] = [];
  for (const list of lists) for (const item of list) items.push(item);
  return items;
}
