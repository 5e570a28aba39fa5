// Measures one limiter in this process: node --expose-gc limiter.mjs MEASURE SUBJECT KEYS [SHAPE]
import { median } from '../support/measure.mjs';

const [measure, subject, keyCount, shape = 'ipv4'] = process.argv.slice(2);
const COUNT = 1e9;
const ours = async (limit) => (await import('../../dist/index.js')).createLimiter(limit);
const sync = (limit) => async () => {
  const limiter = await ours(limit);
  return { take: (key) => limiter.takeSync(key) };
};

const subjects = {
  'token bucket': sync({ rate: '1/min', burst: COUNT }),
  'fixed window': sync({ rate: `${COUNT}/h`, algorithm: 'fixed-window' }),
  'sliding window': sync({ rate: `${COUNT}/h`, algorithm: 'sliding-window' }),
  'sliding log': sync(`${COUNT}/h`),
  'full log': sync('100/s'),
  'zoned quota': sync({ quota: `${COUNT}/month`, timeZone: 'Europe/Berlin' }),
  'three limits': sync([`${COUNT}/min`, `${COUNT}/h`, `${COUNT}/month`]),
  async 'await take'() {
    const limiter = await ours(`${COUNT}/h`);
    return { awaited: true, take: (key) => limiter.take(key) };
  },
  async 'rate-limiter-flexible'() {
    const { RateLimiterMemory } = await import('rate-limiter-flexible');
    const limiter = new RateLimiterMemory({ points: COUNT, duration: 3600 });
    return { awaited: true, take: (key) => limiter.consume(key) };
  },
  async 'express-rate-limit'() {
    const store = new (await import('express-rate-limit')).MemoryStore();
    store.init({ windowMs: 3_600_000 });
    return { awaited: true, take: (key) => store.increment(key) };
  },
  async hitlimit() {
    const store = (await import('@joint-ops/hitlimit')).memoryStore();
    return { take: (key) => store.hit(key, 3_600_000, COUNT) };
  },
  floor() {
    const map = new Map(keys.map((key, index) => [key, index]));
    return { take: (key) => map.get(key) < Date.now() };
  },
};

const shapes = {
  ipv4: (n) => ['10', n >> 16, (n >> 8) & 255, n & 255].join('.'),
  long: (n) => ['key', 'x'.repeat(80), n].join('_'),
};
const keys = Array.from({ length: Number(keyCount) }, (_, n) => shapes[shape](n));
// A random order, because real callers do not arrive in the order in which they were first seen.
const order = Array.from({ length: 1 << 20 }, () => keys[Math.floor(Math.random() * keys.length)]);
const memory = () => {
  gc();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
};

const { take, awaited } = await subjects[subject]();
// Results are kept, so that the compiler cannot skip making them.
const kept = { result: undefined };
const takeEach = awaited
  ? async (list, from, to) => {
      for (let index = from; index < to; index++) kept.result = await take(list[index]);
    }
  : (list, from, to) => {
      for (let index = from; index < to; index++) kept.result = take(list[index]);
    };

const measures = {
  async time() {
    await takeEach(keys, 0, keys.length);
    gc();
    const samples = [];
    for (let from = 0; from < order.length; from += 1 << 15) {
      const start = performance.now();
      await takeEach(order, from, from + (1 << 15));
      samples.push(((performance.now() - start) * 1e6) / (1 << 15));
    }
    return median(samples);
  },
  async bytes() {
    const before = memory();
    await takeEach(keys, 0, keys.length);
    return (memory() - before) / keys.length;
  },
};

console.log(await measures[measure]());
process.exit(order.length > 0 ? 0 : 1);
