import { expect, test, vi } from 'vitest';
import { createClient } from '../client/client.js';
import { manualClock } from '../testing/manual-clock.js';
import { memoryDeadLetters } from '../testing/memory-dead-letters.js';
import { progressLine } from './progress-line.js';
import { runWorkflow } from './workflow.js';

const range = (length) => Array.from({ length }, (_, index) => index);
async function drain(results) {
  for await (const _ of results);
}

test('says how far a run is, how long it will take, and which API it waits for', async () => {
  const clock = manualClock(0);
  const fetch = async () => new Response();
  const api = createClient({ fetch, clock, limit: { rate: '2/s', burst: 1 } });
  const reports = [];
  const sync = (id, step) =>
    id === 3 ? Promise.reject('bad') : step('read', () => api.fetch('https://crm.example/a'));
  await clock.run(
    drain(runWorkflow(range(101), sync, { clock, logger: false, onProgress: (report) => reports.push(report) })),
  );
  expect(reports[0]).toMatchObject({ done: 0, total: 101, rate: 0, leftMs: null, isLast: false });
  const half = reports.find(({ done }) => done === 50);
  expect(half).toMatchObject({ failed: 1, waitingFor: 'https://crm.example' });
  expect(Math.abs(half.leftMs / 25_000 - 1)).toBeLessThan(0.1);
  expect(reports.at(-1)).toMatchObject({
    done: 100,
    failed: 1,
    leftMs: 0,
    waitingFor: null,
    isLast: true,
    stopped: null,
  });
});

test('counts resumed records as done, but not towards the rate', async () => {
  const onProgress = vi.fn();
  const options = { name: 'sync', id: String, deadLetters: memoryDeadLetters(), concurrency: 1 };
  for await (const { record } of runWorkflow(range(5), String, options)) if (record === 2) break;
  await drain(runWorkflow(range(3).values(), String, { ...options, onProgress }));
  expect(onProgress).toHaveBeenLastCalledWith(expect.objectContaining({ done: 3, resumed: 3, rate: 0, total: null }));
});

test('a listener that throws stops nothing', async () => {
  const onEvent = vi.fn();
  await drain(runWorkflow([1], String, { logger: false, onEvent, onProgress: () => JSON.parse('') }));
  await vi.waitFor(() => expect(onEvent).toHaveBeenCalledWith(expect.objectContaining({ type: 'listener-failed' })));
});

test.for([true, false])('the line is redrawn only on a terminal, and the last stays: %s', (isTTY) => {
  vi.stubEnv('TERM', 'xterm');
  let text = '';
  const show = progressLine({ isTTY, columns: 80, write: (part) => (text += part) });
  const progress = { done: 901, failed: 2, resumed: 0, total: 2000, rate: 9.87, leftMs: 180_000, stopped: null };
  show({ ...progress, waitingFor: 'https://crm.example', isLast: false });
  expect(text.includes('45% 901 of 2,000 done, 2 failed, 9.9/s, 3 min left, waiting for crm.example')).toBe(isTTY);
  show({ ...progress, waitingFor: null, isLast: true });
  expect(text.split('\x1b[K').at(-1)).toBe('901 of 2,000 done, 2 failed, 9.9/s\n');
  vi.unstubAllEnvs();
});

test('other output does not land on the line, and the terminal is left as it was', async () => {
  vi.stubEnv('TERM', 'xterm');
  let text = '';
  const write = (part) => (text += part);
  const [stdout, stderr] = [0, 1].map(() => ({ isTTY: true, write }));
  const spy = vi.spyOn(process, 'stdout', 'get').mockReturnValue(stdout);
  for await (const { record } of runWorkflow(['a'], String, { onProgress: progressLine(stderr) })) {
    process.stdout.write(`${record}\n`);
  }
  spy.mockRestore();
  vi.unstubAllEnvs();
  expect(text).toContain('0 of 1 done\r\x1b[Ka\n');
  expect([stdout.write, stderr.write]).toEqual([write, write]);
});
