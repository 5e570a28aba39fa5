import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import http from 'node:http';
import net from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { WebSocket, WebSocketServer } from 'ws';
import { freePort } from '../support/ports.mjs';
import { serve } from '../support/serve.js';
import { connect, echo, eventually, gatewayFor, jsonIn, sendRaw, statusOf } from './setup.js';

const oneAtOnce = { rules: [{ limit: { concurrency: 1 } }] };
const MEBIBYTE = Buffer.alloc(2 ** 20);

describe('limits', () => {
  test('1,000 concurrent calls admit exactly the limit, and only those reach the API', async () => {
    let reached = 0;
    const { url } = await gatewayFor((_, response) => response.end(`${++reached}`), { rules: [{ limit: '100/h' }] });
    const answers = await Promise.all(Array.from({ length: 1000 }, () => sendRaw(url, 'GET /')));
    const count = (status) => answers.filter((answer) => answer.startsWith(`HTTP/1.1 ${status}`)).length;
    expect([count(200), count(429), reached]).toEqual([100, 900, 100]);
  });

  test('a refusal repeats the CORS headers that the API gave that origin, and no other', async () => {
    const cors = { 'Access-Control-Allow-Origin': 'https://app.test', 'Access-Control-Expose-Headers': 'ETag' };
    const { url } = await gatewayFor((_, response) => response.writeHead(200, cors).end(), '1/h');
    const from = async (origin) => (await fetch(url, { headers: { origin } })).headers;
    expect((await from('https://app.test')).get('access-control-expose-headers')).toMatch(/Retry-After.*ETag/);
    const refused = await from('https://app.test');
    expect(refused.has('retry-after') && refused.get('access-control-allow-origin')).toBe('https://app.test');
    expect((await from('https://other.test')).has('access-control-allow-origin')).toBe(false);
  });

  test("the gateway's limit headers replace the API's own, unless the API refuses", async () => {
    const { url } = await gatewayFor((request, response) =>
      response.writeHead(Number(request.url.slice(1)), { 'ratelimit-remaining': '0' }).end(),
    );
    expect((await fetch(`${url}/200`)).headers.get('ratelimit-remaining')).toBe('999');
    expect((await fetch(`${url}/429`)).headers.get('ratelimit-remaining')).toBe('0');
  });

  test('a refused caller is not asked for its body; an allowed one is', async () => {
    const { url } = await gatewayFor(echo, '1/h');
    const head = 'POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n';
    const allowed = connect(url, head);
    await allowed.until(/100 Continue/);
    allowed.socket.write('hi');
    expect(jsonIn(await allowed.until(/}$/)).body).toBe('hi');
    expect(await connect(url, head).until(/}$/)).toMatch(/^HTTP\/1.1 429/);
  });

  test('a wait in the queue does not count towards the timeout', async () => {
    const rules = [{ limit: '1/800ms', queue: { size: 1, maxWait: '5s' } }];
    const { url } = await gatewayFor(echo, { rules }, { timeout: '500ms' });
    expect(await Promise.all([statusOf(url), statusOf(url)])).toEqual([200, 200]);
  });
});

describe('headers', () => {
  test('hop-by-hop headers are dropped both ways, and repeated ones are kept', async () => {
    const { url } = await gatewayFor((request, response) => {
      response.writeHead(200, 'Fine', ['Set-Cookie', 'a=1', 'Set-Cookie', 'b=2', 'Connection', 'X-Hop', 'X-Hop', '1']);
      echo(request, response);
    });
    const hops = ['Connection: X-Private', 'X-Private: 1', 'TE: trailers', 'Keep-Alive: 5', 'Proxy-Authorization: x'];
    const answer = await sendRaw(url, 'GET /', [...hops, 'X-Many: 1', 'X-Many: 2']);
    expect(answer).toMatch(/^HTTP\/1.1 200 Fine.*Set-Cookie: a=1\r\nSet-Cookie: b=2/s);
    expect(answer).not.toMatch(/x-hop|x-private|trailers|proxy-auth|"keep-alive":/i);
    expect(jsonIn(answer).rawHeaders.join()).toContain('X-Many,1,X-Many,2');
  });

  test('a key that Connection would hide from the upstream is refused', async () => {
    const { url } = await gatewayFor(echo, { rules: [{ by: 'header:x-key', limit: '9/h' }] });
    expect(await sendRaw(url, 'GET /', ['Connection: X-Key', 'X-Key: invented'])).toMatch(/^HTTP\/1.1 400/);
  });

  test('forwarding headers are believed only from a trusted proxy', async () => {
    const claims = ['X-Forwarded-For: 203.0.113.9', 'X-Forwarded-Proto: https', 'X-Real-IP: 203.0.113.9'];
    const seen = async (trustProxy) => {
      const { url } = await gatewayFor(echo, { trustProxy, rules: [{ limit: '9/h' }] });
      const { headers } = jsonIn(await sendRaw(url, 'GET /', claims));
      return ['forwarded-for', 'forwarded-proto', 'forwarded-host', 'real-ip'].map((name) => headers[`x-${name}`]);
    };
    expect(await seen(false)).toEqual(['127.0.0.1', 'http', 'api.test', undefined]);
    expect(await seen(1)).toEqual(['203.0.113.9, 127.0.0.1', 'https', 'api.test', '203.0.113.9']);
  });

  test.each(['CF-Connecting-IP', 'cf_connecting_ip'])(
    '%s as addressHeader is passed on only from a trusted proxy',
    async (name) => {
      const seen = async (trustProxy) => {
        const policy = { trustProxy, addressHeader: 'CF-Connecting-IP', rules: [{ limit: '9/h' }] };
        const { url } = await gatewayFor(echo, policy);
        return jsonIn(await sendRaw(url, 'GET /', [`${name}: 203.0.113.9`])).headers[name.toLowerCase()];
      };
      expect([await seen(['192.0.2.0/24']), await seen(1)]).toEqual([undefined, '203.0.113.9']);
    },
  );

  test.each(['Content-Length: 2\r\n', ''])('bytes beyond ASCII in a header pass unchanged (%j)', async (length) => {
    const header = 'Content-Disposition: attachment; filename="\xe2\x82\xac.txt"';
    const { url } = await gatewayFor(({ socket }) =>
      socket.end(`HTTP/1.1 200 OK\r\n${length}${header}\r\n\r\n\xff\xfe`, 'latin1'),
    );
    const answer = await sendRaw(url, 'GET /');
    expect(answer).toContain(header);
    expect(answer).toContain('\xff\xfe');
  });

  test('HEAD, 204, 304, early hints, compressed bodies and trailers pass', async () => {
    const { url } = await gatewayFor((request, response) => {
      response.writeEarlyHints({ link: '</a.css>; rel=preload' });
      if (request.url === '/trailer') {
        response.write('a');
        response.addTrailers({ 'X-Sum': '7' });
        return response.end();
      }
      const body = gzipSync('hello');
      response.writeHead(Number(request.url.slice(1)), { 'Content-Encoding': 'gzip', 'Content-Length': body.length });
      response.end(body);
    });
    expect(await (await fetch(`${url}/200`)).text()).toBe('hello');
    expect(await sendRaw(url, 'HEAD /200')).toMatch(/Content-Length: 25\r\n.*\r\n\r\n$/s);
    expect(await sendRaw(url, 'GET /304')).toMatch(/^HTTP\/1.1 304.*\r\n\r\n$/s);
    expect(await sendRaw(url, 'GET /204')).toMatch(/^HTTP\/1.1 204.*\r\n\r\n$/s);
    expect(await sendRaw(url, 'GET /trailer')).toMatch(/0\r\nX-Sum: 7\r\n\r\n$/);
  });

  test("a redirect to the API's own address leads through the gateway", async () => {
    const { url } = await gatewayFor((request, response) =>
      response.writeHead(302, { Location: `http://${request.headers.host}${request.url}` }).end(),
    );
    expect(await sendRaw(url, 'GET /next?a=1')).toContain('Location: /next?a=1\r\n');
    expect(await sendRaw(url, 'GET //other.test/')).toContain('Location: /other.test/\r\n');
  });
});

describe('targets', () => {
  test('only the upstream is contacted, whatever the request line or Host says', async () => {
    let strays = 0;
    const { host } = new URL(await serve((_, response) => response.end(`${++strays}`)));
    const { url, upstream } = await gatewayFor(echo);
    for (const [target, path] of [
      [`http://${host}/a?b`, '/a?b'],
      [`http://${host}?b`, '/?b'],
      [`//${host}/a`, `//${host}/a`],
      ['/a/../%2e//b', '/a/../%2e//b'],
    ]) {
      const answer = await connect(url, `GET ${target} HTTP/1.1\r\nHost: ${host}\r\nConnection: close\r\n\r\n`).closed;
      expect(jsonIn(answer)).toMatchObject({ url: path, headers: { host: new URL(upstream).host } });
    }
    expect(await sendRaw(url, `CONNECT ${host}`)).toBe('');
    expect(await sendRaw(url, `GET ftp://${host}/`)).toMatch(/^HTTP\/1.1 400/);
    expect(strays).toBe(0);
  });

  test("the upstream's path is put first, and cannot be left", async () => {
    const { url } = await gatewayFor(`${await serve(echo)}/v1/`);
    expect(jsonIn(await sendRaw(url, 'GET /a..b?c=/../')).url).toBe('/v1/a..b?c=/../');
    for (const path of ['/../admin', '/a/%2E%2e/%2e./admin', '/..;/admin', '/..%2fadmin']) {
      expect(await sendRaw(url, `GET ${path}`)).toMatch(/^HTTP\/1.1 400/);
    }
  });

  test('an upgrade to anything but a WebSocket is served as plain HTTP', async () => {
    const { url } = await gatewayFor(echo);
    const head =
      'POST / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nContent-Length: 2';
    const { headers, body } = jsonIn(await connect(url, `${head}\r\n\r\nhi`).until(/}$/));
    expect([headers.upgrade, body]).toEqual([undefined, 'hi']);
  });

  test('pipelined requests are answered in order, over one kept connection to the API', async () => {
    const ports = new Set();
    const { url } = await gatewayFor((request, response) => {
      ports.add(request.socket.remotePort);
      response.end(`<${request.url}>`);
    });
    const { until } = connect(url, [1, 2, 3].map((page) => `GET /${page} HTTP/1.1\r\nHost: a\r\n\r\n`).join(''));
    expect((await until(/<\/3>/)).match(/<.*?>/g)).toEqual(['</1>', '</2>', '</3>']);
    expect(ports.size).toBe(1);
  });
});

describe('streams', () => {
  test('10 MB pass both ways at once, unchanged', async () => {
    const { url } = await gatewayFor((request, response) => request.pipe(response));
    const body = randomBytes(10_000_000);
    const hash = (bytes) => createHash('sha256').update(bytes).digest('hex');
    expect(hash(Buffer.from(await (await fetch(url, { method: 'PUT', body })).arrayBuffer()))).toBe(hash(body));
  });

  /** Writes until the stream has stayed full for a while, and returns the mebibytes written. */
  async function fill(stream) {
    let written = 0;
    while (++written < 300) {
      if (!stream.write(MEBIBYTE) && !(await Promise.race([once(stream, 'drain'), sleep(200)]))) break;
    }
    return written;
  }

  test('a reader that stops holds the writer back, in either direction', async () => {
    let downloaded: Promise<number>;
    const { url } = await gatewayFor((request, response) => {
      if (request.method === 'GET') downloaded = fill(response);
    });
    connect(url, 'GET / HTTP/1.1\r\nHost: a\r\n\r\n').socket.pause();
    const upload = connect(url, `PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: ${2 ** 30}\r\n\r\n`);
    expect(await fill(upload.socket)).toBeLessThan(100);
    await eventually(() => expect(downloaded).toBeDefined());
    expect(await downloaded).toBeLessThan(100);
  });

  test('server-sent events arrive one by one, and may be silent for longer than the timeout', async () => {
    let events: http.ServerResponse;
    const api = (_, response) => {
      events = response.writeHead(200, { 'Content-Type': 'text/event-stream' });
      events.flushHeaders();
    };
    const { url } = await gatewayFor(api, undefined, { timeout: '400ms' });
    const { until } = connect(url, 'GET / HTTP/1.1\r\nHost: a\r\n\r\n');
    await until(/\r\n\r\n/);
    await sleep(600);
    events.write('data: one\n\n');
    expect(await until(/data: one/)).toContain('RateLimit-Remaining: 999');
  });

  test('a WebSocket passes, holds its slot while open, and is refused with a 429', async () => {
    const server = http.createServer();
    new WebSocketServer({ server }).on('connection', (socket) => {
      socket.send('hello');
      socket.on('message', (message) => socket.send(message));
    });
    const { url } = await gatewayFor(server, oneAtOnce);
    const open = () => new WebSocket(url.replace('http', 'ws'), 'chat');
    const first = open();
    expect(`${(await once(first, 'message'))[0]}`).toBe('hello');
    first.send(MEBIBYTE);
    expect([(await once(first, 'message'))[0].length, first.protocol]).toEqual([MEBIBYTE.length, 'chat']);
    await expect(once(open(), 'open')).rejects.toThrow('429');
    first.terminate();
    await eventually(async () => {
      const next = open();
      await once(next, 'open');
      next.close();
    });
  });

  test("a handshake that the API declines gets the API's whole answer", async () => {
    const { url } = await gatewayFor((_, response) =>
      response.writeHead(403, { 'Content-Length': 2 ** 20 }).end(MEBIBYTE),
    );
    const answer = await sendRaw(url, 'GET /', ['Connection: Upgrade', 'Upgrade: websocket']);
    expect([answer.slice(0, 12), answer.split('\r\n\r\n')[1].length]).toEqual(['HTTP/1.1 403', 2 ** 20]);
  });

  test('an answer that comes before the upload has ended reaches the caller', async () => {
    const { url } = await gatewayFor((_, response) => response.writeHead(413).end('no'));
    const { socket, until } = connect(url, `PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: ${2 ** 20 + 1}\r\n\r\n.`);
    await until(/413/);
    socket.write(MEBIBYTE);
    socket.write('GET / HTTP/1.1\r\nHost: a\r\n\r\n');
    await until(/413.*413/s);
  });
});

describe('failures', () => {
  test('an API that is down gives a 502 that does not name it, and frees the slot', async () => {
    const port = await freePort();
    const { url, logged } = await gatewayFor(`http://127.0.0.1:${port}`, oneAtOnce);
    for (const init of [{}, { method: 'POST', body: MEBIBYTE }]) {
      const response = await fetch(url, init);
      expect([response.status, response.headers.get('content-type')]).toEqual([502, 'application/problem+json']);
      expect(await response.text()).not.toContain(`${port}`);
    }
    expect(logged).toHaveBeenCalledExactlyOnceWith(expect.stringContaining('ECONNREFUSED'));
  });

  test('silence gives a 504 from the API, a 408 from the caller, and a cut within an answer', async () => {
    const api = (request, response) => request.url === '/half' && response.write('half');
    const { url, gateway } = await gatewayFor(api, undefined, { timeout: '500ms' });
    const [slow, stalled, half] = await Promise.all([
      sendRaw(url, 'GET /'),
      sendRaw(url, 'PUT /', ['Content-Length: 9'], 'part'),
      sendRaw(url, 'GET /half'),
    ]);
    expect([slow.slice(9, 12), stalled.slice(9, 12), half.slice(-6)]).toEqual(['504', '408', 'half\r\n']);
    expect(gateway.status().upstream.failures).toEqual({ unreachable: 0, timeout: 1, 'cut-short': 1 });
  });

  test('an API that never finishes connecting gives one 504, and is not blamed when the caller leaves', async () => {
    let connections = 0;
    const mute = net
      .createServer(() => connections++)
      .listen(0, '127.0.0.1')
      .unref();
    await once(mute, 'listening');
    const { url, gateway } = await gatewayFor(`https://127.0.0.1:${mute.address().port}`, undefined, {
      timeout: '700ms',
    });
    const { socket } = connect(url, 'GET / HTTP/1.1\r\nHost: a\r\n\r\n');
    await eventually(() => expect(connections).toBe(1));
    socket.destroy();
    expect(await statusOf(url)).toBe(504);
    expect(gateway.status().upstream.failures).toEqual({ unreachable: 0, timeout: 1, 'cut-short': 0 });
  });

  test('an answer that the API breaks off is never passed on as whole', async () => {
    const { url } = await gatewayFor((_, response) => response.write('half', () => response.destroy()));
    await expect(fetch(url).then((response) => response.text())).rejects.toThrow();
  });

  test('nor if it has neither a length nor chunks, and ends with a reset', async () => {
    const sockets = [];
    const { url } = await gatewayFor(({ socket }) => {
      sockets.push(socket);
      socket.write('HTTP/1.1 200 OK\r\nconnection: close\r\n\r\nhalf');
    });
    const response = await fetch(url);
    sockets[0].resetAndDestroy();
    await expect(response.text()).rejects.toThrow();
  });

  test('nor to a caller of HTTP/1.0, such as NGINX, for which a close would end it', async () => {
    const held = [];
    const { url } = await gatewayFor((_, response) => held.push(response) && response.write('half'));
    const caller = net.connect(Number(new URL(url).port), '127.0.0.1');
    caller.write('GET / HTTP/1.0\r\nHost: a\r\n\r\n');
    caller.on('data', (chunk) => chunk.includes('half') && held[0].destroy());
    await expect(once(caller, 'end')).rejects.toMatchObject({ code: 'ECONNRESET' });
  });

  test('when a kept connection turns out to be closed, a GET is sent again and a POST is not', async () => {
    const used = new WeakSet();
    const { url } = await gatewayFor(({ socket }, response) => {
      if (used.has(socket)) return socket.destroy();
      used.add(socket);
      response.end();
    });
    expect([await statusOf(url), await statusOf(url), await statusOf(url, { method: 'POST' })]).toEqual([
      200, 200, 502,
    ]);
  });

  test.each([
    [200, 200],
    [401, 429],
  ])('a new key whose caller has left is judged by the late %i of the API', async (lateStatus, nextStatus) => {
    const held = [];
    const api = (request, response) => (request.url === '/' ? response.end() : held.push(response));
    const { url } = await gatewayFor(api, { rules: [{ by: 'header:key', limit: '9/h', badKeys: '1/h' }] });
    const { socket } = connect(url, 'GET /wait HTTP/1.1\r\nHost: a\r\nKey: first\r\n\r\n');
    await eventually(() => expect(held).toHaveLength(1));
    socket.destroy();
    await sleep(50);
    held[0].writeHead(lateStatus).end();
    expect(await statusOf(url, { headers: { key: 'second' } })).toBe(nextStatus);
  });

  describe.each([
    ['while it waits', 'GET /wait HTTP/1.1\r\nHost: a\r\n\r\n'],
    ['after announcing a body for a GET', 'GET /wait HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\npart'],
    ['with more requests in line', 'GET /wait HTTP/1.1\r\nHost: a\r\n\r\n'.repeat(3)],
    ['within a handshake', 'GET /wait HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n'],
  ])('a caller that leaves %s', (_, text) => {
    async function left(policy, flags?) {
      const held = [];
      const api = (request, response) => (request.url === '/' ? response.end() : held.push(response));
      const { url, gateway } = await gatewayFor(api, policy, flags);
      const { socket } = connect(url, text);
      await eventually(() => expect(held).toHaveLength(1));
      const closed = once(held[0], 'close');
      socket.destroy();
      return { url, gateway, response: held[0], closed };
    }

    test('is noticed by the API', async () => {
      const { gateway, closed } = await left({ rules: [{ limit: '9/h' }] });
      await closed;
      expect(Object.values(gateway.status().upstream.failures)).toEqual([0, 0, 0]);
    });

    test('keeps its slot until the API answers', async () => {
      const { url, response } = await left(oneAtOnce);
      await sleep(50);
      expect(await statusOf(url)).toBe(429);
      response.end();
      await eventually(async () => expect(await statusOf(url)).toBe(200));
    });

    test('keeps its slot until the timeout', async () => {
      const { url, closed } = await left(oneAtOnce, { timeout: '500ms' });
      await closed;
      await eventually(async () => expect(await statusOf(url)).toBe(200));
    });
  });

  describe.each([
    ['of a stated length', 'Content-Length: 9\r\n\r\npart'],
    ['in chunks', 'Transfer-Encoding: chunked\r\n\r\n4\r\npart\r\n'],
  ])('a cancelled upload %s', (_, rest) => {
    const upload = `PUT /wait HTTP/1.1\r\nHost: a\r\n${rest}`;

    test.each([[oneAtOnce], [{ rules: [{ limit: '9/h' }] }]])('fails for an API that reads it (%j)', async (policy) => {
      const held = [];
      const api = (request, response) => (request.url === '/' ? response.end() : held.push(request.resume()));
      const { url, gateway } = await gatewayFor(api, policy);
      const { socket } = connect(url, upload);
      await eventually(() => expect(held).toHaveLength(1));
      socket.destroy();
      await expect(once(held[0], 'end')).rejects.toThrow('aborted');
      await eventually(async () => expect(await statusOf(url)).toBe(200));
      expect(Object.values(gateway.status().upstream.failures)).toEqual([0, 0, 0]);
    });

    test.each([
      ['answers', (socket) => socket.write('HTTP/1.1 204 No Content\r\n\r\n')],
      ['closes', (socket) => socket.destroy()],
    ])('keeps its slot until an API that works on %s', async (_, finish) => {
      const held = [];
      const api = (request, response) => {
        if (request.url === '/') return response.end();
        // Node would close the connection itself when the other side ends it.
        held.push(request.socket.removeAllListeners('end'));
      };
      const { url } = await gatewayFor(api, oneAtOnce);
      const { socket } = connect(url, upload);
      await eventually(() => expect(held).toHaveLength(1));
      socket.destroy();
      await once(held[0], 'end');
      expect(await statusOf(url)).toBe(429);
      finish(held[0]);
      await eventually(async () => expect(await statusOf(url)).toBe(200));
    });
  });

  test('a caller that leaves within the answer is noticed by the API, and frees its slot', async () => {
    const held = [];
    const api = (request, response) =>
      request.url === '/' ? response.end() : held.push(response) && response.write('more');
    const { url } = await gatewayFor(api, oneAtOnce);
    const { socket, until } = connect(url, 'GET /stream HTTP/1.1\r\nHost: a\r\n\r\n');
    await until(/more/);
    socket.destroy();
    await once(held[0], 'close');
    expect(await statusOf(url)).toBe(200);
  });
});
