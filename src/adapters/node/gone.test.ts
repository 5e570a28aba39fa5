import { once } from 'node:events';
import Fastify from 'fastify';
import { describe, expect, it, vi } from 'vitest';
import { send } from '../../../test/support/guarded.js';
import { serve } from '../../../test/support/serve.js';
import { rateLimit as forFastify } from '../fastify.js';
import { rateLimit } from '../node.js';

describe.each([
  ['node:http', rateLimit, (guard, handle) => guard.wrap(handle)],
  ['Fastify', forFastify, async (guard, handle) => (await Fastify().register(guard).all('/', handle).ready()).routing],
])('on %s, a caller who leaves while its request is decided', (_, create, mount) => {
  it.each([
    ['keeps no slot for a GET', {}, 0],
    ['keeps no slot for a lost body', { method: 'POST', body: '{}', 'content-type': 'application/json' }, 0],
    ['is served a write that is whole', { method: 'POST' }, 1],
  ])('%s', async (_, options, served) => {
    const caller = new AbortController();
    let closed: Promise<unknown>;
    const guard = create({ concurrency: 1 }, { address: () => '127.0.0.1', skip: () => closed.then(() => false) });
    const handle = vi.fn();
    const listener = await mount(guard, handle);
    const url = await serve((request, response) => {
      closed = once(response, 'close');
      listener(request, response);
      caller.abort();
    });
    await expect(send(url, '/', { ...options, signal: caller.signal })).rejects.toThrow();
    await closed;
    await new Promise(setImmediate);
    expect(handle).toHaveBeenCalledTimes(served);
    expect(await guard.usage('127.0.0.1')).toMatchObject([{ used: served }]);
  });
});
