import { describe, expect, it } from 'vitest';
import { rateLimit } from '../../src/entries/node.js';
import { guarded, times } from '../support/guarded.js';

const post = (path, more = {}) => ({ method: 'POST', path, ...more });
const json = (body) => ({ json: JSON.stringify(body) });

/** The statuses of `others`, after `first` has spent the rule's one request. */
async function after(rule, first, ...others) {
  const api = await guarded({ rules: [{ limit: '1/h', ...rule }] });
  expect(await api.statuses(first)).toEqual([200]);
  return api.statuses(others);
}

describe('a rule also applies', () => {
  it.each(['/login.json', '/login.html/', '/LOGIN.a.b?c', '/login%2Exml', '/index.php/login', '/index.php/login.json'])(
    'to %s',
    async (path) => expect(await after({ match: 'POST /login' }, post('/login'), post(path))).toEqual([429]),
  );

  it.each([
    post('/items/1', { 'x-http-method-override': 'DELETE' }),
    post('/items/1', { 'x-http-method': 'delete, PUT' }),
    post('/items/1', { 'x-method-override': ['PUT', 'DELETE'] }),
    post('/items/1?_method=delete'),
    post('/items/1?%5F%6Dethod=DELETE'),
    post('/items/1.json?_method[]=DELETE'),
    post('/items/1', json({ _method: 'DELETE' })),
  ])('to the method that %j names', async (request) => {
    const first = { method: 'DELETE', path: '/items/1' };
    expect(await after({ match: 'DELETE /items/:id' }, first, request, post('/items/1'))).toEqual([429, 200]);
  });

  it('to a request that names another method than its own', async () => {
    const disguised = post('/login', { 'x-http-method-override': 'GET' });
    expect(await after({ match: 'POST /login' }, post('/login'), disguised, post('/login.d/x'))).toEqual([429, 200]);
  });
});

describe('except', () => {
  const rule = { match: '/api/*', except: ['/api/health', 'GET /api/public/*'] };

  it('leaves its requests alone', async () => {
    expect(await after(rule, '/api/a', '/api/health', '/api/health/?a', '/api/public/caf%C3%A9.png')).toEqual(
      times(3, 200),
    );
  });

  it.each([
    '/api/health.json',
    '/api/HEALTH',
    '/api/health/../users',
    '/api/users/../health',
    '/api/public/..%2Fusers',
    '/api/public/..;/users',
    '/api/public/a?_method=DELETE',
    post('/api/public/a'),
  ])('does not stretch to %j', async (request) => expect(await after(rule, '/api/a', request)).toEqual([429]));

  it('frees a path with a suffix that it spells out', async () => {
    const others = ['/chat.list', '/chat.json', '/chat.list/../chat'];
    expect(await after({ match: '/chat', except: '/chat.list' }, '/chat', ...others)).toEqual([200, 429, 429]);
  });

  it('does not lift a rule that fits the path without its suffix', async () => {
    expect(await after({ match: '/login', except: '/*.png' }, '/login', '/login.png')).toEqual([429]);
  });
});

describe('a key is counted wherever an application may read it', () => {
  it('in the query beside a decoy in the body, or without a body', async () => {
    const others = [
      post('/?email=Ann', json({ email: 'decoy' })),
      post('/?email=ann%00'),
      post('/?email=bob', json({ email: 'bob' })),
    ];
    expect(await after({ by: 'body:email' }, post('/', json({ email: 'ann' })), ...others)).toEqual([429, 429, 200]);
  });

  it('in a query that starts or is split elsewhere', async () => {
    const others = ['/;user=ann&?user=a', '/#user=ann&?user=b', '/?a=1;user=ann', '/?a#&user=ann', '/?user=ann#'];
    expect(await after({ by: 'query:user' }, '/?user=ann', ...others, '/;a?user=bob')).toEqual([...times(5, 429), 200]);
  });

  it('and such a key gives no fresh limit and no exemption', async () => {
    const clients = [{ key: 'vip', exempt: true }];
    const api = await guarded({ rules: [{ by: 'body:email', limit: '1/h' }], clients });
    expect(await api.statuses('/?email=a', '/?email=b', '/?email=vip')).toEqual([200, 429, 429]);
  });

  it('in each cookie of its name', async () => {
    const cookies = ['a=1; sid="ann"', 'sid=%61nn', 'sid=decoy; sid=ann', 'SID=ann', 'xsid=ann; sid=bob'];
    const statuses = await after({ by: 'cookie:sid' }, { cookie: 'sid=ann' }, ...cookies.map((cookie) => ({ cookie })));
    expect(statuses).toEqual([429, 429, 429, 429, 200]);
  });

  it('in a cookie that cookie-parser reads as JSON', async () => {
    const values = ['j:"ann"', 'j:%20"%5Cu0061nn"', 'j:["ann"]', 'j:ann', 'j:{"a":1}', 'j:{ "a": 1 }', 'j:{"a":2}'];
    const cookies = ['ann', ...values].map((value) => ({ cookie: `sid=${value}` }));
    expect(await after({ by: 'cookie:sid' }, ...cookies)).toEqual([429, 429, 429, 200, 200, 429, 200]);
  });

  it('in a signed cookie, whatever the spare bits of its signature', async () => {
    const cookies = [...'EFGHI'].map((last) => ({ cookie: `sid=ann.${'a'.repeat(42)}${last}%3D` }));
    expect(await after({ by: 'cookie:sid' }, ...cookies)).toEqual([429, 429, 429, 200]);
  });

  it('in a parameter of the path', async () => {
    const rule = { match: ['/users/:id/otp', '/v2/users/:id'], by: 'param:id' };
    const same = ['/users/%41nn/otp.json', '/USERS//ann/otp/', '/v2/users/ann.json', '/index.php/v2/users/ann'];
    expect(await after(rule, '/users/ann/otp', ...same, '/v2/users/ann.lee')).toEqual([...times(4, 429), 200]);
  });

  it('in the Host header, whatever its case and port', async () => {
    const hosts = ['A.test:81', 'a.test.', 'b.test'].map((host) => ({ host }));
    expect(await after({ by: 'header:host' }, { host: 'a.test' }, ...hosts)).toEqual([429, 429, 200]);
  });
});

describe('one key has one count', () => {
  const authorized = (...values) => values.map((authorization) => ({ authorization }));
  const byName = async (...names) => {
    const api = await guarded({ rules: [{ by: 'body:name', limit: '1/h' }] });
    const escaped = (name) =>
      JSON.stringify({ name }).replace(/[^ -~]/g, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, '0')}`);
    return api.statuses(names.map((name) => post('/', { json: escaped(name) })));
  };

  it('whatever its scheme, and words after it are refused', async () => {
    const values = authorized(
      'Bearer k',
      'v2-x k',
      'Bearer k 1',
      'Bearer 1\tk',
      'Bearer a=1 k',
      'a=1 k',
      'Bearer k\xa0',
      'Bearer k,1',
      'Token k;1',
    );
    expect(await after({ by: 'header:authorization' }, ...values)).toEqual([429, ...times(7, 400)]);
  });

  it('however its only parameter is written', async () => {
    const values = authorized('key=a', 'ApiKey key=a', 'ApiKey KEY="a"', 'key=b', 'Bearer YQ==', 'Bearer Yg==');
    expect(await after({ by: 'header:authorization' }, ...values)).toEqual([429, 429, 200, 200, 200]);
  });

  describe('in a Basic credential', () => {
    const basic = (...pairs) => authorized(...pairs.map((pair) => `Basic ${btoa(pair)}`));

    it('by its user name, whatever the password', async () => {
      const values = [...basic('k:', 'k:1', 'k', 'other:1'), ...authorized('Bearer k')];
      expect(await after({ by: 'basic:user' }, ...values)).toEqual([429, 429, 200, 429]);
    });

    it('by its password, whatever the user name', async () => {
      const values = basic('api:k', '1:k', 'api:k:1', 'api:other');
      expect(await after({ by: 'basic:password' }, ...values)).toEqual([429, 429, 200]);
    });

    it('by the whole, so that two tokens of one user stay apart', async () => {
      expect(await after({ by: 'header:authorization' }, ...basic('ann:a', 'ann:b', 'ann:a'))).toEqual([200, 429]);
    });

    it('by a half that is listed in clients', async () => {
      const api = await guarded({ rules: [{ by: 'basic:user', limit: '1/h' }], clients: [{ key: 'k', limit: '2/h' }] });
      expect(await api.statuses(basic('k:', 'k:1', 'k:2'))).toEqual([200, 200, 429]);
    });
  });

  it('whatever parameters follow a token', async () => {
    const values = authorized(
      'Token token="k"',
      'Token token=k',
      'Token token="k", nonce="1"',
      'Token token=k;a=2',
      'Token token="l"',
    );
    expect(await after({ by: 'header:authorization' }, ...values)).toEqual([429, 429, 429, 200]);
  });

  it.each([
    'AWS4-HMAC-SHA256 Credential=ann/20280228/eu/s3/aws4_request, SignedHeaders=host, Signature=',
    'Digest username="ann", nonce="n", response=',
    'OAuth oauth_token="ann",oauth_nonce=',
    'Hawk id="ann", nonce=',
    'OAuth realm="my api", oauth_token="ann", unused=',
    'ApiKey key=ann&unused=',
    'Token token=decoy, token=',
    'ApiKey token=decoy, key=',
  ])('and the list of parameters %s counts by its address', async (start) => {
    const values = [...authorized(`${start}1`, `${start}2`), { authorization: `${start}3`, peer: '192.0.2.1' }];
    expect(await after({ by: 'header:authorization' }, ...values)).toEqual([429, 200]);
  });

  it('in any Base64 that decodes alike', async () => {
    const spellings = ['YTo/Pw==', 'YTo/Pw', 'YTo/Px=', 'YTo_Pw==junk', 'Y!To/Pw=='];
    expect(new Set(spellings.map((text) => `${Buffer.from(text, 'base64')}`))).toEqual(new Set(['a:??']));
    const values = authorized(...[...spellings, 'Yjo/Pw=='].map((text) => `Basic ${text}`));
    expect(await after({ by: 'header:authorization' }, ...values)).toEqual([...times(4, 429), 200]);
  });

  it('with spaces, accents or invisible characters in an email address', async () => {
    const same = ['bo@e. org', 'b\to@e.org', 'bo@É.org', 'bø@e.org', 'bo\u200b@e\u00ad.org', 'b\x01o@e.org'];
    expect(await byName('bo@e.org', ...same, 'b.o@e.org')).toEqual([200, ...times(6, 429), 200]);
  });

  it('while names that differ in a space or an accent stay apart', async () => {
    expect(await byName('jose', 'josé', 'jo se', 'й@e.org', 'и@e.org', 'jo\u200dse')).toEqual([...times(5, 200), 429]);
  });

  it('while versions in a path stay apart', async () => {
    expect(await after({ match: '/v/:id', by: 'param:id' }, '/v/1.1', '/v/1.2', '/v/1.10', '/v/1')).toEqual(
      times(3, 200),
    );
  });

  it('however a number in the body is written', async () => {
    const ids = [7, '7', '007', '+7', '7.0', '0x7', '70', '7a'];
    const statuses = await after({ by: 'body:id' }, ...ids.map((id) => post('/', json({ id }))));
    expect(statuses).toEqual([...times(5, 429), 200, 200]);
  });

  it.each([
    ['a number', ['7', '007', '+7', '%2B7', '7.0', '0X7'], ['70', '7a']],
    ['an email address', ['ann@e.org', 'Ann@E.org', '+ann@e.org'], ['anne@e.org']],
    ['nothing else', ['k_Ab', 'k_%41b'], ['k_ab', 'K_AB']],
  ])('however the query spells %s', async (_, same, others) => {
    const statuses = await after({ by: 'query:id' }, ...[...same, ...others].map((id) => `/?id=${id}`));
    expect(statuses).toEqual([...times(same.length - 1, 429), ...times(others.length, 200)]);
  });

  it('however a number in the path is written', async () => {
    const ids = ['7', '07', '+7', '%207', '0x7', '7e0', '07.json', '70', '7a', '9007199254740992', '9007199254740993'];
    const statuses = await after({ match: '/u/:id', by: 'param:id' }, ...ids.map((id) => `/u/${id}`));
    expect(statuses).toEqual([...times(6, 429), ...times(4, 200)]);
  });
});

it.each([
  [undefined, /give the rule a match/],
  ['/users/:name', /write :id in each pattern/],
  ['/*/:id', /before any \*/],
  ['/files/:id.:format', /a segment of its own/],
])('param:id cannot be read from %s', (match, message) => {
  expect(() => rateLimit({ rules: [{ match, by: 'param:id', limit: '1/h' }] })).toThrow(message);
});

it('a key of clients may stand in curly quotes', async () => {
  const api = await guarded({ rules: [{ by: 'header:key', limit: '1/h' }], clients: [{ key: '“a”', exempt: true }] });
  expect(await api.statuses(times(2, { key: 'a' }))).toEqual([200, 200]);
});

it('an exempt address is not refused for a key that cannot be read', async () => {
  const rules = ['header:authorization', 'body:email'].map((by) => ({ name: by, by, limit: '1/h' }));
  const api = await guarded({ rules, clients: [{ address: '192.0.2.1', exempt: true }] });
  const from = (peer) => [{ peer, authorization: 'Key a b' }, post('/', { peer, body: 'unparsed' })];
  expect(await api.statuses(from('192.0.2.1'), from('192.0.2.2'))).toEqual([200, 200, 400, 415]);
});
