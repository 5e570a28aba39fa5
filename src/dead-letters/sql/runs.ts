import { StoreError } from '../../core/errors.js';
import { sleep, systemClock } from '../../core/time/clock.js';
import { newRunId, type RunRequest, type Runs, stillRunning } from '../runs.js';
import { attemptIn } from '../store.js';
import { type Database, type Sql, sql, storable } from './database.js';
import { abandoned, describeHolder, hasDied, thisProcess } from './holder.js';
import { deleteEndedRuns, openJournal } from './journal.js';

interface RunRow {
  id: string;
  name: string;
  label: string;
  started: number;
  active: number;
  done: number;
  failed: number;
  stop: string | null;
  holder: string | null;
  lease: string | null;
  /** 1 while its lease lasts. */
  leased: number;
}

/** How often a start that waits for a lease looks at it. */
const POLL_MS = 100;

const isRunning = ({ leased, lease, holder }: RunRow): boolean =>
  Number(leased) === 1 && !abandoned.has(lease!) && !hasDied(holder!);

/** Unfinished runs in a SQL database. */
export function sqlRuns(database: Database, where: string, leaseMs: number): Runs {
  const attempt = attemptIn(where);
  const { tables, now, skipLocked } = database;
  const select = (condition: Sql): Sql => sql`
    SELECT id, name, label, started, active, done, failed, stop, holder, lease,
           CASE WHEN leasedUntil > ${now} THEN 1 ELSE 0 END AS leased
    FROM ${tables.runs} WHERE label IS NOT NULL AND ${condition} ORDER BY started, id`;
  /** Nobody has taken it or shown a sign of life since the row was read. */
  const isAsSeen = ({ id, lease, active }: RunRow): Sql =>
    sql`id = ${id} AND label IS NOT NULL AND coalesce(lease, '') = ${lease ?? ''} AND active = ${Number(active)}`;

  /** A lease that is held is watched: a sign of life refuses this start, and its end lets this start in. */
  async function take(request: RunRequest, token: string): Promise<RunRow> {
    const [name, label] = [storable(request.name), storable(request.label)];
    const find = select(sql`name = ${name} AND label = ${label}`);
    const lease = sql`${thisProcess()}, ${token}, ${now} + ${leaseMs}`;
    const begin = sql`INSERT INTO ${tables.runs} (id, name, label, started, active, holder, lease, leasedUntil)
      VALUES (${newRunId()}, ${name}, ${label}, ${now}, ${now}, ${lease}) ON CONFLICT DO NOTHING`;
    let row = (await database.write<RunRow>(begin, find))[1]![0];
    let held: RunRow | undefined;
    for (let looks = 0; row?.lease !== token; looks++) {
      // A run that has ended meanwhile was alive too, and starting afresh would do all of its work again.
      if (!row || (held && isRunning(row) && (row.lease !== held.lease || row.active !== held.active))) {
        const holder = (row ?? held)?.holder;
        throw new StoreError(stillRunning(request, holder ? describeHolder(holder) : 'another process'));
      }
      const changes: Sql[] = [];
      if (isRunning(row)) {
        if (!held) request.onWait(describeHolder(row.holder!));
        held = row;
      } else {
        changes.push(sql`UPDATE ${tables.runs} SET (active, stop, holder, lease, leasedUntil) = (${now}, NULL, ${lease})
          WHERE id IN (SELECT id FROM ${tables.runs} WHERE ${isAsSeen(row)} ${skipLocked})`);
      }
      if (looks > 0) await sleep(systemClock, POLL_MS, request.signal);
      row = (await database.write<RunRow>(...changes, find)).at(-1)![0];
    }
    return row;
  }

  async function drop(id: string): Promise<boolean> {
    for (;;) {
      const [row] = await database.read<RunRow>(select(sql`id = ${storable(id)}`));
      if (!row) return false;
      if (isRunning(row)) throw new StoreError(stillRunning(row, describeHolder(row.holder!)));
      const [ended] = await database.write(
        sql`UPDATE ${tables.runs} SET label = NULL, lease = NULL WHERE ${isAsSeen(row)} RETURNING id`,
      );
      if (ended!.length > 0) return deleteEndedRuns(database).then(() => true);
    }
  }

  return {
    async list() {
      const rows = await attempt('list the runs', database.read<RunRow>(select(sql`true`)));
      return rows.map((row) => ({
        id: row.id,
        name: row.name,
        label: row.label,
        startedAt: Number(row.started),
        activeAt: Number(row.active),
        done: Number(row.done),
        failed: Number(row.failed),
        runningIn: isRunning(row) ? describeHolder(row.holder!) : null,
        stoppedBy: row.stop,
      }));
    },
    drop: (id) => attempt('drop a run', drop(id)),
    open(request) {
      const token = crypto.randomUUID();
      const opening = take(request, token).then(({ id, name, done, failed }) => {
        const run = { id, name, token, leaseMs, done: Number(done), failed: Number(failed) };
        return openJournal(database, run, attempt, request.onFailure);
      });
      return attempt('start a run', opening);
    },
  };
}
