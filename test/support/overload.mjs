// A simulated application under a flood, in front of which stand the guard's line and its search for the capacity.

/** A clock that jumps from timer to timer, and is quick enough for a million of them. */
function simulatedClock(stall) {
  const byTime = new Map();
  let time = 0;
  return {
    now: () => time,
    setTimer(callback, delayMs) {
      const due = time + Math.max(0, Math.round(delayMs));
      const at = due >= stall?.fromMs ? Math.max(due, stall.untilMs) : due;
      const timers = byTime.get(at) ?? byTime.set(at, new Set()).get(at);
      const fire = () => callback();
      timers.add(fire);
      return () => timers.delete(fire);
    },
    async runUntil(end) {
      for (; time < end; time++) {
        for (const timers = byTime.get(time); timers?.size > 0; await null) {
          for (const fire of timers) if (timers.delete(fire)) fire();
        }
        byTime.delete(time);
      }
    },
  };
}

function seeded(seed) {
  let state = seed;
  return () => {
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0;
    return (state + 0.5) / 2 ** 32;
  };
}

const normal = (random) => Math.sqrt(-2 * Math.log(random())) * Math.cos(2 * Math.PI * random());

/** Each has a mean of 1. The heavy one is log-normal: its median is a third, and one in a hundred is above 10. */
const SPREADS = {
  none: () => 1,
  even: (random) => 0.5 + random(),
  exponential: (random) => -Math.log(random()),
  heavy: (random) => Math.exp(1.5 * normal(random) - 1.5 ** 2 / 2),
};

/** `workers` serve one request each in order, or with `isShared` all requests at once, as a processor does. */
function application(clock, settings, isShared) {
  const jobs = [];
  const state = { busyMs: 0, capacityMs: 0, jobMs: 0 };
  const step = () => {
    clock.setTimer(step, 1);
    const running = isShared ? jobs.length : Math.min(jobs.length, settings.workers);
    state.busyMs += Math.min(jobs.length, settings.workers);
    state.jobMs += jobs.length;
    state.capacityMs += settings.workers;
    const [finished, speed] = [[], Math.min(1, settings.workers / running)];
    for (let index = running - 1; index >= 0; index--) {
      jobs[index].leftMs -= speed;
      if (jobs[index].leftMs <= 0) finished.unshift(...jobs.splice(index, 1));
    }
    for (const { done } of finished) done();
  };
  step();
  return { state, jobs, serve: (leftMs, done) => jobs.push({ leftMs, done }) };
}

/**
 * Five `tenants` ask for a fifth of the capacity, and one for `flood` times all of it, from `floodFromMs`,
 * in requests that are `floodWeight` times the work. That one may be many `flooders`, and ask for `calmFlood` times the
 * capacity all along. `change` is applied to `workers` and `serviceMs` 10 s before the measured part. `slowPerSecond` go
 * to a route of 5 s that needs no worker, and varies by `slowSpread`. Quick requests are spread over `routes`. The others'
 * last answers are awaited for up to `waitsMs` more. `backlog` is the mean number of requests at work for each worker.
 * `cachedPerSecond` go to a route of `cachedMs` that needs no worker either, and `cachedWaitMs` is their p99 in line.
 * `slowSurge` multiplies `slowPerSecond` from `floodFromMs`, and `change` may also set that route's `slowMs`.
 * With `floodMs`, each request of the flood takes about that long and needs no worker, like an upload.
 * With `queue`, the application refuses a request when so many wait for each worker. It refuses `errors` of them anyway,
 * until `errorsUntilMs`.
 * With `lag`, every answer from its `fromMs` to its `untilMs` is about `ms` later whatever the load, as behind a bad network.
 * With `jitterMs`, the flood makes the host so busy that every answer is about that much later, the cached ones too.
 * With `stall`, the whole host stands still from its `fromMs` to its `untilMs`.
 * With `slowTenants`, the slow route has so many tenants of its own.
 * `makeGate(clock)` gives the function that takes a tenant and a route, and gives the way to leave or nothing.
 */
export async function simulate(makeGate, scenario) {
  const { spread = 'none', flood = 10, floodFromMs = 0, change, slowPerSecond = 0, slowRoute = '/slow' } = scenario;
  const {
    fromMs = floodFromMs + (change ? 25_000 : 10_000),
    forMs = 15_000,
    connections,
    routes = 1,
    tenants = 5,
    floodWeight = 1,
    flooders = 1,
    calmFlood = 0,
    seed = 1,
  } = scenario;
  const settings = { workers: scenario.workers, serviceMs: scenario.serviceMs };
  const [clock, random] = [simulatedClock(scenario.stall), seeded(seed)];
  const [enter, app] = [makeGate(clock), application(clock, settings, scenario.isShared)];
  const [latencies, unloaded, counts] = [[], [], { asked: 0, served: 0, refused: 0, shed: 0 }];
  const cachedWaits = [];

  const slowMs = () => (settings.slowMs ?? 5000) * SPREADS[scenario.slowSpread ?? 'none'](random);
  const jitterMs = () =>
    scenario.jitterMs && clock.now() >= floodFromMs ? scenario.jitterMs * SPREADS.heavy(random) : 0;
  const quickRoute = () => (routes > 1 ? `/quick/${Math.floor(routes * random())}` : '/quick');

  async function call(tenant, isSlow, next) {
    const since = clock.now();
    const weight = tenant === 'flood' ? floodWeight : 1;
    const isMeasured = tenant !== 'flood' && since >= fromMs && since < fromMs + forMs;
    const workMs = Math.max(1, weight * settings.serviceMs * SPREADS[spread](random));
    counts.asked += Number(isMeasured);
    const key = tenant === 'flood' && flooders > 1 ? `flood ${Math.floor(flooders * random())}` : tenant;
    const leave = await enter(key, isSlow ? slowRoute : weight > 1 ? '/heavy' : quickRoute());
    if (!leave) {
      counts.shed++;
      counts.refused += Number(isMeasured);
      return next && clock.setTimer(next, 1);
    }
    const { lag } = scenario;
    const isLagging = lag && since >= lag.fromMs && since < lag.untilMs;
    const lagMs = (isLagging ? lag.ms * SPREADS.exponential(random) : 0) + jitterMs();
    const done = () => (lagMs ? clock.setTimer(answer, lagMs) : answer());
    const answer = () => {
      leave();
      next?.();
      counts.served += Number(isMeasured);
      if (!isMeasured || isSlow) return;
      latencies.push(clock.now() - since);
      unloaded.push(workMs);
    };
    const refuse = () => {
      leave(false);
      next?.();
      counts.refused += Number(isMeasured);
    };
    const isFull = app.jobs.length >= settings.workers * (1 + (scenario.queue ?? Infinity));
    const isBroken = scenario.errors && since < (scenario.errorsUntilMs ?? Infinity) && random() < scenario.errors;
    if (isSlow) clock.setTimer(done, slowMs());
    else if (isFull || isBroken) clock.setTimer(refuse, 2);
    else if (tenant === 'flood' && scenario.floodMs) clock.setTimer(done, scenario.floodMs * SPREADS[spread](random));
    else app.serve(workMs, done);
  }

  function arrive(perMs, send, startMs = 0) {
    let due = startMs;
    const tick = () => {
      for (; due < clock.now() + 1; due += SPREADS.exponential(random) / perMs()) send();
      clock.setTimer(tick, Math.floor(due) - clock.now());
    };
    clock.setTimer(tick, startMs);
  }

  async function callCached() {
    const since = clock.now();
    const leave = await enter(someone(), '/cached');
    if (leave) clock.setTimer(leave, (scenario.cachedMs ?? 3) * SPREADS[spread](random) + jitterMs());
    else counts.shed++;
    if (since >= fromMs && since < fromMs + forMs) cachedWaits.push(leave ? clock.now() - since : Infinity);
  }

  const capacity = () => settings.workers / settings.serviceMs;
  const someone = () => `tenant ${Math.floor(tenants * random())}`;
  const again = () => call('flood', false, again);
  arrive(
    () => capacity() / 5,
    () => call(someone(), false),
  );
  if (slowPerSecond)
    arrive(
      () => (slowPerSecond * (clock.now() < floodFromMs ? 1 : (scenario.slowSurge ?? 1))) / 1000,
      () => call(scenario.slowTenants ? `slow ${Math.floor(scenario.slowTenants * random())}` : someone(), true),
    );
  if (scenario.cachedPerSecond) arrive(() => scenario.cachedPerSecond / 1000, callCached);
  if (calmFlood)
    arrive(
      () => (calmFlood * capacity()) / floodWeight,
      () => call('flood', false),
    );
  if (connections) for (let index = 0; index < connections; index++) clock.setTimer(again, floodFromMs);
  else if (flood)
    arrive(
      () => (flood * capacity()) / floodWeight,
      () => call('flood', false),
      floodFromMs,
    );
  clock.setTimer(() => Object.assign(settings, change), fromMs - 10_000);
  await clock.runUntil(fromMs);
  Object.assign(app.state, { busyMs: 0, capacityMs: 0, jobMs: 0 });
  await clock.runUntil(fromMs + forMs);
  const busy = app.state.busyMs / app.state.capacityMs;
  const backlog = app.state.jobMs / app.state.capacityMs;
  await clock.runUntil(fromMs + forMs + (slowPerSecond ? 6000 : 2000));
  const lastMs = clock.now() + (scenario.waitsMs ?? 0);
  while (counts.served + counts.refused < counts.asked && clock.now() < lastMs) await clock.runUntil(clock.now() + 100);
  const p99 = (values) => values.sort((one, other) => one - other)[Math.floor(values.length * 0.99)];
  return {
    served: counts.served / counts.asked,
    slowdown: p99(latencies) / p99(unloaded),
    busy,
    shed: counts.shed,
    backlog,
    cachedWaitMs: p99(cachedWaits),
  };
}
