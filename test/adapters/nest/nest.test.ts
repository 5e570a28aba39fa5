import { readFileSync } from 'node:fs';
import { beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { send, statusesOf, times } from '../../support/guarded.js';
import { compileIn } from './compile.js';

/** Where each version is installed. */
const VERSIONS = { 10: 'peers/nest-10', 11: 'peers/nest-11', 12: '.' };

const byUser = { name: 'user', by: (request) => request.user?.id ?? request.ip, limit: '2/h' };
const asksForUsage = { stream_options: { include_usage: true } };
const as = (user, path = '/private') => ({ path, user });

describe.each(Object.entries(VERSIONS))('Nest %s', (version, folder) => {
  let nest: ReturnType<typeof compileIn>;
  beforeAll(() => {
    // Where a version is not installed, Node would find the one in the root.
    for (const name of ['common', 'core', 'platform-express', 'platform-fastify']) {
      const installed = JSON.parse(readFileSync(`${folder}/node_modules/@nestjs/${name}/package.json`, 'utf8'));
      expect(installed.version.split('.')[0], name).toBe(version);
    }
    nest = compileIn(folder, 'app');
  });

  describe.each(['Express', 'Fastify'])('on %s', (platform) => {
    async function start(policy, options = {}, extra = {}) {
      const module = policy?.module ? policy : nest.RatepactModule.forRoot(policy, { logger: false, ...options });
      const app = await nest.create(platform, module, extra);
      onTestFinished(() => app.close());
      extra.configure?.(app);
      await app.listen(0, '127.0.0.1');
      const url = await app.getUrl();
      return { url, guard: app.get(nest.RatepactGuard), statuses: (...all) => statusesOf(url, all.flat()) };
    }

    it('limits all routes together, and refuses with a problem', async () => {
      const { url, statuses } = await start('2/h');
      expect(await statuses('/open', as('ann'))).toEqual([200, 200]);
      const { status, headers, body } = await send(url, '/open');
      expect([status, JSON.parse(body).status]).toEqual([429, 429]);
      expect(headers).toMatchObject({ 'retry-after': expect.any(String), 'ratelimit-remaining': '0' });
      expect(headers['content-type']).toBe('application/problem+json');
    });

    it.each([
      ['on the route', '/private', () => []],
      ['between two bindings of ours', '/bound', () => []],
      ['bound globally after ours', '/open', () => [nest.RatepactGuard, nest.SignIn]],
    ])('counts each user once, with authentication %s', async (_, path, globals) => {
      const providers = globals().map((useClass) => ({ provide: nest.APP_GUARD, useClass }));
      const { statuses, guard } = await start({ rules: [byUser, { name: 'all', limit: '4/h' }] }, {}, { providers });
      const users = ['ann', 'ann', 'ann', 'bob', 'bob', 'cyd'];
      expect(await statuses(users.map((user) => as(user, path)))).toEqual([200, 200, 429, 200, 200, 429]);
      expect(guard.stats()).toMatchObject({ allowed: 4, refused: 2 });
    });

    it('counts the guesses that a guard turns down, even a global one', async () => {
      const rules = [byUser, { match: 'POST /login', by: 'body:email', limit: '2/h', count: 'failures' }];
      const guess = { path: '/login', method: 'POST', 'content-type': 'application/json', body: '{"email":"ann"}' };
      for (const providers of [[], [{ provide: nest.APP_GUARD, useClass: nest.SignIn }]]) {
        const { statuses } = await start({ rules }, { plan: (request) => request.user?.plan }, { providers });
        expect(await statuses(times(3, guess), { ...guess, user: 'ann' })).toEqual([401, 401, 429, 429]);
      }
    });

    it('counts what a guard turns down under a rule that waits for the user', async () => {
      const { statuses } = await start({ rules: [{ by: (request) => request.user.id, limit: '2/h' }] });
      expect(await statuses(times(3, '/private'), as('ann'))).toEqual([401, 401, 429, 200]);
    });

    it('matches a path with or without the global prefix and the version', async () => {
      const configure = (app) =>
        app
          .setGlobalPrefix('api', { exclude: ['search'] })
          .enableVersioning({ type: nest.VersioningType.URI, defaultVersion: '1' });
      const after = async (match, ...paths) =>
        (await start({ rules: [{ match, limit: '1/h' }] }, {}, { configure })).statuses(paths);
      for (const match of ['/open', '/v1/open', '/api/v1/open']) {
        expect(await after(match, '/api/v1/open', '/api/v1/open'), match).toEqual([200, 429]);
      }
      expect(await after('/versioned', '/api/vbeta/versioned', '/api/v7/versioned')).toEqual([200, 429]);
      expect(await after('/search', '/v1/search', '/v1/search')).toEqual([200, 429]);
      // The controller's own path is `v1`.
      expect(await after('/a', '/api/v1/v1/a', '/api/v1/v1/a')).toEqual([200, 200]);
    });

    it('stops invented keys that a guard turns down, under a rule that waits for the plan', async () => {
      const rules = [{ by: 'header:user', limit: ['2/h', { concurrency: 1 }], badKeys: '3/h' }];
      const { statuses, guard } = await start({ rules }, { plan: (request) => request.user.plan });
      expect(await statuses(as('ann'), times(4, as('invented')), as('bob'))).toEqual([200, 401, 401, 429, 429, 200]);
      const keys = ['invented 2', 'invented 3', 'invented 4', 'ann', 'ann'];
      expect(await statuses(keys.map((key) => as(key)))).toEqual([401, 401, 429, 200, 429]);
      expect(guard.stats().rules[0].plans.default).toMatchObject({ allowed: 7, refused: 3, 'bad-keys': 1 });
    });

    it('takes the plan from the signed-in user', async () => {
      const rules = [{ by: 'header:user', limit: '1/h', plans: { pro: '2/h' } }];
      const { statuses } = await start({ rules }, { plan: (request) => request.user.plan });
      expect(await statuses(times(3, { ...as('ann'), plan: 'pro' }))).toEqual([200, 200, 429]);
    });

    it("lets a decorator replace a plain limit or lift it, and a method's come first", async () => {
      const { statuses } = await start('1/h');
      expect(await statuses(times(3, '/search'), times(3, '/health'))).toEqual([200, 200, 429, 200, 200, 200]);
      expect(await statuses('/v1/a', '/v1/b', '/v1/a', times(2, '/v2/a'))).toEqual([200, 200, 429, 200, 200]);
      expect(await statuses('/v1/list', '/v2/list', '/v2/list', '/open')).toEqual([200, 200, 429, 200]);
    });

    it("applies a decorator beside the module's rules, all-or-nothing, and skips every rule", async () => {
      const { statuses } = await start({
        rules: [
          { name: 'short', limit: '3/h' },
          { name: 'long', limit: '3/day' },
        ],
      });
      expect(await statuses(times(4, '/search'), '/open', '/open', '/health')).toEqual([
        200, 200, 429, 429, 200, 429, 200,
      ]);
    });

    it("settles and shows a route's rule through the injected guard", async () => {
      const { statuses, guard } = await start(undefined);
      expect(await statuses(times(4, as('ann', '/export')), as('bob', '/export'))).toEqual([200, 200, 200, 429, 200]);
      expect(await guard.usage('ann', { rule: 'Main.export' })).toMatchObject([{ used: 3 }]);
    });

    it('hands a refusal to an exception filter, with its headers set', async () => {
      const { url } = await start('1/h');
      await send(url, '/filtered');
      const { status, headers, body } = await send(url, '/filtered');
      expect([status, headers['ratelimit-limit']]).toEqual([429, '1']);
      expect(JSON.parse(body)).toMatchObject({ said: expect.stringContaining('used up'), allowed: false });
    });

    it('refuses an event stream', async () => {
      const { url, statuses } = await start({ rules: [byUser] });
      expect(await statuses(times(2, as('ann', '/events')))).toEqual([200, 200]);
      const { status, body } = await send(url, '/events', { user: 'ann' });
      expect([status, body]).toEqual([429, expect.stringContaining('used up')]);
    });

    it("follows the platform's trusted proxies, and believes no others", async () => {
      const callers = ['192.0.2.1', '192.0.2.2'].map((address) => ({ path: '/open', 'x-forwarded-for': address }));
      expect(await (await start('1/h')).statuses(callers)).toEqual([200, 429]);
      expect(await (await start('1/h', {}, { trustProxy: '127.0.0.1' })).statuses(callers)).toEqual([200, 200]);
    });

    it.each([
      ['a policy', async (limit) => limit],
      ['a policy with options', (limit) => ({ policy: { rules: [{ limit }] }, logger: false })],
    ])('takes %s from a factory', async (_, useFactory) => {
      const module = nest.RatepactModule.forRootAsync({ imports: [nest.Settings], inject: ['LIMIT'], useFactory });
      expect(await (await start(module)).statuses('/open', '/open')).toEqual([200, 429]);
    });

    it("counts by a parameter of a decorator's match, and names a route that has no match", async () => {
      const { statuses } = await start(undefined, {}, nest.byParameter('/items/:id'));
      expect(await statuses('/items/7', '/items/007', '/items/8')).toEqual([200, 429, 200]);
      await expect(start(undefined, {}, nest.byParameter())).rejects.toThrow(/@RateLimit of Items.one: .*a match/);
    });

    it.each([
      ['refuses other members', true, {}, 4096],
      ['removes what the guard adds', false, {}, 4096],
      ["removes the caller's own cap and request for usage", false, { max_tokens: 7, ...asksForUsage }, 7],
    ])('meters a call to a model behind a pipe that %s', async (_, refusesOthers, own, cap) => {
      const rules = [{ by: 'global', cost: 'llm', limit: { quota: '20000/month', unit: 'tokens' } }];
      const { url } = await start({ rules }, {}, nest.validatedChat(refusesOthers));
      const calls = ['a', 'b'].map(async (model) => {
        const call = { model, messages: [], stream: true };
        const body = JSON.stringify({ ...call, ...own });
        const headers = { 'content-type': 'application/json' };
        const answer = await fetch(`${url}/chat/completions`, { method: 'POST', headers, body });
        const piped = { ...call, ...asksForUsage, max_tokens: cap };
        expect(await answer.json()).toEqual({ piped, model, whole: cap === 4096 ? piped : { ...call, ...own } });
      });
      await Promise.all(calls);
    });

    it('does not start with a mistake, and names it', async () => {
      const { badLimit, twoDecorators, notController } = nest.MISTAKES;
      await expect(start('lots')).rejects.toThrow('"lots"');
      await expect(start('1/h', {}, badLimit())).rejects.toThrow('@RateLimit of Users (3)');
      await expect(start('1/h', {}, notController())).rejects.toThrow('Resolver is none');
      await expect(start('1/h', { onRefusal() {} })).rejects.toThrow('exception filter');
      expect(twoDecorators).toThrow('Users has two');
    });
  });
});
