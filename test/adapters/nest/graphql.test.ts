import { once } from 'node:events';
import { beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { WebSocket } from 'ws';
import { send, statusesOf, times, until } from '../../support/guarded.js';
import { compileIn } from './compile.js';

const byUser = (limit) => ({ name: 'user', by: (request) => request.user?.id, limit });

/** A list of queries is a batch. */
function post(query, user = '', path = '/graphql') {
  const body = JSON.stringify(Array.isArray(query) ? query.map((each) => ({ query: each })) : { query });
  return { path, method: 'POST', 'content-type': 'application/json', body, user };
}

let nest: ReturnType<typeof compileIn>;
beforeAll(() => {
  nest = compileIn('.', 'graphql-app');
}, 60_000);

describe.each(['Apollo on Express', 'Apollo on Fastify', 'Mercurius'])('GraphQL with %s', (server) => {
  async function start(policy, options = {}) {
    const app = await nest.create(server, policy, options);
    onTestFinished(() => app.close());
    app.enableCors();
    if (options.useGlobalPrefix) app.setGlobalPrefix('api');
    await app.listen(0, '127.0.0.1');
    const url = await app.getUrl();
    nest.ran.length = 0;
    return {
      url,
      guard: app.get(nest.RatepactGuard),
      ask: ({ path, ...request }) => send(url, path, request),
      statuses: (...all) => statusesOf(url, all.flat()),
    };
  }

  it.each([
    ['a plain limit', '3/h'],
    ['a rule that waits for the user', { rules: [byUser('3/h')] }],
  ])('counts each request once under %s, and refuses with a problem', async (_, policy) => {
    const { ask, statuses, guard } = await start(policy);
    const first = await ask(post('{ a: me b: me }', 'ann'));
    expect([JSON.parse(first.body).data, first.headers['ratelimit-remaining']]).toEqual([{ a: 'me', b: 'me' }, '2']);
    const batch = post(['{ me }', '{ a: me open }'], 'ann');
    expect(await statuses(batch, post('mutation { a: save b: save }', 'ann'))).toEqual([200, 200]);
    expect(guard.stats()).toMatchObject({ allowed: 3 });
    nest.ran.length = 0;
    for (const refused of [batch, post('{ open me }', 'ann'), post('mutation { save vote }', 'ann')]) {
      const { status, headers, body } = await ask(refused);
      expect([status, JSON.parse(body).status]).toEqual([429, 429]);
      expect(headers).toMatchObject({
        'content-type': 'application/problem+json',
        'retry-after': expect.any(String),
        'ratelimit-remaining': '0',
        'access-control-allow-origin': '*',
      });
    }
    expect(nest.ran).toEqual([]);
  });

  const plain = { send: () => `${nest.ran.push('send')}` };
  /** Signs the caller in, and gives resolvers a copy of the request. */
  function context(first) {
    const request = first.req ?? first;
    request.user = { id: request.headers.user };
    return { req: { headers: request.headers } };
  }

  it.each([
    ['a context with a request of its own', 'save', {}],
    [
      'a schema that has no resolver of Nest',
      'send',
      {
        providers: [],
        autoSchemaFile: false,
        typeDefs: 'type Query { a: String } type Mutation { send: String }',
        resolvers: { Mutation: plain },
      },
    ],
    [
      'a plain resolver beside those of Nest',
      'send',
      {
        autoSchemaFile: false,
        typeDefs: `type Query { open: String, me: String } type Subscription { news: String }
          type Mutation { vote: String, save: String, send: String }`,
        resolvers: { Mutation: plain },
      },
    ],
  ])('runs no refused mutation under %s', async (_, field, options) => {
    const { statuses } = await start({ rules: [byUser('1/h')] }, { context, ...options });
    const requests = ['ann', 'ann', 'bob', 'bob'].map((user) => post(`mutation { ${field} }`, user));
    expect(await statuses(requests)).toEqual([200, 429, 200, 429]);
    expect(nest.ran).toEqual([field, field]);
  });

  it('shares the count with controllers, and counts what reaches no resolver', async () => {
    for (const policy of ['3/h', { rules: [byUser('3/h')] }]) {
      const { statuses } = await start(policy);
      const get = { path: '/graphql?query={__typename}', 'apollo-require-preflight': 'true' };
      const requests = ['/rest', get, post('{ nothing }'), get, post('{ me }'), '/rest'];
      expect(await statuses(requests)).toEqual([200, 200, 400, 429, 429, 429]);
    }
  });

  it.each([
    ['a query', '{ open me }'],
    ['a batch', ['{ open }', '{ me }']],
  ])('waits for the guards of every field in %s, whether they let it pass or not', async (_, query) => {
    const { statuses } = await start({ rules: [byUser('1/h')] });
    const requests = ['', '', 'ann', 'ann', 'bob'].map((user) => post(query, user));
    expect(await statuses(requests)).toEqual([200, 429, 200, 429, 200]);
    expect(nest.ran.sort()).toEqual(['me', 'me', 'open', 'open', 'open']);
  });

  it.each([undefined, 'anonymous'])(
    'counts a user whom only a later field of a mutation finds, after %s',
    async (fallback) => {
      const by = (request) => request.user?.id ?? fallback;
      const { ask, statuses, guard } = await start({ rules: [{ by, limit: '2/h' }] });
      const mixed = post('mutation { vote save again: vote }', 'ann');
      expect(await statuses(post('{ me }', 'ann'), mixed)).toEqual([200, 200]);
      expect(await guard.usage('ann')).toMatchObject([{ used: 2 }]);
      const { data, errors } = JSON.parse((await ask(mixed)).body);
      expect([data, errors[0].message]).toEqual([
        { vote: 'vote', save: null, again: null },
        expect.stringContaining('used up'),
      ]);
      expect(await statuses(mixed)).toEqual([429]);
      expect(nest.ran).toEqual(['me', 'vote', 'save', 'vote', 'vote']);
    },
  );

  it('counts a mutation of several fields without a user once, and frees its slot', async () => {
    const { statuses, guard } = await start({ rules: [byUser(['2/h', { concurrency: 1 }])] });
    expect(await statuses(times(3, post('mutation { a: vote b: vote }')))).toEqual([200, 200, 429]);
    expect(guard.stats()).toMatchObject({ allowed: 2, refused: 1 });
  });

  it('finds an endpoint at another path, and matches it without the global prefix', async () => {
    const rules = [{ match: 'POST /gql', by: 'body:query', limit: '1/h' }];
    const { statuses } = await start({ rules }, { path: 'gql', useGlobalPrefix: true });
    const requests = ['{ open }', '{ open }', '{ __typename }'].map((query) => post(query, '', '/api/gql'));
    expect(await statuses(requests)).toEqual([200, 429, 200]);
  });

  it('runs no resolver when a key function throws', async () => {
    const { ask } = await start({ rules: [{ by: (request) => request.user.id, limit: '1/h' }] });
    expect(JSON.parse((await ask(post('{ open }'))).body).errors).toHaveLength(1);
    expect(nest.ran).toEqual([]);
  });

  it('leaves a subscription over a WebSocket alone', async () => {
    const { url, guard } = await start({ rules: [byUser('1/h'), { name: 'all', limit: '1/h' }] });
    const socket = new WebSocket(`${url.replace('http', 'ws')}/graphql`, 'graphql-transport-ws');
    onTestFinished(() => socket.terminate());
    const messages = [];
    socket.on('message', (data) => messages.push(JSON.parse(data)));
    await once(socket, 'open');
    socket.send(JSON.stringify({ type: 'connection_init' }));
    await until(() => messages.length, 1);
    socket.send(JSON.stringify({ type: 'subscribe', id: '1', payload: { query: 'subscription { news }' } }));
    await until(() => messages[1]?.payload, { data: { news: 'first' } });
    expect(guard.stats()).toMatchObject({ allowed: 0, refused: 0 });
  });
});
