import { setTimeout as sleep } from 'node:timers/promises';
import type { IQueueBackend, JobJson, MinimalJob } from 'bullmq';
import { type Claim, LostLeaseError } from '../claim.js';
import { encodeLetter, encodeStep, withSteps } from '../format.js';
import type { DeadLetter } from '../letter.js';
import { claimable, type RenewableLease } from '../store.js';
import type { Connection } from './connection.js';
import { browse, HELD_SHELF, letterInJob, lookUp, READY_SHELF, shelfTime } from './shelf.js';

type UseBackend = <Result>(task: (backend: IQueueBackend) => Promise<Result>) => Promise<Result>;

/** One pass over a queue. A lease is BullMQ's lock on an active job. */
export async function* claimAll(
  connection: Connection,
  queue: string,
  claim: Claim,
  leaseMs: number,
): AsyncGenerator<RenewableLease[]> {
  const { filter, now, unattended, batch } = claim;
  const use: UseBackend = (task) => connection.use((session) => task(session.queue(queue).getBackend()));
  const isClaimable = claimable(claim);
  const putBack = new Set<string>();
  const isWanted = (letter: DeadLetter): boolean => isClaimable(letter) && !putBack.has(letter.id);

  /** Locks a waiting job for each id, after promoting it. Another process may get that one, and this one another. */
  const take = async (ids: (string | undefined)[]): Promise<RenewableLease[]> => {
    const token = crypto.randomUUID();
    const replies = await use((backend) =>
      Promise.all(
        ids.map((id) => Promise.all([id && backend.promote(id).catch(ignoreRace), backend.moveToActive(token)])),
      ),
    );
    const jobs = replies.flatMap(([, [job, id]]) => (job ? { ...(job as JobJson), id } : []));
    const taken = await Promise.all(jobs.map((job) => leaseOn(use, job, token, leaseMs, putBack)));
    const leases = taken.filter(({ letter }) => isWanted(letter));
    await Promise.all(taken.filter((lease) => !leases.includes(lease)).map((lease) => lease.release()));
    return leases;
  };

  await use(recoverStalled);
  for (let waiting = await use(countOf('waiting')); waiting > 0; waiting -= batch) {
    yield await take(Array.from({ length: Math.min(batch, waiting) }));
  }

  const shelves = unattended && filter.uncertain === false ? [READY_SHELF] : [READY_SHELF, HELD_SHELF];
  const sources =
    filter.id === undefined
      ? shelves.map((shelf) => browse(connection, queue, shelf, now))
      : [lookUp(connection, queue, [filter.id].flat())];
  for (const pages of sources) {
    for await (const page of pages) {
      const ids = page.filter(isWanted).map(({ id }) => id);
      while (ids.length > 0) yield await take(ids.splice(0, batch));
    }
  }
}

const countOf =
  (state: 'waiting' | 'active') =>
  async (backend: IQueueBackend): Promise<number> =>
    (await backend.getCounts([state]))[0]!;

/** Moves the jobs whose lock has run out to waiting. BullMQ marks them in one check, and moves them in the next. */
async function recoverStalled(backend: IQueueBackend): Promise<void> {
  if ((await countOf('active')(backend)) === 0) return;
  await backend.moveStalledJobsToWait();
  await sleep(3);
  await backend.moveStalledJobsToWait();
}

/** BullMQ's own errors have a negative code: the job is gone, in another state, or locked by another process. */
function ignoreRace(error: { code?: unknown }): void {
  if (!(Number(error.code) < 0)) throw error;
}

/** The steps that a replay finishes are the job's log, until the letter is put back with them. */
async function leaseOn(
  use: UseBackend,
  json: JobJson,
  token: string,
  leaseMs: number,
  putBack: Set<string>,
): Promise<RenewableLease> {
  const stored = letterInJob(json.data);
  const { id } = stored;
  const steps = (await use((backend) => backend.getJobLogs(id, 0, -1, true))).logs;
  const job = { ...json, opts: {} } as unknown as MinimalJob;
  const renew = async (backend: IQueueBackend): Promise<boolean> =>
    (await backend.extendLock(id, token, leaseMs)) === 1;
  return {
    letter: withSteps(stored, steps),
    renew: () => use(renew),
    async addStep(step) {
      const isHeld = await use(async (backend) => {
        const text = encodeStep(step);
        steps.push(text);
        if (!(await renew(backend))) return false;
        await backend.addLog(id, text).catch(ignoreRace);
        return true;
      });
      if (!isHeld) throw new LostLeaseError();
    },
    release: (changed) =>
      use(async (backend) => {
        putBack.add(id);
        const letter = changed ?? withSteps(stored, steps);
        if (letter !== stored && (await renew(backend))) {
          await backend.updateData(job, encodeLetter(letter)).catch(ignoreRace);
          if (steps.length > 0) await backend.clearLogs(id);
        }
        await backend.moveToDelayed(id, 0, shelfTime(letter), token).catch(ignoreRace);
      }),
    remove: () =>
      use(async (backend) => {
        await backend.moveToCompleted(job, null, true, token, false).catch((error) => {
          ignoreRace(error);
          return backend.remove(id, false);
        });
      }),
  };
}
