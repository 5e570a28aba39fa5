import { writeFileSync } from 'node:fs';
import express from 'express';
import { afterAll, expect, onTestFinished, test, vi } from 'vitest';
import { digest } from '../../src/core/digest.js';
import { createAdmin } from '../../src/entries/admin.js';
import { manualClock } from '../../src/testing/manual-clock.js';
import { launchBrowser } from '../support/browser.mjs';
import { statusesOf, times } from '../support/guarded.js';
import { startRedis } from '../support/redis.mjs';
import { serve } from '../support/serve.js';
import { bareGuard } from '../support/stores/controls-contract.js';
import { echo, gatewayFor } from './setup.js';

const browser = await launchBrowser();
afterAll(() => browser.close());
vi.setConfig({ testTimeout: 90_000 });
vi.spyOn(console, 'log').mockImplementation(() => {});

const token = 'a-long-enough-token';
const NAME = '<img src=x onerror=alert(1)>';
const PHONE = { width: 390, height: 844 };
const hashOf = (key) => `sha256:${digest(key)}`;
const calls = (url, ...keys) =>
  statusesOf(
    url,
    keys.flat().map((key) => ({ key })),
  );

/** `update()` spares the wait for the page's own timer. */
async function open(url) {
  const context = await browser.newContext({ viewport: PHONE, httpCredentials: { username: 'any', password: token } });
  onTestFinished(() => context.close());
  const page = await context.newPage();
  const [requested, errors] = [[], []];
  page.on('request', (request) => requested.push(request.url())).on('pageerror', (error) => errors.push(error));
  await page.goto(url);
  const region = (name) => page.getByRole('region', { name, exact: true });
  return {
    page,
    requested,
    errors,
    region,
    update: () => page.evaluate(() => document.dispatchEvent(new Event('visibilitychange'))),
  };
}

/** Runs in the browser: the texts that are cut off, or that have less than 4.5 to 1 contrast. */
function unreadable() {
  const luminance = (colour) => {
    const [red, green, blue] = colour
      .match(/[\d.]+/g)
      .map((part) => (part <= 10 ? part / 3294 : ((part / 255 + 0.055) / 1.055) ** 2.4));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === 'rgba(0, 0, 0, 0)' ? behind(element.parentElement) : colour;
  };
  const shown = [...document.querySelectorAll('html, main *:not(.hash, option, svg, path)')].filter((each) =>
    each.checkVisibility(),
  );
  return shown.flatMap((element) => {
    if (element.clientWidth > 0 && element.scrollWidth > element.clientWidth + 1 && !element.matches('input, select'))
      return `cut: ${element.textContent}`;
    if (![...element.childNodes].some((node) => node.data?.trim())) return [];
    const [one, other] = [getComputedStyle(element).color, behind(element)].map(luminance);
    return Math.max(one / other, other / one) < 4.5 ? `faint: ${element.textContent}` : [];
  });
}

test('on a phone, on-call finds who is refused and blocks, raises and unblocks them; text stays text', async () => {
  const rules = [
    {
      name: NAME,
      by: 'header:key',
      limit: ['2/h', '100000/month'],
      plans: { pro: '9/h' },
      count: 'all',
      block: { after: 50, for: '1h' },
    },
    { name: 'trial', limit: '2/h', cost: 2, count: [200], shadow: true },
  ];
  const { url, adminUrl } = await gatewayFor(echo, { rules, admin: { listen: 0, token } });
  const { page, requested, errors, region, update } = await open(adminUrl);
  await page.getByText('Nobody has been refused').waitFor();
  await calls(url, 'k_secret', 'k_secret');
  await update();
  await page.getByText('Only shadow rules have objected').waitFor();
  expect(await region('Callers').innerText()).toMatch(/127.0.0.1\s+Shadow\s+1\s+trial · Would be refused/);
  expect(await region('trial').innerText()).toMatch(/Cost: 2\s+Counts only status 200.*1 would be refused/s);
  expect(await region(NAME).innerText()).toMatch(/Plan pro: 9 requests per hour\s+Blocks for 1 hour after 50 refusals/);

  await calls(url, times(3, 'k_secret'));
  const caller = region('Callers').getByRole('button', { name: hashOf('k_secret') });
  await caller.waitFor();
  expect((await caller.boundingBox()).y).toBeLessThan(PHONE.height - 100);
  expect(await region('Causes').innerText()).toMatch(/<img.* · Over the limit\s+3\s+\d\d:\d\d:\d\d to /);
  expect((await region(NAME).locator('path.refused').boundingBox()).height).toBeGreaterThan(10);
  await caller.click();
  await region('Caller').getByText(`At the limit of ${NAME}`).waitFor();

  await page.getByRole('searchbox').fill('k_secret');
  await page.keyboard.press('Enter');
  await page.waitForResponse('**/api/show');
  await page.getByRole('button', { name: 'Close' }).waitFor();
  async function act(name, fields) {
    await vi.waitFor(async () => {
      for (const [label, text] of Object.entries(fields)) await page.getByLabel(label, { exact: true }).fill(text);
      expect(await page.getByLabel('Reason').inputValue()).toBe(fields.Reason);
    });
    await page.getByRole('button', { name, exact: true }).click();
  }
  await act('Raise', { Reason: 'launch', 'New limit': '9/h' });
  await page.getByRole('alert').getByText('The end is missing').waitFor();
  await act('Raise', { Reason: 'launch', For: '1h' });
  await region('Caller').getByText('Within its limits').waitFor();
  await act('Block', { Reason: NAME, For: '1h' });
  await region('Blocks and raises').getByText(`UTC: ${NAME}`).waitFor();
  expect(await calls(url, 'k_secret')).toEqual([429]);
  for (const colorScheme of ['dark', 'light']) {
    await page.emulateMedia({ colorScheme });
    expect(await page.evaluate(unreadable)).toEqual([]);
  }
  await act('Unblock', { Reason: 'mistake' });
  await region('Caller').getByText('Unblocked.').waitFor();
  expect(await calls(url, 'k_secret')).toEqual([200]);
  await act('Reset limits', { Reason: 'ticket' });
  await region('Caller').getByText('Reset, except for calendar quotas.').waitFor();
  page.once('dialog', (dialog) => dialog.accept());
  await act('Reset quotas too', { Reason: 'ticket' });
  await region('Caller').getByText('Reset, with calendar quotas.').waitFor();

  expect(await page.locator('img').count()).toBe(0);
  expect(await page.content()).not.toContain('k_secret');
  expect(requested.filter((each) => !/^\/(api\/[a-z]+)?$/.test(each.replace(adminUrl, '')))).toEqual([]);
  expect(errors).toEqual([]);
});

test('it tells of an outage, of reloads and of a stopped gateway, and leaves selection and scrolling alone', async () => {
  const redis = await startRedis();
  onTestFinished(() => redis.stop());
  const rule = { name: 'api', by: 'header:key', limit: '1/h' };
  const store = { url: redis.url, timeout: '10s', onFailure: 'deny' };
  const policy = { rules: [{ ...rule, shadow: true }], store };
  const { url, adminUrl, gateway, file } = await gatewayFor(echo, policy, { admin: '0' });
  const reload = (changes) => {
    writeFileSync(file, JSON.stringify({ ...policy, ...changes }));
    return gateway.reload();
  };
  const { page, region, update } = await open(adminUrl);
  await calls(url, times(3, 'k'));
  await reload({ rules: [rule, { name: 'open', match: '/open', limit: '1/h', onFailure: 'allow' }], timeout: '5s' });
  await calls(url, 'k');
  await update();
  await page.getByRole('alert').getByText('Restart needed to apply the change of timeout').waitFor();
  expect(await region('api').innerText()).toMatch(/1 refused.*2 let through while it was a shadow/s);

  await page.evaluate(() => getSelection().selectAllChildren(document.querySelector('h1')));
  await redis.stop();
  expect(await calls(url, 'new')).toEqual([503]);
  await update();
  await page
    .getByText('The store is down. Requests are refused. Under rule open: Requests pass without limit.')
    .waitFor();
  expect(await region('Causes').innerText()).toMatch(/^The store is down, or a plan cannot be looked up\s+1$/m);
  expect(await region('api').innerText()).toMatch(/1 refused/);
  expect(await page.evaluate(() => `${getSelection()}`)).toBe('ratepact');
  await page.getByRole('searchbox').fill('k');
  await page.keyboard.press('Enter');
  await page.getByRole('alert').getByText('unavailable').waitFor();

  await expect(reload({ clients: [{ k_secret: 'pro' }] })).rejects.toThrow('unknown field');
  await update();
  await page.getByRole('alert').getByText('not reloaded').waitFor();
  expect(await page.content()).not.toContain('k_secret');

  await page.evaluate(() => scrollTo(0, 300));
  const place = async () => (await region('api').boundingBox()).y;
  const before = await place();
  await page.waitForResponse(`${adminUrl}/`);
  await gateway.close();
  await page.getByRole('status').getByText('Not answering').waitFor();
  expect(await page.locator('#updated').innerText()).toMatch(/^Updated \d\d:\d\d:\d\d UTC$/);
  expect(await region('Causes').innerText()).not.toMatch(/\bnow\b/);
  expect(await place()).toBeCloseTo(before, -1);
});

test('mounted, it ranks the present above a past flood, is closed to other origins, and tells of a changed token', async () => {
  const clock = manualClock(Date.UTC(2028, 1, 2, 10));
  const guard = bareGuard({ rules: [{ by: 'header:key', limit: '1/h', badKeys: false }] }, { clock });
  for (let index = 0; index < 9000; index++) guard.guard.check({ key: `flood ${index % 3000}` });
  await clock.advance('20s');
  await guard.statuses(times(2, { key: 'present' }));
  let admin = createAdmin(guard, { token });
  const app = express().use((request, response, next) => {
    response.set({
      'access-control-allow-origin': request.headers.origin,
      'access-control-allow-credentials': 'true',
      'access-control-allow-headers': 'content-type',
    });
    return request.method === 'OPTIONS' ? response.end() : next();
  });
  const url = `${await serve(app.use('/ops', (request, response) => admin.node(request, response)))}/ops`;
  const { page, region, update } = await open(url);
  await page.getByText('Refusing requests now').waitFor();
  expect(await region('Callers').getByRole('listitem').first().innerText()).toMatch(
    new RegExp(`^${hashOf('present')}.*10:00:20 to now`, 's'),
  );
  await region('Callers').getByRole('button').first().click();
  await region('Caller').getByText('1 of 1').waitFor();

  // The browser knows the token by now, and the application allows every origin.
  const other = await page.context().newPage();
  await other.goto(await serve((_, response) => response.end()));
  const statuses = await other.evaluate(async (url) => {
    const post = {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: '{"key":"victim","for":"1h"}',
    };
    const ask = async (path, init) => (await fetch(url + path, { credentials: 'include', ...init })).status;
    return [await ask(''), await ask('/api/block', post)];
  }, url);
  expect([statuses, await guard.status({ key: 'victim' })]).toEqual([[403, 403], 200]);

  admin = createAdmin(guard, { token: `${token}, changed` });
  await update();
  await page.getByRole('status').getByText('Token refused').waitFor();
});
