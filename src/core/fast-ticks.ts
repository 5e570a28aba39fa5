import { IS_NODE } from './runtime.js';

const kept: object[] = [];

/**
 * Keeps `process.nextTick`, which Node's streams call many times a request, on V8's fast path.
 * When a full collection finds none of its queue entries alive, V8 forgets their shape, and from then on builds each
 * one several times more slowly. Loading a server's modules often ends in such a collection. Holding on to one entry
 * prevents that.
 */
export function keepTicksFast(): void {
  if (!IS_NODE || kept.length > 0) return;
  process.nextTick(() => kept.push(process.getBuiltinModule('node:async_hooks').executionAsyncResource()));
}
