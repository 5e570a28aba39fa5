// Ever-new keys, 200 per turn of the event loop, until there have been 2,000,000; then they are left to expire.
// Prints the time per take and the longest that any turn was held up: node churn.mjs SUBJECT
import { setImmediate as nextTurn } from 'node:timers/promises';

const WINDOW_SECONDS = 6;
const subjects = {
  async ratepact() {
    const limiter = (await import('../../dist/index.js')).createLimiter(`100/${WINDOW_SECONDS}s`);
    return (key) => limiter.takeSync(key);
  },
  async 'express-rate-limit'() {
    const store = new (await import('express-rate-limit')).MemoryStore();
    store.init({ windowMs: WINDOW_SECONDS * 1000 });
    return (key) => store.increment(key);
  },
  async hitlimit() {
    const store = (await import('@joint-ops/hitlimit')).memoryStore();
    return (key) => store.hit(key, WINDOW_SECONDS * 1000, 100);
  },
};

const take = await subjects[process.argv[2]]();
let stallMs = 0;
async function turn(work) {
  const start = performance.now();
  work();
  await nextTurn();
  stallMs = Math.max(stallMs, performance.now() - start);
}

const KEYS = 2_000_000;
const start = performance.now();
for (let from = 0; from < KEYS; from += 200) {
  await turn(() => {
    for (let n = from; n < from + 200; n++) take(`user-${n}`);
  });
}
const end = performance.now();
while (performance.now() < end + (WINDOW_SECONDS + 6) * 1000) await turn(() => {});
console.log(JSON.stringify({ ns: ((end - start) * 1e6) / KEYS, stallMs }));
process.exit(0);
