// Queues jobs at concurrency 10, then lets them run: node --expose-gc queue.mjs SUBJECT JOBS
import { median } from '../support/measure.mjs';

const [subject, jobs] = [process.argv[2], Number(process.argv[3])];
const subjects = {
  async ratepact() {
    const limiter = (await import('../../dist/index.js')).createLimiter({ concurrency: 10 });
    return (job) => limiter.run('jobs', job);
  },
  async 'p-queue'() {
    const queue = new (await import('p-queue')).default({ concurrency: 10 });
    return (job) => queue.add(job);
  },
};

const add = await subjects[subject]();
const job = async () => {};
const heap = () => {
  gc();
  return process.memoryUsage().heapUsed;
};
const addAll = (results) => {
  for (let index = 0; index < results.length; index++) results[index] = add(job);
  return results;
};

const results = new Array(jobs).fill(undefined);
const rates = [];
for (let round = 0; round < Math.max(3, 300_000 / jobs); round++) {
  const start = performance.now();
  await Promise.all(addAll(results).slice(-10));
  rates.push((jobs * 1000) / (performance.now() - start));
}
results.fill(undefined);
const before = heap();
addAll(results);
console.log(JSON.stringify({ perSecond: median(rates), bytes: (heap() - before) / jobs }));
