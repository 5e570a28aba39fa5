import Fastify from 'fastify';
import { describe, expect, test } from 'vitest';
import { logLine, logReader, repeat, START, scratchFiles } from '../../../../test/support/logs.js';

const read = logReader(scratchFiles());
const ONE = '0 192.0.2.1 GET /a 200';
const ISO = '2027-01-13T10:00:00Z';
const ID = '0b1c2d3e-0000-4000-8000-00000000000';
const haproxy = (client, rest = '200 5 - - ---- 2/1/0/0/0 0/0') =>
  `${client} [13/Jan/2027:10:00:00.000] web~ api/10.0.0.2 0/0/1/-1/+21 ${rest} "GET /a HTTP/1.1"`;

describe('any line with a time, an address and a request', () => {
  test.each([
    ['HAProxy', `Jan 13 10:00:00 10.0.0.9 haproxy[7]: ${haproxy('192.0.2.1:50123')}`],
    ['HAProxy with captured headers', haproxy('192.0.2.1:50123', '200 5 - - ---- 1/1/0/0/0 0/0 {198.51.100.9|404} {}')],
    ['HAProxy on a socket for both IP versions', haproxy('::ffff:192.0.2.1:50123'), '0 ::ffff:192.0.2.1 GET /a 200'],
    ['HAProxy and IPv6', haproxy('2001:db8::1:50123'), '0 2001:db8::1 GET /a 200'],
    [
      'Heroku',
      '2027-01-13T10:00:00.000000+00:00 heroku[router]: at=error code=H12 desc="GET /x" method=GET path="/a" fwd="198.51.100.9,192.0.2.1" status=200',
    ],
    ['logfmt', `level=info ts=${ISO} time=0.2 caller=main.go:4 ip=192.0.2.1 method=GET uri=/a status=200`],
    ['Rails', 'Started GET "/a" for ::1 at 2027-01-13 11:00:00 +0100', '0 ::1 GET /a 0'],
    [
      "Rails behind Ruby's logger",
      'I, [2027-01-13T11:00:00.000000 #7]  INFO -- : Started GET "/a" for 192.0.2.1 at 2027-01-13 11:00:00 +0100',
      '0 192.0.2.1 GET /a 0',
    ],
    [
      'uWSGI',
      '[pid: 7|app: 0|req: 1/1] 192.0.2.1 () {38 vars in 404 bytes} [Wed Jan 13 10:00:00 2027] GET /a => generated 301 bytes in 500 msecs (HTTP/1.1 200)',
    ],
    [
      'S3',
      'ab12 files [13/Jan/2027:10:00:00 +0000] 192.0.2.1 arn:aws:iam::1:user/ann R1 REST.GET.OBJECT a "GET /a HTTP/1.1" 200 - 5 5 1 1 "-" "Chrome/1.2.3.4"',
    ],
    ['WSGI', '2027-01-13 10:00:00.000 7 INFO api.wsgi [req-1 u p] 192.0.2.1 "GET /a HTTP/1.1" status: 200 len: 404'],
    ['Uvicorn in a container', `${ISO} INFO:     192.0.2.1:50123 - "GET /a HTTP/1.1" 200 OK`],
    [
      'Gin, in colour',
      '[GIN] 2027/01/13 - 10:00:00 |\x1b[42m 200 \x1b[0m| 1.2ms | 192.0.2.1 |\x1b[44m GET \x1b[0m "/a"',
    ],
    ['a client after the time', 'INFO app [13/Jan/2027:10:00:00 +0000] 192.0.2.1 "GET /a HTTP/1.1" 200 5'],
    ["Docker's wrapper", JSON.stringify({ log: 'INFO: 192.0.2.1:50123 - "GET /a HTTP/1.1" 200 OK\n', time: ISO })],
    [
      "Caddy's console format",
      '2027/01/13 10:00:00.000\t\x1b[34mINFO\x1b[0m\thttp.log.access.log0\thandled request\t{"request": {"remote_ip": "192.0.2.1", "method": "GET", "uri": "/a"}, "status": 200}',
    ],
    [
      'express-winston',
      JSON.stringify({
        message: 'HTTP GET /a',
        meta: { req: { ip: '192.0.2.1', method: 'GET', url: '/a' }, res: { statusCode: 200 } },
        timestamp: ISO,
      }),
    ],
    ['LTSV', `time:${ISO}\thost:192.0.2.1\tforwardedfor:-\treq:GET /a HTTP/1.1\tstatus:200\tua:curl/8`],
    [
      'NGINX Proxy Manager',
      '[13/Jan/2027:10:00:00 +0000] - 502 200 - GET https a.example "/a" [Client 192.0.2.1] [Length 5] [Sent-to 10.0.0.2] "curl/8" "-"',
    ],
    ["CloudFront's real-time log", `${START / 1000}.000\t192.0.2.1\t0.001\t200\t404\tGET\thttps\ta.example\t/a\t57`],
    [
      'Istio, for a request that no proxy forwarded',
      `[${ISO}] "GET /a HTTP/1.1" 200 - via_upstream - "-" 0 5 3 1 "-" "curl/8" "id" "api" "10.0.0.2:80" inbound|80|| 127.0.0.6:41854 10.0.0.2:80 192.0.2.1:37652 - default`,
    ],
    [
      'Akamai',
      JSON.stringify({
        reqTimeSec: `${START / 1000}.000`,
        cliIP: '192.0.2.1',
        reqMethod: 'GET',
        reqPath: 'a',
        statusCode: '200',
      }),
    ],
    ['API Gateway', JSON.stringify({ ip: '192.0.2.1', requestTime: ISO, routeKey: 'GET /a', status: '200' })],
    ["systemd's journal", JSON.stringify({ _HOSTNAME: 'web', MESSAGE: logLine('192.0.2.1', 0, 'GET /a') })],
    [
      'Kong',
      JSON.stringify({
        ...{ route: { created_at: 1700000000, paths: ['/'] }, tries: [{ ip: '10.0.0.2' }], upstream_uri: '/b' },
        ...{ request: { method: 'GET', uri: '/a', url: 'http://h/a' }, response: { status: 200 } },
        ...{ client_ip: '192.0.2.1', started_at: START },
      }),
    ],
  ])('is read: %s', async (_, content, expected = ONE) => {
    expect(await read(content)).toMatchObject({ requests: [expected], skipped: 0 });
  });

  test.each([
    '2027/01/13 10:00:00 [error] 7#7: *1 open() failed, client: 192.0.2.1, server: h, request: "GET /a HTTP/1.1"',
    '[Wed Jan 13 10:00:00.1 2027] [core:error] [client 192.0.2.1:5] Invalid URI in request GET /a HTTP/1.1',
    `${ISO} INFO Net::Client calling GET http://10.0.0.2/a with version 1.2.3.4.5`,
    `${ISO} 192.0.2.1 connected`,
    `[${ISO}] "GET /a HTTP/1.1" 200 - 0 5 3 1 "-" "curl/8" "id" "10.0.0.1:8080" "10.0.0.2:80"`,
    '2027/01/13 10:00:00.000\tERROR\thttp.log.error\trefused\t{"request": {"remote_ip": "192.0.2.1", "method": "GET", "uri": "/a"}}',
  ])('is not: %s', (line) => expect(read(line)).rejects.toThrow('No request found'));

  test.each([
    ['10.0.0.1 (198.51.100.9, 192.0.2.1)', '198.51.100.9, 192.0.2.1,10.0.0.1'],
    ['10.0.0.1 (-)', '10.0.0.1'],
    ['192.0.2.1 10.0.0.1', '192.0.2.1,10.0.0.1'],
    ['192.0.2.1:443 10.0.0.1', '10.0.0.1'],
  ])('has its peer and forwarded addresses where Apache writes %s', async (start, chain) => {
    const chainIn = async (forwarded) => (await read(logLine(start, 0), { forwarded })).requests;
    expect([await chainIn(true), await chainIn(false)]).toEqual([[`0 ${chain} GET / 200`], ['0 10.0.0.1 GET / 200']]);
  });
});

describe('tables', () => {
  test.each([
    [
      'W3C with wide gaps',
      '#Fields:  date  time  c-ip cs-method cs-uri sc-status\n2027-01-13  10:00:00   192.0.2.1 GET /a 200',
    ],
    ['W3C with commas', `#Fields: date-time,client-ip,method,url,status\n${ISO},192.0.2.1,GET,/a,200`],
    [
      'Zeek',
      `#fields\tts\tid.orig_h\tid.resp_h\tmethod\turi\tstatus_code\n${START / 1000}\t192.0.2.1\t10.0.0.1\tGET\t/a\t200`,
    ],
    ['columns', `time                 ip         method path status\n${ISO} 192.0.2.1  GET    /a   200`],
    ['psql', ` time | ip | method | path | status\n------+----+---\n ${ISO} | 192.0.2.1 | GET | /a | 200\n(1 row)`],
    [
      "Azure's export",
      '"TimeGenerated [UTC]",CIp,CsMethod,CsUriStem,ScStatus\n"1/13/2027, 10:00:00.000 AM",192.0.2.1,GET,/a,200',
    ],
    [
      "Datadog's export",
      `Date,@network.client.ip,@http.method,@http.url_details.path,@http.status_code\n"${ISO}","""192.0.2.1""","""GET""","""/a""","200"`,
    ],
    [
      'names that mislead',
      `time,created_at,address,remote,method,path,status,code\n0.2,${ISO},1 High St,192.0.2.1,GET,/a,ok,200`,
    ],
  ])('reads %s', async (_, content) => {
    expect(await read(content)).toMatchObject({ requests: [ONE], skipped: 0 });
  });

  test("takes the day from W3C's directive, and follows it past midnight", async () => {
    const rows = ['23:59:58', '00:00:01', '23:59:59', '00:00:02'].map((time) => `${time} h`);
    const { requests } = await read(['#Date: 13-Jan-2027 23:00:00', '#Fields: time c-ip', ...rows]);
    expect(requests.map((text) => Number.parseInt(text, 10) / 1000 - 14 * 3600)).toEqual([-2, -1, 1, 2]);
  });

  test('takes no ids for addresses, unless told to', async () => {
    const content = ['time,ADDR', ...repeat(30, (index) => `${ISO},req-${index}`)];
    await expect(read(content)).rejects.toThrow('--field client=NAME');
    expect((await read(content, { fields: new Map([['client', 'ADDR']]) })).requests).toHaveLength(30);
  });
});

describe('a request that is logged on several lines counts once, with its status', () => {
  const pino = (pid, id, rest) =>
    JSON.stringify({ time: START, pid, req: { id, method: 'GET', url: '/a', remoteAddress: '192.0.2.1' }, ...rest });
  const completed = { res: { statusCode: 200 }, msg: 'request completed' };

  test('from pino-http, whose processes each count from 1', async () => {
    const lines = [
      { msg: 'asked', status: 404 },
      { msg: 'found', user: 'ann' },
      completed,
      { msg: 'tidied', status: 500 },
    ];
    const log = lines.flatMap((line) => [pino(7, 1, line), pino(8, 1, line), pino(7, 2, line)]);
    expect(await read(log, { keys: ['user'] })).toMatchObject({ requests: repeat(3, () => `${ONE} ann`), skipped: 0 });
  });

  test('but a repeated id on whole requests drops none', async () => {
    expect((await read(repeat(3, () => pino(7, 'same', completed)))).requests).toEqual([ONE, ONE, ONE]);
  });

  test('from Fastify itself, across a restart', async () => {
    const log = [];
    for (let start = 0; start < 2; start++) {
      const app = Fastify({ logger: { stream: { write: (line) => log.push(line) } } });
      app.get('/a', async (request) => {
        request.log.info('working');
        throw Object.assign(new Error('no'), { statusCode: request.query.status });
      });
      await Promise.all(['/a?status=401', '/a?status=500', '/b'].map((url) => app.inject(url)));
    }
    const { requests, skipped } = await read(log.join(''));
    const expected = ['/a?status=401 401', '/a?status=500 500', '/b 404'].flatMap((request) => [request, request]);
    expect([requests.map((text) => text.split('GET ')[1]).sort(), skipped]).toEqual([expected, 0]);
  });

  test("from Rails and Heroku's router", async () => {
    const started = (id) =>
      `${ISO} app[web.1]: [${ID}${id}] Started GET "/a" for 192.0.2.1 at 2027-01-13 10:00:00 +0000`;
    const { requests } = await read([
      ...[started(1), started(2), `[${ID}2] Completed 401 Unauthorized in 1ms`],
      `${ISO} heroku[router]: at=info method=GET path="/a" request_id=${ID}1 fwd="192.0.2.1" status=200`,
    ]);
    expect(requests).toEqual([ONE, ONE.replace('200', '401')]);
  });
});
