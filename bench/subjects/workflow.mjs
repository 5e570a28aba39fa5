// One measurement of the workflow suite, in a process of its own: node workflow.mjs NAME [ARGUMENT...]
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import DataLoader from 'dataloader';
import { bullmqDeadLetters } from '../../dist/bullmq.js';
import { createClient } from '../../dist/client.js';
import { sqliteDeadLetters } from '../../dist/sqlite.js';
import { fakeApi, manualClock, memoryDeadLetters } from '../../dist/testing.js';
import { createBatcher, replayWorkflow, runWorkflow } from '../../dist/workflow.js';
import { startRedis } from '../../test/support/redis.mjs';

const cpuNs = () => (({ user, system }) => (user + system) * 1000)(process.cpuUsage());

function* numbers(count) {
  for (let number = 0; number < count; number++) yield number;
}

async function timed(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/** CPU nanoseconds for each item, added in waves of 1,000. */
async function batching(subject, size) {
  const send = async (items) => items;
  const loader = new DataLoader(send, { maxBatchSize: Number(size), cache: false });
  const add = subject === 'dataloader' ? (item) => loader.load(item) : createBatcher({ size: Number(size), send }).add;
  const waves = async (count) => {
    for (let wave = 0; wave < count; wave++) {
      const pending = [];
      for (let item = 0; item < 1000; item++) pending.push(add(item));
      await Promise.all(pending);
    }
  };
  await waves(200);
  const start = cpuNs();
  await waves(1000);
  return (cpuNs() - start) / 1e6;
}

/** The live heap after 100,000 and 1,000,000 records of three steps, one of them batched, and the CPU for each. */
async function flowing() {
  const batcher = createBatcher({ size: 50, send: (items) => items });
  async function enrich(record, step) {
    const company = await step('company', async () => ({ id: record, name: 'Acme' }));
    await step('save', () => batcher.add(company));
    return step('summary', async () => 'text', { fallback: null });
  }
  const options = { name: 'enrich', concurrency: 200, deadLetters: memoryDeadLetters() };
  const heapMb = [];
  const start = cpuNs();
  let done = 0;
  for await (const _ of runWorkflow(numbers(1e6), enrich, options)) {
    if (++done !== 1e5 && done !== 1e6) continue;
    globalThis.gc();
    heapMb.push(process.memoryUsage().heapUsed / 2 ** 20);
  }
  return { heapMb, recordUs: (cpuNs() - start) / 1e9 };
}

/**
 * Three APIs that only advertise their limits, in simulated time. The ideal is the time that the tightest limit needs
 * for all records at its sustained rate.
 */
async function threeApis(limitsText, count) {
  const clock = manualClock(1_700_000_000_000);
  const start = clock.now();
  const limits = JSON.parse(limitsText);
  const upstreams = await Promise.all(
    limits.map(([calls, seconds, dialect, algorithm], seed) =>
      fakeApi({ limit: { rate: `${calls}/${seconds}s`, algorithm }, dialect, latency: [20, 120], seed, clock }),
    ),
  );
  const clients = upstreams.map(({ fetch }) => createClient({ fetch, clock, logger: false }));
  async function enrich(id, step) {
    for (const [at, api] of clients.entries()) {
      await step(`api ${at}`, async () => (await api.fetch(`https://api.example/things/${id}`)).json());
    }
  }
  const consume = async () => {
    for await (const { error } of runWorkflow(numbers(Number(count)), enrich, { concurrency: 100, clock })) {
      if (error) throw error;
    }
  };
  await clock.run(consume());
  await Promise.all(upstreams.map((upstream) => upstream.close()));
  const idealMs = Math.max(...limits.map(([calls, seconds]) => (count / calls) * seconds * 1000));
  const refusals = upstreams.flatMap(({ requests }) => requests).filter(({ refused }) => refused).length;
  return { ratio: (clock.now() - start) / idealMs, refusals };
}

/** Parks failing records, a thousand at once, and then looks at them and replays some. */
async function parking(kind, countText) {
  const count = Number(countText);
  const folder = mkdtempSync(join(tmpdir(), 'ratepact-bench-'));
  const redis = kind === 'bullmq' && (await startRedis({ config: ['appendonly yes', 'appendfsync always'] }));
  const deadLetters = redis ? bullmqDeadLetters(redis.url) : sqliteDeadLetters(join(folder, 'letters.db'));
  const options = { name: 'enrich', deadLetters, logger: false };
  const refusal = Object.assign(new Error('HTTP 429'), { status: 429 });
  const records = (function* () {
    for (const id of numbers(count)) yield { id, email: `customer${id}@example.com`, note: 'x'.repeat(200) };
  })();
  await deadLetters.list();

  const parkMs = await timed(async () => {
    for await (const result of runWorkflow(records, () => Promise.reject(refusal), { ...options, concurrency: 1000 })) {
      if (!result.deadLetterId) throw result.error;
    }
  });
  const listMs = await timed(() => deadLetters.list({ name: 'enrich', limit: 100 }));
  const replayMs = await timed(async () => {
    let left = 2000;
    for await (const _ of replayWorkflow(() => {}, { ...options, concurrency: 50 })) if (--left === 0) break;
  });
  const summaryMs = await timed(() => deadLetters.summary());
  await deadLetters.close();
  if (redis) await redis.stop();
  rmSync(folder, { recursive: true });
  return { parked: (count / parkMs) * 1000, listMs, summaryMs, replayed: (2000 / replayMs) * 1000 };
}

const [name, ...args] = process.argv.slice(2);
console.log(JSON.stringify(await { batching, flowing, threeApis, parking }[name](...args)));
