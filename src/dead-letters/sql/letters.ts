import { type Claim, LostLeaseError } from '../claim.js';
import { EQUAL_FIELDS, type LetterFilter } from '../filter.js';
import { decodeLetter, encodeLetter, encodeStep, withSteps } from '../format.js';
import { LOOK_UP_TRYING_MS, type Marks } from '../later-writes.js';
import { type DeadLetter, kindOf } from '../letter.js';
import { type LetterBackend, type LetterGroup, MOST_UNATTENDED_REPLAYS, type RenewableLease } from '../store.js';
import { type Database, isAmong, isLeased, raw, type Sql, sql, storable } from './database.js';

const CHANGING_COLUMNS = raw('cause, status, uncertain, replays, failedAt, dueAt, letter');
const ALWAYS = raw('true');
const OLDEST_SEARCHED = 2000;
const SCAN_PAGE = 200;

/** Dead letters in a SQL database. */
export function sqlLetters(database: Database, leaseMs: number): LetterBackend {
  const { letters, steps } = database.tables;
  const oldest = sql`(SELECT seq, id, name, kind, key, correlationId, cause, status, uncertain, failedAt
                      FROM ${letters} ORDER BY seq LIMIT ${OLDEST_SEARCHED}) AS oldest`;
  return {
    leaseMs,
    marks: sqlMarks(database),
    park: async (letter) => void (await database.write(insertLetter(database, letter, ALWAYS))),
    async list(filter, limit) {
      const firstIn = (table: Sql): Promise<{ letter: string }[]> =>
        database.read(sql`SELECT letter FROM ${letters} WHERE seq IN
          (SELECT seq FROM ${table} WHERE ${where(database, filter)} ORDER BY seq LIMIT ${limit}) ORDER BY seq`);
      // An index would sort every match to find the first few. Where matches are common, those are near the start.
      const early = limit <= OLDEST_SEARCHED && filter.id === undefined ? await firstIn(oldest) : [];
      const found = await decodeAll(database, early.length === limit ? early : await firstIn(letters));
      return found.map(({ letter }) => letter);
    },
    async *scan({ name, kind }) {
      // In the order of the table: an index would sort all that are left for each page.
      const isOwn = sql`${database.unindexed}name = ${storable(name)} AND ${database.unindexed}kind = ${kind}`;
      for (let last = 0, isLast = false; !isLast; ) {
        const rows = await database.read<{ seq: number; letter: string }>(
          sql`SELECT seq, letter FROM ${letters} WHERE seq > ${last} AND ${isOwn} ORDER BY seq LIMIT ${SCAN_PAGE}`,
        );
        isLast = rows.length < SCAN_PAGE;
        last = Number(rows.at(-1)?.seq);
        for (const { letter } of rows) yield decodeLetter(letter);
      }
    },
    async summary(filter) {
      const groups = await database.read<LetterGroup>(sql`
        SELECT name, kind, cause, uncertain, count(*) AS count, min(dueAt) AS "dueAt" FROM ${letters}
        WHERE ${where(database, filter)} GROUP BY name, kind, cause, uncertain`);
      return groups.map(({ uncertain, count, dueAt, ...group }) => ({
        ...group,
        uncertain: Number(uncertain) === 1,
        count: Number(count),
        dueAt: Number(dueAt),
      }));
    },
    async remove(id) {
      const [removed] = await database.write(
        sql`DELETE FROM ${letters} WHERE id = ${storable(id)} RETURNING seq`,
        sql`DELETE FROM ${steps} WHERE owner = ${storable(id)} AND run IS NULL`,
      );
      return removed!.length > 0;
    },
    claim: (claim) => claimAll(database, claim, leaseMs),
    close: database.close,
  };
}

function sqlMarks(database: Database): Marks {
  const { letters } = database.tables;
  return {
    async unmarked(targets) {
      const query = sql`
        SELECT letter FROM ${letters} WHERE target IS NOT NULL AND target ${isAmong(database, targets)} AND overtaken = 0`;
      const rows = await database.read<{ letter: string }>(query, LOOK_UP_TRYING_MS);
      return rows.map(({ letter }) => decodeLetter(letter));
    },
    async mark(overtaken) {
      const ids = overtaken.map(({ id }) => id);
      await database.write(sql`UPDATE ${letters} SET overtaken = 1 WHERE id ${isAmong(database, ids)}`);
    },
    has: async ({ id }) =>
      (await database.read(sql`SELECT 1 FROM ${letters} WHERE id = ${id} AND overtaken = 1`)).length > 0,
  };
}

/** Parks a letter if `condition` holds. Throws if the letter cannot be stored faithfully. */
export function insertLetter({ tables }: Database, letter: DeadLetter, condition: Sql): Sql {
  const { id, name, key, correlationId, target = null } = letter;
  return sql`INSERT INTO ${tables.letters} (id, name, kind, key, correlationId, target, ${CHANGING_COLUMNS})
    SELECT ${id}, ${storable(name)}, ${kindOf(letter)}, ${key === undefined ? null : storable(key)},
           ${storable(correlationId)}, ${target}, ${changingValues(letter)}
    WHERE ${condition} ON CONFLICT (id) DO NOTHING`;
}

function changingValues(letter: DeadLetter): Sql {
  const { cause, status = null, uncertain, replays, failedAt, dueAt } = letter;
  return sql`${cause}, ${status}, ${Number(uncertain)}, ${replays}, ${failedAt}, ${dueAt}, ${encodeLetter(letter)}`;
}

function where(database: Database, filter: LetterFilter): Sql {
  const { id, since, before } = filter;
  const terms: Sql[] = [];
  if (id !== undefined) terms.push(sql`id ${isAmong(database, [id].flat().map(storable))}`);
  if (since !== undefined) terms.push(sql`failedAt >= ${since}`);
  if (before !== undefined) terms.push(sql`failedAt < ${before}`);
  for (const field of [...EQUAL_FIELDS, 'kind'] as const) {
    const value = filter[field];
    if (value === undefined) continue;
    // Ids select the fewest rows, so no other index may be preferred.
    const column = id === undefined ? raw(field) : sql`${database.unindexed}${raw(field)}`;
    terms.push(sql`${column} = ${typeof value === 'string' ? storable(value) : Number(value)}`);
  }
  return terms.reduce((all, term) => sql`${all} AND ${term}`, ALWAYS);
}

interface StepRow {
  owner: string;
  seq: number;
  entry: string;
}

interface StoredLetter {
  letter: DeadLetter;
  /** The number of its next row in `steps`. */
  nextSeq: number;
}

/** The letters, each with the steps that replays have added since it was last written whole. */
async function decodeAll(database: Database, rows: { letter: string }[]): Promise<StoredLetter[]> {
  const letters = rows.map(({ letter }) => decodeLetter(letter));
  const owners = letters.map(({ id }) => id);
  const added = new Map(owners.map((id) => [id, [] as StepRow[]]));
  const query = sql`SELECT owner, seq, entry FROM ${database.tables.steps} WHERE owner ${isAmong(database, owners)} ORDER BY seq`;
  for (const row of owners.length > 0 ? await database.read<StepRow>(query) : []) added.get(row.owner)!.push(row);
  return letters.map((letter) => {
    const steps = added.get(letter.id) ?? [];
    const entries = steps.map(({ entry }) => entry);
    return { letter: withSteps(letter, entries), nextSeq: Number(steps.at(-1)?.seq ?? -1) + 1 };
  });
}

async function* claimAll(database: Database, claim: Claim, leaseMs: number): AsyncGenerator<RenewableLease[]> {
  const { tables, now, skipLocked } = database;
  const { filter, unattended, batch } = claim;
  // The token stays on a letter that is put back, which keeps this pass from taking it again.
  const token = crypto.randomUUID();
  const mostReplays = unattended ? MOST_UNATTENDED_REPLAYS : Number.MAX_SAFE_INTEGER;
  const isFree = sql`dueAt <= ${claim.now} AND replays < ${mostReplays} AND coalesce(lease, '') <> ${token} AND leasedUntil <= ${now}`;

  for (const uncertain of filter.uncertain === undefined ? [false, true] : [filter.uncertain]) {
    for (let last = { due: -1, seq: 0 }; ; ) {
      // Searching takes no lock, so each letter is checked again as it is leased.
      const found = await database.read<typeof last & { id: string }>(sql`
        SELECT id, seq, dueAt AS due FROM ${tables.letters}
        WHERE ${where(database, { ...filter, uncertain })} AND ${isFree}
        AND (dueAt, seq) > (${Number(last.due)}, ${Number(last.seq)}) ORDER BY dueAt, seq LIMIT ${batch}`);
      if (found.length === 0) break;
      last = found.at(-1)!;
      const id = found.map(({ id }) => id).filter((id) => !claim.heldBack?.has(id));
      if (id.length === 0) continue;
      const isFound = where(database, { ...filter, uncertain, id });
      const [rows] = await database.write<{ letter: string }>(sql`
        UPDATE ${tables.letters} SET lease = ${token}, leasedUntil = ${now} + ${leaseMs}
        WHERE seq IN (SELECT seq FROM ${tables.letters} WHERE ${isFound} AND ${isFree} ${skipLocked}) RETURNING letter`);
      const letters = (await decodeAll(database, rows!)).sort((a, b) => a.letter.dueAt - b.letter.dueAt);
      yield letters.map((stored) => leaseOn(database, stored, token, leaseMs));
    }
  }
}

function leaseOn(
  database: Database,
  { letter, nextSeq }: StoredLetter,
  token: string,
  leaseMs: number,
): RenewableLease {
  const { letters, steps } = database.tables;
  const { id } = letter;
  const isHeld = isLeased(id, token);
  const write = async (...statements: Sql[]): Promise<void> => void (await database.write(...statements));
  const deleteSteps = sql`DELETE FROM ${steps} WHERE owner = ${id}`;
  return {
    letter,
    renew: () => write(sql`UPDATE ${letters} SET leasedUntil = ${database.now} + ${leaseMs} WHERE ${isHeld}`),
    async addStep(step) {
      const [stored] = await database.write(database.addStep([id, token, nextSeq++, encodeStep(step)]));
      if (stored!.length === 0) throw new LostLeaseError();
    },
    async release(changed) {
      const free = sql`UPDATE ${letters} SET leasedUntil = 0 WHERE ${isHeld}`;
      if (!changed) return write(free);
      return write(
        sql`UPDATE ${letters} SET (${CHANGING_COLUMNS}) = (${changingValues(changed)}) WHERE ${isHeld}`,
        sql`${deleteSteps} AND EXISTS (SELECT 1 FROM ${letters} WHERE ${isHeld})`,
        free,
      );
    },
    remove: () => write(sql`DELETE FROM ${letters} WHERE id = ${id}`, deleteSteps),
  };
}
