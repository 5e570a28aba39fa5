// Queues jobs at concurrency 10, then lets them run: node --expose-gc queue.mjs SUBJECT JOBS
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

await Promise.all(addAll(new Array(20_000)));
const results = new Array(jobs).fill(undefined);
const before = heap();
let start = performance.now();
addAll(results);
const addMs = performance.now() - start;
const bytes = (heap() - before) / jobs;
start = performance.now();
await Promise.all(results.slice(-10));
console.log(JSON.stringify({ perSecond: (jobs * 1000) / (addMs + performance.now() - start), bytes }));
