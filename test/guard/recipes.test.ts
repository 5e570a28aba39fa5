// Runs the manual's recipes for logins, a paid API and an LLM budget as they are written.
import express from 'express';
import OpenAI from 'openai';
import { expect, it, onTestFinished, vi } from 'vitest';
import { rateLimit } from '../../src/entries/express.js';
import { createLimiter, memoryStore } from '../../src/entries/index.js';
import { sqliteStore } from '../../src/entries/sqlite.js';
import { statusesOf, times } from '../support/guarded.js';
import { runRecipe, scratchPath } from '../support/recipes.js';
import { serve } from '../support/serve.js';

async function start() {
  const isRight = async (_, secret) => secret === 'right';
  const own = { passwordIsRight: isRight, codeIsRight: isRight, mailResetLink: async () => {} };
  const app = await runRecipe('Logins, codes and password resets', { express, rateLimit, ...own }, 'app');
  app.set('trust proxy', 'loopback');
  const url = await serve(app);
  const request = (path, body, from = '192.0.2.1') => ({
    ...{ path, method: 'POST', body: JSON.stringify(body) },
    ...{ 'content-type': 'application/json', 'x-forwarded-for': from },
  });
  return (path, count, make) =>
    statusesOf(
      url,
      times(count, (index) => request(path, ...make(index))),
    );
}

const passed = (statuses) => statuses.filter((status) => status !== 429).length;
const anywhere = (index) => `198.51.100.${index}`;

it('lets a whole office log in', async () => {
  const send = await start();
  expect(passed(await send('/login', 60, (index) => [{ email: `user${index % 3}`, password: 'right' }]))).toBe(60);
});

it('counts only the failures of a login over GraphQL, also when they come together', async () => {
  const passwordIsRight = async (_, password) => password === 'right';
  const logIn = await runRecipe('A login over GraphQL', { createLimiter, passwordIsRight }, 'logIn');
  for (const password of times(10, 'right')) expect(await logIn('ann', password)).toBe(true);
  const guesses = await Promise.allSettled(times(30, (index) => logIn(index % 2 ? 'Ann' : 'ann', 'x')));
  expect(guesses.filter(({ status }) => status === 'fulfilled')).toHaveLength(5);
});

it('stops guesses at one account from many addresses, and at many accounts from one', async () => {
  const send = await start();
  expect(passed(await send('/login', 30, (index) => [{ email: 'ann', password: 'x' }, anywhere(index)]))).toBe(5);
  expect(passed(await send('/login', 30, (index) => [{ email: `user${index}`, password: 'x' }]))).toBe(20);
});

it('counts the guesses of an HTML form too', async () => {
  const own = { passwordIsRight: async () => false };
  const url = await serve(await runRecipe('Logins, codes and password resets', { express, rateLimit, ...own }, 'app'));
  const form = {
    path: '/login',
    method: 'POST',
    body: 'email=ann&password=x',
    'content-type': 'application/x-www-form-urlencoded',
  };
  expect(
    (
      await statusesOf(
        url,
        times(6, () => form),
      )
    ).sort(),
  ).toEqual([302, 302, 302, 302, 302, 429]);
});

it('gives whoever has the password no fresh guesses at the code', async () => {
  const send = await start();
  const guesses = [];
  for (let round = 0; round < 10; round++) {
    await send('/login', 1, () => [{ email: 'ann', password: 'right' }]);
    guesses.push(...(await send('/otp', 3, () => [{ email: 'ann', code: 'x' }, anywhere(round)])));
  }
  expect(passed(guesses)).toBe(3);
});

it('limits reset mails per account and per address, although each succeeds', async () => {
  const send = await start();
  expect(passed(await send('/reset', 9, (index) => [{ email: 'ann' }, anywhere(index)]))).toBe(3);
  expect(passed(await send('/reset', 30, (index) => [{ email: `user${index}` }]))).toBe(20);
});

async function paidApi(plans) {
  const store = sqliteStore(scratchPath('limits.db'));
  onTestFinished(() => store.close());
  const scope = { express, rateLimit, sqliteStore: () => store, planOf: async (key) => plans[key] };
  const url = await serve(await runRecipe('A paid API', scope, 'app'));
  const forecasts = (keys) =>
    statusesOf(
      url,
      keys.map((key) => ({ path: '/v1/forecast', 'x-api-key': key })),
    );
  return { url, forecasts };
}

it('holds a customer to its plan, and keeps its usage through an upgrade', async () => {
  const plans = { k_ann: 'free' };
  const { url, forecasts } = await paidApi(plans);
  const usage = async () => (await fetch(`${url}/usage`, { headers: { 'x-api-key': 'k_ann' } })).json();
  expect(await forecasts(times(61, 'k_ann'))).toEqual([...times(60, 200), 429]);
  expect(await usage()).toMatchObject([
    { limit: 60, remaining: 0 },
    { limit: 1000, used: 60 },
  ]);
  plans.k_ann = 'pro';
  expect(await forecasts(['k_ann'])).toEqual([200]);
  expect(await usage()).toMatchObject([{ limit: 600 }, { limit: 1_000_000, used: 61 }]);
});

it('stops an address that invents keys for the paid API', async () => {
  const { forecasts } = await paidApi({});
  expect(await forecasts(times(101, (index) => `k_${index}`))).toEqual([...times(100, 401), 429]);
});

it("charges a call of OpenAI's SDK to the budget of its key", async () => {
  const app = express();
  const usage = { prompt_tokens: 1000, completion_tokens: 2000 };
  const scope = {
    express: Object.assign(() => app, { json: express.json }),
    rateLimit,
    sqliteStore: () => memoryStore(),
    fetch: async () => Response.json({ choices: [], usage }),
  };
  const guard = await runRecipe('In middleware', scope, 'guard', 'docs/llm-budgets.md');
  const openai = new OpenAI({ baseURL: `${await serve(app)}/v1`, apiKey: 'k_ann' });
  await openai.chat.completions.create({ model: 'model-a', messages: [{ role: 'user', content: 'Hello' }] });
  await vi.waitFor(async () => expect(await guard.usage('k_ann')).toMatchObject([{ used: 0.0225 }]));
});
