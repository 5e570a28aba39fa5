// One subject under one load, in a fresh process. Prints decisions a second and CPU time per decision.
import { readFileSync } from 'node:fs';
import { openLimiter } from './redis-limiters.mjs';

const { subject, urls, pids, inFlight, keys, count, ms = 500 } = JSON.parse(process.argv[2]);
const { take, close } = await openLimiter(subject, urls, count);
const names = Array.from({ length: keys }, (_, key) => `user-${key}`);
const redisMicroseconds = () =>
  pids.reduce((sum, pid) => sum + parseInt(readFileSync(`/proc/${pid}/schedstat`), 10), 0) / 1000;
let next = 0;

async function takeFor(duration) {
  const [first, start, redisBefore, cpuBefore] = [next, performance.now(), redisMicroseconds(), process.cpuUsage()];
  let running = true;
  setTimeout(() => {
    running = false;
  }, duration);
  const caller = async () => {
    while (running) {
      await take(names[next++ % keys]);
      // Refusals may be answered without I/O, which would keep the timer from its turn.
      if (next % 4096 === 0 && performance.now() - start > duration) running = false;
    }
  };
  await Promise.all(Array.from({ length: inFlight }, caller));
  const decisions = next - first;
  const { user, system } = process.cpuUsage(cpuBefore);
  return {
    perSecond: (decisions * 1000) / (performance.now() - start),
    redisCpu: (redisMicroseconds() - redisBefore) / decisions,
    nodeCpu: (user + system) / decisions,
  };
}

await takeFor(ms);
console.log(JSON.stringify(await takeFor(ms)));
await close();
