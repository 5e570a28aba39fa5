import { detached } from '../core/async/async-context.js';
import { ConfigError, invalid, StoreError } from '../core/errors.js';
import { wholeNumber } from '../core/options.js';
import type { FailureCause } from '../core/record-context.js';
import { DAY, type Duration, parseDuration } from '../core/time/duration.js';
import type { Claim, Lease } from './claim.js';
import { checkFilter, type LetterFilter, matcher } from './filter.js';
import { claimInOrder } from './in-order.js';
import { type LaterWrites, laterWrites, type Marks } from './later-writes.js';
import { type DeadLetter, describeError, kindOf, type LetterKind } from './letter.js';
import type { Runs } from './runs.js';

/** Keeps work that was given up on. Every failure of the store is a `StoreError`. */
export interface DeadLetterStore {
  /** Resolves once the letter is durable. Clients and workflows call this. */
  park(letter: DeadLetter): Promise<void>;
  /** The matching letters, oldest first: all of them, or `limit`. */
  list(filter?: LetterFilter & { limit?: number }): Promise<DeadLetter[]>;
  /** How many letters there are of each name, kind, cause and certainty. */
  summary(filter?: LetterFilter): Promise<LetterGroup[]>;
  /** Whether there was such a letter. */
  remove(id: string): Promise<boolean>;
  /** One pass over the letters that are due and free, giving out each at most once, and one target's in order. Replay calls this. */
  claim(claim: Claim): AsyncIterable<Lease>;
  /** Finishes pending writes. An idle store never keeps the process alive, so this is optional. */
  close(): Promise<void>;
  /** Clients tell it of the writes that succeed, and ask it before they replay a letter. */
  readonly laterWrites?: LaterWrites;
  /** Where workflows with `id` keep their journals. Not every store has it. */
  readonly runs?: Runs;
}

export interface JournallingStore extends DeadLetterStore {
  readonly runs: Runs;
}

export interface LetterGroup {
  name: string;
  kind: LetterKind;
  cause: FailureCause;
  uncertain: boolean;
  count: number;
  /** The earliest `dueAt` among them. */
  dueAt: number;
}

export const MOST_UNATTENDED_REPLAYS = 20;

/** The one failure of a store that cannot pass. */
export class ClosedStoreError extends StoreError {
  constructor() {
    super('the store is closed');
  }
}

/** Whether a claim may take a letter, for a store that has to read each one. */
export function claimable({ filter, now, unattended, heldBack }: Claim): (letter: DeadLetter) => boolean {
  const matches = matcher(filter);
  return (letter) =>
    letter.dueAt <= now &&
    !(unattended && letter.replays >= MOST_UNATTENDED_REPLAYS) &&
    !heldBack?.has(letter.id) &&
    matches(letter);
}

/** What differs between stores. It gets checked arguments, and may throw anything. */
export interface LetterBackend extends Pick<DeadLetterStore, 'park' | 'remove' | 'close'> {
  /** How long a lease lasts without renewal. */
  leaseMs: number;
  marks: Marks;
  list(filter: LetterFilter, limit: number): Promise<DeadLetter[]>;
  summary(filter: LetterFilter): Promise<LetterGroup[]>;
  /** One owner's letters, without holding all of them in memory. */
  scan(owner: { name: string; kind: LetterKind }): AsyncIterable<DeadLetter> | Iterable<DeadLetter>;
  claim(claim: Claim): AsyncIterable<RenewableLease[]>;
}

/** Once it is lost to another process, `renew` and `release` do nothing, and `addStep` throws a `LostLeaseError`. */
export interface RenewableLease extends Lease {
  renew(): Promise<unknown>;
}

export interface LeaseOptions {
  /** How soon a letter or a run is free again after the process that held it died. Default `'30s'`. */
  lease?: Duration;
}

export function leaseMsOf({ lease = '30s' }: LeaseOptions): number {
  const leaseMs = Math.ceil(parseDuration(lease, 'lease'));
  if (leaseMs < 100 || leaseMs > DAY) throw invalid('lease', lease, 'use a duration from 100ms to 1day');
  return leaseMs;
}

/** Turns the failure of `pending` into a `StoreError` that says what could not be done. */
export type Attempt = <Result>(action: string, pending: Promise<Result>) => Promise<Result>;

function failedIn(where: string, action: string, cause: unknown): StoreError {
  const reason = cause instanceof StoreError || cause instanceof ConfigError ? cause.message : describeError(cause);
  return new StoreError(`Could not ${action} in ${where}: ${reason}.`, { cause });
}

export const attemptIn =
  (where: string): Attempt =>
  (action, pending) =>
    pending.catch((cause) => Promise.reject(failedIn(where, action, cause)));

/** Adds what all stores share: checked arguments, renewed leases, and errors that say what failed and `where`. */
export function deadLetterStore(where: string, backend: LetterBackend): DeadLetterStore {
  const attempt = attemptIn(where);

  const renewed = (lease: RenewableLease): Lease => {
    // A renewal that fails is tried twice more before the lease runs out.
    const renew = (): unknown => lease.renew().catch(() => {});
    const timer = detached(() => setInterval(renew, backend.leaseMs / 3));
    timer.unref?.();
    const end = (action: string, pending: Promise<void>): Promise<void> =>
      attempt(action, pending).finally(() => clearInterval(timer));
    return {
      letter: lease.letter,
      addStep: (step) => attempt('update a dead letter', lease.addStep(step)),
      release: (letter) => end('put back a dead letter', lease.release(letter)),
      remove: () => end('remove a delivered letter', lease.remove()),
    };
  };

  async function* take(claim: Claim): AsyncGenerator<Lease> {
    let untaken: Lease[] = [];
    try {
      for await (const leases of backend.claim(claim)) {
        untaken = leases.map(renewed).reverse();
        while (untaken.length > 0) yield untaken.pop()!;
      }
    } catch (cause) {
      throw failedIn(where, 'claim dead letters', cause);
    } finally {
      await Promise.all(untaken.map((lease) => lease.release()));
    }
  }

  async function* scan({ name, kind }: Claim['filter']): AsyncGenerator<DeadLetter> {
    try {
      yield* backend.scan({ name, kind });
    } catch (cause) {
      throw failedIn(where, 'read the dead letters', cause);
    }
  }

  const { marks } = backend;
  const { close: stopNoting, ...noted } = laterWrites({
    unmarked: (targets) => attempt('look for older letters', marks.unmarked(targets)),
    mark: (letters) => attempt('update a dead letter', marks.mark(letters)),
    has: (letter) => attempt('read a dead letter', marks.has(letter)),
  });

  const store: DeadLetterStore = {
    laterWrites: noted,
    park: (letter) => attempt('park a dead letter', backend.park(letter)),
    async list(filterWithLimit = {}) {
      if (typeof filterWithLimit !== 'object') checkFilter(filterWithLimit);
      const { limit, ...filter } = filterWithLimit;
      checkFilter(filter);
      const most = limit === undefined ? Number.MAX_SAFE_INTEGER : wholeNumber(limit, 1, 'filter.limit');
      return attempt('list the dead letters', backend.list(filter, most));
    },
    async summary(filter = {}) {
      checkFilter(filter);
      const groups = await attempt('count the dead letters', backend.summary(filter));
      return groups.sort((a, b) => b.count - a.count || a.name.localeCompare(b.name) || a.cause.localeCompare(b.cause));
    },
    async remove(id) {
      if (typeof id !== 'string') throw invalid('id', id, 'pass the id of a letter');
      return attempt('remove a dead letter', backend.remove(id));
    },
    async *claim(claim) {
      const {
        heldBack,
        filter: { name, kind },
      } = claim;
      const id = [...new Set(heldBack?.values())];
      const groups = id.length > 0 ? await store.summary({ name, kind, id }) : [];
      if (totalOf(groups.filter(({ cause }) => cause !== 'superseded')) < id.length) heldBack!.clear();
      yield* claimInOrder(claim, take, () => scan(claim.filter));
    },
    close: () => attempt('close the dead letters', stopNoting().then(backend.close)),
  };
  return store;
}

/** Refuses a `deadLetters` option that is not a store, such as the path of one. */
export function checkDeadLetters(value: unknown): void {
  if (typeof (value as DeadLetterStore | undefined)?.park === 'function') return;
  throw invalid('deadLetters', typeof value, 'pass a store, such as sqliteDeadLetters(path) from "ratepact/sqlite"');
}

/** The summary, for a store that has to read each letter. */
export async function summarise(letters: Iterable<DeadLetter> | AsyncIterable<DeadLetter>): Promise<LetterGroup[]> {
  const groups = new Map<string, LetterGroup>();
  for await (const letter of letters) {
    const { name, cause, uncertain, dueAt } = letter;
    const kind = kindOf(letter);
    const groupKey = `${kind} ${cause} ${uncertain} ${name}`;
    const group = groups.get(groupKey) ?? { name, kind, cause, uncertain, count: 0, dueAt };
    group.count++;
    group.dueAt = Math.min(group.dueAt, dueAt);
    groups.set(groupKey, group);
  }
  return [...groups.values()];
}

export async function countLetters(store: DeadLetterStore, filter: LetterFilter): Promise<number> {
  return totalOf(await store.summary(filter));
}

const totalOf = (groups: LetterGroup[]): number => groups.reduce((sum, { count }) => sum + count, 0);
