import { expect, onTestFinished, test, vi } from 'vitest';
import { Call } from '../../src/client/delivery/call.js';
import { Amounts } from '../../src/pacing/line/foresight/amounts.js';
import { simulate } from '../support/client.js';

/** A client whose calls count those ahead of them, as the relay's do. Each call says how and when it ended. */
async function lineOf(provider, options = {}, foresees = true) {
  const lines = vi.spyOn(Call.prototype, 'lines', 'get').mockReturnValue(foresees ? 1 : undefined);
  onTestFinished(() => lines.mockRestore());
  const { clock, api } = await simulate({ latency: 40, ...provider }, options);
  const call = async (deadline, { signal, ...rateLimit } = {}) => {
    const from = clock.now();
    const ending = await api.fetch('/items', { signal, rateLimit: { deadline, ...rateLimit } }).catch((error) => error);
    return { ok: ending.ok === true, tookMs: clock.now() - from, retryAfterMs: ending.retryAfterMs };
  };
  const calls = (count, ...args) => Promise.all(Array.from({ length: count }, () => call(...args)));
  return { clock, api, call, calls };
}

const passed = (endings) => endings.filter(({ ok }) => ok).length;
const refusedWithin = (ms, endings) => endings.filter(({ ok, tookMs }) => !ok && tookMs <= ms).length;

/** The most calls that may be kept, and by when. A rate is confirmed only once five calls are refused together. */
const LIMITS = [
  ['a told window', {}, { limit: '20/10s' }, 100],
  ['a told bucket', {}, { limit: { rate: '20/10s', algorithm: 'token-bucket' } }, 100],
  ['an advertised window', { limit: '20/10s', dialect: 'draft-8' }, {}, 120],
  [
    'a window that only resets show',
    { limit: { rate: '20/10s', algorithm: 'fixed-window' }, dialect: 'github' },
    {},
    140,
  ],
  ['an advertised bucket', { limit: { rate: '120/min', algorithm: 'token-bucket' }, dialect: 'openai' }, {}, 220, 2000],
  ['a learned window', { limit: { rate: '20/10s', algorithm: 'sliding-log' }, dialect: 'silent' }, {}, 200],
  [
    'a learned rate',
    { limit: { rate: '2/s', algorithm: 'token-bucket', burst: 5 }, dialect: 'silent' },
    {},
    200,
    20_000,
  ],
];

test.each(LIMITS)(
  'behind %s, the end of a burst is refused early, and no fewer pass',
  async (name, provider, options, mostKept, knownAfterMs = 1000) => {
    const play = async (foresees) => {
      const { clock, calls } = await lineOf(provider, options, foresees);
      if (name.includes('learned')) await clock.run(calls(200));
      return clock.run(calls(400, '35s'));
    };
    const [without, endings] = [await play(false), await play(true)];
    expect(passed(endings)).toBeGreaterThanOrEqual(passed(without));
    expect(refusedWithin(knownAfterMs, endings)).toBeGreaterThanOrEqual(400 - mostKept);
  },
);

test.each(LIMITS)(
  'behind %s, 99% as many pass of calls with mixed deadlines and priorities',
  async (name, provider, options) => {
    const play = async (foresees) => {
      const { clock, call, calls } = await lineOf(provider, options, foresees);
      if (name.includes('learned')) await clock.run(calls(200));
      const endings = [];
      for (let index = 0; index < 400; index++) {
        const priority = ['critical', 'low', 'low'][index % 11] ?? 'normal';
        endings.push(call(5000 + ((index * 7919) % 40_000), { priority }));
        await clock.advance(200);
      }
      return passed(await clock.run(Promise.all(endings)));
    };
    const without = await play(false);
    // A call ahead that fits at best is counted, although it may run out of time within its window.
    expect(await play(true)).toBeGreaterThanOrEqual(0.99 * without);
  },
);

test('calls ahead that run out of time or are cancelled keep no other out', async () => {
  const { clock, call, calls } = await lineOf({ limit: '10/10s', dialect: 'draft-8' });
  const hangUp = new AbortController();
  const ahead = [calls(200, '15s'), calls(200, '1h', { signal: hangUp.signal })];
  hangUp.abort();
  const [last] = await clock.run(Promise.all([call('25s'), ...ahead]));
  expect(last.ok).toBe(true);
});

test('a call that comes back after its Retry-After is not too early', async () => {
  const { clock, call, calls } = await lineOf({}, { limit: '10/10s' });
  const ahead = calls(55, '1h');
  await clock.advance(1000);
  const [refused, patient] = await clock.run(Promise.all([call('20s'), call('1h'), ahead]));
  expect(refused.tookMs).toBe(0);
  expect(patient.tookMs - refused.retryAfterMs).toBeGreaterThanOrEqual(0);
  expect(patient.tookMs - refused.retryAfterMs).toBeLessThan(1000);
});

test('each call is looked at a bounded number of times, however the line slips', async () => {
  const looks = vi.spyOn(Amounts, 'of');
  onTestFinished(() => looks.mockRestore());
  const { clock, calls } = await lineOf({ latency: 400 }, { limit: ['1000/s', { concurrency: 5 }] });
  expect(passed(await clock.run(calls(1000, '1h')))).toBe(1000);
  expect(looks.mock.calls.length).toBeLessThanOrEqual(18 * 1000);
});
