import { onAbort } from '../core/async/abort.js';
import { concurrently } from '../core/async/concurrently.js';
import { ConfigError, invalid, StoreError } from '../core/errors.js';
import { wholeNumber } from '../core/options.js';
import type { Failure } from '../core/record-context.js';
import { type Clock, sleep } from '../core/time/clock.js';
import { HOUR, SECOND } from '../core/time/duration.js';
import { type Lease, LostLeaseError } from './claim.js';
import { checkFilter, type LetterFilter } from './filter.js';
import { withAdded } from './format.js';
import { type DeadLetter, describeError, type FinishedStep, failedAgain, type LetterKind } from './letter.js';
import { ClosedStoreError, countLetters, type DeadLetterStore } from './store.js';

export interface ReplayOptions {
  filter?: LetterFilter;
  /** Also replays writes that may have been applied already. */
  uncertain?: boolean;
  /** Also replays letters that are not due yet. Not with `watch`. */
  now?: boolean;
  /** Goes on until `signal` aborts, replaying letters as they come due and backing off from those that fail. */
  watch?: boolean;
  /** How many letters are in hand at once. Default 10. */
  concurrency?: number;
  /** Ends the replay once the letters in hand are finished or put back. */
  signal?: AbortSignal;
}

export const REPLAY_OPTIONS = ['filter', 'uncertain', 'now', 'watch', 'concurrency', 'signal'] as const;

export interface ReplayCounts {
  delivered: number;
  /** Replays that failed. Those letters stay, with their history. */
  failed: number;
  /** Matching letters that were not tried: not yet due, uncertain, or held by another replay. */
  waiting: number;
}

/** Whose letters are replayed. */
interface LetterOwner {
  deadLetters: DeadLetterStore;
  name: string;
  kind: LetterKind;
  clock: Clock;
  report(level: 'warn', event: { type: 'store-down'; reason: string }, message: string): void;
}

/**
 * Tries one letter. No `failure` means delivered. A failure with the cause `interrupted` that is not uncertain puts the
 * letter back as it was, and so does throwing, which also ends the replay.
 */
type Deliver<Outcome extends { failure?: Failure | undefined }> = (
  letter: DeadLetter,
  hand: { stopping: AbortSignal; addStep: Lease['addStep'] },
) => Promise<Outcome>;

const POLL_MS = SECOND;
/** After this many tries to remove or put back a letter, a watch leaves it to its lease. */
const MOST_STORE_TRIES = 60;

/** Leases each due letter, delivers it, then removes it or puts it back. Yields outcomes once they are stored. */
export async function* replayLetters<Outcome extends { failure?: Failure | undefined }>(
  owner: LetterOwner,
  options: ReplayOptions,
  deliver: Deliver<Outcome>,
): AsyncGenerator<Outcome, void> {
  const { signal, watch } = options;
  const concurrency = wholeNumber(options.concurrency ?? 10, 1, 'concurrency');
  for (const flag of ['uncertain', 'now', 'watch'] as const) {
    if (typeof (options[flag] ?? false) !== 'boolean') throw invalid(flag, options[flag], 'pass true or false');
  }
  if (watch && options.now)
    throw invalid('now', true, 'with watch, a letter that fails would be sent again without a pause');
  const stop = new AbortController();

  const persist = async (change: () => Promise<void>): Promise<void> => {
    for (let tries = 0; tries < MOST_STORE_TRIES; tries++) {
      try {
        return await change();
      } catch (error) {
        if (!watch || stop.signal.aborted) throw error;
        reportOutage(owner, error);
        await sleep(owner.clock, POLL_MS, stop.signal).catch(() => {});
      }
    }
  };

  const handle = async (lease: Lease): Promise<Outcome | undefined> => {
    const added: FinishedStep[] = [];
    let isLost = false;
    const addStep: Lease['addStep'] = (step) => {
      added.push(step);
      return lease.addStep(step).catch((error: Error) => {
        isLost ||= error.cause instanceof LostLeaseError;
        throw error;
      });
    };
    const outcome = await deliver(lease.letter, { stopping: stop.signal, addStep }).catch(async (error) => {
      await lease.release();
      if (!isLost) throw error;
    });
    if (!outcome) return undefined;
    // A workflow that caught the loss has not done its work, and the letter is another replay's.
    if (isLost && !outcome.failure) return persist(() => lease.release()).then(() => undefined);
    const { failure } = outcome;
    const letter = withAdded(lease.letter, added);
    const backoffMs = watch ? Math.min(HOUR, SECOND * 2 ** letter.replays) : 0;
    if (!failure) await persist(() => lease.remove());
    else if (wasNotTried(failure)) await persist(() => lease.release());
    else await persist(() => lease.release(failedAgain(letter, failure, owner.clock.now(), backoffMs)));
    return outcome;
  };

  if (signal?.aborted) return;
  const stopListening = signal && onAbort(signal, () => stop.abort());
  const leases = dueLetters(owner, options, concurrency, stop.signal);
  try {
    for await (const outcome of concurrently(leases, concurrency, handle, stop)) if (outcome) yield outcome;
  } finally {
    stopListening?.();
    await leases.return();
  }
}

/** Replays to the end, and counts. */
export async function replayAndCount(
  owner: LetterOwner,
  options: ReplayOptions,
  deliver: Deliver<{ failure?: Failure | undefined }>,
): Promise<ReplayCounts> {
  const counts = { delivered: 0, failed: 0, waiting: 0 };
  const stillFailed = new Set<string>();
  const outcomes = replayLetters(owner, options, async (letter, hand) => ({
    ...(await deliver(letter, hand)),
    letter,
  }));
  for await (const { failure, letter } of outcomes) {
    if (!failure) {
      counts.delivered++;
      stillFailed.delete(letter.id);
    } else if (!wasNotTried(failure)) {
      counts.failed++;
      stillFailed.add(letter.id);
    }
  }
  const filter = ownFilter(owner, options);
  // Counted again, since a letter that failed anew may no longer match the filter.
  const tried = stillFailed.size > 0 ? await countLetters(owner.deadLetters, { ...filter, id: [...stillFailed] }) : 0;
  counts.waiting = Math.max(0, (await countLetters(owner.deadLetters, filter)) - tried);
  return counts;
}

const wasNotTried = (failure: Failure): boolean => failure.cause === 'interrupted' && !failure.uncertain;

/** A watch outlasts a failure of its store, unless that cannot pass by itself. */
function reportOutage(owner: LetterOwner, error: unknown): void {
  const { cause } = Object(error);
  if (cause instanceof ClosedStoreError || cause instanceof ConfigError) throw error;
  const reason = error instanceof StoreError ? error.message : describeError(error);
  owner.report('warn', { type: 'store-down', reason }, `the replay waits for its store. ${reason}`);
}

function ownFilter(
  { name, kind }: LetterOwner,
  { filter = {} }: ReplayOptions,
): LetterFilter & Pick<LetterOwner, 'name' | 'kind'> {
  checkFilter(filter);
  // Matching no id selects nothing, as a filter for someone else's letters must.
  const isForeign = (filter.name ?? name) !== name || (filter.kind ?? kind) !== kind;
  return { ...filter, name, kind, ...(isForeign && { id: [] }) };
}

async function* dueLetters(
  owner: LetterOwner,
  options: ReplayOptions,
  batch: number,
  stopping: AbortSignal,
): AsyncGenerator<Lease, void> {
  const { deadLetters, clock } = owner;
  const { watch = false, uncertain = false } = options;
  const filter = ownFilter(owner, options);
  if (!uncertain) {
    if (filter.uncertain) throw invalid('filter.uncertain', true, 'also pass uncertain: true to replay those letters');
    filter.uncertain = false;
  }
  const heldBack = watch ? new Map<string, string>() : undefined;
  while (!stopping.aborted) {
    try {
      const now = options.now ? Number.MAX_SAFE_INTEGER : clock.now();
      for await (const lease of deadLetters.claim({ filter, now, unattended: watch, batch, heldBack })) {
        if (stopping.aborted) return lease.release();
        yield lease;
      }
    } catch (error) {
      if (!watch) throw error;
      reportOutage(owner, error);
    }
    if (!watch) return;
    await sleep(clock, POLL_MS, stopping).catch(() => {});
  }
}
