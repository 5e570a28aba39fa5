// `npm run soak [-- --duration 1min]`: three gateways on one Redis, under load and one fault after another, on loopback.
// It runs all faults at least twice. Exits with 1
// if a limit was exceeded, a request hung, a call was lost, or a gateway's resources grew.
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { callPolitely, callRudely, flood, watchForHangs } from './callers.mjs';
import { ALLOWANCE, SLOTS, startFleet } from './fleet.mjs';

const { duration } = parseArgs({ options: { duration: { type: 'string', default: '10min' } } }).values;
const [, amount, unit] = /^(\d+)(s|min)$/.exec(duration) ?? [];
if (!amount) {
  console.error(`Invalid --duration "${duration}": use seconds or minutes, such as 90s or 10min.`);
  process.exit(2);
}
const ROUND_SECONDS = 4;
const FAULT_MS = 1500;
/** What a gateway may gain between the end of the first cycle of faults and the end of the last. */
const SLACK = { heapMiB: 8, buffersMiB: 8, sockets: 8, timers: 8 };

const fleet = await startFleet();
const { api, redis, gateways } = fleet;

/** Each begins a fault, and returns how to end it. The first gateway is never killed, so that a leak adds up in it. */
const FAULTS = {
  'no fault': () => () => {},
  'Redis frozen': () => redis.freeze() ?? redis.thaw,
  'policy reloaded': () => fleet.writePolicy('rules: [') ?? (() => fleet.writePolicy()),
  'gateway killed': () => gateways[2].stop().then(() => gateways[2].start),
  'upstream silent': () => api.behave('silent') ?? (() => api.behave('well')),
  'Redis restarted': () => redis.kill().then(() => redis.restart),
  'upstream down': () => api.stop().then(() => api.start),
};

const failures = [];
function check(holds, text) {
  console.log(`${holds ? 'ok  ' : 'FAIL'} ${text}`);
  if (!holds) failures.push(text);
}

/** Floods all gateways with a new key while a fault comes and goes. Its allowance does not refill, so the count is exact. */
async function round(key, fault) {
  await fleet.untilHealthy();
  const floods = gateways.map(({ url }) => flood(`${url}/metered`, key, ROUND_SECONDS));
  floods.push(flood(`${gateways[0].url}/open`, key, ROUND_SECONDS));
  await sleep(500);
  const mend = await FAULTS[fault]();
  await sleep(FAULT_MS);
  await mend();
  const sent = (await Promise.all(floods)).reduce((sum, count) => sum + count);
  const admitted = api.metered.get(key) ?? 0;
  // While Redis is away each gateway counts by itself, and a restarted Redis has forgotten what it counted.
  const most = ALLOWANCE * (fault.startsWith('Redis') ? gateways.length + 2 : 1);
  check(admitted > 0 && admitted <= most, `${fault}: ${sent} requests, ${admitted} admitted of at most ${most}`);
}

/** Runs all faults in turn, at least once and until `endsAt`, and then measures the first gateway at rest. */
async function stage(name, endsAt) {
  const stop = new AbortController();
  const callers = [callPolitely, callRudely, watchForHangs].map((caller) => caller(fleet, stop.signal));
  const faults = Object.keys(FAULTS);
  for (let index = 0; index < faults.length || Date.now() < endsAt; index++) {
    await round(`${name}-${index}`, faults[index % faults.length]);
  }
  stop.abort();
  for (const [holds, text] of await Promise.all(callers)) check(holds, text);
  const free = await fleet.freeSlots();
  check(free === SLOTS, `${free} of ${SLOTS} concurrency slots are free again`);
  return gateways[0].measureAtRest();
}

try {
  const endsAt = Date.now() + amount * (unit === 'min' ? 60_000 : 1000);
  const before = await stage('warm', 0);
  const after = await stage('soak', endsAt);
  for (const [what, slack] of Object.entries(SLACK)) {
    check(after[what] <= before[what] + slack, `${what} at rest: ${before[what]}, then ${after[what]}`);
  }
  check(
    gateways.every(({ isRunning }) => isRunning()),
    'no gateway stopped by itself',
  );
  check(gateways[0].reloads() > 0, `the policy was reloaded ${gateways[0].reloads()} times`);
} finally {
  await fleet.stop();
}
console.log(failures.length === 0 ? '\nThe soak passed.' : `\nThe soak failed:\n${failures.join('\n')}`);
process.exit(failures.length === 0 ? 0 : 1);
