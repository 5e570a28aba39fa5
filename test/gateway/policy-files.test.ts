// biome-ignore-all lint/suspicious/noTemplateCurlyInString: policy files name variables in this way.
import { readFileSync } from 'node:fs';
import Ajv from 'ajv';
import { load } from 'js-yaml';
import { afterEach, describe, expect, test, vi } from 'vitest';
import { checkPolicyFile } from '../../src/gateway/check.js';
import { SETTING_KEYS, withConfigFile } from '../../src/gateway/config/config-file.js';
import { parseSettings } from '../../src/gateway/config/settings.js';
import { asMarkdown, publish } from '../../src/gateway/publish.js';
import { POLICY_KEYS } from '../../src/guard/policy/parse-policy.js';
import { RATE_ALGORITHMS } from '../../src/limits/parse.js';
import { STORE_KEYS } from '../../src/server/config/settings.js';
import { HEADER_STYLES } from '../../src/wire/write-headers.js';
import { policyFile } from './setup.js';

const FULL = `upstream: http://10.1.2.3:3000
store: { url: 'redis://:hunter2@10.1.2.4', onFailure: deny }
trustProxy: [10.0.0.0/8]
headers: [draft-6, legacy]
rules:
  - name: api
    match: GET /api/*
    by: header:x-api-key
    limit: { rate: 10/s, burst: 50 }
    queue: { size: 5, maxWait: 1s }
    plans:
      pro: [1000/min, { quota: 1000000/month, timeZone: Europe/Berlin, resetDay: 15 }]
  - { name: login, match: POST /login, by: 'body:email', limit: 5/15min, count: failures, block: { after: 3, for: 1h } }
  - { name: secret-trial, cost: 10, limit: 50/h, shadow: true }
clients:
  - { key: k_acme, plan: pro }
  - { key: k_partner, rule: api, limit: 5000/min, reason: Launch week, until: 2020-06-30 }
shed: { concurrency: 500, low: [/analytics/*] }
`;

const check = (text, flags = {}) => checkPolicyFile(policyFile(text), flags);
const policyIn = (text) => withConfigFile(policyFile(text), ({ policy }) => policy);

afterEach(() => void vi.unstubAllEnvs());

describe('reading', () => {
  test.each([
    ['a BOM and CRLF', `\uFEFF${FULL.replaceAll('\n', '\r\n')}`],
    ['document marks', `---\n${FULL}---\n`],
    ['other letter case', FULL.replace('GET', 'get').replace('x-api-key', 'X-Api-Key').replace('10/s', '10/S')],
    ['JSON with tabs, a BOM and CRLF', `\uFEFF${JSON.stringify(load(FULL), null, '\t').replaceAll('\n', '\r\n')}`],
  ])('a file with %s reads like a clean one', async (_, text) => {
    expect((await check(text)).rules).toEqual((await check(FULL)).rules);
  });

  test.each(['[10,000/day]', '[5/s, 10,000/day]', '{ rate: 10,000/day }'])('%s blames the comma', async (limit) => {
    await expect(check(`rules:\n- limit: ${limit}`)).rejects.toThrow(/line 2: .* a comma ends a value/);
  });

  test.each([
    ['// limits\n{"rules": [{"limit": "5/min"}]}', /comment starts with #/],
    ['{\n  "rules": [{"limit": "5/min"}] // limits\n}', /comment starts with #/],
    ['rules:\n- by: header: x-api-key\n  limit: 5/min', /line 2: .*without a space/],
  ])('the slip in %j is named', (text, message) => expect(check(text)).rejects.toThrow(message));

  test('with --decide, the rules that count more for want of the body are named', async () => {
    const rules = [
      'match: DELETE /a/*',
      'match: [PUT /b, POST /b]',
      'match: GET /c, except: POST /c',
      'by: "query:user"',
    ];
    const { notes } = await check(`rules: [${rules.map((rule) => `{ ${rule}, limit: 1/s }`)}]`, { decide: true });
    expect(notes).toEqual([expect.stringContaining('add "POST /a/*"'), expect.stringContaining('another user')]);
  });

  test('anchors and merge keys work', async () => {
    const { rules } = await policyIn('rules:\n- &base { limit: 1/s, by: ip }\n- { <<: *base, by: global }');
    expect(rules[1]).toEqual({ limit: '1/s', by: 'global' });
  });

  test('variables are put in as text, never as YAML, and comments need none', async () => {
    vi.stubEnv('ODD', 'a: [b] # ${c}');
    vi.stubEnv('NUMBER', '12');
    const text =
      '# ${UNSET}\nshed: { concurrency: ${NUMBER} }\nclients: [{ key: ${NUMBER}, reason: ${ODD} }, { key: "$${ODD}", limit: ${UNSET:-5}/min }]';
    expect(await policyIn(text)).toEqual({
      shed: { concurrency: 12 },
      clients: [
        { key: '12', reason: 'a: [b] # ${c}' },
        { key: '${ODD}', limit: '5/min' },
      ],
    });
  });

  test('100,000 clients load, and a fault in the last has its line', async () => {
    const clients = Array.from(
      { length: 100_000 },
      (_, index) => `- { key: k${index}, plan: ${index < 99_999 ? 'pro' : 'por'} }`,
    );
    const text = `rules: [{ by: 'header:key', limit: 1/s, plans: { pro: 2/s } }]\nclients:\n${clients.join('\n')}`;
    await expect(check(text)).rejects.toThrow('line 100002: Invalid clients[99999].plan');
  });

  test('an exception that has ended is noted', async () => {
    expect((await check(FULL)).notes).toEqual([expect.stringContaining('clients[1]')]);
  });
});

describe('errors', () => {
  const aliases = Array.from({ length: 12 }, (_, level) => `- &a${level + 1} [${`*a${level},`.repeat(9)}]`).join('\n');

  test.each([
    [FULL.replace('10/s', '10/fortnight'), /line 9: Invalid rules\[0\]\.limit\.rate "10\/fortnight"/],
    [FULL.replace('resetDay: 15', 'resetDay: 32').replaceAll('\n', '\r\n'), /line 12: .*resetDay 32/],
    [FULL.replace('    plans:', '    plnas:'), /line 11: .*did you mean "plans"/],
    [FULL.replace('upstream', 'upstraem'), /line 1: .*did you mean "upstream"/],
    [FULL.replace('for: 1h', 'for: 60'), /line 13: .*add a unit/],
    [FULL.replace('deny', 'denied'), /line 2: .*onFailure/],
    [FULL.replace('redis://', 'http://'), /line 2: (?!.*hunter2)/],
    [FULL.replace('k_acme', '${UNSET_KEY}'), /line 16: The variable UNSET_KEY is not set/],
    [FULL.replace('k_acme,', 'k_acme, key: x,'), /line 16: Not valid YAML or JSON: duplicated(?!.*k_acme)/s],
    [FULL.replace('    by', '\tby'), /line 8: Not valid YAML/],
    [`${FULL}timeout: 30\n`, /line 19: .*add a unit/],
    ['limit: 100/min', /line 1: "limit" belongs in a rule/],
    ['# nothing yet\n', /is empty/],
    [`${FULL}---\n${FULL}`, /several documents/],
    [Buffer.from(FULL, 'utf16le').toString(), /save it as UTF-8/],
    ['rules: &all [*all]', /nested over|alias/],
    [`rules:\n- &a0 x\n${aliases}`, /holds over/],
  ])('fault %# is named, with its line', async (text, message) => {
    await expect(check(text)).rejects.toMatchObject({ name: 'ConfigError', message: expect.stringMatching(message) });
  });

  test.each([
    [{ listen: '70000' }, /--listen "70000"/],
    [{ listen: 'http://127.0.0.1:80' }, /--listen/],
    [{ upstream: 'localhost:3000' }, /--upstream .* http or https URL/],
    [{ upstream: 'http://ann:hunter2@a.test' }, /^(?!.*hunter2).*password/],
    [{ upstream: 'http://a.test', decide: true }, /either --upstream or --decide/],
    [{ admin: '0.0.0.0:9090' }, /--admin .* token/],
  ])('the flags %j are refused', (flags, message) => {
    expect(() => parseSettings({}, flags)).toThrow(message);
  });

  test('flags take precedence over the file, and a bare port is on loopback', () => {
    const settings = parseSettings({ upstream: 'http://a.test', listen: '[::]:80' }, { decide: true, listen: '81' });
    expect(settings).toMatchObject({ upstream: undefined, decide: true, listen: { host: '127.0.0.1', port: 81 } });
  });

  test.each([
    ['rules[0].by', { rules: [{ limit: '1/s', by: ['ip', 'body:email'] }] }],
    ['rules[0].count', { rules: [{ limit: '1/s', count: 'failures' }] }],
    ['rules[0].plans.pro', { rules: [{ limit: '1/s', plans: { pro: ['1/s', { concurrency: 1 }] } }] }],
    ['clients[0].limit', { rules: [{ limit: '1/s' }], clients: [{ address: '::1', limit: { concurrency: 1 } }] }],
    ['shed', { shed: { concurrency: 1 } }],
  ])('--decide refuses %s where it cannot enforce it', async (option, policy) => {
    await expect(check(policy, { decide: true })).rejects.toThrow(`--decide cannot enforce ${option},`);
  });
});

describe('publishing', () => {
  test('limits per endpoint and plan, and the headers, are stated', async () => {
    const page = asMarkdown(await publish(policyFile(FULL)));
    expect(page).toContain(
      'Applies to `GET /api/*`, per x-api-key header. Up to 5 over the limit may wait up to 1 second',
    );
    expect(page).toContain('| default | 10 requests per second (bursts of 50) |');
    expect(page).toContain('1,000,000 requests per calendar month (from day 15, Europe/Berlin)');
    expect(page).toContain(
      'per email field. Only failed requests count. After 3 refusals, a caller is blocked for 1 hour.',
    );
    expect(page).toMatch(/`RateLimit-Reset`.*`X-RateLimit-Reset`.*`Retry-After`.*503/s);
  });

  test("keys, exceptions, shadow rules and the network stay private, and the gateway's variables are not needed", async () => {
    const publication = await publish(policyFile(FULL.replace('hunter2', '${UNSET}')));
    expect(JSON.stringify(publication) + asMarkdown(publication)).not.toMatch(/k_|5,?000|Launch|secret|10\.[01]\./);
  });

  test('several limits read as a list', async () => {
    const rules = [{ limit: ['1/s', '2/min', '3/h'] }];
    const page = asMarkdown(await publish(policyFile({ rules })));
    expect(page).toContain('| 1 request per second, 2 requests per minute, and 3 requests per hour |');
  });

  test('names stay text', async () => {
    const rules = [{ name: '<b>[a](b)', limit: '1/s', plans: { 'a|b\n# c': '2/s' } }];
    const page = asMarkdown(await publish(policyFile({ rules })));
    expect(page).toContain('## \\<b\\>\\[a\\](b)');
    expect(page).toContain('| a\\|b \\# c | 2 requests per second |');
  });
});

describe('the JSON Schema', () => {
  const schema = JSON.parse(readFileSync('deploy/policy.schema.json', 'utf8'));
  const isValid = new Ajv({ allowUnionTypes: true, strictTypes: false }).compile(schema);
  const keysOf = ({ properties }) => new Set(Object.keys(properties));

  test('knows exactly the keys and words that the parser does', () => {
    const { rule, client, limit, headerStyle } = schema.definitions;
    expect(keysOf(schema)).toEqual(new Set([...POLICY_KEYS.policy, ...SETTING_KEYS]));
    expect(keysOf(schema.properties.store.anyOf[1])).toEqual(new Set(STORE_KEYS));
    const { queue, block } = rule.properties;
    const { shed, jwt, plan, prices } = schema.properties;
    for (const [name, part] of Object.entries({
      rule,
      client,
      queue,
      block,
      shed,
      jwt,
      plan: plan.anyOf[1],
      price: prices.additionalProperties,
    })) {
      expect(keysOf(part)).toEqual(new Set(POLICY_KEYS[name]));
    }
    expect(limit.anyOf[1].properties.algorithm.anyOf[0].enum).toEqual(RATE_ALGORITHMS);
    expect(headerStyle.anyOf[0].enum).toEqual(HEADER_STYLES);
  });

  test('accepts sound policies and refuses misspelt ones', () => {
    expect([FULL, readFileSync('examples/ratepact.yaml', 'utf8')].map((text) => isValid(load(text)))).toEqual([
      true,
      true,
    ]);
    for (const [right, wrong] of [
      ['burst', 'brust'],
      ['for: 1h', 'for: 60'],
      ['failures', 'fails'],
    ]) {
      expect(isValid(load(FULL.replace(right, wrong)))).toBe(false);
    }
  });
});
