import fc from 'fast-check';
import { expect, test } from 'vitest';
import { countsIn, shortened } from './find-counts.js';
import { usageReader } from './usage.js';

const usage = { prompt_tokens: 100, completion_tokens: 7 };
const choices = [{ message: { content: 'a "quoted" } \\ ] é\n'.repeat(20_000) } }];
const numbers = Array(100_000).fill([0.25]);
const tools = [{ function: { parameters: { usage: { prompt_tokens: 1, completion_tokens: 1 } } } }];

test.each([
  ['before a long text', 1, { usage, service_tier: 'flex', choices, tools }],
  ['between long members', 1, { service_tier: 'flex', tools, choices, usage, numbers }],
  ['before embeddings', 0, { usage, service_tier: 'flex', data: numbers }],
])('a usage %s is read', (_, answers, answer) => {
  const bytes = new TextEncoder().encode(JSON.stringify(answer));
  for (const size of [1001, 70_000, Infinity]) {
    const reader = usageReader(false, answers);
    for (let at = 0; at < bytes.length; at += size) reader.write(bytes.subarray(at, at + size));
    expect(reader.read()).toMatchObject({ input: 100, output: 7, tier: 'flex' });
  }
});

test('shortening an answer anywhere, and again, changes nothing of what is found in it', () => {
  const text = fc.string({ unit: fc.constantFrom(...'"\\{}[]a') });
  const other = fc.oneof(text, fc.array(fc.array(text)), fc.constant(tools));
  const members = fc
    .tuple(other, other, other)
    .chain(([a, b, c]) => fc.shuffledSubarray(Object.entries({ a, b, c, usage, service_tier: 'flex' })));
  fc.assert(
    fc.property(members, fc.array(fc.nat()), (entries, cuts) => {
      const json = JSON.stringify(Object.fromEntries(entries));
      const short = cuts.reduce((rest, cut) => shortened(rest, 1 + (cut % rest.length)), json);
      expect(countsIn(short)).toEqual(countsIn(json));
    }),
    { numRuns: 2000 },
  );
});

test('what is kept does not grow with the answer', () => {
  const piece = `${JSON.stringify({ usageMetadata: usage, tools })},`.repeat(20);
  let kept = '[';
  for (let count = 0; count < 100; count++) kept = shortened(kept + piece, 500);
  expect(kept.length).toBeLessThan(700);
});

test('Ollama’s counts are read only from the answer itself', () => {
  const counts = { prompt_eval_count: 1, eval_count: 1 };
  expect(countsIn(JSON.stringify({ context: [1], ...counts, logprobs: [{}] }))).toMatchObject(counts);
  expect(countsIn(JSON.stringify({ message: { tool_calls: [{ arguments: counts }] } }))).toBeUndefined();
  expect(countsIn(JSON.stringify({ response: JSON.stringify(counts) }))).toBeUndefined();
});
