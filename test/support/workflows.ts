import { manualClock } from '../../src/testing/manual-clock.js';
import { memoryDeadLetters } from '../../src/testing/memory-dead-letters.js';

export async function all(results) {
  const list = [];
  for await (const result of results) list.push(result);
  return list;
}

export const raise = (error) => {
  throw error;
};

/** The options of a workflow with a store in memory and a manual clock. */
export function setUp(more = {}) {
  const clock = manualClock(0);
  const deadLetters = memoryDeadLetters();
  return { clock, deadLetters, options: { name: 'enrich', deadLetters, clock, logger: false, ...more } };
}
