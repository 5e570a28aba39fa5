import { ConfigError } from '../../core/errors.js';
import { printable } from '../../core/text/printable.js';
import { withProgress } from '../../core/text/progress-line.js';
import { toJson } from '../../dead-letters/format.js';
import type { DeadLetter } from '../../dead-letters/letter.js';
import { openDeadLetters } from '../../dead-letters/open.js';
import { countLetters, type DeadLetterStore } from '../../dead-letters/store.js';
import { printReport } from '../common/terminal.js';
import { countIn, type DlqFlags, filterOf } from './flags.js';
import { adviceOnHeldBack } from './held-back.js';
import { replay } from './replay.js';
import { letters, letterText, listText, runsText, summaryText } from './text.js';

const ACTIONS = { list, show, replay, drop };
const DROPPED_AT_ONCE = 1000;

export async function runDlq(
  action: keyof typeof ACTIONS,
  where: string,
  ids: string[],
  flags: DlqFlags,
): Promise<void> {
  const store = await openDeadLetters(where, { prefix: flags.prefix, schema: flags.schema, create: false });
  try {
    const found = new Set((await store.list({ id: ids })).map(({ id }) => id));
    const missing = ids.filter((id) => !found.has(id));
    if (missing.length > 0) {
      const run = (await store.runs?.list())?.find(({ id }) => missing.includes(id));
      const hint = run
        ? ` ${run.id} is an unfinished run: see it with dlq list, or forget it with dlq drop --run.`
        : '';
      throw new ConfigError(`There is no letter with the id ${printable(missing.join(', '), 200)}.${hint}`);
    }
    await ACTIONS[action](store, ids, flags);
  } finally {
    await store.close();
    // The user's module, or a relay's store, may hold connections or timers of its own.
    if (flags.client ?? flags.relay) process.stdout.write('', () => setImmediate(process.exit));
  }
}

/** As it is stored, since plain JSON would change a date and refuse a BigInt. */
const asJson = (letter: DeadLetter): unknown => toJson(letter, []);

async function list(store: DeadLetterStore, ids: string[], flags: DlqFlags): Promise<void> {
  const filter = filterOf(flags, ids);
  const listed = await store.list({ ...filter, limit: countIn(flags.limit!, '--limit') });
  const summary = await store.summary(filter);
  const total = summary.reduce((sum, { count }) => sum + count, 0);
  const runs = ((await store.runs?.list()) ?? []).filter(({ name }) => name === (flags.name ?? name));
  printReport({ total, summary, letters: listed.map(asJson), runs }, flags, () => {
    const more = total > listed.length ? `\n… and ${letters(total - listed.length)} more; see --limit.` : '';
    const text = total === 0 ? 'No letters.' : `${summaryText(summary)}\n\n${listText(listed)}${more}`;
    return runs.length === 0 ? text : `${text}\n\n${runsText(runs)}`;
  });
}

async function show(store: DeadLetterStore, ids: string[], flags: DlqFlags): Promise<void> {
  const named = await store.list({ id: ids });
  const heldBack = await adviceOnHeldBack(store, named);
  for (const letter of named) printReport(asJson(letter), flags, () => letterText(letter, heldBack.get(letter.id)));
}

async function drop(store: DeadLetterStore, ids: string[], flags: DlqFlags): Promise<void> {
  if (flags.run !== undefined) return dropRun(store, flags.run, ids, flags);
  if (ids.length > 0 === Boolean(flags.all)) throw new ConfigError('Name the letters to drop, or else pass --all.');
  const filter = filterOf(flags, ids);
  const total = await countLetters(store, filter);
  if (flags.dryRun) return printReport({ wouldDrop: total }, flags, () => `Would drop ${letters(total)}.`);
  let dropped = 0;
  await withProgress(async (progress) => {
    // No more than were counted, so that this ends even while letters keep arriving.
    for (let left = total; left > 0; left -= DROPPED_AT_ONCE) {
      const page = await store.list({ ...filter, limit: Math.min(left, DROPPED_AT_ONCE) });
      dropped += (await Promise.all(page.map(({ id }) => store.remove(id)))).filter(Boolean).length;
      progress.update(`${letters(dropped)} dropped`, dropped / total);
    }
  });
  printReport({ dropped }, flags, () => `Dropped ${letters(dropped)}.`);
}

async function dropRun(store: DeadLetterStore, id: string, ids: string[], flags: DlqFlags): Promise<void> {
  if (Object.values(filterOf(flags, ids)).some((value) => value !== undefined))
    throw new ConfigError('--run drops one run and no letters, so it takes neither ids nor filters.');
  const run = (await store.runs?.list())?.find((unfinished) => unfinished.id === id);
  if (!run) throw new ConfigError(`There is no unfinished run with the id ${printable(id, 200)}.`);
  const which = `run ${id} of ${printable(run.name, 80)}`;
  if (flags.dryRun) return printReport({ wouldDropRun: run }, flags, () => `Would drop ${which}.`);
  await store.runs!.drop(id);
  printReport({ droppedRun: run }, flags, () => `Dropped ${which}. Its next start does every record anew.`);
}
