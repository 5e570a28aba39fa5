import { onTestFinished } from 'vitest';
import { createClient } from '../../src/entries/client.js';
import { fakeApi, manualClock } from '../../src/entries/testing.js';
import { seeded } from './arena/play.mjs';

export const API = 'https://api.example.com';

/** A fake API until the test ends. A concurrent test passes its context. */
export async function startFake(options = {}, test = { onTestFinished }) {
  const upstream = await fakeApi(options);
  test.onTestFinished(upstream.close);
  return upstream;
}

/** A client and a fake API on one manual clock, with no socket between them. */
export async function simulate(fakeOptions = {}, clientOptions = {}) {
  const clock = manualClock(0);
  const upstream = await startFake({ clock, ...fakeOptions });
  const events = [];
  const onEvent = (event) => events.push(event);
  const retry = { random: seeded('retry') };
  const api = createClient({
    clock,
    fetch: upstream.fetch,
    baseUrl: API,
    logger: false,
    onEvent,
    retry,
    ...clientOptions,
  });
  const call = (input, init?) => clock.run(api.fetch(input, init));
  const arrivals = () => upstream.requests.map(({ at }) => at);
  return { clock, upstream, api, events, call, arrivals };
}

export const always = (status, retryAfter?) => ({ rate: 1, status, retryAfter });

/** Real retries with hardly a wait. */
export const QUICK = { logger: false, retry: { base: 1, cap: 5 } } as const;
