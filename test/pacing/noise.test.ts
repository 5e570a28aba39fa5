import { describe, expect, test } from 'vitest';
import { HOUR } from '../../src/core/time/duration.js';
import { seeded } from '../support/arena/play.mjs';
import { many, times } from '../support/pacing.js';
import { refusal, setUp } from '../support/provider.js';

/** Has `size` workers make `count` calls, and gives the ids of those that failed. */
async function runPool({ api, clock }, size, count) {
  const failed = [];
  let next = 0;
  async function work() {
    for (let id = next++; id < count; id = next++) {
      const response = await api.fetch(`/users/${id}`).catch(() => undefined);
      if (!response?.ok) failed.push(id);
    }
  }
  await clock.run(Promise.all(times(size, work)));
  return failed.sort((one, other) => one - other);
}

/** Says whether a hidden window of `limit` calls in `windowMs` takes one more. */
function hiddenWindow(limit, windowMs) {
  let [openedAt, used] = [-Infinity, 0];
  return (now) => {
    if (now >= openedAt + windowMs) [openedAt, used] = [now, 0];
    return ++used <= limit;
  };
}

const idOf = ({ pathname }) => Number(pathname.split('/').at(-1));

describe('refusals that come from no limit', () => {
  test('a call that is always refused holds the others up only once', async () => {
    const { clock, callAt } = setUp(50, ({ pathname }) => (pathname === '/users/7' ? refusal(60) : undefined));
    const results = await clock.run(Promise.all(times(400, (id) => callAt(id * 1000, `/users/${id}`))));
    expect(results.filter(({ ok }) => !ok).map(({ at }) => at)).toEqual([7000]);
    expect(results.filter(({ at, ms }) => at > 75_000 && ms > 1000)).toEqual([]);
  });

  test.each([1, 10])('random refusals that ask for %i s cost little more than those waits', async (seconds) => {
    const random = seeded(`noise ${seconds}`);
    const { api, clock, sent } = setUp(200, () => (random() < 0.05 ? refusal(seconds) : undefined));
    async function work() {
      for (let id = 0; id < 125; id++) expect((await api.fetch(`/users/${id}`)).ok).toBe(true);
    }
    await clock.run(Promise.all(times(8, work)));
    const ownMs = (sent.length * 200 + (sent.length - 1000) * seconds * 1000) / 8;
    expect(clock.now()).toBeLessThan(2.5 * ownMs);
  });

  test.each([1, 10])('records that always get a bare 429 cost a pool of %i only their own retries', async (size) => {
    const { api, clock } = setUp(100, ({ pathname }) => (pathname.endsWith('77') ? refusal() : undefined));
    let [next, done] = [0, 0];
    async function work() {
      while (next < 1000) if ((await api.fetch(`/users/${next++}`)).ok) done++;
    }
    await clock.run(Promise.all(times(size, work)));
    expect(done).toBe(990);
    expect(clock.now()).toBeLessThan(100_000 + 10 * 31_000);
  });

  test('a server that fails most calls at any pace is not taken to have a limit', async () => {
    const random = seeded('struggling');
    const { api, clock, callAt } = setUp(100, () => (random() < 0.6 ? new Response(null, { status: 503 }) : undefined));
    const results = await clock.run(Promise.all(times(1000, (id) => callAt(id * 100, `/users/${id}`))));
    expect(results.filter(({ ok }) => ok).length).toBeGreaterThan(900);
    expect(results.filter(({ at, ms }) => at > 50_000 && ms > 32_000)).toEqual([]);
    expect(api.explain()[0].limits).toEqual([]);
  });

  test('one stray 503 does not hide a limit that says only 503', async () => {
    let [count, spent, at] = [0, 0, 0];
    const { api, clock } = setUp(2, (_url, _init, now) => {
      [spent, at] = [Math.max(0, spent - (now - at) / 20), now];
      if (++count === 12 || spent > 20) return new Response(null, { status: 503 });
      spent++;
    });
    await clock.run(many(api, 100));
    expect(api.stats().retries).toBeLessThan(25);
  });

  test('a success that always says that nothing remains does not slow calls down', async () => {
    const { api, clock } = setUp(50, () => new Response(null, { headers: { 'x-ratelimit-remaining': '0' } }));
    await clock.run(many(api, 100));
    expect(clock.now()).toBeLessThan(5000);
  });
});

describe('random refusals', () => {
  test('that come alone and state a wait teach no limit', async () => {
    let count = 0;
    const provider = setUp(100, () => ([30, 170, 310].includes(++count) ? refusal(1) : undefined));
    expect(await runPool(provider, 16, 400)).toEqual([]);
    expect(provider.api.explain()[0].limits).toEqual([]);
    expect(provider.clock.now()).toBeLessThan(8000);
  });

  test('that began like a slow limit are seen through at the next one that it does not explain', async () => {
    const random = seeded('7');
    const provider = setUp(100, () => (random() < 0.15 ? refusal() : undefined));
    expect(await runPool(provider, 16, 400)).toEqual([]);
    expect(provider.clock.now()).toBeLessThan(120_000);
  });

  test.each([
    [0.1, 0],
    [0.3, 0],
    [0.1, 2],
    [0.3, 2],
  ])('of a share of %d, asking for %i s, never slow a short job for minutes', async (share, seconds) => {
    for (const seed of times(8, String)) {
      const random = seeded(seed);
      const provider = setUp(100, () => (random() < share ? refusal(seconds) : undefined));
      await runPool(provider, 16, 200);
      expect(provider.clock.now()).toBeLessThan(120_000);
    }
  });
});

describe('heavy random refusals', () => {
  test.each([0.4, 0.5, 0.6])(
    'of a share of %d cost minutes at most, and under half as many calls as five plain retries',
    async (share) => {
      let lost = 0;
      for (const seed of times(12, String)) {
        const random = seeded(seed);
        const provider = setUp(100, () => (random() < share ? refusal() : undefined));
        lost += (await runPool(provider, 30, 600)).length;
        expect(provider.clock.now()).toBeLessThan(900_000);
      }
      expect(lost).toBeLessThan((12 * 600 * share ** 6) / 2);
    },
  );

  test.each([30, 1200])('hide no window that follows them from a pool of %i', async (size) => {
    const [random, takes] = [seeded('then a window'), hiddenWindow(200, 900_000)];
    let passed = 0;
    const provider = setUp(100, (_url, _init, now) => {
      if (passed < 200 ? random() < 0.4 : !takes(now)) return refusal();
      passed++;
    });
    expect(await runPool(provider, size, 1200)).toEqual([]);
  });
});

describe('a refusal that the provider puts down to a lock', () => {
  test.each([
    { code: 'lock_timeout' },
    { code: 'RetryableError', details: [{ code: 'RetryableErrorDueToAnotherOperation' }] },
  ])('as %j teaches no limit and loses no write', async (error) => {
    const lockedUntil = new Map();
    const { api, clock } = setUp(200, ({ pathname }, _init, now) => {
      if (now < lockedUntil.get(pathname)) return Response.json({ error }, { status: 429 });
      lockedUntil.set(pathname, now + 200);
    });
    const random = seeded('records');
    async function work() {
      for (let count = 0; count < 20; count++) {
        expect((await api.fetch(`/customers/${Math.floor(random() * 30)}`, { method: 'POST' })).ok).toBe(true);
        expect(api.explain()[0].limits).toEqual([]);
      }
    }
    await clock.run(Promise.all(times(50, work)));
  });
});

describe('records that are always refused', () => {
  test.each([0, 5])('and ask for %i s do not stall a pool whose every worker holds one', async (seconds) => {
    const locked = [20, 30, 40, 50];
    const provider = setUp(100, (url) => (locked.includes(idOf(url)) ? refusal(seconds) : undefined));
    expect(await runPool(provider, 4, 200)).toEqual(locked);
    expect(provider.clock.now()).toBeLessThan(120_000);
  });

  test.each([
    [20, 22],
    [20, 30],
    [50, 100],
    [100, 1000],
  ])('in a run of %i cost a pool of %i minutes at most', async (length, size) => {
    const locked = times(length, (index) => 300 + index);
    const provider = setUp(100, (url) => (locked.includes(idOf(url)) ? refusal() : undefined));
    expect(await runPool(provider, size, 1000)).toEqual(locked);
    expect(provider.clock.now()).toBeLessThan(600_000);
  });

  test.each([1, 10])('in a run that takes up a whole pool of %i cost no other call', async (size) => {
    const locked = times(20, (index) => 300 + index);
    const provider = setUp(100, (url) => (locked.includes(idOf(url)) ? refusal() : undefined));
    expect(await runPool(provider, size, 1000)).toEqual(locked);
  });

  describe.each([0, 60])('that ask for %i s', (seconds) => {
    const lockedWhere = (isLocked) => setUp(100, (url) => (isLocked(idOf(url)) ? refusal(seconds) : undefined));
    const idsWhere = (isLocked) => times(1000, (id) => id).filter(isLocked);

    test.each([4, 10])('hold a whole pool of %i for little more than maxWait, and cost no other call', async (size) => {
      const isLocked = (id) => id >= 300 && id < 320;
      const provider = lockedWhere(isLocked);
      expect(await runPool(provider, size, 1000)).toEqual(idsWhere(isLocked));
      expect(provider.clock.now()).toBeLessThan(1.3 * HOUR);
    });

    test.each([1, 4, 10])('teach a pool of %i no limit', async (size) => {
      const isLocked = (id) => id >= 300 && id < 360 && id % 5 !== 4;
      const provider = lockedWhere(isLocked);
      expect(await runPool(provider, size, 1000)).toEqual(idsWhere(isLocked));
      const ownWaitsMs = idsWhere(isLocked).length * 6 * Math.max(30, seconds) * 1000;
      expect(provider.clock.now()).toBeLessThan(1.3 * HOUR + ownWaitsMs);
    });
  });

  test.each([4, 10])('in several runs stall a pool of %i only once', async (size) => {
    const provider = setUp(100, (url) => (idOf(url) % 200 >= 200 - size ? refusal() : undefined));
    expect(await runPool(provider, size, 900)).toHaveLength(4 * size);
    expect(provider.clock.now()).toBeLessThan(1.5 * HOUR);
  });

  test("in a run hide no minute's window afterwards", async () => {
    const [locked, takes] = [[300, 301, 302, 303], hiddenWindow(100, 60_000)];
    const isRefused = (id, now) => locked.includes(id) || (id > 400 && !takes(now));
    const provider = setUp(100, (url, _init, now) => (isRefused(idOf(url), now) ? refusal() : undefined));
    expect(await runPool(provider, 4, 1000)).toEqual(locked);
  });

  test('do not hold up the end of a job', async () => {
    const provider = setUp(100, (url) => (idOf(url) % 25 === 20 ? refusal() : undefined));
    expect(await runPool(provider, 100, 100)).toEqual([20, 45, 70, 95]);
    expect(provider.clock.now()).toBeLessThan(120_000);
  });

  test.each([4, 16])('hide no real window from a pool of %i', async (size) => {
    const takes = hiddenWindow(100, 900_000);
    const provider = setUp(100, (url, _init, now) => (idOf(url) % 100 !== 37 && takes(now) ? undefined : refusal()));
    expect(await runPool(provider, size, 400)).toEqual([37, 137, 237, 337]);
  });
});

describe('refusals that state no wait', () => {
  test("lose no call of a plain loop to a minute's window", async () => {
    const takes = hiddenWindow(60, 60_000);
    const provider = setUp(100, (_url, _init, now) => (takes(now) ? undefined : refusal()));
    expect(await runPool(provider, 1, 200)).toEqual([]);
  });

  test.each([4, 50])("lose no call of a pool of %i to an hour's window", async (size) => {
    const takes = hiddenWindow(100, HOUR);
    const provider = setUp(100, (_url, _init, now) => (takes(now) ? undefined : refusal()));
    expect(await runPool(provider, size, 400)).toEqual([]);
  });

  test.each([320, 1000, 2000])('hold calls for little more than half as long again after %i s', async (seconds) => {
    const provider = setUp(100, (_url, _init, now) => (now > 5000 && now < 1000 * seconds ? refusal() : undefined));
    expect(await runPool(provider, 4, 400)).toEqual([]);
    expect(provider.clock.now()).toBeLessThan(1.6 * 1000 * seconds);
  });
});

describe('a provider that refuses everything, and always says to come back in a minute', () => {
  test.each([50, 500])('fails a backlog of %i after about maxWait', async (count) => {
    const provider = setUp(100, () => refusal(60));
    expect(await runPool(provider, count, count)).toHaveLength(count);
    expect(provider.clock.now()).toBeLessThan(1.2 * HOUR);
  });

  test('is tried again by later calls', async () => {
    const hour = 3_600_000;
    const { clock, callAt } = setUp(100, (_url, _init, now) => (now < 3 * hour ? refusal(60) : undefined));
    const results = await clock.run(Promise.all(times(400, (id) => callAt(id * 30_000, `/users/${id}`))));
    expect(results.filter(({ at, ok }) => at > 3 * hour + 60_000 && !ok)).toEqual([]);
  });
});
