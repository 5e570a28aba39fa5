import { listOf } from './cache.js';
import type { Counts } from './counts.js';
import { parseObject } from './request.js';

// Responses and Gemini's `generateContent` leave their web searches out of the usage, and list them in the answer.

/** One search of Responses, where opening a page is free, or all the queries of one of Gemini's answers. */
const SEARCHES =
  /"action"\s*:\s*\{\s*"type"\s*:\s*"search"|"webSearchQueries"\s*:\s*(\[\s*(?:"(?:[^"\\]|\\.){0,999}"[\s,]*){0,999}\])/g;
/** In characters. It has room for a hundred queries in indented JSON. */
export const LONGEST_SEARCHES = 8192;

/** Gemini bills neither an empty query nor a repeated one. */
export function searchesIn(json: string): number {
  let count = 0;
  for (let found = SEARCHES.exec(json); found; found = SEARCHES.exec(json)) {
    count += found[1] ? new Set(listOf(parseObject(found[1])).filter(Boolean)).size : 1;
  }
  return count;
}

export const withSearches = (counts: Counts, searches: number): Counts =>
  searches > 0 ? { ...counts, server_tool_use: counts.server_tool_use ?? { web_search_requests: searches } } : counts;
