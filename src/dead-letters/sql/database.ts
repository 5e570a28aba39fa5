import type { SqlValue } from '../../stores/sql/sqlite/file.js';

/** SQL, with its values kept apart from its text: each stands between two parts. */
export interface Sql {
  readonly parts: readonly string[];
  readonly values: readonly SqlValue[];
}

/** What differs between SQLite's and PostgreSQL's SQL. */
export interface Dialect {
  readonly tables: Record<'letters' | 'steps' | 'runs' | 'records' | 'ids', Sql>;
  /** The database's time, in whole milliseconds since the epoch. Leases go by it alone. */
  readonly now: Sql;
  /** Ends a query that picks rows to lease. */
  readonly skipLocked: Sql;
  /** Stands before a column whose index must not be used. */
  readonly unindexed: Sql;
  /** A table of these rows. The fields of each are `value ->> 0`, `value ->> 1` and so on. */
  rows(rows: readonly (readonly SqlValue[])[]): Sql;
  /** Has the effect of `insertStep`. */
  addStep(step: StepValues): Sql;
}

type Value = Sql | SqlValue;
type StepValues = readonly [letterId: Value, token: Value, seq: Value, entry: Value];

/** Whole numbers may come back as text. A change may be made twice, if its reply was lost. */
export interface Database extends Dialect {
  /** A server that cannot be reached is tried again for `tryingMs`, if that is less than the store's timeout. */
  read<Row>(query: Sql, tryingMs?: number): Promise<Row[]>;
  /** Runs the statements in one transaction, and gives the rows of each once that is on disk. */
  write<Row>(...statements: Sql[]): Promise<Row[][]>;
  close(): Promise<void>;
}

/** Text that is part of a statement. Never pass what users wrote. */
export const raw = (text: string): Sql => ({ parts: [text], values: [] });

/** A statement. What is placed in it is a value, unless it is SQL itself. */
export function sql(texts: readonly string[], ...places: (Sql | SqlValue)[]): Sql {
  const parts = [texts[0]!];
  const values: SqlValue[] = [];
  for (const [at, place] of places.entries()) {
    if (typeof place === 'object' && place !== null) {
      parts.push(parts.pop() + place.parts[0]!, ...place.parts.slice(1));
      values.push(...place.values);
    } else {
      parts.push('');
      values.push(place);
    }
    parts.push(parts.pop() + texts[at + 1]!);
  }
  return { parts, values };
}

/** Whether a row of `letters` is this letter, and is leased under this token. */
export const isLeased = (id: Value, token: Value): Sql => sql`id = ${id} AND lease = ${token} AND leasedUntil > 0`;

/** Adds a step to a letter, unless its lease is lost. It gives a row if the step is stored. */
export const insertStep = ({ letters, steps }: Dialect['tables'], [id, token, seq, entry]: StepValues): Sql =>
  sql`INSERT INTO ${steps} (owner, seq, entry) SELECT id, ${seq}, ${entry} FROM ${letters}
      WHERE ${isLeased(id, token)} ON CONFLICT (owner, seq) DO UPDATE SET entry = excluded.entry RETURNING 1`;

/** Whether a column's text is among these. */
export const isAmong = (database: Dialect, texts: readonly string[]): Sql =>
  sql`IN (SELECT value ->> 0 FROM ${database.rows(texts.map((text) => [text]))})`;

/** Users' text as a column holds it. PostgreSQL has no NUL, and UTF-8 no lone surrogate. */
export const storable = (text: string): string => text.replace(/[\0\p{Cs}]/gu, '\uFFFD');

/** About how many bytes the statements are. */
export function sizeOf(statements: readonly Sql[]): number {
  let size = 0;
  for (const { values } of statements) for (const value of values) size += typeof value === 'string' ? value.length : 0;
  return size;
}
