import { readFileSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { send, statusesOf, times } from '../support/guarded.js';
import { startNginx } from '../support/nginx.mjs';
import { serve } from '../support/serve.js';
import { echo, gatewayFor, statusOf } from './setup.js';

const SNIPPETS = resolve('deploy/nginx');
const LIMITED = `set $ratepact_next api; include ${SNIPPETS}/ratepact.conf;`;

/** A site with these directives in its `server` and `http` blocks, under a limit of 2 an hour. */
async function site(inServer, inHttp = '', by = 'ip', policy = {}) {
  const api = await serve(echo);
  const gateway = await gatewayFor(undefined, { ...policy, rules: [{ by, limit: '2/h' }] });
  const nginx = await startNginx(({ listen, directory }) => {
    writeFileSync(`${directory}/users`, 'ann:{PLAIN}secret\n');
    return `upstream ratepact { server ${new URL(gateway.url).host}; keepalive 4; } ${inHttp}
      server { listen ${listen}; ${inServer} location @api { proxy_pass ${api}; } }`;
  });
  onTestFinished(nginx.stop);
  return nginx.url;
}

test('the shipped NGINX configuration gives a true 429 with all headers', async () => {
  const api = await serve((request, response) =>
    request.url === '/forbidden' ? response.writeHead(403).end('own') : echo(request, response),
  );
  const rules = [
    { match: 'POST /api/*', by: 'header:x-api-key', limit: '2/h' },
    { match: '/huge', cost: 2, limit: '1/h' },
  ];
  const gateway = await gatewayFor(undefined, { rules, headers: ['draft-6', 'draft-7', 'legacy'] });
  const nginx = await startNginx(({ listen }) =>
    readFileSync('deploy/nginx/site.conf', 'utf8')
      .replace('127.0.0.1:8080', new URL(gateway.url).host)
      .replace('127.0.0.1:3000;', `${new URL(api).host};`)
      .replace('listen 80', `listen ${listen}`)
      .replaceAll('/etc/nginx/snippets', SNIPPETS),
  );
  onTestFinished(nginx.stop);
  const post = (key, more = {}) =>
    fetch(`${nginx.url}/api/a.html`, {
      method: 'POST',
      body: 'hello',
      headers: { 'x-api-key': key, origin: 'https://app.test', ...more },
    });

  const allowed = await post('a');
  expect([(await allowed.json()).body, allowed.headers.get('ratelimit-remaining')]).toEqual(['hello', '1']);
  expect(allowed.headers.has('retry-after')).toBe(false);
  await post('a');
  const refused = await post('a', { 'X-Forwarded-Uri': '/free', 'X-Forwarded-Method': 'GET' });
  const seconds = expect.stringMatching(/^3[56]\d\d$/);
  expect(Object.fromEntries(refused.headers)).toMatchObject({
    'retry-after': seconds,
    'ratelimit-limit': '2',
    'ratelimit-remaining': '0',
    'ratelimit-reset': seconds,
    'ratelimit-policy': '2;w=3600',
    ratelimit: expect.stringContaining('remaining=0'),
    'x-ratelimit-remaining': '0',
    'cache-control': 'no-store',
    'content-type': 'application/problem+json',
    'access-control-expose-headers': expect.stringContaining('Retry-After'),
  });
  expect([refused.status, (await refused.json()).title]).toEqual([429, 'Too Many Requests']);
  expect((await post('b')).status).toBe(200);
  expect(await statusOf(`${nginx.url}/huge`)).toBe(413);
  expect(await (await fetch(`${nginx.url}/forbidden`)).text()).toBe('own');
});

describe('including the NGINX snippet', () => {
  const password = { authorization: `Basic ${btoa('ann:secret')}` };

  test('leaves a location under "satisfy any" locked, and limits those who have the password', async () => {
    const lock = 'satisfy any; deny all; auth_basic admin; auth_basic_user_file users;';
    const url = await site(
      `location / { ${LIMITED} location /inner { ${lock} } } location /admin { ${lock} ${LIMITED} }`,
    );
    expect(await statusesOf(url, ['/admin', '/inner'])).toEqual([401, 401]);
    expect(await statusesOf(url, times(3, { path: '/admin', ...password }))).toEqual([200, 200, 429]);
  });

  test('lets no caller choose its address with X-Real-IP', async () => {
    const inServer = `proxy_set_header X-Real-IP $remote_addr; location / { ${LIMITED} }`;
    const url = await site(inServer, '', 'ip', { addressHeader: 'x-real-ip' });
    const forged = [1, 2, 3].map((host) => ({ 'x-real-ip': `192.0.2.${host}` }));
    expect(await statusesOf(url, forged)).toEqual([200, 200, 429]);
  });

  test('limits a location with its own auth_request, which still refuses', async () => {
    const check = 'location = /who { internal; if ($http_authorization) { return 204; } return 401; }';
    const url = await site(`${check} location / { auth_request /who; ${LIMITED} }`);
    expect(await statusesOf(url, [{}, ...times(3, password), '/who'])).toEqual([401, 200, 200, 429, 404]);
  });

  test('lets the named location strip a prefix, and keeps the limit headers', async () => {
    const api = await serve(echo);
    const url = await site(
      `location /v1/ { set $ratepact_next v1; include ${SNIPPETS}/ratepact.conf; }
       location @v1 { include ${SNIPPETS}/ratepact-allowed.conf; rewrite ^/v1(/.*) $1 break; proxy_pass ${api}; }`,
      `include ${SNIPPETS}/ratepact-headers.conf;`,
    );
    const { body, headers } = await send(url, '/v1/a?b');
    expect([JSON.parse(body).url, headers['ratelimit-remaining']]).toEqual(['/a?b', '1']);
  });

  test('lets the named location restrict methods, and names the mistake if the first one does', async () => {
    const writers = 'limit_except GET { auth_basic writers; auth_basic_user_file users; }';
    const url = await site(
      `location /first { ${writers} ${LIMITED} } location / { ${LIMITED.replace(' api;', ' own;')} }
       location @own { ${writers} proxy_pass ${await serve(echo)}; }`,
    );
    const write = { method: 'POST', ...password };
    expect(await send(url, '/first', write)).toMatchObject({
      status: 500,
      body: expect.stringContaining('limit_except'),
    });
    expect(await statusesOf(url, [{ method: 'POST' }, write, write])).toEqual([401, 200, 429]);
  });

  test('keeps inherited headers and error pages, on refusals too', async () => {
    const inherited = 'add_header Strict-Transport-Security max-age=1 always; error_page 403 /sorry;';
    const pages = `location = /sorry { return 200 sorry; } location /private { deny all; ${LIMITED} }`;
    const url = await site(`${pages} location / { ${LIMITED} }`, inherited);
    for (const status of [200, 200, 429]) {
      expect(await send(url)).toMatchObject({ status, headers: { 'strict-transport-security': 'max-age=1' } });
    }
    expect(await send(url, '/private')).toMatchObject({ status: 403, body: 'sorry' });
  });

  test('passes the method, the path as written and a large body on, within the size that NGINX allows', async () => {
    const url = await site(
      `proxy_ignore_headers X-Accel-Redirect; location / { client_max_body_size 200k; ${LIMITED} }`,
    );
    const sent = { method: 'PUT', body: 'x'.repeat(100_000) };
    expect(JSON.parse((await send(url, '/a%2Fb//c?d', sent)).body)).toMatchObject({ ...sent, url: '/a%2Fb//c?d' });
    const tooLarge = { method: 'PUT', 'transfer-encoding': 'chunked', body: 'x'.repeat(210_000) };
    expect((await send(url, '/', tooLarge)).status).toBe(413);
  });

  test('serves a URL with unescaped UTF-8, and counts it as the escaped one', async () => {
    const url = await site(
      `location / { ${LIMITED.replace(' api;', ' own;')} } location @own { return 200; }`,
      '',
      'query:user',
    );
    const raw = `/?user=${Buffer.from('é').toString('latin1')}`;
    expect(await statusesOf(url, [raw, '/?user=%C3%A9', raw, '/?user=e'])).toEqual([200, 200, 429, 200]);
  });

  test.each([
    ['try_files', () => 'try_files $uri /last;'],
    ['error_page', () => 'error_page 404 = /last; return 404;'],
    ["the API's X-Accel-Redirect", (api) => `proxy_pass ${api};`],
  ])('counts a request once when %s leads it into another limited location', async (_, onward) => {
    const api = await serve((_, response) => response.writeHead(200, { 'X-Accel-Redirect': '/last' }).end());
    const named = (name, rest) => `location @${name} { include ${SNIPPETS}/ratepact-allowed.conf; ${rest} }`;
    const url = await site(
      `location / { ${LIMITED.replace(' api;', ' first;')} } ${named('first', onward(api))}
       location /last { ${LIMITED.replace(' api;', ' last;')} } ${named('last', 'return 200 last;')}`,
      `include ${SNIPPETS}/ratepact-headers.conf;`,
    );
    expect(await send(url)).toMatchObject({ body: 'last', headers: { 'ratelimit-remaining': '1' } });
    expect(await statusesOf(url, ['/', '/'])).toEqual([200, 429]);
  });

  test.each(['auth_request', 'mirror'])(
    'counts and routes a request as it is when its %s asks in another limited location',
    async (directive) => {
      const allowed = `include ${SNIPPETS}/ratepact-allowed.conf;`;
      const who = await serve(({ headers }, response) => response.writeHead(headers.stranger ? 401 : 204).end());
      const url = await site(
        `location / { ${directive} /who; ${LIMITED.replace(' api;', ' own;')} } location @own { ${allowed} return 200 own; }
         location /who { ${LIMITED.replace(' api;', ' who;')} } location @who { ${allowed} proxy_pass ${who}; }`,
        `include ${SNIPPETS}/ratepact-headers.conf;`,
      );
      if (directive === 'auth_request') expect(await statusesOf(url, [{ stranger: '1' }])).toEqual([401]);
      expect(await send(url)).toMatchObject({ body: 'own', headers: { 'ratelimit-remaining': '1' } });
      expect(await statusesOf(url, ['/who', '/', '/who'])).toEqual([204, 429, 429]);
    },
  );

  test('shows the limit headers from a named location that has headers of its own', async () => {
    const both = `include ${SNIPPETS}/ratepact-allowed.conf; include ${SNIPPETS}/ratepact-headers.conf;`;
    const url = await site(
      `location / { ${LIMITED.replace(' api;', ' own;')} } location @own { ${both} add_header Own 1; return 200; }`,
    );
    expect((await send(url)).headers).toMatchObject({ own: '1', 'ratelimit-remaining': '1' });
  });

  test('counts a request that was redirected before it was asked about, or only claims to have been', async () => {
    const url = await site(`location /private { deny all; error_page 403 = /; ${LIMITED} } location / { ${LIMITED} }`);
    const claim = { 'ratepact-upstream-status': '299', 'ratepact-request-length': '0', 'x-envoy-internal': 'true' };
    expect(await statusesOf(url, ['/private', claim, claim])).toEqual([200, 200, 429]);
  });

  test('counts a request that a proxy further out has described in another way', async () => {
    const url = await site(`location / { ${LIMITED} }`);
    const outer = { 'x-original-uri': '/v1/', 'x-original-method': 'PUT', 'x-original-url': 'https://edge.test/v1/' };
    expect(await statusesOf(url, times(3, outer))).toEqual([200, 200, 429]);
  });

  test('answers HEAD without a body, refused or not', async () => {
    const url = await site(`location / { ${LIMITED} }`);
    expect(await statusesOf(url, [...times(3, { method: 'HEAD' }), '/'])).toEqual([200, 200, 429, 429]);
  });

  test.each([
    ['in a server block', LIMITED],
    ['beside another proxy_pass', `location / { ${LIMITED} proxy_pass http://127.0.0.1:1; }`],
    ['without a location to go on to', `location / { include ${SNIPPETS}/ratepact.conf; }`],
  ])('%s keeps NGINX from starting', async (_, inServer) => {
    await expect(site(inServer)).rejects.toThrow('NGINX did not start');
  });
});

test('by default, NGINX passes a crowd of new keys from one address but no flood of them', async () => {
  const url = await site(`location / { ${LIMITED} }`, '', 'header:key');
  const statuses = await statusesOf(
    url,
    times(1300, (at) => ({ key: `key-${at}` })),
  );
  expect(statuses.indexOf(429)).toBeGreaterThanOrEqual(1000);
}, 60_000);
