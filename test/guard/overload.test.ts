import { constants, createGzip } from 'node:zlib';
import { describe, expect, it } from 'vitest';
import { Capacity } from '../../src/guard/shed/capacity.js';
import { FairLine } from '../../src/guard/shed/fair-line.js';
import { watchProgress } from '../../src/guard/shed/stream-progress.js';
import { manualClock } from '../../src/testing/manual-clock.js';
import { guarded, times, until } from '../support/guarded.js';
import { simulate } from '../support/overload.mjs';

/** The line and, without a number, the search for the capacity, joined as the guard joins them. */
const gate = (seats?: number) => (clock) => {
  const [capacity, line] = [new Capacity(clock), new FairLine(clock)];
  line.use({
    seatsFor: () => seats ?? capacity.limitFor(1),
    isStated: seats !== undefined,
    crowded: () => capacity.crowded(),
    get isCertain() {
      return seats !== undefined || capacity.isOverloaded;
    },
  });
  return async (tenant, route) => {
    const place = capacity.isBystander(route) ? line.pass(tenant) : await line.enter(tenant, 'normal', () => undefined);
    const finish = place && seats === undefined ? capacity.start(route, place) : undefined;
    return place && ((isSuccess = true) => [finish?.(isSuccess, !isSuccess), place.leave()]);
  };
};

/** Neighbouring seeds begin with nearly the same number, and multiples of this do not. */
const SEED_STEP = 2_654_435_761;

function expectGoals({ served, slowdown, busy }) {
  expect(served).toBeGreaterThanOrEqual(0.99);
  expect(slowdown).toBeLessThanOrEqual(3);
  expect(busy).toBeGreaterThanOrEqual(0.85);
}

describe('under a flood of ten times the capacity, the others are served in time and the application stays busy', () => {
  const usual = { workers: 8, serviceMs: 80, spread: 'even', forMs: 10_000 };
  it.each([
    ['from a cold start', {}],
    ['after a quiet time', { floodFromMs: 5000 }],
    ['where every answer takes equally long', { spread: 'none' }],
    ['where answers vary widely', { spread: 'exponential', serviceMs: 40 }],
    ['where all requests share a processor', { isShared: true, serviceMs: 30, floodFromMs: 3000 }],
    ['from a flooder that waits for its answers', { connections: 100 }],
    ['from twenty flooders', { flooders: 20 }],
    ['from twenty flooders, after a quiet time', { flooders: 20, floodFromMs: 5000, workers: 32 }],
    ['beside a route of 5 s', { floodFromMs: 6000, slowPerSecond: 10 }],
    ['10 s after half of the workers are lost', { change: { workers: 4 } }],
    ['10 s after the workers are doubled', { change: { workers: 16 } }],
    ['10 s after the work has become twice as slow', { change: { serviceMs: 160 } }],
    ['10 s after the work has become twice as quick', { change: { serviceMs: 40 } }],
    ['10 s after the work has become five times as slow', { serviceMs: 20, change: { serviceMs: 100 } }],
    ['after two minutes of it', { fromMs: 120_000, serviceMs: 160 }],
    ['with a stated limit', { seats: 10, fromMs: 0 }],
  ])('%s', async (_, scenario: { seats?: number }) => {
    expectGoals(await simulate(gate(scenario.seats), { ...usual, ...scenario }));
  });
});

describe('under a flood that is there from the first request, where all requests share a processor', () => {
  const usual = { workers: 8, serviceMs: 80, spread: 'exponential', isShared: true, forMs: 10_000, waitsMs: 20_000 };
  describe.each([
    ['and their work varies widely', {}],
    ['and their work has a heavy tail', { spread: 'heavy', workers: 16 }],
    ['and no answer comes for seconds', { spread: 'none', serviceMs: 200, fromMs: 20_000 }],
    ['and there are more workers than first seats', { workers: 64, serviceMs: 400, fromMs: 30_000 }],
    ['and each route is too rare to be known', { spread: 'even', routes: 400 }],
  ])('%s, the others are served in time and the application stays busy', (_, scenario) => {
    it.each([1, 2])('with seed %i', async (seed) => {
      expectGoals(await simulate(gate(), { ...usual, ...scenario, seed }));
    });
  });
});

describe('under a flood on a quick route, while the others ask a route of 5 s as often as the quick one can answer', () => {
  const usual = { workers: 8, serviceMs: 80, spread: 'even', slowPerSecond: 100, forMs: 10_000 };
  describe.each([
    ['from a cold start', {}],
    ['after a quiet time', { floodFromMs: 8000 }],
    ['where the others are one tenant', { tenants: 1 }],
    ['where the slow answers vary widely', { slowSpread: 'exponential', waitsMs: 60_000 }],
    ['10 s after half of the workers are lost', { change: { workers: 4 } }],
    ['from six flooders', { flooders: 6, floodFromMs: 8000 }],
  ])('%s, the others are served in time and the application stays busy', (_, scenario) => {
    it.each([1, 2])('with seed %i', async (seed) => {
      expectGoals(await simulate(gate(), { ...usual, ...scenario, seed }));
    });
  });
});

describe('where the application answers 503 at once when its own short queue is full', () => {
  const usual = { workers: 8, serviceMs: 80, spread: 'even', queue: 1, floodFromMs: 5000, seed: SEED_STEP };

  it.each([
    ['after a quiet time', {}],
    ['from a cold start', { floodFromMs: 0 }],
    ['with no queue at all', { queue: 0, workers: 16 }],
    ['with more workers than first seats', { queue: 0.25, workers: 64, serviceMs: 400 }],
    ['beside a quicker route', { cachedPerSecond: 50 }],
    ['10 s after half of the workers are lost', { workers: 16, change: { workers: 8 } }],
    ['10 s after the workers are doubled', { change: { workers: 16 } }],
  ])('the others are served in time and the application stays busy: %s', async (_, scenario) => {
    expectGoals(await simulate(gate(), { ...usual, ...scenario }));
  });

  it.each([
    ['a few errors', { errors: 0.06 }],
    ['many errors', { errors: 0.5 }],
    ['errors that end', { errors: 0.3, errorsUntilMs: 6500 }],
    ['errors of slow work', { errors: 0.3, serviceMs: 2000, workers: 400 }],
    ['errors for a caller that waits for its answers', { errors: 0.3, connections: 20 }],
    ['an outage', { errors: 1, errorsUntilMs: 10_000 }],
  ])('sheds nothing for %s without an overload', async (_, scenario) => {
    const calm = { workers: 40, serviceMs: 200, flood: 0.4, floodFromMs: 0, fromMs: 0, forMs: 30_000 };
    expect(await simulate(gate(), { ...usual, ...calm, ...scenario })).toMatchObject({ shed: 0 });
  });
});

it.each([false, true])('bounds many tenants who flood a route that was the slow one (shared: %s)', async (isShared) => {
  const flood = { flooders: 50, floodWeight: 10, calmFlood: 0.3, floodFromMs: 8000 };
  const scenario = { workers: 32, serviceMs: 20, spread: 'even', isShared, forMs: 5000 };
  expect((await simulate(gate(), { ...scenario, ...flood })).backlog).toBeLessThanOrEqual(3);
});

it('a lucky first answer does not make the queue of twenty flooders pass for slow work', async () => {
  const scenario = { workers: 8, serviceMs: 80, spread: 'exponential', flooders: 20, seed: 3_668_339_987 };
  expect((await simulate(gate(), { ...scenario, forMs: 10_000 })).backlog).toBeLessThanOrEqual(3);
});

it.each([1, 2, 5, 16])('a probe does not make a new route of 5 s take every seat, with seed %i', async (seed) => {
  const scenario = { workers: 8, serviceMs: 80, spread: 'even', slowPerSecond: 100, floodFromMs: 3000, forMs: 5000 };
  expectGoals(await simulate(gate(), { ...scenario, seed: seed * SEED_STEP }));
});

it.each([
  ['200 flooders', { flooders: 200, tenants: 100 }],
  ['a flooder who invents a key for each request', { flooders: 10_000_000, flood: 3, tenants: 20 }],
])('serves modest tenants among more tenants than the line holds: %s', async (_, scenario) => {
  const usual = { workers: 8, serviceMs: 80, spread: 'even', forMs: 10_000 };
  expect((await simulate(gate(10), { ...usual, ...scenario })).served).toBeGreaterThanOrEqual(0.9);
});

it.each([1, 2, 3])('bounds twenty flooders whose quickest requests overtake the rest, with seed %i', async (seed) => {
  const scenario = { workers: 16, serviceMs: 200, spread: 'exponential', isShared: true, flooders: 20, forMs: 5000 };
  expect((await simulate(gate(), { ...scenario, seed })).backlog).toBeLessThanOrEqual(3);
});

describe('beside a busy, much quicker route that needs no worker', () => {
  const usual = { workers: 16, serviceMs: 200, spread: 'even', cachedPerSecond: 500, floodFromMs: 8000, forMs: 5000 };

  it.each([
    ['after a quiet time', {}],
    ['from a cold start', { floodFromMs: 0 }],
    ['at ten times the capacity', { flooders: 50, flood: 10 }],
    ['just past the capacity', { flood: 1 }],
    ['on a shared processor', { isShared: true }],
    ['on a shared processor from a cold start', { isShared: true, floodFromMs: 0 }],
    [
      'on a shared processor from a cold start, at ten times its capacity',
      { isShared: true, floodFromMs: 0, flood: 10 },
    ],
    ['over ten routes', { routes: 10 }],
    ['over 100 routes', { routes: 100 }],
    ['over 400 routes', { routes: 400 }],
    ['over 400 routes from a cold start', { routes: 400, floodFromMs: 0 }],
    ['over more routes than are told apart', { routes: 2000, isShared: true }],
    ['where the quicker route is only three times as quick', { cachedMs: 60 }],
    ['beside a route of 5 s too', { slowPerSecond: 20 }],
    ['where answers take 2 s', { workers: 64, serviceMs: 2000, cachedPerSecond: 50, fromMs: 70_000 }],
  ])('many light tenants are bounded, and the quicker route does not wait: %s', async (_, scenario) => {
    const flood = { flooders: 200, flood: 3, calmFlood: 0.3 };
    const { backlog, busy, cachedWaitMs } = await simulate(gate(), { ...usual, ...flood, ...scenario });
    expect(backlog).toBeLessThanOrEqual(3);
    expect(busy).toBeGreaterThanOrEqual(0.85);
    expect(cachedWaitMs).toBe(0);
  });

  it.each([
    ['after a quiet time', {}],
    ['from a cold start', { floodFromMs: 0 }],
    ['on a shared processor from a cold start', { isShared: true, floodFromMs: 0 }],
    ['over 400 routes', { routes: 400 }],
    ['from a cold start, where a queue would pass for slow work', { floodFromMs: 0, seed: 4919 * SEED_STEP }],
    ['over 400 routes, whose queue would pass for their usual time', { routes: 400, seed: 5106 * SEED_STEP }],
    ['10 s after half of the workers are lost', { change: { workers: 8 } }],
    ['10 s after the workers are doubled', { change: { workers: 32 } }],
  ])('one flooder leaves the others served in time: %s', async (_, scenario) => {
    expectGoals(await simulate(gate(), { ...usual, ...scenario }));
  });

  it.each([
    ['a surge that fits', { workers: 400, flood: 0.5, floodFromMs: 3000, fromMs: 3000 }],
    ['a surge over 400 routes that fits', { workers: 400, flood: 0.5, routes: 400, floodFromMs: 3000, fromMs: 3000 }],
    ['a surge over 400 routes of 5 s that fits', { workers: 2000, serviceMs: 5000, flood: 0.5, routes: 400 }],
    ['a new route of 2 s', { slowPerSecond: 400, change: { slowMs: 2000 }, floodFromMs: 0, forMs: 15_000 }],
    ['a route of 5 s that gets 40 times the requests', { slowPerSecond: 5, slowSurge: 40, floodFromMs: 15_000 }],
    ['a route of 5 s that comes to take 12 s', { slowPerSecond: 50, change: { slowMs: 12_000 }, forMs: 20_000 }],
  ])('sheds nothing of %s', async (_, scenario) => {
    expect(await simulate(gate(), { ...usual, flood: 0, ...scenario })).toMatchObject({ shed: 0 });
  });
});

describe.each([1, 2, 3, 4])('under a flood on a route of 400 ms, with seed %i', (seed) => {
  const usual = {
    workers: 8,
    serviceMs: 400,
    spread: 'even',
    floodFromMs: 10_000,
    cachedMs: 1,
    seed: seed * SEED_STEP,
  };

  it('a health check with few requests does not wait', async () => {
    const result = await simulate(gate(), { ...usual, cachedPerSecond: 3, fromMs: 12_000, forMs: 20_000 });
    expect(result.cachedWaitMs).toBe(0);
    expectGoals(result);
  });

  it('its queue does not pass for its usual time, although a cached page has had most of the requests', async () => {
    const { served, slowdown } = await simulate(gate(), {
      ...usual,
      cachedPerSecond: 100,
      fromMs: 14_000,
      forMs: 8000,
    });
    expect(served).toBeGreaterThanOrEqual(0.99);
    expect(slowdown).toBeLessThanOrEqual(3);
  });
});

describe.each([1, 2, 3, 4])('where a flood makes the host so busy that a cached page is late, with seed %i', (seed) => {
  const page = { cachedPerSecond: 30, cachedMs: 1, floodFromMs: 10_000, seed: seed * SEED_STEP };
  const usual = { ...page, serviceMs: 400, spread: 'even', jitterMs: 20, forMs: 10_000 };

  it('the others are served in time, and the page does not wait', async () => {
    const result = await simulate(gate(), { ...usual, workers: 64, cachedPerSecond: 300 });
    expect(result.cachedWaitMs).toBe(0);
    expectGoals(result);
  });

  it('the same holds 8 s after the host has stood still', async () => {
    const stall = { fromMs: 21_700, untilMs: 22_000 };
    const scenario = { workers: 16, serviceMs: 200, cachedPerSecond: 300, jitterMs: 10, stall, fromMs: 30_000 };
    expectGoals(await simulate(gate(), { ...usual, ...scenario }));
  });

  it('nothing is shed of a surge that fits', async () => {
    const surge = { workers: 200, flood: 0.4, fromMs: 10_000, seed: (seed + 8) * SEED_STEP };
    expect(await simulate(gate(), { ...usual, ...surge })).toMatchObject({ shed: 0 });
  });
});

describe('under one tenant’s flood on a route of seconds, the others are served and the queue stays short', () => {
  const usual = { workers: 8, serviceMs: 1500, spread: 'even', cachedPerSecond: 30, cachedMs: 10, floodFromMs: 60_000 };

  describe.each([
    ['beside a quick route', {}],
    ['beside a quick route, from a cold start', { floodFromMs: 0 }],
    ['beside a quick route, soon after the start', { floodFromMs: 8000 }],
    ['beside a quick route, where answers take 5 s', { workers: 32, serviceMs: 5000 }],
    ['alone, from a cold start', { cachedPerSecond: 0, floodFromMs: 0 }],
    ['alone, where answers take 5 s', { cachedPerSecond: 0, workers: 32, serviceMs: 5000 }],
  ])('%s', (_, scenario) => {
    it.each([1, 2])('with seed %i', async (seed) => {
      const run = { ...usual, ...scenario, forMs: 30_000, waitsMs: 60_000, seed: seed * SEED_STEP };
      const { served, backlog } = await simulate(gate(), run);
      expect(served).toBeGreaterThanOrEqual(0.99);
      expect(backlog).toBeLessThanOrEqual(3);
    });
  });

  it('but nothing is shed of such a surge that fits', async () => {
    const surge = { workers: 800, serviceMs: 5000, flood: 0.7, forMs: 30_000 };
    expect(await simulate(gate(), { ...usual, ...surge })).toMatchObject({ shed: 0 });
  });
});

describe('under a stated limit, a flood of long requests leaves the others the seats that they use', () => {
  const usual = { workers: 8, serviceMs: 160, spread: 'even', floodFromMs: 10_000, fromMs: 10_000, forMs: 40_000 };
  const uploads = { floodMs: 15_000, flood: 2, spread: 'none' };

  it.each([
    ['from its first moment', {}],
    ['after the first have ended, from a cold start', { floodFromMs: 0, fromMs: 20_000 }],
    ['after the first have ended, from three flooders at once', { flooders: 3, fromMs: 26_000 }],
    ['from three flooders, of which one had no seat at first', { flooders: 3, fromMs: 26_000, seed: 50 * SEED_STEP }],
  ])('uploads of 15 s, %s', async (_, scenario) => {
    expect((await simulate(gate(16), { ...usual, ...uploads, ...scenario })).served).toBeGreaterThanOrEqual(0.99);
  });

  it('exports of 3 s, which keep the application busy', async () => {
    expectGoals(await simulate(gate(16), { ...usual, workers: 16, floodWeight: 20 }));
  });

  it.each([1, 2, 3])('requests of 600 ms beside theirs of 30 ms, with seed %i', async (seed) => {
    const scenario = { workers: 16, serviceMs: 30, floodWeight: 20, forMs: 15_000, fromMs: 13_000 };
    expectGoals(await simulate(gate(16), { ...usual, ...scenario, seed: seed * SEED_STEP }));
  });

  it.each([
    ['a tenant that is alone', 'heavy', 0, 16],
    ['a tenant beside another', 'light', 0, 15],
    ['a tenant whose neighbour has gone quiet', 'light', 10_000, 16],
  ])('%s', async (_, earlier, quietMs, seated) => {
    const clock = manualClock();
    const enter = gate(16)(clock);
    const leave = await enter(earlier, '/');
    await clock.advance(200);
    leave();
    await clock.advance(quietMs);
    const answers = times(20, () => enter('heavy', '/'));
    await clock.advance(100);
    expect((await Promise.all(answers)).filter(Boolean)).toHaveLength(seated);
  });
});

describe('under a stated limit, flooders of long requests do not pass for more modest than a tenant within its share', () => {
  const usual = { workers: 8, serviceMs: 2000, spread: 'even', forMs: 40_000, waitsMs: 20_000, seed: SEED_STEP };

  it.each([
    ['five flooders', { flooders: 5, tenants: 1 }],
    ['twenty flooders', { flooders: 20 }],
    ['four flooders beside its quick requests', { serviceMs: 160, floodMs: 2000, flood: 0.6, flooders: 4, tenants: 1 }],
  ])('%s', async (_, scenario) => {
    expect((await simulate(gate(10), { ...usual, ...scenario })).served).toBeGreaterThanOrEqual(0.9);
  });
});

describe('in the line', () => {
  /** One seat, which the heavy tenant holds. */
  async function crowd() {
    const clock = manualClock();
    const [line, outcomes] = [new FairLine(clock), []];
    line.use({ seatsFor: () => 1, crowded() {}, isCertain: true, isStated: true });
    (await line.enter('heavy', 'normal', () => undefined)).leave();
    const held = await line.enter('heavy', 'normal', () => undefined);
    async function ask(tenant, priority) {
      const place = await line.enter(tenant, priority, () => undefined);
      outcomes.push(`${priority} ${place ? 'served' : 'shed'}`);
      place?.leave();
    }
    return { clock, held, ask, outcomes };
  }

  it.each([
    ['critical', 50, 300],
    ['critical', 500, 300],
    ['critical', 900, 900],
    ['normal', 50, 300],
  ])(
    "the heaviest tenant's %s request goes before a low one that comes %i ms later",
    async (priority, laterMs, heldMs) => {
      const { clock, held, ask, outcomes } = await crowd();
      const answers = [ask('heavy', priority)];
      await clock.advance(laterMs);
      answers.push(ask('light', 'low'));
      await clock.advance(heldMs);
      held.leave();
      await Promise.all(answers);
      expect(outcomes).toEqual([`${priority} served`, 'low served']);
    },
  );

  it.each([
    ['normal', 100],
    ['critical', 1000],
  ])("with nobody behind it, the heaviest tenant's %s request is shed after %i ms", async (priority, waitMs) => {
    const { clock, ask, outcomes } = await crowd();
    void ask('heavy', priority);
    await clock.advance(waitMs - 1);
    expect(outcomes).toEqual([]);
    await clock.advance(1);
    expect(outcomes).toEqual([`${priority} shed`]);
  });
});

describe('at the start of a flood, the others are served within three times the unloaded latency', () => {
  const usual = { workers: 8, serviceMs: 80, spread: 'even', floodFromMs: 10_000, forMs: 3000 };
  it.each([
    ['from its second second', { fromMs: 11_000 }],
    ['from its second second, where all requests share a processor', { fromMs: 11_000, isShared: true, serviceMs: 30 }],
    ['from its fifth, where their work also varies widely', { fromMs: 14_000, isShared: true, spread: 'exponential' }],
    ['from its fifth, where each takes 400 ms', { fromMs: 14_000, serviceMs: 400 }],
  ])('%s', async (_, scenario) => {
    const { served, slowdown } = await simulate(gate(), { ...usual, ...scenario });
    expect(served).toBeGreaterThanOrEqual(0.99);
    expect(slowdown).toBeLessThanOrEqual(3);
  });
});

it.each(['even', 'exponential'])('sheds nothing of a surge that fits, where the work is %s', async (spread) => {
  const scenario = { workers: 400, serviceMs: 200, spread, flood: 0.5, floodFromMs: 3000, fromMs: 3000, forMs: 3000 };
  expect(await simulate(gate(), scenario)).toMatchObject({ shed: 0, served: 1 });
});

it.each([
  [400, 1000, 15],
  [400, 3000, 3],
  [2000, 1000, 1],
])('a lucky first answer sheds nothing of %i workers, with work of about %i ms', async (workers, serviceMs, seed) => {
  const scenario = { workers, serviceMs, seed, spread: 'exponential', flood: 0.5, fromMs: 0, forMs: 6000 };
  expect(await simulate(gate(), scenario)).toMatchObject({ shed: 0 });
});

describe('sheds nothing when answers become slower for another reason than the load', () => {
  const mixed = { workers: 1, serviceMs: 5, slowPerSecond: 10, tenants: 10, slowTenants: 10 };
  const lag = { fromMs: 15_000, untilMs: 25_000, ms: 60 };
  describe.each([
    ['for 10 s, with routes of 5 ms and 5 s', { ...mixed, lag }],
    ['for good, with routes of 5 ms and 5 s', { ...mixed, lag: { ...lag, untilMs: Infinity } }],
    ['by so much that they fill the seats', { ...mixed, workers: 4, slowPerSecond: 30, lag: { ...lag, ms: 300 } }],
    [
      'where one route takes twenty times as long',
      { workers: 10, serviceMs: 50, lag: { ...lag, untilMs: Infinity, ms: 1000 } },
    ],
  ])('%s', (_, scenario) => {
    it.each([1, 2, 3, 4])('with seed %i', async (seed) => {
      const run = { flood: 0, fromMs: 0, forMs: 50_000, seed: seed * SEED_STEP, ...scenario };
      expect(await simulate(gate(), run)).toMatchObject({ shed: 0 });
    });
  });
});

it('a flood of heavy requests leaves room for the light ones of others', async () => {
  const scenario = { workers: 8, serviceMs: 20, spread: 'even', floodWeight: 10, floodFromMs: 3000 };
  const { served, slowdown } = await simulate(gate(), scenario);
  expect(served).toBeGreaterThanOrEqual(0.99);
  expect(slowdown).toBeLessThanOrEqual(scenario.floodWeight);
});

it.each(['/slow', '/quick'])(
  'sheds nothing for answers of 5 s at %s among those of 5 ms at /quick',
  async (slowRoute) => {
    const scenario = { workers: 5, serviceMs: 5, flood: 0, slowPerSecond: 100, slowRoute, fromMs: 0 };
    expect(await simulate(gate(), scenario)).toMatchObject({ shed: 0, served: 1 });
  },
);

it.each([
  ['/slow', 400, 5],
  ['/quick', 120, 5],
  ['/quick', 400, 5],
  ['/slow', 400, 1],
  ['/quick', 120, 1],
])('sheds nothing for answers of 5 s at %s, %i a second from %i tenants', async (slowRoute, slowPerSecond, tenants) => {
  const scenario = { workers: 5, serviceMs: 5, spread: 'exponential', flood: 0, fromMs: 0 };
  expect(await simulate(gate(), { ...scenario, slowRoute, slowPerSecond, tenants })).toMatchObject({
    shed: 0,
    served: 1,
  });
});

describe.each([
  ['a third', 100, 'heavy'],
  ['two thirds', 400, 'heavy'],
  ['two thirds', 400, 'exponential'],
])('when %s of the requests to a route take 5 s, %i a second among %s ones of 5 ms', (_, slowPerSecond, spread) => {
  const scenario = { workers: 5, serviceMs: 5, flood: 0, fromMs: 0, tenants: 1, slowRoute: '/quick' };
  it.each(times(12, (index) => index + 1))('sheds nothing of their one tenant, with seed %i', async (seed) => {
    expect(await simulate(gate(), { ...scenario, slowPerSecond, spread, seed })).toMatchObject({ shed: 0, served: 1 });
  });
});

it.each(['none', 'exponential', 'heavy'])(
  'sheds nothing of a first load that fits, where work is %s',
  async (spread) => {
    const scenario = { workers: 400, serviceMs: 2000, spread, isShared: true, flood: 0.5, fromMs: 0, forMs: 30_000 };
    expect(await simulate(gate(), scenario)).toMatchObject({ shed: 0 });
  },
);

it('tells the events of a compressed stream from its pings', async () => {
  let moves = 0;
  const [gzip, sink] = [createGzip({ flush: constants.Z_SYNC_FLUSH }), watchProgress('gzip', () => moves++)];
  gzip.on('data', sink.write);
  for (const text of [': ping\n\n', 'event: ping\ndata: 1\n\n', 'data: 2\n\n']) gzip.write(text);
  await until(() => moves, 1);
  sink.end(false);
});

describe('through the guard', () => {
  const hold = (api, key, path = '/') => api.send(path, { key, hold: 1 }).catch(() => ({ status: 0 }));
  const keysOf = (api) => api.served.map(({ headers }) => headers.key);
  const used = async (api, key) => (await api.guard.usage(key))[0].used;
  const rules = [{ by: 'header:key', limit: '1000/min' }];

  it('gives the next seat to the light tenant, sheds the heavy one, and charges only who is served', async () => {
    const api = await guarded({ rules, shed: { concurrency: 2 } });
    const flood = times(8, () => hold(api, 'heavy'));
    await until(() => api.held.length, 2);
    const light = hold(api, 'light');
    await until(() => api.guard.stats().shed, 6);
    await expect.poll(() => used(api, 'light')).toBe(1);
    api.held[0].end();
    await until(() => keysOf(api), ['heavy', 'heavy', 'light']);
    for (const response of api.held) response.end();
    expect((await light).status).toBe(200);
    await Promise.all(flood);
    expect(await used(api, 'heavy')).toBe(2);
  });

  it('puts priority before fairness, and takes tenants from shed.by', async () => {
    const shed = { concurrency: 5, by: 'header:org', critical: '/pay' };
    const api = await guarded({ rules, shed });
    const send = (org, key, path) => api.send(path, { org, key, hold: 1 });
    const answers = times(5, (index) => send('a', `a${index}`, '/pay'));
    await until(() => api.held.length, 5);
    answers.push(send('b', 'normal', '/'), send('c', 'critical', '/pay'));
    await expect.poll(async () => (await used(api, 'normal')) + (await used(api, 'critical'))).toBe(2);
    api.held[0].end();
    await until(() => keysOf(api).slice(5), ['critical']);
    for (const response of api.held.slice(1)) response.end();
    await until(() => keysOf(api).slice(6), ['normal']);
    api.held[6].end();
    await Promise.all(answers);
  });

  it('charges nothing to a caller that leaves the line', async () => {
    const api = await guarded({ rules, shed: { concurrency: 2 } });
    times(2, () => hold(api, 'heavy'));
    await until(() => api.held.length, 2);
    const leaving = new AbortController();
    api.send('/', { key: 'light', signal: leaving.signal }).catch(() => {});
    await expect.poll(() => used(api, 'light')).toBe(1);
    leaving.abort();
    await expect.poll(() => used(api, 'light')).toBe(0);
    for (const response of api.held) response.end();
  });

  it('frees the seat of a subscription at once, and that of a generated stream once it is idle', async () => {
    const api = await guarded({ shed: { concurrency: 2 } });
    const answers = ['GET', 'POST'].map((method) => api.send('/', { method, hold: 1 }));
    await until(() => api.held.length, 2);
    for (const response of api.held) response.writeHead(200, { 'content-type': 'text/event-stream' });
    for (let second = 0; second < 6; second++) {
      for (const response of api.held) response.write('data: 1\n\n');
      await api.clock.advance('1s');
      expect(api.guard.stats().inFlight).toBe(1);
    }
    await api.clock.advance('4s');
    expect(api.guard.stats().inFlight).toBe(0);
    for (const response of api.held) response.end();
    await Promise.all(answers);
    expect(api.guard.stats().inFlight).toBe(0);
  });

  it.each([
    ['comments', 0, [': ping\n\n']],
    ['pings', 0, ['event: ping\ndata: {"type": "ping"}\n\n']],
    ['pings in pieces', 0, ['event: pi', 'ng\r\n', 'data: 17\r\n\r\n']],
    ['pings without a name', 0, ['data: {"type":"keepalive","at":17}\n\n', 'data:\n\n']],
    ['events among pings', 1, [': ping\n\ndata: {"text":', '"ping"}\n\nevent: ping\ndata: 1\n\n']],
    ['one long event', 1, [`data: ${'x'.repeat(5000)}`]],
  ])('when the answer to a POST goes on with %s, it holds %i seats', async (_, seats, pieces) => {
    const api = await guarded({ shed: { concurrency: 2 } });
    const answer = api.send('/', { method: 'POST', hold: 1 });
    await until(() => api.held.length, 1);
    const [response] = api.held;
    response.writeHead(200, { 'content-type': 'text/event-stream' }).write('data: 1\n\n');
    for (let second = 0; second < 6; second++) {
      for (const piece of pieces) response.write(piece);
      await api.clock.advance('1s');
    }
    expect(api.guard.stats().inFlight).toBe(seats);
    response.end();
    await answer;
  });

  it.each([
    ['/v1/chat/completions', []],
    ['/v1beta/models/model-a:streamGenerateContent?alt=sse', []],
    ['/ask', [{ cost: 'llm', limit: { rate: '90000/min', unit: 'tokens' } }]],
  ])("keeps the seat of a model's stream at %s while it is silent", async (path, rules) => {
    const api = await guarded({ rules, shed: { concurrency: 2 } });
    const answer = api.send(path, { method: 'POST', hold: 1 });
    await until(() => api.held.length, 1);
    const [response] = api.held;
    response.writeHead(200, { 'content-type': 'text/event-stream' }).write(': ping\n\n');
    await api.clock.advance('30s');
    expect(api.guard.stats().inFlight).toBe(1);
    response.end();
    await answer;
    await until(() => api.guard.stats().inFlight, 0);
  });

  it('lets a surge wait while auto opens up, and sheds none of it', async () => {
    const api = await guarded({ shed: { concurrency: 'auto', by: 'header:key' } });
    const answers = times(50, () => hold(api, 'one'));
    await until(() => api.held.length, 32);
    await expect.poll(() => api.clock.advance(100).then(() => api.held.length)).toBe(50);
    for (const response of api.held) response.end();
    await Promise.all(answers);
    expect(api.guard.stats()).toMatchObject({ shed: 0, allowed: 50 });
  });

  it('serves a quick route at once while a slower one has every seat', async () => {
    const api = await guarded({ shed: { concurrency: 'auto', by: 'header:key' } });
    const cached = async () => (await api.send('/cached', { key: 'light' })).status;
    const answers = [];
    async function work(count, heldAfter) {
      answers.push(...times(count, () => hold(api, 'heavy', '/work')));
      await until(() => api.held.length, heldAfter);
    }
    for (let count = 0; count < 12; count++) {
      await work(1, 1);
      await api.clock.advance(200);
      api.held.pop().end();
      await answers.pop();
      await cached();
    }
    await work(25, 25);
    await api.clock.advance(450);
    await work(1, 26);
    for (let count = 0; count < 10; count++) await cached();
    await work(10, 32);
    expect(await cached()).toBe(200);
    expect(api.held.length).toBe(32);
    await until(() => api.held.map((response) => response.end()).length, 36);
    await Promise.all(answers);
  });

  it.each([
    [{ concurrency: 'automatic' }, /shed.concurrency "automatic": use "auto"/],
    [{ concurrency: 5, by: 'body:org' }, /shed.by "body:org": use a key that is known before/],
    [{ concurrency: 5, by: 'heder:org' }, /shed.by "heder:org": did you mean/],
  ])('refuses %j', async (shed, message) => {
    await expect(guarded({ shed })).rejects.toThrow(message);
  });
});
