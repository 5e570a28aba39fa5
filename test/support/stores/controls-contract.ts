import { expect, test, vi } from 'vitest';
import { digest } from '../../../src/core/digest.js';
import { Guard } from '../../../src/guard/guard.js';
import { listUsage, usageOfKeys } from '../../../src/guard/lookup/listing.js';
import { manualClock } from '../../../src/testing/manual-clock.js';
import { times } from '../guarded.js';

const reader = {
  isOutsideApplication: true,
  method: () => 'GET',
  target: ({ path = '/' }) => path,
  header: (request, name) => request[name],
  peer: ({ peer = '192.0.2.1' }) => peer,
};

/** A guard without a server. A request is `{ path, peer }` and its headers. */
export function bareGuard(policy, options) {
  const guard = new Guard(reader, policy, { logger: false, ...options });
  const status = async (request) => (await guard.check(request)).refusal?.status ?? 200;
  async function statuses(...requests) {
    const found = [];
    for (const request of requests.flat()) found.push(await status(request));
    return found;
  }
  async function listed(period = 'current') {
    const rows = [];
    for await (const part of await listUsage(guard.lookups(), period)) rows.push(...part);
    return rows;
  }
  return { ...guard.controls, guard, status, statuses, listed };
}

const policy = { rules: [{ name: 'api', by: 'header:key', limit: ['2/h', '100/month'], badKeys: false }] };
const soon = (check) => vi.waitFor(check, { timeout: 15_000, interval: 20 });

/** What controls and listings must do on a shared store. `openStore(options)` is `openWith` on one place. */
export function controlsContract(openStore) {
  function fleet(options = {}) {
    const { prefix } = openStore(options);
    return () => bareGuard(policy, { store: openStore({ ...options, prefix }).store, clock: options.clock });
  }

  test('a block, a raise and their ends reach a running process, and a new one from its first request', async () => {
    const start = fleet();
    const [one, other] = [start(), start()];
    const limitOf = async (guard) => (await guard.usage('vip'))[0].limit;
    expect(await other.status({ key: 'seen' })).toBe(200);
    await one.block('bad', { for: '1h', reason: 'Ünï "code"\n😀' });
    await one.block('198.51.100.0/24', { for: '1h' });
    await one.raise('vip', { limit: '4/h', for: '1h' });
    const requests = [{ key: 'bad' }, { key: 'new', peer: '198.51.100.9' }, ...times(5, { key: 'vip' })];
    expect(await start().statuses(requests)).toEqual([429, 429, 200, 200, 200, 200, 429]);
    await soon(async () => expect(await limitOf(other)).toBe(4));
    expect(await other.status({ key: 'bad' })).toBe(429);

    await other.unblock('bad');
    await other.unraise('vip');
    await soon(async () => expect(await limitOf(one)).toBe(2));
    expect(await one.statuses(requests.slice(0, 2))).toEqual([200, 429]);
  });

  test('processes that make controls at once lose none of them', async () => {
    const start = fleet();
    const keys = times(60, (index) => `key-${index}`);
    const writers = times(3, start);
    await Promise.all(keys.map((key, index) => writers[index % 3].block(key, { for: '1h' })));
    expect(await start().statuses(keys.map((key) => ({ key })))).toEqual(times(60, 429));
  });

  test("a quota's callers are listed once each, for this period and the last", async () => {
    const clock = manualClock(Date.UTC(2028, 0, 31, 23));
    const start = fleet({ clock });
    const guard = start();
    const keys = times(1100, (index) => `key-${index}`);
    await Promise.all([...keys, 'key-0'].map((key) => guard.status({ key })));
    await clock.advance('2h');
    await guard.statuses({ key: 'key-1' }, { peer: '203.0.113.5' });
    const [current, previous] = [await start().listed(), await start().listed('previous')];
    const [january, february, march] = [0, 1, 2].map((month) => new Date(Date.UTC(2028, month)).toISOString());
    const row = { rule: 'api', used: 1, unit: 'requests', from: february, until: march };
    expect(current).toEqual([`sha256:${digest('key-1')}`, '203.0.113.5'].map((key) => ({ ...row, key })));
    expect(previous.map(({ key }) => key).sort()).toEqual(keys.map((key) => `sha256:${digest(key)}`).sort());
    const asked = await usageOfKeys(guard.guard.lookups(), 'previous', ['key-0', 'nobody']);
    expect(asked.map(({ key, used }) => `${key} ${used}`)).toEqual(['key-0 2', 'nobody 0']);
    expect(previous.filter(({ used }) => used !== 1)).toEqual([
      { ...row, key: `sha256:${digest('key-0')}`, used: 2, from: january, until: february },
    ]);
  });
}
