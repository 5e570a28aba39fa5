import { expect, it } from 'vitest';
import { guarded, times } from '../support/guarded.js';

const by = 'header:key';
const RULES = [
  { name: 'api', by, limit: ['10/min', '20/month'], plans: { pro: ['50/min', '900/month'] } },
  { name: 'search', by, limit: '5/min' },
  { name: 'sms', by, limit: '5/h' },
  { name: 'login', limit: '3/min' },
  { name: 'all', by: 'global', limit: '999/min' },
];

/** The sizes of each rule's limits for the key `acme` from 127.0.0.1. */
async function sizesWith(clients, options?) {
  const sizes = [];
  for (const { name } of RULES) {
    const rules = RULES.map((rule) => ({ ...rule, match: `/${rule.name}` }));
    const { headers } = await (await guarded({ rules, clients }, options)).send(`/${name}`, { key: 'acme' });
    sizes.push(headers['ratelimit-policy'].replace(/;w=\d+/g, '').replaceAll(', ', '+'));
  }
  return sizes.join(' ');
}

it.each([
  ['raises only the widest limit of its window', [{ key: 'acme', limit: '5000/min' }], '5000+20 5 5 3 999'],
  ['does the same by address', [{ address: '127.0.0.1', limit: '5000/min' }], '5000+20 5 5 3 999'],
  ['raises the rule that it names', [{ key: 'acme', rule: 'search', limit: '70/min' }], '10+20 70 5 3 999'],
  [
    'takes the place of the one rate of a rule that it names',
    [{ key: 'acme', rule: 'api', limit: '7/s' }],
    '7+20 5 5 3 999',
  ],
  ['raises a quota alone', [{ key: 'acme', limit: '99/month' }], '10+99 5 5 3 999'],
  ['tightens every rule', [{ key: 'acme', limit: '2/min' }], '2+20 2 5 3 999'],
  ['comes on top where no rule has its window', [{ key: 'acme', limit: '2/day' }], '10+20+2 5+2 5+2 3 999'],
  [
    'keeps the rest of a plan',
    [
      { key: 'acme', limit: '70/min' },
      { key: 'acme', plan: 'pro' },
    ],
    '70+900 5 5 3 999',
  ],
  [
    'joins another',
    [
      { key: 'acme', limit: '70/min' },
      { key: 'acme', limit: '99/month' },
    ],
    '70+99 5 5 3 999',
  ],
])('an exception %s', async (_, clients, expected) => expect(await sizesWith(clients)).toBe(expected));

it('an exception keeps the rest of the plan that a callback names', async () => {
  expect(await sizesWith([{ key: 'acme', limit: '70/min' }], { plan: () => 'pro' })).toBe('70+900 5 5 3 999');
});

it('usage under an exception counts towards the quota', async () => {
  const api = await guarded({ rules: [RULES[0]], clients: [{ key: 'acme', limit: '5000/min' }] });
  expect(await api.statuses(times(21, { key: 'acme' }))).toEqual([...times(20, 200), 429]);
  api.guard.update({ rules: [RULES[0]] });
  expect(await api.guard.usage('acme')).toMatchObject([{ used: 20 }, { used: 20 }]);
});

it.each([
  ['1000/h', '5/min', '5000/min', '1000 5'],
  ['100/min', '5/h', '5000/h', '100 5'],
  ['8/s', '3/min', '5000/min', '8 3'],
  ['1000/h', '30/min', '5000/h', '5000 30'],
  ['10/s', '30/h', '500/s', '500 30'],
])('beside an API of %s, a rule of %s is not loosened by an exception of %s', async (wide, narrow, limit, sizes) => {
  const rules = [
    { match: '/api', limit: wide },
    { match: '/login', limit: narrow },
  ];
  const { send } = await guarded({ rules, clients: [{ address: '127.0.0.1', limit }] });
  const answers = [await send('/api'), await send('/login')];
  expect(answers.map(({ headers }) => headers['ratelimit-limit']).join(' ')).toBe(sizes);
});
