import { expect, test } from 'vitest';
import { createClient } from '../../src/entries/client.js';
import { manualClock, memoryDeadLetters } from '../../src/entries/testing.js';

test.each([
  ['POST', [504], '60h', false],
  ['POST', [429, 504], '60h', false],
  ['POST', [504, 504, 429], '22h', false],
  ['POST', [504], '20h', true],
  ['POST', [429, 504], '20h', true],
  ['POST', [429], '60h', true],
  ['PUT', [504], '60h', true],
])(
  'a keyed %s that got %j an hour apart is replayed unattended %s later: %s',
  async (method, statuses, wait, isSent) => {
    const clock = manualClock();
    const deadLetters = memoryDeadLetters({ clock });
    const left = [...statuses];
    const fetch = async () => new Response(null, { status: left.shift() ?? 200 });
    const api = createClient({ clock, deadLetters, fetch, retry: { retries: 0 }, logger: false });
    await clock.run(api.fetch('https://pay.example/charges', { method, headers: { 'idempotency-key': 'k' } }));
    while (left.length > 0) {
      await clock.advance('1h');
      await clock.run(api.replay());
    }
    await clock.advance(wait);
    expect((await clock.run(api.replay())).delivered).toBe(isSent ? 1 : 0);
    expect(await deadLetters.list()).toMatchObject(isSent ? [] : [{ uncertain: true }]);
    expect((await clock.run(api.replay({ uncertain: true }))).delivered).toBe(isSent ? 0 : 1);
  },
);
