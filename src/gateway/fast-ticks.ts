import { executionAsyncResource } from 'node:async_hooks';

const kept: object[] = [];

/**
 * Keeps `process.nextTick`, which Node's streams call many times a request, on V8's fast path.
 * When a full collection finds none of its queue entries alive, V8 forgets their shape, and from then on
 * builds each one several times more slowly. Holding on to one entry prevents that.
 */
export function keepTicksFast(): void {
  process.nextTick(() => kept.push(executionAsyncResource()));
}
