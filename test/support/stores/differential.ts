import fc from 'fast-check';
import { expect } from 'vitest';
import { PAUSE } from '../../../src/limits/limit.js';
import { parseLimits, RATE_ALGORITHMS } from '../../../src/limits/parse.js';
import { memoryStore } from '../../../src/stores/memory/memory-store.js';
import { manualClock } from '../../../src/testing/manual-clock.js';

/** Each makes, from a count, limits that share one state. */
const families = fc.oneof(
  {
    weight: 6,
    arbitrary: fc
      .tuple(fc.constantFrom('sliding-log', ...RATE_ALGORITHMS), fc.constantFrom('7ms', 's', '1300ms', '30day'))
      .map(([algorithm, window]) => (count) => ({
        rate: `${count}/${window}`,
        algorithm,
        ...(algorithm === 'leaky-bucket' && { queue: 5 }),
      })),
  },
  fc.constantFrom('7ms', 's').map((window) => (count) => ({ rate: `${count}/${window}`, algorithm: 'leaky-bucket' })),
  fc.constant((count) => ({ quota: `${count}/day`, timeZone: 'Europe/Berlin' })),
  fc.constant((count) => ({ concurrency: count })),
  fc.constant(() => undefined),
);
const counts = fc.constantFrom(1, 3, 10, 10, 128, 129, 999_999_999_999_989);
const amounts = fc.oneof({ weight: 8, arbitrary: fc.nat(3) }, fc.nat(140), fc.constant(123_456_789_012_345));
const steps = fc.record({
  op: fc.constantFrom('take', 'take', 'take', 'take', 'take', 'peek', 'charge', 'refund', 'refund', 'release', 'reset'),
  claims: fc.uniqueArray(
    fc.record({
      family: fc.nat(1),
      key: fc.constantFrom('a', 'a', 'b'),
      plan: fc.nat(3),
      cost: amounts,
      low: fc.nat(5),
    }),
    { minLength: 1, maxLength: 2, selector: ({ family, key }) => family + key },
  ),
  times: fc.constantFrom(1, 1, 1, 4),
  pick: fc.nat(),
});
const waits = fc.oneof(
  { weight: 4, arbitrary: fc.nat(30) },
  { weight: 4, arbitrary: fc.nat(900) },
  fc.nat(1e8),
  fc.constant(-40),
);
/** The steps of one round are started together, and so travel together. */
const rounds = fc.array(fc.record({ wait: waits, steps: fc.array(steps, { minLength: 1, maxLength: 6 }) }), {
  maxLength: 40,
  size: 'max',
});
const limits = fc.array(fc.tuple(families, counts, counts), { minLength: 2, maxLength: 2 });

/** Leaves out the two cases in which the stores may differ, because each drops state in its own time. */
function tamed(limits, rounds) {
  // The clock jumps without firing timers, so a long jump would end a lease that had no chance to be renewed.
  const longest = limits.some(([family]) => family(1)?.concurrency) ? 1000 : Infinity;
  // In memory, a new key sweeps out others that have run out, which a step back would bring to life again.
  const hasOneKey = rounds.length % 2 === 0;
  const onOneKey = (step) => ({ ...step, claims: step.claims.filter(({ key }) => key === 'a') });
  return rounds.map(({ wait, steps }) => ({
    wait: (hasOneKey ? wait : Math.abs(wait)) % longest,
    steps: hasOneKey ? steps.map(onOneKey).filter(({ claims }) => claims.length > 0) : steps,
  }));
}

/** Plays the rounds on one store, and returns what it answered. */
async function play(store, clock, limits, rounds) {
  const counters = limits.map(([family, ...counts], scope) =>
    counts.map((count) =>
      store.counter(`${scope}`, family(count) ? parseLimits(family(count), 'limit')[0] : PAUSE, clock),
    ),
  );
  const claimOf = ({ family, key, plan, cost, low }, op) => {
    const counter = counters[family][Number(plan === 3)];
    const { kind } = counter.limit;
    if (kind === 'concurrency') return { counter, key, cost: Number(op !== 'charge'), headroom: 0 };
    if (kind === 'pause') return { counter, key, cost: op === 'charge' ? cost * 20 : 0, headroom: 0 };
    return { counter, key, cost, headroom: Number(low === 5) };
  };
  const answers = [];
  const granted = { refund: [], release: [] };
  for (const { wait, steps } of rounds) {
    clock.set(clock.now() + wait);
    // A store notices a step back by the times that it has seen, and not every step reads the clock in both.
    await store.peek([{ counter: counters[0][0], key: 'unused', cost: 0, headroom: 0 }]);
    const started = steps.flatMap(({ op, claims, times, pick }) => {
      if (!(op in granted))
        return Array.from({ length: times }, () => [op, store[op](claims.map((c) => claimOf(c, op)))]);
      const [receipt] = granted[op].splice(pick % (granted[op].length || 1), 1);
      const back = receipt?.claims.map(({ cost }) => Math.min(cost, claims[0].cost));
      return receipt ? [[op, op === 'refund' ? store.refund(receipt, back) : store.release(receipt)]] : [];
    });
    for (const [op, answer] of started) {
      const receipt = await answer;
      answers.push(receipt && { allowed: receipt.allowed, at: receipt.at, decisions: receipt.decisions });
      if (op === 'take' && receipt.allowed) for (const list of Object.values(granted)) list.push(receipt);
    }
  }
  return answers;
}

/** Checks that the stores from `create(options)` answer any run of steps as memory does. */
export async function expectAnswersLikeMemory(create) {
  let run = 0;
  await fc.assert(
    fc.asyncProperty(limits, rounds, async (limits, rounds) => {
      const start = Date.parse('2030-03-30T22:59:58Z');
      const [memoryClock, clock] = [manualClock(start), manualClock(start)];
      const events = [];
      const onEvent = (event) => events.push(event);
      const played = tamed(limits, rounds);
      const store = create({ prefix: `run${run++}:`, timeout: '10s', lease: '1h', clock, onEvent });
      const actual = await play(store, clock, limits, played).finally(() => store.close());
      expect(actual).toEqual(await play(memoryStore(), memoryClock, limits, played));
      expect(events).toEqual([]);
    }),
  );
}
