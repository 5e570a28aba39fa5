import { expect, test } from 'vitest';
import { many } from '../support/pacing.js';
import { setUp } from '../support/provider.js';

/** A window that opens with its first call, and whose reset counts in units of `unitMs`. */
function provider(latencyMs, limit, windowMs, unitMs) {
  let [endsAt, used] = [0, 0];
  return setUp(latencyMs, (_url, _init, now) => {
    if (now >= endsAt) [endsAt, used] = [now + windowMs, 0];
    const headers = {
      'gw-ratelimit-limit': `${limit}`,
      'gw-ratelimit-remaining': `${Math.max(0, limit - ++used)}`,
      'gw-ratelimit-reset': `${Math.ceil((endsAt - now) / unitMs)}`,
    };
    return new Response(null, { status: used > limit ? 429 : 200, headers });
  });
}

test.each([
  [20, 100, 30_000],
  [200, 100, 30_000],
  [60, 20, 2000],
  [60, 500, 3_600_000],
])('answers of %i ms under %i in %i ms show a reset in milliseconds', async (latencyMs, limit, windowMs) => {
  const { api, clock, sent } = provider(latencyMs, limit, windowMs, 1);
  await clock.run(many(api, 4.5 * limit));
  expect(sent).toHaveLength(4.5 * limit);
  expect(clock.now()).toBeLessThan(5 * windowMs);
});

test('a reset in seconds is not taken for one', async () => {
  const { api, clock, sent } = provider(60, 100, 3_000_000, 1000);
  await clock.run(many(api, 250));
  expect(sent).toHaveLength(250);
});
