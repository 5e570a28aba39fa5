import { expect, test } from 'vitest';
import { createClient } from '../src/entries/client.js';
import { replayWorkflow, runWorkflow } from '../src/entries/workflow.js';
import { all, setUp } from './support/workflows.js';

const LOGINS = [
  ['a login in the headers function', 'headers', '/login', '{"user":"a"}', true],
  ['a form for a token', 'step', '/oauth/token', new URLSearchParams({ grant_type: 'client_credentials' }), true],
  ['JSON for a token', 'step', '/token', '{"grant_type": "refresh_token"}', true],
  ['an assertion', 'step', '/token', 'grant_type=urn%3Aietf%3Aparams%3Aoauth%3Agrant-type%3Ajwt-bearer', true],
  ['a code that works once', 'step', '/token', 'grant_type=authorization_code', false],
  ['a write with a secret', 'step', '/tokens', 'client_secret=s', false],
  ['a write that names a grant', 'step', '/connections', '{"grant_type":"client_credentials"}', false],
];

test.for(LOGINS.flatMap((login) => ['login', 'payment'].map((down) => [down, ...login])))(
  'a replay after the %s was down, with %s',
  async ([firstDown, , where, path, body, isSafe]) => {
    const { options, deadLetters } = setUp({ id: String });
    let down = firstDown;
    const client = (name, more) => {
      const fetch = async () => new Response('{}', { status: down === name ? 500 : 200 });
      return createClient({ baseUrl: `https://${name}.example`, fetch, logger: false, retry: { retries: 0 }, ...more });
    };
    const auth = client('login');
    async function logIn() {
      if (!(await auth.fetch(path, { method: 'POST', body })).ok) throw new Error('no token');
      return {};
    }
    const api = client('payment', where === 'headers' && { headers: logIn });
    const pay = (_, step) =>
      step('pay', async ({ idempotencyKey }) => {
        if (where === 'step') await logIn();
        await api.fetch('/charges', { method: 'POST', headers: { 'idempotency-key': idempotencyKey } });
      });
    await all(runWorkflow([1], pay, options));
    expect(await deadLetters.list()).toMatchObject([{ uncertain: !isSafe }]);
    down = undefined;
    await all(replayWorkflow(pay, { ...options, now: true }));
    expect(await deadLetters.list()).toHaveLength(isSafe ? 0 : 1);
  },
);
