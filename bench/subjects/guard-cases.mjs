// Each case is a policy, and the request of its nth caller.
const ROOMY = '1000000000/min';
const range = (count) => Array.from({ length: count }, (_, index) => index);
const ipv4 = (n) => `10.${(n >> 16) & 255}.${(n >> 8) & 255}.${n & 255}`;
const ipv6 = (n) => `2001:db8:${(n >> 8).toString(16)}:${(n & 255).toString(16)}00:85a3:8d3:1319:8a2e`;
const apiKey = (n) => `k_live_${String(n).padStart(24, '0')}`;
const keyed = (n) => ({ headers: { 'x-api-key': apiKey(n) } });
const rule = (index, more) => ({
  name: `resource${index}`,
  match: `/api/resource${index}/:id`,
  by: 'header:x-api-key',
  limit: ROOMY,
  plans: { pro: '2000000000/min' },
  ...more,
});
const clients = (count) => range(count).map((n) => ({ key: apiKey(n), plan: 'pro' }));

export const PATH = '/api/resource250/42?page=2';
export const HEADERS = keyed(7).headers;

export const CASES = {
  'one limit, IPv4': () => ({ policy: ROOMY }),
  'one limit, IPv6': () => ({ policy: ROOMY, request: (n) => ({ peer: ipv6(n) }) }),
  'behind a proxy': () => ({
    policy: { trustProxy: ['127.0.0.0/8'], rules: [{ limit: ROOMY }] },
    request: (n) => ({ peer: '::ffff:127.0.0.1', headers: { 'x-forwarded-for': ipv4(n) } }),
  }),
  refused: () => ({ policy: '1/h' }),
  'one rule': () => ({ policy: { rules: [rule(250)] }, request: keyed }),
  '500 rules and 100,000 clients': () => ({
    policy: { rules: range(500).map((index) => rule(index)), clients: clients(100_000) },
    request: keyed,
  }),
  'three limits, one a quota': () => ({
    policy: {
      rules: [rule(250, { limit: ['1000000000/s', ROOMY, { quota: '1000000000/month', timeZone: 'Europe/Berlin' }] })],
    },
    request: keyed,
  }),
  'keys of 1,000 characters': () => ({
    policy: { rules: [rule(250, { by: 'header:authorization' })] },
    request: (n) => ({ headers: { authorization: `Bearer ${apiKey(n).padStart(1000, 'x')}` } }),
  }),
  'a query key': () => ({
    policy: { rules: [rule(250, { by: 'query:key' })] },
    request: (n) => ({ url: `${PATH}&key=${apiKey(n)}` }),
  }),
  'an escaped path': () => ({
    policy: { rules: [rule(250)] },
    request: (n) => ({ ...keyed(n), url: '/api/resource250/caf%C3%A9%20noir' }),
  }),
  'a login': () => ({
    policy: {
      rules: [
        { by: 'body:email', limit: ROOMY, count: 'failures' },
        { limit: ROOMY, block: { after: 3, for: '1h' } },
      ],
    },
    request: (n) => ({ body: { email: `User${n}@example.com`, password: 'secret' } }),
  }),
};

export const usualRequest = (n) => ({ url: PATH, peer: ipv4(n), headers: {} });
