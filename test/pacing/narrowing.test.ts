import { describe, expect, test } from 'vitest';
import { many, times } from '../support/pacing.js';
import { refusal, setUp } from '../support/provider.js';

/** Counts a call in a window that follows the clock, and gives what is left and the seconds until it ends. */
function windowOf(limit, ms) {
  const used = new Map();
  return (now) => {
    const index = Math.floor(now / ms);
    const left = limit - used.set(index, (used.get(index) ?? 0) + 1).get(index);
    return { left, seconds: Math.ceil(((index + 1) * ms - now) / 1000) };
  };
}

/** Runs `each` for `count` ids, `workers` at a time. */
function work(workers, count, each) {
  let next = 0;
  return Promise.all(
    times(workers, async () => {
      while (next < count) await each(next++);
    }),
  );
}

describe('a limit that two endpoints share', () => {
  test('holds the others for one pause only', async () => {
    const take = windowOf(80, 60_000);
    const { api, clock } = setUp(100, (_url, { method }, now) => {
      if (method !== 'POST') return undefined;
      const { left, seconds } = take(now);
      return left < 0 ? refusal(seconds) : undefined;
    });
    const writes = work(6, 600, (id) => api.fetch(id % 2 ? '/issues' : '/comments', { method: 'POST' }));
    await clock.run(work(2, 600, (id) => api.fetch(`/pulls/${id}`)));
    expect(clock.now()).toBeLessThan(120_000);
    await clock.run(writes);
  });

  test('does not pace the others if it states no wait', async () => {
    const take = windowOf(5, 1000);
    const { api, clock } = setUp(100, ({ pathname }, _init, now) =>
      pathname.endsWith('search') && take(now).left < 0 ? refusal() : undefined,
    );
    async function sync(id) {
      for (const path of [id % 2 ? '/contacts/search' : '/companies/search', `/contacts/${id}`, `/deals/${id}`])
        expect((await api.fetch(path)).ok).toBe(true);
    }
    await clock.run(work(20, 500, sync));
    expect(clock.now()).toBeLessThan(100_000 / 0.7);
  });
});

test.each([0, 31])('a hidden rate on one call in five is found, with a stray refusal at call %i', async (stray) => {
  let [tokens, filledAt, count] = [10, 0, 0];
  const { api, clock, sent } = setUp(200, ({ pathname }, _init, now) => {
    if (++count === stray) return refusal();
    if (pathname !== '/search') return undefined;
    [tokens, filledAt] = [Math.min(10, tokens + (now - filledAt) / 100), now];
    if (tokens < 1) return refusal();
    tokens--;
  });
  const pathOf = (id) => (id % 5 > 0 || id < 60 ? `/contacts/${id}` : '/search');
  await clock.run(work(60, 3000, async (id) => expect((await api.fetch(pathOf(id))).ok).toBe(true)));
  expect(sent.length).toBeLessThan(3000 * 1.15);
  expect(clock.now()).toBeLessThan(60_000 / 0.7);
});

describe('a wait of ten minutes', () => {
  test('for one record holds up no other', async () => {
    const { api, clock } = setUp(100, ({ pathname }, _init, now) =>
      pathname === '/tickets/0' && now < 600_000 ? refusal(600) : undefined,
    );
    const locked = api.fetch('/tickets/0');
    await clock.run(work(5, 200, (id) => api.fetch(`/tickets/${id + 1}`)));
    expect(clock.now()).toBeLessThan(30_000);
    expect((await clock.run(locked)).ok).toBe(true);
  });

  test('for all records is tried by one call', async () => {
    const { api, clock, sent } = setUp(100, (_url, _init, now) =>
      now < 600_000 ? refusal(Math.ceil(600 - now / 1000)) : undefined,
    );
    const responses = await clock.run(Promise.all(times(50, (id) => api.fetch(`/tickets/${id}`))));
    expect([responses.every(({ ok }) => ok), sent.length]).toEqual([true, 52]);
  });
});

test('a silence is not taken for the window of a quota that has no word on time', async () => {
  const take = windowOf(100, 10_000);
  const { api, clock } = setUp(100, (_url, _init, now) => {
    const { left } = take(now);
    const headers = { 'x-ratelimit-limit': '100', 'x-ratelimit-remaining': `${Math.max(0, left)}` };
    return new Response(null, { status: left < 0 ? 429 : 200, headers });
  });
  await clock.run(many(api, 10));
  await clock.advance('25min');
  const startedAt = clock.now();
  await clock.run(many(api, 1000));
  expect(clock.now() - startedAt).toBeLessThan(100_000 / 0.7);
});

test('a hidden limit that is raised is followed although it no longer allows a burst', async () => {
  let [tokens, filledAt] = [10, 0];
  const { api, clock } = setUp(100, (_url, _init, now) => {
    const [burst, perMs] = now < 60_000 ? [10, 1 / 1000] : [1, 4 / 1000];
    [tokens, filledAt] = [Math.min(burst, tokens + (now - filledAt) * perMs), now];
    if (tokens < 1) return refusal();
    tokens--;
  });
  await clock.run(work(10, 3000, (id) => api.fetch(`/users/${id}`)));
  // The old limit would take 3,000 s.
  expect(clock.now()).toBeLessThan(1_500_000);
});
