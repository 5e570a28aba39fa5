import { systemClock } from '../core/time/clock.js';
import { SECOND } from '../core/time/duration.js';
import type { DeadLetter } from './letter.js';
import { couldUndo, type Written } from './overwrites.js';

/** A write that succeeded, with the `target` and `madeAt` that its letter would have had. */
export interface LaterWrite extends Written {
  target: string;
  madeAt: number;
}

/** Marks the letters whose replay would undo a later write. A mark needs no lease, and lasts as long as its letter. */
export interface LaterWrites {
  /** Returns at once, and marks in the background. `onFailure` hears once of each outage of the store. */
  note(write: LaterWrite, onFailure: (error: unknown) => void): void;
  /** A call to this target has been made in this process. It is under way until `end`. */
  begin(target: string): void;
  end(target: string): void;
  isUnderWay(target: string): boolean;
  /** Marks a letter that has just been stored, if a later write succeeded while its call was under way. */
  noteParked(letter: DeadLetter): void;
  /** Resolves once the marks for all that was noted are stored. */
  flush(): Promise<void>;
  isOvertaken(letter: DeadLetter): Promise<boolean>;
}

/** How a store keeps marks. It indexes letters by their `target`, so that none of this grows with their number. */
export interface Marks {
  /** The letters for these targets that have no mark yet. It tries to reach a server for only `LOOK_UP_TRYING_MS`. */
  unmarked(targets: string[]): Promise<DeadLetter[]>;
  mark(letters: DeadLetter[]): Promise<void>;
  has(letter: DeadLetter): Promise<boolean>;
}

/** However fast a process writes, it asks its store at most 40 times a second. */
const GAP_MS = 25;
const RETRY_MS = SECOND;
/** Enough to replace a lost connection. A look-up keeps the process alive, and one that fails is made again anyway. */
export const LOOK_UP_TRYING_MS = 300;
/** How many writes one look-up is for. */
const GROUP = 500;
/** Bounds the memory that an outage of the store takes. The latest are kept. */
const MOST_KEPT = 10_000;

export function laterWrites(marks: Marks): LaterWrites & { close(): Promise<void> } {
  let pending: LaterWrite[] = [];
  let last = Promise.resolve();
  let cancelTimer: (() => void) | undefined;
  let onFailure: ((error: unknown) => void) | undefined;
  let askedAt = -Infinity;
  let isFailing = false;
  let isClosed = false;
  /** By target, how many calls are under way, and the latest write that has succeeded beside them. */
  const underWay = new Map<string, { calls: number; written?: LaterWrite }>();

  async function markPending(): Promise<void> {
    cancelTimer?.();
    cancelTimer = undefined;
    const writes = pending;
    if (writes.length === 0) return;
    pending = [];
    askedAt = performance.now();
    try {
      for (let at = 0; at < writes.length; at += GROUP) await markOvertaken(marks, writes.slice(at, at + GROUP));
      isFailing = false;
    } catch (error) {
      pending = writes.concat(pending).slice(-MOST_KEPT);
      // A store that stays down must not keep the process alive.
      if (!isClosed) cancelTimer ??= systemClock.setTimer(flushQuietly, RETRY_MS, { background: true });
      if (!isFailing) onFailure?.(error);
      isFailing = true;
      throw error;
    }
  }

  function flush(): Promise<void> {
    const flushed = last.then(markPending);
    last = flushed.catch(() => {});
    return flushed;
  }

  const flushQuietly = (): Promise<void> => flush().catch(() => {});

  function markSoon(write: LaterWrite): void {
    if (isClosed) return;
    pending.push(write);
    // This timer keeps the process alive, so that a script's last write counts too.
    cancelTimer ??= systemClock.setTimer(flushQuietly, askedAt + GAP_MS - performance.now());
  }

  return {
    note(write, listener) {
      onFailure = listener;
      markSoon(write);
      const open = underWay.get(write.target);
      if (open) open.written = open.written ? merged(open.written, write) : write;
    },
    begin(target) {
      const open = underWay.get(target);
      if (open) open.calls++;
      else underWay.set(target, { calls: 1 });
    },
    end(target) {
      if (--underWay.get(target)!.calls === 0) underWay.delete(target);
    },
    isUnderWay: (target) => underWay.has(target),
    noteParked({ target }) {
      const written = target && underWay.get(target)?.written;
      if (written) markSoon(written);
    },
    flush,
    isOvertaken: (letter) => flush().then(() => marks.has(letter)),
    close() {
      isClosed = true;
      return flushQuietly();
    },
  };
}

/** Stands for both in bounded memory, and so is taken to have changed every field. */
const merged = (a: LaterWrite, b: LaterWrite): LaterWrite => ({ ...(a.madeAt > b.madeAt ? a : b), body: undefined });

async function markOvertaken(marks: Marks, writes: LaterWrite[]): Promise<void> {
  const letters = await marks.unmarked([...new Set(writes.map(({ target }) => target))]);
  const overtaken = letters.filter(({ target, madeAt, request }) =>
    writes.some((write) => write.target === target && write.madeAt > madeAt! && couldUndo(request!, write)),
  );
  if (overtaken.length > 0) await marks.mark(overtaken);
}
