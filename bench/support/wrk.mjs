// Loads a server on loopback with wrk. CPU time is read from /proc, so this needs Linux.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { freePort, untilListening } from '../../test/support/ports.mjs';
import { median, run } from './measure.mjs';

const MICROSECONDS_PER_TICK = 10_000;
const MS_PER_UNIT = { us: 0.001, ms: 1, s: 1000, m: 60_000 };

/** Starts the command line that `commandFor(port)` returns. A `URL` in first place is a script for Node. */
export async function startServer(commandFor) {
  const port = await freePort();
  const [program, ...args] = await commandFor(port);
  const [file, ...rest] = program instanceof URL ? [process.execPath, fileURLToPath(program)] : [program];
  const child = spawn(file, [...rest, ...args.map(String)], { stdio: ['ignore', 'ignore', 'inherit'] });
  const exited = once(child, 'exit');
  await Promise.race([untilListening(port), exited.then(([code]) => Promise.reject(new Error(`Exit code ${code}`)))]);
  const stop = async () => {
    child.kill();
    await exited;
  };
  return { url: `http://127.0.0.1:${port}`, pid: child.pid, stop };
}

/** One run of wrk against `{ url, pid }`. `refusedShare` is the share of answers with a status of 400 or more. */
export async function load({ url, pid }, { path = '/', seconds = 2, connections = 64, headers = {}, script } = {}) {
  const args = ['-t1', `-c${connections}`, `-d${seconds}s`, '--latency', url + path];
  for (const [name, value] of Object.entries(headers)) args.unshift('-H', `${name}: ${value}`);
  if (script) args.unshift('-s', fileURLToPath(script));
  const cpuBefore = cpuMicroseconds(pid);
  const { stdout } = await run('wrk', args);
  const cpu = cpuMicroseconds(pid) - cpuBefore;
  const requests = Number(/(\d+) requests in/.exec(stdout)[1]);
  if (requests === 0) throw new Error(`Nothing was answered:\n${stdout}`);
  const [, p99, unit] = /99%\s+([\d.]+)(\w+)/.exec(stdout);
  return {
    perSecond: Number(/Requests\/sec:\s+([\d.]+)/.exec(stdout)[1]),
    p99Ms: p99 * MS_PER_UNIT[unit],
    cpuMicroseconds: cpu / requests,
    refusedShare: Number(/Non-2xx or 3xx responses: (\d+)/.exec(stdout)?.[1] ?? 0) / requests,
  };
}

/**
 * Starts and warms every server of `{ subject: commandFor }`, then loads them in turns, so that a noisy moment hits
 * all alike. Returns the medians by figure and subject: `{ perSecond: { ratepact: 1, peer: 1 }, p99Ms: … }`, and
 * `byRound`, each subject's requests per second in each round.
 * It throws unless the answers are `expect`ed: nearly all `'allowed'`, or nearly all `'refused'`.
 */
export async function compareServers(commands, { rounds = 3, expect = 'allowed', ...options } = {}) {
  const servers = new Map();
  const figures = { perSecond: {}, p99Ms: {}, cpuMicroseconds: {} };
  try {
    for (const [subject, commandFor] of Object.entries(commands)) {
      const server = await startServer(commandFor);
      servers.set(subject, { ...server, samples: [] });
      await load(server, options);
    }
    for (let round = 0; round < rounds; round++) {
      for (const server of servers.values()) server.samples.push(await load(server, options));
    }
  } finally {
    for (const server of servers.values()) await server.stop();
  }
  for (const [subject, { samples }] of servers) {
    const wrong = samples.find(({ refusedShare }) => Math.abs(refusedShare - Number(expect === 'refused')) > 0.01);
    if (wrong) throw new Error(`${subject} refused ${wrong.refusedShare * 100}% where all should be ${expect}`);
    for (const figure in figures) figures[figure][subject] = median(samples.map((sample) => sample[figure]));
  }
  const byRound = [...servers].map(([subject, { samples }]) => [subject, samples.map(({ perSecond }) => perSecond)]);
  return { ...figures, byRound: Object.fromEntries(byRound) };
}

/**
 * Gives the throughput of one server as a share of another's, once for each of `starts` fresh pairs. Both run on one core
 * and are loaded at once. A virtual machine's speed drifts within seconds, which then hits both alike.
 */
export async function sharesOnOneCore(commandFor, otherCommandFor, { starts, rounds, ...options }) {
  const shares = [];
  while (shares.length < starts) {
    const servers = [await startServer(commandFor), await startServer(otherCommandFor)];
    const loadBoth = (seconds) => Promise.all(servers.map((server) => load(server, { ...options, seconds })));
    try {
      await loadBoth(3);
      for (const { pid } of servers) await run('taskset', ['--all-tasks', '--cpu-list', '--pid', '0', `${pid}`]);
      const byRound = [];
      while (byRound.length < rounds) {
        const [one, other] = await loadBoth(1);
        if (one.refusedShare + other.refusedShare > 0) throw new Error('Requests were refused.');
        // By CPU time, since the scheduler does not split the core exactly.
        byRound.push(other.cpuMicroseconds / one.cpuMicroseconds);
      }
      shares.push(median(byRound));
    } finally {
      for (const server of servers) await server.stop();
    }
  }
  return shares;
}

/** The user and system time of a process and its children, such as NGINX's workers. */
function cpuMicroseconds(pid) {
  const [user, system] = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ').at(-1).split(' ').slice(11);
  const children = readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').match(/\d+/g) ?? [];
  const own = (Number(user) + Number(system)) * MICROSECONDS_PER_TICK;
  return children.reduce((sum, child) => sum + cpuMicroseconds(child), own);
}
