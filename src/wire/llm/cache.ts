import { digest } from '../../core/digest.js';
import { estimateTokens } from './estimate.js';

/** A start of a prompt that the request asks the provider to cache. */
export interface CachedPrefix {
  /** A digest of its texts, and of the size of all else. */
  readonly id: string;
  readonly tokens: number;
}

/** Anthropic allows no more marks in a request. */
const MOST_MARKS = 4;

/** The prefixes that end at a `cache_control` mark, shortest first. */
export function cachedPrefixesOf(body: Record<string, unknown>): CachedPrefix[] {
  const prefixes: CachedPrefix[] = [];
  let [seen, tokens] = ['', 0];
  for (const block of blocksOf(body)) {
    const { text, content, source, cache_control: mark } = Object(block);
    tokens += estimateTokens([block]);
    seen += `${tokens} ${[block, text, content, source?.data].find((value) => typeof value === 'string')}`;
    if (!mark) continue;
    seen = digest(seen);
    if (prefixes.push({ id: seen, tokens }) === MOST_MARKS) break;
  }
  return prefixes;
}

/** Whether a mark asks for the dearer cache that lasts an hour. */
export function cachesForAnHour(body: Record<string, unknown>): boolean {
  const asks = (block: unknown): boolean => Object(block).cache_control?.ttl === '1h';
  return asks(body) || blocksOf(body).some(asks);
}

/** Anthropic caches tools, system and messages in turn. */
function blocksOf({ tools, system, messages }: Record<string, unknown>): unknown[] {
  const blocks = [...listOf(tools), ...listOf(system)];
  for (const message of listOf(messages)) for (const block of listOf(Object(message).content)) blocks.push(block);
  return blocks;
}

/** Several times as quick as `[value].flat()`. */
export const listOf = (value: unknown): unknown[] => (Array.isArray(value) ? value : [value]);
