import { detached } from '../../core/async/async-context.js';
import { ignoreFailure } from '../../core/async/awaitable.js';
import { SECOND } from '../../core/time/duration.js';
import { LostLeaseError } from '../claim.js';
import { groupCommit } from '../group-commit.js';
import { type FinishedRecord, idsByKey, type Journal } from '../runs.js';
import type { Attempt } from '../store.js';
import { type Database, isAmong, type Sql, sizeOf, sql, storable } from './database.js';
import { abandoned } from './holder.js';
import { insertLetter } from './letters.js';

/** A run whose lease this process has taken. */
interface LeasedRun {
  id: string;
  name: string;
  token: string;
  leaseMs: number;
  done: number;
  failed: number;
}

/** A change with nothing in it is a sign of life. */
interface Change {
  entry?: [owner: string, seq: number, text: string];
  finished?: [id: string, number: number, result: string];
  isFailed?: boolean;
  park?: Sql | undefined;
}

interface RecordRow extends FinishedRecord {
  id: string;
}

/** A second start is refused at the first sign of life, so it need not wait longer than this. */
const HEARTBEAT_MS = SECOND;
/** Finished records that are read at once, and the longest result among them, which bounds a page's memory. */
const PAGE = 1000;
const LONGEST_PAGED = 10_000;
/** Keeps each transaction, which holds up other writers in SQLite, to some milliseconds. */
const DELETED_AT_ONCE = 10_000;

/** Every commit renews the lease, and stores nothing if that was lost, so a process that stalled can do no harm. */
export async function openJournal(
  database: Database,
  run: LeasedRun,
  attempt: Attempt,
  onFailure: (error: Error) => void,
): Promise<Journal> {
  const { tables, now } = database;
  const { id, token, leaseMs } = run;
  const finished = run.done + run.failed;
  const isOurs = sql`id = ${id} AND lease = ${token}`;
  const isHeld = sql`EXISTS (SELECT 1 FROM ${tables.runs} WHERE ${isOurs})`;
  const rowId = (key: string): string => `${id} ${key}`;
  let { done, failed } = run;
  let nextNumber = finished;
  let nextSeq = 0;
  let failure: Error | undefined;

  const unfinished = new Map<string, string[]>();
  const rows = await database.read<{ owner: string; seq: number; entry: string }>(
    sql`SELECT owner, seq, entry FROM ${tables.steps} WHERE run = ${id} ORDER BY seq`,
  );
  for (const { owner, seq, entry } of rows) {
    const key = owner.slice(rowId('').length);
    (unfinished.get(key) ?? unfinished.set(key, []).get(key)!).push(entry);
    nextSeq = Number(seq) + 1;
  }

  const letters = await database.read<{ id: string; key: string }>(sql`SELECT id, key FROM ${tables.letters}
    WHERE name = ${run.name} AND kind = 'record' AND key IS NOT NULL AND cause <> 'superseded'`);

  async function commit(changes: Change[]): Promise<void> {
    const entries = changes.flatMap(({ entry }) => (entry ? [entry] : []));
    const records = changes.flatMap(({ finished }) => (finished ? [finished] : []));
    const failures = changes.filter(({ isFailed }) => isFailed).length;
    done += records.length - failures;
    failed += failures;
    const fields = sql`${id}, value ->> 0, CAST(value ->> 1 AS BIGINT), value ->> 2`;
    const statements = [
      sql`UPDATE ${tables.runs} SET (active, leasedUntil, done, failed) = (${now}, ${now} + ${leaseMs}, ${done}, ${failed})
          WHERE ${isOurs} RETURNING id`,
      ...changes.flatMap(({ park }) => park ?? []),
    ];
    if (entries.length > 0) {
      statements.push(sql`INSERT INTO ${tables.steps} (run, owner, seq, entry)
        SELECT ${fields} FROM ${database.rows(entries)} WHERE ${isHeld} ON CONFLICT DO NOTHING`);
    }
    if (records.length > 0) {
      const owners = records.map(([owner]) => owner);
      const numbers = records.map(([owner, number]) => [owner, number]);
      statements.push(
        sql`INSERT INTO ${tables.records} (run, id, number, result)
            SELECT ${fields} FROM ${database.rows(records)} WHERE ${isHeld} ON CONFLICT DO NOTHING`,
        sql`INSERT INTO ${tables.ids} (id, number) SELECT value ->> 0, CAST(value ->> 1 AS BIGINT)
            FROM ${database.rows(numbers)} WHERE ${isHeld} ON CONFLICT DO NOTHING`,
        sql`DELETE FROM ${tables.steps} WHERE owner ${isAmong(database, owners)} AND ${isHeld}`,
      );
    }
    const [renewed] = await database.write(...statements);
    if (renewed!.length === 0) throw new LostLeaseError();
  }

  const commits = groupCommit<Change, void>(async (changes) => {
    if (failure) throw failure;
    await attempt('journal the run', commit(changes)).catch((error) => {
      failure = error;
      onFailure(error);
      throw error;
    });
    return [];
  });
  const beat = (): void => ignoreFailure(commits.add({}));
  const heartbeat = detached(() => setInterval(beat, Math.min(HEARTBEAT_MS, leaseMs / 3))).unref();
  const leave = async (change: Sql): Promise<void> => {
    clearInterval(heartbeat);
    await commits.idle();
    try {
      await database.write(sql`UPDATE ${tables.runs} SET lease = NULL, leasedUntil = 0, ${change} WHERE ${isOurs}`);
    } catch (error) {
      abandoned.add(token);
      throw error;
    }
  };
  const find = finder(database, id, attempt);

  return {
    runId: id,
    finished,
    unfinished,
    letters: idsByKey(letters),
    find: (key) => find(rowId(key)),
    append: (key, entry) => commits.add({ entry: [rowId(key), nextSeq++, entry] }, entry.length),
    async finish(key, result, isFailed, letter) {
      const park =
        letter && (await attempt('park a dead letter', (async () => insertLetter(database, letter, isHeld))()));
      const number = nextNumber++;
      const size = result.length + (park ? sizeOf([park]) : 0);
      await commits.add({ finished: [rowId(key), number, result], isFailed, park }, size);
      return number;
    },
    release: (stoppedBy) => leave(sql`stop = ${storable(stoppedBy)}`).catch(() => {}),
    async end() {
      await attempt('end the run', leave(sql`label = NULL`));
      // What is left now goes with the next run that ends.
      await deleteEndedRuns(database).catch(() => {});
    },
  };
}

/**
 * Looks up finished records. A source mostly gives them in the order in which they finished, so they are read ahead in
 * pages, each at most once. Any other order costs a look-up for each group of records in hand.
 */
function finder(
  database: Database,
  run: string,
  attempt: Attempt,
): (id: string) => Promise<FinishedRecord | undefined> {
  const { tables } = database;
  const read = async (query: Sql): Promise<Map<string, FinishedRecord>> => {
    const rows = await attempt('read the journal', database.read<RecordRow>(query));
    return new Map(rows.map(({ id, number, result }) => [id, { number: Number(number), result }]));
  };
  const lookUps = groupCommit(async (ids: string[]) => {
    const found = await read(sql`
      SELECT id, number, (SELECT result FROM ${tables.records} WHERE run = ${run} AND number = met.number) AS result
      FROM ${tables.ids} AS met WHERE id ${isAmong(database, ids)}`);
    return ids.map((id) => found.get(id));
  });
  let newer = new Map<string, FinishedRecord>();
  let older = newer;
  let readTo = 0;
  let met = 0;

  return async (id) => {
    const found = newer.get(id) ?? older.get(id) ?? (await lookUps.add(id));
    if (found && met++ % PAGE === 0) {
      const from = Math.max(readTo, found.number - PAGE);
      readTo = from + PAGE;
      const page = await read(
        sql`SELECT id, number, result FROM ${tables.records}
            WHERE run = ${run} AND number >= ${from} AND number < ${readTo} AND length(result) <= ${LONGEST_PAGED}`,
      );
      [older, newer] = [newer, page];
    }
    return found;
  };
}

/** Deletes the runs that have ended or were dropped, also those whose deletion a crash cut short. */
export async function deleteEndedRuns(database: Database): Promise<void> {
  const { runs, records, ids, steps } = database.tables;
  const ended = await database.read<{ id: string; count: number }>(
    sql`SELECT id, done + failed AS count FROM ${runs} WHERE label IS NULL`,
  );
  for (const { id, count } of ended) {
    for (let from = 0; from < Number(count); from += DELETED_AT_ONCE) {
      await database.write(
        sql`DELETE FROM ${records} WHERE run = ${id} AND number >= ${from} AND number < ${from + DELETED_AT_ONCE}`,
      );
    }
    // A run's ids start with its own and a space, which "!" follows.
    for (let from = id, end = `${id}!`; from !== end; ) {
      const [next] = await database.read<{ id: string }>(
        sql`SELECT id FROM ${ids} WHERE id >= ${from} AND id < ${end} ORDER BY id LIMIT 1 OFFSET ${DELETED_AT_ONCE}`,
      );
      const to = next?.id ?? end;
      await database.write(sql`DELETE FROM ${ids} WHERE id >= ${from} AND id < ${to}`);
      from = to;
    }
    await database.write(sql`DELETE FROM ${steps} WHERE run = ${id}`, sql`DELETE FROM ${runs} WHERE id = ${id}`);
  }
}
