import { chmodSync, existsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { ConfigError, StoreError } from '../../core/errors.js';
import {
  type Connection,
  createPrivately,
  inTransaction,
  isBusy,
  loadDriver,
  preparing,
  type Statement,
} from '../../stores/sql/sqlite/file.js';
import { groupCommit } from '../group-commit.js';
import { describeError } from '../letter.js';
import { type Database, type Dialect, insertStep, raw, type Sql, sql } from '../sql/database.js';
import { migrationFrom, SCHEMA_VERSION } from '../sql/schema.js';
import { ClosedStoreError } from '../store.js';

/** "rpdl" in the file's header tells our databases from others. */
const APPLICATION_ID = 0x7270646c;
const SPELLING = {
  table: String,
  index: String,
  sequence: 'INTEGER PRIMARY KEY',
  text: 'TEXT',
  clustered: 'WITHOUT ROWID',
};
const DIALECT: Dialect = {
  tables: { letters: raw('letters'), steps: raw('steps'), runs: raw('runs'), records: raw('records'), ids: raw('ids') },
  now: raw("CAST(round(unixepoch('subsec') * 1000) AS INTEGER)"),
  // There is one writer at a time.
  skipLocked: raw(''),
  unindexed: raw('+'),
  rows: (rows) => sql`json_each(${JSON.stringify(rows)})`,
  addStep: (step) => insertStep(DIALECT.tables, step),
};

const LONGEST_BUSY_MS = 30_000;

export function openDatabase(path: string, create: boolean): Database {
  if (!create && !existsSync(path)) throw new ConfigError(`There are no dead letters at ${path}: no such file.`);
  const Driver = loadDriver();
  let connection: Connection | undefined;
  try {
    if (path !== ':memory:') createPrivately(path);
    connection = new Driver(path);
    prepareSchema(connection, path, create);
    return wrap(connection);
  } catch (cause) {
    connection?.close();
    const reason = cause instanceof StoreError ? cause.message : describeError(cause);
    throw new StoreError(`Could not open the dead letters in ${path}: ${reason}.`, { cause });
  }
}

function prepareSchema(connection: Connection, path: string, create: boolean): void {
  const migration = (): string => {
    const [{ id, version, tables }] = connection
      .prepare(`SELECT application_id AS id, user_version AS version, (SELECT count(*) FROM sqlite_schema) AS tables
                FROM pragma_application_id, pragma_user_version`)
      .all() as [{ id: number; version: number; tables: number }];
    if (tables === 0 && create) return migrationFrom(0, SPELLING);
    if (id !== APPLICATION_ID) throw new StoreError('it is not a ratepact database');
    return migrationFrom(version, SPELLING);
  };
  connection.exec(`PRAGMA busy_timeout = ${LONGEST_BUSY_MS}`);
  const needed = migration();
  if (needed === migrationFrom(0, SPELLING)) {
    if (path !== ':memory:') chmodSync(path, 0o600);
    switchToWal(connection);
  }
  // Asked again under the lock, since another process may have got there first.
  const stamp = `PRAGMA application_id = ${APPLICATION_ID}; PRAGMA user_version = ${SCHEMA_VERSION};`;
  if (needed !== '') inTransaction(connection, () => connection.exec(migration() + stamp));
  // From here on, a writer waits for its turn without holding up the event loop.
  connection.exec('PRAGMA synchronous = FULL; PRAGMA busy_timeout = 5');
}

/** SQLite ignores its busy timeout when two processes make this change at once. */
function switchToWal(connection: Connection): void {
  for (const until = Date.now() + LONGEST_BUSY_MS; ; ) {
    try {
      connection.exec('PRAGMA journal_mode = WAL');
      return;
    } catch (error) {
      if (!isBusy(error) || Date.now() > until) throw error;
    }
  }
}

function wrap(connection: Connection): Database {
  let prepare: ((sql: string) => Statement) | undefined = preparing(connection);
  let closing: Promise<void> | undefined;
  const execute = <Row>({ parts, values }: Sql): Row[] => {
    if (prepare === undefined) throw new ClosedStoreError();
    const text = parts.join('?');
    // Asking for rows costs more, even if there are none.
    if (/^\s*SELECT|RETURNING \w+$/.test(text)) return prepare(text).all(...values) as Row[];
    prepare(text).run(...values);
    return [];
  };
  const writes = groupCommit(async (changes: Sql[][]) => {
    for (const until = Date.now() + LONGEST_BUSY_MS; ; await sleep(1 + Math.random() * 4)) {
      try {
        return inTransaction(connection, () => changes.map((statements) => statements.map(execute)));
      } catch (error) {
        if (!isBusy(error) || Date.now() > until) throw error;
      }
    }
  });
  return {
    ...DIALECT,
    read: async (query) => execute(query),
    write: <Row>(...statements: Sql[]) =>
      closing ? Promise.reject(new ClosedStoreError()) : (writes.add(statements) as Promise<Row[][]>),
    close() {
      closing ??= writes.idle().then(() => {
        prepare = undefined;
        connection.close();
      });
      return closing;
    },
  };
}
