import { expect, test } from 'vitest';
import { usageReader } from './usage.js';

const usageMetadata = { promptTokenCount: 9, candidatesTokenCount: 3 };
const grounded = (webSearchQueries) => ({
  candidates: [{ finishReason: 'STOP', groundingMetadata: { webSearchQueries } }],
  usageMetadata,
});
const tools = [null, { type: 'google_maps', count: 5 }, { type: 'google_search', count: 2 }];
const usage = { total_input_tokens: 9, total_output_tokens: 3, grounding_tool_count: tools };

function searchesOf(isStream: boolean, text: string, size: number): number | undefined {
  const reader = usageReader(isStream);
  const bytes = new TextEncoder().encode(text);
  for (let at = 0; at < bytes.length; at += size) reader.write(bytes.subarray(at, at + size));
  return reader.read().searches;
}

test.each([
  ['distinct queries', grounded(['tides', '', 'boats ["old"]', 'tides']), 2],
  ['many queries', grounded(Array.from({ length: 100 }, (_, day) => `high tide at the harbour on day ${day}`)), 100],
  ['no queries', grounded([]), undefined],
  ['text that looks like queries', { text: JSON.stringify(grounded(['tides'])), usageMetadata }, undefined],
  ['the count of an interaction', { usage }, 2],
])("Gemini's web searches are found in %s, however the answer is cut up", (_, answer, searches) => {
  // A stream may repeat its queries, and end with an event that has none.
  const stream = [answer, answer, { usageMetadata }].map((event) => `data: ${JSON.stringify(event)}\r\n\r\n`).join('');
  for (const size of [7, Infinity]) {
    expect(searchesOf(false, JSON.stringify(answer, null, 2), size)).toBe(searches);
    expect(searchesOf(true, stream, size)).toBe(searches);
  }
});
