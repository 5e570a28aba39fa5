import { generateKeyPairSync } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { json } from 'node:stream/consumers';
import { SignJWT, UnsecuredJWT } from 'jose';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { rateLimit } from '../../src/entries/web.js';
import { checkPolicyFile } from '../../src/gateway/check.js';
import { policyFile } from '../gateway/setup.js';
import { guarded, times, until } from '../support/guarded.js';
import { serve } from '../support/serve.js';

const NOW = Date.UTC(2028, 1, 28, 10) / 1000;
const SECRET = 'a secret of thirty-two characters';
const bytes = (text) => new TextEncoder().encode(text);
const pem = (key, type = 'spki') => key.export({ type, format: 'pem' });
const ec = () => generateKeyPairSync('ec', { namedCurve: 'P-256' });
const [rsa, first, second] = [generateKeyPairSync('rsa', { modulusLength: 2048 }), ec(), ec()];

let serial = 0;
const sign = (claims = {}, key = bytes(SECRET), header = { alg: 'HS256' }) =>
  new SignJWT({ sub: 'ann', exp: NOW + 3600, jti: `${serial++}`, ...claims }).setProtectedHeader(header).sign(key);
const bearer = async (token) => ({ authorization: `Bearer ${await token}` });

/** Callers with a claim get 1,000 and all others 500, so that the limit shows whether a token was believed. */
const rules = [{ name: 'api', by: 'jwt:sub', limit: '500/min', plans: { pro: '1000/min' } }];
const limitOf = async (api, init) => Number((await api.send('/', await init)).headers['ratelimit-limit']);
const verifying = (jwt) => guarded({ jwt, rules, clients: [{ key: 'ann', plan: 'pro' }] });
const believes = async (api, token) => (await limitOf(api, bearer(token))) === 1000;
const typesOf = (api) => api.events.map(({ type }) => type);

describe('a token', () => {
  it('shares one limit with all others of its subject, wherever they come from', async () => {
    const api = await guarded({ jwt: { secret: SECRET }, rules: [{ by: 'jwt:org.id', limit: '2/min' }] });
    const from = async (peer, id) => ({ peer, ...(await bearer(sign({ org: { id } }))) });
    const requests = await Promise.all([1, 2, 3, 4].map((at) => from(`192.0.2.${at}`, at < 4 ? 7 : 8)));
    expect(await api.statuses(requests)).toEqual([200, 200, 429, 200]);
    expect(await api.guard.usage('7')).toMatchObject([{ used: 2 }]);
  });

  it('is believed only with the right signature, issuer, audience and times', async () => {
    const api = await verifying({ secret: SECRET, issuer: 'us', audience: ['api', 'app'] });
    const right = { iss: 'us', aud: 'api' };
    const wrong = [
      sign(right, bytes('another secret')),
      sign({ ...right, iss: 'them' }),
      sign({ iss: 'us' }),
      sign({ ...right, exp: NOW - 301 }),
      sign({ ...right, nbf: NOW + 301 }),
      sign({ ...right, sub: { name: 'ann' } }),
      new UnsecuredJWT({ sub: 'ann', ...right }).encode(),
      ...['a.b.c', '..', 'e30.e30.', 'bnVsbA.bnVsbA.x', 'opaque'],
    ];
    for (const token of wrong) expect(await limitOf(api, bearer(token))).toBe(500);
    expect(await api.guard.usage({ address: '127.0.0.1' })).toMatchObject([{ used: wrong.length }]);
    expect(await believes(api, sign({ ...right, nbf: NOW + 30 }))).toBe(true);
  });

  it('stops counting five minutes after it expires, although it is remembered', async () => {
    const [api, token] = [await verifying({ secret: SECRET }), sign({ exp: NOW + 10 })];
    await api.clock.advance('309s');
    expect(await believes(api, token)).toBe(true);
    await api.clock.advance('1s');
    expect(await believes(api, token)).toBe(false);
  });

  it.each([
    ['cognito:groups', { 'cognito:groups': ['staff', 'pro'] }, 1000],
    ['realm_access.roles', { realm_access: { roles: ['max', 'offline_access', 'pro'] } }, 2000],
    ['scope', { scope: 'read pro' }, 1000],
    ['https://api.example/account.plan', { 'https://api.example/account': { plan: 'pro' } }, 1000],
    ['roles', { roles: ['prof', ['pro'], null] }, 500],
  ])('names its plan in %s', async (name, claims, limit) => {
    const plans = { pro: '1000/min', max: '2000/min' };
    const api = await guarded({ jwt: { secret: SECRET }, plan: `jwt:${name}`, rules: [{ ...rules[0], plans }] });
    expect(await limitOf(api, bearer(sign(claims)))).toBe(limit);
  });

  it('counts under one key of a list, in whatever order', async () => {
    const api = await verifying({ secret: SECRET });
    for (const sub of [['ann'], ['bob', 'ann']]) expect(await believes(api, sign({ sub }))).toBe(true);
  });

  it('may name its client for an audience and its tenant in the issuer, and one that does not fit is reported once', async () => {
    const api = await verifying({ secret: SECRET, issuer: 'https://id.example/{tenantid}/v2.0', audience: 'app' });
    const right = { iss: 'https://id.example/t1/v2.0', tid: 't1', client_id: 'app' };
    expect(await believes(api, sign(right))).toBe(true);
    expect(await believes(api, sign({ ...right, tid: 't2' }, bytes('another secret')))).toBe(false);
    expect(api.events).toEqual([]);
    for (const wrong of [{ aud: 'other' }, { tid: 't2' }, { client_id: 'other' }])
      expect(await believes(api, sign({ ...right, ...wrong }))).toBe(false);
    expect(api.events).toMatchObject([{ type: 'jwt-mismatch', reason: 'jwt.audience does not allow "other"' }]);
  });

  it('is reported once for each rule whose claim it lacks, but only if it is valid', async () => {
    const byOrg = { name: 'org', by: ['jwt:sub', 'jwt:org'], limit: '9/min' };
    const api = await guarded({ jwt: { secret: SECRET }, rules: [...rules, byOrg] });
    await api.statuses({}, await bearer(sign({ org: 7 })), await bearer(sign({}, bytes('another secret'))));
    expect(api.events).toEqual([]);
    await api.statuses(await bearer(sign()), await bearer(sign()));
    expect(api.events).toEqual([{ type: 'missing-key', rule: 'org' }]);
  });

  it('is not freed from its limit by another spelling', async () => {
    const [api, token] = [await verifying({ secret: SECRET }), await sign()];
    for (const authorization of [token, `bearer  ${token}`, `Token ${token}=`])
      expect(await limitOf(api, { authorization })).toBe(1000);
    const unclear = [`Bearer ${token} x`, [`Bearer ${token}`, 'Bearer x']];
    expect(await api.statuses(unclear.map((authorization) => ({ authorization })))).toEqual([400, 400]);
  });

  it('is found in another header or a cookie', async () => {
    const [api, token] = [await verifying({ secret: SECRET, from: ['header:x-api-key', 'cookie:id'] }), await sign()];
    expect(await limitOf(api, { 'x-api-key': token })).toBe(1000);
    expect(await limitOf(api, { cookie: `a=1; id=${token}` })).toBe(1000);
  });

  it("is found where a model's SDK puts its key, and is not hidden by another header", async () => {
    const models = { match: '/v1/*', cost: 'llm', limit: { rate: '9000/min', unit: 'tokens' } };
    const clients = [{ key: 'ann', plan: 'pro' }];
    const api = await guarded({ jwt: { secret: SECRET }, rules: [...rules, models], clients });
    const [token, forged] = [await sign(), await sign({}, bytes('another secret'))];
    for (const name of ['x-api-key', 'x-goog-api-key', 'api-key']) {
      expect(await limitOf(api, { [name]: token })).toBe(1000);
      expect(await limitOf(api, { [name]: token, ...(await bearer(token)) })).toBe(1000);
      expect(await limitOf(api, { [name]: token, ...(await bearer('a.b.c')) })).toBe(1000);
      expect(await limitOf(api, { [name]: 'a.b.c', ...(await bearer(token)) })).toBe(1000);
      expect(await api.statuses([{ [name]: token, ...(await bearer(forged)) }])).toEqual([400]);
      expect(await limitOf(await verifying({ secret: SECRET }), { [name]: token })).toBe(500);
    }
  });

  it.each([
    ['PEM', pem(rsa.publicKey)],
    ['PKCS 1 with escaped line breaks', pem(rsa.publicKey, 'pkcs1').replaceAll('\n', '\\n')],
    ['PEM on one line', pem(rsa.publicKey).replaceAll('\n', ' ')],
    ['an indented PEM', pem(rsa.publicKey).replace(/^/gm, '  ')],
    ['a JWK', rsa.publicKey.export({ format: 'jwk' })],
  ])('cannot choose an algorithm that a public key in %s is not for', async (_, publicKey) => {
    const api = await verifying({ publicKey });
    expect(await believes(api, sign({}, rsa.privateKey, { alg: 'RS256', kid: 'any' }))).toBe(true);
    expect(await believes(api, sign({}, bytes(pem(rsa.publicKey))))).toBe(false);
    expect(await believes(api, sign({}, first.privateKey, { alg: 'ES256' }))).toBe(false);
  });

  it('may be signed with any of several keys in PEM', async () => {
    const api = await verifying({ publicKey: [first, rsa, second].map(({ publicKey }) => pem(publicKey)).join('') });
    for (const { privateKey } of [first, second])
      expect(await believes(api, sign({}, privateKey, { alg: 'ES256' }))).toBe(true);
    expect(await believes(api, sign({}, rsa.privateKey, { alg: 'RS256' }))).toBe(true);
    expect(await believes(api, sign({}, ec().privateKey, { alg: 'ES256' }))).toBe(false);
  });

  it.each(['base64', 'base64url'])('may be signed with a secret in %s, or with its bytes', async (encoding) => {
    const key = Buffer.alloc(32, 0xfb);
    const secret = key.toString(encoding);
    const api = await verifying({ secret });
    const tokens = [key, bytes(secret), key.subarray(1)].map((signer) => sign({}, signer));
    expect(await Promise.all(tokens.map((token) => believes(api, token)))).toEqual([true, true, false]);
  });

  it('is not held against its address if it fits a later key', async () => {
    const key = Buffer.alloc(32, 1);
    const policy = { jwt: { secret: key.toString('base64') }, rules: [{ by: 'jwt:sub', limit: '99999/s' }] };
    const handle = rateLimit(policy, { address: () => '192.0.2.1' }).wrap(() => new Response());
    const statusOf = async () =>
      (await handle(new Request('http://api.test', { headers: await bearer(sign({ exp: undefined }, key)) }))).status;
    vi.useFakeTimers({ toFake: ['Date'] });
    onTestFinished(() => vi.useRealTimers());
    for (let batch = 0; batch < 5; batch++) expect(await Promise.all(times(500, statusOf))).toEqual(times(500, 200));
  });

  it('is reported once if the key seems to be wrong, but not after a signature was right', async () => {
    const [wrong, right] = [await verifying({ secret: `${SECRET}\n` }), await verifying({ secret: SECRET })];
    await believes(right, sign());
    for (let index = 0; index < 12; index++) {
      await believes(wrong, sign());
      await believes(right, sign({}, bytes('another secret')));
    }
    expect([typesOf(wrong), typesOf(right)]).toEqual([['jwt-mismatch'], []]);
  });

  it('gets 429 unverified once its address has sent thousands of forged ones', async () => {
    const guard = rateLimit(
      { jwt: { secret: SECRET }, rules: [{ by: 'jwt:sub', limit: '99999/s' }] },
      {
        address: ({ headers }) => headers.get('peer'),
      },
    );
    const handle = guard.wrap(() => new Response());
    const statusOf = async (peer, token) =>
      (await handle(new Request('http://api.test', { headers: { peer, ...(await bearer(token)) } }))).status;
    const [known, forged] = [await sign({ exp: undefined }), await sign({}, bytes('another secret'))];
    await statusOf('192.0.2.1', known);
    await Promise.all(times(3000, (index) => statusOf('192.0.2.1', forged.replace('.', `.${index}`))));
    const later = [statusOf('192.0.2.1', forged), statusOf('192.0.2.1', known), statusOf('192.0.2.2', sign())];
    expect(await Promise.all(later)).toEqual([429, 200, 200]);
  });
});

describe('a JWKS', () => {
  const jwk = (kid, { publicKey }) => ({ kid, ...publicKey.export({ format: 'jwk' }) });
  const signed = (kid, { privateKey }) => sign({ iss: 'us' }, privateKey, { alg: 'ES256', kid });
  async function issuer() {
    const state = { keys: [jwk('one', first)], status: 200, fetches: 0 };
    const jwks = await serve((_, response) => {
      state.fetches++;
      response.writeHead(state.status).end(JSON.stringify({ keys: state.keys }));
    });
    return { state, jwks, api: await verifying({ jwks, issuer: 'us' }) };
  }

  it('is fetched once, again for a new key, and not for each unknown one', async () => {
    const { state, api } = await issuer();
    expect(await Promise.all(times(10, () => believes(api, signed('one', first))))).toEqual(times(10, true));
    expect(state.fetches).toBe(1);
    state.keys.push(jwk('two', second));
    expect(await believes(api, signed('two', second))).toBe(true);
    expect(await believes(api, signed(undefined, second))).toBe(true);
    for (let index = 0; index < 20; index++) expect(await believes(api, signed(`x${index}`, second))).toBe(false);
    expect(state.fetches).toBe(2);
  });

  it.each(['one', undefined])(
    'is fetched again for a new key with the old id %s, within the same bound',
    async (kid) => {
      const { state, api } = await issuer();
      expect(await believes(api, signed(kid, first))).toBe(true);
      await api.clock.advance('5s');
      const expired = sign({ exp: NOW - 3600 }, first.privateKey, { alg: 'ES256', kid });
      expect([await believes(api, expired), state.fetches]).toEqual([false, 1]);
      state.keys = [jwk('one', second)];
      expect(await believes(api, signed(kid, second))).toBe(true);
      for (let index = 0; index < 5; index++) expect(await believes(api, signed(kid, first))).toBe(false);
      expect(state.fetches).toBe(2);
    },
  );

  const answerTo = async (api, token) => api.send('/', await bearer(token));
  const TRY_AGAIN = { status: 503, headers: { 'retry-after': '1' } };

  it('that has never answered does not get a customer counted by address', async () => {
    const [{ state, api }, token] = [await issuer(), signed('one', first)];
    state.status = 503;
    expect(await answerTo(api, token)).toMatchObject(TRY_AGAIN);
    expect(typesOf(api)).toEqual(['jwks-down', 'unavailable']);
    expect(await api.guard.usage({ address: '127.0.0.1' })).toMatchObject([{ used: 0 }]);
    const hopeless = [{ iss: 'them' }, { iss: 'us', exp: NOW - 301 }, { iss: 'us', tid: { toString: 1 }, exp: 0 }];
    for (const claims of hopeless)
      expect(await limitOf(api, bearer(sign(claims, first.privateKey, { alg: 'ES256', kid: 'one' })))).toBe(500);
    expect(await limitOf(api, {})).toBe(500);
    state.status = 200;
    await api.clock.advance('5s');
    expect(await believes(api, token)).toBe(true);
  });

  it('that may not be fetched yet puts off the tokens of a new key, until it has answered without that key', async () => {
    const { state, api } = await issuer();
    await believes(api, signed('one', first));
    expect(await limitOf(api, bearer(signed('forged', second)))).toBe(500);
    state.keys.push(jwk('two', second));
    for (const kid of ['two', 'withdrawn']) expect(await answerTo(api, signed(kid, second))).toMatchObject(TRY_AGAIN);
    await api.clock.advance('5s');
    expect(await believes(api, signed('two', second))).toBe(true);
    for (const kid of ['forged', 'withdrawn', 'one']) expect(await limitOf(api, bearer(signed(kid, second)))).toBe(500);
    expect(state.fetches).toBe(3);
  });

  it('that is down does not tell a customer whose plan is a claim that the free quota is spent', async () => {
    const { state, api, jwks } = await issuer();
    state.status = 503;
    api.guard.update({
      jwt: { jwks, issuer: 'us' },
      plan: 'jwt:plan',
      rules: [{ ...rules[0], by: 'ip', limit: '2/month' }],
    });
    expect(await api.statuses(times(3, await bearer(signed('one', first))), [{}])).toEqual([200, 200, 503, 429]);
  });

  it('withdraws the remembered tokens of a key that it drops', async () => {
    const [{ state, api }, token] = [await issuer(), signed('one', first)];
    expect(await believes(api, token)).toBe(true);
    state.keys = [jwk('two', second)];
    await api.clock.advance('10min');
    await expect.poll(() => believes(api, token)).toBe(false);
  });

  it('holds through an outage and an update of the policy, and says so once', async () => {
    const { state, api, jwks } = await issuer();
    await believes(api, signed('one', first));
    state.status = 500;
    api.guard.update({ jwt: { jwks, issuer: 'us' }, rules, clients: [{ key: 'ann', plan: 'pro' }] });
    for (let round = 0; round < 3; round++) {
      await api.clock.advance('10min');
      expect(await believes(api, signed('one', first))).toBe(true);
      expect(await believes(api, signed('unknown', first))).toBe(false);
    }
    expect([state.fetches, typesOf(api)]).toEqual([4, ['jwks-down', ...times(3, 'unavailable')]]);
    state.status = 200;
    await api.clock.advance('5s');
    await believes(api, signed('one', first));
    await until(() => typesOf(api), ['jwks-down', ...times(3, 'unavailable'), 'jwks-up']);
  });

  it('holds through an outage when the rest of jwt is edited, and its tokens meet the new setting', async () => {
    const [{ state, api, jwks }, token] = [await issuer(), signed('one', first)];
    const believesUnder = (jwt) => {
      api.guard.update({ jwt, rules, clients: [{ key: 'ann', plan: 'pro' }] });
      return believes(api, token);
    };
    await believes(api, token);
    state.status = 500;
    expect(await believesUnder({ jwks, issuer: ['us', 'them'] })).toBe(true);
    expect(await believesUnder({ jwks, issuer: 'them' })).toBe(false);
    expect(await believesUnder({ jwks, issuer: 'us', algorithms: ['RS256'] })).toBe(false);
    expect(await believesUnder({ jwks, issuer: 'us' })).toBe(true);
    expect(await believesUnder({ jwks: `${jwks}/other`, issuer: 'us' })).toBe(false);
  });
});

describe('a plan', () => {
  it('comes from a verified claim or a header', async () => {
    const api = await guarded({ jwt: { secret: SECRET }, plan: 'jwt:plan', rules: [{ ...rules[0], by: 'ip' }] });
    expect(await believes(api, sign({ plan: 'pro' }))).toBe(true);
    expect(await believes(api, sign({ plan: 'pro' }, bytes('another secret')))).toBe(false);
    expect(await believes(api, sign({ plan: { limit: '1000/min' } }))).toBe(false);
    api.guard.update({ plan: 'header:X-Plan', rules: [{ ...rules[0], by: 'ip' }] });
    expect([await limitOf(api, { 'x-plan': 'pro' }), await limitOf(api, {})]).toEqual([1000, 500]);
  });

  async function billing(answers, rule = {}) {
    const state = { asked: [], status: 200 };
    const url = await serve(async (request, response) => {
      const question = await json(request);
      state.asked.push({ ...question, token: request.headers.token });
      response.writeHead(question.key in answers ? state.status : 404).end(JSON.stringify(answers[question.key]));
    });
    const policy = { plan: { url, headers: { token: 't' } }, rules: [{ ...rules[0], by: 'header:key', ...rule }] };
    return { state, policy, api: await guarded(policy) };
  }

  it('is looked up once for all who wait, and again when the answer is old', async () => {
    const answers = { ann: { plan: 'pro' }, bob: { limit: '7/min' } };
    const { state, api } = await billing(answers);
    expect(await Promise.all(times(20, () => limitOf(api, { key: 'ann' })))).toEqual(times(20, 1000));
    expect(state.asked).toEqual([{ rule: 'api', key: 'ann', token: 't' }]);
    expect(await api.guard.usage('bob')).toMatchObject([{ limit: 7 }]);
    expect([await limitOf(api, { key: 'cy' }), await limitOf(api, {})]).toEqual([500, 500]);
    answers.ann = { plan: 'cancelled' };
    await api.clock.advance('1min');
    expect(await limitOf(api, { key: 'ann' })).toBe(500);
    expect([state.asked.length, api.events]).toEqual([4, []]);
  });

  it('holds while its URL fails, which is said once and then hardly asked', async () => {
    const { state, api } = await billing(Object.fromEntries(times(20, (index) => [index, { plan: 'pro' }])));
    const all = async () => {
      const limits = [];
      for (let key = 0; key < 20; key++) limits.push(await limitOf(api, { key }));
      return limits;
    };
    await all();
    state.status = 503;
    await api.clock.advance('1h');
    expect(await all()).toEqual(times(20, 1000));
    expect([state.asked.length, typesOf(api)]).toEqual([23, ['plan-down']]);
    state.status = 200;
    await api.clock.advance('1s');
    await all();
    await until(() => typesOf(api), ['plan-down', 'plan-up']);
  });

  it('is asked for again when its setting is edited, and holds meanwhile unless the URL is another', async () => {
    const { state, policy, api } = await billing({ ann: { plan: 'pro' } });
    const limitUnder = (edit) => {
      api.guard.update({ ...policy, plan: { ...policy.plan, ...edit } });
      return limitOf(api, { key: 'ann' });
    };
    await limitOf(api, { key: 'ann' });
    state.status = 503;
    for (const edit of [{}, { cache: '1h' }, { headers: { token: 'new' } }]) expect(await limitUnder(edit)).toBe(1000);
    expect([state.asked.map(({ token }) => token), typesOf(api)]).toEqual([['t', 't', 'new'], ['plan-down']]);
    expect(await limitUnder({ url: `${policy.plan.url}/other` })).toBe(500);
  });

  it.each([{ limit: 'lots' }, { limit: { rate: '5/s', unit: 'tokens' } }, { plan: 7 }, 'pro', undefined])(
    'is the rule’s own limit where the answer is %j',
    async (answer) => {
      const { api } = await billing({ ann: answer });
      expect([await limitOf(api, { key: 'ann' }), typesOf(api)]).toEqual([500, ['plan-down']]);
    },
  );

  it('is looked up during a flood of invented keys, before the rule’s own limit would refuse a customer', async () => {
    const answers = { ann: { plan: 'pro' } };
    const { api } = await billing(answers, { limit: '2/month' });
    await api.send('/', { key: 'bob' });
    answers.bob = { plan: 'pro' };
    await api.clock.advance('1min');
    await Promise.all(times(100, (index) => api.send('/', { key: `invented ${index}` })));
    expect(await api.statuses(times(4, { key: 'ann' }), times(4, { key: 'bob' }))).toEqual(times(8, 200));
    expect(api.events).toEqual([]);
    expect(await api.statuses(times(3, { key: 'cy' }))).toEqual([200, 200, 429]);
  });

  it('that cannot be looked up does not tell a customer that the free quota is spent', async () => {
    const { state, api } = await billing({ ann: { plan: 'pro' } }, { limit: '2/month' });
    state.status = 500;
    expect(await api.statuses(times(2, { key: 'ann' }))).toEqual([200, 200]);
    expect(await api.send('/', { key: 'ann' })).toMatchObject({ status: 503, headers: { 'retry-after': '1' } });
    expect(typesOf(api)).toEqual(['plan-down', 'unavailable']);
    state.status = 200;
    await api.clock.advance('1s');
    expect(await limitOf(api, { key: 'ann' })).toBe(1000);
  });

  it('is not looked up for a flood of invented keys, while customers still are', async () => {
    const { state, api } = await billing({ ann: { plan: 'pro' }, bob: { plan: 'pro' } });
    await limitOf(api, { key: 'ann' });
    await Promise.all(times(300, (index) => api.send('/', { key: `invented ${index}` })));
    expect(state.asked.length).toBeLessThan(75);
    await api.clock.advance('1min');
    expect(await limitOf(api, { key: 'bob', peer: '192.0.2.1' })).toBe(1000);
    await limitOf(api, { key: 'ann' });
    expect(state.asked.at(-1).key).toBe('ann');
  });
});

describe('check', () => {
  const check = (policy) => checkPolicyFile(policyFile(policy), {});
  const newKey = (type, options) => pem(generateKeyPairSync(type, options).publicKey);

  it.each([
    [{ rules }, /line 1: Rule "api" goes by a claim, so the policy needs jwt/],
    [{ rules: [], plan: 'jwt:plan' }, /The plan goes by a claim/],
    [{ rules, jwt: { jwks: 'https://id.test' } }, /give issuer, audience or both/],
    [{ rules, jwt: { secret: 'hunter2', jwks: 'https://id.test' } }, /exactly one of/],
    [{ rules, jwt: { secret: '' } }, /jwt.secret: use text/],
    [{ rules, jwt: { secret: 'hunter2', audience: '' } }, /jwt.audience/],
    [{ rules, jwt: { secret: 'hunter2', algorithms: ['RS256'] } }, /jwt.algorithms "RS256"/],
    [{ rules, jwt: { publicKey: '-----BEGIN PUBLIC KEY-----hunter2' } }, /use a public key/],
    [{ rules, jwt: { publicKey: pem(rsa.privateKey, 'pkcs8') } }, /this is a private key/],
    [{ rules, jwt: { publicKey: newKey('rsa', { modulusLength: 1024 }) } }, /this key has 1024 bits/],
    [{ rules, jwt: { publicKey: newKey('ec', { namedCurve: 'secp256k1' }) } }, /this key is secp256k1/],
    [{ rules, jwt: { publicKey: newKey('ed448') } }, /this key is ed448/],
    [{ rules, jwt: { publicKey: pem(rsa.publicKey), algorithms: 'ES256' } }, /jwt.algorithms "ES256"/],
    [{ rules, jwt: { publicKey: 'hunter2' } }, /Cannot read the file that jwt.publicKey names/],
    [{ rules: [], plan: { url: 'https://a:hunter2@billing.test' } }, /plan.url/],
    [{ rules: [], plan: 'query:plan' }, /use jwt:CLAIM, header:NAME or \{ url \}/],
  ])('names fault %#, and shows no secret', async (policy, message) => {
    const error = await check(policy).catch((thrown) => thrown);
    expect(error.message).toMatch(message);
    expect(error.message).not.toContain('hunter2');
  });

  it('takes a variable of digits for a secret', async () => {
    await expect(check({ rules, jwt: { secret: `\${UNSET_SECRET:-1234567890}` } })).resolves.toBeDefined();
  });

  it('reads a public key from beside the policy, and notes what a caller could choose', async () => {
    const file = policyFile({ rules, jwt: { publicKey: 'key.pem' }, plan: 'header:x-plan' });
    writeFileSync(join(dirname(file), 'key.pem'), pem(rsa.publicKey));
    expect((await checkPolicyFile(file, {})).notes).toEqual([expect.stringContaining('its own plan in x-plan')]);
    expect((await check({ rules, jwt: { jwks: 'https://id.test', issuer: 'us' } })).notes[0]).toContain('no audience');
  });
});
