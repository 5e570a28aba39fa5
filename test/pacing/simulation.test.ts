import { describe, expect, test } from 'vitest';
import { simulate } from '../support/pacing-simulation.js';

const ADVERTISING = ['ietf', 'draft-6', 'github', 'openai', 'discord'];
const REFUSING = ['retry-after', 'silent'];
const SHAPES = [
  { limit: 120, perMs: 6000, calls: 480, latency: [10, 60], skewMs: -37_400 },
  { limit: 60, perMs: 60_000, calls: 270, latency: [30, 120], skewMs: 91_700 },
  { limit: 5, perMs: 60_000, calls: 40, latency: [10, 60] },
  { limit: 80, perMs: 3_600_000, calls: 240, latency: [10, 60] },
];

/** Each dialect on each meter, with a seed of its own. */
function grid(dialects, shapes = SHAPES, meters = ['fixed', 'sliding', 'bucket']) {
  const scenarios = dialects.flatMap((dialect) =>
    meters.flatMap((meter) => shapes.map((shape) => ({ dialect, meter, ...shape }))),
  );
  return scenarios.map((scenario, index) => ({ ...scenario, seed: index + 1 }));
}

async function expectRun(scenario, mostRefused, leastPace) {
  const { lost, refused, pace } = await simulate(scenario);
  expect(lost).toBe(0);
  expect(refused).toBeLessThanOrEqual(mostRefused);
  expect(pace).toBeGreaterThanOrEqual(leastPace);
}

const TITLE = '$dialect, $meter, $limit per $perMs ms';

describe('a told limit is never exceeded', () => {
  test.each(grid(['silent']))(TITLE, (scenario) => {
    const rate = `${scenario.limit}/${scenario.perMs}ms`;
    return expectRun(
      { ...scenario, told: scenario.meter === 'bucket' ? { rate, burst: scenario.limit } : rate },
      0,
      0.95,
    );
  });

  test('when calls take longer than the window', () => {
    const slow = { limit: 50, perMs: 1000, calls: 600, latency: [2000, 2100] };
    return expectRun({ ...slow, dialect: 'silent', meter: 'sliding', told: '50/s' }, 0, 0.8);
  });

  test('when the provider allows no burst at all', () => {
    const told = { rate: '5/s', algorithm: 'leaky-bucket' };
    return expectRun({ dialect: 'silent', meter: 'bucket', limit: 5, perMs: 1000, burst: 1, calls: 60, told }, 0, 0.8);
  });
});

describe('an advertised limit is never exceeded', () => {
  test.each(grid(ADVERTISING))(TITLE, (scenario) => expectRun(scenario, 0, 0.8));

  const smallBurst = { limit: 50, perMs: 1000, burst: 20, calls: 300 };
  test.each(grid(ADVERTISING, [smallBurst], ['bucket']))('$dialect, with a burst below the limit', (scenario) =>
    expectRun(scenario, 0, 0.9),
  );

  test.each(grid(['ietf', 'draft-6'], SHAPES, ['weighted']))(
    'nearly so if the last window still weighs: $dialect, $limit',
    (scenario) => expectRun(scenario, 3, 0.75),
  );

  test('a reset rounded up to the second does not halve the pace of one-second windows', () =>
    expectRun({ dialect: 'github', meter: 'fixed', limit: 30, perMs: 1000, calls: 400 }, 0, 0.8));

  test.each(grid(ADVERTISING, [SHAPES[1]], ['aligned']))('$dialect, with windows on the clock', (scenario) =>
    expectRun(scenario, 0, 0.75),
  );
});

describe('a limit that only refusals show is found', () => {
  test.each(grid(['retry-after']))(TITLE, (scenario) => expectRun(scenario, 30, 0.85));
  test.each(grid(['silent']))(TITLE, (scenario) => expectRun(scenario, 45, 0.75));
  test.each(grid(['no-reset'], [SHAPES[1]]))(TITLE, (scenario) => expectRun(scenario, 30, 0.75));
});

describe('with a stranger on the same quota', () => {
  const shape = { ...SHAPES[0], stranger: 0.25 };
  test.each(grid(ADVERTISING, [shape]))(TITLE, (scenario) => expectRun(scenario, 10, 0.75));
  test.each(grid(REFUSING, [shape]))(TITLE, (scenario) => expectRun(scenario, 35, 0.75));
});

describe('when the limit changes midway', () => {
  const changes = [60, 240].map((changeTo) => ({ ...SHAPES[0], calls: 2400, changeTo }));
  const title = '$dialect, $meter, from $limit to $changeTo';
  test.each(grid(['ietf', 'github', 'openai'], changes))(title, (scenario) => expectRun(scenario, 20, 0.75));
  test.each(grid(REFUSING, changes, ['fixed', 'bucket']))(title, (scenario) => expectRun(scenario, 50, 0.65));
});

test.each([429, 503])('random %ss are not mistaken for a limit', async (refusal) => {
  const unlimited = { dialect: 'silent', meter: 'fixed', limit: 1e6, perMs: 1000, calls: 1000, refusal, noise: 0.2 };
  const passedAt = [];
  await simulate({ ...unlimited, trace: (at, { passed }) => passed && passedAt.push(at) });
  expect(passedAt[949]).toBeLessThan(30_000);
});
