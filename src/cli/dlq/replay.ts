import { objectionTo } from '../../client/giving-up/overtaking.js';
import { ConfigError } from '../../core/errors.js';
import { printable } from '../../core/text/printable.js';
import { withProgress } from '../../core/text/progress-line.js';
import type { Lease } from '../../dead-letters/claim.js';
import type { LetterFilter } from '../../dead-letters/filter.js';
import { notHeldBack } from '../../dead-letters/in-order.js';
import type { DeadLetter } from '../../dead-letters/letter.js';
import {
  countLetters,
  type DeadLetterStore,
  type LetterGroup,
  MOST_UNATTENDED_REPLAYS,
} from '../../dead-letters/store.js';
import { printReport } from '../common/terminal.js';
import { countIn, type DlqFlags, filterOf } from './flags.js';
import { adviceOnHeldBack } from './held-back.js';
import { loadReplayers, type Replayer, relayReplayers, withoutCredentials } from './replayers.js';
import { letters, listText, summaryText } from './text.js';

const LISTED_IN_DRY_RUN = 50;
const HELD_BY_ANOTHER =
  "Some due records were not tried, because another replay holds them. If that one was killed, try again after the store's lease, which is 30 s by default.";

export async function replay(store: DeadLetterStore, ids: string[], flags: DlqFlags): Promise<void> {
  const { uncertain, watch } = flags;
  // Whoever names a letter wants it sent.
  const now = flags.now || (ids.length > 0 && !watch);
  const filter = { ...filterOf(flags, ids), uncertain: undefined };
  const concurrency = flags.concurrency === undefined ? undefined : countIn(flags.concurrency, '--concurrency');
  const total = await countLetters(store, filter);
  if (flags.dryRun)
    return dryRun(store, { ...filter, uncertain: uncertain ? undefined : false }, total, { ...flags, now });
  const replayers = await replayersFor(store, filter, flags);

  const stop = new AbortController();
  // Only once, so that a second signal ends the process.
  for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => stop.abort());
  const counts = { delivered: 0, failed: 0, waiting: 0 };
  const startedAt = Date.now();
  let isCutShort = false;
  await withProgress(async (progress) => {
    const deadLetters = observed(store, (ending) => {
      counts[ending]++;
      const { delivered, failed } = counts;
      progress.update(`${delivered} delivered, ${failed} failed`, watch ? undefined : (delivered + failed) / total);
    });
    const options = { deadLetters, filter, uncertain, now, watch, concurrency, signal: stop.signal };
    const replays = replayers.map((replayer) => replayer.replay(options));
    await Promise.all(replays).finally(() => {
      isCutShort = stop.signal.aborted;
      stop.abort();
      return Promise.allSettled(replays);
    });
  });

  const left = await store.summary(filter);
  counts.waiting = watch ? await countLetters(store, filter) : Math.max(0, total - counts.delivered - counts.failed);
  const heldBack = await adviceOnHeldBack(store, await store.list({ ...filter, id: ids }));
  const others =
    heldBack.size > 0 ? await store.summary({ ...filter, id: ids.filter((id) => !heldBack.has(id)) }) : left;
  printReport({ ...counts, left }, flags, ({ delivered, failed, waiting }) => {
    const lacksKey = !flags.client && !flags.relay && left.some(({ cause }) => cause === 'auth');
    const hint = lacksKey
      ? '\n\nLetters hold no credentials. Pass --client with a module that exports your client, or --relay with its file.'
      : '';
    const advice = Array.from(heldBack, ([id, text]) => `${id} ${text}.`);
    if (others.length > 0) advice.push(summaryText(others));
    const isSkipped = (group: LetterGroup): boolean =>
      group.kind === 'record' && !group.uncertain && group.dueAt < startedAt;
    if (!isCutShort && left.some(isSkipped)) advice.push(`\n${HELD_BY_ANOTHER}`);
    return `${delivered} delivered, ${failed} failed, ${waiting} waiting.\n\n${advice.join('\n')}${hint}`;
  });
  // A named letter that is uncertain, behind an older one, or in another replay's hand, has not gone either.
  if (counts.failed + (ids.length > 0 ? counts.waiting : 0) > 0 && !watch) process.exitCode = 1;
}

async function dryRun(store: DeadLetterStore, filter: LetterFilter, total: number, flags: DlqFlags): Promise<void> {
  const isDue = ({ dueAt, replays }: DeadLetter): boolean =>
    (flags.now || dueAt <= Date.now()) && !(flags.watch && replays >= MOST_UNATTENDED_REPLAYS);
  let due = (await store.list(filter)).filter(isDue);
  const objections = await Promise.all(due.map((letter) => objectionTo(letter, store)));
  const overtaken = new Set(due.filter((_, at) => objections[at]).map(({ id }) => id));
  const isKept = ({ id }: DeadLetter): boolean => !overtaken.has(id);
  due = due.filter(isKept);
  for (const name of new Set(due.filter(({ request }) => request).map(({ name }) => name))) {
    due = await notHeldBack(due, (await store.list({ name, kind: 'request' })).filter(isKept));
  }
  const report = { wouldReplay: due.length, waiting: total - due.length, ids: due.map(({ id }) => id) };
  printReport(report, flags, ({ wouldReplay, waiting }) => {
    const listed = wouldReplay > 0 ? listText(due.slice(0, LISTED_IN_DRY_RUN)) : '';
    return `Would replay ${letters(wouldReplay)}, and leave ${waiting} waiting.\n\n${listed}`;
  });
}

/** Refuses to start if some of the letters have no one to replay them. */
async function replayersFor(store: DeadLetterStore, filter: LetterFilter, flags: DlqFlags): Promise<Replayer[]> {
  const groups = await store.summary(filter);
  const clientNames = new Set(groups.filter(({ kind }) => kind === 'request').map(({ name }) => name));
  if (flags.watch && flags.name !== undefined) clientNames.add(flags.name);
  let replayers: Replayer[];
  if (flags.relay !== undefined) replayers = await relayReplayers(flags.relay);
  else if (flags.client !== undefined) replayers = await loadReplayers(flags.client);
  else replayers = [...clientNames].map(withoutCredentials);
  const orphan = groups.find(
    (group) => !replayers.some(({ name, kind }) => name === group.name && kind === group.kind),
  );
  if (orphan) {
    const name = printable(orphan.name, 80);
    const wanted = orphan.kind === 'request' ? `a client named "${name}"` : `workflows = { ${name} }`;
    const need = flags.relay === undefined ? `--client must export ${wanted}` : "the relay's file must have that API";
    throw new ConfigError(`To replay the letters of "${name}", ${need}. Or leave them out with --name.`);
  }
  if (flags.watch && replayers.length === 0)
    throw new ConfigError('Say whose letters to watch, with --client, --relay or --name.');
  return replayers;
}

/** The store, reporting how each replay ends. */
function observed(store: DeadLetterStore, onEnd: (ending: 'delivered' | 'failed') => void): DeadLetterStore {
  const watched = (lease: Lease): Lease => ({
    ...lease,
    remove: () => lease.remove().then(() => onEnd('delivered')),
    release: (failed?: DeadLetter) => lease.release(failed).then(() => failed && onEnd('failed')),
  });
  return {
    ...store,
    async *claim(claim) {
      for await (const lease of store.claim(claim)) yield watched(lease);
    },
  };
}
