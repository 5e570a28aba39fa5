import { getEventListeners } from 'node:events';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { outcomeOf } from '../../src/entries/client.js';
import { memoryDeadLetters } from '../../src/entries/testing.js';
import { simulate } from '../support/client.js';

const sometimes = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 2 });
const moment = fc.nat(8000);
const fault = fc.record({
  rate: fc.constantFrom(0.1, 0.5),
  seed: fc.nat(1000),
  status: fc.constantFrom(429, 500, 503, 'reset', 'hang'),
  retryAfter: sometimes(fc.constantFrom('1s', '2h')),
});
const write = fc.record({ at: moment, key: fc.constantFrom('a', 'b'), deadline: sometimes(moment) });

test('whatever fails and whenever it closes, each write is applied at most once, or else parked', async () => {
  const scenario = fc.record({
    faults: fc.array(fault, { maxLength: 3 }),
    writes: fc.array(write, { minLength: 1, maxLength: 8 }),
    limit: sometimes(fc.constantFrom('2/s', { concurrency: 1 })),
    closeAt: moment,
  });
  await fc.assert(
    fc.asyncProperty(scenario, async ({ faults, writes, limit, closeAt }) => {
      const applied = [];
      const deadLetters = memoryDeadLetters();
      const { api, clock, upstream } = await simulate(
        {
          faults: faults.map((fault) => ({ ...fault, applied: fault.status !== 429 })),
          latency: [0, 400],
          limit: '3/s',
          respond: async (request) => applied.push(await request.text()),
        },
        { deadLetters, limit, retry: { retries: 2, jitter: 'none' } },
      );
      const { signal } = new AbortController();
      const at = (ms, task) => new Promise((resolve) => clock.setTimer(() => resolve(task()), ms));
      const calls = writes.map(({ at: ms, ...rateLimit }, id) =>
        at(ms, () => api.fetch('/a', { method: 'POST', body: `${id}`, signal, rateLimit }).catch((error) => error)),
      );
      const [endings] = await clock.run(
        Promise.all([Promise.all(calls), at(closeAt, () => api.close({ timeout: 100 }))]),
      );
      await clock.advance(400);
      await upstream.close();

      const letters = await deadLetters.list();
      for (const [id, ending] of endings.entries()) {
        const times = applied.filter((body) => body === `${id}`).length;
        const own = letters.filter(({ request }) => request.body === `${id}`);
        expect(own.map(({ id }) => id)).toEqual(ending.ok ? [] : [outcomeOf(ending).deadLetterId]);
        if (own[0]?.uncertain) expect(times).toBeLessThanOrEqual(1);
        else expect(times).toBe(ending.ok ? 1 : 0);
      }
      expect(api.stats()).toMatchObject({ queued: 0, inFlight: 0, backingOff: 0, parked: letters.length });
      expect([clock.timers, getEventListeners(signal, 'abort')]).toEqual([0, []]);
    }),
  );
});
