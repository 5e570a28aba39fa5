import { describe, expect, test } from 'vitest';
import { createClient, outcomeOf } from '../../src/entries/client.js';
import { memoryDeadLetters } from '../../src/entries/testing.js';
import { always } from '../support/client.js';
import { poolOf, statuses } from '../support/pool.js';

const POST = { method: 'POST', body: '{}' };
const KEYED = { ...POST, headers: { 'idempotency-key': '1' } };
const chat = (model) => ({ ...POST, body: JSON.stringify({ model, messages: [{ role: 'user', content: 'Hi' }] }) });
const rejecting = (status, error) => ({ respond: () => Response.json({ error }, { status }) });
const NO_FILE = rejecting(404, { message: 'No such File object: file-1' });

describe('an object', () => {
  test.each([
    [400, { code: 'previous_response_not_found' }],
    [400, { code: 'invalid_encrypted_content' }],
    [404, { message: "No batch found with id 'batch_1'." }],
    [404, { type: 'not_found_error' }],
    [404, { code: 'resource_missing' }],
    [403, { message: 'You do not have permission to access the File 1 or it may not exist.' }],
  ])('is found in its account after %i %j, however large the pool', async (status, error) => {
    const others = Object.fromEntries([...'abcdefg'].map((name) => [name, rejecting(status, error)]));
    const { call, events } = await poolOf({ ...others, owner: {} });
    for (let count = 0; count < 4; count++) {
      expect(outcomeOf(await call(POST))).toMatchObject({ member: 'owner', waitedMs: 0 });
    }
    expect(events.filter(({ type }) => type === 'member-down')).toEqual([]);
  });

  test('that nobody has costs one request for each account, and gets the true answer', async () => {
    const shared = { ...NO_FILE, member: { account: 'one' } };
    const deadLetters = memoryDeadLetters();
    const { call, sent } = await poolOf({ a: shared, b: shared, c: NO_FILE }, { deadLetters });
    const response = await call(POST);
    expect([response.status, (await response.json()).error.message]).toEqual([404, 'No such File object: file-1']);
    expect([sent(), await deadLetters.list()]).toEqual([[1, 0, 1], []]);
  });

  test('can be read from an account that is out of credit', async () => {
    const { a, b, call } = await poolOf({ a: { faults: always(402) }, b: {} });
    await call();
    a.update({ faults: [] });
    b.update(NO_FILE);
    expect(outcomeOf(await call()).member).toBe('a');
  });

  test.each([
    ['a bare 404', { respond: () => Response.json({ message: 'Not Found' }, { status: 404 }) }, {}],
    ['another rejection', rejecting(400, { message: 'Invalid temperature.' }), {}],
    ['any answer without retries', NO_FILE, { retry: { retries: 0 } }],
  ])('is not looked for after %s', async (_, a, options) => {
    const { call, sent } = await poolOf({ a, b: {} }, options);
    await call();
    expect(sent()).toEqual([1, 0]);
  });

  test('is polled in the account that accepted its job', async () => {
    const accepting = (name) => ({
      respond: () => new Response(null, { status: 202, headers: { location: `/v1/jobs/${name}` } }),
    });
    const { call } = await poolOf({ a: accepting('a'), b: accepting('b') });
    await call(POST);
    await call(POST);
    const members = [];
    for (const name of 'bbaaab') members.push(outcomeOf(await call({}, `/jobs/${name}?wait=1`)).member);
    expect(members.join('')).toBe('bbaaab');
  });

  test.each(['/files', '/messages/batches'])('in %s is listed where it was made, on every page', async (path) => {
    const { call, sent } = await poolOf({ a: {}, b: {} });
    for (const init of [POST, POST, {}]) await call(init, path);
    await call({}, `${path}?after=2`);
    expect(sent()).toEqual([4, 0]);
  });

  test('is uploaded beside the others, to the first healthy account', async () => {
    const { call, sent } = await poolOf({ a: { faults: always(401) }, b: {}, c: {} });
    for (let count = 0; count < 4; count++) await call(POST, '/files');
    expect(sent()).toEqual([1, 4, 0]);
  });
});

test('a restricted organisation is left out', async () => {
  const { call, sent } = await poolOf({ a: rejecting(400, { code: 'organization_restricted' }), b: {} });
  expect([statuses([await call(POST), await call(POST), await call(POST)]), sent()]).toEqual([[200], [1, 3]]);
});

describe.each([
  [404, { code: 'model_not_found' }],
  [403, { code: 'model_not_found' }],
  [404, { code: 'DeploymentNotFound' }],
  [404, { type: 'not_found_error', message: 'model: rare' }],
  [404, { status: 'NOT_FOUND', message: 'models/rare is not found' }],
])('a model that is missing with %i %j', (status, error) => {
  test('is called elsewhere for a minute, while other models still use the member', async () => {
    const { a, many, sent, clock } = await poolOf({ a: rejecting(status, error), b: {} });
    expect(statuses(await many(50, chat('rare')))).toEqual([200]);
    expect(sent()).toEqual([1, 50]);
    a.update({ respond: () => ({}) });
    await many(2, chat('usual'));
    expect(sent()).toEqual([2, 51]);
    await clock.advance('1min');
    await many(2, chat('rare'));
    expect(sent()).toEqual([3, 52]);
  });

  test('everywhere makes the round once', async () => {
    const lacking = rejecting(status, error);
    const { call } = await poolOf({ a: lacking, b: lacking, c: lacking });
    const responses = [await call(chat('rare')), await call(chat('rare'))];
    expect(statuses(responses)).toEqual([status]);
    expect(responses.map((response) => outcomeOf(response).attempts)).toEqual([3, 1]);
  });
});

describe('a parked write with an idempotency key', () => {
  async function parked(status) {
    const deadLetters = memoryDeadLetters();
    const members = { a: { faults: always(status) }, b: { faults: always(500) } };
    const pool = await poolOf(members, { deadLetters, retry: { retries: 0 } });
    await pool.call(KEYED);
    return { ...pool, deadLetters, replay: () => pool.clock.run(pool.api.replay({ now: true })) };
  }

  test('is replayed in the account that may have applied it', async () => {
    const { a, sent, replay } = await parked(500);
    await replay();
    a.update({ faults: [] });
    expect(await replay()).toMatchObject({ delivered: 1 });
    expect(sent()).toEqual([3, 0]);
  });

  test('keeps to the account that a replay may have applied it in', async () => {
    const { sent, replay } = await parked(429);
    for (let count = 0; count < 3; count++) await replay();
    expect(sent()).toEqual([1, 3]);
  });

  test('becomes uncertain if that member has left the pool', async () => {
    const { b, clock, deadLetters } = await parked(500);
    b.update({ faults: [] });
    const pool = [{ name: 'b', baseUrl: 'https://a.test/v1' }];
    const api = createClient({ pool, clock, deadLetters, fetch: b.fetch, logger: false });
    expect(await clock.run(api.replay({ now: true }))).toMatchObject({ failed: 1 });
    expect([await deadLetters.list(), b.requests]).toMatchObject([[{ uncertain: true, member: 'a' }], []]);
    expect(await clock.run(api.replay({ now: true, uncertain: true }))).toMatchObject({ delivered: 1 });
  });
});

test.each([
  [400, 'Invalid API key name: too long'],
  [400, 'Insufficient balance for this transfer.'],
  [400, 'Budget has been exceeded! Tag=reports Current cost: 11, Max budget: 10'],
  [500, 'Invalid API key.'],
])('a %i that says "%s" is not about the key of the member, so the write stays', async (status, message) => {
  const { call, sent } = await poolOf({ a: rejecting(status, { message }), b: {} });
  expect((await call(POST)).status).toBe(status);
  expect(sent()).toEqual([1, 0]);
});
