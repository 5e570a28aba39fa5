import { expect, test } from 'vitest';
import { all, raise, setUp } from '../../../test/support/workflows.js';
import { runWorkflow } from '../workflow.js';

async function letterAfter(fields) {
  const { options, deadLetters } = setUp();
  const error = Object.assign(new Error('refused'), { status: 429 }, fields);
  await all(runWorkflow([{}], (_, step) => step('write', () => raise(error)), options));
  return (await deadLetters.list())[0];
}

const parked = { 'ratepact-dead-letter': 'abc' };

test.for([
  ['Anthropic and OpenAI', { headers: new Headers(parked) }],
  ['Stripe', { headers: parked }],
  ['axios and got', { response: { headers: parked } }],
  ['Vercel', { responseHeaders: parked }],
])('a write that a relay has parked makes its record uncertain, in the errors of %s', async ([, fields]) => {
  expect(await letterAfter(fields)).toMatchObject({ cause: 'rate-limit', uncertain: true });
});

test('a write that no relay has parked stays certain', async () => {
  expect(await letterAfter({ headers: new Headers() })).toMatchObject({ cause: 'rate-limit', uncertain: false });
});

test.for([
  ['60', null],
  ['7200', 7_200_000],
])('a quota that a relay reports as spent for %s s is one', async ([wait, retryAfterMs]) => {
  const headers = { 'ratepact-quota': 'spent', 'retry-after': wait };
  expect(await letterAfter({ headers })).toMatchObject({ cause: 'quota', uncertain: false, retryAfterMs });
});
