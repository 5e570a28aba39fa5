import { describe, expect, it } from 'vitest';
import { parseRoutes } from './route.js';
import { RouteMatcher } from './route-matcher.js';

function fits(pattern, request) {
  const [method, target] = request.split(' ');
  return new RouteMatcher([{ routes: parseRoutes(pattern, 'match') }]).match(method, target).length === 1;
}

describe('a route', () => {
  it.each([
    [undefined, 'OPTIONS *'],
    ['/', 'GET /?a=1'],
    ['/api/*', 'GET /api'],
    ['/api/*', 'GET /api/a/b'],
    ['/api*', 'GET /apiary'],
    ['/files/*.pdf', 'GET /files/a/b.PDF'],
    ['/a/*/z', 'GET /a/b/c/z'],
    ['/users/:id', 'GET /users/7/'],
    ['/users/:id.json', 'GET /users/7.json'],
    ['/@:user', 'GET /@ann'],
    ['/v:version/login', 'POST /v2/login'],
    ['/things:batchGet', 'POST /things:batchget'],
    ['get /Search/', 'HEAD /search'],
    ['PATCH /a', 'patch /a'],
    ['/café', 'GET /CAF%C3%89'],
    ['/café', 'GET /caf\xc3\xa9'],
    [['/a', 'POST /b'], 'POST /b'],
  ])('%s fits %s', (pattern, request) => expect(fits(pattern, request)).toBe(true));

  it.each([
    ['/', 'GET /a'],
    ['/api/*', 'GET /apiary'],
    ['/login', 'GET /login/x'],
    ['/login', 'GET /x?/login'],
    ['/login', 'GET /x%3F/login'],
    ['/users/:id', 'GET /users'],
    ['/users/:id', 'GET /users/7/posts'],
    ['/things:batchGet', 'POST /things:other'],
    ['POST /login', 'GET /login'],
    ['HEAD /a', 'GET /a'],
  ])('%s does not fit %s', (pattern, request) => expect(fits(pattern, request)).toBe(false));

  it.each([
    ...['/LOGIN', '/login/', '/%6Cogin', '/login?x=1', '/login#x', '//login', '/login//', '/./login', '/a/../login'],
    ...[
      '/a/%2e%2E/login',
      '/a%2F..%2Flogin',
      '/a\\..\\login',
      '/login;x',
      '/login;x/y',
      '/a/..;/login',
      '/%zz/../%6cogin',
    ],
    ...['http://example.com/login', 'HTTP://example.com:80/login?x', '//example.com/login', '/\\example.com/login'],
  ])('sees /login in %s', (target) => expect(fits('/login', `POST ${target}`)).toBe(true));

  it.each([
    ['/files/:name', '/files/a%2Fb'],
    ['/files/:name', '/files/..'],
    ['/api/*', '/api/../other'],
    ['/users/:id/export', '/users//export'],
  ])('%s also fits %s, which some routers do not normalise', (pattern, target) => {
    expect(fits(pattern, `GET ${target}`)).toBe(true);
  });

  it.each([
    ['login', /use a path/],
    ['PSOT /login', /did you mean "POST"/],
    ['/users/{id}', /use :name/],
    ['/api/*splat', /"\*splat" has no meaning/],
    ['/api/.*', /"\/\.\*" has no meaning/],
    ['/search?q=1', /"\?" has no meaning/],
    [[], /at least one/],
    [['/a', 7], /match\[1\] 7/],
  ])('refuses %j', (pattern, message) => expect(() => parseRoutes(pattern, 'match')).toThrow(message));
});

it('finds all matching items once each, in their order', () => {
  const items = [['/a/b', '/a/*'], '/c', undefined, 'GET /a/:x'].map((match) => ({
    routes: parseRoutes(match, 'match'),
  }));
  const matcher = new RouteMatcher(items);
  for (const target of ['/a/b', '/a//b']) expect(matcher.match('GET', target)).toEqual([items[0], items[2], items[3]]);
});
