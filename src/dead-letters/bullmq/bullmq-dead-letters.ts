import { invalid, StoreError } from '../../core/errors.js';
import { checkKeys } from '../../core/options.js';
import { type Duration, parseDuration } from '../../core/time/duration.js';
import { reasonOf } from '../../stores/redis/failure.js';
import { parseServerUrl } from '../../stores/redis/server-url.js';
import { type LetterFilter, matcher } from '../filter.js';
import { encodeLetter } from '../format.js';
import { groupCommit } from '../group-commit.js';
import { type DeadLetter, firstFailedAt, kindOf, type LetterKind } from '../letter.js';
import { type DeadLetterStore, deadLetterStore, type LeaseOptions, leaseMsOf, summarise } from '../store.js';
import { claimAll } from './claim.js';
import { connectionTo, type Session } from './connection.js';
import { redisMarks } from './marks.js';
import { browse, HELD_SHELF, isLetterId, lookUp, READY_SHELF, shelfTime } from './shelf.js';

export interface BullmqOptions extends LeaseOptions {
  /** Starts every key. Default `'ratepact-dlq'`. */
  prefix?: string;
  /** How long an operation goes on trying to reach Redis. Default `'5s'`. */
  timeout?: Duration;
}

export interface BullmqDeadLetters extends DeadLetterStore {
  /** Connects, and rejects with a `StoreError` that says why if letters could not be kept. Await it at start-up. */
  ready(): Promise<void>;
}

interface Parcel {
  queue: string;
  id: string;
  target: string | undefined;
  text: string;
  until: number;
}

/** One queue for each client or workflow, so that a replay never reads another's letters. */
const queueOf = (kind: LetterKind, name: string): string => `${kind}.${encodeURIComponent(name)}`;

/** Dead letters for a fleet, as BullMQ jobs in Redis. A mistake of setup is reported soon after it is made. */
export function bullmqDeadLetters(url: string, options: BullmqOptions = {}): BullmqDeadLetters {
  checkKeys(options, ['lease', 'prefix', 'timeout'], 'the options of bullmqDeadLetters');
  const server = parseServerUrl(url, 'url');
  const { prefix = 'ratepact-dlq', timeout = '5s' } = options;
  if (typeof prefix !== 'string' || prefix === '') throw invalid('prefix', prefix, 'use text');
  const leaseMs = leaseMsOf(options);
  const where = `Redis at ${new URL(url).host}`;
  const unusable = (error: unknown): StoreError =>
    new StoreError(`Dead letters cannot be kept in ${where}: ${reasonOf(error)}.`);
  const queueOptions = {
    prefix,
    lockDuration: leaseMs,
    // Each pass checks for stalled jobs, and a letter is kept however often it stalls.
    stalledInterval: 1,
    maxStalledCount: 2 ** 31 - 1,
    streams: { events: { maxLen: 1000 } },
  };
  const warn = (error: Error): void => console.error(`ratepact: ${unusable(error).message}`);
  const connection = connectionTo(server, parseDuration(timeout, 'timeout'), queueOptions, warn);
  const registry = `${prefix}:queues`;
  const allQueues = (session: Session): Promise<string[]> => session.command('SMEMBERS', registry);

  const marks = redisMarks(connection, prefix, (id) => list({ id }, Infinity));

  const parcels = groupCommit(async (group: Parcel[]) => {
    const queues = [...new Set(group.map(({ queue }) => queue))];
    const timestamp = Date.now();
    const jobsFor = (name: string): { name: string; data: string; opts: object }[] =>
      group
        .filter(({ queue }) => queue === name)
        .map(({ id, text, until }) => ({
          name: 'letter',
          data: text,
          opts: { jobId: id, timestamp, delay: until - timestamp },
        }));
    await marks.index(group);
    // A job's id makes it harmless to add twice.
    await connection.use(async (session) => {
      await session.command('SADD', registry, ...queues);
      await Promise.all(queues.map((name) => session.queue(name).addBulk(jobsFor(name))));
    });
    return [];
  });

  /** For each queue and each place in it, the matching letters. */
  async function* places(filter: LetterFilter): AsyncGenerator<AsyncIterable<DeadLetter>> {
    const matches = matcher(filter);
    async function* matching(pages: AsyncIterable<DeadLetter[]>): AsyncGenerator<DeadLetter> {
      for await (const page of pages) yield* page.filter(matches);
    }
    for (const queue of await connection.use(allQueues)) {
      const [kind, name] = queue.split(/\.(.*)/, 2).map(decodeURIComponent);
      if ((filter.kind ?? kind) !== kind || (filter.name ?? name) !== name) continue;
      if (filter.id !== undefined) {
        yield matching(lookUp(connection, queue, [filter.id].flat()));
        continue;
      }
      const inHand = await connection.use((session) => session.queue(queue).getRanges(['active', 'waiting'], 0, -1));
      yield matching(lookUp(connection, queue, inHand));
      for (const shelf of [READY_SHELF, HELD_SHELF]) yield matching(browse(connection, queue, shelf));
    }
  }

  async function* everywhere(filter: LetterFilter): AsyncGenerator<DeadLetter> {
    for await (const letters of places(filter)) yield* letters;
  }

  async function list(filter: LetterFilter, limit: number): Promise<DeadLetter[]> {
    const found = new Map<string, DeadLetter>();
    for await (const letters of places(filter)) {
      let left = limit;
      for await (const letter of letters) {
        found.set(letter.id, letter);
        if (--left === 0) break;
      }
    }
    return [...found.values()].sort((a, b) => firstFailedAt(a) - firstFailedAt(b)).slice(0, limit);
  }

  const store = deadLetterStore(where, {
    leaseMs,
    marks,
    async park(letter) {
      const queue = queueOf(kindOf(letter), letter.name);
      await parcels.add({
        queue,
        id: letter.id,
        target: letter.target,
        text: encodeLetter(letter),
        until: shelfTime(letter),
      });
    },
    list,
    // Twice, since a letter that another replay moves meanwhile can be missed once.
    async *scan(owner) {
      yield* everywhere(owner);
      yield* everywhere(owner);
    },
    summary: (filter) => summarise(everywhere(filter)),
    remove: (id) =>
      connection.use(async (session) => {
        for (const name of isLetterId(id) ? await allQueues(session) : []) {
          const queue = session.queue(name);
          const data = await session.command<string | null>('HGET', queue.toKey(id), 'data');
          if (data === null) continue;
          // BullMQ would keep a job that is being replayed.
          await Promise.all([session.command('DEL', `${queue.toKey(id)}:lock`), queue.remove(id)]);
          // Not decoded, so that a letter of a later format can still be dropped.
          await marks.forget(JSON.parse(JSON.parse(data)));
          return true;
        }
        return false;
      }),
    async *claim(claim) {
      for await (const leases of claimAll(connection, queueOf(claim.filter.kind, claim.filter.name), claim, leaseMs)) {
        yield leases.map((lease) => ({
          ...lease,
          remove: () => lease.remove().then(() => marks.forget(lease.letter)),
        }));
      }
    },
    close: () => parcels.idle().then(connection.close),
  });
  const ready = (): Promise<void> => connection.use(async () => {}).catch((error) => Promise.reject(unusable(error)));
  return { ...store, ready };
}
