import { readFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { describe, expect, test } from 'vitest';
import { digest } from '../src/core/digest.js';
import { advise } from '../src/insight/advise/advise.js';
import { replay } from '../src/insight/replay/replay.js';
import { comparisonSection } from '../src/insight/report/sections.js';
import { clientsSection, refusalLine, sourceLine } from '../src/insight/report/wording.js';
import { manualClock } from '../src/testing/manual-clock.js';
import { launchBrowser } from './support/browser.mjs';
import { runCli, startGateway } from './support/cli.mjs';
import { logLine, repeat, START, scratchFiles } from './support/logs.js';

const save = scratchFiles();
const over = (lines) => ({ files: [save(lines)], top: 10, createClock: manualClock });
const advised = (lines, options) => advise({ ...over(lines), by: 'ip', headroom: 2, ...options });
const replayed = (policy, lines, options) => replay(policy, { ...over(lines), ...options });
const shuffled = (lines) => lines.map((_, index) => lines[(index * 7919) % lines.length]);

/** Forty clients with 1 to 40 requests a minute, and a scraper with 600. */
const ORDINARY = repeat(40, (client) =>
  repeat(client + 1, (index) => logLine(`192.0.2.${client}`, 30 + index, `GET /users/${index}`)),
);
const TRAFFIC = [
  ...ORDINARY,
  ...repeat(600, (index) => logLine('198.51.100.9', 30 + Math.floor(index / 10), 'GET /search?q=1')),
];

describe('advise', () => {
  test('proposes limits above the ordinary clients, and names who would be refused', async () => {
    const advice = await advised(TRAFFIC);
    expect(advice).toMatchObject({
      requests: 1420,
      clients: 41,
      skipped: 0,
      outliers: 1,
      limits: ['3/s', '80/min'],
      refused: 520,
    });
    expect(advice.mostRefused).toMatchObject([{ client: '198.51.100.9', allowed: 80, refused: 520 }]);
    // Both straddle a minute of the clock.
    expect(advice.heaviestClients.slice(0, 2)).toEqual([
      { client: '198.51.100.9', requests: 600, peak: { second: 10, minute: 600, day: 600 }, outlier: true },
      { client: '192.0.2.39', requests: 40, peak: { second: 1, minute: 40, day: 40 }, outlier: false },
    ]);
    expect(advice.endpoints).toMatchObject([
      { endpoint: 'GET /users/:id', requests: 820, clients: 40, peak: { minute: 40 } },
      { endpoint: 'GET /search', requests: 600, clients: 1 },
    ]);
    expect(advice.windows[2]).toMatchObject({ limit: null, reason: 'The logs cover less than a day.' });
    expect((await replayed(advice.policy, TRAFFIC)).refused).toBe(520);
    expect(await advised(shuffled(TRAFFIC))).toEqual(advice);
  });

  test('sees no outlier in a smooth tail, nor in regulars among one-time visitors', async () => {
    const visitors = repeat(500, (index) => logLine(`198.18.${index >> 8}.${index & 255}`, index));
    expect(await advised([...ORDINARY, ...visitors])).toMatchObject({
      outliers: 0,
      refused: 0,
      limits: ['3/s', '80/min'],
    });
  });

  test('says when the logs are too few, or their clients no addresses', async () => {
    expect((await advised([logLine('192.0.2.1', 0)])).notes).toEqual([expect.stringContaining('only 1 request,')]);
    const names = await advised(repeat(200, (second) => logLine(`shop${second % 9}`, second)));
    expect(names.notes).toEqual([expect.stringContaining('do not look like addresses')]);
  });

  test('gives no limit that a longer one makes idle, and reasons that agree with the limits', async () => {
    const bursts = repeat(30, (client) => repeat(5, () => logLine(`192.0.2.${client}`, client * 10)));
    const { limits, windows } = await advised([...bursts, ...repeat(169, (index) => logLine('::1', index >> 2))]);
    expect(limits).toEqual(['10/min']);
    expect(windows[1].reason).toBe(
      "2 times the heaviest ordinary client's 5 in a minute; 1 outlier would go over it, with up to 169.",
    );
  });

  test('counts clients as the guard does', async () => {
    const clients = [
      '2001:db8::1',
      '2001:DB8:0:ff::2',
      '::ffff:192.0.2.1',
      '192.0.2.1',
      'A.example.com',
      'a.example.com',
    ];
    const { heaviestClients } = await advised(clients.map((client) => logLine(client, 0)));
    expect(heaviestClients.map(({ client }) => client)).toEqual(['192.0.2.1', '2001:db8::/56', 'a.example.com']);
  });

  test('looks behind proxies only when told to', async () => {
    const lines = repeat(100, (index) =>
      logLine('10.0.0.1', index, 'GET /', 200, ` "198.51.100.1, 192.0.2.${index % 5}"`),
    );
    expect(await advised(lines)).toMatchObject({ clients: 1, notes: [expect.stringContaining('--trust-proxy')] });
    expect(await advised(lines, { trustProxy: 1 })).toMatchObject({ clients: 5, notes: [], policy: { trustProxy: 1 } });
  });

  test('says when it is told of proxies, and the logs name no forwarded address', async () => {
    expect((await advised(TRAFFIC, { trustProxy: 1 })).notes).toContainEqual(
      expect.stringContaining('--trust-proxy has no effect'),
    );
  });

  test("says when its clients are a CDN's addresses, which are many and public", async () => {
    const behind = (peer, forwarded) =>
      repeat(100, (index) => logLine(peer(index), index, 'GET /', 200, ` "${forwarded(index)}"`));
    const [caller, edge] = [(index) => `192.0.2.${index % 5}`, (index) => `198.51.100.${index % 50}`];
    const proxies = [expect.stringMatching(/probably proxies.*--trust-proxy/)];
    expect((await advised(behind(edge, caller))).notes).toEqual(proxies);
    expect((await advised(behind(edge, caller), { trustProxy: 1 })).notes).toEqual([]);
    expect((await advised(behind(caller, (index) => `${caller(index)}, ${edge(index)}`))).notes).toEqual([]);

    const throughTwo = behind(
      () => '10.0.0.1',
      (index) => `${caller(index)}, ${edge(index)}`,
    );
    expect((await advised(throughTwo, { trustProxy: 1 })).notes).toEqual(proxies);
    expect(await advised(throughTwo, { trustProxy: 2 })).toMatchObject({ clients: 5, notes: [] });
  });

  test.each([
    ['CF-Connecting-IP', (index) => `192.0.2.${index}`],
    ['X-Real-IP', (index) => `2001:db8:${index}::1`],
    ['Forwarded', (index) => `for=192.0.2.${index};proto=https`],
    ['CloudFront-Viewer-Address', (index) => `2001:db8:${index}::1:50123`],
  ])('is checked by a replay that finds callers in the addressHeader %s', async (addressHeader, valueFor) => {
    const lines = repeat(5, (index) => {
      const headers = { 'X-Forwarded-For': ['198.51.100.1'], [addressHeader]: [valueFor(index)] };
      return JSON.stringify({ ts: START / 1000, request: { remote_ip: '10.0.0.1', uri: '/', headers } });
    });
    const policy = { trustProxy: 1, addressHeader, rules: [{ limit: '1/min' }] };
    expect(await replayed(policy, lines)).toMatchObject({ clients: 5, refused: 0, notes: [] });
  });

  test('counts the refusals of invented keys, as a replay does', async () => {
    const lines = repeat(130, (index) => logLine('192.0.2.1', 0, `GET /?key=k${index}`, 401));
    const { refused, policy } = await advised(lines, { by: 'query:key' });
    expect([refused, (await replayed(policy, lines)).refused]).toEqual([30, 30]);
  });

  test('folds a segment that has very many names', async () => {
    const name = (index) => index.toString(26).replace(/\d/g, (digit) => 'qrstuvwxyz'[digit]);
    const paths = [
      ...repeat(300, (index) => `/users/${name(index)}/repos`),
      ...repeat(50, () => ['/users/myself/repos', '/Users/myself/repos/']),
    ];
    const { endpoints } = await advised(paths.map((path) => logLine('h', 0, `GET ${path}`)));
    expect(endpoints).toMatchObject([
      { endpoint: 'GET /users/:id/repos', requests: 300 },
      { endpoint: 'GET /users/myself/repos', requests: 100 },
    ]);
  });

  test('adds a shadow rule for abuse of one endpoint that the overall limits miss', async () => {
    const logins = [
      ...repeat(20, (client) => logLine(`192.0.2.${client}`, 0, 'POST /login')),
      ...repeat(35, (second) => logLine('h', second, 'POST /login')),
    ];
    const { policy, refused } = await advised([...ORDINARY, ...logins]);
    expect([refused, policy.rules[1]]).toMatchObject([0, { match: 'POST /login', limit: '10/min', shadow: true }]);
  });
});

describe('replay', () => {
  test('counts by rule, client and hour, in the time of the log', async () => {
    const rules = [
      { name: 'all', limit: '5/min' },
      { name: 'search', match: 'GET /search', limit: '2/min' },
      { name: 'trial', limit: '1/day', shadow: true },
    ];
    const lines = [
      ...repeat(4, (index) => logLine('192.0.2.1', index, 'HEAD /Search/?q=1')),
      ...repeat(6, () => logLine('192.0.2.2', 3600)),
    ];
    expect(await replayed({ rules }, lines)).toMatchObject({
      allowed: 7,
      refused: 3,
      byRule: [
        { rule: 'all', requests: 10, allowed: 7, refused: 1 },
        { rule: 'search', requests: 4, allowed: 2, refused: 2 },
        { rule: 'trial', shadow: true, allowed: 2, refused: 5 },
      ],
      byClient: [
        { client: '192.0.2.1', allowed: 2, refused: 2, shadowRefused: 1, rules: ['search', 'trial'] },
        { client: '192.0.2.2', allowed: 5, refused: 1, shadowRefused: 4 },
      ],
      byHour: [
        { time: '2027-01-13T10:00:00.000Z', allowed: 2, refused: 2 },
        { time: '2027-01-13T11:00:00.000Z', allowed: 5, refused: 1 },
      ],
    });
  });

  test.each([
    ['a bare limit', '4/min', { refused: 6 }],
    ['failures only', { rules: [{ limit: '3/min', count: 'failures' }] }, { refused: 2 }],
    ['a block', { rules: [{ limit: '1/2s', block: { after: 1, for: '1h' } }] }, { refused: 9 }],
    ['a queue', { rules: [{ limit: '1/2s', queue: { size: 20, maxWait: '1min' } }] }, { refused: 0, delayed: 9 }],
    [
      'an exemption',
      { rules: [{ limit: '1/min' }], clients: [{ address: '192.0.2.0/24', exempt: true }] },
      { refused: 0 },
    ],
    [
      'a plan',
      { rules: [{ by: 'query:key', limit: '1/min', plans: { pro: '7/min' } }], clients: [{ key: 'k', plan: 'pro' }] },
      { refused: 3 },
    ],
  ])('applies %s', async (_, policy, expected) => {
    const lines = repeat(10, (second) => logLine('192.0.2.1', second, 'POST /login?key=k', second < 5 ? 200 : 401));
    expect(await replayed(policy, lines)).toMatchObject(expected);
  });

  test('tells a key from an address with the same text, also within a key of several parts', async () => {
    const lines = repeat(2, () => [logLine('192.0.2.1', 0), logLine('192.0.2.1', 0, 'GET /?key=192.0.2.1')]);
    const hash = `sha256:${digest('192.0.2.1')}`;
    const refusedBy = async (by) =>
      (await replayed({ rules: [{ by, limit: '1/min' }] }, lines)).byClient
        .map(({ client, refused }) => [client, refused])
        .sort();
    expect(await refusedBy('query:key')).toEqual([
      ['192.0.2.1', 1],
      [hash, 1],
    ]);
    expect(await refusedBy(['ip', 'query:key'])).toEqual([
      ['192.0.2.1 + 192.0.2.1', 1],
      [`192.0.2.1 + ${hash}`, 1],
    ]);
  });

  test('gives one result for every order of the lines, also within a second', async () => {
    const policy = {
      rules: [
        { by: 'global', limit: '7/s' },
        { match: '/users/*', limit: '9/min' },
      ],
    };
    const sorted = await replayed(policy, TRAFFIC);
    expect(sorted.refusedClients).toBeGreaterThan(30);
    for (const lines of [shuffled(TRAFFIC), TRAFFIC.toReversed()])
      expect(await replayed(policy, lines)).toEqual(sorted);
  });

  test('leaves out the rules that a log cannot exercise, and says why', async () => {
    const rules = [
      { by: 'header:x-api-key', limit: '1/day', plans: { pro: '2/day' } },
      { limit: ['1000/min', { concurrency: 1 }] },
      { name: 'export', match: 'POST /export', limit: '1/h' },
    ];
    const report = await replayed({ rules, clients: [{ key: 'k', plan: 'pro' }], shed: { concurrency: 1 } }, TRAFFIC);
    expect(report).toMatchObject({ refused: 0, byRule: [{ rule: 'default #2', allowed: 1420 }] });
    expect(report.notExercised).toEqual([
      { rule: 'default', reason: expect.stringContaining('do not record header:x-api-key'), partly: false },
      { rule: 'default #2', reason: expect.stringContaining('concurrency'), partly: true },
      { rule: 'export', reason: 'no request matches POST /export', partly: false },
      { rule: 'shed', reason: expect.stringContaining('concurrency'), partly: false },
    ]);
  });

  test.each(['cookie:org', 'body:org'])("finds %s among the named fields of NGINX's text", async (by) => {
    const lines = repeat(4, (index) => logLine('192.0.2.1', index, 'GET /', 200, ` org=o${index % 2}`));
    expect(await replayed({ rules: [{ by, limit: '1/h' }] }, lines)).toMatchObject({ refused: 2, notExercised: [] });
  });

  describe('with plans', () => {
    const rules = [{ name: 'api', by: 'header:x-api-key', limit: '2/h', plans: { pro: '5/h' } }];
    const jwt = { jwks: 'http://127.0.0.1:1/', audience: 'api' };
    const url = { url: 'http://127.0.0.1:1/' };
    const linesWith = (field) =>
      repeat(6, (second) =>
        ['free', 'pro'].map((plan) =>
          JSON.stringify({ time: START + second * 1000, ip: '192.0.2.1', api_key: plan, [field]: plan }),
        ),
      );

    test.each([
      ['a header', { plan: 'header:X-Tier' }, 'http_x_tier', 'header:x-tier'],
      ['a claim', { plan: 'jwt:app.tier', jwt }, 'app_tier', 'jwt:app.tier'],
      ['a URL', { plan: url }, 'plan', 'plan'],
      ['a callback', {}, undefined, 'plan'],
    ])('from %s, takes them from the logs, or says that it could not', async (_, source, usualField, key) => {
      const policy = { ...source, rules };
      const withPlans = { refused: 5, keys: 2, notExercised: [] };
      if (usualField) expect(await replayed(policy, linesWith(usualField))).toMatchObject(withPlans);
      expect(await replayed(policy, linesWith('paid'), { fields: new Map([[key, 'paid']]) })).toMatchObject(withPlans);
      expect(await replayed(policy, linesWith('paid'))).toMatchObject({
        refused: 8,
        notExercised: [{ rule: 'api', reason: expect.stringContaining(`--field ${key}=NAME`), partly: true }],
      });
    });

    test('from clients alone, needs and reads none in the logs', async () => {
      const report = await replayed({ rules, clients: [{ key: 'other', plan: 'pro' }] }, linesWith('plan'));
      expect(report).toMatchObject({ refused: 8, notExercised: [] });
    });

    test('that only a URL knows, says that it did not ask', async () => {
      const report = await replayed(
        { plan: url, rules: [{ ...rules[0], plans: undefined }, { limit: '99/h' }] },
        linesWith('plan'),
      );
      expect(report.notExercised).toEqual([{ rule: 'api', reason: expect.stringContaining('plan URL'), partly: true }]);
    });
  });

  test('counts a rule by the parameter in each logged path', async () => {
    const paths = ['/u/7/otp', '/u/8/otp', '/u/07/otp?a', '/u/7/otp', '/other'];
    const lines = paths.map((path, index) => logLine(`192.0.2.${index}`, index, `POST ${path}`));
    const report = await replayed({ rules: [{ match: '/u/:id/otp', by: 'param:id', limit: '1/h' }] }, lines);
    expect(report).toMatchObject({ allowed: 3, refused: 2, refusedClients: 1, notExercised: [] });
  });

  test('a long delay is shown in hours', async () => {
    const report = await replayed(
      '7/day',
      repeat(6, () => logLine('h', 0)),
      { compare: true },
    );
    expect(comparisonSection(report).rows).toContainEqual(['Longest delay', '-', '-', '-', '-', '17 h']);
  });

  test("compares the algorithms on a burst across a minute's edge", async () => {
    const { compare } = await replayed(
      '10/min',
      repeat(10, () => [logLine('h', 59), logLine('h', 66)]),
      { compare: true },
    );
    expect(
      compare.map(({ algorithm, refused, delayed, worstBursts }) => [
        algorithm,
        refused,
        delayed,
        worstBursts[0].admitted,
      ]),
    ).toEqual([
      ['sliding-log', 10, 0, 10],
      ['sliding-window', 9, 0, 11],
      ['fixed-window', 0, 0, 20],
      ['token-bucket', 9, 0, 11],
      ['leaky-bucket', 9, 10, 10],
    ]);
  });

  test('shows that a sliding log takes more memory than a window', async () => {
    const [log, , fixed] = (await replayed('100/min', ORDINARY, { compare: true })).compare;
    expect(log.memory.keys).toBe(40);
    expect(log.memory.bytes).toBeGreaterThan(3 * fixed.memory.bytes);
  });
});

describe("a report's words", () => {
  const lines = repeat(30, (key) => repeat(3, () => logLine(`192.0.2.${key % 2}`, 0, `GET /?key=k${key}`)));
  const untestable = { match: '/absent', limit: '1/h' };

  test.each([
    [[untestable], 'No rule could be tested with these logs.'],
    [[untestable, { limit: '99/h' }], 'What could be tested refuses nobody. 1 rule could not be tested in full.'],
    [[{ limit: '40/h', shadow: true }], 'Shadow rules would refuse 10 requests (11.1%), and other rules none.'],
    [[{ limit: '99/h' }], 'Nobody would be refused.'],
  ])('have a true headline under %j', async (rules, headline) => {
    expect(refusalLine(await replayed({ rules }, lines))).toBe(headline);
  });

  test('tell keys from addresses, and say when a list is cut short', async () => {
    const report = await replayed({ rules: [{ by: 'query:key', limit: '1/h' }] }, lines);
    expect(sourceLine(report)).toContain('90 requests from 30 keys and 2 addresses');
    expect(clientsSection(report.byClient, report.affectedClients).text).toContain('The first 10 of 30 clients');
  });

  test('put nobody above a limit who is within a plan, exempt, or not charged', async () => {
    const rules = [
      { name: 'api', limit: '5/h', plans: { pro: '99/h' } },
      { name: 'login', by: 'query:key', limit: '1/h', count: 'failures' },
    ];
    const clients = [
      { address: '192.0.2.0', plan: 'pro' },
      { address: '192.0.2.1', rule: 'api', exempt: true },
    ];
    const { spreads } = await replayed({ rules, clients }, [...lines, logLine('192.0.2.2', 0)], { plots: true });
    expect(spreads).toMatchObject([{ reason: expect.stringMatching(/^0 of 1 client .* left out/) }]);
  });
});

describe('the commands', () => {
  test('never write the page over the policy', async () => {
    const log = save(TRAFFIC);
    const { code, stderr } = await runCli(['advise', log, '--out', 'both', '--html', './both'], { cwd: dirname(log) });
    expect([code, stderr]).toEqual([2, expect.stringContaining('a file of its own')]);
  });

  test('advise reads standard input, and writes a policy that the gateway enforces', async () => {
    const out = save('', 'policy.yaml');
    const { code, stdout, stderr } = await runCli(['advise', '--out', out], { input: TRAFFIC.join('\n') });
    expect([code, stderr]).toEqual([0, '']);
    expect(stdout).toContain('520 requests (36.6%) from 1 client would be refused.');
    const gateway = await startGateway([out, '--decide']);
    const response = await fetch(gateway.url).finally(() => gateway.stop());
    expect(response.headers.get('ratelimit-policy')).toContain('80;w=60');
  });

  test('exit with 2 when nothing can be read, and never write over a log', async () => {
    const log = save(TRAFFIC);
    const [unreadable, overwriting] = await Promise.all([
      runCli(['advise', save('hello')]),
      runCli(['advise', '--html', log, save(TRAFFIC)]),
    ]);
    expect(unreadable).toMatchObject({ code: 2, stdout: '', stderr: expect.stringContaining('Expected') });
    expect([overwriting.code, readFileSync(log, 'utf8')]).toEqual([2, TRAFFIC.join('\n')]);
  });

  test('keys appear only as hashes', async () => {
    const row = (key, ms) => `${START + ms},192.0.2.1,/a?api_key=${key},${key}`;
    const log = save([
      'time,ip,path,api_key',
      ...repeat(9, (index) => row(`sk_secret${index}`, 0)),
      ...repeat(99, (ms) => row('sk_secret', ms)),
      'yesterday,,,lettersecret',
    ]);
    const [policy, ...pages] = ['keys.yaml', 'advice.html', 'replay.html'].map((name) => save('', name));
    const advice = await runCli(['advise', log, '--by', 'api_key', '--json', '--out', policy, '--html', pages[0]]);
    const report = await runCli(['replay', policy, log, '--json', '--html', pages[1]]);
    expect(JSON.parse(advice.stdout)).toMatchObject({ by: 'header:x-api-key', clients: 10, skipped: 1, refused: 96 });
    expect(JSON.parse(report.stdout).byClient).toMatchObject([
      { client: `sha256:${digest('sk_secret')}`, refused: 96 },
    ]);
    expect(
      [advice.stdout, report.stdout, ...[policy, ...pages].map((file) => readFileSync(file))].join(),
    ).not.toContain('secret');
  });

  test('text from a log stays text, in the terminal and on pages that load nothing', async () => {
    const markup = '/<svg/onload=alert(origin)>\x1b[J';
    const log = save([...TRAFFIC, logLine('h', 0, `GET ${markup}`), '</td><img src=x onerror=alert(1)>\x1b[J']);
    const pages = ['advice.html', 'replay.html'].map((name) => save('', name));
    const results = await Promise.all([
      runCli(['advise', log, '--html', pages[0]]),
      runCli(['replay', save('rules: [{ limit: 80/min }]', 'one.yaml'), log, '--compare', '--html', pages[1]]),
    ]);
    for (const { stdout } of results) expect(stdout).toMatch(/^[ -~…\n]+\\u001b\[J/);
    const browser = await launchBrowser();
    try {
      for (const file of pages) {
        const page = await browser.newPage({ viewport: { width: 360, height: 740 } });
        const events = [];
        for (const event of ['request', 'dialog', 'pageerror']) page.on(event, () => events.push(event));
        await page.goto(`file://${file}`);
        expect(await page.innerText('main')).toMatch(/198\.51\.100\.9\s+80\s+520.*<img src=x onerror=alert\(1\)>/s);
        expect(await page.locator('img, [onload]').count()).toBe(0);
        expect(await page.locator('.limit text').allTextContents()).toContain('80/min');
        expect((await page.locator('svg rect.second').first().boundingBox()).height).toBeGreaterThan(1);
        const hidden = await page.$eval('.card:has(.timeline)', (card) => card.scrollWidth - card.clientWidth);
        expect(hidden).toBe(0);
        expect(events).toEqual(['request']);
      }
    } finally {
      await browser.close();
    }
  });
});
