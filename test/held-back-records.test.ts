import { expect, test } from 'vitest';
import { createClient } from '../src/entries/client.js';
import { runWorkflow } from '../src/entries/workflow.js';
import { all, setUp } from './support/workflows.js';

const records = (length) => Array.from({ length }, (_, id) => ({ id, visits: 0 }));

function setUpLimited(more, limit = '5/10s') {
  const parts = setUp({ id: ({ id }) => id, ...more });
  const sent = [];
  async function fetch(url) {
    sent.push(url);
    return new Response();
  }
  const api = createClient({ fetch, clock: parts.clock, logger: false, limit }).with({ deadline: '2s' });
  const post = (path) => api.fetch(`https://crm.example/${path}`, { method: 'POST' }).then(() => {});
  return { ...parts, sent, post, api };
}

test.for(['5/10s', '2/s'])('records whose deadline cannot wait for %s are finished, each step once', async (limit) => {
  const awaited = new Set();
  const onProgress = ({ waitingFor }) => awaited.add(waitingFor);
  const { options, clock, deadLetters, sent, post } = setUpLimited({ onProgress }, limit);
  async function sync(record, step) {
    record.visits++;
    for (const name of ['note', 'task']) await step(name, () => post(`${name}/${record.id}`));
    return record.visits;
  }
  const results = await clock.run(all(runWorkflow(records(40), sync, options)));
  expect(results).toMatchObject(Array(40).fill({ status: 'done', value: 1 }));
  expect([sent.length, new Set(sent).size, await deadLetters.list()]).toEqual([80, 80, []]);
  expect(awaited).toContain('https://crm.example');
});

test('a step that can never fit its limit is parked, and the run ends', async () => {
  const { options, clock, deadLetters, api } = setUpLimited();
  const sync = (_, step) =>
    step('pages', async () => {
      for (let page = 0; page < 6; page++) await api.fetch('https://crm.example/pages');
    });
  await clock.run(all(runWorkflow(records(2), sync, options)));
  expect(await deadLetters.list()).toMatchObject(Array(2).fill({ cause: 'rate-limit', uncertain: false }));
});

test('a stop leaves the records that wait for the next start', async () => {
  const stop = new AbortController();
  const { options, clock, deadLetters, sent, post } = setUpLimited();
  const sync = ({ id }, step) => step('note', () => post(id));
  clock.setTimer(() => stop.abort(), 5000);
  const results = await clock.run(all(runWorkflow(records(8), sync, { ...options, signal: stop.signal })));
  expect(results.slice(5)).toMatchObject(Array(3).fill({ stopped: { cause: 'interrupted' } }));
  await clock.run(all(runWorkflow(records(8), sync, options)));
  expect([sent.length, await deadLetters.list()]).toEqual([8, []]);
});

test("a client's own quota is not called the provider's", async () => {
  const api = createClient({ fetch: async () => new Response(), logger: false, limit: '1/day' });
  await api.fetch('https://crm.example');
  await expect(api.fetch('https://crm.example')).rejects.toThrow('a quota that the client was told is used up');
});
