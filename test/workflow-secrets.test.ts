import axios from 'axios';
import Stripe from 'stripe';
import { expect, test } from 'vitest';
import { runWorkflow } from '../src/entries/workflow.js';
import { serve } from './support/serve.js';
import { all, raise, setUp } from './support/workflows.js';

const CONFIG = { auth: { username: 'u', password: 'SECRET' }, params: { api_key: 'SECRET' } };

const TASKS = {
  "axios's error": (url) => axios.post(`${url}/missing?token=SECRET`, { client_secret: 'SECRET' }, CONFIG),
  "axios's response": (url) => axios.get(`${url}/missing`, { ...CONFIG, validateStatus: null }),
  "Stripe's error": (url) =>
    new Stripe('sk_SECRET', { host: '127.0.0.1', port: new URL(url).port, protocol: 'http' }).customers.retrieve('c'),
  'an error with its request': () =>
    raise(Object.assign(new Error('no'), { status: 404, request: { headers: { authorization: 'SECRET' } } })),
};

test.for(Object.keys(TASKS))('%s is stored with its status and without credentials', async (name) => {
  const url = await serve((_, response) => response.writeHead(404, { 'set-cookie': 's=SECRET' }).end('{"error":{}}'));
  const { options, deadLetters } = setUp();
  async function workflow(_, step) {
    await step('find', () => TASKS[name](url)).catch(() => {});
    await step('create', () => 1);
    await step('last', () => raise(new Error('failed')));
  }
  await all(runWorkflow([1], workflow, options));
  const stored = JSON.stringify(await deadLetters.list());
  expect(stored).toMatch(/"status(Code)?":404/);
  expect(stored).not.toContain('SECRET');
});
