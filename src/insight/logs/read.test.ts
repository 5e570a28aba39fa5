import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { logLine, logReader, repeat, START, scratchFiles } from '../../../test/support/logs.js';

const save = scratchFiles();
const read = logReader(save);

const ONE = '0 192.0.2.1 GET /a 200';
const STAMP = '[13/Jan/2027:11:00:00 +0100] "GET /a HTTP/1.1" 200 5';
const ISO = '2027-01-13T10:00:00Z';
const CSV = `time,client_ip,method,path,status\n${ISO},192.0.2.1,GET,/a,200\n`;

const utf16 = (text) => Buffer.from(`\ufeff${text.replaceAll('\n', '\r\n')}`, 'utf16le');

describe('formats', () => {
  test.each([
    ['common', `192.0.2.1 - - ${STAMP}`],
    ['combined, cut off', `192.0.2.1 - ann ${STAMP} "-" "Mozil`],
    ['a virtual host', `example.com:443 192.0.2.1 - - ${STAMP}`],
    ['no ident', `192.0.2.1 - ${STAMP}`],
    ['an ident', `192.0.2.1 ann - ${STAMP}`],
    ['a virtual host and no ident', `example.com 192.0.2.1 - ${STAMP}`],
    ['a user with spaces', `192.0.2.1 - Ann Lee ${STAMP}`],
    ['a host before the request', '192.0.2.1 - - [13/Jan/2027:10:00:00 +0000] example.com "GET /a HTTP/1.1" 200 5'],
    ['ISO time', `192.0.2.1 - - [${ISO}] "GET /a" 200 5`],
    ['syslog', `Jan 13 10:00:00 web-1 nginx: 192.0.2.1 - - ${STAMP}`],
    ['no-break spaces', `192.0.2.1 - - ${STAMP}`.replaceAll(' ', '\u00a0')],
    ['Docker', JSON.stringify({ log: `192.0.2.1 - - ${STAMP}\n`, stream: 'stdout', time: '2030-01-01T00:00:00Z' })],
    [
      'Caddy',
      `{"ts":${START / 1000}.0001,"msg":"handled request","status":200,"request":{"remote_ip":"10.0.0.1",` +
        '"headers":{"X-Client-Ip":["198.51.100.9"],"Timestamp":["1"]},"client_ip":"192.0.2.1","method":"GET","uri":"/a"}}',
    ],
    [
      'Traefik',
      `{"ClientAddr":"10.0.0.1:5","ClientHost":"192.0.2.1","DownstreamStatus":200,"RequestAddr":"example.com",` +
        `"RequestMethod":"GET","RequestPath":"/a","StartUTC":"${ISO}","time":"2027-01-13T10:00:09Z"}`,
    ],
    [
      'Envoy JSON in a container',
      `${ISO} stdout F {"start_time":"${ISO}","downstream_remote_address":"192.0.2.1:5","method":"GET","path":"/a","response_code":200}`,
    ],
    [
      'Envoy text',
      `[${ISO}] "GET /a HTTP/2" 200 - 0 5 3 2 "198.51.100.9, 192.0.2.1" "curl" "id" "example.com" "10.0.0.1:80"`,
    ],
    [
      'NGINX JSON',
      '{"request_time":"0.004","time_local":"13/Jan/2027:10:00:00 +0000","remote_addr":"192.0.2.1","request":"GET /a HTTP/1.1","status":"200"}',
    ],
    [
      'IIS',
      '#Version: 1.0\n#Fields: date time s-ip cs-method cs-uri-stem c-ip sc-status\n2027-01-13 10:00:00 10.0.0.1 GET /a 192.0.2.1 200',
    ],
    [
      'CloudFront',
      '#Fields: date time c-ip cs-method cs(Host) cs-uri-stem sc-status\n2027-01-13\t10:00:00\t192.0.2.1\tGET\th\t/a\t200',
    ],
    ['CSV', CSV],
    ['TSV', CSV.replaceAll(',', '\t')],
    ['semicolons, a byte-order mark and CRLF', `\ufeff${CSV.replaceAll(',', ';').replaceAll('\n', '\r\n')};;;;\r\n`],
    ['CR, and a separator hint', `sep=,\n${CSV}`.replaceAll('\n', '\r')],
    [
      'quoted cells',
      `"Agent", "Client IP", "Timestamp (UTC)","Request",Status\n"a, ""b""\nc", "192.0.2.1", ${ISO},"GET /a HTTP/2",200.0`,
    ],
    ["a spreadsheet's day number", 'Date,Time,IP,Method,URL,Status\n46400,10:00:00,192.0.2.1,GET,/a,200'],
    ['gzip', gzipSync(CSV)],
    ['UTF-16, as Windows PowerShell writes it', utf16(`#TYPE Row\n${CSV.replace(/[^,\n]+/g, '"$&"')}`)],
    ['big-endian UTF-16', utf16(CSV).swap16()],
    ['gzipped UTF-16', gzipSync(utf16(`192.0.2.1 - - ${STAMP}`))],
  ])('reads %s', async (_, content) => {
    expect(await read(content)).toMatchObject({ requests: [ONE], skipped: 0 });
  });

  test('reads both kinds of AWS load balancer, by the time that a request arrived', async () => {
    const middle = '10.0.0.1:80 0.0 0.1 0.0 200 200 0 5 "GET http://example.com:80/a HTTP/1.1" "curl 8" - -';
    const { requests } = await read([
      `2027-01-13T10:00:01.000000Z my-elb 192.0.2.1:2817 ${middle}`,
      `h2 2027-01-13T10:00:09.000000Z app/my/1 2001:db8::1:2817 ${middle} arn "Root=1-2" "-" "-" 0 ${ISO} "forward"`,
    ]);
    expect(requests).toEqual([
      '0 2001:db8::1 GET http://example.com:80/a 200',
      '1000 192.0.2.1 GET http://example.com:80/a 200',
    ]);
  });

  test.each(['data.who', 'who'])('takes a field inside a wrapper by the name %s', async (name) => {
    const content = JSON.stringify({ time: ISO, data: { who: '192.0.2.1', path: '/a' } });
    expect((await read(content, { fields: new Map([['client', name]]) })).requests).toEqual(['0 192.0.2.1  /a 0']);
  });

  test('takes fields by the names given, and refuses a name that no line has', async () => {
    const content = `seen,who,where\n${ISO},192.0.2.1,/a`;
    const fields = new Map(Object.entries({ time: 'seen', client: 'who', path: 'where' }));
    await expect(read(content)).rejects.toThrow(/Line 1 .*seen,who,where.*--field time=NAME/s);
    expect((await read(content, { fields })).requests).toEqual(['0 192.0.2.1  /a 0']);
    await expect(read(content, { fields: fields.set('status', 'cod') })).rejects.toThrow('no field called "cod"');
    await expect(read(content, { fields: new Map([['clint', 'who']]) })).rejects.toThrow('did you mean "client"');
  });

  test.each([
    ['header:x-api-key', `{"time":"${ISO}","ip":"192.0.2.1","request":{"headers":{"X-Api-Key":["k1"]}}}`],
    ['header:x-api-key', `time,api_key\n${ISO},k1`],
    ['header:x-api-key', `192.0.2.1 - - ${STAMP} "-" "curl" rt=0.1 api_key="k1"`],
    ['header:authorization', `192.0.2.1 - k1 ${STAMP}`],
    ['header:user-agent', `192.0.2.1 - - ${STAMP} "-" "k1"`],
    ['query:token', logLine('192.0.2.1', 0, 'GET /a?x=1&token=k%31')],
    ['query:token', `#Fields: date time c-ip cs-uri-stem cs-uri-query\n2027-01-13 10:00:00 192.0.2.1 /a token=k1`],
  ])('finds %s in %s', async (key, content) => {
    expect((await read(content, { keys: [key] })).requests[0]).toMatch(/ k1$/);
  });

  test('keeps forwarded addresses when asked', async () => {
    const { requests } = await read(logLine('10.0.0.1', 0, 'GET /a', 200, ' "192.0.2.1"'), { forwarded: true });
    expect(requests).toEqual(['0 192.0.2.1,10.0.0.1 GET /a 200']);
  });
});

describe('times', () => {
  const timesIn = async (times, options) =>
    (await read(['time;ip', ...times.map((time) => `${time};h`)], options)).requests.map((text) =>
      Number.parseInt(text, 10),
    );

  test.each([
    ...['2027-01-13 10:00', '2027/01/13 10:00:00,000', '2027-01-13T15:30:00+05:30', '2027-01-13 05:00:00 -0500 EST'],
    ...[
      '13.01.2027 10:00:00',
      '13/01/2027 10:00:00',
      '1/13/27 10:00 AM',
      '13-Jan-2027 11:00:00 CET',
      '20270113T100000Z',
    ],
    ...[
      'Wed, 13 Jan 2027 10:00:00 GMT',
      'Wed Jan 13 10:00:00 2027',
      'January 13, 2027 at 10:00:00 AM',
      '46400.41666666667',
    ],
    ...[
      'Wed Jan 13 2027 11:00:00 GMT+0100 (Central European Time)',
      START / 1000,
      START,
      `${START}000`,
      `${START}000000`,
    ],
  ])('reads %s', async (time) => expect(await timesIn([time])).toEqual([0]));

  test('keeps milliseconds, and reads the hours after noon and midnight', async () => {
    const times = ['2027-01-13 12:00:00 AM', '2027-01-13 10:00:07.25', '2027-01-13 12:00:01 PM'];
    expect(await timesIn(times)).toEqual([-36e6, 7250, 7_201_000]);
  });

  test.each(['2027-02-30 10:00', '2027-01-13', '2027-01-13 25:00', '2027-01-13 10:00 IST', '0.25'])(
    'skips %s',
    async (time) => expect(await timesIn([ISO, time])).toEqual([0]),
  );

  test('never guesses whether the day or the month is first', async () => {
    await expect(timesIn(['01/12/2027 10:00'])).rejects.toThrow(/"01\/12\/2027 10:00".*--dates/);
    expect(await timesIn(['01/12/2027 10:00'], { dateOrder: 'month-first' })).toEqual([-864e5]);
    expect(await timesIn([ISO, '01/12/2027 10:00', '01/14/2027 10:00'])).toEqual([-864e5, 0, 864e5]);
    await expect(timesIn(['14/01/2027 10:00', '01/14/2027 10:00'])).rejects.toThrow('same order');
  });

  test('sorts the lines of all files', async () => {
    const seconds = repeat(3000, (index) => (index * 7919) % 3000).map((step) => step * 40_000);
    const lines = seconds.map((second) => logLine('h', second));
    const { requests } = await read('', {
      files: [save(lines.slice(1000)), save(gzipSync(lines.slice(0, 1000).join('\r\n')))],
    });
    expect(requests).toEqual(repeat(3000, (step) => `${step * 4e7} h GET / 200`));
  });
});

describe('lines that are not requests', () => {
  test('are counted, and shown without credentials', async () => {
    const { requests, skipped, skippedExamples } = await read([
      'Access report',
      '',
      `192.0.2.1 - - ${STAMP}`,
      '192.0.2.1 - - [13/Jan/2027:10:00:00 +0000] "-" 408 0',
      `{"ts":"${ISO}","remote_ip":"192.0.2.1","msg":"failed","X-Api-Key":["hunter"]}`,
      '[error] sk_live_4eC39 for GET /a?pass=hunter Authorization: Bearer hunter',
      ...repeat(5, () => 'more'),
    ]);
    expect([requests, skipped]).toEqual([[ONE], 9]);
    expect(skippedExamples.map(({ line }) => line)).toEqual([1, 4, 5, 6, 7]);
    expect(skippedExamples[0].text).toBe('Access report');
    expect(JSON.stringify(skippedExamples)).not.toMatch(/hunter|sk_live/);
  });

  test('include a line over 1 MB', async () => {
    const long = (length) => logLine('192.0.2.1', 0, 'GET /a', 200, ' ').padEnd(length, 'x');
    const { requests, skippedExamples } = await read([long(2 ** 20), long(2 ** 20 + 1), long(5e6), long(0)]);
    expect(requests).toEqual([ONE, ONE]);
    expect(skippedExamples).toMatchObject([2, 3].map((line) => ({ line, reason: 'over 1 MB long' })));
  });

  test('never swallow the rows after a quote that was left open', async () => {
    const { requests, skipped } = await read(
      `Title\n${CSV}${ISO},192.0.2.1,GET,/a,200,"cut\n${ISO},192.0.2.1,GET,/a,200\n${ISO},192.0`,
    );
    expect([requests, skipped]).toEqual([[ONE, ONE, ONE], 2]);
  });
});

test('names the file that cannot be read', async () => {
  await expect(read('', { files: ['absent.log'] })).rejects.toThrow('Cannot read absent.log: no such file');
  await expect(read(gzipSync(CSV).subarray(0, 40))).rejects.toThrow(/\.log: its gzip data is damaged/);
  await expect(read('')).rejects.toThrow(/No request found.*Expected/s);
});
